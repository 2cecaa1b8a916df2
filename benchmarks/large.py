"""Large models with 4 labels, each solver in a process of its own. Peak memory includes the input (Linux only)."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import table, timed
from scipy import ndimage, spatial

WEIGHT = 10


def costs(rng, truth):
    return rng.integers(0, 40, (*truth.shape, 4), np.int32) + 15 * (
        truth[..., None] != np.arange(4, dtype=np.int8)
    ).view(np.uint8)


def volume(side):
    rng = np.random.default_rng(0)
    coarse = ndimage.gaussian_filter(rng.normal(size=(4, *[side // 4] * 3)), (0, 3, 3, 3)).argmax(0).astype(np.int8)
    return costs(rng, coarse.repeat(4, 0).repeat(4, 1).repeat(4, 2)), None


def graph(count):
    """Random points in no order, each joined to its four nearest."""
    rng = np.random.default_rng(0)
    points = rng.random((count, 2))
    nearest = spatial.KDTree(points).query(points, 5, workers=-1)[1][:, 1:]
    pairs = np.sort(np.column_stack([np.arange(count).repeat(4), nearest.ravel()]), axis=1)
    truth = spatial.KDTree(rng.random((count // 1000, 2))).query(points, workers=-1)[1] % 4
    return costs(rng, truth), np.column_stack(np.divmod(np.unique(pairs @ [count, 1]), count)).astype(np.int32)


def with_gco(unary, edges):
    from bkgco import GCO

    if edges is None:
        sites = np.arange(unary[..., 0].size, dtype=np.int32).reshape(unary.shape[:-1])
        edges = np.concatenate(
            [np.column_stack([np.delete(sites, end, axis).ravel() for end in (-1, 0)]) for axis in range(3)]
        )

    def solve():
        solver = GCO(unary[..., 0].size, 4, np.int32).set_data_cost(unary.reshape(-1, 4))
        return solver.set_smooth_cost(WEIGHT * (1 - np.eye(4, dtype=np.int32))).set_neighbors(edges).expansion()

    return timed(solve)


def with_fieldwalk(unary, edges):
    import fieldwalk as fw

    def solve(unary, edges):
        return fw.minimize(
            fw.Grid(unary, fw.Potts(WEIGHT)) if edges is None else fw.Graph(unary, edges, fw.Potts(WEIGHT))
        )

    solve(*(volume(48) if edges is None else graph(10_000)))
    seconds, best = timed(lambda: solve(unary, edges))
    return (
        seconds,
        best.energy,
        (best.trace.seconds + seconds - best.trace.seconds[-1]).tolist(),
        best.trace.energy.tolist(),
    )


CASES = {
    "256³ volume": (volume, 256),
    "128³ volume": (volume, 128),
    "Graph of 10⁶ nodes": (graph, 10**6),
    "Graph of 10⁵": (graph, 10**5),
}


def main():
    def rows():
        for name in CASES:
            runs = [
                subprocess.check_output([sys.executable, __file__, name, solver]) for solver in ("gco", "fieldwalk")
            ]
            (theirs, target, their_peak), (seconds, energy, times, energies, peak) = map(json.loads, runs)
            reach = next((at for at, value in zip(times, energies) if value <= target), np.inf)
            yield (
                name,
                f"{100 * (energy / target - 1):+.4f}%",
                f"{theirs:.1f} s, {their_peak:.1f} GB",
                f"{reach:.1f} s",
                f"{seconds:.1f} s, {peak:.1f} GB",
            )

    table(["Model", "Energy against GCO's", "GCO returns", "fieldwalk reaches that", "fieldwalk returns"], rows())


if __name__ == "__main__":
    build, size = CASES[sys.argv[1]]
    figures = (with_gco if sys.argv[2] == "gco" else with_fieldwalk)(*build(size))
    print(json.dumps([*figures, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6]))
