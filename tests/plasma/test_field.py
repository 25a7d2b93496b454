"""The fields and their line integrals against closed forms."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from retrodict.plasma.blobs import Blobs
from retrodict.plasma.field import Nodes
from retrodict.plasma.lines import nodes_of, readings
from retrodict.plasma.machine import read_machine
from retrodict.plasma.modal import REACH, Modal, profile

MODAL, BLOBS = Modal(terms=16, modes=4), Blobs(modes=4)
IMPACT = np.linspace(-0.9, 0.9, 37)
HALF = np.sqrt(1 - IMPACT**2)
seeds = st.integers(0, 2**32)


def parallel(angle):
    ends = (IMPACT[:, None] + 1j * HALF[:, None] * [-1, 1]) * np.exp(1j * angle)
    return Nodes.along(np.stack([ends.real, ends.imag], axis=-1))


def plasma(seed, depth=0.015):
    rng = np.random.default_rng(seed)
    return rng.normal(size=MODAL.size) * np.r_[0.5 * 0.8 ** np.arange(16), 0.05, 0.05, [depth] * 40]


def gaussian_pair(sd):
    chord = np.sqrt(2 * np.pi) * sd * special.erf(HALF / sd / np.sqrt(2))
    return lambda r: np.exp(-(r**2) / 2 / sd**2), chord * np.exp(-(IMPACT**2) / 2 / sd**2)


ABEL_PAIRS = {
    "disc": (np.ones_like, 2 * HALF),
    "parabola": (lambda r: 1 - r**2, 4 / 3 * HALF**3),
    "hemisphere": (lambda r: np.sqrt(1 - r**2), np.pi / 2 * HALF**2),
    "hollow": (lambda r: r**2 * (1 - r**2), 4 / 15 * HALF**3 * (1 + 4 * IMPACT**2)),
    "wide Gaussian": gaussian_pair(0.4),
    "narrow Gaussian": gaussian_pair(0.06),
}


@pytest.mark.parametrize("name", ABEL_PAIRS)
def test_chord_integrals_match_abel_pairs_to_a_thousandth(name):
    density, exact = ABEL_PAIRS[name]
    nodes = parallel(0.7)
    integrals = (density(np.hypot(nodes.x, nodes.y)) * nodes.weight).sum(axis=1)
    np.testing.assert_allclose(integrals, exact, rtol=1e-3)


def test_chord_integrals_match_the_tokamaks_own_geometry_matrix(shared_data):
    machine = read_machine(shared_data / "plasma/isttok/machine.toml")
    matrix = np.load(shared_data / "plasma/isttok/projections.npy") / 1000  # Its paths are in mm.
    nodes, pixels = nodes_of(machine, np.float64), np.linspace(-14, 14, 15) / 15

    def emissivity(x, y):
        return np.exp(-((x - 0.2) ** 2 + (y + 0.3) ** 2) / 0.4)

    integrals = (emissivity(nodes.x, nodes.y) * nodes.weight).sum(axis=1)
    ours = readings(machine, np.ones(1), integrals[None])[0]
    x, y = np.meshgrid(pixels, pixels[::-1])
    theirs = (matrix * emissivity(x, y)).sum(axis=(1, 2))
    # A pixel stands for points up to half a pixel from its middle, along each axis.
    slope = sum(np.abs(part) for part in np.gradient(emissivity(x, y)))
    pixel_error = (matrix * slope / 2).sum(axis=(1, 2))
    assert (np.abs(ours - theirs) < pixel_error / 2).all()
    assert np.abs(ours - theirs).max() < 0.02 * theirs.max()


@given(seeds)
def test_the_profile_and_its_derivatives_match_the_plain_formula(seed):
    amplitudes, radius = plasma(seed)[:16], np.linspace(0.01, 1.4, 30)
    cosines = np.cos(np.outer(np.arange(16), np.minimum(radius, REACH)) * np.pi / REACH)
    plain = np.logaddexp(0, 2.5 - 8 * radius**2 + amplitudes @ cosines)
    np.testing.assert_allclose(_profile(amplitudes, radius**2), plain, atol=1e-4)
    step = 1e-6 * np.random.default_rng(seed).normal(size=16)
    change = _profile(amplitudes + step, radius**2 + 1e-6) - _profile(amplitudes, radius**2)
    slope = jax.jvp(_profile, (amplitudes, radius**2), (step, np.full(30, 1e-6)))[1]
    np.testing.assert_allclose(slope, change, rtol=1e-2, atol=1e-8)


_profile = jax.jit(lambda amplitudes, radius_squared: profile(list(amplitudes), radius_squared))
_density, _rings, _moments = map(jax.jit, (MODAL.density, MODAL.rings, MODAL.moments))


@given(seeds, st.floats(0, 3))
def test_the_density_is_never_negative(seed, depth):
    assert _density(plasma(seed, depth), *parallel(0.0)[:2]).min() >= 0


@given(seeds, st.floats(0, 7))
def test_moments_give_the_same_integrals_as_the_density(seed, angle):
    coefficients, nodes = plasma(seed), parallel(angle)
    direct = (_density(coefficients, nodes.x, nodes.y) * nodes.weight).sum(axis=1)
    linear = _moments(coefficients[: MODAL.slow], nodes) @ np.r_[1, coefficients[MODAL.slow :]]
    np.testing.assert_allclose(linear, direct, rtol=1e-9)


@given(seeds, st.floats(0, 7))
def test_rings_rebuild_the_density(seed, angle):
    coefficients, radius = plasma(seed), np.linspace(0, 0.7, 8)
    mean, modes = _rings(coefficients, radius)
    series = mean * (1 + (np.exp(-1j * angle * np.arange(1, 5)) @ modes).real)
    x, y = coefficients[MODAL.shift, None] + np.outer([np.cos(angle), np.sin(angle)], radius)
    np.testing.assert_allclose(series, _density(coefficients, x, y), rtol=1e-9)


def test_blobs_give_back_a_known_plasma():
    def known(x, y):
        z = x - 0.1 + 1j * (y + 0.05)
        return np.exp(-(abs(z) ** 2) / 0.15) * (1 + (z**2 * np.exp(-0.8j)).real)

    x, y = np.random.default_rng(0).uniform(-0.9, 0.9, (2, 2000))
    heights = np.linalg.lstsq(BLOBS.basis(x, y).T, known(x, y))[0]
    np.testing.assert_allclose(BLOBS.density(heights, x, y), heights @ BLOBS.basis(x, y))
    np.testing.assert_allclose(BLOBS.centre(heights), [0.1, -0.05], atol=0.005)
    np.testing.assert_allclose(BLOBS.inventory(heights), np.pi * 0.15, rtol=0.01)
    mean, modes = BLOBS.rings(heights, np.array([0.4]))
    np.testing.assert_allclose(mean, np.exp(-0.16 / 0.15), rtol=0.03)
    np.testing.assert_allclose(modes[:, 0], [0, 0.16 * np.exp(0.8j), 0, 0], atol=0.03)
