"""Convex models: their proofs against enumeration and a linear program, and the `Convex` cost in every method."""

import tracemalloc

import numpy as np
import pytest
from naive import Plain, table_of
from scipy import ndimage, sparse
from scipy.optimize import linprog
from scipy.spatial import Delaunay

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising import convex
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.costs import ShiftedCost
from fieldwalk.solvers.convex import growth

TURN = 2 * np.pi


def shifted_tables(shifts, size, power=1):
    return abs(np.subtract.outer(range(size), range(size)) - np.reshape(shifts, (-1, 1, 1))) ** float(power)


def plain_graph(unary, edges, tables):
    factors = [((site,), row) for site, row in enumerate(unary)] + list(zip(map(tuple, edges), tables))
    return Plain([unary.shape[1]] * len(unary), factors)


def convex_rows(rng, count, size):
    return np.cumsum(np.sort(rng.normal(0, 1, (count, size))), axis=1)


def random_graph(rng, kind, unary, n_edges):
    """A model with convex edges, and their ends and weighted tables."""
    count, size = unary.shape
    edges = np.array([rng.choice(count, 2, replace=False) for _ in range(n_edges)])
    weights = rng.uniform(0.1, 2, n_edges)
    differences = np.subtract.outer(range(size), range(size))
    if kind == "named":
        power = int(rng.integers(1, 3))
        pairwise = [fw.Linear(0.7), fw.Quadratic(0.7)][power - 1]
        tables = 0.7 * shifted_tables(0, size, power)
    elif kind == "shifted":
        shifts = rng.normal(0, size / 2, n_edges).round(rng.choice([0, 9]))
        pairwise = fw.Convex(0.7, shifts, power=int(rng.integers(1, 3)))
        tables = 0.7 * shifted_tables(shifts, size, pairwise.power)
    else:
        tables = convex_rows(rng, 1 if kind == "table" else n_edges, 2 * size - 1)[:, differences + size - 1]
        if kind == "banded tables":
            tables[:, abs(differences) > 1] = np.inf
        pairwise = tables[0] if kind == "table" else tables
    return fw.Graph(unary, edges, pairwise, weights=weights), edges, weights[:, None, None] * tables


def by_moves(model, init=None):
    """`minimize` would eliminate a tiny model first. None if the model is not recognised."""
    with Run("minimising", None, 0, 1, False) as run:
        search = Search(model, run, None)
        if init is not None:
            search.offer(model.pack(init))
        stopped = convex.run_convex(search, warm=init is not None)
        return search.solution(stopped or "left") if search.energy < np.inf else None


def linear_program(unary, edges, tables):
    """The optimum of convex terms, each as the least number above all of its tangents."""
    count, size = unary.shape
    site_rows = sparse.eye(count, format="csr")
    arguments = sparse.vstack([site_rows, site_rows[edges[:, 0]] - site_rows[edges[:, 1]]]).tocsr()
    profiles = np.hstack([tables[:, 0, :0:-1], tables[:, :, 0]])
    term_rows = sparse.eye(count + len(edges), format="csr")
    blocks, limits = [], []
    for terms, values, first in ((slice(count), unary, 0), (slice(count, None), profiles, 1 - size)):
        for place, slopes in enumerate(np.diff(values).T):
            blocks.append(sparse.hstack([sparse.diags(slopes) @ arguments[terms], -term_rows[terms]]))
            limits.append(slopes * (first + place) - values[:, place])
    objective = np.r_[np.zeros(count), np.ones(term_rows.shape[0])]
    bounds = [(0, size - 1)] * count + [(None, None)] * term_rows.shape[0]
    return linprog(objective, sparse.vstack(blocks), np.concatenate(limits), bounds=bounds).fun


def assert_proved(best, optimum):
    assert (best.stopped, best.lower_bound) == ("optimal", best.energy)
    assert best.energy == pytest.approx(optimum, rel=1e-10, abs=1e-10)


KINDS = ["named", "shifted", "table", "tables", "banded tables"]


@pytest.mark.parametrize("kind", KINDS)
def test_proofs_agree_with_enumeration(kind):
    rng = np.random.default_rng(0)
    for trial in range(40):
        unary = convex_rows(rng, 6, 4) * rng.choice([0, 0.3, 3], (6, 1))
        unary[rng.random(6) < 0.2, 0] = np.inf
        unary[rng.random(6) < 0.2, 2:] = np.inf
        model, edges, tables = random_graph(rng, kind, unary, n_edges=9)
        best = by_moves(model, init=np.ones(6, int) if trial % 2 else None)
        assert_proved(best, plain_graph(unary, edges, tables).optimum())


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize("strength", [0, 1])
def test_proofs_agree_with_a_linear_program(kind, strength):
    rng = np.random.default_rng(1)
    unary = strength * convex_rows(rng, 210, 12)
    model, edges, tables = random_graph(rng, kind, unary, n_edges=400)
    assert_proved(fw.minimize(model), linear_program(unary, edges, tables))


@pytest.mark.parametrize("pairwise", [fw.Linear(1), fw.Quadratic(1), shifted_tables(0.8, 19)[0]])
def test_a_masked_grid_agrees_with_a_linear_program(pairwise):
    rng = np.random.default_rng(2)
    mask = rng.random((14, 17)) < 0.9
    unary = 0.2 * (np.arange(19) - rng.uniform(0, 18, (14, 17, 1))) ** 2
    numbers = np.cumsum(mask).reshape(mask.shape) - 1
    down = np.stack([numbers[:-1], numbers[1:]], -1)[mask[:-1] & mask[1:]]
    across = np.stack([numbers[:, :-1], numbers[:, 1:]], -1)[mask[:, :-1] & mask[:, 1:]]
    edges = np.vstack([down, across])
    optimum = linear_program(unary[mask], edges, np.tile(table_of(pairwise, 19), (len(edges), 1, 1)))
    model = fw.Grid(unary, pairwise, mask=mask)
    assert_proved(fw.minimize(model), optimum)
    assert_proved(fw.minimize(model, init=np.zeros(mask.shape)), optimum)


@pytest.mark.parametrize("searches_are_cut_short", [False, True])
def test_unwrapping_a_point_cloud(searches_are_cut_short, monkeypatch):
    if searches_are_cut_short:
        monkeypatch.setattr(growth, "_BUDGET_PER_ARC", 0)
    rng = np.random.default_rng(0)
    points = rng.random((8000, 2)) - 0.5
    triangles = Delaunay(points).simplices
    edges = np.unique(np.sort(np.r_[triangles[:, :2], triangles[:, 1:], triangles[:, ::2]]), axis=0)
    phase = 40 * np.exp(-8 * (points**2).sum(axis=1)) + rng.normal(0, 0.5, 8000)
    wrapped = np.angle(np.exp(1j * phase))
    shifts = np.rint((wrapped[edges[:, 1]] - wrapped[edges[:, 0]]) / TURN)
    best = fw.minimize(fw.Graph(np.zeros((8000, 10)), edges, shifted_tables(shifts, 10)))
    assert_proved(best, 72)  # As a linear program finds
    errors = best.labels - np.rint((phase - wrapped) / TURN)
    assert np.mean(errors == np.median(errors)) > 0.999


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dent", [1e-15, 1e-11, 1e-7, 1e-3, 3])
def test_costs_that_are_not_quite_convex_get_no_false_proof(kind, dent, monkeypatch):
    """Flat costs with dents have many local minima, and the layered cut is not there to help."""
    monkeypatch.setattr(convex, "layered_network", lambda *_: None)
    rng = np.random.default_rng(3)
    for _ in range(8):
        unary = (1 + dent * rng.random((5, 5))).astype(rng.choice([np.float32, np.float64]))
        model, edges, tables = random_graph(rng, kind, unary, n_edges=4)
        if "tables" in kind:
            tables += dent * rng.random(tables.shape)
            model = fw.Graph(unary, edges, tables)
        if best := by_moves(model):
            optimum = plain_graph(unary.astype(float), edges, tables).optimum()
            assert best.lower_bound <= optimum + 1e-12


@pytest.mark.parametrize(("dtype", "zero", "tolerance"), [("f4", 0, 1e-5), ("f8", 0, 1e-12), ("f8", 1000, 1e-9)])
def test_total_variation_in_other_units(dtype, zero, tolerance):
    """The levels are rounded, by far more than the costs near a pixel's own value are."""
    image = np.random.default_rng(10).uniform(0, 255, (20, 20, 1))
    whole = fw.minimize(fw.Grid(abs(image - np.arange(256)), fw.Linear(0.4)))
    unary = abs((zero + image / 255).astype(dtype) - np.linspace(zero, zero + 1, 256, dtype=dtype))
    best = by_moves(fw.Grid(unary, fw.Linear(0.4 / 255)))
    assert whole.stopped == "optimal" and best.stopped in ("optimal", "gap")
    assert (best.lower_bound, best.energy) == pytest.approx((whole.energy / 255,) * 2, rel=tolerance)


def test_a_hidden_dip_is_not_proved_away():
    """No move of ±1 from the start finds the dip, which is within float32's rounding of a flat cost."""
    unary = np.ones((3, 9), np.float32)
    unary[:, 7] -= 2.0**-23
    unary[:, 1] -= 2.0**-24
    best = by_moves(fw.Graph(unary, [[0, 1], [1, 2]], fw.Linear(1)), init=[1, 1, 1])
    assert best.stopped != "optimal"
    assert best.lower_bound <= 3 - 3 * 2.0**-23 < best.energy


@pytest.mark.parametrize("kind", ["shifted", "tables", "banded tables"])
def test_any_unary_costs_are_solved_by_the_layered_cut(kind):
    rng = np.random.default_rng(4)
    for _ in range(25):
        unary = np.where(rng.random((6, 4)) < 0.2, rng.choice([np.inf, 1e9]), rng.uniform(0, 5, (6, 4)))
        unary[:, 1] = rng.uniform(0, 5, 6)
        model, edges, tables = random_graph(rng, kind, unary, n_edges=9)
        assert_proved(by_moves(model), plain_graph(unary, edges, tables).optimum())


@pytest.mark.parametrize("penalty", [1e9, 1e20])
@pytest.mark.parametrize("is_convex", [True, False])
def test_huge_weights_do_not_hide_small_gains(penalty, is_convex):
    rng = np.random.default_rng(5)
    for _ in range(30):
        unary = convex_rows(rng, 6, 4) if is_convex else rng.uniform(0, 5, (6, 4))
        edges = np.array([[0, 1], [1, 2], *(rng.choice(6, 2, replace=False) for _ in range(7))])
        weights = np.r_[penalty, penalty, rng.random(7)]
        shifts = np.r_[1, -1, rng.integers(-2, 3, 7)]
        best = by_moves(fw.Graph(unary, edges, fw.Convex(1, shifts), weights=weights))
        assert_proved(best, plain_graph(unary, edges, weights[:, None, None] * shifted_tables(shifts, 4)).optimum())


@pytest.mark.parametrize(
    "pairwise", [fw.Potts(1), fw.Linear(1, 2), fw.Quadratic(1, 5), fw.Linear(-1), np.sqrt(fw.Linear(1).table(4))]
)
def test_other_costs_are_left_alone(pairwise):
    assert by_moves(fw.Graph(np.zeros((2, 4)), [[0, 1]], pairwise)) is None


@pytest.mark.parametrize("power", [1, 2])
def test_tables_of_a_shifted_cost_become_one(power):
    rng = np.random.default_rng(6)
    edges = np.array([rng.choice(5, 2, replace=False) for _ in range(30)])
    tables = TURN * rng.random((30, 1, 1)) * shifted_tables(rng.uniform(-2, 2, 30), 4, power)
    plain = plain_graph(np.zeros((5, 4)), edges, tables)
    model = fw.Graph(np.zeros((5, 4)), edges, tables)
    assert isinstance(model.field.cost, ShiftedCost)
    states = plain.states()[::37]
    np.testing.assert_allclose([model.energy(state) for state in states], plain.energy(states), rtol=1e-13)
    with pytest.raises(ValueError, match="a table for each edge"):
        fw.fit(model, states[0])
    tables[17, 1, 2] += 1e-10
    assert not isinstance(fw.Graph(np.zeros((5, 4)), edges, tables).field.cost, ShiftedCost)


@pytest.mark.parametrize("power", [1, 2])
def test_the_other_methods_see_the_same_cost(power, tmp_path):
    rng = np.random.default_rng(7)
    unary = rng.uniform(0, 2, (6, 3))
    edges = np.array([[0, 1], [2, 1], [1, 3], [4, 3], [3, 5]])
    shifts = np.array([0.3, -1, 0.5, 2.7, -1.2])
    model = fw.Graph(unary, edges, fw.Convex(0.6, shifts, power))
    plain = plain_graph(unary, edges, 0.6 * shifted_tables(shifts, 3, power))
    on_a_tree = fw.minimize(model, "trws")
    assert on_a_tree.lower_bound - 1e-9 <= plain.optimum() == pytest.approx(on_a_tree.energy)
    np.testing.assert_allclose(fw.sample(model, "exact").marginals, plain.marginals(), atol=1e-6)
    for suffix in ("npz", "uai"):
        model.save(tmp_path / f"model.{suffix}")
        loaded = fw.load(tmp_path / f"model.{suffix}")
        for state in plain.states()[::50]:
            assert loaded.energy(state) == pytest.approx(plain.energy(state))
    with pytest.raises(ValueError, match="cannot learn a Convex"):
        fw.fit(model, on_a_tree.labels)


def noisy_ramp(n_labels):
    rng = np.random.default_rng(8)
    phase = np.add.outer(0.3 * np.arange(100), 0.5 * np.arange(120)) + rng.normal(0, 0.9, (100, 120))
    wrapped = np.angle(np.exp(1j * phase))
    shifts = [np.diff(wrapped, axis=axis) / TURN for axis in range(2)]
    return fw.Grid(fw.SparseUnary((100, 120, n_labels), [[0, 0, 5]]), fw.Convex(1, shifts))


def test_memory_does_not_grow_with_the_labels():
    few = fw.minimize(noisy_ramp(30), threads=2)
    tracemalloc.start()
    model = noisy_ramp(30_000)
    many = fw.minimize(model, threads=1)
    fw.minimize(model, init=many.labels, time_limit=0)
    fw.minimize(model, max_sweeps=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 100 * 120
    assert_proved(many, few.energy)
    assert np.array_equal(many.labels, few.labels)


@pytest.mark.parametrize("power", [1, 2])
def test_growth_alone_solves_a_model_without_unary_costs(power):
    """The vortices are far apart, so their cuts need long cycles."""
    rng = np.random.default_rng(9)
    real, imaginary = ndimage.gaussian_filter(rng.normal(size=(2, 24, 24)), (0, 2, 2))
    wrapped = np.arctan2(imaginary, real).ravel()
    sites = np.arange(24**2).reshape(24, 24)
    edges = np.c_[np.r_[sites[:-1].flat, sites[:, :-1].flat], np.r_[sites[1:].flat, sites[:, 1:].flat]]
    shifts = np.rint((wrapped[edges[:, 1]] - wrapped[edges[:, 0]]) / TURN)
    weights = rng.uniform(0.3, 1, len(edges))
    unary = np.zeros((24**2, 6))
    best = fw.minimize(fw.Graph(unary, edges, fw.Convex(1, shifts, power), weights=weights))
    assert_proved(best, linear_program(unary, edges, weights[:, None, None] * shifted_tables(shifts, 6, power)))
    assert best.energy > 10
    assert best.trace.sweep[-1] == 0


def test_limits_stop_the_moves():
    model = noisy_ramp(9)  # Too few labels for the ramp, so moves are needed.
    assert fw.minimize(model, max_sweeps=1).stopped == "max_sweeps"
    assert fw.minimize(model, time_limit=0).stopped == "time_limit"
    one, two = (fw.minimize(model, threads=threads) for threads in (1, 2))
    assert one.stopped == "optimal"
    assert np.array_equal(one.labels, two.labels)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fw.Convex(-1), "0 or more"),
        (lambda: fw.Convex(1, power=3), "power must be"),
        (lambda: fw.Graph(np.zeros((2, 3)), [[0, 1]], fw.Convex(1, [1, 2])), r"shape \(1,\)"),
        (lambda: fw.Graph(np.zeros((2, 3)), [[0, 1]], fw.Convex(1), weights=-1), "the weight -1"),
        (lambda: fw.Grid(np.zeros((2, 2, 3)), fw.Convex(1, [0, np.nan])), r"\[0, 0\] to \[0, 1\] has the shift nan"),
        (lambda: fw.Grid(np.zeros((2, 2, 3)), fw.Convex(1, {(0, -1): 1})), "points backward"),
        (lambda: fw.Grid(np.zeros((2, 2, 3)), {(0, 1): fw.Convex(1)}), "whole `pairwise`"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
