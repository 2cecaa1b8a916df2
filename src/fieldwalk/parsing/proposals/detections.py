"""What faces and words share: a box, a look, and cheap tests before the dear fit."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.theory.testing import order_tests

Suspect = TypeVar("Suspect")
_TRIALS = 8


class Detection(NamedTuple):
    """A face or a word that may exist."""

    box: tuple[float, ...]
    gain: float
    cover: Array
    """How much of each part of the box it hides when it is drawn."""
    look: Array
    """Its colours there."""
    text: str = ""


def overlaps(detections: list[Detection]) -> Array:
    """The share of the smaller box that each pair has in common."""
    boxes = np.array([detection.box for detection in detections]).reshape(-1, 2, 2)
    sizes = np.diff(boxes, axis=1).prod(axis=(1, 2))
    shared = np.minimum(boxes[:, None, 1], boxes[:, 1]) - np.maximum(boxes[:, None, 0], boxes[:, 0])
    return shared.clip(0).prod(axis=2) / np.minimum.outer(sizes, sizes)


def distinct(detections: list[Detection]) -> list[Detection]:
    """The best of each set that says the same of the same place. Left apart, they would share out its probability."""
    shared = overlaps(detections)
    kept = list[int]()
    for i in np.argsort([-detection.gain for detection in detections], kind="stable"):
        if not any(shared[i, j] > 0.5 and detections[i].text == detections[j].text for j in kept):
            kept.append(i)
    return [detections[i] for i in sorted(kept)]


def window(picture: Array, box: Any, margin: float) -> tuple[Array, Array]:
    """The part of a picture within `margin` of a box, which is never empty, and its top left corner as (x, y)."""
    size = np.array(picture.shape[1::-1])
    low = np.clip(np.floor(np.subtract(box[:2], margin)), 0, size - 1).astype(int)
    high = np.clip(np.ceil(np.add(box[2:], margin)), low + 1, size).astype(int)
    return picture[low[1] : high[1], low[0] : high[0]], low


def screen(
    suspects: list[Suspect], tests: Sequence[Callable[[Suspect], Any]], overdue: Callable[[], bool] = lambda: False
) -> list[Suspect]:
    """The suspects that pass every test. The first few meet them all, which measures the order for the rest."""
    passed = []
    costs = []
    for test in tests:
        start = time.perf_counter()
        passed.append([bool(test(suspect)) for suspect in suspects[:_TRIALS]])
        costs.append(time.perf_counter() - start + 1e-9)
    order = order_tests(costs, [1 - sum(row) / _TRIALS for row in passed])
    first = [suspect for suspect, *results in zip(suspects, *passed) if all(results)]
    return first + [
        suspect for suspect in suspects[_TRIALS:] if not overdue() and all(tests[i](suspect) for i in order)
    ]
