"""The message layout of a graph, or of a grid that is too thin or too sparse for its own, by level scheduling.

A site's level is one more than the highest level among its lower-numbered neighbours. Sites on one level share no
edge, so they can fill batches and go on several threads, and a pass still equals visiting the sites in order.
"""

from math import ceil

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic, inline, kernel
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.compute.memory import aligned_zeros, whole_quads
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.chains import make_schedule
from fieldwalk.models.field import Edges, Field, Lattice, arc_term, arcs, neighbour
from fieldwalk.models.model import Model
from fieldwalk.solvers.message_layout import DUMMY_ROWS, GraphStorage, MessageLayout, dummy_row, link_lanes

_BATCHES_PER_TASK = 32  # Smaller tasks balance the threads better, and synchronise them more often.
_BATCHES_PER_FILL = 2**10
_PLACES_PER_LOOK_UP = 2**18
_MAX_IDLE_SHARE = 2 / 3  # Links of sixteen lanes are quicker to read, and are used unless they would waste more.


@inline
def _leads(edges: Edges, site_mask: Array, site: int, arc: int, forward: bool) -> bool:
    """Whether an arc counts, and leads to a later site if `forward`, or else to an earlier one."""
    other = neighbour(edges, site, arc)
    return (other > site) == forward and site_mask[other] == 0 and arc_term(edges, site, arc)[0] != 0


@generic
def _edge_number(edges: Edges, site: int, arc: int) -> int:
    """A number that an edge's two arcs share, below the number of arcs that all sites have room for."""
    return np.int64(min(arc, edges.twins[arc]))  # type: ignore[return-value]


@_edge_number.register(Lattice)
def _lattice_edge_number(edges: Lattice, site: int, arc: int) -> int:
    backward = arc & 1
    first_site = neighbour(edges, site, arc) if backward else site
    return first_site * len(edges.steps) + (arc >> 1)


@kernel
def _find_levels(edges: Edges, site_mask: Array, levels: Array) -> int:
    """Fill `levels`, which starts as zeros, and return the number of edges."""
    n_edges = 0
    for site in range(len(levels)):
        if site_mask[site] != 0:
            continue
        first_arc, stop_arc = arcs(edges, site)
        for arc in range(first_arc, stop_arc):
            if _leads(edges, site_mask, site, arc, False):
                levels[site] = max(levels[site], levels[neighbour(edges, site, arc)] + 1)
                n_edges += 1
    return n_edges


@kernel
def _fill_batches(site_mask: Array, levels: Array, level_sizes: Array, sites: Array, batch_starts: Array) -> None:
    """Sort the live sites by level, and cut each level into batches. It overwrites `level_sizes`."""
    next_places = level_sizes
    n_batches = 0
    n_sites = 0
    for level in range(len(level_sizes)):
        for first in range(0, level_sizes[level], WIDTH):
            batch_starts[n_batches] = n_sites + first
            n_batches += 1
        n_sites += level_sizes[level]
        next_places[level] = n_sites - level_sizes[level]
    batch_starts[n_batches] = n_sites

    for site in range(len(site_mask)):
        if site_mask[site] == 0:
            sites[next_places[levels[site]]] = site
            next_places[levels[site]] += 1


@kernel
def _count_links(
    edges: Edges,
    site_mask: Array,
    sites: Array,
    batch_starts: Array,
    first_links: Array,
    first_rows: Array,
    link_widths: Array,
) -> None:
    """Fill `first_links`, each batch's first row for the edges that lead forward, and the lanes that each link stores.

    A batch's links are first those that lead back, then those that lead forward, whose widths are made negative.
    """
    for batch in range(len(batch_starts) - 1):
        stop_link = first_links[batch]
        first_rows[batch + 1] = first_rows[batch]
        for forward in (False, True):
            first_link = stop_link
            for lane in range(batch_starts[batch + 1] - batch_starts[batch]):
                site = sites[batch_starts[batch] + lane]
                link = first_link
                first_arc, stop_arc = arcs(edges, site)
                for arc in range(first_arc, stop_arc):
                    if _leads(edges, site_mask, site, arc, forward):
                        link_widths[link] = -(lane + 1) if forward else lane + 1
                        first_rows[batch + 1] += forward
                        link += 1
                stop_link = max(stop_link, link)
        first_links[batch + 1] = stop_link


@kernel
def _fill_links(
    field: Field, site_mask: Array, layout: MessageLayout, edge_rows: Array, start: int, stop: int, n_rows: int
) -> None:
    """Fill in some batches' arcs, and give the edges their rows in the order in which a forward pass meets them.

    `n_rows` go to earlier batches. An arc that leads back may not have a row yet, so it gets ~(its edge's number).
    """
    edges = field.edges
    storage = layout.storage
    for batch in range(start, stop):
        first_forward_link = layout.first_links[batch]
        for link in range(layout.first_links[batch], layout.first_links[batch + 1]):
            first_forward_link += not layout.leads_forward[link]
            first_place, n_lanes = link_lanes(storage.link_starts, link)
            for place in range(first_place, first_place + n_lanes):
                storage.rows[place] = dummy_row(storage, link)
                storage.others[place] = field.dead

        for lane in range(storage.batch_starts[batch + 1] - storage.batch_starts[batch]):
            site = layout.sites[storage.batch_starts[batch] + lane]
            first_arc, stop_arc = arcs(edges, site)
            for forward in (False, True):
                link = first_forward_link if forward else layout.first_links[batch]
                for arc in range(first_arc, stop_arc):
                    if not _leads(edges, site_mask, site, arc, forward):
                        continue
                    edge = _edge_number(edges, site, arc)
                    if forward:
                        edge_rows[edge] = n_rows
                        n_rows += 1
                    place = link_lanes(storage.link_starts, link)[0] + lane
                    storage.rows[place] = edge_rows[edge] if forward else ~edge
                    storage.others[place] = neighbour(edges, site, arc)
                    storage.weights[place], storage.tables[place] = arc_term(edges, site, arc)
                    link += 1


@kernel
def _look_up_rows(rows: Array, edge_rows: Array) -> None:
    for place in range(len(rows)):
        if rows[place] < 0:
            rows[place] = edge_rows[~rows[place]]


def _split_into_tasks(level_batches: Array) -> list[list[int]]:
    """For each phase, the number of batches in each of its tasks. Levels too small to share are merged into one."""
    phases = []
    next_level = 0
    for level in np.flatnonzero(level_batches >= _BATCHES_PER_TASK).tolist():
        if level > next_level:
            phases.append([int(level_batches[next_level:level].sum())])
        n_batches = int(level_batches[level])
        n_tasks = ceil(n_batches / _BATCHES_PER_TASK) + 1
        phases.append([(n_batches + task) // n_tasks for task in range(n_tasks)])
        next_level = level + 1
    if next_level < len(level_batches) or not phases:
        phases.append([int(level_batches[next_level:].sum())])
    return phases


def _batch_by_level(model: Model) -> tuple[Array, Array, list[list[int]], int]:
    """The sites in the order of the batches, where each batch starts, the phases, and the number of edges."""
    site_mask = model.site_mask
    levels = np.zeros(len(site_mask), np.int32)
    n_edges = _find_levels(model.field.edges, site_mask, levels)
    level_sizes = np.bincount(levels[site_mask == 0])
    level_batches = (level_sizes + WIDTH - 1) // WIDTH
    sites = np.full(level_sizes.sum() + WIDTH, model.field.dead, np.int32)
    batch_starts = np.empty(level_batches.sum() + 1, np.int32)
    _fill_batches(site_mask, levels, level_sizes, sites, batch_starts)
    return sites, batch_starts, _split_into_tasks(level_batches), n_edges


def lay_out_graph(model: Model, pool: WorkerPool) -> MessageLayout:
    """The layout of any pairwise model."""
    field = model.field
    sites, batch_starts, phases, n_edges = _batch_by_level(model)

    first_links, first_rows = np.zeros((2, len(batch_starts)), np.int64)
    link_widths = np.empty(2 * n_edges, np.int8)  # Every link has an arc.
    _count_links(field.edges, model.site_mask, sites, batch_starts, first_links, first_rows, link_widths)
    link_widths = link_widths[: first_links[-1]]
    n_links = len(link_widths)
    link_starts = None
    n_places = (n_links + 1) * WIDTH
    if abs(link_widths).sum() < (1 - _MAX_IDLE_SHARE) * n_links * WIDTH:
        link_starts = np.zeros(n_links + 1, np.int64)
        np.cumsum(abs(link_widths), out=link_starts[1:])
        n_places = link_starts[-1] + WIDTH

    storage = GraphStorage(
        messages=aligned_zeros((n_edges + DUMMY_ROWS, whole_quads(model.n_labels))),
        batch_starts=batch_starts,
        n_links=n_links,
        link_starts=link_starts,
        rows=np.zeros(n_places, np.int32),
        others=np.zeros(n_places, np.int32),
        weights=np.zeros(n_places, np.float32),
        tables=np.zeros(n_places, np.int32),
    )
    schedule = make_schedule([phases], np.zeros(0), degree=int(np.diff(first_links).max(initial=0)))
    layout = MessageLayout(sites, first_links, link_widths < 0, storage, schedule)
    edge_rows = np.empty(ceil(len(model.site_mask) * model.degree), np.int32)

    def fill(batches: slice) -> None:
        _fill_links(field, model.site_mask, layout, edge_rows, batches.start, batches.stop, first_rows[batches.start])

    pool.map(fill, pieces(len(batch_starts) - 1, _BATCHES_PER_FILL))
    pool.map(lambda places: _look_up_rows(storage.rows[places], edge_rows), pieces(n_places, _PLACES_PER_LOOK_UP))
    return layout
