"""Cuts that threads share, starting flows, label sets and coarse starts, each against the plain way."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.solvers import cuts, diffusion, multigrid
from fieldwalk.solvers.coarsening import coarsen
from fieldwalk.solvers.cuts import Cuts
from fieldwalk.solvers.flow import cut as parts
from fieldwalk.solvers.label_sets import count_choices, empty_label_sets
from fieldwalk.solvers.messages import Messages


def blobs(rng, shape, n_labels, weight, signal=0.5, **options):
    """Whole costs, so that every sum is exact."""
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, n_labels)), [6] * len(shape) + [0]).argmax(-1)
    unary = np.rint(100 * (rng.normal(size=(*shape, n_labels)) - signal * np.eye(n_labels)[truth]))
    return fw.Grid(unary.astype(np.float32), fw.Potts(weight), **options)


def as_graph(grid):
    sites = np.arange(grid.live.size).reshape(grid.shape)
    edges = np.concatenate([np.stack([each[:-1], each[1:]], -1).reshape(-1, 2) for each in (sites, sites.T)])
    return fw.Graph(grid.unary.reshape(-1, grid.n_labels), edges, grid.arguments()["pairwise"][0, 1])


def in_small_pieces(monkeypatch):
    monkeypatch.setattr(cuts, "_MIN_CANDIDATES_PER_TASK", 50)
    monkeypatch.setattr(parts, "_MIN_PART_NODES", 50)
    monkeypatch.setattr(parts, "_MIN_PART_THICKNESS", 1)


@pytest.mark.parametrize("path_steps", [0.1, 12])
@pytest.mark.parametrize("kind", ["image", "masked volume", "graph"])
def test_moves_in_many_tasks_and_parts_are_those_in_one(kind, path_steps, monkeypatch):
    rng = np.random.default_rng(0)
    if kind == "masked volume":
        model = blobs(rng, (20, 9, 8), 4, 40, mask=rng.random((20, 9, 8)) > 0.2)
    else:
        model = blobs(rng, (50, 30), 4, 120)
        model = as_graph(model) if kind == "graph" else model
    whole = fw.minimize(model, "expansion", init="wta")
    in_small_pieces(monkeypatch)
    monkeypatch.setattr(parts, "_PATH_STEPS_PER_NODE_OR_EDGE", path_steps)
    shared = fw.minimize(model, "expansion", init="wta", threads=3)
    assert shared.trace.energy == pytest.approx(whole.trace.energy, rel=1e-9)
    assert whole.energy < whole.trace.energy[0]


def test_an_expansion_within_label_sets_is_the_best_that_they_allow():
    rng = np.random.default_rng(1)
    for _ in range(20):
        model = fw.Grid(rng.random((3, 3, 40), np.float32), fw.Potts(0.4))
        alpha = rng.integers(40)
        is_allowed = rng.random((3, 3)) < 0.6
        label_sets = empty_label_sets(len(model.site_mask), 40)
        model.crop(label_sets[alpha // 32])[is_allowed] = np.left_shift(np.int32(1), np.int32(alpha % 32))
        start = rng.integers(40, size=(3, 3))
        labels = model.pack(start)
        counts = count_choices(label_sets, labels, WorkerPool(1))
        assert np.array_equal(model.crop(counts), is_allowed & (start != alpha))

        moves = Cuts(model, WorkerPool(1))
        moves.cycle(labels, moves.live_sites, np.arange(40), label_sets)
        subsets = np.reshape(list(product([False, True], repeat=9)), (-1, 3, 3))
        best = min(
            model.energy(np.where(subset, alpha, start)) for subset in subsets if not (subset > is_allowed).any()
        )
        assert model.packed_energy(labels) == pytest.approx(best)


def test_label_sets_on_a_line_are_those_with_low_min_marginals():
    rng = np.random.default_rng(2)
    unary = rng.random((6, 37), np.float32)
    table = fw.Potts(0.5).table(37)
    forward, backward = np.zeros((2, 6, 37))
    for i in range(1, 6):
        forward[i] = ((forward[i - 1] + unary[i - 1])[:, None] + table).min(axis=0)
        backward[5 - i] = ((backward[6 - i] + unary[6 - i])[:, None] + table).min(axis=0)
    min_marginals = forward + unary + backward
    total_weights = 0.5 * np.array([1, 2, 2, 2, 2, 1])
    expected = min_marginals - min_marginals.min() <= 0.3 * total_weights[:, None]

    model = fw.Grid(unary, fw.Potts(0.5))
    words = Messages(model, WorkerPool(1)).advance(3, tolerance=0.3).label_sets
    found = [model.crop(words[label // 32]) >> (label % 32) & 1 for label in range(37)]
    assert np.array_equal(np.transpose(found), expected)
    assert 6 < expected.sum() < expected.size / 2


def test_windows_bound_the_network_and_lose_little(monkeypatch):
    model = blobs(np.random.default_rng(3), (90, 40), 3, 60)
    whole = fw.minimize(model)
    monkeypatch.setattr(cuts, "_MAX_WINDOW", 1000)
    moves = Cuts(model, WorkerPool(1))
    labels = model.pack(model.unary.argmin(-1))
    start_energy = model.packed_energy(labels)
    moves.cycle(labels, moves.live_sites, np.arange(3))
    moves.fuse(labels, model.pack(whole.labels))
    assert len(moves._idle_workspaces[0].network.nodes) < 1100
    assert model.packed_energy(labels) - whole.energy < 0.005 * (start_energy - whole.energy)


@pytest.mark.parametrize("shape", [(150, 131), (30, 25, 27)])
@pytest.mark.parametrize("weight", [40, 150])
def test_a_starting_flow_changes_no_cut(shape, weight, monkeypatch):
    rng = np.random.default_rng(4)
    weights = [rng.integers(0, 3, np.diff(np.zeros(shape), axis=axis).shape) for axis in range(len(shape))]
    model = blobs(rng, shape, 2, weight, weights=weights, mask=rng.random(shape) > 0.05)
    model = model.clamp(np.where(rng.random(shape) < 0.01, rng.integers(2, size=shape), -1))
    plain = fw.minimize(model)
    monkeypatch.setattr(diffusion, "_MIN_BLOCK_SITES", 3000)
    flows = diffusion.starting_flows(model, WorkerPool(2))
    started = fw.minimize(model)
    assert (started.energy, started.stopped) == (plain.energy, "optimal")

    # The flow does nearly all of the work: the signs that it leaves are nearly the cut's.
    excess = model.field.unary[:, 1] - model.field.unary[:, 0] - flows.sum(axis=0)
    for flow, step in zip(flows, model.field.edges.steps):
        excess[step:] += flow[:-step]
    n_wrong = ((model.crop(excess) < 0) != plain.labels)[model.live].sum()
    assert n_wrong < (model.unary.argmin(-1) != plain.labels)[model.live].sum() / 3


def test_a_coarse_grid_has_the_sums_of_its_blocks():
    rng = np.random.default_rng(5)
    unary = rng.random((7, 3, 10, 4), np.float32)
    mask = rng.random((7, 3, 10)) > 0.4
    coarse, parents = coarsen(model := fw.Grid(unary, fw.Potts(1), mask=mask), WorkerPool(2))
    assert coarse.shape == (4, 3, 5)
    sums = np.zeros((4, 3, 5, 4))
    for z, y, x in np.argwhere(mask):
        sums[z // 2, y, x // 2] += unary[z, y, x] - unary[z, y, x].min()
        assert model.crop(parents)[z, y, x] == coarse.crop(np.arange(len(coarse.site_mask)))[z // 2, y, x // 2]
    assert np.allclose(coarse.unary, sums)
    assert np.array_equal(coarse.live, sums.any(axis=-1))


@pytest.mark.parametrize(
    "options", [{}, {"connectivity": 2}, {"mask": np.random.default_rng(0).random((150, 101)) > 0.06}]
)
def test_a_coarse_start_keeps_the_bound_and_closes_most_of_the_gap(options):
    model = blobs(np.random.default_rng(6), (150, 101), 2, 200, signal=0.3, **options)
    optimum = fw.minimize(model).energy - model.offset
    plain = Messages(model, WorkerPool(1))
    started, _ = multigrid.messages_from_coarse_grids(model, WorkerPool(2))
    assert started.advance(1).bound <= optimum
    assert 0 <= optimum - started.advance(14).bound < (optimum - plain.advance(15).bound) / 2
