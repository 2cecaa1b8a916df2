"""Cutting out one window: on blocks first, and then at the pixels near their borders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.imaging.tiling import Window
from fieldwalk.tasks.cutout.borders import Band, place_borders
from fieldwalk.tasks.cutout.colours import Appearance
from fieldwalk.tasks.cutout.cues import path_lengths
from fieldwalk.tasks.cutout.field import Labelling, label_blocks
from fieldwalk.tasks.cutout.from_box import box_prior
from fieldwalk.tasks.cutout.from_strokes import Samples, stroke_prior
from fieldwalk.tasks.cutout.geodesic import nearest_seeds
from fieldwalk.tasks.cutout.looks import choose_looks
from fieldwalk.tasks.cutout.marks import BACKGROUND, OBJECT, UNMARKED, Marks, corners_of, window_between
from fieldwalk.tasks.cutout.scene import Blocks, Scene
from fieldwalk.tasks.deadline import check_time

MAX_GROUPS = 8
"""Time grows with the classes that are solved for. Beyond this, those that look alike are solved for together."""

# More classes than this are objects of a few kinds, and need only a group for each kind. Those of a kind differ by
# less than a share of their contrast with the class that has the most seeds.
_MANY_CLASSES = 32
_ALIKE_SHARE = 0.5

_MAX_BLOCKS = {2: 20_000, 3: 200_000}  # By the number of axes. More keep smaller parts, and take longer.
_MAX_BLOCK_CLASSES = {2: 160_000, 3: 500_000}


class Zoom(NamedTuple):
    """A closer look at a small object."""

    window: Window
    patch: Patch
    owned: Array
    """The pixels of the window that it answers for."""
    name: bytes
    """Which object it is: the places of its strokes."""
    marks: Marks
    """Those in the window."""
    surround: Any
    """The number of the background class."""


@dataclass(frozen=True)
class Patch:
    """The answer in a window. Its labels are indices into `codes`."""

    codes: Array
    coarsening: Coarsening
    labels: Array
    """Of the blocks."""
    background: int
    groups: Labelling
    """Of the groups of classes that were solved for."""
    band: Band | None
    pixels: Array
    """The label of each pixel, after any `zooms`."""
    samples: Samples | None = None
    """What the groups' strokes showed of their colours."""
    zooms: tuple[Zoom, ...] = ()


def block_budget(ndim: int, n_classes: int) -> int:
    """The most blocks that a window is cut into."""
    return min(_MAX_BLOCKS[ndim], _MAX_BLOCK_CLASSES[ndim] // min(n_classes, MAX_GROUPS))


def cut_from_strokes(
    scene: Scene, coarsening: Coarsening, seeds: Array, codes: Array, run: Run, *, rough: bool = False
) -> Patch:
    """`seeds` has each block's index in `codes`, or `UNMARKED`. If `rough`, the borders stay those of the blocks."""
    blocks = Blocks(scene, coarsening, seeds)
    group_of_class = _groups(blocks, len(codes))
    n_groups = group_of_class.max() + 1
    group_seeds = np.append(group_of_class, UNMARKED)[seeds]
    if n_groups == 1:
        groups = Labelling(np.zeros(blocks.shape, np.int16), np.zeros((1, *blocks.shape), np.float32))
        background = 0
        samples = None
    else:
        members = np.array([group_seeds == group for group in range(n_groups)])
        blocks = choose_looks(blocks, members)
        appearance = Appearance(blocks.colours, blocks.live, lag=max(round(2 * blocks.grain), 1))
        prior, samples = stroke_prior(blocks, members, appearance, run)
        groups = label_blocks(blocks, group_seeds, prior, appearance, run, in_box=False)
        background = prior.background

    # The class that each block has, or would have, in each group
    classes = np.array([_split(blocks, groups.labels == group, group_of_class, group) for group in range(n_groups)])
    labels = np.take_along_axis(classes, groups.labels[None], axis=0)[0]
    background = int(np.bincount(labels[groups.labels == background]).argmax())
    band = None if rough else _band(scene, blocks, groups, run)
    pixels = coarsening.expand(labels)
    if band is not None and n_groups == len(codes):
        pixels.ravel()[band.pixels] = band.labels
    elif band is not None:
        places = np.array(np.unravel_index(band.pixels, pixels.shape)) // np.array(coarsening.block_shape)[:, None]
        pixels.ravel()[band.pixels] = classes[(band.labels, *places)]
    return Patch(codes, coarsening, labels, background, groups, band, pixels, samples)


def cut_from_box(scene: Scene, coarsening: Coarsening, seeds: Array, box: Window, run: Run, *, rough: bool) -> Patch:
    """`seeds` has `OBJECT` or `BACKGROUND` at the blocks under strokes."""
    in_box = _blocks_in(box, coarsening, seeds.shape)
    seeds = np.where(in_box | (seeds == OBJECT), seeds, np.int16(BACKGROUND))
    blocks = Blocks(scene, coarsening, seeds)
    appearance = Appearance(blocks.colours, blocks.live)
    prior = box_prior(blocks, in_box, appearance, run)
    groups = label_blocks(blocks, seeds, prior, appearance, run, in_box=True)
    band = None if rough else _band(scene, blocks, groups, run)
    pixels = coarsening.expand(groups.labels)
    if band is not None:
        pixels.ravel()[band.pixels] = band.labels
    return Patch(np.array([BACKGROUND, OBJECT]), coarsening, groups.labels, BACKGROUND, groups, band, pixels)


def _blocks_in(box: Window, coarsening: Coarsening, shape: tuple[int, ...]) -> Array:
    """Those that the box touches. But however thin a margin it leaves, that keeps a layer of blocks if it can."""
    starts, stops = corners_of(box)
    first = np.maximum(starts // coarsening.block_shape, starts > 0).clip(max=np.subtract(shape, 1))
    last = np.minimum((stops - 1) // coarsening.block_shape, np.subtract(shape, 1) - (stops < coarsening.shape))
    in_box = np.zeros(shape, bool)
    in_box[window_between(first, np.maximum(first, last) + 1)] = True
    return in_box


def _band(scene: Scene, blocks: Blocks, groups: Labelling, run: Run) -> Band | None:
    check_time(run)
    return place_borders(scene, blocks, groups.labels, run) if max(blocks.coarsening.block_shape) > 1 else None


def _groups(blocks: Blocks, n_classes: int) -> Array:
    """Each class's group, or `UNMARKED` if it has no seed. The class with the most seeds is always alone."""
    marked = blocks.seeds != UNMARKED
    counts = np.bincount(blocks.seeds[marked], minlength=n_classes)
    seeded = np.flatnonzero(counts)
    groups = np.full(n_classes, UNMARKED, np.int16)
    if len(seeded) <= MAX_GROUPS:
        groups[seeded] = np.arange(len(seeded))
        return groups
    from scipy.cluster.hierarchy import fcluster, linkage

    others = seeded[seeded != counts.argmax()]
    sums = [np.bincount(blocks.seeds[marked], component[marked], n_classes) for component in blocks.colours]
    means = np.transpose(sums)[others] / counts[others, None]
    groups[counts.argmax()] = 0
    n_groups = MAX_GROUPS - 1
    if len(others) > _MANY_CLASSES:
        largest = np.transpose(sums)[counts.argmax()] / counts.max()
        contrast = np.median(np.linalg.norm(means - largest, axis=1))
        n_groups = min(n_groups, fcluster(linkage(means, "average"), _ALIKE_SHARE * contrast, "distance").max())
    groups[others] = fcluster(linkage(means, "ward"), n_groups, "maxclust")
    return groups


def _split(blocks: Blocks, region: Array, group_of_class: Array, group: int) -> Array:
    """At each block, the class in a `group` whose seeds are nearest, by paths within its `region` if there are any."""
    members = np.flatnonzero(group_of_class == group)
    if len(members) == 1:
        return np.full(blocks.shape, members[0], np.int16)
    own_seeds = np.where(np.isin(blocks.seeds, members), blocks.seeds, UNMARKED)
    return nearest_seeds(path_lengths(blocks), own_seeds, tolls=np.where(region, 0, region.size))[1]
