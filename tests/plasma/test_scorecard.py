import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from retrodict import plasma
from retrodict.cli.main import app
from retrodict.errors import InputError
from retrodict.plasma.campaigns import records
from retrodict.plasma.inputs import read_inputs
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.scoring import answers, cases, judge, run
from retrodict.plasma.synthetic import Mode, Plasma, default_plasma, preset, typical_plasma

MACHINE = parse_machine(preset())
TIME = 2e-6 * np.arange(24)
CAMERA = """
name = "<b>camera</b>"
wall_radius = 0.1
prior = { modes = 1, max_rate = 1e3, centre = [0.01, 0] }
[emission]
scale = 7.0
chords = [
  { name = "=a", source = "adc1", start = [-0.1, 0], end = [0.1, 0] },
  { name = "b", source = "adc2", start = [0.03, -0.1], end = [0.03, 0.1] },
]
"""


def designed(shots, seed=0, machine=MACHINE):
    return cases.Designer(machine, typical_plasma(machine), 2e-6, seed).cases(shots)


def reported(*rows):
    """Events from (kind, mode, probability, frequency, ambiguity)."""
    columns = ["kind", "mode", "probability", "frequency", "ambiguity"]
    return pd.DataFrame(rows, columns=columns).assign(start=TIME[0], stop=TIME[-1])


@pytest.fixture
def campaigns(monkeypatch):
    """Stands in for sampling: a shot gets the run that `answer` gives for its name, or fails."""

    def stand_in(answer):
        def campaign(folder, *, machine, out, **_):
            (out / records.SHOTS).mkdir(parents=True, exist_ok=True)
            for file in folder.glob("*.csv"):
                result, link = answer(file, machine), out / records.SHOTS / file.stem
                if result and not link.exists():
                    link.symlink_to(result)
                state = records.DONE if result else records.FAILED
                records.Record(file.stem, state, "" if result else "no luck").write(out)

        monkeypatch.setattr(run, "campaign", campaign)

    return stand_in


def test_the_default_shots_span_amplitudes_and_frequencies_for_every_n():
    everything = designed(100)
    assert sum(len(cases.seen_by(n, everything)) for n in cases.instrument_sets(MACHINE)) <= 600
    compared = cases.seen_by(cases.NO_PROBES, everything)
    assert sorted(bool(case.plasma.modes) for case in compared) == [False] * 100 + [True] * 100
    for n in range(1, 5):
        modes = [mode for case in compared for mode in case.plasma.modes if mode.n == n]
        amplitude, frequency = np.array([(mode.amplitude, mode.frequency) for mode in modes]).T
        assert amplitude.min() < 0.025 < 0.2 < amplitude.max()
        assert np.abs(frequency).min() < 15e3 < 190e3 < np.abs(frequency).max() < 250e3
        assert frequency.min() < 0 < frequency.max()


@settings(max_examples=5)
@given(st.integers(0, 2**32), st.integers(1, 8))
def test_a_larger_scorecard_holds_the_shots_of_a_smaller_one(seed, modes):
    machine = parse_machine(f"{preset()}\n[prior]\nmodes = {modes}")
    assert set(designed(7, seed, machine)) < set(designed(30, seed, machine))


@pytest.mark.parametrize(
    ("event", "outcome", "real"),
    [
        (("mode", 2, 0.95, -103e3, ""), "found", [True]),
        (("mode", 2, 0.95, 100e3, "aliasing, direction"), "direction open", [True]),
        (("mode", 2, 0.95, 100e3, ""), "wrong direction", [True]),
        (("mode", 2, 0.95, -107e3, ""), "wrong frequency", [True]),
        (("mode", 2, 0.95, math.nan, ""), "no frequency", [True]),
        (("mode", 3, 0.95, -100e3, ""), "missed", [False]),
        (("collapse", 0, 0.95, math.nan, ""), "missed", [False]),
        (("mode", 2, 0.85, -100e3, ""), "missed", []),
        (("misfit", 0, 1.0, math.nan, ""), "missed", []),
    ],
)
def test_a_mode_is_found_only_with_its_n_and_frequency(event, outcome, real):
    [feature], events = judge.match(Plasma(modes=(Mode(2, 0.1, -1e5),)), reported(event), TIME)
    assert (feature["outcome"], [event["real"] for event in events]) == (outcome, real)


def test_a_folded_frequency_is_called_aliased():
    fast = Plasma(modes=(Mode(2, 0.1, 4e5),))
    [feature], _ = judge.match(fast, reported(("mode", 2, 1.0, -1e5, "")), TIME)
    assert feature["outcome"] == "aliased"


def test_a_slow_wobble_excuses_neither_a_fast_one_nor_a_harmonic():
    table = reported(
        *[("wobble", 1, 1.0, f, "") for f in (3e3, math.nan, 6e4)], ("mode", 2, 1.0, 6e3, "")
    )
    _, events = judge.match(Plasma(wobble=(0.02, 3e3)), table, TIME)
    assert [event["real"] for event in events] == [True, True, False, False]


def test_a_run_scores_well_against_its_own_plasma_and_badly_against_another(small_run):
    truth = default_plasma()
    right = judge.score(cases.Case(truth, ""), small_run / "run")
    assert (right.features[0]["outcome"], right.shot["false_modes"]) == ("found", 0)
    assert right.features[0]["ratio"] == pytest.approx(1, abs=0.15)
    assert right.shot["error"] < 0.02
    assert right.shot["covered_20"] < 0.5 < 0.75 < right.shot["covered_90"]

    other = replace(truth, peak=1.25 * truth.peak, modes=())
    wrong = judge.score(cases.Case(other, ""), small_run / "run")
    assert wrong.shot["bias"] == pytest.approx(-0.2, abs=0.02)
    assert wrong.shot["covered_90"] < 0.4
    assert wrong.shot["false_modes"] == 1


def test_a_rate_has_its_exact_binomial_interval():
    rate = answers.proportion(pd.Series([False] * 100))
    assert (rate["low"], rate["high"]) == pytest.approx((0, 1 - 0.025 ** (1 / 100)))


def test_the_smallest_visible_mode_lies_above_every_miss():
    outcomes = ["missed", "found", "wrong frequency", "direction open", "found"]
    modes = pd.DataFrame({"amplitude": [0.01, 0.02, 0.03, 0.04, 0.05], "outcome": outcomes})
    modes = modes.assign(instruments="all", question="faint", kind="mode", mode=2)
    row = answers.smallest(modes).iloc[0]
    assert row[["weakest_found", "strongest_missed", "all_found_from"]].tolist() == [
        0.02,
        0.03,
        0.04,
    ]


def test_a_debugger_that_always_says_the_same_is_off_target(campaigns, small_run, tmp_path):
    campaigns(lambda file, _: None if file.stem == "modes-0000" else small_run / "run")
    result = CliRunner().invoke(
        app, ["plasma", "scorecard", "--out", str(tmp_path), "--shots", "2"]
    )
    assert result.exit_code == 1
    assert "Off target for false alarms, modes found, coverage, in 4 shots" in result.stdout
    assert "5 FAILED" in result.stdout

    card = plasma.Scorecard.read(tmp_path)
    rates = card.tables["rates"].set_index(["instruments", "measure"])[["count", "of"]]
    for instruments in ("all", "no-probes"):
        assert rates.loc[instruments, "false alarms"].tolist() == [2, 2]
        assert rates.loc[instruments, "modes found"].tolist() == [0, 2]
        assert rates.loc[instruments, "not converged"].tolist() == [1, 4]
    assert (tmp_path / "summary.txt").read_text(encoding="utf-8") == card.summary() + "\n"
    assert "no luck" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_any_machine_gets_shots_that_it_can_read_and_keeps_them(campaigns, tmp_path):
    shots, out, machine = {}, tmp_path / "out", tmp_path / "camera.toml"
    campaigns(lambda file, setup: shots.update({file: read_inputs(file, setup).shot}))
    machine.write_text(CAMERA, encoding="utf-8")
    card = plasma.scorecard(machine, out=out, shots=1, rate=3e3, peak=50.0, workers=1)
    assert card.failed == len(shots) == 8
    assert {len(shot.time) for shot in shots.values()} == {24, 48}
    # The chord through the middle crosses about 0.08 m of plasma, and `scale` is not applied.
    assert 1 < np.median([shot.values[:, 0].mean() for shot in shots.values()]) < 8
    assert "<b>camera" not in (out / "report.html").read_text(encoding="utf-8")

    stamps = {file: file.stat().st_mtime_ns for file in shots}
    assert (
        len(plasma.scorecard(machine, out=out, shots=2, rate=3e3, peak=50, workers=1).shots) == 10
    )
    assert stamps == {file: file.stat().st_mtime_ns for file in stamps}
    with pytest.raises(InputError, match="other inputs"):
        plasma.scorecard(machine, out=out, shots=2, rate=2e3, peak=50)


def test_a_simulation_is_judged_against_its_own_grid(campaigns, small_run, tmp_path):
    campaigns(lambda file, _: small_run / "run" if file.stem == "own-0000" else None)
    axis, time = np.linspace(-0.8, 0.8, 61), 2e-6 * np.arange(30)
    density = default_plasma().density(axis, axis[:, None], time[:, None, None])
    np.savez(tmp_path / "good.npz", density=density, x=axis, y=axis, time=1e-3 + time)
    np.savez(tmp_path / "in-mm.npz", density=density, x=1e3 * axis, y=1e3 * axis, time=time)
    np.savez(tmp_path / "no-x.npz", density=density)

    def command(name):
        options = (
            "--shots",
            "1",
            "--out",
            str(tmp_path / "out"),
            "--simulation",
            str(tmp_path / name),
        )
        return CliRunner().invoke(app, ["plasma", "scorecard", *options])

    for name, remedy in (("in-mm.npz", "in metres"), ("no-x.npz", "savez"), ("no.npz", "savez")):
        result = command(name)
        assert (result.exit_code, name in result.stderr, remedy in result.stderr) == (2, True, True)
    command("good.npz")
    assert pd.read_csv(tmp_path / "out" / "own.csv")["error"].item() < 0.02


@pytest.mark.parametrize(
    ("key", "value"),
    [("shots", 0), ("shots", 10**6), ("rate", 1e9), ("rate", math.nan), ("peak", -1), ("seed", -1)],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, key, value):
    with pytest.raises(InputError, match=f"{key}: "):
        plasma.scorecard(out=tmp_path / "out", **{key: value})
    assert not (tmp_path / "out").exists()
