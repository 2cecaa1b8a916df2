"""Drawn pictures whose right answers are known. The benchmarks use them too."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage


def mosaic(seed, channels=3):
    """Six patches, their labels and families. The last four have the same mean, and three of them the same variance."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:240, :360]
    centres = 120 * (np.argwhere(np.ones((2, 3))) + rng.uniform(0.25, 0.75, (6, 2)))[rng.permutation(6)]
    truth = np.argmin([np.hypot(y - row, x - column) for row, column in centres], axis=0)
    grains = [ndimage.gaussian_filter(rng.normal(size=y.shape), sigma) for sigma in ((0.3, 2), (2, 0.3), 1.5)]
    ramp = 0.75 + (x - centres[1, 1]) / 700 + (y - centres[1, 0]) / 900
    patches = [0.25, ramp, 0.5, *(0.5 + 0.1 * grain / grain.std() for grain in grains)]
    image = np.choose(truth, patches)[..., None] + rng.normal(0, 0.015, (*y.shape, channels))
    return image.clip(0, 1).squeeze(), truth, ["flat", "shading", "flat", "texture", "texture", "texture"]


def drawn(lines=(), dots=(), width=3, shape=(240, 320), ink=0.15, paper=0.8, noise=0.02, seed=0):
    """Polylines and dots, as (x, y) with whole numbers at the centres of pixels, on noisy paper."""
    page = Image.new("L", (4 * shape[1], 4 * shape[0]))
    pen = ImageDraw.Draw(page)
    for line in lines:
        pen.line([tuple(4 * np.asarray(point) + 1.5) for point in line], 255, round(4 * width), joint="curve")
    for dot in dots:
        pen.circle(tuple(4 * np.asarray(dot) + 1.5), 2 * width, 255)
    cover = np.asarray(page.reduce(4)) / 255
    return (paper + (ink - paper) * cover + np.random.default_rng(seed).normal(0, noise, shape)).clip(0, 1)


def stripes(period=8, angle=0.0, seed=0):
    """A striped square on a plain ground, and where it is."""
    (y, x), rng = np.mgrid[:240, :320], np.random.default_rng(seed)
    inside = (abs(y - 120) < 70) & (abs(x - 160) < 80)
    dark = (0.2 * period + 0.5 - abs((x * np.cos(angle) + y * np.sin(angle)) % period - period / 2)).clip(0, 1)
    return 0.7 - 0.45 * inside * dark + rng.normal(0, 0.02, y.shape), inside
