"""Rugged energies with known marginals: strong edges over unary costs that are pure noise.

Each is a window that elimination can just solve, cut off by a mask from the plain picture round it.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

import fieldwalk as fw

MIN_SITES = 4100  # Too many for "auto" to eliminate
PATCH_SIDE = 4


class Case(NamedTuple):
    model: fw.Model
    window: fw.Model
    """The model's first corner, which is independent of the rest."""

    def error(self, posterior):
        """The worst mean distance from the truth in a box of side `PATCH_SIDE`, in total variation."""
        truth = fw.sample(self.window, "exact", sweeps=1, chains=1).marginals
        found = posterior.marginals[tuple(map(slice, self.window.shape))]
        return worst_patch(found, truth)


def worst_patch(found, truth):
    means = ndimage.uniform_filter(abs(found - truth).sum(axis=-1) / 2, PATCH_SIDE)
    return means[(slice(PATCH_SIDE // 2, 1 - PATCH_SIDE // 2),) * means.ndim].max()


def edge_shapes(shape):
    return [np.diff(np.zeros(shape), axis=axis).shape for axis in range(len(shape))]


def embedded(unary, pairwise, draw_weights=np.ones):
    *sides, n_labels = unary.shape
    shape = (MIN_SITES // int(np.prod(sides[1:])) + 2, *sides[1:])
    padded = np.full((*shape, n_labels), 30.0)
    padded[..., 0] = 0
    padded[: sides[0]] = unary
    mask = np.ones(shape, bool)
    mask[sides[0]] = False
    weights = [draw_weights(part) for part in edge_shapes(shape)]
    own_weights = [part[tuple(map(slice, own))] for part, own in zip(weights, edge_shapes(sides))]
    return Case(fw.Grid(padded, pairwise, weights=weights, mask=mask), fw.Grid(unary, pairwise, weights=own_weights))


def potts(rng):
    return embedded(rng.normal(0, 1.5, (6, 120, 4)), fw.Potts(rng.uniform(2, 4)))


def linear(rng):
    return embedded(rng.normal(0, 2, (5, 120, 5)), fw.Linear(rng.uniform(1.5, 3), 2))


def random_weights(rng):
    unary = rng.normal(0, 1, (9, 50, 3))
    return embedded(unary, fw.Potts(rng.uniform(1.5, 3)), lambda shape: rng.exponential(1, shape))


def frustrated(rng):
    unary = rng.normal(0, 0.7, (15, 30, 2))
    return embedded(unary, fw.Potts(rng.uniform(1.5, 3)), lambda shape: rng.normal(1, 0.8, shape))


def random_table(rng):
    table = rng.uniform(1, 3.5, (4, 4)) * (1 - np.eye(4))
    return embedded(rng.normal(0, 1.5, (7, 60, 4)), table)


def heavy_tails(rng):
    return embedded(rng.standard_t(2, (9, 50, 3)), fw.Potts(rng.uniform(2, 4)))


def volume(rng):
    return embedded(rng.normal(0, 2, (4, 4, 25, 2)), fw.Potts(rng.uniform(1.2, 2.5)))


DESIGN_KINDS = [potts, linear]
HELD_OUT_KINDS = [random_weights, frustrated, random_table, heavy_tails, volume]


def make_case(kind, seed):
    return kind(np.random.default_rng([seed, *kind.__name__.encode()]))
