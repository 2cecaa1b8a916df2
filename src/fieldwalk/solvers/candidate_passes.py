"""The kernels of TRW-S on a `CandidateGrid`.

TRW-S visits sites in raster order, and a site needs only the messages from above it and from its left. So sixteen rows
advance together, one in each lane and each a column behind the row above, and the result is that of the raster order.
Such rows are a *band*. Site (y, x) is in band y // 16 and lane y % 16, at step x + y % 16 + 1. A band's first and last
steps, and the lanes that fall outside the grid, are padding with no costs and no edges.

Each site stores the last message that it sent along its row, and the last that it sent along its column. A pass
overwrites them only after their receivers have read them, so one message for each edge is enough.
"""

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.compute.lanes import absolute, floats, lane_sum, minimum, where
from fieldwalk.compute.memory import buffer
from fieldwalk.compute.narrow import copy_transposed, from_next_lane, from_previous_lane, load_floats, store_lanes
from fieldwalk.compute.workers import await_tasks, first_task, next_task

STEPS_PER_TASK = 96
SCRATCH_VECTORS = 5
"""For each candidate, in a worker's workspace."""

_LAST_LANE = WIDTH - 1
_ALONG_COLUMN, _ALONG_ROW = range(2)


class Bands(NamedTuple):
    """A model and its messages, laid out for the passes. The first two axes of each array are bands and steps."""

    values: Array
    """(..., candidates, lanes), with an even number of candidates."""
    costs: Array
    row_messages: Array
    column_messages: Array
    weights: Array
    """(..., 2, lanes): of the edge to the next row, and of that to the next column."""
    labels: Array
    """(..., 1, lanes)"""
    chosen: Array
    """(..., 1, lanes): the labels' values."""


class LinearDistance(NamedTuple):
    cap: np.float32


class SquaredDistance(NamedTuple):
    cap: np.float32


class Inequality(NamedTuple):
    cap: np.float32


@generic
def _distance(kind: Any, difference: Lanes) -> Lanes:
    """The pairwise cost of a difference between values, before its cap and weight."""
    return absolute(difference)


@_distance.register(SquaredDistance)
def _squared_distance(kind: Any, difference: Lanes) -> Lanes:
    return difference * difference


@_distance.register(Inequality)
def _inequality(kind: Any, difference: Lanes) -> Lanes:
    return where(difference == 0.0, 0.0, 1.0)


@inline
def _pack_plane(plane: Array, band: int, packed: Array, k: int) -> None:
    """Copy a band of a 2D array to entry `k` of `packed`: in blocks where it can, and otherwise site by site."""
    height, width = plane.shape
    _, n_steps, entries, _ = packed.shape
    top = band * WIDTH
    lanes = min(height - top, WIDTH)
    # Site (top + lane, x) is on the diagonal x + lane. Between these two diagonals, every lane has a site.
    first = stop = _LAST_LANE
    if lanes == WIDTH and plane.strides[1] == plane.itemsize:
        stop += max(width - _LAST_LANE, 0) // WIDTH * WIDTH
    for diagonal in range(first, stop, WIDTH):
        start = ((band * n_steps + diagonal + 1) * entries + k) * WIDTH
        copy_transposed(plane, top, diagonal, -1, packed, start, entries * WIDTH)
    for lane in range(lanes):
        row, sites = plane[top + lane], packed[band, lane + 1 :, k, lane]
        for x in range(min(first - lane, width)):
            sites[x] = row[x]
        for x in range(stop - lane, width):
            sites[x] = row[x]


@kernel
def pack_bands(bands: Bands, first: int, stop: int, values: Array, costs: Array, down: Array, across: Array) -> None:
    """Copy some bands' sites and weights. The arrays may have any strides, but contiguous rows are quickest."""
    count = values.shape[2]
    for band in range(first, stop):
        for k in range(bands.values.shape[2]):
            source = min(k, count - 1)  # An odd count is made even by repeating the last candidate.
            _pack_plane(values[:, :, source], band, bands.values, k)
            _pack_plane(costs[:, :, source], band, bands.costs, k)
        _pack_plane(down, band, bands.weights, _ALONG_COLUMN)
        _pack_plane(across, band, bands.weights, _ALONG_ROW)


@kernel
def unpack(packed: Array, grid: Array) -> None:
    """Copy `Bands.labels` or `Bands.chosen` to an array of the grid's shape."""
    height, width = grid.shape
    for y in range(height):
        lane = y % WIDTH
        row = packed[y // WIDTH, lane + 1 :, 0, lane]
        for x in range(width):
            grid[y, x] = row[x]


@inline
def _own(array: Array, place: int, k: int) -> Lanes:
    """Entry `k` of the sites at `place`, which counts the steps of all bands."""
    return load_floats(array, (place * array.shape[2] + k) * WIDTH)


@inline
def _above(array: Array, place: int, outer_place: int, k: int) -> Lanes:
    """Entry `k` of the sites above those at `place`. That of the first lane is at `outer_place`, in another band."""
    outer = array.flat[(outer_place * array.shape[2] + k) * WIDTH + _LAST_LANE]
    return from_previous_lane(_own(array, place - 1, k), outer)


@inline
def _below(array: Array, place: int, outer_place: int, k: int) -> Lanes:
    outer = array.flat[(outer_place * array.shape[2] + k) * WIDTH]
    return from_next_lane(_own(array, place + 1, k), outer)


@inline
def _send(
    bands: Bands, kind: Any, place: int, scratch: Buffer, row_weight: Lanes, column_weight: Lanes, lowest: Any
) -> None:
    """Store both messages of the sites at `place`: m(j) = minᵢ h(i) + weight · min(distance(i, j), cap) − min h.

    For each candidate, `scratch` has its value, h along the row and along the column, and the two receivers' values.
    """
    count = bands.values.shape[2]
    row_lowest, column_lowest = lowest
    row_ceiling = row_lowest + row_weight * kind.cap
    column_ceiling = column_lowest + column_weight * kind.cap
    for j in range(0, count, 2):  # Two at a time, so that four independent minima are under way.
        receivers = scratch + j * SCRATCH_VECTORS
        row_first, column_first = receivers[3], receivers[4]
        row_second, column_second = receivers[SCRATCH_VECTORS + 3], receivers[SCRATCH_VECTORS + 4]
        to_row_first = to_row_second = row_ceiling
        to_column_first = to_column_second = column_ceiling
        for i in range(count):
            sender = scratch + i * SCRATCH_VECTORS
            value, along_row, along_column = sender[0], sender[1], sender[2]
            to_row_first = minimum(to_row_first, along_row + row_weight * _distance(kind, value - row_first))
            to_row_second = minimum(to_row_second, along_row + row_weight * _distance(kind, value - row_second))
            to_column_first = minimum(
                to_column_first, along_column + column_weight * _distance(kind, value - column_first)
            )
            to_column_second = minimum(
                to_column_second, along_column + column_weight * _distance(kind, value - column_second)
            )
        start = (place * count + j) * WIDTH
        store_lanes(bands.row_messages, start, to_row_first - row_lowest)
        store_lanes(bands.row_messages, start + WIDTH, to_row_second - row_lowest)
        store_lanes(bands.column_messages, start, to_column_first - column_lowest)
        store_lanes(bands.column_messages, start + WIDTH, to_column_second - column_lowest)


@inline
def _visit(
    bands: Bands, kind: Any, band: int, step: int, forward: bool, decode: bool, scales: Any, scratch: Buffer
) -> float:
    """Update the messages of sixteen sites, and return what they add to the lower bound."""
    n_bands, n_steps, count, _ = bands.values.shape
    cost_scale, weight_scale, share = scales
    place = band * n_steps + step
    # Place 0 is padding, and stands for the neighbours that do not exist.
    upper = place - n_steps + _LAST_LANE if band > 0 and step + _LAST_LANE < n_steps else 0
    lower = place + n_steps - _LAST_LANE if band + 1 < n_bands and step >= _LAST_LANE else 0
    ahead = 1 if forward else -1

    left_weight = _own(bands.weights, place - 1, _ALONG_ROW) * weight_scale
    right_weight = _own(bands.weights, place, _ALONG_ROW) * weight_scale
    up_weight = _above(bands.weights, place, upper, _ALONG_COLUMN) * weight_scale
    down_weight = _own(bands.weights, place, _ALONG_COLUMN) * weight_scale
    row_weight, row_weight_behind = (right_weight, left_weight) if forward else (left_weight, right_weight)
    column_weight, column_weight_behind = (down_weight, up_weight) if forward else (up_weight, down_weight)
    row_choice = _own(bands.chosen, place - ahead, 0)
    column_choice = _above(bands.chosen, place, upper, 0) if forward else _below(bands.chosen, place, lower, 0)

    row_lowest = column_lowest = best_score = floats(np.inf)
    best_label = best_value = floats(0.0)
    for k in range(count):
        from_above = _above(bands.column_messages, place, upper, k)
        from_below = _below(bands.column_messages, place, lower, k)
        column_ahead, column_behind = (from_below, from_above) if forward else (from_above, from_below)
        row_ahead = _own(bands.row_messages, place + ahead, k)
        row_behind = _own(bands.row_messages, place - ahead, k)
        value = _own(bands.values, place, k)
        cost_ahead = _own(bands.costs, place, k) * cost_scale + (row_ahead + column_ahead)
        shared_belief = (cost_ahead + (row_behind + column_behind)) * share

        slot = scratch + k * SCRATCH_VECTORS
        slot[0] = value
        slot[1] = shared_belief - row_ahead
        slot[2] = shared_belief - column_ahead
        slot[3] = _own(bands.values, place + ahead, k)
        slot[4] = _below(bands.values, place, lower, k) if forward else _above(bands.values, place, upper, k)
        row_lowest = minimum(row_lowest, slot[1])
        column_lowest = minimum(column_lowest, slot[2])

        if decode:  # The sites behind have their labels, and those ahead speak through their messages.
            score = cost_ahead + row_weight_behind * minimum(_distance(kind, value - row_choice), kind.cap)
            score += column_weight_behind * minimum(_distance(kind, value - column_choice), kind.cap)
            better = score < best_score
            best_score = where(better, score, best_score)
            best_label = where(better, floats(k), best_label)
            best_value = where(better, value, best_value)
    if decode:
        store_lanes(bands.labels, place * WIDTH, best_label)
        store_lanes(bands.chosen, place * WIDTH, best_value)
    _send(bands, kind, place, scratch, row_weight, column_weight, (row_lowest, column_lowest))
    return lane_sum(row_lowest + column_lowest)


@kernel
def run_pass(
    task_counters: Array,
    worker: int,
    bands: Bands,
    kind: Any,
    forward: bool,
    decode: bool,
    scales: Any,
    workspaces: Array,
    bounds: Array,
) -> None:
    """One pass. `scales` has the factors for costs and for weights, and the share of a belief in each message.

    A task is the part of a band that lies on a run of the grid's diagonals. It follows the tasks above it and before
    it, so those on one anti-diagonal of (band, run) form a phase. Each writes its part of the bound to `bounds`.
    """
    n_bands, n_steps = bands.values.shape[:2]
    n_runs = bounds.shape[1]
    n_phases = n_bands + n_runs - 1
    scratch = buffer(workspaces[worker], 0)
    task = first_task(task_counters)
    done = 0
    for turn in range(n_phases):
        phase = turn if forward else n_phases - 1 - turn
        # Band b is on the diagonals from 16 b to 16 b + n_steps, and run r on those from r · STEPS_PER_TASK.
        first_band = max((phase * STEPS_PER_TASK - n_steps) // (STEPS_PER_TASK + WIDTH) + 1, 0)
        stop_band = min(((phase + 1) * STEPS_PER_TASK - 1) // (STEPS_PER_TASK + WIDTH) + 1, n_bands)
        count = max(stop_band - first_band, 0)
        while task < done + count:
            if not await_tasks(task_counters, done):
                return
            band = first_band + task - done
            run = phase - band
            first_step = max(run * STEPS_PER_TASK - band * WIDTH, 1)
            stop_step = min((run + 1) * STEPS_PER_TASK - band * WIDTH, n_steps - 1)
            bound = 0.0
            for index in range(stop_step - first_step):
                step = first_step + index if forward else stop_step - 1 - index
                bound += _visit(bands, kind, band, step, forward, decode, scales, scratch)
            bounds[band, run] = bound
            task = next_task(task_counters)
        done += count
    await_tasks(task_counters, done)
