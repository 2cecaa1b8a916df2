"""A face or a word that a model has fitted and scored, and how such detections overlap."""

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array

_SAME_PLACE = 0.5  # Of `overlaps`


class Detection(NamedTuple):
    """A face or a word that may exist."""

    box: tuple[float, ...]
    """(x0, y0, x1, y1), which may overhang the picture."""
    gain: float
    """Its log odds against a generic explanation of its pixels, in nats, with its prior included."""
    cover: Array
    """How much of each part of the box it hides, from 0 to 1, on a grid of any size that is stretched over the box."""
    look: Array
    """Its RGB colours there, on a grid of its own."""
    text: str = ""


def shared_areas(first: Array, second: Array) -> Array:
    """The area that each of some boxes (x0, y0, x1, y1) has in common with each of some others."""
    lows = np.maximum(first[:, None, :2], second[:, :2])
    highs = np.minimum(first[:, None, 2:], second[:, 2:])
    return (highs - lows).clip(0).prod(axis=2)


def areas(boxes: Array) -> Array:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def intersections_over_unions(first: Array, second: Array) -> Array:
    shared = shared_areas(first, second)
    return shared / (np.add.outer(areas(first), areas(second)) - shared)


def _share_of_ink_hidden(word: Detection, other: Detection) -> float:
    """How much of one word's cover lies under another's."""
    rows, columns = np.nonzero(word.cover > 0.5)
    x0, y0, x1, y1 = np.subtract(word.box, [*other.box[:2], *other.box[:2]])
    other_width, other_height = np.subtract(other.box[2:], other.box[:2])
    # As shares of the other's box
    x = (x0 + (columns + 0.5) / word.cover.shape[1] * (x1 - x0)) / other_width
    y = (y0 + (rows + 0.5) / word.cover.shape[0] * (y1 - y0)) / other_height
    inside = (x >= 0) & (x < 1) & (y >= 0) & (y < 1)
    cells = np.array([y[inside], x[inside]]).T * other.cover.shape[:2]
    return float(other.cover[*cells.astype(int).T].sum()) / max(len(rows), 1)


def overlaps(detections: list[Detection]) -> Array:
    """The share of the smaller that each pair has in common: of its box or, between two words, of its ink.

    Small print may stand beside a large word's descender, and the upright boxes of slanting lines overlap.
    """
    boxes = np.array([detection.box for detection in detections]).reshape(-1, 4)
    sizes = areas(boxes)
    shares = shared_areas(boxes, boxes) / np.minimum.outer(sizes, sizes)
    is_word = np.array([bool(detection.text) for detection in detections], bool)
    for i, j in np.argwhere(np.triu(shares * np.outer(is_word, is_word), 1)):
        smaller, larger = (i, j) if sizes[i] <= sizes[j] else (j, i)
        shares[i, j] = shares[j, i] = _share_of_ink_hidden(detections[smaller], detections[larger])
    return shares


def distinct(detections: list[Detection]) -> list[Detection]:
    """The best of each set that says the same of the same place. Left apart, they would share out its probability."""
    same_place = overlaps(detections) > _SAME_PLACE
    kept = np.zeros(len(detections), bool)
    for i in np.argsort([-detection.gain for detection in detections], kind="stable"):
        rivals = np.flatnonzero(kept & same_place[i])
        kept[i] = all(detections[j].text != detections[i].text for j in rivals)
    return [detections[i] for i in np.flatnonzero(kept)]


def window(picture: Array, box: Any, margin: float) -> tuple[Array, Array]:
    """The part of a picture within `margin` of a box, which is never empty, and its top left corner as (x, y)."""
    size = np.array(picture.shape[1::-1])
    low = np.clip(np.floor(np.subtract(box[:2], margin)), 0, size - 1).astype(int)
    high = np.clip(np.ceil(np.add(box[2:], margin)), low + 1, size).astype(int)
    return picture[low[1] : high[1], low[0] : high[0]], low
