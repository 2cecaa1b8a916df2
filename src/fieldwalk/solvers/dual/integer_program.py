"""A problem's reduced costs as an integer program on the local polytope, solved by HiGHS.

It has a binary variable for each choice and for each finite entry of a factor. A site's choices sum to 1, and
the entries of a factor that have a choice sum to that choice.

HiGHS' tolerances are absolute. The costs that it is given are never negative and never above the gap, and they are
scaled to a fixed range, so that the tolerances are a known, tiny share of the gap. That share is taken off its bound.
"""

from collections.abc import Iterator
from math import frexp, inf, ldexp

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_memory
from fieldwalk.models.factors import Factors
from fieldwalk.solvers.dual.highs import Highs
from fieldwalk.solvers.dual.problem import Problem, count_choices, members
from fieldwalk.solvers.dual.tables import Optimum

_LOG2_MAX_COST = 16  # HiGHS asks for costs below 10⁶.
_SEARCH_TOLERANCE = 1e-6  # A branch is dropped if its bound is so near the best solution.
_DUAL_TOLERANCE = 1e-7  # A reduced cost may be so far below zero, in each of the terms.
_BYTES_PER_NONZERO = 500  # To build the program, and for HiGHS to start on it

_OPTIONS = {
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_feasibility_tolerance": _SEARCH_TOLERANCE,
    "dual_feasibility_tolerance": _DUAL_TOLERANCE,
    # The labelling that it starts from is seldom far from the best, so its time goes on the bound.
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_detect_symmetry": False,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
}


def _constraints(problem: Problem, tables: Factors, entries: Array) -> sparse.csc_array:
    """A row for each dual and then each site, and a column for each choice and then each of the tables' `entries`."""
    sizes = count_choices(problem)
    factors = np.searchsorted(tables.origins, entries, side="right") - 1
    slots = members(problem.slot_starts, factors)
    owners = np.repeat(np.arange(len(entries)), np.diff(problem.slot_starts)[factors])
    positions = (entries - tables.origins[factors])[owners] // tables.strides[slots] % sizes[problem.sites[slots]]
    n_duals = len(problem.duals)
    n_choices = len(problem.unary)

    def ones_at(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.coo_array:
        return sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape)

    entry_sums = ones_at(problem.dual_starts[slots] + positions, owners, (n_duals, len(entries)))
    own_choices = ones_at(np.arange(n_duals), members(problem.choice_starts, problem.sites), (n_duals, n_choices))
    choice_sums = ones_at(np.repeat(np.arange(len(sizes)), sizes), np.arange(n_choices), (len(sizes), n_choices))
    return sparse.block_array([[-own_choices, entry_sums], [choice_sums, None]], format="csc")


def _indicator(problem: Problem, tables: Factors, entries: Array, labelling: Array) -> Array:
    """A labelling as a value for each column."""
    positions = (labelling - problem.choice_starts[:-1])[tables.sites]
    used_entries = tables.origins[:-1] + np.add.reduceat(positions * tables.strides, tables.starts[:-1])
    return np.concatenate([np.isin(np.arange(len(problem.unary)), labelling), np.isin(entries, used_entries)]) * 1.0


def solve_by_highs(
    problem: Problem, tables: Factors, start: Array | None, tolerance: float, max_nodes: int | None, highs: Highs
) -> Iterator[Optimum]:
    """Each labelling and bound that HiGHS finds, until they are within `tolerance`. A `start` must be feasible."""
    n_entries = tables.origins[len(problem.origins)]
    entries = np.flatnonzero(tables.values[:n_entries] < inf)
    n_nonzeros = len(entries) * len(problem.sites) / len(problem.origins) + len(problem.duals)
    check_memory(_BYTES_PER_NONZERO * n_nonzeros, "the integer program")

    matrix = _constraints(problem, tables, entries)
    costs = np.concatenate([tables.values[n_entries:], tables.values[entries]])
    is_allowed = costs < inf
    costs[~is_allowed] = 0
    exponent = _LOG2_MAX_COST - frexp(costs.max())[1]  # Scaling by a power of two rounds nothing.
    # Presolve simplifies hard constraints. Without any, it takes ten times as long as the search that it is to shorten.
    presolve = "on" if problem.values.max() == inf else "off"
    search_gap = ldexp(tolerance / 4, exponent)
    limits = {"mip_abs_gap": search_gap} | ({} if max_nodes is None else {"mip_max_nodes": max_nodes})
    program = {
        "options": {**_OPTIONS, **limits, "presolve": presolve},
        "costs": np.ldexp(costs, exponent),
        "upper": is_allowed * 1.0,
        "n_reported": len(problem.unary),
        "totals": (np.arange(matrix.shape[0]) >= len(problem.duals)) * 1.0,
        "column_starts": matrix.indptr.astype(np.int32),
        "rows": matrix.indices.astype(np.int32),
        "values": matrix.data,
        "start": None if start is None else _indicator(problem, tables, entries, start),
    }
    allowance = search_gap + _SEARCH_TOLERANCE + _DUAL_TOLERANCE * len(tables.origins)
    for kind, value in highs.solve(program):
        if kind == "solution":
            yield Optimum(np.flatnonzero(value > 0.5), 0.0)
        elif value < inf or start is None:  # HiGHS is not believed if it calls a feasible program infeasible.
            yield Optimum(None, ldexp(value - allowance, -exponent))
