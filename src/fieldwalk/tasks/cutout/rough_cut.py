"""A first cut-out, on blocks of pixels, where strong smoothing and several refits of the colours are cheap.

As in GrabCut, each round labels a contrast-sensitive Potts model, and fits the classes' colours to those labels. The
unary cost of a block is its pixels' mean colour cost, plus a prior from where the strokes or the box lie.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.models.grid import Grid
from fieldwalk.models.pairwise import Potts
from fieldwalk.tasks.cutout.colours import ColourBins
from fieldwalk.tasks.cutout.marks import BACKGROUND, OBJECT, Marks, one_hot
from fieldwalk.tasks.cutout.priors import background_costs, box_costs, distance_costs, stroke_spreads
from fieldwalk.tasks.deadline import check_time
from fieldwalk.tasks.labelling import edge_aware, label_roughly
from fieldwalk.tasks.pictures import any_in_blocks

MAX_BLOCKS = 20_000  # More keep smaller parts, and make each round slower.
_ROUNDS = 3
_PASSES = 31  # Of TRW-S in each round. More carry the strokes' influence further, and take longer.
_SMOOTHNESS = 40  # In nats for a pixel's length of border. More removes more stray patches, and more thin parts.
_MIN_EDGE_WEIGHT = 0.1  # What is left of the smoothness across a sharp change in the image
_OUTLIER_SHARE = 0.04  # The share of the most widely spread class that may have any colour
# The blur of the colour histograms, in bins. Strokes are a small sample of a class, so they are blurred more.
_FIRST_BLUR = 0.7
_LATER_BLUR = 0.5
# A class's prior odds go as (its share of the area + floor) ** power. A power of 1 would be Bayes' rule, and a
# smaller one protects small classes.
_AREA_POWER = 0.2
_AREA_FLOOR = 0.01


class RoughCut(NamedTuple):
    blocks: Coarsening
    labels: Array
    """Each block's label."""
    colour_costs: Array
    """Each pixel's cost for each class, under colour models fitted to those labels."""


def edge_weights(picture: Array, live: Array) -> list[Array]:
    """The contrast-sensitive weights of the edges along each axis."""
    return edge_aware(picture, live, min_weight=_MIN_EDGE_WEIGHT)


def rough_cut(picture: Array, valid: Array, marks: Marks, spacing: list[float], run: Run) -> RoughCut:
    """Label the blocks of a `picture` whose pixels have a given `spacing`, and fit the classes' colours.

    Blocks with no `valid` pixel take no part, and get the label −1.
    """
    n_classes = marks.n_classes
    marked = marks.marked
    bins = ColourBins(picture, valid)
    check_time(run)
    blocks = Coarsening(marked.shape, spacing, MAX_BLOCKS)
    coarse_picture = blocks.mean(picture)
    live = any_in_blocks(valid, blocks.block_shape)
    seeds = _seed_blocks(marks, blocks)
    check_time(run)

    if marks.in_box is None:
        spreads = stroke_spreads(seeds, blocks.spacing)
        outlier_shares = _OUTLIER_SHARE * spreads**2
        colour_costs = bins.costs(marks.labels, outlier_shares, blur=_FIRST_BLUR)
        prior = distance_costs(coarse_picture, blocks.mean(colour_costs), seeds, live, blocks.spacing)
        prior = prior + background_costs(spreads, live)
    else:
        outlier_shares = np.full(n_classes, _OUTLIER_SHARE, np.float32)
        whole_box = np.where(marked, marks.labels, OBJECT)
        colour_costs = bins.costs(whole_box, outlier_shares, blur=_FIRST_BLUR)
        prior = blocks.mean(box_costs(marks.in_box))
    # A block that has marks must take the class of one of them.
    prior[seeds.any(axis=-1, keepdims=True) & ~seeds] = np.inf

    weights = edge_weights(coarse_picture, live)
    # A block's unary cost is a mean over its volume, and its border grows only as a face, so the ratio is its side.
    smoothness = Potts(_SMOOTHNESS / blocks.side)
    for _ in range(_ROUNDS):
        model = Grid(blocks.mean(colour_costs) + prior, smoothness, weights=weights, mask=live, spacing=blocks.spacing)
        labels = model.unpack(label_roughly(model, run, _PASSES).labels)
        pixel_labels = np.where(marked, marks.labels, blocks.expand(labels))
        colour_costs = bins.costs(pixel_labels, outlier_shares, blur=_LATER_BLUR)
        area_shares = np.bincount(labels[live], minlength=n_classes) / np.count_nonzero(live)
        colour_costs -= _AREA_POWER * np.log(area_shares + _AREA_FLOOR, dtype=np.float32)
    return RoughCut(blocks, labels, colour_costs)


def _seed_blocks(marks: Marks, blocks: Coarsening) -> Array:
    """Whether each block is marked as each class: (*blocks, classes)."""
    marked_shares = blocks.mean(one_hot(marks.labels, marks.n_classes))
    seeds = marked_shares > 0
    if marks.in_box is not None:
        seeds[..., BACKGROUND] = marked_shares[..., BACKGROUND] == 1  # A block on the box's edge is left free.
    return seeds
