"""TRW-S on a GPU. A lattice is visited by the tile, and any other model in the levels of `graph_layout`.

The messages stay on the device. Only the labels and the shares of the bound come back.
"""

from abc import ABC, abstractmethod
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.devices import Device, count_teams
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import buffer
from fieldwalk.compute.teams import TEAMS_PER_BLOCK, place_in_launch, sync_lanes
from fieldwalk.compute.workers import COUNTERS_LENGTH, WorkerPool
from fieldwalk.models.cells import cut_into_tiles
from fieldwalk.models.costs import TableCost
from fieldwalk.models.field import Field
from fieldwalk.models.grid import Grid, is_lattice
from fieldwalk.models.miniature import CELL_SIDE, Kind, kind_of, miniature
from fieldwalk.models.model import Model
from fieldwalk.solvers.label_sets import ALL_LABELS
from fieldwalk.solvers.message_layout import MessageLayout
from fieldwalk.solvers.message_passes import Job, run_task
from fieldwalk.solvers.messages import Beliefs, Messages, lower_bound, max_message, message_roundings
from fieldwalk.solvers.tile_passes import TileJob, pass_tiles, take_out_minima

TILE_SIDES = {1: 256, 2: 32, 3: 8}
"""By the number of axes. Smaller tiles keep more blocks busy, and larger ones carry messages further in a pass."""

_MAX_ELEMENTS = 2**31 - 1  # Lanes hold an index in int32.
_FLOAT_BYTES = 4
_JOB = "passing messages on this model"


class DeviceMessages(ABC):
    """The part of `Messages` that TRW-S on its own needs."""

    has_hub = True
    """As in `Messages`: a pass may be slow to stop, since a launch cannot be."""
    _labels: Any
    _bounds: Any

    def __init__(self, model: Model, pool: WorkerPool, device: Device) -> None:
        self.model = model
        self.pool = pool
        self.device = device
        self.passes = 0

    @abstractmethod
    def _launch_pass(self, forward: bool, with_labels: bool) -> None:
        """Start one pass. `with_labels`, it fills `_labels` and `_bounds`."""

    def advance(self, passes: int, tolerance: float | None = None) -> Beliefs | None:
        """Make `passes` more passes, choosing labels in the last. None if time runs out first.

        The label sets hold every label, whatever the `tolerance`.
        """
        for number in range(passes):
            if self.pool.overdue():
                return None
            self._launch_pass(forward=self.passes % 2 == 0, with_labels=number == passes - 1)
            self.device.wait()
            self.passes += 1
        bound = lower_bound(self.model, self.device.download(self._bounds))
        return Beliefs(self.device.download(self._labels), bound, ALL_LABELS)


class TileMessages(DeviceMessages):
    def __init__(self, model: Grid, pool: WorkerPool, device: Device, tile_side: int) -> None:
        super().__init__(model, pool, device)
        field = model.field._replace(exact=model.field.exact[:0])
        largest = max(field.unary.size, field.cost.rows.size if isinstance(field.cost, TableCost) else 0)
        if largest > _MAX_ELEMENTS:
            raise ValueError(f"on a GPU a grid may have {_MAX_ELEMENTS:,} unary or pairwise costs, not {largest:,}")
        tiles, colour_starts = cut_into_tiles(model, tile_side)
        self._colours = list(pairwise(colour_starts.tolist()))

        n_chunks = ceil(model.n_labels / WIDTH)
        workspace_size = 2 * n_chunks * WIDTH
        n_messages = len(field.edges.steps) * field.unary.size
        self._n_teams = count_teams(int(np.diff(colour_starts).max()) * TEAMS_PER_BLOCK, workspace_size * _FLOAT_BYTES)
        bounds = np.zeros((len(tiles.sites), TEAMS_PER_BLOCK))
        inputs = (field, tiles._replace(sites=tiles.sites.view(np.float32)), model.site_mask, bounds)
        device.check_room(inputs, (n_messages + self._n_teams * workspace_size) * _FLOAT_BYTES, _JOB)

        field, tiles, self._labels, self._bounds = map(device.upload, inputs)
        device.bind(take_out_minima, field.unary)(len(model.site_mask))
        job = TileJob(
            messages=device.zeros((n_messages,), np.float32),
            group_bits=(min(model.n_labels, WIDTH) - 1).bit_length(),
            n_chunks=n_chunks,
            max_message=float(max_message(model)),
            message_roundings=int(message_roundings(model)),
            labels=self._labels,
            bounds=self._bounds,
            workspaces=device.zeros((self._n_teams, workspace_size), np.float32),
        )
        self._pass_tiles = device.bind(pass_tiles, field, tiles, job)

    def _launch_pass(self, forward: bool, with_labels: bool) -> None:
        for first, stop in self._colours if forward else reversed(self._colours):
            n_teams = min((stop - first) * TEAMS_PER_BLOCK, self._n_teams)
            self._pass_tiles(n_teams * WIDTH, first, stop, forward, with_labels)


@kernel
def _pass_batches(
    task_counters: Array,
    field: Field,
    layout: MessageLayout,
    job: Job,
    first: int,
    stop: int,
    in_order: bool,
    forward: bool,
    with_labels: bool,
) -> None:
    """A phase of a pass, in a layout whose tasks are single batches. One team takes all if they go `in_order`."""
    team, n_teams = place_in_launch(WIDTH)
    if in_order and team > 0:
        return
    workspace = buffer(job.workspaces[team], 0)
    for i in range(team, stop - first, 1 if in_order else n_teams):
        batch = first + i if forward else stop - 1 - i
        run_task(task_counters, field, layout, job, batch, forward, with_labels, workspace)
        sync_lanes()  # The next batch may find this one's messages in other lanes.


class GraphMessages(DeviceMessages):
    def __init__(self, model: Model, pool: WorkerPool, device: Device) -> None:
        super().__init__(model, pool, device)
        host = Messages(model, pool)
        schedule = host.layout.schedule
        phase_starts = schedule.tasks[schedule.phases]
        # A phase of several tasks is one level. A phase of one task is several small levels.
        in_order = np.diff(schedule.phases) == 1
        self._phases = list(zip(phase_starts[:-1].tolist(), phase_starts[1:].tolist(), in_order.tolist()))
        n_batches = int(phase_starts[-1])

        storage = host.layout.storage
        if storage.link_starts is None:  # So that every graph runs the code that has been checked
            storage = storage._replace(link_starts=np.arange(storage.n_links + 1) * WIDTH)
        layout = host.layout._replace(storage=storage, schedule=schedule._replace(tasks=np.arange(n_batches + 1)))
        job = host.job(passes=1)._replace(task_bounds=np.zeros(n_batches))
        workspace_size = job.offsets.total_size * WIDTH
        widest_level = int(np.diff(phase_starts).max(initial=1, where=~in_order))
        self._n_teams = count_teams(widest_level, workspace_size * _FLOAT_BYTES)
        inputs = (
            model.field._replace(exact=model.field.exact[:0]),
            layout,
            job._replace(workspaces=job.workspaces[:0]),
        )
        device.check_room(inputs, self._n_teams * workspace_size * _FLOAT_BYTES, _JOB)

        field, layout, job = map(device.upload, inputs)
        job = job._replace(workspaces=device.zeros((self._n_teams, workspace_size), np.float32))
        self._labels = job.labels
        self._bounds = job.task_bounds
        never_stopped = device.zeros((COUNTERS_LENGTH,), np.int64)
        self._pass_batches = device.bind(_pass_batches, never_stopped, field, layout, job)

    def _launch_pass(self, forward: bool, with_labels: bool) -> None:
        for first, stop, in_order in self._phases if forward else reversed(self._phases):
            n_teams = 1 if in_order else min(stop - first, self._n_teams)
            self._pass_batches(n_teams * WIDTH, first, stop, in_order, forward, with_labels)


def lay_out(model: Model, pool: WorkerPool, device: Device, tile_side: int | None = None) -> DeviceMessages:
    """`device_messages`, without the check."""
    if is_lattice(model):
        return TileMessages(model, pool, device, tile_side or TILE_SIDES[len(model.axes)])
    return GraphMessages(model, pool, device)


def _trial(kind: Kind, device: Device) -> dict[str, Array]:
    """What the first passes on a miniature give."""
    messages = lay_out(miniature(kind), WorkerPool(1), device, CELL_SIDE)
    beliefs: list[Any] = [messages.advance(1), messages.advance(2)]
    return {"labels": np.array([one.labels for one in beliefs]), "bounds": np.array([one.bound for one in beliefs])}


def device_messages(model: Model, pool: WorkerPool, device: Device) -> DeviceMessages:
    """The messages of a pairwise model, all zero, on a device that has been checked on its kind of model."""
    messages = lay_out(model, pool, device)
    kind = kind_of(model)
    device.check_once(kind, partial(_trial, kind))
    return messages
