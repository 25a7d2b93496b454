"""Run folders made of constructed draws, whose statistics are known exactly."""

import itertools

import numpy as np
import pytest

from retrodict import plasma
from retrodict.plasma import store
from retrodict.plasma.cut import Cutter
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.synthetic import Plasma, preset, shot_of
from retrodict.runtime.folder import RunFolder


def idle_piece(cutter, index, draws, rng):
    """A block's one window, for a still plasma that fits its data, with four idle modes."""
    core = cutter.blocks[index]
    times = cutter.span(core)
    count, kept, values = times.stop - times.start, len(core), cutter.shot.raw[core]

    def lasting(values):
        return np.repeat(values[None].astype(np.float32), count, axis=0)

    return {
        "span": np.array([[core.start - times.start, kept, count]]),
        "amplitudes": np.zeros((draws, 1, 4), np.float32),
        "centre": lasting(rng.normal(0, 1e-3, (draws, 2))),
        "inventory": lasting(rng.normal(1e19, 1e17, (draws, 1))),
        "mode_amplitude": lasting(rng.uniform(0, 0.01, (draws, 4))),
        "mode_phase": lasting(rng.uniform(-3, 3, (draws, 4))),
        "mode_frequency": lasting(rng.uniform(-25e4, 25e4, (draws, 4))),
        "centroid": rng.normal(0, 5e-4, (kept, 2)),
        "centroid_covariance": np.tile(np.eye(2) * 5e-4**2, (kept, 1, 1)),
        "steepness": np.full(kept, 5.0),
        "window": np.full(kept, core.start),
        "fit": values.copy(),
        "fit_sd": np.zeros_like(values),
        "noise": 0.01 * np.abs(values),
        "left_out": np.zeros(values.shape, bool),
        **{k: np.full(kept, v) for k, v in {"misfit": 0.01, "ess": 500.0, "rhat": 1.0}.items()},
        **{
            k: np.full(kept, v)
            for k, v in {"mixed": True, "fits": True, "doubt": 0, "free_form": False}.items()
        },
    }


class Constructed:
    """A run whose `story(piece, all samples, kept samples, rng)` edits each idle window."""

    def __init__(
        self, folder, story=None, *, times=240, draws=200, prior="", edit=None, quick=False
    ):
        machine = parse_machine(preset(magnetics=False) + "\n[prior]\n" + prior)
        shot = shot_of(Plasma(), machine, times=times)
        self.cutter = Cutter(edit(shot) if edit else shot, machine)
        self.folder, self.story, self.draws = folder, story, draws
        with RunFolder(folder, kind="plasma", fingerprint="constructed", settings={}):
            store.write_index(folder, self.cutter, approximate=quick)

    def piece(self, index):
        rng, core = np.random.default_rng(index), self.cutter.blocks[index]
        piece = idle_piece(self.cutter, index, self.draws, rng)
        if self.story:
            times = np.r_[self.cutter.span(core)]
            self.story(piece, times[:, None], np.array(core), rng)
        return piece

    def write(self, indices):
        for index in indices:
            store.write_block(self.folder, index, [self.piece(index)])

    def finish(self, join=False):
        """Loading joins in memory, which is quicker than writing the summary and reading it."""
        self.write(range(len(self.cutter.blocks)))
        if join:
            store.join(self.folder)
        return plasma.load(self.folder)


@pytest.fixture
def constructed(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    return lambda *story, **options: Constructed(next(folders), *story, **options)
