"""Real stereo pairs with ground truth."""

import numpy as np
from common import DATA
from PIL import Image
from skimage.data import stereo_motorcycle

TUNED = ("motorcycle", "kitti", "cones", "reindeer", "tsukuba")
HELD_OUT = ("aloe", "terrace", "venus")
"""These had no part in choosing any constant of `stereo`."""

_LEVELS_PER_PIXEL = {"tsukuba": 16, "venus": 8}


def read_pair(name):
    """The left and right views, and the left one's disparities with NaN where they are unknown."""
    if name == "motorcycle":
        left, right, truth = stereo_motorcycle()
        return left, right, np.where(np.isfinite(truth), truth, np.nan)
    if name in _LEVELS_PER_PIXEL:
        paths = (DATA / "middlebury" / f"{name}-{part}.png" for part in ("imL", "imR", "truedispL"))
        left, right, levels = (np.array(Image.open(path).convert("RGB")) for path in paths)
        truth = levels[..., 0] / _LEVELS_PER_PIXEL[name]
    else:
        paths = (next((DATA / "real" / "stereo").glob(f"{name}-{part}.*")) for part in ("left", "right", "truth"))
        left, right, levels = (np.array(Image.open(path)) for path in paths)
        truth = levels / 256
    return left, right, np.where(truth > 0, truth, np.nan)
