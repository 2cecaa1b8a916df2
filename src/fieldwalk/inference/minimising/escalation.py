"""What the default minimiser turns to when TRW-S and expansions have left a wide gap on a model with tables.

Expansion suits metrics, and TRW-S a tight relaxation. Each method here mends a kind of model that has neither:

- *Jumps* add one amount to the labels of many sites. They suit costs that depend on differences of labels, as in
  phase unwrapping, where a whole region can be off by a constant.
- *Belief propagation* suits assignments, whose relaxation says nothing.
- *Annealing* from a high temperature suits frustrated models. Penalties are lowered for it, as in graph colouring,
  and a focused walk removes the last few that it leaves.

Every proposal is fused with the best labelling, by roof duality as well as by an ordinary cut.
"""

from functools import partial
from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.minimising.budget import GOOD_GAIN, WIDE_GAP, Budget
from fieldwalk.inference.minimising.penalties import count_penalties, measure_costs
from fieldwalk.inference.minimising.polishing import Polisher
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.kernels.focused_walk import avoid_penalties
from fieldwalk.mcmc.kernels.slices import Softening, slice_sweeps
from fieldwalk.models.costs import FORBIDDEN, TableCost
from fieldwalk.solvers.binary.roof import fuse_by_roof
from fieldwalk.solvers.messages import Messages

_MAX_ARCS = 2**23  # The networks of a larger model would take gigabytes.

_MAX_JUMP = 8
_MAX_JUMP_CYCLES = 30
_MIN_CYCLE_GAIN = 0.01  # Of the gap, for another cycle to follow
_MIN_JUMP_GAIN = 0.2  # Of the gap, for jumps to follow every annealing too

_BELIEF_PASSES = (7, 8, 16, 32, 64)  # The total is always odd, so that each run ends on a forward pass.
_MAX_BELIEF_WORK = 5e7

# Annealings double in length. Once they have had the least work, they stop after two that gain little.
_FIRST_SWEEPS = 64
_MAX_SWEEPS = 2**16
_MIN_WORK = 1e8
_MAX_WORK = 1.5e9
_MAX_INFEASIBLE_WORK = 6e9
_MIN_ANNEALINGS = 3
_MAX_IDLE_ANNEALINGS = 2
_REPAIR_SWEEP_SHARE = 1 / 8  # These come last, with penalties all but restored.
_QUENCH_SWEEPS = 3
_WALK_WORK_SHARE = 1 / 2  # Of an annealing's

# Without penalties, temperatures are relative to a site's ordinary costs. Most models order within these.
_TEMPERATURES = (0.3, 0.04)
# With penalties, they are relative to the lowered one. That is at first relative to a site's ordinary costs.
_SOFT_TEMPERATURES = (0.3, 0.09)
_FIRST_PENALTY = 2.0
_PENALTY_STEP = 2  # It rises if an annealing leaves many penalties to repair, or any after that. Otherwise it falls.
_MAX_REPAIRED_SHARE = 0.03  # For each site
_PENALTY_RANGE = (1 / 64, 64)
_RESTORED_PENALTY = 1e6
_LAST_TEMPERATURE = 0.02  # Relative to a site's ordinary costs, or to the lowered penalty if that is less


def can_escalate(search: Search) -> bool:
    model = search.model
    has_tables = model.is_pairwise and isinstance(model.field.cost, TableCost) and model.label_costs is None
    fits = len(model.site_mask) * model.degree <= _MAX_ARCS
    is_annealed = model.n_labels == 2 and model.max_edge_range < inf  # By sixteen replicas
    return has_tables and fits and not is_annealed and not search.stop_reason() and search.gap_exceeds(WIDE_GAP)


def escalate(search: Search) -> None:
    """Try the other methods, if the gap is wide and they may suit the model."""
    if can_escalate(search):
        Escalation(search, Polisher(search, Budget())).run()


class Escalation:
    """The other methods, for one search. Their work is charged to the polisher's budget."""

    def __init__(self, search: Search, polisher: Polisher) -> None:
        self.search = search
        self.model = search.model
        self.polisher = polisher
        self.budget = polisher.budget
        self._scales = measure_costs(self.model, polisher.cuts.live_sites, search.run.random)
        self._penalty = _FIRST_PENALTY
        self._n_annealings = 0
        self._jumps_help = False

    def run(self) -> None:
        search = self.search
        gap_before = search.gap
        if self.model.n_labels > 2:
            self._jump()
        self._jumps_help = search.gap < (1 - _MIN_JUMP_GAIN) * gap_before
        search.relative_gain(self._propagate_beliefs)

        spent_before = self.budget.spent
        n_idle = 0
        while not search.stop_reason() and search.gap_exceeds(WIDE_GAP) and self._next_sweeps <= _MAX_SWEEPS:
            n_idle = 0 if search.relative_gain(self.anneal) > GOOD_GAIN else n_idle + 1
            work = self.budget.spent - spent_before
            if search.energy >= FORBIDDEN:
                is_done = 2 * work > _MAX_INFEASIBLE_WORK
            else:
                is_done = 2 * work > _MAX_WORK or (n_idle >= _MAX_IDLE_ANNEALINGS and work > _MIN_WORK)
            if is_done and self._n_annealings >= _MIN_ANNEALINGS:
                return

    def _fuse(self, labels: Array, sweeps: int) -> None:
        """Fuse with the best. A cut only approximates the pairs that are not submodular, so roof duality follows."""
        search = self.search
        earlier_best = search.labels
        self.polisher.fuse_with_best(labels, sweeps)
        if not search.stop_reason():
            fused = search.labels.copy()
            rejected = np.where(fused == labels, earlier_best, labels)
            outcome = search.in_time(fuse_by_roof, self.model, fused, rejected, search.run)
            self.budget.spent += outcome.work
            if outcome.changed:
                search.offer(fused)

    def _jump(self) -> None:
        """Make cycles of jumps, from the shortest, while they gain."""
        search = self.search
        n_labels = self.model.n_labels
        sizes = range(1, min(n_labels // 2, _MAX_JUMP) + 1)
        jumps = list(dict.fromkeys(sign * size % n_labels for size in sizes for sign in (1, -1)))
        for _ in range(_MAX_JUMP_CYCLES):
            gap_before = search.gap
            for jump in jumps:
                search.relative_gain(partial(self._jump_by, jump))
            if search.gap >= (1 - _MIN_CYCLE_GAIN) * gap_before:
                return

    def _jump_by(self, jump: int) -> None:
        """Labels wrap round, which suits angles."""
        labels = self.search.labels
        jumped = (labels.astype(int) + jump) % self.model.n_labels
        is_allowed = (labels >= 0) & (self.model.field.unary[np.arange(len(labels)), jumped] < inf)
        moved = labels.copy()
        outcome = self.polisher.cuts.jump(moved, np.where(is_allowed, jumped, labels).astype(labels.dtype))
        self.budget.spent += outcome.work
        if outcome.changed:
            self.search.accept(moved, sweeps=0)

    def _propagate_beliefs(self) -> None:
        search = self.search
        messages = search.in_time(Messages, self.model, search.pool, 1.0)
        for passes in _BELIEF_PASSES:
            is_spent = messages.passes * messages.effort > _MAX_BELIEF_WORK
            if search.stop_reason() or is_spent or search.sweeps + passes > search.max_sweeps:
                return
            beliefs = search.in_time(messages.advance, passes)
            self.budget.spent += passes * messages.effort
            if beliefs is not None:
                self._fuse(beliefs.labels.copy(), passes)

    @property
    def _next_sweeps(self) -> int:
        return _FIRST_SWEEPS << self._n_annealings

    def anneal(self) -> None:
        """Make an annealing twice as long as the last, and fuse."""
        search = self.search
        scales = self._scales
        n_sweeps = int(min(self._next_sweeps, _MAX_SWEEPS, search.max_sweeps - search.sweeps))
        n_repairs = int(_REPAIR_SWEEP_SHARE * n_sweeps)
        self._n_annealings += 1
        penalty = self._penalty * scales.site_cost
        restored = _RESTORED_PENALTY * scales.site_cost
        if scales.has_penalties:
            first, middle = (penalty * each for each in _SOFT_TEMPERATURES)
        else:
            first, middle = (scales.site_cost * each for each in _TEMPERATURES)
        repairs = np.geomspace(middle, min(_LAST_TEMPERATURE * min(penalty, scales.site_cost), middle), n_repairs)
        repairs[-_QUENCH_SWEEPS:] = 0

        labels = search.labels.copy()
        spent_before = self.budget.spent
        self._sweep(labels, np.linspace(first, middle, n_sweeps - n_repairs), penalty)
        is_too_soft = self._count_penalties(labels) > _MAX_REPAIRED_SHARE * len(labels)
        self._sweep(labels, repairs, restored)
        step = _PENALTY_STEP if is_too_soft or self._count_penalties(labels) else 1 / _PENALTY_STEP
        self._penalty = float(np.clip(self._penalty * step, *_PENALTY_RANGE))
        if self._count_penalties(labels) and self._count_penalties(search.labels):
            walked = labels.copy()
            max_work = _WALK_WORK_SHARE * (self.budget.spent - spent_before)
            self.budget.spent += avoid_penalties(self.model, walked, scales.least_penalty, max_work, search.run)
            if not self._count_penalties(walked):
                labels = walked
                self._sweep(labels, repairs, restored)
        self._fuse(labels, n_sweeps)
        if self._jumps_help:
            self._jump()

    def _sweep(self, labels: Array, temperatures: Array, penalty: float) -> None:
        run = self.search.run
        softening = Softening(self._scales.least_penalty, penalty)
        self.budget.spent += slice_sweeps(self.model, labels, temperatures, softening, run.random, run.pool)

    def _count_penalties(self, labels: Array) -> int:
        return count_penalties(self.model.field, labels, self._scales.least_penalty)
