"""The edges of a grid as a list, for one that is no plain lattice: it wraps, reaches further, or has shifts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.models.adjacency import EdgeTerms, list_terms
from fieldwalk.models.checks import check_memory
from fieldwalk.models.contrast import Offset, wrapped_ends
from fieldwalk.models.convex import Convex, check_shifted_edges
from fieldwalk.models.neighbours import OffsetTerm
from fieldwalk.models.reduction import Signs, reduce_pairwise, reduce_shifts

_BYTES_PER_EDGE = 100  # Its two arcs, its entry in the list, and the arrays that build them


def list_grid_terms(terms: dict[Offset, OffsetTerm], live: Array, periodic: Sequence[int], n_labels: int) -> EdgeTerms:
    """The terms of a grid whose sites are numbered in C order. An edge from a site to itself is left out."""
    check_memory(_BYTES_PER_EDGE * live.size * len(terms), f"a grid of {live.size:,} sites and {len(terms)} offsets")
    sites = np.arange(live.size, dtype=np.int32).reshape(live.shape)
    pairs = []
    weights = []
    shifts = []
    for offset, term in terms.items():
        first, second = wrapped_ends(offset, live.shape, periodic)
        kept = live[first] & live[second] & (term.weights != 0) & (sites[first] != sites[second])
        pairs.append(np.column_stack([sites[first][kept], sites[second][kept]]))
        weights.append(np.broadcast_to(term.weights, kept.shape)[kept] / np.float64(term.length))
        if isinstance(term.pairwise, Convex):
            shifts.append(np.broadcast_to(term.pairwise.shifts, kept.shape)[kept])
    all_pairs = np.concatenate(pairs)
    all_weights = np.concatenate(weights, dtype=float)

    costs = [term.pairwise for term in terms.values()]
    if isinstance(costs[0], Convex):
        all_shifts = np.concatenate(shifts, dtype=float)
        check_shifted_edges(all_pairs, all_weights, all_shifts, live.shape)
        reduced = reduce_shifts(costs[0], all_shifts, n_labels)
        return list_terms(live.size, all_pairs, all_weights, reduced, slice(len(all_pairs)))
    signs = [Signs(negative=bool((values < 0).any()), positive=bool((values > 0).any())) for values in weights]
    reduced = reduce_pairwise(costs, signs, n_labels)  # type: ignore[arg-type]
    offset_of_edge = np.repeat(np.arange(len(costs)), [len(values) for values in weights])
    return list_terms(live.size, all_pairs, all_weights, reduced, offset_of_edge)


def listed_arguments(terms: dict[Offset, OffsetTerm], periodic: Sequence[int], ndim: int) -> dict[str, Any]:
    """A copy of the arguments from which `Grid` would make these terms again."""
    pairwise: Any = {offset: term.pairwise for offset, term in terms.items()}
    if isinstance(first_cost := next(iter(pairwise.values())), Convex):
        pairwise = replace(first_cost, shifts={offset: cost.shifts.copy() for offset, cost in pairwise.items()})
    return {
        "pairwise": pairwise,
        "weights": {offset: term.weights.copy() for offset, term in terms.items()},
        "offsets": tuple(terms),
        "periodic": tuple(axis in periodic for axis in range(ndim)),
    }
