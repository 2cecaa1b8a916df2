"""The arguments of `multicut`, checked, and as a graph whose nodes are numbered from 0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import MAX_SITES, check_memory, from_tensor, real_array, whole_number
from fieldwalk.solvers.partition.graph import Index, components

MAX_EDGES = 2**31 - 1  # Their arcs are numbered in uint32.
_MAX_COST = 1e150  # So that no sum overflows
# Ids index the labels unless they pass both of these limits.
_MAX_INDEXED_IDS = 2**24
_MAX_INDEXED_IDS_PER_EDGE = 16
_BYTES_PER_EDGE = 200
_BYTES_PER_ID = 24


class Problem(NamedTuple):
    pairs: Array
    """The caller's edges, between **sites**: nodes that are numbered without wide gaps."""
    costs: Array
    ids: Array
    """The id of each entry of the result's labels."""
    entries: Array | slice
    """The entry of each site. Any other entry is a node with no edge."""
    clusters: Array
    """For each site, its set of sites that must be joined."""
    n_clusters: int


def id_array(ids: ArrayLike, name: str) -> Array:
    """`ids` as an array, in which no integer of theirs is rounded."""
    given = np.asanyarray(from_tensor(ids))
    if given.dtype.kind == "O" or (given.dtype.kind == "f" and isinstance(ids, list | tuple)):
        # NumPy makes floats of a list whose integers lie on both sides of 2⁶³, and objects of pandas' own integers.
        objects = np.array(ids, object)
        if all(isinstance(i, int | np.integer) and 0 <= i < 2**64 for i in objects.flat):
            return objects.astype(np.uint64)
    if given.dtype.kind in "OSU":
        raise ValueError(
            f"{name} must be an array of whole numbers from 0 to 2^64 - 1, not of {given.dtype}. "
            "Are they names? Number them with numpy.unique(names, return_inverse=True)"
        )
    return real_array(given, name)


def is_exactly_whole(ids: Array) -> Array | bool:
    """A float counts only if it is too small to be another id, rounded."""
    if ids.dtype.kind != "f":
        return True
    return (ids == np.floor(ids)) & (abs(ids) <= 2.0 ** (np.finfo(ids.dtype).nmant + 1))


def _check_edges(edges: ArrayLike) -> tuple[Array, int]:
    """The edges, and 1 + the largest id."""
    ends = id_array(edges, "edges")
    if not ends.size:
        return np.zeros((0, 2), np.uint64), 0
    if ends.ndim != 2 or ends.shape[1] != 2:
        raise ValueError(f"edges must have shape (E, 2), not {ends.shape}")
    if len(ends) > MAX_EDGES:
        raise ValueError(f"a multicut may have at most {MAX_EDGES:,} edges, not {len(ends):,}")
    valid = (ends >= 0) & is_exactly_whole(ends)
    if not valid.all():
        edge = int(np.argmin(valid.all(axis=1)))
        raise ValueError(
            f"edge {edge} is {ends[edge].tolist()}, but nodes are whole numbers from 0, held exactly by their type"
        )
    return ends, int(ends.max()) + 1


def _check_costs(costs: ArrayLike, n_edges: int) -> Array:
    given = real_array(costs, "costs")
    if given.shape not in ((), (n_edges,)):
        raise ValueError(f"costs must be a number or have shape ({n_edges},), not {given.shape}")
    values = np.full(n_edges, given, float)
    valid = ((values <= _MAX_COST) & (values >= -_MAX_COST)) | np.isinf(values)
    if not valid.all():
        edge = int(np.argmin(valid))
        raise ValueError(f"costs must be within ±{_MAX_COST:g} or infinite, but edge {edge} has {values[edge]}")
    return values


def _join_what_must_be(ends: Array, pairs: Array, costs: Array, n_sites: int) -> tuple[Array, int]:
    must_join = pairs[np.flatnonzero(costs == np.inf)]
    clusters, n_clusters = components(must_join, np.ones(len(must_join)), np.zeros(n_sites, Index))
    must_cut = np.flatnonzero(costs == -np.inf)
    impossible = must_cut[np.equal(*clusters[pairs[must_cut].T])]
    if len(impossible):
        edge = impossible[0]
        raise ValueError(
            f"edge {edge}, {ends[edge].tolist()}, has a cost of -inf and must be cut, "
            "but its ends are one node, or are linked by edges of cost inf, which must not be"
        )
    return clusters, n_clusters


def check_problem(edges: ArrayLike, costs: ArrayLike, n_nodes: int | None) -> Problem:
    ends, n_ids = _check_edges(edges)
    if n_nodes is None:
        ids_are_indices = n_ids <= min(max(_MAX_INDEXED_IDS, _MAX_INDEXED_IDS_PER_EDGE * len(ends)), MAX_SITES)
    else:
        n_nodes = whole_number(n_nodes, "n_nodes", 0)
        if not n_ids <= n_nodes <= MAX_SITES:
            raise ValueError(
                f"n_nodes must be above every id and at most {MAX_SITES:,}, not {n_nodes:,}; the edges need {n_ids:,}"
            )
        n_ids = n_nodes
        ids_are_indices = True
    n_entries = n_ids if ids_are_indices else 2 * len(ends)
    check_memory(_BYTES_PER_EDGE * len(ends) + _BYTES_PER_ID * n_entries, f"a multicut of {len(ends):,} edges")
    values = _check_costs(costs, len(ends))

    entries: Array | slice = slice(None)
    if n_ids <= 2 * len(ends):
        ids = np.arange(n_ids)
        n_sites = n_ids
        pairs = ends.astype(Index, order="C")
    else:
        ids, sites = np.unique(ends.astype(np.uint64), return_inverse=True)
        n_sites = len(ids)
        pairs = sites.reshape(-1, 2).astype(Index, order="C")
        if ids_are_indices:
            entries = ids
            ids = np.arange(n_ids)
    return Problem(pairs, values, ids, entries, *_join_what_must_be(ends, pairs, values, n_sites))
