"""The dual methods and "ilp", against brute force, elimination and the linear program."""

import itertools
import multiprocessing.spawn
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from naive import KINDS, Plain, random_grid, random_model, random_weights
from relaxation import linear_program_bound

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.minimising import decomposition, proof, reheating, relaxation
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models import checks
from fieldwalk.solvers.dual import confinement, highs
from fieldwalk.solvers.dual.ascent import Ascent
from fieldwalk.solvers.dual.confinement import Prover
from fieldwalk.solvers.dual.node import Node
from fieldwalk.solvers.dual.problem import count_choices
from fieldwalk.solvers.dual.reading import adopt_messages, read_model, to_labels
from fieldwalk.solvers.messages import Messages
from fieldwalk.solvers.ordering import Order

DUAL_METHODS = ["subgradient", "bundle"]
STRESSES = {
    "plain": {},
    "forbidden": {"hard": 0.2},
    "penalties": {"hard": 0.2, "penalty": 1e9},
    "offset": {"offset": 1e10},
    "tiny": {"scale": 1e-18},
    "huge": {"scale": 1e18},
}


def small_models(kind, stress, count):
    rng = np.random.default_rng(list(f"{kind}{stress}".encode()))
    for _ in range(count):
        try:
            yield random_model(kind, rng, **STRESSES[stress])
        except ValueError as error:  # A factor with one free variable may forbid all of its labels.
            assert "no allowed label" in str(error) or "no feasible" in str(error)


def frustrated(rng, n_sites, n_labels, scopes, hard=0.0, penalty=np.inf, scale=1.0):
    """Random tables, on which the relaxation is loose and TRW-S sticks."""
    factors = [((site,), 0.3 * scale * rng.random(n_labels)) for site in range(n_sites)]
    for scope in scopes:
        shape = (n_labels,) * len(scope)
        factors.append((tuple(scope), np.where(rng.random(shape) < hard, penalty, scale * rng.random(shape))))
    plain = Plain([n_labels] * n_sites, factors)
    return fw.FactorGraph(plain.sizes, factors), plain


def complete(rng, n_sites=7, n_labels=3, **options):
    return frustrated(rng, n_sites, n_labels, itertools.combinations(range(n_sites), 2), **options)


def triples(rng, n_sites=8, **options):
    return frustrated(rng, n_sites, 3, [rng.choice(n_sites, 3, replace=False) for _ in range(n_sites + 4)], **options)


def patchy_strip(seed, whole):
    """Mostly easy, with patches where edges of both signs frustrate one another. Elimination can still solve it."""
    rng = np.random.default_rng(seed)
    shape = (5, 900)
    in_patch = np.arange(shape[1]) % 60 < 8
    unary = rng.uniform(0, 30, (*shape, 3)) * np.where(in_patch, 0.1, 1)[:, None]
    weights = [
        w * np.where(in_patch[: w.shape[1]], rng.choice([-1, 1], w.shape), 1) for w in random_weights(rng, shape, 5, 20)
    ]
    if whole:
        unary, weights = np.rint(unary), [np.rint(w) for w in weights]
    return fw.Grid(unary, fw.Potts(1), weights=weights, mask=rng.random(shape) < 0.97)


def rounding_of(model, optimum, scale):
    return 1e-14 * (abs(optimum) + max(-model.floor, 0)) + 1e-13 * scale


def check_proof(model, optimum, scale=1.0):
    if optimum == np.inf:
        with pytest.raises(ValueError, match="the model has no feasible labelling"):
            fw.minimize(model, "ilp")
        return
    best = fw.minimize(model, "ilp")
    rounding = rounding_of(model, optimum, scale)
    assert best.stopped == "optimal"
    assert best.energy == model.energy(best.labels) == pytest.approx(optimum, rel=0, abs=rounding + 1e-10 * scale)
    assert optimum - 20 * rounding - 1e-7 * scale <= best.lower_bound <= optimum + rounding


@pytest.fixture
def programs(monkeypatch):
    """Forbid elimination, so that HiGHS has to work, and list what it is given. One process serves the whole test."""
    monkeypatch.setattr(confinement, "elimination_order", lambda *_: Order(None, np.inf))
    monkeypatch.setattr(proof, "_anneal", lambda _: None)
    given = []
    shared = highs.Highs(lambda: False)

    class Borrowed:
        def __init__(self, overdue):
            pass

        def solve(self, program):
            given.append(program)
            return shared.solve(program)

        def close(self):
            pass

    monkeypatch.setattr(proof, "Highs", Borrowed)
    yield given
    shared.close()


@pytest.fixture
def processes(monkeypatch):
    """The processes that are started."""
    started = []
    popen = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **kw: started.append(popen(*args, **kw)) or started[-1])
    monkeypatch.setattr(proof, "_anneal", lambda _: None)
    return started


@pytest.mark.parametrize("kind", KINDS)
def test_minima_and_excesses_hold_for_any_duals(kind):
    rng = np.random.default_rng(0)
    for model, plain in small_models(kind, "plain", 4):
        problem = read_model(model)
        sizes = count_choices(problem)
        problem.duals[:] = rng.normal(size=len(problem.duals))
        minima = Ascent(problem, WorkerPool(1)).minima()
        states = plain.states()
        energies = plain.energy(states) - model.offset
        assert minima.bound <= energies.min()
        for site, first in enumerate(problem.choice_starts[:-1]):
            for label in range(sizes[site]):
                assert (
                    minima.bound + minima.star_excess[first + label] <= energies[states[:, site] == label].min() + 1e-13
                )

        for factor, slots in enumerate(map(range, problem.slot_starts, problem.slot_starts[1:])):
            labels = np.indices(sizes[problem.sites[slots]]).reshape(len(slots), -1)
            costs = problem.weights[factor] * problem.values[problem.origins[factor] + problem.strides[slots] @ labels]
            reduced = costs - problem.duals[problem.dual_starts[slots, None] + labels].sum(axis=0)
            assert reduced.min() - 1e-12 < minima.factors[factor] <= reduced.min()


@pytest.mark.parametrize("stress", STRESSES)
@pytest.mark.parametrize("kind", KINDS)
def test_bounds_and_proofs_agree_with_brute_force(kind, stress):
    scale = STRESSES[stress].get("scale", 1)
    for model, plain in small_models(kind, stress, 5):
        optimum = plain.optimum()
        check_proof(model, optimum, scale)
        for method in DUAL_METHODS:
            try:
                best = fw.minimize(model, method, max_sweeps=150)
            except ValueError as error:
                assert "no feasible labelling" in str(error)
                assert optimum == np.inf or "was found" in str(error)
                continue
            rounding = rounding_of(model, optimum, scale)
            assert best.lower_bound <= optimum + rounding
            assert best.stopped != "optimal" or best.energy <= optimum + rounding + 1e-10 * scale


@pytest.mark.parametrize("stress", [name for name in STRESSES if name != "offset"])
def test_highs_agrees_with_brute_force_at_any_scale(stress, programs, capfd):
    rng = np.random.default_rng(1)
    for build in (complete, triples) * 2:
        model, plain = build(rng, **STRESSES[stress])
        optimum = plain.optimum()
        if 1e8 < optimum < 1e11:  # It pays a penalty, beside which HiGHS cannot see the other costs.
            best = fw.minimize(model, "ilp")
            assert best.lower_bound <= optimum
            assert best.stopped != "optimal" or best.energy <= optimum + 1e-5
        else:
            check_proof(model, optimum, STRESSES[stress].get("scale", 1))
    assert programs
    assert capfd.readouterr().out == ""


def colouring(n_sites, n_colours, clash, unary_scale):
    unary = unary_scale * np.random.default_rng(2).random((n_sites, n_colours))
    factors = [((site,), row) for site, row in enumerate(unary)]
    factors += [(pair, np.diag([clash] * n_colours)) for pair in itertools.combinations(range(n_sites), 2)]
    return fw.FactorGraph([n_colours] * n_sites, factors), Plain([n_colours] * n_sites, factors)


@pytest.mark.parametrize("unary_scale", [1e-7, 1e-12])
def test_differences_below_the_tolerances_of_highs_never_give_a_false_bound(unary_scale, programs):
    model, plain = colouring(5, 3, clash=1.0, unary_scale=unary_scale)  # The relaxation misses the two clashes.
    best = fw.minimize(model, "ilp")
    assert programs
    assert plain.optimum() - 1e-9 < best.lower_bound <= plain.optimum()
    assert best.stopped != "optimal" or best.energy < plain.optimum() + 1e-9


def test_highs_proves_that_there_is_no_labelling(programs):
    check_proof(colouring(5, 4, clash=np.inf, unary_scale=1)[0], np.inf)
    assert programs


@pytest.mark.parametrize("whole", [False, True])
def test_parts_of_the_core_add_up_to_the_optimum(whole, monkeypatch):
    sizes = []
    solve_part = Prover._solve_part
    monkeypatch.setattr(Prover, "_solve_part", lambda *args: sizes.append(len(args[1])) or solve_part(*args))
    model = patchy_strip(3, whole)
    optimum = fw.minimize(model, "exact").energy
    assert fw.minimize(model, "trws", max_sweeps=200).lower_bound < optimum - 10
    check_proof(model, optimum, scale=1e3)
    assert len(sizes) > 15 and max(sizes) < 4000
    assert not whole or fw.minimize(model, "ilp").lower_bound == optimum


@pytest.mark.parametrize("order", [2, 3])
def test_the_core_grows_from_poor_duals_and_a_poor_labelling(order):
    rng = np.random.default_rng(order)
    scopes = [(site, site + 1, site + 3)[-order:] for site in range(597)] + [(site, site + 1) for site in range(599)]
    factors = [
        (scope, np.where(rng.random((3,) * len(scope)) < 0.03, np.inf, rng.random((3,) * len(scope))))
        for scope in scopes
    ]
    model = fw.FactorGraph([3] * 600, factors + [((site,), 4 * rng.random(3)) for site in range(600)])
    optimum = fw.minimize(model, "exact").energy - model.offset
    problem = read_model(model)
    node = Node(problem, problem.choice_starts[:-1].copy(), WorkerPool(1))
    node.ascend(2)
    bounds = []
    Prover(node, 1e-8, highs=None, report=lambda: bounds.append(node.bound)).search()
    assert max(bounds) <= optimum
    assert node.gap <= 1e-8
    assert model.packed_energy(to_labels(model, problem, node.original_labelling)) - model.offset == pytest.approx(
        optimum
    )


@pytest.mark.parametrize("shape", [(90, 40), (300, 5)], ids=["in slabs", "as a graph"])
def test_the_duals_go_on_from_the_messages(shape):
    rng = np.random.default_rng(4)
    model = random_grid(rng, shape, 3, rng.uniform(0, 1, (3, 3)) + 1 - np.eye(3), mask=rng.random(shape) < 0.95)
    pool = WorkerPool(1)
    messages = Messages(model, pool)
    bound = messages.advance(41).bound
    problem = read_model(model)
    adopt_messages(problem, messages, pool)
    assert bound <= Ascent(problem, pool).minima().bound <= fw.minimize(model).energy - model.offset


@pytest.mark.parametrize("method, accuracy", [("subgradient", 0.02), ("bundle", 0.002)])
@pytest.mark.parametrize("kind", ["complete", "triples", "forbidden", "grid"])
def test_the_bound_reaches_the_linear_program_where_messages_stick(method, accuracy, kind):
    rng = np.random.default_rng(5)
    if kind == "grid":
        lines = np.arange(100).reshape(10, 10)
        model, plain = frustrated(
            rng, 100, 4, [pair for line in (*lines, *lines.T) for pair in itertools.pairwise(line)]
        )
    else:
        model, plain = complete(rng, 10, 4) if kind == "complete" else triples(rng, 20, hard=0.2 * (kind != "triples"))
    relaxed = linear_program_bound(plain)
    problem = read_model(model)
    node = Node(problem, problem.choice_starts[:-1].copy(), WorkerPool(1))
    node.ascend(1000)
    shortfall = relaxed - model.offset - node.bound
    assert shortfall > 1e-3
    best = fw.minimize(model, method)
    assert relaxed - accuracy * shortfall < best.lower_bound < relaxed + 1e-9
    assert best.trace.sweep[-1] <= decomposition._DEFAULT_MAX_SWEEPS


def test_a_large_model_passes_the_bound_of_trws():
    model = patchy_strip(6, whole=False)
    stuck = fw.minimize(model, "trws").lower_bound
    best = fw.minimize(model, "bundle", max_sweeps=300)
    assert stuck < best.lower_bound < fw.minimize(model, "exact").energy
    assert (best.stopped, best.trace.sweep[-1]) == ("max_sweeps", 300)


@pytest.mark.parametrize("method", [*DUAL_METHODS, "ilp"])
def test_models_with_nothing_to_choose_or_no_edges(method):
    unary = np.random.default_rng(7).random((4, 3))
    for model in (
        fw.Graph(unary, np.zeros((0, 2), int), fw.Potts(1)),
        fw.Grid(unary[:, :1], fw.Potts(1)),
        fw.Grid(0 * unary, fw.Potts(1)),
        fw.Grid(unary, fw.Potts(1)).clamp([0, 1, 2, 0]),
    ):
        best = fw.minimize(model, method)
        assert (best.stopped, best.energy) == ("optimal", fw.minimize(model, "exact").energy)


@pytest.mark.parametrize("method", [*DUAL_METHODS, "ilp"])
def test_a_labelling_that_costs_nothing_is_proved(method):
    """Listed costs of 1 and −1 cancel, and no share of an energy of 0 can allow for their rounding."""
    unary = fw.SparseUnary((4, 2), entries=[[0, 0], [0, 1], [3, 0], [3, 1]], costs=[2, 1, 1, -1])
    model = fw.Grid(unary, fw.Potts(0.7), periodic=True)
    best = fw.minimize(model, method)
    assert (best.stopped, best.energy) == ("optimal", 0)


def too_hard():
    return complete(np.random.default_rng(8), 30, 4)[0]


def test_highs_is_ended_at_the_time_limit(processes, monkeypatch):
    monkeypatch.setattr(Run, "overdue", lambda _: bool(processes))
    best = fw.minimize(too_hard(), "ilp", time_limit=600)
    assert best.stopped == "time_limit" and best.lower_bound < best.energy
    assert processes[0].returncode is not None


def test_highs_is_ended_by_ctrl_c(processes, monkeypatch):
    exchange = highs._exchange

    def interrupt_and_exchange(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        exchange(*arguments)

    monkeypatch.setattr(highs, "_exchange", interrupt_and_exchange)
    with pytest.raises(KeyboardInterrupt):
        fw.minimize(too_hard(), "ilp")
    assert processes[0].returncode is not None
    for thread in threading.enumerate():
        if thread.name == "fieldwalk-highs":
            thread.join(10)
            assert not thread.is_alive()


def test_highs_is_ended_when_memory_runs_short(processes, monkeypatch):
    monkeypatch.setattr(highs, "installed_memory", lambda: 1e6)
    best = fw.minimize(too_hard(), "ilp")
    assert best.stopped == "memory_limit" and best.lower_bound < best.energy
    assert processes[0].returncode is not None


def test_a_program_that_would_not_fit_is_not_built(processes, monkeypatch):
    model = too_hard()
    monkeypatch.setattr(checks, "_ALWAYS_AVAILABLE_BYTES", 0)
    monkeypatch.setattr(checks, "installed_memory", lambda: 3e6)
    best = fw.minimize(model, "ilp")
    assert best.stopped == "memory_limit" and best.lower_bound < best.energy
    assert not processes


def test_a_process_that_fails_says_why(processes, monkeypatch, tmp_path):
    (tmp_path / "highspy.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match="a broken installation"):
        fw.minimize(too_hard(), "ilp")


@pytest.mark.parametrize(
    "executable, frozen", [(None, False), ("", False), ("qgis-bin.exe", False), ("python", True), ("python3", False)]
)
def test_with_no_interpreter_ilp_says_so_and_the_default_goes_on(executable, frozen, processes, monkeypatch, tmp_path):
    executable = executable and str(tmp_path / executable)
    if frozen or "qgis" in str(executable):
        Path(executable).symlink_to(sys.executable)  # So that it could be started
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(sys, "frozen", frozen, raising=False)
    monkeypatch.setattr(multiprocessing.spawn, "_python_exe", executable)
    with pytest.raises(RuntimeError, match=r"multiprocessing\.set_executable"):
        fw.minimize(too_hard(), "ilp")

    monkeypatch.setattr(proof, "WIDE_GAP", np.inf)
    with Run("", 600, 0, 1, False) as run:
        search = Search(too_hard(), run, max_sweeps=None)
        assert proof.end_with_proof(search) is None
    assert -np.inf < search.bound < search.energy < np.inf
    assert not processes


def test_a_frozen_program_can_name_an_interpreter(programs, processes, monkeypatch):
    monkeypatch.setattr(multiprocessing.spawn, "_python_exe", os.fsencode(sys.executable))
    monkeypatch.setattr(sys, "executable", "")
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    model, plain = colouring(5, 3, clash=1.0, unary_scale=1)
    check_proof(model, plain.optimum())
    assert len(processes) == 1


@pytest.mark.parametrize("kind", ["convex", "short lists"])
def test_ilp_fills_in_no_unary_costs_where_the_default_does_not(kind, monkeypatch):
    n_labels = 1000
    if kind == "convex":  # The shifts round a ring of six add up to 2, and should to 0.
        shifts = [np.array([1, 0, 0, 1, 0, 0])]
        model = fw.Grid(fw.SparseUnary((6, n_labels)), fw.Convex(1, shifts), periodic=True)
    else:  # Five edges cannot all join different labels.
        entries = list(itertools.product(range(5), (3, 900)))
        model = fw.Grid(fw.SparseUnary((5, n_labels), entries, np.zeros(10)), fw.Potts(-1), periodic=True)
    widths = []
    monkeypatch.setattr(relaxation, "read_model", lambda model: widths.append(model.n_labels) or read_model(model))
    check_proof(model, 2 if kind == "convex" else -4)
    assert n_labels not in widths


def test_ties_between_the_trees_are_broken_alike(data):
    """The relaxation is widely fractional. The trees' own labellings stay above 439, and the best is 424.1."""
    model = fw.load(data / "opengm" / "triplepoint4-plain-ring-inverse.h5")
    assert fw.minimize(model, "subgradient", max_sweeps=597).energy < 425


def test_restarts_leave_the_phase_that_slow_cooling_enters():
    """Labels 0 and 1 attract one another. Label 2 attracts only itself, but more, and so is the optimum."""
    table = np.zeros((3, 3))
    table[:2, :2] = -1
    table[2, 2] = -1.002
    pairs = list(itertools.combinations(range(12), 2))
    model = fw.Graph(np.zeros((12, 3)), pairs, table)
    with Run("", None, 0, 1, False) as run:
        search = Search(model, run, max_sweeps=None)
        search.offer(model.pack(np.zeros(12, int)))
        reheating._Restarts(search, cost_scale=1.0).run(max_work=1e8)
    assert (model.unpack(search.labels) == 2).all()


@pytest.mark.parametrize("kind", ["large", "higher order"])
def test_with_a_time_limit_the_default_ends_with_a_proof(kind):
    rng = np.random.default_rng(9)
    if kind == "large":
        model = random_grid(rng, (70, 70), 4, fw.Potts(2))
    else:  # Too wide to eliminate
        joint = [(rng.choice(300, 3, replace=False), rng.random((3, 3, 3))) for _ in range(600)]
        model = fw.FactorGraph([3] * 300, joint + [((site,), 9 * rng.random(3)) for site in range(300)])
    best = fw.minimize(model, time_limit=600)
    assert best.stopped == "optimal"
    assert best.energy == pytest.approx(best.lower_bound, rel=1e-10)
    assert best.energy == pytest.approx(fw.minimize(model, "ilp").energy, rel=1e-12)
