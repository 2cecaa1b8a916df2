"""How well the pixels of a rectified pair match.

cost = Hamming distance of census codes + min(|Δ gradient|, cap) + min(Σ |Δ colour|, cap), rounded. Gradients and
colours are scaled beforehand to units of cost. The census code (Zabih and Woodfill, 1994) has 24 bits that can differ,
so a cost is at most 44.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool, pieces

_CENSUS_RADIUS = 2  # The largest whose window fits a 32-bit code
_CAP = np.float32(10)  # On the gradient's cost and on the colour's, so that an outlier's cost is bounded
# The differences that reach the cap, in standard deviations of the image. Smaller ones tell faint textures apart, and
# are more easily reached by noise.
_GRADIENT_AT_CAP = 0.08
_COLOUR_AT_CAP = 0.25
_OUTSIDE_COST = 15  # Of a match beyond the other image's data: worse than a good one, and better than a bad one
_ROWS_PER_TASK = 64

_GRADIENT, _RED, _GREEN, _BLUE = range(4)


class Features(NamedTuple):
    """What is compared at each pixel of one view."""

    census: Array
    """(rows, columns): one bit for each of the pixel's neighbours that is darker."""
    planes: Array
    """(rows, 4, columns): the gradient along the row and three colours, in units of cost."""
    valid: Array
    """(rows, columns): False where there is no data."""

    def mirrored(self) -> "Features":
        """The same values with the columns reversed. They may be compared only with other mirrored features."""
        return Features(*(np.ascontiguousarray(np.flip(part, axis=-1)) for part in self))


def matching_features(colours: Array, valid: Array) -> Features:
    """The features of an image that is given as three standardised planes."""
    grey = colours.mean(axis=0)
    beside = np.pad(grey, ((0, 0), (1, 1)), mode="edge")
    differences = beside[:, 2:] - beside[:, :-2]
    gradient = differences * (_CAP / _GRADIENT_AT_CAP / 2)  # The difference is over two pixels.
    scaled_colours = colours * (_CAP / _COLOUR_AT_CAP / 3)  # The cost sums over three planes.
    return Features(
        census=_census(grey), planes=np.stack([gradient, *scaled_colours], axis=1), valid=np.array(valid, order="C")
    )


def _census(grey: Array) -> Array:
    height, width = grey.shape
    side = 2 * _CENSUS_RADIUS + 1
    padded = np.pad(grey, _CENSUS_RADIUS, mode="edge")
    codes = np.zeros(grey.shape, np.uint32)
    for y, x in np.ndindex(side, side):
        neighbours = padded[y : y + height, x : x + width]
        codes <<= 1
        codes |= neighbours < grey
    return codes


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    """The number of set bits, as the processor's own instruction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return word(word), emit


@kernel
def _match_rows(
    left: Features, mirrored_right: Features, first_row: int, stop_row: int, low: int, outside_cost: int, costs: Array
) -> None:
    """Fill some rows of `costs`, whose label k is the disparity low + k.

    A greater disparity looks further left in the right view. That view comes mirrored, so the loop over labels runs
    forward through memory, and can be vectorised.
    """
    width, n_labels = costs.shape[1:]
    for y in range(first_row, stop_row):
        row_is_whole = True
        for x in range(width):
            row_is_whole &= mirrored_right.valid[y, x]
        for x in range(width):
            for label in range(n_labels):
                costs[y, x, label] = outside_cost

            # Label k matches the mirrored column origin + k, if the image has one.
            origin = width - 1 - x + low
            first_label = min(max(-origin, 0), n_labels)
            stop_label = min(max(width - origin, 0), n_labels)
            first_column = origin + first_label
            inside_costs = costs[y, x, first_label:]

            code = left.census[y, x]
            gradient = left.planes[y, _GRADIENT, x]
            red = left.planes[y, _RED, x]
            green = left.planes[y, _GREEN, x]
            blue = left.planes[y, _BLUE, x]

            codes = mirrored_right.census[y, first_column:]
            gradients = mirrored_right.planes[y, _GRADIENT, first_column:]
            reds = mirrored_right.planes[y, _RED, first_column:]
            greens = mirrored_right.planes[y, _GREEN, first_column:]
            blues = mirrored_right.planes[y, _BLUE, first_column:]

            for k in range(stop_label - first_label):
                colour_cost = min(abs(red - reds[k]) + abs(green - greens[k]) + abs(blue - blues[k]), _CAP)
                gradient_cost = min(abs(gradient - gradients[k]), _CAP)
                rounded_cost = np.int32(gradient_cost + colour_cost + np.float32(0.5))
                census_cost = np.int32(_count_bits(np.uint32(code ^ codes[k])))
                inside_costs[k] = census_cost + rounded_cost
            if not row_is_whole:
                valid = mirrored_right.valid[y, first_column:]
                for k in range(stop_label - first_label):
                    inside_costs[k] = inside_costs[k] if valid[k] else outside_cost


def matching_costs(
    left: Features, right: Features, disparities: range, pool: WorkerPool, outside_cost: int = _OUTSIDE_COST
) -> Array:
    """uint8 costs of shape (rows, columns, labels), where label k matches left x with right x − `disparities[k]`."""
    height, width = left.census.shape
    costs = np.empty((height, width, len(disparities)), np.uint8)
    mirrored_right = right.mirrored()

    def match(rows: slice) -> None:
        _match_rows(left, mirrored_right, rows.start, rows.stop, disparities.start, outside_cost, costs)

    pool.map(match, pieces(height, _ROWS_PER_TASK))
    return costs
