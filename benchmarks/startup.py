"""Whole commands, from start to exit, with no compiled kernels and then with them."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import table, timed
from PIL import Image
from skimage import data

import fieldwalk as fw


def rows(folder):
    left, right = (view[::4, ::4] for view in data.stereo_motorcycle()[:2])
    scores = np.random.default_rng(0).normal(size=(*left.shape[:2], 4))
    Image.fromarray(left).save(f"{folder}/left.png")
    Image.fromarray(right).save(f"{folder}/right.png")
    np.save(f"{folder}/scores.npy", scores)
    fw.Grid(scores, fw.Potts(0.4)).save(f"{folder}/model.npz")
    commands = ["--help", "demo", "stereo left.png right.png -o out.tif", "smooth scores.npy -o out.tif"]
    commands += ["cutout left.png --box 20,15,170,115 -o out.tif", "restore left.png -o out.tif"]
    for number, words in enumerate([*commands, "solve model.npz", "sample model.npz"]):
        settings = {"cwd": folder, "env": {**os.environ, "NUMBA_CACHE_DIR": f"{folder}/{number}"}}

        def run(words=words, settings=settings):
            subprocess.run(
                [sys.executable, "-m", "fieldwalk", *words.split()], capture_output=True, check=True, **settings
            )

        yield f"`{words.split()[0]}`", f"{timed(run)[0]:.1f}", f"{timed(run, 3)[0]:.2f}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        table(["Command", "First run, s", "Later, s"], rows(folder))
