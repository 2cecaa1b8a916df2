"""Lining up a guide, a mask or scribbles with the main input."""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.axes import stated_axis, states_all_axes, with_roles
from fieldwalk.io.raster import BANDS, BATCH, Raster
from fieldwalk.tasks.smooth.axes import guide_axes, is_enlargement

_TOLERANCE = 0.1  # How far the corners of one grid may lie apart in two files, in pixels
_COARSE_TOLERANCE = 1.0  # A network's coarse grid may overhang its picture by up to one of its own pixels.


def on_grid(other: Raster, main: Raster, may_be_finer: bool = False) -> Raster:
    """A reader's raster, turned so that its pixels are those of `main`. Any other grid is refused."""
    other = _with_roles_of(other, main, may_be_finer)
    orders = [(other.spatial_axes, "")]
    if _in_one_world(other, main):
        orders = [_order_by_place(other, main)]
    elif not (other.axes_guessed or main.axes_guessed):
        orders.insert(0, (main.spatial_axes, ""))  # NIfTI has x first, and most others last.
    for order, flipped in orders:
        if sorted(order) == sorted(other.spatial_axes) and len(order) == len(main.spatial_axes):
            axes = main.axes if BATCH in other.axes else main.axes.replace(BATCH, "")
            turned = other.turned(axes.translate(str.maketrans(main.spatial_axes, order)), flipped)
            if _coincides(turned, main, may_be_finer):
                return turned
    raise ValueError(f"{other.source} is not on the grid of {main.source}: {_grid(other)}, against {_grid(main)}")


def placed_by(guide: Raster, scores: Raster) -> Raster:
    """What the outputs take after: the scores, with the size of a finer guide and the place of one that knows more."""
    sizes = dict(zip(scores.spatial_axes, _spatial_shape(guide)))
    shape = tuple(sizes.get(axis, size) for axis, size in zip(scores.axes, scores.values.shape))
    shrinkage = dict(zip(sizes, np.divide(_spatial_shape(scores), _spatial_shape(guide))))
    like = replace(scores, values=np.broadcast_to(np.zeros((), scores.values.dtype), shape), mask=None)
    if shape != scores.values.shape:
        like = replace(like, source=guide.source)
    if scores.place is None and (guide.place or (guide.lengths and not scores.lengths)):
        like = like.relettered(scores.spatial_axes, guide.spatial_axes)
        carried = ("family", "spacing", "unit", "place", "names", "header", "axes_guessed")
        return replace(like, **{name: getattr(guide, name) for name in carried})
    if shape == scores.values.shape:
        return like
    place = scores.place
    if _in_one_world(guide, scores):
        place = guide.relettered(guide.spatial_axes, scores.spatial_axes).place
    elif place is not None:
        place = place._replace(steps={axis: step * shrinkage.get(axis, 1) for axis, step in place.steps.items()})
    spacing = {axis: length * shrinkage.get(axis, 1) for axis, length in scores.spacing.items()}
    return replace(like, place=place, spacing=spacing, header=None if scores.family == "gdal" else scores.header)


def _spatial_shape(raster: Raster) -> tuple[int, ...]:
    return tuple(raster.values.shape[raster.axes.index(axis)] for axis in raster.spatial_axes)


def _with_roles_of(other: Raster, main: Raster, may_be_finer: bool) -> Raster:
    """Axes are as the file names them if that leaves it as many as `main` has, and otherwise as their sizes say."""
    batch = stated_axis(main, BATCH)
    named = None
    if states_all_axes(other):
        named = with_roles(other, stated_axis(other, BANDS), stated_axis(other, BATCH))
        if len(named.spatial_axes) == len(main.spatial_axes) and (BATCH not in named.axes or batch is not None):
            return named
    pictures = 1 if batch is None else main.shape[batch]
    for batch_axis in [None] if batch is None else [main.layout.index(BATCH), batch]:
        with suppress(ValueError):  # `on_grid` names both grids.
            axes = guide_axes(other.values.shape, _spatial_shape(main), pictures, batch_axis, None, may_be_finer)
            return with_roles(other, axes.planes, axes.batch)
    return named or with_roles(other, None)


def _in_one_world(first: Raster, second: Raster) -> bool:
    """Whether both files say where each spatial axis lies, in terms that can be compared."""
    if first.place is None or second.place is None or first.place.world != second.place.world:
        return False
    return all(set(raster.spatial_axes) <= raster.place.steps.keys() for raster in (first, second) if raster.place)


def _steps(raster: Raster) -> Array:
    assert raster.place is not None
    return np.array([raster.place.steps[axis] for axis in raster.spatial_axes])


def _order_by_place(other: Raster, main: Raster) -> tuple[str, str]:
    """The axis of `other` that runs along each of those of `main`, and those that run the opposite way."""
    in_main_pixels = _steps(other) @ np.linalg.pinv(_steps(main))
    along = abs(in_main_pixels).argmax(axis=0)
    order = "".join(other.spatial_axes[axis] for axis in along)
    return order, "".join(letter for axis, letter in enumerate(order) if in_main_pixels[along[axis], axis] < 0)


def _corners(raster: Raster) -> Array:
    assert raster.place is not None
    indices = np.array(list(product(*((0, size) for size in _spatial_shape(raster)))))
    return raster.place.origin + indices @ _steps(raster)


def _coincides(other: Raster, main: Raster, may_be_finer: bool) -> bool:
    same_size = _spatial_shape(other) == _spatial_shape(main)
    if not (same_size or (may_be_finer and is_enlargement(_spatial_shape(main), _spatial_shape(other)))):
        return False
    if BATCH in other.axes and other.shape[other.axes.index(BATCH)] != main.shape[main.axes.index(BATCH)]:
        return False
    if other.place is None or main.place is None or not _in_one_world(other, main):
        return True
    if other.place.crs and main.place.crs and other.place.crs != main.place.crs:
        return False
    gaps = _corners(other) - _corners(main)
    gaps_in_pixels = gaps @ np.linalg.pinv(_steps(main))
    out_of_plane = (gaps - gaps_in_pixels @ _steps(main)) / np.linalg.norm(_steps(main), axis=1).min()
    tolerance = _TOLERANCE if same_size else _COARSE_TOLERANCE
    return bool(max(abs(gaps_in_pixels).max(), abs(out_of_plane).max()) <= tolerance)


def _grid(raster: Raster) -> str:
    text = f"shape {raster.shape}"
    if raster.place is None or not _in_one_world(raster, raster):
        return text
    corners = _corners(raster)[[0, -1], : 3 if _corners(raster)[:, 2].any() else 2]
    first, last = (", ".join(f"{coordinate:.10g}" for coordinate in corner) for corner in corners)
    return f"{text} from ({first}) to ({last})" + (f" in {raster.place.crs}" if raster.place.crs else "")
