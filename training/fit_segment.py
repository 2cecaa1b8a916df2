"""Tune the constants of `segment`'s posterior on the training photographs of BSDS500, and print them.

    python training/fit_segment.py BSDS_FOLDER/train [--classic]

The photographs are turned upside down. The network never saw them so, and its cues are then about as good as on new
pictures, where upright they are far better. Every evaluation tries other constants on one photograph, and a parabola in
each constant is fitted to all of the scores. The peaks are broad, so `LEARNED` and `CLASSIC` hold round numbers
near them.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.parsing.proposals.cues import Cues
from fieldwalk.parsing.regions.agreement import compare
from fieldwalk.parsing.regions.consensus import consensus
from fieldwalk.parsing.regions.model import RegionModel, Weights, measure
from fieldwalk.parsing.sampling import draw_parses

# The step in the logarithm of each constant
STEPS = np.array(Weights(boundary=0.5, threshold=0.2, region=0.6, area=0.7, scatter=0.7, spread=0.3))
BLEND = [1, 0.4, -0.05]  # Of covering, PRI and VI
MAX_STEPS = 1.5


def example(path, learned):
    """A photograph's model, and the pieces on which its atoms and all its people agree."""
    cues = Cues(np.asarray(Image.open(path), np.float32)[::-1] / 255, learned, WorkerPool(1))
    maps = np.vstack([cues.atoms.map[None], np.load(path.with_suffix(".npz"))["segmentations"][:, ::-1]])
    codes = np.tensordot(np.random.default_rng(0).integers(2**50, size=len(maps)), maps, 1)
    _, first, areas = np.unique(codes, return_index=True, return_counts=True)
    return RegionModel.of(cues, measure(cues), 1.0), maps.reshape(len(maps), -1)[:, first], areas


def scores(model, pieces, areas, steps, seed):
    weights = Weights(*model.weights * np.exp(STEPS * steps))
    samples = draw_parses(replace(model, weights=weights), Run("", None, seed, 1, False), effort=0.3).labels
    return compare(consensus(model.atoms, samples)[None, pieces[0]], pieces[1:], areas)[:3, 0].mean(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--classic", action="store_true")
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    examples = [example(path, not options.classic) for path in sorted(options.folder.glob("*.jpg"))]
    tried = np.random.default_rng(0).normal(size=(options.rounds, len(examples), len(STEPS)))
    found = [[scores(*one, steps, turn) for one, steps in zip(examples, own)] for turn, own in enumerate(tried)]

    # Each photograph's own mean is taken out, since they differ far more than the constants make them.
    terms, blends = (part - part.mean(axis=0) for part in (np.dstack([tried, tried**2]), np.array(found) @ BLEND))
    slopes, bends = np.split(np.linalg.lstsq(terms.reshape(blends.size, -1), blends.ravel())[0], 2)
    grid = np.linspace(-MAX_STEPS, MAX_STEPS, 31)[:, None]
    gains = slopes * grid + bends * grid**2
    best = examples[0][0].weights * np.exp(STEPS * grid[gains.argmax(axis=0), 0])
    print("Mean covering, PRI and VI:", np.mean(found, axis=(0, 1)).round(4))
    for name, value, gain in zip(Weights._fields, best, gains.max(axis=0)):
        print(f"{name} = {value:.3g} gains {gain:.4f}")


if __name__ == "__main__":
    main()
