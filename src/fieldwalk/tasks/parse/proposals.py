"""From what a detector of faces or words proposes, to detections that the models have fitted and scored."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.parsing.likelihoods.faces import face_detections
from fieldwalk.parsing.likelihoods.words import word_detections
from fieldwalk.parsing.placement import IN_PLACE, Placement
from fieldwalk.parsing.proposals.detections import Detection, window
from fieldwalk.parsing.proposals.detectors import search_for_faces, search_for_words
from fieldwalk.tasks.photograph import Photograph

Detector: TypeAlias = Callable[[Array], Iterable[Any]]
DETECTED_KINDS = ("faces", "words")

# A box is ignored unless enough of it is inside the picture to fit a model to.
_MIN_VISIBLE_SIDE = 2  # Pixels
_MIN_VISIBLE_SHARE = 0.2
_MIN_VALID_SHARE = 2 / 3  # Of the pixels in a face or a word. With fewer, the model would be judging the filling.


def _as_corners(box: Any) -> Array:
    """A detector's box as four (x, y) corners, clockwise from the top left."""
    message = f"a detector's box must be (x0, y0, x1, y1) or four (x, y) corners, not {box!r}"
    try:
        corners = np.array(box, float)
    except (ValueError, TypeError):
        raise ValueError(message) from None
    if corners.shape == (4,):
        x0, y0, x1, y1 = corners
        corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    if corners.shape != (4, 2) or not np.isfinite(corners).all():
        raise ValueError(message)
    return corners


def _is_visible(corners: Array, shape: tuple[int, ...]) -> bool:
    height, width = shape[:2]
    sides = np.ptp(corners, axis=0)
    visible_sides = np.ptp(corners.clip(0, (width, height)), axis=0)
    return visible_sides.min() >= _MIN_VISIBLE_SIDE and visible_sides.prod() > _MIN_VISIBLE_SHARE * sides.prod()


def _faces(rgb: Array, proposals: list[Any], placement: Placement, run: Run) -> list[Detection]:
    boxes = [placement.corners_within(_as_corners(box)) for box in proposals]
    visible = [corners for corners in boxes if _is_visible(corners, rgb.shape)]
    upright_boxes = [np.append(corners.min(axis=0), corners.max(axis=0)) for corners in visible]
    return face_detections(rgb, np.reshape(upright_boxes, (-1, 4)), run)


def _words(rgb: Array, proposals: list[Any], placement: Placement, run: Run) -> list[Detection]:
    if not all(hasattr(line, "__len__") and len(line) == 2 and isinstance(line[1], str) for line in proposals):
        raise ValueError("a detector of words must return pairs of a box and its text")
    lines = [(placement.corners_within(_as_corners(box)), text) for box, text in proposals]
    visible = [(corners, text) for corners, text in lines if _is_visible(corners, rgb.shape)]
    return word_detections(rgb, visible, run)


def detect(photograph: Photograph, kind: str, own_detector: Detector | None, run: Run) -> list[Detection]:
    """Run a detector of "faces" or "words", and fit a model to each proposal.

    The caller's own detector is shown a picture of the caller's shape, since it may have its boxes from elsewhere.
    """
    rgb, coverage, _, frame = photograph
    shown = np.rint(255 * rgb).astype(np.uint8)
    proposals: list[Any]
    if own_detector is None:
        proposals = search_for_faces(shown, run) if kind == "faces" else search_for_words(shown, run)
        placement = IN_PLACE
    else:
        returned = own_detector(frame.padded(shown))
        if not isinstance(returned, Iterable):
            raise ValueError(f"the detector of {kind} must return a list, which may be empty, not {returned!r}")
        proposals = list(returned)
        placement = frame.placement(rgb.shape)
    found = (_faces if kind == "faces" else _words)(rgb, proposals, placement, run)
    return [one for one in found if window(coverage.valid, one.box, 0)[0].mean() >= _MIN_VALID_SHARE]
