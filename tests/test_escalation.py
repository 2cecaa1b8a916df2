"""What the default does at a wide gap, and what it then says."""

import itertools

import numpy as np
import pytest
from naive import random_model
from scipy.optimize import linear_sum_assignment

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference import methods
from fieldwalk.inference.minimising import escalation, reheating
from fieldwalk.inference.minimising.penalties import count_penalties, measure_costs
from fieldwalk.mcmc.kernels.focused_walk import avoid_penalties
from fieldwalk.mcmc.kernels.slices import Softening, slice_sweeps
from fieldwalk.solvers.cuts import Cuts


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(escalation, "_MAX_WORK", 2e8)
    monkeypatch.setattr(reheating, "_BUDGET", -1)
    monkeypatch.setattr(reheating, "_EXTENDED_BUDGET", -1)


def grid_edges(side):
    sites = np.arange(side * side).reshape(side, side)
    return np.concatenate([np.stack([each[:-1], each[1:]], -1).reshape(-1, 2) for each in (sites, sites.T)])


def test_slice_sweeps_keep_the_law_of_the_softened_model():
    rng = np.random.default_rng(0)
    edges = np.array([[0, 1], [2, 1], [0, 2]])
    unary, tables = rng.random((3, 3)), rng.random((3, 3, 3))
    tables[:, 0, 0] = 0
    is_penalty = np.eye(3, k=1, dtype=bool)
    model = fw.Graph(unary, edges, np.where(is_penalty, np.inf, tables))
    soft = fw.Graph(unary, edges, np.where(is_penalty, 1.5, tables))
    energies = np.array([soft.energy(state) for state in itertools.product(range(3), repeat=3)])
    labels = model.site_mask.copy()
    counts = np.zeros((3, 3, 3))
    pool = WorkerPool(1)
    for _ in range(8000):
        slice_sweeps(model, labels, np.full(4, 0.8), Softening(10.0, 1.5), rng, pool)
        counts[*labels[:3]] += 1

    def distance(temperature):
        odds = np.exp(-energies / temperature)
        return abs(counts.ravel() / counts.sum() - odds / odds.sum()).sum() / 2

    assert distance(0.8) < 0.035 < min(distance(0.65), distance(1))


@pytest.mark.parametrize("penalty", [0.5, 100, np.inf])
def test_penalties_are_told_from_ordinary_costs(penalty):
    rng = np.random.default_rng(1)
    model = fw.Graph(rng.random((100, 4)), grid_edges(10), np.where(np.eye(4), penalty, 0))
    scales = measure_costs(model, np.arange(100), rng)
    assert scales.has_penalties == (penalty > 1)
    assert count_penalties(model.field, model.site_mask, scales.least_penalty) == (180 if penalty > 1 else 0)


def test_a_jump_never_raises_the_energy():
    rng = np.random.default_rng(2)
    n_changed = 0
    for _ in range(40):
        model, _ = random_model("edge tables", rng)
        start = rng.integers(3, size=7)
        labels = model.pack(start)
        n_changed += Cuts(model, WorkerPool(1)).jump(labels, model.pack((start + 1) % 3)).changed
        assert model.packed_energy(labels) <= model.energy(start)
    assert n_changed > 40


@pytest.mark.parametrize("max_small_sites", [0, 4000])
def test_angles_are_recovered_from_differences_with_outliers(max_small_sites, monkeypatch):
    monkeypatch.setattr(methods, "_MAX_SMALL_SITES", max_small_sites)
    rng = np.random.default_rng(3)
    edges = grid_edges(40)
    angles = rng.integers(7, size=1600)
    measured = (
        angles[edges[:, 0]] - angles[edges[:, 1]] + (rng.random(len(edges)) < 0.05) * rng.integers(7, size=len(edges))
    )
    steps = np.arange(7)
    model = fw.Graph(np.zeros((1600, 7)), edges, (steps[:, None] - steps - measured[:, None, None]) % 7 > 0)
    one, other = (fw.minimize(model, threads=threads) for threads in (1, 3))
    assert one.energy <= model.energy(angles)
    assert np.array_equal(one.labels, other.labels)
    assert fw.minimize(model, max_sweeps=150).trace.sweep[-1] <= 150


def test_an_assignment_with_large_penalties_is_nearly_optimal():
    costs = np.random.default_rng(4).random((25, 25))
    best = fw.minimize(fw.Graph(costs, np.transpose(np.triu_indices(25, 1)), 1e4 * np.eye(25)))
    assert best.energy < 1.1 * costs[linear_sum_assignment(costs)].sum()
    assert best.stopped == "stalled"


def test_a_hard_colouring_is_made_feasible():
    rng = np.random.default_rng(5)
    edges = np.array([rng.choice(400, 2, replace=False) for _ in range(1500)])
    labels = fw.minimize(fw.Graph(rng.random((400, 4)), edges, np.where(np.eye(4), np.inf, 0))).labels
    assert (labels[edges[:, 0]] != labels[edges[:, 1]]).all()


def test_a_three_colouring_that_annealing_leaves_infeasible_is_finished_by_the_walk():
    rng = np.random.default_rng(6)
    edges = np.array([rng.choice(3000, 2, replace=False) for _ in range(6000)])
    labels = fw.minimize(fw.Graph(rng.random((3000, 3)), edges, np.where(np.eye(3), np.inf, 0))).labels
    assert (labels[edges[:, 0]] != labels[edges[:, 1]]).all()


def test_the_walk_keeps_masked_and_clamped_sites():
    rng = np.random.default_rng(7)
    mask = rng.random((20, 20)) < 0.9
    held = np.full((20, 20), -1)
    held[::4, ::4] = 2
    model = fw.Grid(np.zeros((20, 20, 3)), 1e4 * np.eye(3), mask=mask).clamp(held)
    labels = model.pack(np.full((20, 20), 2))
    avoid_penalties(model, labels, 100.0, 1e8, Run("", time_limit=None, seed=0, threads=1, progress=False))
    assert model.packed_energy(labels) == 0
    assert np.array_equal(labels < 0, model.site_mask < 0)


@pytest.mark.parametrize(("noise", "stopped"), [(0, "optimal"), (1, "stalled")])
def test_with_no_bound_only_the_terms_minima_are_a_proof(noise, stopped):
    rng = np.random.default_rng(6)
    tables = noise * rng.random((400, 2, 2, 2))
    tables[:, 1, 1, 1] += 1
    best = fw.minimize(fw.FactorGraph([2] * 100, [(rng.choice(100, 3, replace=False), table) for table in tables]))
    assert best.stopped == stopped
