"""Rounds of TRW-S, each as long as all before it, whose labellings are polished by cuts and fused with the best.

The messages rewrite the energy as the lower bound plus terms that are never negative. A label's term at a site, its
*reduced cost*, is its belief less the lowest. A move can lower the energy only if the reduced costs that it takes on
sum to less than those that it sheds, so a label whose reduced cost is high need not be offered.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.minimising.budget import Budget
from fieldwalk.inference.minimising.descent import pass_messages
from fieldwalk.inference.minimising.polishing import Polisher
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.scale import ordinary_cost_range
from fieldwalk.models.subfield import with_neighbours
from fieldwalk.solvers.label_sets import count_choices
from fieldwalk.solvers.messages import Beliefs
from fieldwalk.solvers.multigrid import messages_from_coarse_grids

# The total of the passes is always odd, so that each round ends on a forward pass.
FIRST_PASSES = 3
"""The fewest after which the labelling has heard from every direction."""
_MAX_PASSES_PER_ROUND = 128

# A label is offered if its reduced cost is below a share of what all of its site's edges would ordinarily cost.
# Beyond the widest share, expansions find next to nothing. The share shrinks to keep their work near the messages'.
_MAX_TOLERANCE = 0.25
_MIN_TOLERANCE = 0.02
_WORK_PER_OFFERED_ARC = 30
_SETUP_WORK = 2e6  # What the messages of even the smallest model take

_DISAGREEMENT_RADIUS = 3  # In edges


class MessageRounds:
    """The messages of a search. Their label sets go to the `polisher`."""

    def __init__(self, search: Search, polisher: Polisher, budget: Budget) -> None:
        self.search = search
        self.polisher = polisher
        self.budget = budget
        self.messages, self._message_work = search.in_time(messages_from_coarse_grids, search.model, search.pool)
        budget.spent += self._message_work
        self._cost_range = ordinary_cost_range(search.model)
        self._tolerance = _MAX_TOLERANCE
        self._has_polished = False
        if beliefs := self._pass_messages(FIRST_PASSES, self._tolerance):
            self._fit_tolerance(beliefs)

    @property
    def next_passes(self) -> int:
        return min(self.messages.passes + 1, _MAX_PASSES_PER_ROUND)

    def take_round(self) -> None:
        """Pass more messages, polish their labelling where it is new, and fuse it with the best."""
        search = self.search
        previous_best = search.labels
        beliefs = self._pass_messages(self.next_passes, self._tolerance)
        if beliefs is None or search.stop_reason():
            return
        has_choice = self._fit_tolerance(beliefs)
        if self._has_polished:
            sites = with_neighbours(search.model, beliefs.labels != previous_best, _DISAGREEMENT_RADIUS)
        else:
            sites = np.flatnonzero(has_choice)
        self.polisher.expand(beliefs.labels, sites)
        self.polisher.fuse_with_best(beliefs.labels)
        self._has_polished = True

    def widen_label_sets(self) -> None:
        """Give the polisher the widest sets, unless it has them."""
        if self._latest_tolerance < _MAX_TOLERANCE:
            self._pass_messages(2, _MAX_TOLERANCE)

    def _pass_messages(self, passes: int, tolerance: float) -> Beliefs | None:
        beliefs = pass_messages(self.search, self.messages, passes, tolerance * self._cost_range)
        self._latest_tolerance = tolerance
        self._message_work += passes * self.messages.effort
        self.budget.spent += passes * self.messages.effort
        if beliefs is not None:
            self.polisher.label_sets = beliefs.label_sets
        return beliefs

    def _fit_tolerance(self, beliefs: Beliefs) -> Array:
        """Choose the next round's tolerance, as if offers grew as its square root. Return where there are any."""
        counts = count_choices(beliefs.label_sets, beliefs.labels, self.search.pool)
        cut_work = _WORK_PER_OFFERED_ARC * self.search.model.degree * max(int(counts.sum()), 1)
        affordable = self._tolerance * ((self._message_work + _SETUP_WORK) / cut_work) ** 2
        self._tolerance = min(max(affordable, _MIN_TOLERANCE), _MAX_TOLERANCE)
        return counts > 0
