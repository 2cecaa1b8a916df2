"""Telling a class from the blurred border between two others.

Blur that is wider than a pixel leaves a band of middling values along each border. As a class it predicts its pixels
well, so no likelihood rejects it. But a real class is a plateau, flatter than its borders, and a rim is all slope.

G. Kindlmann and J. Durkin, "Semi-automatic generation of transfer functions for direct volume rendering", IEEE
Symposium on Volume Visualization, 1998.
"""

from itertools import combinations

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.classify.fitting import Fit
from fieldwalk.tasks.classify.sites import Sites

_MAX_OFF_LINE = 2.0  # Of a rim's mean from the line between its two classes, in its own deviations
# A rim's slope over that at its gentler border, and at its steeper. Both are on the same edge, so these are near 1.
_MIN_STEEPNESS = np.array([0.85, 0.6])
_MAX_WIDTH = 20  # In pixels, for a rim's slope to climb from one class to the other


def rim_class(fit: Fit) -> int | None:
    """A class that is only the slope between two others, if there is one. The rarest are tried first."""
    touches = fit.touches
    for label in np.argsort(fit.mixture.shares).tolist():
        flanks = _flanks(fit, label, touches)
        if flanks is None:
            continue
        contrast = fit.mixture.means[flanks[1]] - fit.mixture.means[flanks[0]]
        direction = np.linalg.solve(fit.mixture.covariances[label], contrast)
        slopes, known = _slopes(fit.problem.sites, direction @ fit.corrected / (direction @ contrast))
        weights = np.vstack([fit.pure[label], touches[label] * touches[flanks]]) * known
        inside, *borders = weights @ slopes / weights.sum(axis=1).clip(np.finfo(np.float32).tiny)
        if inside > max(*(_MIN_STEEPNESS * np.sort(borders)), 1 / _MAX_WIDTH):
            return label
    return None


def _flanks(fit: Fit, label: int, touches: Array) -> list[int] | None:
    """Of the pairs of classes of which this one could be a blend, the pair that it touches most."""
    contacts = touches @ touches[label]
    factor = np.linalg.cholesky(fit.mixture.covariances[label])
    others = np.linalg.solve(factor, (fit.mixture.means - fit.mixture.means[label]).T).T
    pairs = []
    for first, second in combinations(np.flatnonzero(contacts).tolist(), 2):
        contrast = others[second] - others[first]
        if others[first] @ contrast < 0 < others[second] @ contrast:
            nearest = others[first] - contrast * (others[first] @ contrast) / (contrast @ contrast)
            if np.linalg.norm(nearest) < _MAX_OFF_LINE:
                pairs.append([first, second])
    return max(pairs, key=lambda pair: contacts[pair].min(), default=None)


def _slopes(sites: Sites, values: Array) -> tuple[Array, Array]:
    """Each site's slope, less what noise adds, which may leave it negative; and whether it has the neighbours to tell.

    White noise adds σ²/2 to the square of a central difference, and 6σ² to that of a second difference.
    """
    live = np.pad(sites.live, 1)
    grid = np.full(live.shape, np.nan)
    grid[live] = np.where(sites.usable, values, np.nan)
    squares = np.zeros(len(values))
    for axis in np.flatnonzero(np.greater(sites.live.shape, 1)):
        behind, ahead = (np.roll(grid, shift, axis)[live] for shift in (1, -1))
        squares += np.square(ahead - behind) / 4 - np.square(ahead + behind - 2 * grid[live]) / 12
    return np.nan_to_num(np.sign(squares) * np.sqrt(abs(squares))), np.isfinite(squares)
