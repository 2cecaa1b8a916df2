"""Fit the constants behind `cutout`'s confidence, and print them as `BLOCK_WEIGHTS` and `BAND_WEIGHTS`.

    python training/fit_cutout.py

It uses the Berkeley training photographs, simulated scans and the hippocampi that are never scored. It needs the
`bench` extra.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

import fieldwalk as fw
from fieldwalk.tasks.cutout import confidence

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import scans
import scenes

PIXELS = 4000  # From each picture


def marked_scan(scan, axis=0):
    """Each way to mark a scan's one object: (arguments of `cutout`, the right labels)."""
    given = {"image": scan.image, "spacing": scan.spacing}
    volume = scan.truth if scan.truth.ndim == 3 else scan.truth[None]
    expected = np.where(scan.truth, scans.OBJECT, scans.REST)
    yield given | {"scribbles": scans.slice_strokes(volume, axis).reshape(scan.truth.shape)}, expected
    yield given | {"box": scans.box_round(scan.truth)}, scan.truth


def plain_scans(shape, count):
    """One ball on an even ground, from faint to flawless."""
    for number, contrast_to_noise in enumerate(np.geomspace(1, 100, count)):
        rng = np.random.default_rng(number)
        truth = scans.nuclei(rng, shape, count=1, radius=min(shape) / 4).truth
        image = truth + rng.normal(size=shape) / contrast_to_noise
        yield from marked_scan(scans.Scan(image, truth, (1,) * len(shape)))


def pictures():
    yield from plain_scans((200, 200), 8)
    for number, (rng, image, truth) in enumerate(scenes.photographs("train", 60)):
        if number % 2:
            yield {"image": image, "scribbles": scenes.strokes(rng, truth)}, truth + 1
        if found := scenes.main_object(truth):
            inside, box = found
            yield {"image": image, "scribbles": scenes.strokes(rng, inside * 1)}, inside + 1
            yield {"image": image, "box": box}, inside
    for seed in range(100, 125):
        yield from marked_scan(scans.organ(np.random.default_rng(seed), (200, 200)))


def volumes():
    yield from plain_scans((40, 40, 40), 3)
    yield from plain_scans((66, 66, 66), 3)
    for scan in scans.hippocampi()[: scans.DEVELOPMENT_HIPPOCAMPI]:
        for axis in range(3):
            yield from marked_scan(scan, axis)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        scan = scans.duct(rng) if seed % 5 == 4 else scans.organ(rng, (66 if seed % 2 else 44,) * 3, 1 + seed % 3 // 2)
        yield from marked_scan(scan)
        if seed < 8:
            marks = scans.clicks(scan, own_classes=False)
            yield {"image": scan.image, "scribbles": marks, "spacing": scan.spacing}, 2 - scan.truth


def fit(outcomes):
    """Logistic regression, with no negative weight."""
    evidence, right = map(np.concatenate, zip(*outcomes))
    signed = evidence.astype(float) * np.where(right, 1, -1)[:, None]

    def loss_and_gradient(weights):
        margins = signed @ weights
        return np.logaddexp(0, -margins).mean(), -expit(-margins) @ signed / len(signed)

    start = np.zeros(evidence.shape[1])
    return tuple(minimize(loss_and_gradient, start, jac=True, bounds=Bounds(0, np.inf)).x.round(2).tolist())


def calibrate(ndim, cases):
    """The blocks' weights are fitted first, since the band's evidence depends on them."""
    rng = np.random.default_rng(0)
    on_blocks = []
    in_bands = []
    for given, truth in cases:
        result = fw.cutout(**given, threads=1)
        window, _, _, patch, _ = result._answer
        right = (result.labels == truth)[window].ravel()
        unmarked = ~result.marked[window].ravel()
        if patch.band is not None and not patch.zooms:
            in_bands.append((patch, right[patch.band.pixels], unmarked[patch.band.pixels]))
        if not patch.zooms:
            pixels = rng.choice(np.flatnonzero(unmarked), PIXELS)
            blocks = np.transpose(np.unravel_index(pixels, patch.pixels.shape)) // patch.coarsening.block_shape
            on_blocks.append((confidence.block_evidence(patch)[tuple(blocks.T)], right[pixels]))
    confidence.BLOCK_WEIGHTS[ndim] = fit(on_blocks)

    outcomes = []
    for patch, right, unmarked in in_bands:
        chosen = rng.choice(np.flatnonzero(unmarked), PIXELS)
        evidence = confidence.band_evidence(patch, confidence.log_odds_from_blocks(patch))
        outcomes.append((evidence[chosen], right[chosen]))
    confidence.BAND_WEIGHTS[ndim] = fit(outcomes)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    calibrate(2, pictures())
    calibrate(3, volumes())
    print("BLOCK_WEIGHTS", confidence.BLOCK_WEIGHTS)
    print("BAND_WEIGHTS", confidence.BAND_WEIGHTS)
