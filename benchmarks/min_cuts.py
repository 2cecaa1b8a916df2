"""Minimum cuts beside PyMaxflow and thinhpf, on one thread. Seconds count construction, and are the best of three."""

import maxflow
import numpy as np
import thinhpf
from common import table, timed
from flow_networks import DESIGN, HELD_OUT

import fieldwalk as fw

REPEATS = 3


def with_fieldwalk(problem):
    excess = problem.excess.ravel()
    return fw.min_cut(problem.edges, problem.capacities, excess.clip(0), (-excess).clip(0)).value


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


def rows(problems, leads):
    for name, build in problems.items():
        problem = build()
        ours, value = timed(lambda: with_fieldwalk(problem), REPEATS)  # noqa: B023
        paths, their_value = timed(lambda: with_pymaxflow(problem), REPEATS)  # noqa: B023
        runs = [timed(lambda: with_thinhpf(problem, order), REPEATS) for order in ("fifo", "lifo")]  # noqa: B023
        pseudoflow = min(seconds for seconds, _ in runs)
        assert value == their_value == runs[0][1], name
        leads.append(min(paths, pseudoflow) / ours)
        yield name, f"{ours:.3f}", f"{paths:.3f}", f"{pseudoflow:.3f}", f"{leads[-1]:.1f}x"


def main():
    for title, problems in (("Used in the design", DESIGN), ("Held out", HELD_OUT)):
        leads = []
        table([title, "`min_cut`", "PyMaxflow", "thinhpf", "Lead over the faster"], rows(problems, leads))
        print(f"\nGeometric mean: {np.exp(np.log(leads).mean()):.2f}x")
