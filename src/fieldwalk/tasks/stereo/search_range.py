"""The coarsest level: whether the pair matches at all, at which disparities, and with what vertical offset."""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.alignment import largest_offset
from fieldwalk.tasks.stereo.layout import MAX_DISPARITY
from fieldwalk.tasks.stereo.level import MIN_SIGNIFICANCE, Correction, Level, match_level
from fieldwalk.tasks.stereo.pyramid import View

# Of the width. Further from the bulk of the scene, a match is between a sliver at one side and a sliver at the other.
_MAX_DEPTH_SHARE = 0.75
_END_EVIDENCE = 4.0  # So much evidence at each end of the range is put down to chance.
# The evidence for each textured pixel that shows a pair to be well matched, so that no other offset is tried
_CLEAR_SHARE = 0.08
_TRIAL_OFFSETS = (2, -2, 4, -4)  # In rows. From within about one of the truth, the offset can be measured.
_MAX_OFFSET_ERROR = 0.4  # In rows. A level that was matched with more is matched again.
_MAX_OFFSET_STEPS = 3
_MIN_SIDE = 7  # Of the blocks of data that a range can be found from
_MIN_WHOLE_SHARE = 0.5  # If less of the data is at the centre of such a block, the gaps are blamed.


def every_disparity(width: int) -> tuple[int, int]:
    """The least and the greatest at which two views overlap."""
    reach = min(width - 1, MAX_DISPARITY)
    return -reach, reach


def plausible_range(level: Level) -> tuple[int, int]:
    """The disparities that one scene can have together with the median of the level's evidence."""
    below = np.cumsum(level.evidence.clip(0))
    median = level.low + int(np.searchsorted(below, below[-1] / 2))
    reach = int(_MAX_DEPTH_SHARE * level.shape[1])
    return median - reach, median + reach


def trusted_range(level: Level) -> tuple[int, int] | None:
    """The least and the greatest disparity for which a level has evidence."""
    low, high = plausible_range(level)
    disparities = level.low + np.arange(len(level.evidence))
    evidence = np.where((low <= disparities) & (disparities <= high), level.evidence.clip(0), 0)
    below, above = np.cumsum(evidence), np.cumsum(evidence[::-1])[::-1]
    inside = np.flatnonzero((below > _END_EVIDENCE) & (above > _END_EVIDENCE))
    return (level.low + int(inside[0]), level.low + int(inside[-1])) if len(inside) else None


def match_any_offset(views: tuple[View, View], correction: Correction, limits: tuple[int, int], run: Run) -> Level:
    """The level matched over all of `limits`, at the vertical offset that gives the most evidence."""
    best = _match_and_align(views, correction, limits, run)
    everything = every_disparity(best.shape[1])
    if limits != everything and best.evidence_share < _CLEAR_SHARE:
        # Until it is undone, a roll moves matches out of any given range.
        unlimited = match_any_offset(views, correction, everything, run)
        if unlimited.correction.offset.any():
            best = max(
                best, match_level(views, unlimited.correction, limits, run), key=lambda level: level.significance
            )
        return best
    for rows in _TRIAL_OFFSETS:
        if best.evidence_share >= _CLEAR_SHARE or 4 * abs(rows) > best.shape[0]:
            break
        trial = _match_and_align(views, correction._replace(offset=np.array([rows, 0.0, 0.0])), limits, run)
        if trial.significance > max(best.significance, MIN_SIGNIFICANCE):
            best = trial
    return best


def _match_and_align(views: tuple[View, View], correction: Correction, limits: tuple[int, int], run: Run) -> Level:
    level = first = match_level(views, correction, limits, run)
    for _ in range(_MAX_OFFSET_STEPS):
        if not level.evidence.any():
            break
        correction = level.better_correction()
        if largest_offset(correction.offset - level.correction.offset, level.shape) < _MAX_OFFSET_ERROR:
            break
        aligned = match_level(views, correction, limits, run)
        if aligned.evidence.sum() <= level.evidence.sum():
            break
        level = aligned
    return level if level.significance >= MIN_SIGNIFICANCE else first


def why_no_match(views: tuple[View, View]) -> str:
    """The message for a pair in which no match is trusted."""
    shape = views[0].valid.shape
    if min(shape) < _MIN_SIDE:
        return f"images of shape {shape} are too small to give a disparity range; pass disparities"
    for name, (colours, valid) in zip(("left", "right"), views):
        if ndimage.minimum_filter(valid, _MIN_SIDE).sum() < _MIN_WHOLE_SHARE * valid.sum():
            return (
                f"{name} has too little data to give a disparity range: {valid.mean():.1%} of its pixels have data, in "
                "patches that are too small or thin to match; pass disparities"
            )
        if (colours == colours[:, :1]).all():
            return f"the images match nowhere, since {name} is blank, or the same all along each row"
    return (
        "the images match nowhere: they show different things, hardly overlap, are all one repeating pattern, or are "
        "not rectified. Rectify them, or pass disparities to match them anyway"
    )
