"""Nanoseconds per site and label for a sweep of "scanline" through `minimize`, beside scalar code."""

import os
import subprocess
import sys

import numpy as np
from common import table, timed
from numba import njit

import fieldwalk as fw


@njit
def scalar_sweep(unary, labels, weight):
    """Scanline Gibbs at T = 1 on a Potts model, one row at a time, with O(L) messages and no SIMD."""
    height, width, size = unary.shape
    forward, odds, differ = np.empty((width, size)), np.empty(size), np.exp(-weight)
    for y in range(height):
        for x in range(width):
            for k in range(size):
                odds[k] = unary[y, x, k]
            for other in (y - 1, y + 1):
                if 0 <= other < height:
                    odds[labels[other, x]] -= weight
            least, total = odds.min(), 0.0
            for k in range(size):
                odds[k] = np.exp(least - odds[k]) * (differ + (1 - differ) * forward[x - 1, k] if x else 1.0)
                total += odds[k]
            for k in range(size):
                forward[x, k] = odds[k] / total
        for x in range(width - 1, -1, -1):
            total = 0.0
            for k in range(size):
                total += forward[x, k] * (differ if x + 1 < width and k != labels[y, x + 1] else 1.0)
                odds[k] = total
            point, label = np.random.random() * total, 0  # noqa: NPY002
            while label < size - 1 and odds[label] <= point:
                label += 1
            labels[y, x] = label


def row(shape, size, pairwise, temperature=1.0):
    unary = np.random.default_rng(0).uniform(0, 6, (*shape, size)).astype(np.float32)
    model, sweeps = (
        fw.Grid(unary, pairwise),
        int(np.clip(4e8 / unary.size, 6, 200) * (1 + 3 * isinstance(pairwise, fw.Potts))),
    )
    fw.minimize(model, "scanline", schedule=[temperature] * 2)
    one, two = (
        timed(lambda n=n: fw.minimize(model, "scanline", schedule=[temperature] * sweeps, threads=n))[0]
        / sweeps
        / unary.size
        * 1e9
        for n in (1, 2)
    )
    speedup = ""
    if isinstance(pairwise, fw.Potts):
        labels = unary.argmin(-1)
        scalar = timed(lambda: scalar_sweep(unary, labels, 2.0), 4)[0] / unary.size * 1e9
        speedup = f"{scalar / one:.1f}x"
    name = "table" if isinstance(pairwise, np.ndarray) else f"`{pairwise!r}`"
    return " × ".join(map(str, shape)), size, name, temperature, f"{one:.2f}", speedup, f"{one / two:.2f}x"


COLUMNS = ["Shape", "Labels", "Cost", "T", "One thread", "Over scalar", "Two threads over one"]
USUAL, POTTS = (288, 384), fw.Potts(2)


def main():
    cases = [(shape, 16, POTTS) for shape in (USUAL, (301, 453), (1080, 1920))]
    cases += [(USUAL, size, POTTS) for size in (2, 4, 64, 256)] + [(USUAL, 16, POTTS, 0.05)]
    others = [fw.Linear(0.5), fw.Linear(1, 3), fw.Quadratic(0.5, 9), np.random.default_rng(0).random((16, 16))]
    cases += [(USUAL, 16, cost) for cost in others] + [(USUAL, 256, others[2]), (USUAL, 16, others[1], 0.05)]
    table(COLUMNS, (row(*case) for case in cases))
    print("\nRestricted to AVX2:", flush=True)
    limits = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt"}
    subprocess.run([sys.executable, __file__], env={**os.environ, **limits}, check=False)


if __name__ == "__main__":
    table(COLUMNS, [row(USUAL, 16, POTTS)])
