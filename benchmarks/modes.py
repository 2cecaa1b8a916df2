"""Whether `sample` weighs a region's modes, on models with known marginals; and what ordinary posteriors cost.

A run is right if every tied region's mean marginal is within 0.15 of the truth in total variation, or in a rugged
energy that of every 4 × 4 box. Times are processor seconds on one thread.
"""

import time
import warnings
from unittest import mock

import numpy as np
import rugged
from common import table
from mixing import noisy_labels, problems
from naive import random_grid
from skimage import data
from ties import DESIGN_KINDS, HELD_OUT_KINDS, make_case

import fieldwalk as fw
from fieldwalk.inference.sampling import rounds

TOLERANCE = 0.15
SEEDS = range(100, 120)
RUGGED_SEEDS = range(130, 150)
RUGGED_BUDGET = 3e8  # In place of 8e9, which a run that does not converge takes half a minute to spend
ORDINARY_SEEDS = range(3)


def timed_sample(model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fw.ConvergenceWarning)
        start = time.process_time()
        posterior = fw.sample(model, threads=1, **options)
    return time.process_time() - start, posterior


def tied_row(kind):
    outcomes = []
    for seed in SEEDS:
        case = make_case(kind, seed)
        seconds, posterior = timed_sample(case.model, temperature=case.temperature, seed=seed)
        outcomes.append((case.error(posterior), posterior.converged, seconds))
    errors, converged, seconds = map(np.array, zip(*outcomes))
    is_right = errors <= TOLERANCE
    counts = (len(errors), is_right.sum(), converged.sum(), (converged & ~is_right).sum())
    held_out = "yes" if kind in HELD_OUT_KINDS else ""
    return kind.__name__, held_out, *counts, f"{errors.max():.2f}", f"{np.median(seconds):.2f}"


def rugged_row(kind):
    errors = []
    for seed in RUGGED_SEEDS:
        case = rugged.make_case(kind, seed)
        with mock.patch.object(rounds, "_BUDGET_EFFORT", RUGGED_BUDGET):
            _, posterior = timed_sample(case.model, seed=seed)
        if posterior.converged:
            errors.append(case.error(posterior))
    n_wrong = sum(error > TOLERANCE for error in errors)
    counts = (len(errors) - n_wrong, len(RUGGED_SEEDS) - len(errors), n_wrong)
    return kind.__name__, *counts, f"{max(errors, default=0):.2f}"


def denoising(n_labels, side, pairwise):
    step = 512 // side
    sigma = n_labels / 16
    levels = data.camera()[::step, ::step] / 255 * (n_labels - 1)
    noisy = levels + np.random.default_rng(0).normal(0, sigma, levels.shape)
    return fw.Grid((noisy[..., None] - np.arange(n_labels)) ** 2 / (2 * sigma**2), pairwise)


def ordinary_models():
    """Posteriors in which no tie was planted."""
    for name, *_, model in problems():
        yield name, model
    yield "Potts image, 512 × 512 × 4", fw.Grid(noisy_labels(512, 4), fw.Potts(1))
    yield "Strong Potts image, 256 × 256 × 4", fw.Grid(noisy_labels(256, 4), fw.Potts(2))
    yield "Uniform noise, 80 × 80 × 3", fw.Grid(np.random.default_rng(0).random((80, 80, 3)), fw.Potts(0.5))
    yield "Faint blobs, 200 × 200 × 5", random_grid(np.random.default_rng(0), (200, 200), 5)
    yield "Volume, 40 × 40 × 40 × 3", random_grid(np.random.default_rng(0), (40, 40, 40), 3, fw.Potts(0.4))
    yield "Denoising, 128 × 128 × 32", denoising(32, 128, fw.Linear(0.4, 8))
    yield "Denoising, 256 × 256 × 8", denoising(8, 256, fw.Linear(1, 3))
    grey = data.coins()[..., None] / 255
    yield "Coins, 303 × 384 × 2", fw.Grid((grey - [0.25, 0.65]) ** 2 / (2 * 0.15**2), fw.Potts(1.5))
    left, right = (view[::4, ::4].mean(axis=-1) for view in data.stereo_motorcycle()[:2])
    mismatch = np.stack([abs(left - np.roll(right, shift, axis=1)) for shift in range(16)], axis=-1)
    yield "Stereo, 125 × 186 × 16", fw.Grid(np.minimum(mismatch, 20) / 5, fw.Linear(0.7, 3))
    yield "Gaussian noise, 256 × 256 × 4", fw.Grid(np.random.default_rng(0).normal(size=(256, 256, 4)), fw.Potts(0.7))


def ordinary_row(name, model):
    timed_sample(model, sweeps=4)  # Compiles.
    seconds, posteriors = zip(*(timed_sample(model, seed=seed) for seed in ORDINARY_SEEDS))
    sweeps = np.mean([posterior.energies.shape[1] for posterior in posteriors])
    return name, f"{np.mean(seconds):.2f}", f"{sweeps:.0f}", sum(posterior.converged for posterior in posteriors)


def main():
    columns = ["Kind", "Held out", "Runs", "Right", "Converged", "Converged and wrong", "Worst error", "Median seconds"]
    table(columns, map(tied_row, DESIGN_KINDS + HELD_OUT_KINDS))
    columns = ["Rugged kind", "Converged and right", "Not converged", "Converged and wrong", "Worst converged error"]
    table(columns, map(rugged_row, rugged.HELD_OUT_KINDS))
    columns = ["Model", "Seconds", "Sweeps", f"Converged, of {len(ORDINARY_SEEDS)}"]
    table(columns, (ordinary_row(name, model) for name, model in ordinary_models()))
