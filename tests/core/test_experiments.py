"""Linear models with normal priors, whose posteriors and predictions are known exactly."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import retrodict as rd
from retrodict.runtime.calls import Caller

SLOW, FAST = np.array([1.0, 2.0, 3.0]), np.array([1.0, 2.0])
DATA = np.array([1.4, 2.3, 3.5, 2.6, 5.7])
DESIGN = np.column_stack([np.r_[SLOW, 3 * FAST], [1, 1, 1, 0, 0], [0, 0, 0, 1, 1]])
COVARIANCE = np.linalg.inv(np.eye(3) + DESIGN.T @ DESIGN / 0.25)
MEAN = COVARIANCE @ DESIGN.T @ DATA / 0.25


def spring(p):
    return p["k"] * p["load"] * p["t"] + p["offset"]


def build(model=spring, noise=None, **changes):
    common = {"noise": noise or rd.Noise(constant=0.5), "prior": {"offset": rd.normal(0, 1)}}
    slow = {"data": DATA[:3], "conditions": {"load": 1, "t": SLOW}}
    experiments = {
        "slow": rd.Experiment(**common | slow | changes),
        "fast": rd.Experiment(data=DATA[3:], conditions={"load": 3, "t": FAST}, **common),
    }
    return rd.Problem({"k": rd.normal(0, 1)}, model=model, experiments=experiments)


def assemble(problem, z, **more):
    arguments = {"method": "Exact", "evaluations": 1234, "rounds": 5, "warnings": [], "seed": 0}
    posterior = {name: values[None] for name, values in problem.prior.batch(z).items()}
    return rd.Result.from_draws(
        posterior, {}, latent=z[None], problem=problem, ess=len(z), **arguments | more
    )


def exact(problem, **more):
    z = np.random.default_rng(0).multivariate_normal(MEAN, COVARIANCE, 1000)
    return assemble(problem, z, outputs=(z @ DESIGN.T)[None], **more)


def assert_normal(draws, mean, variance):
    """Within 4.5 standard errors, of which 1,000 posterior draws are the least."""
    count = min(len(draws), 1000)
    assert np.all(np.abs(np.mean(draws, axis=0) - mean) < 4.5 * np.sqrt(variance / count))
    assert np.all(np.abs(np.var(draws, axis=0) / variance - 1) < 4.5 * np.sqrt(2 / count))


def test_one_point_and_a_batch_see_the_same_experiments():
    problem, z = build(), np.random.default_rng(0).standard_normal((4, 3))
    assert problem.prior.names == ["k", "slow.offset", "fast.offset"]
    requests = problem.requests(z, np.arange(4))
    assert not set(requests[0].seeds) & set(requests[1].seeds)
    values = problem.collect([Caller(spring, False, False)(one) for one in requests]).values
    expected = stats.norm(z @ DESIGN.T, 0.5).logpdf(DATA).sum(axis=1)
    np.testing.assert_allclose(problem.log_likelihoods(z, values), expected)
    assert problem.log_density(z[0]) == pytest.approx(expected[0] - z[0] @ z[0] / 2)
    np.testing.assert_allclose(problem.unflatten(values)["fast"][0], problem.predict(z[0])["fast"])


def test_an_experiment_has_its_own_noise_parameter_and_groups():
    def experiment(data):
        noise, prior = rd.Noise(constant="sigma"), {"sigma": rd.lognormal(0, 1)}
        return rd.Experiment(data={"u": data}, noise=noise, prior=prior)

    problem = rd.Problem(
        {"k": rd.normal(0, 1)},
        model=lambda p: {"u": p["k"] * len(p)},
        experiments={"a": experiment(1.0), "b": experiment(2.0)},
    )
    assert list(problem.data) == ["a.u", "b.u"] and list(problem.model_axes) == [0]
    expected = stats.norm(1, np.exp([0, 1])).logpdf([1, 2]).sum() - 1
    assert problem.log_density(np.array([1.0, 0.0, 1.0])) == pytest.approx(expected)


def test_hmc_fits_experiments_and_predicts_a_new_one():
    result = rd.sample(build(rd.differentiable(spring)), ess=400)
    table = result.diagnostics
    assert np.all(np.abs(table["mean"] - MEAN) < 4.5 * table["mcse"])
    found = result.predict(conditions={"load": 9, "t": [1.0]})
    assert_normal(found, 9 * MEAN[0], 81 * COVARIANCE[0, 0] + 1.25)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"conditions": {"k": 1}}, "'k' stands for two"),
        ({"conditions": {"offset": 1}}, "'offset' stands for two"),
        ({"prior": {"k": rd.normal(0, 1)}}, "'k' stands for two"),
        ({"conditions": {"load": None}}, "load"),
        ({"data": DATA}, "in experiment 'slow': has shape"),
    ],
)
def test_bad_experiments(changes, message):
    with pytest.raises(rd.InputError, match=message):
        build(**changes).log_density(np.zeros(3))


def test_stored_outputs_serve_any_number_of_predictions(tmp_path):
    result = exact(build(model=lambda p: 1 / 0))
    spread = np.diag(DESIGN @ COVARIANCE @ DESIGN.T) + 0.25
    found = result.predict(3000)["slow"]
    assert_normal(found, (DESIGN @ MEAN)[:3], spread[:3])
    assert len(np.unique(found[:, 0])) == 3000
    result.save(tmp_path)
    loaded = rd.load(tmp_path)
    assert_normal(loaded.predict(1000, experiment="fast"), (DESIGN @ MEAN)[3:], spread[3:])
    with pytest.raises(rd.InputError, match="Attach the problem"):
        loaded.predict(conditions={"load": 9})


def test_new_conditions_carry_parameters_and_noise():
    result, t = exact(build()), np.arange(1.0, 5.0)
    new = result.predict(1000, conditions={"load": 0.5, "t": t})
    assert_normal(new, t * MEAN[0] / 2, t**2 * COVARIANCE[0, 0] / 4 + 1 + 0.25)
    rows = np.column_stack([2 * SLOW, np.ones(3), np.zeros(3)])
    same = result.predict(1000, conditions={"load": 2}, experiment="slow", noise=False)
    assert_normal(same, rows @ MEAN, np.diag(rows @ COVARIANCE @ rows.T))
    for arguments, message in [
        ({"conditions": {"laod": 2}}, "'laod'"),
        ({"conditions": {"load": 2}}, "'t', which differs"),
        ({"experiment": "quick"}, "'slow', 'fast'"),
    ]:
        with pytest.raises(rd.InputError, match=message):
            result.predict(**arguments)


def test_failed_predictions_are_left_out_and_reported():
    result = exact(build(lambda p: spring(p) * (np.nan if p["offset"] > 1 else 1)))
    with pytest.warns(RuntimeWarning, match="of 200 runs failed"):
        found = result.predict(conditions={"load": 2, "t": SLOW})
    assert len(found) + found.attrs["failures"] == 200 and np.isfinite(found).all()


def test_noise_that_is_tied_to_the_data_is_refused_early_for_a_new_length():
    calls = []
    model = rd.vectorized(lambda p: calls.extend(p["k"]) or np.outer(p["k"], p["t"]))
    problem = rd.Problem(
        {"k": rd.normal(0, 1)},
        model=model,
        experiments={
            "a": rd.Experiment(data=SLOW, noise=rd.Noise(known=SLOW), conditions={"t": SLOW})
        },
    )
    result = assemble(problem, np.ones((50, 1)), outputs=np.tile(SLOW, (1, 50, 1)))
    with pytest.raises(rd.InputError, match=r"noise=rd\.Noise"):
        result.predict(conditions={"t": FAST})
    assert len(calls) < 10
    assert_normal(result.predict(conditions={"t": FAST}, noise=rd.Noise(constant=2)), FAST, 4)


def test_a_repeated_measurement_keeps_the_discrepancy_that_the_data_show():
    x = np.linspace(0, 3, 6)
    data = np.where(x == 3, np.nan, np.sin(x))
    noise = rd.Noise(constant=0.1, discrepancy=rd.ModelDiscrepancy(x, sd=1, length=1))
    problem = rd.Problem({"k": rd.normal(0, 1)}, model=lambda p: 0 * x, data=data, noise=noise)
    result = assemble(problem, np.zeros((10, 1)))
    kernel = np.exp(-(np.subtract.outer(x, x) ** 2) / 2)
    gain = kernel[:, :5] @ np.linalg.inv(kernel[:5, :5] + 0.01 * np.eye(5))
    assert_normal(result.predict(1000), gain @ data[:5], np.diag(kernel - gain @ kernel[:5]) + 0.01)
    assert_normal(result.predict(1000, conditions={}), 0, 1.01)


@pytest.mark.parametrize("outputs", [None, np.zeros((1, 50, 2))])
def test_an_abc_result_needs_no_outputs(outputs, tmp_path):
    model = rd.stochastic(lambda p, rng: rng.normal(p["k"], 2, size=7))
    problem = rd.Problem({"k": rd.normal(0, 1)}, model=model, data=DATA, discrepancy=max)
    result = assemble(problem, np.ones((50, 1)), outputs=outputs)
    result.save(tmp_path)
    assert rd.load(tmp_path).summary() == result.summary()
    assert_normal(result.predict(), np.ones(7), 4)


def test_tables_notes_and_the_summary_survive(tmp_path):
    stages = pd.DataFrame({"beta": [0.5, 1.0]}, index=pd.Index([1, 2], name="stage"))
    failures = pd.DataFrame({"slow.offset": [2.0], "failure": ["Ran out of τ.\nTraceback"]})
    tables = {"stages": stages, "failures": failures}
    exact(build(), tables=tables, notes=["A long remark. " * 20]).save(tmp_path)
    loaded = rd.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.stages, stages)
    pd.testing.assert_frame_equal(loaded.failures, failures)
    text = loaded.summary()
    assert loaded.converged and loaded.ess == 1000 and "Note: A long" in text
    assert "1,234 model runs in 5 rounds, of which 1 failed" in text and "hat" not in text
    assert max(map(len, text.splitlines())) < 100
    assert exact(build()).stages.empty


def test_compare_ranks_only_what_it_can():
    def fitted(evidence, problem=None, **more):
        return exact(problem or build(), log_evidence=evidence, log_evidence_error=0.1, **more)

    first = fitted(-5.0)
    table = rd.compare({"a": first, "b": fitted(-5 + np.log(3))})
    assert list(table.index) == ["b", "a"]
    np.testing.assert_allclose(table["probability"], [0.75, 0.25])
    np.testing.assert_allclose(table["log_bayes_factor"], [0, -np.log(3)])
    with pytest.warns(RuntimeWarning, match="'b'.*did not converge"):
        table = rd.compare({"a": first, "b": fitted(0.0, warnings=["Too few."])})
    assert table["probability"].isna().all() and list(table["converged"]) == [True, False]
    for other, message in [
        (fitted(None), "no evidence"),
        (fitted(0, build(data=SLOW)), "different"),
    ]:
        with pytest.raises(rd.InputError, match=message):
            rd.compare({"a": first, "b": other})
