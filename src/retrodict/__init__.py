"""Bayesian inversion: measurements in, plausible causes out, with honest uncertainty."""

from retrodict.lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "calibration": "check_calibration",
        "errors": "InputError",
        "gradient.methods": "HMC RandomWalk Variational",
        "gradient.run": "sample_many",
        "population.methods": "ABCSubSim Emulated TMCMC",
        "population.optimisation.derivatives": "jacobian hessian",
        "population.optimisation.laplace": "Laplace",
        "population.optimisation.minimize": "minimize",
        "population.rare.probability": "failure_probability",
        "problem.experiment": "Experiment",
        "problem.noise": "Noise ModelDiscrepancy",
        "problem.priors": "uniform loguniform normal lognormal halfnormal multivariate_normal "
        "gaussian_process transformed",
        "problem.problem": "Problem differentiable",
        "results.checks": "check_prior check_posterior",
        "results.compare": "compare",
        "results.result": "Result load",
        "runtime.model": "Estimate resources stochastic vectorized versioned",
        "runtime.program": "Program",
        "runtime.slurm": "Slurm",
        "runtime.umbridge": "UMBridge",
        "runtime.workers": "map",
        "sampling": "sample most_probable",
    },
)
