"""A window as a target for HMC, with its modes' frequencies and scales held."""

import functools
from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from retrodict.gradient.target import MovingFrame, Target
from retrodict.plasma.scan import Scan, scan_mode
from retrodict.plasma.watch import in_batches, watched
from retrodict.plasma.window import Linearised, Window, expand, interpolate

# The chances that a proposal draws a mode afresh or nudges it; otherwise it keeps the mode.
_FRESH, _NUDGE = 0.6, 0.1
_SWAP = 0.1  # The chance that it exchanges two modes instead.
_BLIND = 0.1  # The share of fresh draws that come from the prior.
_REFIT_DRAWS = 24


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WindowTarget(Target):
    """The metric is I + P(f)ᵀ·A·P(f), where A is JᵀJ for each time's coefficients and P(f) maps
    the amplitudes to them. New frequencies and scales are proposed from scans of the linearised
    evidence, which hold both directions of rotation where the chords cannot tell them apart.
    """

    moves: ClassVar[int] = 2

    window: Window
    linear: Linearised
    scans: Scan
    """Stacked over modes. Its `log_evidence` is the proposal's density over the prior's."""
    circle: np.ndarray
    """The plasma's centre and radius, in wall radii: where the density must converge."""

    @classmethod
    def around(
        cls, window: Window, linear: Linearised, held: np.ndarray, circle: np.ndarray
    ) -> Self:
        scans = [_proposal(scan_mode(window, linear, held, n)) for n in range(window.field.modes)]
        return cls(window, linear, Scan(*map(np.array, zip(*scans, strict=True))), circle)

    @property
    def held(self) -> int:
        return self.window.held

    def log_density(self, z: jax.Array) -> jax.Array:
        return self.window.log_density(z)

    def frame(self, held: jax.Array) -> MovingFrame:
        return MovingFrame.of(*self.window.project(self.linear, held))

    def propose(self, key: jax.Array, held: jax.Array) -> tuple[jax.Array, jax.Array]:
        modes = self.window.field.modes
        uniform = jax.random.uniform(key, (modes + 1, 5), minval=1e-12)
        new, log_ratios = jax.vmap(_propose_mode)(self.scans, held.reshape(2, modes).T, uniform[1:])
        swapped, swap_ratio = self._swap(held, (uniform[0, 1:3] * modes).astype(int))
        swap = uniform[0, 0] < _SWAP
        return jnp.where(swap, swapped, new.T.ravel()), jnp.where(
            swap, swap_ratio, log_ratios.sum()
        )

    def _swap(self, held: jax.Array, pair: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Exchange two modes' frequencies and scales: few chords may confuse n with n + 2."""
        window, modes = self.window, jnp.arange(self.window.field.modes)
        order = jnp.where(modes == pair[0], pair[1], jnp.where(modes == pair[1], pair[0], modes))
        old = window.frequencies(held)
        quantile = jax.vmap(interpolate, in_axes=(0, None, 0))
        z = ndtri(quantile(old[order], window.frequency_edges, window.frequency_cdf))

        def log_slope(frequencies: jax.Array, z: jax.Array) -> jax.Array:
            """log |dz/df|, summed over the modes, up to a constant."""
            bins = (window.frequency_edges[1:-1] <= frequencies[:, None]).sum(axis=1)
            mass = window.frequency_cdf[modes, bins + 1] - window.frequency_cdf[modes, bins]
            return (jnp.log(mass) + z**2 / 2).sum()

        log_ratio = log_slope(old[order], z) - log_slope(old, held[: len(modes)])
        return jnp.concatenate([z, held[len(modes) :][order]]), log_ratio

    def refit(self, draws: np.ndarray) -> Self:
        linears = [expand(self.window, z).linear for z in draws[:_REFIT_DRAWS]]
        linear = Linearised(*(np.mean(part, axis=0) for part in zip(*linears, strict=True)))
        # The scans take the other modes from a typical draw.
        scales = draws[:, self.held // 2 : self.held]
        typical = draws[np.abs(scales - np.median(scales, axis=0)).sum(axis=1).argmin()]
        return self.around(self.window, linear, typical[: self.held], self.circle)

    def monitor(self, draws: np.ndarray) -> np.ndarray:
        """(chain, draw, time, quantity)."""
        return watch_window(self.window, self.circle, draws)


def watch_window(window: Window, circle: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The watched quantities (..., time, quantity) of draws (..., z)."""
    return in_batches(functools.partial(_watch, window, circle), draws)[..., : window.count, :]


@jax.jit
def _watch(window: Window, circle: np.ndarray, draws: jax.Array) -> jax.Array:
    coefficients = jax.vmap(lambda z: window.coefficients(window.motion(z)), out_axes=1)(draws)
    return watched(window.field, coefficients.astype(np.float32), circle)


def _proposal(scan: Scan) -> Scan:
    ratio = np.logaddexp(np.log(1 - _BLIND) + scan.log_evidence - scan.total, np.log(_BLIND))
    return scan._replace(log_evidence=np.minimum(ratio, 600))


def _propose_mode(scan: Scan, old: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A mode's new (frequency, scale), and the log ratio of the reverse and forward proposals."""
    choice, picks, within = uniform[0], uniform[1:3], uniform[3:5]
    edges = scan.frequency_edges, scan.scale_edges
    mass = jnp.exp(scan.log_evidence) * jnp.outer(jnp.diff(edges[0]), jnp.diff(edges[1]))
    row = _pick(mass.sum(axis=1), picks[0])
    cell = row, _pick(mass[row], picks[1])
    low, high = jnp.array([(edge[i], edge[i + 1]) for edge, i in zip(edges, cell, strict=True)]).T
    fresh = ndtri(low + within * (high - low))
    old_cell = tuple((edge[1:-1] <= u).sum() for edge, u in zip(edges, ndtr(old), strict=True))
    log_ratio = (
        scan.log_evidence[old_cell] - scan.log_evidence[cell] + (fresh @ fresh - old @ old) / 2
    )
    nudged = old + (2 * within - 1) * 0.6 * jnp.array([0.02, 0.3]) ** picks
    new = jnp.where(choice < _FRESH, fresh, jnp.where(choice < _FRESH + _NUDGE, nudged, old))
    return new, jnp.where(choice < _FRESH, log_ratio, 0.0)


def _pick(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    total = jnp.cumsum(weights)
    return (total[:-1] <= uniform * total[-1]).sum()
