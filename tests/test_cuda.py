"""The CUDA target with no GPU: each kernel is compiled to machine code for one, and its IR runs in `emulated_gpu`.

These need the `cuda` extra and greenlet, and `.ci/run ptx` runs them. Between them, the cases reach every version of
every operation of the costs, the semirings and the chains.
"""

import gc
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
pytest.importorskip("greenlet")

from emulated_gpu import CAPABILITY, Block, emulated_gpu
from naive import plain_grid, random_grid, random_weights

import fieldwalk as fw
from fieldwalk.compute import cache, devices, lanes
from fieldwalk.compute.cuda import compiler, gpu
from fieldwalk.compute.device_names import DeviceError
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.kernels import device_scanline
from fieldwalk.mcmc.kernels.scanline import MOVES
from fieldwalk.mcmc.kernels.semirings import LogSumExp, MinSum, SumProduct
from fieldwalk.models.costs import LinearCost, PottsCost, QuadraticCost, ShiftedCost, TableCost
from fieldwalk.models.miniature import Kind, kind_of, miniature
from fieldwalk.solvers import device_messages, tile_passes

LATTICE, GRAPH = True, False


@pytest.fixture(scope="module")
def shared_gpu():
    gc.collect()  # An array must be freed by the driver that made it.
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield emulated_gpu(monkeypatch)
        gc.collect()


@pytest.fixture
def emulated(shared_gpu, monkeypatch):
    """The emulated GPU, with its kernels kept from earlier tests, and none of them checked."""
    monkeypatch.setattr(shared_gpu, "_checked", set())
    monkeypatch.setattr(devices, "open_gpu", lambda: shared_gpu)
    return shared_gpu


def check_sampler(device, kind, semiring, method="scanline"):
    assert kind_of(miniature(kind)) == kind
    case = (kind, MOVES[method], semiring)
    device.check_once(case, partial(device_scanline._trial, *case))


@pytest.mark.parametrize(
    ("is_lattice", "cost", "semiring"),
    [
        (LATTICE, PottsCost, SumProduct),
        (LATTICE, PottsCost, LogSumExp),
        (LATTICE, PottsCost, MinSum),
        (LATTICE, LinearCost, SumProduct),
        (LATTICE, LinearCost, LogSumExp),
        (LATTICE, QuadraticCost, LogSumExp),
        (LATTICE, TableCost, LogSumExp),
        (GRAPH, TableCost, SumProduct),
        (GRAPH, ShiftedCost, MinSum),
    ],
)
def test_the_sampler_draws_what_it_draws_on_the_cpu(emulated, is_lattice, cost, semiring):
    for n_labels, method in ((4, "scanline"), (19, "scanline"), (5, "gibbs")):
        check_sampler(emulated, Kind(is_lattice, cost, n_labels, cost is LinearCost and n_labels > 5), semiring, method)


@pytest.mark.parametrize("pairwise", [fw.Potts(1), fw.Linear(0.6, 1.5), fw.Quadratic(0.3, 5), np.eye(4, k=1)], ids=repr)
def test_minimize_on_a_grid_finds_the_optimum_with_the_kernel_that_was_checked(emulated, pairwise):
    rng = np.random.default_rng(0)
    unary, weights = rng.uniform(0, 2, (2, 3, 4)), random_weights(rng, (2, 3))
    model = fw.Grid(unary, pairwise, weights=weights)
    device_messages.device_messages(miniature(kind_of(model)), WorkerPool(1), emulated)
    loaded = len(emulated._functions)
    best = fw.minimize(model, max_sweeps=9, device="cuda")
    optimum = plain_grid(unary, pairwise, weights).optimum()
    assert optimum - 1e-3 < best.lower_bound <= optimum + 1e-12 and best.energy == pytest.approx(optimum)
    assert len(emulated._functions) == loaded


def same_messages(device, model, passes=2):
    found, expected = (
        device_messages.lay_out(model, WorkerPool(1), each, tile_side=5).advance(passes)
        for each in (device, devices.CpuLanes())
    )
    return np.array_equal(found.labels, expected.labels) and found.bound == pytest.approx(expected.bound, rel=1e-6)


def test_tiles_with_many_labels_match_the_cpu_unless_their_barrier_is_missing(emulated, monkeypatch):
    model = random_grid(np.random.default_rng(1), (5, 9), 19, fw.Linear(0.3, 1))
    assert same_messages(emulated, model)
    shuffle, vote_any, sync_warp, _ = Block.OPERATIONS
    monkeypatch.setattr(Block, "OPERATIONS", (shuffle, vote_any, sync_warp, lambda *_: 0))
    assert not same_messages(emulated, model)
    with pytest.raises(DeviceError, match="differ from the CPU's"):
        fw.minimize(model, device="cuda")


def test_results_do_not_depend_on_the_size_of_a_launch(emulated, monkeypatch):
    monkeypatch.setattr(devices, "_MAX_BLOCKS", 1)
    assert same_messages(emulated, random_grid(np.random.default_rng(2), (3, 6, 6), 3, connectivity=2), passes=1)


def test_graphs_pass_the_messages_that_they_pass_on_the_cpu(emulated):
    rng = np.random.default_rng(3)
    first = rng.integers(1200, size=900)
    edges = np.column_stack([first, (first + rng.integers(1, 1200, 900)) % 1200])
    model = fw.Graph(rng.random((1200, 5)), edges, rng.random((5, 5)))
    device_messages.device_messages(model, WorkerPool(1), emulated)
    loaded = len(emulated._functions)
    assert same_messages(emulated, model)
    assert len(emulated._functions) == loaded


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
def test_sample_gives_the_posterior_of_the_cpus_lanes_in_several_blocks(emulated, monkeypatch):
    model = random_grid(np.random.default_rng(4), (600, 2), 2, fw.Potts(0.2))
    options = {"sweeps": 2, "warmup": 0, "chains": 2, "keep": 1, "device": "cuda"}
    fw.sample(model, **options)  # Compiling leaves cycles that hold a call's arrays until they are collected.
    held_before = set(gpu.driver.allocations)
    found = fw.sample(model, **options)
    assert set(gpu.driver.allocations) <= held_before
    monkeypatch.setattr(devices, "open_gpu", devices.CpuLanes)
    expected = fw.sample(model, **options)
    assert np.array_equal(found.draws, expected.draws)
    np.testing.assert_allclose(found.marginals, expected.marginals, atol=1e-5)
    np.testing.assert_allclose(found.energies, expected.energies, rtol=1e-6)


def test_a_sampler_whose_lanes_do_not_wait_for_their_seeds_is_refused(emulated, monkeypatch):
    shuffle, vote_any, _, sync_block = Block.OPERATIONS
    monkeypatch.setattr(Block, "OPERATIONS", (shuffle, vote_any, lambda *_: 0, sync_block))
    with pytest.raises(DeviceError, match="differ from the CPU's"):
        check_sampler(emulated, Kind(LATTICE, PottsCost, 4, False), SumProduct)


def test_memory_is_freed_with_the_last_view_of_it(emulated):
    words = emulated.upload(np.arange(4, dtype=np.float32)).view(np.uint64)
    assert np.array_equal(emulated.download(words).view(np.float32), np.arange(4))
    address = words.address
    del words
    assert address not in gpu.driver.allocations


def test_a_kernel_is_compiled_once_for_each_kind_of_gpu(emulated, monkeypatch, tmp_path):
    kernel = tile_passes.take_out_minima
    monkeypatch.setattr(kernel._cache, "_folder", tmp_path)
    monkeypatch.setattr(compiler, "cached_binary", cache.cached_binary)
    types = (emulated.zeros((1, 1), np.float32)._numba_type_,)
    newest, oldest = (compiler.compile_kernel(kernel, types, capability) for capability in (CAPABILITY, (7, 5)))
    monkeypatch.setattr(compiler, "_build", None)
    assert compiler.compile_kernel(kernel, types, CAPABILITY) == newest != oldest


def test_an_operation_with_no_gpu_form_is_refused():
    with pytest.raises(NotImplementedError, match="lane_max has no GPU form"):
        compiler._gpu_form(lanes.lane_max)


def test_with_the_extra_and_no_gpu_the_error_says_so():
    script = "from fieldwalk.compute.devices import open_gpu; open_gpu()"
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False, env=hidden, text=True)
    assert 'DeviceError: device="cuda" needs an NVIDIA GPU and its driver' in done.stderr


def test_a_call_on_the_cpu_imports_nothing_of_the_gpu():
    script = "import sys, fieldwalk as fw; fw.minimize, fw.sample; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True).stdout.split()
    assert "fieldwalk.inference.sampling.call" in modules
    assert not [name for name in modules if name.startswith("numba_cuda.") or name.endswith((".devices", ".cuda"))]
