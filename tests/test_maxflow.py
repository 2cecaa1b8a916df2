import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

import fieldwalk as fw


@pytest.mark.parametrize("nodes", [1, 5, 40, 600])
def test_the_cut_equals_scipys_maximum_flow(nodes):
    rng = np.random.default_rng(nodes)
    for _ in range(25):
        edges = rng.integers(0, nodes, (rng.integers(0, 4 * nodes), 2))
        capacities = rng.integers(0, 9, edges.shape)
        source, sink = rng.integers(0, 30, (2, nodes)) * (rng.random((2, nodes)) < rng.random())
        rows = np.r_[edges[:, 0], edges[:, 1], [nodes] * nodes, range(nodes)]
        columns = np.r_[edges[:, 1], edges[:, 0], range(nodes), [nodes + 1] * nodes]
        graph = sparse.csr_array(
            (np.r_[capacities.T.ravel(), source, sink], (rows, columns)), (nodes + 2,) * 2, np.int32
        )
        flow = maximum_flow(graph, nodes, nodes + 1).flow_value
        assert fw.min_cut(edges, capacities, source, sink).value == flow
        assert fw.min_cut(edges, capacities * np.pi, source * np.pi, sink * np.pi).value == pytest.approx(flow * np.pi)


def test_sides_directions_and_infinite_capacities():
    cut = fw.min_cut([[0, 1], [1, 2]], [np.inf, 0.5], [np.inf, 0, 0], [0, 0.25, 4])
    assert (cut.value, cut.side.tolist()) == (0.75, [False, False, True])
    assert fw.min_cut([[0, 1]], [[0, 7]], [5, 0], [0, 5]).value == 0


@pytest.mark.parametrize("capacity", [-1, np.nan])
def test_bad_capacities_are_named(capacity):
    with pytest.raises(ValueError, match=r"capacities\[1\]"):
        fw.min_cut([[0, 1], [1, 0]], [1, capacity], [1, 0], [0, 1])
