"""The contract between Markov kernels and what drives them: annealing, tempering and `sample`.

A `Kernel` holds what was prepared for one model, and a `State` holds one chain, so a kernel can advance several
chains at once. To add a sampler, subclass `LaunchedKernel`, call `record` after each sweep of its compiled loop,
and list it in `fieldwalk.inference.methods`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline
from fieldwalk.compute.workers import WorkerPool

MIN_BETA = 1e-36
"""The floor on 1 / T. It keeps 1 / T times an infinite cost from being NaN, and is a normal float32."""

_MIN_SHARED_EFFORT = 5e5  # With less, threads would spend longer waiting for the interpreter than they save.


class Recorder(NamedTuple):
    """A `State` as compiled code sees it during one call. The arrays are the state's own, and change in place."""

    labels: Array
    tally: Array
    best: Array
    lowest: Array
    draws: Array
    draw_interval: int
    draw_origin: int
    key: np.uint64
    first_sweep: int
    """How many sweeps the chain had made before the call."""
    energies: Array
    """The energy after each sweep of the call. It is NaN until that sweep is finished."""

    def finished_sweeps(self) -> int:
        """How many of the call's sweeps have been recorded."""
        return int(np.count_nonzero(~np.isnan(self.energies)))


@dataclass
class State:
    """One Markov chain. Labellings and energies are the field's, not the model's."""

    labels: Array
    key: np.uint64
    """With `sweeps`, this fixes all of the chain's random numbers."""
    sweeps: int = 0
    best: Array = field(default_factory=lambda: np.zeros(0, np.int16))
    """If it is not empty, it receives the labelling after any sweep that lowers `lowest`."""
    lowest: Array = field(default_factory=lambda: np.full(1, np.inf))
    """The lowest energy so far, in an array so that compiled code can change it."""
    tally: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """If it is not empty, each sweep adds an estimate of each site's marginal. Its rows are whole quads."""
    draws: Array = field(default_factory=lambda: np.zeros((0, 0), np.int16))
    """Row i receives the labelling when `sweeps` reaches `draw_origin + (i + 1) · draw_interval`."""
    draw_interval: int = 1
    draw_origin: int = 0
    kernel_state: Any = None
    """Whatever else the kernel keeps for this chain, such as tempering's replicas."""

    def recorder(self, energies: Array) -> Recorder:
        """The recorder for the next `len(energies)` sweeps."""
        energies.fill(np.nan)
        return Recorder(
            labels=self.labels,
            tally=self.tally,
            best=self.best,
            lowest=self.lowest,
            draws=self.draws,
            draw_interval=self.draw_interval,
            draw_origin=self.draw_origin,
            key=self.key,
            first_sweep=self.sweeps,
            energies=energies,
        )


@inline
def record(recorder: Recorder, sweep: int, energy: float) -> None:
    """Report the energy after a call's sweep number `sweep`, and copy the labelling if it is the best or a draw."""
    recorder.energies[sweep] = energy
    if energy < recorder.lowest[0]:
        recorder.lowest[0] = energy
        for site in range(len(recorder.best)):
            recorder.best[site] = recorder.labels[site]

    since_origin = recorder.first_sweep + sweep + 1 - recorder.draw_origin
    row = since_origin // recorder.draw_interval - 1
    if since_origin % recorder.draw_interval == 0 and 0 <= row < len(recorder.draws):
        for site in range(len(recorder.labels)):
            recorder.draws[row, site] = recorder.labels[site]


class Kernel(Protocol):
    """A sampler that has been prepared for one model."""

    effort: float
    """The work in one sweep, in the units of `Model.effort`."""

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        """Make one sweep at each temperature, and return the energy after each.

        If the pool's time runs out, fewer energies come back, and a further sweep may be half done.
        """


class LaunchedKernel(ABC):
    """The base of a `Kernel` that is one compiled loop over sweeps."""

    effort: float

    @abstractmethod
    def launch(self, state: State, recorder: Recorder, betas: Array, pool: WorkerPool) -> None:
        """Make a sweep at each of `betas`, the reciprocals of the temperatures, and `record` it."""

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            betas = np.maximum(1 / temperatures, MIN_BETA)
        recorder = state.recorder(np.empty(len(temperatures)))
        self.launch(state, recorder, betas, pool)
        finished = recorder.finished_sweeps()
        state.sweeps += finished
        return recorder.energies[:finished]


class Alternating:
    """The `Kernel` whose sweeps come from `kernels` in turn, `sweeps_each` at a time."""

    def __init__(self, kernels: Sequence[Kernel], sweeps_each: int) -> None:
        self.kernels = kernels
        self.sweeps_each = sweeps_each
        self.effort = sum(kernel.effort for kernel in kernels) / len(kernels)

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        def take_turn(part: Array) -> Array:
            turn = state.sweeps // self.sweeps_each
            return self.kernels[turn % len(self.kernels)].advance(state, part, pool)

        return advance_by_periods(state, temperatures, self.sweeps_each, take_turn)


def advance_each(kernel: Kernel, states: Sequence[State], temperatures: Array, pool: WorkerPool) -> list[Array]:
    """Advance each chain through its row of `temperatures`, with the threads shared out among the chains."""
    threads_each = max(pool.threads // max(len(states), 1), 1)
    is_shared = kernel.effort * temperatures.size > _MIN_SHARED_EFFORT and threads_each < pool.threads
    if not is_shared:
        return [kernel.advance(state, row, pool) for state, row in zip(states, temperatures)]
    own_pool = WorkerPool(threads_each, pool.overdue)
    return pool.map(lambda chain: kernel.advance(states[chain], temperatures[chain], own_pool), range(len(states)))


def split_at_multiples(temperatures: Array, first_sweep: int, period: int) -> list[Array]:
    """`temperatures`, split wherever a count of sweeps that starts at `first_sweep` reaches a multiple of `period`.

    What a kernel does periodically then does not depend on how its sweeps are divided among calls.
    """
    first_length = period - first_sweep % period
    return np.split(temperatures, range(first_length, len(temperatures), period))


def advance_by_periods(state: State, temperatures: Array, period: int, advance: Callable[[Array], Array]) -> Array:
    """Call `advance` on each part of `temperatures`, until one is cut short, and return all the energies."""
    energies = []
    for part in split_at_multiples(temperatures, state.sweeps, period):
        energies.append(advance(part))
        if len(energies[-1]) < len(part):
            break
    return np.concatenate(energies)


def advance_with_move(
    base: Kernel, move: Callable[[State, float], None], period: int, state: State, temperatures: Array, pool: WorkerPool
) -> Array:
    """Make the sweeps of `base`, and before each `period` of them call `move(state, temperature)`."""

    def move_and_sweep(part: Array) -> Array:
        if len(part) and state.sweeps % period == 0:
            move(state, part[0])
        return base.advance(state, part, pool)

    return advance_by_periods(state, temperatures, period, move_and_sweep)
