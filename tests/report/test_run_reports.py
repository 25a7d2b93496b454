"""The reports of samplers, rare events, optimisers and derivatives."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats
from typer.testing import CliRunner

import retrodict as rd
from retrodict import report
from retrodict.cli import app
from retrodict.report.inference import sections

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def panels(chart):
    return [panel for panel, _ in chart.placed]


def labelled(panel, label):
    return next(mark for mark in panel.marks if mark.label == label)


def made_up(prior, z, **arguments):
    """A result whose draws are the prior's values at z (chain, draw, dimension)."""
    problem = rd.Problem(prior, log_likelihood=lambda p: 0.0)
    values = problem.prior.batch(np.concatenate(z))
    posterior = {name: v.reshape(*z.shape[:2], *v.shape[1:]) for name, v in values.items()}
    counts = {"evaluations": 1, "rounds": 1, "seed": 0, "warnings": []}
    stats = arguments.pop("stats", {})
    return rd.Result.from_draws(
        posterior, stats, latent=z, problem=problem, method="HMC", **counts | arguments
    )


def test_a_sampler_s_report_has_its_parts(sampled):
    folder, result = sampled
    built = report.build(folder)
    assert built.summary.splitlines()[0] == result.summary().splitlines()[0]
    expected = {
        "Corner plot",
        "Prediction",
        "Stages",
        "Evidence",
        "Failures",
        "Where the time went",
    }
    assert expected <= {section.heading for section in built.sections}
    failed = labelled(panels(built.charts["Failures"])[1], "failed runs")
    assert len(failed.x) == len(result.failures) and failed.x.min() > 3
    bars = panels(built.charts["Where the time went"])[0].marks[0]
    assert np.nansum(bars.x) == result.evaluations


def test_the_folder_keeps_the_prior_on_the_histogram_s_scale(sampled):
    first = panels(report.build(sampled[0]).charts["Corner plot"])[0]
    prior, bars = labelled(first, "prior"), labelled(first, "posterior")
    exact = stats.norm(0, 2).pdf(prior.x) * np.diff(prior.x).mean()
    assert prior.y == pytest.approx(exact, rel=0.1)
    assert bars.y[1][::2].sum() == pytest.approx(1, abs=0.02)


def test_the_command_rewrites_the_same_page(sampled, answered, tmp_path):
    for folder, _ in [sampled, *answered.values()]:
        copy = shutil.copytree(folder, tmp_path / folder.name)
        (copy / "report.html").unlink()
        assert CliRunner().invoke(app, ["report", str(copy)]).exit_code in (0, 3)
        assert (copy / "report.html").read_bytes() == (folder / "report.html").read_bytes()
    assert CliRunner().invoke(app, ["report", str(copy), "--movie", "a.gif"]).exit_code == 2


def test_an_answer_has_the_figures_of_its_folder(answered):
    for folder, answer in answered.values():
        stored = set(report.build(folder).charts) - {"Where the time went"}
        assert stored and stored <= set(report.build(answer).charts)


def test_levels_reach_the_answer(answered):
    rare, least = answered["rare"][1], answered["minimum"][1]
    curve = panels(report.build(rare).charts["Levels"])[0].marks[0]
    known = np.isfinite(curve.x)
    assert np.log(curve.y[known]) == pytest.approx(stats.norm(7, 2).logcdf(curve.x[known]), abs=1.5)
    best = labelled(panels(report.build(least).charts["Levels"])[0], "best so far")
    assert (best.x[-1], best.y[-1]) == (least.evaluations, pytest.approx(least.value))
    cells = panels(report.build(answered["jacobian"][1]).charts["Map"])[0].image.values
    assert cells[::-1] == pytest.approx(np.array([[3, 2], [-1, 0]]))


def test_names_stay_text_in_figures_tables_and_notebooks(sampled, answered, names):
    folder, rare = answered["rare"]
    for figure in (report.corner(sampled[0]), report.build(folder).figure("Where it fails")):
        assert figure._repr_png_().startswith(b"\x89PNG")
        assert set(names) <= {text.get_text() for text in figure.findobj(Text)}
    assert "'=1+1" in pd.read_csv(folder / "samples.csv")
    for shown in (sampled[1], sampled[1].problem, rare):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script" not in shown._repr_html_()


def test_a_report_neither_runs_the_model_nor_fails_the_run(tmp_path, monkeypatch):
    calls = tmp_path / "calls"

    def model(p):
        with calls.open("a") as file:
            file.write(".")
        return [p["a"]]

    problem = rd.Problem({"a": rd.normal(0, 1)}, model=model, data=[1], noise=rd.Noise(constant=1))
    job = {"method": rd.TMCMC(population=50), "ess": 20, "out": tmp_path / "run", "workers": 1}
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="the run is stored"):
        patch.setattr(sections, "inference_report", lambda *_: 1 / 0)
        result = rd.sample(problem, **job)
    assert rd.load(job["out"]).evaluations == result.evaluations
    first = json.loads((job["out"] / "timing.json").read_text())
    rd.sample(problem, **job)
    assert (job["out"] / "report.html").exists()
    assert len(calls.read_text()) == result.evaluations
    assert sum(json.loads((job["out"] / "timing.json").read_text()).values()) > sum(first.values())


def test_hundreds_of_parameters_show_the_narrowest_and_the_worst(tmp_path):
    prior = {f"p{k}": rd.normal(0, 1) for k in range(60)} | {"f": rd.normal(0, 1, shape=500)}
    z = np.random.default_rng(0).normal(size=(16, 40, 560))
    z[..., 41] *= 0.01
    z[9, :, 300] += 30
    built = report.build(made_up(prior, z, stats={"diverging": z[..., 0] > 2}))
    built.write(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 1e6
    corner = panels(built.charts["Corner plot"])
    assert len(corner) == 21 and "p41" in {panel.x.label for panel in corner}
    assert len(labelled(corner[1], "diverged").x) == (z[..., 0] > 2).sum()
    stray = next(panel for panel in panels(built.charts["Traces"]) if panel.y.label == "f[240]")
    assert max(mark.y.mean() for mark in stray.marks) > 25
    assert "f[240]" in panels(built.charts["Convergence"])[0].y.names.values()
    assert [panel.y.label for panel in panels(built.charts["Arrays"])] == ["f"]


@pytest.mark.parametrize("scale", [0, 1e-9, np.nan])
def test_degenerate_draws_have_a_page(tmp_path, scale):
    z = 1 + scale * np.random.default_rng(0).normal(size=(2, 20, 2))
    result = made_up({"a": rd.normal(0, 1), "b": rd.lognormal(0, 1)}, z, warnings=["Stuck."])
    report.build(result).write(tmp_path / "page.html")
    assert "<p>Stuck.</p>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_narrow_posterior_keeps_its_digits():
    z = np.linspace(-1, 1, 201).reshape(1, -1, 1)
    result = made_up({"a": rd.normal(1, 1e-5)}, z, ess=201)
    assert "1.000009" in result.summary() and "1.000009" in result._repr_html_()
    assert report.build(result).sections[0].figure["95%"][0] == "1.000009"


def test_wrong_requests_are_refused_with_the_choices(sampled):
    with pytest.raises(rd.InputError, match="'=1\\+1'"):
        report.corner(sampled[1], ["=1+2"])
    with pytest.raises(rd.InputError, match="Corner plot"):
        report.build(sampled[1]).figure("corner")
    with pytest.raises(rd.InputError, match="received a list"):
        report.build([])
