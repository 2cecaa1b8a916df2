"""Small pictures, and `stereo`, `cutout`, `restore` and `classify` as calls on altered copies of them."""

from functools import cache

import numpy as np
from skimage import data
from test_stereo import pair
from test_tasks import scene

import fieldwalk as fw

SHAPE = (80, 120)
ROWS, COLUMNS = np.indices(SHAPE)
VALID = (ROWS + COLUMNS > 30) & (np.hypot(ROWS - 66, COLUMNS - 100) > 7)
CLEAN = data.chelsea()[60:220:2, 100:340:2] / 255
NOISY = CLEAN + np.random.default_rng(0).normal(0, 0.08, CLEAN.shape)
CLASSES, COLOURS = scene(SHAPE, noise=0.3)
STROKES = np.where((ROWS % 12 == 5) & (COLUMNS % 30 < 20), CLASSES + 1, 0)
LEFT, RIGHT, DISPARITY = pair()

# Each task as a call on pictures that `change` has altered, and the name of its answer
TASKS = {
    "stereo": (lambda change, **options: fw.stereo(change(LEFT), change(RIGHT), **options), "disparity"),
    "strokes": (lambda change, **options: fw.cutout(change(COLOURS), STROKES, **options), "labels"),
    "box": (lambda change, **options: fw.cutout(change(COLOURS), box=(10, 10, 110, 70), **options), "labels"),
    "restore": (lambda change, **options: fw.restore(change(NOISY), **options), "image"),
    "classify": (lambda change, **options: fw.classify(change(COLOURS), 3, **options), "labels"),
}


def unchanged(image):
    return image


def under_mask(value):
    return lambda image: np.where(VALID[..., None], image, value)


@cache
def masked_result(task):
    return TASKS[task][0](unchanged, mask=VALID)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))
