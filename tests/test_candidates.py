"""`CandidateGrid`, and its messages against a naive TRW-S and against brute force."""

import pickle
from itertools import product

import numpy as np
import pytest

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.solvers.candidate_messages import CandidateMessages


def random_model(shape, count, pairwise, *, short=False, masked=0.0, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.integers(-6, 7, (*shape, count))
    unary = rng.integers(0, 40, values.shape)
    if short:
        values, unary = values.astype(np.int16), unary.astype(np.uint8)
    else:
        values, unary = values / 2, unary + rng.random(values.shape)
    weights = [rng.random(np.diff(unary[..., 0], axis=axis).shape) for axis in (0, 1)]
    return fw.CandidateGrid(values, unary, pairwise, weights=weights, mask=rng.random(shape) >= masked)


def edge_table(model, site, other):
    """The cost of each pair of candidates at two neighbours."""
    steps = abs(model.values[site][:, None].astype(float) - model.values[other])
    pairwise = model.pairwise
    distances = steps > 0 if isinstance(pairwise, fw.Potts) else np.minimum(steps**pairwise.power, pairwise.cap)
    return pairwise.weight * model.weights[site[0] == other[0]][min(site, other)] * distances


def naive_trws(model, passes):
    """The last pass's labels and bound, with a message for each direction of each edge."""
    sites = list(np.ndindex(model.shape))
    messages = {}
    for turn in range(passes):
        sign = -1 if turn % 2 else 1
        labels, bound = np.zeros(model.shape, int), 0.0
        for y, x in sites[::sign]:
            site = y, x
            ahead, behind = ([(y + way, x), (y, x + way)] for way in (sign, -sign))
            scores = model.unary[site] + sum(messages.get((other, site), 0.0) for other in ahead)
            belief = scores + sum(messages.get((other, site), 0.0) for other in behind)
            for other in behind:
                if (other, site) in messages:
                    scores = scores + edge_table(model, site, other)[:, labels[other]]
            labels[site] = scores.argmin()
            for other in ahead:
                sent = belief / 2 - messages.get((other, site), 0.0)
                bound += sent.min()
                if 0 <= other[0] < model.shape[0] and 0 <= other[1] < model.shape[1]:
                    messages[site, other] = (sent[:, None] + edge_table(model, site, other)).min(axis=0) - sent.min()
    return labels, bound


@pytest.mark.parametrize(
    ("shape", "count", "short", "passes"),
    [((35, 19), 3, False, 3), ((18, 110), 4, False, 2), ((33, 50), 8, True, 4), ((1, 1), 1, False, 1)],
)
def test_the_bands_give_the_raster_order(shape, count, short, passes):
    model = random_model(shape, count, fw.Linear(7, 3), short=short, masked=0.1 * (count > 1))
    if short:  # With contiguous rows, which are packed in blocks
        model.values, model.unary = (
            each.transpose(2, 0, 1).copy().transpose(1, 2, 0) for each in (model.values, model.unary)
        )
    messages = CandidateMessages(model, WorkerPool(2))
    bound = [messages.advance(decode=True) for _ in range(passes)][-1]
    labels, expected_bound = naive_trws(model, passes)
    assert bound == pytest.approx(expected_bound, rel=1e-3 if short else 1e-6)
    values = np.empty(shape, model.values.dtype)
    messages.copy_values(values)
    assert np.array_equal(values[model.live], model.values_of(messages.labels())[model.live])
    assert (values != model.values_of(labels))[model.live].mean() <= (0.02 if short else 0)


@pytest.mark.parametrize("pairwise", [fw.Linear(9, 2), fw.Linear(4), fw.Quadratic(5, 4), fw.Potts(15)])
def test_small_models_against_brute_force(pairwise):
    solved = 0
    for seed in range(6):
        model = random_model((2, 3), 3, pairwise, masked=0.1, seed=seed)
        edges = [((y, x), (y, x + 1)) for y in (0, 1) for x in (0, 1)] + [((0, x), (1, x)) for x in range(3)]
        every = np.array(list(product(range(3), repeat=6))).T.reshape(2, 3, -1)
        energies = sum(model.unary[site][every[site]] for site in np.ndindex(2, 3))
        energies += sum(edge_table(model, *edge)[every[edge[0]], every[edge[1]]] for edge in edges)
        assert model.energy(every[..., 400]) == pytest.approx(energies[400])
        best = fw.minimize(model)
        assert best.lower_bound <= energies.min() + 1e-9 <= best.energy + 2e-9
        assert best.energy == model.energy(best.labels)
        assert np.array_equal(best.labels < 0, ~model.live)
        solved += best.lower_bound > energies.min() - 0.02 and best.energy < energies.min() + 1e-9
    assert solved >= 5


def test_shuffled_candidates_are_a_plain_grid():
    rng = np.random.default_rng(0)
    unary = 10 * rng.random((20, 30, 5))
    values = rng.random(unary.shape).argsort(axis=-1)
    plain = fw.Grid(unary, fw.Linear(1, 2), weights=fw.contrast(unary))
    shuffled = np.take_along_axis(unary, values, axis=-1)
    model = fw.CandidateGrid(values + 10**9, shuffled + 10**6, fw.Linear(1, 2), weights=fw.contrast(unary))
    for method in ("auto", "bp"):
        best = fw.minimize(pickle.loads(pickle.dumps(model)), method)
        energy = plain.energy(model.values_of(best.labels) - 10**9)
        assert energy == pytest.approx(best.energy - 600 * 10**6)
        assert energy < 1.005 * fw.minimize(plain, "trws").energy
        assert (best.lower_bound is None) == (method == "bp")


def test_any_number_of_threads_gives_one_answer():
    model = random_model((120, 700), 4, fw.Linear(7, 3), short=True)
    one, three = (fw.minimize(model, max_sweeps=7, threads=threads) for threads in (1, 3))
    assert np.array_equal(one.labels, three.labels)
    assert one.lower_bound == three.lower_bound
    assert (one.stopped, one.trace.sweep[-1]) == ("max_sweeps", 7)
    assert fw.minimize(model, time_limit=0).stopped == "time_limit"
    assert fw.minimize(model, init=one.labels, max_sweeps=0).energy == one.energy


def test_forbidden_candidates_may_hold_anything():
    model = fw.CandidateGrid([[[np.nan, 3], [4, 90]]], [[[np.inf, 5], [1, 0]]], fw.Linear(1))
    assert fw.minimize(model).labels.tolist() == [[1, 0]]


def test_booleans_count_as_numbers():
    model = fw.CandidateGrid([[[True, False], [False, True]]], [[[False, True], [False, False]]], fw.Linear(1))
    assert fw.minimize(model).labels.tolist() == [[0, 1]]


def test_bad_models_are_named():
    zeros = np.zeros((2, 3, 2))
    for call, message in (
        (lambda: fw.CandidateGrid(zeros, zeros[1:], fw.Potts(1)), "must both have the shape"),
        (lambda: fw.CandidateGrid(zeros, zeros, np.eye(2)), "Linear, Quadratic or Potts"),
        (lambda: fw.CandidateGrid(zeros, zeros, fw.Potts(1), weights=-1), "0 or more"),
        (lambda: fw.CandidateGrid(zeros + np.nan, zeros, fw.Potts(1)), "values is nan"),
        (lambda: fw.CandidateGrid(zeros, zeros - np.inf, fw.Potts(1)), "unary is -inf"),
        (lambda: fw.CandidateGrid(zeros, zeros + np.inf, fw.Potts(1)), "forbids every candidate"),
        (lambda: fw.CandidateGrid(zeros, zeros, fw.Potts(1)).energy(np.full((2, 3), 2)), "from 0 to 1"),
        (lambda: fw.minimize(fw.CandidateGrid(zeros, zeros, fw.Potts(1)), "expansion"), "takes the methods"),
        (lambda: fw.sample(fw.CandidateGrid(zeros, zeros, fw.Potts(1))), "CandidateGrid"),
        (lambda: fw.fit(fw.CandidateGrid(zeros, zeros, fw.Potts(1)), zeros[..., 0]), "CandidateGrid"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()
