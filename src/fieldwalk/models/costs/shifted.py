"""The costs |a − b − s| and (a − b − s)², with a shift s for each table. Weights must not be negative.

Each has had its minimum taken out. With n the difference of labels that is nearest to s, k = a − b − n and r = s − n,
they are |k − r| − |r| and k · (k − 2r), which keep their precision however large the shift is.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.lanes import absolute, floats, minimum, where
from fieldwalk.compute.memory import gather
from fieldwalk.models.costs.operations import Link, add_row, pair_cost


class ShiftedCost(NamedTuple):
    size: int
    is_quadratic: bool
    nearest: Array
    """Each table's n, in int16."""
    remainders: Array
    """Each table's r, in float64."""
    remainders32: Array


@pair_cost.register(ShiftedCost)
def _pair_cost(cost: ShiftedCost, table: int, a: int, b: int) -> float:
    number = table >> 1
    from_second_site = table & 1
    k = np.float64((b - a if from_second_site else a - b) - cost.nearest[number])
    r = cost.remainders[number]
    return k * (k - 2 * r) if cost.is_quadratic else abs(k - r) - abs(r)


@add_row.register(ShiftedCost)
def _add_row(
    cost: ShiftedCost, link: Link, other: Lanes, costs: Buffer, shift: Lanes, out: Buffer, workspace: Buffer
) -> Lanes:
    number = link.table >> 1
    sign = where((link.table & 1) > 0, -1.0, 1.0)  # From an edge's second site, the shift is reversed.
    r = sign * gather(cost.remainders32, 0, number)
    k = floats(0) - other - sign * gather(cost.nearest, 0, number)
    min_cost = floats(inf)
    for a in range(cost.size):
        term = k * (k - r - r) if cost.is_quadratic else absolute(k - r) - absolute(r)
        value = (costs[a] - shift) + link.weight * term
        out[a] = value
        min_cost = minimum(value, min_cost)
        k += 1.0
    return min_cost
