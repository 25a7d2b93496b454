"""An unchanged Pi4U folder."""

import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from retrodict.cli.pi4u_files import Settings, read_prior
from retrodict.problem.priors import Priors

PAR = """# settings
Nth\t2
MaxStages 20
PopSize   64   # small
TolCOV 1.0
bbeta 0.2
seed 0
Bdef -3 3
B1 -2 4
opt.MaxIter 100
iplot 0
"""
# The log density of normal((0, 1), 1), up to a constant. Only the last number counts.
DOALL = """echo 'log-likelihood of 2 parameters:' >loglike.txt
awk '{ sum += ($1 - NR + 1) ^ 2 } END { printf "%.17g\\n", -sum / 2 }' params.txt >>loglike.txt
"""


def write(par=PAR, priors=None):
    Path("pi4u/model").mkdir(parents=True, exist_ok=True)
    Path("pi4u/model/doall.sh").write_text(DOALL)
    Path("pi4u/tmcmc.par").write_text(par)
    if priors is not None:
        Path("pi4u/priors.par").write_text(priors)
    return Path("pi4u/tmcmc.par")


def test_a_folder_runs_resumes_and_keeps_earlier_results(invoke):
    par = write(PAR.replace("seed 0", "seed 3"))
    Path("pi4u/curgen_db_017.txt").write_text("precious")
    first = invoke("run", par, "--workers", 1)
    assert first.exit_code == 0, first.output
    assert "bbeta, opt.MaxIter, iplot." in first.stderr
    assert Path("pi4u/earlier-results-1/curgen_db_017.txt").read_text() == "precious"

    stages = [np.loadtxt(file) for file in sorted(Path("pi4u").glob("curgen_db_*.txt"))]
    np.testing.assert_array_equal(np.loadtxt("pi4u/final.txt"), stages[-1])
    for stage in stages:
        assert stage.shape == (64, 4)
        np.testing.assert_allclose(stage[:, 2], -((stage[:, :2] - [0, 1]) ** 2).sum(axis=1) / 2)
        np.testing.assert_allclose(stage[:, 3], -np.log(36))
    error = float(re.search(r"Log evidence \S+ ± ([\d.]+\d)", first.stdout)[1])
    exact = np.log(2 * np.pi / 36 * (1 - 2 * stats.norm.sf(3)) ** 2)
    assert abs(np.loadtxt("pi4u/fitness.txt") - exact) < 4 * error
    assert np.loadtxt("pi4u/log_evidence.txt") == np.loadtxt("pi4u/fitness.txt")

    assert invoke("run", par, "--workers", 1).stdout == first.stdout
    assert not Path("pi4u/earlier-results-2").exists()
    assert [file.name for file in Path("pi4u/model").iterdir()] == ["doall.sh"]


def test_seed_0_is_the_clock_and_is_kept_for_a_resume(invoke, monkeypatch):
    clock = SimpleNamespace(time_ns=itertools.count(10**18, 10**9).__next__)
    monkeypatch.setattr("retrodict.cli.pi4u.time", clock)
    par = write(
        PAR.replace("64", "16").replace("MaxStages 20", "MaxStages 1").replace("3 3", "99 99")
    )
    draws = []
    for out in "aab":
        assert invoke("run", par, "--out", out, "--workers", 1).exit_code == 3
        draws.append(Path("pi4u/curgen_db_000.txt").read_text())
    assert draws[0] == draws[1] != draws[2]
    assert not Path("pi4u/final.txt").exists()


@pytest.mark.parametrize(
    ("lines", "priors", "expected"),
    [
        ("", None, [stats.uniform(-3, 6), stats.uniform(-2, 6)]),
        ("prior_type 3\nC0 0 1 5\nC1 1 2 3", None, [stats.uniform(1, 4), stats.norm(2, 3)]),
        (
            "prior_type 3\nC0 2 1 2\nC1 2 0 1",
            None,
            [stats.truncnorm(-2, 1, 1, 2), stats.truncnorm(-2, 4)],
        ),
        ("", "N 2\nuni 1 5\ngaussian 2 3 # sd\n", [stats.uniform(1, 4), stats.norm(2, 3)]),
        ("", "# priors\nN 2\nexp 4\ngamma 2 3\n", [stats.expon(0, 4), stats.gamma(2, 0, 3)]),
    ],
)
def test_priors(lines, priors, expected):
    prior = Priors(read_prior(Settings(write(PAR + lines, priors))))
    quantiles = [distribution.ppf(stats.norm.cdf(0.7)) for distribution in expected]
    np.testing.assert_allclose(list(prior(np.full(2, 0.7)).values()), quantiles, rtol=1e-5)


def test_prior_sigma_is_a_covariance(invoke):
    par = write(PAR + "prior_type 1\nprior_mu 1,2\nprior_sigma 10,3;3,4")
    columns = Priors(read_prior(Settings(par))).batch(np.eye(2))["theta"] - [1, 2]
    np.testing.assert_allclose(columns.T @ columns, [[10, 3], [3, 4]])
    result = invoke("run", par, "--dry-run")
    assert "gave -1." in result.stdout and "Bdef, B1" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "priors", "message"),
    [
        ("Nth\t2", "", None, "Nth is missing"),
        ("64", "6.5", None, r"line 4 \(PopSize\).*whole number"),
        ("1.0", "1,0", None, r"line 5 \(TolCOV\)"),
        ("-2 4", "4 -2", None, r"line 9 \(B1\).*above"),
        ("iplot 0", "Nth 3", None, "twice"),
        ("iplot 0", "prior_type 2", None, r"0 \(uniform\)"),
        ("iplot 0", "prior_type 3\nC0 0 1 2", None, "C1 is missing"),
        ("", "", "N 1\nuni 0 1", "priors.par, line 1.*Nth is 2"),
        ("", "", "N 2\nuni 0 1\nbeta 1 2", "priors.par, line 3.*unknown distribution"),
        ("", "", "N 2\nuni 0 1\nexp -2", "line 3.*above zero"),
    ],
)
def test_mistakes_are_named(invoke, old, new, priors, message):
    result = invoke("run", write(PAR.replace(old, new), priors))
    assert result.exit_code == 2
    assert re.search(message, result.stderr), result.stderr
