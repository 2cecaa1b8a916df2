"""Time limits, on clocks that the tests control, and the estimates of memory against what is allocated."""

import itertools
import threading
import tracemalloc

import numpy as np
import pytest
from naive import random_grid

import fieldwalk as fw
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.punctuality import punctual, unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool, await_tasks
from fieldwalk.inference.methods import METHODS, SUPPORT
from fieldwalk.inference.minimising import search
from fieldwalk.models import checks
from fieldwalk.solvers.messages import Messages, message_bytes


@kernel
def _never_finishes(task_counters, worker):
    await_tasks(task_counters, 1)


def timed_run(time_limit):
    return Run("", time_limit, seed=0, threads=2, progress=False)


def run_out_after(monkeypatch, n_looks):
    """Make time run out once the clock has been read so many times."""
    looks = itertools.count()
    monkeypatch.setattr(Run, "overdue", lambda _: next(looks) >= n_looks)


def wheel(n_sites):
    rim = np.arange(1, n_sites)
    edges = np.concatenate([np.column_stack([np.zeros_like(rim), rim]), np.column_stack([rim[:-1], rim[1:]])])
    return fw.Graph(np.random.default_rng(0).random((n_sites, 4), np.float32), edges, fw.Potts(0.3))


def plain(*shape, **options):
    return fw.Grid(np.random.default_rng(0).random((*shape, 4), np.float32), fw.Potts(0.5), **options)


def test_a_kernel_that_outruns_its_estimate_is_abandoned():
    with timed_run(0.01) as run, punctual(run):
        assert not run.pool.run(_never_finishes, work=1e6, tasks=2)


def test_a_step_is_dropped_at_the_limit_and_holds_up_the_next():
    may_end = threading.Event()
    steps = []
    try:
        with pytest.raises(OutOfTime):
            unless_overdue(timed_run(0.2), may_end.wait)
        with pytest.raises(OutOfTime):
            unless_overdue(timed_run(0.05), steps.append, "piled up")
    finally:
        may_end.set()
    unless_overdue(timed_run(600), steps.append, "in turn")
    assert steps == ["in turn"]
    with pytest.raises(ZeroDivisionError):
        unless_overdue(timed_run(600), divmod, 1, 0)


@pytest.mark.parametrize("method", METHODS["minimize"])
def test_whenever_time_runs_out_the_result_is_sound(method, monkeypatch):
    monkeypatch.setattr(search, "_MAX_QUICK_TABLE_ENTRIES", 0)
    rng = np.random.default_rng(1)
    models = [random_grid(rng, (6, 40), 3)]
    if SUPPORT[method].higher_order:
        scopes = [(site, site + 1, site + 7) for site in range(210)]
        models.append(fw.FactorGraph([2] * 217, [(scope, rng.random((2, 2, 2))) for scope in scopes]))
    for model, optimum in [(model, fw.minimize(model, "exact").energy) for model in models]:
        start = np.zeros(model.shape, int)
        for n_looks, init in itertools.product(range(12), (None, start)):
            run_out_after(monkeypatch, n_looks)
            best = fw.minimize(model, method, init=init, time_limit=600)
            assert best.energy == model.energy(best.labels)
            assert best.lower_bound is None or best.lower_bound <= optimum + 1e-9
            assert best.stopped == "time_limit" or n_looks > 0
            assert best.stopped != "optimal" or best.energy == pytest.approx(optimum)
            assert init is None or best.energy <= model.energy(start)


@pytest.mark.parametrize("method", ["scanline", "swendsen-wang", "blocks", "trws"])
def test_a_limit_that_is_not_reached_changes_nothing(method):
    model = random_grid(np.random.default_rng(2), (110, 110))
    unlimited, limited = (fw.minimize(model, method, max_sweeps=9, time_limit=limit) for limit in (None, 600))
    assert np.array_equal(unlimited.labels, limited.labels)
    assert limited.stopped == "max_sweeps"


@pytest.mark.parametrize("n_looks", [0, 1, 2, 10**9])
def test_a_cut_that_is_cut_short_says_so_and_has_its_own_value(n_looks, monkeypatch):
    rng = np.random.default_rng(3)
    edges = rng.integers(0, 50_000, (200_000, 2))
    capacities = rng.random(edges.shape) / 10
    source, sink = rng.random((2, 50_000))
    minimum = fw.min_cut(edges, capacities, source, sink)
    run_out_after(monkeypatch, n_looks)
    cut = fw.min_cut(edges, capacities, source, sink, time_limit=600)
    tails, heads = cut.side[edges].T
    edge_total = capacities[~tails & heads, 0].sum() + capacities[tails & ~heads, 1].sum()
    assert cut.value == pytest.approx(edge_total + np.where(cut.side, source, sink).sum())
    assert minimum.stopped == "optimal"
    assert (cut.stopped == "optimal") == (cut.value == minimum.value) == (n_looks >= 2)


SHAPES_OF_MODEL = {
    "chain": lambda: plain(50_000),
    "thin": lambda: plain(2, 2, 12_000),
    "tall": lambda: plain(12_000, 2, 2),
    "grid": lambda: plain(220, 230),
    "sparse": lambda: plain(400, 400, mask=np.broadcast_to(np.arange(400) < 80, (400, 400))),
    "hub": lambda: wheel(50_000),
}


@pytest.mark.parametrize("name", SHAPES_OF_MODEL)
def test_messages_take_the_memory_that_is_estimated(name):
    model = SHAPES_OF_MODEL[name]()
    Messages(model, WorkerPool(1)).advance(1, tolerance=0.1)
    tracemalloc.start()
    Messages(model, WorkerPool(1)).advance(1, tolerance=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 < peak / message_bytes(model) < 1.15
    assert name != "chain" or peak < 130 * model.live.size


def test_a_thin_grid_passes_the_same_messages_as_its_graph():
    rng = np.random.default_rng(4)
    unary = rng.random((3, 300, 5))
    table = rng.random((5, 5))
    sites = np.arange(900).reshape(3, 300)
    edges = [np.stack([lines[:-1], lines[1:]], axis=-1).reshape(-1, 2) for lines in (sites, sites.T)]
    models = (fw.Grid(unary, table), fw.Graph(unary.reshape(900, 5), np.concatenate(edges), table))
    on_grid, on_graph = (fw.minimize(model, "trws", max_sweeps=7) for model in models)
    assert np.array_equal(on_grid.labels.ravel(), on_graph.labels)
    assert on_grid.lower_bound == pytest.approx(on_graph.lower_bound, rel=1e-6)


@pytest.mark.parametrize("method", ["auto", "trws", "expansion", "scanline", "exact"])
def test_a_hub_is_refused_where_its_model_would_fit_but_not_its_work(method, monkeypatch):
    model = wheel(20_000)
    monkeypatch.setattr(checks, "_ALWAYS_AVAILABLE_BYTES", 0)
    monkeypatch.setattr(checks, "installed_memory", lambda: 300 * 20_000)
    with pytest.raises(MemoryError, match="GB"):
        fw.minimize(model, method)
    with pytest.raises(MemoryError, match="this sampling run"):
        fw.sample(model)
