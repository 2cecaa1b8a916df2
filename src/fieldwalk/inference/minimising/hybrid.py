"""The default minimiser: messages, graph cuts and the sampler, each used for what it is good at.

TRW-S gives a bound, a labelling, and how sure it is of each site. Expansion moves then refine the uncertain sites,
the sampler proposes what those moves cannot, and fusion keeps the best of every attempt. Work is counted, not
timed, so without a time limit the result depends on the seed alone.

Gains and gaps are shares of the search's excess energy, and work is very roughly nanoseconds. The constants are
tuned: most trade time against the last fraction of the energy.
"""

from collections.abc import Callable
from contextlib import suppress
from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.random import draw_key
from fieldwalk.inference.minimising.annealing import local_energy
from fieldwalk.inference.minimising.descent import CLOSED_GAP, cut_if_binary, ensure_labelling, pass_messages
from fieldwalk.inference.minimising.row_tiles import solve_tiles, tile_row_limits
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.starts import spread_start
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.models.costs import FORBIDDEN, QuadraticCost
from fieldwalk.models.footprint import check_room
from fieldwalk.models.grid import Grid
from fieldwalk.models.scale import ordinary_cost
from fieldwalk.models.subfield import subfield, with_neighbours
from fieldwalk.solvers.cuts import Cuts, cycle_bytes
from fieldwalk.solvers.messages import Messages, message_bytes

WIDE_GAP = 5e-3
"""A wider gap leaves room for a quite different labelling."""
_NARROW_GAP = 1e-4  # A narrower gap is left to the expansion moves.
_MIN_RELATIVE_GAIN = 5e-4  # A step that gains less is not worth repeating.
_MAX_WARM_CHANGE = 0.03  # A warm start is trusted until more than this share of the sites have changed.

# Rounds of TRW-S. The total is always odd, so that each round ends on a forward pass.
_SKETCH_PASSES = 3  # The fewest after which the labelling has heard from every direction
_FIRST_PASSES = 7
_MIN_PASSES_PER_ROUND = 8
_MAX_PASSES_PER_ROUND = 128
_MAX_PASSES = 511

# Refinement by expansion moves
_UNCERTAIN_SHARE = 0.04  # This share of the sites is uncertain, as is any whose label goes against its belief.
_MARGIN_SAMPLE_SIZE = 4096  # About how many sites the threshold for that share is estimated from.
_MAX_PASSES_BEFORE_REFINING = 60
_MAX_LOCAL_CYCLES = 8
_LOCAL_CYCLE_RADIUS = 5  # In edges from a site that has changed
_RESTART_CYCLES = 3
_MAX_QUADRATIC_LABELS = 8  # Expansion can do little with a quadratic cost, and with more labels it takes long.

# The sampler's proposals
_MAX_PROPOSAL_SITES = 2**18
_PROPOSALS_PER_GLOBAL = 4  # One in this many may reheat any site, and not just the uncertain ones.
_LOG2_FIRST_TEMPERATURES = (-3, 0)  # Relative to the mean local energy
_COOLING_RATIO = 8
_QUENCH_SWEEPS = 2  # At a temperature of 0
_PROPOSAL_WORK_SHARE = 1 / 16  # Of all the work so far
_MIN_PROPOSAL_SWEEPS = 4
_FIRST_MAX_PROPOSAL_SWEEPS = 16
_PROPOSALS_PER_DOUBLING = 2  # Of that limit
_MAX_DOUBLINGS = 8

# The budget for exploration, without a time limit
_WIDE_GAP_WORK_SHARE = 1 / 4  # A wide gap earns this share of the work so far.
_MIN_WIDE_GAP_WORK = 5e7
_BUDGET_EXTENSION = 1.25  # After a good gain, the budget is at least this many times the work so far.
_MAX_BUDGET_GROWTH = 4
_FEASIBILITY_WORK = 1e9  # The extra allowance while the labelling is infeasible
# Steps share the work in proportion to a weight that depends on their last gain.
_WEIGHT_AFTER_ANY_GAIN = 4
_WEIGHT_AFTER_GOOD_GAIN = 8

# The work that the solvers do not count themselves
_EXPANSION_WORK_PER_SITE = 40
_ENERGY_WORK_PER_SITE = 4
_PROPOSAL_SETUP_WORK = 1e6
_PROPOSAL_SETUP_WORK_PER_SITE = 400

_BYTES_PER_SITE = 20  # For margins, lists of sites and labellings, besides the solvers' own memory


def _step_weight(last_gain: float) -> int:
    if last_gain > _MIN_RELATIVE_GAIN:
        return _WEIGHT_AFTER_GOOD_GAIN
    return _WEIGHT_AFTER_ANY_GAIN if last_gain > 0 else 1


class Hybrid:
    """One run of the default minimiser. With `warm`, the search starts from a labelling that may be nearly right."""

    def __init__(self, search: Search, warm: bool, sampling: bool = True) -> None:
        self.search = search
        self.model = search.model
        self.random = search.run.random
        self.sampling = sampling
        self.cuts = Cuts(self.model, search.pool)
        self.live_sites = self.cuts.live_sites
        self.warm_start = search.labels.copy() if warm else None
        self.uncertain_sites = self.live_sites
        self.work = 0.0
        self.n_proposals = 0
        self.messages: Messages | None = None
        self.refined = False
        """Whether the last round of TRW-S was followed by expansion moves."""

    def solve(self, use_time: bool = True) -> str:
        """Search, and say why it stopped. With `use_time`, go on until the time limit if there is one."""
        search = self.search
        with suppress(OutOfTime):
            self._run_stages(use_time)
        ensure_labelling(search)
        return search.stop_reason() or ("gap" if search.gap <= CLOSED_GAP * search.excess else "converged")

    def _run_stages(self, use_time: bool) -> None:
        search = self.search
        n_labels = self.model.n_labels
        row_limits = tile_row_limits(self.model) if n_labels > 2 and not search.stop_reason() else []
        if row_limits:
            self._check_memory(share_with_messages=1 / (len(row_limits) - 1))
            self._sketch_under_time_limit()
            self._solve_in_tiles(row_limits)
        else:
            if n_labels == 2:
                self._sketch_under_time_limit()
            has_one_labelling = n_labels == 1 or len(self.live_sites) == 0
            if has_one_labelling or n_labels == 2 or search.stop_reason():
                ensure_labelling(search)
                search.proved_optimal |= has_one_labelling
                cut_if_binary(search, self.cuts)
            if not search.stop_reason():
                self._check_memory(share_with_messages=1)
                self._run_trws()
        ensure_labelling(search)
        self._final_expansions()
        self._explore(until_time_limit=use_time and search.run.time_limit < inf)

    def _check_memory(self, share_with_messages: float) -> None:
        """Messages are kept while cuts are made, so refuse now if the two would not fit together."""
        own_bytes = _BYTES_PER_SITE * len(self.model.site_mask)
        needed = share_with_messages * message_bytes(self.model) + cycle_bytes(self.model) + own_bytes
        check_room(self.model, needed, 'minimising this model by "auto"')

    def _take_step(self, step: Callable[[], None]) -> float:
        """Take a step unless the search must stop, and return its relative gain."""
        search = self.search
        energy_before = search.energy
        if not search.stop_reason():
            step()
        if energy_before > search.energy > self.model.floor:
            return (energy_before - search.energy) / search.excess
        return 0.0

    def _gap_exceeds(self, share: float) -> bool:
        return self.search.gap > share * self.search.excess

    def _near_warm_start(self) -> bool:
        """Whether the search had a warm start, and has changed little of it."""
        if self.warm_start is None:
            return False
        n_changed = int(np.count_nonzero(self.warm_start != self.search.labels))
        return n_changed <= _MAX_WARM_CHANGE * len(self.live_sites)

    def _sketch_under_time_limit(self) -> None:
        """Label every site roughly first, since tiles and a single cut leave most sites untouched until they end."""
        search = self.search
        if not search.may_drop_steps or search.max_sweeps < inf or self.warm_start is not None or search.stop_reason():
            return

        def sketch(part: Search) -> None:
            with suppress(OutOfTime):
                pass_messages(part, part.in_time(Messages, part.model, part.pool), _SKETCH_PASSES)
            ensure_labelling(part)

        if row_limits := tile_row_limits(self.model):
            search.offer(solve_tiles(search, row_limits, sketch)[0])
        else:
            sketch(search)

    def _solve_in_tiles(self, row_limits: list[int]) -> None:
        """Solve a large grid's tiles one by one, and refine their seams. What follows treats that as a warm start."""

        def solve_tile(tile: Search) -> None:
            Hybrid(tile, warm=False, sampling=self.sampling).solve(use_time=False)

        labels, self.uncertain_sites = solve_tiles(self.search, row_limits, solve_tile)
        self.warm_start = labels.copy()
        self._expansion_cycle(labels, self.uncertain_sites)
        if self.search.energy < inf:
            self._fuse_with_best(labels, sweeps=0)
        else:
            self.search.accept(labels, sweeps=0)

    def _run_trws(self) -> None:
        """Double the number of passes in each round, while the energy or the bound moves enough."""
        search = self.search
        self.messages = search.in_time(Messages, self.model, search.pool)
        pass_messages(search, self.messages, _FIRST_PASSES)
        while not search.stop_reason() and self.messages.passes < _MAX_PASSES:
            bound_before = search.bound
            gain = self._take_step(self._trws_round)
            # A bound that still rises fast means that the messages have not converged, even if the energy has paused.
            bound_is_rising = search.bound - bound_before > search.gap / 2 and not self._near_warm_start()
            is_progressing = gain > _MIN_RELATIVE_GAIN or bound_is_rising
            gap_is_narrow = search.gap < _NARROW_GAP * search.excess
            if self.refined and (gap_is_narrow or not is_progressing):
                break

    def _trws_round(self) -> None:
        """Pass more messages, refine their labelling where it is uncertain, and fuse it with the best."""
        messages = self.messages
        assert messages is not None
        previous_best = self.search.labels
        passes = int(np.clip(messages.passes + 1, _MIN_PASSES_PER_ROUND, _MAX_PASSES_PER_ROUND))
        labels = pass_messages(self.search, messages, passes, margins=True)
        self.work += passes * messages.effort
        if labels is None or self.search.stop_reason():
            return
        self.uncertain_sites = self._find_uncertain_sites(messages.margins())

        # While messages are the cheaper way to lower the energy, refining can wait.
        refining_work = _EXPANSION_WORK_PER_SITE * len(self.uncertain_sites) * self.model.n_labels
        refining_is_cheaper = refining_work < messages.passes * messages.effort
        self.refined = refining_is_cheaper or messages.passes > _MAX_PASSES_BEFORE_REFINING or self._near_warm_start()
        if self.refined:
            self.work += self.cuts.fuse(labels, previous_best).work
            self._expansion_cycle(labels, self.uncertain_sites)
            self._fuse_with_best(labels)

    def _find_uncertain_sites(self, margins: Array) -> Array:
        """The sites with the narrowest margins, and their neighbours."""
        odd_stride = (len(self.live_sites) // _MARGIN_SAMPLE_SIZE) | 1
        sample = margins[self.live_sites[::odd_stride]]
        threshold = max(np.quantile(sample, _UNCERTAIN_SHARE, method="lower"), 0)
        return with_neighbours(self.model, margins <= threshold)

    def _expansion_cycle(self, labels: Array, candidates: Array) -> int:
        """Expand every label once, in a random order, and return how many sites changed."""
        outcome = self.cuts.cycle(labels, candidates, self.random.permutation(self.model.n_labels))
        self.work += outcome.work
        return outcome.changed

    def _fuse_with_best(self, labels: Array, sweeps: int = 1) -> None:
        """Fuse `labels` with the best labelling, starting from whichever is better."""
        search = self.search
        if search.energy_of(labels) < search.energy:
            fused = labels
            proposal = search.labels
        else:
            fused = search.labels.copy()
            proposal = labels
        self.work += self.cuts.fuse(fused, proposal).work + _ENERGY_WORK_PER_SITE * len(fused)
        search.accept(fused, sweeps)

    def _expand_near_changes(self, before: Array) -> None:
        """Expand around whatever has changed since `before`, until nothing does."""
        for _ in range(_MAX_LOCAL_CYCLES):
            labels = self.search.labels.copy()
            if self.search.stop_reason() or np.array_equal(labels, before):
                return
            nearby_sites = with_neighbours(self.model, labels != before, _LOCAL_CYCLE_RADIUS)
            before = self.search.labels
            if self._expansion_cycle(labels, nearby_sites):
                self.search.accept(labels)

    def _expand_everywhere(self) -> None:
        before = self.search.labels
        labels = before.copy()
        self._expansion_cycle(labels, self.live_sites)
        self.search.accept(labels)
        self._expand_near_changes(before)

    def _final_expansions(self) -> None:
        """Expand every label everywhere, in case the messages were sure of something wrong."""
        if self._near_warm_start():
            assert self.warm_start is not None
            self._expand_near_changes(self.warm_start)
            return
        is_chain = isinstance(self.model, Grid) and len(self.model.axes) == 1
        if is_chain and not self._gap_exceeds(CLOSED_GAP):  # Messages are exact on a chain.
            return
        if isinstance(self.model.field.cost, QuadraticCost) and self.model.n_labels > _MAX_QUADRATIC_LABELS:
            return
        gain = inf
        while gain > _MIN_RELATIVE_GAIN:
            gain = self._take_step(self._expand_everywhere)

    def _sites_to_reheat(self) -> Array:
        """A random run of the uncertain sites or, at times, of all sites."""
        is_global_turn = (self.n_proposals + 1) % _PROPOSALS_PER_GLOBAL == 0
        sites = self.live_sites if is_global_turn or self._gap_exceeds(WIDE_GAP) else self.uncertain_sites
        last_start = max(len(sites) - _MAX_PROPOSAL_SITES, 0)
        start = self.random.integers(last_start + 1)
        return sites[start : start + _MAX_PROPOSAL_SITES]

    def _proposal_temperatures(self, energy_scale: float, sweep_work: float) -> Array:
        """A cooling schedule from a random temperature. Later proposals are longer."""
        first_temperature = energy_scale * 2 ** self.random.uniform(*_LOG2_FIRST_TEMPERATURES)
        n_doublings = min(self.n_proposals // _PROPOSALS_PER_DOUBLING, _MAX_DOUBLINGS)
        max_sweeps = _FIRST_MAX_PROPOSAL_SWEEPS * 2**n_doublings
        affordable_sweeps = self.work * _PROPOSAL_WORK_SHARE / sweep_work
        n_sweeps = int(np.clip(affordable_sweeps, _MIN_PROPOSAL_SWEEPS, max_sweeps))
        cooling = np.geomspace(first_temperature, first_temperature / _COOLING_RATIO, n_sweeps)
        temperatures = np.append(cooling, np.zeros(_QUENCH_SWEEPS))
        sweeps_left = self.search.max_sweeps - self.search.sweeps
        return temperatures[: int(min(len(temperatures), sweeps_left))]

    def _propose_by_annealing(self) -> None:
        """Reheat some sites with the rest held fixed, cool them again, and fuse."""
        before = self.search.labels
        labels = before.copy()
        sites = self._sites_to_reheat()
        submodel = self.search.in_time(subfield, self.model, sites, labels)
        state = State(submodel.pack(labels[sites]), draw_key(self.random))
        sampler = self.search.in_time(Scanline, submodel, MOVES["scanline"])
        energy_scale = local_energy(submodel, state.labels) or ordinary_cost(submodel)
        sampler.advance(state, self._proposal_temperatures(energy_scale, sampler.effort), self.search.pool)
        labels[sites] = submodel.crop(state.labels)
        self.n_proposals += 1
        self.work += state.sweeps * sampler.effort + _PROPOSAL_SETUP_WORK_PER_SITE * len(sites) + _PROPOSAL_SETUP_WORK
        self._fuse_with_best(labels, state.sweeps)
        self._expand_near_changes(before)

    def _restart(self) -> None:
        """Expand from one label, in a new order, and fuse: where the bound is loose, the order decides."""
        before = self.search.labels
        labels = spread_start(self.model, self.search.run, self.random.random())
        for _ in range(_RESTART_CYCLES):
            if not self._expansion_cycle(labels, self.live_sites):
                break
        self._fuse_with_best(labels)
        self._expand_near_changes(before)

    def _exploration_budget(self) -> tuple[float, float]:
        """The total work at which to stop, and the limit to which good gains may raise that."""
        budget = self.work
        if self._gap_exceeds(WIDE_GAP):
            budget += max(_WIDE_GAP_WORK_SHARE * self.work, _MIN_WIDE_GAP_WORK)
        max_budget = _MAX_BUDGET_GROWTH * budget
        if self.sampling and not self._near_warm_start() and self._gap_exceeds(_MIN_RELATIVE_GAIN):
            budget += 1  # One step is worth trying while the gap is wider than a good gain, and any surplus buys one.
        return budget, max_budget

    def _explore(self, until_time_limit: bool) -> None:
        """Try the steps that may help, favouring those that have, while there is time or a reason to."""
        search = self.search
        if self.model.label_costs is not None:
            self._take_step(self._restart)

        steps = [self._restart]
        if self.sampling:
            steps.insert(0, self._propose_by_annealing)
        if self.messages is not None:
            steps.append(self._trws_round)
        # Each step starts charged with half of the work so far, except a sampler that has both others to compete with.
        step_work = np.full(len(steps), self.work / 2)
        if self.sampling and self.messages is not None:
            step_work[0] = 0.0
        step_weights = np.ones(len(steps))

        budget, max_budget = self._exploration_budget()
        while not search.stop_reason():
            is_feasible = search.energy < FORBIDDEN
            if is_feasible and not self._gap_exceeds(CLOSED_GAP):
                return
            work_limit = budget if is_feasible else max_budget + _FEASIBILITY_WORK
            if not until_time_limit and self.work >= work_limit:
                return
            choice = int(np.argmin(step_work / step_weights))
            work_before = self.work
            gain = self._take_step(steps[choice])
            step_work[choice] += self.work - work_before
            step_weights[choice] = _step_weight(gain)
            if gain > _MIN_RELATIVE_GAIN:
                budget = min(max(budget, _BUDGET_EXTENSION * self.work), max_budget)
