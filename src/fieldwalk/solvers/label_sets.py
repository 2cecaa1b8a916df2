"""A set of labels at each site, as bits: label k of a site is bit k mod 32 of entry (k div 32, site)."""

from math import ceil

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline

LABELS_PER_WORD = 32

ALL_LABELS = np.zeros((0, 0), np.int32)
"""Stands for the sets in which every site has every label."""


def empty_label_sets(n_sites: int, n_labels: int) -> Array:
    return np.zeros((ceil(n_labels / LABELS_PER_WORD), n_sites), np.int32)


@inline
def has_label(label_sets: Array, site: int, label: int) -> bool:
    return (label_sets[label // LABELS_PER_WORD, site] >> (label % LABELS_PER_WORD)) & 1 != 0
