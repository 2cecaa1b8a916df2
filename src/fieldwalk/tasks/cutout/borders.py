"""From blocks to pixels: placing the borders, in a narrow band round those of the blocks.

A pixel's score for a class is a reward for the blocks round it that have the class, plus the log likelihood of its own
colour. The scores s are then smoothed within the image's edges, which does not move a border that has no evidence:

    s minimises Σᵢ (sᵢ − scoreᵢ)² + λ Σᵢⱼ wᵢⱼ (sᵢ − sⱼ)²
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import pieces
from fieldwalk.tasks.cutout.colours import ColourBins
from fieldwalk.tasks.cutout.scene import Blocks, Scene, typical_step
from fieldwalk.tasks.deadline import check_time

_BLOCK_REWARD = 6  # In nats. With less, colour overrules the blocks more often.
_SHARE_SIGMA = 0.6  # In blocks: the blur of their labels, which rounds off their corners
_MAX_NATS = 4  # The most that one pixel's colour can say against a class
_SMOOTHNESS = 3  # λ
_EDGE_STEP = 3  # In typical steps: that at which w is a quarter
_SWEEPS = 4
_SAMPLED_PIXELS = 30_000  # About how many the colours are fitted to
_SAMPLED_REACH = 5  # In blocks: the width of the band that they come from
_OUTLIER_SHARE = 0.04
_HISTOGRAM_BLUR = 0.7  # In units of the noise
_PRIME = 7919
_PIXELS_PER_TASK = 2**18
_HALO = 2  # In planes or rows: what a task reads beyond its own pixels
_AXES = 3


class Band(NamedTuple):
    pixels: Array
    """Flat indices, in rising order."""
    labels: Array
    margins: Array
    """By how much each pixel's class outscores the next."""


@kernel
def _interpolate(shares: Array, shape: Array, steps: Array, pixels: Array, out: Array) -> None:
    """Add the blocks' `shares` (planes, rows, columns, classes), which have a margin, trilinearly to `out`."""
    for number, pixel in enumerate(pixels):
        line, column = divmod(pixel, shape[2])
        plane, row = divmod(line, shape[1])
        z = (plane + 0.5) / steps[0] + 0.5
        y = (row + 0.5) / steps[1] + 0.5
        x = (column + 0.5) / steps[2] + 0.5
        left = int(x)
        for k in range(int(z), int(z) + 2):
            for j in range(int(y), int(y) + 2):
                weight = (1 - abs(z - k)) * (1 - abs(y - j))
                for label in range(len(out)):
                    first = shares[k, j, left, label]
                    out[label, number] += weight * (first + (x - left) * (shares[k, j, left + 1, label] - first))


@kernel
def _link(pixels: Array, colours: Array, shape: Array, scales: Array, neighbours: Array, weights: Array) -> None:
    """Fill in each pixel's six neighbours in the band, and the weights λw of the edges to them.

    `scales` has λ for each axis. The `colours` are in units of the step at which w is a quarter.
    """
    stride = 1
    for axis in range(_AXES - 1, -1, -1):
        period = stride * shape[axis]
        later = 0
        for number, pixel in enumerate(pixels):
            while later < len(pixels) - 1 and pixels[later] < pixel + stride:
                later += 1
            if pixels[later] == pixel + stride and pixel % period + stride < period:
                contrast = 0.0
                for component in range(len(colours)):
                    contrast += (colours[component, later] - colours[component, number]) ** 2
                neighbours[number, axis] = later
                neighbours[later, _AXES + axis] = number
                weights[number, axis] = weights[later, _AXES + axis] = scales[axis] / (1 + contrast) ** 2
        stride = period


@kernel
def _smooth(targets: Array, neighbours: Array, weights: Array, scores: Array) -> None:
    """Sweeps of Gauss-Seidel, forward and backward in turn."""
    last = len(scores) - 1
    for sweep in range(_SWEEPS):
        for step in range(last + 1):
            pixel = last - step if sweep % 2 else step
            total = np.float32(1)
            weighted = targets[pixel]
            for side in range(2 * _AXES):
                total += weights[pixel, side]
                weighted += weights[pixel, side] * scores[neighbours[pixel, side]]
            scores[pixel] = weighted * (1 / total)


def place_borders(scene: Scene, blocks: Blocks, labels: Array, run: Run) -> Band | None:
    """The labels of the pixels near a border between the blocks' `labels`, if there is one."""
    on_border = ndimage.maximum_filter(labels, 3) != ndimage.minimum_filter(labels, 3)
    on_border &= blocks.live
    if not on_border.any():
        return None
    n_classes = int(labels.max()) + 1
    pixels = np.flatnonzero(blocks.coarsening.expand(on_border))
    bins, likelihoods, unit = _pixel_colours(scene, blocks, labels, on_border, n_classes)

    # The kernels see a picture as a volume of one plane.
    missing = _AXES - labels.ndim
    shape = np.array([1] * missing + [*scene.valid.shape])
    steps = np.array([1] * missing + blocks.coarsening.block_shape)
    scales = _SMOOTHNESS / np.square([1.0] * missing + [*scene.spacing])
    shares = blocks.blurred(np.array([labels == label for label in range(n_classes)], np.float32), _SHARE_SIGMA)
    shares = np.moveaxis(shares, 0, -1).reshape((1,) * missing + labels.shape + (n_classes,))
    rewards = np.pad(_BLOCK_REWARD * shares, [(1, 1)] * _AXES + [(0, 0)], "edge").copy()

    def place(part: slice) -> tuple[Array, Array]:
        check_time(run)
        halo = _HALO * (scene.valid.size // len(scene.valid))
        start, stop = pixels.searchsorted([pixels[part.start] - halo, pixels[part.stop - 1] + halo + 1])
        near = pixels[start:stop]
        colours = _colours_at(scene, blocks, near)
        targets = likelihoods.take(bins.indices(colours), axis=1)
        _interpolate(rewards, shape, steps, near, targets)
        neighbours = np.zeros((len(near), 2 * _AXES), np.uint32)
        weights = np.zeros(neighbours.shape, np.float32)
        _link(near, colours / np.float32(unit * _EDGE_STEP), shape, scales, neighbours, weights)
        targets -= targets[0].copy()  # Only differences matter, so the first class needs no smoothing.
        scores = targets.copy()
        for own_targets, own_scores in zip(targets[1:], scores[1:]):
            _smooth(own_targets, neighbours, weights, own_scores)
        return best_and_margin(scores[:, part.start - start : part.stop - start])

    found, margins = zip(*run.pool.map(place, pieces(len(pixels), _PIXELS_PER_TASK)))
    return Band(pixels, np.concatenate(found), np.concatenate(margins))


def best_and_margin(scores: Array) -> tuple[Array, Array]:
    """Along the first axis, the index of the greatest score, and its lead over the next."""
    labels = np.zeros(scores.shape[1:], np.int8)
    best = scores[0]
    second = np.full_like(best, -np.inf)
    for label, own in enumerate(scores[1:], start=1):
        labels[own > best] = label
        second = np.maximum(second, np.minimum(best, own))
        best = np.maximum(best, own)
    return labels, best - second


def _colours_at(scene: Scene, blocks: Blocks, pixels: Array) -> Array:
    """(components, pixels)"""
    return np.dot(blocks.axes.T, scene.values.reshape(scene.valid.size, -1).take(pixels, axis=0).T)


def _pixel_colours(
    scene: Scene, blocks: Blocks, labels: Array, on_border: Array, n_classes: int
) -> tuple[ColourBins, Array, float]:
    """Bins, each class's log likelihood of them, and the typical step between pixels, all from near the borders."""
    near = np.flatnonzero(ndimage.maximum_filter(on_border, _SAMPLED_REACH) & blocks.live)
    steps = np.array(blocks.coarsening.block_shape)[:, None]
    # The sample is spread evenly through the blocks, and over the places in a block.
    count = min(_SAMPLED_PIXELS, len(near) * int(steps.prod()))
    chosen = near[np.arange(count) * len(near) // count]
    offsets = np.unravel_index(np.arange(count) * _PRIME % steps.prod(), tuple(steps.ravel()))
    places = np.array(np.unravel_index(chosen, labels.shape)) * steps + offsets
    pixels = np.ravel_multi_index(tuple(places), scene.valid.shape, mode="clip")

    colours = _colours_at(scene, blocks, pixels)
    neighbours = _colours_at(scene, blocks, pixels - 1)
    bins = ColourBins(colours, neighbours)
    indices = bins.indices(colours)
    sampled_labels = np.where(scene.valid.ravel()[pixels], labels.ravel()[chosen], -1)
    members = [indices[sampled_labels == label] for label in range(n_classes)]
    likelihoods = bins.log_likelihoods(members, _OUTLIER_SHARE, _HISTOGRAM_BLUR).clip(min=-_MAX_NATS)
    return bins, likelihoods, typical_step(np.linalg.norm(colours - neighbours, axis=0))
