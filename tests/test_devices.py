"""The GPU's schedules and their driver, against enumeration. Each test runs on the CPU's lanes, and on any GPU.

Tables stand for every cost where the cost does not matter, since each kind of cost compiles its own kernels.
`test_cuda.py` takes the other kinds through the code that is compiled for a GPU.
"""

import threading
from itertools import pairwise

import numba
import numpy as np
import pytest
from commands import refusal, run
from naive import plain_grid, random_grid, random_model, random_weights, strip_marginals, trws_bounds
from test_minimize import STRESSES

import fieldwalk as fw
from fieldwalk.compute import devices
from fieldwalk.compute.cancellation import Cancelled, cancellable
from fieldwalk.compute.device_names import DeviceError
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.device_scanline import DeviceScanline
from fieldwalk.mcmc.kernels.scanline import MOVES
from fieldwalk.models import cells
from fieldwalk.models.costs import QuadraticCost
from fieldwalk.models.miniature import kind_of, miniature
from fieldwalk.solvers import device_messages
from fieldwalk.solvers.messages import Messages

pytestmark = pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")

TABLE = 1 - np.eye(3) + np.random.default_rng(0).uniform(0, 0.4, (3, 3))
DIAGONALS = {(0, 1): 1, (1, 0): 1, (1, 1): 0.5**0.5, (1, -1): 0.5**0.5}
ENERGY_TOLERANCE = 0.05
LAYOUTS = [((1,), 1), ((70,), 1), ((1, 33, 1), 1), ((23, 41), 1), ((23, 41), 2), ((5, 9, 7), 1), ((5, 9, 7), 3)]


@pytest.fixture
def lanes(monkeypatch):
    """The CPU's lanes, which device="cuda" then stands for."""
    device = devices.CpuLanes()
    monkeypatch.setattr(devices, "open_gpu", lambda: device)
    return device


@pytest.fixture(params=["lanes", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


# The schedules


def touch(model, owners):
    """Whether an edge joins sites of different owners. −1 is no owner."""
    ends = [(owners[:-step], owners[step:]) for step in model.field.edges.steps]
    return any(((a >= 0) & (b >= 0) & (a != b)).any() for a, b in ends)


@pytest.mark.parametrize(("shape", "connectivity"), LAYOUTS)
def test_blocks_cover_each_site_once_and_never_touch_within_a_phase(shape, connectivity):
    model = fw.Grid(np.zeros((*shape, 3)), TABLE, connectivity=connectivity)
    (starts, directions), schedule = cells.line_blocks(model, max_length=4)
    phase_starts = schedule.tasks[schedule.phases]
    for first_phase, stop_phase in pairwise(schedule.rounds):
        visits = np.zeros(len(model.site_mask), int)
        for first, stop in pairwise(phase_starts[first_phase : stop_phase + 1]):
            owners = np.full(len(model.site_mask), -1)
            for batch in range(first, stop):
                heads = starts[batch][starts[batch] != model.field.dead, None]
                sites = heads + model.field.edges.steps[directions[batch]] * np.arange(schedule.lengths[batch])
                owners[sites] = heads
                np.add.at(visits, sites, 1)
            assert not touch(model, owners)
        assert np.array_equal(visits, model.site_mask == 0)


@pytest.mark.parametrize(("shape", "connectivity"), LAYOUTS)
def test_tiles_cover_each_site_once_and_sites_in_flight_never_touch(shape, connectivity):
    model = fw.Grid(np.zeros((*shape, 3)), TABLE, connectivity=connectivity)
    tiles, colour_starts = cells.cut_into_tiles(model, max_side=4)
    is_live = model.site_mask == 0
    assert np.array_equal(np.sort(tiles.sites[is_live[tiles.sites]]), np.flatnonzero(is_live))
    previous_rank = -1
    for first, stop in pairwise(colour_starts):
        owners = np.full(len(is_live), -1)
        owners[tiles.sites[first:stop]] = np.arange(first, stop)[:, None]
        assert not touch(model, np.where(is_live, owners, -1))
        for start, end in pairwise(tiles.level_starts):
            level = tiles.sites[first:stop, start:end]
            for rank in np.unique(tiles.ranks[level[is_live[level]]]):
                assert rank > previous_rank
                assert not touch(model, np.where(tiles.ranks == rank, np.arange(len(is_live)), -1))
                previous_rank = rank


# The sampler


def sampling_errors(device, unary, method="scanline", mask=None, connectivity=1, weights=None):
    """The worst error of a marginal, and that of the mean energy, over many copies of a small grid in blocks of two."""
    n_copies, n_sweeps = 400, 120
    mask = np.ones(unary.shape[:-1], bool) if mask is None else mask
    plain = plain_grid(unary, TABLE, weights, mask)

    def copies(array):  # With masked slices between them, so that blocks cut all of them alike
        padded = np.pad(array, [(0, 2 - len(array) % 2)] + [(0, 0)] * (array.ndim - 1))
        return np.concatenate([padded] * n_copies)

    model = fw.Grid(copies(unary), TABLE, mask=copies(mask), connectivity=connectivity)
    sampler = DeviceScanline(model, MOVES[method], device, block_length=2)
    state = State(model.site_mask.copy(), np.uint64(5))
    sampler.advance(state, np.ones(20), WorkerPool(1))
    state.tally = np.zeros((len(state.labels), 4), np.float32)
    energies = sampler.advance(state, np.ones(n_sweeps), WorkerPool(1))
    assert energies[-1] == pytest.approx(model.field_energy(state.labels), rel=1e-9)
    marginals = model.crop(state.tally)[model.live][:, :3].reshape(n_copies, -1, 3).mean(axis=0) / n_sweeps
    mean_energy = (energies.mean() + model.offset) / n_copies
    return abs(marginals - plain.marginals()).sum(axis=1).max() / 2, abs(mean_energy - plain.mean_energy())


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        *(((3, 3), {"method": method}) for method in MOVES),
        ((2, 2, 3), {"mask": np.arange(12).reshape(2, 2, 3) % 4 > 0}),
        ((3, 3), {"connectivity": 2, "weights": DIAGONALS}),
    ],
)
def test_marginals_and_mean_energy_match_enumeration(device, shape, options):
    unary = np.random.default_rng(1).uniform(0, 2, (*shape, 3))
    unary[0, 1, ..., 2] = np.inf
    marginal_error, energy_error = sampling_errors(device, unary, **options)
    assert marginal_error < 0.015 and energy_error < ENERGY_TOLERANCE


def test_a_checkerboard_of_blocks_fails_where_edges_are_diagonal(lanes, monkeypatch):
    monkeypatch.setattr(cells, "_has_diagonals", lambda grid: False)
    unary = np.random.default_rng(1).uniform(0, 2, (3, 3, 3))
    _, energy_error = sampling_errors(lanes, unary, connectivity=2, weights=DIAGONALS)
    assert energy_error > 2 * ENERGY_TOLERANCE


def test_sample_on_a_strip_gives_its_marginals_energies_and_draws(device):
    unary = np.random.default_rng(3).uniform(0, 1.5, (70, 3, 3))
    marginals, energy = strip_marginals(unary, TABLE / 2)
    model = fw.Grid(unary, TABLE / 2)
    post = fw.sample(model, sweeps=500, keep=5, device="cuda")
    assert abs(post.marginals - marginals).sum(axis=-1).max() / 2 < 0.04
    assert post.energies.mean() == pytest.approx(energy, abs=5 * post.energies.std() / post.ess**0.5)
    drawn_energies = [[model.energy(draw) for draw in chain] for chain in post.draws]
    np.testing.assert_allclose(post.energies[:, 99::100], drawn_energies, atol=1e-3)


def test_sample_on_a_graph_matches_enumeration(device):
    one, plain = random_model("edge tables", np.random.default_rng(4))
    n_copies = 100
    given = one.arguments()
    edges = np.concatenate([given["edges"] + 7 * copy for copy in range(n_copies)])
    tables = np.tile(given["pairwise"], (n_copies, 1, 1))
    model = fw.Graph(np.tile(one.unary, (n_copies, 1)), edges, tables, weights=np.tile(given["weights"], n_copies))
    sampler = DeviceScanline(model, MOVES["scanline"], device)
    state = State(model.site_mask.copy(), np.uint64(5), tally=np.zeros((len(model.site_mask), 4), np.float32))
    energies = sampler.advance(state, np.ones(400), WorkerPool(1))
    marginals = model.crop(state.tally)[:, :3].reshape(n_copies, 7, 3).mean(axis=0) / 400
    assert abs(marginals - plain.marginals()).sum(axis=1).max() / 2 < 0.015
    assert (energies[20:].mean() + model.offset) / n_copies == pytest.approx(plain.mean_energy(), abs=0.05)


def test_one_seed_gives_one_result_on_any_number_of_threads(device):
    model = random_grid(np.random.default_rng(5), (20, 40), 3, TABLE / 4)
    options = [{"threads": 1}, {"threads": 2}, {"seed": 1}]
    one, two, other = (fw.sample(model, "scanline", sweeps=8, warmup=2, device="cuda", **each) for each in options)
    assert np.array_equal(one.marginals, two.marginals) and np.array_equal(one.energies, two.energies)
    assert not np.array_equal(one.energies, other.energies)


def test_annealing_keeps_the_best_labelling(device):
    model = random_grid(np.random.default_rng(6), (5, 40), 3, TABLE)
    cooling = np.geomspace(1, 0.06, 100)
    cooled = fw.minimize(model, schedule=cooling, init="wta", device="cuda")
    reheated = fw.minimize(model, schedule=[*cooling, 5, 5], init="wta", device="cuda")
    assert reheated.energy == cooled.energy < 1.02 * fw.minimize(model, "exact").energy


# TRW-S


@pytest.mark.parametrize(
    ("shape", "n_labels", "pairwise", "offsets"),
    [
        ((5, 7), 1, fw.Potts(1), None),
        ((5, 7), 2, fw.Potts(1), None),
        ((5, 7), 35, fw.Potts(0.3), DIAGONALS),
        ((3, 4, 5), 5, fw.Linear(0.4, 1), None),
        ((5, 7), 16, fw.Linear(0.1), DIAGONALS),
        ((4, 5), 20, fw.Linear(0.2, 2.5), None),
        ((9,), 3, TABLE, None),
        ((4, 5), 17, np.random.default_rng(0).random((17, 17)), DIAGONALS),
    ],
)
def test_tiles_give_the_bounds_of_naive_trws_in_their_order(device, shape, n_labels, pairwise, offsets):
    rng = np.random.default_rng(7)
    unary = rng.uniform(0, 2, (*shape, n_labels)).astype(np.float32)
    mask = rng.random(shape) < 0.9
    weights = offsets or random_weights(rng, shape)
    model = fw.Grid(unary, pairwise, mask=mask, **({"connectivity": 2} if offsets else {"weights": weights}))
    messages = device_messages.lay_out(model, WorkerPool(1), device, tile_side=3)
    found = np.array([messages.advance(1).bound + model.offset for _ in range(4)])
    ranks = model.crop(cells.cut_into_tiles(model, 3)[0].ranks)[mask]
    expected = trws_bounds(plain_grid(unary, pairwise, weights, mask), ranks, n_passes=4)
    np.testing.assert_allclose(found, expected, rtol=2e-5)


def test_tiles_in_the_wrong_order_fail_that_check(lanes, monkeypatch):
    def in_reverse(grid, max_side):
        tiles, colour_starts = cells.cut_into_tiles(grid, max_side)
        return tiles._replace(sites=tiles.sites[::-1]), colour_starts

    monkeypatch.setattr(device_messages, "cut_into_tiles", in_reverse)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        test_tiles_give_the_bounds_of_naive_trws_in_their_order(lanes, (5, 5), 3, TABLE, None)


@pytest.mark.parametrize("stress", STRESSES)
def test_bound_optimum_and_energy_are_in_order(device, monkeypatch, stress):
    monkeypatch.setattr(device_messages, "TILE_SIDES", {1: 2, 2: 2, 3: 1})
    rng = np.random.default_rng(list(stress.encode()))
    for kind in ["grid", "grid", "edge tables"] * 6:
        model, plain = random_model(kind, rng, **STRESSES[stress])
        if isinstance(model.field.cost, QuadraticCost):
            continue
        optimum = plain.optimum()
        slack = 1e-14 * abs(optimum) + 1e-12 * STRESSES[stress].get("scale", 1)
        messages = device_messages.device_messages(model, WorkerPool(1), device)
        for passes in (1, 1, 1, 20):
            beliefs = messages.advance(passes)
            assert beliefs.bound + model.offset <= optimum + slack
            assert model.energy(model.unpack(beliefs.labels)) >= optimum - slack


def test_a_bound_above_an_energy_is_an_error(lanes, monkeypatch):
    monkeypatch.setattr(device_messages, "lower_bound", lambda model, shares: 1e3)
    with pytest.raises(DeviceError, match="lower bound above"):
        fw.minimize(random_grid(np.random.default_rng(8), (8, 8), 3, TABLE), device="cuda")


@pytest.mark.parametrize("options", [{}, {"connectivity": 2}])
def test_minimize_on_a_strip_of_several_tiles_is_nearly_exact(device, options):
    model = random_grid(np.random.default_rng(1), (7, 70), 3, TABLE, **options)
    optimum = fw.minimize(model, "exact").energy
    best = fw.minimize(model, device="cuda")
    assert optimum * 0.995 < best.lower_bound <= optimum <= best.energy < optimum * 1.02


@pytest.mark.parametrize("n_edges", [0, 30, 6000])
def test_a_graph_gets_the_messages_that_it_gets_on_the_cpu(device, n_edges):
    """The largest has levels that are shared among teams, and others that one team takes in order."""
    rng = np.random.default_rng(9)
    first = rng.integers(3000, size=n_edges)
    edges = np.column_stack([first, (first + rng.integers(1, 3000, n_edges)) % 3000])
    model = fw.Graph(rng.random((3000, 3)), edges, TABLE / 4)
    on_cpu = Messages(model, WorkerPool(1))
    on_device = device_messages.device_messages(model, WorkerPool(1), device)
    for passes in (1, 2, 3):
        expected, found = on_cpu.advance(passes), on_device.advance(passes)
        assert np.array_equal(found.labels, expected.labels)
        assert found.bound == pytest.approx(expected.bound, rel=1e-6)


# Limits and refusals


def test_limits_stop_a_call(device):
    model = random_grid(np.random.default_rng(10), (30, 30), 3, TABLE, connectivity=2)
    best = fw.minimize(model, max_sweeps=4, device="cuda")
    assert (best.stopped, best.trace.sweep[-1]) == ("max_sweeps", 4)
    assert fw.minimize(model, time_limit=0, device="cuda").stopped == "time_limit"
    state = State(model.site_mask.copy(), np.uint64(0))
    overdue = WorkerPool(1, overdue=lambda: True)
    assert (
        len(DeviceScanline(model, MOVES["scanline"], device).advance(state, np.ones(9), overdue)) == state.sweeps == 1
    )
    watchful = DeviceScanline(model, MOVES["scanline"], device, overdue=lambda: True)
    assert len(watchful.advance(state, np.ones(9), WorkerPool(1))) == 1
    request = threading.Event()
    request.set()
    with cancellable(request), pytest.raises(Cancelled):
        fw.minimize(model, device="cuda")


@pytest.mark.parametrize("call", [fw.minimize, fw.sample])
@pytest.mark.parametrize("periodic", [False, True])
def test_a_job_too_large_for_the_device_is_refused_with_its_size(lanes, monkeypatch, call, periodic):
    monkeypatch.setattr(lanes, "free_bytes", lambda: 1e4)
    monkeypatch.setattr(lanes, "upload_array", None)
    monkeypatch.setattr(lanes, "zeros", None)
    with pytest.raises(MemoryError, match=r"needs 0\.\d+ GB on the GPU; only 1e-05 GB is free"):
        call(fw.Grid(np.zeros((60, 60, 3)), TABLE, periodic=periodic), device="cuda")


def test_a_device_that_disagrees_with_the_cpu_is_refused_each_time(monkeypatch):
    class Faulty(devices.CpuLanes):
        check_once = devices.Device.check_once

        def upload_array(self, array):
            return super().upload_array(array * np.float32(1.01) if array.shape[1:] == (4,) else array)

    faulty = Faulty()
    monkeypatch.setattr(devices, "open_gpu", lambda: faulty)
    model = random_grid(np.random.default_rng(11), (4, 4), 3, TABLE / 4)
    for call in (fw.minimize, fw.sample) * 2:
        with pytest.raises(DeviceError, match="differ from the CPU's"):
            call(model, device="cuda")


def test_a_miniature_has_the_types_of_its_model_so_its_check_covers_the_code_that_runs(lanes):
    rng = np.random.default_rng(13)
    unary = rng.random((3, 4, 5), np.float32)
    models = [random_model(kind, rng)[0] for kind in ["grid", "graph", "edge tables", "pairs"] * 6]
    for cost in (fw.Potts(1), fw.Linear(np.float32(1)), fw.Linear(1, 2), fw.Quadratic(1), np.eye(5, dtype=int)):
        models += [fw.Grid(unary, cost, periodic=periodic) for periodic in (False, True)]
    models += [fw.Grid(fw.SparseUnary((6, 10), [[0, 0]]), fw.Convex(1, shifts=rng.random(5), power=2))]
    for model in models:
        assert numba.typeof(lanes.upload(model.field)) == numba.typeof(lanes.upload(miniature(kind_of(model)).field))


def test_each_reason_for_having_no_gpu_has_its_own_error(monkeypatch):
    monkeypatch.setattr(devices, "find_spec", lambda name: None)
    monkeypatch.setattr(devices, "open_gpu", devices.open_gpu.__wrapped__)
    model = fw.Grid(np.zeros((2, 2, 3)), TABLE)
    tasks = {"smooth": [None], "dense_crf": [None, None], "stereo": [None, None]}
    for name, arguments in (tasks | {"minimize": [model], "sample": [model]}).items():
        for bad in ("gpu", "cuda:1", None, 0):
            with pytest.raises(ValueError, match='device must be "cpu" or "cuda", not'):
                getattr(fw, name)(*arguments, device=bad)
        with pytest.raises((ValueError, DeviceError), match=f"{name} has no GPU form" if name in tasks else "extra"):
            getattr(fw, name)(*arguments, device="cuda")
    with pytest.raises(ValueError, match=r"'expansion' has no GPU form.*trws"):
        fw.minimize(model, "expansion", device="cuda")
    with pytest.raises(ValueError, match=r"'exact' has no GPU form.*scanline$"):
        fw.sample(model, "exact", device="cuda")
    for unsuited in (model.with_label_costs(1), fw.FactorGraph([2] * 3, [((0, 1, 2), np.eye(4, 2).reshape(2, 2, 2))])):
        with pytest.raises(ValueError, match="higher-order factors or label costs has no GPU form"):
            fw.minimize(unsuited, device="cuda")


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_the_commands_take_a_device(lanes, monkeypatch):
    model = random_grid(np.random.default_rng(12), (4, 4), 3, TABLE)
    model.save("model.npz")
    assert run("solve", "model.npz", "--device", "cuda")["energy"] == pytest.approx(fw.minimize(model, "exact").energy)
    assert "'exact' has no GPU form" in refusal("sample", "model.npz", "--method", "exact", "--device", "cuda")
    assert "device must be" in refusal("solve", "absent.npz", "--device", "gpu")
    for command in (["smooth", "a.tif"], ["dense-crf", "a.tif", "b.tif"], ["stereo", "a.png", "b.png"]):
        assert f"{command[0]} has no GPU form" in refusal(*command, "-o", "out.tif", "--device", "cuda")
