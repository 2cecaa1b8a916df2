"""Each pixel's few candidate disparities, and their costs.

A tile tries a short list of disparities at all of its pixels. Each pixel keeps those that have the least cost over a
small window, with a bonus for being near the coarser level's answer, so that blank areas keep that.
"""

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.lanes import absolute, bits, floats, from_bits, ints, lane, lane_max, maximum, minimum, where
from fieldwalk.compute.memory import buffer, load_ints
from fieldwalk.compute.narrow import from_next_lane, from_previous_lane, store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.features import COST, Features, MatchCost, likeness, match_cost
from fieldwalk.tasks.stereo.layout import MAX_DISPARITY, PAD, TILE_COLUMNS, TILE_ROWS, clamp, flat_index, in_bands
from fieldwalk.tasks.stereo.shortlists import PROBE_ROWS, Guide, probe, vote

CANDIDATES = 8
LEVELS_PER_COST = 4
"""Unary costs are bytes, in these fractions of a unit."""

# A candidate is one int32, so that sorting is a minimum and a maximum: its score, its unary cost and its disparity.
_SCORE_SHIFT = 23
_UNARY_SHIFT = 15
_DISPARITY_BITS = 2**_UNARY_SHIFT - 1
_NO_CANDIDATE = 2**31 - 1

# A tile's workspace has a record for each half of each of its rows, and of the rows above and below. These are the
# places of its vectors: the weights of the window's neighbours, the coarser level's answer, and the candidates.
_LEFT, _RIGHT, _UP, _DOWN, _EXPECTED, _KEPT = range(6)
_RECORD = _KEPT + CANDIDATES
_WORKSPACE = (TILE_ROWS + 2) * 2 * _RECORD * WIDTH


class Selection(NamedTuple):
    """How candidates are chosen. Costs are those of `MatchCost`."""

    halving_distance: np.float32
    """The difference of colour at which a neighbour counts half as much in the window."""
    own_share: np.float32
    """Of a unary cost, that comes from the pixel alone and not from its window."""
    per_step: np.float32
    """What a pixel of distance from the coarser level's answer adds to the score, up to `max_steps`."""
    max_steps: np.float32
    probe_above: np.float32
    """A column whose best candidates have a higher mean score than this is probed for a better one."""


SELECTION = Selection(
    halving_distance=np.float32(10),
    own_share=np.float32(0.75),
    per_step=np.float32(1.5),
    max_steps=np.float32(1.2),
    probe_above=np.float32(10),
)


class Candidates(NamedTuple):
    """Stacks of maps, with each pixel's best candidate first."""

    disparities: Array
    costs: Array


def find_candidates(
    view: Features,
    other: Features,
    sign: int,
    guide: Guide,
    limits: tuple[int, int, int],
    width: int,
    run: Run,
    out: Candidates,
) -> None:
    """Fill `out` for `view`, whose pixel x matches x − `sign` · d in `other`.

    `limits` has the least and the greatest disparity, and how many a tile may try. With no guide it tries them all.
    """
    low, high, _ = limits

    def search(*arguments: Any) -> None:
        count = high - low + 1
        arguments += np.zeros((3, count + 4), np.int32), np.empty(count + 1, np.int32)  # The tallies and the shortlist
        _search_tiles(*arguments)

    settings = COST, SELECTION if len(guide.disparity) else SELECTION._replace(per_step=np.float32(0))
    shape = len(view.census), width
    in_bands(run, shape, search, settings, view, other, sign, guide, limits, out, scratch=_WORKSPACE)


@inline
def _record(records: Buffer, row: int, half: int) -> Buffer:
    """That of a tile's `row`, from −1."""
    return records + ((row + 1) * 2 + half) * _RECORD


@inline
def _neighbour_weight(selection: Selection, view: Features, at: int, other_at: int) -> Lanes:
    weight = likeness(load_ints(view.tones, at), load_ints(view.tones, other_at), selection.halving_distance)
    return where(load_ints(view.census, other_at) < 0, 0.0, weight)


@routine
def _prepare_tile(selection: Selection, view: Features, guide: Guide, top: int, left: int, workspace: Array) -> None:
    """Set the window's weights, which sum to 1 along each axis with the centre's, and forget the candidates."""
    height = len(view.census)
    records = buffer(workspace, 0)
    for row in range(-1, TILE_ROWS + 1):
        y = clamp(top + row, 0, height - 1)
        for half in range(2):
            x = left + half * WIDTH
            at = flat_index(view.census, y, x)
            record = _record(records, row, half)
            before = _neighbour_weight(selection, view, at, at - 1)
            after = _neighbour_weight(selection, view, at, at + 1)
            above = _neighbour_weight(selection, view, at, flat_index(view.census, max(y - 1, 0), x))
            below = _neighbour_weight(selection, view, at, flat_index(view.census, min(y + 1, height - 1), x))
            across, down = 1.0 / (before + after + 1.0), 1.0 / (above + below + 1.0)
            record[_LEFT], record[_RIGHT] = before * across, after * across
            record[_UP], record[_DOWN] = above * down, below * down
            record[_EXPECTED] = floats(0.0)
            if len(guide.disparity):
                coarse = guide.disparity[y // 2, PAD + x // 2 :]
                expected = workspace[(((row + 1) * 2 + half) * _RECORD + _EXPECTED) * WIDTH :]
                for index in range(WIDTH):
                    expected[index] = 2 * coarse[index // 2]
            for k in range(CANDIDATES):
                record[_KEPT + k] = from_bits(ints(_NO_CANDIDATE))


@inline
def _costs_at(cost: MatchCost, view: Features, other: Features, y: int, x: int, shift: int, width: int) -> Lanes:
    at = flat_index(view.census, y, x)
    other_at = flat_index(view.census, y, clamp(x - shift, -WIDTH, width))
    census, tones = load_ints(view.census, at), load_ints(view.tones, at)
    return match_cost(cost, census, tones, load_ints(other.census, other_at), load_ints(other.tones, other_at))


@inline
def _keep(selection: Selection, record: Buffer, disparity: int, own: Lanes, column: Any) -> None:
    """Sort a disparity into sixteen pixels' candidates. `column` has the rows' means above, here and below."""
    above, here, below = column
    mean = here + (above - here) * record[_UP] + (below - here) * record[_DOWN]
    steps = minimum(absolute(record[_EXPECTED] - disparity), selection.max_steps)
    score = ints((mean + steps * selection.per_step) * LEVELS_PER_COST + 0.5)
    unary = ints((mean + (own - mean) * selection.own_share) * LEVELS_PER_COST + 0.5)
    candidate = (score << _SCORE_SHIFT) | (unary << _UNARY_SHIFT) | (disparity + MAX_DISPARITY)
    for k in range(CANDIDATES):
        kept = bits(record[_KEPT + k])
        record[_KEPT + k] = from_bits(minimum(kept, candidate))
        candidate = maximum(kept, candidate)


@routine
def _try(
    settings: Any, view: Features, other: Features, tile: Any, sign: int, disparity: int, workspace: Array
) -> None:
    """Offer one disparity to every pixel of a tile. At the tile's sides, a pixel stands in for its neighbour."""
    cost, selection = settings
    top, left, width = tile
    height = len(view.census)
    records = buffer(workspace, 0)
    first_own = second_own = first_above = second_above = first_here = second_here = floats(0.0)
    for row in range(-1, min(TILE_ROWS, height - top) + 1):
        y = clamp(top + row, 0, height - 1)
        first = _costs_at(cost, view, other, y, left, sign * disparity, width)
        second = _costs_at(cost, view, other, y, left + WIDTH, sign * disparity, width)
        weights = _record(records, row, 0)
        first_mean = first + (from_previous_lane(first, lane(first, 0)) - first) * weights[_LEFT]
        first_mean += (from_next_lane(first, lane(second, 0)) - first) * weights[_RIGHT]
        weights = _record(records, row, 1)
        second_mean = second + (from_previous_lane(second, lane(first, WIDTH - 1)) - second) * weights[_LEFT]
        second_mean += (from_next_lane(second, lane(second, WIDTH - 1)) - second) * weights[_RIGHT]
        if row > 0:
            first_column, second_column = (
                (first_above, first_here, first_mean),
                (second_above, second_here, second_mean),
            )
            _keep(selection, _record(records, row - 1, 0), disparity, first_own, first_column)
            _keep(selection, _record(records, row - 1, 1), disparity, second_own, second_column)
        first_above, first_here, first_own = first_here, first_mean, first
        second_above, second_here, second_own = second_here, second_mean, second


@inline
def _worst_column(view: Features, top: int, left: int, row: int, half: int, workspace: Array) -> tuple[int, float]:
    """The column in one half of a tile whose best candidates score worst from `row` on, and their mean score."""
    x = left + half * WIDTH
    total = floats(0.0)
    for down in range(row, row + PROBE_ROWS):
        score = floats(bits(_record(buffer(workspace, 0), down, half)[_KEPT]) >> _SCORE_SHIFT)
        total += where(load_ints(view.census, flat_index(view.census, top + down, x)) < 0, 0.0, score)
    # A probe is the pair of columns whose lesser score is highest: the middle of an object, where it alone is seen.
    after = from_next_lane(total, np.float32(0))
    total = minimum(total, after)
    worst = lane_max(total)
    column = 0
    for index in range(WIDTH):
        if lane(total, index) == worst:
            column = index
    return x + column, worst / (PROBE_ROWS * LEVELS_PER_COST)


@kernel
def _search_tiles(
    first: int,
    stop: int,
    width: int,
    settings: Any,
    view: Features,
    other: Features,
    sign: int,
    guide: Guide,
    limits: tuple[int, int, int],
    candidates: Candidates,
    workspace: Array,
    tallies: Array,
    shortlist: Array,
) -> None:
    cost, selection = settings
    low, high, budget = limits
    height = len(view.census)
    is_guided = len(guide.disparity) > 0
    for top in range(first, stop, TILE_ROWS):
        rows = min(TILE_ROWS, height - top)
        for left in range(0, width, TILE_COLUMNS):
            tile = top, left, width
            count = vote(guide, top, left, low, high, budget, tallies, shortlist) if is_guided else 0
            if not is_guided:
                for disparity in range(low, high + 1):
                    shortlist[count] = disparity
                    count += -TILE_COLUMNS < left - sign * disparity < width  # Only if some of the tile is in view
            if count == 0:
                shortlist[0] = clamp(0, low, high)
                count = 1
            _prepare_tile(selection, view, guide, top, left, workspace)
            for index in range(count):
                _try(settings, view, other, tile, sign, shortlist[index], workspace)

            # What no listed disparity explains may be an object that was too thin for the coarser levels.
            for row in range(0, rows - PROBE_ROWS + 1 if is_guided else 0, PROBE_ROWS):
                for half in range(2):
                    x, score = _worst_column(view, top, left, row, half, workspace)
                    if score <= selection.probe_above:
                        continue
                    found, found_cost = probe(cost, view, other, sign, top + row, x, (low, high, shortlist[0], width))
                    if found_cost >= score:
                        continue
                    for disparity in range(max(found - 1, low), min(found + 1, high) + 1):
                        is_new = True
                        for index in range(count):
                            is_new &= shortlist[index] != disparity
                        if is_new:
                            shortlist[count] = disparity
                            count += 1
                            _try(settings, view, other, tile, sign, disparity, workspace)
            _store_tile(view, top, left, rows, count, workspace, candidates)


@inline
def _store_tile(view: Features, top: int, left: int, rows: int, count: int, workspace: Array, out: Candidates) -> None:
    """If fewer disparities were tried than are kept, the last is repeated. Pixels with no data cost nothing."""
    for k in range(CANDIDATES):
        disparities, costs = out.disparities[k], out.costs[k]
        for row in range(rows):
            for half in range(2):
                at = flat_index(view.census, top + row, left + half * WIDTH)
                candidate = bits(_record(buffer(workspace, 0), row, half)[_KEPT + min(k, count - 1)])
                store_lanes(disparities, at, (candidate & _DISPARITY_BITS) - MAX_DISPARITY)
                store_lanes(costs, at, where(load_ints(view.census, at) < 0, ints(0), candidate >> _UNARY_SHIFT))
