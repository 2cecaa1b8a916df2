"""What is compared at each pixel, in two words, and the cost of a match.

cost = Hamming distance of census codes (Zabih and Woodfill, 1994) + capped differences of gradient and of colour.
"""

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Ints, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.functions import exp2
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import absolute, floats, ints, maximum, minimum, where
from fieldwalk.compute.memory import load_ints
from fieldwalk.compute.narrow import byte_distance, count_bits, load_floats, store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.exposure import MID_TONE, Curves
from fieldwalk.tasks.stereo.layout import PAD, clamp, flat_index, in_bands, new_map, padded_width
from fieldwalk.tasks.stereo.pyramid import View

NO_DATA = -(2**31)
"""The census code of padding, and of a pixel with no data. No other is negative."""

# The census window is narrow because a pixel's neighbours along the row are those that an occlusion changes.
_CENSUS_ROWS = 5
_CENSUS_COLUMNS = 3
_SATURATION = 1.5  # Differences of hue count this much more than those of brightness, which shading changes.
_GRADIENT_GAIN = 2.0  # On the difference between a pixel's two neighbours
_COLOUR_BYTES = 0x00FFFFFF
_EACH_COLOUR = 0x00010101
_GRADIENT_SHIFT = 24


class MatchCost(NamedTuple):
    """A differing bit of the census costs 1. Colours and gradients are in tones."""

    colour_cap: np.int32
    per_colour: np.float32
    gradient_cap: np.float32
    per_gradient: np.float32
    no_data: np.float32
    """Of a match beyond the other image's data: worse than a good one, and better than a bad one."""


COST = MatchCost(
    colour_cap=np.int32(18),
    per_colour=np.float32(0.11),
    gradient_cap=np.float32(5),
    per_gradient=np.float32(2),
    no_data=np.float32(22),
)


class Features(NamedTuple):
    """Two int32 maps of one view."""

    census: Array
    """A bit for each neighbour that is darker."""
    tones: Array
    """Four bytes: three colours, and the gradient of their mean along the row."""


@inline
def colour_distance(tones: Ints, other_tones: Ints) -> Lanes:
    """The sum of the three colours' differences."""
    return floats(byte_distance(tones, other_tones, _COLOUR_BYTES))


@inline
def likeness(tones: Ints, other_tones: Ints, halving_distance: Any) -> Lanes:
    """1 for equal colours, and half as much for each `halving_distance` between them."""
    return exp2(colour_distance(tones, other_tones) * (np.float32(-1) / np.float32(halving_distance)))


@inline
def brightness(tones: Ints) -> Lanes:
    return colour_distance(tones, ints(0)) * (1 / 3)


@inline
def gradient(tones: Ints) -> Lanes:
    return floats((tones >> _GRADIENT_SHIFT) - MID_TONE)


@inline
def match_cost(cost: MatchCost, census: Ints, tones: Ints, other_census: Ints, other_tones: Ints) -> Lanes:
    colours = floats(byte_distance(tones, other_tones, cost.colour_cap * _EACH_COLOUR))
    gradients = minimum(
        absolute(floats((tones >> _GRADIENT_SHIFT) - (other_tones >> _GRADIENT_SHIFT))), cost.gradient_cap
    )
    total = floats(count_bits(census ^ other_census)) + colours * cost.per_colour + gradients * cost.per_gradient
    return where((census | other_census) < 0, cost.no_data, total)


def features_of(view: View, curves: Curves, run: Run) -> Features:
    shape = view.valid.shape
    features = Features(new_map(shape, np.int32, NO_DATA), new_map(shape, np.int32, 0))
    scratch = (_CENSUS_ROWS + 3) * padded_width(shape[1])
    in_bands(run, shape, _describe, view, curves, np.float32(_SATURATION), features, scratch=scratch)
    return features


@inline
def _byte(tone: Lanes) -> Ints:
    return ints(minimum(maximum(tone + 0.5, 0.0), 255.0))


@inline
def _tone_row(view: View, curves: Curves, y: int, planes: Array, length: int) -> None:
    """Fill a padded row of `planes` with the tones of each channel. The edge pixels are repeated."""
    _, width, channels = view.colours.shape
    for channel in range(channels):
        plane = planes[channel * length + PAD - WIDTH : (channel + 1) * length]
        values = view.colours[y, :, channel]
        inner = plane[WIDTH:]
        for x in range(width):
            inner[x] = values[x]
        plane[:WIDTH] = values[0]
        inner[width:] = values[width - 1]
        for start in range(0, len(plane), WIDTH):
            value = load_floats(plane, start)
            below = maximum(value - curves.knots[channel, 0], curves.lengths[channel, 0])
            tone = minimum(below, 0.0) * curves.slopes[channel, 0] + curves.starts[channel]
            for piece in range(1, curves.knots.shape[1]):
                part = minimum(maximum(value - curves.knots[channel, piece], 0.0), curves.lengths[channel, piece])
                tone += part * curves.slopes[channel, piece]
            store_lanes(plane, start, tone)


@kernel
def _describe(
    first: int, stop: int, width: int, view: View, curves: Curves, saturation: float, features: Features, scratch: Array
) -> None:
    """`scratch` has a ring of the last few rows in grey, and then one row of each channel."""
    height, length = features.census.shape
    plane_step = length if view.colours.shape[2] > 1 else 0
    planes = scratch[_CENSUS_ROWS * length :]
    reach = _CENSUS_ROWS // 2
    for row in range(first - reach, stop + reach):
        _tone_row(view, curves, clamp(row, 0, height - 1), planes, length)
        for x in range(-WIDTH, width + 1, WIDTH):
            red = load_floats(planes, PAD + x)
            green = load_floats(planes, PAD + x + plane_step)
            blue = load_floats(planes, PAD + x + 2 * plane_step)
            grey = (red + green + blue) * (1 / 3)
            store_lanes(scratch, (row % _CENSUS_ROWS) * length + PAD + x, grey)
            if first <= row < stop and 0 <= x < width:
                word = _byte(grey + (red - grey) * saturation) | (_byte(grey + (green - grey) * saturation) << 8)
                word |= _byte(grey + (blue - grey) * saturation) << 16
                store_lanes(features.tones, flat_index(features.tones, row, x), word)

        y = row - reach
        if y < first:
            continue
        middle = (y % _CENSUS_ROWS) * length + PAD
        for x in range(0, width, WIDTH):
            centre = load_floats(scratch, middle + x)
            code = ints(0)
            for down in range(-reach, reach + 1):
                start = ((y + down) % _CENSUS_ROWS) * length + PAD + x
                for across in range(-(_CENSUS_COLUMNS // 2), _CENSUS_COLUMNS // 2 + 1):
                    code = where(load_floats(scratch, start + across) < centre, code + code + 1, code + code)
            slope = load_floats(scratch, middle + x + 1) - load_floats(scratch, middle + x - 1)
            at = flat_index(features.census, y, x)
            store_lanes(features.census, at, code)
            slope_byte = _byte(slope * _GRADIENT_GAIN + MID_TONE) << _GRADIENT_SHIFT
            store_lanes(features.tones, at, load_ints(features.tones, at) | slope_byte)
        codes, valid = features.census[y, PAD:], view.valid[y]
        for x in range(width):
            codes[x] = codes[x] if valid[x] else NO_DATA
        codes[width:] = NO_DATA
