"""Every sampler on every kind of model against enumeration, and the diagnostics."""

import itertools
import pickle

import arviz
import numpy as np
import pytest
from naive import KINDS, Plain, plain_grid, random_grid, random_model, random_weights
from scipy import signal, special

import fieldwalk as fw
from fieldwalk.inference.methods import SAMPLERS, make_sampler
from fieldwalk.mcmc.diagnostics import ess, rhat
from fieldwalk.mcmc.kernels.bonds import potts_bonds
from fieldwalk.mcmc.kernels.tempering import Tempering


def worst_error(post, plain, temperature=1.0):
    """The largest total variation distance between a site's marginal and the enumerated one."""
    exact = plain.marginals(temperature)
    return abs(post.marginals.reshape(exact.shape) - exact).sum(-1).max() / 2


@pytest.mark.parametrize("method", [name for name in SAMPLERS if name != "swendsen-wang"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_sampler_matches_enumeration(kind, method):
    rng = np.random.default_rng(KINDS.index(kind))
    for hard in (0, 0.04):
        model, plain = random_model(kind, rng, hard=hard)
        sweeps = 40_000 if method == "sw-cuts-metropolis" else 10_000  # It mixes the most slowly.
        post = fw.sample(model, method, sweeps=sweeps, temperature=0.9)
        assert worst_error(post, plain, 0.9) < 0.025
        assert post.energies.mean() == pytest.approx(plain.mean_energy(0.9), abs=0.06)


def potts_models():
    """One Potts model, as a `Plain` and then as a grid, a graph and a factor graph."""
    rng = np.random.default_rng(1)
    unary = rng.uniform(0, 1.5, (3, 3, 3))
    weights = random_weights(rng, (3, 3))
    mask = np.ones((3, 3), bool)
    mask[0, 2] = False
    unary[1, 1, 0] = np.inf
    plain = plain_grid(unary, fw.Potts(1), weights, mask)
    edges, tables = zip(*[(sites, table) for sites, table in plain.factors if len(sites) == 2])
    graph = fw.Graph(unary[mask], edges, fw.Potts(1), weights=[table[0, 1] for table in tables])
    grid = fw.Grid(unary, fw.Potts(1), weights=weights, mask=mask)
    return plain, [grid, graph, fw.FactorGraph(plain.sizes, plain.factors)]


@pytest.mark.parametrize("block_sites", [2, 2**13])
def test_swendsen_wang_matches_enumeration(block_sites, monkeypatch):
    monkeypatch.setattr("fieldwalk.mcmc.kernels.swendsen_wang._MIN_BLOCK_SITES", block_sites)
    monkeypatch.setattr("fieldwalk.mcmc.kernels.swendsen_wang._MAX_SHARE_BETWEEN_BLOCKS", 1)
    plain, models = potts_models()
    for model in models:
        post = fw.sample(model, "swendsen-wang", sweeps=10_000)
        np.testing.assert_allclose(post.marginals[model.live], plain.marginals(), atol=0.015)
        assert post.energies.mean() == pytest.approx(plain.mean_energy(), abs=0.05)


def test_the_same_check_rejects_swendsen_wang_with_the_wrong_bond_probability(monkeypatch):
    def inverted_bonds(model):
        """Bonds that are turned *off* with probability 1 − exp(−weight)."""
        bonds = potts_bonds(model)
        return bonds._replace(strengths=-np.log(-np.expm1(-bonds.strengths)))

    monkeypatch.setattr("fieldwalk.mcmc.kernels.swendsen_wang.potts_bonds", inverted_bonds)
    plain, (_, graph, _) = potts_models()
    assert abs(fw.sample(graph, "swendsen-wang", sweeps=10_000).energies.mean() - plain.mean_energy()) > 0.25


def test_swendsen_wang_matches_the_critical_ising_energy():
    """On an n × n torus the mean of s·s' is √2 / 2 + 0.3112 / n (Ferdinand and Fisher, 1969)."""
    side = 32
    sites = np.arange(side**2).reshape(side, side)
    edges = np.concatenate([np.stack([sites, np.roll(sites, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])
    weight = np.log(1 + 2**0.5)
    post = fw.sample(fw.Graph(np.zeros((side**2, 2)), edges, fw.Potts(weight)), "swendsen-wang", sweeps=10_000)
    share_disagreeing = post.energies.mean() / weight / len(edges)
    assert 1 - 2 * share_disagreeing == pytest.approx(0.5**0.5 + 0.3112 / side, abs=0.003)


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
@pytest.mark.parametrize("method", ["swendsen-wang", "tempering"])
def test_more_threads_than_chains_change_nothing(method):
    model = fw.Grid(np.random.default_rng(0).random((160, 110, 3), np.float32), fw.Potts(0.2))
    alone, shared = (fw.sample(model, method, chains=2, sweeps=4, warmup=0, threads=threads) for threads in (1, 5))
    assert np.array_equal(alone.energies, shared.energies)
    assert np.array_equal(alone.marginals, shared.marginals)


def test_swendsen_wang_names_the_method_for_other_costs():
    with pytest.raises(ValueError, match="sw-cuts"):
        fw.sample(fw.Grid(np.zeros((3, 3)), fw.Linear(1)), "swendsen-wang")


@pytest.mark.parametrize("kind", KINDS)
def test_exact_marginals_log_z_and_draws(kind):
    rng = np.random.default_rng(2)
    for options, temperature in (({}, 0.7), ({"hard": 0.05}, 1), ({"scale": 1000}, 1), ({"offset": 50}, 2)):
        model, plain = random_model(kind, rng, **options)
        post = fw.sample(model, "exact", temperature=temperature, keep=1500)
        assert worst_error(post, plain, temperature) < 1e-9
        assert post.converged
        assert post.log_z == pytest.approx(special.logsumexp(-plain.energy(plain.states()) / temperature))
        draws = post.draws.reshape(4 * 1500, -1)
        frequencies = (draws[..., None] == range(model.n_labels)).mean(axis=0)
        assert abs(frequencies - plain.marginals(temperature)).max() < 0.03
        np.testing.assert_allclose(post.energies.ravel(), plain.energy(draws))


def test_clamped_sites_keep_their_place():
    model, plain = random_model("higher order", np.random.default_rng(3))
    held = Plain(plain.sizes, [*plain.factors, ((0,), np.array([np.inf, 0, np.inf]))])
    for method in ("exact", "scanline", "sw-cuts"):
        assert worst_error(fw.sample(model.clamp([1] + [-1] * 6), method, sweeps=5000), held) < 0.02


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
@pytest.mark.parametrize("method", ["auto", "scanline", "swendsen-wang"])
def test_one_seed_gives_one_result_on_any_number_of_threads(method):
    model = random_grid(np.random.default_rng(4), (140, 90))
    results = [fw.sample(model, method, sweeps=10, keep=2, seed=5, threads=threads) for threads in (1, 2, 7)]
    for one, other in itertools.pairwise(results):
        assert np.array_equal(one.marginals, other.marginals) and np.array_equal(one.draws, other.draws)
    assert not np.array_equal(results[0].draws, fw.sample(model, method, sweeps=10, keep=2, seed=6).draws)


FERROMAGNET = fw.Grid(np.broadcast_to([0, 0.01], (7, 7, 2)), fw.Potts(2.5))


@pytest.mark.parametrize("options", [{}, {"init": np.zeros((7, 7))}, {"chains": 1}, {"chains": 2, "sweeps": 500}])
def test_a_ferromagnet_stuck_in_one_mode_says_so(options):
    with pytest.warns(fw.ConvergenceWarning, match="marginals disagree"):
        assert not fw.sample(FERROMAGNET, "scanline", **options).converged


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
@pytest.mark.parametrize(
    ("method", "sweeps", "standard_error"), [("swendsen-wang", 5000, 0.0001), ("tempering", 64_000, 0.013)]
)
def test_clusters_and_tempering_get_the_ferromagnet_right(method, sweeps, standard_error):
    """The margin is three standard errors, and the spread between the chains confirms the standard error.

    The modes have probabilities 0.62 and 0.38. Swendsen-Wang tallies those odds directly at almost every sweep.
    Tempering must count its visits, and its cold chain changes mode only through an exchange, about once in 400
    sweeps. That gives an independent draw every 700 sweeps or so, and a standard error of
    √(0.62 · 0.38 · 700 / (16 · 64,000)) = 0.013. It is just over the 0.01 that `converged` asks for.
    """
    post = fw.sample(FERROMAGNET, method, sweeps=sweeps, chains=16)
    assert post.marginal_error.max() < 1.5 * standard_error  # An estimate from 16 chains is good to about a fifth.
    assert abs(post.marginals - fw.sample(FERROMAGNET, "exact").marginals).max() < 3 * standard_error


def test_auto_turns_to_clusters_where_lines_are_stuck():
    post = fw.sample(fw.Grid(np.zeros((70, 70, 2)), fw.Potts(2)))
    assert post.converged and abs(post.marginals - 0.5).max() < 0.03


def test_tempering_without_its_exchange_test_is_caught(monkeypatch):
    model, plain = random_model("grid", np.random.default_rng(0))
    assert isinstance(make_sampler(model, "tempering"), Tempering)
    exchange = Tempering._exchange

    def always_exchange(self, replicas, betas, parity):
        exchange(self, replicas, np.zeros_like(betas), parity)

    monkeypatch.setattr(Tempering, "_exchange", always_exchange)
    monkeypatch.setattr("fieldwalk.mcmc.kernels.tempering._EFFORT_BETWEEN_EXCHANGES", 1)
    post = fw.sample(model, "tempering", sweeps=2000, temperature=0.3)
    assert post.energies.mean() > plain.mean_energy(0.3) + 0.06


def test_an_easy_image_converges_by_default():
    model = random_grid(np.random.default_rng(6), (80, 80), 3, fw.Potts(0.6), mask=np.tri(80, k=40, dtype=bool))
    post = pickle.loads(pickle.dumps(fw.sample(model, keep=3)))
    assert (post.converged, post.stopped, post.draws.shape) == (True, "converged", (4, 3, 80, 80))
    assert np.array_equal(post.labels < 0, ~model.live)
    assert (post.draws[..., ~model.live] == -1).all()
    np.testing.assert_allclose(post.entropy, -special.xlogy(post.marginals, post.marginals).sum(-1))
    assert post.to_arviz().posterior["energy"].shape == post.energies.shape


def test_marginal_error_is_the_size_of_the_real_error():
    model = random_grid(np.random.default_rng(7), (4, 60), 3)
    post = fw.sample(model, "gibbs", sweeps=4000)
    real = abs(post.marginals - fw.sample(model, "exact").marginals).sum(-1) / 2
    assert 0.6 < real.mean() / post.marginal_error.mean() < 1.3


def test_a_time_limit_still_gives_marginals():
    with pytest.warns(fw.ConvergenceWarning):
        post = fw.sample(random_grid(np.random.default_rng(8), (500, 500)), "scanline", time_limit=0, sweeps=10**6)
    assert post.stopped == "time_limit"
    np.testing.assert_allclose(post.marginals.sum(-1), 1)


@pytest.mark.parametrize(
    ("autocorrelation", "length", "shift"), [(0, 100, 0), (0.9, 1001, 0), (-0.5, 400, 0), (0.5, 300, 1)]
)
def test_rhat_and_ess_are_those_of_arviz(autocorrelation, length, shift):
    noise = np.random.default_rng(length).standard_t(3, (4, length))
    draws = np.round(signal.lfilter([1], [1, -autocorrelation], noise) + shift * np.arange(4)[:, None], 1)
    assert rhat(draws) == pytest.approx(arviz.rhat(draws), rel=1e-9)
    assert ess(draws) == pytest.approx(arviz.ess(draws), rel=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_time_the_marginals_are_the_unary_costs_and_the_errors_say_so(kind):
    model, _ = random_model(kind, np.random.default_rng(9))
    with pytest.warns(fw.ConvergenceWarning, match="before the first sweep"):
        post = fw.sample(model, time_limit=0, keep=2, temperature=2)
    np.testing.assert_allclose(post.marginals, special.softmax(-model.unary / 2, axis=-1), atol=1e-6)
    assert (post.marginal_error == 1).all()
    assert (post.stopped, post.converged, post.draws.shape) == ("time_limit", False, (4, 0, *model.shape))
    assert post.summary()["sweeps"] == 0


def test_a_run_that_had_no_time_to_search_for_modes_is_not_converged(monkeypatch):
    monkeypatch.setattr("fieldwalk.inference.sampling.modes._TIME_SHARE", 0)
    model = random_grid(np.random.default_rng(6), (80, 80), 3, fw.Potts(0.7))
    with pytest.warns(fw.ConvergenceWarning, match="no time to search"):
        assert not fw.sample(model, sweeps=500, time_limit=1000).converged


def test_exact_draws_stop_at_the_time_limit():
    model, plain = random_model("grid", np.random.default_rng(10))
    fw.sample(model)  # Loads the kernels.
    post = fw.sample(model, sweeps=10**10, keep=3, time_limit=1)
    assert (post.stopped, post.converged, post.draws.shape[:2]) == ("time_limit", True, (4, 3))
    assert worst_error(post, plain) < 1e-9


def test_arviz_gets_the_energies_and_the_draws():
    post = fw.sample(fw.Grid(np.zeros((5, 6, 2)), fw.Potts(0.5)), sweeps=50, keep=2)
    data = post.to_arviz()
    assert np.array_equal(data.posterior["energy"], post.energies)
    assert np.array_equal(data["draws"]["labels"], post.draws)
    assert np.isfinite(arviz.rhat(data)["energy"])


def test_the_default_does_not_slow_clusters_with_lines_on_a_critical_magnet():
    """Clusters give the exact marginals at once. With lines in turn, it takes over 10,000 sweeps to average them."""
    sites = np.arange(64 * 64).reshape(64, 64)
    edges = np.concatenate([np.stack([sites, np.roll(sites, -1, axis)], -1).reshape(-1, 2) for axis in (0, 1)])
    posterior = fw.sample(fw.Graph(np.zeros((sites.size, 2)), edges, fw.Potts(np.log(1 + 2**0.5))))
    assert posterior.converged
    assert posterior.energies.shape[1] < 2000
