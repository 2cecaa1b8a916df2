"""How well two segmentations agree: the Berkeley benchmark's region scores, and Martin's consistency error."""

from __future__ import annotations

from collections.abc import Iterable
from math import log2
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel

_NO_DATA = -1


class Agreement(NamedTuple):
    """Scores of a segmentation against people's, each averaged over the people.

    Attributes
    ----------
    covering : float
        The best intersection over union that each of a person's regions finds, weighted by its area.
    pri : float
        The probabilistic Rand index: the share of pairs of pixels that both put together, or both apart.
    vi : float
        The variation of information, in bits. Lower is better.
    gce, lce : float
        Martin's global and local consistency errors, which are 0 when one segmentation refines the other.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> fw.agreement([0, 0, 1, 1], [[7, 7, 3, 3]])
    Agreement(covering=1.0, pri=1.0, vi=0.0, gce=0.0, lce=0.0)
    """

    covering: float
    pri: float
    vi: float
    gce: float
    lce: float


@kernel
def _compare(ours: Array, theirs: Array, areas: Array, orders: Array, work: Array, scores: Array) -> None:
    """Score each row of `ours` against each of `theirs`. `orders` sorts the items of each of `ours` by region."""
    sizes = work[0]
    shared = work[1]
    best = work[2]
    total = areas.sum()
    for j in range(len(theirs)):
        sizes[:] = 0
        for item in range(len(areas)):
            sizes[theirs[j, item]] += areas[item]
        for i in range(len(ours)):
            best[:] = 0
            order = orders[i]
            start = 0
            split = 0.0
            bits = 0.0
            finer = 0.0
            coarser = 0.0
            local = 0.0
            while start < len(order):
                stop = start
                size = 0.0
                while stop < len(order) and ours[i, order[stop]] == ours[i, order[start]]:
                    shared[theirs[j, order[stop]]] += areas[order[stop]]
                    size = size + areas[order[stop]]
                    stop = stop + 1
                for item in order[start:stop]:
                    region = theirs[j, item]
                    both = shared[region]
                    other = sizes[region]
                    if both:
                        best[region] = max(best[region], other * both / (size + other - both))
                        shared[region] = 0
                        split += both * (size + other - 2 * both)
                        bits += both * log2(size * other / both**2)
                        finer = finer + both * (1 - both / size)
                        coarser = coarser + both * (1 - both / other)
                        local += both * (1 - both / min(size, other))
                start = stop
            rand = total - split / max(total - 1, 1)
            for k, score in enumerate((best.sum(), rand, bits, min(finer, coarser), local)):
                scores[k, i, j] = score / total


def compare(ours: Array, theirs: Array, areas: Array) -> Array:
    """The five scores, shaped (5, ours, theirs), of partitions of items with given areas. Regions count from 0."""
    ours = np.ascontiguousarray(ours, np.int64)
    theirs = np.ascontiguousarray(theirs, np.int64)
    scores = np.empty((len(Agreement._fields), len(ours), len(theirs)))
    work = np.zeros((3, theirs.max() + 1))
    _compare(ours, theirs, areas.astype(float), np.argsort(ours, axis=1), work, scores)
    return scores


def _read_labels(labels: ArrayLike) -> np.ma.MaskedArray:
    """Labels, masked where there is no data."""
    values: np.ma.MaskedArray = np.ma.asarray(labels)
    if values.dtype.kind == "f":
        values = np.ma.masked_invalid(values)
    if values.dtype.kind in "if" and not (values < _NO_DATA).any():
        values = np.ma.masked_equal(values, _NO_DATA)
    return values


def _scores(ours: np.ma.MaskedArray, theirs: np.ma.MaskedArray) -> Array:
    both = ~(np.ma.getmaskarray(ours) | np.ma.getmaskarray(theirs))
    if not both.any():
        raise ValueError("labels and one of the people have no pixel with data in common")
    first, second = (np.unique(part.data[both], return_inverse=True)[1][None] for part in (ours, theirs))
    return compare(first, second, np.ones(first.size))[:, 0, 0]


def agreement(labels: ArrayLike, people: Iterable[ArrayLike]) -> Agreement:
    """Score a segmentation against other segmentations. Only which pixels share a label matters.

    A pixel is left out of a comparison if either side has no data there: it is masked, NaN, or −1 in a segmentation
    with no lower label.

    Parameters
    ----------
    labels : array_like
        Each pixel's region.
    people : iterable of array_like
        One or more segmentations of the same shape, which count as the truth.

    Returns
    -------
    Agreement

    Raises
    ------
    ValueError
        If there are no pixels with data or no people, or the shapes differ.

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, PAMI, 2011: the Berkeley benchmark, BSDS500.

    Examples
    --------
    Splitting a person's one region in halves covers half of it, and adds one bit.

    >>> import fieldwalk as fw
    >>> scores = fw.agreement([0, 0, 1, 1], [[0, 0, 0, 0]])
    >>> scores.covering, scores.vi, scores.gce
    (0.5, 1.0, 0.0)
    """
    ours = _read_labels(labels)
    theirs = [_read_labels(person) for person in people]
    if not ours.size or not theirs or any(person.shape != ours.shape for person in theirs):
        raise ValueError(f"people must be a sequence of one or more segmentations of shape {ours.shape}")
    return Agreement(*np.mean([_scores(ours, person) for person in theirs], axis=0).tolist())
