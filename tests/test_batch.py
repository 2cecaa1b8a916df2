"""Folders, globs and tiled rasters, on real local clusters."""

import json
import os
import signal
import threading
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.array as da
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr
from commands import listing, read, refusal, run
from distributed import Client, LocalCluster
from PIL import Image
from rasters import UTM, read_geotiff, write_geotiff, write_nifti
from scipy import ndimage, special
from test_stereo import pair
from typer.testing import CliRunner

import fieldwalk as fw
from fieldwalk.batch import staging, tiles
from fieldwalk.cli import tiled
from fieldwalk.cli.app import app
from fieldwalk.io.classes import read_scores
from fieldwalk.io.images import open_raster

pytestmark = [pytest.mark.usefixtures("in_a_scratch_folder"), pytest.mark.slow]


def classified(shape, classes=3):
    rng = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(rng.normal(size=(*shape, classes)), 7, axes=range(len(shape))).argmax(-1)
    logits = (2 * np.eye(classes)[truth] + rng.normal(size=(*shape, classes))).astype(np.float32)
    return logits, (truth[..., None] * [50.0, -3] + rng.normal(0, [20, 1], (*shape, 2)) + 1000).astype(np.float32)


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_TILE_BYTES", 1e6)


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(**options) as workers:
        yield workers


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", ["logits", "guided", "first", "volume", "labels"])
def test_tiles_give_the_answer_of_the_whole(form):
    logits, guide = classified((110, 120, 24) if form == "volume" else (400, 450))
    mask = np.add.outer(np.arange(400), np.arange(450)) > 420  # Some tiles have no data.
    given = {
        "guided": {"logits": logits, "guide": guide, "mask": mask},
        "first": {"probabilities": np.moveaxis(special.softmax(logits, -1), -1, 0), "label_axis": 0},
        "labels": {"labels": np.array([10, 20, 70], np.uint8)[logits.argmax(-1)], "guide": guide},
    }.get(form, {"logits": logits})
    (name, values), whole = next(iter(given.items())), fw.smooth(**given)
    tiled = fw.smooth(**given | {name: zarr.array(values) if form == "first" else da.from_array(values, 100)})
    assert tiled.summary()["tiles"] > 3
    assert tiled.weight == whole.weight
    assert (tiled.labels.compute() != whole.labels).mean() < 0.001
    assert tiled.labels.dtype == whole.labels.dtype
    assert abs(tiled.confidence[:100, -100:].compute() - whole.confidence[:100, -100:]).mean() < 0.003


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", ["known", "sieve", "weight", "coarse", "batch", "sigmoid"])
def test_every_option_works_by_the_tile(form):
    logits, guide = classified((300, 280))
    truth = fw.smooth(logits=logits).labels
    given = {
        "known": {"logits": logits, "known": np.where(np.arange(280) % 50, -1, 2 - truth), "keep": 1},
        "sieve": {"labels": logits.argmax(-1), "weight": 0, "min_size": 6},
        "weight": {"logits": logits, "guide": guide, "weight": 1.5},
        "coarse": {"logits": ndimage.gaussian_filter(logits, (4, 4, 0))[4::8, 4::8], "guide": guide},
        "batch": {"logits": np.moveaxis([logits, logits[::-1] / 2], -1, 1), "batch_axis": 0, "label_axis": 1},
        "sigmoid": {"probabilities": special.expit(logits[..., 0] - 1)},
    }[form]
    name, values = next(iter(given.items()))
    whole = fw.smooth(**given)
    tiled = fw.smooth(**given | {name: da.from_array(values, 100)})
    assert tiled.summary()["tiles"] > 1 or form == "coarse"
    assert (tiled.labels.compute() != whole.labels).mean() < 0.001
    assert tiled.probabilities.shape == whole.probabilities.shape
    assert abs(tiled.probabilities.compute() - whole.probabilities).mean() < 0.001
    assert tiled.review().areas == pytest.approx(whole.review().areas, rel=0.002)


@pytest.mark.usefixtures("small_tiles")
def test_a_dense_crf_works_by_the_tile():
    logits, guide = classified((300, 280))
    probabilities = special.softmax(logits, -1)
    whole = fw.dense_crf(probabilities, guide, appearance=(4, 8, 30))
    tiled = fw.dense_crf(da.from_array(probabilities, 100), guide, appearance=(4, 8, 30))
    assert tiled.npartitions > 3
    assert (tiled.argmax(-1).compute() == whole.argmax(-1)).mean() > 0.995


@pytest.mark.usefixtures("small_tiles")
def test_the_tiled_commands_write_what_the_whole_ones_do(cluster):
    logits, guide = classified((300, 280))
    np.save("in.npy", special.softmax(logits, -1))
    np.save("guide.npy", guide)
    truth = fw.smooth(logits=logits, weight=1).labels.astype(np.uint8)
    tifffile.imwrite("truth.tif", truth)
    tifffile.imwrite("known.tif", np.where(np.arange(280) % 50, np.uint8(255), truth))
    maps = ["--known", "known.tif", "--truth", "truth.tif", "--unknown", "255", "--report", "report.html"]
    for command in (["smooth", "in.npy", *maps, "--min-size", "5"], ["dense-crf", "in.npy", "guide.npy"]):
        whole = run(*command, "-o", "whole.tif", "--probabilities", "whole.npy")
        tiled = run(*command, "-o", "out.tif", "--probabilities", "p.tif", "--scheduler", cluster.scheduler_address)
        assert (tifffile.imread("out.tif") != tifffile.imread("whole.tif")).mean() < 0.002
        assert abs(tifffile.imread("p.tif") - np.load("whole.npy")).mean() < 0.002
        assert all(tiled.get(name) == pytest.approx(whole.get(name), abs=0.002) for name in ("changed", "mean_iou"))


@pytest.mark.usefixtures("small_tiles")
def test_a_tiled_geotiff_survives_the_death_of_a_worker(cluster):
    scores = special.softmax(classified((900, 1000))[0], -1)
    scores[:50, :300] = -9
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "nodata": -9, "tiled": True}
    with rasterio.open("in.tif", "w", "GTiff", 1000, 900, 3, dtype="float32", interleave="band", **place) as file:
        file.write(np.moveaxis(scores, -1, 0))
    run("smooth", "in.tif", "-o", "whole.tif")
    with Client(cluster) as client:
        client.wait_for_workers(2)
        victim, killed = next(iter(client.run(os.getpid).values())), threading.Event()

        def kill_after_the_first_tile():
            while not any(Path().glob(".out.tif.fieldwalk-tiles/*/0.npz")) and not killed.wait(0.01):
                pass
            os.kill(victim, signal.SIGKILL)
            killed.set()

        threading.Thread(target=kill_after_the_first_tile).start()
        try:
            run("smooth", "in.tif", "-o", "out.tif", "--scheduler", cluster.scheduler_address)
            assert killed.is_set()
        finally:
            killed.set()
    with rasterio.open("out.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (place["crs"], place["transform"], -1)
        assert (file.read(1) != tifffile.imread("whole.tif")).mean() < 0.001
        assert (file.read(1)[:50, :300] == -1).all()


def test_zarr_in_and_out_and_a_bad_tile(cluster):
    logits = classified((120, 130))[0]
    zarr.save_array("in.zarr", logits)
    for _ in range(2):
        run("smooth", "in.zarr", "-o", "out.zarr", "--confidence", "c.tif", "--scheduler", cluster.scheduler_address)
    assert np.array_equal(zarr.load("out.zarr"), fw.smooth(logits=logits).labels)
    assert 0.8 < tifffile.imread("c.tif").mean() < 1
    zarr.open_array("in.zarr")[100, 100, 0] = np.nan
    assert "tile that starts" in refusal(
        "smooth", "in.zarr", "-o", "out.zarr", "--weight", "1", "--scheduler", cluster.scheduler_address
    )
    assert listing() == ["c.tif", "in.zarr", "out.zarr"]
    assert zarr.load("out.zarr").shape == (120, 130)
    zarr.open_group("group.zarr").create_array("kept", shape=1, dtype="u1")
    assert "folder" in refusal("smooth", "in.zarr", "-o", "group.zarr")


@pytest.fixture
def solved(monkeypatch, small_tiles):
    """Runs `--tiled` in this process, and lists the tiles that it solves."""
    cores = []
    outputs = tiles._outputs

    @contextmanager
    def in_this_process(job):
        with dask.config.set(scheduler="synchronous"):
            yield lambda tasks: (task.compute() for task in tasks)

    def noting_the_tile(*arguments):
        cores.append(repr(arguments[-1].core))
        return outputs(*arguments)

    monkeypatch.setattr(tiled, "workers_for", in_this_process)
    monkeypatch.setattr(tiles, "_outputs", noting_the_tile)
    return cores


@pytest.mark.parametrize("command", ["smooth in.npy --guide guide.npy --confidence c.nc", "dense-crf in.npy guide.npy"])
def test_an_interrupted_raster_resumes_and_no_tile_is_solved_twice(command, solved, monkeypatch):
    logits, guide = classified((300, 280))
    np.save("in.npy", special.softmax(logits, -1))
    np.save("guide.npy", guide)
    command = [*command.split(), "--tiled", "-o", "out.tif", "--probabilities", "p.zarr", "--report", "r.html"]
    command += ["--appearance", "4,8,30"] * (command[0] == "dense-crf")
    unbroken = run(*command)
    expected = tifffile.imread("out.tif"), zarr.load("p.zarr")
    files = listing()
    assert len(solved) == len(set(solved)) == unbroken["tiles"] > 3

    def interrupted():
        add = staging.Staging.add

        def add_two(self, number, *rest):
            if number == 2:
                raise OSError("the disk is full")
            add(self, number, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(staging.Staging, "add", add_two)
            assert "disk is full" in refusal(*command)
        solved.clear()

    interrupted()
    resumed = run(*command)
    assert (len(solved), resumed["tiles_resumed"]) == (unbroken["tiles"] - 2, 2)
    assert resumed["changed"] == unbroken["changed"]
    assert np.array_equal(tifffile.imread("out.tif"), expected[0])
    assert np.array_equal(zarr.load("p.zarr"), expected[1])
    assert listing() == files

    interrupted()
    np.save("guide.npy", guide[::-1])
    assert "tiles_resumed" not in run(*command)


def tiled_geotiffs():
    logits, guide = classified((200, 230))
    valid = np.add.outer(np.arange(200), np.arange(230)) > 90
    codes = logits.argmax(-1).astype(np.uint8)
    per_cent = np.rint(100 * special.softmax(logits, -1)).astype(np.uint8)
    colours = np.array([[255, 0, 0], [0, 99, 0], [7, 7, 200]], np.uint8)
    write_geotiff("guide.tif", guide[::-1], transform=rasterio.Affine(10, 0, 5e5, 0, 10, 4e6 - 2000))
    return valid, {
        "masked": lambda: write_geotiff("in.tif", logits, mask=valid, driver="COG"),
        "scaled": lambda: write_geotiff("in.tif", np.where(valid, per_cent[..., 0], 255), scale=0.01, nodata=255),
        "table": lambda: write_geotiff("in.tif", np.where(valid, codes, 9), nodata=9, colours={1: (4, 5, 6)}),
        "codes": lambda: write_geotiff("in.tif", codes, mask=valid),
        "colours": lambda: write_geotiff("in.tif", np.dstack([colours[codes], valid * np.uint8(255)])),
    }


@pytest.mark.parametrize("form", ["masked", "scaled", "table", "codes", "colours"])
def test_tiled_outputs_say_all_that_whole_ones_do(form, solved):
    valid, writers = tiled_geotiffs()
    writers[form]()
    for run_name, options in (("whole", []), ("tiled", ["--tiled"])):
        outputs = ["-o", f"{run_name}.tif", "--confidence", f"{run_name}-c.tif", "--probabilities", f"{run_name}-p.tif"]
        run("smooth", "in.tif", "--guide", "guide.tif", *outputs, *options)
    assert len(solved) > 1
    for ending in (".tif", "-c.tif", "-p.tif"):
        with rasterio.open("whole" + ending) as whole, rasterio.open("tiled" + ending) as by_tile:
            assert repr(by_tile.profile) == repr(whole.profile)
            assert by_tile.colorinterp == whole.colorinterp
            assert abs(by_tile.read(masked=True).astype(float) - whole.read(masked=True)).mean() < 0.003
            if form in ("table", "colours") and ending == ".tif":
                assert by_tile.colormap(1) == whole.colormap(1)
        _, has_data, place = read_geotiff("tiled" + ending)
        assert np.array_equal(has_data, valid)
        assert place == UTM


def test_volumes_and_batches_go_by_the_tile(solved):
    logits = classified((20, 70, 130))[0]
    metadata = {"axes": "CZYX", "PhysicalSizeX": 1, "PhysicalSizeY": 1, "PhysicalSizeZ": 3}
    tifffile.imwrite("in.ome.tif", np.moveaxis(logits, -1, 0), photometric="minisblack", metadata=metadata)
    run("smooth", "in.ome.tif", "-o", "out.ome.tif", "--confidence", "c.nii", "--tiled")
    expected = fw.smooth(logits=logits, spacing=(3, 1, 1))
    assert len(solved) > 1
    assert (tifffile.imread("out.ome.tif") != expected.labels).mean() < 0.001
    assert read("out.ome.tif").lengths == [3, 1, 1]
    assert abs(nibabel.load("c.nii").get_fdata().T - expected.confidence).mean() < 0.003
    np.save("batch.npy", logits[:2])
    run("smooth", "batch.npy", "-o", "out.zarr", "--batch-axis", "0", "--tiled")
    assert (zarr.load("out.zarr") != fw.smooth(logits=logits[:2], batch_axis=0).labels).mean() < 0.001


def test_the_kind_of_a_mostly_empty_raster_is_found():
    few = np.zeros((1500, 1500), np.float32)
    few[140:180, 140:180] = np.random.default_rng(0).random((40, 40))
    np.save("in.npy", few)
    scores = read_scores(open_raster("in.npy"), "auto", "auto", None, None, None)
    assert scores.kind == "probabilities"


def test_a_folder_keeps_each_files_format_and_place(cluster):
    Path("in").mkdir()
    logits = classified((40, 44, 12))[0]
    affine = np.diag([1, 1, 3, 1.0])
    write_nifti("in/a.nii.gz", logits, affine)
    write_geotiff("in/b.tif", logits[:, :, 0], tfw="yes", profile="BASELINE")
    zarr.save_array("in/c.zarr", logits[:, :, 0])
    command = ["smooth", "in", "-o", "out", "--confidence", "sure", "--scheduler", cluster.scheduler_address]
    assert run(*command, "--tiled")["done"] == 3
    assert listing("sure") == ["a.nii.gz", "b.tif", "c.zarr"]
    assert np.array_equal(nibabel.load("out/a.nii.gz").affine, affine)
    assert read_geotiff("out/b.tif")[2] == UTM
    zarr.open_array("in/c.zarr")[0] = 1
    assert [file["status"] for file in run(*command, "--tiled")["files"]] == ["skipped", "skipped", "done"]


def test_a_folder_reports_its_bad_file_and_resumes():
    Path("in é").mkdir()
    for number in range(3):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(30, 40), dtype=np.uint8)).save(
            f"in é/{number}.png"
        )
    Path("in é/1.png").write_bytes(b"not a picture")
    Path("in é/notes.txt").write_text("ignored")

    def statuses(*more):
        done = CliRunner().invoke(
            app, ["restore", "in é", "-o", "out", "--json", "--workers", "1", *more], catch_exceptions=False
        )
        return done.exit_code, [file["status"] for file in json.loads(done.stdout)["files"]], "1.png" in done.stderr

    assert statuses() == (1, ["done", "failed", "done"], True)
    assert np.array_equal(read("out/2.png").values, fw.restore(read("in é/2.png").values).image)
    Path("in é/1.png").write_bytes(Path("in é/0.png").read_bytes())
    Path("out/2.png").unlink()
    assert statuses() == (0, ["skipped", "done", "done"], False)
    assert statuses() == (0, ["skipped"] * 3, False)
    assert statuses("--noise", "3") == (0, ["done"] * 3, False)


def test_globs_pair_their_files_on_a_given_scheduler(cluster):
    for name in "ab":
        for side, image in zip(("left", "right"), pair()[:2]):
            np.save(f"{name}_{side}.npy", image)
    facts = run(
        "stereo",
        "*_left.npy",
        "*_right.npy",
        "-o",
        "out/*-d.npy",
        "--confidence",
        "sure",
        "--scheduler",
        cluster.scheduler_address,
    )
    assert [Path(file["right"]).name for file in facts["files"]] == ["a_right.npy", "b_right.npy"]
    assert np.array_equal(np.load("out/b_left-d.npy"), fw.stereo(*pair()[:2]).disparity)
    assert listing("sure") == ["a_left.tif", "b_left.tif"]


def test_a_batch_that_would_lose_a_file_is_refused():
    for name in ("a.png", "a.jpg"):
        Image.new("L", (9, 9)).save(name)
    assert "is the input" in refusal("segment", "*.png", "-o", ".")
    assert "both" in refusal("segment", ".", "-o", "out")
    assert "must be a folder" in refusal("segment", "*.png", "-o", "one.png")
    assert "no images" in refusal("segment", "*.gif", "-o", "out")
    assert listing() == ["a.jpg", "a.png"]


def test_a_glob_names_a_variable_and_nnunets_scores_become_nifti(cluster):
    logits = classified((12, 20, 22))[0]
    xarray.Dataset(dict.fromkeys("ab", (("y", "x", "band"), logits[0]))).to_netcdf("scene.nc")
    on_cluster = ["--scheduler", cluster.scheduler_address]
    run("smooth", "*.nc/b", "-o", "out", *on_cluster)
    assert np.array_equal(xarray.load_dataarray("out/scene.nc"), fw.smooth(logits=logits[0]).labels)
    np.savez("case.npz", probabilities=special.softmax(logits, -1).T)
    write_nifti("case_0000.nii.gz", logits[..., 0])
    run("smooth", "*.npz", "--guide", "*_0000.nii.gz", "-o", "out", *on_cluster)
    assert nibabel.load("out/case.nii.gz").shape == (12, 20, 22)
    run("smooth", "scene.nc/a", "-o", "tiled.nc", *on_cluster)
    assert np.array_equal(xarray.load_dataarray("tiled.nc"), xarray.load_dataarray("out/scene.nc"))
