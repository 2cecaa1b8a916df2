"""Fit the constants behind `smooth`'s automatic weight, and behind its confidence and `cutout`'s.

    python training/fit_smooth.py

It prints `POWERS` and the two `CALIBRATION`s. It uses the Berkeley training photographs and synthetic phantoms, and
needs the `bench` extra.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import optimize
from sklearn.linear_model import LogisticRegression

import fieldwalk as fw
from fieldwalk.inference.run import Run
from fieldwalk.tasks import weighting
from fieldwalk.tasks.confidence import label_evidence
from fieldwalk.tasks.labelling import label_roughly

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import scenes

WEIGHTS = 2.0 ** np.arange(-2, 8)


def pictures():
    """A generator, an image, its true labels, and the chance that it serves as a guide."""
    for number, (rng, image, truth) in enumerate(scenes.photographs("train", 200)):
        step = 2 if number % 5 == 4 else 1
        image, truth = image[::step, ::step], truth[::step, ::step]
        yield rng, (image + rng.normal(0, rng.choice([0, 0, 0, 10, 25]), image.shape)).astype(np.float32), truth, 0.6
    for number in range(120):
        rng = np.random.default_rng(number)
        shape, grain = ((160, 160), rng.uniform(2, 16)) if number % 3 else ((32, 40, 40), rng.uniform(2, 6))
        noise = rng.choice([0.1, 0.2, 0.35, 0.5, 0.7, 0.9]), rng.choice([0, 0, 1, 2])
        yield rng, *scenes.phantom(rng, shape, rng.integers(2, 6), grain, *noise, thin=rng.random() < 0.5), 0.3


def smoothed(picture, **options):
    rng, image, truth, guided = picture
    scores, guide = scenes.classify(rng, image, truth), image if rng.random() < guided else None
    hard = rng.random() < 0.15 and len(np.unique(scores.argmax(-1))) == scores.shape[-1]
    given = {"labels": scores.argmax(-1)} if hard else {"probabilities": scores}
    return fw.smooth(**given, guide=guide, threads=1, **options)


def try_weights(picture):
    """A picture's measurements, and at each weight its accuracy plus a fifth of its mean IoU."""
    result, truth, scores = smoothed(picture, weight=1, time_limit=0), picture[2], []
    arguments = result.model.arguments()
    for weight in WEIGHTS:
        model = fw.Grid(**{**arguments, "pairwise": fw.Potts(weight)})
        labels = model.unpack(label_roughly(model, Run("", None, 0, 1, False), 9 if weight < 3 else 41).labels)
        scores.append((labels == truth).mean() + scenes.mean_iou(labels, truth) / 5)
    weights = None if result.picture is None else list(arguments["weights"].values())[::-1]
    sums = weighting.tally(model.unary, model.live, weights, [1] * truth.ndim)
    return weighting.measurements(sums, truth.shape, [1] * truth.ndim), scores


def fit_powers(logs, scores):
    prior, levels = np.zeros(logs.shape[1]), np.log(WEIGHTS)
    prior[:3] = 1, 1, -1

    def loss(powers):
        nearness = np.exp(-2 * ((logs @ powers).clip(levels[0], levels[-1])[:, None] - levels) ** 2)
        return 1e-4 * np.square(powers - prior)[1:].sum() - ((nearness * scores).sum(1) / nearness.sum(1)).mean()

    return optimize.minimize(loss, prior).x


def outcomes(result, truth):
    some = slice(None, None, truth.size // 2000 | 1)
    return label_evidence(result).reshape(truth.size, -1)[some], (result.labels == truth).ravel()[some]


def smooth_outcomes(picture, powers):
    weighting.POWERS = powers
    return outcomes(smoothed(picture, time_limit=0.15), picture[2])


def cutout_outcomes(photograph):
    rng, image, truth = photograph
    return outcomes(fw.cutout(image, scenes.strokes(rng, truth), threads=1), truth + 1)


def calibrate(name, results):
    weights = LogisticRegression(fit_intercept=False, max_iter=500).fit(*map(np.concatenate, zip(*results))).coef_[0]
    print(name, weights.astype(float).round(2).tolist(), flush=True)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        everything = list(pictures())
        powers = fit_powers(*map(np.array, zip(*pool.map(try_weights, everything)))).round(2)
        print("POWERS", powers.tolist(), flush=True)
        calibrate("smooth", pool.map(smooth_outcomes, everything, [powers] * len(everything)))
        calibrate("cutout", pool.map(cutout_outcomes, scenes.photographs("train", 100)))
