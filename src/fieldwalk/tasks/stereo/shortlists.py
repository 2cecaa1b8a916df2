"""Which disparities a tile tries: those that the coarser level suggests, and those of things that it missed."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.lanes import floats, ints, lane, lane_max, lane_numbers, where
from fieldwalk.compute.memory import load_ints
from fieldwalk.tasks.stereo.features import Features, MatchCost, match_cost
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, TILE_COLUMNS, TILE_ROWS, flat_index

PROBE_ROWS = 8
PROBE_COLUMNS = 2
"""A probe is a block of these."""

_MARGIN = 6  # The coarse pixels round a tile that also vote
# A coarse pixel's votes for twice its disparity and the two beside that, for the next two, and for its cheapest match
_NEAR_VOTES = 8
_FAR_VOTES = 2
_CHEAPEST_VOTES = 1
_MIN_VOTES = 3
# How far a probe looks, behind the tile's farthest disparity and in front of it. Coarser levels look further.
_PROBE_BEHIND = 128
_PROBE_IN_FRONT = 384


class Guide(NamedTuple):
    """Int16 maps, two of them from the next coarser level. At the coarsest they have no rows."""

    disparity: Array
    cheapest: Array
    """Each pixel's best match on its own, which may be that of an object too small to have kept its label."""
    seen: Array
    """What the other view has found at this level, as `project` gives it. It may have no rows."""


NO_GUIDE = Guide(*np.zeros((3, 0, 1), np.int16))


@kernel
def project(first: int, stop: int, width: int, disparity: Array, sign: int, seen: Array) -> None:
    """Move a view's disparities to the pixels that they match in the other view. The nearest hides the rest."""
    for y in range(first, stop):
        values, row = disparity[y, PAD:], seen[y, PAD:]
        row[:width] = NO_DISPARITY
        for x in range(width):
            there = x - sign * values[x]
            if 0 <= there < width and values[x] != NO_DISPARITY:
                row[there] = max(row[there], values[x])


@inline
def _count_seen(seen: Array, top: int, left: int, low: int, votes: Array) -> tuple[int, int]:
    """Add a vote for each pixel of a tile, in every other row. Returns the first and last place."""
    first, last = len(votes), 0
    for y in range(top, min(top + TILE_ROWS, len(seen)), 2):
        row = seen[y, PAD + left : PAD + left + TILE_COLUMNS]
        for x in range(TILE_COLUMNS):
            if row[x] != NO_DISPARITY:
                place = row[x] - low
                votes[np.uint64(place)] += 1
                first, last = min(first, place), max(last, place)
    return first, last


@inline
def _count_coarse(coarse: Array, top: int, left: int, low: int, high: int, counts: Array) -> tuple[int, int]:
    """Count the coarse pixels round a tile at twice their disparity less `low`. Returns the first and last place."""
    first, last = high - low, 0
    start = PAD + left // 2 - _MARGIN
    for y in range(max(top // 2 - _MARGIN, 0), min((top + TILE_ROWS) // 2 + _MARGIN, coarse.shape[0])):
        row = coarse[y, start : start + TILE_COLUMNS // 2 + 2 * _MARGIN]
        for x in range(y % 2, len(row), 2):  # Half of them, as on a chessboard
            if row[x] != NO_DISPARITY:
                place = min(max(2 * row[x], low), high) - low
                counts[np.uint64(place)] += 2
                first, last = min(first, place), max(last, place)
    return first, last


@routine
def vote(guide: Guide, top: int, left: int, low: int, high: int, budget: int, tallies: Array, shortlist: Array) -> int:
    """List a tile's disparities in rising order, at most `budget` of them, and return their number.

    `tallies` has three rows of zeros, each as long as the range and four more, and is left that way.
    """
    labelled, cheapest, votes = tallies[0], tallies[1], tallies[2]
    first, last = _count_coarse(guide.disparity, top, left, low, high, labelled[2:])
    other_first, other_last = _count_coarse(guide.cheapest, top, left, low, high, cheapest[2:])
    seen_first, seen_last = _count_seen(guide.seen, top, left, low, votes)
    first = max(min(first, other_first, seen_first) - 2, 0)
    stop = min(max(last, other_last, seen_last) + 2, high - low) + 1
    for place in range(first, stop):
        near = labelled[place + 1] + labelled[place + 2] + labelled[place + 3]
        far = labelled[place] + labelled[place + 4]
        alone = cheapest[place + 1] + cheapest[place + 2] + cheapest[place + 3]
        votes[place] += _NEAR_VOTES * near + _FAR_VOTES * far + _CHEAPEST_VOTES * alone
    labelled[first : stop + 4] = 0
    cheapest[first : stop + 4] = 0

    min_votes = _MIN_VOTES
    while True:
        count = 0
        for place in range(first, stop):
            count += votes[place] >= min_votes
        if count <= budget:
            break
        min_votes += 1 + min_votes // 4
    count = 0
    for place in range(first, stop):
        if votes[place] >= min_votes:
            shortlist[count] = low + place
            count += 1
        votes[place] = 0
    return count


@routine
def probe(
    cost: MatchCost, view: Features, other: Features, sign: int, top: int, x: int, limits: tuple[int, int, int, int]
) -> tuple[int, float]:
    """The disparity at which the probe from (`top`, `x`) matches best, and its mean cost there.

    `limits` has the least and greatest disparity allowed, the tile's least, and the picture's width.
    """
    low, high, farthest, width = limits
    low, high = max(low, farthest - _PROBE_BEHIND), min(high, farthest + _PROBE_IN_FRONT)
    first = max(min(x - sign * low, x - sign * high), 0)
    last = min(max(x - sign * low, x - sign * high), width - 1)
    lowest = floats(np.inf)
    best_columns = ints(0)
    for start in range(first, last + 1, WIDTH):
        total = floats(0.0)
        for y in range(top, top + PROBE_ROWS):
            for across in range(PROBE_COLUMNS):
                at, other_at = flat_index(view.census, y, x + across), flat_index(view.census, y, start + across)
                census, tones = ints(view.census.flat[at]), ints(view.tones.flat[at])
                total += match_cost(
                    cost, census, tones, load_ints(other.census, other_at), load_ints(other.tones, other_at)
                )
        columns = lane_numbers() + start
        better = (total < lowest) & (columns <= last)
        lowest = where(better, total, lowest)
        best_columns = where(better, columns, best_columns)
    least = -lane_max(0.0 - lowest)
    column = 0
    for index in range(WIDTH):
        if lane(lowest, index) == least:
            column = lane(best_columns, index)
    return sign * (x - column), least / (PROBE_ROWS * PROBE_COLUMNS)
