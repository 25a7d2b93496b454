"""Write a scorecard's shots, reconstruct them, and judge the results."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retrodict.errors import InputError, check_count, check_positive
from retrodict.plasma.campaigns import records
from retrodict.plasma.campaigns.crew import open_queue
from retrodict.plasma.campaigns.recipe import Recipe
from retrodict.plasma.campaigns.run import campaign
from retrodict.plasma.machine import Machine, parse_machine, read_machine
from retrodict.plasma.scoring import judge
from retrodict.plasma.scoring.card import Scorecard
from retrodict.plasma.scoring.cases import Case, Designer, instrument_sets, seen_by
from retrodict.plasma.synthetic import Plasma, measure, preset, typical_plasma
from retrodict.plasma.synthetic.shots import shot_text
from retrodict.runtime.errands import Errand, Failure, Step, Steps
from retrodict.runtime.folder import RunFolder, atomic, fingerprint
from retrodict.runtime.pools import check_workers

if TYPE_CHECKING:
    from retrodict.runtime.status import QueueStatus

MAX_SHOTS = 10_000
MAX_AVERAGED = 100  # The most samples to one that is reconstructed.
_JUDGING = 0.1  # The work of judging a shot, in sampled blocks.
_INPUTS, _RUNS, _MACHINE = "inputs", "runs", "machine.toml"

Job = tuple[str, Case]


def scorecard(
    machine: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    shots: int = 100,
    rate: float = 5e5,
    peak: float | None = None,
    probe_gain: float | None = None,
    plasmas: Mapping[str, Plasma] | None = None,
    seed: int = 0,
    ess: int = 500,
    quick: bool = False,
    workers: Any = None,
    progress: "Callable[[QueueStatus], object] | None" = None,
) -> Scorecard:
    """Put synthetic plasmas through a machine file, by default the preset, and judge the results.

    The tables and the report are written in `out`. Running again resumes, also with more shots.

    Parameters
    ----------
    shots
        The number with modes, and the number without. About six times as many are reconstructed.
    rate
        The sampling rate, in Hz.
    peak, probe_gain
        The typical peak density, and the probes' field in T for a mode of amplitude 1. By default
        they suit the instruments.
    plasmas
        Further plasmas to judge, by name: simulations, for example.
    """
    check_count("shots", shots, 1)
    check_workers("scorecard", workers)
    if shots > MAX_SHOTS:
        raise InputError(f"shots: received {shots}. Give at most {MAX_SHOTS:,}.")
    sampling = Recipe(seed=seed, ess=ess, quick=quick).settings
    setup = parse_machine(preset()) if machine is None else read_machine(machine).calibrated()
    designer = _designer(setup, seed, rate=rate, peak=peak, probe_gain=probe_gain)
    cases, typical = designer.cases(shots) + designer.own(plasmas or {}), designer.typical
    levels = {"rate": float(rate), "peak": typical.peak, "probe_gain": typical.probe_gain}
    identity = fingerprint(setup.model_dump(), levels, seed, bool(quick))
    settings = {"machine": setup.name, "unit": setup.field[1], "interval": designer.interval}
    settings |= levels | sampling

    with RunFolder(out, kind="scorecard", fingerprint=identity, settings=settings) as held:
        folder, began = held.path.resolve(), time.monotonic()
        jobs = _write_inputs(folder / _INPUTS, cases, designer, rate)
        for name in instrument_sets(setup):
            campaign(
                folder / _INPUTS / name,
                machine=folder / _INPUTS / name / _MACHINE,
                out=folder / _RUNS / name,
                workers=workers,
                reports=False,
                progress=progress and partial(_tell, progress, name, began),
                **sampling,
            )
        Scorecard.write_tables(folder, jobs, _judge(folder, jobs, designer.interval, workers))
        card = Scorecard.read(folder)
        card.publish()
    return card


def _designer(machine: Machine, seed: int, *, rate: float, **levels: float | None) -> Designer:
    given = {name: value for name, value in levels.items() if value is not None}
    for name, value in (given | {"rate": rate}).items():
        check_positive(name, value)
        if value == math.inf:
            raise InputError(f"{name}: received {value}. Give a finite number.")
    factor = math.ceil(0.99 * rate / machine.prior.max_rate)
    if factor > MAX_AVERAGED:
        raise InputError(
            f"rate: {rate:g} Hz is more than {MAX_AVERAGED} times [prior] max_rate, to which shots "
            "are averaged down. Give a lower rate, with the noise at that rate."
        )
    floats: dict[str, Any] = {name: float(value) for name, value in given.items()}
    return Designer(machine, replace(typical_plasma(machine), **floats), factor / rate, seed)


def _write_inputs(folder: Path, cases: list[Case], designer: Designer, rate: float) -> list[Job]:
    """Every set of instruments gets the same readings, and ignores those that it lacks."""
    sets = instrument_sets(designer.machine)
    jobs = [(name, case) for name in sets for case in seen_by(name, cases)]
    for name, machine in sets.items():
        _keep(folder / name / _MACHINE, machine.to_toml())
    for name, case in jobs:
        _keep(folder / name / f"{case.name}.csv", _shot_file(case, designer, rate))
    return jobs


def _shot_file(case: Case, designer: Designer, rate: float) -> str:
    times = np.arange(round(case.times * designer.interval * rate)) / rate
    seed = int(fingerprint(designer.seed, case.name)[:16], 16)
    values = measure(case.plasma, designer.machine, times, seed, case.faults)
    return shot_text(designer.machine, times, values)


def _keep(path: Path, text: str) -> None:
    """A campaign reads again any file that is touched, so one that is right is left alone."""
    if not (path.exists() and path.read_bytes() == text.encode()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary:
            temporary.write_bytes(text.encode())


def _tell(
    progress: "Callable[[QueueStatus], object]", name: str, began: float, status: "QueueStatus"
) -> None:
    """One set's campaign may end, but the scorecard goes on."""
    stage, elapsed = f"instruments: {name}", time.monotonic() - began
    progress(replace(status, state="running", stage=stage, elapsed=elapsed))


def _judge(folder: Path, jobs: list[Job], interval: float, workers: Any) -> list[judge.Score]:
    outcomes: list[Any] = []

    def steps() -> Steps:
        work = [partial(_score, case, folder / _RUNS / name) for name, case in jobs]
        outcomes.extend((yield Step(work)))

    with open_queue(workers, folder, _JUDGING * len(jobs)) as queue:
        queue.add(Errand(steps()))
        while queue:
            queue.turn()
    return [
        judge.unscored(case, interval * np.arange(case.times), outcome.message)
        if isinstance(outcome, Failure)
        else outcome
        for (_, case), outcome in zip(jobs, outcomes, strict=True)
    ]


def _score(case: Case, runs: Path) -> judge.Score | Failure:
    record = records.read_record(runs, case.name)
    if record.state != records.DONE:
        return Failure(record.error or "It was not reconstructed.")
    return judge.score(case, runs / records.SHOTS / case.name)
