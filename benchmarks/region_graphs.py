"""Region graphs of photographs and volumes, with the log odds that two regions belong together as their costs."""

from functools import partial

import numpy as np
from common import DATA
from scipy import ndimage, spatial
from skimage import color, data, io, segmentation, transform

from fieldwalk.compute.workers import WorkerPool
from fieldwalk.models.edges import borders
from fieldwalk.parsing.proposals.network import learned_cues


def basins(height):
    """Superpixels: each pixel drains to its lowest neighbour."""
    height = height + 1e-9 * np.random.default_rng(0).random(height.shape)
    index = np.arange(height.size).reshape(height.shape)
    lowest = height.copy()
    drain = index.copy()
    for axis in range(height.ndim):
        before, after = ((slice(None),) * axis + (part,) for part in (slice(-1), slice(1, None)))
        for here, there in ((before, after), (after, before)):
            is_lower = height[there] < lowest[here]
            np.copyto(lowest[here], height[there], where=is_lower)
            np.copyto(drain[here], index[there], where=is_lower)
    drain = drain.ravel()
    while not np.array_equal(further := drain[drain], drain):
        drain = further
    return (np.cumsum(drain == index.ravel()) - 1)[drain].reshape(height.shape)


def border_means(regions, values):
    """The pairs of regions that touch, the length of each border, and the mean of `values` along it."""
    pairs, lengths = borders(regions)
    along_axes = [
        np.maximum(values.take(range(n - 1), a), values.take(range(1, n), a)) for a, n in enumerate(values.shape)
    ]
    return pairs, lengths, borders(regions, along_axes)[1] / lengths


def from_boundaries(probability, by_length):
    pairs, lengths, means = border_means(basins(probability), probability)
    means = means.clip(1e-3, 1 - 1e-3)
    return pairs, np.log((1 - means) / means) * (lengths if by_length else 1)


def from_colours(regions, image, by_length, repulsive_share=0.3):
    """The cost falls with the logarithm of the distance between two regions' mean colours."""
    pairs, lengths = borders(regions)
    bands = image.reshape(regions.size, -1).T
    means = (
        np.column_stack([np.bincount(regions.ravel(), band) for band in bands]) / np.bincount(regions.ravel())[:, None]
    )
    distances = np.linalg.norm(means[pairs[:, 0]] - means[pairs[:, 1]], axis=1)
    distances += 0.1 * distances.mean()
    return pairs, np.log(np.quantile(distances, 1 - repulsive_share) / distances) * (lengths if by_length else 1)


def slope(image, sigma):
    return ndimage.gaussian_gradient_magnitude(image.astype(np.float32), sigma)


def learned(name):
    rgb = io.imread(DATA / "bsds" / "val" / f"{name}.jpg").astype(np.float32) / 255
    boundary = learned_cues(rgb, WorkerPool(1))[0]
    return from_boundaries(boundary**0.25, by_length=True)


def slic(rgb, count):
    regions = segmentation.slic(rgb, count, start_label=0, max_num_iter=3)
    return from_colours(regions, color.rgb2lab(rgb), by_length=False)


def watershed(rgb, sigma, by_length):
    return from_colours(basins(slope(color.rgb2gray(rgb), sigma)), color.rgb2lab(rgb), by_length)


def brain(zoom, by_length):
    """The MNI template, with the noise of a single scan."""
    from nilearn.datasets import load_mni152_template

    volume = load_mni152_template().get_fdata(dtype=np.float32)[25:175, 25:205, 10:155]
    volume = transform.rescale(volume, zoom, order=1, anti_aliasing=False)
    volume += np.random.default_rng(0).normal(0, 0.03, volume.shape)
    return from_colours(basins(slope(volume, 0.8)), volume, by_length)


def hippocampus():
    with np.load(DATA / "real" / "hippocampus.npz") as scans:
        volume = scans[min(name for name in scans if name.startswith("image"))].astype(float)
    return from_colours(basins(slope(volume, 0.7)), volume, by_length=True)


def pines():
    with np.load(DATA / "real" / "pines.npz") as scene:
        cube = scene["cube"].astype(float)
    return from_colours(basins(slope(cube.mean(axis=-1), 1)), cube, by_length=False)


def frames():
    with np.load(DATA / "real" / "camvid.npz") as video:
        rgb = video["guide"][:8, ::2, ::2]
    slopes = slope(color.rgb2gray(rgb), 0.7)
    return from_boundaries(slopes / (slopes + np.quantile(slopes, 0.7)), by_length=True)


def cells(side):
    """Simulated membranes between the cells of a Voronoi diagram, as a poor detector would see them."""
    rng = np.random.default_rng(0)
    voxels = np.indices([side] * 3).reshape(3, -1).T
    owner = spatial.KDTree(rng.random((side**3 // 8000, 3)) * side).query(voxels)[1].reshape([side] * 3)
    membranes = ndimage.gaussian_filter(segmentation.find_boundaries(owner).astype(np.float32), 0.7)
    noise = ndimage.gaussian_filter(rng.normal(size=owner.shape), 0.8)
    return from_boundaries(1 / (1 + np.exp(2 - 3 * membranes - 1.5 * noise / noise.std())), by_length=False)


def photographs():
    """Forty graphs of up to a few thousand edges."""
    for i, path in enumerate(sorted((DATA / "bsds" / "val").iterdir())[::2][-40:]):
        rgb = io.imread(path)[::2, ::2]
        yield slic(rgb, 500) if i % 2 else watershed(rgb, 2, by_length=True)


DESIGN = {
    "Photograph, SLIC": lambda: slic(data.chelsea(), 500),
    "Photograph, learned edges": partial(learned, 101085),
    "Photograph, watershed": lambda: watershed(data.astronaut(), 1.5, by_length=True),
    "Photograph, fine watershed": lambda: watershed(data.stereo_motorcycle()[0], 0.5, by_length=False),
    "Brain, small": partial(brain, 0.3, by_length=False),
    "Brain": partial(brain, 0.5, by_length=True),
    "Brain, large": partial(brain, 0.82, by_length=False),
    "Simulated cells": partial(cells, 90),
    "Simulated cells, large": partial(cells, 170),
}
HELD_OUT = {
    "Hyperspectral scene": pines,
    "Hippocampus scan": hippocampus,
    "Stained tissue": lambda: watershed(data.immunohistochemistry(), 0.7, by_length=True),
    "Deep sky": lambda: watershed(data.hubble_deep_field(), 0.6, by_length=False),
    "Stack of street scenes": frames,
}
