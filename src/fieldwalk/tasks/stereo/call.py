"""`stereo`: the checks on its arguments, and its steps in order."""

from __future__ import annotations

from math import ceil, floor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.device_names import require_cpu
from fieldwalk.compute.run import Run
from fieldwalk.models.checks import check_memory, whole_number
from fieldwalk.tasks.deadline import finest_in_time, reduced_answer
from fieldwalk.tasks.pictures import on_pixels
from fieldwalk.tasks.stereo.agreement import CLOSE, EXACT
from fieldwalk.tasks.stereo.coarse_to_fine import Match, match_pair
from fieldwalk.tasks.stereo.exposure import as_views
from fieldwalk.tasks.stereo.layout import unpadded
from fieldwalk.tasks.stereo.level import MIN_SIGNIFICANCE
from fieldwalk.tasks.stereo.pair import read_pair
from fieldwalk.tasks.stereo.result import Stereo
from fieldwalk.tasks.stereo.search_range import every_disparity, why_no_match

_WORK_PER_PIXEL = 250  # In rough nanoseconds
# About how many pixels the coarsest level has. Searching them over every disparity is as much work again.
_TOP_PIXELS = 12_000
_BYTES_PER_PIXEL = 200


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
    device: str = "cpu",
) -> Stereo:
    """The disparity of each pixel of `left`, to a fraction of a pixel, and how sure it is.

    Both views are labelled from coarse to fine, each pixel choosing among a few candidate disparities under census,
    gradient and colour costs with contrast-aware smoothness. Pixels on which the views disagree are filled in from
    matched ones of their colour. Time and memory do not grow with the range.

    Parameters
    ----------
    left, right : array_like
        Rectified images of one size, with any number of bands. Their exposures may differ, and their rows may be
        slightly offset. Alpha is ignored.
    disparities : int or (int, int), optional
        How many to try, from 0; or the least and the greatest. By default the range is found from the pair,
        however little the views overlap.
    mask : array_like of bool, or a pair of them, optional
        False where there is no data: in both views, or as `(left, right)`. NaN and masked arrays mean the same.
    channel_axis : int, optional
        Where the channels are. It is needed if they are not last, or are more than four.
    seed, threads, time_limit, progress
        As in `minimize`. If the time limit is too short, a reduced pair is matched, with a `TimeLimitWarning`.

    Returns
    -------
    Stereo
        The disparities, the occluded pixels and the confidence; and depths and points, given a camera.

    Raises
    ------
    ValueError
        If `disparities` is not given, and the pictures match nowhere.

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
    require_cpu(device, "stereo")
    with Run("matching", time_limit, seed, threads, progress) as run:
        left_picture, right_picture = read_pair(left, right, mask, channel_axis)
        valid = left_picture.valid
        limits = None if disparities is None else _checked_range(disparities, valid.shape[1])

        def work(factor: int) -> float:
            pixels = valid.size / factor**2
            return _WORK_PER_PIXEL * (pixels + min(pixels, _TOP_PIXELS))

        def match_reduced(factor: int, run: Run) -> Match:
            pictures = (picture.reduced((factor, factor)) for picture in (left_picture, right_picture))
            height, width = (ceil(side / factor) for side in valid.shape)
            check_memory(_BYTES_PER_PIXEL * height * width, f"stereo on {width} × {height} pixels")
            reduced_limits = limits and (limits[0] // factor, ceil(limits[1] / factor))
            return match_pair(as_views(*pictures), reduced_limits, run)

        factor, match = finest_in_time(match_reduced, work, run)
        if limits is None and factor == 1 and match.significance < MIN_SIGNIFICANCE:
            raise ValueError(why_no_match(as_views(left_picture, right_picture)))
        stopped = run.warn_if_cut_short(reduced_answer(factor))
        block_shape = (factor, factor)
        states = match.upright(unpadded(match.left.states, match.labelled.model.shape[1]))
        disparity = on_pixels(_disparities(match, factor, limits), block_shape, valid, np.nan)
        return Stereo(
            disparity=disparity,
            occluded=on_pixels(states > CLOSE, block_shape, valid, False),
            filled=on_pixels(states != EXACT, block_shape, valid, False),
            disparities=limits or (floor(np.nanmin(disparity)), ceil(np.nanmax(disparity))),
            vertical_offset=factor * match.middle_offset,
            picture=left_picture.values,
            valid=valid,
            right_valid=right_picture.valid,
            stopped=stopped,
            block_shape=block_shape,
            match=match,
            seconds=run.seconds,
            threads=threads,
        )


def _disparities(match: Match, factor: int, limits: tuple[int, int] | None) -> Array:
    """At each site of a pair that is `factor` times smaller, in the full pair's pixels."""
    sites = match.upright(unpadded(match.surface.disparity, match.labelled.model.shape[1])).clip(*match.limits)
    if match.mirrored:
        np.subtract(0, sites, out=sites)
    if factor == 1:
        return sites
    sites *= factor
    return sites.clip(*limits) if limits else sites


def _checked_range(disparities: Any, width: int) -> tuple[int, int]:
    """The least and the greatest whole disparity, limited to those at which the images overlap."""
    least, greatest = every_disparity(width)
    if np.ndim(disparities) == 0:
        count = whole_number(disparities, "disparities", 1)
        return 0, min(count - 1, greatest)
    if np.shape(disparities) != (2,) or not -np.inf < disparities[0] <= disparities[1] < np.inf:
        raise ValueError(f"disparities must be a count, or the least and the greatest, not {disparities!r}")
    low = max(int(np.floor(disparities[0])), least)
    high = min(int(np.ceil(disparities[1])), greatest)
    if low > high:
        raise ValueError(f"disparities {disparities!r} are wider than the images, which have {width} columns")
    return low, high
