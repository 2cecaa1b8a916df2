"""`min_cut` against SciPy's maximum flow, and its conventions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

import fieldwalk as fw
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.solvers.flow import cut as parts
from fieldwalk.solvers.flow.boykov_kolmogorov import augment_paths, start_trees
from fieldwalk.solvers.flow.cut import make_part, reverse
from fieldwalk.solvers.flow.edge_lists import add_arcs, count_arcs, start_nodes
from fieldwalk.solvers.flow.network import FIRST_ARC, SINK, listed_network
from fieldwalk.solvers.flow.pseudoflow import push_excesses


def scipy_maximum_flow(edges, capacities, source, sink):
    """The flow for whole-number capacities, with the terminals as two more nodes."""
    n_nodes = len(source)
    nodes = np.arange(n_nodes)
    source_node = n_nodes
    sink_node = n_nodes + 1
    tails = np.concatenate([edges[:, 0], edges[:, 1], np.full(n_nodes, source_node), nodes])
    heads = np.concatenate([edges[:, 1], edges[:, 0], nodes, np.full(n_nodes, sink_node)])
    values = np.concatenate([capacities[:, 0], capacities[:, 1], source, sink])
    graph = sparse.csr_array((values, (tails, heads)), shape=(n_nodes + 2, n_nodes + 2), dtype=np.int32)
    return maximum_flow(graph, source_node, sink_node).flow_value


@pytest.mark.parametrize("n_nodes", [1, 5, 40, 600])
def test_the_cut_equals_scipys_maximum_flow(n_nodes):
    rng = np.random.default_rng(n_nodes)
    for _ in range(25):
        n_edges = rng.integers(0, 4 * n_nodes)
        edges = rng.integers(0, n_nodes, (n_edges, 2))
        capacities = rng.integers(0, 9, edges.shape)
        terminal_capacities = rng.integers(0, 30, (2, n_nodes))
        has_terminal_edge = rng.random((2, n_nodes)) < rng.random()
        source, sink = np.where(has_terminal_edge, terminal_capacities, 0)
        flow = scipy_maximum_flow(edges, capacities, source, sink)
        assert fw.min_cut(edges, capacities, source, sink).value == flow
        assert fw.min_cut(edges, capacities * np.pi, source * np.pi, sink * np.pi).value == pytest.approx(flow * np.pi)


def test_sides_directions_and_infinite_capacities():
    cut = fw.min_cut(edges=[[0, 1], [1, 2]], capacities=[np.inf, 0.5], source=[np.inf, 0, 0], sink=[0, 0.25, 4])
    assert (cut.value, cut.side.tolist()) == (0.75, [False, False, True])
    assert fw.min_cut(edges=[[0, 1]], capacities=[[0, 7]], source=[5, 0], sink=[0, 5]).value == 0


@pytest.mark.parametrize("capacity", [-1, np.nan])
def test_bad_capacities_are_named(capacity):
    with pytest.raises(ValueError, match=r"capacities\[1\]"):
        fw.min_cut(edges=[[0, 1], [1, 0]], capacities=[1, capacity], source=[1, 0], sink=[0, 1])


@kernel
def _by_pseudoflow_alone(task_counters, worker, network, members, turned, is_maximal):
    part = make_part(network, members, 1, 0)
    for attempt in range(2):
        n_active = start_trees(task_counters, network, part)
        is_maximal[attempt] = augment_paths(task_counters, network, part, n_active, np.int64(0), 0.0)[0]
        if attempt == 0:
            if turned:
                reverse(network, part)
            push_excesses(task_counters, network, part)
            if turned:
                reverse(network, part)


def random_network(rng):
    """A random graph, a strongly tied grid or a long path, with one-way arcs and nodes that no terminal touches."""
    kind = rng.choice(["graph", "grid", "path"])
    side = rng.integers(2, 25)
    nodes = np.arange(side**2).reshape(side, side)
    edges = {
        "graph": rng.integers(0, nodes.size, (3 * nodes.size, 2)),
        "grid": np.concatenate([np.stack([each[:-1], each[1:]], -1).reshape(-1, 2) for each in (nodes, nodes.T)]),
        "path": np.column_stack([nodes.ravel()[:-1], nodes.ravel()[1:]]),
    }[kind]
    edges = edges[edges[:, 0] != edges[:, 1]]
    capacities = rng.integers(0, rng.choice([3, 20, 200]), edges.shape)
    excess = rng.integers(-20, rng.integers(10, 30), nodes.size) * (rng.random(nodes.size) < rng.choice([0.02, 0.3, 1]))
    return edges, capacities, excess


@pytest.mark.parametrize("turned", [False, True])
def test_pseudoflow_alone_leaves_no_path_and_gives_the_minimum_cut(turned):
    rng = np.random.default_rng(0)
    had_paths = 0
    for _ in range(150):
        edges, capacities, excess = random_network(rng)
        network = listed_network(len(excess), edges.size)
        count_arcs(network, edges.astype(np.int32))
        start_nodes(network, excess.astype(float), np.zeros(len(excess)), np.inf)
        add_arcs(network, edges.astype(np.int32), capacities.astype(float), np.inf)
        members = np.arange(len(excess), dtype=np.uint32)
        is_maximal = np.zeros(2, bool)
        WorkerPool(1).run(_by_pseudoflow_alone, network, members, turned, is_maximal, work=0, tasks=1)
        had_paths += not is_maximal[0]
        assert is_maximal[1]
        assert (network.arcs.records["residual"][FIRST_ARC:] >= 0).all()

        side = network.nodes["tree"][:-1] == SINK
        first, second = side[edges].T
        value = np.where(side, excess, -excess).clip(0).sum()
        value += capacities[second > first, 0].sum() + capacities[first > second, 1].sum()
        assert value == scipy_maximum_flow(edges, capacities, excess.clip(0), (-excess).clip(0))
    assert had_paths > 100  # So a pseudoflow that did nothing would fail.


@pytest.mark.parametrize("path_steps", [0, 0.3, 16])
def test_parts_that_are_merged_give_the_same_cut_as_the_whole(path_steps, monkeypatch):
    rng = np.random.default_rng(1)
    networks = [random_network(rng) for _ in range(60)]
    networks = [(edges, capacities, excess.clip(0), (-excess).clip(0)) for edges, capacities, excess in networks]
    wholes = [fw.min_cut(*network) for network in networks]
    monkeypatch.setattr(parts, "_PATH_STEPS_PER_NODE_OR_EDGE", path_steps)
    monkeypatch.setattr(parts, "_MIN_PART_NODES", 3)
    monkeypatch.setattr(parts, "_MIN_PART_THICKNESS", 1)
    for network, whole in zip(networks, wholes):
        merged = fw.min_cut(*network, threads=3)
        assert merged.value == scipy_maximum_flow(*network)
        assert np.array_equal(merged.side, whole.side)


@pytest.mark.parametrize("bias", [-1, 0, 1])
def test_a_strongly_smoothed_volume(bias):
    rng = np.random.default_rng(0)
    nodes = np.arange(24**3).reshape(24, 24, 24)
    turns = [np.moveaxis(nodes, axis, 0) for axis in range(3)]
    edges = np.concatenate([np.stack([each[:-1], each[1:]], -1).reshape(-1, 2) for each in turns])
    excess = (rng.normal(0, 100, nodes.shape) + 30 * np.sign(nodes - nodes.mean()) + 3 * bias).astype(int).ravel()
    capacities = np.full(edges.shape, 300)
    terminals = excess.clip(0), (-excess).clip(0)
    flow = scipy_maximum_flow(edges, capacities, *terminals)
    assert fw.min_cut(edges, capacities, *terminals).value == flow
    scaled = (np.pi * values for values in (capacities, *terminals))
    assert fw.min_cut(edges, *scaled).value == pytest.approx(np.pi * flow, rel=1e-12)
    unary = np.stack(terminals[::-1], -1).reshape(*nodes.shape, 2)
    assert fw.minimize(fw.Grid(unary, fw.Potts(300))).energy == flow
