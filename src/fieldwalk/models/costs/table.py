"""Any pairwise cost, as one or more L × L tables, with weights of either sign.

Lanes need terms that are not negative. So an edge with a weight w < 0 reads a negated table, max V − V, with the
weight |w|. That differs from w · V by the constant w · max V, which `min_pair_term` returns.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Ints, Lanes
from fieldwalk.compute.jit import inline
from fieldwalk.compute.lanes import absolute, any_lane, floats, ints, lane, minimum, where
from fieldwalk.compute.memory import QUAD, read_rows
from fieldwalk.models.costs.operations import FORBIDDEN, Link, add_row, min_message, min_pair_term, pair_cost


class TableCost(NamedTuple):
    size: int
    exact: Array
    """The tables in float64, shaped (count, L, L), each with a minimum of zero."""
    ranges: Array
    """Each table's largest finite entry."""
    rows: Array
    """For an oriented `table`, as in `Link`, row `table · size + b` holds V(·, b) in float32."""
    negated_offset: int
    """What to add to an oriented table to reach its negated copy in `rows`. It is 0 if no weight is negative."""


def table_cost(tables: Array, negative_weights: bool) -> TableCost:
    """The cost for float64 `tables` of shape (count, L, L), whose minima are zero."""
    count, size, _ = tables.shape
    finite = np.isfinite(tables)
    ranges = tables.max(axis=(1, 2), where=finite, initial=0)
    versions = [tables, ranges[:, None, None] - tables] if negative_weights else [tables]

    n_rows = len(versions) * count * 2 * size
    rows = np.zeros((n_rows + QUAD, size), np.float32)  # `read_rows` reads past the end of the last row.
    for values, oriented in zip(versions, rows[:n_rows].reshape(len(versions), count, 2, size, size)):
        # A row is for one label of the neighbour, so from an edge's first site it is a column of the table.
        from_second_site = np.where(finite, np.minimum(values, FORBIDDEN), inf)
        oriented[:, 0] = from_second_site.transpose(0, 2, 1)
        oriented[:, 1] = from_second_site
    negated_offset = 2 * count if negative_weights else 0
    return TableCost(size, np.ascontiguousarray(tables), ranges, rows, negated_offset)


@pair_cost.register(TableCost)
def _pair_cost(cost: TableCost, table: int, a: int, b: int) -> float:
    number = table >> 1
    from_second_site = table & 1
    return cost.exact[number, b, a] if from_second_site else cost.exact[number, a, b]


@min_pair_term.register(TableCost)
def _least_term(cost: TableCost, weight: float, table: int) -> float:
    number = table >> 1
    return min(weight, 0.0) * cost.ranges[number]


@inline
def locate_rows(cost: TableCost, link: Link) -> tuple[Ints, Lanes, Lanes]:
    """Each lane's first row of `cost.rows`, the weight that multiplies its rows, and a ceiling on the products.

    The ceiling turns `inf` into `FORBIDDEN`. Where the weight is zero, it turns the NaN from 0 · inf into 0.
    """
    weight = absolute(link.weight)
    table = where(link.weight < 0.0, link.table + cost.negated_offset, link.table)
    ceiling = where(weight > 0.0, FORBIDDEN, 0.0)
    return table * cost.size, weight, ceiling


@add_row.register(TableCost)
def _add_row(
    cost: TableCost, link: Link, other: Lanes, costs: Buffer, shift: Lanes, out: Buffer, workspace: Buffer
) -> Lanes:
    first_row, weight, ceiling = locate_rows(cost, link)
    row = workspace
    read_rows(cost.rows, first_row + ints(other), row)
    min_cost = floats(inf)
    for a in range(cost.size):
        value = (costs[a] - shift) + minimum(weight * row[a], ceiling)
        out[a] = value
        min_cost = minimum(value, min_cost)
    return min_cost


@min_message.register(TableCost)
def _min_message(cost: TableCost, link: Link, costs: Buffer, min_cost: Lanes, out: Buffer, workspace: Buffer) -> None:
    """As the default, with a faster path for when all lanes read one table, whose entries then need no gathering."""
    first_row, weight, ceiling = locate_rows(cost, link)
    common_first_row = lane(first_row, 0)
    tables_differ = any_lane((first_row ^ common_first_row) > 0)  # Lanes have no `!=`.
    if tables_differ:
        row = workspace
        row_workspace = workspace + cost.size
        for b in range(cost.size):
            out[b] = add_row(cost, link, floats(b), costs, min_cost, row, row_workspace)
        return

    shifted = workspace
    for a in range(cost.size):
        shifted[a] = costs[a] - min_cost
    for b in range(cost.size):
        best = ceiling
        for a in range(cost.size):
            best = minimum(shifted[a] + weight * cost.rows[common_first_row + b, a], best)
        out[b] = best
