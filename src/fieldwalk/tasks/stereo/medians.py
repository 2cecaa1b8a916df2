"""Two medians of a map of whole disparities: one moves jumps onto the picture's edges, and one removes lone pixels."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import any_lane, floats, ints, maximum, minimum, where
from fieldwalk.compute.memory import buffer, load_ints
from fieldwalk.compute.narrow import load_floats, store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.agreement import EXACT
from fieldwalk.tasks.stereo.features import likeness
from fieldwalk.tasks.stereo.filling import Side
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, clamp, flat_index, in_bands, new_map

# The weighted median looks at every second pixel, so that 49 of them span a window of 13 × 13.
_MEDIAN_REACH = 3
_MEDIAN_STRIDE = 2
_JUMP = 2  # In pixels. The median is taken where disparities differ by more, within `_MEDIAN_STRIDE` of a pixel.
_MEDIAN_SAMPLES = (2 * _MEDIAN_REACH + 1) ** 2


class Median(NamedTuple):
    halving_distance: np.float32
    """Of a sample's weight, in tones."""
    matched_weight: np.float32
    """Of the pixel's own disparity, if it is matched."""
    filled_weight: np.float32


MEDIAN = Median(halving_distance=np.float32(11), matched_weight=np.float32(1.5), filled_weight=np.float32(0.02))


def filter_by_medians(disparity: Array, left: Side, width: int, run: Run) -> None:
    """Filter the left view's int16 map in place."""
    shape = len(disparity), width
    between = new_map(shape, np.int16, NO_DISPARITY)
    in_bands(run, shape, _weighted_medians, left, disparity, MEDIAN, between, scratch=2 * _MEDIAN_SAMPLES * WIDTH)
    in_bands(run, shape, _plain_medians, between, disparity)


@kernel
def _weighted_medians(
    first: int, stop: int, width: int, left: Side, disparity: Array, settings: Median, medians: Array, scratch: Array
) -> None:
    """Near a jump, give each pixel the median of the disparities round it, weighted by their likeness in colour."""
    view = left.features
    height = len(disparity)
    values = buffer(scratch, 0)
    weights = values + _MEDIAN_SAMPLES
    span = _MEDIAN_REACH * _MEDIAN_STRIDE
    for y in range(first, stop):
        for x in range(0, width, WIDTH):
            at = flat_index(disparity, y, x)
            own = load_floats(disparity, at)
            low = high = own
            for down in range(-_MEDIAN_STRIDE, _MEDIAN_STRIDE + 1, _MEDIAN_STRIDE):
                for across in range(-_MEDIAN_STRIDE, _MEDIAN_STRIDE + 1, _MEDIAN_STRIDE):
                    value = load_floats(disparity, flat_index(disparity, clamp(y + down, 0, height - 1), x + across))
                    low, high = minimum(low, where(value > NO_DISPARITY, value, own)), maximum(high, value)
            near_jump = (high - low > _JUMP) & (own > NO_DISPARITY)
            if not any_lane(near_jump):
                store_lanes(medians, at, own)
                continue

            own_tones = load_ints(view.tones, at)
            half_weight = floats(0.0)
            count = 0
            for row in range(y - span, y + span + 1, _MEDIAN_STRIDE):
                for across in range(-span, span + 1 if 0 <= row < height else -span, _MEDIAN_STRIDE):
                    other_at = flat_index(disparity, row, x + across)
                    value = load_floats(disparity, other_at)
                    weight = likeness(own_tones, load_ints(view.tones, other_at), settings.halving_distance)
                    if other_at == at:
                        weight = where(
                            load_floats(left.states, at) == EXACT, settings.matched_weight, settings.filled_weight
                        )
                    values[count] = where(value > NO_DISPARITY, value, own)
                    weights[count] = where(value > NO_DISPARITY, weight, 0.0)
                    low, high = minimum(low, values[count]), maximum(high, values[count])
                    half_weight += weights[count] * 0.5
                    count += 1
            while any_lane(near_jump & (low < high)):  # Bisect for the least value with half of the weight up to it.
                middle = low + floats(ints((high - low) * 0.5))
                weight = floats(0.0)
                for sample in range(count):
                    weight += where(values[sample] <= middle, weights[sample], 0.0)
                is_enough = weight >= half_weight
                low, high = where(is_enough, low, middle + 1.0), where(is_enough, middle, high)
            store_lanes(medians, at, where(near_jump, high, own))


@inline
def _middle(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@inline
def _sorted_row(disparity: Array, at: int, stand_in: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Of the three pixels round `at`. No-data is replaced by the middle one, or failing that by `stand_in`."""
    a, b, c = load_floats(disparity, at - 1), load_floats(disparity, at), load_floats(disparity, at + 1)
    b = where(b > NO_DISPARITY, b, stand_in)
    a, c = where(a > NO_DISPARITY, a, b), where(c > NO_DISPARITY, c, b)
    return minimum(minimum(a, b), c), _middle(a, b, c), maximum(maximum(a, b), c)


@kernel
def _plain_medians(first: int, stop: int, width: int, disparity: Array, medians: Array) -> None:
    """The median of 3 × 3 is the middle of three: the rows' greatest least, middle middle, and least greatest."""
    height = len(disparity)
    for y in range(first, stop):
        for x in range(0, width, WIDTH):
            at = flat_index(disparity, y, x)
            own = load_floats(disparity, at)
            above = _sorted_row(disparity, flat_index(disparity, max(y - 1, 0), x), own)
            here = _sorted_row(disparity, at, own)
            below = _sorted_row(disparity, flat_index(disparity, min(y + 1, height - 1), x), own)
            low = maximum(maximum(above[0], here[0]), below[0])
            high = minimum(minimum(above[2], here[2]), below[2])
            median = _middle(low, _middle(above[1], here[1], below[1]), high)
            store_lanes(medians, at, where(own > NO_DISPARITY, median, own))
