"""Fit the constants behind `smooth`'s automatic weight, and behind its confidence and `cutout`'s.

    python training/fit_smooth.py

It prints `POWERS` and the two `CALIBRATION`s. It uses the Berkeley training photographs and synthetic phantoms, and
needs the `bench` extra. The calibration depends on the powers, so run it again after changing them.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import optimize
from sklearn.linear_model import LogisticRegression

import fieldwalk as fw
from fieldwalk.tasks import weighting

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import scenes

WEIGHTS = 2.0 ** np.arange(-3, 8)


def cases():
    """The arguments of `smooth`, and the true labels."""

    def arguments(rng, image, truth):
        scores, guide = scenes.classify(rng, image, truth), image if rng.random() < 0.5 else None
        given = {"labels": scores.argmax(-1)} if rng.random() < 0.2 else {"probabilities": scores}
        return {**given, "guide": guide}, truth

    for number, (rng, image, truth) in enumerate(scenes.photographs("train", 80)):
        step = 1 + (number % 2 == 1)
        image, truth = image[::step, ::step], truth[::step, ::step]
        yield arguments(rng, image + rng.normal(0, rng.choice([0, 0, 10, 25]), image.shape), truth)
    for number in range(90):
        rng, volume = np.random.default_rng(number), number % 3 == 0
        shape, grain = ((32, 40, 40), rng.uniform(2, 6)) if volume else ((160, 160), rng.uniform(2, 16))
        noise = rng.choice([0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
        yield arguments(
            rng, *scenes.phantom(rng, shape, rng.integers(2, 6), grain, noise, rng.choice([0, 0, 1, 2]), number % 2)
        )


def fit_powers(examples):
    """The powers that give the most accuracy, with half as much credit for mean IoU."""
    logs, scores, measure = [], [], weighting.measurements
    weighting.measurements = lambda *arguments: logs.append(measure(*arguments)) or logs[-1]
    for given, truth in examples:
        fw.smooth(**given, time_limit=0)
        maps = [fw.smooth(**given, weight=weight, time_limit=0.1).labels for weight in WEIGHTS]
        scores.append([(labels == truth).mean() + scenes.mean_iou(labels, truth) / 2 for labels in maps])
    weighting.measurements, prior = measure, np.zeros(len(logs[0]))
    prior[:3] = 1, 1, -1

    def loss(powers):
        nearness = np.exp(-2 * ((logs @ powers)[:, None] - np.log(WEIGHTS)) ** 2) + 1e-300
        return 3e-4 * np.square(powers - prior)[1:].sum() - ((nearness * scores).sum(1) / nearness.sum(1)).mean()

    return optimize.minimize(loss, prior).x


def calibrate(results):
    evidence, right = [], []
    for result, truth in results:
        some = slice(None, None, truth.size // 3000 | 1)
        evidence.append(result.evidence.reshape(truth.size, -1)[some])
        right.append((result.labels == truth).ravel()[some])
    return (
        LogisticRegression(fit_intercept=False)
        .fit(np.concatenate(evidence), np.concatenate(right))
        .coef_[0]
        .astype(float)
    )


if __name__ == "__main__":
    examples = list(cases())
    weighting.POWERS = fit_powers(examples)
    print("POWERS", weighting.POWERS.round(2).tolist(), flush=True)
    print("smooth", calibrate((fw.smooth(**given), truth) for given, truth in examples).round(2).tolist())
    cutouts = (
        (fw.cutout(image, scenes.strokes(rng, truth)), truth + 1)
        for rng, image, truth in scenes.photographs("train", 50)
    )
    print("cutout", calibrate(cutouts).round(2).tolist())
