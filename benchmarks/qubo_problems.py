"""Spin glasses and penalised problems, each as an upper triangular matrix Q, with the energy xᵀQx for x of 0 and 1."""

from functools import partial

import numpy as np
from hard_models import random_edges
from scipy import sparse


def folded(matrix):
    return np.triu(matrix + matrix.T, 1) + np.diag(matrix.diagonal())


def from_spins(couplings):
    """Σ couplings[i, j] · sᵢ · sⱼ with s = 2x − 1, less a constant."""
    return 4 * couplings - 2 * np.diag(couplings.sum(0) + couplings.sum(1))


def on_edges(n, edges, values):
    return folded(sparse.coo_array((values, edges.T), shape=(n, n)).toarray())


def squared(rows, totals):
    """|rows · x − totals|², less a constant."""
    rows = np.atleast_2d(rows).astype(float)
    return folded(rows.T @ rows) - 2 * np.diag(np.broadcast_to(totals, len(rows)) @ rows)


def one_hot_rows(n_rows, n_columns):
    return squared(np.kron(np.eye(n_rows), np.ones(n_columns)), 1)


def permutation(n):
    return one_hot_rows(n, n) + squared(np.kron(np.ones(n), np.eye(n)), 1)


def sherrington_kirkpatrick(rng, n):
    return from_spins(np.triu(rng.normal(size=(n, n)), 1))


def lattice(rng, shape, gaussian):
    sites = np.arange(np.prod(shape)).reshape(shape)
    edges = np.concatenate([np.c_[sites.ravel(), np.roll(sites, 1, axis).ravel()] for axis in range(len(shape))])
    values = rng.normal(size=len(edges))
    return from_spins(on_edges(sites.size, edges, values if gaussian else np.sign(values)))


def quadratic_assignment(rng, n):
    flows, distances = (np.triu(rng.integers(low, 10, (n, n)), 1) for low in (0, 1))
    costs = np.kron(flows + flows.T, distances + distances.T)
    return folded(costs) + 60 * n * permutation(n)


def independent_set(rng, n):
    edges = random_edges(rng, n, 10)
    return on_edges(n, edges, np.full(len(edges), 20.0)) - np.diag(rng.integers(1, 11, n))


def partition(rng, n):
    numbers = rng.integers(1, 10**5, n)
    return squared(2 * numbers, numbers.sum())


def knapsack(rng, n):
    n_slack_bits = 6
    weights, values = rng.integers(1, 50, (2, n - n_slack_bits))
    constraint = squared(np.r_[weights, 2 ** np.arange(n_slack_bits)], weights.sum() // 3)
    return 50 * constraint - np.diag(np.r_[values, np.zeros(n_slack_bits)])


def colouring(rng, n_nodes, n_colours=4):
    edges = random_edges(rng, n_nodes, 9)
    clashes = np.kron(on_edges(n_nodes, edges, np.ones(len(edges))), np.eye(n_colours))
    return clashes + 4 * one_hot_rows(n_nodes, n_colours)


def max_cut(rng, n):
    edges = random_edges(rng, n, 20)
    return from_spins(on_edges(n, edges, np.ones(len(edges))))


def random_qubo(rng, n):
    return np.triu(rng.integers(-100, 101, (n, n)) * (rng.random((n, n)) < 0.1)).astype(float)


def tour(rng, n):
    cities = rng.random((n, 2))
    distances = np.linalg.norm(cities[:, None] - cities, axis=-1)
    return folded(np.kron(np.roll(np.eye(n), 1, axis=1), distances)) + distances.max() * permutation(n)


def linear_assignment(rng, n):
    return np.diag(rng.integers(100, size=n * n)) + 100 * permutation(n)


def portfolio(rng, n):
    exposures = rng.normal(size=(n, 10)) / 10
    return folded(exposures @ exposures.T) - np.diag(rng.random(n)) + 2 * squared(np.ones(n), n // 5)


def bisection(rng, n):
    edges = random_edges(rng, n, 6)
    return from_spins(on_edges(n, edges, -np.ones(len(edges)))) + squared(np.ones(n), n // 2)


def set_partition(rng, n):
    covers = rng.random((n // 8, n)) < 24 / n
    return np.diag(covers.sum(0) * rng.uniform(1, 3, n)) + 10 * squared(covers, 1)


DESIGN = {
    "SK, 100": partial(sherrington_kirkpatrick, n=100),
    "SK, 500": partial(sherrington_kirkpatrick, n=500),
    "2D Gaussian, 1,024": partial(lattice, shape=(32, 32), gaussian=True),
    "3D ±J, 1,000": partial(lattice, shape=(10, 10, 10), gaussian=False),
    "Quadratic assignment, 64": partial(quadratic_assignment, n=8),
    "Quadratic assignment, 225": partial(quadratic_assignment, n=15),
    "Independent set, 1,000": partial(independent_set, n=1000),
    "Partition, 100": partial(partition, n=100),
    "Knapsack, 100": partial(knapsack, n=100),
    "Colouring, 800": partial(colouring, n_nodes=200),
}
HELD_OUT = {
    "SK, 2,000": partial(sherrington_kirkpatrick, n=2000),
    "2D ±J, 1,936": partial(lattice, shape=(44, 44), gaussian=False),
    "3D Gaussian, 216": partial(lattice, shape=(6, 6, 6), gaussian=True),
    "Max-cut, 2,000": partial(max_cut, n=2000),
    "Random QUBO, 1,000": partial(random_qubo, n=1000),
    "Tour, 400": partial(tour, n=20),
    "Linear assignment, 144": partial(linear_assignment, n=12),
    "Portfolio, 200": partial(portfolio, n=200),
    "Bisection, 300": partial(bisection, n=300),
    "Set partition, 400": partial(set_partition, n=400),
}
