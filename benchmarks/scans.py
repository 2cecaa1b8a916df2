"""Scans with one object or many, real and simulated, and the marks that a user would make on them."""

from typing import NamedTuple

import numpy as np
from common import DATA
from scipy import ndimage
from skimage import data, filters, morphology, segmentation

OBJECT = 1
REST = 2
DEVELOPMENT_HIPPOCAMPI = 4  # The first few took part in choosing the defaults, and are never scored.


class Scan(NamedTuple):
    image: np.ndarray
    truth: np.ndarray
    """0 for the background, and each object's number."""
    spacing: tuple[float, ...]


def hippocampi():
    with np.load(DATA / "real" / "hippocampus.npz") as file:
        names = sorted(name for name in file if name.startswith("image"))
        return [Scan(file[name], (file[name.replace("image", "truth")] > 0) * 1, (1, 1, 1)) for name in names]


def ventricles(side=0, margin=12, noise=0.03):
    """Each lateral ventricle of the ICBM 152 template, under noise. The truth is where its tissue maps have fluid.

    It comes with a `margin`, or in a cube with a given `side`.
    """
    from nilearn import datasets

    t1, grey, white = (
        load(resolution=1).get_fdata(dtype=np.float32)
        for load in (datasets.load_mni152_template, datasets.load_mni152_gm_template, datasets.load_mni152_wm_template)
    )
    image = t1 + np.random.default_rng(0).normal(0, noise, t1.shape).astype(np.float32)
    for half in (np.s_[55:98], np.s_[99:142]):
        fluid = np.zeros(t1.shape, bool)
        fluid[half, 55:175, 60:112] = (grey + white < 0.5)[half, 55:175, 60:112]
        # An opening cuts the thin passages to the other spaces that hold fluid.
        truth = ndimage.binary_dilation(_largest(ndimage.binary_erosion(fluid, iterations=2)), iterations=3, mask=fluid)
        window = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in _bounds(truth))
        if side:
            starts = [(part.start + part.stop - side) // 2 for part in window]
            window = tuple(slice(start, start + side) for start in starts)
        yield Scan(image[window], truth[window] * 1, (1, 1, 1))


def coins():
    """scikit-image's coins. The truth is the watershed of their edges, from the darkest and the brightest pixels."""
    image = data.coins()
    markers = np.select([image < 30, image > 150], [1, 2])
    found = ndimage.binary_fill_holes(segmentation.watershed(filters.sobel(image), markers) == 2)
    return Scan(image, ndimage.label(ndimage.binary_opening(found, iterations=3))[0], (1, 1))


def _largest(mask):
    pieces = ndimage.label(mask)[0]
    return pieces == np.bincount(pieces.ravel())[1:].argmax() + 1


def _bounds(mask):
    return ndimage.find_objects(mask.astype(np.int8))[0]


def _smooth_noise(rng, shape, sigma):
    field = ndimage.gaussian_filter(rng.normal(size=shape).astype(np.float32), sigma, mode="wrap", truncate=3)
    return field / field.std()


def _scanned(rng, clean, truth, contrast_to_noise, thickness):
    """With blur, shading and partly correlated noise, in slices that are `thickness` voxels thick."""
    image = ndimage.gaussian_filter(clean, rng.uniform(0.4, 1))
    image = image + rng.uniform(0, 0.15) * _smooth_noise(rng, image.shape, 10)
    image = ndimage.uniform_filter1d(image, thickness, axis=0)[::thickness]
    image += _smooth_noise(rng, image.shape, rng.uniform(0.2, 0.7)) / contrast_to_noise
    return Scan(image.astype(np.float32), truth[::thickness], (thickness, 1, 1)[: truth.ndim])


def organ(rng, shape=(44, 44, 44), thickness=1):
    """A bent, lumpy ellipsoid among other tissues, some of which have its grey. It may have a rim or a core."""
    ndim = len(shape)
    side = min(shape)
    places = np.moveaxis(np.indices(shape, np.float32), 0, -1) - np.array(shape) / 2
    places = places @ np.linalg.qr(rng.normal(size=(ndim, ndim)))[0]
    radii = side * np.array([rng.uniform(0.25, 0.42), rng.uniform(0.12, 0.26), rng.uniform(0.08, 0.22)])[:ndim]
    places[..., 1] += rng.uniform(0, 0.5) * (places[..., 0] ** 2 / radii[0] - radii[0] / 3)
    level = np.linalg.norm(places / radii, axis=-1) + rng.uniform(0.03, 0.15) * _smooth_noise(rng, shape, side / 14)
    truth = _largest(level < 1)

    greys = np.array([rng.choice([0, 0.5, 1]), -1, 1, rng.uniform(-2, 2), rng.choice([-1.5, 2, 10])], np.float32)
    fields = [_smooth_noise(rng, shape, side / rng.uniform(7, 14)) + rng.normal(0, 0.5) for _ in greys]
    clean = greys[np.argmax(fields, axis=0)]
    wrapped = _smooth_noise(rng, shape, side / 8) > rng.uniform(-1.5, 1)
    clean[ndimage.binary_dilation(truth, iterations=rng.integers(1, 4)) & wrapped] = rng.choice([-1, 1])
    clean[truth] = (rng.uniform(0, 0.25) * _smooth_noise(rng, shape, 1.5))[truth]
    if rng.random() < 0.25:
        clean[truth & (level < 0.55)] += rng.choice([-1, 1])
    return _scanned(rng, clean, truth * 1, rng.uniform(2, 9), thickness)


def duct(rng, shape=(56, 56, 56), thickness=1):
    """A thin, tapering arch of its own grey, which fills little of its box."""
    places = np.moveaxis(np.indices(shape, np.float32), 0, -1) / min(shape) - 0.5
    x, y, z = np.moveaxis(places @ np.linalg.qr(rng.normal(size=(3, 3)))[0], -1, 0)
    y = y + 0.1
    angles = np.arctan2(x, y)
    truth = (np.hypot(np.hypot(x, y) - 0.3, z / 1.5) < rng.uniform(0.04, 0.06) * (1 + angles / 4)) & (abs(angles) < 1.8)
    greys = np.array([1, 1.5, 2, 0.2], np.float32)
    clean = greys[np.argmax([_smooth_noise(rng, shape, 6) - (grey < 1) for grey in greys], axis=0)]
    clean[truth] = 0
    return _scanned(rng, clean, truth * 1, rng.uniform(4, 10), thickness)


def nuclei(rng, shape=(40, 64, 64), count=12, radius=7, thickness=1):
    """Bright, mottled balls of several sizes on a dark ground. Some touch."""
    centres = []
    while len(centres) < count:
        centre = rng.uniform(radius / 2, np.array(shape) - radius / 2)
        if all(np.linalg.norm(centre - other) > 1.8 * radius for other in centres):
            centres.append(centre)
    axes = np.indices(shape, np.float32, sparse=True)
    nearest = np.full(shape, np.inf, np.float32)
    truth = np.zeros(shape, int)
    for number, centre in enumerate(centres, start=1):
        level = sum(((axis - at) / (radius * rng.uniform(0.75, 1.25))) ** 2 for axis, at in zip(axes, centre))
        truth[level < np.minimum(nearest, 1)] = number
        nearest = np.minimum(nearest, level)
    brightness = np.append(0, rng.uniform(0.6, 1.5, count))
    clean = brightness[truth] * (1 + 0.2 * _smooth_noise(rng, shape, 1.2))
    return _scanned(rng, clean, truth, rng.uniform(3, 9), thickness)


def slice_strokes(truth, axis=0, gap=4):
    """On the slices at the object's quartiles: its skeleton, and a ring `gap` voxels outside it."""
    marks = np.zeros(truth.shape, np.uint8)
    sections = np.moveaxis(truth > 0, axis, 0)
    occupied = np.flatnonzero(sections.any(axis=(1, 2)))
    for index in np.quantile(occupied, [0.25, 0.5, 0.75], method="nearest"):
        distances = ndimage.distance_transform_edt(~sections[index])
        plane = np.moveaxis(marks, axis, 0)[index]
        plane[(distances > gap - 1) & (distances <= gap)] = REST
        plane[morphology.skeletonize(sections[index])] = OBJECT
    return marks


def clicks(scan, *, own_classes, frame=True):
    """One pixel deep in each object. The `frame` of the picture, or of the middle slice, has the last number."""
    count = scan.truth.max()
    marks = np.zeros(scan.truth.shape, int)
    if frame:
        plane = np.s_[len(marks) // 2] if marks.ndim == 3 else np.s_[:]
        rim = ~ndimage.binary_erosion(np.ones(marks.shape[-2:]))
        marks[plane][rim & (scan.truth[plane] == 0)] = count + 1 if own_classes else REST
    for number, window in enumerate(ndimage.find_objects(scan.truth), start=1):
        depth = ndimage.distance_transform_edt(np.pad(scan.truth[window] == number, 1), scan.spacing)
        deepest = np.array(np.unravel_index(depth.argmax(), depth.shape)) - 1
        marks[window][tuple(deepest)] = number if own_classes else OBJECT
    return marks


def box_round(truth, margin=2):
    """As `cutout` takes it."""
    window = _bounds(truth > 0)[::-1]
    return [max(part.start - margin, 0) for part in window] + [part.stop + margin for part in window]


def dice(found, truth):
    return 2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth))
