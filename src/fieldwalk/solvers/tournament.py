"""A priority queue for kernels, in which any item's key can change: a tournament tree.

With n items, nodes n to 2n − 1 are the leaves, and node k holds the winner of nodes 2k and 2k + 1.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine

_ROOT = 1


class Tournament(NamedTuple):
    keys: Array
    winners: Array


def allocate_tournament(n_items: int) -> Tournament:
    """Fill in its `keys`, and call `play_all`."""
    return Tournament(np.empty(n_items), np.empty(2 * n_items, np.int32))


@inline
def _play(queue: Tournament, node: int) -> int:
    """The winner at a node: the item with the lower key, or on a tie the lower item."""
    first = min(queue.winners[2 * node], queue.winners[2 * node + 1])
    second = max(queue.winners[2 * node], queue.winners[2 * node + 1])
    return second if queue.keys[second] < queue.keys[first] else first


@routine
def play_all(queue: Tournament) -> None:
    n_items = len(queue.keys)
    for item in range(n_items):
        queue.winners[n_items + item] = item
    for node in range(n_items - 1, 0, -1):
        queue.winners[node] = _play(queue, node)


@routine
def set_key(queue: Tournament, item: int, key: float) -> None:
    if queue.keys[item] == key:
        return
    queue.keys[item] = key
    node = (len(queue.keys) + item) // 2
    while node >= _ROOT:
        winner = _play(queue, node)
        if winner == queue.winners[node] and winner != item:
            return  # Nothing above this node changes.
        queue.winners[node] = winner
        node //= 2


@inline
def lowest(queue: Tournament) -> int:
    """The item with the lowest key."""
    return np.int64(queue.winners[_ROOT])  # type: ignore[return-value]
