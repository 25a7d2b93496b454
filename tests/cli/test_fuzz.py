"""Whatever is typed into a study, a data table or a Pi4U file, it is read rightly or refused."""

import csv
import inspect
import io
import tomllib
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import retrodict as rd
from retrodict.cli.running import read_plan
from retrodict.errors import InputError
from retrodict.files.source import Source
from retrodict.runtime.program_settings import Settings

STUDY = """[prior]
k = { uniform = [0, 4], shape = 2 }
sigma = { halfnormal = 1 }
[model]
command = ["echo", "{{ k }}"]
timeout = "1 min"
[experiments.a]
data = { file = "data.csv", column = "y" }
conditions = { x = { column = "x" } }
noise = { constant = "sigma", known = { column = 3 } }
[run]
method = "tmcmc"
population = 100
"""
DATA = "# A title\nx [s],y,error\n1,1.25,0.1\n2,-2.25e1,0.2\n3,,0.3\n"
PAR = "Nth 2\nPopSize 64 # small\nTolCOV 1\nBdef -3 3\nprior_type 3\nC0 0 1 2\nC1 2 0,1\nseed 1\n"
FILES = {
    "study.toml": STUDY,
    "data.csv": DATA,
    "tmcmc.par": PAR,
    "priors.par": "N 2\nuniform 0 1\ngamma 2 3\n",
}
PIECES = st.text('[]{}(),;.=#"\n\t -+/e019\0µ\xa0', max_size=3) | st.sampled_from(
    ["nan", "inf", "e308", "e-320", "true", "9" * 12, "9" * 400, "y", "\\u0000"]
)
TABLES = {
    (): ["prior", "model", "data", "noise", "experiments", "run"],
    ("prior", "k"): ["uniform", "shape"],
    ("model",): [*Settings.model_fields, "returns", "failures", "shared"],
    ("experiments", "a"): ["data", "conditions", "noise", "prior"],
    ("experiments", "a", "data"): [*Source.model_fields],
    ("experiments", "a", "noise"): [*inspect.signature(rd.Noise).parameters],
    ("run",): ["method", "population", "ess", "batch", "max_time", "reuse", "slurm"],
}
PLACES = [(table, key) for table, keys in TABLES.items() for key in keys]
KEYS = st.sampled_from(["k", "x", "file", "column", "data.csv", "sigma", "points", "normal"])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | KEYS | PIECES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
fuzzed = settings(
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def read(name, text):
    """Plan the study that uses this file. Nothing is run."""
    Path("model").mkdir(exist_ok=True)
    Path("model/doall.sh").touch()
    for file, content in (FILES | {name: text}).items():
        Path(file).write_text(content, encoding="utf-8")
    if name != "priors.par":
        Path("priors.par").unlink()
    return read_plan(Path("tmcmc.par" if name.endswith(".par") else "study.toml"), Path("out"), {})


@pytest.mark.parametrize("name", FILES)
def test_a_mistyped_file(name):
    @fuzzed
    @given(
        st.lists(st.tuples(st.integers(0, len(FILES[name])), PIECES, st.integers(0, 3)), max_size=3)
    )
    def check(slips):
        text = FILES[name]
        for start, piece, lost in slips:
            text = text[:start] + piece + text[start + lost :]
        with suppress(InputError):
            read(name, text)

    assert read(name, FILES[name]).problem.dimension in (2, 3)
    check()


@fuzzed
@given(st.sampled_from(PLACES), VALUES)
def test_any_value_under_any_key(place, value):
    document, (table, key) = tomllib.loads(STUDY), place
    reduce(getitem, table, document)[key] = value
    with suppress(InputError):
        read("study.toml", tomli_w.dumps(document))


@fuzzed
@given(
    st.lists(st.tuples(*[st.floats(-1e6, 1e6) | st.just(np.nan)] * 2), min_size=2, max_size=4),
    st.sampled_from([",", ";", "\t", " "]),
    st.sampled_from(["{!r}", "{:.3f}", "{:.0f}", "{:.6E}"]),
    st.sampled_from([".", ","]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "Run 5\n", "# Run 5\n"]),
    st.sampled_from([("x", "y"), (2,), None]),
)
def test_a_table_is_never_misread(rows, separator, form, point, quoting, title, column):
    cells = [[form.format(value) for value in row] for row in rows]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([column] * (column == ("x", "y")))
    writer.writerows([[cell.replace(".", point) for cell in row] for row in cells])
    source, expected = Source(column=column) if column else Source(), np.array(cells, dtype=float)
    with suppress(InputError):
        found = source.parse(title + text.getvalue().replace("\r", ""), Path("data.csv"))
        if column is None:
            np.testing.assert_array_equal(found, expected.ravel())
        else:
            np.testing.assert_array_equal(list(found.values()), expected.T[-len(column) :])


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("1,\n2,3\n4,5\n", None, [1, np.nan, 2, 3, 4, 5]),
        ("1, 2,\n3, 4,\n5\n", None, [1, 2, 3, 4, 5]),
        ('"1.5","2"\n', None, [1.5, 2]),
        ("1,\n2,3\n", 2, [np.nan, 3]),
        ("1,5\t2,5\n", None, "could mark decimals"),
        ("1 0,5\n2 1,5\n", 2, "could mark decimals"),
        ("1\xa0831,5;2\n", None, "is not a number"),
        ("Run 5\n1 2\n3 4\n", 2, "line 1: .*Put # before it"),
    ],
)
def test_tables_without_headings(text, column, expected):
    source = Source(column=column) if column else Source()
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            source.parse(text, Path("data.txt"))
    else:
        np.testing.assert_array_equal(source.parse(text, Path("data.txt")), expected)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("study.toml", '"1 min"', "“1 min”", r"line 6.*\\u201c1 min"),
        ("study.toml", '"sigma"', "true", "noise constant: give a size"),
        ("study.toml", "shape = 2", "shape = [10_000, 10_000]", "at most 10,000,000"),
        ("study.toml", "= 100", "= 100_000_000", r"population.*at most 10,000,000"),
        ("tmcmc.par", "PopSize", "Popsize", r"line 2 \(Popsize\).*Did you mean 'PopSize'"),
        ("tmcmc.par", "Bdef", "Bdeff", "Did you mean 'Bdef'"),
        ("tmcmc.par", "seed 1", "b1 0 1", "Did you mean 'B1'"),
        ("tmcmc.par", "Nth 2", "Nth 1e9", "at most 1,000"),
        ("priors.par", "gamma", "gama", "Did you mean 'gamma'"),
    ],
)
def test_a_slip_or_a_size_past_the_limit_is_named(name, old, new, message):
    with pytest.raises(InputError, match=message):
        read(name, FILES[name].replace(old, new))
