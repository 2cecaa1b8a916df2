"""Bringing two images to one scale of tones, whatever their bands, units, gain, offset and gamma.

Each channel has a piecewise linear curve. The left view's spreads its values over a byte, and the right view's takes
its quantiles to the same tones as the left one's.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.pictures import Picture
from fieldwalk.tasks.stereo.pyramid import View

MID_TONE = 128

_PLANES = 3
_SAMPLED_PIXELS = 4000  # About how many the quantiles are taken from
# The knots of a curve. More follow the histograms more closely, and also what only one view shows.
_QUANTILES = np.linspace(0.005, 0.995, 12)
_TONES_PER_DEVIATION = 40
# The share of a tone that comes from its rank and not its value. It keeps shadows apart in a picture of linear light.
_EQUALISED_SHARE = 0.25
_UNIFORM_DEVIATION = 12**-0.5
_MIN_KNOTS = 4  # With fewer distinct quantiles, a channel is only standardised.
_FAR = 1e3  # How many times the knots' range a curve goes on for, beyond them


class Curves(NamedTuple):
    """tone = start + Σ slope · clip(value − knot, 0, length), over the pieces, for each channel. All are float32."""

    starts: Array
    """(channels,)"""
    knots: Array
    """(channels, pieces)"""
    lengths: Array
    slopes: Array

    def tones(self, values: Array) -> Array:
        """Of `values` that are shaped (pixels, channels)."""
        parts = (values[..., None] - self.knots).clip(self.lengths.clip(max=0), self.lengths.clip(min=0))
        return self.starts + (parts * self.slopes).sum(axis=-1)


def as_views(left: Picture, right: Picture) -> tuple[View, View]:
    """Two pictures of one shape, with one channel or three, and with their gaps filled."""
    colours = [left.filled(), right.filled()]
    if colours[0].shape[-1] not in (1, _PLANES):
        weights = _band_weights(colours[0][left.valid])
        colours = [each @ weights for each in colours]
    if colours[0].shape[-1] == 2:
        colours = [np.dstack([each, each.mean(axis=-1)]) for each in colours]
    left_view, right_view = (
        View(np.ascontiguousarray(values, np.float32), np.ascontiguousarray(picture.valid))
        for values, picture in zip(colours, (left, right))
    )
    return left_view, right_view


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


def sampled_colours(view: View) -> Array:
    """The colours of some evenly scattered pixels that have data."""
    colours = view.colours.reshape(view.valid.size, -1)
    stride = max(int(np.count_nonzero(view.valid)) // _SAMPLED_PIXELS, 1)
    while np.gcd(stride, view.valid.shape[1]) > 1:  # Or it would skip columns.
        stride += 1
    return colours[::stride] if view.valid.all() else colours[np.flatnonzero(view.valid)[::stride]]


def _quantiles(colours: Array) -> Array:
    """(channels, quantiles), from (pixels, channels)."""
    ranks = np.rint(_QUANTILES * (len(colours) - 1)).astype(int)
    return np.sort(colours.T, axis=-1)[:, ranks].astype(float)


def spreading_curves(colours: Array) -> Curves:
    """Curves that give sampled `colours` tones round `MID_TONE`, with about the same deviation in each channel."""
    knots = _quantiles(colours)
    deviations = colours.std(axis=0, dtype=float)[:, None]
    scores = (knots - colours.mean(axis=0, dtype=float)[:, None]) / np.where(deviations > 0, deviations, 1)
    ranks = (_QUANTILES - 0.5) / _UNIFORM_DEVIATION
    tones = MID_TONE + _TONES_PER_DEVIATION * (scores + _EQUALISED_SHARE * (ranks - scores))
    return _curves_through(knots, tones, colours)


def matching_curves(colours: Array, reference: Array, reference_curves: Curves) -> Curves:
    """Curves that give `colours` the tones that `reference`, which shows the same things, has under its own."""
    return _curves_through(_quantiles(colours), reference_curves.tones(_quantiles(reference).T).T, colours)


def _curves_through(knots: Array, tones: Array, colours: Array) -> Curves:
    """Beyond its outer knots, a curve goes on at its mean slope. The piece below them has a negative length."""
    channels, count = knots.shape
    starts = np.zeros(channels, np.float32)
    pieces = np.zeros((3, channels, count + 1), np.float32)
    for channel, (places, targets) in enumerate(zip(knots, tones)):
        if not (np.diff(places) > 0).all():  # Quantiles that coincide go to the mean of their tones.
            places, firsts, repeats = np.unique(places, return_index=True, return_counts=True)
            targets = np.add.reduceat(targets, firsts) / repeats
        if len(places) < _MIN_KNOTS:
            values = colours[:, channel].astype(float)
            deviation = values.std() or abs(values.mean()) or 1
            places = values.mean() + deviation * np.array([-1, 1])
            targets = MID_TONE + _TONES_PER_DEVIATION * np.array([-1, 1])
        span = places[-1] - places[0]
        mean_slope = (targets[-1] - targets[0]) / span
        lengths = np.diff(places)
        starts[channel] = targets[0]
        pieces[:, channel, : len(places) + 1] = (
            [places[0], *places],
            [-_FAR * span, *lengths, _FAR * span],
            [mean_slope, *(np.diff(targets) / lengths), mean_slope],
        )
    return Curves(starts, *pieces)
