"""A problem's reduced costs as explicit tables, for the exact solvers, and the first of those: variable elimination."""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.models.checks import check_memory
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.factors import Factors
from fieldwalk.solvers.dual.ascent import Minima, table_sizes
from fieldwalk.solvers.dual.marginals import rounded_down
from fieldwalk.solvers.dual.problem import Problem, count_choices, members, starts_of
from fieldwalk.solvers.elimination_terms import Tables
from fieldwalk.solvers.exact import minimize_tables
from fieldwalk.solvers.ordering import Neighbours, Order, best_order
from fieldwalk.solvers.rounding import EPSILON

_BYTES_PER_ENTRY = 24
_WORK_PER_ENTRY = 10


class Optimum(NamedTuple):
    """What an exact solver finds."""

    labelling: Array | None
    excess: float
    """No labelling's tables sum to less."""


@kernel
def _fill_tables(
    task_counters: Array, worker: int, problem: Problem, minima: Minima, gap: float, tables: Factors
) -> None:
    for factor in range(len(problem.origins)):
        if stopped(task_counters):
            return
        table = tables.values[tables.origins[factor] : tables.origins[factor + 1]]
        for entry in range(len(table)):
            index = problem.origins[factor]
            cost = 0.0
            site_excess = 0.0
            for slot in range(problem.slot_starts[factor], problem.slot_starts[factor + 1]):
                first = problem.choice_starts[problem.sites[slot]]
                i = entry // tables.strides[slot] % (problem.choice_starts[problem.sites[slot] + 1] - first)
                index += problem.strides[slot] * problem.labels[first + i]
                cost += rounded_down(-problem.duals[problem.dual_starts[slot] + i])
                site_excess += minima.site_excess[first + i]
            cost = rounded_down(cost + problem.weights[factor] * problem.values[index])
            excess = max(cost - minima.factors[factor], 0.0)
            table[entry] = excess if rounded_down(excess + site_excess) <= gap and site_excess < inf else inf


def reduced_tables(problem: Problem, minima: Minima, gap: float, pool: WorkerPool) -> Factors:
    """Each factor's reduced costs above their minimum, and then each site's, indexed by the sites' choices.

    An entry is `inf` if every labelling that has it is over `gap` above the bound.
    """
    sizes = count_choices(problem)
    n_sites = len(sizes)
    origins = starts_of(np.concatenate([table_sizes(problem), sizes]))
    check_memory(_BYTES_PER_ENTRY * origins[-1], "a table for every factor that the bound leaves open")

    # A factor's first site varies fastest.
    strides = np.ones(len(problem.sites) + n_sites, np.int64)
    orders = np.diff(problem.slot_starts)
    for position in range(1, orders.max(initial=0)):
        slots = problem.slot_starts[:-1][orders > position] + position
        strides[slots] = strides[slots - 1] * sizes[problem.sites[slots - 1]]
    tables = Factors(
        starts=starts_of(np.concatenate([orders, np.ones(n_sites, np.int64)])),
        sites=np.concatenate([problem.sites, np.arange(n_sites)]),
        strides=strides,
        origins=origins,
        values=np.empty(origins[-1]),
    )
    tables.values[-len(problem.unary) :] = np.where(minima.star_excess <= gap, minima.site_excess, inf)
    if not pool.run(_fill_tables, problem, minima, gap, tables, work=_WORK_PER_ENTRY * origins[-1], tasks=1):
        raise OutOfTime
    return tables


def elimination_order(problem: Problem, max_entries: float, pool: WorkerPool) -> Order:
    """An order for the free sites. Its entries are `inf` if none is found within the limit."""
    sizes = count_choices(problem)
    factor_slots = members(problem.slot_starts, problem.factors)
    own_slots = np.repeat(np.arange(len(problem.sites)), np.diff(problem.slot_starts)[problem.factors])
    pairs = problem.sites[np.column_stack([own_slots, factor_slots])[own_slots < factor_slots]]
    graph = Neighbours(np.arange(len(sizes)), sizes, pairs).among(sizes > 1)
    return best_order(graph, graph.sites, max_entries, pool)


def solve_by_elimination(problem: Problem, tables: Factors, order: Order, pool: WorkerPool) -> Optimum:
    finite_tables = tables._replace(values=np.minimum(tables.values, FORBIDDEN))
    n_bytes = _BYTES_PER_ENTRY * len(tables.values)
    positions, excess = minimize_tables(Tables(finite_tables, count_choices(problem), n_bytes), order, pool)
    if excess >= FORBIDDEN:
        return Optimum(None, inf)
    # No term is negative, so each addition loses at most an epsilon of the total.
    return Optimum(problem.choice_starts[:-1] + positions, excess * (1 - 2 * len(tables.origins) * EPSILON))
