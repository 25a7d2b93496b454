"""Bayesian inversion: measurements in, plausible causes out, with honest uncertainty."""

from retrodict.lazy import exports

__all__, __getattr__ = exports(
    __name__,
    {
        "errors": "InputError",
        "gradient.methods": "HMC",
        "gradient.run": "sample_many",
        "problem.noise": "Noise",
        "problem.priors": "uniform loguniform normal lognormal halfnormal multivariate_normal "
        "gaussian_process transformed",
        "problem.problem": "Problem differentiable",
        "results.result": "Result load",
        "sampling": "sample",
    },
)
