"""`stereo`: the checks on its arguments, and its steps in order."""

from __future__ import annotations

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.models.checks import check_memory, whole_number
from fieldwalk.tasks.deadline import finest_in_time, reduced_answer
from fieldwalk.tasks.pictures import Picture, on_pixels
from fieldwalk.tasks.result import Sampling, with_reason
from fieldwalk.tasks.stereo.exposure import match_exposure
from fieldwalk.tasks.stereo.model import LabelledPair, label_pair
from fieldwalk.tasks.stereo.pair import read_pair
from fieldwalk.tasks.stereo.result import Stereo
from fieldwalk.tasks.stereo.search_range import find_disparity_range

# In rough nanoseconds: the work at each pixel, and for each of its disparities
_WORK_PER_PIXEL = 800
_WORK_PER_MATCH = 25
_BYTES_PER_MATCH = 22  # The working memory for one disparity of one pixel


def stereo(
    left: ArrayLike,
    right: ArrayLike,
    disparities: int | tuple[int, int] | None = None,
    *,
    mask: ArrayLike | tuple[ArrayLike | None, ArrayLike | None] | None = None,
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Stereo:
    """The disparity of each pixel of `left`, to a fraction of a pixel, and how sure it is.

    Each view is labelled under census, gradient and colour costs with contrast-aware smoothness. Pixels on which
    the views disagree are drawn towards the background, and the left view is labelled again.

    Parameters
    ----------
    left, right : array_like
        Rectified images of one size, with any number of bands. Their exposures may differ. Alpha is ignored.
    disparities : int or (int, int), optional
        How many to try, from 0; or the least and the greatest. By default the range is found from the pair, between
        −1/3 and +1/2 of its width.
    mask : array_like of bool, or a pair of them, optional
        False where there is no data: in both views, or as `(left, right)`. NaN and masked arrays mean the same.
    channel_axis : int, optional
        Where the channels are. It is needed if they are not last, or are more than four.
    seed, threads, time_limit, progress
        As in `minimize`. If the time limit is too short, a reduced pair is matched, with a `TimeLimitWarning`.

    Returns
    -------
    Stereo
        The disparities, the occluded pixels and the confidence.

    References
    ----------
    R. Zabih and J. Woodfill, "Non-parametric local transforms for computing visual correspondence", ECCV, 1994.

    Examples
    --------
    A textured wall that lies 3 pixels further left in the right image:

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> left = np.random.default_rng(0).random((24, 40))
    >>> right = np.roll(left, -3, axis=1)
    >>> result = fw.stereo(left, right, disparities=8)
    >>> round(float(np.median(result.disparity)))
    3
    """
    with Run("matching", time_limit, seed, threads, progress) as run:
        left_picture, right_picture = read_pair(left, right, mask, channel_axis)
        valid = left_picture.valid
        if disparities is None:
            low, high = find_disparity_range(left_picture, right_picture, WorkerPool(threads))
        else:
            low, high = _checked_range(disparities, valid.shape[1])

        def work(factor: int) -> float:
            n_labels = len(_reduced_range(low, high, factor))
            return valid.size / factor**2 * (_WORK_PER_PIXEL + _WORK_PER_MATCH * n_labels)

        def label(factor: int, run: Run) -> LabelledPair:
            return _label_reduced(left_picture, right_picture, _reduced_range(low, high, factor), factor, run)

        factor, labelled = finest_in_time(label, work, run)
        stopped = run.warn_if_cut_short(reduced_answer(factor))
        block_shape = (factor, factor)
        disparity = (labelled.fine_labels + np.float32(labelled.disparities.start)) * np.float32(factor)
        return Stereo(
            model=labelled.model,
            solution=with_reason(labelled.solution, stopped),
            sampling=Sampling.after(run, threads),
            valid=valid,
            stopped=stopped,
            block_shape=block_shape,
            disparity=on_pixels(disparity.clip(low, high), block_shape, valid, np.nan),
            occluded=on_pixels(labelled.occluded, block_shape, valid, False),
            filled=on_pixels(labelled.filled, block_shape, valid, False),
            disparities=(low, high),
            picture=left_picture.values,
            right_valid=right_picture.valid,
            labelled=labelled,
        )


def _reduced_range(low: int, high: int, factor: int) -> range:
    """The whole disparities that cover `low` to `high` in a pair that is `factor` times smaller."""
    return range(low // factor, ceil(high / factor) + 1)


def _label_reduced(left: Picture, right: Picture, disparities: range, factor: int, run: Run) -> LabelledPair:
    left = left.reduced((factor, factor))
    right = right.reduced((factor, factor))
    height, width = left.valid.shape
    count = len(disparities)
    check_memory(
        _BYTES_PER_MATCH * height * width * count, f"stereo on {width} × {height} pixels with {count} disparities"
    )
    left_view, right_view = match_exposure(left, right)
    return label_pair(left_view, right_view, disparities, run)


def _checked_range(disparities: Any, width: int) -> tuple[int, int]:
    """The least and the greatest whole disparity, limited to those at which the images overlap."""
    if np.ndim(disparities) == 0:
        count = whole_number(disparities, "disparities", 1)
        return 0, min(count, width) - 1
    if np.shape(disparities) != (2,) or not -np.inf < disparities[0] <= disparities[1] < np.inf:
        raise ValueError(f"disparities must be a count, or the least and the greatest, not {disparities!r}")
    low = max(int(np.floor(disparities[0])), 1 - width)
    high = min(int(np.ceil(disparities[1])), width - 1)
    if low > high:
        raise ValueError(f"disparities {disparities!r} are wider than the images, which have {width} columns")
    return low, high
