"""Swendsen-Wang cuts: Barbu and Zhu's cluster move for any energy.

A sweep draws `bonds`, each with its probability q, and each connected cluster then takes a new label as one. Given the
bonds, a label's odds are the model's times the product of 1 − q over the edges to other sites of that label.

A. Barbu and S.-C. Zhu, "Generalizing Swendsen-Wang to sampling arbitrary posterior probabilities", PAMI 27, 2005.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.mcmc.contract import LaunchedKernel, Recorder, State, record
from fieldwalk.mcmc.kernels.bonds import (
    BOND_STREAM,
    LABEL_STREAM,
    MAX_BETA,
    Bonds,
    cluster_effort,
    cut_bonds,
    draw_label,
    fill_bond_probabilities,
    form_clusters,
)
from fieldwalk.models.edges import incidence
from fieldwalk.models.factors import is_lower_change, relabel
from fieldwalk.models.field import Field, energy_of
from fieldwalk.models.model import Model

_END = -1  # Follows the last member of a cluster.


class _CutsUpdate(NamedTuple):
    """The clusters are relabelled one after another."""

    starts: Array
    incident_edges: Array
    """Entries i and i + 1 of `starts` delimit the bonds at site i."""
    metropolis: bool
    """Whether to propose one label and test it, in place of a draw from all labels."""


class _Workspace(NamedTuple):
    parents: Array
    """The root of each site's cluster."""
    indices: Array
    """A uint32 for each site, which each step of a sweep uses for a list of its own."""
    costs: Array
    """Each label's cost and then its probability."""
    bond_probabilities: Array
    changes: Array
    """Each label's change in energy. As from `relabel`, the imaginary part counts forbidden terms."""


@inline
def _link_members(parents: Array, successors: Array) -> None:
    """Make each cluster a linked list that starts at its root and runs in the order of the sites."""
    for site in range(len(parents)):
        successors[site] = np.uint32(_END)
    for site in range(len(parents) - 1, -1, -1):
        root = parents[site]
        if root != site:
            successors[site] = successors[root]
            successors[root] = site


@inline
def _next_member(successors: Array, site: int) -> int:
    """The next site of a cluster, or `_END`, which the unsigned array holds wrapped round."""
    return np.int64(np.int32(successors[site]))  # type: ignore[return-value]


@inline
def _cut_costs(
    update: _CutsUpdate, bonds: Bonds, workspace: _Workspace, labels: Array, root: int, beta: float, costs: Array
) -> None:
    """Set `costs[k]` to −T Σ log(1 − q), over the edges from a cluster to other sites of label k."""
    for k in range(len(costs)):
        costs[k] = 0.0
    site = root
    while site >= 0:
        for i in range(update.starts[site], update.starts[site + 1]):
            edge = update.incident_edges[i]
            other_end = np.int64(bonds.ends[edge, 0]) + np.int64(bonds.ends[edge, 1]) - site
            if workspace.parents[other_end] != root:
                costs[labels[other_end]] += min(bonds.strengths[edge], bonds.max_exponent / beta)
        site = _next_member(workspace.indices, site)


@inline
def _try_label(field: Field, successors: Array, labels: Array, root: int, label: int) -> complex:
    """Give a cluster a label, and return the change in energy."""
    delta_energy = 0j
    site = root
    while site >= 0:
        delta_energy += relabel(field, labels, site, label)
        site = _next_member(successors, site)
    return delta_energy


@inline
def _relabel_clusters(
    update: _CutsUpdate,
    field: Field,
    bonds: Bonds,
    workspace: _Workspace,
    recorder: Recorder,
    beta: float,
    key: np.uint64,
) -> None:
    """Draw each cluster's label by its change in energy plus the cost of its cut."""
    labels = recorder.labels
    n_labels = field.cost.size
    successors = workspace.indices
    changes = workspace.changes
    costs = workspace.costs
    _link_members(workspace.parents, successors)
    for root in range(len(labels)):
        if workspace.parents[root] != root or labels[root] < 0:
            continue
        old_label = labels[root]
        offset = 1 + int(scalar_uniform(key, len(labels) + root) * (n_labels - 1))
        proposal = (old_label + offset) % n_labels
        _cut_costs(update, bonds, workspace, labels, root, beta, costs)

        # The cluster passes through the labels in turn, so the running sum is the change from its old label.
        delta_energy = 0j
        min_change = 0j
        for k in range(n_labels):
            if k == old_label:
                changes[k] = complex(costs[k], 0.0)
            elif update.metropolis and k != proposal:
                changes[k] = complex(costs[k], np.inf)
            else:
                delta_energy += _try_label(field, successors, labels, root, k)
                changes[k] = delta_energy + costs[k]
            if k == 0 or is_lower_change(changes[k], min_change):
                min_change = changes[k]
        for k in range(n_labels):  # Only the labels with the fewest forbidden terms can be drawn.
            costs[k] = changes[k].real if changes[k].imag == min_change.imag else np.inf

        quantile = scalar_uniform(key, root)
        new_label = draw_label(costs, beta, quantile)
        probabilities = costs
        if update.metropolis:
            accepted = quantile * probabilities[old_label] < probabilities[proposal]
            new_label = proposal if accepted else old_label

        site = root
        while site >= 0:
            if len(recorder.tally):
                for k in range(n_labels):
                    recorder.tally[site, k] += probabilities[k]
            labels[site] = new_label
            site = _next_member(successors, site)


@kernel
def _sweeps(
    task_counters: Array,
    worker: int,
    recorder: Recorder,
    betas: Array,
    field: Field,
    update: _CutsUpdate,
    bonds: Bonds,
    workspace: _Workspace,
) -> None:
    """At each of `betas`, draw the bonds and then relabel every cluster."""
    labels = recorder.labels
    probabilities = workspace.bond_probabilities
    sites = range(len(labels))
    edges = range(len(bonds.ends))
    previous_beta = np.nan
    for sweep in range(len(betas)):
        if stopped(task_counters):
            return
        key = scramble(recorder.key, recorder.first_sweep + sweep)
        beta = min(betas[sweep], MAX_BETA)
        if beta != previous_beta:
            fill_bond_probabilities(bonds, beta, probabilities, edges)
            previous_beta = beta
        bond_key = scramble(key, BOND_STREAM)
        form_clusters(bonds, probabilities, labels, bond_key, sites, edges, workspace.parents, workspace.indices)
        _relabel_clusters(update, field, bonds, workspace, recorder, beta, scramble(key, LABEL_STREAM))
        record(recorder, sweep, energy_of(field, labels))


class SwendsenWangCuts(LaunchedKernel):
    """The `Kernel` of "sw-cuts" and "sw-cuts-metropolis". `cost_scale` is how far the pairwise cost usually varies."""

    def __init__(self, model: Model, cost_scale: float, metropolis: bool) -> None:
        self.model = model
        self._bonds = cut_bonds(model, cost_scale)
        graph = incidence(self._bonds.ends, len(model.site_mask))
        self._update = _CutsUpdate(graph.starts, graph.edges, metropolis)
        # Trying a label visits every edge of the cluster's sites.
        self.effort = cluster_effort(model, self._bonds) * model.degree

    def launch(self, state: State, recorder: Recorder, betas: Array, pool: WorkerPool) -> None:
        n_sites = len(state.labels)
        workspace = _Workspace(
            parents=np.empty(n_sites, np.uint32),
            indices=np.empty(n_sites, np.uint32),
            costs=np.empty(self.model.n_labels),
            bond_probabilities=np.empty(len(self._bonds.ends)),
            changes=np.empty(self.model.n_labels, complex),
        )
        arguments = (recorder, betas, self.model.field, self._update, self._bonds, workspace)
        pool.run(_sweeps, *arguments, work=self.effort * len(betas), tasks=1)
