"""What a study file's tables mean, and how its mistakes are told."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from retrodict.cli.study import read_study
from retrodict.files.duration import seconds

STUDY = """
[prior]
k = { uniform = [0, 4] }
[model]
command = ["echo", "{{ k }}", "{{ k }}", "{{ k }}"]
[data]
file = "data.csv"
column = "y"
[noise]
constant = 0.5
[run]
ess = 100
"""
DATA = "x,y,error\n1,1.25,0.1\n2,2.25,0.2\n3,3.25,0.3\n"


def problem(study=STUDY, data=DATA):
    Path("study.toml").write_text(study, encoding="utf-8")
    Path("data.csv").write_text(data, encoding="utf-8", newline="")
    return read_study(Path("study.toml")).problem()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + DATA.replace("\n", "\r\n"),
        DATA.replace(",", ";").replace(".", ","),
        DATA.replace(",", "\t").upper(),
        "# " + DATA.replace(",", "   ").replace(" y", " y [mm]"),
        "y,,\nMeasured y on 4 May\n# y, in mm\n\n" + DATA + ",,\n",
        "y\n1.25\n2.25\n3.25",
        '"y (mm)"\n1,25\n2,25\n3,25\n',
    ],
)
def test_the_way_data_are_saved_does_not_matter(text):
    np.testing.assert_array_equal(problem(data=text).data, [1.25, 2.25, 3.25])


def test_noise_and_conditions_can_be_columns():
    tables = 'known = { column = "error" }\n[conditions]\nx = { column = "x" }\nfile = "a.msh"'
    found = problem(STUDY.replace("constant = 0.5", tables), DATA.replace("2.25", ""))
    z, y = np.zeros((1, 1)), np.array([1.25, np.nan, 3.25])
    (request,) = found.requests(z)
    np.testing.assert_equal(request.conditions, {"x": [1, 2, 3], "file": "a.msh"})
    expected = np.nansum(stats.norm(2, [0.1, 0.2, 0.3]).logpdf(y))
    assert found.log_likelihoods(z, np.full((1, 3), 2.0)) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("data", "known"),
    [
        ('file = "data.csv"\ncolumn = ["x", "y"]', '{ column = ["y", "error"] }'),
        (
            'x = { file = "data.csv", column = 1 }\ny = { file = "data.csv", column = "y" }',
            '{ x = [1.25, 2.25, 3.25], y = { column = "error" } }',
        ),
    ],
)
def test_groups(data, known):
    study = STUDY.replace('file = "data.csv"\ncolumn = "y"', data)
    found = problem(study.replace("constant = 0.5", f"known = {known}"))
    np.testing.assert_equal(found.data, {"x": [1, 2, 3], "y": [1.25, 2.25, 3.25]})
    sd = found.variances(np.zeros((1, 1)), np.zeros((1, 6))) ** 0.5
    np.testing.assert_allclose(sd, [[1.25, 2.25, 3.25, 0.1, 0.2, 0.3]])


def test_correlated_noise():
    Path("cov.txt").write_text("2 1 0\n1 2 1\n0 1 2\n")
    terms = 'covariance = { file = "cov.txt" }\n'
    terms += 'discrepancy = { points = { column = "x" }, sd = 3, length = 2 }'
    found = problem(STUDY.replace("constant = 0.5", terms))
    cov = np.loadtxt("cov.txt") + 9 * np.exp(-(np.subtract.outer(*[range(3)] * 2) ** 2) / 8)
    expected = stats.multivariate_normal(cov=cov).logpdf(found.data)
    assert found.log_likelihoods(np.zeros((1, 1)), np.zeros((1, 3))) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("table", "at_one"),
    [
        ("normal = [1, 2]", 3),
        ("normal = { mean = 1, sd = 2 }, shape = 2", [3, 3]),
        ("lognormal = [0, 1]", np.e),
        ("halfnormal = 2", stats.halfnorm(scale=2).ppf(stats.norm.cdf(1))),
        ("gamma = { a = 2, scale = 3 }, shape = 2", [stats.gamma(2, 0, 3).ppf(0.841345)] * 2),
        ("beta = [2, 5]", stats.beta(2, 5).ppf(0.841345)),
        ("multivariate_normal = { mean = [1, 2], cov = [[4, 0], [0, 4]] }", [3, 4]),
        ('gaussian_process = { points = { file = "data.csv", column = "x" }, length = 1e6 }', None),
        ('transformed = { fn = "maps.py:double", size = 2 }', [2, 2]),
    ],
)
def test_priors(table, at_one):
    Path("maps.py").write_text("def double(z): return 2 * z")
    found = problem(STUDY.replace("uniform = [0, 4]", table))
    value = found.parameters(np.ones(found.dimension))["k"]
    if at_one is None:
        value, at_one = abs(value), np.ones(3)
    np.testing.assert_allclose(value, np.array(at_one, dtype=float), rtol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[prior]", "[priors]", r"\[priors\]: unknown key. Did you mean 'prior'"),
        ("uniform", "unifrom", r"\[prior\] k unifrom: unknown distribution.*'uniform'"),
        ("[0, 4]", "[4, 0]", r"\[prior\] k uniform: .*above `low`"),
        ("[0, 4]", "4", "missing a required argument: 'high'"),
        ("[0, 4]", "{ low = 0, hihg = 4 }", "hihg: unknown key. Did you mean 'high'"),
        ("uniform = [0, 4]", "gamma = [2, 3]", r"\{ a = ..., loc = ..., scale = ... \}"),
        ("{ uniform = [0, 4] }", "3", "among the conditions"),
        ("k = { uniform = [0, 4] }", "", r"no \[prior\]"),
        ("command", "comand", r"\[model\] comand: unknown key. Did you mean 'command'"),
        ("[data]", 'python = "a.py:f"\n[data]', "exactly one of"),
        ("[data]", 'output = { colum = "y" }\n[data]', r"\[model\] output colum: .*'column'"),
        ("[data]", 'returns = "log_likelihood"\n[data]', "takes no data"),
        ("command = ", 'python = "model.py"\n#', '"model.py:simulate"'),
        ("command = ", 'python = "model.py:simulat"\n#', "Did you mean 'simulate'"),
        ("command = ", 'python = "broken.py:f"\n#', "(?s)broken.py.*line 2.*NameError"),
        ("command = ", 'umbridge = "node1"\n#', r"\[model\]: .*Give an address"),
        ('"data.csv"', '"date.csv"', "date.csv: cannot read the data file"),
        ('"y"', '"errors"', "data.csv: no row of headings.*Did you mean 'error'"),
        ('column = "y"', "", "data.csv, line 1: 'x' is not a number.*`column`"),
        ("column", "colunm", r"\[data\], colunm: unknown key. Did you mean 'column'"),
        ("constant", "constnat", r"\[noise\] constnat: unknown key. Did you mean 'constant'"),
        ("0.5", '"sigma"', "'sigma'"),
        ("[noise]\nconstant = 0.5", "", r"no \[noise\]"),
        ("[run]", "[experiments.a]\ndata = [1]\n[run]", r"\[data\] stands beside"),
        ("ess = 100", "esss = 100", r"\[run\] esss: .*Did you mean 'ess'"),
        ("ess = 100", 'method = "TMCMC2"', "Did you mean 'tmcmc'"),
        ("ess = 100", 'method = "tmcmc"\npopulaton = 9', "Did you mean 'population'"),
        ("ess = 100", 'method = "tmcmc"\npopulation = 9', r"\[run\]: TMCMC\(population\)"),
        ("ess = 100", 'method = "minimize"', "takes no data"),
        ("ess = 100", 'max_time = "11 hors"', "max_time: got '11 hors'"),
        ("ess = 100", 'workers = "slurm"', r"\[run.slurm\]"),
        ("ess = 100", "slurm = { job = 2 }", r"\[run.slurm\] job: .*Did you mean 'jobs'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(invoke, old, new, message):
    Path("study.toml").write_text(STUDY.replace(old, new))
    Path("data.csv").write_text(DATA)
    Path("model.py").write_text("def simulate(p): pass")
    Path("broken.py").write_text("import math\nmaths")
    result = invoke("run", "study.toml")
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.search(message, result.stderr), result.stderr
    assert not Path("runs").exists()


@given(st.integers(0, 99), st.integers(0, 59), st.integers(1, 59))
def test_times(h, m, s):
    forms = f"{h}:{m:02}:{s:02}", f"{h} hours {m} min {s} s", f"{h}h{m}m{s}s"
    assert set(map(seconds, forms)) == {3600 * h + 60 * m + s}


@pytest.mark.parametrize("text", ["1:30", "1 h 30", "5 ms", "1,5 h", "-1", "0 s", "", True])
def test_times_that_could_be_misread_are_refused(text):
    with pytest.raises(ValueError, match="Give a time"):
        seconds(text)
