"""Exact draws of pockets: the move keeps the distribution, and reaches modes that no search has found."""

from itertools import product

import numpy as np
import pytest

import fieldwalk as fw
from fieldwalk.inference.methods import make_sampler
from fieldwalk.inference.sampling.modes import has_one_mode
from fieldwalk.mcmc.kernels import pockets


def distance_from_the_conditional(seed):
    """Start a 2 × 2 pocket from its enumerated distribution, among neighbours that are not the reference's."""
    rng = np.random.default_rng(seed)
    table = 1.5 * rng.random((3, 3))  # It is not symmetric.
    model = fw.Grid(rng.random((4, 4, 3)), table, weights=[rng.uniform(0.5, 1.5, shape) for shape in ((3, 4), (4, 3))])
    inside = np.pad(np.ones((2, 2), int), 1)
    is_doubtful = model.pack(inside) == 1
    reference, labels = (model.pack(rng.integers(3, size=(4, 4))) for _ in range(2))
    temperature = 0.8
    found = pockets.find_pockets(model, is_doubtful, is_doubtful, reference, temperature, lambda: False)
    move = pockets.PocketDraws(model, make_sampler(model, "gibbs"), found)

    energies = []
    for state in product(range(3), repeat=4):
        labels[is_doubtful] = state
        energies.append(model.energy(model.unpack(labels)))
    weights = np.exp(-np.array(energies) / temperature)
    counts = np.zeros((3,) * 4)
    states = np.array(list(product(range(3), repeat=4)))
    for start in rng.choice(states, 12_000, p=weights / weights.sum()):
        labels[is_doubtful] = start
        for _ in range(2):
            move.redraw(labels, temperature, rng)
        counts[tuple(labels[is_doubtful])] += 1
    return abs(counts.ravel() / counts.sum() - weights / weights.sum()).sum() / 2


@pytest.mark.parametrize("seed", [0, 1])
def test_redrawing_keeps_the_distribution_and_fails_without_its_correction(seed, monkeypatch):
    monkeypatch.setattr(pockets, "_MIN_SITES", 1)
    assert distance_from_the_conditional(seed) < 0.04
    monkeypatch.setattr(pockets, "_unforeseen_change", lambda *arguments: 0.0)
    assert distance_from_the_conditional(seed) > 0.14


@pytest.mark.parametrize("seed", range(2))
def test_abutting_regions_whose_ties_are_coupled(seed):
    """Some of the modes relabel several regions at once, each differently."""
    blocks = np.array([[40, 1.5, 3, 0, 0, 0], [40, 0, 1.5, 3, 0, 20], [40, 0, 0, 20, 1.5, 3], [40, 20, 3, 20, 1.5, 0]])
    strip = np.s_[30:33, 10:26]
    unary = np.full((66, 66, 6), np.inf)
    unary[..., 0] = 0
    unary[strip] = np.repeat(blocks, 4, axis=0)
    truth = fw.sample(fw.Grid(unary[29:34, 9:27], fw.Potts(6)), "exact").marginals[1:-1, 1:-1]
    posterior = fw.sample(fw.Grid(unary.clip(max=60), fw.Potts(6)), seed=seed)
    assert posterior.converged
    assert abs(posterior.marginals[strip] - truth).max() < 0.1


def test_only_weak_edges_are_spared_the_search():
    unary = np.zeros((5, 5, 3))
    assert has_one_mode(fw.Grid(unary, fw.Potts(0.5)), temperature=1)
    assert not has_one_mode(fw.Grid(unary, fw.Potts(0.5)), temperature=0.9)
    assert not has_one_mode(fw.Grid(unary, fw.Potts(0.5), connectivity=2), temperature=1)
    star = [(0, leaf) for leaf in range(1, 25)]
    assert not has_one_mode(fw.Graph(unary.reshape(25, 3), star, fw.Potts(0.2)), temperature=1)
    assert not has_one_mode(fw.Graph(unary[0, :2], [(0, 1)], np.where(np.eye(3), 0, np.inf)), temperature=1)
