"""A Potts model as a multicut with a terminal node for each label. A site takes the label of its part's terminal.

Terminals must be cut apart. The edge from a site to terminal k costs the site's `level` less its unary cost of k. So a
site with a terminal pays its unary cost plus a constant, and one with none pays its level. If the level is the site's
highest cost, no optimum needs such a part. If it is the second lowest, the multicut is a relaxation, but its excess is
the model's energy above its unary minima, and cycles bound that better.

J. H. Kappes, M. Speth, G. Reinelt and C. Schnörr, "Higher-order segmentation via multicuts", Computer Vision and Image
Understanding 143, 2016.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.solvers.partition.graph import Index, SignedGraph, contract
from fieldwalk.solvers.partition.packing import pack


class Multiway:
    """A Potts model with two labels or more, and positive weights. Terminals are nodes 0 to L − 1, and sites follow."""

    def __init__(self, unary: Array, pairs: Array, weights: Array) -> None:
        self.n_sites, self.n_labels = unary.shape
        self.pairs = pairs.astype(np.int64)
        self.weights = weights
        # No optimum has a label that costs more than its site's edges could save, so such costs may be capped.
        savings = np.bincount(self.pairs.ravel(), weights.repeat(2), self.n_sites)
        self._caps = np.where(savings > 0, 2 * savings, 1.0)
        self.unary = np.minimum(unary - unary.min(axis=1, keepdims=True), self._caps[:, None])

    def paid_costs(self, labels: Array) -> Array:
        is_cut = np.not_equal(*labels[self.pairs.T])
        return np.append(self.unary[np.arange(self.n_sites), labels], self.weights[is_cut])

    def energy(self, labels: Array) -> float:
        return float(self.paid_costs(labels).sum())

    def graph(self, levels: Array) -> SignedGraph:
        terminal_costs = levels[:, None] - self.unary
        sites, terminals = np.nonzero(terminal_costs)
        apart = np.column_stack(np.triu_indices(self.n_labels, 1))
        pairs = np.concatenate([apart, np.column_stack([terminals, sites + self.n_labels]), self.pairs + self.n_labels])
        costs = np.concatenate([np.full(len(apart), -np.inf), terminal_costs[sites, terminals], self.weights])
        n_nodes = self.n_labels + self.n_sites
        return contract(pairs.astype(Index, order="C"), costs, np.arange(n_nodes, dtype=Index), n_nodes)

    def parts_of(self, labels: Array) -> Array:
        return np.concatenate([np.arange(self.n_labels), labels]).astype(Index)

    def labels_of(self, parts: Array) -> Array:
        """A part with no terminal takes its cheapest label. The parts must be numbered in the order of their nodes."""
        site_parts = parts[self.n_labels :]
        totals = np.column_stack([np.bincount(site_parts, costs) for costs in self.unary.T])
        return self.without_capped(np.where(site_parts < self.n_labels, site_parts, totals.argmin(axis=1)[site_parts]))

    def without_capped(self, labels: Array) -> Array:
        """Any label whose cost was capped gives way to its site's cheapest, which lowers the energy."""
        is_capped = self.unary[np.arange(self.n_sites), labels] >= self._caps
        return np.where(is_capped, self.unary.argmin(axis=1), labels)

    def packing_bound(self, labels: Array, run: Run) -> float:
        graph = self.graph(np.partition(self.unary, 1, axis=1)[:, 1])
        return pack(graph, graph.costs, self.parts_of(labels), run).bound

    def cut_planes(self, ceiling: float, run: Run) -> Iterator[tuple[float, Array]]:
        """Yield ever better bounds, each with a labelling, until one is optimal. It may raise `OutOfTime`.

        Let x[v, k] be 1 if the edge from site v to terminal k is uncut, and y[u, v] be 1 if that edge is cut. Each site
        has one terminal, and for every set S of terminals y[u, v] ≥ Σ over S of (x[u, k] − x[v, k]). With one terminal
        that is a cycle inequality. With all sets, the relaxation is as tight as that of message passing.
        """
        from fieldwalk.solvers.partition.program import TOLERANCE, Program  # HiGHS is slow to import.

        n_shares = self.unary.size
        program = Program(ceiling, run)
        program.add_variables(np.concatenate([self.unary.ravel(), self.weights]))
        n_variables = n_shares + len(self.weights)
        one_terminal = (np.ones(n_shares), np.arange(n_shares), np.arange(0, n_shares + 1, self.n_labels))
        program.require(sparse.csr_array(one_terminal, shape=(self.n_sites, n_variables)), 1.0, exactly=True)
        while (values := program.solve()) is not None:
            shares = values[:n_shares].reshape(self.unary.shape)
            yield program.bound, self.without_capped(shares.argmax(axis=1))
            differences = shares[self.pairs[:, 0]] - shares[self.pairs[:, 1]]
            in_set = differences > 0
            violated = np.flatnonzero(differences.sum(axis=1, where=in_set) > values[n_shares:] + TOLERANCE)
            if len(violated):
                program.require(self._inequalities(violated, in_set[violated]), 0.0)
            elif program.is_integer:
                return
            else:
                program.make_integer(n_shares)

    def _inequalities(self, edges: Array, in_set: Array) -> sparse.csr_array:
        """The rows y[u, v] − Σ x[u, k] + Σ x[v, k], for some edges and a set of terminals for each."""
        rows, terminals = np.nonzero(in_set)
        first, second = self.pairs[edges[rows]].T * self.n_labels + terminals
        all_rows = np.concatenate([np.arange(len(edges)), rows, rows])
        columns = np.concatenate([self.unary.size + edges, first, second])
        signs = np.repeat([1.0, -1.0, 1.0], [len(edges), len(rows), len(rows)])
        return sparse.csr_array((signs, (all_rows, columns)), shape=(len(edges), self.unary.size + len(self.weights)))
