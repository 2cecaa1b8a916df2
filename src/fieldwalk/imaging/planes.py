"""Reductions over the classes of scores that are stored as planes: float32, shaped (classes, *picture)."""

from collections.abc import Callable

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool, pieces

_SCORES_PER_PIECE = 2**17  # A few arrays of this many fit in the second-level cache.


def flat(planes: Array) -> Array:
    """A view shaped (classes, pixels)."""
    return planes.reshape(len(planes), -1)


def per_plane(values: Array, planes: Array) -> Array:
    """One value for each plane, shaped to broadcast against `planes`."""
    return np.asarray(values, np.float32).reshape(-1, *[1] * (planes.ndim - 1))


def pick(planes: Array, labels: Array) -> Array:
    """Each pixel's score for its label."""
    pixels = np.arange(labels.size)
    return planes.reshape(-1)[labels.reshape(-1).astype(np.intp) * labels.size + pixels].reshape(labels.shape)


def in_pieces(planes: Array, function: Callable[[slice], None], pool: WorkerPool) -> None:
    """Call `function` on slices of the flattened pixels, which are shared among the threads."""
    pixels = planes[0].size
    step = max(_SCORES_PER_PIECE // len(planes), 1024)
    pool.map(function, pieces(pixels, step))


@kernel
def _top_two(planes: Array, start: int, labels: Array, best: Array, second: Array) -> None:
    for label in range(len(planes)):
        scores = planes[label, start : start + len(labels)]
        for pixel in range(len(labels)):
            score = scores[pixel]
            leader = best[pixel]
            second[pixel] = max(second[pixel], min(score, leader))
            labels[pixel] = label if score > leader else labels[pixel]
            best[pixel] = max(score, leader)


def best_class(planes: Array, pool: WorkerPool) -> tuple[Array, Array]:
    """Each pixel's highest class, the first if several tie, and its margin over the next."""
    rows = flat(np.require(planes, np.float32, ["C", "W"]))
    labels = np.zeros(rows.shape[1], np.int32)
    margins = np.full(rows.shape[1], -np.inf, np.float32)

    def search(piece: slice) -> None:
        second = margins[piece].copy()
        _top_two(rows, piece.start, labels[piece], margins[piece], second)
        margins[piece] -= second

    in_pieces(rows, search, pool)
    return labels.reshape(planes.shape[1:]), margins.reshape(planes.shape[1:])


def normalise_exponentials(logits: Array) -> None:
    """The softmax of a (classes, pixels) view, in place."""
    logits -= logits.max(axis=0)
    np.exp(logits, out=logits)
    logits *= 1 / logits.sum(axis=0)


def softmax(logits: Array, pool: WorkerPool, scale: float = 1.0) -> Array:
    """The probabilities that are proportional to exp(scale · logits)."""
    probabilities = np.empty(logits.shape, np.float32)
    source = flat(logits)
    target = flat(probabilities)

    def convert(piece: slice) -> None:
        np.multiply(source[:, piece], np.float32(scale), out=target[:, piece])
        normalise_exponentials(target[:, piece])

    in_pieces(logits, convert, pool)
    return probabilities
