"""Resampling blocks of sites by variable elimination, for models that single sites or lines cannot move through.

A covering is a list of blocks that holds every free site, and a sweep resamples each block of one covering exactly,
given the labels outside it. With blocks of independent sites, or trees, this is also how Kim and Lee's four samplers
run on higher-order factors.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.mcmc.contract import LaunchedKernel, Recorder, State, record
from fieldwalk.mcmc.kernels.move import Move
from fieldwalk.models.field import Field, energy_of
from fieldwalk.models.model import Model
from fieldwalk.solvers.elimination import EliminationWorkspace, draw_block, eliminate, make_elimination_workspace
from fieldwalk.solvers.elimination_plan import Plan, make_plan
from fieldwalk.solvers.elimination_terms import Terms
from fieldwalk.solvers.ordering import covering, independent_sets

# More coverings put the blocks' borders in more places, but each takes a search.
_MAX_COVERINGS = 6
_MAX_COVERED_SITES = 6000  # Over all coverings together, so that large models have fewer.

# The estimate of a sweep's work, in the units of `Model.effort`.
_BUCKET_OVERHEAD = 4  # What setting up a bucket and drawing from it cost, counted in entries of its message.
_EFFORT_PER_LABEL = 5  # For one entry, besides one unit for each of the bucket's inputs.
_EFFORT_PER_ENTRY = 15
_EFFORT_PER_SITE = 10
_EFFORT_PER_SWEEP = 500


class _Coverings(NamedTuple):
    plan: Plan
    """The elimination of every block."""
    starts: Array
    """Entries i and i + 1 delimit the blocks of covering i. Sweeps take the coverings in turn."""
    fixed_sites: Array
    """The sites that are in no block, because their labels cannot change."""
    move: Move


@kernel
def _sweeps(
    task_counters: Array,
    worker: int,
    recorder: Recorder,
    betas: Array,
    field: Field,
    coverings: _Coverings,
    workspace: EliminationWorkspace,
    old_labels: Array,
) -> None:
    """For each block, pass messages by elimination and then draw its labels in the reverse order."""
    labels = recorder.labels
    move = coverings.move
    plan = coverings.plan
    for sweep in range(len(betas)):
        beta = betas[sweep]
        number = (recorder.first_sweep + sweep) % (len(coverings.starts) - 1)
        sweep_key = scramble(recorder.key, recorder.first_sweep + sweep)
        for block in range(coverings.starts[number], coverings.starts[number + 1]):
            key = scramble(sweep_key, block)
            eliminate(task_counters, plan, workspace, block, labels, beta)
            if stopped(task_counters):
                return
            shift = 0.0
            if move.max_shift > 0:
                # The sites use the stream's first numbers, so the shift takes the next.
                shift = move.min_shift + (move.max_shift - move.min_shift) * scalar_uniform(key, len(labels))
            for site in range(len(labels)):
                old_labels[site] = labels[site]
            draw_block(plan, workspace, block, labels, old_labels, beta, shift, key, recorder.tally)
        if len(recorder.tally):
            for site in coverings.fixed_sites:
                recorder.tally[site, labels[site]] += 1
        record(recorder, sweep, energy_of(field, labels))


class Blocks(LaunchedKernel):
    """The `Kernel` that draws as `move` says from blocks whose tables have at most `entries` entries and `rank` axes.

    A rank of 1 gives independent sites, and 2 gives trees. With `partial`, `entries` is lowered until no block is the
    whole model. Planning raises `OutOfTime` if a `pool` is given and its time runs out.
    """

    def __init__(
        self, model: Model, move: Move, entries: float, rank: int, partial: bool = False, pool: WorkerPool | None = None
    ) -> None:
        self.model = model
        pool = pool or WorkerPool(1)
        self._terms = Terms(model, pool)
        if rank > 1:
            coverings = _random_coverings(self._terms, entries, rank, partial, pool)
        else:
            coverings = [independent_sets(self._terms.graph)]
        plan = make_plan(self._terms, [block for blocks in coverings for block in blocks], pool)
        starts = np.cumsum([0, *map(len, coverings)])
        self._coverings = _Coverings(plan, starts, self._terms.fixed, move)
        elimination_effort = _elimination_effort(plan) / len(coverings)
        self.effort = float(elimination_effort + _EFFORT_PER_SITE * len(model.site_mask) + _EFFORT_PER_SWEEP)

    def launch(self, state: State, recorder: Recorder, betas: Array, pool: WorkerPool) -> None:
        workspace = make_elimination_workspace(self._terms, self._coverings.plan)
        old_labels = state.labels.copy()
        arguments = (recorder, betas, self.model.field, self._coverings, workspace, old_labels)
        pool.run(_sweeps, *arguments, work=self.effort * len(betas), tasks=1)


def _random_coverings(terms: Terms, entries: float, rank: int, partial: bool, pool: WorkerPool) -> list[list[Array]]:
    """Several coverings, or one if a single block holds the whole model."""
    random = np.random.default_rng(0)  # The blocks depend on the model alone, not on the caller's seed.
    graph = terms.graph
    first = covering(graph, random, entries, rank, pool)
    while partial and len(graph.pairs) and len(first) == 1:
        entries /= 2
        first = covering(graph, random, entries, rank, pool)
    if len(first) <= 1:
        return [first]
    count = int(np.clip(_MAX_COVERED_SITES // (len(graph.sites) + 1), 1, _MAX_COVERINGS))
    return [first] + [covering(graph, random, entries, rank, pool) for _ in range(count - 1)]


def _elimination_effort(plan: Plan) -> float:
    """The work of eliminating and drawing every block of a plan once."""
    bucket_sites = plan.members[plan.cliques[:-1]]
    n_labels = plan.sizes[bucket_sites]
    n_inputs = np.diff(plan.inputs)
    n_entries = np.diff(plan.messages)
    entry_effort = n_labels * (n_inputs + _EFFORT_PER_LABEL) + _EFFORT_PER_ENTRY
    return ((n_entries + _BUCKET_OVERHEAD) * entry_effort).sum()
