"""`cutout`: the checks on its arguments."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.run import Run
from fieldwalk.models.neighbours import axis_offsets, edge_lengths
from fieldwalk.tasks.cutout.marks import read_box, read_scribbles
from fieldwalk.tasks.cutout.problem import Problem
from fieldwalk.tasks.cutout.result import TITLE, Cutout, finished
from fieldwalk.tasks.deadline import reduced_answer
from fieldwalk.tasks.images import MAX_PICTURE_CHANNELS, channels_last, unmasked, valid_pixels


def cutout(
    image: ArrayLike,
    scribbles: ArrayLike | None = None,
    *,
    box: Any = None,
    objects_only: bool | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Cutout:
    """Label every pixel of a picture or volume from a few marked ones.

    A pixel prefers the class whose strokes it can reach without crossing an edge, by the shortest path [1]_ and by a
    random walk [2]_, and whose colours it has [3]_. Every piece of a class holds one of its strokes, unless the class
    is the background. `Cutout.update` answers quickly to further strokes.

    Parameters
    ----------
    image : array_like
        2D or 3D, with any number of channels.
    scribbles : array_like of whole numbers, optional
        Of the image's shape, without channels. 0 is unmarked, −1 is no data, and marked pixels keep their number.
    box : (x0, y0, x1, y1), or (x0, y0, z0, x1, y1, z1), optional
        A box round one object, without x1 and y1. With a box, scribbles of 1 mark the object and others the rest.
    objects_only : bool, optional
        Whether the scribbles leave the background unmarked. It then comes back as 0. By default they do if they have
        only one class.
    mask : array_like of bool, optional
        False where there is no data. NaN and masked arrays mean the same. Those pixels come back as −1.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    channel_axis : int, optional
        Where the channels are, if not last. The scribbles or the box say how many spatial axes there are.
    seed, threads, time_limit, progress
        As in `minimize`. If the time limit is too short, a reduced picture is cut, with a `TimeLimitWarning`.

    Returns
    -------
    Cutout
        The labels and their confidence.

    Warns
    -----
    UserWarning
        If a class gets nothing beyond its strokes, or nothing in the box stands out.

    References
    ----------
    .. [1] X. Bai and G. Sapiro, "A geodesic framework for fast interactive image and video segmentation and matting",
       ICCV, 2007.
    .. [2] L. Grady, "Random walks for image segmentation", IEEE Transactions on Pattern Analysis and Machine
       Intelligence 28, 2006.
    .. [3] C. Rother, V. Kolmogorov and A. Blake, "GrabCut: interactive foreground extraction using iterated graph
       cuts", ACM Transactions on Graphics 23, 2004.

    Examples
    --------
    A bright square of 400 pixels, from one stroke inside it and one outside, and then from a box:

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.zeros((40, 40))
    >>> image[10:30, 10:30] = 1
    >>> scribbles = np.zeros((40, 40), int)
    >>> scribbles[20, 15:25] = 1
    >>> scribbles[3, 5:35] = 2
    >>> int((fw.cutout(image, scribbles).labels == 1).sum())
    400
    >>> int(fw.cutout(image, box=(6, 6, 34, 34)).labels.sum())
    400
    """
    if scribbles is None and box is None:
        raise ValueError("cutout needs scribbles or a box")
    with Run(TITLE, time_limit, seed, threads, progress) as run:
        ndim = _spatial_axes(np.shape(image), scribbles, box, channel_axis)
        has_data = valid_pixels(image, mask, "image", ndim, channel_axis)
        marks, valid = read_scribbles(scribbles, has_data)
        window = None if box is None else read_box(box, valid.shape)
        lengths = edge_lengths(axis_offsets(ndim), spacing, ndim)
        values = channels_last(unmasked(image, "image"), "image", ndim, channel_axis)
        problem = Problem(values.copy(), has_data, valid, lengths, window, objects_only)
        answer = problem.solve(marks, run)
        stopped = run.warn_if_cut_short(reduced_answer(answer.reduction))
        return finished(problem, answer, stopped)


def _spatial_axes(shape: tuple[int, ...], scribbles: ArrayLike | None, box: Any, channel_axis: int | None) -> int:
    """2 or 3. The image's shape cannot tell a grey volume from a colour picture, so the marks do."""
    ndim = np.size(box) // 2 if scribbles is None else np.ndim(scribbles)
    if scribbles is None and channel_axis is None and np.shape(box) == (4,) and len(shape) == 3:
        rows, columns, channels = shape
        if channels > MAX_PICTURE_CHANNELS and rows < min(columns, channels, box[3]):
            raise ValueError(
                f"box {box!r} runs past an image of {rows} rows and {channels} channels; "
                "pass channel_axis, or a box of six numbers for a volume"
            )
    return 3 if ndim >= 3 else 2
