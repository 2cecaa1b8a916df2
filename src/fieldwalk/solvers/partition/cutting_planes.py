"""The exact multicut, as an integer program whose cycle inequalities are added once they are violated.

Each edge has a variable that is 1 if the partition disagrees with it, and each conflicted cycle requires its variables
to sum to 1 or more. An edge enters the program with its first cycle, so HiGHS sees only the conflicted core.

J. H. Kappes, M. Speth, B. Andres, G. Reinelt and C. Schnörr, "Globally optimal image partitioning by multicuts",
EMMCVPR 2011.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.solvers.partition.graph import Index, SignedGraph, components
from fieldwalk.solvers.partition.packing import pack
from fieldwalk.solvers.partition.program import TOLERANCE, Program

_ROOM_PER_EDGE = 8  # For the cycles of one round
# Cycles are sought among the edges whose variables are below each of these in turn, until some are violated.
_THRESHOLDS = (0.5 - TOLERANCE, 1 - TOLERANCE, 0.25, TOLERANCE)


def _cycle_matrix(graph: SignedGraph, costs: Array, labels: Array, run: Run) -> sparse.csr_array:
    """A row for each cycle of a packing, with ones at its edges. It has some if a negative edge is within a part."""
    _, _, starts, edges = pack(graph, costs, labels, run, room=_ROOM_PER_EDGE * len(costs) + graph.n_nodes)
    return sparse.csr_array((np.ones(len(edges)), edges, starts), shape=(len(starts) - 1, len(costs)))


def _agreeing_parts(graph: SignedGraph, costs: Array) -> Array:
    return components(graph.pairs, costs, np.zeros(graph.n_nodes, Index))[0]


def _violated_cycles(graph: SignedGraph, values: Array, run: Run) -> sparse.csr_array | None:
    """Some violated inequalities. Any may be missed for fractional `values`, but never all of them for whole ones."""
    for threshold in _THRESHOLDS:
        costs = np.where(values < threshold, np.sign(graph.costs) * (1 - values), 0.0)
        cycles = _cycle_matrix(graph, costs, _agreeing_parts(graph, costs), run)
        is_violated = cycles @ values < 1 - TOLERANCE
        if is_violated.any():
            return cycles[is_violated]
    return None


def cut_planes(graph: SignedGraph, labels: Array, excess: float, run: Run) -> Iterator[tuple[float, Array]]:
    """Yield ever better bounds on the excess, each with a partition, until one is optimal. It may raise `OutOfTime`.

    `labels` is a partition with that `excess`.
    """
    program = Program(excess, run)
    edge_of_variable = np.zeros(0, int)
    values = np.zeros(len(graph.costs))
    cycles: sparse.csr_array | None = _cycle_matrix(graph, graph.costs, labels, run)
    while cycles is not None or not program.is_integer:
        if cycles is not None:
            new_edges = np.setdiff1d(cycles.indices, edge_of_variable)
            edge_of_variable = np.append(edge_of_variable, new_edges)
            program.add_variables(abs(graph.costs[new_edges]))
            program.require(cycles[:, edge_of_variable], 1.0)
        if cycles is None or program.is_integer:
            program.make_integer(len(edge_of_variable))
        solution = program.solve()
        if solution is None:
            yield program.bound, labels
            return
        values[edge_of_variable] = solution.round() if program.is_integer else solution
        yield program.bound, _agreeing_parts(graph, np.where(values < _THRESHOLDS[0], graph.costs, 0.0))
        cycles = _violated_cycles(graph, values, run)
