"""The kernel that adds mode jumps to another kernel's sweeps, and counts how the chains cross between the modes.

The counts say which jumps are worth their cost, and how well each mode's weight is known.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import Kernel, State, advance_with_move
from fieldwalk.mcmc.kernels.jump_layout import JumpLayout
from fieldwalk.mcmc.kernels.mode_jumps import entry_effort, jump
from fieldwalk.mcmc.patches import NEITHER, side_of
from fieldwalk.models.model import Model

# A round is a look at every patch, and some rounds add the jumps. Both are spaced so that sweeps keep most of the work.
_EFFORT_PER_LOOK = 6e4  # In the units of `Model.effort`. It returns to Python.
_SWEEP_EFFORT_PER_LOOK_EFFORT = 10
_SWEEP_EFFORT_PER_JUMP_EFFORT = 6
_MAX_SWEEPS_PER_LOOK = 64

_MIN_SHARE = 0.02  # A side 1 that has had less of the time is not worth a jump, once that share is well known.

# What is counted for each patch and side
_N_COUNTS = 2
_VISITS, _EXITS = range(_N_COUNTS)
# The two steps of a round, which are counted apart
_N_STEPS = 2
_SWEEPS, _JUMPS = range(_N_STEPS)


@kernel
def _look(layout: JumpLayout, labels: Array, sides: Array, counts: Array) -> None:
    """Update `sides`. For each patch's earlier side, count a visit, and an exit if the side has changed."""
    for patch in range(len(sides)):
        earlier = sides[patch]
        sides[patch] = side_of(layout.patches, layout.patches.starts[patch], layout.core_stops[patch], labels)
        if earlier != NEITHER:
            counts[_VISITS, patch, earlier] += 1
            counts[_EXITS, patch, earlier] += sides[patch] != earlier


class _History(NamedTuple):
    """What one chain has done."""

    sides: Array
    counts: Array
    n_rounds: Array


class ModeWatch:
    """The `Kernel` that makes the sweeps of `base`, and between them watches the patches and may try their jumps.

    The jumps of the patches at which `is_kept` is True are never retired.
    """

    def __init__(
        self, model: Model, base: Kernel, layout: JumpLayout, with_jumps: bool, is_kept: Array | bool = False
    ) -> None:
        self._is_kept = is_kept
        self.model = model
        self.base = base
        self.layout = layout
        self._histories: dict[int, _History] = {}
        self._look_effort = _EFFORT_PER_LOOK + len(layout.swaps)
        interval = ceil(_SWEEP_EFFORT_PER_LOOK_EFFORT * self._look_effort / base.effort)
        self._interval = min(interval, _MAX_SWEEPS_PER_LOOK)
        self._activate(np.full(layout.patches.n_patches, with_jumps))

    def inherit(self, earlier: "ModeWatch") -> None:
        """Take over the counts of a watch on the first of these patches."""
        n_new = self.layout.patches.n_patches - earlier.layout.patches.n_patches
        for key, (sides, counts, n_rounds) in earlier._histories.items():
            sides = np.pad(sides, (0, n_new), constant_values=NEITHER)
            self._histories[key] = _History(sides, np.pad(counts, [(0, 0), (0, 0), (0, n_new), (0, 0)]), n_rounds)

    def _activate(self, active: Array) -> None:
        """Try these patches' jumps from now on."""
        self._active = active
        jump_effort = self.layout.patches.sizes[active].sum() * entry_effort(self.model)
        looks_per_jump = ceil(_SWEEP_EFFORT_PER_JUMP_EFFORT * jump_effort / (self._interval * self.base.effort))
        self._jump_interval = self._interval * max(looks_per_jump, 1)
        self.effort = self.base.effort + self._look_effort / self._interval + jump_effort / self._jump_interval

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        return advance_with_move(self.base, self._round, self._interval, state, temperatures, pool)

    def _round(self, state: State, temperature: float) -> None:
        sides, counts, n_rounds = self._history(state)
        n_rounds += 1
        _look(self.layout, state.labels, sides, counts[_SWEEPS])
        if state.sweeps % self._jump_interval == 0 and self._active.any():
            key = np.random.SeedSequence([int(state.key), state.sweeps]).generate_state(1, np.uint64)[0]
            jump(self.model, self.layout, self._active, state.labels, temperature, key)
            _look(self.layout, state.labels, sides, counts[_JUMPS])

    def _history(self, state: State) -> _History:
        if int(state.key) not in self._histories:
            n_patches = self.layout.patches.n_patches
            self._histories[int(state.key)] = _History(
                sides=np.full(n_patches, NEITHER, np.int8),
                counts=np.zeros((_N_STEPS, _N_COUNTS, n_patches, 2), np.int64),
                n_rounds=np.zeros(1, np.int64),
            )
        return self._histories[int(state.key)]

    def retire_idle_jumps(self, states: list[State]) -> None:
        """Stop trying each jump that these chains' sweeps outdo, and each that leads to a negligible mode."""
        histories = [self._history(state) for state in states]
        (visits, sweep_exits), (offers, jump_exits) = np.sum([history.counts for history in histories], axis=0)
        is_outdone = sweep_exits.sum(axis=1) > 2 * jump_exits.sum(axis=1) + len(states)
        is_vacant = np.all([history.sides != 1 for history in histories], axis=0)
        share = visits[:, 1] / np.maximum(visits.sum(axis=1), 1)
        share_bound = share + self.weight_errors(states) + 1 / np.maximum(offers[:, 0], 1)
        is_idle = is_outdone | (is_vacant & (share_bound < _MIN_SHARE))
        self._activate(self._active & (self._is_kept | ~is_idle))

    def shares(self, states: list[State]) -> Array:
        """The share of their time that these chains have spent on each side of each patch."""
        histories = [self._history(state) for state in states]
        visits = np.sum([history.counts[_SWEEPS, _VISITS] for history in histories], axis=0)
        return visits / max(sum(history.n_rounds[0] for history in histories), 1)

    def weight_errors(self, states: list[State]) -> Array:
        """For each patch, the standard error of the share of time that these chains have spent on side 1.

        A chain that leaves its two states at rates that sum to r makes n = N r / (2 − r) effective draws in N steps.
        The variance is p (1 − p) / n, with p taken to be at least 1 / n: a side that is seldom entered may be overdue.
        A few chains that agree by luck cannot make this small, as they can the spread between them.
        """
        histories = [self._history(state) for state in states]
        (visits, sweep_exits), (_, jump_exits) = np.sum([history.counts for history in histories], axis=0)
        n_rounds = max(sum(history.n_rounds[0] for history in histories), 1)
        n_steps = np.maximum(visits.sum(axis=1), 1)
        rates = np.minimum(((sweep_exits + jump_exits) / np.maximum(visits, 1)).sum(axis=1), 1)
        n_effective = np.maximum(n_steps * rates / (2 - rates), 1)
        variances = np.maximum(visits.prod(axis=1) / n_steps**2, 1 / n_effective) / n_effective
        share_of_time = n_steps / n_rounds  # The rest is spent in other modes.
        return np.where(visits.all(axis=1), share_of_time * np.sqrt(variances), 0.0)
