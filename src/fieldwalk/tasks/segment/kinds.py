"""What an array is taken for: a photograph, or a raster of measurements."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.ranges import robust_range
from fieldwalk.tasks.images import channels_last, check_finite, full_scale, looks_like_opacity, unmasked, valid_pixels

_BYTE = 255
_PROBE_LINES = 64
_MIN_NOISELESS = 0.8  # The share of an opacity's pixels. The rest are edges.
_SMOOTHER = 0.1  # A band has no noise to speak of if it has this share of the colours'.
# Of white: what the greatest value of a soft alpha reaches, and that of one with a texture. Reflectance stays lower.
_FAINTEST = 0.25
_NEARLY_OPAQUE = 0.9


def _is_noiseless(bands: Array, valid: Array) -> bool:
    """Whether the last band is flat or smooth nearly everywhere, by its second differences along some lines."""
    bends = []
    for axis in (0, 1):
        stride = valid.shape[axis] // _PROBE_LINES + 1
        lines = bands.swapaxes(0, axis)[::stride].astype(float)
        lines[~valid.swapaxes(0, axis)[::stride]] = np.nan
        bends.append(abs(np.diff(lines, 2, axis=1)).reshape(-1, bands.shape[-1]))
    known = np.concatenate(bends)
    known = known[np.isfinite(known).all(axis=1)]
    if not len(known):
        return False
    levels = np.unique(bands[..., -1][valid]).astype(float)
    rounding = 1.5 * np.diff(levels).min(initial=levels[-1])  # It bends a straight line by up to one level.
    return bool((known[:, -1] <= rounding + _SMOOTHER * np.median(known[:, :-1])).mean() >= _MIN_NOISELESS)


def has_alpha(bands: Array, valid: Array) -> bool:
    """Whether the last of a picture's two or four bands is opacity: drawn, and so without a measurement's noise.

    It warns of a band that could be either.
    """
    if looks_like_opacity(bands[..., -1][valid]):
        return True
    check_finite(bands, "image", valid)
    low, high = robust_range(np.ascontiguousarray(bands[..., -1]), valid)
    white = full_scale(bands, valid)
    if bands.dtype.kind == "f" and _BYTE / 2 < bands[valid].max() <= _BYTE:  # Bytes that were made floats
        white = _BYTE
    if low < 0 or not _FAINTEST * white <= high <= white:
        return False
    if _is_noiseless(bands, valid):
        return True
    if high >= _NEARLY_OPAQUE * white:
        warnings.warn(
            f"the last of the image's {bands.shape[-1]} bands has noise or texture, so it is taken for a measurement; "
            'pass kind="photograph" if it is alpha, or kind="raster" if not',
            stacklevel=4,
        )
    return False


def is_photograph(
    image: Array, mask: ArrayLike | None, ndim: int, spacing: ArrayLike | None, channel_axis: int | None, kind: str
) -> bool:
    """Whether `kind` means a photograph, for this image."""
    if kind not in ("auto", "photograph", "raster"):
        raise ValueError(f'kind must be "auto", "photograph" or "raster", not {kind!r}')
    if kind == "photograph" and spacing is not None:
        raise ValueError('spacing is for a raster, but kind is "photograph"')
    if kind != "auto":
        return kind == "photograph"
    if ndim == 3 or spacing is not None:
        return False
    bands = channels_last(unmasked(image, "image"), "image", ndim, channel_axis)
    if bands.shape[-1] not in (2, 4):
        return bands.shape[-1] in (1, 3)
    return has_alpha(bands, valid_pixels(image, mask, "image", ndim, channel_axis))
