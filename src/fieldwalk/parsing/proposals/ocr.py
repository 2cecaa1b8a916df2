"""RapidOCR, which proposes lines of text, kept within a call's threads and time limit."""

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

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import scaled_shape

_MIN_SIDE = 8  # Pixels. A narrower picture holds no legible text.
_MAX_ASPECT = 50  # The engine reduces a long picture, which would leave nothing of a sliver.
# Small print is found better in an enlargement, of up to this many pixels and this many times.
_ENLARGED_PIXELS = 6e5
_MAX_ZOOM = 2
_COLUMN_ASPECT = 1.5  # The engine reads a box that is this much taller than wide from the top down.
# Of the engine's confidence in a line
_DOUBTFUL = 0.9  # Below this, it is read again upside down.
_HOPELESS = 0.5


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
        "Global.text_score": 0.0,
        "Global.use_cls": False,  # Its test of which way up a line is turns some upright ones, which are then lost.
        "Det.limit_side_len": _MIN_SIDE,  # It would otherwise enlarge a picture without limit.
        "Rec.rec_batch_num": 1,  # A batch is padded to its longest line, which takes time and loses spaces.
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
        return [getattr(engine, f"_load_{stage}_model")().session.session for stage in ("det", "rec")]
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


def _bgr(picture: Image.Image) -> Array:
    return np.ascontiguousarray(np.asarray(picture)[..., ::-1])


def _read_upside_down(engine: Any, picture: Image.Image, corners: Array) -> tuple[Array, str, float]:
    """The corners, text and confidence of a line that is read from its other end."""
    length, height = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1)
    quarter_turns = 3 if height >= _COLUMN_ASPECT * length else 2
    corners = np.roll(corners, -quarter_turns, axis=0)
    size = np.linalg.norm(corners[[1, 3]] - corners[0], axis=1).clip(1).astype(int)
    anticlockwise = corners[[0, 3, 2, 1]].ravel().tolist()
    line = picture.transform(tuple(size), Image.Transform.QUAD, anticlockwise, Image.Resampling.BICUBIC)
    found = engine(_bgr(line), use_det=False)
    return (corners, found.txts[0], found.scores[0]) if found.txts else (corners, "", 0.0)


def _read(engine: Any, image: Array) -> list[tuple[Array, str]]:
    zoom = np.clip((_ENLARGED_PIXELS / image[..., 0].size) ** 0.5, 1, _MAX_ZOOM)
    rows, columns = scaled_shape(image.shape, zoom)
    picture = Image.fromarray(image).resize((columns, rows), Image.Resampling.BICUBIC)
    found = engine(_bgr(picture), use_det=True)
    if not getattr(found, "txts", None):
        return []
    lines = []
    for reading in zip(found.boxes, found.txts, found.scores):
        readings = [reading]
        if reading[2] < _DOUBTFUL:
            readings.append(_read_upside_down(engine, picture, reading[0]))
        corners, text, confidence = max(readings, key=lambda one: one[2])
        if confidence >= _HOPELESS:
            lines.append((corners * np.divide(image.shape[1::-1], picture.size), text))
    return lines


def read_lines(image: Array, run: Run) -> list[tuple[Array, str]]:
    """The corners and text of each line in a uint8 RGB picture. There are none if the time runs out."""
    if min(image.shape[:2]) < max(_MIN_SIDE, max(image.shape) / _MAX_ASPECT):
        return []
    threads = min(run.pool.threads, os.cpu_count() or 1)  # RapidOCR ignores a greater number.
    engine = _engine(threads, os.getpid())
    if engine is None:
        return []
    lines = []
    with _reading_lock(os.getpid()), _opencv_threads(threads), _until_overdue(engine, run):
        lines = _read(engine, image)
    return lines
