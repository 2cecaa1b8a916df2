"""Finding which disparities are worth trying, by block matching on a reduced copy of the pair."""

from math import ceil

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.tasks.pictures import Picture
from fieldwalk.tasks.stereo.disparity import left_right_check
from fieldwalk.tasks.stereo.exposure import View, match_exposure
from fieldwalk.tasks.stereo.matching import Features, matching_costs, matching_features

_MAX_COARSE_WIDTH = 240  # A wider copy notices smaller objects, and takes longer.
_WINDOW = 7  # The side of the blocks that are matched. Larger ones make fewer false matches, and miss small objects.
_UNRELATED_COST = 28  # About what a match between unrelated pixels costs
_MAX_MATCH_COST = 0.72 * _UNRELATED_COST  # A block's mean cost must be clearly below that.
# False matches come in small patches. One is trusted if it has a few pixels, and one more for so many of the picture's.
_MIN_PATCH_SIZE = 8
_PIXELS_PER_PATCH_PIXEL = 1500
_MIN_WHOLE_SHARE = 0.5  # If less of the data is at the centre of a block without gaps, the gaps are blamed.
_RELATIVE_MARGIN = 1 / 16  # The range is widened at each end by this share of it, and by one coarse pixel.


def find_disparity_range(left: Picture, right: Picture, pool: WorkerPool) -> tuple[int, int]:
    """The least and the greatest disparity of a pair, with a margin."""
    factor = ceil(left.valid.shape[1] / _MAX_COARSE_WIDTH)
    coarse_left, coarse_right = match_exposure(left.reduced((factor, factor)), right.reduced((factor, factor)))
    features = _coarse_features(coarse_left), _coarse_features(coarse_right)
    trusted = _trusted_disparities(*features, pool)
    if not len(trusted):
        raise ValueError(_why_no_range(left, right, features))
    low = int(trusted.min()) * factor
    high = int(trusted.max()) * factor
    margin = factor + int(_RELATIVE_MARGIN * (high - low))
    if 0 <= low < margin:  # The margin alone does not bring in negative disparities.
        return 0, high + margin
    return low - margin, high + margin


def _why_no_range(left: Picture, right: Picture, features: tuple[Features, Features]) -> str:
    """The message for a pair in which no match is trusted."""
    for name, picture, coarse in zip(("left", "right"), (left, right), features):
        in_whole_blocks = ndimage.minimum_filter(coarse.valid, _WINDOW)
        if in_whole_blocks.sum() < _MIN_WHOLE_SHARE * coarse.valid.sum():
            return (
                f"{name} has too little data to give a disparity range: {picture.valid.mean():.1%} of its pixels have "
                "data, in patches that are too small or thin to match; pass disparities"
            )
    if min(left.valid.shape) < _WINDOW:
        return f"images of shape {left.valid.shape} are too small to give a disparity range; pass disparities"
    return "the images match nowhere, so they give no disparity range; pass disparities if they are a pair"


def _coarse_features(view: View) -> Features:
    """A reduced view's features. Gaps of a pixel or two in its data are bridged, since whole windows are matched."""
    valid = view.valid if view.valid.all() else view.valid | ndimage.binary_closing(view.valid, np.ones((3, 3)))
    return matching_features(view.colours, valid)


def _trusted_disparities(left: Features, right: Features, pool: WorkerPool) -> Array:
    """The disparities of the pixels in large, smooth patches that match well and both ways."""
    width = left.census.shape[1]
    candidates = range(-(width // 3), width // 2 + 1)  # At least half of each view overlaps the other.
    disparity, mean_cost = _match_blocks(left, right, candidates, pool)
    mirrored_disparity, _ = _match_blocks(right.mirrored(), left.mirrored(), candidates, pool)

    consistent = left_right_check(disparity, np.fliplr(mirrored_disparity), right.valid, tolerance=1)
    textured = (left.census > 0) & left.valid
    local_range = ndimage.maximum_filter(disparity, size=3) - ndimage.minimum_filter(disparity, size=3)
    reliable = consistent & textured & (mean_cost < _MAX_MATCH_COST) & (local_range <= 1)

    patches, _ = ndimage.label(reliable)
    sizes = np.bincount(patches.ravel())
    largest_size = sizes[1:].max(initial=0)  # The largest patch is trusted however small it is.
    min_size = min(np.count_nonzero(left.valid) / _PIXELS_PER_PATCH_PIXEL + _MIN_PATCH_SIZE, largest_size)
    return disparity[reliable & (sizes[patches] >= min_size)]


def _match_blocks(left: Features, right: Features, candidates: range, pool: WorkerPool) -> tuple[Array, Array]:
    """Each pixel's disparity of least mean cost over a window, and that cost."""
    costs = matching_costs(left, right, candidates, pool, outside_cost=_UNRELATED_COST)
    height, width, _ = costs.shape
    radius = _WINDOW // 2
    padded = np.pad(costs, ((radius, radius), (radius, radius), (0, 0)), mode="edge")
    column_sums = np.zeros((height, *padded.shape[1:]), np.uint16)
    for offset in range(_WINDOW):
        column_sums += padded[offset : offset + height]
    sums = np.zeros(costs.shape, np.uint16)
    for offset in range(_WINDOW):
        sums += column_sums[:, offset : offset + width]
    return sums.argmin(axis=-1) + candidates.start, sums.min(axis=-1) / _WINDOW**2
