"""What the pictures and the map say about each disparity, as means over windows that keep to one surface and colour."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import absolute, floats, ints, lane_numbers, maximum, minimum, where
from fieldwalk.compute.memory import load_ints
from fieldwalk.compute.narrow import gather_ints, load_floats, store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.agreement import BLANK_GRADIENT, MIN_CORRELATION
from fieldwalk.tasks.stereo.features import COST, Features, MatchCost, gradient, likeness, match_cost
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, flat_index, in_bands, unpadded

_REACH = 3  # A window has 7 × 7 samples.
_SAMPLES = (2 * _REACH + 1) ** 2
_WIDE_STRIDE = 8
_HALVING_DISTANCE = 20.0  # In tones
_RIVAL_STEP = 2  # In pixels: the nearest disparity that would be wrong. It is also where a surface ends.
# A pixel's margin counts only between these costs, since neighbouring pixels' costs are far from independent.
_MIN_MARGIN = -3.0
_MAX_MARGIN = 8.0
# An anchor is a trusted pixel whose near window has this much evidence for each pixel, and few unmatched ones.
_ANCHOR_EVIDENCE = 0.04
_ANCHOR_UNMATCHED = 0.3
_DIAGONAL = 2**0.5

# The maps of single pixels, and those of a window. A window's first four are the means of the pixels'.
_NEARER, _FARTHER, _EVIDENCE, _UNMATCHED, _ROUGHNESS, _SUPPORT, _ELSEWHERE = range(7)
_PIXEL_MAPS = 4


class Cues(NamedTuple):
    """Float32 arrays of the picture's shape. The near window is 7 pixels wide, and the wide one 49."""

    margin: Array
    """How much more the cheaper of the two rival disparities costs, in the near window."""
    roughness: Array
    """The mean squared distance of that window's disparities from a plane through its centre."""
    elsewhere: Array
    """The share of its like-coloured pixels that are on other surfaces."""
    unmatched: Array
    """The share of the wide window's surface that has no trusted match."""
    wide_margin: Array
    """That window's margin, times the share of it that is on the same surface and of the same colour."""
    wide_roughness: Array
    wide_elsewhere: Array
    distance: Array
    """To the nearest anchor, in pixels."""
    masked: Array
    """Boolean: whether the match falls on the right view's no-data."""


def measure_cues(left: Features, right: Features, trusted: Array, disparity: Array, width: int, run: Run) -> Cues:
    """Of the left view's float32 map."""
    shape = len(disparity), width
    pixels = np.zeros((_PIXEL_MAPS, *disparity.shape), np.float32)
    masked = np.zeros(disparity.shape, np.uint8)
    in_bands(run, shape, _measure_pixels, COST, left, right, trusted, disparity, pixels, masked)
    masked = unpadded(masked, width).view(bool)
    window = np.empty((_ELSEWHERE + 1, *disparity.shape), np.float32)
    means = unpadded(window, width)

    in_bands(run, shape, _pool, left, disparity, pixels, 1, window)
    near = _margin(means), means[_ROUGHNESS].copy(), means[_ELSEWHERE].copy()
    is_anchor = (means[_EVIDENCE] > _ANCHOR_EVIDENCE) & (means[_UNMATCHED] < _ANCHOR_UNMATCHED)
    is_anchor &= unpadded(trusted, width) == 1
    distance = np.where(is_anchor, np.float32(0), np.float32(np.inf))
    _spread_distances(distance)

    in_bands(run, shape, _pool, left, disparity, pixels, _WIDE_STRIDE, window)
    wide = means[_UNMATCHED], _margin(means) * means[_SUPPORT], means[_ROUGHNESS], means[_ELSEWHERE]
    return Cues(*near, *wide, distance, masked)


def _margin(means: Array) -> Array:
    return np.minimum(means[_NEARER], means[_FARTHER]).clip(_MIN_MARGIN, _MAX_MARGIN)


@inline
def _cost_at(cost: MatchCost, left: Features, right: Features, row: int, x: int, columns: Lanes) -> Lanes:
    census, tones = gather_ints(right.census, row, columns), gather_ints(right.tones, row, columns)
    return match_cost(cost, load_ints(left.census, row + x), load_ints(left.tones, row + x), census, tones)


@kernel
def _measure_pixels(
    first: int,
    stop: int,
    width: int,
    cost: MatchCost,
    left: Features,
    right: Features,
    trusted: Array,
    disparity: Array,
    pixels: Array,
    masked: Array,
) -> None:
    for y in range(first, stop):
        row = flat_index(disparity, y, 0)
        for x in range(0, width, WIDTH):
            place = floats(lane_numbers() + x) - load_floats(disparity, row + x)
            # Beyond the picture, a column stays far enough into the padding that its rivals are there too.
            place = minimum(maximum(place, -1 - _RIVAL_STEP), width + _RIVAL_STEP)
            columns = ints(place + (PAD + 0.5)) - PAD
            own = _cost_at(cost, left, right, row, x, columns)
            nearer = _cost_at(cost, left, right, row, x, columns - _RIVAL_STEP)
            farther = _cost_at(cost, left, right, row, x, columns + _RIVAL_STEP)
            store_lanes(pixels[_NEARER], row + x, nearer - own)
            store_lanes(pixels[_FARTHER], row + x, farther - own)

            a, b = gradient(load_ints(left.tones, row + x)), gradient(gather_ints(right.tones, row, columns))
            power = a * a + b * b
            evidence = (a * b * 2.0 - power * MIN_CORRELATION) / (power + BLANK_GRADIENT)
            lacks_data = gather_ints(right.census, row, columns) < 0
            store_lanes(pixels[_EVIDENCE], row + x, where(lacks_data, 0.0, evidence))
            store_lanes(masked, row + x, where(lacks_data & (columns >= 0) & (columns < width), 1.0, 0.0))
            store_lanes(pixels[_UNMATCHED], row + x, 1.0 - load_floats(trusted, row + x))


@kernel
def _pool(
    first: int, stop: int, width: int, view: Features, disparity: Array, pixels: Array, stride: int, window: Array
) -> None:
    """A sample is on the centre's surface if it is near that in disparity, or if it and its opposite are on average."""
    height = len(disparity)
    size = disparity.size
    for y in range(first, stop):
        for x in range(0, width, WIDTH):
            at = flat_index(disparity, y, x)
            own, own_tones = load_floats(disparity, at), load_ints(view.tones, at)
            total = support = floats(1e-9)
            nearer = farther = evidence = unmatched = roughness = floats(0.0)
            for down in range(-_REACH * stride, _REACH * stride + 1, stride):
                if not 0 <= y + down < height:
                    continue
                has_opposite = 0 <= y - down < height
                for across in range(-_REACH * stride, _REACH * stride + 1, stride):
                    other_at = flat_index(disparity, y + down, x + across)
                    value = load_floats(disparity, other_at)
                    opposite = load_floats(disparity, 2 * at - other_at) if has_opposite else own
                    step = minimum(absolute(value - own), absolute(value + opposite - own * 2.0))
                    weight = likeness(own_tones, load_ints(view.tones, other_at), _HALVING_DISTANCE)
                    weight = where(value > NO_DISPARITY, weight, 0.0)
                    total += weight
                    weight = where(step < _RIVAL_STEP, weight, 0.0)
                    support += weight
                    roughness += weight * step * step
                    nearer += weight * load_floats(pixels, _NEARER * size + other_at)
                    farther += weight * load_floats(pixels, _FARTHER * size + other_at)
                    evidence += weight * load_floats(pixels, _EVIDENCE * size + other_at)
                    unmatched += weight * load_floats(pixels, _UNMATCHED * size + other_at)
            for index, weighted in enumerate((nearer, farther, evidence, unmatched, roughness)):
                store_lanes(window, index * size + at, weighted / support)
            store_lanes(window, _SUPPORT * size + at, support * (1 / _SAMPLES))
            store_lanes(window, _ELSEWHERE * size + at, 1.0 - support / total)


@kernel
def _spread_distances(distance: Array) -> None:
    """From 0 at some pixels and infinity at the rest, to the length of the shortest 8-connected path to the former."""
    height, width = distance.shape
    straight, diagonal = np.float32(1), np.float32(_DIAGONAL)
    for way in (1, -1):
        sweep = distance[::way, ::way]
        for y in range(height):
            row, above = sweep[y], sweep[max(y - 1, 0)]
            behind = np.float32(np.inf)
            for x in range(width):
                corners = min(above[max(x - 1, 0)], above[min(x + 1, width - 1)])
                behind = min(min(row[x], above[x] + straight, corners + diagonal), behind + straight)
                row[x] = behind
