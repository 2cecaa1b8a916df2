"""The default minimiser beside dwave-samplers' simulated annealing, both on one thread. Times are in ms."""

import time
from typing import NamedTuple

import dimod
import numpy as np
from common import table, timed
from dwave.samplers import SimulatedAnnealingSampler
from qubo_problems import DESIGN, HELD_OUT
from scipy.stats import gmean

import fieldwalk as fw

SWEEPS = (100, 1000, 10_000)
SECONDS_PER_SETTING = 0.25
MIN_READS = 2
MAX_SECONDS_PER_READ = 1.5
SEEDS = range(3)


class Qubo(NamedTuple):
    """Both sides build their models from these arrays."""

    linear: np.ndarray
    edges: np.ndarray
    values: np.ndarray


def as_arrays(matrix):
    edges = np.argwhere(np.triu(matrix, 1))
    return Qubo(matrix.diagonal().astype(float), edges, matrix[*edges.T].astype(float))


def temperature_ranges(qubo):
    """The peer's own, one about a spin glass's transition, and two below the largest term, which may be a penalty."""
    typical_field = np.sqrt(2 * (qubo.values**2).sum() / len(qubo.linear)) / 4
    largest = abs(qubo.values).max()
    return [None, (0.8 * typical_field, typical_field / 10), (largest / 5, largest / 25), (largest / 5, largest / 500)]


def peer_runs(qubo):
    """For each setting: the seconds that a call takes whatever its reads, the seconds of a read, and their energies."""
    built, bqm = timed(lambda: dimod.BQM.from_numpy_vectors(qubo.linear, (*qubo.edges.T, qubo.values), 0, "BINARY"))
    sampler = SimulatedAnnealingSampler()
    runs = []
    for temperatures in temperature_ranges(qubo):
        betas = temperatures and [1 / each for each in temperatures]
        set_up, probe = timed(lambda betas=betas: sampler.sample(bqm, beta_range=betas, num_sweeps=10, seed=0))
        betas = probe.info["beta_range"]
        per_sweep = probe.info["timing"]["sampling_ns"] / 1e9 / 10
        set_up -= 10 * per_sweep
        for sweeps in SWEEPS:
            if sweeps == SWEEPS[-1] and sweeps * per_sweep > MAX_SECONDS_PER_READ:
                break
            energies, spent = [], 0
            while (
                reads := max(int((SECONDS_PER_SETTING - spent) / (sweeps * per_sweep)), MIN_READS - len(energies))
            ) > 0:
                found = sampler.sample(bqm, beta_range=betas, num_sweeps=sweeps, num_reads=reads, seed=len(energies))
                energies += found.record.energy.tolist()
                spent += found.info["timing"]["sampling_ns"] / 1e9
                per_sweep = spent / (len(energies) * sweeps)
            runs.append((built + set_up, sweeps * per_sweep, np.array(energies)))
    return runs


def peer_target(runs):
    """The lowest energy that one setting reached twice, and the least mean time to it of any setting."""
    target = min(np.sort(energies)[1] for *_, energies in runs)
    target += 1e-13 * abs(target)
    times = [set_up + read / np.mean(energies <= target) for set_up, read, energies in runs if min(energies) <= target]
    return target, min(times)


def ours(qubo, target, seed):
    """The energy, the seconds to the target or to the end if that is missed, and the seconds to the end."""
    start = time.perf_counter()
    unary = np.column_stack([np.zeros_like(qubo.linear), qubo.linear])
    model = fw.Graph(unary, qubo.edges, [[0, 0], [0, 1]], weights=qubo.values)
    built = time.perf_counter() - start
    best = fw.minimize(model, threads=1, seed=seed)
    total = time.perf_counter() - start
    there = best.trace.energy <= target
    return best.energy, built + best.trace.seconds[there.argmax()] if there.any() else total, total


def compare(title, problems, peer_runs=peer_runs):
    ratios = []

    def row(name):
        qubo = as_arrays(problems[name](np.random.default_rng(0)))
        target, peer_seconds = peer_target(peer_runs(qubo))
        energies, reaches, totals = np.transpose([ours(qubo, target, seed) for seed in SEEDS])
        n_hits = np.count_nonzero(energies <= target)
        seconds = reaches.sum() / n_hits if n_hits else np.inf
        ratios.append(peer_seconds / seconds)
        times = (f"{1000 * value:.1f}" for value in (peer_seconds, seconds, totals.mean()))
        return name, f"{energies.mean() - target:+.4g}", f"{n_hits} of {len(SEEDS)}", *times, f"{ratios[-1]:.1f}x"

    columns = [
        "Energy against the peer's",
        "Runs that reach it",
        "Peer reaches it",
        "We reach it",
        "We return",
        "Sooner",
    ]
    table([title, *columns], map(row, problems))
    print(f"\nReaches it {gmean(ratios):.1f}x sooner.")


def main():
    for name in ("SK, 100", "2D Gaussian, 1,024", "Partition, 100"):  # To compile the kernels
        ours(as_arrays(DESIGN[name](np.random.default_rng(0))), target=0, seed=0)
    compare("Used in the design", DESIGN)
    compare("Held out", HELD_OUT)
