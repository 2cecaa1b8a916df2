"""The final field of `cutout`, at full size.

It is a contrast-sensitive Potts model. A pixel's unary cost is that of its colour, less a reward for keeping the rough
cut's label. The reward fades at the rough cut's borders, so those settle on the image's edges while the regions stay.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.tiling import Window
from fieldwalk.inference.minimising.search import Solution
from fieldwalk.models.grid import Grid
from fieldwalk.models.pairwise import Potts
from fieldwalk.tasks.cutout.marks import Marks, one_hot
from fieldwalk.tasks.cutout.rough_cut import RoughCut, edge_weights, rough_cut
from fieldwalk.tasks.deadline import check_time
from fieldwalk.tasks.labelling import label_roughly
from fieldwalk.tasks.pictures import Picture

_SMOOTHNESS = Potts(8)  # In nats. More gives cleaner borders, and loses thin parts.
_ROUGH_LABEL_REWARD = 4  # In nats. With less, colour overrules the rough cut more often.
_BORDER_SIGMA = 1  # In blocks: how far from a rough border the reward fades
_PASSES = 7  # Of TRW-S. More lower the energy a little, and take longer.


class Labelled(NamedTuple):
    """The final field and its labels."""

    model: Grid
    solution: Solution
    codes: Array
    """The caller's number for each label."""


def label_pixels(picture: Picture, marks: Marks, spacing: list[float], run: Run) -> Labelled:
    """Cut out a picture whose pixels have a given `spacing`, or raise `OutOfTime`."""
    values = picture.filled()
    valid = picture.valid
    check_time(run)
    # A margin of no-data must not make the rough cut's blocks coarser, or move the picture's centre.
    window = _extent(valid)
    rough = rough_cut(values[window], valid[window], marks.crop(window), spacing, run)
    check_time(run)
    unary = rough.colour_costs + rough.blocks.expand(np.float32(-_ROUGH_LABEL_REWARD) * _blurred_shares(rough))
    if unary.shape[:-1] != valid.shape:
        margins = [(part.start, size - part.stop) for part, size in zip(window, valid.shape)]
        unary = np.pad(unary, [*margins, (0, 0)])

    # Marked pixels can take only their own label.
    marked = marks.marked
    allowed = one_hot(marks.labels[marked], marks.n_classes) > 0
    unary[marked] = np.where(allowed, 0, np.inf)

    check_time(run)
    weights = edge_weights(values, valid)
    check_time(run)
    model = Grid(unary, _SMOOTHNESS, weights=weights, mask=valid, spacing=spacing)
    return Labelled(model, label_roughly(model, run, _PASSES).solution("converged"), marks.codes)


def _extent(valid: Array) -> Window:
    """The smallest window that holds all the valid pixels."""
    axes = range(valid.ndim)
    occupied = [np.flatnonzero(valid.any(axis=tuple(set(axes) - {axis}))) for axis in axes]
    return tuple(slice(indices[0], indices[-1] + 1) for indices in occupied)


def _blurred_shares(rough: RoughCut) -> Array:
    """Each class's share of the blocks with data near each block."""
    indicators = one_hot(rough.labels, rough.colour_costs.shape[-1])
    sums = gaussian_filter(indicators, _BORDER_SIGMA, axes=range(rough.labels.ndim))
    return sums / np.maximum(sums.sum(axis=-1, keepdims=True), np.finfo(np.float32).tiny)
