"""The posterior of one window of a shot, under the modal field.

Every coefficient of the field is a cubic in time, whose Legendre amplitudes are independent and
normal; a mode's cubic is its envelope, which turns at the mode's frequency. The unknowns are
z = (a frequency for each mode, a scale for each mode, the amplitudes), all standard normal.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from retrodict.gradient.compiling import jit_small
from retrodict.plasma.lines import Measured, calibration_sds, nodes_of, tilts
from retrodict.plasma.machine import Machine
from retrodict.plasma.modal import PARTS, Modal
from retrodict.problem.arrays import Array

ORDERS = 4
"""Legendre polynomials in time."""
SCALE_SPREAD = 1.3
"""The standard deviation of a mode's log scale: most modes are idle, and any may be strong."""


class Linearised(NamedTuple):
    """A quadratic log-likelihood in each time's coefficients c: pull·c − cᵀ·information·c / 2."""

    slow: Array
    """(slow, slow, time): the corner of the information JᵀJ that no frequency turns."""
    modal: Array
    """(coefficient, modes' coefficient, time): its other columns."""
    pull: Array
    """(coefficient, time)."""


class Motion(NamedTuple):
    """One plasma over a window."""

    frequencies: Array
    """(mode,) in Hz."""
    amplitudes: Array
    """(coefficient, order), about the prior's mean."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """Data and prior, padded along time with a zero basis so that windows share compiled code."""

    measured: Measured
    time: np.ndarray
    """(time,) in s, from the window's middle."""
    basis: np.ndarray
    """(order, time): the Legendre polynomials."""
    knots: np.ndarray
    """(order, knot): the same at the knots, where line integrals are taken."""
    knot_weights: np.ndarray
    """(knot, time): interpolation from the knots."""
    spread: np.ndarray
    """(coefficient, order): the amplitudes' prior standard deviations, at the median scales."""
    frequency_edges: np.ndarray
    """(edge,) in Hz."""
    frequency_cdf: np.ndarray
    """(mode, edge): the probability of a lower frequency, given the magnetic probes."""

    @property
    def machine(self) -> Machine:
        return self.measured.machine

    @cached_property
    def field(self) -> Modal:
        return modal_field(self.machine)

    @property
    def held(self) -> int:
        return 2 * self.field.modes

    @property
    def count(self) -> int:
        """The number of times before the padding."""
        return int(np.count_nonzero(self.basis[0]))

    def frequencies(self, z: Array) -> Array:
        invert = jax.vmap(interpolate, in_axes=(0, 0, None))
        return invert(ndtr(z[: self.field.modes]), self.frequency_cdf, self.frequency_edges)

    def scales(self, z: Array) -> Array:
        """The prior standard deviations of the amplitudes, (coefficient, order)."""
        scales = jnp.exp(SCALE_SPREAD * z[self.field.modes : self.held])
        rows = jnp.concatenate([jnp.ones(self.field.slow), jnp.repeat(scales, PARTS)])
        return self.spread * rows[:, None]

    def motion(self, z: Array) -> Motion:
        return Motion(self.frequencies(z), self.scales(z) * z[self.held :].reshape(-1, ORDERS))

    def turns(self, frequencies: Array) -> tuple[Array, Array]:
        """cos and ±sin, (coefficient, time), that turn c into cos·c + sin·c[partner]."""
        field = self.field
        angle = 2 * jnp.pi * jnp.pad(frequencies, (1, 0))[:, None] * self.time
        # As products these are computed once; as gathers, XLA would repeat them for every use.
        pick = np.repeat(np.eye(len(angle)), [field.slow] + [PARTS] * field.modes, axis=0)
        return pick @ jnp.cos(angle), (field.signs[:, None] * pick) @ jnp.sin(angle)

    def coefficients(self, motion: Motion) -> Array:
        """The field's coefficients, (coefficient, time)."""
        (cos, sin), amplitudes = self.turns(motion.frequencies), motion.amplitudes
        swapped = amplitudes[self.field.partner]
        return self.mean + cos * (amplitudes @ self.basis) + sin * (swapped @ self.basis)

    @property
    def mean(self) -> np.ndarray:
        """The prior mean of the coefficients, (coefficient, 1)."""
        mean = np.zeros((self.field.size, 1))
        mean[self.field.shift, 0] = self.machine.prior.centre
        return mean / self.machine.wall_radius

    def predict(self, motion: Motion, dtype: type = np.float32) -> Array:
        """The readings, (time, line).

        The profile and the centre change slowly and the modes enter linearly, so quadrature at
        the knots serves every time. `review.shortcut_error` measures what that costs.
        """
        field = self.field
        slow = (self.mean + motion.amplitudes @ self.knots)[: field.slow].astype(dtype)
        moments = field.moments(slow, nodes_of(self.machine, dtype))
        modes = self.coefficients(motion)[field.slow :].astype(dtype)
        turned = jnp.matmul(moments[..., 1:], modes, precision="highest") + moments[..., :1]
        weights: Array = self.knot_weights.astype(dtype)
        integrals: Array = sum(knot * weight for knot, weight in zip(turned, weights, strict=True))
        return self.measured.read(integrals.T)

    def log_likelihood(self, predicted: Array) -> Array:
        return self.measured.log_likelihood(predicted, self.measured.variance(predicted))

    def log_density(self, z: Array) -> Array:
        return self.log_likelihood(self.predict(self.motion(z))) - z @ z / 2

    def project(
        self, linear: Linearised, held: Array, among: Array | None = None
    ) -> tuple[Array, Array]:
        """The precision and pull of the free coordinates, prior included, given the held ones.

        With indices `among`, the others are set to zero.
        """
        field, (cos, sin) = self.field, self.turns(self.frequencies(held))
        pull = (cos * linear.pull - sin * linear.pull[field.partner]) @ self.basis.T
        pairs = (self.basis[:, None] * self.basis).reshape(ORDERS**2, -1).T
        slow, dtype = field.slow, linear.modal.dtype
        cos, sin = cos[slow:].astype(dtype), sin[slow:].astype(dtype)
        cross, modal = (
            cos * part - sin * _swapped(part, 1) for part in jnp.split(linear.modal, [slow])
        )
        modal = cos[:, None] * modal - sin[:, None] * _swapped(modal, 0)
        entries = jnp.concatenate(
            [
                jnp.matmul(part, pairs.astype(part.dtype), precision="highest").ravel()
                for part in (linear.slow, cross, modal)
            ]
        )

        among = np.arange(pull.size) if among is None else among
        coefficient, order = among // ORDERS, among % ORDERS
        first, last = (
            pick(coefficient[:, None], coefficient) for pick in (jnp.minimum, jnp.maximum)
        )
        pair = ORDERS * order[:, None] + order
        place = jnp.where(
            last < slow, first * slow + last, slow**2 + first * len(cos) + last - slow
        )
        scales = self.scales(held).ravel()[among]
        precision = scales[:, None] * entries[place * ORDERS**2 + pair] * scales
        return precision + jnp.eye(len(among)), scales * pull.ravel()[among]


class Expansion(NamedTuple):
    """The posterior around one point, by quadrature at every time."""

    log_density: Array
    gradient: Array
    precision: Array
    linear: Linearised
    coefficients: Array
    predicted: Array
    jacobian: Array
    """(time, coefficient, line), over the noise's standard deviation; zero for missing data."""


@jit_small
def expand(window: Window, z: Array) -> Expansion:
    """The Gauss–Newton expansion in the free coordinates."""
    measured, nodes = window.measured, nodes_of(window.machine)
    coefficients = window.coefficients(window.motion(z))
    # With a copy of the coefficients for each line, one backward pass gives every row.
    copies = jnp.repeat(coefficients.T.astype(np.float32)[..., None], len(nodes.x), axis=2)
    integrals, pullback = jax.vjp(jax.vmap(lambda c: window.field.integrals(c, nodes)), copies)
    predicted, gain = jax.jvp(measured.read, (integrals,), (jnp.ones_like(integrals),))
    jacobian = gain[:, None] * pullback(jnp.ones_like(integrals))[0]

    log_likelihood, slope = jax.value_and_grad(window.log_likelihood)(predicted)
    weight = jnp.where(jnp.isnan(measured.data), 0, measured.variance(predicted) ** -0.5)
    white = jacobian * weight[:, None]
    information, slow = (white @ white.mT).transpose(1, 2, 0), window.field.slow
    pull = (jacobian @ slope[..., None])[..., 0].T
    pull += (information * (coefficients - window.mean)).sum(1)
    linear = Linearised(information[:slow, :slow], information[:, slow:], pull)
    precision, pull = window.project(linear, z[: window.held])
    gradient = pull - precision @ z[window.held :]
    log_density = log_likelihood - z @ z / 2
    return Expansion(log_density, gradient, precision, linear, coefficients, predicted, white)


@jit_small
def conditional(window: Window, linear: Linearised, held: Array) -> tuple:
    """`project`, `turns` and `scales` at the held coordinates, compiled."""
    turns = window.turns(window.frequencies(held))
    return *window.project(linear, held), *turns, window.scales(held)


def _swapped(values: Array, axis: int) -> Array:
    """The real and imaginary parts along an axis exchanged; far faster than by an index."""
    pairs = values.reshape(*values.shape[:axis], -1, 2, *values.shape[axis + 1 :])
    return jnp.flip(pairs, axis + 1).reshape(values.shape)


def legendre(where: np.ndarray) -> np.ndarray:
    """Legendre polynomials with unit mean square on [−1, 1], (order, place)."""
    norms = np.sqrt(2 * np.arange(ORDERS) + 1)
    return (np.polynomial.legendre.legvander(where, ORDERS - 1) * norms).T


def position(time: np.ndarray) -> np.ndarray:
    """Times on a scale from −1 to 1."""
    return (2 * time - time[0] - time[-1]) / (time[-1] - time[0] or 1.0)


def interpolate(x: Array, xs: Array, ys: Array) -> Array:
    """`jnp.interp` at one point, without the loop that makes its search slow when compiled."""
    left = (xs[1:-1] <= x).sum()
    (x0, x1), (y0, y1) = (jax.lax.dynamic_slice_in_dim(values, left, 2) for values in (xs, ys))
    return y0 + (x - x0) / (x1 - x0) * (y1 - y0)


def modal_field(machine: Machine) -> Modal:
    uncalibrated = tuple(np.flatnonzero(calibration_sds(machine)).tolist())
    axial = bool(tilts(machine).any()) and not machine.prior.straight
    return Modal(machine.prior.radial_terms, machine.prior.modes, uncalibrated, axial)
