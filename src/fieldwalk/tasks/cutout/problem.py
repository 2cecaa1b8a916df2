"""A picture that is ready to be cut, and the steps from some strokes to its labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.imaging.tiling import Window, shape_of
from fieldwalk.tasks.cutout.marks import BACKGROUND, NO_DATA, OBJECT, Marks, corners_of, extent_of, window_between
from fieldwalk.tasks.cutout.patch import MAX_GROUPS, Patch, block_budget, cut_from_box, cut_from_strokes
from fieldwalk.tasks.cutout.scene import Scene, seed_blocks
from fieldwalk.tasks.cutout.surround import seed_surround
from fieldwalk.tasks.cutout.zoom import with_zooms
from fieldwalk.tasks.deadline import finest_in_time
from fieldwalk.tasks.images import filled
from fieldwalk.tasks.pictures import Picture

# In rough nanoseconds
_WORK_PER_BLOCK_CLASS = 600
_WORK_PER_PIXEL = 20

_BOX_MARGIN_SHARE = {2: 0.5, 3: 0.15}  # Of the box's size: how much is seen beyond each side, by the number of axes
_MIN_BOX_MARGIN = 4  # In pixels


class Answer(NamedTuple):
    window: Window
    """What was solved. All outside it is no data, or the background of a box."""
    scene: Scene
    """That of the window."""
    marks: Marks
    """In the whole picture, with the numbers that they have in the answer."""
    patch: Patch
    reduction: int
    """By how much a time limit made the blocks larger."""


@dataclass(frozen=True)
class Problem:
    """What stays the same from one set of strokes to the next."""

    image: Array
    """A copy of the caller's, with channels last. It is read again if later scribbles change where there is data."""
    has_data: Array
    """Where the image and the mask have data."""
    valid: Array
    """Where the scribbles do too."""
    spacing: list[float]
    box: Window | None
    objects_only: bool | None

    @cached_property
    def picture(self) -> Picture:
        return Picture.read(self.image, self.valid, "image")

    def solve(self, marks: Marks, run: Run, earlier: Answer | None = None) -> Answer:
        """`earlier` is an answer to this problem from other strokes."""
        if self.box is not None:
            marks = Marks(marks.places, np.where(marks.numbers == OBJECT, OBJECT, BACKGROUND))
        elif not len(marks.numbers):
            raise ValueError("scribbles mark no pixel: they are 0 wherever there is data")
        window = self._window(marks, earlier)
        if earlier is not None and earlier.window != window:
            earlier = None
        scene = self._scene(window) if earlier is None else earlier.scene
        inside = marks.within(window)
        codes = self._codes(marks)
        labels = codes.searchsorted(inside.numbers)
        budget = min(block_budget(len(window), len(codes)), scene.valid.size)

        def work(factor: int) -> float:
            on_blocks = budget / factor ** len(window) * min(len(codes), MAX_GROUPS) * _WORK_PER_BLOCK_CLASS
            return on_blocks + (scene.valid.size * _WORK_PER_PIXEL if factor == 1 else 0)

        def cut(factor: int, run: Run) -> Patch:
            coarsening = Coarsening(scene.valid.shape, self.spacing, max(budget // factor ** len(window), 1))
            seeds = seed_blocks(inside.places, labels, coarsening)
            if self.box is not None:
                box = window_between(*(corners_of(self.box) - corners_of(window)[0]).clip(0, shape_of(window)))
                return cut_from_box(scene, coarsening, seeds, box, run, rough=factor > 1)
            if BACKGROUND in codes:
                seeds = seed_surround(scene, coarsening, seeds, int(codes.searchsorted(BACKGROUND)))
            patch = cut_from_strokes(scene, coarsening, seeds, codes, run, rough=factor > 1)
            return (
                patch if factor > 1 else with_zooms(scene, inside, patch, run, earlier.patch.zooms if earlier else ())
            )

        factor, patch = finest_in_time(cut, work, run)
        return Answer(window, scene, marks, patch, factor)

    def labels(self, answer: Answer) -> Array:
        """The caller's number at each pixel. Their dtype is kept, unless it cannot hold the −1 that no-data needs."""
        valid = self.valid
        is_whole = valid.all()
        codes = answer.patch.codes
        if codes.dtype.kind in "bu" and not is_whole:
            codes = codes.astype(np.promote_types(codes.dtype, np.int8) if codes.itemsize < 8 else np.int64)
        labels = np.zeros(valid.shape, codes.dtype)
        # Plane by plane, since indexing makes a copy of the indices that is four times as large.
        if valid.ndim == 3:
            for plane, indices in zip(labels[answer.window], answer.patch.pixels):
                plane[...] = codes.take(indices)
        else:
            labels[answer.window] = codes.take(answer.patch.pixels)
        if self.box is not None:
            in_box = labels[self.box].copy()
            labels[answer.window] = BACKGROUND
            labels[self.box] = in_box
        labels[tuple(answer.marks.places)] = answer.marks.numbers
        if not is_whole:
            labels[~valid] = NO_DATA
        return labels

    def _codes(self, marks: Marks) -> Array:
        if self.box is not None:
            return np.array([BACKGROUND, OBJECT])
        codes = np.unique(marks.numbers)
        has_surround = len(codes) == 1 if self.objects_only is None else self.objects_only
        return np.union1d(codes, np.zeros(1, codes.dtype)) if has_surround else codes

    def _window(self, marks: Marks, earlier: Answer | None) -> Window:
        """The extent of the data, so that a margin with none changes nothing; or the part of it near the box."""
        valid = self.valid
        if self.box is None:
            return extent_of(valid) if earlier is None else earlier.window
        n_inside = np.count_nonzero(valid[self.box])
        if n_inside in (0, np.count_nonzero(valid)):
            raise ValueError("the box must hold some of the pixels that have data, and leave some out")
        on_object = marks.places[:, marks.numbers == OBJECT]
        starts, stops = corners_of(self.box)
        margins = np.ceil(np.maximum(_BOX_MARGIN_SHARE[valid.ndim] * (stops - starts), _MIN_BOX_MARGIN))
        starts = np.column_stack([starts, on_object]).min(axis=1) - margins
        stops = np.column_stack([stops, on_object + 1]).max(axis=1) + margins
        return window_between(*np.clip([starts, stops], *corners_of(extent_of(valid))))

    def _scene(self, window: Window) -> Scene:
        usable = self.picture.usable[window]
        values = filled(self.picture.values[window], usable)
        return Scene(np.ascontiguousarray(values), np.ascontiguousarray(self.valid[window]), self.spacing)
