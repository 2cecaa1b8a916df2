"""Repeating patterns, on which a whole surface can match as well a number of repeats away.

The picture is cut into cells, and a window is 2 × 2 of them. Its strongest edges are matched again with every shift s
added to their disparities. C(s) is their mean cost, weighted by squared gradient so that noise hardly counts. A *rival*
is the bottom of a valley of C other than the one at 0. Its odds against the chosen surface are exp((C(0) − C(s)) / τ).
"""

from math import ceil

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import ints, lane_numbers, where
from fieldwalk.compute.memory import load_ints
from fieldwalk.compute.narrow import load_floats, store_lanes
from fieldwalk.tasks.stereo.agreement import BLANK_GRADIENT
from fieldwalk.tasks.stereo.exposure import MID_TONE
from fieldwalk.tasks.stereo.features import COST, Features, MatchCost, match_cost
from fieldwalk.tasks.stereo.layout import PAD, clamp, flat_index

_CELLS_ACROSS = 32  # Cells grow with the width, as the shifts do, so that the work for each pixel does not.
_MIN_CELL = 16
_SAMPLED_ROWS = 8  # Of a cell. Each is cut into stretches, and each stretch gives its strongest edge.
_STRETCHES = 4
_MIN_SAMPLES = 24  # Of a window's 128. With fewer, a mean cost says little.
_REACH_SHARE = 0.25  # The greatest shift, as a share of the width
# A valley goes below the first of these mean costs, and ends above the second. Unrelated edges cost about `no_data`.
_VALLEY = 0.5 * float(COST.no_data)
_RIDGE = 0.75 * float(COST.no_data)
_COST_ERROR = 0.5  # τ: about the standard error of a window's mean cost
_MIN_WINDOWS = 3  # The fewest in a row whose first and last do not overlap


def rival_odds(left: Features, right: Features, disparity: Array, width: int, limits: tuple[int, int]) -> Array:
    """For each pixel of the left view's float32 map, the summed odds of the rivals that lie within `limits`."""
    height = len(disparity)
    cell = max(ceil(width / _CELLS_ACROSS), _MIN_CELL)
    reach = WIDTH * ceil(_REACH_SHARE * width / WIDTH)
    cells = max(ceil(height / cell), 2), max(ceil(width / cell), 2)
    costs = np.zeros((*cells, 2 * reach), np.float32)
    counts, weights = np.zeros((2, *cells), np.float32)
    _sum_costs(COST, left, right, disparity, width, cell, *limits, costs, counts, weights)
    window_odds = np.zeros((cells[0] - 1, cells[1] - 1), np.float32)
    _weigh_rivals(costs, counts, weights, window_odds, np.empty(2 * reach, np.float32))
    # A lone feature may have a twin, but its surroundings decide between them. A pattern spans windows side by side.
    window_odds = ndimage.grey_opening(window_odds, (1, _MIN_WINDOWS))
    odds = ndimage.maximum_filter(np.pad(window_odds, (0, 1)), 2, mode="constant")  # Of the windows that a cell is in
    return odds[np.arange(height) // cell].repeat(cell, axis=1)[:, :width]


@inline
def _strongest_edge(view: Features, y: int, start: int, stop: int) -> tuple[int, float]:
    """Its column and squared gradient. The column is −1 if that stretch of the row is blank."""
    best, best_power = -1, BLANK_GRADIENT
    for x in range(start, stop):
        power = float(((view.tones[y, PAD + x] >> 24) & 255) - MID_TONE) ** 2
        if power > best_power and view.census[y, PAD + x] >= 0:
            best, best_power = x, power
    return best, best_power


@kernel
def _sum_costs(
    cost: MatchCost,
    left: Features,
    right: Features,
    disparity: Array,
    width: int,
    cell: int,
    low: int,
    high: int,
    costs: Array,
    counts: Array,
    weights: Array,
) -> None:
    """Entry j of a cell sums the costs of matching j − reach columns to the right of the chosen match."""
    reach = costs.shape[2] // 2
    for y in range(0, len(disparity), cell // _SAMPLED_ROWS):
        row = flat_index(disparity, y, 0)
        for stretch in range(costs.shape[1] * _STRETCHES):
            start, stop = stretch * cell // _STRETCHES, (stretch + 1) * cell // _STRETCHES
            x, power = _strongest_edge(left, y, start, min(stop, width))
            if x < 0:
                continue
            match = x - int(np.rint(disparity[y, PAD + x]))
            if not 0 <= match < width or right.census[y, PAD + match] < 0:
                continue
            counts[y // cell, stretch // _STRETCHES] += 1
            weights[y // cell, stretch // _STRETCHES] += power
            sums = costs[y // cell, stretch // _STRETCHES]
            census, tones = ints(left.census[y, PAD + x]), ints(left.tones[y, PAD + x])
            for entry in range(0, 2 * reach, WIDTH):
                column = clamp(match - reach + entry, -WIDTH, width)
                others = load_ints(right.census, row + column), load_ints(right.tones, row + column)
                tried = ints(x - column) - lane_numbers()
                each = where((tried >= low) & (tried <= high), match_cost(cost, census, tones, *others), cost.no_data)
                store_lanes(sums, entry, load_floats(sums, entry) + each * np.float32(power))


@kernel
def _weigh_rivals(costs: Array, counts: Array, weights: Array, odds: Array, means: Array) -> None:
    """`means` is a workspace for one window's C."""
    reach = costs.shape[2] // 2
    for row in range(odds.shape[0]):
        for column in range(odds.shape[1]):
            if counts[row : row + 2, column : column + 2].sum() < _MIN_SAMPLES:
                continue
            above, below = costs[row, column : column + 2], costs[row + 1, column : column + 2]
            share = np.float32(1 / weights[row : row + 2, column : column + 2].sum())
            for entry in range(2 * reach):
                means[entry] = (above[0, entry] + above[1, entry] + below[0, entry] + below[1, entry]) * share
            own = min(means[reach - 1], means[reach], means[reach + 1])
            for way in (1, -1):
                odds[row, column] += _odds_along(means, reach, way, own)


@inline
def _odds_along(means: Array, reach: int, way: int, own: float) -> float:
    """The summed odds of the valleys on one side of the chosen one."""
    total = 0.0
    bottom = _VALLEY
    has_left_own = False
    for shift in range(2, reach):
        mean = float(means[reach + way * shift])
        if has_left_own:
            bottom = min(bottom, mean)
        if mean > _RIDGE or shift == reach - 1:
            if bottom < _VALLEY:
                total += np.exp((own - bottom) / _COST_ERROR)
            bottom = _VALLEY
            has_left_own = True
    return total
