"""A field's pairwise cost as a convex function g(d) of the difference d = a − b, if it is one.

Tables are often convex only up to rounding. They are replaced by their lower convex hull, which is never above them, so
a lower bound that is found with it holds. `hull_slack` says how far below it is at a labelling.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.models.costs import Cost, LinearCost, QuadraticCost, ShiftedCost, TableCost, pair_cost
from fieldwalk.models.field import Field, arc_term, arcs, neighbour

_TOLERANCE = 2.0**-20  # As a share of a table's largest entry. It allows for one that was computed in float32.
_PENALTY_RATIO = 2.0**20  # Forbidden differences continue a profile with a slope of this many times that entry.


class EdgeSlopes(NamedTuple):
    """Each table's g: a row of `profiles`, or if that has none, the function of a `ShiftedCost`."""

    profiles: Array
    """(tables, 2L − 1): g(d) at the index d + L − 1."""
    nearest: Array
    """Each table's cheapest difference, in int16."""
    remainders: Array
    is_quadratic: bool
    max_difference: int


@inline
def slope(slopes: EdgeSlopes, number: int, start: int, step: int) -> float:
    """(g(start + step) − g(start)) / step for one table. Beyond the labels' range, g is infinite."""
    if start < -slopes.max_difference:
        return -inf
    if start + step > slopes.max_difference:
        return inf
    per_step = 1 / step  # A loop works this out once.
    if len(slopes.profiles):
        place = np.uint64(start + slopes.max_difference)
        profile = slopes.profiles[np.uint64(number)]
        return (profile[place + np.uint64(step)] - profile[place]) * per_step
    twice_midpoint = 2 * (start - slopes.nearest[number]) + step - 2 * slopes.remainders[number]
    return twice_midpoint if slopes.is_quadratic else min(max(twice_midpoint * per_step, -1.0), 1.0)


@inline
def _largest_finite(profile: Array) -> float:
    largest = 0.0
    for value in profile:
        if value < inf:
            largest = max(largest, value)
    return largest


@kernel
def _read_profiles(tables: Array, profiles: Array) -> bool:
    """Write the minimum of each diagonal of each table. Stop, and return False, at one that is not nearly constant."""
    size = tables.shape[1]
    for number in range(len(tables)):
        profile = profiles[number]
        for label in range(size):
            profile[size - 1 + label] = tables[number, label, 0]
            profile[size - 1 - label] = tables[number, 0, label]
        tolerance = _TOLERANCE * _largest_finite(profile)
        for a in range(1, size):
            for b in range(1, size):
                value = tables[number, a, b]
                lowest = profile[size - 1 + a - b]
                if abs(value - lowest) > tolerance:  # Two infinities give NaN, which passes.
                    return False
                profile[size - 1 + a - b] = min(lowest, value)
    return True


@inline
def _hull_corners(profile: Array, corners: Array) -> int:
    """List the corners of the lower convex hull of a profile's finite entries, and return how many there are."""
    count = 0
    for place in range(len(profile)):
        if profile[place] == inf:
            continue
        while count >= 2:
            left = corners[count - 2]
            middle = corners[count - 1]
            slope_before = (profile[middle] - profile[left]) / (middle - left)
            if slope_before <= (profile[place] - profile[middle]) / (place - middle):
                break
            count -= 1
        corners[count] = place
        count += 1
    return count


@kernel
def _take_hulls(profiles: Array, corners: Array) -> bool:
    """Replace each profile by its hull, made finite. Stop, and return False, at one that is not near its hull."""
    for profile in profiles:
        largest = _largest_finite(profile)
        n_corners = _hull_corners(profile, corners)
        if not n_corners:
            return False
        for corner in range(1, n_corners):
            left = corners[corner - 1]
            right = corners[corner]
            for place in range(left + 1, right):
                chord = profile[left] + (profile[right] - profile[left]) * (place - left) / (right - left)
                if profile[place] - chord > _TOLERANCE * largest:
                    return False
                profile[place] = min(chord, profile[place])

        penalty = _PENALTY_RATIO * (largest if largest else 1.0)
        for place in range(corners[0] - 1, -1, -1):
            profile[place] = profile[place + 1] + penalty
        for place in range(corners[n_corners - 1] + 1, len(profile)):
            profile[place] = profile[place - 1] + penalty
    return True


def convex_slopes(cost: Cost) -> EdgeSlopes | None:
    """The slopes of a kernel cost, or None if it is not convex in the difference of labels."""
    max_difference = cost.size - 1
    if isinstance(cost, ShiftedCost):
        return EdgeSlopes(np.zeros((0, 0)), cost.nearest, cost.remainders, cost.is_quadratic, max_difference)
    if isinstance(cost, LinearCost | QuadraticCost) and cost.radius == max_difference - 1:  # No cap flattens it.
        profiles = np.concatenate([cost.profile[:0:-1], cost.profile])[None]
    elif isinstance(cost, TableCost) and not cost.negated_offset:
        profiles = np.empty((len(cost.exact), 2 * max_difference + 1))
        if not _read_profiles(cost.exact, profiles):
            return None
    else:
        return None
    if not _take_hulls(profiles, np.empty(profiles.shape[1], np.int64)):
        return None
    # Where equal labels are among the cheapest, the edge has no shift.
    nearest = np.where(profiles[:, max_difference] == 0, 0, profiles.argmin(axis=1) - max_difference)
    return EdgeSlopes(profiles, nearest.astype(np.int16), np.zeros(0), False, max_difference)


@kernel
def _hull_slack(field: Field, profiles: Array, labels: Array) -> float:
    total = 0.0
    for site in range(len(labels)):
        if labels[site] < 0:
            continue
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            weight, table = arc_term(field.edges, site, arc)
            other_label = labels[neighbour(field.edges, site, arc)]
            if table & 1 == 0 and other_label >= 0 and weight != 0:
                on_hull = profiles[table >> 1, field.cost.size - 1 + labels[site] - other_label]
                total += weight * (pair_cost(field.cost, table, labels[site], other_label) - on_hull)
    return total


def hull_slack(field: Field, slopes: EdgeSlopes, labels: Array) -> float:
    """How much more the edges of a labelling cost than they do with `slopes`."""
    cost = field.cost
    if isinstance(cost, ShiftedCost):
        return 0.0
    if not isinstance(cost, TableCost) and np.array_equal(cost.profile, slopes.profiles[0, cost.size - 1 :]):
        return 0.0  # A named cost is its own hull, and needs no kernel.
    return _hull_slack(field, slopes.profiles, labels)
