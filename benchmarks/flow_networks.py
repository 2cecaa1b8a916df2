"""Two-label problems with whole-number costs, from weak to very strong smoothing."""

from typing import NamedTuple

import numpy as np
from common import DATA
from scipy import ndimage, spatial
from skimage import color, data

UNIT = 100  # The spread of the costs' noise


class Problem(NamedTuple):
    excess: np.ndarray
    """The cost of label 1 less that of label 0, shaped as the grid if there is one."""
    edges: np.ndarray
    capacities: np.ndarray


def grid_edges(shape):
    sites = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    along = [[np.delete(sites, end, axis).ravel() for end in (-1, 0)] for axis in range(len(shape))]
    return np.concatenate([np.column_stack(ends) for ends in along])


def blobs(shape, size, signal, weight, seed=0):
    """Blobs of about `size` pixels, `signal` standard deviations from their ground, under a uniform weight."""
    rng = np.random.default_rng(seed)
    truth = np.sign(ndimage.gaussian_filter(rng.normal(size=shape), size))
    edges = grid_edges(shape)
    excess = UNIT * (signal * truth + rng.normal(size=shape))
    return Problem(excess.round().astype(np.int32), edges, np.full(len(edges), round(UNIT * weight), np.int32))


def contrast_weights(image, edges, weight):
    squares = np.diff(image.ravel()[edges]).ravel() ** 2
    return np.rint(1 + UNIT * weight * np.exp(-squares / (2 * squares.mean()))).astype(np.int32)


def thresholded(image, weight):
    """Bright against dark, with borders that are cheap along the image's edges."""
    image = image.astype(float)
    edges = grid_edges(image.shape)
    excess = UNIT * (image - image.mean()) / image.std()
    return Problem(excess.round().astype(np.int32), edges, contrast_weights(image, edges, weight))


def seeded(image):
    """Only a small box in the middle and the frame have costs, so every path is long."""
    image = image.astype(float)
    excess = np.pad(np.zeros(np.subtract(image.shape, 2), np.int32), 1, constant_values=100 * UNIT)
    excess[tuple(slice(2 * size // 5, 3 * size // 5) for size in image.shape)] = -100 * UNIT
    edges = grid_edges(image.shape)
    return Problem(excess, edges, contrast_weights(image, edges, 1))


def cloud(count, weight):
    """Random points in a cube, in no order, each joined to its six nearest."""
    rng = np.random.default_rng(0)
    points = rng.random((count, 3))
    nearest = spatial.KDTree(points).query(points, 7)[1][:, 1:]
    edges = np.column_stack([np.arange(count).repeat(6), nearest.ravel()]).astype(np.int32)
    excess = UNIT * (0.3 * np.sign(np.sin(9 * points).sum(axis=1)) + rng.normal(size=count))
    return Problem(excess.round().astype(np.int32), edges, rng.integers(1, 2 * UNIT * weight, len(edges), np.int32))


def tangle(count, weight):
    """Edges between random nodes."""
    rng = np.random.default_rng(0)
    edges = rng.integers(count, size=(4 * count, 2), dtype=np.int32)
    edges = edges[edges[:, 0] != edges[:, 1]]
    excess = rng.normal(0, UNIT, count).round().astype(np.int32)
    return Problem(excess, edges, rng.integers(1, 2 * UNIT * weight, len(edges), np.int32))


def brain():
    return np.load(DATA / "real" / "brainweb.npz")["image"]


def retina():
    return color.rgb2gray(data.retina()[300:1100, 300:1100])


DESIGN = {
    "Blobs 700², weak": lambda: blobs((700, 700), 12, 0.5, 0.4),
    "Blobs 700², strong": lambda: blobs((700, 700), 25, 0.15, 1.5),
    "Blobs 700², very strong": lambda: blobs((700, 700), 40, 0.1, 4),
    "Blobs 72³, weak": lambda: blobs((72, 72, 72), 5, 0.5, 0.25),
    "Blobs 72³, strong": lambda: blobs((72, 72, 72), 6, 0.2, 0.7),
    "Blobs 72³, very strong": lambda: blobs((72, 72, 72), 8, 0.2, 1.5),
    "Camera, weak": lambda: thresholded(data.camera(), 1),
    "Camera, very strong": lambda: thresholded(data.camera(), 60),
    "Camera, seeds": lambda: seeded(data.camera()),
    "Point cloud": lambda: cloud(200_000, 0.6),
}
HELD_OUT = {
    "Retina, weak": lambda: thresholded(retina(), 1),
    "Retina, very strong": lambda: thresholded(retina(), 40),
    "Gravel, strong": lambda: thresholded(data.gravel(), 5),
    "Brain, weak": lambda: thresholded(brain(), 0.5),
    "Brain, very strong": lambda: thresholded(brain(), 10),
    "Brain, seeds": lambda: seeded(brain()),
    "Random graph": lambda: tangle(200_000, 0.4),
}
