"""A flow network's residual graph, on a lattice, on a model's graph, or with arcs of its own.

An arc is known by its tail and its number. A lattice stores no heads: an arc's number is its direction.

A cut works on some of the nodes, its *members*. The others are `ABSENT`, so one network serves every move on a model.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline
from fieldwalk.compute.memory import aligned_zeros
from fieldwalk.models.checks import check_size

# A node's `tree`, and what stands in place of its `parent_arc`. A node of zeros is absent, and nobody's child.
ABSENT, FREE, SOURCE, SINK = range(4)
ROOT, ORPHAN = range(2)
FIRST_ARC = 2
"""The lowest number of an arc."""

_SHARED_FIELDS = [
    ("excess", "f8"),  # The residual capacity from the source if positive, or to the sink if negative
    ("first_arc", "u4"),  # Listed arcs run up to the next node's first.
    ("parent_arc", "u4"),  # From this node to its parent
]
# Each method has four more fields of its own, in the same memory.
_NODE = np.dtype(
    [*_SHARED_FIELDS, ("is_active", "u4"), ("timestamp", "u4"), ("depth", "u4"), ("tree", "u4")], align=True
)
_FOREST_NODE = np.dtype(
    [*_SHARED_FIELDS, ("next_root", "u4"), ("label", "u4"), ("current_arc", "u4"), ("child_arc", "u4")], align=True
)
_LEVEL = np.dtype([("population", "u4"), ("last_root", "i4")], align=True)
_LISTED_ARC = np.dtype([("residual", "f8"), ("head", "u4"), ("twin", "u4")], align=True)

MAX_PARTS = 64
SPARE_ENTRIES = 3
"""A part's queues and levels have this many entries more than it has members."""

_MEMBER_BYTES = 4 + 4 + _LEVEL.itemsize  # `active`, `orphans` and `levels`

Arcs: TypeAlias = Any
"""`LatticeArcs`, `GraphArcs` or `ListedArcs`."""


class LatticeArcs(NamedTuple):
    """The same arcs at every node, in opposite pairs."""

    residuals: Array
    """Entry node · degree + arc."""
    steps: Array
    """For each arc number, its head less its tail."""
    degree: int


class GraphArcs(NamedTuple):
    """The arcs of an `Adjacency`, which are numbered from `FIRST_ARC` here."""

    residuals: Array
    starts: Array
    others: Array
    twins: Array


class ListedArcs(NamedTuple):
    """Arcs grouped by their tails."""

    records: Array


class Network(NamedTuple):
    """Give the members an `excess` and a `tree` other than `ABSENT`, set their arcs' residuals, and cut."""

    nodes: Array
    """One for each node, and one that ends the last node's arcs."""
    forest: Array
    """`nodes`, with pseudoflow's fields."""
    arcs: Arcs
    active: Array
    orphans: Array
    levels: Array
    clocks: Array
    """Each part's latest timestamp."""


class Part(NamedTuple):
    """Consecutive members, which one thread cuts as if there were no others, and their share of the scratch space."""

    members: Array
    first: int
    last: int
    """The lowest and highest member."""
    active: Array
    orphans: Array
    """Two circular queues."""
    levels: Array
    """One for each of pseudoflow's labels."""


def network_bytes(n_nodes: float, n_arcs: float, is_listed: bool) -> float:
    """The memory of a `Network` in which every node is a member."""
    arc_bytes = _LISTED_ARC.itemsize if is_listed else np.dtype(float).itemsize
    return n_nodes * (_NODE.itemsize + _MEMBER_BYTES) + n_arcs * arc_bytes


def _allocate(n_nodes: int, arcs: Arcs) -> Network:
    nodes = aligned_zeros(n_nodes + 1, _NODE)
    n_entries = n_nodes + SPARE_ENTRIES * MAX_PARTS
    return Network(
        nodes=nodes,
        forest=nodes.view(_FOREST_NODE),
        arcs=arcs,
        active=np.empty(n_entries, np.uint32),
        orphans=np.empty(n_entries, np.uint32),
        levels=np.empty(n_entries, _LEVEL),
        clocks=np.zeros(MAX_PARTS, np.int64),
    )


def lattice_network(n_nodes: int, steps: Array) -> Network:
    """A network in which arc `FIRST_ARC` + 2k leads `steps[k]` nodes on, and the next arc as many back."""
    degree = 2 * len(steps)
    signed_steps = np.column_stack([steps, -steps]).ravel()
    # A whole node's arcs go before the first, so that each node's start on the same place in a cache line.
    residuals = aligned_zeros((n_nodes + 1) * degree, float)[degree - FIRST_ARC :]
    return _allocate(n_nodes, LatticeArcs(residuals, np.append(np.zeros(FIRST_ARC, int), signed_steps), degree))


def graph_network(starts: Array, others: Array, twins: Array) -> Network:
    return _allocate(len(starts) - 1, GraphArcs(np.empty(FIRST_ARC + len(others)), starts, others, twins))


def listed_network(n_nodes: int, n_arcs: int) -> Network:
    """A network whose nodes' `first_arc`, and whose arcs' `head` and `twin`, are yet to be filled in."""
    check_size(n_nodes + n_arcs, 1)
    return _allocate(n_nodes, ListedArcs(np.empty(FIRST_ARC + n_arcs, _LISTED_ARC)))


@inline
def index(value: Any) -> int:
    """`value`, in a form that the compiler knows is not negative, so that indexing by it needs no test."""
    return np.int64(np.uint32(value))  # type: ignore[return-value]


@generic
def first_arc(arcs: Arcs, nodes: Array, node: int) -> int:
    return index(nodes[node].first_arc)


@generic
def stop_arc(arcs: Arcs, nodes: Array, node: int) -> int:
    return index(nodes[node + 1].first_arc)


@generic
def head(arcs: Arcs, node: int, arc: int) -> int:
    return index(arcs.records[index(arc)].head)


@generic
def twin(arcs: Arcs, arc: int) -> int:
    """The arc that leads back from the head."""
    return index(arcs.records[index(arc)].twin)


@generic
def residual(arcs: Arcs, node: int, arc: int) -> float:
    return arcs.records[index(arc)].residual


@generic
def set_residual(arcs: Arcs, node: int, arc: int, value: float) -> None:
    arcs.records[index(arc)].residual = value


@first_arc.register(LatticeArcs)
def _lattice_first_arc(arcs: LatticeArcs, nodes: Array, node: int) -> int:
    return FIRST_ARC


@stop_arc.register(LatticeArcs)
def _lattice_stop_arc(arcs: LatticeArcs, nodes: Array, node: int) -> int:
    return FIRST_ARC + arcs.degree


@head.register(LatticeArcs)
def _lattice_head(arcs: LatticeArcs, node: int, arc: int) -> int:
    return index(node + arcs.steps[index(arc)])


@twin.register(LatticeArcs)
def _lattice_twin(arcs: LatticeArcs, arc: int) -> int:
    return arc ^ 1


@residual.register(LatticeArcs)
def _lattice_residual(arcs: LatticeArcs, node: int, arc: int) -> float:
    return arcs.residuals[np.uint64(node * arcs.degree + arc)]


@set_residual.register(LatticeArcs)
def _set_lattice_residual(arcs: LatticeArcs, node: int, arc: int, value: float) -> None:
    arcs.residuals[np.uint64(node * arcs.degree + arc)] = value


@first_arc.register(GraphArcs)
def _graph_first_arc(arcs: GraphArcs, nodes: Array, node: int) -> int:
    return index(arcs.starts[node] + FIRST_ARC)


@stop_arc.register(GraphArcs)
def _graph_stop_arc(arcs: GraphArcs, nodes: Array, node: int) -> int:
    return index(arcs.starts[node + 1] + FIRST_ARC)


@head.register(GraphArcs)
def _graph_head(arcs: GraphArcs, node: int, arc: int) -> int:
    return index(arcs.others[index(arc - FIRST_ARC)])


@twin.register(GraphArcs)
def _graph_twin(arcs: GraphArcs, arc: int) -> int:
    return index(arcs.twins[index(arc - FIRST_ARC)] + FIRST_ARC)


@residual.register(GraphArcs)
def _graph_residual(arcs: GraphArcs, node: int, arc: int) -> float:
    return arcs.residuals[index(arc)]


@set_residual.register(GraphArcs)
def _set_graph_residual(arcs: GraphArcs, node: int, arc: int, value: float) -> None:
    arcs.residuals[index(arc)] = value


@inline
def residual_back(arcs: Arcs, node: int, arc: int) -> float:
    """The residual capacity of an arc's twin."""
    return residual(arcs, head(arcs, node, arc), twin(arcs, arc))


@inline
def push(arcs: Arcs, node: int, arc: int, flow: float) -> None:
    """Send `flow` along an arc, or against it if that is negative."""
    other = head(arcs, node, arc)
    back = twin(arcs, arc)
    set_residual(arcs, node, arc, residual(arcs, node, arc) - flow)
    set_residual(arcs, other, back, residual(arcs, other, back) + flow)


@inline
def is_within(part: Part, node: int) -> bool:
    """Whether a node is in the part's range, where no other thread touches it. It may be `ABSENT`."""
    return bool(np.uint64(node - part.first) <= np.uint64(part.last - part.first))
