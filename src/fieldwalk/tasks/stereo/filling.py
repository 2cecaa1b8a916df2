"""Disparities for the pixels that have no believable match.

An unmatched pixel looks along eight rays for matched ones of its own colour. It takes the disparity of one that is
near and alike, and that explains why it has no match: it would be hidden in the other view, or outside it.
"""

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import any_lane, floats, ints, lane_numbers, maximum, minimum, where
from fieldwalk.compute.memory import buffer, load_ints
from fieldwalk.compute.narrow import gather_ints, load_floats, store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.agreement import CLOSE, EXACT
from fieldwalk.tasks.stereo.features import COST, Features, colour_distance, match_cost
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, flat_index, in_bands, new_map

_RAYS = 8
_OPTIONS = _RAYS + 2  # With the background's disparity, and the pixel's own
_RAY_STEPS = (1, 2, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200)
_UNFOUND = 1e3  # The cost of a ray that met nothing


class FillCost(NamedTuple):
    """What an unmatched pixel pays to take a disparity."""

    per_colour: np.float32
    """For each tone between it and the pixel that it copies, up to `colour_cap`."""
    colour_cap: np.float32
    per_row_step: np.float32
    """For each step of a ray along the row, and of any other ray. Floors and roads change from row to row."""
    per_other_step: np.float32
    per_nearness: np.float32
    """For each pixel of disparity above its farthest option, up to `nearness_cap`."""
    nearness_cap: np.float32
    background: np.float32
    """In place of the colour and the steps: for the farther of the nearest matches in the row."""
    own: np.float32
    """Likewise, for its own label."""
    own_if_close: np.float32
    """For its own label, if the other view leads back to within a pixel."""
    unseen: np.float32
    """If it would be hidden, or outside the other view."""
    hiding: np.float32
    """If it would hide a pixel that the other view has matched."""
    per_match: np.float32
    """Otherwise, for each unit of matching cost above `free_match`."""
    free_match: np.float32


FILL = FillCost(
    per_colour=np.float32(0.06),
    colour_cap=np.float32(60),
    per_row_step=np.float32(0.25),
    per_other_step=np.float32(0.6),
    per_nearness=np.float32(0.1),
    nearness_cap=np.float32(20),
    background=np.float32(16),
    own=np.float32(10),
    own_if_close=np.float32(3),
    unseen=np.float32(2),
    hiding=np.float32(20),
    per_match=np.float32(0.3),
    free_match=np.float32(5),
)


class Side(NamedTuple):
    """One view's maps."""

    features: Features
    disparity: Array
    states: Array


def from_behind(disparity: Array, states: Array, width: int, run: Run, max_state: int = CLOSE) -> tuple[Array, Array]:
    """The matched disparities alone; and with each gap in a row given the lesser of those at its two ends.

    What only one camera sees is hidden by something nearer, so it belongs to the farther surface.
    """
    shape = len(disparity), width
    matched, filled = new_map(shape, np.int16, NO_DISPARITY), new_map(shape, np.int16, NO_DISPARITY)
    in_bands(run, shape, _fill_rows, disparity, states, max_state, matched, filled)
    return matched, filled


@kernel
def _fill_rows(
    first: int, stop: int, width: int, disparity: Array, states: Array, max_state: int, matched: Array, filled: Array
) -> None:
    none = np.int16(2**15 - 1)
    for y in range(first, stop):
        values, row_states = disparity[y, PAD:], states[y, PAD:]
        row_matched, row_filled = matched[y, PAD:], filled[y, PAD:]
        nearest = none
        for x in range(width):
            is_matched = row_states[x] <= max_state
            row_matched[x] = values[x] if is_matched else NO_DISPARITY
            nearest = values[x] if is_matched else nearest
            row_filled[x] = nearest
        nearest = none
        for back in range(width):
            at = np.uint64(width - 1 - back)  # Unsigned, so that Numba does not test for a negative index
            nearest = values[at] if row_states[at] <= max_state else nearest
            farther = min(row_filled[at], nearest)
            row_filled[at] = values[at] if farther == none or values[at] == NO_DISPARITY else farther


def fill_unmatched(left: Side, right: Side, width: int, run: Run) -> Array:
    """The left view's int16 map, filled in."""
    shape = len(left.disparity), width
    matched, filled = from_behind(left.disparity, left.states, width, run, EXACT)
    in_bands(run, shape, _fill_from_rays, (COST, FILL), left, right, matched, filled, scratch=2 * _OPTIONS * WIDTH)
    return filled


@inline
def _best_on_ray(
    fill: FillCost, tones: Array, matched: Array, start: Any, way: Any, wanted: Any
) -> tuple[Lanes, Lanes]:
    """The disparity and the cost of the best pixel to copy on a ray from each of sixteen."""
    y, x, width = start
    down, across = way
    own_tones = load_ints(tones, flat_index(tones, y, x))
    per_step = fill.per_other_step if down else fill.per_row_step
    best, lowest = floats(0.0), floats(_UNFOUND)
    step_cost = np.float32(0)
    for distance in _RAY_STEPS:
        row, column = y + down * distance, x + across * distance
        if not (0 <= row < len(tones) and -WIDTH < column < width and any_lane(wanted & (lowest > step_cost))):
            break
        at = flat_index(tones, row, column)
        value = load_floats(matched, at)
        cost = minimum(colour_distance(own_tones, load_ints(tones, at)), fill.colour_cap) * fill.per_colour + step_cost
        better = (cost < lowest) & (value > NO_DISPARITY)
        best, lowest = where(better, value, best), where(better, cost, lowest)
        step_cost += per_step
    return best, lowest


@inline
def _visibility_cost(settings: Any, left: Side, right: Side, y: int, x: int, width: int, value: Lanes) -> Lanes:
    """What the right view says against sixteen left pixels' having a disparity."""
    cost, fill = settings
    at, row = flat_index(left.disparity, y, x), flat_index(left.disparity, y, 0)
    columns = minimum(maximum(lane_numbers() + x - ints(value), -1), width)
    there = floats(gather_ints(right.disparity, row, columns))
    census, tones = gather_ints(right.features.census, row, columns), gather_ints(right.features.tones, row, columns)
    matching = match_cost(cost, load_ints(left.features.census, at), load_ints(left.features.tones, at), census, tones)
    total = maximum(matching - fill.free_match, 0.0) * fill.per_match
    hides = (there < value - 1.0) & (floats(gather_ints(right.states, row, columns)) == EXACT)
    return where((there > value + 1.0) | (census < 0), fill.unseen, where(hides, fill.hiding, total))


@kernel
def _fill_from_rays(
    first: int,
    stop: int,
    width: int,
    settings: Any,
    left: Side,
    right: Side,
    matched: Array,
    filled: Array,
    scratch: Array,
) -> None:
    """Replace the background's disparities in `filled`, where there is a better one."""
    _, fill = settings
    values = buffer(scratch, 0)
    costs = values + _OPTIONS
    for y in range(first, stop):
        for x in range(0, width, WIDTH):
            at = flat_index(filled, y, x)
            background = load_floats(filled, at)
            wanted = (load_floats(matched, at) == NO_DISPARITY) & (background > NO_DISPARITY)
            states = load_floats(left.states, at)
            if not any_lane(wanted & (states > CLOSE)):  # Then any disagreement is only the rounding of a slope.
                store_lanes(filled, at, load_floats(left.disparity, at))
                continue
            for ray in range(_RAYS):
                place = ray + (ray >= _RAYS // 2)  # In a 3 × 3 block, without its centre
                way = place // 3 - 1, place % 3 - 1
                value, costs[ray] = _best_on_ray(fill, left.features.tones, matched, (y, x, width), way, wanted)
                values[ray] = where(costs[ray] < _UNFOUND, value, background)
            own_cost = where(states == CLOSE, fill.own_if_close, fill.own)
            values[_RAYS], costs[_RAYS] = background, floats(fill.background)
            values[_RAYS + 1], costs[_RAYS + 1] = load_floats(left.disparity, at), own_cost

            farthest = background
            for option in range(_OPTIONS):
                farthest = minimum(farthest, values[option])
            best, lowest = background, floats(np.inf)
            for option in range(_OPTIONS):
                value = values[option]
                cost = costs[option] + minimum(value - farthest, fill.nearness_cap) * fill.per_nearness
                if any_lane(wanted & (cost < lowest)):
                    cost += _visibility_cost(settings, left, right, y, x, width, value)
                    better = wanted & (cost < lowest)
                    best, lowest = where(better, value, best), where(better, cost, lowest)
            store_lanes(filled, at, best)
