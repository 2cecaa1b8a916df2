"""Every call and command on small, usual and ten times the usual input, each in a new process."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import fieldwalk as fw

SIZES = {"128 × 96": (128, 96), "640 × 480": (640, 480), "2024 × 1518": (2024, 1518)}


def model(given):
    return fw.Grid(given["costs"], fw.Potts(1.5), weights=fw.contrast(given["guide"]))


def cut(given):
    numbers = np.arange(given["marks"].size).reshape(given["marks"].shape)
    edges = np.vstack([np.column_stack([part[1:].ravel(), part[:-1].ravel()]) for part in (numbers, numbers.T)])
    return fw.min_cut(edges, 1.0, *abs(given["costs"][..., :2]).reshape(-1, 2).T)


# Each has a call, and the command that does the same.
JOBS = {
    "`minimize`, 8 labels": (lambda given: fw.minimize(model(given)), "solve model.npz -o o.npy"),
    "`sample`, 4 chains of 100 sweeps": (
        lambda given: fw.sample(model(given), sweeps=100),
        "sample model.npz --sweeps 100 -o o.npy",
    ),
    "`min_cut`": (cut, None),
    "`fit`": (lambda given: fw.fit([model(given)], [given["costs"].argmin(-1)]), None),
    "`save` and `load`": (lambda given: (model(given).save("copy.npz"), fw.load("copy.npz")), None),
    "`stereo`": (lambda given: fw.stereo(given["left"], given["right"]), "stereo left.png right.png -o o.tif"),
    "`smooth`, 8 classes, with its probabilities": (
        lambda given: fw.smooth(logits=-given["costs"], guide=given["guide"]),
        "smooth logits.npy --label-axis 2 --guide guide.png -o o.png",
    ),
    "`cutout`": (lambda given: fw.cutout(given["image"], given["marks"]), "cutout image.png marks.png -o o.png"),
    "`restore`": (lambda given: fw.restore(given["image"]), "restore image.png -o o.png"),
    "`classify`, 8 classes": (
        lambda given: fw.classify(given["guide"], 8),
        "classify guide.png --classes 8 -o o.png",
    ),
    "`segment`": (lambda given: fw.segment(given["image"]), "segment image.png -o o.png"),
    "Five solutions and a synthesis": (
        lambda given: fw.segment(given["image"], solutions=5).synthesize(),
        "segment image.png -o o.png --solutions 5 --report o.html",
    ),
    "`agreement`": (lambda given: fw.agreement(given["marks"], [given["costs"].argmin(-1)]), None),
    "`parse`": (lambda given: fw.parse(given["image"]), "parse image.png -o o.json"),
    "`reconstruct`, a photograph": (lambda given: fw.reconstruct(given["image"]), "reconstruct image.png -o o.glb"),
    "`reconstruct`, a drawing": (lambda given: fw.reconstruct(given["drawing"]), "reconstruct drawing.png -o o.obj"),
}


def prepare(folder, size):
    import common  # noqa: F401
    import pictures
    from scipy import ndimage
    from skimage import data

    rng, (left, right, _) = np.random.default_rng(0), data.stereo_motorcycle()
    sources = {
        "image": data.rocket(),
        "left": left,
        "right": right,
        "drawing": np.uint8(255 * pictures.random_frame(3)[0]),
    }
    given = {
        name: np.array(Image.fromarray(values).resize(size, Image.Resampling.BICUBIC))
        for name, values in sources.items()
    }
    given["image"] = (given["image"] + rng.normal(0, 6, given["image"].shape)).clip(0, 255).astype(np.uint8)
    # The classes come in blobs of one size, so a larger input is more of the same.
    truth = ndimage.gaussian_filter(rng.normal(size=(*size[::-1], 8)), (10, 10, 0)).argmax(axis=-1)
    given["guide"] = (
        (rng.uniform(40, 215, (8, 3))[truth] + rng.normal(0, 8, (*truth.shape, 3))).clip(0, 255).astype(np.uint8)
    )
    given["marks"] = np.zeros(truth.shape, np.uint8)
    given["costs"] = (rng.normal(size=(*truth.shape, 8)) - 2.5 * np.eye(8)[truth]).astype(np.float32)
    (
        given["marks"][size[1] // 10, size[0] // 4 : -size[0] // 4],
        given["marks"][size[1] // 2 : -size[1] // 8, size[0] // 2],
    ) = 1, 2
    for name in (*sources, "marks", "guide"):
        Image.fromarray(given[name]).save(folder / f"{name}.png")
    np.save(folder / "logits.npy", -given["costs"])
    model(given).save(folder / "model.npz")
    (folder / "given.pickle").write_bytes(pickle.dumps(given))


def process(arguments, folder, **environment):
    """Its seconds, peak megabytes and output."""
    start, command = time.perf_counter(), [sys.executable, *arguments]
    child = subprocess.Popen(
        command, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    assert not status, command
    return time.perf_counter() - start, usage.ru_maxrss / 1000, output


def call(name, small):
    """In a child: time a job once its kernels are loaded."""
    warnings.simplefilter("ignore")
    for folder in (Path(small), Path()):
        given = pickle.loads((folder / "given.pickle").read_bytes())
        start = time.perf_counter()
        JOBS[name][0](given)
    from fieldwalk.compute.clock import Compiling

    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    print(json.dumps([time.perf_counter() - start, int(peak.split()[1]) / 1000, Compiling.seconds]))


def rows(folders, names):
    for name in names:
        measured, own, command = [], [str(Path(__file__).resolve()), name, str(folders[0])], JOBS[name][1]
        for folder in folders:
            while (result := json.loads(process(own, folder)[2]))[2]:  # Once more, if it had to compile.
                pass
            measured.append(f"{result[0]:.2f} s, {result[1]:,.0f} MB")
        arguments = ["-m", "fieldwalk", *command.split()] if command else own
        commands = " / ".join(f"{process(arguments, folder)[0]:.1f}" for folder in folders) if command else ""
        with tempfile.TemporaryDirectory() as cache:
            yield name, *measured, commands, f"{process(arguments, folders[0], NUMBA_CACHE_DIR=cache)[0]:.0f}"


def main():
    from common import table

    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(number)) for number in range(len(SIZES))]
        for folder, size in zip(folders, SIZES.values()):
            folder.mkdir()
            prepare(folder, size)
        table(["Call", *SIZES, "Command at each size, s", "First run ever, s"], rows(folders, JOBS))
        print(f"\n`fieldwalk --help`: {min(process(['-m', 'fieldwalk', '--help'], root)[0] for _ in range(3)):.2f} s")
        with tempfile.TemporaryDirectory() as cache:
            first, second = (process(["-m", "fieldwalk", "demo"], root, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
        print(f"`fieldwalk demo`: {first:.1f} s the first time, and then {second:.1f} s")


if __name__ == "__main__":
    call(*sys.argv[1:])
