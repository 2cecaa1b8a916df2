"""The default sources of proposals: a boosted cascade for faces, and an OCR engine for words."""

from __future__ import annotations

import numpy as np
from PIL import Image

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import at_most
from fieldwalk.parsing.proposals import cascade, ocr

MAX_CASCADE_PIXELS = 1e6
"""A larger picture is reduced to this before faces are looked for."""
_FACE_NANOSECONDS = 800  # Roughly, for each pixel: the cascade, and the face model on what it proposes


def cascade_nanoseconds(threads: int) -> float:
    """Roughly how long the search for faces takes for each pixel."""
    return _FACE_NANOSECONDS / min(threads, len(cascade.VIEWS))


def propose_faces(image: Array, threads: int | None = None) -> list[tuple[float, ...]]:
    """The boxes in which a boosted cascade suspects a face. This is the default detector of `parse`.

    Parameters
    ----------
    image : uint8 ndarray of shape (rows, columns, 3)
        An RGB picture.
    threads : int, optional
        By default, one for each core.

    Returns
    -------
    list of tuple of float
        Each is (x0, y0, x1, y1). One face has several, and most hold none: `parse` tests each against its model.

    References
    ----------
    Viola and Jones, "Rapid Object Detection using a Boosted Cascade of Simple Features", 2001.

    Examples
    --------
    >>> from skimage import data
    >>> import fieldwalk as fw
    >>> boxes = fw.propose_faces(data.astronaut()[20:220:2, 120:320:2])
    >>> any(x0 < 52 < x1 and y0 < 50 < y1 for x0, y0, x1, y1 in boxes)
    True
    """
    with Run("looking for faces", None, 0, threads, progress=False) as run:
        return search_for_faces(image, run)


def search_for_faces(image: Array, run: Run) -> list[tuple[float, ...]]:
    """`propose_faces`. If the time runs out, it has those that it found so far."""
    grey = at_most(np.asarray(Image.fromarray(image).convert("L")), MAX_CASCADE_PIXELS)
    zoom_y, zoom_x = np.divide(image.shape[:2], grey.shape)
    boxes = cascade.search(np.rint(grey).astype(np.uint8), run) * [zoom_x, zoom_y, zoom_x, zoom_y]
    return [tuple(box) for box in boxes.tolist()]


def propose_words(image: Array, threads: int | None = None) -> list[tuple[Array, str]]:
    """The lines of text that RapidOCR reads. This is the default detector of `parse`.

    Parameters
    ----------
    image : uint8 ndarray of shape (rows, columns, 3)
        An RGB picture.
    threads : int, optional
        By default, one for each core.

    Returns
    -------
    list of (ndarray of shape (4, 2), str)
        Each line's corners as (x, y), clockwise from the top left, and its text. Without the `text` extra, the first
        call warns and the list is empty.

    Examples
    --------
    A picture under 8 pixels high is too small to read.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> fw.propose_words(np.zeros((4, 40, 3), np.uint8))
    []
    """
    with Run("looking for words", None, 0, threads, progress=False) as run:
        return search_for_words(image, run)


def search_for_words(image: Array, run: Run) -> list[tuple[Array, str]]:
    """`propose_words`. It finds none if the time runs out."""
    return ocr.read_lines(image, run)
