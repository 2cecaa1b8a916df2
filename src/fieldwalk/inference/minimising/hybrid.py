"""The default minimiser: messages, graph cuts and the sampler, each used for what it is good at.

Its stages are:

1. *Sketch.* Under a time limit, a large model gets a rough labelling of every site first.
2. *Cut.* Two labels take one minimum cut, which is the optimum if the costs are submodular.
3. *Descend.* Rounds of TRW-S and expansions go on while they repay their work. A very large grid does so tile by tile.
4. *Polish.* Every label is expanded wherever the messages allow it. If they left a wide gap, that is everywhere, and
   expansion from a fresh start is fused in too.
5. *Escalate.* If the gap is still wide and the costs are tables, jumps, belief propagation and annealing take over.
6. *Explore.* If the gap is still wide, or there is time to use, the sampler and fresh starts propose labellings.

The constants are tuned: most trade time against the last fraction of the energy.
"""

from contextlib import suppress
from functools import partial
from math import inf

import numpy as np

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.inference.methods import is_small
from fieldwalk.inference.minimising.budget import GOOD_GAIN, WIDE_GAP, Budget
from fieldwalk.inference.minimising.descent import cut_if_binary, ensure_labelling
from fieldwalk.inference.minimising.escalation import Escalation, can_escalate
from fieldwalk.inference.minimising.exploration import Reheater, Step, explore, restart
from fieldwalk.inference.minimising.message_rounds import MessageRounds
from fieldwalk.inference.minimising.polishing import Polisher
from fieldwalk.inference.minimising.row_tiles import solve_seams, solve_tiles, tile_row_limits
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.minimising.sketch import sketch_by_lines, sketch_by_messages
from fieldwalk.models.footprint import check_room
from fieldwalk.models.grid import is_lattice
from fieldwalk.solvers.cuts import cycle_bytes
from fieldwalk.solvers.label_sets import ALL_LABELS
from fieldwalk.solvers.messages import message_bytes

# A round is expected to gain what the last one did, and a share of what the bound rose by: until the messages settle,
# the energy may only have paused. It is taken if that is more than the price of its passes.
_GAIN_PER_RISE = 0.1
_MAX_GAIN_PER_GAP = 0.5  # The rest of a gap is the bound's own.
_PRICE_OF_A_PASS = 4e-6  # As a share of the excess energy
_MAX_PAUSE_PASSES = 127  # Beyond this the bound's rise no longer counts.
_MAX_PASSES = 511

_MAX_WARM_CHANGE = 0.03  # A warm start is trusted until more than this share of the sites have changed.

_WIDE_GAP_WORK_SHARE = 1 / 4  # A wide gap earns this share of the work so far, for exploring.
_MIN_WIDE_GAP_WORK = 1e7

_BYTES_PER_SITE = 20  # For label sets, lists of sites and labellings, besides the solvers' own memory


class Hybrid:
    """One run of the default minimiser. With `warm`, the search starts from a labelling that may be nearly right."""

    def __init__(self, search: Search, warm: bool, sampling: bool = True) -> None:
        self.search = search
        self.model = search.model
        self.sampling = sampling
        self.budget = Budget()
        self.polisher = Polisher(search, self.budget)
        self.warm_start = search.labels.copy() if warm else None
        self.rounds: MessageRounds | None = None
        self.escalation: Escalation | None = None

    def solve(self) -> str:
        """Search while that pays, and say why it stopped."""
        search = self.search
        with suppress(OutOfTime):
            for stage in (
                self._sketch,
                self._cut,
                self._descend,
                self._polish,
                self._escalate,
                partial(self._explore, until_time_limit=False),
            ):
                if not search.stop_reason():
                    stage()
        ensure_labelling(search)
        return search.stop_reason() or search.final_reason()

    def use_remaining_time(self) -> str:
        """After `solve`, explore until the time limit, and say why it stopped."""
        self.budget.limit = inf
        self._explore(until_time_limit=True)
        return self.search.stop_reason() or "gap"

    def _sketch(self) -> None:
        """Tiles, coarse grids and a single cut all leave most sites untouched until they end."""
        search = self.search
        if not search.may_drop_steps or search.max_sweeps < inf or self.warm_start is not None:
            return
        has_two_labels = self.model.n_labels == 2
        if row_limits := tile_row_limits(self.model):
            sketch_by_lines(search)
            if has_two_labels:  # One cut has nothing to show until it ends.
                search.offer(solve_tiles(search, row_limits, sketch_by_messages))
        elif has_two_labels or is_lattice(self.model):
            sketch_by_messages(search)

    def _cut(self) -> None:
        search = self.search
        if self.model.n_labels <= 2:
            ensure_labelling(search)
            search.proved_optimal |= self.model.n_labels == 1
            cut_if_binary(search, self.polisher.cuts)

    def _descend(self) -> None:
        if row_limits := tile_row_limits(self.model):
            self._check_memory(share_with_messages=1 / (len(row_limits) - 1))
            self._descend_by_tiles(row_limits)
        else:
            self._check_memory(share_with_messages=1)
            self._descend_by_rounds()
        ensure_labelling(self.search)

    def _descend_by_rounds(self) -> None:
        search = self.search
        rounds = self.rounds = MessageRounds(search, self.polisher, self.budget)
        while not search.stop_reason() and rounds.messages.passes < _MAX_PASSES:
            bound_before = search.bound
            gain = search.relative_gain(rounds.take_round) * search.excess
            may_have_paused = rounds.messages.passes < _MAX_PAUSE_PASSES and not self._is_near_warm_start()
            rise = search.bound - bound_before if may_have_paused else 0.0
            expected_gain = min(gain + _GAIN_PER_RISE * rise, _MAX_GAIN_PER_GAP * search.gap)
            if expected_gain <= _PRICE_OF_A_PASS * rounds.next_passes * search.excess:
                return

    def _descend_by_tiles(self, row_limits: list[int]) -> None:
        """Solve the tiles one by one, and then their seams. What follows treats that as a warm start."""

        def solve_tile(tile: Search) -> None:
            Hybrid(tile, warm=False, sampling=self.sampling).solve()

        labels = solve_tiles(self.search, row_limits, solve_tile)
        solve_seams(self.search, labels, row_limits, solve_tile)
        self.warm_start = labels.copy()
        if self.search.energy < inf:
            self.polisher.fuse_with_best(labels, sweeps=0)
        else:
            self.search.accept(labels, sweeps=0)

    def _polish(self) -> None:
        search = self.search
        polisher = self.polisher
        has_label_costs = self.model.label_costs is not None  # The messages know nothing of those.
        if has_label_costs or search.gap_exceeds(WIDE_GAP):
            polisher.label_sets = ALL_LABELS
        elif self.rounds is not None:
            self.rounds.widen_label_sets()

        is_warm = self._is_near_warm_start()
        if self.warm_start is not None and is_warm:
            polisher.expand_near_changes(self.warm_start)
        else:
            while search.relative_gain(polisher.expand_everywhere) > GOOD_GAIN:
                pass
        if has_label_costs or (search.gap_exceeds(WIDE_GAP) and not is_warm):
            search.relative_gain(partial(restart, search, polisher))

    def _escalate(self) -> None:
        """A small model is left to the caller, for which elimination may be quicker."""
        if can_escalate(self.search) and not is_small(self.model) and not self._is_near_warm_start():
            self.escalation = Escalation(self.search, self.polisher)
            spent_before = self.budget.spent
            self.escalation.run()
            self.budget.spent = spent_before  # Or it would earn the last stage as much again.

    def _explore(self, until_time_limit: bool) -> None:
        search = self.search
        budget = self.budget
        if not until_time_limit:
            if can_escalate(search) and is_small(self.model):  # The caller has better means.
                return
            earned = max(_WIDE_GAP_WORK_SHARE * budget.spent, _MIN_WIDE_GAP_WORK)
            budget.limit = budget.spent + (earned if search.gap_exceeds(WIDE_GAP) else 0)

        # Each step starts charged with half of the work so far, except a sampler that has both others to compete with.
        head_start = budget.spent / 2
        steps = [Step(partial(restart, search, self.polisher), charged=head_start)]
        if self.rounds is not None:
            steps.append(Step(self.rounds.take_round, charged=head_start))
        if self.escalation is not None and until_time_limit:
            steps.append(Step(self.escalation.anneal, charged=head_start))
        if self.sampling:
            reheater = Reheater(search, self.polisher, budget)
            steps.insert(0, Step(reheater.propose, charged=head_start if self.rounds is None else 0.0))
        explore(search, budget, steps)

    def _check_memory(self, share_with_messages: float) -> None:
        """Messages are kept while cuts are made, so refuse now if the two would not fit together."""
        own_bytes = _BYTES_PER_SITE * len(self.model.site_mask)
        needed = share_with_messages * message_bytes(self.model) + cycle_bytes(self.model) + own_bytes
        check_room(self.model, needed, 'minimising this model by "auto"')

    def _is_near_warm_start(self) -> bool:
        """Whether the search had a warm start, and has changed little of it."""
        if self.warm_start is None:
            return False
        n_changed = np.count_nonzero(self.warm_start != self.search.labels)
        return bool(n_changed <= _MAX_WARM_CHANGE * np.count_nonzero(self.warm_start >= 0))
