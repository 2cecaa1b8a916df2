"""The jump contract, on targets whose laws are known."""

from math import inf, log

import numpy as np
import pytest
from scipy import stats

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.methods import make_sampler
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.tempering import Tempering

TARGET = np.array([0.5, 0.3, 0.15, 0.05])


def visits(states, count):
    return np.bincount(list(states), minlength=count) / 30_000


def birth_or_death(points, random):
    """Insert a uniform point at a random place, or delete one. The two choices of place cancel."""
    if random.random() < 0.5:
        place = random.integers(len(points) + 1)
        return fw.Proposal((*points[:place], random.uniform(0, 2), *points[place:]), log(2))
    place = random.integers(max(len(points), 1))
    return fw.Proposal(points[:place] + points[place + 1 :], -log(2)) if points else None


def test_a_jump_between_dimensions_needs_its_ratio():
    def density(points):  # A Poisson process of rate 0.75 on (0, 2)
        return len(points) * log(0.75) - sum(map(log, range(1, len(points) + 1)))

    def careless(points, random):
        return (proposal := birth_or_death(points, random)) and fw.Proposal(proposal.state)

    right, wrong = (
        visits(map(len, fw.walk(density, (), [move], 30_000)), 6)[:6] for move in (birth_or_death, careless)
    )
    assert abs(right - stats.poisson(1.5).pmf(range(6))).max() < 0.02 < abs(wrong - right).max() / 5


def test_metropolised_gibbs():
    def density(state):
        return log(TARGET[state])

    move = fw.metropolised_gibbs(lambda state: [other for other in range(4) if 0 < abs(other - state) <= 2], density)
    np.testing.assert_allclose(visits(fw.walk(density, 0, [move], 30_000), 4), TARGET, atol=0.015)


def test_delayed_acceptance_is_exact_and_saves_evaluations():
    calls = []

    def density(state):
        calls.append(state)
        return log(TARGET[state])

    move = fw.delayed(lambda state, random: fw.Proposal(int(random.integers(4))), lambda state: -1.2 * state)
    np.testing.assert_allclose(visits(fw.walk(density, 0, [move], 30_000), 4), TARGET, atol=0.02)
    assert len(calls) < 20_000


def test_an_impossible_state_is_never_entered():
    states = fw.walk(lambda state: 0 if state < 2 else -inf, 0, [lambda _, random: (int(random.integers(3)), 0)], 300)
    assert set(states) == {0, 1}


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
def test_a_users_move_frees_a_ferromagnet():
    model = fw.Grid(np.broadcast_to([0, 0.01], (7, 7, 2)), fw.Potts(3))
    post = fw.sample(model, "scanline", sweeps=1500, moves=[lambda labels, random: fw.Proposal(1 - labels)])
    np.testing.assert_allclose(post.marginals, fw.sample(model, "exact").marginals, atol=0.02)


def test_tempering_exchanges_by_the_energy_after_a_users_move():
    """The sweeps are frozen. A cold chain that a move has lifted above the hot one is sure to change places with it."""
    model = fw.Grid(np.tile([0, 50, 100], (4, 1)), fw.Potts(1000))
    sweeps = make_sampler(model, "gibbs")
    sweeps.effort = 1e5  # So that the pair is offered an exchange at every other sweep
    ladder = Tempering(model, sweeps, np.array([1.0, 2.0]), with_crossover=False)
    state = State(model.pack([1] * 4), np.uint64(0))
    ladder.advance(state, np.ones(1), WorkerPool(1))
    state.labels[:] = model.pack([0] * 4)
    assert ladder.advance(state, np.ones(1), WorkerPool(1)).tolist() == [0]
    state.labels[:] = model.pack([2] * 4)
    assert ladder.advance(state, np.ones(1), WorkerPool(1)).tolist() == [200]
