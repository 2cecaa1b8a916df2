"""Any grey or colour picture as RGB from 0 to 1, and back."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.ranges import robust_range, stray_pixels
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.tasks.frame import Frame
from fieldwalk.tasks.images import (
    MAX_PICTURE_CHANNELS,
    channels_last,
    check_finite,
    check_picture_axes,
    filled,
    float32_units,
    full_scale,
    in_float32,
    unmasked,
    valid_pixels,
)
from fieldwalk.tasks.pace import within

# A picture is rescaled if it uses less than this share of the range from 0 to 1, or overshoots by more than that.
_MIN_RANGE_USED = 0.5
_MAX_OVERSHOOT = 0.25
# The narrowest range that is stretched to the whole, so that rounding errors do not become edges: in grey levels
# for integers, and in rounding steps of the dtype for floats.
_MIN_INTEGER_SPAN = 64
_MIN_FLOAT_SPAN = 256
_MAX_ROUNDING_SPAN = 1e-3  # Of the largest magnitude. That many steps of float16 would be much of a picture.


class Units(NamedTuple):
    """How the caller's picture holds its values: as `offset` + `span` times a value from 0 to 1.

    A raster has one of each for each band.
    """

    dtype: np.dtype
    grey: bool
    offset: float | Array
    span: float | Array

    def restored(self, rgb: Array) -> Array:
        """RGB, or a raster's bands, in the caller's dtype and range, without the last axis if the picture was grey."""
        colours = rgb.mean(axis=-1) if self.grey else rgb
        values = colours.astype(float) * self.span + self.offset
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            return np.rint(values).clip(limits.min, limits.max).astype(self.dtype)
        if self.dtype.kind == "b":
            return values > 0.5
        return values.astype(self.dtype)

    @property
    def no_data(self) -> float:
        """What stands for no data in the caller's dtype."""
        return np.nan if self.dtype.kind == "f" else 0


class Photograph(NamedTuple):
    """A picture as the models see it: `rgb` from 0 to 1 over the window of `frame`, with its no-data filled in.

    Stray pixels are filled in too. They are outside `coverage`, so they take no part, but valid in `frame`.
    """

    rgb: Array
    coverage: Coverage
    units: Units
    frame: Frame

    @property
    def reduction(self) -> float:
        """How many times smaller than the window it is. That is 1 unless time was short."""
        return max(self.frame.shape) / max(self.rgb.shape[:2])


def as_photograph(
    image: ArrayLike, mask: ArrayLike | None, channel_axis: int | None, *, crop: bool, max_pixels: float
) -> Photograph:
    """A picture with one to four channels as float32 RGB. With `crop`, a margin of no-data is cut off.

    One that uses less than half of its range, or more than all of it, is rescaled. Transparent parts are shown against
    black or white, whichever is further from the rest. One with more than `max_pixels` is reduced.
    """
    check_picture_axes(image, "image", channel_axis)
    given = channels_last(unmasked(image, "image"), "image", channel_axis=channel_axis)
    if given.shape[-1] > MAX_PICTURE_CHANNELS:
        raise ValueError(f"image must be grey or RGB, perhaps with alpha, but it has {given.shape[-1]} channels")
    valid = valid_pixels(image, mask, "image", channel_axis=channel_axis)
    frame = Frame.cropped(valid) if crop else Frame.whole(valid)
    values, has_data = within(max_pixels, given[frame.window], valid[frame.window])
    if given.dtype.kind == "f" and not np.isfinite(values).all():
        check_finite(given, "image", valid)
        values = np.nan_to_num(values)  # A block's sum of fillers may have overflowed.
    low, high, strays = _range_and_strays(values, has_data)
    coverage = Coverage(has_data & ~strays)
    colours, alpha = _split_alpha(filled(values, coverage.valid))

    white = full_scale(given, valid)
    black, span = _stretch(low, high, given.dtype, white)
    origin, unit = float32_units(low, high, white)
    if high == low:
        unit = span  # Nothing else sets the scale.
    colours = in_float32(colours, origin, unit)
    with np.errstate(over="ignore"):  # A transparent pixel's value is clipped, however far it is.
        colours -= np.float32((black - origin) / unit)
        colours /= np.float32(span / unit)
    colours.clip(0, 1, out=colours)
    if alpha is not None and alpha.min() < alpha.max():
        colours = _on_contrasting_background(colours, alpha, coverage)

    grey = colours.shape[-1] == 1
    rgb = colours.repeat(3, axis=-1) if grey else np.ascontiguousarray(colours)
    units = Units(dtype=given.dtype, grey=grey, offset=black, span=span)
    return Photograph(rgb, coverage, units, frame)


def _range_and_strays(picture: Array, has_data: Array) -> tuple[float, float, Array]:
    """The least and the greatest of the colours that are not transparent, and the pixels that are stray beside them."""
    colours, alpha = _split_alpha(picture)
    visible = has_data if alpha is None else has_data & (alpha[..., 0] != 0)
    if not visible.any():
        visible = has_data
    low, high = robust_range(colours, visible)
    return low, high, stray_pixels(colours, visible, (low, high))


def time_limit_consequence(photograph: Photograph, run: Run) -> str:
    """What a time limit does to an answer. If the picture had to be reduced, the run now counts as cut short."""
    if photograph.reduction == 1:
        return "its answer is rougher than usual"
    run.give_up()
    return f"its answer is {photograph.reduction:.0f} times coarser than usual"


def _split_alpha(picture: Array) -> tuple[Array, Array | None]:
    if picture.shape[-1] in (2, 4):
        return picture[..., :-1], picture[..., -1:]
    return picture, None


def _stretch(low: float, high: float, dtype: np.dtype, white: float) -> tuple[float, float]:
    """The start and the length of the range that is to become 0 to 1, for colours from `low` to `high`."""
    if dtype.kind == "f":
        relative_span = min(_MIN_FLOAT_SPAN * float(np.finfo(dtype).eps), _MAX_ROUNDING_SPAN)
        min_span = relative_span * max(abs(high), abs(low))
    else:
        min_span = 0 if dtype.kind == "b" else _MIN_INTEGER_SPAN
    span = max(high - low, min_span) or white
    overshoots = low / white < -_MAX_OVERSHOOT or high / white > 1 + _MAX_OVERSHOOT
    if overshoots or span / white < _MIN_RANGE_USED:
        return low - (span - (high - low)) / 2, span
    return 0.0, white


def _on_contrasting_background(colours: Array, alpha: Array, coverage: Coverage) -> Array:
    opaque = robust_range(alpha, coverage.valid)[1] or float(alpha.max())
    opacity = in_float32(alpha, 0, opaque).clip(0, 1)
    foreground = colours * opacity
    is_dark = coverage.listed(foreground).mean() < coverage.listed(opacity).mean() / 2
    background = 1.0 if is_dark else 0.0
    return foreground + (1 - opacity) * background
