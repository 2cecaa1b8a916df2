"""Graph-cut moves on a pairwise model: expansion, swap, fusion and jumps. `moves` has their kernel."""

from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.models.energies import field_energy
from fieldwalk.models.field import Lattice
from fieldwalk.models.footprint import check_room, max_neighbour_distance
from fieldwalk.models.model import Model
from fieldwalk.solvers.diffusion import NO_FLOWS, starting_flows
from fieldwalk.solvers.flow.cut import divide
from fieldwalk.solvers.flow.network import MAX_PARTS, Network, graph_network, lattice_network, network_bytes
from fieldwalk.solvers.label_sets import ALL_LABELS
from fieldwalk.solvers.moves.label_hubs import USAGE_COLUMNS, count_arcs_with_hubs, network_with_hubs
from fieldwalk.solvers.moves.network import EXPAND, FUSE, JUMP, NO_OFFER, SWAP, Move
from fieldwalk.solvers.moves.phases import N_CHANGED, N_INEXACT, N_MEMBERS, N_TOTALS, TALLY, Series, make_moves

_MAX_WINDOW = 2**22  # On a grid, cycles and fusions take this many consecutive sites at a time, to bound their memory.
_MIN_CANDIDATES_PER_TASK = 2**11

# The memory of a move besides its network: lists of the candidates and members, and labellings.
_BYTES_PER_NODE = 16
_BYTES_PER_SITE = 16

# Work is very roughly nanoseconds. Before a move, it is estimated from the candidates' arcs.
_ESTIMATED_WORK_PER_ARC = 100
# Afterwards it is counted, for the default minimiser's budgets.
_WORK_PER_SERIES = 5e4
_WORK_PER_CANDIDATE = 1
_WORK_PER_MEMBER_ARC = 40


def _is_on_lattice(model: Model) -> bool:
    """Whether a network can stand for any range of the model's sites."""
    return isinstance(model.field.edges, Lattice) and model.label_costs is None


def _make_network(model: Model, n_nodes: int) -> Network:
    edges = model.field.edges
    if model.label_costs is not None:
        return network_with_hubs(model)
    if isinstance(edges, Lattice):
        return lattice_network(n_nodes, edges.steps)
    return graph_network(edges.starts, edges.others, edges.twins)


def _move_bytes(model: Model, n_nodes: int) -> float:
    has_hubs = model.label_costs is not None
    n_arcs = count_arcs_with_hubs(model) if has_hubs else n_nodes * model.degree
    own_bytes = _BYTES_PER_NODE * n_nodes + _BYTES_PER_SITE * len(model.site_mask)
    return network_bytes(n_nodes, n_arcs, is_listed=has_hubs) + own_bytes


def cycle_bytes(model: Model) -> float:
    """The most memory that a cycle of expansions takes."""
    n_sites = len(model.site_mask)
    return _move_bytes(model, min(n_sites, _MAX_WINDOW) if _is_on_lattice(model) else n_sites)


class Outcome(NamedTuple):
    """What a move, or a cycle of moves, did."""

    changed: int
    """How many times a site changed. The energy fell if any did."""
    exact: bool
    """Whether the move was the best of its kind."""
    work: float


class _Workspace(NamedTuple):
    network: Network
    offers: Array
    sites: Array
    members: Array


class Cuts:
    """Graph-cut moves on one model. Each changes `labels` in place, if that lowers the field's energy.

    `candidates` is an ascending array of the sites that may change. Several threads may make moves at once, on
    different labellings.
    """

    def __init__(self, model: Model, pool: WorkerPool) -> None:
        self.model = model
        self.pool = pool
        self._label_costs = np.array([] if model.label_costs is None else model.label_costs, float)
        self._idle_workspaces: list[_Workspace] = []

    @cached_property
    def live_sites(self) -> Array:
        return np.flatnonzero(self.model.site_mask == 0)

    def expand(self, labels: Array, alpha: int, candidates: Array) -> Outcome:
        """Let sites take the label `alpha`."""
        return self._run(EXPAND, labels, candidates, np.array([alpha]))

    def swap(self, labels: Array, alpha: int, beta: int) -> Outcome:
        """Let the sites labelled `alpha` or `beta` take either. The model must have no label costs."""
        candidates = np.flatnonzero((labels == alpha) | (labels == beta))
        is_whole_model = (self.model.n_labels, alpha, beta) == (2, 0, 1)
        flows = starting_flows(self.model, self.pool) if is_whole_model else NO_FLOWS
        return self._run(SWAP, labels, candidates, np.array([alpha]), beta=beta, flows=flows)

    def fuse(self, labels: Array, proposal: Array) -> Outcome:
        """Let any site take its label in `proposal`."""
        return self._offer(FUSE, labels, proposal)

    def jump(self, labels: Array, jumped: Array) -> Outcome:
        """Let any site take its label in `jumped`, which is `labels` plus one amount."""
        return self._offer(JUMP, labels, jumped)

    def cycle(self, labels: Array, candidates: Array, order: Array, label_sets: Array = ALL_LABELS) -> Outcome:
        """Expand each label of `order` in turn, at those of the candidates whose `label_sets` have it."""
        windows = self._windows(candidates)
        return _in_all([self._run(EXPAND, labels, sites, order, label_sets=label_sets) for sites in windows])

    def _offer(self, kind: int, labels: Array, proposal: Array) -> Outcome:
        windows = self._windows(np.flatnonzero(labels != proposal))
        return _in_all([self._run(kind, labels, sites, np.zeros(1, int), proposal=proposal) for sites in windows])

    @cached_property
    def _reach(self) -> int:
        return max_neighbour_distance(self.model)

    def _windows(self, candidates: Array) -> list[Array]:
        n_sites = len(self.model.site_mask)
        if n_sites <= _MAX_WINDOW or not _is_on_lattice(self.model):
            return [candidates]
        limits = np.searchsorted(candidates, np.linspace(0, n_sites, ceil(n_sites / _MAX_WINDOW) + 1).astype(int))
        return [candidates[start:stop] for start, stop in pairwise(limits)]

    def _take_workspace(self, n_nodes: int) -> _Workspace:
        """An idle workspace if it has room for a move, or else a new one."""
        with suppress(IndexError):  # Testing for an empty list first would race with other threads.
            workspace = self._idle_workspaces.pop()
            if len(workspace.network.nodes) > n_nodes:
                return workspace

        model = self.model
        n_sites = len(model.site_mask)
        if _is_on_lattice(model):
            n_nodes = max(n_nodes, min(n_sites, _MAX_WINDOW + 2 * self._reach))  # So that later moves can reuse it.
        check_room(model, _move_bytes(model, n_nodes), "a graph cut on this model")
        network = _make_network(model, n_nodes)
        return _Workspace(
            network=network,
            offers=np.full(n_sites, NO_OFFER, np.int16),
            sites=np.empty(n_nodes, np.uint32),
            members=np.empty(len(network.nodes), np.uint32),
        )

    def _run(
        self,
        kind: int,
        labels: Array,
        candidates: Array,
        alphas: Array,
        beta: int = 0,
        proposal: Array | None = None,
        label_sets: Array = ALL_LABELS,
        flows: Array = NO_FLOWS,
    ) -> Outcome:
        if not len(candidates):
            return Outcome(changed=0, exact=True, work=_WORK_PER_SERIES)
        if self.pool.overdue():
            return Outcome(changed=0, exact=False, work=_WORK_PER_SERIES)
        model = self.model
        span = int(candidates[-1] - candidates[0]) + 1
        if _is_on_lattice(model):  # The network has only the candidates' range of sites, and their neighbours.
            origin = int(candidates[0]) - self._reach
            workspace = self._take_workspace(span + 2 * self._reach)
        else:
            origin = 0
            workspace = self._take_workspace(len(model.site_mask))

        # Label costs tie all sites together.
        n_shared = 0 if len(self._label_costs) else len(candidates)
        n_tasks = min(max(n_shared // _MIN_CANDIDATES_PER_TASK, 1), MAX_PARTS)
        series = Series(
            alphas=alphas.astype(np.int64),
            candidates=candidates,
            label_sets=label_sets,
            flows=flows,
            max_cost_range=float(model.max_cost_range),
            division=divide(n_shared, span, self._reach, model.degree),
            label_costs=self._label_costs,
            label_usage=np.zeros((len(self._label_costs), USAGE_COLUMNS), np.int64),
            sites=workspace.sites,
            members=workspace.members,
            tallies=np.zeros(n_tasks, TALLY),
            totals=np.zeros(N_TOTALS, np.int64),
        )
        before = labels.copy()
        move = Move(kind, 0, int(beta), labels if proposal is None else proposal, labels, workspace.offers, origin)
        estimate = _ESTIMATED_WORK_PER_ARC * len(candidates) * model.degree * len(alphas)
        if not self.pool.run(make_moves, model.field, move, workspace.network, series, work=estimate, tasks=n_tasks):
            return self._undo_if_worse(labels, before)

        self._idle_workspaces.append(workspace)
        totals = series.totals.tolist()
        scanning_work = _WORK_PER_CANDIDATE * len(candidates) * len(alphas)
        work = _WORK_PER_SERIES + scanning_work + _WORK_PER_MEMBER_ARC * totals[N_MEMBERS] * model.degree
        return Outcome(changed=totals[N_CHANGED], exact=not totals[N_INEXACT], work=work)

    def _undo_if_worse(self, labels: Array, before: Array) -> Outcome:
        """End an abandoned series, whose last cut some tasks may have taken and others not."""
        n_changed = int(np.count_nonzero(labels != before))
        if n_changed and self._energy(labels) >= self._energy(before):
            labels[:] = before
            n_changed = 0
        return Outcome(changed=n_changed, exact=False, work=_WORK_PER_SERIES)

    def _energy(self, labels: Array) -> float:
        return field_energy(self.model.field, labels) + self.model.label_energy(labels)


def _in_all(outcomes: list[Outcome]) -> Outcome:
    return Outcome(sum(each.changed for each in outcomes), exact=False, work=sum(each.work for each in outcomes))
