"""Local search: iterated conditional modes, and Andres and others' lazy flipper to a depth of two.

A site is pending until it has been visited since it, or a neighbour, last changed. A change in energy is a complex
number, as in `models.factors`: the imaginary part counts forbidden terms, and the real part is the rest.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.models.factors import is_lower_change, relabelling_change
from fieldwalk.models.field import Field, arc_term, arcs, neighbour
from fieldwalk.models.model import Model
from fieldwalk.models.scale import ordinary_cost

_MIN_GAIN = 1e-9  # In ordinary costs. A smaller gain may be rounding, which could go round in circles.
_NO_LABEL = -1

# Very roughly, the nanoseconds for each arc of a pending site
_WORK_PER_LABEL = 4
_WORK_PER_LABEL_PAIR = 8


class _State(NamedTuple):
    labels: Array
    pending: Array
    site_deltas: Array
    """The change in energy from giving the visited site each label."""
    partner_deltas: Array
    """The same for the neighbour that may change with it."""
    min_gain: float
    max_cost_range: float
    """How far the cost of an edge of weight 1 can vary."""


@inline
def _flip(field: Field, state: _State, site: int, label: int) -> None:
    state.labels[site] = label
    state.pending[site] = True
    first_arc, stop_arc = arcs(field.edges, site)
    for arc in range(first_arc, stop_arc):
        state.pending[neighbour(field.edges, site, arc)] = True


@inline
def _best_label(field: Field, labels: Array, site: int, threshold: complex, deltas: Array) -> int:
    """Fill `deltas`, and return the label with the lowest if that is below `threshold`, or else `_NO_LABEL`."""
    best_label = _NO_LABEL
    best_delta = threshold
    for label in range(field.cost.size):
        deltas[label] = relabelling_change(field, labels, site, label)
        if is_lower_change(deltas[label], best_delta):
            best_label = label
            best_delta = deltas[label]
    return best_label


@inline
def _try_pair(field: Field, state: _State, site: int, partner: int) -> bool:
    """Make the best change of two neighbours together, if any helps. `site_deltas` must be filled already."""
    labels = state.labels
    shared_weight = 0.0
    first_arc, stop_arc = arcs(field.edges, site)
    for arc in range(first_arc, stop_arc):
        if neighbour(field.edges, site, arc) == partner:
            weight, _ = arc_term(field.edges, site, arc)
            shared_weight += abs(weight)
    # Two changes together gain at most this over the two apart, which rules out most of the site's labels.
    max_interaction = 2 * shared_weight * state.max_cost_range

    best_delta = complex(-state.min_gain, 0)
    _best_label(field, labels, partner, best_delta, state.partner_deltas)
    min_partner_delta = np.inf
    for label in range(field.cost.size):
        if label != labels[partner]:
            min_partner_delta = min(min_partner_delta, state.partner_deltas[label].real)

    old_label = labels[site]
    best_site_label = _NO_LABEL
    best_partner_label = _NO_LABEL
    for label in range(field.cost.size):
        site_delta = state.site_deltas[label]
        if label != old_label and site_delta.real + min_partner_delta < max_interaction:
            labels[site] = label
            partner_label = _best_label(field, labels, partner, best_delta - site_delta, state.partner_deltas)
            if partner_label != _NO_LABEL:
                best_site_label = label
                best_partner_label = partner_label
                best_delta = site_delta + state.partner_deltas[partner_label]
    labels[site] = old_label

    if best_site_label == _NO_LABEL:
        return False
    _flip(field, state, site, best_site_label)
    _flip(field, state, partner, best_partner_label)
    return True


@kernel
def _sweep(task_counters: Array, worker: int, field: Field, state: _State, pairs: bool) -> None:
    """Give each pending site its best label. If it has that already, then with `pairs` try it with each neighbour."""
    labels = state.labels
    threshold = complex(-state.min_gain, 0)
    for site in range(len(labels)):
        if stopped(task_counters):
            return
        was_pending = state.pending[site]
        state.pending[site] = False
        if not was_pending or labels[site] < 0:
            continue
        label = _best_label(field, labels, site, threshold, state.site_deltas)
        if label != _NO_LABEL:
            _flip(field, state, site, label)
        elif pairs:
            first_arc, stop_arc = arcs(field.edges, site)
            for arc in range(first_arc, stop_arc):
                partner = neighbour(field.edges, site, arc)
                if labels[partner] < 0 or state.pending[partner]:  # A pending partner will try the pair itself.
                    continue
                if stopped(task_counters) or _try_pair(field, state, site, partner):
                    break


class Flips:
    """Improves `labels` in place by changing one site at a time, or with `pairs` two neighbours as well."""

    def __init__(self, model: Model, labels: Array, pairs: bool, pool: WorkerPool) -> None:
        self.model = model
        self.labels = labels
        self.pairs = pairs
        self.pool = pool
        self._state = _State(
            labels=labels,
            pending=model.site_mask == 0,
            site_deltas=np.empty(model.n_labels, complex),
            partner_deltas=np.empty(model.n_labels, complex),
            min_gain=float(_MIN_GAIN * ordinary_cost(model)),
            max_cost_range=float(model.max_cost_range) if model.is_pairwise else np.inf,
        )

    def sweep(self) -> bool:
        """Visit the pending sites, and say whether any are pending afterwards."""
        n_labels = self.model.n_labels
        work_per_arc = _WORK_PER_LABEL_PAIR * n_labels**2 if self.pairs else _WORK_PER_LABEL * n_labels
        work = np.count_nonzero(self._state.pending) * self.model.degree * work_per_arc
        finished = self.pool.run(_sweep, self.model.field, self._state, self.pairs, work=work, tasks=1)
        return not finished or bool(self._state.pending.any())
