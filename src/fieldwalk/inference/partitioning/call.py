"""`multicut`: the partition of a graph, into any number of parts, whose cut edges cost least."""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.punctuality import punctual, unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.inference.partitioning.inputs import Problem, check_problem
from fieldwalk.inference.partitioning.probabilities import ignoring_cycles, sample_cuts
from fieldwalk.inference.partitioning.result import Multicut
from fieldwalk.inference.sampling.posterior import ConvergenceWarning
from fieldwalk.models.checks import whole_number
from fieldwalk.solvers.partition.graph import SignedGraph, contract, cut_by, excess_of
from fieldwalk.solvers.partition.search import PartitionSearch
from fieldwalk.solvers.rounding import SUM_ROUNDING

_MIN_TEMPERATURE = 1e-100  # So that no cost divided by it overflows


def multicut(
    edges: ArrayLike,
    costs: ArrayLike,
    *,
    n_nodes: int | None = None,
    exact: bool = False,
    probabilities: bool = False,
    temperature: float = 1.0,
    sweeps: int | None = None,
    time_limit: float | None = None,
    seed: Any = 0,
    threads: int | None = None,
    progress: bool = False,
) -> Multicut:
    """Partition a graph into any number of parts, paying `costs[e]` for each edge between two of them.

    This is also called correlation clustering. Greedy contraction and local moves [1]_ give the partition, and a
    packing of cycle inequalities [2]_ bounds how much better any could be.

    Parameters
    ----------
    edges : array_like of shape (E, 2)
        The ids of each edge's two nodes: whole numbers from 0 to 2⁶⁴ − 1. The costs of a repeated edge add up, in
        either direction. An edge from a node to itself is never cut.
    costs : number or array_like of shape (E,)
        Positive to join and negative to separate, such as the log odds that two nodes belong together. An edge of cost
        `inf` is never cut. One of `-inf` always is, and adds nothing to the energy.
    n_nodes : int, optional
        The length of `labels`. By default it is 1 + the largest id, unless that is over 2²⁴ and over 16 E. Then the
        nodes are just the ids that occur, in rising order. A node with no edge is a part of its own.
    exact : bool
        Go on until the partition is proved optimal, by cutting planes in HiGHS. That can take very long.
    probabilities : bool
        Estimate each edge's probability of being cut, by Swendsen-Wang cuts [3]_, when each partition into connected
        parts has a probability proportional to exp(−energy / `temperature`).
    temperature : float
        1 suits costs that are log odds.
    sweeps : int, optional
        The draws of each of eight chains. By default from 400 on a small graph to 100 on a large one.
    time_limit : float, optional
        Seconds, not counting compilation. Unless `probabilities` are asked for, the search goes on until then, as with
        `exact`, or until it has a proof.
    seed : int, or anything else that `numpy.random.default_rng` takes
        Without `time_limit`, one seed gives one result on any number of threads.
    threads : int, optional
        For the chains. By default, one for each core.
    progress : bool
        Show a progress bar on stderr.

    Returns
    -------
    Multicut
        Each node's part, the energy, a lower bound, why the search stopped, and any probabilities.

    Raises
    ------
    ValueError
        If a cost is NaN, an id is not a whole number, the shapes disagree, or infinite costs contradict each other.

    Warns
    -----
    ConvergenceWarning
        If the chains disagree.

    References
    ----------
    .. [1] M. Keuper, E. Levinkov, N. Bonneel, G. Lavoué, T. Brox and B. Andres, "Efficient decomposition of image and
       mesh graphs by lifted multicuts", ICCV 2015.
    .. [2] J.-H. Lange, A. Karrenbauer and B. Andres, "Partial optimality and fast lower bounds for weighted
       correlation clustering", ICML 2018.
    .. [3] A. Barbu and S.-C. Zhu, "Generalizing Swendsen-Wang to sampling arbitrary posterior probabilities", IEEE
       Transactions on Pattern Analysis and Machine Intelligence, 2005.

    Examples
    --------
    Nodes 0 and 2 repel each other, and both attract node 1. The weakest of the three edges gives way.

    >>> import fieldwalk as fw
    >>> best = fw.multicut(edges=[[0, 1], [1, 2], [0, 2]], costs=[3, 1, -2])
    >>> best.labels.tolist(), best.energy, best.stopped
    ([0, 0, 1], -1.0, 'optimal')
    """
    if not _MIN_TEMPERATURE <= temperature < inf:
        raise ValueError(f"temperature must be finite and at least {_MIN_TEMPERATURE:g}, not {temperature!r}")
    if sweeps is not None:
        sweeps = whole_number(sweeps, "sweeps", 1)
    with Run("partitioning", time_limit, seed, threads, progress) as run, punctual(run):
        problem = check_problem(edges, costs, n_nodes)
        search = None
        estimate = None
        with suppress(OutOfTime):
            graph, search = unless_overdue(run, _prepare, problem, run)
            search.descend()
            if probabilities:
                estimate = sample_cuts(problem, graph, search.labels, temperature, sweeps, run)
            if exact or (run.time_limit < inf and not probabilities):
                search.close_gap()
        result = _result(problem, search)
        if not probabilities:
            return result

        estimate = estimate or ignoring_cycles(problem, temperature)
        if estimate.doubt:
            message = (
                f"the probabilities may be wrong: {estimate.doubt}. Allow more sweeps or time, or raise the temperature"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return replace(
            result,
            stopped="time_limit" if run.overdue() else result.stopped,
            probabilities=estimate.probabilities,
            errors=estimate.errors,
            converged=estimate.doubt is None,
        )


def _prepare(problem: Problem, run: Run) -> tuple[SignedGraph, PartitionSearch]:
    graph = contract(problem.pairs, problem.costs, problem.clusters, problem.n_clusters)
    return graph, PartitionSearch(graph, run)


def _labels_of_entries(problem: Problem, site_labels: Array) -> Array:
    labels = np.full(len(problem.ids), -1, np.int32)
    labels[problem.entries] = site_labels
    if len(site_labels) < len(labels):
        is_isolated = labels < 0
        labels[is_isolated] = labels.max() + 1 + np.arange(np.count_nonzero(is_isolated))
    return labels


def _result(problem: Problem, search: PartitionSearch | None) -> Multicut:
    """With no search, for lack of time, only what must be joined is."""
    site_labels = problem.clusters if search is None else search.labels.take(problem.clusters)
    cut = cut_by(problem.pairs, site_labels)
    paid = problem.costs.compress(cut & (problem.costs > -inf))
    energy = float(paid.sum())
    if search is None:
        gap = excess_of(problem.pairs, problem.costs, site_labels)
        stopped = "time_limit"
    else:
        gap = search.excess - search.bound
        stopped = search.stopped
    lower_bound = energy if stopped == "optimal" else float(energy - gap - SUM_ROUNDING * abs(paid).sum())
    return Multicut(_labels_of_entries(problem, site_labels), problem.ids, cut, energy, lower_bound, stopped)
