"""Finds the constants of `stereo`'s confidence by maximum likelihood, and prints them for `tasks/stereo/confidence.py`.

It uses the benchmark's five pairs that are not held out, three damaged copies of one of them, KITTI's sky, and two
rendered scenes.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.optimize import minimize

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.confidence import ERRORS, ErrorModel, observations, probability_right
from fieldwalk.tasks.stereo.cues import Cues

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("benchmarks", "tests")]
from stereo_pairs import TUNED, read_pair  # noqa: E402
from stereo_scenes import Layer, render  # noqa: E402

SAMPLES = 15_000
SKY_ROWS = 130
SKY_BLUE = 240
DAMAGED_SHARE = 0.3  # A damaged or rendered pair has this share of a real one's samples.


def other_pairs(rng):
    left, right, truth = read_pair("motorcycle")
    yield *(view + rng.normal(0, 10, view.shape) for view in (left, right)), truth
    yield left.mean(axis=-1), right.mean(axis=-1), truth
    yield left[:, :-250], right[:, 250:], truth[:, :-250] + 250
    left, right, truth = read_pair("kitti")
    is_sky = (np.arange(len(left))[:, None] < SKY_ROWS) & (left[..., 2] > SKY_BLUE)
    yield left, right, np.where(ndimage.binary_erosion(is_sky), 0, np.nan)  # It has no truth, but is at infinity.
    for blank_is_behind in (True, False):
        contrasts = (0, 1) if blank_is_behind else (1, 0)
        cards = [
            Layer(
                20 + 6 * index,
                np.s_[200 - 40 * index : 330, 60 + 130 * index : 160 + 130 * index],
                contrast=contrasts[1],
            )
            for index in range(4)
        ]
        yield render((400, 640), [Layer(8, contrast=contrasts[0]), Layer(-40, np.s_[300:], per_row=0.2), *cards])


def sample(left, right, truth, count, rng):
    """Rows of cues, the two variances, the width and whether the disparity is right, at random pixels."""
    result = fw.stereo(left, right)
    with Run("", None, 0, None, progress=False) as run:
        cues, *variances = observations(result.match, run)
    maps = *cues, *variances, np.full(truth.shape, truth.shape[1]), abs(result.disparity - truth) <= 1
    pixels = rng.choice(np.flatnonzero(np.isfinite(truth)), int(count))
    return np.array([each.ravel()[pixels] for each in maps], float)


def main():
    rng = np.random.default_rng(0)
    parts = [sample(*read_pair(name), SAMPLES, rng) for name in TUNED]
    parts += [sample(*pair, DAMAGED_SHARE * SAMPLES, rng) for pair in other_pairs(rng)]
    *cues, fit_variance, tilt_variance, width, is_right = np.hstack(parts)

    def model(log_factors):  # Each constant keeps its sign.
        return ErrorModel(*(np.array(ERRORS) * np.exp(log_factors)))

    def loss(log_factors):
        said = probability_right(model(log_factors), Cues(*cues), fit_variance, tilt_variance, width, tolerance=1)
        return -np.log(np.where(is_right, said, 1 - said).clip(1e-4)).mean()

    best = minimize(loss, np.zeros(len(ERRORS)), method="L-BFGS-B", bounds=[(-4, 4)] * len(ERRORS))
    for name, value in model(best.x)._asdict().items():
        print(f"    {name}={value:.2g},")


if __name__ == "__main__":
    main()
