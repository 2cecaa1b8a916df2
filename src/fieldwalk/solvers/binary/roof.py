"""Roof duality (QPBO): one minimum cut gives a lower bound, and labels that some optimum has.

The network has a node for each xᵢ and a *mirror* for each 1 − xᵢ. Every term is written twice at half its size, so
that all arcs are submodular. If the cut puts a node and its mirror on different sides, their label is *persistent*:
giving all such nodes their labels raises the energy of no labelling.

P. L. Hammer, P. Hansen and B. Simeone, "Roof duality, complementation and persistency in quadratic 0-1 optimization",
Mathematical Programming 28, 1984. V. Kolmogorov and C. Rother, "Minimizing nonsubmodular functions with graph cuts: a
review", IEEE Transactions on Pattern Analysis and Machine Intelligence 29, 2007.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.models.model import Model
from fieldwalk.solvers.binary.terms import Terms, finite_sizes, list_terms, usual_term
from fieldwalk.solvers.cuts import Outcome
from fieldwalk.solvers.flow.network import index
from fieldwalk.solvers.maxflow import cut_value, find_sides
from fieldwalk.solvers.rounding import SUM_ROUNDING
from fieldwalk.solvers.union_find import find_root

UNLABELLED = -1

_MAX_TERM_RATIO = 1e10  # Beside a term so much larger than usual, the rounding of the flow could decide a label.
# Work is very roughly nanoseconds.
_SETUP_WORK = 2e5
_WORK_PER_TERM = 250


class _Network(NamedTuple):
    """Node i of the terms is 2i here, and its mirror is 2i + 1. A node on the sink's side has the value 1."""

    pairs: Array
    capacities: Array
    from_source: Array
    to_sink: Array


class Roof:
    """The roof dual of some terms. Making it raises `OutOfTime` if the run's time ends first."""

    def __init__(self, terms: Terms, run: Run) -> None:
        sizes = finite_sizes(terms)
        # What is forbidden need only cost more than all else together.
        self._network = _doubled_network(terms, ceiling=2 * float(sizes.sum()) + usual_term(terms))
        sides, stopped = find_sides(*self._network, run)
        if stopped != "optimal":
            raise OutOfTime
        self._cut_value = cut_value(*self._network, sides)
        self._rounding = SUM_ROUNDING * sum(float(values.sum()) for values in self._network[1:])

        self.labels = np.full(len(terms.unary), UNLABELLED, np.int16)
        """Each node's persistent label, if it has one."""
        if sizes.max(initial=0) <= _MAX_TERM_RATIO * usual_term(terms):
            _read_labels(self._network.pairs, sides, np.arange(len(sides)), self.labels)

    def max_gain(self, choices: Array) -> float:
        """The most by which any labelling is below the feasible one that the booleans `choices` give."""
        sides = np.column_stack([choices, ~choices]).ravel()
        return (cut_value(*self._network, sides) - self._cut_value + self._rounding) / 2


def min_roof_gap(terms: Terms, choices: Array) -> float:
    """How far the bound must be below a labelling, without a cut: the relaxation allows x = ½, where edges are free."""
    x = choices[terms.pairs[:, 0]]
    y = choices[terms.pairs[:, 1]] ^ terms.opposed
    forth, back = terms.capacities.T
    return float(terms.unary @ (choices - 0.5) + forth @ (x < y) + back @ (x > y))


def _doubled_network(terms: Terms, ceiling: float) -> _Network:
    """Its cuts have twice the energy, up to a constant."""
    pairs = 2 * terms.pairs
    pairs[:, 1] += terms.opposed
    mirrored = pairs[:, ::-1] ^ 1  # (1 − x) · y is the same term as (1 − ȳ) · x̄.
    capacities = np.minimum(terms.capacities, ceiling)
    unary = np.clip(terms.unary, -ceiling, ceiling)
    cost_of_one = np.column_stack([unary, -unary]).ravel()
    return _Network(
        pairs=np.concatenate([pairs, mirrored]),
        capacities=np.concatenate([capacities, capacities]),
        from_source=np.maximum(cost_of_one, 0),
        to_sink=np.maximum(-cost_of_one, 0),
    )


@kernel
def _read_labels(pairs: Array, sides: Array, parents: Array, labels: Array) -> None:
    """Label the nodes that the cut parts from their mirrors, and of the rest, the pieces with no frustrated cycle.

    Such a piece is not connected to its mirror image, so each of the two is by itself a minimum cut of its energy.
    Only ties have made them disagree. `parents` starts as each node's own number, for union-find.
    """
    for edge in range(len(pairs)):
        i = index(pairs[edge, 0])
        j = index(pairs[edge, 1])
        if sides[i] == sides[i ^ 1] and sides[j] == sides[j ^ 1]:
            first_root = find_root(parents, i)
            second_root = find_root(parents, j)
            parents[max(first_root, second_root)] = min(first_root, second_root)
    for node in range(len(labels)):
        own_root = find_root(parents, 2 * node)
        mirror_root = find_root(parents, 2 * node + 1)
        if own_root < mirror_root:
            labels[node] = sides[2 * node]
        elif own_root > mirror_root:
            labels[node] = not sides[2 * node + 1]


def fuse_by_roof(model: Model, labels: Array, proposal: Array, run: Run) -> Outcome:
    """Give `labels` those of `proposal` that are persistent in the choice between the two. Label costs are ignored."""
    sites = np.flatnonzero(labels != proposal)
    if not len(sites):
        return Outcome(changed=0, exact=True, work=_SETUP_WORK)
    terms = list_terms(model, sites, labels, proposal)
    choices = Roof(terms, run).labels
    taken = sites[choices == 1]
    labels[taken] = proposal[taken]
    work = _SETUP_WORK + _WORK_PER_TERM * (len(sites) + len(terms.pairs))
    return Outcome(changed=len(taken), exact=bool((choices != UNLABELLED).all()), work=work)
