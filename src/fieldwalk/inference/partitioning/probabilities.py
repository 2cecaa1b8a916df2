"""Each edge's probability of being cut, from several chains, and whether they agree."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.inference.partitioning.inputs import Problem
from fieldwalk.inference.sampling.posterior import MAX_RHAT
from fieldwalk.mcmc.diagnostics import rhat, without_rounding
from fieldwalk.mcmc.kernels.partitions import sweep
from fieldwalk.mcmc.runner import chain_generators
from fieldwalk.models.checks import check_memory
from fieldwalk.solvers.partition.graph import Index, SignedGraph, cut_by, excess_of

_CHAINS = 8
MAX_ERROR = 0.1
"""One chain that always cuts an edge, when the others never do, gives an error of 0.125."""
_UNKNOWN_ERROR = 0.5
_BYTES_PER_EDGE = 300

# By default a chain visits about this many edges, within these numbers of sweeps.
_DEFAULT_VISITS = 2e6
_MIN_SWEEPS = 100
_MAX_SWEEPS = 400
_SWEEPS_PER_WARM_UP_SWEEP = 2
_WARM_UP_TIME_SHARE = 1 / 3  # Of what is left of a time limit


class Estimate(NamedTuple):
    probabilities: Array
    errors: Array
    doubt: str | None
    """Why the estimate should not be trusted, if it should not."""


class _Chain:
    def __init__(
        self, problem: Problem, graph: SignedGraph, labels: Array, random: np.random.Generator, run: Run
    ) -> None:
        self._problem = problem
        self._graph = graph
        self._labels = labels
        self._random = random
        self._run = run
        self.n_cut = np.zeros(len(problem.pairs), Index)
        self.excesses: list[float] = []

    def advance(self, temperature: float) -> None:
        self._labels = sweep(self._graph, self._labels, temperature, self._random, self._run.pool)

    def record(self) -> None:
        self.n_cut += cut_by(self._problem.pairs, self._labels.take(self._problem.clusters))
        self.excesses.append(excess_of(self._graph.pairs, self._graph.costs, self._labels))


def _doubt(chains: list[_Chain], errors: Array) -> str | None:
    problems = []
    disagreement = rhat(without_rounding(np.array([chain.excesses for chain in chains])))
    if np.isnan(disagreement):
        problems.append("the chains made too few sweeps to compare")
    elif disagreement > MAX_RHAT:
        problems.append(f"the chains' energies disagree (R-hat {disagreement:.2f}, over {MAX_RHAT})")
    if n_unsettled := np.count_nonzero(errors > MAX_ERROR):
        problems.append(f"{n_unsettled:,} of {len(errors):,} edges have errors over {MAX_ERROR}")
    return " and ".join(problems) or None


def ignoring_cycles(problem: Problem, temperature: float) -> Estimate:
    """What is left if there is no time to sample: each edge's probability by its own cost."""
    probabilities = np.where(cut_by(problem.pairs, problem.clusters), expit(-problem.costs / temperature), 0.0)
    return Estimate(probabilities, np.full(len(probabilities), _UNKNOWN_ERROR), "there was no time to sample")


def sample_cuts(
    problem: Problem, graph: SignedGraph, best: Array, temperature: float, sweeps: int | None, run: Run
) -> Estimate:
    """Half of the chains start at the `best` partition. The rest start with every node alone, and are annealed.

    The chains take turns, sweep by sweep, so that a time limit leaves them equally long.
    """
    check_memory(_BYTES_PER_EDGE * len(problem.pairs), f"sampling the cuts of {len(problem.pairs):,} edges")
    if sweeps is None:
        sweeps = int(np.clip(_DEFAULT_VISITS / max(len(graph.costs), 1), _MIN_SWEEPS, _MAX_SWEEPS))
    finite_costs = abs(graph.costs[np.isfinite(graph.costs)])
    hot = max(temperature, float(np.median(finite_costs))) if len(finite_costs) else temperature
    singletons = np.arange(len(best), dtype=Index)
    starts = [(best, temperature), (singletons, hot)] * (_CHAINS // 2)
    generators = chain_generators(run, _CHAINS)
    chains = [_Chain(problem, graph, labels, random, run) for (labels, _), random in zip(starts, generators)]

    def advance_all(temperatures: list[float]) -> None:
        run.pool.map(lambda i: chains[i].advance(temperatures[i]), range(_CHAINS))

    # The temperature falls geometrically over the first half of the warm-up.
    n_warm_up = sweeps // _SWEEPS_PER_WARM_UP_SWEEP + 1
    began = run.spent
    warm_up_seconds = _WARM_UP_TIME_SHARE * (run.time_limit - began)
    for step in range(n_warm_up):
        if run.overdue() or (done := max(step / n_warm_up, (run.spent - began) / warm_up_seconds)) >= 1:
            break
        advance_all([temperature * (first / temperature) ** max(1 - 2 * done, 0) for _, first in starts])
        run.report(f"warm-up sweep {step + 1}", step / (n_warm_up + sweeps))

    for step in range(sweeps):
        advance_all([temperature] * _CHAINS)
        if run.overdue():
            break
        run.pool.map(_Chain.record, chains)
        run.report(f"sweep {step + 1}", (n_warm_up + step) / (n_warm_up + sweeps))

    n_draws = len(chains[0].excesses)
    if not n_draws:
        return ignoring_cycles(problem, temperature)
    shares = np.array([chain.n_cut for chain in chains]) / n_draws
    errors = shares.std(axis=0, ddof=1) / np.sqrt(_CHAINS)
    return Estimate(shares.mean(axis=0), errors, _doubt(chains, errors))
