"""Elimination orders and blocks against an elimination in plain Python, and models with hubs against closed forms."""

from itertools import combinations
from math import inf, prod

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.solvers.ordering import Neighbours, best_order, covering, independent_sets


def random_graph(rng):
    n_sites = rng.integers(1, 40)
    pairs = rng.integers(0, n_sites, (rng.integers(0, 5 * n_sites), 2))
    sites = np.sort(rng.choice(100, n_sites, replace=False))
    return Neighbours(sites, rng.integers(2, 4, n_sites), pairs[pairs[:, 0] != pairs[:, 1]])


def naive_tables(graph, order):
    """The shape of each table when the sites of `order` are eliminated, and the others are held."""
    sizes = dict(zip(graph.sites.tolist(), graph.sizes.tolist()))
    edges = {frozenset(pair) for pair in graph.sites[graph.pairs].tolist()}
    shapes = []
    for step, site in enumerate(order):
        others = [other for other in order[step + 1 :] if frozenset((site, other)) in edges]
        shapes.append([sizes[member] for member in (site, *others)])
        edges.update(map(frozenset, combinations(others, 2)))
    return shapes


def test_an_order_has_the_entries_that_it_claims():
    rng = np.random.default_rng(0)
    n_improved = 0
    for _ in range(60):
        graph = random_graph(rng)
        suggestion = rng.permutation(graph.sites)
        order = best_order(graph, suggestion, 1e15, WorkerPool(1))
        assert sorted(order.sites) == sorted(graph.sites)
        assert order.entries == sum(map(prod, naive_tables(graph, order.sites)))
        n_improved += order.entries < sum(map(prod, naive_tables(graph, suggestion)))
        assert best_order(graph, suggestion, graph.sizes.sum() - 1, WorkerPool(1)).entries == inf
    assert n_improved > 20


def test_min_fill_adds_no_edge_to_a_tree():
    rng = np.random.default_rng(1)
    children = np.arange(1, 3000)
    tree = Neighbours(np.arange(3000), np.full(3000, 3), np.column_stack([rng.integers(children), children]))
    assert best_order(tree, tree.sites, 1e9, WorkerPool(1)).entries == 9 * len(children) + 3


@pytest.mark.parametrize(("entries", "rank"), [(1, 64), (40, 64), (3000, 64), (inf, 2)])
def test_blocks_cover_the_sites_within_their_limits(entries, rank):
    rng = np.random.default_rng(2)
    for _ in range(30):
        graph = random_graph(rng)
        blocks = covering(graph, rng, entries, rank, WorkerPool(1))
        assert set(np.concatenate(blocks)) == set(graph.sites)
        for shape in (shape for block in blocks for shape in naive_tables(graph, block)):
            assert len(shape) == 1 or (len(shape) <= rank and prod(shape) <= entries)


def test_independent_sets_partition_the_sites_and_hold_no_edge():
    rng = np.random.default_rng(3)
    for _ in range(30):
        graph = random_graph(rng)
        blocks = independent_sets(graph)
        assert sorted(np.concatenate(blocks)) == sorted(graph.sites)
        assert all(len(shape) == 1 for block in blocks for shape in naive_tables(graph, block))


@pytest.mark.parametrize(("n_sites", "n_labels", "n_hubs"), [(520, 4, 1), (160, 100, 1), (2500, 2, 1), (1200, 3, 2)])
@pytest.mark.parametrize("method", ["auto", "exact"])
def test_hubs_are_solved_exactly(method, n_sites, n_labels, n_hubs):
    """Given the hubs' labels, the leaves are independent."""
    unary = np.random.default_rng(4).random((n_sites, n_labels))
    edges = [(hub, leaf) for hub in range(n_hubs) for leaf in range(n_hubs, n_sites)]
    model = fw.Graph(unary, edges, fw.Potts(0.3))
    hub_labels = np.indices([n_labels] * n_hubs).reshape(n_hubs, -1).T
    hub_costs = unary[np.arange(n_hubs), hub_labels].sum(axis=1)
    edge_costs = 0.3 * (hub_labels[:, :, None] != np.arange(n_labels)).sum(axis=1)
    leaf_costs = unary[n_hubs:] + edge_costs[:, None]

    assert fw.minimize(model, method).energy == pytest.approx((hub_costs + leaf_costs.min(axis=2).sum(axis=1)).min())
    log_odds = logsumexp(-leaf_costs, axis=2).sum(axis=1) - hub_costs
    posterior = fw.sample(model, method)
    assert posterior.log_z == pytest.approx(logsumexp(log_odds))
    leaf_marginals = np.tensordot(softmax(log_odds), softmax(-leaf_costs, axis=2), 1)
    np.testing.assert_allclose(posterior.marginals[n_hubs:], leaf_marginals, atol=1e-5)


def test_a_complete_graph_is_too_wide_for_elimination_but_not_for_blocks():
    unary = np.random.default_rng(5).random((320, 10))
    model = fw.Graph(unary, np.transpose(np.triu_indices(320, 1)), fw.Potts(0.002))
    with pytest.raises(ValueError, match="too wide"):
        fw.minimize(model, "exact")
    start = unary.argmin(axis=1)
    assert fw.minimize(model, "blocks", init=start, schedule=[0, 0]).energy < model.energy(start)
