"""What the benchmarks share: data, clocks and tables."""

import os
import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("FIELDWALK_DATA", ROOT.parent / "shared" / "data"))
"""The public data sets, which are not part of the repository. docs/benchmarks.md says what goes here."""
PICTURES = ROOT / "docs" / "pictures"
sys.path.append(str(ROOT / "tests"))  # For the drawn pictures


def timed(function, repeats=1):
    """The shortest time of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def table(columns, rows):
    """Print rows as Markdown as they come, and return them."""
    print("\n|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    printed = []
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
        printed.append(row)
    return printed


def calibration(confidence, right):
    """The expected calibration error, and each of ten bins' mean confidence and accuracy."""
    bins = np.minimum(confidence * 10, 9).astype(int)
    counts, said, found = (np.bincount(bins, values, 10) for values in (None, confidence, right))
    used = counts > len(bins) / 2000
    return abs(said - found).sum() / len(bins), said[used] / counts[used], found[used] / counts[used]


def plot_reliability(curves, name):
    figure = Figure(figsize=(4.8, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="#888")
    for label, curve in curves.items():
        axes.plot(*curve, ".-", label=label)
    axes.set(xlabel="confidence", ylabel="share that is right")
    axes.legend()
    figure.savefig(PICTURES / name, dpi=90)
