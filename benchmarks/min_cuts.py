"""Minimum cuts beside PyMaxflow and thinhpf, which have one thread. Times count construction, at the best of three."""

from functools import partial

import maxflow
import numpy as np
import thinhpf
from common import table, timed
from flow_networks import DESIGN, HELD_OUT
from scipy.stats import gmean

import fieldwalk as fw
from fieldwalk.compute.workers import threads_of_call

REPEATS = 3


def with_min_cut(problem):
    excess = problem.excess.ravel()
    return fw.min_cut(problem.edges, problem.capacities, excess.clip(0), (-excess).clip(0), threads=1).value


def weights_along_axes(problem):
    shape = problem.excess.shape
    shapes = [np.subtract(shape, step) for step in np.eye(len(shape), dtype=int)]
    parts = np.split(problem.capacities, np.cumsum(np.prod(shapes, axis=1))[:-1])
    return [part.reshape(each) for part, each in zip(parts, shapes)]


def with_minimize(problem, threads):
    unary = np.stack([(-problem.excess).clip(0), problem.excess.clip(0)], axis=-1)
    with threads_of_call(threads):
        return fw.minimize(fw.Grid(unary, fw.Potts(1), weights=weights_along_axes(problem)), threads=threads).energy


def with_pymaxflow_grid(problem):
    excess = problem.excess
    graph = maxflow.Graph[int](excess.size, len(problem.edges))
    nodes = graph.add_grid_nodes(excess.shape)
    for step, weights in zip(np.eye(excess.ndim, dtype=int), weights_along_axes(problem)):
        structure = np.zeros([3] * excess.ndim, int)
        structure[tuple(1 + step)] = 1
        graph.add_grid_edges(nodes, np.pad(weights, [(0, size) for size in step]), structure, symmetric=True)
    graph.add_grid_tedges(nodes, excess.clip(0), (-excess).clip(0))
    return graph.maxflow()


def with_pymaxflow(problem):
    excess = problem.excess.ravel()
    graph = maxflow.Graph[int](len(excess), len(problem.edges))
    nodes = graph.add_nodes(len(excess))
    graph.add_edges(*problem.edges.T, problem.capacities, problem.capacities)
    graph.add_grid_tedges(nodes, excess.clip(0), (-excess).clip(0))
    return graph.maxflow()


def with_thinhpf(problem, root_order):
    excess = problem.excess.ravel()
    source, sink = len(excess), len(excess) + 1
    graph = thinhpf.hpf(len(excess) + 2, 2 * len(problem.edges) + len(excess), root_order=root_order)
    graph.add_node(len(excess) + 2)
    graph.set_source(source)
    graph.set_sink(sink)
    nodes = np.arange(len(excess), dtype=np.uint32)
    graph.add_edges(np.where(excess > 0, source, nodes), np.where(excess > 0, nodes, sink), abs(excess))
    first, second = problem.edges.T.astype(np.uint32, order="C")
    graph.add_edges(first, second, problem.capacities)
    graph.add_edges(second, first, problem.capacities)
    graph.mincut()
    return graph.compute_maxflow()


def best_seconds(solvers, problem, value):
    runs = [timed(partial(solver, problem), REPEATS) for solver in solvers]
    assert all(found == value for _, found in runs)
    return min(seconds for seconds, _ in runs)


def row(name, problem, leads):
    is_grid = problem.excess.ndim > 1
    seconds = partial(best_seconds, problem=problem, value=with_min_cut(problem))
    paths = seconds([with_pymaxflow, with_pymaxflow_grid] if is_grid else [with_pymaxflow])
    pseudoflow = seconds([partial(with_thinhpf, root_order=order) for order in ("fifo", "lifo")])
    solvers = [with_min_cut] + [partial(with_minimize, threads=threads) for threads in (1, 2) if is_grid]
    ratios = [min(paths, pseudoflow) / seconds([solver]) for solver in solvers]
    if is_grid:
        leads.append(ratios)
    cells = [f"{ratio:.1f}x" for ratio in ratios] + [""] * (3 - len(ratios))
    return name, f"{paths:.3f}", f"{pseudoflow:.3f}", *cells


def main():
    columns = ["PyMaxflow", "thinhpf", "`min_cut`", "`minimize`", "`minimize`, two threads"]
    for title, problems in (("Used in the design", DESIGN), ("Held out", HELD_OUT)):
        leads = []
        table([title, *columns], (row(name, build(), leads) for name, build in problems.items()))
        print("\nGeometric means on the grids: {:.1f}x, {:.1f}x and {:.1f}x".format(*gmean(leads)))
