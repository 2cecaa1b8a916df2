"""The grid models that the benchmarks minimise. All costs are integers, as GCO needs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from common import DATA
from PIL import Image
from scipy.cluster.vq import kmeans2
from skimage import color, data, transform

import fieldwalk as fw


@dataclass
class Problem:
    unary: np.ndarray
    pairwise: fw.Potts | fw.Linear | fw.Quadratic
    weights: list | None = None
    best: float | None = None
    """The lowest energy known."""

    def model(self):
        return fw.Grid(self.unary, self.pairwise, weights=self.weights)


def birchfield_tomasi(left, right, labels, power, ceiling):
    """The stereo data cost of the Middlebury MRF study."""

    def bounds(image):
        padded = np.pad(image, ((0, 0), (1, 1), (0, 0)), mode="edge")
        near = np.stack([image, (image + padded[:, :-2]) // 2, (image + padded[:, 2:]) // 2])
        return near.min(0), near.max(0)

    left, right = left[..., :3].astype(np.int32), right[..., :3].astype(np.int32)
    (left_low, left_high), (right_low, right_high), width = bounds(left), bounds(right), left.shape[1]
    unary = np.full((*left.shape[:2], labels), ceiling, np.int32)
    for d in range(labels):
        here, there = np.s_[:, d:], np.s_[:, : width - d]
        one = np.maximum(left[here] - right_high[there], right_low[there] - left[here])
        two = np.maximum(right[there] - left_high[here], left_low[here] - right[there])
        unary[:, d:, d] = np.minimum((np.maximum(np.minimum(one, two), 0) ** power).sum(-1), ceiling)
    return unary


def squared_steps(image):
    return [(np.diff(image[..., :3].astype(np.int32), axis=axis) ** 2).sum(-1) for axis in (0, 1)]


def middlebury(name):
    return np.array(Image.open(DATA / "middlebury" / f"{name}.png").convert("RGB"))


def tsukuba():
    left = middlebury("tsukuba-imL")
    weights = [np.where(step < 192, 2, 1).astype(np.int32) for step in squared_steps(left)]
    return Problem(birchfield_tomasi(left, middlebury("tsukuba-imR"), 16, 1, 765), fw.Linear(20, 2), weights, 369218)


def venus():
    unary = birchfield_tomasi(middlebury("venus-imL"), middlebury("venus-imR"), 20, 2, 256)
    return Problem(unary, fw.Quadratic(50, 7), best=3048539)


def penguin():
    image, seen = (np.atleast_3d(middlebury(f"penguin-{part}"))[..., :1].astype(np.int32) for part in ("input", "mask"))
    return Problem((image - np.arange(256, dtype=np.int32)) ** 2 * (seen > 0), fw.Quadratic(25, 200), best=15348907)


def scaled(unary, weight):
    """A Potts model with float costs, in units of a ten-thousandth of its weight."""
    return Problem(np.rint(np.minimum(unary / weight, 100) * 1e4).astype(np.int32), fw.Potts(10_000))


def inpainting(name):
    model = fw.load(DATA / "opengm" / f"{name}.h5")
    return scaled(model.unary, np.pi / 4)


def snail():
    stored = np.load(DATA / "opengm" / "snail.npz")
    return scaled(stored["unary"], stored["table"][0, 1])


def segmentation(picture, labels, weight, contrast=True):
    """Each label is a colour found by k-means, and costs its distance from the pixel."""
    image = picture()[..., :3]
    pixels = image.reshape(-1, 3).astype(float)
    centres, _ = kmeans2(pixels[::17], labels, minit="++", rng=0)
    unary = np.stack([np.linalg.norm(image - centre, axis=-1) for centre in centres], axis=-1)
    steps = squared_steps(image)
    mean = np.mean([step.mean() for step in steps])
    weights = [np.rint(1 + 9 * np.exp(-step / (2 * mean))).astype(np.int32) for step in steps] if contrast else None
    return Problem(np.rint(unary).astype(np.int32), fw.Potts(weight // 10 if contrast else weight), weights)


def denoising(picture, side, labels, noise, pairwise):
    image = picture()
    grey = transform.resize(color.rgb2gray(image) if image.ndim == 3 else image, (side, side))
    noisy = 255 * (grey + np.random.default_rng(0).normal(0, noise, grey.shape))
    return Problem(np.rint((noisy[..., None] - np.linspace(0, 255, labels)) ** 2 / 16).astype(np.int32), pairwise)


def motorcycle(step, pairwise):
    left, right = (
        np.rint(transform.downscale_local_mean(view, (step, step, 1))) for view in data.stereo_motorcycle()[:2]
    )
    weights = [np.where(step < 192, 2, 1).astype(np.int32) for step in squared_steps(left)]
    return Problem(birchfield_tomasi(left, right, 64 // step, 1, 60), pairwise, weights)


PUBLISHED: dict[str, Callable[[], Problem]] = {
    "tsukuba": tsukuba,
    "venus": venus,
    "penguin": penguin,
    "ring": partial(inpainting, "triplepoint4-plain-ring"),
    "ring-inverse": partial(inpainting, "triplepoint4-plain-ring-inverse"),
    "snail": snail,
}
BUILT: dict[str, Callable[[], Problem]] = {
    "cat-2-weak": partial(segmentation, data.chelsea, 2, 30),
    "tissue-2-strong": partial(segmentation, data.immunohistochemistry, 2, 400),
    "coffee-4": partial(segmentation, data.coffee, 4, 100),
    "cat-6-strong": partial(segmentation, data.chelsea, 6, 200, contrast=False),
    "astronaut-8-weak": partial(segmentation, data.astronaut, 8, 20),
    "rocket-12": partial(segmentation, data.rocket, 12, 60, contrast=False),
    "camera-32-linear": partial(denoising, data.camera, 256, 32, 0.1, fw.Linear(12)),
    "coins-64-capped": partial(denoising, data.coins, 200, 64, 0.1, fw.Linear(8, 10)),
    "moon-256-quadratic": partial(denoising, data.moon, 96, 256, 0.05, fw.Quadratic(1, 64)),
    "motorcycle-32-potts": partial(motorcycle, 2, fw.Potts(15)),
    "motorcycle-32-strong": partial(motorcycle, 2, fw.Linear(25, 4)),
}


def land_cover(name, classifier, weight):
    """A classifier's probabilities, as costs."""
    probabilities = np.load(DATA / "real" / f"{name}.npz")[classifier]
    return Problem(np.rint(-100 * np.log(probabilities + 0.01)).astype(np.int32), fw.Potts(weight))


def street():
    """A network's logits, enlarged to the frame."""
    stored = np.load(DATA / "real" / "camvid.npz")
    frame = stored["guide"][0]
    logits = stored["resnet"][0].astype(float)
    logits = transform.resize(np.moveaxis(logits, np.argmin(logits.shape), -1), frame.shape[:2], order=1)
    weights = [np.where(step < 192, 3, 1).astype(np.int32) for step in squared_steps(frame)]
    return Problem(np.rint(100 * (logits.max(-1, keepdims=True) - logits)).astype(np.int32), fw.Potts(300), weights)


def real_pair(name, step, labels, pairwise):
    views = (Image.open(DATA / "real" / "stereo" / f"{name}-{side}.png").convert("RGB") for side in ("left", "right"))
    left, right = (np.array(view.reduce(step)) for view in views)
    return Problem(birchfield_tomasi(left, right, labels, 1, 60), pairwise)


HELD_OUT: dict[str, Callable[[], Problem]] = {
    "pines-16": partial(land_cover, "pines", "svm", 150),
    "sentinel": partial(land_cover, "sentinel", "forest", 100),
    "street-11": street,
    "retina-5": partial(segmentation, lambda: data.retina()[200:1000, 200:1000], 5, 80),
    "galaxies-3": partial(segmentation, data.hubble_deep_field, 3, 60, contrast=False),
    "tissue-7": partial(segmentation, data.immunohistochemistry, 7, 150),
    "page-16-linear": partial(denoising, data.page, 300, 16, 0.15, fw.Linear(40, 4)),
    "cell-48-quadratic": partial(denoising, data.cell, 200, 48, 0.1, fw.Quadratic(3, 25)),
    "cones-60": partial(real_pair, "cones", 1, 60, fw.Linear(15, 3)),
    "road-40-potts": partial(real_pair, "kitti", 2, 40, fw.Potts(30)),
}
