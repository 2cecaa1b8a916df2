"""Outputs say all that their inputs did, in every task and from any format to another."""

import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray
from commands import listing, read, refusal, run
from PIL import Image
from rasterio.enums import ColorInterp
from rasters import UTM, read_geotiff, write_geotiff, write_nifti
from small_files import GREY, LOGITS, NOISY, PICTURE, VALID, smoothed
from test_stereo import pair

import fieldwalk as fw

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


# Every task


def outputs_of(command):
    return [word for word in command if word.startswith("out")]


@pytest.mark.parametrize("marking", ["zero", "nan", "mask", "option"])
@pytest.mark.parametrize(
    "command",
    [
        "stereo in.tif in.tif --disparities 4 -o out.tif --confidence out-c.tif",
        "cutout in.tif --box 20,5,50,40 -o out.tif --confidence out-c.tif",
        "restore in.tif -o out.tif --confidence out-c.png",
        "classify in.tif --classes 3 -o out.tif --confidence out-c.tif --probabilities out-p.tif",
        "segment in.tif --cues classic -o out.tif --alternatives outa.tif --synthesis outs.tif --boundaries outb.tif",
        "parse in.tif --cues classic --kinds curves -o tree.json --labels out.png",
        "reconstruct in.tif --cues classic -o mesh.glb --depth out.tif --uncertainty out-u.png",
    ],
)
def test_every_output_keeps_the_place_and_the_lack_of_data(command, marking):
    if marking == "zero":
        write_geotiff("in.tif", PICTURE * VALID[..., None], nodata=0)
    elif marking == "nan":
        write_geotiff("in.tif", np.where(VALID[..., None], PICTURE / np.float32(255), np.nan), nodata=np.nan)
    else:
        write_geotiff("in.tif", PICTURE, mask=VALID if marking == "mask" else None)
        np.save("mask.npy", VALID)
    run(*command.split(), *["--mask", "mask.npy"] * (marking == "option"), "--report", "report.html")
    for name in outputs_of(command.split()):
        _, has_data, place = read_geotiff(name)
        assert np.array_equal(has_data, VALID), name
        assert place == UTM, name


def test_booleans_can_be_written_in_any_format():
    np.save("in.npy", NOISY > 0)
    for name in ("out.nii", "out.tif", "out.png", "out.nc", "out.zarr"):
        run("smooth", "in.npy", "-o", name)
        assert np.array_equal(read(name).values[..., 0], fw.smooth(labels=NOISY > 0).labels)


def test_uai_comments_results_and_empty_evidence():
    Path("m.uai").write_text(
        "BAYES # net\n2\n2 2 \n2\n1 0   # A\n2 0 1   # B é\n\n2\n 0.4 0.6\n4\n 0.1 0.9\n 0.7 0.3#\n"
    )
    for task in ("MPE", "MAP"):
        assert run("solve", "m.uai", "-o", f"out.{task}")["energy"] == pytest.approx(-np.log(0.6 * 0.7))
        assert Path(f"out.{task}").read_text().split() == [task, "2", "1", "0"]
    Path("e.evid").write_text("")
    assert "e.evid is empty" in refusal("solve", "m.uai", "--evidence", "e.evid")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size to stand in for a full disk")
def test_a_full_disk_is_an_error_and_loses_nothing():
    write_geotiff("in.tif", LOGITS)
    np.save("in.npy", LOGITS)
    jobs = [("in.tif", suffix) for suffix in (".tif", ".png", ".nc", ".nii.gz", ".pfm")]
    jobs += [("in.npy", suffix) for suffix in (".tif", ".npy")]
    for _, suffix in jobs:
        Path(f"sure{suffix}").write_text("old")
    code = f"""
import resource, signal
from fieldwalk.cli.rasters import read_picture
from fieldwalk.io.results import write_quantity
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for source, suffix in {jobs}:
    like = read_picture(source)
    for limit in (100, 2000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            write_quantity("sure" + suffix, like.values[..., 0], like, like.valid, "sure")
        except OSError:
            print("refused")
"""
    files = listing()
    done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["refused"] * 2 * len(jobs), done.stderr
    assert all(Path(f"sure{suffix}").read_text() == "old" for _, suffix in jobs)
    assert listing() == files


@pytest.mark.parametrize("name", ["in.png", "in.pfm", "in.tif", "alpha.png"])
def test_a_grey_picture_stays_two_dimensional(name):
    Image.fromarray(GREY).convert({"in.pfm": "F", "alpha.png": "LA"}.get(name, "L")).save(name)
    run("restore", name, "-o", "out.npy", "--noise", "0")
    assert np.array_equal(np.load("out.npy"), GREY)


# From one format to another


@pytest.mark.parametrize("shape", [(30, 34, 1), (30, 1, 34), (1, 30, 34)])
def test_a_single_slice_keeps_its_affine(shape):
    affine = nibabel.affines.from_matvec(np.diag([0.5, 2, 5]), [1, 2, 30])
    write_nifti("in.nii", NOISY[:30, :34].reshape(shape), affine)
    run("smooth", "in.nii", "-o", "out.nii")
    out = nibabel.load("out.nii")
    assert np.array_equal(out.affine, affine)
    assert np.array_equal(
        out.dataobj,
        fw.smooth(labels=NOISY[:30, :34], spacing=np.diag(affine)[:3][np.array(shape) > 1]).labels.reshape(shape),
    )


@pytest.mark.parametrize("source", ["in.nii", "in.png", "in.nc"])
def test_a_square_output_in_any_format_lines_up_with_its_input(source):
    square = NOISY[:, :60]
    write_nifti("in.nii", square.T)
    Image.fromarray(square).save("in.png")
    xarray.Dataset({"a": (("x", "y"), square.T)}).to_netcdf("in.nc")
    for name in ("out.nii", "out.png", "out.tif", "out.nc", "out.zarr", "out.ome.zarr"):
        run("smooth", source, "-o", name, "--weight", "0")
        assert run("smooth", source, "-o", "again.npy", "--weight", "0", "--truth", name)["accuracy"] == 1, name
    assert np.array_equal(Image.open("out.png"), square)
    assert np.array_equal(nibabel.load("out.nii").dataobj, square.T)


def test_stereo_searches_along_the_formats_own_x():
    left, right = (view.astype(np.float32) for view in pair()[:2])
    for name, view in (("l.nii", left), ("r.nii", right)):
        write_nifti(name, np.swapaxes(view, 0, 1)[:, :, None])
    run("stereo", "l.nii", "r.nii", "--disparities", "16", "-o", "out.nii")
    assert np.array_equal(nibabel.load("out.nii").get_fdata()[..., 0].T, fw.stereo(left, right, 16).disparity)


@pytest.mark.parametrize("name", ["out.nii", "out.nc", "out.zarr", "out.ome.zarr"])
@pytest.mark.parametrize("scale", [None, 0.5])
def test_a_restored_pictures_quantity_and_mask_survive_any_format(name, scale):
    stored = PICTURE.astype(np.int16) if scale else PICTURE.astype(np.float32)
    stored[~VALID] = -9999 if scale else np.nan
    write_geotiff("in.tif", stored, scale=scale, offset=100, **{"nodata": -9999} if scale else {"mask": VALID})
    run("restore", "in.tif", "-o", name, "--noise", "0")
    found = read(name).with_rows_first()
    assert np.array_equal(found.valid, VALID)
    np.testing.assert_allclose(found.quantity[VALID], read("in.tif").quantity[VALID])


def test_a_mask_becomes_a_value_that_no_band_has():
    picture = PICTURE.copy()
    picture[30:, :, 0] = 255
    write_geotiff("in.tif", picture, mask=VALID)
    run("restore", "in.tif", "-o", "out.nc", "--noise", "0")
    restored = xarray.load_dataset("out.nc")["restored"]
    assert np.array_equal(restored.notnull(), np.dstack([VALID] * 3))
    assert abs(restored - picture).max() <= 1


def test_a_restored_picture_keeps_its_bands_meanings():
    write_geotiff("in.tif", PICTURE.astype(np.uint16))
    with rasterio.open("in.tif", "r+") as file:
        file.colorinterp = roles = (ColorInterp.blue, ColorInterp.green, ColorInterp.red)
        file.descriptions = ("B2", "B3", "B4")
    tifffile.imwrite("negative.tif", GREY, photometric="miniswhite")
    run("restore", "in.tif", "-o", "out.tif", "--noise", "0")
    with rasterio.open("out.tif") as file:
        assert (file.colorinterp, file.descriptions) == (roles, ("B2", "B3", "B4"))
    run("restore", "negative.tif", "-o", "out.tif", "--noise", "0")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE


def test_dates_are_a_batch_whatever_they_are_called():
    maps = np.array([NOISY, NOISY[::-1], NOISY[:, ::-1]])
    dates = np.array(["2020-01", "2020-02", "2020-03"], "M8[ns]")
    series = xarray.DataArray(maps, {"valid_time": dates}, ("valid_time", "y", "x"), "a")
    series.to_netcdf("in.nc")
    expected = fw.smooth(labels=maps, batch_axis=0).labels
    assert np.array_equal(smoothed("in.nc"), expected)
    assert np.array_equal(fw.smooth(labels=series).labels, expected)


def test_a_mosaics_source_is_not_overwritten_and_an_old_world_file_is():
    write_geotiff("source.tif", NOISY)
    rasterio.shutil.copy("source.tif", "mosaic.vrt", driver="VRT")
    assert "already uses" in refusal("smooth", "mosaic.vrt", "-o", "source.tif")
    Path("out.pgw").write_text("1\n0\n0\n-1\n0\n0\n")
    run("smooth", "mosaic.vrt", "-o", "out.png")
    assert read_geotiff("out.png")[2] == UTM
