"""A machine from IMAS lines of sight: the plane, the vessel's circle, and the chords in it."""

from dataclasses import dataclass

import numpy as np

from retrodict.errors import InputError
from retrodict.files.schema import validated
from retrodict.plasma.machine import Section
from retrodict.plasma.overrides import Document, merged
from retrodict.plasma.readers.imas import Ids

_POLOIDAL = np.radians(10)  # A chord whose ends differ less in φ is straight in r–z, to 0.4% of r.
_STEEPEST = 45.0  # Degrees out of the r–φ plane.
_SAME_PATH = 0.05  # A beam that returns this near its start, in its lengths, retraces its path.


@dataclass(frozen=True, eq=False)
class _Sight:
    """A channel's points, (2, 3) or (3, 3) if it is reflected, each as r, φ and z."""

    name: str
    points: np.ndarray
    wavelength: float | None

    @property
    def space(self) -> np.ndarray:
        r, phi, z = self.points.T
        return np.column_stack([r * np.cos(phi), r * np.sin(phi), z])

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.space[1] - self.space[0]))

    def ends(self, plane: str) -> np.ndarray:
        """Its ends in the plane, (2, 2). A reflected beam starts between its two outer points."""
        flat = self.points[:, ::2] if plane == "r-z" else self.space[:, :2]
        return np.array([flat[::2].mean(axis=0), flat[1]])

    def tilt(self, plane: str) -> float:
        """The angle in degrees that gives its image in the plane its mean length for each pass.

        It is negative if the chord falls from its start: in z, or for the r–z plane in φ.
        """
        length = np.linalg.norm(self.space[::2] - self.space[1], axis=1).mean()
        share = np.linalg.norm(np.subtract(*self.ends(plane))) / length
        angle = round(float(np.degrees(np.arccos(min(share, 1)))), 3)
        _, turn, rise = self.points[1] - self.points[0]
        falls = (np.sin(turn) if plane == "r-z" else rise) < 0
        return -angle if angle and falls else angle

    def fault(self, plane: str | None = None) -> str | None:
        """Why it cannot be one straight chord of the plane."""
        if not (np.isfinite(self.points).all() and self.length > 0):
            return "has no complete line of sight"
        if np.linalg.norm(self.space[::2] - self.space[0]) > _SAME_PATH * self.length:
            return "is reflected along another path"
        turn = np.cos(self.points[1, 1] - self.points[0, 1])
        if plane and (
            abs(self.tilt(plane)) > _STEEPEST or (plane == "r-z" and turn < np.cos(_POLOIDAL))
        ):
            return f"leaves the {plane} plane"
        return None

    def chord(self, plane: str, origin: np.ndarray) -> Document:
        start, end = (self.ends(plane) - origin).round(9).tolist()
        chord = {"name": self.name, "start": start, "end": end, "tilt": self.tilt(plane)}
        chord["passes"] = len(self.points) - 1
        return chord | ({"wavelength": self.wavelength} if self.wavelength else {})


def with_geometry(ids: Ids, document: Document, source: str) -> tuple[Document, list[str]]:
    """A machine file's tables, completed by the IMAS chords, and notes of what was chosen."""
    section = validated(Section, {"imas": {}} | document, source, "imas")
    sights = _sights(ids)
    plane = section.plane or _plane(ids.file, [sight for sight in sights if not sight.fault()])
    notes = [f"{s.name} {fault}, and is left out." for s in sights if (fault := s.fault(plane))]
    if not (sights := [sight for sight in sights if not sight.fault(plane)]):
        raise InputError(f"{ids.file}: {' '.join(notes[:3])} List the chords in a machine file.")

    ends = np.concatenate([sight.ends(plane) for sight in sights])
    middle = (ends.min(axis=0) + ends.max(axis=0)) / 2 if plane == "r-z" else (0.0, 0.0)
    origin = np.array(section.origin or middle)
    radius = float(np.linalg.norm(ends - origin, axis=1).max())
    if "wall_radius" not in document or (plane == "r-z" and section.origin is None):
        notes.append(
            f"The section was taken in the {plane} plane about ({origin[0]:.4g}, {origin[1]:.4g}) "
            f"m, and the chords end within {radius:.4g} m of that. To match the vessel, set "
            "wall_radius and [imas] origin in a machine file."
        )
    derived = {
        "name": "IMAS interferometer",
        "wall_radius": radius,
        "imas": {"plane": plane, "origin": origin.tolist()},
        "interferometer": {"chords": [sight.chord(plane, origin) for sight in sights]},
    }
    return merged(derived, document), notes


def _sights(ids: Ids) -> list[_Sight]:
    sights = []
    for name, points, wavelength in zip(ids.names, ids.points(), ids.wavelengths(), strict=True):
        points = points[: 3 if np.isfinite(points[2]).any() else 2]
        if np.isnan(points[:, 1]).all():  # A poloidal chord has no need of φ.
            points[:, 1] = 0
        sights.append(_Sight(name, points, wavelength))
    return sights


def _plane(file: str, sights: list[_Sight]) -> str:
    for plane in ("r-z", "r-phi"):
        if not any(sight.fault(plane) for sight in sights):
            return plane
    raise InputError(
        f"{file}: its chords lie in no one plane. Give a machine file with an [imas] table that "
        'holds plane = "r-z" for a poloidal section, or plane = "r-phi" for a midplane.'
    )
