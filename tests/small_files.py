"""One small scene, for the tests of files."""

import numpy as np
from commands import run
from rasters import classified

SHAPE = (60, 70)
TRUTH, LOGITS = classified(SHAPE)
NOISY = LOGITS.argmax(-1).astype(np.uint8)
VALID = np.indices(SHAPE)[0] >= 12
PICTURE = (np.array([[200, 120, 90], [90, 150, 100], [110, 110, 170]])[TRUTH] + 4 * LOGITS).astype(np.uint8)
GREY = (np.arange(40 * 44).reshape(40, 44) % 251).astype(np.uint8)


def smoothed(name, *options):
    run("smooth", name, "-o", "out.npy", *options)
    return np.load("out.npy")
