"""Where messages are stored, and the order in which sites pass them.

Sites go into batches of sixteen that share no edge, one site to a lane. Batches are numbered in the order of a
forward pass. A link is one edge from each site of a batch, and `arc` is a link's position among those of its batch.
An edge holds a single message, which points at whichever end is to be visited next.

There are two kinds of storage, and the kernel reaches both through the generic functions here. Each function's own
body serves `GraphStorage`. A `slot` is workspace for one link's message, which only that kind needs.
"""

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Buffer, Ints
from fieldwalk.compute.jit import generic, inline
from fieldwalk.compute.lanes import WIDTH, ints, lane_numbers, where
from fieldwalk.compute.memory import buffer, load_ints, prefetch_rows, read_rows, write_rows
from fieldwalk.models.chains import Schedule
from fieldwalk.models.costs import Link
from fieldwalk.models.field import Field

DUMMY_ROWS = 256
"""A lane with no edge writes zeros to a dummy row. There are many, so that threads seldom write to the same one."""
_LINKS_PER_DUMMY_ROW = 16


class GraphStorage(NamedTuple):
    """A graph's messages: a row for each edge, copied to the lanes and back whenever it is used.

    On a chain, or at a hub, most lanes are idle. So a batch or a link may be stored only up to its last busy lane,
    and an array of those ends with sixteen spare entries, so that a whole vector can be read anywhere.
    """

    messages: Array
    """(edges + `DUMMY_ROWS`, labels), with the labels padded to a whole quad."""
    batch_starts: Array
    """Entries b and b + 1 delimit the lanes of batch b in `MessageLayout.sites`."""
    n_links: int
    link_starts: Array | None
    """Entries i and i + 1 delimit the lanes of link i in the arrays that follow. If None, every link has sixteen."""
    rows: Array
    """The row of each lane's edge in `messages`."""
    others: Array
    weights: Array
    tables: Array


class GridStorage(NamedTuple):
    """A grid's messages, kept in the order of the lanes so that they are used in place.

    The two links at the ends of sixteen edges share a block: a vector for each label, then a vector of weights.
    """

    blocks: Array
    addresses: Array
    """The element of `blocks` at which each link's block starts."""


class MessageLayout(NamedTuple):
    """The batches of a model, their links, and the storage of the links' messages."""

    sites: Array
    """The sites of the batches, end to end."""
    first_links: Array
    """Batch b has the links from `first_links[b]` up to `first_links[b + 1]`."""
    leads_forward: Array
    """Whether each link leads to later batches."""
    storage: Any
    """A `GraphStorage` or a `GridStorage`."""
    schedule: Schedule


@generic
def batch_lanes(storage: Any, batch: int) -> tuple[int, int]:
    """Where a batch starts in `MessageLayout.sites`, and how many lanes are stored."""
    first = np.int64(storage.batch_starts[batch])
    return first, storage.batch_starts[batch + 1] - first  # type: ignore[return-value]


@inline
def batch_sites(layout: MessageLayout, field: Field, batch: int) -> Ints:
    """A batch's sites, with the dead site in idle lanes."""
    first, n_lanes = batch_lanes(layout.storage, batch)
    return where(lane_numbers() < n_lanes, load_ints(layout.sites, first), field.dead)


@inline
def link_lanes(link_starts: Array | None, link: int) -> tuple[int, int]:
    """Where a link starts in the arrays of a `GraphStorage`, and how many lanes are stored. Numba keeps one branch."""
    if link_starts is None:
        return link * WIDTH, WIDTH
    return link_starts[link], link_starts[link + 1] - link_starts[link]


@inline
def _link_ints(storage: GraphStorage, values: Array, link: int, idle_value: int) -> Ints:
    first, n_lanes = link_lanes(storage.link_starts, link)
    return where(lane_numbers() < n_lanes, load_ints(values, first), idle_value)


@inline
def dummy_row(storage: GraphStorage, link: int) -> int:
    """The row of `messages` for a link's lanes that have no edge."""
    return len(storage.messages) - 1 - (link // _LINKS_PER_DUMMY_ROW) % DUMMY_ROWS


@inline
def _link_rows(storage: GraphStorage, link: int) -> Ints:
    return _link_ints(storage, storage.rows, link, dummy_row(storage, link))


@generic
def load_message(storage: Any, link: int, slot: Buffer) -> None:
    """Make a link's message ready for `message_at`."""
    read_rows(storage.messages, _link_rows(storage, link), slot)


@generic
def message_at(storage: Any, link: int, slot: Buffer) -> Buffer:
    """Where to read and write a loaded message."""
    return slot


@generic
def store_message(storage: Any, link: int, slot: Buffer) -> None:
    """Keep what was written at `message_at`."""
    write_rows(storage.messages, _link_rows(storage, link), slot)


@generic
def prefetch_message(storage: Any, link: int, slot: Buffer) -> Buffer:
    """Start to prefetch a link's message, and return the vectors that are left for the caller to prefetch.

    The link may be out of range. A graph's rows are all prefetched here, so it returns `slot`, which is in cache.
    """
    link = max(min(link, storage.n_links - 1), 0)
    prefetch_rows(storage.messages, _link_rows(storage, link), storage.messages.shape[1])
    return slot


@generic
def link_terms(storage: Any, field: Field, link: int, arc: int) -> Link:
    """A link's weights and tables. The weight is 0 where either end is dead."""
    first, n_lanes = link_lanes(storage.link_starts, link)
    weights = where(lane_numbers() < n_lanes, buffer(storage.weights, first)[0], 0.0)
    return Link(weights, _link_ints(storage, storage.tables, link, 0))


@generic
def far_sites(storage: Any, field: Field, link: int, arc: int, sites: Ints) -> Ints:
    """The sites to which a link leads from its batch's `sites`."""
    return _link_ints(storage, storage.others, link, field.dead)


@batch_lanes.register(GridStorage)
def _grid_batch_lanes(storage: GridStorage, batch: int) -> tuple[int, int]:
    return batch * WIDTH, WIDTH


@load_message.register(GridStorage)
@store_message.register(GridStorage)
def _leave_in_place(storage: GridStorage, link: int, slot: Buffer) -> None:
    pass


@message_at.register(GridStorage)
def _grid_message_at(storage: GridStorage, link: int, slot: Buffer) -> Buffer:
    return buffer(storage.blocks, storage.addresses[link])


@prefetch_message.register(GridStorage)
def _grid_prefetch_message(storage: GridStorage, link: int, slot: Buffer) -> Buffer:
    link = max(min(link, len(storage.addresses) - 1), 0)
    return buffer(storage.blocks, storage.addresses[link])


@link_terms.register(GridStorage)
def _grid_link_terms(storage: GridStorage, field: Field, link: int, arc: int) -> Link:
    # As in `Lattice`, arc 2k goes along direction k, and arc 2k + 1 against it.
    direction = arc >> 1
    end = arc & 1
    block = buffer(storage.blocks, storage.addresses[link])
    weights = block[field.cost.size]
    return Link(weights, ints(2 * field.edges.tables[direction] + end))


@far_sites.register(GridStorage)
def _grid_far_sites(storage: GridStorage, field: Field, link: int, arc: int, sites: Ints) -> Ints:
    step = field.edges.steps[arc >> 1]
    return sites + (-step if arc & 1 else step)
