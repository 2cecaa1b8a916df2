"""`multicut` and `minimize(model, "multicut")`, against the enumeration of partitions and labellings."""

import itertools
from functools import cache
from math import inf

import numpy as np
import pytest
from commands import refusal, run
from naive import Plain, plain_grid
from scipy import sparse, stats

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.io.edge_lists import read_edges
from fieldwalk.mcmc.kernels import partitions as chain
from fieldwalk.solvers.partition import search
from fieldwalk.solvers.partition.crossover import crossover
from fieldwalk.solvers.partition.graph import Index, contract
from fieldwalk.solvers.partition.moves import move_nodes
from fieldwalk.solvers.partition.multilevel import contract_greedily, move_at_every_level
from fieldwalk.solvers.partition.packing import pack

TRIANGLE = [[0, 1], [1, 2], [0, 2]]


@cache
def all_partitions(n_nodes):
    rows = [[0]]
    for _ in range(n_nodes - 1):
        rows = [[*row, label] for row in rows for label in range(max(row) + 2)]
    return np.array(rows)


def cuts_of(labels, edges):
    edges = np.asarray(edges, int)
    return labels[..., edges[:, 0]] != labels[..., edges[:, 1]]


def energies_of(cuts, costs):
    is_feasible = ~(cuts & (costs == inf) | ~cuts & (costs == -inf)).any(axis=-1)
    return np.where(is_feasible, cuts @ np.where(np.isfinite(costs), costs, 0), inf)


def all_multicuts(edges, costs):
    cuts = np.unique(cuts_of(all_partitions(np.max(edges) + 1), edges), axis=0)
    return cuts, energies_of(cuts, costs)


def random_problem(seed, n_nodes=8):
    """Loops, repeats and reversals, with costs that are real, tied, of many sizes, or partly infinite."""
    rng = np.random.default_rng(seed)
    edges = rng.integers(n_nodes, size=(rng.integers(8, 50), 2))
    costs = rng.normal(0.1, 1, len(edges))
    if seed % 4 == 1:
        costs = np.round(costs)
    elif seed % 4 == 2:
        costs *= 10.0 ** rng.integers(-3, 4, len(edges)) * 10.0 ** rng.integers(-20, 20)
    elif seed % 4 == 3:
        is_cut = cuts_of(rng.integers(3, size=n_nodes), edges)
        costs = np.where(rng.random(len(edges)) < 0.2, np.where(is_cut, -inf, inf), costs)
    return edges, costs


def lattice(side, seed=0, mean=0.3):
    """Triangles, like a photograph's region graph."""
    nodes = np.arange(side**2).reshape(side, side)
    ends = [(nodes[1:], nodes[:-1]), (nodes[:, 1:], nodes[:, :-1]), (nodes[1:, 1:], nodes[:-1, :-1])]
    edges = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in ends])
    return edges, np.random.default_rng(seed).normal(mean, 1, len(edges))


def graph_of(edges, costs):
    n_nodes = np.max(edges) + 1
    return contract(np.array(edges, Index), np.array(costs, float), np.arange(n_nodes, dtype=Index), n_nodes)


def new_run():
    return Run("", None, 0, 1, False)


def n_components(edges, n_nodes):
    matrix = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (n_nodes, n_nodes))
    return sparse.csgraph.connected_components(matrix, directed=False)[0]


def assert_sound(best, edges, costs, optimum):
    rounding = 1e-12 * abs(costs[np.isfinite(costs)]).sum()
    assert np.array_equal(best.cut, cuts_of(best.labels, edges))
    assert best.energy == pytest.approx(energies_of(best.cut, costs), abs=rounding)
    assert best.lower_bound <= optimum + rounding
    assert best.stopped != "optimal" or best.energy <= optimum + rounding
    assert n_components(edges[~best.cut], len(best.labels)) == len(set(best.labels)) == best.labels.max() + 1


def test_contraction_adds_up_the_costs_between_clusters():
    edges, costs = random_problem(0, n_nodes=12)
    clusters = np.random.default_rng(0).integers(6, size=12).astype(Index)
    graph = contract(edges.astype(Index), costs, clusters, n_clusters=5)
    expected = np.zeros((6, 6))
    np.add.at(expected, tuple(clusters[edges].T), costs)
    np.fill_diagonal(expected, 0)
    found = sparse.csr_array((graph.costs[graph.edges], graph.others, graph.starts), shape=(5, 5))
    assert np.allclose(found.toarray(), (expected + expected.T)[:5, :5])
    assert len(np.unique(graph.pairs, axis=0)) == len(graph.pairs)


def test_small_problems_are_solved_and_their_bounds_hold():
    for seed in range(120):
        edges, costs = random_problem(seed)
        optimum = all_multicuts(edges, costs)[1].min()
        best = fw.multicut(edges, costs)
        assert_sound(best, edges, costs, optimum)
        assert best.energy == pytest.approx(optimum, rel=1e-9)


def test_cutting_planes_find_and_prove_the_optimum_unaided(monkeypatch):
    monkeypatch.setattr(search, "move_at_every_level", lambda graph, labels, *_: labels)
    monkeypatch.setattr(search.PartitionSearch, "_round", lambda *_, **__: False)
    for seed in range(40):
        edges, costs = random_problem(seed)
        best = fw.multicut(edges, costs, exact=True)
        assert best.stopped == "optimal"
        assert_sound(best, edges, costs, all_multicuts(edges, costs)[1].min())


def test_a_gap_that_no_cycle_closes_is_called_stalled_until_branching_closes_it():
    """A centre attracts five nodes that repel each other. Halves satisfy every cycle, at a cost of 2.5 and not 4."""
    edges = np.array(list(itertools.combinations(range(6), 2)))
    costs = np.where(edges[:, 0] == 0, 1.0, -inf)
    best = fw.multicut(edges, costs)
    assert (best.energy, best.stopped) == (4, "stalled") and 1.99 < best.lower_bound <= 2.5
    for options in ({"exact": True}, {"time_limit": 600}):
        best = fw.multicut(edges, costs, **options)
        assert (best.energy, best.lower_bound, best.stopped) == (4, 4, "optimal")


def test_a_packing_is_of_conflicted_cycles_and_overloads_no_edge():
    graph = graph_of(*lattice(12))
    labels = contract_greedily(graph, new_run())
    packing = pack(graph, graph.costs, labels, new_run(), room=10_000)
    assert len(packing.starts) > 50
    for cycle in np.split(packing.edges, packing.starts[1:-1]):
        assert (graph.costs[cycle] < 0).sum() == 1
        assert set(np.unique(graph.pairs[cycle], return_counts=True)[1]) == {2}
    assert (packing.residuals / graph.costs >= 0).all() and (packing.residuals / graph.costs <= 1).all()
    assert packing.bound == pytest.approx((packing.residuals - graph.costs)[graph.costs < 0].sum())


def test_a_conflict_round_a_long_ring_is_found():
    nodes = np.arange(20_000)
    costs = np.append(2 + np.cos(nodes[1:]), -5)
    best = fw.multicut(np.column_stack([nodes, np.roll(nodes, 1)]), costs, exact=True)
    assert best.stopped == "optimal" and best.energy == pytest.approx(costs[:-1].min() - 5)


def test_moves_and_crossover_never_raise_the_energy():
    rng = np.random.default_rng(0)
    graph = graph_of(*lattice(10))

    def energy(labels):
        return cuts_of(labels, graph.pairs) @ graph.costs

    n_better_than_both = 0
    for _ in range(20):
        starts = rng.integers(rng.integers(1, 100), size=(2, 100)).astype(Index)
        ends = [move_at_every_level(graph, start, rng.random(100) < 0.1, new_run()) for start in starts]
        assert energy(ends[0]) < energy(starts[0])
        gain = min(map(energy, ends)) - energy(crossover(graph, *ends))
        assert gain > -1e-9
        n_better_than_both += gain > 1e-9
    assert n_better_than_both > 5


def test_the_default_is_near_the_proved_optimum_of_a_lattice():
    edges, costs = lattice(14)
    best = fw.multicut(edges, costs)
    proved = fw.multicut(edges, costs, exact=True)
    excess = proved.energy - costs.clip(max=0).sum()
    assert proved.stopped == "optimal"
    assert proved.energy - 0.1 * excess < best.lower_bound <= proved.energy <= best.energy + 1e-9
    assert best.energy < proved.energy + 0.005 * excess


def test_infinite_and_huge_costs_hold_on_a_large_graph():
    edges, costs = lattice(40, mean=1)
    rng = np.random.default_rng(1)
    far_apart = np.column_stack([np.arange(0, 800, 7), np.arange(800, 1600, 7)])
    is_joined = rng.random(len(edges)) < 0.05
    for large in (inf, 1e30):
        all_costs = np.append(np.where(is_joined, large, costs), np.full(len(far_apart), -large))
        best = fw.multicut(np.concatenate([edges, far_apart]), all_costs)
        assert best.cut[len(edges) :].all() and not best.cut[: len(edges)][is_joined].any()


def test_a_huge_cost_that_must_be_paid_hides_no_gap():
    edges, costs = lattice(12)
    alone = fw.multicut(edges, costs)
    for n_must_links in (0, 2 * len(edges)):  # With many, the median cost is huge too.
        chain_of_links = 147 + np.arange(n_must_links)[:, None] + [0, 1]
        all_edges = np.vstack([edges, np.add(TRIANGLE, 144), chain_of_links])
        best = fw.multicut(all_edges, np.concatenate([costs, [1e10, 1e10, -2e10], np.full(n_must_links, 1e10)]))
        assert alone.stopped == best.stopped == "converged"
        assert best.lower_bound < best.energy - 0.1


def test_moves_swap_nodes_that_must_be_apart():
    """Two records of each of two sources are matched the wrong way round."""
    graph = graph_of([[0, 1], [2, 3], [0, 2], [1, 3], [0, 3], [1, 2]], [-1e4, -1e4, 5, 1, 4, 4])
    labels = np.array([0, 1, 0, 1], Index)
    move_nodes(graph, labels, np.ones(4, bool), new_run().pool)
    assert labels[0] == labels[3] != labels[1] == labels[2]


def test_a_hub_takes_all_of_its_followers():
    leaves = np.arange(1, 30_001)
    costs = np.random.default_rng(0).normal(size=len(leaves)) * 1.001**leaves
    best = fw.multicut(np.column_stack([0 * leaves, leaves]), costs)
    assert best.stopped == "optimal" and np.array_equal(best.cut, costs < 0)


def test_two_hubs_that_must_part_have_a_proof():
    leaves = np.arange(2, 5000)
    edges = np.vstack([np.column_stack([0 * leaves, leaves]), np.column_stack([0 * leaves + 1, leaves]), [0, 1]])
    pulls = np.random.default_rng(0).random((2, len(leaves)))
    best = fw.multicut(edges, np.append(pulls, -inf))
    assert best.stopped == "optimal" and best.energy == pytest.approx(pulls.min(axis=0).sum())


def test_nodes_without_edges_and_large_ids():
    assert fw.multicut([[1, 3], [3, 1], [4, 4]], [2, -1, -5], n_nodes=6).labels.tolist() == [0, 1, 2, 1, 3, 4]
    assert fw.multicut([], [], n_nodes=3).labels.tolist() == [0, 1, 2]
    assert fw.multicut([], [], probabilities=True, sweeps=4).summary()["parts"] == 0
    spread = fw.multicut([[5, 900], [900, 70]], [1, -1])
    assert len(spread.labels) == 901 and len(set(spread.labels)) == 900 and spread.labels[5] == spread.labels[900]

    ids = [7, 2**64 - 2, 2**64 - 1]
    for edges in (np.array(ids, np.uint64)[TRIANGLE], [[ids[a], ids[b]] for a, b in TRIANGLE]):
        best = fw.multicut(edges, [3, 1, -2])
        assert best.nodes.tolist() == ids and best.labels.tolist() == [0, 0, 1]
        assert best.labels_of(np.array([ids[::-1]], np.uint64)).tolist() == [[1, 0, 0]]
        assert best.labels_of([7, 8, -1]).tolist() == [0, -1, -1]
        assert best.labels_of(ids).tolist() == [0, 0, 1] and best.labels_of([]).shape == (0,)
        with pytest.raises(ValueError, match="held exactly"):
            best.labels_of(np.array(ids, float))


@pytest.mark.parametrize(
    ("edges", "costs", "options", "message"),
    [
        ([0, 1], 1, {}, r"shape \(E, 2\)"),
        ([[0, -1]], 1, {}, "edge 0 is"),
        ([[0, 1], [0, 1.5]], 1, {}, "edge 1 is"),
        ([[0, 2.0**60]], 1, {}, "held exactly"),
        ([[0.5, 2**63]], 1, {}, "edge 0 is"),
        ([["anna", "ben"]], 1, {}, "Number them"),
        (TRIANGLE, [1, 2], {}, r"shape \(3,\)"),
        (TRIANGLE, [1, np.nan, 2], {}, "edge 1 has nan"),
        (TRIANGLE, [1, 1e308, 2], {}, "edge 1 has 1e"),
        (TRIANGLE, [inf, inf, -inf], {}, r"edge 2, \[0, 2\], has a cost of -inf"),
        ([[1, 1]], -inf, {}, "must be cut"),
        (TRIANGLE, 1, {"n_nodes": 2}, "n_nodes"),
        (TRIANGLE, 1, {"temperature": 0}, "temperature"),
        (TRIANGLE, 1, {"sweeps": 0}, "sweeps"),
    ],
)
def test_bad_input_is_named(edges, costs, options, message):
    with pytest.raises(ValueError, match=message):
        fw.multicut(edges, costs, **options)


def run_out_after(monkeypatch, n_looks):
    looks = itertools.count()
    monkeypatch.setattr(Run, "overdue", lambda self: next(looks) >= n_looks)


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
def test_whenever_time_runs_out_the_result_is_sound(monkeypatch):
    edges, costs = random_problem(7)
    optimum = all_multicuts(edges, costs)[1].min()
    for n_looks, probabilities in itertools.product([*range(20), 40, 80, 160, 320], (False, True)):
        run_out_after(monkeypatch, n_looks)
        best = fw.multicut(edges, costs, probabilities=probabilities, sweeps=4, time_limit=600, threads=1)
        assert_sound(best, edges, costs, optimum)
        assert n_looks > 0 or (best.stopped == "time_limit" and not best.converged)
        if probabilities:
            assert (best.probabilities[costs == inf] == 0).all() and (best.probabilities[costs == -inf] == 1).all()


# A ring with chords and a tail. It has nodes whose removal would split a part, and an edge that must be cut.
SAMPLED_EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [1, 3], [2, 5], [5, 0]])
SAMPLED_COSTS = np.array([1.5, -0.6, 2.0, 0.0, 0.8, -1.0, 1.2, -inf])


def copies(edges, costs, count):
    offsets = (edges.max() + 1) * np.arange(count)[:, None, None]
    return (edges + offsets).reshape(-1, 2), np.tile(costs, count)


def p_value_of_chain(temperature=1.3, count=4000, sweeps=25):
    """Copies of a graph are independent chains. Compare their last states with the distribution over multicuts."""
    cuts, energies = all_multicuts(SAMPLED_EDGES, SAMPLED_COSTS)
    edges, costs = copies(SAMPLED_EDGES, SAMPLED_COSTS, count)
    graph = graph_of(edges, costs)
    labels = np.arange(graph.n_nodes, dtype=Index)
    job = new_run()
    for _ in range(sweeps):
        labels = chain.sweep(graph, labels, temperature, job.random, job.pool)
    counts = (cuts_of(labels, edges).reshape(count, 1, -1) == cuts).all(axis=2).sum(axis=0)
    weights = np.exp(-energies / temperature)
    assert counts[weights > 0].sum() == count
    return stats.chisquare(counts[weights > 0], count * weights[weights > 0] / weights.sum()).pvalue


@pytest.mark.parametrize("arcs_per_neighbour", [32.0, 0.4])
def test_the_chain_samples_partitions_into_connected_parts(arcs_per_neighbour, monkeypatch):
    """With few arcs, the test of connection often gives up."""
    monkeypatch.setattr(chain, "_ARCS_PER_NEIGHBOUR", arcs_per_neighbour)
    assert p_value_of_chain(sweeps=60) > 0.01


def test_a_chain_that_forgets_its_bonds_is_caught(monkeypatch):
    bond = chain._bond

    def forgetful(*arguments):
        n_clusters = bond(*arguments)
        arguments[4].strengths[:] = 0
        return n_clusters

    monkeypatch.setattr(chain, "_bond", forgetful)
    assert p_value_of_chain() < 1e-6


@pytest.mark.parametrize("seed", [0, 3])
def test_probabilities_and_their_errors_match_enumeration(seed):
    edges, costs = random_problem(seed, n_nodes=7)
    cuts, energies = all_multicuts(edges, costs)
    weights = np.exp((energies.min() - energies) / 2)
    best = fw.multicut(*copies(edges, costs, 20), probabilities=True, temperature=2, sweeps=100)
    misses = best.probabilities.reshape(20, -1) - weights @ cuts / weights.sum()
    assert best.converged and abs(misses.mean(axis=0)).max() < 0.02
    assert np.sqrt((misses**2).mean() / (best.errors**2).mean()) == pytest.approx(1, abs=0.3)


def test_chains_that_are_stuck_say_so_and_threads_change_nothing():
    edges, costs = lattice(20)
    with pytest.warns(fw.ConvergenceWarning, match="edges have errors"):
        one, two = (
            fw.multicut(edges, costs, probabilities=True, temperature=0.01, sweeps=8, threads=n) for n in (1, 2)
        )
    assert one.converged is False
    assert np.array_equal(one.labels, two.labels) and np.array_equal(one.probabilities, two.probabilities)


def random_potts(seed):
    """A model, and its optimum by brute force."""
    rng = np.random.default_rng(seed)
    n_labels = 1 + seed % 5
    unary = rng.random((2, 3, n_labels)) * 2 + (1e3 if seed % 2 else 0)
    unary[..., 1:][rng.random((2, 3, n_labels - 1)) < 0.15] = inf
    if seed % 3 == 0:
        arguments = {"unary": unary, "pairwise": fw.Potts(0.7), "mask": rng.random((2, 3)) < 0.85}
        return fw.Grid(**arguments), plain_grid(**arguments).optimum()
    unary = unary.reshape(6, -1)
    edges = np.array(list(itertools.combinations(range(6), 2)))[rng.random(15) < 0.6]
    weights = rng.random(len(edges))
    factors = [((site,), costs) for site, costs in enumerate(unary)]
    factors += [(edge, 0.5 * weight * (1 - np.eye(n_labels))) for edge, weight in zip(edges, weights)]
    return fw.Graph(unary, edges, fw.Potts(0.5), weights=weights), Plain([n_labels] * 6, factors).optimum()


def test_terminals_solve_potts_models_and_every_bound_holds():
    for seed in range(40):
        model, optimum = random_potts(seed)
        best = fw.minimize(model, "multicut", init="random")
        assert best.stopped == "optimal" and best.energy == pytest.approx(optimum, abs=1e-9)
        early = fw.minimize(model, "multicut", init="wta", max_sweeps=2)
        assert early.lower_bound is None or early.lower_bound <= optimum + 1e-9


def test_terminals_branch_where_the_relaxation_is_fractional():
    """Each site of a triangle forbids another label. Halves cut 1.5 edges, and the best labelling 2."""
    model = fw.Graph(np.where(np.eye(3), inf, 0), TRIANGLE, fw.Potts(1 / 3))
    best = fw.minimize(model, "multicut", init="wta")
    assert best.stopped == "optimal" and best.energy == pytest.approx(2 / 3)
    assert np.isclose(best.trace.lower_bound, 1 / 2).any()
    with pytest.raises(ValueError, match="Potts"):
        fw.minimize(fw.Grid(np.zeros((3, 3)), fw.Linear(1)), "multicut")


def test_the_command_reads_edge_lists_and_writes_tables(tmp_path, in_a_scratch_folder):
    big = 2**64 - 1
    (tmp_path / "edges.csv").write_text(f"# A triangle\nu,v,cost\n5,6,3\n6,{big},1\n5,{big},-inf\n")
    facts = run("multicut", "edges.csv", "-o", "parts.csv", "--probabilities", "cut.csv", "--sweeps", "20")
    assert (facts["parts"], facts["energy"], facts["stopped"]) == (2, 1, "optimal")
    assert (tmp_path / "parts.csv").read_text() == f"node,part\n5,0\n6,0\n{big},1\n"
    assert (tmp_path / "cut.csv").read_text().endswith(f"\n5,{big},1.0\n")

    (tmp_path / "edges.txt").write_text("0 1 3\n1 2 1\n0 2 -2\n")
    np.savez("edges.npz", edges=TRIANGLE, costs=[3, 1, -2])
    for name in ("edges.txt", "edges.npz"):
        run("multicut", name, "-o", "parts.npy", "--nodes", "4", "--exact", "--report", "report.html")
        assert np.load("parts.npy").tolist() == [0, 0, 1, 2]

    (tmp_path / "short.txt").write_text("0 1 3\n1 2\n")
    np.savez("other.npz", edges=TRIANGLE)
    assert "two nodes and a cost on each line" in refusal("multicut", "short.txt")
    assert "the arrays edges and costs" in refusal("multicut", "other.npz")


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff"u","v","cost"\r\n"0","1","3.5"\r\n"1","2","-2"\r\n',
        "Von;Nach;Kosten\n0;1;3,5\n;;\n1;2;-2\n",
        "0,1,3.5,,\n  \n1, 2, -2,, # Apart\n,,,,\n",
        "first node\tsecond node\tcost, in nats\n0\t1\t3.5\n1\t2\t-2\n",
        f"# From numpy.savetxt\n{0:.18e} {1:.18e} 3.5\n1.0 2.0 -2\n",
    ],
)
def test_edge_lists_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "round.txt").write_text("1e+05 1.2e+08 1\n")
    assert read_edges(tmp_path / "round.txt")[0].tolist() == [[100_000, 120_000_000]]
    (tmp_path / "edges.csv").write_bytes(text.encode())
    edges, costs = read_edges(tmp_path / "edges.csv")
    assert edges.tolist() == [[0, 1], [1, 2]] and costs.tolist() == [3.5, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,3\n#N/A,2,1\n", "line 2.*#N/A"),
        ("#REF!,2,1\n0,1,3\n", "line 1.*#REF!"),
        ("NaN,2,1\n0,1,3\n", "line 1.*NaN"),
        ("u,v,cost\n0,8.64691E+17,3\n", "line 2.*rounded"),
        ("0,1.23457E+11,3\n", "rounded"),
        ("0,1.5,3\n", "whole number"),
        ("0,-1,3\n", "whole number"),
        ("0,1,nan\n", "line 1"),
        ("0,1,\n", "2 values"),
        (",u,v,cost\n0,0,1,3\n", "4 values"),
        ("Weight,u,v\n3,0,1\n", "last column"),
        ("", "empty"),
    ],
)
def test_a_doubtful_line_is_named_and_never_skipped(text, message, tmp_path):
    (tmp_path / "edges.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_edges(tmp_path / "edges.csv")
