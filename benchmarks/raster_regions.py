"""`segment` on multiband rasters and volumes, beside `felzenszwalb` and `slic` at the same number of regions.

Each peer has the best purity of all its settings that give no more regions, chosen with the truth in hand.
"""

import warnings
from functools import partial
from itertools import product

import numpy as np
from common import DATA, table, timed
from mosaics import cells, mosaic, noise, purity
from scipy import linalg, ndimage
from skimage import segmentation

import fieldwalk as fw

BISECTIONS = 8


def fields(side, count, bands):
    """Cells of one of 12 crops, seen through optics that blur them, with noise that is partly shared."""
    random = np.random.default_rng(7)
    truth = cells((side, side), count, seed=7)
    spectra = random.normal(0, 1.2, (12, bands))[random.integers(12, size=count)] + random.normal(
        0, 0.3, (count, bands)
    )
    image = ndimage.gaussian_filter(spectra.astype(np.float32)[truth], (0.6, 0.6, 0))
    image += noise(truth.shape, bands, seed=8)
    image += 0.7 * noise(truth.shape, 1, blur=1, seed=9)
    return image * np.geomspace(1, 1000, bands, dtype=np.float32), truth


def brain():
    """The middle of the ICBM 152 template, with noise of 5% of white matter; and its likeliest tissues."""
    from nilearn import datasets

    loaders = datasets.load_mni152_template, datasets.load_mni152_gm_template, datasets.load_mni152_wm_template
    t1, grey, white = (load(resolution=1).get_fdata()[66:130, 85:149, 60:124] for load in loaders)
    truth = np.argmax([1 - grey - white, grey, white], axis=0)
    return t1[..., None] + 0.05 * t1[truth == 2].mean() * noise(t1.shape, 1), truth


def from_file(name, image="cube", truth="truth"):
    file = np.load(DATA / "real" / f"{name}.npz")
    return file[image].astype(np.float32).reshape(*file[truth].shape, -1), file[truth]


RASTERS = {
    "Mosaic, 8 bands, white noise": lambda: (mosaic(truth := cells((160, 160), 150, 5), 8, 0.8, seed=5), truth),
    "Mosaic, 10 bands, blurred": lambda: fields(160, 150, 10),
    "Indian Pines, 200 bands": lambda: from_file("pines"),
    "Sentinel-2, 30 dates": lambda: from_file("sentinel"),
    "Brain, 64³": brain,
    "Hippocampus": lambda: from_file("hippocampus", "image_001", "truth_001"),
}


def features(image):
    """What a peer may be given: standardised bands, principal components, or those of the least noise."""
    bands = (image - image.mean(axis=(*range(image.ndim - 1),))).reshape(-1, image.shape[-1]).astype(float)
    bands /= bands.std(axis=0)
    steps = np.diff(bands.reshape(image.shape), axis=0).reshape(-1, image.shape[-1])
    options = [bands]
    if image.shape[-1] > 3:
        principal = bands @ linalg.eigh(bands.T @ bands)[1][:, ::-1]
        clearest = bands @ linalg.eigh(bands.T @ bands, steps.T @ steps)[1][:, ::-1]
        options = [principal[:, :3], principal[:, :10], clearest[:, :5], clearest[:, :10]]
    return [(option / option.std()).reshape(*image.shape[:-1], -1) for option in options]


def bisection(run, low, high, count):
    """The labels from a search for the setting of `run` that gives `count` regions. Higher must give fewer."""
    for _ in range(BISECTIONS):
        middle = (low * high) ** 0.5
        labels = run(middle)
        low, high = (middle, high) if labels.max() + 1 > count else (low, middle)
        yield labels


def felzenszwalb_runs(image, count):
    """Either `scale` or `min_size` sets the count. The second, alone, is often the purer."""
    mean_area = image[..., 0].size / count
    for values, sigma in product(features(image), (0, 0.5, 1)):
        run = partial(segmentation.felzenszwalb, values, sigma=sigma)
        yield from bisection(lambda size, run=run: run(1, min_size=round(size)), mean_area / 20, mean_area, count)
        for share in (0.05, 0.2):
            yield from bisection(partial(run, min_size=round(share * mean_area)), 10, 3e4, count)


def slic_runs(image, count):
    for values, sigma, compactness in product(features(image), (0, 1), (0.02, 0.05, 0.1, 0.2, 0.5)):
        asked = count
        for _ in range(4):
            labels = segmentation.slic(values, asked, compactness, sigma=sigma, convert2lab=False, start_label=0)
            asked = int(np.clip(0.98 * asked * count / (labels.max() + 1), 2, 8 * count))
            yield labels


def best(runs, truth, count):
    scores = [(purity(labels, truth), labels.max() + 1) for labels in runs if labels.max() < count]
    return "{:.4f} ({})".format(*max(scores))


def purities(names, scale=1):
    for name in names:
        image, truth = RASTERS[name]()
        labels = fw.segment(image, kind="raster", channel_axis=-1, scale=scale).labels
        count = labels.max() + 1
        by_graph = best(felzenszwalb_runs(image, count), truth, count) if truth.ndim == 2 else "2D only"
        yield name, f"{purity(labels, truth):.4f} ({count})", by_graph, best(slic_runs(image, count), truth, count)


def large():
    """The peers have one setting each, on standardised bands, which gives about as many regions as there are fields."""
    image, truth = fields(2000, 23_400, 10)
    standard = (image - image.mean(axis=(0, 1))) / image.std(axis=(0, 1))
    calls = {
        "**`segment`**": lambda: fw.segment(image, channel_axis=-1).labels,
        "`felzenszwalb`": lambda: segmentation.felzenszwalb(standard, 1, 1, 50),
        "`slic`": lambda: segmentation.slic(standard, 23_400, 0.2, sigma=1, convert2lab=False, start_label=0),
    }
    for name, call in calls.items():
        seconds, labels = timed(call)
        yield name, labels.max() + 1, f"{purity(labels, truth):.3f}", f"{seconds:.1f}"


def main():
    warnings.filterwarnings("ignore", "Got image with third dimension")
    methods = ["**`segment`**", "`felzenszwalb`", "`slic`"]
    table(["Purity (regions)", *methods], purities(RASTERS))
    for scale in (2, 4):
        table([f"At a scale of {scale}", *methods], purities(["Indian Pines, 200 bands"], scale))
    table(["2000² × 10 bands, 23,400 fields", "Regions", "Purity", "Seconds"], large())
