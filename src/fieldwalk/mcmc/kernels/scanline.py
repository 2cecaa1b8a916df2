"""Kim and Lee's four samplers, which are one kernel: it resamples a model's chains of sites, block by block.

`move` says how the four differ, `forward_backward` resamples one block, and this module shares a sweep's blocks among
the workers.

W. Kim and K. M. Lee, "Scanline sampler without detailed balance: an efficient MCMC for MRF optimization", CVPR, 2014.
"""

from itertools import pairwise
from math import log
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import aligned_zeros, buffer
from fieldwalk.compute.random import scramble, seed_streams
from fieldwalk.compute.workers import WorkerPool, await_tasks, first_task, next_task, stopped
from fieldwalk.mcmc.contract import MIN_BETA, State, record
from fieldwalk.mcmc.kernels.forward_backward import Block, Context, filter_forward, sample_backward
from fieldwalk.mcmc.kernels.move import Move
from fieldwalk.mcmc.kernels.scratch import scratch_layout
from fieldwalk.mcmc.kernels.semirings import MAX_SUM_PRODUCT_BITS, LogSumExp, MinSum, Semiring, SumProduct
from fieldwalk.models.chains import Chains, Schedule
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, edge_energy
from fieldwalk.models.model import Model

MOVES = {
    "gibbs": Move(max_block=1, max_shift=0.0),
    "suwa-todo": Move(max_block=1),
    "scanline-gibbs": Move(max_shift=0.0),
    "scanline": Move(),
}

_MAX_BETA = 1e36  # Finite in float32, even at T = 0.
_SITES_PER_ENERGY_TASK = 2**14  # Smaller tasks share out more evenly, but meet at the task counters more often.


class _Workspace(NamedTuple):
    scratch: Array
    """A row for each worker, laid out as `ScratchLayout` says."""
    scratch_words: Array
    """`scratch` viewed as uint64, for seeding the random streams."""
    task_energies: Array
    """The part of the energy that each task of a sweep found."""


@inline
def _evens_then_odds(turn: int, n_tasks: int) -> int:
    """The task to take at a turn. Neighbouring columns share cache lines, so their tasks should not run together."""
    n_evens = (n_tasks + 1) // 2
    return 2 * turn if turn < n_evens else 2 * (turn - n_evens) + 1


@kernel
def _sweeps(
    task_counters: Array,
    worker: int,
    field: Field,
    chains: Chains,
    schedule: Schedule,
    semiring: Semiring,
    context: Context,
    workspace: _Workspace,
) -> None:
    """Do this worker's share of one sweep for each of the semiring's betas.

    Tasks are numbered through the whole call. `task` is the one that this worker holds, and it may start once the
    `phase_start` tasks of earlier phases are done. Random streams belong to batches, and energies are summed in the
    order of the tasks, so the result does not depend on the number of workers.
    """
    recorder = context.recorder
    max_block = context.move.max_block
    scratch = buffer(workspace.scratch[worker], 0)
    n_sites = len(recorder.labels)
    n_energy_tasks = (n_sites + _SITES_PER_ENERGY_TASK - 1) // _SITES_PER_ENERGY_TASK
    task = first_task(task_counters)
    phase_start = 0
    for sweep in range(len(semiring.betas)):
        beta = semiring.betas[sweep]
        round_number = (recorder.first_sweep + sweep) % (len(schedule.rounds) - 1)
        key = scramble(recorder.key, recorder.first_sweep + sweep)
        sweep_start = phase_start

        # The schedule's phases resample the sites, and find their unary energy on the way.
        for phase in range(schedule.rounds[round_number], schedule.rounds[round_number + 1]):
            n_tasks = schedule.phases[phase + 1] - schedule.phases[phase]
            while task < phase_start + n_tasks:
                scheduled = schedule.phases[phase] + _evens_then_odds(task - phase_start, n_tasks)
                task_energy = 0.0
                for batch in range(schedule.tasks[scheduled], schedule.tasks[scheduled + 1]):
                    if not await_tasks(task_counters, phase_start):
                        return
                    seed_streams(workspace.scratch_words[worker], scramble(key, batch))
                    length = schedule.lengths[batch]
                    energy = 0.0
                    for first in range(0, length, max_block):
                        block = Block(batch, first, min(first + max_block, length) - 1, length)
                        filter_forward(field, chains, semiring, context, block, beta, scratch)
                        energy = sample_backward(field, chains, semiring, context, block, beta, scratch, energy)
                    task_energy += energy
                await_tasks(task_counters, phase_start)  # A task with no batches has not waited yet.
                workspace.task_energies[task - sweep_start] = task_energy
                task = next_task(task_counters)
            phase_start += n_tasks

        # One more phase finds the edges' energy.
        while task < phase_start + n_energy_tasks and await_tasks(task_counters, phase_start):
            start = (task - phase_start) * _SITES_PER_ENERGY_TASK
            stop = min(start + _SITES_PER_ENERGY_TASK, n_sites)
            task_energy = edge_energy(field.edges, field.cost, recorder.labels, start, stop, FORBIDDEN)
            workspace.task_energies[task - sweep_start] = task_energy
            task = next_task(task_counters)
        phase_start += n_energy_tasks

        # The last phase is a single task, which records the sweep.
        if task == phase_start and await_tasks(task_counters, phase_start):
            energy = 0.0
            for earlier in range(phase_start - sweep_start):
                energy += workspace.task_energies[earlier]
            record(recorder, sweep, energy)
            task = next_task(task_counters)
        phase_start += 1
        if stopped(task_counters):
            return
    await_tasks(task_counters, phase_start)


def choose_semirings(model: Model, move: Move, temperatures: Array) -> list[Semiring]:
    """The fastest exact semiring for each run of consecutive temperatures that can share one."""
    with np.errstate(divide="ignore", over="ignore"):
        betas = np.clip(1 / (log(2) * temperatures), MIN_BETA, _MAX_BETA)
        edge_bits = betas * model.max_edge_range
    # A block of one site passes no messages, so an underflow has nothing later to spoil.
    needs_logarithms = (edge_bits > MAX_SUM_PRODUCT_BITS) & (move.max_block > 1)
    classes = (MinSum, LogSumExp, SumProduct)
    choices = np.where(needs_logarithms, classes.index(LogSumExp), classes.index(SumProduct))
    choices[temperatures == 0] = classes.index(MinSum)
    changes = np.flatnonzero(choices[1:] != choices[:-1]) + 1
    return [
        classes[choices[start]](betas[start:stop].astype(np.float32))
        for start, stop in pairwise([0, *changes, len(betas)])
    ]


class Scanline:
    """The `Kernel` that makes `move` on the chains of `model`."""

    def __init__(self, model: Model, move: Move) -> None:
        self.model = model
        self.move = move
        self.effort = model.effort
        self.chains, self.schedule = model.chains()
        self._max_workers = int(np.diff(self.schedule.phases).max(initial=1))
        longest_chain = int(self.schedule.lengths.max(initial=1))
        self._layout = scratch_layout(
            n_labels=model.n_labels, degree=self.schedule.degree, block_length=min(move.max_block, longest_chain)
        )
        self._free_scratch: list[Array] = []

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        n_workers = min(pool.threads, self._max_workers)
        scratch = self._take_scratch(n_workers)
        max_tasks = len(self.schedule.tasks) + len(state.labels) // _SITES_PER_ENERGY_TASK + 1
        workspace = _Workspace(scratch, scratch.view(np.uint64), np.zeros(max_tasks))
        energies = np.empty(len(temperatures))
        finished = 0
        for semiring in choose_semirings(self.model, self.move, temperatures):
            n_sweeps = len(semiring.betas)
            stop = finished + n_sweeps
            recorder = state.recorder(energies[finished:stop])
            context = Context(self.move, self._layout, recorder)
            arguments = (self.model.field, self.chains, self.schedule, semiring, context, workspace)
            pool.run(_sweeps, *arguments, work=self.effort * n_sweeps, tasks=n_workers)
            newly_finished = recorder.finished_sweeps()
            state.sweeps += newly_finished
            finished += newly_finished
            if finished < stop:
                break
        self._free_scratch.append(scratch)
        return energies[:finished]

    def _take_scratch(self, n_workers: int) -> Array:
        """Scratch space for one call. Several chains may be advancing at once, and `list.pop` is atomic."""
        while True:
            try:
                scratch = self._free_scratch.pop()
            except IndexError:
                return aligned_zeros((n_workers, self._layout.size * WIDTH))
            if len(scratch) >= n_workers:
                return scratch
