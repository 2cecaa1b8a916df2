"""The samplers of `scanline` on a GPU: the same blocks' arithmetic, under a schedule with far more blocks at once.

A phase is a launch, in which each team resamples its share of the batches. A grid's lines are cut into short blocks,
and a graph keeps its paths. A chain's state is the host's, and is on the device for the sweeps of one `advance`.
"""

import threading
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.devices import Device, count_teams
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import buffer, whole_quads
from fieldwalk.compute.random import scramble, seed_streams
from fieldwalk.compute.teams import place_in_launch, sync_lanes
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import Recorder, State, record
from fieldwalk.mcmc.kernels.forward_backward import Block, Context, filter_forward, sample_backward
from fieldwalk.mcmc.kernels.move import Move
from fieldwalk.mcmc.kernels.scanline import choose_semirings
from fieldwalk.mcmc.kernels.scratch import scratch_layout
from fieldwalk.mcmc.kernels.semirings import Semiring
from fieldwalk.models.cells import line_blocks
from fieldwalk.models.chains import Chains
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, edge_energy
from fieldwalk.models.grid import is_lattice
from fieldwalk.models.miniature import CELL_SIDE, Kind, kind_of, miniature
from fieldwalk.models.model import Model

BLOCK_LENGTH = 32
"""Shorter blocks keep more threads busy, and longer ones mix better."""

# The effort of a sweep, beside one thread of the CPU. These are allowances, which set the lengths of rounds.
_SPEED_UP = 32
_LAUNCH_EFFORT = 1e5

_SITES_PER_PIECE = 4  # Of the edges' energy. Neighbouring threads take neighbouring pieces, to share cache lines.
_MAX_ENERGY_THREADS = 2**15
_CHECKED_SWEEPS = 2  # One of each round


class _Workspace(NamedTuple):
    scratch: Array
    """A row for each team, laid out as `ScratchLayout` says."""
    scratch_words: Array
    """`scratch` viewed as uint64, for seeding the random streams."""
    batch_energies: Array
    """The unary energy of each batch, when it was last resampled."""


@kernel
def _resample(
    field: Field,
    chains: Chains,
    lengths: Array,
    semiring: Semiring,
    context: Context,
    workspace: _Workspace,
    sweep: int,
    first_batch: int,
    stop_batch: int,
) -> None:
    """One phase of the sweep that has this number among the semiring's."""
    team, n_teams = place_in_launch(WIDTH)
    scratch = buffer(workspace.scratch[team], 0)
    beta = semiring.betas[sweep]
    key = scramble(context.recorder.key, context.recorder.first_sweep + sweep)
    max_block = context.move.max_block
    for batch in range(first_batch + team, stop_batch, n_teams):
        sync_lanes()  # Every lane writes all sixteen streams' seeds.
        seed_streams(workspace.scratch_words[team], scramble(key, batch))
        sync_lanes()
        length = lengths[batch]
        energy = 0.0
        for first in range(0, length, max_block):
            block = Block(batch, first, min(first + max_block, length) - 1, length)
            filter_forward(field, chains, semiring, context, block, beta, scratch)
            energy = sample_backward(field, chains, semiring, context, block, beta, scratch, energy)
        workspace.batch_energies[batch] = energy


@kernel
def _share_edge_energy(field: Field, labels: Array, shares: Array) -> None:
    thread, n_threads = place_in_launch(1)
    for share in range(thread, len(shares), n_threads):
        total = 0.0
        for start in range(share * _SITES_PER_PIECE, len(labels), len(shares) * _SITES_PER_PIECE):
            stop = min(start + _SITES_PER_PIECE, len(labels))
            total += edge_energy(field.edges, field.cost, labels, start, stop, FORBIDDEN)
        shares[share] = total


@kernel
def _record(recorder: Recorder, sweep: int, energy: float) -> None:
    record(recorder, sweep, energy)


def _may_keep_labels(state: State, energy: float) -> bool:
    """Whether `record` may copy the labels of the sweep that has just ended."""
    is_best = len(state.best) > 0 and energy < state.lowest[0]
    return is_best or (len(state.draws) > 0 and (state.sweeps - state.draw_origin) % state.draw_interval == 0)


class DeviceScanline:
    """The `Kernel` that makes `move` on a device. `block_length` caps the move's own.

    Devices differ widely in speed, so `effort` may be far too low. Hence sweeps stop once the run is `overdue`, even
    for a caller that expects them to be too short to need watching.
    """

    def __init__(
        self,
        model: Model,
        move: Move,
        device: Device,
        block_length: int = BLOCK_LENGTH,
        overdue: Callable[[], bool] = lambda: False,
    ) -> None:
        self._overdue = overdue
        self.model = model
        self.move = move._replace(max_block=min(move.max_block, block_length))
        self.device = device
        self.effort = model.effort / _SPEED_UP + _LAUNCH_EFFORT
        chains, schedule = line_blocks(model, block_length) if is_lattice(model) else model.chains()
        phase_starts = schedule.tasks[schedule.phases].tolist()
        self._rounds = [phase_starts[first : stop + 1] for first, stop in pairwise(schedule.rounds)]
        """The first batch of each phase of each round, and the round's end."""
        self._layout = scratch_layout(model.n_labels, schedule.degree, self.move.max_block)

        n_sites = len(model.site_mask)
        team_bytes = self._layout.size * WIDTH * np.float32().nbytes
        self._n_teams = count_teams(int(np.diff(phase_starts).max(initial=1)), team_bytes)
        self._n_shares = min(n_sites // _SITES_PER_PIECE + 1, _MAX_ENERGY_THREADS)
        inputs = (model.field._replace(exact=model.field.exact[:0]), chains, schedule.lengths)
        chain_bytes = model.site_mask.nbytes + n_sites * whole_quads(model.n_labels) * np.float32().nbytes
        device.check_room(inputs, chain_bytes + self._n_teams * team_bytes, "sampling this model")

        self._field, self._chains, self._lengths = map(device.upload, inputs)
        scratch = device.zeros((self._n_teams, self._layout.size * WIDTH), np.float32)
        self._workspace = _Workspace(scratch, scratch.view(np.uint64), device.zeros(schedule.lengths.shape, float))
        self._edge_energies = device.zeros((self._n_shares,), float)
        self._in_use = threading.Lock()  # Chains share the workspace, so they take turns.

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        kind = kind_of(self.model)
        energies = [np.zeros(0)]
        for semiring in choose_semirings(self.model, self.move, temperatures):
            case: Any = (kind, self.move, type(semiring))
            self.device.check_once(case, partial(_trial, *case))
            with self._in_use:
                energies.append(self.sweep(state, semiring, pool))
            if len(energies[-1]) < len(semiring.betas):
                break
        return np.concatenate(energies)

    def sweep(self, state: State, semiring: Semiring, pool: WorkerPool) -> Array:
        """Make a sweep for each of the semiring's betas, until time runs out, and return their energies."""
        device = self.device
        recorder = state.recorder(np.empty(len(semiring.betas)))
        # The kernel only writes the labels and adds to the tally. The host records the rest.
        on_device = device.upload(State(state.labels, state.key, state.sweeps).recorder(np.zeros(0)))
        on_device = on_device._replace(tally=device.zeros(state.tally.shape, np.float32))
        context = Context(self.move, self._layout, on_device)
        arguments = (self._field, self._chains, self._lengths, device.upload(semiring), context, self._workspace)
        resample = device.bind(_resample, *arguments)
        share_edge_energy = device.bind(_share_edge_energy, self._field, on_device.labels, self._edge_energies)

        for sweep in range(len(semiring.betas)):
            if sweep > 0 and (pool.overdue() or self._overdue()):
                break
            phase_starts = self._rounds[state.sweeps % len(self._rounds)]
            for first, stop in pairwise(phase_starts):
                resample(min(stop - first, self._n_teams) * WIDTH, sweep, first, stop)
            share_edge_energy(self._n_shares)
            unary_energies = device.download(self._workspace.batch_energies)[phase_starts[0] : phase_starts[-1]]
            energy = float(unary_energies.sum() + device.download(self._edge_energies).sum())
            state.sweeps += 1
            if _may_keep_labels(state, energy):
                np.copyto(state.labels, device.download(on_device.labels))
            _record(recorder, sweep, energy)

        np.copyto(state.labels, device.download(on_device.labels))
        state.tally += device.download(on_device.tally)
        return recorder.energies[: recorder.finished_sweeps()]


def _trial(kind: Kind, move: Move, semiring_class: Any, device: Device) -> dict[str, Array]:
    """What a few sweeps of a miniature give."""
    model = miniature(kind)
    tally = np.zeros((len(model.site_mask), whole_quads(model.n_labels)), np.float32)
    state = State(model.site_mask.copy(), key=np.uint64(1), tally=tally)
    semiring = semiring_class(np.ones(_CHECKED_SWEEPS, np.float32))
    energies = DeviceScanline(model, move, device, CELL_SIDE).sweep(state, semiring, WorkerPool(1))
    return {"labels": state.labels, "energies": energies, "marginals": tally[model.site_mask == 0, : model.n_labels]}
