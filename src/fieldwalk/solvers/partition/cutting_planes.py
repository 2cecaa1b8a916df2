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
from fieldwalk.solvers.partition.graph import Index, SignedGraph, components, cut_by
from fieldwalk.solvers.partition.packing import pack
from fieldwalk.solvers.partition.program import TOLERANCE, Program

_ROOM_PER_EDGE = 8  # For the cycles of one round
_HALF = 0.5 - TOLERANCE
# How many cycles of a round may pass through an edge that starts them, and through any other. Many cycles from each
# start, and one from every start, together rule out most of the solutions that the next round would find in its place.
_CAPACITIES = ((8, 2), (1, 1000))


def _cycle_matrix(graph: SignedGraph, costs: Array, labels: Array, run: Run) -> sparse.csr_array:
    """A row for each cycle of a packing, with ones at its edges."""
    _, _, starts, edges = pack(graph, costs, labels, run, room=_ROOM_PER_EDGE * len(costs) + graph.n_nodes)
    return sparse.csr_array((np.ones(len(edges)), edges, starts), shape=(len(starts) - 1, len(costs)))


def _rounded(graph: SignedGraph, values: Array, threshold: float) -> Array:
    """The partition that joins the positive edges whose values are below `threshold`."""
    return components(graph.pairs, np.where(values < threshold, graph.costs, 0.0), np.zeros(graph.n_nodes, Index))[0]


def _violated_cycles(graph: SignedGraph, values: Array, run: Run) -> sparse.csr_array | None:
    """Some violated inequalities. Any may be missed for fractional `values`, but never all of them for whole ones."""
    is_positive = graph.costs > 0
    for threshold in (TOLERANCE, _HALF):
        # A cycle starts from an edge that the rounded partition disagrees with, and goes on through those near 0.
        labels = _rounded(graph, values, threshold)
        is_start = (cut_by(graph.pairs, labels) == is_positive) & (values < 1 - TOLERANCE)
        found = []
        for at_starts, elsewhere in _CAPACITIES:
            capacities = np.where(is_start, at_starts, elsewhere * (values < threshold))
            cycles = _cycle_matrix(graph, np.sign(graph.costs) * capacities, labels, run)
            found.append(cycles[cycles @ values < 1 - TOLERANCE])
        violated = sparse.vstack(found, format="csr")
        if violated.shape[0]:
            _, distinct = np.unique(violated @ run.random.random(len(values)), return_index=True)
            return violated[distinct]
    return None


def cut_planes(graph: SignedGraph, labels: Array, excess: float, run: Run) -> Iterator[tuple[float, Array]]:
    """Yield ever better bounds on the excess, each with a partition, until one is optimal. It may raise `OutOfTime`.

    `labels` is a partition with that `excess`.
    """
    program = Program(excess, run)
    edge_of_variable = np.zeros(0, int)
    values = np.zeros(len(graph.costs))
    packed = _cycle_matrix(graph, graph.costs, labels, run)
    cycles = packed if packed.shape[0] else _violated_cycles(graph, values, run)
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
        yield program.bound, _rounded(graph, values, _HALF)
        cycles = _violated_cycles(graph, values, run)
