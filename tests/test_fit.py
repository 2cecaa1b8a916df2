import numpy as np
import pytest

import fieldwalk as fw

pytestmark = pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
TABLE = np.array([[0, 0.9, 0.4], [0.6, 0.1, 0.8], [0.7, 0.3, 0]])


@pytest.mark.parametrize("method", ["pseudo-likelihood", "likelihood"])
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
