"""Which changes to a model its fingerprint sees."""

import os
import subprocess
import sys

import pytest

import retrodict as rd
from retrodict.runtime.identity import identify

SOURCE = '''
import dataclasses, functools, threading
import numpy as np
from scipy.interpolate import CubicSpline
import retrodict as rd

GRID = np.linspace(0, 1, 5000)
CONFIG = {"scale": 2.0, "modes": {"a", "b", "c"}}
TABLE = CubicSpline([0, 1, 2], [0, 1, 4])
LOCK, calls = threading.Lock(), []

@functools.lru_cache
def cached(x):
    return x + 11

@dataclasses.dataclass
class Solver:
    step: float
    ORDER = 12

    @property
    def half(self):
        return self.step / 13

    @staticmethod
    def shift(x):
        return x - 14

def helper(x, power=15):
    """Some words."""
    return np.sin(x) ** power if x in {"u", "v", "w"} else helper(x)

def make(offset, solver):
    def inner(p, gain):
        with LOCK:
            calls.append(p)
        parts = [helper(x) * CONFIG["scale"] for x in GRID]
        return TABLE(parts) + cached(offset) + solver.half + solver.shift(gain)
    return inner

model = rd.versioned("one")(functools.partial(make(16, Solver(0.17)), gain=18))
'''


def of(source, file="model.py"):
    names = {"__name__": __name__}
    exec(compile(source, file, "exec"), names)
    return names["model"], names


def test_it_ignores_comments_places_and_lists_that_are_only_appended_to():
    edited = SOURCE.replace("    def inner", "    # Why.\n\n    def inner").replace("Some", "More")
    model, names = of(f"# Title\n{edited}", "/elsewhere/other.py")
    names["calls"].append(1)
    assert identify(model) == identify(of(SOURCE)[0])


@pytest.mark.parametrize(
    ("old", "new"),
    [("np.sin", "np.cos"), ("+ 11", "+ 1"), ("/ 13", "/ 1"), ("- 14", "- 1"), ('"one"', '"two"')],
)
def test_code_anywhere_below_the_model_counts(old, new):
    assert identify(of(SOURCE.replace(old, new))[0]).code != identify(of(SOURCE)[0]).code


@pytest.mark.parametrize("old", ["1, 5000", "2.0", "4])", "12", "15", "16", "17", "18"])
def test_captured_values_count_as_state(old):
    changed = identify(of(SOURCE.replace(old, "9" + old))[0])
    original = identify(of(SOURCE)[0])
    assert changed.code == original.code and changed.state != original.state


def test_it_is_the_same_in_other_processes_and_follows_the_users_modules(tmp_path):
    (tmp_path / "study.py").write_text(SOURCE)
    (tmp_path / "main.py").write_text(
        "import study\nfrom retrodict.runtime.identity import identify\n"
        "def model(p):\n    import late\n    return study.model(p) * late.K\n"
        "print(*identify(model))"
    )

    def hashes(seed, late):
        (tmp_path / "late.py").write_text(late)
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, tmp_path / "main.py"]
        return subprocess.check_output(command, env=environment).split()

    first = hashes("1", "K = 1")
    assert hashes("2", "K = 1") == first
    (tmp_path / "study.py").write_text(SOURCE.replace("np.sin", "np.cos"))
    second = hashes("1", "K = 1")
    assert second[0] != first[0] and hashes("1", "K = 2")[1] != second[1]


def test_what_cannot_be_read_always_counts_as_new():
    stream = (x for x in range(3))
    assert identify(lambda p: next(stream)).state != identify(lambda p: next(stream)).state


def imported(path, source):
    path.write_text(source)
    return of(source, str(path))[0]


def test_with_a_source_file_the_code_is_the_same_in_every_python(tmp_path):
    """The value was found with Python 3.11 and 3.13. If it changes, stored runs are lost."""
    model = imported(tmp_path / "model.py", SOURCE)
    assert identify(model).code[:12] == "67ebe5fe8669"
    edited = SOURCE.replace("Some", "More").replace("def shift(x)", "# Why.\n    def shift(x: int)")
    assert identify(imported(tmp_path / "edited.py", edited)).code == identify(model).code
    changed = imported(tmp_path / "changed.py", SOURCE.replace("- 14", "+ 14"))
    assert identify(changed).code != identify(model).code


@pytest.mark.parametrize(
    "source", ["model = lambda p: 1", "model, other = lambda p: 1, lambda p: 22"]
)
def test_code_is_never_taken_for_other_code_in_its_file(tmp_path, source):
    old = imported(tmp_path / "model.py", source)
    new = imported(tmp_path / "model.py", "other, model = lambda p: 1, lambda p: 22")
    assert identify(old).code != identify(new).code
    newer = imported(tmp_path / "model.py", "model = lambda p: 22")
    assert identify(old).code != identify(newer).code


def test_a_folder_that_knew_the_model_by_its_bytecode_resumes_and_lends(tmp_path, monkeypatch):
    calls = []

    def cost(x):
        calls.append(x)
        return x[0] ** 2

    with monkeypatch.context() as patch:
        patch.setattr("retrodict.runtime.identity.source_digest", lambda fn: None)
        first = rd.jacobian(cost, [2.0], out=tmp_path / "old", workers=1)
    calls.clear()
    for job in ({"reuse": tmp_path / "old"}, {"out": tmp_path / "old"}):
        assert rd.jacobian(cost, [2.0], workers=1, **job).value == first.value
    assert not calls
