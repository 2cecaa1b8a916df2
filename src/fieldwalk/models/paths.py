"""A graph's induced paths as chains.

Each round covers the graph afresh with `path_cover`. Paths of one colour never touch, so each colour is a phase. Its
paths go into batches of sixteen, longest first, so that those of a batch have similar lengths.

The batches are stored as rows of sixteen, with a row for each position and a lane for each path. A row of dead sites
comes before each batch and after the last, and serves as positions −1 and `length`.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Ints
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import buffer, load_ints
from fieldwalk.models.chains import (
    LINKS_ALONG_CHAIN,
    Schedule,
    link_into,
    make_schedule,
    outside_link,
    outside_links,
    sites_at,
)
from fieldwalk.models.checks import check_memory
from fieldwalk.models.costs import Link
from fieldwalk.models.field import Adjacency, Field
from fieldwalk.models.path_cover import NO_ARC, PathCover, cover_with_paths

_N_ROUNDS = 2  # Each further cover puts more edges on some path, and stores another copy of the graph.
_POSITIONS_PER_TASK = 256  # Smaller tasks are shared more evenly among threads, but each has an overhead.
_BYTES_PER_LANE = 16  # An arc in `LaneArcs`, and its number while they are made


class LaneArcs(NamedTuple):
    """Rows of sixteen arcs, one for each lane. A lane with no arc has a dead site and no weight."""

    others: Array
    weights: Array
    tables: Array


class Paths(NamedTuple):
    first_rows: Array
    """The row of `along` that holds each batch's position 0."""
    along: LaneArcs
    """The arcs that lead into each position. Its `others` are the position's sites, even at the start of a path."""
    outside_starts: Array
    """Row r of `along` has the rows of `outside` from `outside_starts[r]` up to `outside_starts[r + 1]`."""
    outside: LaneArcs
    """The arcs that lead from each position to sites off its path."""


class _Round(NamedTuple):
    """One cover, laid out in batches."""

    sites: Array
    """(rows, 16)"""
    entry_arcs: Array
    """(rows, 16): the arc that leads into each of `sites`."""
    lengths: Array
    """The number of positions in each batch."""
    phases: list[list[int]]
    """The number of batches in each task of each phase."""


def lane_arcs(edges: Adjacency, arcs: Array, dead: int) -> LaneArcs:
    """The arcs with these numbers, where −1 is none."""
    # The index −1 picks the appended entry.
    return LaneArcs(
        others=np.append(edges.others, np.int32(dead))[arcs],
        weights=np.append(edges.weights, 0).astype(np.float32)[arcs],
        tables=np.append(edges.tables, np.int32(0))[arcs],
    )


@inline
def lane_link(arcs: LaneArcs, row: int) -> Link:
    """One row of arcs as a link."""
    return Link(buffer(arcs.weights, 0)[row], load_ints(arcs.tables, row * WIDTH))


def graph_paths(field: Field, site_mask: Array) -> tuple[Paths, Schedule]:
    """The chains of a field that lists its edges. Its dead sites have none."""
    edges = field.edges
    dead = field.dead
    used_arcs = np.zeros(len(edges.others), bool)
    rounds = [_lay_out_round(cover_with_paths(edges, site_mask, used_arcs), dead) for _ in range(_N_ROUNDS)]
    sites = np.concatenate([*(one.sites for one in rounds), np.full((1, WIDTH), dead, np.int32)])
    entry_arcs = np.concatenate([*(one.entry_arcs for one in rounds), np.full((1, WIDTH), NO_ARC, np.int32)])
    lengths = np.concatenate([one.lengths for one in rounds])

    # The first call counts the rows of outside arcs, and the second fills them.
    outside_starts = np.zeros(len(sites) + 1, np.int64)
    _list_outside_arcs(edges, sites, entry_arcs, outside_starts, np.empty((0, WIDTH), np.int32))
    check_memory(_BYTES_PER_LANE * WIDTH * (len(sites) + outside_starts[-1]), "covering this graph with paths")
    outside_arcs = np.full((outside_starts[-1], WIDTH), NO_ARC, np.int32)
    _list_outside_arcs(edges, sites, entry_arcs, outside_starts, outside_arcs)

    paths = Paths(
        first_rows=_first_rows(lengths),
        along=lane_arcs(edges, entry_arcs, dead)._replace(others=sites),
        outside_starts=outside_starts,
        outside=lane_arcs(edges, outside_arcs, dead),
    )
    max_links = int(np.diff(outside_starts).max()) + LINKS_ALONG_CHAIN
    return paths, make_schedule([one.phases for one in rounds], lengths, degree=max_links)


def _sums_before(values: Array) -> Array:
    """For each entry, the sum of those before it."""
    return np.cumsum(values) - values


def _first_rows(lengths: Array) -> Array:
    """The row of position 0 of each batch, when a dead row comes before each."""
    return _sums_before(lengths + 1) + 1


def _lay_out_round(cover: PathCover, dead: int) -> _Round:
    """Give each path a batch and a lane, and write its sites down that lane."""
    path_lengths = np.diff(cover.starts)
    n_paths = len(path_lengths)
    paths_per_colour = np.bincount(cover.colours)
    batches_per_colour = (paths_per_colour + WIDTH - 1) // WIDTH

    # A slot is batch · 16 + lane. Paths take slots by colour and then longest first, and each colour starts a batch.
    order = np.lexsort((-path_lengths, cover.colours))
    idle_lanes_per_colour = batches_per_colour * WIDTH - paths_per_colour
    slots = np.empty(n_paths, np.int64)
    slots[order] = np.arange(n_paths) + np.repeat(_sums_before(idle_lanes_per_colour), paths_per_colour)
    batch_of_path, lane_of_path = np.divmod(slots, WIDTH)
    longest_of_batch = order[lane_of_path[order] == 0]
    lengths = path_lengths[longest_of_batch]

    # The row and the lane of each entry of `cover.sites`.
    positions = np.arange(len(cover.sites)) - np.repeat(cover.starts[:-1], path_lengths)
    rows = np.repeat(_first_rows(lengths)[batch_of_path], path_lengths) + positions
    lanes = np.repeat(lane_of_path, path_lengths)
    n_rows = (lengths + 1).sum()
    sites = np.full((n_rows, WIDTH), dead, np.int32)
    sites[rows, lanes] = cover.sites
    entry_arcs = np.full((n_rows, WIDTH), NO_ARC, np.int32)
    entry_arcs[rows, lanes] = cover.entry_arcs

    phases = []
    for lengths_of_colour in np.split(lengths, np.cumsum(batches_per_colour)[:-1]):
        task_of_batch = _sums_before(lengths_of_colour) // _POSITIONS_PER_TASK
        phases.append(np.bincount(task_of_batch).tolist())
    return _Round(sites, entry_arcs, lengths, phases)


@kernel
def _list_outside_arcs(edges: Adjacency, sites: Array, entry_arcs: Array, starts: Array, outside_arcs: Array) -> None:
    """List the arcs that lead off the paths. Fill `starts`, and `outside_arcs` too if it has rows.

    Each row of `sites` gets as many rows of `outside_arcs` as its busiest lane needs.
    """
    for row in range(len(sites) - 1):
        starts[row + 1] = starts[row]
        for lane in range(WIDTH):
            site = sites[row, lane]
            outside_row = starts[row]
            for arc in range(edges.starts[site], edges.starts[site + 1]):
                leads_back = edges.twins[arc] == entry_arcs[row, lane]
                leads_on = arc == entry_arcs[row + 1, lane]
                if leads_back or leads_on:
                    continue
                if len(outside_arcs):
                    outside_arcs[outside_row, lane] = arc
                outside_row += 1
            starts[row + 1] = max(starts[row + 1], outside_row)
    starts[-1] = starts[-2]  # The last row is dead, and has no arcs.


@sites_at.register(Paths)
def _sites_at(chains: Paths, field: Field, batch: int, position: int) -> Ints:
    row = chains.first_rows[batch] + position
    return load_ints(chains.along.others, row * WIDTH)


@link_into.register(Paths)
def _link_into(chains: Paths, field: Field, batch: int, position: int) -> Link:
    row = chains.first_rows[batch] + position
    return lane_link(chains.along, row)


@outside_links.register(Paths)
def _outside_links(chains: Paths, field: Field, batch: int, position: int) -> tuple[int, int]:
    row = chains.first_rows[batch] + position
    return chains.outside_starts[row], chains.outside_starts[row + 1]


@outside_link.register(Paths)
def _outside_link(chains: Paths, field: Field, batch: int, sites: Ints, number: int) -> tuple[Ints, Link]:
    return load_ints(chains.outside.others, number * WIDTH), lane_link(chains.outside, number)
