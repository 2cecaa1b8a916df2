"""The default minimiser for two labels whose costs are not submodular: spin glasses, QUBOs and the like.

Roof duality gives a bound, and labels the sites that it can. The others are the *core*. Sixteen replicas anneal that,
and elimination then solves it exactly if it is narrow enough.
"""

from collections.abc import Callable
from math import inf, log2

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.methods import exact_if_cheap, is_small
from fieldwalk.inference.minimising.budget import (
    CHEAP_ELIMINATION_WORK,
    TINY_MODEL_SITES,
    WIDE_GAP,
    elimination_allowance,
)
from fieldwalk.inference.minimising.descent import ensure_labelling
from fieldwalk.inference.minimising.hybrid import Hybrid
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.minimising.spin_annealing import SpinAnnealer, is_gap_closed
from fieldwalk.models.costs import TableCost
from fieldwalk.models.footprint import check_room
from fieldwalk.models.model import Model
from fieldwalk.models.subfield import subfield
from fieldwalk.solvers.binary.roof import UNLABELLED, Roof, min_roof_gap
from fieldwalk.solvers.binary.terms import HARD, Terms, list_terms
from fieldwalk.solvers.exact import MAX_ENTRIES
from fieldwalk.solvers.rounding import SUM_ROUNDING

_MIN_SITES = 17  # Elimination solves any smaller model at once.
_MAX_SITES = 2**21  # Sixteen replicas of more would take gigabytes.
_BYTES_PER_SITE = 600
_BYTES_PER_ARC = 100

_MAX_SPARSE_DEGREE = 32  # Beyond this, cuts seldom label anything, so annealing comes first.
_MAX_QUICK_CUT_EDGES = 2**16
_HOPELESS_GAP = 0.1  # Of the excess energy
_MAX_ELIMINATION_DEGREE = 2 * log2(MAX_ENTRIES)  # A graph of width w has at most w edges for each site.
_MAX_CORE_SHARE = 0.75  # A core with more of the sites is not worth a new pilot run.
_MAX_CONVERGED_CORE_SHARE = 0.5
_MAX_OPPOSED_SHARE = 0.2  # With less of the edges' weight opposed, expansions move whole regions, as flips cannot.


def minimize_two_labels(search: Search) -> str | None:
    """Search, and say why it stopped. None means that the general methods should go on, or suit the model better."""
    model = search.model
    if not _may_be_frustrated(model) or search.stop_reason():
        return None
    check_room(model, len(model.site_mask) * (_BYTES_PER_SITE + _BYTES_PER_ARC * model.degree), "minimising this model")
    if search.may_drop_steps and not is_small(model) and model.degree <= _MAX_SPARSE_DEGREE:
        # Time may run out before the cut or the pilot ends, and messages give a fair labelling much sooner.
        Hybrid(search, warm=False, sampling=False).solve()
        if stopped := search.stop_reason():
            return stopped
    sites = np.flatnonzero(model.site_mask == 0)
    terms = _terms_of(search, sites, model.site_mask)
    if not terms.opposed.any():
        return None
    search.use_exact_energies()
    search.bound = max(search.bound, model.floor - SUM_ROUNDING * abs(model.floor))
    ensure_labelling(search)
    return _TwoLabels(search, terms, sites).solve()


def _may_be_frustrated(model: Model) -> bool:
    """A quick test, which no model with a named cost and positive weights passes."""
    if model.n_labels != 2 or not model.is_pairwise or model.label_costs is not None:
        return False
    cost = model.field.cost
    if not isinstance(cost, TableCost) or not _MIN_SITES <= np.count_nonzero(model.live) <= _MAX_SITES:
        return False
    tables = cost.exact
    diagonals = tables[:, 0, 0] + tables[:, 1, 1]
    return cost.negated_offset > 0 or bool((diagonals > (tables[:, 0, 1] + tables[:, 1, 0]) * (1 + SUM_ROUNDING)).any())


def _terms_of(search: Search, sites: Array, labels: Array) -> Terms:
    """The choice of label at `sites`, with the other sites as in `labels`."""
    zeros = labels.copy()
    zeros[sites] = 0
    return search.in_time(list_terms, search.model, sites, zeros, np.ones_like(zeros))


class _TwoLabels:
    def __init__(self, search: Search, terms: Terms, sites: Array) -> None:
        self.search = search
        self.terms = terms
        self.sites = sites
        self.core = sites
        self.persistent = search.model.site_mask.copy()
        """A labelling that some optimum shares outside the core."""
        self.roof: Roof | None = None
        self.annealer: SpinAnnealer | None = None

    def solve(self) -> str | None:
        search = self.search
        is_sparse = self.terms.degree <= _MAX_SPARSE_DEGREE
        stages: list[Callable[[], object]]
        if not is_sparse:
            stages = [self._anneal, self._cut, self._eliminate]
        elif is_small(search.model):  # The pilot gives an answer sooner than the cut.
            stages = [self._prepare_annealer, self._cut, self._eliminate_if_tiny, self._anneal, self._eliminate]
        else:
            stages = [self._cut, self._anneal, self._eliminate]
        for stage in stages:
            stage()
            self._raise_bound()
            if stopped := search.stop_reason():
                return stopped

        if is_gap_closed(search):
            return "gap"
        annealer = self._prepare_annealer()
        if not annealer.is_faithful or search.energy >= HARD or (is_sparse and self._is_nearly_submodular()):
            return None
        if search.run.time_limit < inf:
            annealer.anneal(until_time_limit=True)
        return search.stop_reason() or self._final_reason()

    def _final_reason(self) -> str:
        """A gap that is narrow only beside penalties shows nothing. The cut then labels few of the sites."""
        reason = self.search.final_reason()
        if reason == "optimal":
            return reason
        if is_gap_closed(self.search):
            return "gap"
        is_mostly_labelled = len(self.core) <= _MAX_CONVERGED_CORE_SHARE * len(self.sites)
        return "converged" if reason != "stalled" and is_mostly_labelled else "stalled"

    def _prepare_annealer(self) -> SpinAnnealer:
        if self.annealer is None or len(self.core) < _MAX_CORE_SHARE * len(self.annealer.sites):
            terms = self.terms if self.core is self.sites else _terms_of(self.search, self.core, self.persistent)
            self.annealer = SpinAnnealer(self.search, terms, self.core, self.persistent.copy())
        return self.annealer

    def _anneal(self) -> None:
        self._prepare_annealer().anneal()

    def _cut(self) -> None:
        """Find the roof dual, and give the best labelling its persistent labels."""
        search = self.search
        if not self._is_worth_cutting():
            return
        self.roof = search.in_time(Roof, self.terms, search.run)
        is_labelled = self.roof.labels != UNLABELLED
        if not is_labelled.any():
            return
        self.core = self.sites[~is_labelled]
        self.persistent = search.labels.copy()
        self.persistent[self.sites[is_labelled]] = self.roof.labels[is_labelled]
        if len(self.core):
            search.offer(self.persistent.copy())
        else:
            search.accept(self.persistent)
            search.proved_optimal = True

    def _is_worth_cutting(self) -> bool:
        """Not if that is slow, and is sure to leave a very wide gap."""
        if self.terms.degree <= _MAX_SPARSE_DEGREE or len(self.terms.pairs) <= _MAX_QUICK_CUT_EDGES:
            return True
        return min_roof_gap(self.terms, self.search.labels[self.sites] == 1) < _HOPELESS_GAP * self.search.excess

    def _raise_bound(self) -> None:
        """The roof's bound is relative to a feasible labelling, and is the more precise the better that is."""
        search = self.search
        if self.roof is not None and search.energy < HARD and not search.proved_optimal:
            max_gain = search.in_time(self.roof.max_gain, search.labels[self.sites] == 1)
            search.bound = max(search.bound, search.energy - max_gain - SUM_ROUNDING * abs(search.energy))
            search.record(np.array([search.energy]), sweeps=0)

    def _eliminate_if_tiny(self) -> None:
        if len(self.core) < TINY_MODEL_SITES:
            self._eliminate_within(CHEAP_ELIMINATION_WORK, share=0)

    def _eliminate(self) -> None:
        self._eliminate_within(*elimination_allowance(self.search.gap_exceeds(WIDE_GAP)))

    def _eliminate_within(self, work: float, share: float) -> None:
        search = self.search
        model = search.model
        core = model if self.core is self.sites else search.in_time(subfield, model, self.core, self.persistent)
        if core.degree > _MAX_ELIMINATION_DEGREE:
            return
        exact = search.in_time(exact_if_cheap, core, search.run, work, share)
        if exact is not None and search.in_time(exact.solve, 0.0):
            (optimum,) = search.in_time(exact.draws, 1, np.uint64(0))  # The key only breaks ties.
            labels = self.persistent.copy()
            labels[self.core] = optimum[core.site_mask == 0]
            search.accept(labels)
            search.proved_optimal = True

    def _is_nearly_submodular(self) -> bool:
        weights = self.terms.capacities.sum(axis=1)
        return bool(weights @ self.terms.opposed < _MAX_OPPOSED_SHARE * weights.sum())
