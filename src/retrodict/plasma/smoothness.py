"""The prior's sizes and lengths, and how a window's evidence sets them."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from retrodict.plasma.lines import are_parallel, calibration_sds
from retrodict.plasma.machine import Machine
from retrodict.plasma.modal import PARTS, REACH
from retrodict.plasma.window import ORDERS, modal_field

CENTRE_SD = 1 / 8
_STEADY = 1e-4  # The roughness of a gain, and the size of a lean that is not sought.
# The sizes and lengths of the profile's broadest and finest features, which are always allowed.
_BROAD, _FINE = (1.5, 0.4), (0.1, 0.06)
# The log-normal hyperprior about the defaults: its widths, and the limits on what is learnt.
_WIDTHS = np.array([0.8, 0.5, 1.5, 1.2, 1.0, 0.4, 1.0, 1.5])
_LIMITS = np.log(
    [
        (0.2, 6.0),
        (0.06, 0.3),
        (0.004, 0.7),
        (0.01, 0.7),
        (0.06, 0.7),
        (0.3, 1.0),
        (0.1, 3.0),
        (0.005, 0.3),
    ]
)


class Smoothness(NamedTuple):
    """Lengths are in wall radii. A roughness is the ratio of successive polynomials' sizes."""

    radial_sd: float = 0.7
    radial_length: float = 0.13
    profile_roughness: float = 0.05
    centre_roughness: float = 0.1
    mode_roughness: float = 0.2
    shape_roughness: float = 0.5
    taper_sd: float = 0.5
    lean_sd: float = 0.01
    """Most columns are straight. A wide prior would blur the centre, which a lean imitates."""

    def spread(self, machine: Machine, centre_sd: float) -> np.ndarray:
        """The amplitudes' prior standard deviations, (..., coefficient, order).

        The machine's own settings override the radial length and `centre_sd`.
        """
        field, prior, radius = modal_field(machine), machine.prior, machine.wall_radius
        sd, length, *roughness, shape, taper, lean = np.array(self)[..., None]
        length = prior.radial_length / radius if prior.radial_length else length
        # Parallel lines see only the product of a lean across them and the place along them.
        lean = np.full_like(lean, _STEADY) if are_parallel(machine) else lean
        # The spectrum of a squared-exponential kernel at each of three scales.
        wavenumber = np.arange(field.terms) * np.pi / REACH
        power = sum(
            sd**2 * np.sqrt(2 * np.pi) * scale / REACH * np.exp(-((wavenumber * scale) ** 2) / 2)
            for sd, scale in (_BROAD, (sd, length), _FINE)
        )
        mode, part = np.divmod(np.arange(PARTS * field.modes), PARTS)
        groups = (
            (np.sqrt(power + 1e-8), roughness[0]),
            (np.full(2, prior.centre_sd / radius if prior.centre_sd else centre_sd), roughness[1]),
            (np.concatenate([taper, lean, lean], -1)[..., : 3 * field.axial], roughness[0]),
            (calibration_sds(machine)[list(field.uncalibrated)], np.full_like(sd, _STEADY)),
            (prior.mode_amplitude / (mode + 1) * shape ** (part // 2), roughness[2]),
        )
        rows = [size[..., None] * rough[..., None] ** np.arange(ORDERS) for size, rough in groups]
        return np.concatenate(rows, axis=-2)

    def refitted(
        self, machine: Machine, centre_sd: float, information: np.ndarray, pull: np.ndarray
    ) -> "Smoothness":
        """The most probable settings, given a quadratic log-likelihood in the amplitudes."""
        identity = np.eye(len(pull))

        def cost(settings: np.ndarray) -> tuple[float, np.ndarray]:
            nearby = np.exp(settings[:, None] + 1e-5 * np.eye(len(self), len(self) + 1, 1))
            spreads = Smoothness(*nearby).spread(machine, centre_sd).reshape(-1, len(pull))
            spread, slopes = spreads[0], np.log(spreads[1:] / spreads[0]) / 1e-5
            factor = linalg.cholesky(spread[:, None] * information * spread + identity)
            root = linalg.lapack.dtrtri(factor)[0]
            white = root.T @ (spread * pull)
            # The log evidence grows with a log spread by E[z²] − 1.
            excess = (root @ white) ** 2 + (root**2).sum(axis=1) - 1
            offset = (settings - np.log(Smoothness())) / _WIDTHS
            value = np.log(np.diag(factor)).sum() - white @ white / 2 + offset @ offset / 2
            return value, offset / _WIDTHS - slopes @ excess

        options = {"maxfun": 20, "gtol": 0.3, "ftol": 0}
        best = optimize.minimize(cost, np.log(self), jac=True, bounds=_LIMITS, options=options)
        return Smoothness(*np.exp(best.x))
