"""The resting cell as a mesh of triangles. Lengths are in µm."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

AREA, VOLUME = 135.0, 94.0
PATCH = 2.0  # The diameter of a bead's contact.
DIVISIONS = 7  # Of an icosahedron's edges. There are 10·7² + 2 vertices and 20·7² triangles.
SPRING_LENGTH = np.sqrt(AREA / (5 * np.sqrt(3))) / DIVISIONS  # If those were equilateral.


class Mesh(NamedTuple):
    """A hinge is an edge (a, b) with its two triangles, (a, b, c) and (b, a, d).

    A shape is a vector of free coordinates, and its vertices are `sign * shape[index]`.
    """

    rest: np.ndarray  # The shape in which the springs are slack.
    index: np.ndarray  # (3, vertices)
    sign: np.ndarray  # (3, vertices)
    hinges: np.ndarray  # (4, hinges): the vertices a, b, c and d.
    copies: np.ndarray  # (hinges,): how many of the cell's hinges each stands for.
    grip: np.ndarray  # (vertices,): each one's share of the pull along x.

    def vertices(self, shape):
        """All of the cell's vertices, as (3, vertices)."""
        return self.sign * shape[self.index]

    def shape(self, vertices: np.ndarray) -> np.ndarray:
        shape, free = np.empty_like(self.rest), self.sign != 0
        shape[self.index[free]] = (self.sign * vertices)[free]
        return shape

    def corners(self, shape):
        """The hinges' vertices, as (3, 4, hinges)."""
        return self.sign[:, self.hinges] * shape[self.index[:, self.hinges]]


def cell(mirrors: str = "") -> Mesh:
    """A biconcave disc about the z axis, to be pulled along x.

    Along each axis named in `mirrors`, one half is kept and the other is its image.
    """
    sphere = geodesic_sphere(DIVISIONS)
    triangles = ConvexHull(sphere).simplices
    inward = np.linalg.det(sphere[triangles]) < 0
    triangles[inward] = triangles[inward, ::-1]
    points = biconcave(sphere)
    a, b, c = points[triangles.T]
    points *= np.sqrt(2 * AREA / np.linalg.norm(np.cross(b - a, c - a), axis=1).sum())

    opposite = {(t[i], t[i - 2]): t[i - 1] for t in triangles for i in range(3)}
    hinges = np.array([(a, b, c, opposite[b, a]) for (a, b), c in opposite.items() if a < b])

    # A hinge in a mirror is its own image, and one behind a mirror gets no copies.
    mirrored = np.array([axis in mirrors for axis in "xyz"])
    middles = points[hinges[:, :2]].mean(axis=1)[:, mirrored].round(6)
    copies = (1 + np.sign(middles)).prod(axis=1)

    sign = np.where(mirrored, np.sign(points.round(6)), 1)
    folded = sign * points
    _, first, image = np.unique(folded.round(6), return_index=True, return_inverse=True, axis=0)
    free = sign[first] != 0  # A vertex in a mirror stays there.
    index = (np.cumsum(free) - 1).reshape(-1, 3)[image]

    tip = [points[:, 0].max(), 0, 0]
    grip = np.sign(points[:, 0]) * (np.linalg.norm(abs(points) - tip, axis=1) < PATCH / 2)
    return Mesh(
        rest=folded[first][free],
        index=index.T.clip(0),
        sign=sign.T,
        hinges=hinges[copies > 0].T,
        copies=copies[copies > 0],
        grip=grip / (grip > 0).sum(),
    )


def geodesic_sphere(divisions: int) -> np.ndarray:
    """Unit vectors (vertices, 3) through an icosahedron's subdivided faces."""
    golden = (1 + 5**0.5) / 2
    corners = np.array(
        [np.roll([0, a, b * golden], turn) for a, b, turn in product((-1, 1), (-1, 1), range(3))]
    )
    steps = [s for s in product(range(divisions + 1), repeat=3) if sum(s) == divisions]
    points = np.concatenate(steps @ corners[ConvexHull(corners).simplices])
    points = points[np.unique(points.round(6), return_index=True, axis=0)[1]]
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def profile() -> tuple[np.ndarray, np.ndarray]:
    """Evans and Fung's radius and height, from the rim to the axis, for a radius of 1."""
    angle = np.linspace(0, np.pi / 2, 2000)
    radius = np.cos(angle)
    return radius, np.sin(angle) * (0.207 + 2.003 * radius**2 - 1.123 * radius**4) / 2


def biconcave(sphere: np.ndarray) -> np.ndarray:
    """Map the sphere to the cell, keeping the triangles' areas in proportion."""
    radius, height = profile()
    rings = (radius[1:] + radius[:-1]) * np.hypot(np.diff(radius), np.diff(height))
    share = np.append(0, np.cumsum(rings)) / rings.sum()
    x, y, z = sphere.T  # On a sphere, |z| is the share of the area from the equator.
    r, h = (np.interp(abs(z), share, values) for values in (radius, height))
    longitude = np.arctan2(y, x)
    return np.column_stack([r * np.cos(longitude), r * np.sin(longitude), np.sign(z) * h])
