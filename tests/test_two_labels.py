"""Roof duality, and the annealing of two labels in sixteen replicas, against enumeration."""

import itertools

import numpy as np
import pytest
from naive import Plain, random_model

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising import two_labels
from fieldwalk.mcmc.kernels import couplings
from fieldwalk.mcmc.kernels.replicas import Replicas, cross_over
from fieldwalk.solvers.binary.roof import UNLABELLED, Roof, fuse_by_roof, min_roof_gap
from fieldwalk.solvers.binary.spins import Ising, as_ising, flip_best_pairs
from fieldwalk.solvers.binary.terms import list_terms

PRODUCT = [[0, 0], [0, 1]]
COSTS = {
    "real": lambda rng, shape: rng.normal(size=shape),
    "tied": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "forbidden": lambda rng, shape: np.where(rng.random(shape) < 0.12, np.inf, rng.random(shape)),
    "penalties": lambda rng, shape: np.where(rng.random(shape) < 0.12, 1e9, rng.random(shape)),
    "vast": lambda rng, shape: np.where(rng.random(shape) < 0.12, 1e20, rng.random(shape)),
}


def new_run():
    return Run("", time_limit=None, seed=0, threads=1, progress=False)


def small_models(costs, count):
    """Graphs of eight sites, each with all of its labellings and their energies."""
    rng = np.random.default_rng(list(costs.encode()))
    for _ in range(count):
        edges = np.array([rng.choice(8, 2, replace=False) for _ in range(rng.integers(6, 20))])
        tables = COSTS[costs](rng, (len(edges), 2, 2))
        unary = COSTS[costs](rng, (8, 2)) * rng.choice([0.2, 1])
        unary[:, 0] = np.minimum(unary[:, 0], 1)
        plain = Plain([2] * 8, [((site,), row) for site, row in enumerate(unary)] + list(zip(edges, tables)))
        yield fw.Graph(unary, edges, tables), plain.states(), plain.energy(plain.states())


def terms_of(model):
    return list_terms(model, np.flatnonzero(model.site_mask == 0), model.site_mask, np.ones_like(model.site_mask))


def ising_energies(ising, spins):
    return spins @ ising.biases + spins[:, ising.pairs].prod(axis=-1) @ ising.couplings


def qubo(matrix):
    edges = np.argwhere(np.triu(matrix + matrix.T, 1))
    unary = np.column_stack([np.zeros(len(matrix)), matrix.diagonal()])
    return fw.Graph(unary, edges, PRODUCT, weights=(matrix + matrix.T)[*edges.T])


@pytest.mark.parametrize("costs", COSTS)
def test_the_roof_is_below_the_optimum_and_its_labels_harm_no_labelling(costs):
    shares = []
    for model, states, energies in small_models(costs, 150):
        roof = Roof(terms_of(model), new_run())
        is_labelled = roof.labels != UNLABELLED
        shares.append(is_labelled.mean())
        overwritten = np.where(is_labelled, roof.labels, states) @ 2 ** np.arange(8)[::-1]
        assert (energies[overwritten] <= energies + 1e-14 * abs(energies) + 1e-6).all()
        for state in np.argsort(energies)[[0, 5]]:
            if energies[state] < 1e12:
                assert (
                    energies[state] - roof.max_gain(states[state] == 1) <= energies.min() + 1e-14 * energies[state] ** 2
                )
    assert np.mean(shares) > 0.6 or costs == "vast"
    assert min(shares) < 1


def test_the_roof_is_the_bound_of_converged_message_passing():
    for model, states, energies in small_models("real", 20):
        terms = terms_of(model)
        best = states[energies.argmin()] == 1
        gap = Roof(terms, new_run()).max_gain(best)
        assert min_roof_gap(terms, best) <= gap
        assert energies.min() - gap == pytest.approx(fw.minimize(model, "trws").lower_bound, abs=2e-3)


def test_fusion_by_the_roof_never_rises_and_is_the_best_when_it_says_so():
    rng = np.random.default_rng(0)
    n_exact = 0
    for kind in ["grid", "edge tables"] * 30:
        model, plain = random_model(kind, rng)
        one, other = rng.integers(3, size=(2, len(plain.sizes)))
        mixtures = np.where(list(itertools.product([True, False], repeat=len(one))), one, other)
        labels = model.pack(one.reshape(model.shape))
        outcome = fuse_by_roof(model, labels, model.pack(other.reshape(model.shape)), new_run())
        assert model.packed_energy(labels) <= plain.energy(one) + 1e-12
        if outcome.exact:
            n_exact += 1
            assert model.packed_energy(labels) == pytest.approx(plain.energy(mixtures).min())
    assert n_exact > 45


@pytest.mark.parametrize("costs", ["real", "tied", "forbidden", "penalties"])
def test_lowering_penalties_keeps_the_optimum(costs):
    n_faithful = 0
    for model, states, energies in small_models(costs, 150):
        ising = as_ising(terms_of(model))
        if ising.is_faithful and energies.min() < 1e8:
            n_faithful += 1
            assert energies[ising_energies(ising, 2 * states - 1).argmin()] == pytest.approx(energies.min())
    assert n_faithful > 10


def small_glass(rng, n_sites=6):
    pairs = np.argwhere(np.triu(rng.random((n_sites, n_sites)) < 0.7, 1)).astype(np.int32)
    return Ising(rng.normal(0, 0.4, n_sites), pairs, rng.normal(0, 0.5, len(pairs)), unit=1, is_faithful=True)


@pytest.mark.parametrize("pair_share", [0, 0.8])
@pytest.mark.parametrize(("is_dense", "precise"), [(False, False), (True, False), (True, True)])
def test_replicas_keep_the_boltzmann_law_and_their_best_states(is_dense, precise, pair_share, monkeypatch):
    monkeypatch.setattr(couplings, "_MIN_DENSE_DEGREE", 0 if is_dense else 99)
    rng = np.random.default_rng(1)
    ising = small_glass(rng)
    energies = ising_energies(ising, 2 * np.array(list(itertools.product([0, 1], repeat=6))) - 1)
    matrix = couplings.CouplingMatrix(ising)
    replicas = Replicas(ising.biases, matrix, rng, precise)
    replicas.start()
    counts = np.zeros(64)
    for _ in range(3000):
        replicas.advance(np.ones(3), rng.random(3) < pair_share)
        np.add.at(counts, 2 ** np.arange(6)[::-1] @ (replicas.spins > 0), 1)

    def distance(temperature):
        odds = np.exp(-energies / temperature)
        return abs(counts / counts.sum() - odds / odds.sum()).sum() / 2

    assert matrix.is_dense == is_dense
    assert distance(1) < 0.02 < min(distance(0.9), distance(1.1))
    assert replicas.energies(replicas.best) == pytest.approx(energies.min())


def test_crossover_and_pair_flips_never_raise_the_energy():
    rng = np.random.default_rng(2)
    for _ in range(30):
        ising = small_glass(rng, 12)
        matrix = couplings.CouplingMatrix(ising)
        start, other = rng.choice(np.float32([-1, 1]), (2, 12))
        crossed = start.copy()
        cross_over(matrix.rows, ising.biases, crossed, other, np.empty(12, np.int32), np.empty(12, bool))
        paired = start.astype(float)
        fields = matrix.exact @ paired + ising.biases
        flip_best_pairs(matrix.exact.toarray(), paired, fields)
        before, after_crossover, after_pairs = ising_energies(ising, np.array([start, crossed, paired]))
        assert after_crossover <= before and after_pairs < before
        assert fields == pytest.approx(matrix.exact @ paired + ising.biases)


@pytest.mark.parametrize("eliminates", [False, True])
@pytest.mark.parametrize("costs", ["real", "tied", "forbidden", "penalties"])
def test_the_default_finds_the_optimum_and_its_bound_is_below(costs, eliminates, monkeypatch):
    monkeypatch.setattr(two_labels, "_MIN_SITES", 1)
    monkeypatch.setattr(two_labels, "_MAX_ELIMINATION_DEGREE", 99 if eliminates else 0)
    for model, _, energies in small_models(costs, 25):
        if energies.min() == np.inf:
            with pytest.raises(ValueError, match="no feasible labelling"):
                fw.minimize(model)
            continue
        best = fw.minimize(model)
        assert best.energy == pytest.approx(energies.min(), abs=1e-6, rel=1e-14)
        assert best.lower_bound <= energies.min() + 1e-14 * abs(energies.min()) + 1e-6


def test_a_penalised_assignment_is_solved_though_no_bound_shows_it():
    rng = np.random.default_rng(3)
    flows, distances = (each + each.T for each in np.triu(rng.integers(1, 10, (2, 8, 8)), 1))
    orders = np.array(list(itertools.permutations(range(8))))
    optimum = (flows * distances[orders[:, :, None], orders[:, None, :]]).sum(axis=(1, 2)).min()
    eye = np.eye(8)
    penalties = np.kron(eye, 1 - eye) + np.kron(1 - eye, eye) - 2 * np.eye(64)
    best = fw.minimize(qubo(np.kron(flows, distances) + 3000 * penalties))
    assert best.energy + 16 * 3000 <= 1.01 * optimum
    assert best.stopped == "stalled" and best.lower_bound < best.energy


@pytest.mark.parametrize("penalty", [1e3, 1e7, 1e10])
def test_a_vast_penalty_on_the_number_chosen_does_not_hide_the_costs(penalty):
    rng = np.random.default_rng(9)
    costs = rng.random(80)
    best = fw.minimize(qubo(np.diag(costs) + penalty * (1 - 2 * 20 * np.eye(80))), max_sweeps=3000)
    assert np.flatnonzero(best.labels).tolist() == sorted(costs.argsort()[:20])


@pytest.mark.parametrize("penalty", [1e4, 1e9])
def test_a_gap_that_is_narrow_only_beside_penalties_is_not_closed(penalty, monkeypatch):
    """Each spin of a glass is written as a one-hot pair. The roof is tight on the penalties, and on nothing else."""
    rng = np.random.default_rng(10)
    glass = np.triu(rng.normal(size=(20, 20)), 1)
    optimum = fw.minimize(
        fw.Graph(np.zeros((20, 2)), np.argwhere(glass), np.eye(2), weights=glass[glass != 0]), "exact"
    )
    monkeypatch.setattr(two_labels, "_MAX_ELIMINATION_DEGREE", 0)
    best = fw.minimize(qubo(np.kron(glass, np.eye(2)) + penalty * np.kron(np.eye(20), 1 - 2 * np.eye(2))))
    assert best.energy + 20 * penalty == pytest.approx(optimum.energy, abs=1e-3)
    assert best.stopped == "stalled"


def test_a_partition_is_perfect_though_float32_cannot_hold_its_terms():
    numbers = np.random.default_rng(4).integers(1, 10**5, 100)
    best = fw.minimize(qubo(np.outer(numbers, numbers) - np.diag(numbers * numbers.sum())))
    assert abs(numbers @ (2 * best.labels - 1)) <= 3


def test_a_glass_has_one_optimum_however_it_is_written(monkeypatch):
    monkeypatch.setattr(two_labels, "TINY_MODEL_SITES", 0)
    rng = np.random.default_rng(5)
    down, across = rng.normal(size=(11, 12)), rng.normal(size=(12, 11))
    sites = np.arange(144).reshape(12, 12)
    edges = np.r_[np.c_[sites[:-1].ravel(), sites[1:].ravel()], np.c_[sites[:, :-1].ravel(), sites[:, 1:].ravel()]]
    tables = np.r_[down.ravel(), across.ravel()][:, None, None] * (1 - np.eye(2))
    grid = fw.Grid(np.zeros((12, 12, 2)), fw.Potts(1), weights=[down, across])
    optimum = fw.minimize(grid, "exact").energy
    for model in (grid, fw.Graph(np.zeros((144, 2)), edges, tables), fw.FactorGraph([2] * 144, zip(edges, tables))):
        best = fw.minimize(model)
        assert best.stopped == "optimal"
        assert best.trace.energy[-3] == pytest.approx(optimum)  # Annealing had it before elimination proved it.


def test_a_large_grid_with_no_frustrated_cycle_is_proved_optimal():
    rng = np.random.default_rng(6)
    weights = [-rng.random((79, 80)), -rng.random((80, 79))]
    best = fw.minimize(fw.Grid(np.zeros((80, 80, 2)), fw.Potts(1), weights=weights))
    assert (best.stopped, best.energy) == ("optimal", pytest.approx(weights[0].sum() + weights[1].sum()))


def test_the_core_of_a_large_masked_grid_is_solved_exactly():
    rng = np.random.default_rng(7)
    weights = [rng.normal(size=(899, 8)), rng.normal(size=(900, 7))]
    model = fw.Grid(rng.normal(0, 0.6, (900, 8, 2)), fw.Potts(1), weights=weights, mask=rng.random((900, 8)) < 0.95)
    best = fw.minimize(model)
    assert (best.stopped, best.energy) == ("optimal", pytest.approx(fw.minimize(model, "exact").energy))


@pytest.mark.parametrize("density", [0.05, 1])
def test_limits_starts_and_threads(density):
    rng = np.random.default_rng(8)
    matrix = rng.normal(size=(200, 200)) * (rng.random((200, 200)) < density)
    model = qubo(matrix - np.diag((matrix.sum(0) + matrix.sum(1)) / 2))
    one, other = (fw.minimize(model, threads=threads, max_sweeps=500) for threads in (1, 3))
    assert np.array_equal(one.labels, other.labels)
    for max_sweeps in (0, 1, 30, 200):
        short = fw.minimize(model, init=one.labels, max_sweeps=max_sweeps)
        assert (short.stopped, short.trace.sweep[-1]) == ("max_sweeps", max_sweeps)
        assert short.energy <= one.energy
    for time_limit in (0, 0.05):
        assert fw.minimize(model, time_limit=time_limit).stopped == "time_limit"
