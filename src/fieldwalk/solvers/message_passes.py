"""The kernel of sequential min-sum message passing: Kolmogorov's TRW-S, and belief propagation.

Site s sums its unary costs and its messages into a belief θ_s, and sends along each edge ahead of it

    m_st(b) = min over a of [γ_s · θ_s(a) − m_ts(a) + w_st · V(a, b)].

With γ = 1 that is belief propagation. In TRW-S, γ_s = 1 / max(edges to earlier sites, edges to later sites). The
minima that are taken out of the beliefs and messages in one pass then add up to a lower bound on the energy,
whatever the messages were.

The bound survives float32. Every term of θ is positive, so its rounding error is a small multiple of θ itself,
and γ and the minima are shrunk by that much.
"""

from math import inf
from typing import NamedTuple

from fieldwalk.compute.aliases import Array, Buffer, Ints, Lanes
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, absolute, floats, ints, lane_numbers, lane_sum, maximum, minimum, where
from fieldwalk.compute.memory import QUAD, buffer, gather, load_where, prefetch, read_rows, scatter, store_where
from fieldwalk.compute.workers import await_tasks, first_task, next_task, stopped
from fieldwalk.models.costs import VECTORS_PER_LINK, add_links, min_message, store_link
from fieldwalk.models.field import Field
from fieldwalk.solvers.label_sets import LABELS_PER_WORD
from fieldwalk.solvers.message_layout import (
    MessageLayout,
    batch_lanes,
    batch_sites,
    far_sites,
    link_terms,
    load_message,
    message_at,
    prefetch_message,
    store_message,
)

TRWS_GAMMA = 0.0
"""In place of a fixed γ, this asks for each site's own."""
ROW_OVERRUN = QUAD - 1
"""How many vectors `read_rows` may write past the last label."""

# A belief's relative error is at most float32's unit roundoff for each rounding that it has been through. These are
# the allowances for a site's edges and for the site itself, besides those inside a message.
_UNIT_ROUNDOFF = 2.0**-24
_ROUNDINGS_PER_EDGE = 3.0
_ROUNDINGS_PER_SITE = 6

_PREFETCH_VECTORS = 12  # A pass is bound by memory. It prefetches the first batch that is over this far ahead.


class WorkspaceLayout(NamedTuple):
    """Where each part of a worker's workspace starts, in vectors."""

    zeros: int
    """Stands in for a message, where a batch has no more links."""
    unary: int
    """For a batch that is stored with fewer than sixteen lanes."""
    belief: int
    costs: int
    cost_scratch: int
    """For the pairwise cost's own operations."""
    slots: int
    """A slot for the message of each link of a batch."""
    stashed_links: int
    slot_size: int
    total_size: int


def lay_out_workspace(n_labels: int, max_links: int) -> WorkspaceLayout:
    slot_size = n_labels + ROW_OVERRUN
    cost_scratch_size = 2 * n_labels + 8  # As `models.costs.operations` requires.
    zeros = 0
    unary = zeros + n_labels
    belief = unary + n_labels
    costs = belief + n_labels
    cost_scratch = costs + n_labels
    slots = cost_scratch + cost_scratch_size
    stashed_links = slots + max_links * slot_size
    total_size = stashed_links + max_links * VECTORS_PER_LINK
    return WorkspaceLayout(zeros, unary, belief, costs, cost_scratch, slots, stashed_links, slot_size, total_size)


class Job(NamedTuple):
    """The settings and outputs of one call of `run_passes`."""

    unary: Array
    """For each batch in turn, a (labels, lanes) table, with each site's minimum taken out."""
    gamma: float
    """γ for every site, or `TRWS_GAMMA`."""
    max_message: float
    message_roundings: int
    """How many roundings the computation of a message can involve."""
    first_pass: int
    stop_pass: int
    """The range of passes to make. Even ones go forward."""
    labels: Array
    """The last pass fills these, unless they are empty."""
    label_sets: Array
    """And these, unless they are empty: each site's chosen label, and those whose beliefs are nearly the lowest."""
    tolerance: float
    """How nearly, for each unit of the weight of the site's edges."""
    task_bounds: Array
    """Each task's share of the last pass's bound."""
    workspaces: Array
    """A row for each worker."""
    offsets: WorkspaceLayout


@kernel
def batch_unary(
    field: Field, layout: MessageLayout, first_batch: int, stop_batch: int, batched: Array, workspace: Array
) -> None:
    """Copy the unary costs of a range of batches to `batched`, in the form of `Job.unary`."""
    costs = buffer(workspace, 0)
    n_labels = field.cost.size
    for batch in range(first_batch, stop_batch):
        read_rows(field.unary, batch_sites(layout, field, batch), costs)
        min_cost = floats(inf)
        for label in range(n_labels):
            min_cost = minimum(costs[label], min_cost)
        first, n_lanes = batch_lanes(layout.storage, batch)
        for label in range(n_labels):
            store_where(batched, first * n_labels + label * n_lanes, lane_numbers() < n_lanes, costs[label] - min_cost)


@inline
def _unary_costs(field: Field, layout: MessageLayout, job: Job, batch: int, workspace: Buffer) -> Buffer:
    """A batch's unary costs, with 0 in idle lanes."""
    n_labels = field.cost.size
    first, n_lanes = batch_lanes(layout.storage, batch)
    if n_lanes == WIDTH:
        return buffer(job.unary, first * n_labels)
    costs = workspace + job.offsets.unary
    for label in range(n_labels):
        costs[label] = load_where(job.unary, first * n_labels + label * n_lanes, lane_numbers() < n_lanes)
    return costs


@inline
def _prefetch_distance(n_labels: int, forward: bool) -> int:
    """The batch to prefetch, relative to the current one."""
    n_batches = 1 + _PREFETCH_VECTORS // n_labels
    return n_batches if forward else -n_batches


@inline
def _load_messages(
    field: Field, layout: MessageLayout, offsets: WorkspaceLayout, batch: int, workspace: Buffer
) -> tuple[Lanes, Lanes]:
    """Load a batch's messages. Return each site's number of edges to earlier sites, and to later ones."""
    slots = workspace + offsets.slots
    first_link = layout.first_links[batch]
    n_earlier = floats(0)
    n_later = floats(0)
    for link in range(first_link, layout.first_links[batch + 1]):
        arc = link - first_link
        load_message(layout.storage, link, slots + arc * offsets.slot_size)
        weights = link_terms(layout.storage, field, link, arc).weight
        n_edges = where(weights == 0.0, 0.0, 1.0)
        if layout.leads_forward[link]:
            n_later += n_edges
        else:
            n_earlier += n_edges
    return n_earlier, n_later


@inline
def _message_or_zeros(
    layout: MessageLayout, offsets: WorkspaceLayout, first_link: int, n_links: int, arc: int, workspace: Buffer
) -> Buffer:
    if arc >= n_links:
        return workspace + offsets.zeros
    slot = workspace + (offsets.slots + arc * offsets.slot_size)
    return message_at(layout.storage, first_link + arc, slot)


@inline
def _sum_belief(field: Field, layout: MessageLayout, job: Job, batch: int, forward: bool, workspace: Buffer) -> Lanes:
    """Put a batch's beliefs in the workspace, and return their minima."""
    n_labels = field.cost.size
    offsets = job.offsets
    belief = workspace + offsets.belief
    first_link = layout.first_links[batch]
    n_links = layout.first_links[batch + 1] - first_link
    partial_sum = _unary_costs(field, layout, job, batch, workspace)
    upcoming_unary = partial_sum + _prefetch_distance(n_labels, forward) * n_labels
    min_belief = floats(inf)
    # Four messages are added at a time, so that a 4-connected grid takes a single loop over the labels.
    for arc in range(0, max(n_links, 1), 4):
        m0 = _message_or_zeros(layout, offsets, first_link, n_links, arc, workspace)
        m1 = _message_or_zeros(layout, offsets, first_link, n_links, arc + 1, workspace)
        m2 = _message_or_zeros(layout, offsets, first_link, n_links, arc + 2, workspace)
        m3 = _message_or_zeros(layout, offsets, first_link, n_links, arc + 3, workspace)
        min_belief = floats(inf)
        for label in range(n_labels):
            prefetch(upcoming_unary + label)
            total = (partial_sum[label] + (m0[label] + m1[label])) + (m2[label] + m3[label])
            belief[label] = total
            min_belief = minimum(total, min_belief)
        partial_sum = belief
    return min_belief


@inline
def _argmin(costs: Buffer, n_labels: int) -> Lanes:
    """Each lane's cheapest label, as a float."""
    min_cost = floats(inf)
    best_label = floats(0)
    label = floats(0)
    for k in range(n_labels):
        best_label = where(costs[k] < min_cost, label, best_label)
        min_cost = minimum(costs[k], min_cost)
        label += 1.0
    return best_label


@inline
def _store_label_sets(job: Job, sites: Ints, belief: Buffer, n_labels: int, chosen: Lanes, max_belief: Lanes) -> None:
    label = floats(0)
    for word in range(len(job.label_sets)):
        members = ints(0)
        bit = ints(1)
        for k in range(word * LABELS_PER_WORD, min((word + 1) * LABELS_PER_WORD, n_labels)):
            members = where(belief[k] <= max_belief, members | bit, members)
            members = where(label == chosen, members | bit, members)
            bit = bit << 1
            label += 1.0
        scatter(job.label_sets[word], sites, members)


@inline
def _choose_labels(
    field: Field, layout: MessageLayout, job: Job, batch: int, forward: bool, workspace: Buffer, min_belief: Lanes
) -> None:
    """Label a batch's sites, given the labels already chosen behind them and the messages from ahead."""
    n_labels = field.cost.size
    storage = layout.storage
    offsets = job.offsets
    costs = workspace + offsets.costs
    slots = workspace + offsets.slots
    stashed_links = workspace + offsets.stashed_links
    sites = batch_sites(layout, field, batch)

    unary = _unary_costs(field, layout, job, batch, workspace)
    for label in range(n_labels):
        costs[label] = unary[label]
    n_stashed = 0
    total_weight = floats(0)
    first_link = layout.first_links[batch]
    for link in range(first_link, layout.first_links[batch + 1]):
        arc = link - first_link
        terms = link_terms(storage, field, link, arc)
        total_weight += absolute(terms.weight)
        if layout.leads_forward[link] == forward:
            message = message_at(storage, link, slots + arc * offsets.slot_size)
            for label in range(n_labels):
                costs[label] += message[label]
        else:
            far_labels = gather(job.labels, 0, far_sites(storage, field, link, arc, sites))
            store_link(stashed_links, n_stashed, terms, far_labels)
            n_stashed += 1
    add_links(field.cost, stashed_links, n_stashed, costs, floats(0), costs, workspace + offsets.cost_scratch)

    chosen = _argmin(costs, n_labels)
    old_labels = gather(job.labels, 0, sites)
    is_dead = old_labels < 0.0
    scatter(job.labels, sites, ints(where(is_dead, old_labels, chosen)))
    max_belief = min_belief + total_weight * job.tolerance
    _store_label_sets(job, sites, workspace + offsets.belief, n_labels, chosen, max_belief)


@inline
def belief_error(n_edges: Lanes, message_roundings: int) -> Lanes:
    """A bound on the relative error of a site's belief, and of the messages that are made from it."""
    return (_ROUNDINGS_PER_EDGE * n_edges + (message_roundings + _ROUNDINGS_PER_SITE)) * _UNIT_ROUNDOFF


@inline
def _send_messages(
    field: Field,
    layout: MessageLayout,
    job: Job,
    batch: int,
    forward: bool,
    workspace: Buffer,
    min_belief: Lanes,
    n_earlier: Lanes,
    n_later: Lanes,
) -> Lanes:
    """Replace each message from ahead with the one that goes the other way. Return the sites' shares of the bound."""
    n_labels = field.cost.size
    storage = layout.storage
    offsets = job.offsets
    belief = workspace + offsets.belief
    costs = workspace + offsets.costs
    cost_scratch = workspace + offsets.cost_scratch
    slots = workspace + offsets.slots
    first_link = layout.first_links[batch]
    stop_link = layout.first_links[batch + 1]
    links_ahead = _prefetch_distance(n_labels, forward) * (stop_link - first_link)

    relative_error = belief_error(n_earlier + n_later, job.message_roundings)
    if job.gamma == TRWS_GAMMA:
        n_chains = maximum(maximum(n_earlier, n_later), 1.0)
        gamma = (1.0 - relative_error) / n_chains
    else:
        gamma = floats(job.gamma)

    bound = min_belief * (1.0 - relative_error)
    for link in range(first_link, stop_link):
        if layout.leads_forward[link] != forward:
            continue
        arc = link - first_link
        slot = slots + arc * offsets.slot_size
        message = message_at(storage, link, slot)
        upcoming_message = prefetch_message(storage, link + links_ahead, slot)
        min_cost = floats(inf)
        for label in range(n_labels):
            prefetch(upcoming_message + label)
            cost = (belief[label] - min_belief) * gamma - message[label]
            costs[label] = cost
            min_cost = minimum(cost, min_cost)
        min_message(field.cost, link_terms(storage, field, link, arc), costs, min_cost, message, cost_scratch)
        if job.max_message < inf:
            for label in range(n_labels):
                message[label] = minimum(message[label], job.max_message)
        store_message(storage, link, slot)
        bound += min_cost - absolute(min_cost) * relative_error
    return bound


@inline
def run_task(
    task_counters: Array,
    field: Field,
    layout: MessageLayout,
    job: Job,
    task: int,
    forward: bool,
    is_last: bool,
    workspace: Buffer,
) -> None:
    """A task's batches in one pass. A backward pass takes them in reverse."""
    first_batch = layout.schedule.tasks[task]
    stop_batch = layout.schedule.tasks[task + 1]
    bound = 0.0
    for i in range(stop_batch - first_batch):
        if stopped(task_counters):
            return
        batch = first_batch + i if forward else stop_batch - 1 - i
        n_earlier, n_later = _load_messages(field, layout, job.offsets, batch, workspace)
        min_belief = _sum_belief(field, layout, job, batch, forward, workspace)
        if is_last and len(job.labels):
            _choose_labels(field, layout, job, batch, forward, workspace, min_belief)
        site_bounds = _send_messages(field, layout, job, batch, forward, workspace, min_belief, n_earlier, n_later)
        if is_last:
            bound += lane_sum(site_bounds)
    job.task_bounds[task] = bound


@kernel
def run_passes(task_counters: Array, worker: int, field: Field, layout: MessageLayout, job: Job) -> None:
    """One worker's part in the job's passes. A backward pass reverses the phases.

    So a pass begins with the phase in which the last one ended. A task of that phase does both in one go, and finds
    its messages still in the cache. Workers draw tickets, which number the tasks of all the phases and passes in turn.
    """
    phases = layout.schedule.phases
    n_phases = len(phases) - 1
    workspace = buffer(job.workspaces[worker], 0)
    ticket = first_task(task_counters)
    n_earlier_tasks = 0
    first_step = 0
    for pass_number in range(job.first_pass, job.stop_pass):
        goes_on = n_phases > 1 and pass_number + 1 < job.stop_pass
        for step in range(first_step, n_phases):
            phase = step if pass_number % 2 == 0 else n_phases - 1 - step
            n_passes = 2 if goes_on and step == n_phases - 1 else 1
            n_tasks = phases[phase + 1] - phases[phase]
            while ticket < n_earlier_tasks + n_tasks:
                if not await_tasks(task_counters, n_earlier_tasks):
                    return
                task = phases[phase] + ticket - n_earlier_tasks
                for own_pass in range(pass_number, pass_number + n_passes):
                    is_last = own_pass == job.stop_pass - 1
                    run_task(task_counters, field, layout, job, task, own_pass % 2 == 0, is_last, workspace)
                ticket = next_task(task_counters)
            n_earlier_tasks += n_tasks
        first_step = 1 if goes_on else 0
    await_tasks(task_counters, n_earlier_tasks)
