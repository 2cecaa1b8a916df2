"""What an array is taken for: a picture or a volume, and a photograph or a raster of measurements."""

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.images import MAX_PICTURE_CHANNELS, channels_last, looks_like_opacity, unmasked, valid_pixels


def spatial_axes(
    shape: tuple[int, ...], mask: ArrayLike | None, spacing: ArrayLike | None, channel_axis: int | None
) -> int:
    """2 or 3. Any other shape is left for `channels_last` to refuse."""
    if channel_axis is not None or len(shape) != 3:
        return 3 if len(shape) > 3 else 2
    if mask is not None and np.ndim(mask) == 2:
        return 2
    if spacing is not None and np.ndim(spacing):
        return 3 if np.size(spacing) == 3 else 2
    return 3 if shape[-1] > MAX_PICTURE_CHANNELS else 2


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
    last = bands[..., -1][valid_pixels(image, mask, "image", ndim, channel_axis)]
    return looks_like_opacity(last)
