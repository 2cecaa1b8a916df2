"""`multicut` beside bioimage-cpp on region graphs, in CPU seconds on one thread, construction and bound counted.

Energies are shown as the excess over the sum of the negative costs. The peer's best is the lowest energy of all its
settings that end within a minute, at the least time. Its quickest with Kernighan-Lin moves is shown too.
"""

import signal
import time
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
from bioimage_cpp.graph import UndirectedGraph
from bioimage_cpp.graph import multicut as peer
from common import table
from region_graphs import DESIGN, HELD_OUT, photographs

import fieldwalk as fw

PEER_SECONDS = 60
MAX_EDGES_FOR_EVERY_SETTING = 150_000
MAX_EDGES_TO_SAMPLE = 10_000
PROOF_SECONDS = 5
MAX_EDGES_TO_PROVE = 50_000


def with_moves(start=peer.GreedyAdditiveMulticut):
    return peer.ChainedMulticutSolvers([start(), peer.KernighanLinMulticut()])


def decomposed(start=peer.GreedyAdditiveMulticut):
    return peer.MulticutDecomposer(with_moves(start), number_of_threads=1)


def fused(proposals):
    fusion = peer.FusionMoveMulticut(proposal_generator=proposals(), sub_solver=peer.KernighanLinMulticut())
    return peer.ChainedMulticutSolvers([decomposed(), fusion])


SETTINGS = {
    "greedy": peer.GreedyAdditiveMulticut,
    "decomposed KL": decomposed,
    "greedy fusion": partial(fused, peer.GreedyAdditiveProposalGenerator),
}
FURTHER_SETTINGS = {
    "KL": with_moves,
    "fixation and KL": partial(decomposed, peer.GreedyFixationMulticut),
    "watershed fusion": partial(fused, peer.WatershedProposalGenerator),
}


def cpu_timed(function):
    """The shortest of up to five calls, which go on for about half a second; and the result."""
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 0.5:
        start = time.process_time()
        result = function()
        seconds.append(time.process_time() - start)
    return min(seconds), result


def run_peer(setting, edges, costs):
    def solve():
        graph = UndirectedGraph.from_edges(int(edges.max()) + 1, edges)
        return setting().optimize(peer.MulticutObjective(graph, costs))

    if len(edges) > MAX_EDGES_FOR_EVERY_SETTING:  # The timer ends this process. It also makes its clock coarse.
        signal.setitimer(signal.ITIMER_PROF, PEER_SECONDS)
    seconds, labels = cpu_timed(solve)
    return costs[np.not_equal(*labels[edges.T])].sum(), seconds


def peer_results(edges, costs):
    """The energy and the seconds of each setting, up to the first that takes too long."""
    settings = SETTINGS | FURTHER_SETTINGS if len(edges) <= MAX_EDGES_FOR_EVERY_SETTING else SETTINGS
    results = {}
    with ProcessPoolExecutor(1) as process, suppress(BrokenProcessPool):
        for name, setting in settings.items():
            results[name] = process.submit(run_peer, setting, edges, costs).result()
            if results[name][1] > PEER_SECONDS / 6:  # Later settings take several times as long.
                break
    return results


def row(name, edges, costs):
    floor = costs.clip(max=0).sum()
    seconds, best = cpu_timed(partial(fw.multicut, edges, costs, threads=1))
    results = peer_results(edges, costs)
    winner = min(results, key=lambda setting: (round(results[setting][0], 6), results[setting][1]))
    energy, peer_seconds = results[winner]
    quick = results.get("decomposed KL")
    return (
        name,
        f"{len(edges):,}",
        f"{best.energy - floor:.2f}",
        f"{100 * (best.energy - best.lower_bound) / (best.energy - floor):.1f}%",
        f"{seconds:.2g}",
        f"{energy - floor:.2f} ({winner})",
        f"{peer_seconds / seconds:.1f}x",
        f"{quick[0] - floor:.2f}" if quick else "",
        f"{quick[1] / seconds:.1f}x" if quick else f"over {PEER_SECONDS} s",
    )


def proof(name, edges, costs):
    seconds, best = cpu_timed(partial(fw.multicut, edges, costs, time_limit=PROOF_SECONDS, threads=1))
    floor = costs.clip(max=0).sum()
    return name, f"{best.energy - floor:.2f}", f"{best.lower_bound - floor:.2f}", best.stopped, f"{seconds:.2g}"


def probabilities(name, edges, costs):
    with warnings.catch_warnings(action="ignore", category=fw.ConvergenceWarning):
        seconds, best = cpu_timed(partial(fw.multicut, edges, costs, probabilities=True, threads=1))
    return name, f"{seconds:.2g}", f"{np.sqrt((best.errors**2).mean()):.3f}", f"{best.errors.max():.3f}", best.converged


def small_graphs():
    """Each graph is counted once for each solver that ends at the lowest energy of them all."""
    counts = np.zeros(3, int)
    seconds = []
    for edges, costs in photographs():
        edges = edges.astype(np.uint64)
        own_seconds, best = cpu_timed(partial(fw.multicut, edges, costs, threads=1))
        results = [(best.energy, own_seconds)]
        results += [run_peer(SETTINGS[name], edges, costs) for name in ("decomposed KL", "greedy fusion")]
        energies, times = np.transpose(results)
        counts += energies < energies.min() + 1e-6
        seconds.append(times)
    yield "Lowest energy, of 40", *counts
    yield "Median milliseconds", *np.round(1e3 * np.median(seconds, axis=0), 1)


def built(problems):
    for name, build in problems.items():
        edges, costs = build()
        yield name, edges.astype(np.uint64), costs


def main():
    graphs = {"Used in the design": list(built(DESIGN)), "Held out": list(built(HELD_OUT))}
    fw.multicut(*graphs["Held out"][0][1:], probabilities=True, exact=True)  # Compiles
    columns = ["Edges", "Excess", "Gap", "Seconds", "The peer's best", "Its time", "Its quickest KL", "Its time"]
    for title, problems in graphs.items():
        table([title, *columns], (row(*problem) for problem in problems))
    table(["Small held-out photographs", "`multicut`", "Decomposed KL", "Greedy fusion"], small_graphs())
    smaller = [problem for problems in graphs.values() for problem in problems if len(problem[1]) <= MAX_EDGES_TO_PROVE]
    table([f"Given {PROOF_SECONDS} s", "Excess", "Bound", "Stopped", "Seconds"], (proof(*each) for each in smaller))
    table(
        ["Probabilities", "Seconds", "Typical error", "Largest", "Converged"],
        (probabilities(*each) for each in smaller if len(each[1]) <= MAX_EDGES_TO_SAMPLE),
    )
