"""A set of labels at each site, as bits: label k of a site is bit k mod 32 of entry (k div 32, site)."""

from math import ceil
from typing import Any

import numpy as np
from numba.extending import intrinsic

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, pieces

LABELS_PER_WORD = 32
_SITES_PER_TASK = 2**18

ALL_LABELS = np.zeros((0, 0), np.int32)
"""Stands for the sets in which every site has every label."""


def empty_label_sets(n_sites: int, n_labels: int) -> Array:
    return np.zeros((ceil(n_labels / LABELS_PER_WORD), n_sites), np.int32)


@inline
def has_label(label_sets: Array, site: int, label: int) -> bool:
    return (label_sets[label // LABELS_PER_WORD, site] >> (label % LABELS_PER_WORD)) & 1 != 0


@intrinsic
def _count_bits(typing_context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return word(word), emit


@kernel
def _count_choices(label_sets: Array, labels: Array, counts: Array, start: int, stop: int) -> None:
    """Add to each site of a range the size of its set, without its own label."""
    for row in range(len(label_sets)):
        words = label_sets[row][start:stop]
        own_labels = labels[start:stop]
        own_counts = counts[start:stop]
        for i in range(len(words)):
            label = np.int32(own_labels[i])
            own_bit = np.int32(label // LABELS_PER_WORD == row) << (label % LABELS_PER_WORD)
            own_counts[i] += _count_bits(np.uint32(words[i] & ~own_bit)) * (label >= 0)


def count_choices(label_sets: Array, labels: Array, pool: WorkerPool) -> Array:
    """How many labels each site's set has besides its own, or 0 at a dead site."""
    counts = np.zeros(len(labels), np.int16)
    pool.map(
        lambda sites: _count_choices(label_sets, labels, counts, sites.start, sites.stop),
        pieces(len(labels), _SITES_PER_TASK),
    )
    return counts
