"""Ridge filters, which propose the fragments of curves, and blobs.

A filter's response is measured against its usual size in the region beneath. That is the region's account of the same
pixels: a crack stands out from asphalt, and the same line would not stand out from grass.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.pictures import OPPONENT, blurred, sample
from fieldwalk.imaging.resizing import rescaled, resized_labels
from fieldwalk.parsing.coverage import Coverage

_SCALES = [(2**octave, sigma) for octave in range(3) for sigma in (1.0, 1.45)]  # Reduction, and blur after it
_ANGLES = np.arange(12) * np.pi / 12
_ALONG = np.arange(-3, 4) * 1.4
_PARTS = np.array([-4.0, 0.0, 4.0])
_ALLOWANCE = 2.7  # For noise in the emptiest of those parts, in usual responses
LENGTH = 10.0
"""Of a fragment, in pixels of the reduced picture."""
FLANK = 2.6  # How far to each side a ridge's background is, in blurs
_LOPSIDED = 1.05  # How much of the difference between the two flanks counts against a ridge
_QUIET = 0.001  # The least usual response
# In usual responses
_FAINTEST = 1.7
_FAINTEST_BLOB = 3.0
_LOCAL = 0.75  # How much of the usual response is that nearby, and not that of the whole region
_NEARBY = 11  # The side of that neighbourhood, in samples of the response
_POOLED = 550  # A region's responses are pooled with this many of the picture's.
# Matching pursuit goes by strength up to the first, times the response to the power of the second.
_SURE = 6.0
_RAW = 0.3
_BLACK = 0.1  # Added to each channel before its logarithm is taken
_PAD = 12
_TINY_SHARE = 1e-6


class Ridges(NamedTuple):
    """Short straight ridges, or round blobs, whose length is 0."""

    centres: Array
    """(x, y)"""
    angles: Array
    lengths: Array
    blurs: Array
    signs: Array
    """1 for light and −1 for dark."""
    responses: Array
    strengths: Array
    """The response over its usual size in the quietest directions."""

    def take(self, which: Array) -> "Ridges":
        return Ridges(*(values[which] for values in self))

    @property
    def directions(self) -> Array:
        return np.column_stack([np.cos(self.angles), np.sin(self.angles)])


def ridge_lightness(rgb: Array) -> Array:
    """A lightness that is nearly logarithmic in each channel, so that shade does not weaken a ridge."""
    return np.log(rgb + np.float32(_BLACK)) @ (OPPONENT[0] / 2)


def _shifted(padded: Array, margin: int, distance: float, angle: float) -> Array:
    x = margin + round(distance * np.cos(angle))
    y = margin + round(distance * np.sin(angle))
    return padded[y : y + padded.shape[0] - 2 * margin, x : x + padded.shape[1] - 2 * margin]


def _usual(responses: Array, labels: Array, coverage: Coverage) -> tuple[Array, Array]:
    """The geometric mean size of (angles, rows, columns) responses: over each region, and near each place."""
    logs = np.log(abs(responses) + np.float32(_QUIET / 3))
    labels = resized_labels(labels, responses.shape[1:])
    coverage = coverage.at(labels.shape)
    sums = np.array([coverage.sums(labels, own) + _POOLED * coverage.listed(own).mean() for own in logs])
    overall = (sums / (coverage.areas(labels) + _POOLED))[:, labels].astype(np.float32)
    if coverage.complete:
        return overall, ndimage.uniform_filter(logs, (1, _NEARBY, _NEARBY))
    shares = ndimage.uniform_filter(coverage.valid.astype(np.float32), _NEARBY)
    near = ndimage.uniform_filter(logs * coverage.valid, (1, _NEARBY, _NEARBY)) / shares.clip(_TINY_SHARE)
    return overall, np.where(shares > _TINY_SHARE, near, overall)


def _filter(lightness: Array, labels: Array, coverage: Coverage, reduction: int, sigma: float) -> list[Ridges]:
    """The crests of ridges, and the peaks of blobs, at one scale."""
    plane = blurred(rescaled(lightness, 1 / reduction), sigma)
    padded = np.pad(plane, _PAD, "edge")
    half = _PAD // 2
    flank = FLANK * sigma
    peak = np.zeros_like(plane)
    facing = np.zeros(plane.shape, np.int8)
    samples = []
    highest, lowest, ring = (np.full_like(plane, start) for start in (-np.inf, np.inf, 0))
    for turn, angle in enumerate(_ANGLES):
        line = reduce(np.add, (_shifted(padded, half, distance, angle) for distance in _ALONG)) / np.float32(
            len(_ALONG)
        )
        left, middle, right = (_shifted(line, half, side * flank, angle + np.pi / 2) for side in (-1, 0, 1))
        even = middle - (left + right) / 2
        ridge = abs(even) - abs(left - right) * np.float32(_LOPSIDED / 2)
        facing += (ridge > peak) * (np.where(even > 0, np.int8(turn + 1), np.int8(-turn - 1)) - facing)
        np.maximum(peak, ridge, out=peak)
        samples.append(even[::3, ::3])
        around = _shifted(padded, _PAD, 1.2 * flank, 2 * angle)
        ring += around / np.float32(len(_ANGLES))
        np.maximum(highest, around, out=highest)
        np.minimum(lowest, around, out=lowest)
    overall, near = _usual(np.array(samples), labels, coverage)
    quiet = np.partition(overall + _LOCAL * (near - overall), 3, axis=0)[3]
    # The geometric mean size of a standard normal variable is 0.53.
    level = (np.exp(quiet) / 0.53 + _QUIET).repeat(3, 0).repeat(3, 1)[: plane.shape[0], : plane.shape[1]]
    stretch = np.divide(lightness.shape, plane.shape)[::-1]

    def found(y: Array, x: Array, turns: Array, signs: Array, responses: Array, length: float) -> Ridges:
        lengths, blurs = (np.full(len(x), reduction * size) for size in (length, sigma))
        return Ridges(
            (np.column_stack([x, y]) + 0.5) * stretch - 0.5,
            _ANGLES[turns],
            lengths,
            blurs,
            signs,
            responses,
            responses / level[y, x],
        )

    y, x = np.nonzero(peak > _FAINTEST * level)
    turns = abs(facing[y, x]) - 1
    wide = np.pad(peak, 1)
    down, right = (np.rint(part(_ANGLES + np.pi / 2)).astype(int)[turns] for part in (np.sin, np.cos))
    crest = peak[y, x] >= np.maximum(wide[y + 1 + down, x + 1 + right], wide[y + 1 - down, x + 1 - right])
    y = y[crest]
    x = x[crest]
    turns = turns[crest]
    signs = np.sign(facing[y, x])
    # A curve runs right through a fragment. A spot, or the end of something else, leaves one part of it empty.
    places = (x + 1j * y)[:, None, None] + np.exp(1j * _ANGLES[turns, None, None]) * (
        _PARTS[:, None] + 1j * flank * np.arange(-1, 2)
    )
    left, middle, right = signs * sample(plane, places).T
    emptiest = (middle - (left + right) / 2).min(axis=0)
    responses = np.minimum(peak[y, x], 2 * emptiest - 0.9 * peak[y, x] + _ALLOWANCE * level[y, x])
    ridges = found(y, x, turns, signs, responses, LENGTH).take(responses > _FAINTEST * level[y, x])
    # A blob must clear the highest point of a ring round it by as much as that clears the ring's mean.
    blob = np.maximum(plane - 2 * highest + ring, 2 * lowest - ring - plane)
    y, x = np.nonzero(blob > _FAINTEST_BLOB * level)
    signs = np.where(plane[y, x] > highest[y, x], 1, -1)
    around = _PAD - 1 + np.indices((3, 3)).reshape(2, 9, 1)
    tops = (signs * (plane[y, x] - padded[y + around[0], x + around[1]]) >= 0).all(axis=0)
    return [ridges, found(y, x, 0 * y, signs, blob[y, x], 0.0).take(tops)]


@kernel
def _pursue(ridges: Ridges, order: Array, claimed: Array, kept: Array) -> None:
    """Keep each in turn unless stronger ones of its sign have claimed much of its centre line.

    `claimed` holds the finest blur that has. A much coarser ridge may have missed the line, so the chain judges that.
    """
    height, width = claimed.shape[1:]
    for i in order:
        (x, y) = ridges.centres[i]
        own = claimed[int(ridges.signs[i] > 0)]
        blur = ridges.blurs[i]
        c = np.cos(ridges.angles[i])
        s = np.sin(ridges.angles[i])
        half = ridges.lengths[i] / 2
        hits = 0
        for step in (-0.8, -0.4, 0.0, 0.4, 0.8):
            row = round(y + step * half * s)
            column = round(x + step * half * c)
            hits += own[min(max(row, 0), height - 1), min(max(column, 0), width - 1)] < (3 * blur if half else 9)
        if hits < 2:
            kept[i] = True
            across = 1.5 * blur + 0.5
            reach = int(half + across) + 1
            for row in range(max(round(y) - reach, 0), min(round(y) + reach + 1, height)):
                for column in range(max(round(x) - reach, 0), min(round(x) + reach + 1, width)):
                    u = (column - x) * c + (row - y) * s
                    v = (row - y) * c - (column - x) * s
                    if abs(u) <= (half or across) and abs(v) <= across:
                        own[row, column] = min(own[row, column], blur)


def _seen(ridges: Ridges, coverage: Coverage) -> Array:
    """Whether there is data at each one's centre, on both flanks, and a little way along it."""
    flanks = FLANK * ridges.blurs[:, None]
    across = flanks * ridges.directions[:, ::-1] * [-1, 1]
    along = np.maximum(flanks, ridges.lengths[:, None] / 4) * ridges.directions
    places = ridges.centres + np.array([0 * across, across, -across, along, -along])
    return np.logical_and.reduce(coverage.bridged[coverage.pixels_under(places)])


def find_ridges(lightness: Array, labels: Array, coverage: Coverage, pool: WorkerPool) -> list[Ridges]:
    """The fragments and the blobs of a picture whose regions are `labels`, chosen by matching pursuit."""

    def filter_in_time(scale: tuple[int, float]) -> list[Ridges]:
        if pool.overdue():  # One pixel has no ridges.
            return _filter(lightness[:1, :1], labels, Coverage.whole((1, 1)), *scale)
        return _filter(lightness, labels, coverage, *scale)

    scales = pool.map(filter_in_time, _SCALES)
    chosen = []
    for parts in zip(*scales):
        ridges = Ridges(*(np.concatenate(values).astype(float) for values in zip(*parts)))
        if not coverage.complete:
            ridges = ridges.take(_seen(ridges, coverage))
        kept = np.zeros(len(ridges.signs), bool)
        order = np.argsort(-ridges.strengths.clip(max=_SURE) * ridges.responses**_RAW, kind="stable")
        _pursue(ridges, order, np.full((2, *lightness.shape), np.inf, np.float32), kept)
        chosen.append(ridges.take(kept))
    return chosen
