"""Improving labellings by graph cuts, and fusing them with a search's best, at the expense of a budget."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.minimising.budget import Budget
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.subfield import with_neighbours
from fieldwalk.solvers.cuts import Cuts
from fieldwalk.solvers.label_sets import ALL_LABELS, count_choices

_MAX_LOCAL_CYCLES = 8
_LOCAL_CYCLE_RADIUS = 5  # In edges from a site that has changed
_ENERGY_WORK_PER_SITE = 4


class Polisher:
    """Expansions that offer each site only the labels of its set. At first the sets have every label."""

    def __init__(self, search: Search, budget: Budget) -> None:
        self.search = search
        self.model = search.model
        self.budget = budget
        self.cuts = Cuts(self.model, search.pool)
        self.label_sets = ALL_LABELS

    def sites_with_a_choice(self, labels: Array) -> Array:
        """The live sites whose sets have a label other than their own."""
        if self.label_sets is ALL_LABELS:
            return self.cuts.live_sites
        return np.flatnonzero(count_choices(self.label_sets, labels, self.search.pool) > 0)

    def expand(self, labels: Array, sites: Array) -> int:
        """Expand every label once at `sites`, in a random order, and return how many changes that made."""
        order = self.search.run.random.permutation(self.model.n_labels)
        outcome = self.cuts.cycle(labels, sites, order, self.label_sets)
        self.budget.spent += outcome.work
        return outcome.changed

    def fuse_with_best(self, labels: Array, sweeps: int = 1) -> None:
        """Fuse `labels` with the best labelling, starting from whichever is better."""
        search = self.search
        earlier_best = search.labels
        search.offer(labels)
        fused = search.labels.copy()
        outcome = self.cuts.fuse(fused, earlier_best if search.labels is labels else labels)
        self.budget.spent += outcome.work + _ENERGY_WORK_PER_SITE * len(fused)
        if outcome.changed:
            search.accept(fused, sweeps)
        else:
            search.record(np.array([search.energy]), sweeps)

    def expand_near_changes(self, before: Array) -> None:
        """Expand the best labelling around whatever has changed since `before`, until nothing does."""
        search = self.search
        for _ in range(_MAX_LOCAL_CYCLES):
            has_changed = search.labels != before
            if search.stop_reason() or not has_changed.any():
                return
            before = search.labels
            labels = before.copy()
            if self.expand(labels, with_neighbours(self.model, has_changed, _LOCAL_CYCLE_RADIUS)):
                search.accept(labels)

    def expand_everywhere(self) -> None:
        """Expand the best labelling at every site, and then around the changes."""
        before = self.search.labels
        labels = before.copy()
        if self.expand(labels, self.sites_with_a_choice(labels)):
            self.search.accept(labels)
            self.expand_near_changes(before)
