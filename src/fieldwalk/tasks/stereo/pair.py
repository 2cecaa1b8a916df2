"""Reading the two images of a pair, and their masks."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.images import channels_last, check_picture_axes, unmasked, valid_pixels
from fieldwalk.tasks.pictures import Picture

_MIN_OPAQUE_SHARE = 0.5  # Of the pixels that a last band must have at its greatest or least value, to be opacity


def read_pair(left: ArrayLike, right: ArrayLike, mask: Any, channel_axis: int | None) -> tuple[Picture, Picture]:
    """Both images without alpha. If they have different numbers of bands, both are made grey."""
    left_mask, right_mask = mask if _is_pair(mask) else (mask, mask)
    left_picture = _read_view(left, left_mask, "left", channel_axis)
    right_picture = _read_view(right, right_mask, "right", channel_axis)
    left_shape = left_picture.valid.shape
    right_shape = right_picture.valid.shape
    if left_shape != right_shape:
        raise ValueError(f"left and right must be the same size, not {left_shape} and {right_shape}")
    if left_picture.values.shape != right_picture.values.shape:
        return _grey(left_picture), _grey(right_picture)
    return left_picture, right_picture


def _is_pair(mask: Any) -> bool:
    """Whether `mask` is one for each view, and not a single mask that has two rows."""
    is_sequence = isinstance(mask, tuple | list) or np.ndim(mask) == 3
    return is_sequence and len(mask) == 2 and all(part is None or np.ndim(part) == 2 for part in mask)


def _read_view(image: ArrayLike, mask: ArrayLike | None, name: str, channel_axis: int | None) -> Picture:
    check_picture_axes(image, name, channel_axis)
    valid = valid_pixels(image, mask, name, channel_axis=channel_axis)
    values = channels_last(unmasked(image, name), name, channel_axis=channel_axis)
    if values.shape[-1] in (2, 4) and _is_opacity(values[..., -1][valid]):
        values = values[..., :-1]
    return Picture.read(values, valid, name)


def _is_opacity(band: Array) -> bool:
    """Whether a band is mostly opaque or clear, unlike one that shows the scene, such as infrared."""
    return bool(((band == band.max()) | (band == band.min())).mean() >= _MIN_OPAQUE_SHARE)


def _grey(picture: Picture) -> Picture:
    return picture._replace(values=picture.values.mean(axis=-1, keepdims=True))
