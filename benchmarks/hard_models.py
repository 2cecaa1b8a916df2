"""Models with many labels on which the bound is loose, or messages mislead."""

from functools import partial

import numpy as np
from scipy.spatial import Delaunay

import fieldwalk as fw


def random_edges(rng, n_sites, degree):
    ends = np.sort(rng.integers(n_sites, size=(int(n_sites * degree / 2), 2)))
    return np.unique(ends[ends[:, 0] < ends[:, 1]], axis=0)


def triangulation(points):
    corners = Delaunay(points).simplices
    return np.unique(np.sort(np.r_[corners[:, :2], corners[:, 1:], corners[:, ::2]]), axis=0)


def potts_glass(rng, side=100, n_labels=4):
    weights = [rng.normal(size=(side - 1, side)), rng.normal(size=(side, side - 1))]
    return fw.Grid(0.1 * rng.random((side, side, n_labels)), fw.Potts(1), weights=weights, connectivity=1)


def colouring(rng, n_sites, degree, n_colours, penalty):
    """Neighbours must differ, and each site has its own price for each colour."""
    clash = np.where(np.eye(n_colours), penalty, 0)
    return fw.Graph(rng.random((n_sites, n_colours)), random_edges(rng, n_sites, degree), clash)


def matching(rng, n_points=30, penalty=np.inf):
    """Points are matched one to one with a noisy copy, so as to keep their distances."""
    points = rng.random((n_points, 2))
    copy = rng.permutation(points + rng.normal(0, 0.08, points.shape))
    own, other = (np.linalg.norm(each[:, None] - each, axis=-1) for each in (points, copy))
    first, second = np.triu_indices(n_points, 1)
    tables = np.where(np.eye(n_points), penalty, abs(own[first, second, None, None] - other))
    return fw.Graph(np.zeros((n_points, n_points)), np.c_[first, second], tables)


def assignment(rng, n_sites=50):
    clash = np.where(np.eye(n_sites), 1e4, 0)
    return fw.Graph(rng.random((n_sites, n_sites)), np.transpose(np.triu_indices(n_sites, 1)), clash)


def random_table(rng, side=100, n_labels=8):
    return fw.Grid(0.3 * rng.random((side, side, n_labels)), rng.random((n_labels, n_labels)))


def edge_tables(rng, n_sites=5000, n_labels=5):
    edges = random_edges(rng, n_sites, 6)
    return fw.Graph(np.zeros((n_sites, n_labels)), edges, rng.random((len(edges), n_labels, n_labels)))


def unwrapping(rng, n_sites=8000, n_turns=10, cap=2):
    """The whole turns of a noisy phase on scattered points, with a truncated cost."""
    points = rng.random((n_sites, 2)) - 0.5
    edges = triangulation(points)
    phase = 40 * np.exp(-8 * (points**2).sum(1)) + rng.normal(0, 0.5, n_sites)
    wrapped = np.angle(np.exp(1j * phase))
    shifts = np.rint((wrapped[edges[:, 0]] - wrapped[edges[:, 1]]) / (2 * np.pi))
    turns = np.arange(n_turns)
    tables = np.minimum(abs(turns[:, None] - turns + shifts[:, None, None]), cap)
    return fw.Graph(np.zeros((n_sites, n_turns)), edges, tables)


def synchronisation(rng, n_sites=6000, n_angles=8):
    """Angles from their differences, of which a tenth are wrong."""
    edges = triangulation(rng.random((n_sites, 2)))
    angles = rng.integers(n_angles, size=n_sites)
    is_wrong = rng.random(len(edges)) < 0.1
    measured = angles[edges[:, 0]] - angles[edges[:, 1]] + is_wrong * rng.integers(n_angles, size=len(edges))
    steps = np.arange(n_angles)
    tables = (steps[:, None] - steps - measured[:, None, None]) % n_angles > 0
    return fw.Graph(np.zeros((n_sites, n_angles)), edges, tables)


def seeds(rng, n_sites=8000, n_labels=12):
    """Only the sites nearest to one point for each label have unary costs."""
    points = rng.random((n_sites, 2))
    edges = triangulation(points)
    unary = np.zeros((n_sites, n_labels))
    for label, centre in enumerate(rng.random((n_labels, 2))):
        unary[np.linalg.norm(points - centre, axis=1).argsort()[:150]] = 100 * (np.arange(n_labels) != label)
    return fw.Graph(unary, edges, fw.Potts(1), weights=rng.random(len(edges)))


def communities(rng, n_sites=5000, n_labels=5):
    """Links that mostly attract within hidden groups, and mostly repel between them."""
    edges = random_edges(rng, n_sites, 14)
    groups = rng.integers(n_labels, size=n_sites)
    weights = np.where(groups[edges[:, 0]] == groups[edges[:, 1]], 1.0, -1.0) + rng.normal(0, 0.6, len(edges))
    return fw.Graph(np.zeros((n_sites, n_labels)), edges, fw.Potts(1), weights=weights)


KINDS = {
    "Potts glass, 100² × 4": potts_glass,
    "Hard 3-colouring, 5,000": partial(colouring, n_sites=5000, degree=4, n_colours=3, penalty=np.inf),
    "Penalised 5-colouring, 5,000": partial(colouring, n_sites=5000, degree=9, n_colours=5, penalty=1e4),
    "Hard 4-colouring, 500": partial(colouring, n_sites=500, degree=7.5, n_colours=4, penalty=np.inf),
    "Matching, 30": matching,
    "Assignment, 50": assignment,
    "One random table, 100² × 8": random_table,
    "Random tables, 5,000 × 5": edge_tables,
    "Truncated unwrapping, 8,000 × 10": unwrapping,
    "Synchronisation, 6,000 × 8": synchronisation,
    "Seeds, 8,000 × 12": seeds,
    "Communities, 5,000 × 5": communities,
}
