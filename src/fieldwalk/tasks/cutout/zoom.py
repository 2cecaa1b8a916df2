"""Closer looks at the objects that are only a few blocks thick.

Each is cut out again in a window of its own, whose blocks are smaller. The first answer seeds the window's frame and
the object's core. So the work follows the objects and not the picture, and an object whose window has no new stroke
need not be cut again.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.imaging.tiling import Window, shape_of
from fieldwalk.tasks.cutout.field import volumes_and_surfaces
from fieldwalk.tasks.cutout.marks import UNMARKED, Marks, corners_of, window_between
from fieldwalk.tasks.cutout.patch import Patch, Zoom, block_budget, cut_from_strokes
from fieldwalk.tasks.cutout.scene import Scene, pieces_of, seed_blocks
from fieldwalk.tasks.deadline import check_time

_MAX_THICKNESS = {2: 1.6, 3: 2.0}  # Volume over surface, in blocks: that of a disc of radius 4, or a ball of radius 9
_MIN_GAIN = 1.5  # The blocks' side must shrink by this factor.
_MARGIN_SHARE = 0.3  # Of the object's size: what its window adds on each side
_MIN_MARGIN = 3  # In blocks
_CORE_SHARE = 0.5  # Of an object's greatest depth
_CORE_DEPTH = 2  # In blocks
_OWNED_SIDE = 3  # In blocks: the dilation of an object that covers the pixels which its border may reach


class _Target(NamedTuple):
    """A piece of a patch's labels."""

    number: int
    marks: Marks
    """Those in the piece."""
    extent: Window
    """In pixels."""
    window: Window

    @property
    def name(self) -> bytes:
        return self.marks.places.tobytes()


def with_zooms(scene: Scene, marks: Marks, patch: Patch, run: Run, earlier: tuple[Zoom, ...] = ()) -> Patch:
    """`patch`, with its small objects cut again as far as there is time. `earlier` zooms are reused if they hold."""
    if max(patch.coarsening.block_shape) == 1:
        return patch
    pieces = pieces_of(patch.labels)
    codes = set(patch.codes.tolist())
    by_name = {zoom.name: zoom for zoom in earlier}

    def zoom_on(target: _Target) -> Zoom | None:
        zoom = by_name.get(target.name)
        if zoom is not None and _still_holds(zoom, target, marks, codes, patch.codes[patch.background]):
            return zoom
        with suppress(OutOfTime):
            check_time(run)
            return _cut_again(scene, marks, patch, pieces, target, run)
        return None

    zooms = tuple(zoom for zoom in run.pool.map(zoom_on, _targets(scene, marks, patch, pieces)) if zoom is not None)
    for zoom in zooms:
        labels = patch.codes.searchsorted(zoom.patch.codes).astype(patch.pixels.dtype)
        np.copyto(patch.pixels[zoom.window], labels[zoom.patch.pixels], where=zoom.owned)
    return replace(patch, zooms=zooms)


def _targets(scene: Scene, marks: Marks, patch: Patch, pieces: Array) -> Iterator[_Target]:
    """The pieces of objects that are thin, and whose windows would have smaller blocks."""
    steps = np.array(patch.coarsening.block_shape)
    volumes, surfaces = volumes_and_surfaces(pieces, patch.coarsening.spacing, pieces.max() + 1)
    marked_blocks = tuple(marks.places // steps[:, None])
    marked_pieces = np.where(patch.labels[marked_blocks] == patch.background, 0, pieces[marked_blocks])
    extents = ndimage.find_objects(pieces)
    for number in np.unique(marked_pieces[marked_pieces > 0]).tolist():
        if volumes[number] >= _MAX_THICKNESS[pieces.ndim] * surfaces[number]:
            continue
        starts, stops = corners_of(extents[number - 1])
        least = _MIN_MARGIN * min(patch.coarsening.spacing) / np.array(patch.coarsening.spacing)
        margins = np.ceil(np.maximum(_MARGIN_SHARE * (stops - starts), least))
        extent = window_between(*(np.array([starts, stops]) * steps).clip(0, scene.valid.shape))
        window = window_between(*(np.array([starts - margins, stops + margins]) * steps).clip(0, scene.valid.shape))
        closer = Coarsening(shape_of(window), scene.spacing, block_budget(pieces.ndim, 2))
        if _MIN_GAIN * closer.side <= patch.coarsening.side:
            yield _Target(number, marks.where(marked_pieces == number), extent, window)


def _still_holds(zoom: Zoom, target: _Target, marks: Marks, codes: set[Any], surround: Any) -> bool:
    """Whether a zoom's strokes are as they were, and its window still suits the object."""
    fits = all(old.start <= new.start and new.stop <= old.stop for old, new in zip(zoom.window, target.extent))
    is_tight = prod(shape_of(zoom.window)) < _MIN_GAIN ** len(zoom.window) * prod(shape_of(target.window))
    has_same_classes = zoom.surround == surround and {*zoom.patch.codes.tolist()} <= codes
    return bool(fits and is_tight and has_same_classes and zoom.marks.equals(marks.within(zoom.window)))


def _cut_again(scene: Scene, marks: Marks, patch: Patch, pieces: Array, target: _Target, run: Run) -> Zoom | None:
    window = target.window
    near = scene.crop(window)
    near_marks = marks.within(window)
    coarsening = Coarsening(near.valid.shape, scene.spacing, block_budget(pieces.ndim, 2))
    # The earlier block in which each new one starts
    parents = np.ix_(
        *(
            np.arange(part.start, part.stop, step) // earlier_step
            for part, step, earlier_step in zip(window, coarsening.block_shape, patch.coarsening.block_shape)
        )
    )
    seeds = seed_blocks(near_marks.places, patch.codes.searchsorted(near_marks.numbers), coarsening)
    in_piece = pieces[parents] == target.number
    is_settled = _inner_frame(window, scene.valid.shape, seeds.shape) | _core(in_piece, coarsening, patch.coarsening)
    seeds = np.where(is_settled & (seeds == UNMARKED), patch.labels[parents], seeds)
    classes = np.union1d(seeds[seeds != UNMARKED], patch.codes.searchsorted(near_marks.numbers))
    seeds = np.where(seeds == UNMARKED, UNMARKED, classes.searchsorted(seeds)).astype(np.int16)
    closer = with_zooms(near, near_marks, cut_from_strokes(near, coarsening, seeds, patch.codes[classes], run), run)

    # It answers for what the piece was, and for what has become of the objects that were marked in it.
    own_marks = target.marks.where(target.marks.numbers != patch.codes[patch.background]).within(window)
    new_pieces = pieces_of(closer.labels)
    own_pieces = new_pieces[tuple(own_marks.places // np.array(coarsening.block_shape)[:, None])]
    reach = np.ceil(np.divide(patch.coarsening.block_shape, coarsening.block_shape)).astype(int)
    owned = ndimage.maximum_filter(in_piece, 2 * reach + 1)
    owned |= ndimage.maximum_filter(np.isin(new_pieces, own_pieces), _OWNED_SIDE)
    return Zoom(window, closer, coarsening.expand(owned), target.name, near_marks, patch.codes[patch.background])


def _core(piece: Array, coarsening: Coarsening, earlier: Coarsening) -> Array:
    """The blocks that are deep in a `piece`, both beside its own size and beside the `earlier` blocks."""
    depths = ndimage.distance_transform_edt(piece, coarsening.spacing)
    return depths > max(_CORE_SHARE * depths.max(), _CORE_DEPTH * earlier.side / coarsening.side)


def _inner_frame(window: Window, whole_shape: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """The blocks on those sides of a window that are not sides of the whole."""
    frame = np.zeros(shape, bool)
    for axis, (part, size) in enumerate(zip(window, whole_shape)):
        sides = np.moveaxis(frame, axis, 0)
        sides[0] |= part.start > 0
        sides[-1] |= part.stop < size
    return frame
