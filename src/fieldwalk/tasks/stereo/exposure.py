"""Undoing differences of gain, offset and gamma between two images, by matching their histograms."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.pictures import Picture

_PLANES = 3
_SAMPLED_PIXELS = 40_000  # About how many the quantiles are taken from
# The knots of the tone curve. More follow the histograms more closely, and also what only one view shows.
_QUANTILES = np.linspace(0.002, 0.998, 12)
_MIN_KNOTS = 4  # An image with fewer distinct quantiles is only standardised.


class View(NamedTuple):
    """One image of a pair, ready for matching."""

    colours: Array
    """Three float32 planes. Those of a grey picture are equal."""
    valid: Array


def match_exposure(left_picture: Picture, right_picture: Picture) -> tuple[View, View]:
    """Two pictures of one shape as views.

    Where both have data, the left one's planes have mean 0 and standard deviation 1, and the right one's have the same
    histograms.
    """
    left = left_picture.filled()
    right = right_picture.filled()
    shared = left_picture.valid & right_picture.valid
    pixels = slice(None) if shared.all() or not shared.any() else shared
    if left.shape[-1] not in (1, _PLANES):
        weights = _band_weights(left[pixels].reshape(-1, left.shape[-1]))
        left = left @ weights
        right = right @ weights
    rows, columns, channels = left.shape
    left_planes = np.empty((_PLANES, rows, columns), np.float32)
    right_planes = np.empty_like(left_planes)
    for plane in range(_PLANES):
        channel = min(plane, channels - 1)
        left_planes[plane] = _standardised(left[..., channel], pixels)
        right_planes[plane] = _with_histogram_of(left_planes[plane], right[..., channel], pixels)
    return View(left_planes, left_picture.valid), View(right_planes, right_picture.valid)


def _band_weights(spectra: Array) -> Array:
    """(bands, planes): how to sum runs of neighbouring bands into at most three planes.

    Each band counts relative to its spread, and with the sign that it has in the first principal component, so that
    bands of opposite contrast do not cancel.
    """
    sample = spectra[:: (len(spectra) // _SAMPLED_PIXELS) | 1].astype(float)
    spreads = sample.std(axis=0)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
    _, components = np.linalg.eigh(np.cov((sample * scales).T, bias=True))
    signs = np.where(components[:, -1] < 0, -1, 1)
    n_bands = len(scales)
    n_planes = min(n_bands, _PLANES)
    plane_of_band = np.arange(n_bands) * n_planes // n_bands
    return (np.eye(n_planes)[plane_of_band] * (signs * scales)[:, None]).astype(np.float32)


def _standardised(plane: Array, pixels: Array | slice) -> Array:
    return (plane - plane[pixels].mean()) / (plane[pixels].std() or 1)


def _quantiles(plane: Array) -> Array:
    stride = (plane.size // _SAMPLED_PIXELS) | 1  # Odd, so that an even width does not make it skip columns.
    return np.quantile(plane.ravel()[::stride], _QUANTILES)


def _with_histogram_of(reference: Array, plane: Array, pixels: Array | slice) -> Array:
    """`plane` under the piecewise linear curve that takes its quantiles to those of `reference`."""
    knots, first_indices, repeats = np.unique(_quantiles(plane[pixels]), return_index=True, return_counts=True)
    if len(knots) < _MIN_KNOTS:
        return _standardised(plane, pixels)
    # Where several quantiles coincide, they go to the mean of their targets.
    targets = np.add.reduceat(_quantiles(reference[pixels]), first_indices) / repeats

    # Beyond the outer knots the curve goes on at its mean slope, to past the darkest and the brightest pixel.
    slope = np.ptp(targets) / np.ptp(knots)
    ends = np.array([plane.min() - np.ptp(knots), plane.max() + np.ptp(knots)])
    end_targets = targets[[0, -1]] + slope * (ends - knots[[0, -1]])
    return np.interp(plane, [ends[0], *knots, ends[1]], [end_targets[0], *targets, end_targets[1]])
