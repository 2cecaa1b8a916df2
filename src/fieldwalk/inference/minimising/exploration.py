"""Leaving a local minimum: the sampler and fresh starts propose labellings, and fusion keeps what is better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.inference.minimising.annealing import local_energy
from fieldwalk.inference.minimising.budget import CLOSED_GAP, GOOD_GAIN, WIDE_GAP, Budget
from fieldwalk.inference.minimising.polishing import Polisher
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.starts import spread_start
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.scale import ordinary_cost
from fieldwalk.models.subfield import subfield
from fieldwalk.solvers.label_sets import ALL_LABELS

# The sampler's proposals
_MAX_PROPOSAL_SITES = 2**18
_PROPOSALS_PER_GLOBAL = 4  # One in this many may reheat any site, and not just those that have a choice.
_LOG2_FIRST_TEMPERATURES = (-3, 0)  # Relative to the mean local energy
_COOLING_RATIO = 8
_QUENCH_SWEEPS = 2  # At a temperature of 0
_PROPOSAL_WORK_SHARE = 1 / 16  # Of all the work so far
_MIN_PROPOSAL_SWEEPS = 4
_FIRST_MAX_PROPOSAL_SWEEPS = 16
_PROPOSALS_PER_DOUBLING = 2  # Of that limit
_MAX_DOUBLINGS = 8
_PROPOSAL_SETUP_WORK = 1e6
_PROPOSAL_SETUP_WORK_PER_SITE = 400

_RESTART_CYCLES = 3

# Steps share the work in proportion to a weight that depends on their last gain.
_WEIGHT_AFTER_ANY_GAIN = 4
_WEIGHT_AFTER_GOOD_GAIN = 8

_BUDGET_EXTENSION = 1.25  # After a good gain, the limit is at least this many times the work so far.
_MAX_BUDGET_GROWTH = 4
_FEASIBILITY_WORK = 1e9  # The extra allowance while the labelling is infeasible


@dataclass
class Step:
    """A way to improve the best labelling, and the work that it has been charged."""

    take: Callable[[], None]
    charged: float
    weight: float = 1.0


def explore(search: Search, budget: Budget, steps: list[Step]) -> None:
    """Take the steps in turn, favouring those that have helped, until the gap closes or the budget is spent."""
    max_limit = _MAX_BUDGET_GROWTH * budget.limit
    while not search.stop_reason():
        if search.energy >= FORBIDDEN:
            if budget.spent >= max_limit + _FEASIBILITY_WORK:
                return
        elif budget.is_spent or not search.gap_exceeds(CLOSED_GAP):
            return
        step = min(steps, key=lambda each: each.charged / each.weight)
        spent_before = budget.spent
        gain = search.relative_gain(step.take)
        step.charged += budget.spent - spent_before
        step.weight = _WEIGHT_AFTER_ANY_GAIN if gain > 0 else 1
        if gain > GOOD_GAIN:
            step.weight = _WEIGHT_AFTER_GOOD_GAIN
            budget.limit = min(max(budget.limit, _BUDGET_EXTENSION * budget.spent), max_limit)


def restart(search: Search, polisher: Polisher) -> None:
    """Expand from one label, in a new order, and fuse: where the bound is loose, the order decides."""
    before = search.labels
    polisher.label_sets = ALL_LABELS
    labels = spread_start(search.model, search.run, search.run.random.random())
    for _ in range(_RESTART_CYCLES):
        if not polisher.expand(labels, polisher.cuts.live_sites):
            break
    polisher.fuse_with_best(labels)
    polisher.expand_near_changes(before)


class Reheater:
    """Reheats some sites with the rest held fixed, cools them again, and fuses."""

    def __init__(self, search: Search, polisher: Polisher, budget: Budget) -> None:
        self.search = search
        self.polisher = polisher
        self.budget = budget
        self.random = search.run.random
        self.n_proposals = 0

    def propose(self) -> None:
        search = self.search
        before = search.labels
        labels = before.copy()
        sites = self._choose_sites()
        submodel = search.in_time(subfield, search.model, sites, labels)
        state = State(submodel.pack(labels[sites]), draw_key(self.random))
        sampler = search.in_time(Scanline, submodel, MOVES["scanline"])
        energy_scale = local_energy(submodel, state.labels) or ordinary_cost(submodel)
        sampler.advance(state, self._temperatures(energy_scale, sampler.effort), search.pool)
        labels[sites] = submodel.crop(state.labels)
        self.n_proposals += 1
        setup_work = _PROPOSAL_SETUP_WORK + _PROPOSAL_SETUP_WORK_PER_SITE * len(sites)
        self.budget.spent += setup_work + state.sweeps * sampler.effort
        self.polisher.fuse_with_best(labels, state.sweeps)
        self.polisher.expand_near_changes(before)

    def _choose_sites(self) -> Array:
        """A random run of the sites that have a choice or, at times, of all sites."""
        search = self.search
        sites = self.polisher.sites_with_a_choice(search.labels)
        is_global_turn = (self.n_proposals + 1) % _PROPOSALS_PER_GLOBAL == 0
        if is_global_turn or search.gap_exceeds(WIDE_GAP) or not len(sites):
            sites = self.polisher.cuts.live_sites
        last_start = max(len(sites) - _MAX_PROPOSAL_SITES, 0)
        start = self.random.integers(last_start + 1)
        return sites[start : start + _MAX_PROPOSAL_SITES]

    def _temperatures(self, energy_scale: float, sweep_work: float) -> Array:
        """A cooling schedule from a random temperature. Later proposals are longer."""
        first_temperature = energy_scale * 2 ** self.random.uniform(*_LOG2_FIRST_TEMPERATURES)
        n_doublings = min(self.n_proposals // _PROPOSALS_PER_DOUBLING, _MAX_DOUBLINGS)
        max_sweeps = _FIRST_MAX_PROPOSAL_SWEEPS * 2**n_doublings
        affordable_sweeps = self.budget.spent * _PROPOSAL_WORK_SHARE / sweep_work
        n_sweeps = int(np.clip(affordable_sweeps, _MIN_PROPOSAL_SWEEPS, max_sweeps))
        cooling = np.geomspace(first_temperature, first_temperature / _COOLING_RATIO, n_sweeps)
        temperatures = np.append(cooling, np.zeros(_QUENCH_SWEEPS))
        sweeps_left = self.search.max_sweeps - self.search.sweeps
        return temperatures[: int(min(len(temperatures), sweeps_left))]
