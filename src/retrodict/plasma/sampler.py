"""A window as a target for HMC, with its modes' frequencies and scales held."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from retrodict.gradient.compiling import jit_small
from retrodict.gradient.target import MovingFrame, PartialFrame, Target
from retrodict.plasma.scan import Detail, Scan, scan_modes
from retrodict.plasma.watch import in_batches, watched
from retrodict.plasma.window import ORDERS, Linearised, Window, conditional, expand, interpolate

FRESH = 0.95  # The chance that a proposal draws a mode afresh.
_NUDGE = 0.05  # The chance that it makes a small step instead.
_SWAP = 0.04  # The chance that it exchanges two modes instead.
_BLIND = 0.04  # The share of fresh draws that come from the prior.
_REFIT_DRAWS = 16
_DETAIL = Detail(bins=128, terms=10)
_INFORMED = 0.42  # The share of the amplitudes that the metric covers, if the rest are negligible.
_SINGLE = 3e5  # The most information that float32 holds to a small part of the prior's.
WATCHED_TIMES = 7


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WindowTarget(Target):
    """The metric is I + P(f)ᵀ·A·P(f), where A is JᵀJ for each time's coefficients and P(f) maps
    the amplitudes to them. New frequencies and scales are proposed from scans of the linearised
    evidence, which hold both directions of rotation where the chords cannot tell them apart.
    """

    moves: ClassVar[int] = 1
    warm_up: ClassVar[tuple[int, ...]] = (2,)
    fresh_if_clear: ClassVar[float] = 0.3
    """A clear mode's proposals are more often refused, and the other modes share that fate."""

    window: Window
    linear: Linearised
    scans: Scan
    """Stacked over modes. Its `log_evidence` is the proposal's density over the prior's."""
    circle: np.ndarray
    """The plasma's centre and radius, in wall radii: where the density must converge."""
    informed: np.ndarray
    """The indices of the amplitudes that the metric covers."""

    @classmethod
    def around(
        cls, window: Window, linear: Linearised, held: np.ndarray, circle: np.ndarray
    ) -> Self:
        scans = scan_modes(window, linear, held, range(window.field.modes), _DETAIL).values()
        high = np.r_[held[: len(scans)], [scan.high_scale for scan in scans]]
        information = np.diag(conditional(window, linear, high)[0]) - 1
        informed, rest = np.split(np.argsort(-information), [int(_INFORMED * len(information))])
        if information[rest].sum() > 2 or information[window.field.slow * ORDERS :].max() > _SINGLE:
            informed = np.arange(len(information))
        else:
            linear = linear._replace(modal=np.asarray(linear.modal, np.float32))
        proposals = Scan(*map(np.array, zip(*map(_proposal, scans), strict=True)))
        return cls(window, linear, proposals, circle, np.sort(informed))

    @property
    def held(self) -> int:
        return self.window.held

    def log_density(self, z: jax.Array) -> jax.Array:
        return self.window.log_density(z)

    def frame(self, held: jax.Array) -> PartialFrame:
        inner = MovingFrame.of(*self.window.project(self.linear, held, self.informed))
        return PartialFrame(self.informed, inner)

    def propose(self, key: jax.Array, held: jax.Array) -> tuple[jax.Array, jax.Array]:
        modes = self.window.field.modes
        uniform = jax.random.uniform(key, (modes + 1, 5), minval=1e-12)
        propose = functools.partial(_propose_mode, self.fresh_if_clear)
        new, log_ratios = jax.vmap(propose)(self.scans, held.reshape(2, modes).T, uniform[1:])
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
        """(chain, draw, time, quantity), at `watched_times`."""
        return watch_window(self.window, self.circle, draws, watched_times(self.window))


def watched_times(window: Window) -> np.ndarray:
    """Every quantity is smooth within a window, so a few times show whether all have converged."""
    return np.linspace(0, window.count - 1, WATCHED_TIMES).round().astype(int)


def watch_window(
    window: Window, circle: np.ndarray, draws: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """The watched quantities (..., time, quantity) of draws (..., z)."""
    brief = replace(window, time=window.time[times], basis=window.basis[:, times])
    return in_batches(functools.partial(_watch, brief, circle), draws)


@jit_small
def _watch(window: Window, circle: np.ndarray, draws: jax.Array) -> jax.Array:
    coefficients = jax.vmap(lambda z: window.coefficients(window.motion(z)), out_axes=1)(draws)
    return watched(window.field, coefficients.astype(np.float32), circle)


def _proposal(scan: Scan) -> Scan:
    ratio = np.logaddexp(np.log(1 - _BLIND) + scan.log_evidence - scan.total, np.log(_BLIND))
    return scan._replace(log_evidence=np.minimum(ratio, 600))


def _propose_mode(
    fresh_if_clear: float, scan: Scan, old: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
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
    # A clear mode cannot vanish, and has one peak.
    share = mass.sum(axis=1)
    one_peak = jnp.abs(share @ jnp.sign(scan.frequencies)) > 0.85
    clear = one_peak & (scan.log_evidence[:, 0].max() < np.log(2 * _BLIND))
    afresh = choice < jnp.where(clear, fresh_if_clear, FRESH)
    new = jnp.where(afresh, fresh, jnp.where(choice > 1 - _NUDGE, nudged, old))
    return new, jnp.where(afresh, log_ratio, 0.0)


def _pick(weights: jax.Array, uniform: jax.Array) -> jax.Array:
    total = jnp.cumsum(weights)
    return (total[:-1] <= uniform * total[-1]).sum()
