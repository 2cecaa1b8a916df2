"""The pixels of a picture, and the blocks of them on which the classes are found."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.measure import label as connected_pieces

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.imaging.tiling import Window
from fieldwalk.tasks.cutout.colours import principal_axes
from fieldwalk.tasks.cutout.marks import UNMARKED
from fieldwalk.tasks.pictures import any_in_blocks

_SAMPLED_EDGES = 10_000  # About how many a typical step is found from
_BLUR_RADIUS = 2.5  # In sigmas
_SHARP_SIGMA = 0.45  # In blocks: the blur that keeps borders in their place
_SOFT_SIGMA = 0.7  # In blocks: the blur that keeps noise from adding up along a path
_NO_DATA_STEP = 2  # In typical steps: what an edge of a block with no data counts as
_MAX_MEDIAN_OVER_MEAN = 2  # Where most steps are 0, the rest are borders and not noise.
_CONNECTIVITY = 2  # Of a piece: blocks that share an edge touch, so that thin oblique parts hold together.
_FRAME_ASPECT = 0.5  # The ends of an axis shorter than this share of the longest are those of a slab, not a frame.


@dataclass(frozen=True)
class Scene:
    """The pixels of a picture or of a window on it."""

    values: Array
    """Float32 with channels last. Pixels with no data have their nearest neighbour's."""
    valid: Array
    spacing: Sequence[float]
    _means: dict[tuple[int, ...], tuple[Array, Array]] = field(default_factory=dict)

    def crop(self, window: Window) -> Scene:
        return Scene(np.ascontiguousarray(self.values[window]), np.ascontiguousarray(self.valid[window]), self.spacing)

    def block_means(self, coarsening: Coarsening) -> tuple[Array, Array]:
        """Each block's mean values, and whether it has data. They are kept for the next strokes."""
        key = tuple(coarsening.block_shape)
        if key not in self._means:
            means = coarsening.mean(self.values)
            live = np.ones(means.shape[:-1], bool) if self.valid.all() else any_in_blocks(self.valid, key)
            self._means[key] = (means, live)
        return self._means[key]


class Blocks:
    """A scene in blocks, some of which are seeds of a class.

    Attributes
    ----------
    seeds : ndarray of int16
        Each block's class, or `UNMARKED`.
    live : ndarray of bool
        False at the blocks that have no data.
    axes : ndarray of shape (channels, components)
        Projects values on the one to three components in which they are compared.
    colours : ndarray of shape (components, *shape)
        The blocks' components.
    grain : float
        The sigma, in blocks, by which those have been blurred.
    """

    def __init__(self, scene: Scene, coarsening: Coarsening, seeds: Array) -> None:
        means, self.live = scene.block_means(coarsening)
        self.coarsening = coarsening
        self.spacing = coarsening.spacing
        self.shape = self.live.shape
        self.seeds = seeds
        self.grain = 0.0
        self.axes = principal_axes(means, self.live, np.where(self.live, seeds, UNMARKED))
        self.colours = np.ascontiguousarray(np.moveaxis(means @ self.axes, -1, 0))

    def with_colours(self, colours: Array, grain: float) -> Blocks:
        """The same blocks, compared by other `colours`, which were blurred by `grain` blocks."""
        other = copy(self)
        assert "soft_contrasts" not in vars(other), "the contrasts would be those of the old colours"
        other.colours = colours
        other.grain = grain
        return other

    def blurred(self, planes: Array, sigma: float) -> Array:
        """Each of the `planes`, blurred by `sigma` of the blocks' shortest side."""
        sigmas = [sigma * min(self.spacing) / length for length in self.spacing]
        return gaussian_filter(planes, (0, *sigmas), truncate=_BLUR_RADIUS)

    def squared_steps(self, planes: Array) -> list[Array]:
        """For each axis, the squared distance that `planes` move across each edge. It is NaN beside no data."""
        if not self.live.all():
            planes = np.where(self.live, planes, np.float32(np.nan))
        ends = [axis_pairs(self.live.ndim, axis) for axis in range(self.live.ndim)]
        return [np.square(planes[:, *second] - planes[:, *first]).sum(axis=0) for first, second in ends]

    @cached_property
    def sharp_contrasts(self) -> list[Array]:
        """For each axis, the square of the step in colour across each edge, in typical steps."""
        return relative_squares(self.squared_steps(self.blurred(self.colours, _SHARP_SIGMA)))

    @cached_property
    def soft_contrasts(self) -> list[Array]:
        """The same with less noise, and wider borders."""
        return relative_squares(self.squared_steps(self.blurred(self.colours, _SOFT_SIGMA)))

    def contrasts_between(self, labels: Array) -> Array:
        """The `soft_contrasts` of the edges that join different `labels`."""
        return np.concatenate([part[np.diff(labels, axis=axis) != 0] for axis, part in enumerate(self.soft_contrasts)])

    @cached_property
    def frame(self) -> Array:
        """How far each block counts as being on the picture's frame, from 0 to 1."""
        sides = np.multiply(self.shape, self.spacing)
        frame = np.zeros(self.shape, np.float32)
        for axis in np.argsort(sides):
            if self.shape[axis] > 1:
                np.moveaxis(frame, axis, 0)[[0, -1]] = min(sides[axis] / (_FRAME_ASPECT * sides.max()), 1) ** 2
        return frame


def pieces_of(labels: Array) -> Array:
    """A number from 1 for each connected set of blocks that have one label."""
    return connected_pieces(labels, background=UNMARKED, connectivity=_CONNECTIVITY)


def sampled_steps(squares: Sequence[Array]) -> Array:
    """Some of the steps whose `squares` are given, but none that is NaN."""
    sample = np.concatenate([part.ravel()[:: (len(squares) * part.size // _SAMPLED_EDGES) | 1] for part in squares])
    return np.sqrt(sample[~np.isnan(sample)])


def typical_step(steps: Array) -> float:
    """The size of a step that is only noise or texture. It is the median, which strong borders do not move."""
    if not steps.any():
        return 1.0
    return float(min(np.median(steps[steps > 0]), _MAX_MEDIAN_OVER_MEAN * steps.mean()))


def relative_squares(squares: list[Array], unit: float | None = None) -> list[Array]:
    """The `squares` of steps in a `unit`, which by default is the typical step."""
    unit = unit or typical_step(sampled_steps(squares))
    return [np.where(np.isnan(part), _NO_DATA_STEP**2, part / np.float32(unit**2)) for part in squares]


def seed_blocks(places: Array, labels: Array, coarsening: Coarsening) -> Array:
    """Each block's label, given those of the pixels at `places`. The rarer of two that share a block takes it."""
    steps = np.array(coarsening.block_shape)
    seeds = np.full(-(-np.array(coarsening.shape) // steps), UNMARKED, np.int16)
    counts = np.bincount(labels)
    ranked = np.argsort(-counts, kind="stable")
    np.maximum.at(seeds, tuple(places // steps[:, None]), np.argsort(ranked).astype(np.int16)[labels])
    return np.append(ranked, UNMARKED).astype(np.int16)[seeds]
