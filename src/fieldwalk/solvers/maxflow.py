"""`min_cut`: the minimum cut between a source and a sink, in a network given as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.punctuality import punctual
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import pieces
from fieldwalk.models.checks import check_memory, real_array
from fieldwalk.models.edges import check_pairs
from fieldwalk.solvers.flow.cut import divide
from fieldwalk.solvers.flow.edge_lists import add_arcs, count_arcs, cut_edges, cut_network, start_nodes
from fieldwalk.solvers.flow.network import SINK, listed_network, network_bytes

# An infinite capacity is replaced by this multiple of the sum of the finite ones, so that flows can be subtracted.
_INFINITY_FACTOR = 1e10
_WORK_PER_EDGE = 500  # Very roughly, in nanoseconds. A long cut runs where Ctrl-C can stop it.
_EDGES_PER_COPY = 2**17  # Between looks at the clock


@dataclass(frozen=True)
class Cut:
    """What `min_cut` returns.

    Attributes
    ----------
    value : float
        The capacity of the cut, which is the maximum flow.
    side : ndarray of bool
        False for the nodes on the source's side, and True for those on the sink's: the smallest such set.
    stopped : str
        "optimal", or "time_limit" for a cut that need not be the minimum. `value` is then that cut's capacity.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> fw.min_cut(edges=[[0, 1]], capacities=2.0, source=[5, 0], sink=[0, 5])
    Cut(value=2.0, side=array([False,  True]), stopped='optimal')
    """

    value: float
    side: Array
    stopped: str = "optimal"


def _check_network(
    edges: ArrayLike, capacities: ArrayLike, source: ArrayLike, sink: ArrayLike
) -> tuple[Array, Array, Array, Array]:
    """The arguments of `min_cut` as arrays. The capacities have one column, or one for each direction."""
    from_source = real_array(source, "source").astype(float, copy=False)
    to_sink = real_array(sink, "sink").astype(float, copy=False)
    if from_source.ndim != 1 or from_source.shape != to_sink.shape:
        raise ValueError(
            f"source and sink must each have one capacity per node, not {from_source.shape} and {to_sink.shape}"
        )
    pairs = check_pairs(edges, len(from_source))
    given = real_array(capacities, "capacities").astype(float, copy=False)
    if given.shape not in ((), (len(pairs),), pairs.shape):
        raise ValueError(f"capacities must have shape {(len(pairs),)} or {pairs.shape}, not {given.shape}")
    for name, values in (("capacities", given), ("source", from_source), ("sink", to_sink)):
        if not values.min(initial=0) >= 0:  # Written this way to refuse NaN too.
            index = np.argwhere(~(values >= 0))[0].tolist()
            raise ValueError(f"{name} must be zero or more, but {name}{index} is {values[tuple(index)]}")
    columns = given if given.ndim == pairs.ndim else np.full(len(pairs), given)[:, None]
    plain = partial(np.require, requirements=["C", "W"])  # So that each kernel is compiled once
    return pairs, plain(columns), plain(from_source), plain(to_sink)


def _finite_sum(values: Array) -> float:
    total = values.sum()
    return total if total < inf else values.sum(where=values < inf)


def find_sides(pairs: Array, capacities: Array, from_source: Array, to_sink: Array, run: Run) -> tuple[Array, str]:
    """Whether each node is on the sink's side, and why the search stopped."""
    n_nodes = len(from_source)
    n_arcs = 2 * len(pairs)
    check_memory(network_bytes(n_nodes, n_arcs, is_listed=True) + pairs.nbytes, f"a cut of {len(pairs):,} edges")
    max_capacity = _INFINITY_FACTOR * sum(map(_finite_sum, (capacities, from_source, to_sink))) + 1
    network = listed_network(n_nodes, n_arcs)
    reach = count_arcs(network, pairs)
    start_nodes(network, from_source, to_sink, max_capacity)
    for piece in pieces(len(pairs), _EDGES_PER_COPY):
        if run.overdue():
            return to_sink > from_source, "time_limit"
        add_arcs(network, pairs[piece], capacities[piece], max_capacity)

    division = divide(n_nodes, span=n_nodes, reach=reach, degree=n_arcs / max(n_nodes, 1))
    members = np.arange(n_nodes, dtype=np.uint32)
    work = _WORK_PER_EDGE * len(pairs)
    finished = run.pool.run(cut_network, network, members, division, work=work, tasks=2 ** (division.n_levels - 1))
    return network.nodes["tree"][:n_nodes] == SINK, "optimal" if finished else "time_limit"


def cut_value(pairs: Array, capacities: Array, from_source: Array, to_sink: Array, on_sink_side: Array) -> float:
    """It is summed from the caller's own capacities, so it is free of the flow's rounding."""
    return float(np.where(on_sink_side, from_source, to_sink).sum() + cut_edges(pairs, capacities, on_sink_side))


def min_cut(
    edges: ArrayLike,
    capacities: ArrayLike,
    source: ArrayLike,
    sink: ArrayLike,
    *,
    time_limit: float | None = None,
    threads: int | None = None,
) -> Cut:
    """The cheapest way to separate a source from a sink, by augmenting paths [1]_ and pseudoflow [2]_.

    Parameters
    ----------
    edges : array_like of shape (E, 2)
        The two nodes of each edge, numbered from 0. The source and the sink are not among the nodes.
    capacities : number, or array_like of shape (E,) or (E, 2)
        Each edge's capacity in both directions, or from its first node to its second and back. `inf` is allowed.
    source, sink : array_like of shape (N,)
        The capacity from the source to each node, and from each node to the sink. A node on the sink's side pays
        the first, and one on the source's side the second.
    time_limit : float, optional
        Seconds, not counting compilation.
    threads : int, optional
        By default, one for each core. They help if neighbours have nearby numbers, and never change the result.

    Returns
    -------
    Cut
        The cut's capacity, each node's side, and why the search stopped.

    Raises
    ------
    ValueError
        If a capacity is negative or NaN, an edge names no node, or the shapes disagree.

    References
    ----------
    .. [1] Y. Boykov and V. Kolmogorov, "An experimental comparison of min-cut/max-flow algorithms for energy
       minimization in vision", IEEE Transactions on Pattern Analysis and Machine Intelligence, 2004.
    .. [2] D. S. Hochbaum, "The pseudoflow algorithm: a new algorithm for the maximum-flow problem", Operations
       Research, 2008.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> cut = fw.min_cut(edges=[[0, 1], [1, 2]], capacities=[3.0, 0.5], source=[4, 0, 0], sink=[0, 1, 2])
    >>> cut.value
    1.5
    >>> cut.side.tolist()
    [False, False, True]
    """
    with Run("cutting", time_limit, seed=0, threads=threads, progress=False) as run, punctual(run):
        network = _check_network(edges, capacities, source, sink)
        on_sink_side, stopped = find_sides(*network, run)
        return Cut(cut_value(*network, on_sink_side), on_sink_side, stopped)
