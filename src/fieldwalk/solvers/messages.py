"""TRW-S and belief propagation on a pairwise model: the messages, and the labels and bound that they give.

`message_passes` has the method and its kernel, and `message_layout` says how the messages are stored.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import aligned_zeros, whole_quads
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.costs import LinearCost
from fieldwalk.models.effort import message_pass_effort
from fieldwalk.models.field import Lattice
from fieldwalk.models.footprint import check_room, degree_within_borders, max_degree
from fieldwalk.models.model import Model
from fieldwalk.models.scale import ordinary_cost
from fieldwalk.solvers.graph_layout import lay_out_graph
from fieldwalk.solvers.grid_layout import SLAB_ROWS, count_grid_lanes, lay_out_grid
from fieldwalk.solvers.label_sets import ALL_LABELS, empty_label_sets
from fieldwalk.solvers.message_layout import DUMMY_ROWS
from fieldwalk.solvers.message_passes import ROW_OVERRUN, TRWS_GAMMA, Job, batch_unary, lay_out_workspace, run_passes
from fieldwalk.solvers.rounding import SUM_ROUNDING

_MAX_MESSAGE = 4096  # In ordinary costs. Messages are capped there, so that penalties cannot swamp float32.
_MESSAGE_ROUNDINGS = 8  # The allowance for a min-sum message. A linear cost adds one for each label of its width.

# A task that copies unary costs should be worth a thread, yet return soon enough for Ctrl-C.
_MIN_VECTORS_PER_COPY = 2**12
_MAX_VECTORS_PER_COPY = 2**20

_MAX_QUICK_LINKS = 10_000  # A batch with no more takes milliseconds.

_FLOAT_BYTES = 4
# The memory of a layout, besides unary costs and messages
_GRID_BYTES_PER_LANE = 10  # Its site, its set of labels and a share of its links
_GRAPH_BYTES_PER_SITE = 20
_GRAPH_BYTES_PER_ARC = 24
_NUMBERING_BYTES_PER_ARC = 4  # Those of dead sites included
_MAX_SHARED_WORKSPACE_BYTES = 2**28  # A workspace holds all of a hub's messages, so fewer workers take such a model.


class Beliefs(NamedTuple):
    """What the messages say after a pass."""

    labels: Array
    bound: float
    """A lower bound on the field's energy, or −inf if the method is not TRW-S."""
    label_sets: Array


def _workspace_bytes(n_labels: int, max_links: int) -> int:
    return lay_out_workspace(n_labels, max_links).total_size * WIDTH * _FLOAT_BYTES


def message_bytes(model: Model) -> float:
    """The memory that `Messages` take: a row of labels for each site and edge, their layout, and one workspace."""
    unary_row = _FLOAT_BYTES * model.n_labels
    if n_lanes := count_grid_lanes(model):
        message_and_weight = unary_row + _FLOAT_BYTES
        return n_lanes * (_GRID_BYTES_PER_LANE + unary_row + message_and_weight * model.degree / 2)
    message_row = _FLOAT_BYTES * whole_quads(model.n_labels)
    per_site = (
        _GRAPH_BYTES_PER_SITE + unary_row + degree_within_borders(model) * (_GRAPH_BYTES_PER_ARC + message_row / 2)
    )
    live_bytes = np.count_nonzero(model.site_mask == 0) * per_site
    numbering_bytes = _NUMBERING_BYTES_PER_ARC * len(model.site_mask) * model.degree
    return live_bytes + numbering_bytes + _workspace_bytes(model.n_labels, max_degree(model))


def max_message(model: Model) -> float:
    """The value at which messages are capped, or `inf` if none can reach it."""
    cap = _MAX_MESSAGE * ordinary_cost(model)
    return cap if model.max_edge_range > cap else inf


def message_roundings(model: Model) -> int:
    """How many roundings the computation of a message can involve."""
    cost = model.field.cost
    return _MESSAGE_ROUNDINGS + (cost.radius if isinstance(cost, LinearCost) else 0)


def lower_bound(model: Model, shares: Array) -> float:
    """The bound on the field's energy, from the tasks' `shares` of it in one pass of TRW-S."""
    rounding = SUM_ROUNDING * (abs(shares).sum() + abs(model.floor))
    return float(model.floor + shares.sum() - rounding)


class Messages:
    """The messages of a model, which start at zero. The method is TRW-S unless a fixed `gamma` is given."""

    def __init__(self, model: Model, pool: WorkerPool, gamma: float = TRWS_GAMMA, slab_rows: int = SLAB_ROWS) -> None:
        self.model = model
        self.pool = pool
        self.gamma = gamma
        self.passes = 0
        check_room(model, message_bytes(model), "passing messages on this model")
        as_graph = not count_grid_lanes(model)
        layout = lay_out_graph(model, pool) if as_graph else lay_out_grid(model, pool, slab_rows)  # type: ignore[arg-type]
        self.layout = layout
        self.has_hub = layout.schedule.degree > _MAX_QUICK_LINKS
        """Whether a pass may be slow to stop, since it looks at the clock only between batches."""
        self._unary = self._batch_unary()

        self._max_message = max_message(model)

        max_parallel_tasks = int(np.diff(layout.schedule.phases).max())
        max_workspaces = max(_MAX_SHARED_WORKSPACE_BYTES // _workspace_bytes(model.n_labels, layout.schedule.degree), 1)
        self._n_workers = min(pool.threads, max_parallel_tasks, max_workspaces)
        self._offsets = lay_out_workspace(model.n_labels, max_links=layout.schedule.degree)
        self._workspaces = aligned_zeros((self._n_workers, self._offsets.total_size * WIDTH))

        n_sites = len(model.site_mask)
        degree = model.degree
        if as_graph and isinstance(model.field.edges, Lattice):  # Only the live sites and their edges are visited.
            n_sites = len(layout.sites)
            degree = max(2 * (len(layout.storage.messages) - DUMMY_ROWS) / n_sites, 1)
        self.effort = message_pass_effort(model.field, n_sites, degree, as_graph)
        """The work in one pass."""

    def _batch_unary(self) -> Array:
        """The unary costs in the form of `Job.unary`."""
        n_batches = len(self.layout.first_links) - 1
        n_labels = self.model.n_labels
        batched = aligned_zeros(len(self.layout.sites) * n_labels)
        even_share = n_batches // self.pool.threads + 1
        min_batches = max(_MIN_VECTORS_PER_COPY // n_labels, 1)
        max_batches = _MAX_VECTORS_PER_COPY // n_labels
        batches_per_task = max(min(even_share, max_batches), min_batches)

        def copy(batches: slice) -> None:
            workspace = aligned_zeros((n_labels + ROW_OVERRUN, WIDTH))
            batch_unary(self.model.field, self.layout, batches.start, batches.stop, batched, workspace)

        self.pool.map(copy, pieces(n_batches, batches_per_task))
        return batched

    def advance(self, passes: int, with_labels: bool = True, tolerance: float | None = None) -> Beliefs | None:
        """Make `passes` more passes, choosing labels in the last. None if time runs out first.

        With a `tolerance`, it also finds the labels whose beliefs are within that of a site's lowest, for each unit of
        the weight of the site's edges.
        """
        job = self.job(passes, with_labels, tolerance)
        finished = self.pool.run(
            run_passes, self.model.field, self.layout, job, work=self.effort * passes, tasks=self._n_workers
        )
        if not finished:
            return None
        self.passes += passes
        bound = lower_bound(self.model, job.task_bounds) if self.gamma == TRWS_GAMMA else -inf
        return Beliefs(job.labels, bound, job.label_sets)

    def job(self, passes: int, with_labels: bool = True, tolerance: float | None = None) -> Job:
        """The kernel's argument for the passes that `advance` would make."""
        site_mask = self.model.site_mask
        return Job(
            unary=self._unary,
            gamma=float(self.gamma),
            max_message=self._max_message,
            message_roundings=message_roundings(self.model),
            first_pass=self.passes,
            stop_pass=self.passes + passes,
            labels=site_mask.copy() if with_labels else site_mask[:0],
            label_sets=ALL_LABELS if tolerance is None else empty_label_sets(len(site_mask), self.model.n_labels),
            tolerance=float(tolerance or 0),
            task_bounds=np.zeros(len(self.layout.schedule.tasks) - 1),
            workspaces=self._workspaces,
            offsets=self._offsets,
        )
