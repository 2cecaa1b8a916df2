"""Filters on maps of disparity: the left-right check, filling in what fails it, and sub-pixel refinement.

A map of labels is one of whole disparities, less the lowest that was tried. It is −1 where there is no data.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel

_NO_LABEL = 2**30  # Greater than any label

# The weighted median looks at every third pixel, so that 81 of them span a window of 25 × 25.
_MEDIAN_STRIDE = 3
_MEDIAN_RADIUS = 4 * _MEDIAN_STRIDE
_COLOUR_SCALE = 0.24  # The summed difference of three standardised colours at which a weight falls by a factor of e
_FILLED_WEIGHT = 0.3  # Of a pixel that was itself filled in, against 1 for one that was matched

_SUBPIXEL_RADIUS = 2  # Of the windows of both sub-pixel steps. A larger one averages away more noise, and more relief.
_MAX_SHIFT = 0.6  # In pixels. A fit further than about half a pixel from its label contradicts the label.
_MAX_SURFACE_STEP = 1.5  # In pixels. Disparities that differ by more belong to different surfaces.


def left_right_check(left: Array, right: Array, right_valid: Array, *, tolerance: int) -> Array:
    """Where the left view's whole disparities lead to a valid pixel of the right view that leads back."""
    width = left.shape[1]
    matched_columns = np.arange(width) - left
    inside = (matched_columns >= 0) & (matched_columns < width)
    right = np.where(right_valid, right, _NO_LABEL)
    matched_disparities = np.take_along_axis(right, np.where(inside, matched_columns, 0), axis=1)
    return inside & (abs(matched_disparities - left) <= tolerance)


def fill_from_behind(labels: Array, known: Array) -> Array:
    """Give each unknown pixel the lower label of the nearest known pixel to its left and that to its right.

    What only one camera sees is hidden by something nearer, so it belongs to the farther surface. A row with no known
    pixel keeps its labels.
    """
    width = labels.shape[1]
    columns = np.arange(width)
    # Where a side has no known pixel, its column is −1 or `width`. Both index the column that is added here.
    padded = np.pad(labels, ((0, 0), (0, 1)), constant_values=_NO_LABEL)
    left_columns = np.maximum.accumulate(np.where(known, columns, -1), axis=1)
    reversed_columns = np.fliplr(np.where(known, columns, width))
    right_columns = np.fliplr(np.minimum.accumulate(reversed_columns, axis=1))

    left_labels = np.take_along_axis(padded, left_columns, axis=1)
    right_labels = np.take_along_axis(padded, right_columns, axis=1)
    farther = np.minimum(left_labels, right_labels)
    return np.where(farther < _NO_LABEL, farther, labels)


def median_of_similar(labels: Array, known: Array, colours: Array, *, n_labels: int) -> Array:
    """Give each unknown pixel the median of the labels round it, weighted by their likeness in three `colours`."""
    medians = labels.copy()
    _weighted_medians(np.ascontiguousarray(labels), known, colours, np.empty(n_labels), medians)
    return medians


@kernel
def _weighted_medians(labels: Array, known: Array, colours: Array, histogram: Array, medians: Array) -> None:
    """At each unknown pixel, sum its window's weights by label in `histogram`, and find where half are passed."""
    height, width = labels.shape
    n_labels = len(histogram)
    for y in range(height):
        for x in range(width):
            if known[y, x] or labels[y, x] < 0:
                continue
            # At the image's edges the window is cut, and its samples stay in step with the pixel.
            top = max(y - _MEDIAN_RADIUS, y % _MEDIAN_STRIDE)
            bottom = min(y + _MEDIAN_RADIUS + 1, height)
            left = max(x - _MEDIAN_RADIUS, x % _MEDIAN_STRIDE)
            right = min(x + _MEDIAN_RADIUS + 1, width)

            for label in range(n_labels):
                histogram[label] = 0
            half_weight = 0.0
            for row in range(top, bottom, _MEDIAN_STRIDE):
                for column in range(left, right, _MEDIAN_STRIDE):
                    if labels[row, column] < 0:
                        continue
                    distance = 0.0
                    for plane in range(3):
                        distance += abs(colours[plane, y, x] - colours[plane, row, column])
                    reliability = 1.0 if known[row, column] else _FILLED_WEIGHT
                    weight = np.exp(-distance / _COLOUR_SCALE) * reliability
                    histogram[labels[row, column]] += weight
                    half_weight += weight / 2

            median = 0
            remaining = half_weight
            while remaining > histogram[median] and median < n_labels - 1:
                remaining -= histogram[median]
                median += 1
            medians[y, x] = median


def subpixel_labels(costs: Array, labels: Array, known: Array) -> Array:
    """Fractional float32 labels: fitted to the `costs` where the match is `known`, then averaged along surfaces."""
    fitted = np.empty(labels.shape, np.float32)
    averaged = np.empty_like(fitted)
    _fit_equiangular(costs, labels, known, fitted)
    fitted[labels < 0] = -_NO_LABEL  # On no surface that has data
    _average_surfaces(fitted, averaged)
    averaged[labels < 0] = np.nan
    return averaged


@kernel
def _fit_equiangular(costs: Array, labels: Array, known: Array, fitted: Array) -> None:
    """Move each known label to the tip of a symmetric V through its cost and those of the labels on either side.

    With costs c₋, c₀ and c₊, the tip is at (c₋ − c₊) / (2 · (max(c₋, c₊) − c₀)). Each is summed over the known pixels
    of a window whose labels are within 1 of the centre's.
    """
    height, width, n_labels = costs.shape
    for y in range(height):
        for x in range(width):
            label = labels[y, x]
            fitted[y, x] = label
            if not (known[y, x] and 0 < label < n_labels - 1):
                continue
            cost_below = 0.0
            cost_here = 0.0
            cost_above = 0.0
            for row in range(max(y - _SUBPIXEL_RADIUS, 0), min(y + _SUBPIXEL_RADIUS + 1, height)):
                for column in range(max(x - _SUBPIXEL_RADIUS, 0), min(x + _SUBPIXEL_RADIUS + 1, width)):
                    if known[row, column] and abs(labels[row, column] - label) <= 1:
                        cost_below += costs[row, column, label - 1]
                        cost_here += costs[row, column, label]
                        cost_above += costs[row, column, label + 1]
            slope = max(max(cost_below, cost_above) - cost_here, 1)  # Costs are whole, so 1 is the least above 0.
            shift = (cost_below - cost_above) / (2 * slope)
            fitted[y, x] += min(max(shift, -_MAX_SHIFT), _MAX_SHIFT)


@kernel
def _average_surfaces(values: Array, averages: Array) -> None:
    """Average each value with those in its window that lie on the same surface."""
    height, width = values.shape
    for y in range(height):
        for x in range(width):
            total = 0.0
            total_weight = 0.0
            for row in range(max(y - _SUBPIXEL_RADIUS, 0), min(y + _SUBPIXEL_RADIUS + 1, height)):
                for column in range(max(x - _SUBPIXEL_RADIUS, 0), min(x + _SUBPIXEL_RADIUS + 1, width)):
                    same_surface = abs(values[row, column] - values[y, x]) < _MAX_SURFACE_STEP
                    weight = 1.0 if same_surface else 0.0
                    total += values[row, column] * weight
                    total_weight += weight
            averages[y, x] = total / total_weight
