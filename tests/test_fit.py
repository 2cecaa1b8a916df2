import itertools

import numpy as np
import pytest
from scipy import special

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.learning import partial
from fieldwalk.inference.methods import make_sampler
from fieldwalk.mcmc.contract import State

pytestmark = pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
METHODS = ["pseudo-likelihood", "likelihood"]
TABLE = np.array([[0, 0.9, 0.4], [0.6, 0.1, 0.8], [0.7, 0.3, 0]])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("truth", "guess"),
    [
        (fw.Potts(0.8), fw.Potts(0)),
        (fw.Potts(-0.5), fw.Potts(1)),
        (fw.Linear(0.4, 1.5), fw.Linear(9, 1.5)),
        (TABLE, np.zeros((3, 3))),
    ],
)
def test_fit_recovers_the_cost_that_was_sampled_from(truth, guess, method):
    rng = np.random.default_rng(0)
    options = [{"unary": rng.uniform(0, 2, (90, 90, 3)), "weights": [1.0, 1.5]} for _ in range(3)]
    labellings = [
        fw.sample(fw.Grid(pairwise=truth, **one), "scanline", sweeps=60, keep=1, seed=rng).draws[0, 0]
        for one in options
    ]
    learned = fw.fit([fw.Grid(pairwise=guess, **one) for one in options], labellings, method).pairwise
    assert type(learned) is type(truth)
    if isinstance(truth, np.ndarray):
        # Adding f(a) − f(b) changes a grid's energy only at its border, so that part is left out.
        drift = (learned - truth).mean(axis=1) - (learned - truth).mean(axis=0)
        np.testing.assert_allclose(learned - np.subtract.outer(drift, drift) / 2, truth, atol=0.05)
    else:
        assert (learned.weight, learned.cap) == (pytest.approx(truth.weight, abs=0.025), truth.cap)


def test_likelihood_finds_the_exact_maximum_on_a_small_graph():
    rng = np.random.default_rng(1)
    unary, edges = rng.random((40, 2)), [(i, j) for i in range(40) for j in (i + 1, i + 2) if j < 40]
    labels, weights = np.arange(40) // 7 % 2, np.linspace(0.3, 2, 35)
    models = [fw.Graph(unary, edges, fw.Potts(weight)) for weight in weights]
    best = weights[np.argmin([model.energy(labels) + fw.sample(model, "exact").log_z for model in models])]
    assert fw.fit(models[0], labels, "likelihood").pairwise.weight == pytest.approx(best, abs=0.07)


def test_mismatched_examples_are_refused():
    potts, linear = (fw.Grid(np.zeros((4, 3)), cost) for cost in (fw.Potts(1), fw.Linear(1)))
    with pytest.raises(ValueError, match="one kind of pairwise"):
        fw.fit([potts, linear], np.zeros((2, 4)))
    with pytest.raises(ValueError, match="one labelling for each"):
        fw.fit([potts], [])


def sample_labels(model):
    """A draw from one plain chain, so that the data do not depend on how `sample` starts its own."""
    state = State(model.site_mask.copy(), key=np.uint64(304881062738325533))
    make_sampler(model, "scanline").advance(state, np.ones(132), WorkerPool(1))
    return model.unpack(state.labels)


def hide(labels, known_share, rng):
    return np.where(rng.random(labels.shape) < known_share, labels, -1)


def cost_error(learned, truth):
    """The largest error in a weight, or in a table apart from c + f(a) − f(b), which a grid barely shows."""
    if not isinstance(truth, np.ndarray):
        return abs(learned.weight - truth.weight)
    error = learned - truth
    drift = error.mean(axis=1) - error.mean(axis=0)
    return abs(error - error.mean() - np.subtract.outer(drift, drift) / 2).max()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("truth", "guess", "known_share", "side", "tolerance"),
    [
        (fw.Potts(0.9), fw.Potts(0), 0.05, 200, 0.06),
        (fw.Potts(0.9), fw.Potts(0), 0.5, 100, 0.04),
        (fw.Potts(0.9), fw.Potts(0), 0.95, 200, 0.015),
        (fw.Potts(-0.9), fw.Potts(1), 0.5, 100, 0.07),
        (fw.Linear(0.7, 1.5), fw.Linear(9, 1.5), 0.5, 100, 0.04),
        (1.3 * TABLE, np.zeros((3, 3)), 0.05, 200, 0.15),
        (1.3 * TABLE, np.zeros((3, 3)), 0.5, 120, 0.06),
    ],
)
def test_partial_labels_recover_the_cost_and_dropped_edges_do_not(truth, guess, known_share, side, tolerance, method):
    rng = np.random.default_rng(0)
    unary = rng.uniform(0, 2, (side, side, 3))
    labels = hide(sample_labels(fw.Grid(unary, truth, weights=[1.0, 1.2])), known_share, rng)
    learned = fw.fit(fw.Grid(unary, guess, weights=[1.0, 1.2]), labels, method)
    assert learned.stopped == "converged"
    assert cost_error(learned.pairwise, truth) < tolerance
    dropped = fw.fit(fw.Grid(unary, guess, weights=[1.0, 1.2], mask=labels >= 0), labels)
    assert cost_error(dropped.pairwise, truth) > tolerance


@pytest.mark.parametrize("method", METHODS)
def test_points_with_no_known_neighbours_determine_the_cost(method):
    model = fw.Grid(np.zeros((3, 120, 120)), fw.Potts(0.9), label_axis=0)
    labels = np.full(model.shape, -1)
    labels[::2, ::2] = sample_labels(model)[::2, ::2]
    assert fw.fit(model, labels, method).pairwise.weight == pytest.approx(0.9, abs=0.04)


def test_likelihood_finds_the_exact_maximum_of_the_marginal_likelihood():
    rng = np.random.default_rng(2)
    n_sites = 12
    unary = rng.random((n_sites, 2))
    edges = np.array([(i, j) for i in range(n_sites) for j in (i + 1, i + 2) if j < n_sites])
    states = np.array(list(itertools.product([0, 1], repeat=n_sites)))
    weights = np.linspace(0, 2, 401)
    unary_energies = unary[np.arange(n_sites), states].sum(axis=1)
    cut_edges = (states[:, edges[:, 0]] != states[:, edges[:, 1]]).sum(axis=1)
    probabilities = special.softmax(-unary_energies - weights[:, None] * cut_edges, axis=1)
    labellings = hide(rng.choice(states, 30, p=probabilities[np.searchsorted(weights, 0.8)]), 0.5, rng)
    consistent = ((states == labellings[:, None]) | (labellings[:, None] < 0)).all(axis=2)
    best = weights[np.log(probabilities @ consistent.T).sum(axis=1).argmax()]

    learned = fw.fit([fw.Graph(unary, edges, fw.Potts(1))] * len(labellings), labellings, "likelihood")
    assert learned.stopped == "converged"
    assert learned.pairwise.weight == pytest.approx(best, abs=0.04)

    without_edges = [fw.Graph(unary, edges[(labels[edges] >= 0).all(axis=1)], fw.Potts(1)) for labels in labellings]
    dropped = fw.fit(without_edges, np.maximum(labellings, 0), "likelihood")
    assert dropped.pairwise.weight != pytest.approx(best, abs=0.04)


@pytest.fixture
def small_example():
    rng = np.random.default_rng(3)
    model = fw.Grid(rng.uniform(0, 2, (30, 30, 3)), fw.Potts(0.7), mask=rng.random((30, 30)) < 0.9)
    return model, hide(sample_labels(model), 0.5, rng)


def test_nan_and_a_mask_mean_unknown(small_example):
    model, labels = small_example
    expected = fw.fit(model, labels)
    assert fw.fit(model, np.where(labels < 0, np.nan, labels)) == expected
    assert fw.fit(model, np.ma.masked_equal(labels.astype(np.uint8), 255)) == expected


@pytest.mark.parametrize("method", METHODS)
def test_full_and_partial_labellings_mix(small_example, method):
    model, labels = small_example
    learned = fw.fit([model, model], [labels, sample_labels(model)], method)
    assert learned.pairwise.weight == pytest.approx(0.7, abs=0.15)


def test_unusable_labellings_are_refused(small_example):
    model, labels = small_example
    for nothing in (np.full(model.shape, -1), np.full(model.shape, np.nan), np.ma.masked_all(model.shape, int)):
        with pytest.raises(ValueError, match="no known label"):
            fw.fit(model, nothing)
    with pytest.raises(ValueError, match="whole numbers"):
        fw.fit(model, labels - 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("guess", [fw.Potts(1), np.zeros((3, 3))])
def test_a_few_distant_points_leave_the_cost_undetermined(guess, method):
    labels = np.full((30, 30), -1)
    labels[3::20, 3::20] = [[0, 1], [2, 0]]
    assert fw.fit(fw.Grid(np.zeros((30, 30, 3)), guess), labels, method).stopped == "undetermined"


@pytest.mark.parametrize("method", METHODS)
def test_an_unfinished_search_says_so(small_example, method, monkeypatch):
    own_cost = small_example[0].arguments()["pairwise"][0, 1]
    assert fw.fit(*small_example, method, time_limit=0) == fw.Fit(own_cost, "time_limit")
    monkeypatch.setattr(partial, "SETTLED_STANDARD_ERRORS", 0)
    monkeypatch.setattr(partial, "SETTLED_RELATIVE_ERROR", 0)
    monkeypatch.setattr(partial, "MAX_STEPS", partial.MIN_STEPS)
    assert fw.fit(*small_example, method).stopped == "max_steps"
