"""Resampling one block of sixteen chains, a chain to a lane, by forward filtering and backward sampling.

Given the labels outside it, a block is a Markov chain. `filter_forward` passes messages from its first position to its
last, and `sample_backward` draws labels from the last to the first, as `move` describes. Labels are held as floats, and
a dead site's is negative.
"""

from math import inf
from typing import NamedTuple

from fieldwalk.compute.aliases import Buffer, Ints, Lanes
from fieldwalk.compute.jit import inline
from fieldwalk.compute.lanes import any_lane, bits, floats, from_bits, ints, lane_sum, maximum, minimum, where
from fieldwalk.compute.memory import add_rows, gather, prefetch_rows, read_rows, scatter
from fieldwalk.compute.random import uniform
from fieldwalk.mcmc.contract import Recorder
from fieldwalk.mcmc.kernels.move import Move
from fieldwalk.mcmc.kernels.scratch import FORWARD, LINK_TABLE, LINK_WEIGHT, OLD_LABELS, ScratchLayout
from fieldwalk.mcmc.kernels.semirings import Semiring, absorb_message, cumulate, identity, send_message
from fieldwalk.models.chains import Chains, link_into, outside_link, outside_links, sites_at
from fieldwalk.models.costs import Link, add_links, store_link
from fieldwalk.models.field import Field

_PREFETCH_DISTANCE = 8  # Positions. Further ahead hides more of the memory's latency, but holds more of the cache.
_PREFETCH_CYCLE = 4  # The positions over which prefetching goes round the outside links. A power of two.
_MIN_QUANTILE = 2.0**-25  # Below every value of `uniform`. A quantile of 0 could pick a label of no probability.


class Context(NamedTuple):
    """What stays the same for every block in one call of the kernel."""

    move: Move
    layout: ScratchLayout
    recorder: Recorder


class Block(NamedTuple):
    """Positions `first` to `last`, inclusive, of a batch of chains that has `chain_length` positions."""

    batch: int
    first: int
    last: int
    chain_length: int


@inline
def _local_costs(
    field: Field, chains: Chains, context: Context, block: Block, t: int, scratch: Buffer, record: Buffer
) -> Lanes:
    """Put position t's unary costs in its record, and at `FORWARD` their sum with the edges that leave the block.

    Return the minimum of that sum.
    """
    batch = block.batch
    sites = sites_at(chains, field, batch, t)
    links = scratch + context.layout.links

    # At the block's ends the chain's own edges leave it too. They take the numbers on either side of the others.
    first_outside, stop_outside = outside_links(chains, field, batch, t)
    first_link = first_outside - 1 if t == block.first else first_outside
    stop_link = stop_outside + 1 if t == block.last else stop_outside
    n_links = 0 if context.move.ignore_outside_edges else stop_link - first_link

    for i in range(n_links):  # Fetched first, so that their latency passes while the unary costs are read.
        number = first_link + i
        if number < first_outside:
            neighbours = sites_at(chains, field, batch, t - 1)
            incoming = link_into(chains, field, batch, t)
            link = Link(incoming.weight, incoming.table ^ 1)  # The same edge, seen from this end.
        elif number < stop_outside:
            neighbours, link = outside_link(chains, field, batch, sites, number)
        else:
            neighbours = sites_at(chains, field, batch, t + 1)
            link = link_into(chains, field, batch, t + 1)
        store_link(links, i, link, gather(context.recorder.labels, 0, neighbours))
    if n_links == 0:  # `add_links` needs a link, so give it one of no weight.
        store_link(links, 0, Link(floats(0), ints(0)), floats(0))

    unary = record + context.layout.unary
    read_rows(field.unary, sites, unary)
    min_unary = floats(inf)
    for k in range(field.cost.size):
        min_unary = minimum(unary[k], min_unary)
    workspace = scratch + context.layout.workspace
    return add_links(field.cost, links, max(n_links, 1), unary, min_unary, record + FORWARD, workspace)


@inline
def _prefetch(field: Field, chains: Chains, context: Context, batch: int, t: int) -> None:
    """Ask the cache for position t's unary costs, and for the labels at the far end of one of its outside links.

    A cache line holds the labels of many positions, so successive positions can take different links.
    """
    sites = sites_at(chains, field, batch, t)
    first, stop = outside_links(chains, field, batch, t)
    prefetch_rows(field.unary, sites, field.cost.size)
    if stop > first:
        place_in_cycle = t & (_PREFETCH_CYCLE - 1)
        number = first + place_in_cycle * (stop - first) // _PREFETCH_CYCLE
        neighbours, _ = outside_link(chains, field, batch, sites, number)
        prefetch_rows(context.recorder.labels, neighbours, 1)


@inline
def filter_forward(
    field: Field, chains: Chains, semiring: Semiring, context: Context, block: Block, beta: float, scratch: Buffer
) -> None:
    """Fill in the record of each of a block's positions."""
    layout = context.layout
    n_labels = field.cost.size
    message = scratch + layout.message
    workspace = scratch + layout.workspace
    normaliser = floats(0)
    previous_labels = floats(-1)  # As if a dead site came before the block.
    for t in range(block.first, block.last + 1):
        record_start = layout.records + (t - block.first) * layout.record_size
        record = scratch + record_start
        labels = gather(context.recorder.labels, 0, sites_at(chains, field, block.batch, t))
        min_cost = _local_costs(field, chains, context, block, t, scratch, record)

        incoming = link_into(chains, field, block.batch, t)
        has_dead_end = minimum(labels, previous_labels) < 0.0
        link = Link(where(has_dead_end, 0.0, incoming.weight), incoming.table)
        record[OLD_LABELS] = labels
        record[LINK_WEIGHT] = link.weight
        record[LINK_TABLE] = from_bits(link.table)

        if t > block.first:
            previous_record = scratch + (record_start - layout.record_size)
            send_message(semiring, field.cost, link, previous_record + FORWARD, normaliser, beta, message, workspace)
        else:
            for k in range(n_labels):
                message[k] = identity(semiring)
        _prefetch(field, chains, context, block.batch, min(t + _PREFETCH_DISTANCE, block.chain_length - 1))
        normaliser = absorb_message(semiring, n_labels, record + FORWARD, min_cost, message, beta)
        previous_labels = labels


@inline
def _shift_quantile(
    n_labels: int, cumulative: Buffer, total: Lanes, labels: Lanes, uniforms: Lanes, shift: Lanes
) -> Lanes:
    """A uniform point of the interval that `labels` have in `cumulative / total`, plus `shift`, modulo 1."""
    low = floats(0)
    high = floats(0)
    label = floats(0)
    for k in range(n_labels):
        low = where(label < labels, cumulative[k], low)
        high = where(label == labels, cumulative[k], high)
        label += 1.0
    shifted = (low + (high - low) * uniforms) / total + shift
    wrapped = where(shifted > 1.0, shifted - 1.0, shifted)
    # A label of no probability has no interval to shift, so it is drawn afresh.
    return where(high > low, maximum(wrapped, _MIN_QUANTILE), uniforms)


@inline
def _invert_cumulative(n_labels: int, cumulative: Buffer, target: Lanes, unary: Buffer) -> tuple[Lanes, Lanes]:
    """The first label whose cumulative odds reach `target`, which is in (0, total], and its unary cost."""
    label = floats(0)
    cost = unary[0]
    next_label = floats(0)
    for k in range(n_labels - 1):
        next_label += 1.0
        falls_short = cumulative[k] < target
        label = where(falls_short, next_label, label)
        cost = where(falls_short, unary[k + 1], cost)
    return label, cost


@inline
def _add_to_tally(recorder: Recorder, n_labels: int, sites: Ints, cumulative: Buffer, total: Lanes) -> None:
    """Turn `cumulative` into probabilities, in place, and add them to the tally: a Rao-Blackwellised estimate."""
    scale = 1.0 / total
    previous = floats(0)
    for k in range(n_labels):
        current = cumulative[k]
        cumulative[k] = (current - previous) * scale
        previous = current
    add_rows(recorder.tally, sites, cumulative)


@inline
def sample_backward(
    field: Field,
    chains: Chains,
    semiring: Semiring,
    context: Context,
    block: Block,
    beta: float,
    scratch: Buffer,
    energy: float,
) -> float:
    """Draw a block's labels from the records of `filter_forward`. Return `energy` plus their unary costs."""
    move = context.move
    layout = context.layout
    recorder = context.recorder
    cost = field.cost
    streams = scratch
    cumulative = scratch + layout.message
    workspace = scratch + layout.workspace
    shift = move.min_shift + (move.max_shift - move.min_shift) * uniform(streams)

    # The link to position t + 1, and the labels there. The last position's local costs already include that link.
    link = Link(floats(0), ints(0))
    old_next = floats(0)
    new_next = floats(0)
    for t in range(block.last, block.first - 1, -1):
        record = scratch + (layout.records + (t - block.first) * layout.record_size)
        forward = record + FORWARD
        old_labels = record[OLD_LABELS]
        quantile = uniform(streams)
        total = cumulate(semiring, cost, link, new_next, forward, beta, cumulative, workspace)
        if move.max_shift > 0:
            # The old label's interval lies in the conditional under the old neighbour, which is often the same one.
            old_cumulative = cumulative
            old_total = total
            if any_lane((bits(old_next) ^ bits(new_next)) > 0):
                old_cumulative = scratch + layout.old_cumulative
                old_total = cumulate(semiring, cost, link, old_next, forward, beta, old_cumulative, workspace)
            quantile = _shift_quantile(cost.size, old_cumulative, old_total, old_labels, quantile, shift)
        new_labels, unary_costs = _invert_cumulative(cost.size, cumulative, quantile * total, record + layout.unary)

        link = Link(record[LINK_WEIGHT], bits(record[LINK_TABLE]))
        old_next = maximum(old_labels, 0.0)
        new_next = new_labels

        sites = sites_at(chains, field, block.batch, t)
        is_dead = old_labels < 0.0
        scatter(recorder.labels, sites, ints(where(is_dead, old_labels, new_labels)))
        energy += lane_sum(unary_costs)
        if len(recorder.tally):
            upcoming = sites_at(chains, field, block.batch, max(t - _PREFETCH_DISTANCE, 0))
            prefetch_rows(recorder.tally, upcoming, cost.size)
            _add_to_tally(recorder, cost.size, sites, cumulative, total)
    return energy
