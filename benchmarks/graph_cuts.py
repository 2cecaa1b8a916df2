"""The default minimiser beside GCO's expansion, or its swap where the cost is not a metric. Times are in ms."""

import time

import numpy as np
from bkgco import GCO
from common import PICTURES, table, timed
from matplotlib.figure import Figure
from problems import BUILT, HELD_OUT, PUBLISHED
from scipy.stats import gmean

import fieldwalk as fw
from fieldwalk.compute.workers import threads_of_call

PLOTTED = ["tsukuba", "venus", "rocket-12"]


def gco_model(problem):
    *shape, size = problem.unary.shape
    graph, costs = GCO.grid(shape, size, np.int32), problem.pairwise.table(size).astype(np.int32)
    graph.set_data_cost(np.ascontiguousarray(problem.unary))
    if problem.weights is None:
        return graph.set_smooth_cost(costs)
    down, across = problem.weights
    return graph.set_smooth_cost_vh(costs, np.pad(down, ((0, 1), (0, 0))), np.pad(across, ((0, 0), (0, 1))))


def gco(problem):
    """GCO's lowest converged energy, when it first has its final energy, when it returns, and a trace.

    It runs twice, since one call tells nothing of its progress. Each figure is the better of the two runs'.
    """
    swap, size = isinstance(problem.pairwise, fw.Quadratic), problem.unary.shape[-1]
    total, energy = timed(lambda: gco_model(problem).swap() if swap else gco_model(problem).expansion())
    spent, graph = timed(lambda: gco_model(problem))
    trace, cycle = [], 1 if swap else size
    while len(trace) <= cycle or trace[-1][1] < trace[-1 - cycle][1]:
        spent += timed(lambda: graph.swap(1) if swap else graph.alpha_expansion(len(trace) % size))[0]
        trace.append((spent, graph.compute_energy()))
    seconds, energies = np.array(trace).T
    return min(energy, energies[-1]), min(seconds[energies.argmin()], total), min(total, spent), (seconds, energies)


def ours(problem, target, threads):
    start = time.perf_counter()
    with threads_of_call(threads):
        model = problem.model()
    built = time.perf_counter() - start
    best = fw.minimize(model, threads=threads)
    total, there = time.perf_counter() - start, best.trace.energy <= target
    return best, built + best.trace.seconds[there.argmax()] if there.any() else np.inf, total, built


def plot(curves):
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (name, (best, built, (seconds, energies))) in zip(figure.subplots(1, len(curves)), curves.items()):
        trace, unit = best.trace, best.lower_bound / 100
        axes.step(seconds, energies / unit - 100, where="post", color="#888", label="GCO")
        axes.step(
            trace.seconds + built, trace.energy / unit - 100, ".-", where="post", color="#c2410c", label="fieldwalk"
        )
        axes.set(title=name, xscale="log", yscale="log", ylim=(0.003, 100), xlabel="seconds")
    figure.axes[0].set_ylabel("% above the lower bound")
    figure.axes[0].legend()
    figure.savefig(PICTURES / "graph-cuts.png", dpi=90)


def compare(title, problems, curves):
    ratios = []

    def row(name):
        problem = problems[name]()
        target, reach, total, curve = gco(problem)
        fw.minimize(problem.model())
        _, reach1, total1, _ = ours(problem, target, threads=1)
        best, reach2, total2, built = ours(problem, target, threads=2)
        ratios.append((reach / reach1, reach / reach2, total / total1, total / total2))
        curves[name] = best, built, curve
        groups = (reach, reach1, reach2), (total, total1, total2)
        times = (" / ".join(f"{1000 * value:.0f}" for value in group) for group in groups)
        return name, problem.unary.shape[-1], f"{100 * (best.energy / target - 1):+.4f}%", *times

    columns = ["Labels", "Energy against GCO's", "Reaches it: GCO / 1 / 2 threads", "Returns: GCO / 1 / 2 threads"]
    table([title, *columns], map(row, problems))
    print("\nReaches it {:.1f}x and {:.1f}x sooner; returns {:.1f}x and {:.1f}x sooner.".format(*gmean(ratios)))


def main():
    curves = {}
    compare("Used in the design", BUILT | PUBLISHED, curves)
    compare("Held out", HELD_OUT, curves)
    plot({name: curves[name] for name in PLOTTED})
    known = [(name, problem) for name in PUBLISHED if (problem := PUBLISHED[name]()).best]
    excess = ((name, f"{100 * (fw.minimize(p.model(), time_limit=10).energy / p.best - 1):+.4f}%") for name, p in known)
    table(["Model", "Energy after 10 s, against the best known"], excess)
