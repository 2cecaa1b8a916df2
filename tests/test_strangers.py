"""Odd costs, odd processes and odd input."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from commands import listing
from pictures import sign
from PIL import Image
from scipy import ndimage
from skimage import data as samples
from test_stereo import pair
from typer.testing import CliRunner

import fieldwalk as fw
from fieldwalk.cli.app import app
from fieldwalk.inference.minimising import row_tiles

COSTS = np.random.default_rng(0).integers(20, size=(30, 40, 4)).astype(float)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("costs", "scale"),
    [
        (COSTS.astype(np.uint8), 1),
        (COSTS.astype(">f8"), 1),
        (COSTS.astype(">i2"), 1),
        (np.asfortranarray(COSTS), 1),
        (read_only(COSTS), 1),
        (COSTS * 1e6, 1e6),
        (COSTS * 1e-6, 1e-6),
        (COSTS + 1e10, 1),
    ],
)
def test_other_forms_of_the_costs_give_the_clean_result(costs, scale):
    clean, model = fw.Grid(COSTS, fw.Potts(3)), fw.Grid(costs, fw.Potts(3 * scale))
    assert clean.energy(fw.minimize(model).labels) == fw.minimize(clean).energy
    ours, theirs = (
        fw.sample(one, "scanline", sweeps=300, temperature=4 * t).marginals for one, t in ((model, scale), (clean, 1))
    )
    assert abs(ours - theirs).mean() < 0.02


@pytest.mark.parametrize(
    ("model", "energy"),
    [
        (fw.Grid(COSTS[..., :1], fw.Potts(1)), COSTS[..., 0].sum()),
        (fw.Grid(COSTS[:1, :1], fw.Linear(1)), COSTS[0, 0].min()),
        (fw.Graph(COSTS[0], [], fw.Potts(1)), COSTS[0].min(axis=1).sum()),
        (fw.Grid(COSTS, fw.Potts(1), mask=np.zeros((30, 40), bool)), 0),
    ],
)
def test_models_with_next_to_nothing_in_them(model, energy):
    assert fw.minimize(model).energy == energy
    assert np.allclose(fw.sample(model).marginals.sum(axis=-1), model.live)


@pytest.mark.parametrize(
    "options", [{}, {"connectivity": 2, "spacing": (1, 2)}, {"weights": "contrast", "mask": "holes"}]
)
def test_row_tiles_match_the_whole_grid(monkeypatch, options):
    rng = np.random.default_rng(1)
    costs = 6 * ndimage.gaussian_filter(rng.normal(size=(150, 60, 4)), (4, 4, 0)) + rng.normal(size=(150, 60, 4)) - 50
    given = {"contrast": fw.contrast(costs), "holes": rng.random((150, 60)) > 0.05}
    model = fw.Grid(costs, fw.Potts(0.7), **{name: given.get(value, value) for name, value in options.items()})
    whole = fw.minimize(model)
    for name, value in {"MAX_UNTILED_SITES": 1000, "_MIN_TILE_SITES": 3000, "_MIN_TILE_ROWS": 8}.items():
        monkeypatch.setattr(row_tiles, name, value)
    assert len(row_tiles.tile_row_limits(model)) == 4
    tiled = fw.minimize(model)
    assert whole.lower_bound - 100 < tiled.lower_bound <= whole.energy
    assert tiled.energy == model.energy(tiled.labels) < whole.energy + 1
    assert fw.minimize(model, init=whole.labels).energy <= whole.energy
    assert fw.minimize(model, time_limit=0).energy < np.inf


def test_a_job_that_cannot_fit_says_what_it_needs():
    for job in (
        lambda: fw.segment(np.broadcast_to(np.uint8(0), (10**6, 10**6))),
        lambda: fw.smooth(np.broadcast_to(0.5, (10**6, 10**6, 2))),
        lambda: fw.restore(np.broadcast_to(np.uint8(0), (10**6, 10**6))),
        lambda: fw.classify(np.broadcast_to(np.uint8(0), (10**6, 10**6)), 3),
        lambda: fw.stereo(*[np.broadcast_to(0.0, (10**6, 10**6))] * 2),
        lambda: fw.cutout(np.broadcast_to(0.0, (10**6, 10**6)), box=(1, 1, 9, 9)),
    ):
        with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
            job()


def several_jobs(_=None):
    image = samples.coffee()[::4, ::4]
    assert fw.propose_words(sign("Fresh")[0], 2)[0][1] == "Fresh"
    return fw.minimize(fw.Grid(np.tile(COSTS, (8, 8, 1)), fw.Potts(9)), threads=2).energy, fw.segment(
        image, threads=2
    ).labels.tolist()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_get_the_same_answers():
    expected = several_jobs()
    with ThreadPoolExecutor(4) as threads, multiprocessing.get_context("fork").Pool(2) as forks:
        assert [*threads.map(several_jobs, range(4)), *forks.map_async(several_jobs, range(2)).get(120)] == [
            expected
        ] * 6


@pytest.mark.filterwarnings("ignore::fieldwalk.ConvergenceWarning")
def test_models_and_results_pickle():
    grid, image = fw.Grid(COSTS, fw.Linear(2, 2), weights=fw.contrast(COSTS)), samples.coffee()[::8, ::8]
    graph, factors = (
        fw.Graph(COSTS[0], [(0, 1), (1, 5)], COSTS[1, :4]),
        fw.FactorGraph([2, 3, 4], [((0, 1, 2), COSTS[:2, :3])]),
    )
    for model in (grid, graph, factors):
        best = fw.minimize(model)
        assert fw.minimize(pickle.loads(pickle.dumps(model))).energy == pickle.loads(pickle.dumps(best)).energy
        post = fw.sample(pickle.loads(pickle.dumps(model)), "gibbs", sweeps=20)
        assert np.array_equal(pickle.loads(pickle.dumps(post)).marginals, post.marginals)
    for result in (
        fw.smooth(logits=COSTS),
        fw.restore(image),
        fw.classify(image, 3),
        fw.cutout(image, box=(9, 9, 60, 40)),
        fw.stereo(*pair()[:2]),
    ):
        assert np.array_equal(pickle.loads(pickle.dumps(result)).confidence, result.confidence)


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_ctrl_c_ends_a_command_and_leaves_nothing():
    code = "import fieldwalk.io.formats.pictures as io, time; io.write = lambda *_: time.sleep(300)\n"
    code += "from fieldwalk.cli.app import main; main()"
    Image.new("L", (8, 8)).save("in.png")
    child = subprocess.Popen(
        [sys.executable, "-c", code, "restore", "in.png", "-o", "out.png"], stderr=subprocess.PIPE, text=True
    )
    seen = set()
    while child.poll() is None and not seen & (seen := set(Path().glob(".partial*"))):
        time.sleep(0.1)
    child.send_signal(signal.SIGINT)
    assert (child.wait(60), "Traceback" in child.stderr.read(), listing()) == (130, False, ["in.png"])


ODD_ARRAYS = {
    "empty": np.zeros((0, 5)),
    "number": np.array(3.0),
    "line": np.arange(5.0),
    "five axes": np.zeros((2,) * 5),
    "text": np.array([["a"]]),
    "complex": np.ones((6, 6), complex),
    "nan": np.full((6, 6), np.nan),
    "inf": np.full((6, 6, 3), np.inf),
    "vast": np.eye(6) * 1e300,
    "bands": np.ones((6, 6, 7)),
    "bool": np.eye(6, dtype=bool),
    "pixel": np.ones((1, 1), np.uint8),
    "negative": -np.eye(6, dtype=np.int8),
}
COMMANDS = [
    "stereo {0} {0} -o o.png",
    "smooth {0} --guide {0} -o o.png",
    "smooth {0} --known {0} --truth {0} --min-size 3 -o o.tif --probabilities p.tif",
    "dense-crf {0} {0} -o o.png",
    "cutout {0} {0} -o o.png",
    "cutout {0} --box 0,0,3,3 -o o.tif",
    "restore {0} -o o.npy",
    "classify {0} -o o.png",
    "classify {0} --classes 3 --mask {0} -o o.tif --bias-field b.tif --corrected c.tif",
    "segment {0} -o o.png",
    "parse {0} -o o.svg",
    "reconstruct {0} -o o.obj",
    "solve {0}",
    "sample {0}",
]


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize("command", COMMANDS)
def test_no_file_ends_in_a_traceback(command):
    names = [f"{name.replace(' ', '')}.npy" for name in ODD_ARRAYS]
    for name, array in zip(names, ODD_ARRAYS.values()):
        np.save(name, array)
    for suffix in ("png", "tif", "npy", "nii", "uai", "h5", "npz", "zarr", ""):
        for name, content in (("blank", b""), ("junk", bytes(range(256)))):
            Path(f"{name}.{suffix}").write_bytes(content)
            names.append(f"{name}.{suffix}")
    for name in [*names, "absent.png"]:
        done = CliRunner().invoke(app, command.format(name).split())
        assert isinstance(done.exception, SystemExit | None), (name, done.exception)
        assert done.exit_code == 0 or "error: " in done.stderr, name
