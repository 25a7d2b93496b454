"""A radial profile about a shifted centre, times azimuthal modes.

    density = softplus(g(r)) · positive(1 + Σₙ |aₙ(r)|·cos(nθ − arg aₙ(r)))

g is a falling mean plus a sum of cosines. aₙ(r) is a complex quartic in r²/(r² + const), times
a factor that rises from zero as rⁿ. `positive` is the identity above 0.1, so the density is
linear in the modes unless they are very deep.

At a distance z along the axis, the centre has moved by lean·z, and the section has shrunk by
exp(taper·z²/2).
"""

import functools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from retrodict.plasma.field import Field, Nodes, softplus
from retrodict.problem.arrays import Array

REACH = 1.25
"""The cosines end at this radius, and only the mean goes on."""
PARTS = 10
"""A mode's coefficients: the real and imaginary parts of each term of its radial shape."""
_CORE = 0.2  # Modes fade inside this radius.
_MIDDLE, _STRETCH = 0.5, 2.7  # Their shapes have most detail near the first of these.
_KNEE = 0.1


@dataclass(frozen=True)
class Modal(Field):
    """Its coefficients are the profile's cosines, the centre, the column's taper and lean if it is
    `axial`, the log gains of the `uncalibrated` lines, and each mode's parts."""

    terms: int
    modes: int
    uncalibrated: tuple[int, ...] = ()
    axial: bool = False

    @property
    def slow(self) -> int:
        """The number of coefficients before the modes'."""
        return self.column.stop + len(self.uncalibrated)

    @property
    def size(self) -> int:
        return self.slow + PARTS * self.modes

    @property
    def shift(self) -> slice:
        return slice(self.terms, self.terms + 2)

    @property
    def column(self) -> slice:
        return slice(self.shift.stop, self.shift.stop + 3 * self.axial)

    @property
    def gains(self) -> slice:
        return slice(self.column.stop, self.slow)

    def mode(self, index: int) -> slice:
        return slice(self.slow + PARTS * index, self.slow + PARTS * (index + 1))

    @property
    def signs(self) -> np.ndarray:
        """With `partner`, multiplication by i: −1 on a mode's real parts, +1 on its imaginary."""
        return np.r_[np.zeros(self.slow), np.tile([-1.0, 1.0], PARTS // 2 * self.modes)]

    @property
    def partner(self) -> np.ndarray:
        """The order that swaps the modes' real and imaginary parts."""
        return np.arange(self.size) - self.signs.astype(int)

    def centre(self, coefficients: Array) -> Array:
        return coefficients[self.shift]

    def density(self, coefficients: Array, x: Array, y: Array) -> Array:
        values = list(jnp.unstack(coefficients))
        return self._about_centre(values, *self.centred(values, x, y))

    def centred(
        self, values: list[Array], x: Array, y: Array, z: Array | None = None
    ) -> tuple[Array, Array]:
        """The point of the section, from its centre, that has the density of (x, y, z)."""
        centre_x, centre_y = values[self.shift]
        x, y = x - centre_x, y - centre_y
        if z is None or not self.axial:
            return x, y
        taper, lean_x, lean_y = values[self.column]
        narrowing = jnp.exp(taper * (z * z / 2))
        return (x - lean_x * z) * narrowing, (y - lean_y * z) * narrowing

    def _about_centre(self, values: list[Array], x: Array, y: Array) -> Array:
        shapes, factor = _shapes(x * x + y * y), jnp.ones((), x.dtype)
        for mode, (cos, sin) in enumerate(_harmonics(x, y, self.modes)):
            real, imaginary = self._parts(values, mode, shapes)
            factor += real * cos + imaginary * sin
        tail = _KNEE**2 / (2 * _KNEE - jnp.minimum(factor, _KNEE))
        return profile(values[: self.terms], x * x + y * y) * jnp.where(
            factor > _KNEE, factor, tail
        )

    def moments(self, slow: Array, nodes: Nodes) -> Array:
        """Line integrals of the profile, then of a unit of each mode coefficient.

        `slow` is (coefficient, ...), and the result (..., line, 1 + mode coefficients).
        """
        moments = _moments(self, slow[: self.column.stop], nodes)
        return moments * self._gains(slow[..., None], nodes)[..., None]

    def integrals(self, coefficients: Array, nodes: Nodes) -> Array:
        values = list(jnp.unstack(coefficients[..., None]))
        density = self._about_centre(values, *self.centred(values, nodes.x, nodes.y, nodes.z))
        return (density * nodes.weight).sum(-1) * self._gains(coefficients, nodes)

    def _gains(self, coefficients: Array, nodes: Nodes) -> Array:
        """Each line's gain, (..., line), from coefficients (coefficient, ..., line or 1)."""
        lines = np.arange(len(nodes.x))
        logs = zip(self.uncalibrated, coefficients[self.gains], strict=True)
        none = jnp.zeros(len(lines), coefficients.dtype)
        return jnp.exp(sum((jnp.where(lines == line, log, 0) for line, log in logs), none))

    def rings(self, coefficients: Array, radius: Array) -> tuple[Array, Array]:
        values, shapes = list(coefficients[..., None]), _shapes(radius**2)
        modes = [
            fade * jax.lax.complex(*self._parts(values, mode, shapes))
            for mode, (fade, _) in enumerate(_harmonics(radius, 0 * radius, self.modes))
        ]
        return profile(values[: self.terms], radius**2), jnp.stack(modes)

    def _parts(self, values: list[Array], mode: int, shapes: list) -> list[Array]:
        """The real and imaginary parts of aₙ, before it fades."""
        weights = values[self.mode(mode)]
        return [
            sum(w * s for w, s in zip(weights[part::2], shapes, strict=True)) for part in (0, 1)
        ]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def _moments(field: Modal, slow: Array, nodes: Nodes) -> Array:
    """As a matrix product, which is the fastest way forwards."""
    mass, shapes, harmonics = _factors(field, slow, nodes)
    products = jnp.matmul(jnp.stack(shapes, -2), jnp.stack(harmonics, -2).mT, precision="highest")
    products = products.reshape(*mass.shape[:-1], -1, field.modes, 2).swapaxes(-3, -2)
    return jnp.concatenate([mass.sum(-1)[..., None], products.reshape(*mass.shape[:-1], -1)], -1)


@_moments.defjvp
def _moments_jvp(
    field: Modal, nodes: Nodes, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    """As separate sums, whose reverse is one pass over the nodes."""

    def sums(slow: Array) -> Array:
        mass, shapes, harmonics = _factors(field, slow, nodes)
        pairs = zip(harmonics[::2], harmonics[1::2], strict=True)
        terms = [shape * harmonic for pair in pairs for shape in shapes for harmonic in pair]
        return jnp.stack([term.sum(-1) for term in [mass, *terms]], axis=-1)

    return _moments(field, *primals, nodes), jax.jvp(sums, primals, tangents)[1]


def _factors(field: Modal, slow: Array, nodes: Nodes) -> tuple[Array, list[Array], list[Array]]:
    """At the nodes: the weighted profile, its products with the shapes, and the harmonics."""
    values = list(jnp.unstack(slow[..., None, None]))
    x, y = field.centred(values, nodes.x, nodes.y, nodes.z)
    mass = profile(values[: field.terms], x * x + y * y) * nodes.weight
    harmonics = [part for pair in _harmonics(x, y, field.modes) for part in pair]
    return mass, [mass * shape for shape in _shapes(x * x + y * y)], harmonics


def profile(amplitudes: list[Array], radius_squared: Array) -> Array:
    """softplus(g(r)), from the cosines' amplitudes."""
    # A series in r² has no square root, whose derivative would fail at the centre.
    angle_squared = jnp.where(radius_squared < REACH**2, radius_squared, REACH**2)
    angle_squared *= (math.pi / REACH) ** 2
    cosine = jnp.zeros_like(angle_squared)
    for k in range(8, -1, -1):
        cosine = cosine * angle_squared + (-1) ** k / math.factorial(2 * k)
    return softplus(2.5 - 8 * radius_squared + _chebyshev_sum(amplitudes, cosine))


@jax.custom_jvp
def _chebyshev_sum(amplitudes: list[Array], x: Array) -> Array:
    later, last = jnp.zeros_like(x), jnp.zeros_like(x)
    for amplitude in amplitudes[:0:-1]:
        later, last = last, amplitude + 2 * x * last - later
    return amplitudes[0] + x * last - later


@_chebyshev_sum.defjvp
def _chebyshev_sum_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiating Clenshaw's recurrence in reverse would store each of its steps."""
    (amplitudes, x), (d_amplitudes, d_x) = primals, tangents
    terms, slopes = [jnp.ones_like(x), x], [0.0, 0.0]
    for k in range(2, len(amplitudes)):
        terms.append(2 * terms[k // 2] * terms[k - k // 2] - terms[k % 2])
    for k in range(len(amplitudes) - 1, 0, -1):
        slopes = [k * amplitudes[k] + 2 * x * slopes[0] - slopes[1], slopes[0]]
    change = sum(d * term for d, term in zip(d_amplitudes, terms, strict=True))
    return _chebyshev_sum(amplitudes, x), change + slopes[0] * d_x


def _shapes(radius_squared: Array) -> list:
    """Chebyshev polynomials in a variable that runs from −1 at the centre to 1 near the wall."""
    outward = _STRETCH * radius_squared / (radius_squared + _MIDDLE**2) - 1
    shapes: list[Array] = [1.0, outward]
    while len(shapes) < PARTS // 2:
        shapes.append(2 * outward * shapes[-1] - shapes[-2])
    return shapes


def _harmonics(x: Array, y: Array, modes: int) -> list[tuple[Array, Array]]:
    """cos nθ and sin nθ for each mode, fading as rⁿ towards the centre."""
    scale = jax.lax.rsqrt(x * x + y * y + _CORE**2)
    cos, sin = x * scale, y * scale
    powers = [(cos, sin)]
    for _ in range(modes - 1):
        real, imaginary = powers[-1]
        powers.append((real * cos - imaginary * sin, real * sin + imaginary * cos))
    return powers
