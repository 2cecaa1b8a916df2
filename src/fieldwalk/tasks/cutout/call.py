"""`cutout`: the checks on its arguments, and its steps in order."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.models.checks import check_size
from fieldwalk.models.neighbours import axis_offsets, edge_lengths
from fieldwalk.tasks.cutout.marks import NO_DATA, Marks, from_strokes, read_scribbles, with_box
from fieldwalk.tasks.cutout.model import Labelled, label_pixels
from fieldwalk.tasks.cutout.result import Cutout
from fieldwalk.tasks.cutout.rough_cut import MAX_BLOCKS
from fieldwalk.tasks.deadline import finest_in_time, reduced_answer
from fieldwalk.tasks.images import MAX_PICTURE_CHANNELS, channels_last, unmasked, valid_pixels
from fieldwalk.tasks.pictures import Picture, on_pixels
from fieldwalk.tasks.result import Sampling, with_reason

# In rough nanoseconds: the work at each site of the final field, and for each of its classes
_WORK_PER_SITE = 120
_WORK_PER_CLASS = 50
_ROUGH_CUT_WORK = 4  # For each of its blocks, relative to a site of the final field
_VALUES_PER_CLASS = 4  # The memory for a pixel is checked as that of a model with this many labels for each class.


def cutout(
    image: ArrayLike,
    scribbles: ArrayLike | None = None,
    *,
    box: Any = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Cutout:
    """Label every pixel of a picture or volume from a few marked ones.

    Each class has a colour model, which is fitted to its strokes and then, as in GrabCut, again to the pixels that it
    wins. A pixel also prefers the strokes that it can reach without crossing an edge.

    Parameters
    ----------
    image : array_like
        2D or 3D, with any number of channels.
    scribbles : array_like of whole numbers, optional
        Of the image's shape, without channels. 0 is unmarked, −1 is no data, and marked pixels keep their number.
    box : (x0, y0, x1, y1), or (x0, y0, z0, x1, y1, z1), optional
        A box round one object, without x1 and y1. With a box, scribbles of 1 mark the object and others the rest.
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

    References
    ----------
    C. Rother, V. Kolmogorov and A. Blake, "GrabCut: interactive foreground extraction using iterated graph cuts",
    ACM Transactions on Graphics 23, 2004.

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
    with Run("cutting out", time_limit, seed, threads, progress) as run:
        picture, marks = _read_inputs(image, scribbles, box, mask, channel_axis)
        valid = picture.valid
        pixel_spacing = edge_lengths(axis_offsets(valid.ndim), spacing, valid.ndim)
        check_size(valid.size, _VALUES_PER_CLASS * max(marks.n_classes, 2))

        def blocks(factor: int) -> tuple[int, ...]:
            """As near a cube with sides of `factor` as the spacing and the picture's size allow."""
            return tuple(min(max(round(factor / length), 1), size) for length, size in zip(pixel_spacing, valid.shape))

        def work(factor: int) -> float:
            n_sites = valid.size / prod(blocks(factor))
            n_updates = n_sites + _ROUGH_CUT_WORK * min(n_sites, MAX_BLOCKS)
            return n_updates * (_WORK_PER_SITE + _WORK_PER_CLASS * marks.n_classes)

        def label(factor: int, run: Run) -> Labelled:
            block_shape = blocks(factor)
            lengths = np.multiply(block_shape, pixel_spacing)
            block_spacing = (lengths / lengths.min()).tolist()
            return label_pixels(picture.reduced(block_shape), marks.reduced(block_shape), block_spacing, run)

        factor, labelled = finest_in_time(label, work, run)
        stopped = run.warn_if_cut_short(reduced_answer(factor))
        return Cutout(
            model=labelled.model,
            solution=with_reason(labelled.solution, stopped),
            sampling=Sampling.after(run, threads),
            valid=valid,
            stopped=stopped,
            block_shape=blocks(factor),
            labels=_codes_on_pixels(labelled, blocks(factor), marks, valid),
            picture=picture.values,
            marked=marks.marked & valid,
            codes=marks.codes,
        )


def _read_inputs(
    image: ArrayLike, scribbles: ArrayLike | None, box: Any, mask: ArrayLike | None, channel_axis: int | None
) -> tuple[Picture, Marks]:
    ndim = _spatial_axes(np.shape(image), scribbles, box, channel_axis)
    valid = valid_pixels(image, mask, "image", ndim, channel_axis)
    numbers, has_data = read_scribbles(scribbles, valid.shape)
    valid &= has_data
    marks = from_strokes(numbers, valid)
    if box is not None:
        marks = with_box(marks, box, valid)
    elif not marks.n_classes:
        raise ValueError("scribbles mark no pixel: they are 0 wherever there is data")
    values = channels_last(unmasked(image, "image"), "image", ndim, channel_axis)
    return Picture.read(values, valid, "image"), marks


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


def _codes_on_pixels(labelled: Labelled, block_shape: tuple[int, ...], marks: Marks, valid: Array) -> Array:
    """The caller's number at each pixel. Their dtype is kept, unless it cannot hold the −1 that no-data needs."""
    codes = labelled.codes
    if codes.dtype.kind in "bu" and not valid.all():
        codes = codes.astype(np.promote_types(codes.dtype, np.int8) if codes.itemsize < 8 else np.int64)
    labels = on_pixels(codes[labelled.solution.labels], block_shape, valid, NO_DATA)
    if max(block_shape) > 1:
        marked = marks.marked & valid
        labels[marked] = marks.codes[marks.labels[marked]]
    return labels
