"""Swendsen and Wang's cluster move for Potts models, in blocks of sites that threads share.

With q = 1 − exp(−weight / T), the `bonds` cancel the pairwise costs. So each cluster draws its label from the sum of
its unary costs, independently of the others. A block first forms clusters from the edges within it, and the few edges
between blocks then join those.

R. H. Swendsen and J.-S. Wang, "Nonuniversal critical dynamics in Monte Carlo simulations", Phys. Rev. Lett. 58, 1987.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.compute.workers import WorkerPool, await_tasks, first_task, next_task
from fieldwalk.mcmc.contract import LaunchedKernel, Recorder, State, record
from fieldwalk.mcmc.kernels.bonds import (
    BOND_STREAM,
    LABEL_STREAM,
    MAX_BETA,
    Bonds,
    cluster_effort,
    draw_bonds,
    draw_label,
    fill_bond_probabilities,
    form_clusters,
    join,
    potts_bonds,
)
from fieldwalk.models.field import Field, energy_share
from fieldwalk.models.model import Model

_MIN_BLOCK_SITES = 2**13
_MAX_SHARE_BETWEEN_BLOCKS = 0.05  # Of the edges. One thread does those.

# The phases of a sweep. Two have a single task, and the others one for each block.
_N_PHASES = 6
_FORM, _JOIN_BLOCKS, _DRAW, _SPREAD, _ENERGY, _RECORD = range(_N_PHASES)


class _Blocks(NamedTuple):
    bonds: Bonds
    """Those within each block in turn, and then those between blocks."""
    first_sites: Array
    """Of each block, and then the number of sites."""
    first_edges: Array
    """Of each block, and then of the edges between blocks."""
    has_unary_costs: bool


class _Workspace(NamedTuple):
    parents: Array
    indices: Array
    """A uint32 for each site, which each phase uses for a list of its own."""
    costs: Array
    """A row for each root: each label's cost, and then its probability."""
    bond_probabilities: Array
    energies: Array
    """Each block's share."""


def _divide(model: Model) -> _Blocks:
    """The smallest blocks that few edges leave. They depend on the model alone, and so does the result."""
    bonds = potts_bonds(model)
    n_sites = len(model.site_mask)
    first_ends, second_ends = bonds.ends.T
    size = _MIN_BLOCK_SITES
    # Two sites are in one block if their numbers differ only in the bits below its size.
    differing_bits = first_ends ^ second_ends
    while size < n_sites and np.count_nonzero(differing_bits >= size) > _MAX_SHARE_BETWEEN_BLOCKS * len(first_ends):
        size *= 2
    is_between = differing_bits >= size
    order = np.concatenate([np.flatnonzero(~is_between), np.flatnonzero(is_between)])
    first_sites = np.append(np.arange(0, n_sites, size), n_sites)
    return _Blocks(
        bonds=bonds._replace(ends=bonds.ends.take(order, axis=0), strengths=bonds.strengths[order]),
        first_sites=first_sites,
        first_edges=np.searchsorted(first_ends[~is_between], first_sites),
        has_unary_costs=bool(model.field.unary.any()),
    )


@inline
def _sum_costs(field: Field, blocks: _Blocks, workspace: _Workspace, sites: range) -> None:
    parents = workspace.parents[sites.start : sites.stop]
    unary = field.unary[sites.start : sites.stop]
    own_costs = workspace.costs[sites.start : sites.stop]
    for k in range(field.cost.size):
        for i in range(len(parents)):
            own_costs[i, k] = 0.0
        if blocks.has_unary_costs:
            for i in range(len(parents)):
                workspace.costs[parents[i], k] += unary[i, k]


@inline
def _join_blocks(bonds: Bonds, workspace: _Workspace, labels: Array, key: np.uint64, edges: range) -> None:
    on = workspace.indices
    for first in range(edges.start, edges.stop, len(on)):
        chunk = range(first, min(first + len(on), edges.stop))
        for edge in on[: draw_bonds(bonds, workspace.bond_probabilities, labels, key, chunk, on)]:
            root, absorbed = join(bonds, edge, workspace.parents)
            if absorbed != root:
                for k in range(workspace.costs.shape[1]):
                    workspace.costs[root, k] += workspace.costs[absorbed, k]


@inline
def _draw_roots(workspace: _Workspace, labels: Array, beta: float, key: np.uint64, sites: range) -> None:
    # List the live roots without a branch: every site is written, and the end of the list moves only past a root.
    roots = workspace.indices[sites.start : sites.stop]
    n_roots = 0
    for site in range(np.uint64(sites.start), np.uint64(sites.stop)):  # Unsigned indices need no test for a negative.
        roots[n_roots] = site
        n_roots += int((workspace.parents[site] == site) & (labels[site] >= 0))
    for root in roots[:n_roots]:
        labels[root] = draw_label(workspace.costs[root], beta, scalar_uniform(key, root))


@inline
def _spread_labels(workspace: _Workspace, recorder: Recorder, sites: range) -> None:
    """Give each site its root's label and probabilities. Other threads read `parents`, so paths are not shortened."""
    parents = workspace.parents
    labels = recorder.labels
    roots = workspace.indices[sites.start : sites.stop]
    own_parents = parents[sites.start : sites.stop]
    own_labels = labels[sites.start : sites.stop]
    for i in range(len(roots)):
        root = parents[own_parents[i]]
        while parents[root] != root:
            root = parents[root]
        roots[i] = root
        own_labels[i] = labels[root]
    if len(recorder.tally):
        tally = recorder.tally[sites.start : sites.stop]
        for k in range(workspace.costs.shape[1]):
            for i in range(len(roots)):
                tally[i, k] += workspace.costs[roots[i], k]


@inline
def _do_task(
    field: Field,
    blocks: _Blocks,
    workspace: _Workspace,
    recorder: Recorder,
    betas: Array,
    sweep: int,
    phase: int,
    block: int,
) -> None:
    labels = recorder.labels
    bonds = blocks.bonds
    probabilities = workspace.bond_probabilities
    key = scramble(recorder.key, recorder.first_sweep + sweep)
    bond_key = scramble(key, BOND_STREAM)
    beta = min(betas[sweep], MAX_BETA)
    sites = range(blocks.first_sites[block], blocks.first_sites[block + 1])
    edges = range(blocks.first_edges[block], blocks.first_edges[block + 1])
    if phase == _JOIN_BLOCKS:
        edges = range(blocks.first_edges[-1], len(bonds.ends))
    if phase in (_FORM, _JOIN_BLOCKS) and (sweep == 0 or betas[sweep] != betas[sweep - 1]):
        fill_bond_probabilities(bonds, beta, probabilities, edges)

    if phase == _FORM:
        own_indices = workspace.indices[sites.start : sites.stop]
        form_clusters(bonds, probabilities, labels, bond_key, sites, edges, workspace.parents, own_indices)
        _sum_costs(field, blocks, workspace, sites)
    elif phase == _JOIN_BLOCKS:
        _join_blocks(bonds, workspace, labels, bond_key, edges)
    elif phase == _DRAW:
        _draw_roots(workspace, labels, beta, scramble(key, LABEL_STREAM), sites)
    elif phase == _SPREAD:
        _spread_labels(workspace, recorder, sites)
    elif phase == _ENERGY:
        workspace.energies[block] = energy_share(field, labels, sites.start, sites.stop)
    else:
        record(recorder, sweep, workspace.energies.sum())


@kernel
def _sweeps(
    task_counters: Array,
    worker: int,
    recorder: Recorder,
    betas: Array,
    field: Field,
    blocks: _Blocks,
    workspace: _Workspace,
) -> None:
    """This worker's part in a sweep at each of `betas`."""
    ticket = first_task(task_counters)
    n_earlier_tasks = 0
    for sweep in range(len(betas)):
        for phase in range(_N_PHASES):
            n_tasks = 1 if phase in (_JOIN_BLOCKS, _RECORD) else len(workspace.energies)
            while ticket < n_earlier_tasks + n_tasks:
                if not await_tasks(task_counters, n_earlier_tasks):
                    return
                _do_task(field, blocks, workspace, recorder, betas, sweep, phase, ticket - n_earlier_tasks)
                ticket = next_task(task_counters)
            n_earlier_tasks += n_tasks
    await_tasks(task_counters, n_earlier_tasks)


class SwendsenWang(LaunchedKernel):
    """The `Kernel` of "swendsen-wang", for a Potts model with no negative weight."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._blocks = _divide(model)
        self.effort = cluster_effort(model, self._blocks.bonds)

    def launch(self, state: State, recorder: Recorder, betas: Array, pool: WorkerPool) -> None:
        n_sites = len(state.labels)
        n_blocks = len(self._blocks.first_sites) - 1
        workspace = _Workspace(
            parents=np.empty(n_sites, np.uint32),
            indices=np.empty(n_sites, np.uint32),
            costs=np.empty((n_sites, self.model.n_labels)),
            bond_probabilities=np.empty(len(self._blocks.bonds.ends)),
            energies=np.empty(n_blocks),
        )
        arguments = (recorder, betas, self.model.field, self._blocks, workspace)
        pool.run(_sweeps, *arguments, work=self.effort * len(betas), tasks=n_blocks)
