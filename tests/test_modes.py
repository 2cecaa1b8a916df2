"""Regions with several modes: the jump against enumeration, the search, and the checks on patches."""

import numpy as np
import pytest
import ties
from naive import KINDS, plain_grid, random_model
from scipy import ndimage, stats

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.sampling import rounds
from fieldwalk.inference.sampling.posterior import disputed_sites
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels import mode_jumps
from fieldwalk.mcmc.kernels.jump_layout import lay_out
from fieldwalk.mcmc.kernels.mode_watch import ModeWatch
from fieldwalk.mcmc.patches import differences, energy_changes, join

TEMPERATURE = 0.8


def flow_test(model, plain, handicap=0.0, count=25_000):
    """Jump once from each of many exact draws. Return the p-value of detailed balance, and the share that moved.

    Detailed balance says that a step from x to y is as frequent as one from y to x, which is Bowker's hypothesis.
    """
    rng = np.random.default_rng(0)
    states = plain.states()
    law = plain.law(TEMPERATURE)
    packed = np.tile(model.site_mask, (len(states), 1))
    live = np.flatnonzero(model.site_mask == 0)
    packed[:, live] = states
    best = law.argmax()
    far = (states != states[best]).sum(axis=1) >= 3
    patches = differences(model, packed[best], packed[np.argmax(law * far)])
    patch = patches.select(np.arange(patches.n_patches) == patches.sizes.argmax())
    layout = lay_out(model, patch, packed[best])

    before = rng.choice(len(states), count, p=law)
    labellings = packed[before]
    workspace = mode_jumps._workspace(model, layout)
    for labels, key in zip(labellings, rng.integers(2**64, size=count, dtype=np.uint64)):
        mode_jumps._jump_round(model.field, layout, labels, 1 / TEMPERATURE, key, np.ones(1), handicap, workspace)
    after = np.ravel_multi_index(labellings[:, live].T, plain.sizes)
    assert (law[after] > 0).all()
    assert (labellings[:, model.site_mask < 0] == -1).all()

    # States are pooled by side, and by rank in probability into four classes of about equal mass.
    order = np.argsort(law)
    classes = np.empty(len(law), int)
    classes[order] = np.cumsum(law[order]) * 3.999
    matches = [(packed[:, patch.sites] == patch.labels[:, side]).sum(axis=1) for side in range(2)]
    classes += 4 * (matches[1] > matches[0])
    flows = np.zeros((8, 8))
    np.add.at(flows, (classes[before], classes[after]), 1)
    used = np.triu(flows + flows.T, 1) > 0
    statistic = ((flows - flows.T)[used] ** 2 / (flows + flows.T)[used]).sum()
    return stats.chi2.sf(statistic, used.sum()), np.mean(before != after)


def assert_exact(model, plain):
    p_value, moved = flow_test(model, plain)
    assert p_value > 1e-3
    assert moved > 0.02
    assert flow_test(model, plain, handicap=-1.0)[0] < 1e-6  # A ratio that is e times too large


@pytest.mark.parametrize("hard", [0, 0.06])
@pytest.mark.parametrize("kind", KINDS)
def test_the_jump_is_in_detailed_balance_and_a_wrong_ratio_is_not(kind, hard):
    assert_exact(*random_model(kind, np.random.default_rng(KINDS.index(kind)), hard=hard))


@pytest.mark.parametrize("pairwise", [fw.Potts(0.7), fw.Linear(0.4), np.random.default_rng(1).uniform(0, 2, (4, 4))])
def test_the_jump_with_a_mask_and_a_clamp(pairwise):
    unary = np.random.default_rng(1).uniform(0, 2, (3, 3, 4))
    mask = np.array([[True, True, False], [True, True, True], [True, True, True]])
    held = np.full((3, 3), -1)
    held[2, 0] = 1
    model = fw.Grid(unary, pairwise, mask=mask).clamp(held)
    unary[2, 0, [0, 2, 3]] = np.inf
    assert_exact(model, plain_grid(unary, pairwise, mask=mask))


def test_patches_and_their_energies_match_a_naive_reference():
    rng = np.random.default_rng(2)
    model = fw.Grid(rng.random((20, 30, 3)), rng.random((3, 3)), mask=rng.random((20, 30)) < 0.9)
    first = rng.integers(3, size=model.shape)
    second = np.where(rng.random(model.shape) < 0.6, rng.integers(3, size=model.shape), first)
    patches = differences(model, model.pack(first), model.pack(second), min_size=3)
    pieces, count = ndimage.label((first != second) & model.live)
    masks = [pieces == piece for piece in range(1, count + 1) if (pieces == piece).sum() >= 3]
    assert patches.sizes.tolist() == [mask.sum() for mask in masks]
    expected = [model.energy(np.where(mask, second, first)) - model.energy(first) for mask in masks]
    np.testing.assert_allclose(energy_changes(model, patches, model.pack(first)), expected, atol=1e-9)


def tied_square(side, pairwise=None):
    """Labels 1 and 3 each have half of the probability in a square, in surroundings of label 2."""
    unary = np.full((80, 80, 5), 12.0)
    unary[..., 2] = 0
    unary[30 : 30 + side, 30 : 30 + side] = [12, 0, 12, 0, 12]
    return fw.Grid(unary, pairwise or fw.Potts(3))


@pytest.mark.parametrize(
    "kind", [ties.potts, ties.linear, ties.noisy, ties.rough, ties.graph, ties.nested, ties.tables]
)
def test_the_default_weighs_tied_regions(kind):
    case = ties.make_case(kind, seed=0)
    posterior = fw.sample(case.model, temperature=case.temperature)
    assert posterior.converged
    assert case.error(posterior) < 0.1


@pytest.mark.parametrize(
    "options", [{"chains": 1}, {"init": "wta"}, {"sweeps": 1000}, {"moves": [lambda labels, random: None]}]
)
def test_a_tied_square_with_other_options(options):
    posterior = fw.sample(tied_square(7, fw.Linear(2)), **options)
    assert posterior.marginals[33, 33, 1] == pytest.approx(0.5, abs=0.1)


def test_draws_at_even_intervals_show_both_modes():
    draws = fw.sample(tied_square(7), sweeps=1920, keep=20).draws[..., 33, 33]
    assert all(set(chain) == {1, 3} for chain in draws)


@pytest.mark.parametrize("options", [{}, {"chains": 1}, {"chains": 2}, {"init": "wta"}])
@pytest.mark.parametrize("method", ["scanline", "gibbs"])
def test_a_method_that_cannot_cross_a_small_region_says_so(method, options):
    with pytest.warns(fw.ConvergenceWarning, match=r"patches of 49 sites in all, most of all at \(3"):
        assert not fw.sample(tied_square(7, fw.Potts(5)), method, sweeps=100, **options).converged


def test_a_factor_graph_has_its_regions_weighed():
    unary = np.tile([0.0, 9, 9], (4100, 1))
    unary[100:110] = [9, 0, 0.1]
    table = np.full((3, 3, 3), 7.0)
    table[(np.arange(3),) * 3] = 0
    triples = [((site, site + 1, site + 2), table) for site in range(4098)]
    model = fw.FactorGraph([3] * 4100, [((site,), costs) for site, costs in enumerate(unary)] + triples)
    posterior = fw.sample(model, sweeps=200)
    assert abs(posterior.marginals - fw.sample(model, "exact").marginals).max() < 0.1


def test_chains_that_are_stuck_in_a_spin_glass_are_not_made_to_agree(monkeypatch):
    monkeypatch.setattr(rounds, "_BUDGET_EFFORT", 0)
    rng = np.random.default_rng(3)
    weights = [rng.normal(size=(69, 70)), rng.normal(size=(70, 69))]
    with pytest.warns(fw.ConvergenceWarning, match="patches"):
        posterior = fw.sample(fw.Grid(rng.normal(0, 1, (70, 70, 2)), fw.Potts(10), weights=weights))
    assert np.mean(posterior.marginal_error > 0.2) > 0.2


def test_jumps_give_one_result_on_any_number_of_threads():
    model = tied_square(9)
    first, *others = (fw.sample(model, sweeps=800, keep=2, threads=threads) for threads in (1, 2, 5))
    for other in others:
        assert np.array_equal(first.marginals, other.marginals)
        assert np.array_equal(first.draws, other.draws)


def test_disagreement_counts_by_connected_patches():
    model = fw.Grid(np.zeros((100, 100, 2)), fw.Potts(1))
    errors = np.zeros(model.shape)
    errors[:40:2, :40:2] = 0.1  # Scattered, as chance leaves them
    assert not disputed_sites(model, errors).any()
    errors[60:64, 60:64] = 0.1
    errors[90, 90] = 0.25
    assert disputed_sites(model, errors).sum() == 17


@pytest.mark.parametrize("rate", [0.01, 0.3])
def test_the_error_of_a_modes_weight_is_the_size_of_the_real_error(rate):
    model = fw.Grid(np.zeros((4, 2)), fw.Potts(1))
    zeros = model.pack([0] * 4)
    ones = model.pack([1] * 4)
    layout = lay_out(model, join([differences(model, zeros, ones)]), zeros)
    rng = np.random.default_rng(4)

    class Telegraph:
        """Changes side at a known rate, and reports the side as its energy."""

        effort = 1e9

        def advance(self, state, temperatures, pool):
            if rng.random() < rate:
                state.labels[:] = zeros if model.unpack(state.labels)[0] else ones
            state.sweeps += 1
            return model.unpack(state.labels)[:1]

    watch = ModeWatch(model, Telegraph(), layout, with_jumps=False)
    states = [State((zeros, ones)[key % 2].copy(), np.uint64(key)) for key in range(40)]
    shares = [watch.advance(state, np.ones(400), WorkerPool(1)).mean() for state in states]
    assert watch.weight_errors(states)[0] == pytest.approx(np.std(shares) / 40**0.5, rel=0.3)
