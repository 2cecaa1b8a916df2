"""Orders in which to eliminate sites, and blocks of sites for which a cheap order exists.

Eliminating a site runs through a table over it and its neighbours, and then joins those neighbours to one another.
The new edges are its fill-in. Orders come from the min-fill heuristic, with noise so that attempts differ.
The searches raise `OutOfTime` if their pool abandons them.
"""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.solvers.elimination_graph import (
    MAX_NEIGHBOURS,
    EliminationGraph,
    count_fill_in,
    empty_graph,
    has_overflowed,
    join,
    remove,
    table_entries,
)
from fieldwalk.solvers.tournament import Tournament, allocate_tournament, lowest, play_all, set_key

_RELATIVE_NOISE = 1 / 8  # A score's noise is up to 1, which breaks ties, plus this share of the score.

# An attempt at an order takes about as long as eliminating this many entries for each site.
_ENTRIES_PER_ATTEMPT = 500
_MAX_ATTEMPTS = 8
_CHEAP_ENTRIES_PER_SITE = 100  # An order that is cheaper than this is not worth a single attempt.

_UNCOVERED_PRIORITY = 1e3  # How strongly a block prefers to keep the sites that no earlier block has.
_MAX_OVERLAPPING_BLOCKS = 3  # Later blocks hold only uncovered sites, so that a covering is soon complete.

# The fill-in is not known beforehand. A search that finds too little room for it starts again with more.
_FIRST_FILL_IN_PER_SITE = 4
_ROOM_GROWTH = 4
_WORK_PER_SITE_OR_EDGE = 1000  # Very roughly, in nanoseconds


class Neighbours(NamedTuple):
    """Some of a model's sites, and which of them share a factor."""

    sites: Array
    """In ascending order."""
    sizes: Array
    """The number of labels of each."""
    pairs: Array
    """(edges, 2): positions in `sites`. A pair may be listed more than once."""

    def among(self, kept: Array) -> "Neighbours":
        """The part of the graph on the sites where `kept` is True."""
        positions = np.cumsum(kept) - 1
        pairs = self.pairs[kept[self.pairs[:, 0]] & kept[self.pairs[:, 1]]]
        return Neighbours(self.sites[kept], self.sizes[kept], positions[pairs])


class Order(NamedTuple):
    sites: Array
    entries: float
    """Of all the tables that elimination runs through. It is infinite if no order was found."""


class _Limits(NamedTuple):
    table_entries: float
    table_rank: int
    """A table's rank is its number of sites."""
    total_entries: float


class _Search(NamedTuple):
    """The inputs and the workspace of one min-fill search."""

    limits: _Limits
    noise: Array
    priorities: Array
    """Empty if no site may be left out."""
    by_score: Tournament
    by_crowding: Tournament
    """Whose lowest site is the next to leave out."""
    scored_neighbours: Array
    order: Array


@inline
def _add_edges(task_counters: Array, graph: EliminationGraph, pairs: Array) -> None:
    for edge in range(len(pairs)):
        if stopped(task_counters):
            return
        join(graph, pairs[edge, 0], pairs[edge, 1])


@routine
def _score(graph: EliminationGraph, search: _Search, site: int) -> float:
    """A site's fill-in, in arcs, with noise. It is infinite if the site's table is too large."""
    degree = graph.degrees[site]
    if degree >= search.limits.table_rank:
        return np.inf
    entries = table_entries(graph, site, search.scored_neighbours)
    if degree > 0 and entries > search.limits.table_entries:  # A lone site always fits, so that all can be covered.
        return np.inf
    n_fill_arcs = 2 * count_fill_in(graph, search.scored_neighbours, degree)
    return n_fill_arcs + search.noise[site] * (1 + _RELATIVE_NOISE * n_fill_arcs)


@inline
def _crowding_key(graph: EliminationGraph, search: _Search, site: int) -> float:
    """Lowest for the site with the most neighbours for its priority."""
    priority = search.priorities[site] if len(search.priorities) else np.inf
    return -graph.degrees[site] * (1 + search.noise[site]) / priority


@kernel
def _min_fill(
    task_counters: Array,
    worker: int,
    graph: EliminationGraph,
    pairs: Array,
    neighbours: Array,
    total_entries: Array,
    search: _Search,
) -> None:
    """Keep eliminating the site with the lowest score, and list those sites in `search.order`.

    When no site's table fits, fail. But if sites have priorities, leave out the most crowded one, and go on.
    """
    _add_edges(task_counters, graph, pairs)
    for site in range(len(graph.sizes)):
        if stopped(task_counters):
            return
        search.by_score.keys[site] = _score(graph, search, site)
        search.by_crowding.keys[site] = _crowding_key(graph, search, site)
    play_all(search.by_score)
    play_all(search.by_crowding)

    for step in range(len(graph.sizes)):
        site = lowest(search.by_score)
        fits = search.by_score.keys[site] < np.inf
        if fits:
            search.order[step] = site
            total_entries[0] += table_entries(graph, site, neighbours)
        elif len(search.priorities):
            site = lowest(search.by_crowding)
        else:
            total_entries[0] = np.inf
        if total_entries[0] > search.limits.total_entries:
            return

        degree = remove(graph, site, fits, neighbours)
        if stopped(task_counters) or has_overflowed(graph):
            return
        set_key(search.by_score, site, np.inf)
        set_key(search.by_crowding, site, np.inf)
        for other in neighbours[:degree]:
            set_key(search.by_score, other, _score(graph, search, other))
            set_key(search.by_crowding, other, _crowding_key(graph, search, other))


@kernel
def _follow_order(
    task_counters: Array,
    worker: int,
    graph: EliminationGraph,
    pairs: Array,
    neighbours: Array,
    total_entries: Array,
    order: Array,
    max_entries: float,
) -> None:
    """Count the entries of a given order, giving up beyond `max_entries`."""
    _add_edges(task_counters, graph, pairs)
    for site in order:
        if stopped(task_counters) or has_overflowed(graph):
            return
        total_entries[0] += table_entries(graph, site, neighbours)
        if total_entries[0] > max_entries:
            return
        remove(graph, site, True, neighbours)


def _eliminate(walk: Callable[..., None], graph: Neighbours, pool: WorkerPool, *arguments: Any) -> float:
    """Run one of the kernels above on a copy of the graph, and return the entries that it counts."""
    n_sites = len(graph.sites)
    if n_sites == 0:
        return 0.0
    max_edges = len(graph.pairs) + _FIRST_FILL_IN_PER_SITE * n_sites
    work = _WORK_PER_SITE_OR_EDGE * (n_sites + len(graph.pairs))
    neighbours = np.empty(n_sites, np.int64)
    while True:
        changing = empty_graph(graph.sizes, max_edges)
        total_entries = np.zeros(1)
        if not pool.run(walk, changing, graph.pairs, neighbours, total_entries, *arguments, work=work, tasks=1):
            raise OutOfTime
        if changing.n_arcs[0] <= 2 * max_edges:
            return float(total_entries[0])
        max_edges *= _ROOM_GROWTH


def _min_fill_order(
    graph: Neighbours, random: np.random.Generator, limits: _Limits, priorities: Array, pool: WorkerPool
) -> tuple[Array, float]:
    """The positions in `graph.sites` of the sites that `_min_fill` eliminates, in order, and their tables' entries."""
    n_sites = len(graph.sites)
    search = _Search(
        limits=limits,
        noise=random.random(n_sites),
        priorities=priorities,
        by_score=allocate_tournament(n_sites),
        by_crowding=allocate_tournament(n_sites),
        scored_neighbours=np.empty(MAX_NEIGHBOURS, np.int64),
        order=np.full(n_sites, -1),  # It stays negative at the steps that leave a site out.
    )
    entries = _eliminate(_min_fill, graph, pool, search)
    return search.order[search.order >= 0], entries


def best_order(graph: Neighbours, suggestion: Array, max_entries: float, pool: WorkerPool) -> Order:
    """The cheapest of the suggested order and some min-fill ones. Its entries are `inf` if all are over the limit."""
    random = np.random.default_rng(0)
    n_sites = len(graph.sites)
    entries = _eliminate(_follow_order, graph, pool, np.searchsorted(graph.sites, suggestion), float(max_entries))
    best = Order(suggestion, entries if entries <= max_entries else inf)
    for attempt in range(_MAX_ATTEMPTS):
        limit = float(min(max_entries, best.entries))
        search_entries = _ENTRIES_PER_ATTEMPT * n_sites * attempt
        search_is_too_long = 2 * search_entries > limit  # It has taken half as long as the elimination would.
        if search_is_too_long or best.entries <= _CHEAP_ENTRIES_PER_SITE * n_sites:
            break
        limits = _Limits(table_entries=limit, table_rank=MAX_NEIGHBOURS + 1, total_entries=limit)
        order, entries = _min_fill_order(graph, random, limits, priorities=np.zeros(0), pool=pool)
        if entries < limit:
            best = Order(graph.sites[order], entries)
    return best


def covering(
    graph: Neighbours, random: np.random.Generator, entries: float, rank: int, pool: WorkerPool
) -> list[Array]:
    """Overlapping blocks that cover the sites, each in an order whose tables keep within `entries` and `rank`.

    A table's rank is its number of sites.
    """
    limits = _Limits(table_entries=float(entries), table_rank=min(rank, MAX_NEIGHBOURS + 1), total_entries=inf)
    blocks: list[Array] = []
    uncovered = np.ones(len(graph.sites), bool)
    while uncovered.any():
        if len(blocks) >= _MAX_OVERLAPPING_BLOCKS:
            graph = graph.among(uncovered)
            uncovered = uncovered[uncovered]
        block, _ = _min_fill_order(graph, random, limits, np.where(uncovered, _UNCOVERED_PRIORITY, 1.0), pool)
        blocks.append(graph.sites[block])
        uncovered[block] = False
    return blocks


@kernel
def _colour_greedily(pairs: Array, colours: Array, taken_for: Array) -> None:
    """Give each site the lowest colour that no earlier neighbour has. `pairs` are (earlier, later), sorted by later."""
    edge = 0
    for site in range(len(colours)):
        while edge < len(pairs) and pairs[edge, 1] == site:
            taken_for[colours[pairs[edge, 0]]] = site
            edge += 1
        colours[site] = 0
        while taken_for[colours[site]] == site:
            colours[site] += 1


def independent_sets(graph: Neighbours) -> list[Array]:
    """Blocks of sites that share no factor, by greedy colouring."""
    pairs = np.sort(graph.pairs, axis=1)
    colours = np.empty(len(graph.sites), np.int64)
    _colour_greedily(pairs[np.argsort(pairs[:, 1])], colours, np.full(len(colours), -1))
    return [graph.sites[colours == colour] for colour in range(colours.max(initial=-1) + 1)]
