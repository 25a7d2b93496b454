import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import retrodict as rd
from retrodict import plasma
from retrodict.plasma.machine import Machine

NAMES = "<script>", "$x_{", "=1+1", "$x_{$"


@pytest.fixture(scope="session")
def names():
    """Names that a page, Matplotlib or a spreadsheet could take for code."""
    return NAMES


@pytest.fixture(scope="session")
def rec(small_run):
    return plasma.load(small_run / "run")


@pytest.fixture(scope="session")
def altered(rec):
    """The small run at any of its times, with what is stored of each open to change."""

    def alter(times=slice(None), *, machine=None, inputs=None, **attributes):
        table = rec.index.isel(time=times).copy(deep=True)
        table = table.assign_coords(time=2e-6 * np.arange(table.sizes["time"]))
        table.attrs |= attributes | {"inputs": json.dumps(rec.inputs | (inputs or {}))}
        machine = Machine.model_validate(machine) if machine else rec.machine
        if len(machine.channels) == table.sizes["channel"]:
            table = table.assign_coords(channel=list(machine.channels))
        return replace(rec, machine=machine, index=table, whole=table)

    return alter


@pytest.fixture(scope="session")
def troubled(rec, altered):
    """With awkward names, a fringe jump, a spike and a held-out chord."""
    machine = json.loads(rec.machine.model_dump_json())
    for chord, name in zip(machine["interferometer"]["chords"], NAMES, strict=False):
        chord["name"] = name
    machine["name"] = "</script>$x_{$"
    inputs = {
        "held_out": [NAMES[2]],
        "fringe_jumps": {"chord": NAMES[:1], "time": [2e-5], "fringes": [1], "probability": [1]},
        "faults": dict(channel=NAMES[3:], kind=["spike"], start=[4e-5], stop=[4e-5], size=[9]),  # noqa: C408
    }
    found = altered(machine=machine, inputs=inputs, shot="<script>.csv")
    found.index["raw"][10:, 0] += 5.149e18
    found.index["observed"][:, 2] = found.index["observed"][20, 3] = np.nan
    return found


@pytest.fixture(scope="session")
def sampled(tmp_path_factory):
    """The folder and result of a run with awkward names, and a model that sometimes fails."""
    folder, x = tmp_path_factory.mktemp("sampled") / "run", np.linspace(0, 1, 12)

    def model(p):
        if p[NAMES[0]] > 3:
            raise ValueError("<script>too steep")
        return p[NAMES[0]] * x + p[NAMES[1]]

    prior = {NAMES[0]: rd.normal(0, 2), NAMES[1]: rd.normal(0, 1)}
    prior |= {NAMES[2]: rd.uniform(0, 4), NAMES[3]: rd.loguniform(1e-4, 1)}
    problem = rd.Problem(prior, model=model, data=x, noise=rd.Noise(constant=0.3))
    method = rd.TMCMC(population=200)
    return folder, rd.sample(problem, method=method, ess=100, out=folder, workers=1)


@pytest.fixture(scope="session")
def answered(tmp_path_factory):
    """The folder and answer of each other kind of run."""
    root, prior = tmp_path_factory.mktemp("answers"), dict.fromkeys(NAMES, rd.normal(0, 1))
    twin = rd.Problem(
        {"a": rd.normal(0.3, 2)}, log_likelihood=lambda p: -9 * (p["a"] ** 2 - 1) ** 2
    )
    noisy = rd.stochastic(lambda p, rng: p["a"] + rng.normal(size=3))
    free = rd.Problem(
        {"a": rd.normal(0, 3)}, model=noisy, data=[1, 2, 0], discrepancy="sum_of_squares"
    )
    calls = {
        "rare": (rd.failure_probability, lambda p: 7 - sum(p.values()), prior),
        "minimum": (rd.minimize, lambda x: (x[0] - 1) ** 2 + x[1] ** 2, [(-2, 2)] * 2),
        "peaks": (rd.most_probable, twin),
        "jacobian": (rd.jacobian, lambda x: [x[0] * x[1], -x[0]], [2.0, 3.0]),
        "hessian": (rd.hessian, lambda x: x[0] * x[1] ** 2, [2.0, 3.0]),
        "abc": (lambda problem, **job: rd.sample(problem, ess=50, **job), free),
    }
    return {
        name: (root / name, call(*arguments, out=root / name, workers=1))
        for name, (call, *arguments) in calls.items()
    }


@pytest.fixture
def copied(small_run, tmp_path):
    return shutil.copytree(small_run / "run", tmp_path / "run")
