"""Each pairwise cost's messages against their definitions."""

import numpy as np
import pytest
from naive import table_of
from scipy.special import logsumexp

import fieldwalk as fw
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.lanes import ints
from fieldwalk.compute.memory import buffer
from fieldwalk.models.costs import Link, min_message, soft_message, sum_message


@kernel
def _messages(cost, weights, costs, least, odds, total, beta, out, spare):
    link, room = Link(buffer(weights, 0)[0], ints(0)), buffer(spare, 0)
    min_message(cost, link, buffer(costs, 0), buffer(least, 0)[0], buffer(out[0], 0), room)
    soft_message(cost, link, buffer(costs, 0), buffer(least, 0)[0], beta, buffer(out[1], 0), room)
    sum_message(cost, link, buffer(odds, 0), buffer(total, 0)[0], beta, buffer(out[2], 0), room)


@pytest.mark.parametrize("size", [2, 3, 6, 21])
@pytest.mark.parametrize("temperature", [3.0, 0.002])
@pytest.mark.parametrize(
    "pairwise",
    [fw.Potts(1), fw.Linear(1), fw.Linear(1, 2.5), fw.Quadratic(1), fw.Quadratic(1, 3), fw.Quadratic(1, 30), "table"],
    ids=repr,
)
def test_messages(pairwise, temperature, size):
    rng = np.random.default_rng(size)
    if isinstance(pairwise, str):
        pairwise = rng.uniform(0, 4, (size, size)) * (1 - np.eye(size))
    field = fw.Grid(np.zeros((2, size)), pairwise).field
    weights, costs = rng.uniform(0, 2, 16).astype(np.float32), rng.uniform(1, 30, (size, 16)).astype(np.float32)
    weights[0], costs[1, 1:3] = 0, np.inf
    least, beta = costs.min(0), np.float32(np.log2(np.e) / temperature)
    odds = np.exp((least - costs) / temperature)
    out, spare = np.zeros((3, size + 3, 16), np.float32), np.zeros((2 * size + 8, 16), np.float32)
    _messages(field.cost, weights, costs, least, odds, odds.sum(0), beta, out, spare)
    terms = (costs - least)[:, None] + table_of(pairwise, size)[..., None] * weights
    soft = logsumexp(-terms / temperature, axis=0)
    np.testing.assert_allclose(out[0, :size], terms.min(0), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(out[1, :size], -temperature * soft, rtol=1e-5, atol=2e-5)
    np.testing.assert_allclose(out[2, :size], np.exp(soft) / odds.sum(0), rtol=1e-4, atol=1e-7)
