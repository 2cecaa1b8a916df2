"""A model as a `Problem`, and the messages of TRW-S on the model as that problem's duals."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, lane
from fieldwalk.compute.memory import aligned_zeros, buffer
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.costs import FORBIDDEN, Cost, pair_cost
from fieldwalk.models.factors import edge_terms
from fieldwalk.models.field import Field
from fieldwalk.models.footprint import check_room
from fieldwalk.models.model import Model
from fieldwalk.solvers.dual.ascent import Ascent
from fieldwalk.solvers.dual.problem import Problem, assemble
from fieldwalk.solvers.message_layout import (
    MessageLayout,
    batch_sites,
    far_sites,
    link_terms,
    load_message,
    message_at,
)
from fieldwalk.solvers.message_passes import ROW_OVERRUN
from fieldwalk.solvers.messages import Messages

# The memory of a problem, its minima, and one copy without the choices that are ruled out
_BYTES_PER_CHOICE = 80
_BYTES_PER_SLOT = 220
_BYTES_PER_DUAL = 16
_BYTES_PER_VALUE = 8

_BATCHES_PER_TASK = 2**8


@kernel
def _tabulate(cost: Cost, tables: Array, values: Array) -> None:
    for number, table in enumerate(tables):
        for a in range(cost.size):
            for b in range(cost.size):
                values[number, a, b] = pair_cost(cost, table, a, b)


def problem_bytes(model: Model) -> float:
    """Roughly the memory of a model's problem while it is being solved."""
    n_sites = len(model.site_mask)
    n_labels = model.n_labels
    edges = model.joint_field.edges
    n_slots = n_sites * model.degree if model.is_pairwise else len(edges.factors.sites)
    n_tables = int(edges.tables.max(initial=0)) // 2 + 1 if model.is_pairwise else 0
    slot_bytes = n_slots * (_BYTES_PER_SLOT + _BYTES_PER_DUAL * n_labels)
    return _BYTES_PER_CHOICE * n_sites * n_labels + slot_bytes + _BYTES_PER_VALUE * n_tables * n_labels**2


def _pairwise_factors(model: Model) -> dict[str, Array]:
    n_labels = model.n_labels
    pairs, weights, tables = edge_terms(model.field, model.site_mask)
    n_edges = len(pairs)
    distinct_tables = np.unique(tables)
    values = np.empty((len(distinct_tables), n_labels, n_labels))
    _tabulate(model.field.cost, distinct_tables, values)
    return {
        "orders": np.full(n_edges, 2),
        "origins": np.searchsorted(distinct_tables, tables) * n_labels**2,
        "weights": weights,
        "values": values.ravel(),
        "sites": _site_numbers(model)[pairs.ravel()],
        "strides": np.tile([n_labels, 1], n_edges),
    }


def _higher_order_factors(model: Model) -> dict[str, Array]:
    factors = model.field.edges.factors
    return {
        "orders": np.diff(factors.starts),
        "origins": factors.origins[:-1],
        "weights": np.ones(len(factors.starts) - 1),
        "values": factors.values,
        "sites": _site_numbers(model)[factors.sites],
        "strides": factors.strides,
    }


def _site_numbers(model: Model) -> Array:
    """The problem's number for each live site of the field."""
    return np.cumsum(model.site_mask == 0) - 1


def read_model(model: Model) -> Problem:
    """A problem on the model's live sites, with the energy of its field and the user's own precision."""
    check_room(model, problem_bytes(model), "the dual of this model")
    field = model.field
    is_live = model.site_mask == 0
    if len(field.exact):
        unary = field.exact[is_live]
        unary -= unary.min(axis=1, keepdims=True)
    else:
        unary = field.unary[is_live]
    is_allowed = unary <= np.maximum(unary.min(axis=1, keepdims=True), FORBIDDEN)
    return assemble(
        sizes=np.count_nonzero(is_allowed, axis=1),
        labels=np.broadcast_to(np.arange(model.n_labels), unary.shape)[is_allowed],
        unary=unary[is_allowed].astype(float),
        **(_pairwise_factors(model) if model.is_pairwise else _higher_order_factors(model)),
    )


def to_labelling(model: Model, problem: Problem, labels: Array) -> Array:
    """Packed labels as choices. A site whose label is forbidden takes another."""
    site_labels = np.repeat(labels[model.site_mask == 0], np.diff(problem.choice_starts))
    n_lower = np.add.reduceat(problem.labels < site_labels, problem.choice_starts[:-1])
    return np.minimum(problem.choice_starts[:-1] + n_lower, problem.choice_starts[1:] - 1)


def to_labels(model: Model, problem: Problem, labelling: Array) -> Array:
    """Choices as packed labels."""
    labels = model.site_mask.copy()
    labels[model.site_mask == 0] = problem.labels[labelling]
    return labels


@kernel
def _copy_messages(
    field: Field, layout: MessageLayout, problem: Problem, numbers: Array, scratch: Array, start: int, stop: int
) -> None:
    """After a forward pass, give the slots of some batches' sites the messages that point at them."""

    storage = layout.storage
    row = buffer(scratch, 0)
    for batch in range(start, stop):
        sites = batch_sites(layout, field, batch)
        for link in range(layout.first_links[batch], layout.first_links[batch + 1]):
            if layout.leads_forward[link]:
                continue
            arc = link - layout.first_links[batch]
            load_message(storage, link, row)
            message = message_at(storage, link, row)
            for label in range(field.cost.size):
                row[label] = message[label]
            weights = link_terms(storage, field, link, arc).weight
            others = far_sites(storage, field, link, arc, sites)
            for i in range(WIDTH):
                if lane(weights, i) == 0:
                    continue
                site = numbers[lane(sites, i)]
                labels = problem.labels[problem.choice_starts[site] : problem.choice_starts[site + 1]]
                if len(labels) == 1:
                    continue
                slot = _find_slot(problem, site, numbers[lane(others, i)])
                for k in range(len(labels)):
                    problem.duals[problem.dual_starts[slot] + k] = min(scratch[labels[k], i], FORBIDDEN)


@inline
def _find_slot(problem: Problem, site: int, other: int) -> int:
    """The slot at `site` of its first edge to `other`. It searches from whichever end has fewer edges."""
    starts = problem.site_slot_starts
    is_reversed = starts[other + 1] - starts[other] < starts[site + 1] - starts[site]
    near, far = (other, site) if is_reversed else (site, other)
    found = 0
    for slot in problem.site_slots[starts[near] : starts[near + 1]]:
        if problem.sites[slot ^ 1] == far:  # An edge's two slots differ in their last bit.
            found = slot ^ is_reversed
            break
    return found


def adopt_messages(problem: Problem, messages: Messages, pool: WorkerPool) -> None:
    """Start the duals where TRW-S has got to. Any duals give a valid bound, so its rounding does no harm.

    An edge holds only the message to its later end. One more backward pass, in the same order, gives the other.
    """
    model = messages.model
    layout = messages.layout
    if messages.passes % 2 == 0 and messages.advance(1, with_labels=False) is None:
        raise OutOfTime
    numbers = _site_numbers(model)

    def copy(batches: slice) -> None:
        scratch = aligned_zeros((model.n_labels + ROW_OVERRUN, WIDTH))
        if not pool.overdue():
            _copy_messages(model.field, layout, problem, numbers, scratch, batches.start, batches.stop)

    pool.map(copy, pieces(len(layout.first_links) - 1, _BATCHES_PER_TASK))
    order = numbers[layout.sites[model.site_mask[layout.sites] == 0]]
    is_free = np.diff(problem.choice_starts) > 1
    ascent = Ascent(problem, pool)
    ascent.run(ascent.sequential_sweep(order[is_free[order]][::-1].copy()))
