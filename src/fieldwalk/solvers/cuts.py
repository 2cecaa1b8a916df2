"""Graph-cut moves on a pairwise model: expansion, swap and fusion. `move_network` has their kernel."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import LONG_WORK, WorkerPool
from fieldwalk.models.footprint import check_room, degree_within_borders
from fieldwalk.models.model import Model
from fieldwalk.models.subfield import count_arcs
from fieldwalk.solvers.flow.network import Network, allocate_network, network_bytes
from fieldwalk.solvers.move_network import (
    EXPAND,
    FUSE,
    IS_EXACT,
    N_CHANGED,
    NETWORK_SIZE,
    SWAP,
    Move,
    MoveWorkspace,
    allocate_move_workspace,
    bound_edge_gains,
    make_move,
)

_PARALLEL_EXPANSIONS = 4  # It is fixed, so that the number of threads cannot change the result.
_MAX_SERIAL_SITES = 1000  # Up to this many, a cycle expands one label at a time, each from the last one's result.
_MAX_SITES_PER_CUT = 2**21  # Bounds the memory of a cycle.
_WORKSPACE_HEADROOM = 2  # A new workspace is this many times too large, so that later moves can reuse it.

# The memory of a move besides its network: the candidates and their options, and the labellings and tables of sites.
_BYTES_PER_NODE = 16
_BYTES_PER_SITE = 24

# Work is very roughly nanoseconds. Before a move, it is estimated from the candidates' arcs.
_ESTIMATED_WORK_PER_ARC = 100
# Afterwards it is counted, for the default minimiser's budgets.
_WORK_PER_MOVE = 3e4
_WORK_PER_CANDIDATE = 2
_WORK_PER_NODE_OR_EDGE = 30
_WORK_PER_COPIED_LABEL = 0.25


def _move_bytes(model: Model, n_nodes: float, n_edges: float) -> float:
    return network_bytes(n_nodes, n_edges) + _BYTES_PER_NODE * n_nodes + _BYTES_PER_SITE * len(model.site_mask)


def cycle_bytes(model: Model) -> float:
    """The most memory that a cycle of expansions takes: that of a cut in which every candidate is a node."""
    n_nodes = min(int(np.count_nonzero(model.site_mask == 0)), _MAX_SITES_PER_CUT)
    return _move_bytes(model, n_nodes, n_nodes * degree_within_borders(model) / 2)


class Outcome(NamedTuple):
    """What a move, or a cycle of moves, did."""

    changed: int
    """How many sites changed. The energy fell if any did."""
    exact: bool
    """Whether the move was the best of its kind."""
    work: float


class Cuts:
    """Graph-cut moves on one model. Each changes `labels` in place, if that lowers the field's energy.

    `candidates` is an ascending array of the sites that may change. Several threads may make moves at once, on
    different labellings.
    """

    def __init__(self, model: Model, pool: WorkerPool) -> None:
        self.model = model
        self.pool = pool
        self.live_sites = np.flatnonzero(model.site_mask == 0)
        self._label_costs = np.array([] if model.label_costs is None else model.label_costs, float)
        self._max_edge_gains = np.empty(len(model.site_mask), np.float32)
        bound_edge_gains(model.field, model.site_mask, model.max_cost_range, self._max_edge_gains)
        self._idle_workspaces: list[tuple[MoveWorkspace, Network]] = []

    def expand(self, labels: Array, alpha: int, candidates: Array) -> Outcome:
        """Let sites take the label `alpha`."""
        return self._run(Move(EXPAND, int(alpha)), labels, candidates)

    def swap(self, labels: Array, alpha: int, beta: int) -> Outcome:
        """Let the sites labelled `alpha` or `beta` take either. The model must have no label costs."""
        candidates = np.flatnonzero((labels == alpha) | (labels == beta))
        return self._run(Move(SWAP, alpha, beta), labels, candidates)

    def fuse(self, labels: Array, proposal: Array) -> Outcome:
        """Let any site take its label in `proposal`."""
        candidates = np.flatnonzero(labels != proposal)
        return self._run(Move(FUSE), labels, candidates, proposal)

    def cycle(self, labels: Array, candidates: Array, order: Array) -> Outcome:
        """Expand each label of `order`. Several go at once, from the same labelling, and the results are fused."""
        in_parallel = len(candidates) > _MAX_SERIAL_SITES and len(order) > 2
        group_size = _PARALLEL_EXPANSIONS if in_parallel else 1
        changed = 0
        work = 0.0
        for part in np.array_split(candidates, len(candidates) // _MAX_SITES_PER_CUT + 1):
            # Only the main thread sees Ctrl-C, so it waits on long cuts itself, one at a time.
            pool = WorkerPool(1) if self._estimated_work(part) > LONG_WORK else self.pool
            for first in range(0, len(order), group_size):
                if self.pool.overdue():
                    return Outcome(changed, exact=False, work=work)
                start = labels.copy()
                alphas = order[first : first + group_size]
                for trial, expansion in pool.map(partial(self._expand_copy, start, part), alphas):
                    work += expansion.work + _WORK_PER_COPIED_LABEL * len(labels)
                    if expansion.changed:
                        np.copyto(trial, labels, where=trial == start)  # Propose only this expansion's changes.
                        fusion = self.fuse(labels, trial)
                        changed += fusion.changed
                        work += fusion.work
        return Outcome(changed, exact=False, work=work)

    def _expand_copy(self, labels: Array, candidates: Array, alpha: int) -> tuple[Array, Outcome]:
        trial = labels.copy()
        return trial, self.expand(trial, alpha, candidates)

    def _estimated_work(self, candidates: Array) -> float:
        return _ESTIMATED_WORK_PER_ARC * len(candidates) * self.model.degree

    def _take_workspace(self, candidates: Array) -> tuple[MoveWorkspace, Network]:
        """An idle workspace and network if they are large enough for a move, or else new ones."""
        n_label_nodes = len(self._label_costs)
        max_nodes = len(candidates) + n_label_nodes
        max_edges = count_arcs(self.model, candidates) // 2 + 1  # An edge is written before it is known to be needed.
        if n_label_nodes:
            max_edges += len(candidates)

        with suppress(IndexError):  # Testing for an empty list first would race with other threads.
            workspace, network = self._idle_workspaces.pop()
            if len(network.excess) >= max_nodes and len(network.ends) >= max_edges:
                return workspace, network

        check_room(self.model, _move_bytes(self.model, max_nodes, max_edges), "a graph cut on this model")
        max_nodes = min(_WORKSPACE_HEADROOM * max_nodes, len(self.live_sites) + n_label_nodes)
        max_edges = _WORKSPACE_HEADROOM * max_edges
        workspace = allocate_move_workspace(max_nodes, self._max_edge_gains, self._label_costs)
        return workspace, allocate_network(max_nodes, max_edges)

    def _run(self, move: Move, labels: Array, candidates: Array, proposal: Array | None = None) -> Outcome:
        if proposal is None:
            proposal = labels  # It is not read, but has the right type for the kernel.
        workspace, network = self._take_workspace(candidates)
        workspace.result.fill(0)
        arguments = (self.model.field, labels, workspace, network, move, proposal, candidates)
        finished = self.pool.run(make_move, *arguments, work=self._estimated_work(candidates), tasks=1)
        result = workspace.result.tolist()
        self._idle_workspaces.append((workspace, network))
        work = _WORK_PER_MOVE + _WORK_PER_CANDIDATE * len(candidates) + _WORK_PER_NODE_OR_EDGE * result[NETWORK_SIZE]
        return Outcome(changed=result[N_CHANGED], exact=bool(result[IS_EXACT]) and finished, work=work)
