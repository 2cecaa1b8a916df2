"""Disjoint sets of nodes, as trees in an array of `parents`.

`unite` never makes a parent later than its child, and `number_sets` relies on that.
"""

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline


@inline
def find_root(parents: Array, node: int) -> int:
    """The root of a node's tree. The path to it is halved on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inline
def _find_shallow_root(parents: Array, node: int) -> int:
    """The root of a node's tree. Three steps are taken at once, so the loop seldom runs and is seldom mispredicted."""
    root = parents[parents[parents[node]]]
    while parents[root] != root:
        parents[root] = parents[parents[root]]
        root = parents[root]
    return root


@inline
def unite(parents: Array, first: int, second: int) -> tuple[int, int]:
    """Join the sets of two nodes. Return the root that is left, and the other, which may be the same."""
    first_root = _find_shallow_root(parents, first)
    second_root = _find_shallow_root(parents, second)
    root = min(first_root, second_root)
    absorbed = max(first_root, second_root)
    parents[first] = root
    parents[second] = root
    parents[absorbed] = root
    return root, absorbed


@inline
def number_sets(parents: Array) -> int:
    """Replace each parent by the number of its set, in the order of their first nodes. Return how many there are."""
    count = 0
    for node in range(len(parents)):
        is_root = parents[node] == node
        parents[node] = count if is_root else parents[parents[node]]
        count += is_root
    return count
