"""The one partition that best stands for a set of samples."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.atoms import Atoms, merge_levels
from fieldwalk.parsing.regions.agreement import compare

_SLIVER = 0.003  # Of the picture's area


def losses(ours: Array, samples: Array, areas: Array) -> Array:
    """How wrong each of `ours` is if a sample is the truth: a blend of the benchmark's three scores."""
    covering, rand, variation = compare(ours, samples, areas)[:3]
    return (1 - covering + 1 - rand + variation / 4).clip(0)


def border_shares(pairs: Array, samples: Array) -> Array:
    """The share of samples that cut each border."""
    first, second = np.ascontiguousarray(pairs.T, np.intp)
    cuts = np.zeros(len(pairs))
    for sample in samples:
        cuts += sample[first] != sample[second]
    return cuts / len(samples)


def consensus(atoms: Atoms, samples: Array) -> Array:
    """The least expected loss, among partitions that keep the borders which samples most often cut."""
    shares = border_shares(atoms.pairs, samples)
    levels = merge_levels(atoms.pairs, atoms.lengths, shares)
    options = np.array([atoms.merged(levels < level) for level in np.linspace(0.1, 0.9, 17)])
    labels = options[losses(options, samples, atoms.areas).mean(axis=1).argmin()]
    # Ground that two regions dispute would be left as slivers. Each joins the neighbour that most often has it.
    while len(cut := np.flatnonzero(np.diff(labels[atoms.pairs]))):
        ends = labels[atoms.pairs[cut]].ravel()
        edges = cut.repeat(2)
        small = np.bincount(labels, atoms.areas)[ends] < _SLIVER * atoms.areas.sum()
        order = np.flatnonzero(small & (shares[edges] < 0.75))
        if not len(order):
            break
        order = order[np.argsort(shares[edges[order]], kind="stable")]
        gone = np.diff(labels[atoms.pairs])[:, 0] == 0
        gone[edges[order[np.unique(ends[order], return_index=True)[1]]]] = True
        labels = atoms.merged(gone)
    return labels
