"""`reconstruct` on random wire frames."""

import numpy as np
import pictures
from common import table, timed

import fieldwalk as fw


def frames():
    found = {}
    for seed in range(1000, 1120):
        image, kind, vertices = pictures.random_frame(seed)
        seconds, result = timed(lambda image=image: fw.reconstruct(image))
        row = max(pictures.depth_correlation(shape, vertices) for shape in result.solutions) > 0.95, seconds
        found.setdefault(kind, []).append(row)
    for kind, rows in [*found.items(), ("all", [row for part in found.values() for row in part])]:
        right, seconds = np.transpose(rows)
        yield (
            kind,
            f"{right.sum():.0f} of {len(right)}",
            f"{np.median(seconds):.2f} (slowest {np.sort(seconds)[-1]:.2f})",
        )


def main():
    for seed in range(3):  # These compile.
        fw.reconstruct(pictures.random_frame(seed)[0])
    table(["Frames", "Depths correlate above 0.95", "Seconds"], frames())
