"""Photographs with regions drawn by people, and the classifier outputs and strokes that are made from them."""

import numpy as np
from common import DATA
from PIL import Image
from scipy import ndimage
from skimage import color
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

CLASSIFIERS = [
    GaussianNB,
    lambda: QuadraticDiscriminantAnalysis(reg_param=1e-4),
    lambda: LogisticRegression(C=100, max_iter=300),
    lambda: RandomForestClassifier(10, random_state=0),
]


def photographs(split, count):
    """Yield a seeded generator, an image, and one person's regions: the eight largest, and the rest as the nearest."""
    paths = sorted((DATA / "bsds" / split).glob("*.jpg"))
    for number, path in enumerate(paths[:: len(paths) // count][:count]):
        regions = np.load(path.with_suffix(".npz"))["segmentations"][0]
        sizes = np.bincount(regions.ravel())
        kept = np.isin(regions, [region for region in np.argsort(-sizes)[:8] if sizes[region] > regions.size / 200])
        nearest = ndimage.distance_transform_edt(~kept, return_distances=False, return_indices=True)
        truth = np.unique(regions[tuple(nearest)], return_inverse=True)[1]
        if truth.max():
            yield np.random.default_rng(number), np.array(Image.open(path)), truth


def classify(rng, bands, truth):
    """The probabilities of a per-pixel classifier, of a random kind, trained on a few pixels of each class."""
    features, share = bands.reshape(truth.size, -1).astype(float), rng.choice([0.0, 0.01])
    features = (features - features.mean(0)) / features.std(0).mean()
    members = [np.flatnonzero(truth == label) for label in range(truth.max() + 1)]
    chosen = np.concatenate([rng.choice(pixels, max(int(share * len(pixels)), 60)) for pixels in members])
    classifier = CLASSIFIERS[rng.integers(len(CLASSIFIERS))]().fit(features[chosen], truth.ravel()[chosen])
    return classifier.predict_proba(features).reshape(*truth.shape, -1).astype(np.float32)


def multiband(rng, image):
    """Eight noisy 16-bit bands, each a different function of the colour."""
    bands = np.dstack([image / 255, color.rgb2hsv(image)[..., 1:], (image / 255) ** 2])
    return (4000 + 20_000 * bands + rng.normal(0, 600, bands.shape)).astype(np.uint16)


def phantom(rng, shape, classes, grain, noise, patchiness, thin=False):
    """Blobs about `grain` across, each class of one grey, under noise that is correlated over `patchiness`.

    With `thin`, one more class winds through them as a ribbon or sheet a few pixels across.
    """
    truth = np.argmax([ndimage.gaussian_filter(rng.normal(size=shape), grain, mode="wrap") for _ in range(classes)], 0)
    if thin:
        level = ndimage.gaussian_filter(rng.normal(size=shape), 2 * grain + 4, mode="wrap")
        truth[abs(level) < rng.uniform(1, 2.5) * np.linalg.norm(np.gradient(level), axis=0)] = classes
    patches = ndimage.gaussian_filter(rng.normal(size=shape), patchiness)
    return truth + noise * (patches / patches.std() + rng.normal(size=shape)) / 2**0.5, np.unique(
        truth, return_inverse=True
    )[1]


def strokes(rng, truth):
    """One to three wandering strokes, three pixels wide, inside each region. They are numbered from 1."""
    marks = np.zeros(truth.shape, int)
    for label in range(truth.max() + 1):
        depth = ndimage.distance_transform_edt(np.pad(truth == label, 1))[1:-1, 1:-1]
        inside = np.pad(depth >= min(6, depth.max()), 1)
        for _ in range(1 + int(min(inside.mean() * 8, 2))):
            at, heading = (
                np.array(np.unravel_index(rng.choice(np.flatnonzero(inside)), inside.shape), float),
                rng.uniform(0, 6.3),
            )
            for _ in range(int(0.7 * inside.sum() ** 0.5) + 5):
                y, x = at.astype(int) - 1
                marks[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = label + 1
                heading += rng.normal(0, 0.05)
                ahead = at + np.array([np.sin(heading), np.cos(heading)])
                at, heading = (ahead, heading) if inside[tuple(ahead.astype(int))] else (at, heading + 0.9)
    return np.where(marks == truth + 1, marks, 0)


def mean_iou(labels, truth):
    return np.mean(
        [((labels == k) & (truth == k)).sum() / ((labels == k) | (truth == k)).sum() for k in np.unique(truth)]
    )


def main_object(truth):
    """The largest region that keeps clear of the frame, and a loose box round it, if there is one."""
    frame = np.concatenate([truth[0], truth[-1], truth[:, 0], truth[:, -1]])
    sizes = np.bincount(truth.ravel()) * (np.bincount(frame, minlength=truth.max() + 1) < len(frame) / 20)
    if sizes.max() < truth.size / 30:
        return None
    rows, columns = np.nonzero(truth == sizes.argmax())
    box = np.array([columns.min() - 10, rows.min() - 10, columns.max() + 11, rows.max() + 11]).clip(
        0, truth.shape[::-1] * 2
    )
    return (truth == sizes.argmax(), box.tolist()) if np.prod(box[2:] - box[:2]) < 0.85 * truth.size else None
