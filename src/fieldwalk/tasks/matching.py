"""How well the pixels of a rectified pair match, and over what range of disparities.

A match costs the Hamming distance between census codes, plus capped differences of gradient and of colour.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from fieldwalk.compute.crew import Crew
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.memory import Array

_RADIUS = 2  # Of the census window
_CAP = np.float32(10)  # On the cost of the gradient, and on that of the colour
_GRADIENT, _COLOUR = 0.08, 0.25  # The differences that reach the cap, in standard deviations of the image
_OUTSIDE = 15  # The cost of a match beyond the other image: worse than a good one, and better than a bad one
_UNRELATED = 28  # About what a match between unrelated pixels costs
_COARSE = 240  # The width at which the range is found


class View(NamedTuple):
    census: Array
    """For each pixel, one bit for each of its neighbours that is darker."""
    planes: Array
    """(rows, 4, columns): the gradient along the row and three colours, in units of cost."""

    def mirrored(self) -> "View":
        return View(*(np.ascontiguousarray(part[..., ::-1]) for part in self))


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


def level_exposure(left: Array, right: Array) -> tuple[Array, Array]:
    """Both images as three standardised planes, with the right one's histograms matched to the left's.

    That undoes any change of gain, offset or gamma between the two.
    """
    levelled = np.empty((2, 3, *left.shape[:2]), np.float32)
    stride, shares = max(left[..., 0].size // 40_000, 1) | 1, np.linspace(0.002, 0.998, 12)
    for channel in range(3):
        own, other = (image[..., min(channel, image.shape[-1] - 1)] for image in (left, right))
        levelled[0, channel] = (own - own.mean()) / (own.std() or 1)
        target, source = (np.quantile(plane.ravel()[::stride], shares) for plane in (levelled[0, channel], other))
        source, first, counts = np.unique(source, return_index=True, return_counts=True)
        if len(source) < 4:  # Too few grey levels to match.
            levelled[1, channel] = (other - other.mean()) / (other.std() or 1)
            continue
        target, ends = np.add.reduceat(target, first) / counts, np.array([other.min() - 1, other.max() + 1])
        slope = np.ptp(target) / np.ptp(source)
        beyond = target[[0, -1]] + slope * (ends - source[[0, -1]])
        levelled[1, channel] = np.interp(other, [ends[0], *source, ends[1]], [beyond[0], *target, beyond[1]])
    return levelled[0], levelled[1]


def view(colours: Array) -> View:
    """What is matched in an image of three levelled planes."""
    grey = colours.mean(axis=0)
    (height, width), padded, census = grey.shape, np.pad(grey, _RADIUS, mode="edge"), np.zeros(grey.shape, np.uint32)
    for y, x in np.ndindex(2 * _RADIUS + 1, 2 * _RADIUS + 1):
        census <<= 1
        census |= padded[y : y + height, x : x + width] < grey
    row = padded[_RADIUS:-_RADIUS, _RADIUS - 1 : width + _RADIUS + 1]
    gradient = (row[:, 2:] - row[:, :-2]) * (_CAP / _GRADIENT / 2)
    return View(census, np.stack([gradient, *(colours * (_CAP / _COLOUR / 3))], axis=1))


@kernel
def _match(own: View, other: View, first: int, stop: int, low: int, outside: int, costs: Array) -> None:
    """`other` is mirrored, so that the inner loop runs forward through memory."""
    width, count = costs.shape[1:]
    for y in range(first, stop):
        for x in range(width):
            start = width - 1 - x + low
            least, most = min(max(-start, 0), count), min(max(width - start, 0), count)
            for k in range(count):
                costs[y, x, k] = outside
            at, out, census, mine = start + least, costs[y, x, least:], own.census[y, x], own.planes[y, :, x]
            codes, gradients = other.census[y, at:], other.planes[y, 0, at:]
            reds, greens, blues = other.planes[y, 1, at:], other.planes[y, 2, at:], other.planes[y, 3, at:]
            gradient, red, green, blue = mine[0], mine[1], mine[2], mine[3]
            for k in range(most - least):
                colour = abs(red - reds[k]) + abs(green - greens[k]) + abs(blue - blues[k])
                cost = min(abs(gradient - gradients[k]), _CAP) + min(colour, _CAP) + np.float32(0.5)
                out[k] = np.int32(_count_bits(np.uint32(census ^ codes[k]))) + np.int32(cost)


def matching_costs(left: View, right: View, low: int, count: int, crew: Crew, outside: int = _OUTSIDE) -> Array:
    """uint8 costs of shape (rows, columns, count), where label k matches left x with right x − (low + k)."""
    costs, other, height = np.empty((*left.census.shape, count), np.uint8), right.mirrored(), len(left.census)
    crew.map(lambda y: _match(left, other, y, min(y + 64, height), low, outside, costs), range(0, height, 64))
    return costs


def consistent(left: Array, right: Array, tolerance: int = 0) -> Array:
    """Where the left view's whole disparities lead to a pixel of the right view that leads back."""
    target = np.arange(left.shape[1]) - left
    inside = (target >= 0) & (target < left.shape[1])
    return inside & (abs(np.take_along_axis(right, np.where(inside, target, 0), axis=1) - left) <= tolerance)


def _shrink(planes: Array, factor: int) -> Array:
    rows = min(factor, planes.shape[1])
    height, width = planes.shape[1] // rows, planes.shape[2] // factor
    return (
        planes[:, : height * rows, : width * factor].reshape(3, height, rows, width, factor).mean(axis=2).mean(axis=-1)
    )


def disparity_range(left: Array, right: Array, crew: Crew) -> tuple[int, int]:
    """The least and greatest disparity of a levelled pair, from the patches that match both ways at a coarse scale."""
    from scipy import ndimage

    factor = -(-left.shape[2] // _COARSE)
    small, other = view(_shrink(left, factor)), view(_shrink(right, factor))
    width = small.census.shape[1]
    low, count = -(width // 3), width // 3 + width // 2 + 1

    def best(own: View, theirs: View) -> tuple[Array, Array]:
        sums: Any = np.pad(
            matching_costs(own, theirs, low, count, crew, _UNRELATED), ((3, 3), (3, 3), (0, 0)), mode="edge"
        )
        sums = sum(sums[i : len(sums) - 6 + i].astype(np.uint16) for i in range(7))
        sums = sum(sums[:, i : width + i] for i in range(7))
        return sums.argmin(axis=-1) + low, sums.min(axis=-1) / 49

    (found, cost), (back, _) = best(small, other), best(other.mirrored(), small.mirrored())
    agreed = consistent(found, back[:, ::-1], 1) & (cost < 0.72 * _UNRELATED) & (small.census > 0)
    agreed &= ndimage.maximum_filter(found, 3) - ndimage.minimum_filter(found, 3) <= 1
    patches, _ = ndimage.label(agreed)
    sizes = np.bincount(patches.ravel())
    trusted = found[agreed & (sizes[patches] >= min(agreed.size / 1500 + 8, sizes[1:].max(initial=0)))]
    if not len(trusted):
        raise ValueError(
            "the images match nowhere, so they give no disparity range; pass disparities if they are a pair"
        )
    least, most = int(trusted.min()) * factor, int(trusted.max()) * factor
    margin = factor + (most - least) // 16
    return max(least - margin, 0) if least >= 0 else least - margin, most + margin
