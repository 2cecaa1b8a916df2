"""The default sources of proposals: a boosted cascade for faces, and an OCR engine for words."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from math import inf
from typing import Any

import numpy as np
from PIL import Image
from skimage import data, feature

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pictures import OPPONENT
from fieldwalk.imaging.resizing import at_most

# The cascade's views: whether mirrored, degrees turned, the growth of its window, and its least side
_VIEWS = ((1, 0, 1.13, 24), (-1, 0, 1.2, 26), (1, 22, 1.2, 32), (-1, 22, 1.2, 32))
MAX_CASCADE_PIXELS = 1e6
"""A larger picture is reduced to this before faces are looked for."""
_VIEW_NANOSECONDS = 800  # Roughly, for a pixel in one view


def cascade_nanoseconds(threads: int) -> float:
    """Roughly how long the search for faces takes for each pixel."""
    return _VIEW_NANOSECONDS * len(_VIEWS) / min(threads, len(_VIEWS))


def propose_faces(image: Array, threads: int | None = None) -> list[tuple[float, ...]]:
    """The boxes in which scikit-image's boosted cascade suspects a face. This is the default detector of `parse`.

    Parameters
    ----------
    image : uint8 ndarray of shape (rows, columns, 3)
        An RGB picture.
    threads : int, optional
        By default, one for each core.

    Returns
    -------
    list of tuple of float
        Each is (x0, y0, x1, y1). One face may have several, and some hold none: `parse` tests each against its model.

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
    """`propose_faces`. A view cannot be stopped, so the run is abandoned rather than begin one with too little time."""
    grey = at_most(image @ OPPONENT[0] / 255, MAX_CASCADE_PIXELS)
    if min(grey.shape) < 24:
        return []
    cascade = feature.Cascade(data.lbp_frontal_face_cascade_filename())
    zoom = image.shape[1] / grey.shape[1]
    centre = np.array(grey.shape[::-1]) @ [0.5, 0.5j]

    def search(view: tuple[int, int, float, int]) -> list[tuple[float, ...]]:
        (mirror, degrees, growth, least) = view
        boxes = list[tuple[float, ...]]()
        if run.spent + grey.size * _VIEW_NANOSECONDS / 1e9 > run.time_limit:
            run.give_up()
            return boxes
        turned = Image.fromarray(grey[:, ::mirror].astype(np.float32)).rotate(degrees, Image.Resampling.BILINEAR)
        for at in cascade.detect_multi_scale(np.array(turned), growth, 1, (least, least), (min(grey.shape),) * 2, 1):
            place = (at["c"] + 1j * at["r"] + at["width"] * (0.5 + 0.5j) - centre) * np.exp(1j * np.radians(degrees))
            x = centre.real + mirror * place.real
            y = centre.imag + place.imag
            half = at["width"] / 2
            boxes.append((zoom * (x - half), zoom * (y - half), zoom * (x + half), zoom * (y + half)))
        return boxes

    return [box for boxes in run.pool.map(search, _VIEWS) for box in boxes]


@cache
def _engine(threads: int, process: int) -> Any:
    """One for each process, because a forked child inherits no threads."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would otherwise report to its makers.
    try:
        from rapidocr import RapidOCR
    except ImportError:
        warnings.warn(
            "words are not read: that needs fieldwalk's 'text' extra, as in pip install \".[text]\"", stacklevel=2
        )
        return None
    settings = {
        "Global.log_level": "critical",
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        "EngineConfig.onnxruntime.inter_op_num_threads": 1,
    }
    return RapidOCR(params=settings)


@cache
def _reading_lock(process: int) -> threading.Lock:
    """An engine keeps state, and OpenCV has one number of threads for the whole process."""
    return threading.Lock()


@contextmanager
def _opencv_threads(threads: int) -> Iterator[None]:
    """RapidOCR resizes and warps with OpenCV, which would otherwise use every core."""
    import cv2

    before = cv2.getNumThreads()
    if before <= threads:
        yield
        return
    cv2.setNumThreads(threads)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def _sessions(engine: Any) -> list[Any]:
    """The engine's ONNX Runtime sessions. RapidOCR does not publish them, so another version may give none."""
    try:
        return [getattr(engine, f"_load_{stage}_model")().session.session for stage in ("det", "cls", "rec")]
    except AttributeError:
        return []


@contextmanager
def _until_overdue(engine: Any, run: Run) -> Iterator[None]:
    """Leave the block as soon as the time is up, even from the middle of a network."""
    if run.time_limit == inf:
        yield
        return
    from onnxruntime import RunOptions

    options = RunOptions()
    sessions = _sessions(engine)
    for session in sessions:
        session.run = partial(session.run, run_options=options)
    seconds_left = min(run.time_limit - run.spent, threading.TIMEOUT_MAX)
    timer = threading.Timer(seconds_left, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield
    except Exception:
        if not options.terminate:
            raise
        run.give_up()
    finally:
        timer.cancel()
        for session in sessions:
            del session.run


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
    if min(image.shape[:2]) < max(8, max(image.shape) / 50):
        return []
    threads = min(run.pool.threads, os.cpu_count() or 1)  # RapidOCR ignores a greater number.
    engine = _engine(threads, os.getpid())
    if engine is None:
        return []
    found: Any = None
    with _reading_lock(os.getpid()), _opencv_threads(threads), _until_overdue(engine, run):
        found = engine(np.ascontiguousarray(image[..., ::-1]))
    return list(zip(found.boxes, found.txts)) if getattr(found, "txts", None) else []
