"""Targets that share batched sweeps."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import jax
import numpy as np
import pytest

from retrodict.gradient import batching
from retrodict.gradient.batching import Batcher
from retrodict.gradient.chains import Goal, run_chains
from retrodict.gradient.sweep import Tuning
from retrodict.gradient.target import FixedFrame, Target

UNIT = FixedFrame.of(np.eye(3), np.zeros(3))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Normal(Target):
    sd: np.ndarray

    def log_density(self, z):
        return -((z / self.sd) ** 2).sum() / 2

    def frame(self, held):
        return UNIT

    def refit(self, draws):
        return self

    def monitor(self, draws):
        return draws


def sample(batcher, sd):
    with batcher.member():
        target, rng = Normal(np.array([1.0, 1.0, sd])), np.random.default_rng(0)
        return run_chains(target, np.zeros((4, 3)), Goal(300, 2000), rng, advance=batcher.advance)


def test_a_targets_draws_do_not_depend_on_its_companions_and_hard_ones_get_more_work():
    batcher, sds = Batcher(3, jax.devices()[0]), [1.0, 0.05, 0.9, 0.5, 1.1, 0.06, 0.8]
    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(lambda sd: sample(batcher, sd), sds))
    for sd, chains in zip(sds, together, strict=True):
        z = chains.trace.position
        np.testing.assert_array_equal(z, sample(batcher, sd).trace.position)
        assert abs(z[..., 2].std() / sd - 1) < 6 / np.sqrt(2 * 300)
    assert together[1].gradients > 3 * together[0].gradients


def test_a_failed_batch_fails_each_member_and_blocks_none():
    batcher = Batcher(2, "no device")
    with ThreadPoolExecutor(3) as pool:
        for future in [pool.submit(sample, batcher, 1.0) for _ in range(3)]:
            with pytest.raises(ValueError, match="device"):
                future.result(timeout=60)


def test_members_that_arrive_at_once_do_not_overfill_a_batch(monkeypatch):
    class Crowded(Batcher):
        def _run_if_due(self):
            everyone.wait(60)
            super()._run_if_due()

    def ask(seed):
        with batcher.member():
            return batcher.advance(Normal(np.ones(3)), np.zeros((4, 3)), seed, Tuning(1, 1, 1, 0))

    def seeds_back(target, positions, seeds, tuning):
        sizes.append(len(seeds))
        return seeds

    monkeypatch.setattr(batching, "_together", seeds_back)
    batcher, everyone, sizes = Crowded(2, jax.devices()[0]), threading.Barrier(4), []
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == [0, 1, 2, 3]
    assert sizes == [2, 2]
