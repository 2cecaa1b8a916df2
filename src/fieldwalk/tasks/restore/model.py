"""The field behind `restore`: Gaussian noise, and a total-variation prior that is weaker across edges.

For each plane, E(x) = Σ_p (x_p − y_p)² / 2σ² + λ Σ_pq w_pq |x_p − x_q|. The first sum is over the pixels that were
observed as y, and the second over pairs of the eight neighbours. The weights w come from a pilot estimate, and all
the planes share them. `Grid` divides them by the edges' lengths.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.neighbours import pair_ends
from fieldwalk.imaging.tiling import Window
from fieldwalk.models.checks import check_memory
from fieldwalk.models.grid import Grid
from fieldwalk.models.pairwise import Linear
from fieldwalk.tasks.restore.levels import Levels

_MIN_SIGMA = np.float32(0.5)  # In levels. Less would pin each pixel to its nearest level.
_PILOT_BLUR = 1  # In pixels. More keeps noise out of the weights, and blurs the edges in them.

# λ = strength / σ · (reference · σ / detail) ** power, where the detail is the mean step between the pilot's
# neighbours. So a busy picture is smoothed less than a plain one. More strength removes more noise, and more texture.
_STRENGTH = 0.5
_REFERENCE_DETAIL = 0.3
_DETAIL_POWER = 0.75
_DETAIL_FLOOR = 0.02  # In sigmas. It is added to the detail, to keep λ finite on a blank picture.

_MIN_EDGE_WEIGHT = 0.1  # What is left of the prior across a sharp edge
# On top of the division by their length. Without it the prior would be nearer isotropic, and would restore
# photographs slightly less well.
_DIAGONAL_WEIGHT = np.float32(0.7)
_OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1))
_BYTES_PER_COST = 10  # The memory to build the model, for each level of each pixel


class Observation(NamedTuple):
    """A noisy image as decorrelated planes (planes, rows, columns) of fractional levels, with its prior."""

    values: Array
    pilot: Array
    """A first estimate, which says where the edges are."""
    missing: Array
    """(rows, columns): True where nothing was observed."""
    valid: Array
    """(rows, columns): False at the pixels that take no part."""
    sigmas: Array
    """The standard deviation of each plane's noise, in levels."""
    smoothness: Array
    """Each plane's λ: the cost of one level of difference between neighbours."""
    n_levels: int

    def crop(self, window: Window) -> Observation:
        """The part in a `window` of rows and columns."""
        return self._replace(
            values=self.values[:, *window],
            pilot=self.pilot[:, *window],
            missing=self.missing[window],
            valid=self.valid[window],
        )

    def model(self, planes: slice = slice(None)) -> Grid:
        """The field of some of the planes, as a 3D grid that has no edges along its first axis."""
        values = self.values[planes]
        check_memory(_BYTES_PER_COST * values.size * self.n_levels, "the whole image's model")
        variances = self.sigmas[planes, None, None] ** 2
        data_weights = np.where(self.missing, np.float32(0), 1 / (2 * variances))
        unary = np.arange(self.n_levels, dtype=np.float32) - values[..., None]
        np.square(unary, out=unary)
        unary *= data_weights[..., None]

        weights: dict[tuple[int, ...], Array] = {}
        for offset in _OFFSETS:
            along_offset = self.smoothness[planes, None, None] * self._edge_weights(offset)
            if 0 not in offset:
                along_offset *= _DIAGONAL_WEIGHT
            weights[0, *offset] = along_offset
        return Grid(unary, Linear(1), weights=weights, mask=np.broadcast_to(self.valid, values.shape))

    def _edge_weights(self, offset: tuple[int, int]) -> Array:
        """Weights that fall as 1 / (1 + d²), where d² is the pilot's squared step in sigmas, averaged over planes."""
        first, second = pair_ends(offset)
        steps = (self.pilot[:, *first] - self.pilot[:, *second]) / self.sigmas[:, None, None]
        mean_square = np.square(steps).mean(axis=0)
        return _MIN_EDGE_WEIGHT + (1 - _MIN_EDGE_WEIGHT) / (1 + mean_square)


def observe(planes: Array, known: Array, valid: Array, sigmas: Array, levels: Levels) -> Observation:
    """Put planes and their noise's `sigmas` in `levels`, and choose the prior. Unknown pixels hold a first guess."""
    values = levels.from_values(planes)
    sigmas = np.maximum(sigmas / levels.steps, _MIN_SIGMA)
    pilot = ndimage.gaussian_filter(values, _PILOT_BLUR, axes=(1, 2))
    detail = np.array([_mean_step(plane, valid) for plane in pilot]) + _DETAIL_FLOOR * sigmas
    smoothness = _STRENGTH / sigmas * (_REFERENCE_DETAIL * sigmas / detail) ** _DETAIL_POWER
    return Observation(values, pilot, ~known, valid, sigmas, smoothness.astype(np.float32), levels.n_levels)


def _mean_step(plane: Array, valid: Array) -> float:
    """The total variation for each valid pixel, along the rows, or down the column if there is only one."""
    first, second = pair_ends((0, 1) if plane.shape[1] > 1 else (1, 0))
    paired = valid[first] & valid[second]
    return float((abs(plane[first] - plane[second]) * paired).sum() / max(np.count_nonzero(paired), 1))
