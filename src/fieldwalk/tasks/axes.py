"""What an array's shape and values say of its axes: which are space, and which holds bands.

Bands show one scene, so they have their edges in the same places, however much their values differ. Slices are the
other way about: neighbours have like values, and distant ones have other edges.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.images import MAX_PICTURE_CHANNELS

_MIN_CONTINUOUS_LENGTH = 8
_CONTINUITY = 0.5  # Along a spatial axis, neighbours' squared differences are under this share of distant ones'.
_PROBE_LINES = 12  # Along each other axis
_PROBE_BLOCKS = 5
_MAX_LINE = 1024
_TINY = 1e-300

_PROBE_PLANES = 256
_PROBE_SIDE = 128  # A larger plane is thinned to between this and twice as much.
_BLOCKS = 32  # Along each side of a plane. Their means have less noise than its pixels.
_CLIPPED = 0.005  # The share of values at each end that may be stray
_GROUPS = 4  # Of planes, whose edges are compared
_MIN_BANDS_LIKENESS, _MAX_SLICES_LIKENESS = 0.5, 0.6
_MIN_BANDS_COMMON, _MAX_SLICES_COMMON = 0.5, 0.25
_JUMP = 4  # The squared step between planes, over that between blocks in a plane, that even thick slices stay under
_THIN = 4  # An axis is as short as bands usually are if the others are this much longer.
_REPEAT_LAGS = 8  # Planes this share of an axis apart are compared, to see whether they repeat.
_REPEAT = 2  # In the noise's own squared step
_MEDIAN_SQUARE = 0.455  # Of a standard normal variable
_MIN_LAYERED_LENGTH = 16


def lines_along(array: Any, axis: int) -> Array:
    """Some whole lines of an array along an axis, one in each row, without those that have no data."""
    if isinstance(array, np.ndarray):
        indices = [[slice(size // (2 * _PROBE_LINES), None, size // _PROBE_LINES + 1) for size in array.shape]]
    else:  # Few chunks of an array on disk are read.
        corners = np.linspace(0, np.subtract(array.shape, _PROBE_LINES).clip(0), _PROBE_BLOCKS + 2)[1:-1].astype(int)
        indices = [[slice(start, start + _PROBE_LINES) for start in corner] for corner in corners.tolist()]
    length = min(array.shape[axis], _MAX_LINE)
    parts = [np.asanyarray(array[(*index[:axis], slice(length), *index[axis + 1 :])]) for index in indices]
    lines = np.concatenate([np.moveaxis(np.ma.filled(part.astype(float), np.nan), axis, -1) for part in parts])
    lines = lines.reshape(-1, length)
    return lines[np.isfinite(lines).all(axis=1) & (abs(lines) < 1e30).all(axis=1) & lines.any(axis=1)]


def is_continuous(array: Any, axis: int) -> bool:
    """Whether neighbours along an axis are alike, as pixels are and classes or most bands are not."""
    if array.shape[axis] < _MIN_CONTINUOUS_LENGTH:
        return False
    lines = lines_along(array, axis)
    half = lines.shape[1] // 2
    near = np.square(np.diff(lines)).sum() / (lines.shape[1] - 1)
    far = np.square(lines[:, half:] - lines[:, :-half]).sum() / (lines.shape[1] - half)
    return bool(near < _CONTINUITY * far)


def _block_means(image: Array, axis: int) -> Array:
    """A small copy of the planes along one of three axes, which is first. No-data takes its plane's mean."""
    planes = np.moveaxis(image, axis, 0)
    strides = np.maximum(np.array(planes.shape) // (_PROBE_PLANES, _PROBE_SIDE, _PROBE_SIDE), 1)
    values = np.ma.filled(planes[:: strides[0], :: strides[1], :: strides[2]].astype(float), np.nan)
    known = np.isfinite(values)
    if known.any():
        some = values[known][:: known.sum() // _PROBE_SIDE**2 + 1]
        values = values.clip(*np.quantile(some, [_CLIPPED, 1 - _CLIPPED]))
    means = values.sum(axis=(1, 2), where=known, keepdims=True) / known.sum(axis=(1, 2), keepdims=True).clip(1)
    values = np.where(known, values, means)
    for side in (1, 2):
        size = values.shape[side]
        starts = np.arange(0, size, max(size // _BLOCKS, 2))
        values = np.add.reduceat(values.swapaxes(side, -1), starts, axis=-1) / np.diff(starts, append=size)
        values = values.swapaxes(side, -1)
    return values


def _edge_likeness(steps: Array) -> float:
    """The mean correlation between the edges of groups of planes. Each row has the squared steps within one plane."""
    relative = steps / steps.mean(axis=1, keepdims=True).clip(_TINY)
    edges = np.sqrt([group.mean(axis=0) for group in np.array_split(relative, _GROUPS)])
    edges -= edges.mean(axis=1, keepdims=True)
    edges /= np.linalg.norm(edges, axis=1, keepdims=True).clip(_TINY)
    return float((edges @ edges.T)[np.triu_indices(_GROUPS, 1)].mean())


def _repeats(blocks: Array, steps: Array) -> bool:
    """Whether most planes differ only by noise from those some way on, as along fibres or within layers."""
    lag = max(len(blocks) // _REPEAT_LAGS, 1)
    change = np.median(np.square(blocks[lag:] - blocks[:-lag]).mean(axis=(1, 2)))
    return bool(change <= _REPEAT * np.median(steps) / _MEDIAN_SQUARE)


def _role(image: Array, axis: int) -> Literal["bands", "space", "unclear"]:
    """Of one of three axes, from the planes along it."""
    blocks = _block_means(image, axis)
    count = len(blocks)
    steps = np.hstack([np.square(np.diff(blocks, axis=side)).reshape(count, -1) for side in (1, 2)])
    repeats = _repeats(blocks, steps)
    is_thin = image.shape[axis] < _MIN_LAYERED_LENGTH or _THIN * image.shape[axis] <= np.median(image.shape)
    if repeats and not is_thin:
        return "space"
    likeness = _edge_likeness(steps)
    changes = np.diff(blocks, axis=0).reshape(count - 1, -1)
    squares = np.square(changes).mean(axis=1)
    # The share of a typical change from one plane to the next that all pixels have in common, as in a spectrum
    common = np.median(changes.mean(axis=1) ** 2 / squares.clip(_TINY))
    jump = squares.mean() / max(steps.mean(), _TINY)
    if not repeats and likeness > _MIN_BANDS_LIKENESS and jump > (1 if common > _MIN_BANDS_COMMON else _JUMP):
        return "bands"
    if likeness > _MAX_SLICES_LIKENESS or common > _MAX_SLICES_COMMON:
        return "unclear"
    return "space" if is_continuous(blocks, 0) else "unclear"


def _axis_of_bands(image: Array, has_bands: bool) -> int | None:
    """The first or the last, or None for a volume. `has_bands` says that it is known not to be one."""
    shape = image.shape
    if shape[-1] <= MAX_PICTURE_CHANNELS:
        return -1
    if shape[0] <= MAX_PICTURE_CHANNELS and _THIN * shape[0] <= min(shape[1:]):
        return 0
    if image.ndim == 3 and min(shape) > MAX_PICTURE_CHANNELS:
        roles = {axis: _role(image, axis) for axis in (0, -1)}
        found = [axis for axis, role in roles.items() if role == "bands"]
        if len(found) == 1:
            return found[0]
        if not has_bands and set(roles.values()) == {"space"}:
            return None
    if not has_bands:
        raise ValueError(
            f"it is not clear whether an image of shape {shape} is a volume or a picture with bands; "
            "pass channel_axis for bands, or a spacing of three numbers for a volume"
        )
    if shape[-1] < min(shape[:-1]):
        return -1
    raise ValueError(f"it is not clear which axis of an image of shape {shape} has the bands; pass channel_axis")


def image_axes(
    image: Array, channel_axis: int | None, mask: ArrayLike | None = None, spacing: ArrayLike | None = None
) -> tuple[int, int | None]:
    """The number of spatial axes, 2 or 3, and the axis of any bands. It refuses an image that leaves them in doubt.

    `image` may be masked. A shape that no reading fits is left for `channels_last` to refuse.
    """
    shape = image.shape
    if channel_axis is not None or len(shape) not in (3, 4) or not image.size:
        return 3 if len(shape) > 3 else 2, channel_axis
    lengths = np.size(spacing) if spacing is not None and np.ndim(spacing) else 0
    if mask is not None:
        readings = {shape[1:]: 0, shape[:-1]: -1}
        if np.shape(mask) == shape and len(shape) == 3 and shape[-1] > MAX_PICTURE_CHANNELS:
            return 3, None
        if np.shape(mask) not in readings:  # Its own check will name the fault.
            return (3, None) if len(shape) == lengths == 3 else (len(shape) - 1, -1)
        if len(readings) == 2:
            return len(shape) - 1, readings[np.shape(mask)]
    if len(shape) == lengths == 3:
        return 3, None
    axis = _axis_of_bands(image, has_bands=len(shape) == 4 or lengths == 2 or mask is not None)
    return len(shape) - (axis is not None), axis
