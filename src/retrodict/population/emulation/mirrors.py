"""Images of a peak under the symmetries that models often have."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import spatial

from retrodict.population.mixture import log_normal
from retrodict.problem.problem import Problem

_MOST_AXES = 24


def mirrors(problem: Problem, sources: np.ndarray, known: np.ndarray, most: int) -> np.ndarray:
    """The likeliest new points, under the prior, at which a source's parameters trade places or
    signs. All are latent points (n, dimension).

    A sum of like terms fits equally well with its terms in any order. Each order is a mode, and a
    search that has found one is no nearer to the others.
    """
    prior, none = problem.prior, np.empty((0, problem.dimension))
    if not len(sources) or len(problem.model_axes) > _MOST_AXES:
        return none
    values = prior.batch(sources, [name for name in prior.names if name not in problem.withheld])
    columns = [value.reshape(len(sources), -1) for value in values.values()]
    if (rows := np.hstack(columns)).shape[1] > _MOST_AXES:
        return none
    images = np.unique(
        [image for row in rows for image in (*_swaps(row), *_reflections(row))], axis=0
    )
    parts = np.split(images, np.cumsum([column.shape[1] for column in columns])[:-1], axis=1)
    z = prior.invert(
        {n: p.reshape(-1, *values[n].shape[1:]) for n, p in zip(values, parts, strict=True)}
    )
    z[:, problem.noise_axes] = sources[0, problem.noise_axes]
    z = z[log_normal(z) > log_normal(sources).max() - 10]
    axes = problem.model_axes
    z = z[spatial.KDTree(known[:, axes]).query(z[:, axes])[0] > 1e-7]
    return z[np.argsort(-log_normal(z), kind="stable")[:most]]


def _swaps(values: np.ndarray) -> Iterator[np.ndarray]:
    """Terms are listed one after another, or with all their like parameters together."""
    size = len(values)
    for first, second in itertools.combinations(range(size), 2):
        gap = second - first
        for stride, count in itertools.product([1, *range(gap + 1, size)], range(1, 5)):
            places = first + stride * np.arange(count)
            if places[-1] + gap < size and (stride > 1 or count <= gap):
                image = values.copy()
                image[places], image[places + gap] = values[places + gap], values[places]
                yield image


def _reflections(values: np.ndarray) -> Iterator[np.ndarray]:
    yield -values
    for axes in itertools.combinations_with_replacement(range(len(values)), 2):
        yield np.where(np.isin(np.arange(len(values)), axes), -values, values)
