"""Making and breaking links: the splits and merges of curves, and their joining of trees and parallel groups."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import scalar_uniform
from fieldwalk.mcmc.jumps import accepts
from fieldwalk.parsing.energy import Objects
from fieldwalk.parsing.state import ObjectState

_TRIED = 0.8  # The share of links that a sweep tries. With all, one that has no reward would alternate for ever.


@inline
def set_ports(objects: Objects, state: ObjectState, edge: int, taken: bool) -> None:
    state.taken[objects.ports[edge, 0]] = taken
    state.taken[objects.ports[edge, 1]] = taken


@inline
def ports_are_free(objects: Objects, state: ObjectState, edge: int) -> bool:
    return not (state.taken[objects.ports[edge, 0]] or state.taken[objects.ports[edge, 1]])


@inline
def _toggle(objects: Objects, state: ObjectState, edge: int, uniform: float) -> None:
    """Offer to make or break one link, whose ends exist."""
    linked = state.linked[edge]
    log_ratio = -objects.rewards[edge] if linked else objects.rewards[edge]
    if (linked or ports_are_free(objects, state, edge)) and accepts(log_ratio, uniform):
        state.linked[edge] = not linked
        set_ports(objects, state, edge, not linked)


@inline
def sweep_links(objects: Objects, state: ObjectState, key: np.uint64) -> None:
    for edge in range(len(objects.rewards)):
        first, second = objects.graph.pairs[edge]
        if state.exists[first] and state.exists[second] and scalar_uniform(key, 2 * edge) < _TRIED:
            _toggle(objects, state, edge, scalar_uniform(key, 2 * edge + 1))


@kernel
def _link_in_order(objects: Objects, state: ObjectState, order: Array) -> None:
    for edge in order:
        _toggle(objects, state, edge, 1.0)


def best_linked(objects: Objects, exists: Array) -> ObjectState:
    """The candidates that `exists` marks, with links made greedily, the best first."""
    state = ObjectState.of(objects, exists)
    possible = np.flatnonzero(exists[objects.graph.pairs].all(axis=1))
    _link_in_order(objects, state, possible[np.argsort(-objects.rewards[possible], kind="stable")])
    return state
