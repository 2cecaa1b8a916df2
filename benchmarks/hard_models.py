"""The default minimiser on models whose bound is loose, beside the best of the single methods, on one thread."""

from contextlib import suppress
from functools import partial

import numpy as np
from common import table, timed
from scipy.spatial import Delaunay, cKDTree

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


def frequencies(rng, n_sites=1500, n_channels=12):
    """Transmitters that are close must not share a channel, and should not have adjacent ones."""
    edges = cKDTree(rng.random((n_sites, 2))).query_pairs(1.7 / np.sqrt(n_sites), output_type="ndarray")
    clash = 1e5 * np.eye(n_channels) + np.eye(n_channels, k=1) + np.eye(n_channels, k=-1)
    return fw.Graph(rng.random((n_sites, n_channels)), edges, clash)


def terraces(rng, side=80, n_levels=16):
    """Heights from their noisy slopes and a few readings, with a truncated quadratic cost."""
    sites = np.arange(side * side).reshape(side, side)
    edges = np.concatenate([np.stack([each[:-1], each[1:]], -1).reshape(-1, 2) for each in (sites, sites.T)])
    heights = np.kron(rng.integers(3, n_levels - 3, (8, 8)), np.ones((side // 8, side // 8))).ravel()
    slopes = heights[edges[:, 0]] - heights[edges[:, 1]] + rng.normal(0, 0.3, len(edges))
    levels = np.arange(n_levels)
    unary = abs(levels - heights[:, None]) * (rng.random((side * side, 1)) < 0.002)
    return fw.Graph(unary, edges, np.minimum((levels[:, None] - levels - slopes[:, None, None]) ** 2, 2))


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
    "Random tables, 5,000 × 5": edge_tables,
    "Truncated unwrapping, 8,000 × 10": unwrapping,
    "Synchronisation, 6,000 × 8": synchronisation,
    "Seeds, 8,000 × 12": seeds,
    "Communities, 5,000 × 5": communities,
}
HELD_OUT = {"Frequencies, 1,500 × 12": frequencies, "Terraces, 80² × 16": terraces}
SINGLE_METHODS = {
    "gibbs": {"schedule": np.r_[np.geomspace(1, 0.03, 600), 0, 0]},
    "expansion": {},
    "swap": {"max_sweeps": 4},
    "trws": {"max_sweeps": 100},
    "bp": {"max_sweeps": 100},
}


def solve(model, method, **options):
    """The energy and the reason for stopping"""
    with suppress(ValueError):
        best = fw.minimize(model, method, threads=1, **options)
        return best.energy, best.stopped
    return np.inf, "no feasible labelling"


def row(name, make):
    model = make(np.random.default_rng(0))
    other, method = min((solve(model, method, **options)[0], method) for method, options in SINGLE_METHODS.items())
    seconds, (energy, stopped) = timed(partial(solve, model, "auto"), repeats=2)
    return name, f"{energy:.5g}", f"{seconds:.1f}", stopped, f"{other:.5g}, {method}" if other < np.inf else "none"


def main():
    for title, kinds in (("Used in the design", KINDS), ("Held out", HELD_OUT)):
        table([title, "Energy", "Seconds", "Stopped", "Best single method"], (row(*each) for each in kinds.items()))
