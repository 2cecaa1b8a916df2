"""A model in which every site lists a few labels, minimised as a graph whose labels are the places in those lists."""

from collections.abc import Callable

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.inference.minimising.descent import ensure_labelling
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.checks import check_memory
from fieldwalk.models.factors import count_edges
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour
from fieldwalk.models.graph import Graph
from fieldwalk.models.model import Model
from fieldwalk.solvers.rounding import SUM_ROUNDING

_BYTES_PER_TABLE_ENTRY = 56  # The tables, and the copies that a `Graph` makes of them


def has_short_lists(model: Model) -> bool:
    """Whether every site lists so few labels that a table for each edge is smaller than a row for each site."""
    listed = model.listed_unary
    if not listed or model.label_costs is not None or len(listed.sites) < np.count_nonzero(model.site_mask == 0):
        return False
    return bool(np.diff(listed.starts).max() ** 2 * model.degree <= model.n_labels)


@kernel
def _tabulate(field: Field, sites: Array, numbers: Array, lists: Array, pairs: Array, tables: Array) -> None:
    """Write each edge's ends, as `numbers` of `sites`, and its costs for their `lists` of labels."""
    edge = 0
    for number, site in enumerate(sites):
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = numbers[neighbour(field.edges, site, arc)]
            weight, table = arc_term(field.edges, site, arc)
            if other < 0 or weight == 0 or table & 1:
                continue
            pairs[edge, 0] = number
            pairs[edge, 1] = other
            for a, label in enumerate(lists[number]):
                for b, other_label in enumerate(lists[other]):
                    tables[edge, a, b] = edge_cost(field.cost, weight, table, label, other_label, np.inf)
            edge += 1


def _graph_of_lists(model: Model) -> tuple[Graph, Array]:
    """The graph, which lacks the model's `constant`, and the (sites, K) labels that its own stand for."""
    listed = model.listed_unary
    assert listed
    width = int(np.diff(listed.starts).max())
    n_edges = count_edges(model.joint_field, model.site_mask)
    check_memory(_BYTES_PER_TABLE_ENTRY * n_edges * width**2, "a table of the listed labels for every edge")
    # A shorter list repeats its last label, and forbids the copies.
    places = listed.starts[:-1, None] + np.arange(width)
    entries = np.minimum(places, listed.starts[1:, None] - 1)
    lists = listed.labels[entries]
    unary = np.where(places == entries, listed.costs[entries], np.inf)

    numbers = np.full(len(model.site_mask), -1)
    numbers[listed.sites] = np.arange(len(listed.sites))
    pairs = np.empty((n_edges, 2), np.int32)
    tables = np.empty((n_edges, width, width))
    _tabulate(model.joint_field, listed.sites, numbers, lists, pairs, tables)
    return Graph(unary, pairs, tables), lists


def run_short_lists(search: Search, solve: Callable[[Search], str]) -> str | None:
    """Minimise by `solve` on the graph of the lists, and say why it stopped. None if the lists are not short."""
    model = search.model
    if not has_short_lists(model):
        return None
    live = model.site_mask == 0
    graph, lists = search.in_time(_graph_of_lists, model)
    inner = Search(graph, search.run, max_sweeps=None)
    inner.max_sweeps = search.max_sweeps - search.sweeps
    if search.energy < np.inf:
        inner.offer(graph.pack((lists == search.labels[live, None]).argmax(axis=1)))
    try:
        return solve(inner)
    finally:  # Even if time runs out
        ensure_labelling(inner)
        labels = model.site_mask.copy()
        labels[live] = lists[np.arange(len(lists)), graph.crop(inner.labels)]
        offsets = np.array([graph.offset, model.constant, -model.offset])
        search.bound = max(search.bound, inner.bound + offsets.sum() - SUM_ROUNDING * abs(offsets).sum())
        search.proved_optimal = inner.proved_optimal
        search.accept(labels, inner.sweeps)
