"""Checking the images that the tasks take, finding their no-data, and converting them to float32 with channels last."""

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_memory, first_index, real_array
from fieldwalk.models.value_range import pixels_with

MAX_PICTURE_CHANNELS = 4
"""Red, green, blue and alpha."""

# The least working memory that any task needs.
_BYTES_PER_PIXEL = 40
_BYTES_PER_VALUE = 16

# Beyond these, float32 would lose a picture's variances, or its detail beside its offset.
_MIN_SPAN = 1e-8
_MAX_SPAN = 1e8
_MIN_RELATIVE_SPAN = 1e-3

_MIN_CLEAR_OR_OPAQUE = 0.8  # The share of an opacity's pixels. The rest are soft edges.


def unmasked(image: ArrayLike, name: str) -> Array:
    """`image` as a real array. A masked array gives the values that it stores, in their own dtype."""
    return real_array(image.data if isinstance(image, np.ma.MaskedArray) else image, name)


def channels_last(array: Array, name: str, ndim: int = 2, channel_axis: int | None = None) -> Array:
    """A view of `array` with `ndim` spatial axes and then one of channels."""
    moved = array
    if channel_axis is not None:
        if not -array.ndim <= channel_axis < array.ndim:
            raise ValueError(f"channel_axis is {channel_axis}, but {name} has shape {array.shape}")
        moved = np.moveaxis(array, channel_axis, -1)
    elif array.ndim == ndim:
        moved = array[..., None]
    if moved.ndim != ndim + 1 or not moved.size:
        raise ValueError(f"{name} must have {ndim} spatial axes, and perhaps one of channels, not shape {array.shape}")
    pixels = moved.size // moved.shape[-1]
    check_memory(_BYTES_PER_PIXEL * pixels + _BYTES_PER_VALUE * moved.size, f"{name} of shape {array.shape}")
    return moved


def valid_pixels(
    image: ArrayLike, mask: ArrayLike | None, name: str, ndim: int = 2, channel_axis: int | None = None
) -> Array:
    """True at the pixels that have data: `mask` is not False there, and no channel is masked or NaN."""
    values = channels_last(unmasked(image, name), name, ndim, channel_axis)
    valid = read_mask(mask, values.shape[:-1], name)
    if isinstance(image, np.ma.MaskedArray) and np.ma.is_masked(image):
        valid &= ~pixels_with(channels_last(np.ma.getmaskarray(image), name, ndim, channel_axis))
    if values.dtype.kind == "f" and np.isnan(values.min()):
        valid &= ~pixels_with(np.isnan(values))
    if not valid.any():
        missing = np.isnan(values)
        if isinstance(image, np.ma.MaskedArray):
            missing |= channels_last(np.ma.getmaskarray(image), name, ndim, channel_axis)
        empty = np.flatnonzero(missing.reshape(valid.size, -1).all(axis=0))
        if 0 < len(empty) < values.shape[-1]:
            raise ValueError(f"{name} has no data in band {empty[0]}, counting from 0; leave that band out")
        raise ValueError(f"{name} has no data: every pixel is masked or NaN")
    return valid


def read_mask(mask: ArrayLike | None, shape: tuple[int, ...], name: str) -> Array:
    """A new bool array, False where the `mask` of the image `name` is 0, NaN or itself masked."""
    if mask is None:
        return np.ones(shape, bool)
    marks = real_array(mask, "mask")
    if marks.shape != shape:
        raise ValueError(f"mask must have the shape of {name} without channels, {shape}, not {marks.shape}")
    return (marks != 0) & ~np.isnan(marks)


def filled(image: Array, valid: Array) -> Array:
    """`image`, with channels last, in which each pixel that is not `valid` has the values of the nearest that is.

    What was stored at those pixels is never read. If there are none, this is `image` itself.
    """
    if valid.all():
        return image
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(~valid, return_distances=False, return_indices=True)
    return image[tuple(nearest)]


def as_channels(
    image: ArrayLike, name: str, ndim: int = 2, channel_axis: int | None = None, valid: Array | None = None
) -> Array:
    """`image` in float32, with `ndim` spatial axes and then one of channels. Integers are divided by `full_scale`.

    Given `valid`, the other pixels are `filled`. Otherwise masked values become NaN.
    """
    if valid is None:
        array = channels_last(real_array(image, name), name, ndim, channel_axis)
    else:
        array = filled(channels_last(unmasked(image, name), name, ndim, channel_axis), valid)
    return np.multiply(array, 1 / full_scale(array), dtype=np.float32, order="C", casting="unsafe")


def as_picture(image: ArrayLike, name: str, channel_axis: int | None, valid: Array | None = None) -> Array:
    """`as_channels` for a 2D picture whose shape nothing else confirms."""
    check_picture_axes(image, name, channel_axis)
    return as_channels(image, name, ndim=2, channel_axis=channel_axis, valid=valid)


def check_picture_axes(image: ArrayLike, name: str, channel_axis: int | None) -> None:
    """Refuse a long last axis unless `channel_axis` names it, since it may be a volume's or a picture's columns."""
    shape = tuple(np.shape(image))
    if channel_axis is None and len(shape) == 3 and shape[-1] > MAX_PICTURE_CHANNELS:
        raise ValueError(f"{name} must be a 2D picture; if an axis of the shape {shape} is channels, pass channel_axis")


def looks_like_opacity(band: Array) -> bool:
    """Whether a band is nearly all 0 or its greatest value, as alpha is and a measurement is not."""
    opaque = band.max(initial=0)
    return bool(opaque > 0 and ((band == 0) | (band == opaque)).mean() >= _MIN_CLEAR_OR_OPAQUE)


def full_scale(image: Array, valid: Array | None = None) -> float:
    """The value that stands for white. Wide integers are taken to hold 8 or 16 bits if they fit.

    Given `valid`, the image has its channels last, and only those pixels count.
    """
    if image.dtype.kind not in "iu":
        return 1.0
    if image.itemsize > 2:
        brightest = image.max() if valid is None else image[valid].max()
        for narrow in (np.uint8, np.uint16):
            if brightest <= np.iinfo(narrow).max:
                return float(np.iinfo(narrow).max)
    return float(np.iinfo(image.dtype).max)


def float32_units(low: float, high: float, white: float) -> tuple[float, float]:
    """An origin and a unit in which values from `low` to `high` survive float32. They are 0 and `white` if those do."""
    span = high - low
    fits = _MIN_SPAN < span / white < _MAX_SPAN and span > _MIN_RELATIVE_SPAN * max(-low, high)
    return (0.0, white) if fits else (low, span or white)


def in_float32(image: Array, origin: float, unit: float) -> Array:
    """(`image` − `origin`) / `unit` as a new array, rounded to float32 only after the origin is removed."""
    with np.errstate(over="ignore", invalid="ignore"):  # No-data and strays may be anything.
        if origin == 0 and (unit == 1 or image.dtype.kind != "f"):
            return np.multiply(image, 1 / unit, dtype=np.float32, order="C", casting="unsafe")
        return ((image - np.float64(origin)) / unit).astype(np.float32, order="C")


def check_finite(image: Array, name: str, valid: Array | None = None) -> None:
    """Refuse an image, with channels last, that has a NaN or an infinity at a `valid` pixel, and name the first."""
    if image.dtype.kind != "f":
        return
    faulty = pixels_with(~np.isfinite(image))
    if valid is not None:
        faulty &= valid
    if faulty.any():
        pixel = first_index(faulty)
        value = image[pixel][~np.isfinite(image[pixel])][0]
        raise ValueError(f"{name} is {value} at pixel {pixel}")
