"""Both black-box samplers against exact answers. Tolerances are in standard errors."""

import numpy as np
import pytest
from problems.calibration import CASES, MIXTURE
from scipy import stats

import retrodict as rd

METHODS = {"Emulated": rd.Emulated(), "TMCMC": rd.TMCMC(population=512)}
both = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)

X = np.linspace(-1, 1, 8)
DESIGN = np.column_stack([np.ones(8), X])
Y = np.array([-0.9, -0.2, 0.4, 0.3, 1.4, 1.2, 2.3, 2.4])
PRIOR = {"a": rd.normal(0, 2), "b": rd.normal(0, 2)}


def line(p):
    return p["a"] + p["b"] * X


def fitted(model=line, sd=0.3, **more):
    return rd.Problem(PRIOR, model=model, data=Y, noise=rd.Noise(constant=sd), **more)


def sample(problem, **options):
    return rd.sample(problem, **{"workers": 1} | options)


def check_line(result, covariance):
    """Compare with the conjugate posterior under noise of this covariance."""
    assert result.converged, result.warnings
    spread = np.linalg.inv(np.eye(2) / 4 + DESIGN.T @ np.linalg.solve(covariance, DESIGN))
    means, sds = spread @ DESIGN.T @ np.linalg.solve(covariance, Y), np.sqrt(spread.diagonal())
    draws = np.array([result.posterior[name].values.ravel() for name in PRIOR])
    assert np.all(abs(draws.mean(axis=1) - means) < 4 * sds / np.sqrt(result.ess))
    assert np.all(abs(draws.std(axis=1) / sds - 1) < 4 / np.sqrt(2 * result.ess))
    exact = stats.multivariate_normal(cov=covariance + 4 * DESIGN @ DESIGN.T).logpdf(Y)
    assert abs(result.log_evidence - exact) < 4 * result.log_evidence_error


def check_case(case, result):
    assert result.converged, result.warnings
    reference = case.reference
    error = np.hypot(result.log_evidence_error, reference.log_evidence_error)
    assert abs(result.log_evidence - reference.log_evidence) < 4 * error < 0.2
    assert reference.mean_error(case.draws(result).mean(axis=0)) < 4 / np.sqrt(result.ess)


@both
def test_a_line_has_its_conjugate_posterior_and_evidence(method):
    result = sample(fitted(), method=method, ess=1500)
    assert result.ess >= 1500
    check_line(result, 0.09 * np.eye(8))


def test_the_default_is_emulation_and_counts_every_run():
    calls = []
    result = sample(fitted(lambda p: calls.append(1) or line(p)))
    assert result.method == "Emulated"
    assert len(calls) == result.evaluations < 800
    assert result.rounds <= 8


@both
def test_stated_evidence_errors_match_the_scatter(method):
    exact = stats.multivariate_normal(cov=0.09 * np.eye(8) + 4 * DESIGN @ DESIGN.T).logpdf(Y)
    model = rd.vectorized(lambda p: p["a"][:, None] + p["b"][:, None] * X)
    results = [sample(fitted(model), method=method, seed=seed) for seed in range(16)]
    ratios = np.array([(r.log_evidence - exact) / r.log_evidence_error for r in results])
    assert stats.chi2(16).ppf(1e-4) < ratios @ ratios < stats.chi2(16).isf(1e-4)


@pytest.mark.parametrize("name", ["Misra1a", "Rat43", "Kirby2"])
def test_regressions_take_under_a_thousand_runs(name, shared_data):
    case = CASES[name]()
    result = sample(case.problem)
    check_case(case, result)
    assert result.ess >= 500
    assert result.evaluations <= 1000
    assert result.rounds <= 12


def test_a_needle_is_found_by_climbing(shared_data):
    case = CASES["Eckerle4"]()
    check_case(case, sample(case.problem))


@pytest.mark.parametrize("name", ["banana", "heavy_tails"])
def test_a_log_likelihood_alone_is_emulated(name):
    case = CASES[name]()
    check_case(case, sample(case.problem))


@both
def test_two_modes_get_their_weights(method):
    case = CASES["mixture"]()
    result = sample(case.problem, method=method)
    check_case(case, result)
    assert abs(MIXTURE.light_weight(case.draws(result)) - 0.1) < 4 * 0.3 / np.sqrt(result.ess)


@pytest.mark.parametrize("seed", [14, 22, 76, 196])
def test_a_light_mode_that_the_first_search_passes_is_scouted(seed):
    case = CASES["mixture"]()
    result = sample(case.problem, ess=200, seed=seed)
    assert abs(MIXTURE.light_weight(case.draws(result)) - 0.1) < 4 * 0.3 / np.sqrt(result.ess)


def test_terms_that_can_trade_places_are_found_in_every_order():
    x = np.linspace(0, 10, 60)

    def bumps(p):
        return sum(np.exp(-((x - p[name]) ** 2)) for name in "abc")

    prior = dict.fromkeys("abc", rd.uniform(0, 10))
    data = bumps({"a": 2.0, "b": 5.0, "c": 8.0})
    result = sample(rd.Problem(prior, model=bumps, data=data, noise=rd.Noise(constant=0.02)))
    assert result.converged, result.warnings
    orders = np.argsort([result.posterior[name].values.ravel() for name in "abc"], axis=0)
    counts = np.unique(orders, axis=1, return_counts=True)[1]
    assert len(counts) == 6
    assert np.all(abs(counts / counts.sum() - 1 / 6) < 4 * np.sqrt(5 / 36 / result.ess))


def test_long_outputs_with_gaps_are_emulated():
    x = np.linspace(0, 1, 3000)
    data = np.where(np.arange(3000) % 7, 2 * x, np.nan)
    problem = rd.Problem(
        {"b": rd.normal(0, 3)}, model=lambda p: p["b"] * x, data=data, noise=rd.Noise(constant=1)
    )
    result = sample(problem, ess=200)
    sd = (np.square(x[np.isfinite(data)]).sum() + 1 / 9) ** -0.5
    assert result.converged
    assert abs(result.posterior["b"].mean() - 2) < 4 * sd / np.sqrt(200)


def test_an_unemulable_model_falls_back_to_tempering(monkeypatch):
    monkeypatch.setattr("retrodict.population.emulation.run._MOST_SEARCHES", -2)
    result = sample(fitted())
    assert result.method == "TMCMC"
    assert any("given up" in note for note in result.notes)
    check_line(result, 0.09 * np.eye(8))


@pytest.mark.parametrize(
    ("method", "scatter"), [(rd.Emulated(), 0.1), (rd.Emulated(), 0.6), (METHODS["TMCMC"], 0.15)]
)
def test_a_noisy_simulators_scatter_counts_once(method, scatter):
    model = rd.stochastic(lambda p, rng: line(p) + scatter * rng.standard_normal(8))
    result = sample(fitted(model), method=method, ess=300)
    check_line(result, (0.09 + scatter**2) * np.eye(8))


def test_scatter_that_the_outputs_share_counts_as_correlated():
    model = rd.stochastic(lambda p, rng: line(p) + rng.normal() + 0.4 * rng.standard_normal(8))
    check_line(sample(fitted(model), ess=300), 0.25 * np.eye(8) + 1)


@pytest.mark.parametrize("real", [0.0, 0.4])
def test_a_reported_variance_counts_once_whether_or_not_the_runs_show_it(real):
    @rd.stochastic
    def model(p, rng):
        return rd.Estimate(line(p) + real * rng.standard_normal(8), np.full(8, 0.16))

    check_line(sample(fitted(model), ess=300), 0.25 * np.eye(8))


def test_averaging_scatter_that_is_not_normal_is_not_called_converged():
    model = rd.stochastic(lambda p, rng: line(p) + 0.3 * rng.exponential(size=8))
    result = sample(fitted(model), method=rd.Emulated(repeats=6), ess=200)
    assert any("not normal" in warning for warning in result.warnings)


@both
def test_experiments_are_fitted_together(method):
    experiments = {
        name: rd.Experiment(data=Y[part], noise=rd.Noise(constant=0.3), conditions={"x": X[part]})
        for name, part in [("left", slice(3)), ("right", slice(3, 8))]
    }
    problem = rd.Problem(PRIOR, model=lambda p: p["a"] + p["b"] * p["x"], experiments=experiments)
    check_line(sample(problem, method=method), 0.09 * np.eye(8))


def failing_above(limit):
    def model(p):
        if p["b"] > limit:
            raise RuntimeError("the solver diverged")
        return line(p)

    return model


@both
def test_failures_far_from_the_posterior_are_rejected_and_counted(method):
    result = sample(fitted(failing_above(3)), method=method)
    check_line(result, 0.09 * np.eye(8))
    assert (result.failures["b"] > 3).all()
    assert result.failures["failure"].str.contains("the solver diverged").all()
    assert len(result.failures) > 0


def test_nan_counts_as_a_failure():
    result = sample(fitted(lambda p: np.where(p["b"] * X > 3, np.nan, line(p))))
    check_line(result, 0.09 * np.eye(8))
    assert len(result.failures) > 0
    assert (abs(result.failures["b"]) > 3).all()


@both
@pytest.mark.parametrize("limit", [1.2, 1.85])
def test_failures_in_the_posterior_need_declaring(method, limit):
    result = sample(fitted(failing_above(limit)), method=method)
    assert any("fails inside the posterior" in warning for warning in result.warnings)

    result = sample(fitted(failing_above(limit), failures="impossible"), method=method)
    precision = X @ X / 0.09 + 1 / 4
    mean, sd = X @ Y / 0.09 / precision, precision**-0.5
    exact = stats.truncnorm(-np.inf, (limit - mean) / sd, mean, sd)
    assert result.converged, result.warnings
    assert abs(result.posterior["b"].mean() - exact.mean()) < 4 * exact.std() / np.sqrt(result.ess)


@both
@pytest.mark.parametrize("budget", [10, 150, 400])
def test_a_budget_is_kept_and_the_run_is_not_called_converged(method, budget):
    result = sample(fitted(), method=method, max_evaluations=budget)
    assert result.evaluations <= budget
    assert "max_evaluations" in result.warnings[0]
    assert result.summary().startswith("Not converged")


@both
def test_more_draws_go_on_from_a_finished_run(method, tmp_path):
    calls = []
    problem = fitted(lambda p: calls.append(1) or line(p))
    sample(problem, method=method, ess=300, out=tmp_path)
    more = sample(problem, method=method, ess=1200, out=tmp_path)
    assert len(calls) == more.evaluations
    assert np.array_equal(more.latent, sample(fitted(), method=method, ess=1200).latent)
    with pytest.warns(UserWarning, match="keeps an earlier"):
        sample(problem, method=method, max_evaluations=100, out=tmp_path)
    assert np.array_equal(rd.load(tmp_path).latent, more.latent)


def test_lent_runs_shorten_a_changed_study(shared_data, tmp_path):
    case = CASES["Rat42"]()
    sample(case.problem, ess=100, out=tmp_path)
    changed = rd.Problem(
        case.prior, model=case.function, **case.fit | {"data": 1.001 * case.fit["data"]}
    )
    alone, helped = (sample(changed, ess=100, seed=1, reuse=r) for r in (None, tmp_path))
    assert helped.converged
    assert helped.rounds < alone.rounds
    error = np.hypot(alone.log_evidence_error, helped.log_evidence_error)
    assert abs(helped.log_evidence - alone.log_evidence) < 4 * error


def test_stages_are_saved(tmp_path):
    result = sample(fitted(), method=rd.TMCMC(population=128), ess=50, out=tmp_path)
    files = sorted((tmp_path / "stages").iterdir())
    assert [float(np.load(file)["exponent"]) for file in files] == list(result.stages["exponent"])
    assert np.load(files[-1])["latent"].shape == (128, 2)


@both
def test_a_flat_likelihood_returns_the_prior(method):
    result = sample(rd.Problem({"a": rd.uniform(0, 1)}, log_likelihood=lambda p: 0), method=method)
    assert result.converged
    assert abs(result.log_evidence) <= 4 * result.log_evidence_error + 1e-12
    assert abs(result.posterior["a"].mean() - 0.5) < 4 * np.sqrt(1 / 12 / result.ess)


@both
def test_a_likelihood_that_is_zero_everywhere_is_refused(method):
    with pytest.raises(rd.InputError, match="Narrow the prior"):
        sample(rd.Problem(PRIOR, log_likelihood=lambda p: -np.inf), method=method)


def test_reading_a_withheld_noise_parameter_is_explained():
    problem = rd.Problem(
        PRIOR | {"sigma": rd.halfnormal(1)},
        model=lambda p: line(p) * p["sigma"],
        data=Y,
        noise=rd.Noise(constant="sigma"),
    )
    with pytest.raises(rd.InputError, match="shared="):
        sample(problem)


@both
def test_a_flat_likelihood_of_any_height_converges(method):
    result = sample(rd.Problem(PRIOR, log_likelihood=lambda p: -3.3), method=method, ess=50)
    assert result.converged, result.warnings


@both
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_huge_negative_log_likelihood_stands_for_minus_infinity(method):
    def results(impossible):
        problem = rd.Problem(
            PRIOR, log_likelihood=lambda p: -(p["a"] ** 2) if p["b"] > 0 else impossible
        )
        result = sample(problem, method=method, ess=50)
        return result.evaluations, result.log_evidence

    assert results(-1e300) == results(-np.inf)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_huge_outputs_overflow_nothing():
    problem = fitted(lambda p: line(p) if p["a"] > -0.5 else np.full(8, 1e150))
    check_line(sample(problem, ess=50), 0.09 * np.eye(8))


def test_a_model_that_gives_only_nan_is_told_so():
    with pytest.raises(rd.InputError, match="first failure: The model returned nan"):
        sample(fitted(lambda p: np.nan * X))


def test_a_model_that_breaks_down_has_every_failure_counted():
    calls = []

    def model(p):
        calls.append(1)
        assert len(calls) <= 600
        return rd.Estimate(line(p), 0.01)

    result = sample(fitted(model), method=rd.TMCMC(population=128), max_evaluations=2500)
    assert not result.converged
    assert f"{len(calls) - 600:,} failed" in result.summary()
    assert len(result.failures) == 1000


def test_failures_list_no_grid_of_conditions():
    conditions = {"load": 2, "times": np.arange(100)}
    only = rd.Experiment(data=Y, noise=rd.Noise(constant=0.3), conditions=conditions)
    result = sample(rd.Problem(PRIOR, model=failing_above(3), experiments={"only": only}), ess=50)
    assert list(result.failures) == ["a", "b", "load", "failure"]


def test_noise_that_shrinks_to_nothing_is_not_called_converged():
    prior, noise = PRIOR | {"sigma": rd.halfnormal(1)}, rd.Noise(constant="sigma")
    result = sample(rd.Problem(prior, model=lambda p: Y, data=Y, noise=noise), ess=50)
    assert "matches the data exactly" in " ".join(result.warnings)


def test_a_run_cut_short_invents_no_further_modes():
    (warning,) = sample(fitted(sd=0.05), max_evaluations=110).warnings
    assert "max_evaluations" in warning


def test_a_program_with_the_wrong_output_is_refused_after_three_runs(tmp_path):
    def fit(*words):
        script = f"echo run >> {tmp_path / 'log'}; echo {' '.join(words)}"
        program = rd.Program(["sh", "-c", script])
        problem = rd.Problem(PRIOR, model=program, data=[1, 2], noise=rd.Noise(constant=1))
        return sample(problem, out=tmp_path / "run", max_evaluations=64)

    with pytest.raises(rd.InputError, match="shape"):
        fit("{{ a }}", "{{ b }}", "0")
    assert len((tmp_path / "log").read_text().split()) == 3
    assert fit("{{ a }}", "{{ b }}").evaluations == 64
