import json

import numpy as np
import pytest
from problems import nist
from scipy import optimize, stats

import retrodict as rd

T = np.linspace(0, 4, 25)
Y = 5 * np.exp(-0.7 * T) + 0.1 * np.random.default_rng(0).standard_normal(25)
PRIOR = {"start": rd.uniform(0, 20), "rate": rd.loguniform(0.01, 10)}
NEAR = np.exp(-np.abs(np.subtract.outer(T, T))) / 100


def decay(p):
    return p["start"] * np.exp(-p["rate"] * T)


def find(prior=PRIOR, model=decay, data=Y, noise=None, **options):
    problem = rd.Problem(prior, model=model, data=data, noise=noise or rd.Noise(constant=0.1))
    return rd.most_probable(problem, workers=1, **options)


def exact(log_density, guess):
    options = {"xatol": 1e-10, "fatol": 1e-13, "maxfev": 5000}
    return optimize.minimize(
        lambda x: -log_density(*x), guess, method="Nelder-Mead", options=options
    )


def known_noise(data=Y, sd=0.1):
    def log_density(start, rate):
        return stats.norm.logpdf(data, start * np.exp(-rate * T), sd).sum() - np.log(rate)

    return exact(log_density, [5, 0.7]).x


def values(found):
    return np.array([*found.parameters.values()])


@pytest.mark.parametrize(
    ("noise", "log_likelihood"),
    [
        (rd.Noise(constant="s"), lambda mean, s: stats.norm.logpdf(Y, mean, s).sum()),
        (rd.Noise(constant="s", dof=3), lambda mean, s: stats.t.logpdf(Y, 3, mean, s).sum()),
        (
            rd.Noise(constant=0.05, relative="s"),
            lambda mean, s: stats.norm.logpdf(Y, mean, np.hypot(0.05, s * mean)).sum(),
        ),
        (
            rd.Noise(constant="s", covariance=NEAR),
            lambda mean, s: stats.multivariate_normal.logpdf(Y, mean, NEAR + s**2 * np.eye(25)),
        ),
    ],
    ids=["normal", "student", "relative", "correlated"],
)
def test_maximises_the_density_of_the_parameters(noise, log_likelihood):
    found = find(PRIOR | {"s": rd.halfnormal(1)}, noise=noise)

    def log_density(start, rate, s):
        prior = stats.halfnorm.logpdf(s) - np.log(20 * rate * np.log(1000))
        return log_likelihood(start * np.exp(-rate * T), s) + prior

    truth = exact(log_density, [5, 0.7, 0.08])
    assert found.converged and found.space == "parameters" and len(found.modes) == 1
    assert values(found) == pytest.approx(truth.x, rel=1e-4)
    assert found.modes[0].log_density == pytest.approx(-truth.fun, abs=1e-7)
    assert found.evaluations < 400


def test_a_tiny_noise_level_and_missing_data():
    data = decay({"start": 5, "rate": 0.7}) + 1e-6 * np.random.default_rng(1).standard_normal(25)
    data[3] = np.nan
    found = find(PRIOR | {"s": rd.halfnormal(1)}, data=data, noise=rd.Noise(constant="s"))
    scatter = np.sqrt(np.nanmean((decay(found.parameters) - data) ** 2))
    assert found.converged
    assert values(found) == pytest.approx([5, 0.7, scatter], rel=1e-4)


def test_a_prior_with_no_density_is_maximised_in_z():
    prior = {"a": rd.transformed(lambda z: 2 * z[0], 1)}
    found = find(prior, lambda p: p["a"] * np.ones(1), [3.0], rd.Noise(constant=1))
    assert found.space == "z" and "density of z" in found.summary()
    assert found.parameters["a"] == pytest.approx(3 * 4 / 5)


@pytest.mark.parametrize("residuals", [True, False])
def test_modes_have_their_shares_of_the_mass(residuals):
    def model(p):
        return np.where(p["a"] > 0, 3 * p["a"], -p["a"]) * np.ones(1)

    arguments = (
        {"model": model, "data": [1.5], "noise": rd.Noise(constant=0.05)}
        if residuals
        else {"log_likelihood": lambda p: stats.norm.logpdf(1.5, model(p)[0], 0.05)}
    )
    found = rd.most_probable(rd.Problem({"a": rd.uniform(-3, 3)}, **arguments), workers=1)
    modes = sorted((float(mode.parameters["a"]), mode.weight) for mode in found.modes)
    assert found.converged
    assert np.array(modes) == pytest.approx(np.array([[-1.5, 0.75], [0.5, 0.25]]), abs=1e-3)


def test_a_peak_on_a_bound():
    found = find({"start": rd.uniform(0, 4), "rate": rd.uniform(0, 5)})
    rate = exact(lambda rate: -np.sum((4 * np.exp(-rate * T) - Y) ** 2), [0.6]).x[0]
    assert found.converged and "On a bound: start." in found.summary()
    assert values(found) == pytest.approx([4, rate], rel=1e-6)


@pytest.mark.parametrize("edge", [1.0, 0.6])
def test_a_failing_region_is_avoided(edge):
    def fragile(p):
        if p["rate"] > edge:
            raise RuntimeError("unstable")
        return decay(p)

    found = find(model=fragile)
    assert found.parameters["rate"] == pytest.approx(min(known_noise()[1], edge), rel=1e-4)
    assert "unstable" in found.summary()
    assert found.converged if edge == 1 else "begins to fail" in found.warnings[0]


@pytest.mark.parametrize("extra", [rd.uniform(0, 1), rd.halfnormal(1)])
def test_extra_noise_that_generous_error_bars_leave_at_zero_is_no_ridge(extra):
    found = find(PRIOR | {"sigma": extra}, noise=rd.Noise(constant="sigma", known=0.3))
    assert found.converged
    assert values(found) == pytest.approx([*known_noise(sd=0.3), 0], abs=1e-4)


def test_extra_noise_that_the_error_bars_drown_is_not_determined():
    found = find(
        PRIOR | {"sigma": rd.uniform(0, 1e-4)}, noise=rd.Noise(constant="sigma", known=0.3)
    )
    assert "hardly changes with sigma" in found.warnings[0]


def test_a_ridge_is_reported():
    prior = {"a": rd.uniform(1, 5), "b": rd.uniform(1, 5), "rate": rd.uniform(0, 2)}
    found = find(prior, lambda p: p["a"] * p["b"] * np.exp(-p["rate"] * T))
    assert len(found.modes) == 1
    assert "not unique: the density hardly changes with a, b," in found.warnings[0]


@pytest.mark.parametrize("digits", [2, 5])
def test_rounded_outputs(digits):
    found = find(model=lambda p: decay(p).round(digits))
    # A tenth of the posterior's sds, which are 0.06 and 0.014.
    assert found.converged and found.evaluations < 1500
    assert (np.abs(values(found) - known_noise()) < [0.006, 0.0014]).all()


def test_a_stochastic_model_s_scatter_counts_as_noise():
    @rd.stochastic
    def noisy(p, rng):
        return decay(p) + 0.2 * rng.standard_normal(25)

    found = find(model=noisy)
    # Four times the stated precision, a tenth of the posterior's sds of 0.13 and 0.03.
    assert found.converged and found.evaluations < 3000
    assert (np.abs(values(found) - known_noise(sd=0.05**0.5)) < [0.052, 0.012]).all()


@pytest.mark.parametrize("name", ["Misra1a", "MGH10", "Eckerle4", "Hahn1"])
def test_certified_values(shared_data, name):
    data = nist.read(name)
    prior = {"b": rd.uniform(*np.sort(np.outer([0.1, 10], data.certified), axis=0))}
    noise = rd.Noise(constant=data.residual_sd)
    found = find(prior, lambda p: data.model(p["b"], data.x), data.y, noise)
    assert found.converged
    assert found.parameters["b"] == pytest.approx(data.certified, rel=1e-4)


@pytest.mark.parametrize("limit", [3, 45])
def test_a_limit_returns_the_best_so_far(tmp_path, limit):
    found = find(max_evaluations=limit, out=tmp_path)
    stored = json.loads((tmp_path / "result.json").read_text())
    assert found.evaluations <= limit and "max_evaluations" in found.warnings[0]
    assert not stored["converged"] and stored["parameters"]["rate"] == found.parameters["rate"]
    assert values(find(out=tmp_path)).tolist() == values(find()).tolist()
    assert (tmp_path / "summary.txt").read_text().startswith("Converged.")
