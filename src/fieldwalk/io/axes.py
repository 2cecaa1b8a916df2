"""Which of a raster's axes are bands, pictures and space, and whether its last band is opacity."""

from dataclasses import replace
from itertools import product

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.raster import BANDS, BATCH, SPATIAL, Raster
from fieldwalk.io.windows import blocks
from fieldwalk.tasks.images import MAX_PICTURE_CHANNELS, looks_like_opacity

_PROBE_PIXELS = 2**14  # A raster that is not in memory is judged from windows of this many pixels,
_PROBES = 64  # about this many of them.
_SUM_TOLERANCE = 0.04


def axis_number(raster: Raster, text: str, option: str) -> int | None:
    """The axis that an option gives by its number or name in the format's own library. "none" is None."""
    if text.lower() == "none":
        return None
    ndim = len(raster.axes)
    numbers = {str(number): number % ndim for number in range(-ndim, ndim)}
    if raster.family == "gdal":  # rasterio has the bands first and tifffile last. No other axis can be meant.
        numbers = dict.fromkeys(("0", "-3", "2", "-1"), ndim - 1) if BANDS in raster.axes else {}
    numbers |= {name: raster.axes.index(axis) for axis, name in raster.names.items()}
    if text not in numbers:
        choices = ", ".join(choice for choice in (*numbers, "none") if not choice.startswith("-"))
        raise ValueError(f"{option} is {text}, but for {raster.source}, {raster.values.shape}, it may be: {choices}")
    return numbers[text]


def stated_axis(raster: Raster, letter: str) -> int | None:
    return raster.axes.index(letter) if letter in raster.axes else None


def states_all_axes(raster: Raster) -> bool:
    return raster.axes.isalpha()


def with_roles(raster: Raster, bands: int | None, batch: int | None = None) -> Raster:
    """A reader's raster with a letter for every axis and the bands last. Axes that are not given are spatial."""
    sizes = dict(zip(raster.axes, raster.values.shape))
    letters = {raster.axes[axis]: role for axis, role in ((batch, BATCH), (bands, BANDS)) if axis is not None}
    # A format with a fixed set of axes pads a picture with some of length 1. Those get small letters, and are dropped.
    for axis in (BANDS, BATCH, *SPATIAL):
        spare = len(sizes.keys() - letters.keys()) > 2
        if sizes.get(axis) == 1 and letters.get(axis) != BANDS and (spare or axis not in SPATIAL):
            letters[axis] = axis.lower()
    spatial = [axis for axis in raster.axes if axis not in letters]
    if not 1 <= len(spatial) <= len(SPATIAL) or not all(sizes.values()):
        raise ValueError(f"{raster.source} must have 1 to 3 spatial axes, none empty, not shape {raster.values.shape}")
    guessed = not (set(spatial) <= set(SPATIAL) or set(spatial) >= {"X", "Y"})
    if guessed:
        letters |= zip(spatial, SPATIAL[-len(spatial) :])
    else:
        letters |= {axis: axis if axis in SPATIAL else "Z" for axis in spatial}

    has_alpha = raster.has_alpha and letters.get(BANDS) == BANDS
    raster = raster.relettered("".join(letters), "".join(letters.values()))
    pixel_axes = "".join(axis for axis in raster.axes if axis in SPATIAL + BATCH)
    is_grey = raster.family in ("gdal", "picture") and sizes[BANDS] == 1  # Their readers always give an axis of bands.
    layout = pixel_axes if is_grey else raster.axes
    raster = replace(raster, layout=layout, axes_guessed=guessed, has_alpha=False).turned(pixel_axes + BANDS)
    return replace(raster, has_alpha=has_alpha and _is_opacity(sampled(raster)))


def as_picture(raster: Raster, channel_axis: str | None = None) -> Raster:
    """`with_roles` for a picture or a volume. A bare array's last axis is its bands if it is short or the fourth."""
    shape = raster.values.shape
    bands = stated_axis(raster, BANDS)
    if channel_axis:
        bands = axis_number(raster, channel_axis, "--channel-axis")
    elif bands is None and not raster.axes[-1:].isalpha():
        bands = -1 if len(shape) > 3 or (len(shape) == 3 and shape[-1] <= MAX_PICTURE_CHANNELS) else None
    return with_roles(raster, bands)


def sampled(raster: Raster) -> Raster:
    """In memory: all of a raster that is there already, or else a row of pixels from all over it."""
    if isinstance(raster.values, np.ndarray):
        return raster
    side = round(_PROBE_PIXELS ** (1 / len(raster.shape)))
    count = round(_PROBES ** (1 / len(raster.shape)))
    starts = [np.linspace(0, max(size - side, 0), min(count, size // side + 1), dtype=int) for size in raster.shape]
    parts = [raster.read(tuple(slice(start, start + side) for start in corner)) for corner in product(*starts)]
    if not any(map(_varies, parts)):  # The raster is mostly empty, so look for the part that is not.
        parts += [next(filter(_varies, map(raster.read, blocks(raster.shape))), parts[0])]
    values = np.concatenate([part.values.reshape(-1, part.values.shape[-1]) for part in parts])
    mask = None if raster.mask is None else np.concatenate([part.mask.reshape(-1, 1) for part in parts])
    return replace(raster, values=values, mask=mask, axes="X" + BANDS)


def _varies(raster: Raster) -> bool:
    values = raster.values[raster.valid]
    return bool((values != values[:1]).any())


def constant_sum(pixels: Array) -> float | None:
    """What the bands of every pixel add up to, if they add up alike, as classes' shares do."""
    sums = pixels.sum(axis=-1, dtype=float)
    if not sums.size or pixels.min() < 0 or not np.ptp(sums) <= _SUM_TOLERANCE * sums.mean():
        return None
    return float(sums.mean())


def _is_opacity(raster: Raster) -> bool:
    """Whether a last band that the file calls alpha is so. TIFF writers call any fourth band alpha, unasked."""
    pixels = raster.values[raster.valid]
    last = pixels[:, -1]
    shares = pixels[pixels.any(axis=-1)]
    total = constant_sum(shares)
    certain = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else np.inf
    if total and total <= (1 + _SUM_TOLERANCE) * certain and constant_sum(shares[:, :-1]) is None:
        return False  # It makes up what the others lack, so it is a class.
    return raster.family == "picture" or looks_like_opacity(last)
