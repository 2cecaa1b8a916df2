"""A partition that changes one node at a time, as both the local search and the Markov chain keep it."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.solvers.partition.graph import Index, SignedGraph, arcs_of

ALONE = -1
"""Stands for a new part."""


class Parts(NamedTuple):
    """There is a slot for a part for each node."""

    labels: Array
    sizes: Array
    vacant: Array
    """A stack of the empty slots."""
    n_vacant: Array
    """Its one entry is the stack's height."""
    contacts: Array
    """Zeros, or while a node is looked at, the sum of the costs between it and each part."""


@kernel
def _count_members(parts: Parts) -> None:
    for label in parts.labels:
        parts.sizes[label] += 1
    for slot in range(len(parts.sizes)):
        if parts.sizes[slot] == 0:
            parts.vacant[parts.n_vacant[0]] = slot
            parts.n_vacant[0] += 1


def parts_of(labels: Array) -> Parts:
    """The parts of `labels`, which are below their number, and which `relabel` changes in place."""
    count = len(labels)
    parts = Parts(labels, np.zeros(count, Index), np.empty(count, Index), np.zeros(1, np.int64), np.zeros(count))
    _count_members(parts)
    return parts


@inline
def relabel(parts: Parts, node: int, part: int) -> int:
    """Move a node to a part that has members, or to be `ALONE`. Return its new label."""
    old = parts.labels[node]
    parts.sizes[old] -= 1
    if parts.sizes[old] == 0:
        parts.vacant[parts.n_vacant[0]] = old
        parts.n_vacant[0] += 1
    if part == ALONE:
        parts.n_vacant[0] -= 1
        part = np.int64(parts.vacant[parts.n_vacant[0]])  # type: ignore[assignment]
    parts.sizes[part] += 1
    parts.labels[node] = part
    return part


@inline
def add_contacts(graph: SignedGraph, parts: Parts, node: int) -> None:
    for arc in arcs_of(graph, node):
        parts.contacts[parts.labels[graph.others[arc]]] += graph.costs[graph.edges[arc]]


@inline
def clear_contacts(graph: SignedGraph, parts: Parts, node: int) -> None:
    for arc in arcs_of(graph, node):
        parts.contacts[parts.labels[graph.others[arc]]] = 0.0


@kernel
def _inherit(labels: Array, clusters: Array, first_clusters: Array, inherited: Array) -> None:
    n_clusters = len(inherited)
    for node in range(len(labels)):
        if clusters[node] < n_clusters:
            first_clusters[labels[node]] = min(first_clusters[labels[node]], clusters[node])
    for node in range(len(labels)):
        if clusters[node] < n_clusters:
            inherited[clusters[node]] = first_clusters[labels[node]]


def labels_of_clusters(labels: Array, clusters: Array, n_clusters: int) -> Array:
    """The same partition on the contracted graph, if each cluster is within a part. A label is a first cluster."""
    inherited = np.empty(n_clusters, Index)
    _inherit(labels, clusters, np.full(len(labels), n_clusters, Index), inherited)
    return inherited
