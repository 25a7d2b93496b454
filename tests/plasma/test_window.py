"""One window: its sampler against exact answers, and how windows are chosen."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr, ndtri

import retrodict as rd
from retrodict import plasma
from retrodict.gradient.chains import Goal, run_chains
from retrodict.plasma import Mode, Plasma, preset, review
from retrodict.plasma.block import CHAINS, Block
from retrodict.plasma.cut import Cutter
from retrodict.plasma.doubts import Doubt
from retrodict.plasma.learn import _likelihood, learn
from retrodict.plasma.machine import parse_machine
from retrodict.plasma.plan import Planner
from retrodict.plasma.quick import glance
from retrodict.plasma.sampler import WindowTarget
from retrodict.plasma.scan import Detail, scan_modes
from retrodict.plasma.shot import Shot
from retrodict.plasma.smoothness import CENTRE_SD, Smoothness
from retrodict.plasma.snapshot import Snapshot
from retrodict.plasma.synthetic import measure, random_plasma, shot_of
from retrodict.plasma.window import conditional, expand, modal_field
from retrodict.results.diagnostics import ess

MACHINE = parse_machine(preset())
TIME = 2e-6 * np.arange(32)
ROTOR = Plasma(offset=(0.03, -0.02), modes=(Mode(2, 0.2, -28e3),))


def cutter_of(values, time=TIME, machine=MACHINE):
    return Cutter(Shot(time, values, machine.channels), machine)


def stretch_of(values):
    return cutter_of(values).stretch(slice(32))


def parts_of(values):
    return list(Planner(stretch_of(values)).parts(range(4, 28)))


@pytest.fixture(scope="module")
def fit():
    stretch = stretch_of(measure(ROTOR, MACHINE, TIME))
    return learn(stretch.window(slice(32), 32), stretch.floor)


def test_without_data_the_sampler_returns_the_prior(fit):
    """The metric and the proposals still lean on data here, so any fault in their ratios shows."""
    measured = replace(fit.window.measured, data=np.full_like(fit.window.measured.data, np.nan))
    uneven = np.linspace(0, 1, fit.window.frequency_edges.size) ** np.array([[1], [2], [0.5], [3]])
    window = replace(fit.window, measured=measured, frequency_cdf=uneven)
    faint = jax.tree.map(lambda part: 1e-6 * np.asarray(part), fit.expansion.linear)
    leaning = WindowTarget.around(
        window, faint._replace(pull=30 * faint.pull), fit.held, fit.circle
    )
    assert np.ptp(leaning.scans.log_evidence) > 2

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            WindowTarget,
            "refit",
            lambda self, _: replace(leaning, linear=leaning.linear._replace(pull=faint.pull)),
        )
        starts, rng = np.zeros((CHAINS, len(fit.z))), np.random.default_rng(0)
        chains = run_chains(leaning, starts, Goal(2000, 2500), rng)
    z = chains.trace.position
    for values, exact in ((z, 0), (z**2, 1)):
        error = values.std(axis=(0, 1)) / np.sqrt(ess(values))
        assert (np.abs(values.mean(axis=(0, 1)) - exact) < 5 * error).all()


def test_single_precision_quadrature_leaves_the_posterior_unchanged(fit):
    window, rng = fit.window, np.random.default_rng(0)

    @jax.jit
    def difference(z):
        single, double = (window.predict(window.motion(z), t) for t in (np.float32, np.float64))
        return window.log_likelihood(single) - window.log_likelihood(double)

    assert np.ptp([difference(np.r_[fit.held, free]) for free in fit.peak.draws(50, rng)]) < 0.02


def test_the_expansion_has_the_posteriors_gradient(fit):
    z = np.r_[fit.held, fit.peak.draws(1, np.random.default_rng(0))[0]]
    expansion = expand(fit.window, z)
    error = jax.jit(jax.grad(fit.window.log_density))(z)[8:] - expansion.gradient
    assert error @ np.linalg.solve(expansion.precision, error) < 0.5


def test_the_metric_of_some_amplitudes_is_part_of_the_whole(fit):
    window, linear, size = fit.window, fit.expansion.linear, len(fit.peak.position)
    design = jax.jit(jax.jacfwd(lambda z: window.coefficients(window.motion(z))))(fit.z)[..., 8:]
    white = np.einsum("tcl,ctz->tlz", fit.expansion.jacobian, design).reshape(-1, size)
    exact, among = white.T @ white + np.eye(size), np.arange(1, size, 3)
    np.testing.assert_allclose(fit.expansion.precision, exact, atol=1e-6)
    part = jax.jit(window.project)(linear, fit.held, among)[0]
    np.testing.assert_allclose(part, exact[among][:, among], atol=1e-6)


def test_smoothness_is_learnt_from_a_prior_so_narrow_that_rounding_hides_the_data(fit):
    stiff = Smoothness(radial_length=0.3, profile_roughness=0.004)
    window = replace(fit.window, spread=stiff.spread(MACHINE, CENTRE_SD))
    narrow = fit.moved(window, fit.held)
    loose = Smoothness(6, 0.06, 0.7, 0.7, 0.7, 1, 3, 0.3).spread(MACHINE, CENTRE_SD).ravel()
    information = _likelihood(narrow)[0]
    assert np.linalg.eigvalsh(loose[:, None] * information * loose).min() > -1e-6


@pytest.mark.parametrize("mode", [0, 1])
def test_a_scan_gives_the_linearised_evidence(fit, mode):
    window, linear = fit.window, fit.expansion.linear
    scan = scan_modes(window, linear, fit.held, [mode], Detail(bins=8, terms=20))[mode]

    def evidence(frequency, scale):
        held = fit.held.copy()
        held[mode::4] = frequency, scale
        precision, pull = map(np.asarray, conditional(window, linear, held)[:2])
        return (pull @ np.linalg.solve(precision, pull) - np.linalg.slogdet(precision)[1]) / 2

    frequencies, scales = (ndtri((edges[1:] + edges[:-1]) / 2) for edges in scan[:2])
    for row, column in [(3, 4), (20, 9), (30, 12)]:
        exact = evidence(frequencies[row], scales[column]) - evidence(0, -20)
        assert scan.log_evidence[row, column] == pytest.approx(exact, rel=0.02, abs=0.1)


def test_a_double_humped_profile_is_not_taken_for_a_standing_mode():
    humped = random_plasma(25)
    assert (humped.profile, humped.modes) == ("double-humped", ())
    values = shot_of(humped, MACHINE, times=72, interval=2e-6, seed=0).values[20:52].copy()
    values[:, 22:] = np.nan
    stretch = stretch_of(values)
    for fitted in (learn, glance):
        assert fitted(stretch.window(slice(32), 32), stretch.floor).held[4:].max() < 1.5


def test_an_uncertain_gain_is_fitted_and_does_not_become_plasma():
    text = preset().replace('name = "chord06",', 'name = "chord06", calibration_sd = 0.1,')
    values = measure(ROTOR, MACHINE, TIME)
    values[:, 5] *= 1.15
    stretch = cutter_of(values, machine=parse_machine(text)).stretch(slice(32))
    fit = learn(stretch.window(slice(32), 32), stretch.floor)
    gain = np.exp(fit.expansion.coefficients[fit.window.field.slow - 1])
    np.testing.assert_allclose(gain, 1.15, atol=0.03)
    assert list(fit.scans) == [1]
    assert not review.misses(fit, stretch.floor)
    assert review.shortcut_error(fit.window, fit.z) < review.SHORTCUT_LIMIT


@pytest.mark.parametrize(("blind", "least", "most"), [(54, 0, 0), (14, 0.2, 0.8)])
def test_a_quick_look_shows_both_directions_only_where_both_fit(blind, least, most):
    values = measure(ROTOR, MACHINE, TIME)
    values[:, blind:] = np.nan
    (piece,) = Block.of(cutter_of(values[:24], TIME[:24]), 0, seed=0, ess=100, quick=True).pieces()
    frequency = piece["mode_frequency"][12, :, 1]
    assert least <= (frequency > 0).mean() <= most
    assert np.median(np.abs(frequency)) == pytest.approx(28e3, rel=0.05)
    assert piece["mode_amplitude"][12, :, 1].mean() == pytest.approx(0.2, rel=0.15)
    assert not piece["mixed"].any()


@pytest.mark.parametrize("column", [{"tilt": (-4.0, 9.0)}, {"length": 0.6}, {}])
def test_a_leaning_or_short_column_is_measured_and_makes_no_mode(column):
    truth = replace(random_plasma(2, modes=0), **column)
    (part,) = parts_of(shot_of(truth, MACHINE, times=32, interval=2e-6, seed=0).values)
    assert not (part.doubt or part.fit.scans)
    window, peak = part.fit.window, part.fit.peak
    rows, spread = window.field.column, window.spread
    mean = (spread * peak.position.reshape(spread.shape))[rows, 0]
    sd = (spread * np.diag(np.linalg.inv(peak.curvature)).reshape(spread.shape) ** 0.5)[rows, 0]
    exact = [(MACHINE.wall_radius / truth.length) ** 2, *np.tan(np.radians(truth.tilt))]
    assert (np.abs(mean - exact) < 4 * sd).all()
    assert (sd < [0.4, 0.04, 0.04]).all()


def test_only_tilted_lines_see_along_a_column_that_is_not_known_to_be_straight():
    level = re.sub(r"tilt = [\d.]+", "tilt = 0.0", preset())
    texts = preset(), level, preset() + "[prior]\nstraight = true"
    assert [modal_field(parse_machine(text)).size for text in texts] == [61, 58, 58]


@pytest.mark.parametrize("angle", [0, 35, 90])
def test_no_lean_is_sought_with_parallel_lines(angle):
    for beams in (False, True):
        machine = parse_machine(preset(chord_angle=angle, shine_through=beams))
        lean = Smoothness().spread(machine, CENTRE_SD)[modal_field(machine).column][1:, 0]
        assert (lean > 1e-3).tolist() == [beams] * 2


def test_small_errors_in_many_gains_are_doubted_and_a_locked_mode_is_not():
    values = shot_of(random_plasma(0, modes=0), MACHINE, times=32, interval=2e-6, seed=0).values
    gains = np.r_[1 + 0.04 * np.random.default_rng(0).normal(size=14), np.ones(40)]
    assert [part.doubt for part in parts_of(values * gains)] == [Doubt.GAINS]
    locked = shot_of(Plasma(modes=(Mode(3, 0.1, 0.0),)), MACHINE, times=32, interval=2e-6, seed=0)
    assert [part.doubt for part in parts_of(locked.values)] == [Doubt.NONE]


@given(st.floats(1, 1000))
def test_a_free_form_blobs_prior_does_not_depend_on_its_sharpness(sharpness):
    measured = stretch_of(measure(ROTOR, MACHINE, TIME)).instant(0)
    blind = replace(measured, data=np.full_like(measured.data, np.nan))
    snapshot = Snapshot(blind, np.full(88, sharpness, np.float32))
    z = np.zeros((4001, 88))
    z[:, 0] = np.sinh(np.linspace(-3, 10, len(z)))
    log_density, heights = map(np.array, _along(snapshot, z))
    mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), z[:, 0], initial=0)
    normal = np.linspace(-3, 3, 13)
    below = np.interp(6 * np.logaddexp(0, 2 * normal - 1.5), heights[:, 0], mass / mass[-1])
    np.testing.assert_allclose(below, ndtr(normal), atol=2e-4)


_along = jax.jit(jax.vmap(lambda s, z: (s.log_density(z), s.heights(z)), in_axes=(None, 0)))


def test_a_steady_plasma_keeps_one_window_and_a_collapse_shortens_those_around_it():
    values = measure(ROTOR, MACHINE, TIME)
    assert [part.core for part in parts_of(values)] == [range(4, 28)]
    values[20:] = measure(replace(ROTOR, separatrix=0.3), MACHINE, TIME)[20:]
    cores = [getattr(part, "core", part) for part in parts_of(values)]
    assert [index for core in cores for index in core] == list(range(4, 28))
    assert len(cores[0]) == 12
    assert len(next(core for core in cores if 20 in core)) <= 3


@given(st.integers(1, 4), st.floats(15e3, 200e3), st.sampled_from([-1, 1]), st.floats(0, 0.2))
def test_probes_give_the_signed_frequency_with_samples_missing(n, speed, sign, missing):
    values = measure(Plasma(modes=(Mode(n, 0.1, sign * speed),)), MACHINE, TIME)
    values[np.random.default_rng(0).random(values.shape) < missing] = np.nan
    stretch = stretch_of(values)
    near = np.abs(stretch.frequency_edges[1:] - sign * speed) < 0.5 / np.ptp(TIME)
    assert stretch.probes.probability[n - 1, near].sum() > 0.95


def test_a_slow_channels_least_noise_is_that_of_its_own_samples():
    values = 1e19 + 1e17 * np.random.default_rng(0).normal(size=(4096, len(MACHINE.channels)))
    values[np.arange(4096) % 8 > 0, :7] = np.nan
    floor = cutter_of(values, 2e-6 * np.arange(4096)).floor
    # Each is a quartile of 16 or more estimates, and scatters by 10% at most.
    assert floor[:7].mean() == pytest.approx(floor[7:14].mean(), rel=0.15)


def test_a_ring_of_eight_probes_cannot_orient_mode_four():
    values = measure(Plasma(modes=(Mode(4, 0.2, 50e3),)), MACHINE, TIME)
    on_ring = np.isclose(np.sin(4 * (MACHINE.magnetics.angles - MACHINE.magnetics.angles[0])), 0)
    assert on_ring.sum() == 8
    values[:, 22:][:, ~on_ring] = np.nan
    assert stretch_of(values).probes.cdf(4)[3, 256] == pytest.approx(0.5, abs=0.01)


@given(st.lists(st.integers(1, 90), min_size=1, max_size=4).filter(lambda runs: min(runs) > 5))
def test_blocks_cover_the_shot_and_no_window_spans_a_break(runs):
    time = np.concatenate([1000 * i + np.arange(length) for i, length in enumerate(runs)]) * 1e-6
    cutter = cutter_of(np.zeros((len(time), 54)), time)
    assert [index for block in cutter.blocks for index in block] == list(range(len(time)))
    for block in cutter.blocks:
        span = cutter.span(block)
        assert span.start <= block.start < block.stop <= span.stop <= span.start + 32
        assert np.ptp(time[span]) < 1e-4


def test_a_window_problem_is_sampled_like_any_other(small_run):
    files = {"shot": small_run / "shot.csv", "machine": small_run / "machine.toml"}
    result = rd.sample(plasma.window_problem(**files, start=0, stop=4e-5), ess=100)
    assert result.converged
    assert result.problem.data.shape == (20, 22)
    frequency = result.posterior["frequency"][..., 1]
    assert abs(frequency.mean() - 22e3) < 3 * frequency.std() < 9e3
    with pytest.raises(rd.InputError, match="has 0 times"):
        plasma.window_problem(**files, start=1, stop=2)
