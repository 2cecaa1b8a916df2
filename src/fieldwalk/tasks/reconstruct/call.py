"""Shape in three dimensions from one picture, with its ambiguities."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.models.checks import real_array
from fieldwalk.shape.tracing import MAX_PATHS
from fieldwalk.tasks.pace import RECONSTRUCTING_STEPS, affordable_pixels
from fieldwalk.tasks.photograph import as_photograph, time_limit_consequence
from fieldwalk.tasks.reconstruct.from_drawing import from_drawing
from fieldwalk.tasks.reconstruct.from_photograph import from_photograph
from fieldwalk.tasks.reconstruct.result import Reconstruction
from fieldwalk.tasks.segment.options import check_options


def _checked_hint(depth_hint: ArrayLike | None, kind: str) -> Array | None:
    if depth_hint is None:
        return None
    hint = real_array(depth_hint, "depth_hint")
    if hint.ndim != 2 or not hint.size or kind == "drawing":
        raise ValueError(
            f"depth_hint must be a 2D array for a photograph, not one of shape {hint.shape} for kind {kind!r}"
        )
    return hint


def reconstruct(
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    solutions: int = 2,
    kind: Literal["auto", "drawing", "photograph"] = "auto",
    depth_hint: ArrayLike | None = None,
    cues: Literal["learned", "classic"] = "learned",
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Reconstruction:
    """Lift a line drawing, a picture of plain blocks or a photograph into three dimensions.

    A photograph is read as ground, sky, objects and the backdrop behind them, from samples of its regions.
    Depth is relative. On photographs a trained depth network does better, and you may bring its output as a hint.

    Parameters
    ----------
    image, mask, solutions, cues, channel_axis
        As in `segment`.
    kind : {"auto", "drawing", "photograph"}
        "auto" takes lines or flat faces on a blank ground for a drawing, unless there is a hint.
    depth_hint : 2D array_like, optional
        A guess at a photograph's depth, at any resolution and in any units: larger is farther. It is unknown where
        it is NaN or masked, or the picture has no data. Negate a network's disparity or inverse depth.
    seed, threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    Reconstruction

    Raises
    ------
    ValueError
        If `kind` is "drawing" and the picture holds none.

    References
    ----------
    Han and Zhu, "Bayesian Reconstruction of 3D Shapes and Scenes from a Single Image", 2003.

    Examples
    --------
    A Necker cube has two readings, which are about equally probable.

    >>> import numpy as np
    >>> from PIL import Image, ImageDraw
    >>> import fieldwalk as fw
    >>> page = Image.new("L", (128, 128), 255)
    >>> front = np.array([(15, 40), (80, 50), (80, 115), (15, 105)])
    >>> back = front + (30, -25)
    >>> for i in range(4):
    ...     for ends in (front[i - 1], front[i]), (back[i - 1], back[i]), (front[i], back[i]):
    ...         ImageDraw.Draw(page).line(np.ravel(ends).tolist(), fill=0, width=2)
    >>> result = fw.reconstruct(np.array(page))
    >>> result.kind, [(len(shape.faces), round(shape.weight, 1)) for shape in result.solutions]
    ('drawing', [(6, 0.5), (6, 0.5)])
    """
    count = check_options(solutions=solutions, cues=cues)
    if kind not in ("auto", "drawing", "photograph"):
        raise ValueError(f'kind must be "auto", "drawing" or "photograph", not {kind!r}')
    hint = _checked_hint(depth_hint, kind)
    with Run("reconstructing", time_limit, seed, threads, progress) as run:
        # No margin is cropped, since the camera's geometry is that of the whole picture.
        max_pixels = affordable_pixels(run, RECONSTRUCTING_STEPS)
        photograph = as_photograph(image, mask, channel_axis, crop=False, max_pixels=max_pixels)
        result = None
        if kind != "photograph" and hint is None:
            result = from_drawing(photograph, count, run, require_plain=kind == "auto")
        if result is None:
            if kind == "drawing":
                needs = f"at most {MAX_PATHS} strokes between junctions, on an even ground"
                if photograph.reduction > 1 or run.overdue():
                    needs = f"more time, or {needs}"
                raise ValueError(f"no drawing was found: it needs {needs}")
            result = from_photograph(photograph, count, run, hint=hint, learned=cues == "learned")
        consequence = time_limit_consequence(photograph, run)
        if result.kind == "drawing":
            consequence += ", and may lack objects or have wrong depths"
        return replace(result, stopped=run.warn_if_cut_short(consequence))
