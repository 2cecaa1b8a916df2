"""Ordinary files that are easy to misread: each gives the right values, or a message that names the doubt."""

import subprocess
import sys
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
import xarray
from commands import listing, read, refusal, run
from PIL import Image, ImageOps
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasters import UTM, classified, probabilities, read_geotiff, write_geotiff, write_nifti
from scipy import ndimage, special
from test_stereo import pair

import fieldwalk as fw

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

SHAPE = (60, 70)
TRUTH, LOGITS = classified(SHAPE)
NOISY = LOGITS.argmax(-1).astype(np.uint8)
VALID = np.indices(SHAPE)[0] >= 12
PICTURE = (np.array([[200, 120, 90], [90, 150, 100], [110, 110, 170]])[TRUTH] + 4 * LOGITS).astype(np.uint8)
GREY = (np.arange(40 * 44).reshape(40, 44) % 251).astype(np.uint8)


def smoothed(name, *options):
    run("smooth", name, "-o", "out.npy", *options)
    return np.load("out.npy")


# Alpha


@pytest.mark.parametrize("sharpness", [1, 100])
def test_a_fourth_class_is_not_alpha(sharpness):
    logits = classified(SHAPE, 4)[1]
    shares = special.softmax(sharpness * logits, -1)
    whole = np.rint(255 * shares).astype(np.uint8)
    tifffile.imwrite("p.tif", shares, photometric="rgb")
    tifffile.imwrite("l.tif", np.moveaxis(logits, -1, 0), photometric="rgb", planarconfig="separate")
    write_geotiff("b.tif", whole)
    Image.fromarray(whole).save("b.png")
    assert np.array_equal(smoothed("p.tif"), fw.smooth(shares).labels)
    assert np.array_equal(smoothed("l.tif"), fw.smooth(logits=logits).labels)
    for name in ("b.tif", "b.png"):
        assert np.array_equal(smoothed(name, "--kind", "probabilities"), fw.smooth(whole).labels)


@pytest.mark.parametrize("blanked", [False, True])
def test_scores_with_a_true_alpha_band(blanked):
    whole = np.rint(255 * special.softmax(LOGITS, -1)).astype(np.uint8)
    write_geotiff("in.tif", np.dstack([whole * (VALID[..., None] | (not blanked)), VALID * np.uint8(255)]))
    assert np.array_equal(smoothed("in.tif", "--kind", "probabilities"), fw.smooth(whole, mask=VALID).labels)


def test_a_band_that_may_be_alpha_or_a_class_is_named():
    sigmoids = np.dstack([special.expit(LOGITS), ~VALID]).astype(np.float32)
    tifffile.imwrite("in.tif", sigmoids, photometric="rgb")
    assert "--label-axis 2" in refusal("smooth", "in.tif", "-o", "out.npy")
    assert np.array_equal(smoothed("in.tif", "--label-axis", "2"), fw.smooth(sigmoids).labels)


def test_near_infrared_is_not_alpha():
    bands = np.dstack([PICTURE, np.array([0, 90, 200], np.uint8)[TRUTH] + NOISY])
    write_geotiff("in.tif", bands)
    assert np.array_equal(read("in.tif").colours, bands)
    assert read("in.tif").valid.all()


# Masks and no-data

MASKS = {
    "bool.tif": lambda path: tifffile.imwrite(path, VALID),
    "bare.tif": lambda path: tifffile.imwrite(path, VALID, metadata=None),
    "pillow.tif": lambda path: Image.fromarray(VALID).save(path, compression="group4"),
    "fax.tif": lambda path: tifffile.imwrite(path, ~VALID, photometric="miniswhite", software="scanner", metadata=None),
    "bit.tif": lambda path: write_geotiff(path, VALID.astype(np.uint8), nbits=1, photometric="miniswhite"),
    "table.tif": lambda path: write_geotiff(path, VALID.astype(np.uint8), colours={0: (9, 9, 9), 1: (0, 0, 0)}),
    "blank.tif": lambda path: write_geotiff(path, np.where(VALID, 1, -9).astype(np.int16), nodata=-9),
    "bool.png": lambda path: Image.fromarray(VALID).save(path),
    "lossy.jpg": lambda path: Image.fromarray(VALID).convert("RGB").save(path),
    "bool.npy": lambda path: np.save(path, VALID),
    "slice.nii": lambda path: write_nifti(path, VALID.astype(np.float32)[..., None]),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(name):
    np.save("in.npy", LOGITS)
    MASKS[name](name)
    assert np.array_equal(smoothed("in.npy", "--mask", name) >= 0, VALID)


def test_stacks_keep_every_page_and_their_numbers():
    labels = classified((12, 20, 22))[1].argmax(-1).astype(np.uint8)
    tifffile.imwrite("bool.tif", labels > 0)
    tifffile.imwrite("inverted.tif", labels, photometric="miniswhite")
    for page in labels:
        tifffile.imwrite("appended.tif", page, append=True)
    assert np.array_equal(smoothed("bool.tif"), fw.smooth(labels=labels > 0).labels)
    for name in ("inverted.tif", "appended.tif"):
        assert np.array_equal(smoothed(name), fw.smooth(labels=labels).labels)


def sparse(path):
    profile = {"count": 1, "width": 600, "height": 600, "dtype": "float32", "tiled": True, "sparse_ok": True}
    with rasterio.open(path, "w", nodata=float(np.finfo("f4").min), **profile, **UTM) as file:
        file.write(np.full((256, 256), 0.7, "f4"), 1, window=((0, 256), (0, 256)))


def tagged(text, value):
    values = np.where(VALID[..., None], LOGITS, np.float32(value))
    options = {"photometric": "minisblack", "planarconfig": "contig", "extratags": [(42113, "s", 0, text, True)]}
    return lambda path: tifffile.imwrite(path, values, **options)


def external_mask(path):
    write_geotiff(path, NOISY)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(VALID)


HOLED = np.where(VALID, NOISY, np.uint8(255))
NO_DATA = {
    "grey.png": lambda path: Image.fromarray(HOLED).save(path, transparency=255),
    "colour.png": lambda path: Image.fromarray(np.dstack([HOLED] * 3)).save(path, transparency=(255,) * 3),
    "deep.png": lambda path: Image.fromarray(HOLED * np.uint16(257)).save(path, transparency=65535),
    "rounded.tif": tagged("-3.40282e+38", np.finfo("f4").min),
    "esri.tif": tagged("-3.4028230607370965e+38", np.finfo("f4").min),
    "tenth.tif": tagged("-99.9", -99.9),
    "windows.tif": tagged("-1.#QNAN", np.nan),
    "sparse.tif": sparse,
    "internal.tif": lambda path: write_geotiff(path, NOISY, mask=VALID),
    "external.tif": external_mask,
    "cloud.tif": lambda path: write_geotiff(path, PICTURE, mask=VALID, driver="COG"),
    "black.tif": lambda path: write_geotiff(path, PICTURE * VALID[..., None] * np.uint8([1, 0, 1]), nodata=0),
}


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("name", NO_DATA)
def test_no_data_is_where_gdal_says(name):
    NO_DATA[name](name)
    _, has_data, _ = read_geotiff(name)
    assert 0 < has_data.mean() < 1
    assert np.array_equal(read(name).valid, has_data)


def test_transparency_survives_smoothing_twice():
    np.save("in.npy", np.where(VALID[..., None], LOGITS, np.nan))
    run("smooth", "in.npy", "-o", "once.png", "--confidence", "sure.png")
    Image.open("once.png").convert("RGBA").save("colours.png")
    run("smooth", "once.png", "-o", "twice.png")
    run("smooth", "colours.png", "-o", "again.png")
    for name in ("once.png", "sure.png", "twice.png", "again.png"):
        assert np.array_equal(np.array(Image.open(name).convert("RGBA"))[..., 3] > 0, VALID)


# Depth and orientation


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_tags(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save("in.png", exif=exif)
    tifffile.imwrite("in.tif", GREY.astype(">u2"), extratags=[(274, "H", 1, orientation, False)])
    Image.fromarray(GREY).convert("CMYK").save("cmyk.tif", exif=exif)
    expected = np.array(ImageOps.exif_transpose(Image.open("in.png")))
    for name in ("in.png", "in.tif", "cmyk.tif"):
        assert np.array_equal(read(name).values[..., 0], expected)


def test_sixteen_bits_of_colour():
    deep = np.dstack([GREY * np.uint16(16), GREY * np.uint16(257), GREY + np.uint16(300)])
    Path("in.ppm").write_bytes(b"P6\n44 40\n65535\n" + deep.astype(">u2").tobytes())
    Path("in.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep, codecformat="jp2"))
    Path("in.png").write_bytes(imagecodecs.png_encode(deep))
    for name in ("in.ppm", "in.jp2", "in.png"):
        assert np.array_equal(read(name).values, deep)


@pytest.mark.parametrize("order", "<>")
def test_colour_pfm_with_unknown_pixels(order):
    values = np.where(VALID[..., None], PICTURE / 255, np.inf).astype(order + "f4")
    Path("in.pfm").write_bytes(f"PF\n70 60\n{'-' * (order == '<')}1.0\n".encode() + values[::-1].tobytes())
    run("restore", "in.pfm", "-o", "out.pfm", "--noise", "0")
    assert np.array_equal(read("out.pfm").valid, VALID)
    np.testing.assert_allclose(read("out.pfm").values, values, atol=1e-6)


# Scales


def test_whole_probabilities_need_a_scale_that_the_data_bear_out():
    share = probabilities(SHAPE, 1)[..., 0]
    per_cent = np.rint(100 * share).astype(np.uint8)
    expected = fw.smooth((per_cent * 0.01).astype(np.float32)).labels
    write_geotiff("scaled.tif", per_cent, scale=0.01)
    write_geotiff("bare.tif", per_cent)
    write_geotiff("wrong.tif", per_cent, scale=0.1)
    write_geotiff("float.tif", 100 * share)
    assert np.array_equal(smoothed("scaled.tif"), expected)
    assert "say --kind" in refusal("smooth", "bare.tif", "-o", "out.npy")
    assert "--scale 0.01" in refusal("smooth", "bare.tif", "-o", "out.npy", "--kind", "probabilities")
    for name in ("wrong.tif", "float.tif"):
        assert "give the right --scale" in refusal("smooth", name, "-o", "out.npy")
    for name in ("bare.tif", "wrong.tif"):
        assert np.array_equal(smoothed(name, "--scale", "1/100"), expected)
    assert "positive number" in refusal("smooth", "bare.tif", "-o", "out.npy", "--scale", "per cent")
    Image.fromarray(full := np.rint(255 * share).astype(np.uint8)).save("full.png")
    assert np.array_equal(smoothed("full.png", "--kind", "probabilities"), fw.smooth(full / np.float32(255)).labels)


@pytest.mark.parametrize("blur", [0, 2, 12])
def test_a_quantity_is_not_taken_for_many_classes(blur):
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(150, 160)), blur)
    np.save("in.npy", np.rint(100 * special.expit(2 * field / field.std())).astype(np.int16))
    assert "say --kind" in refusal("smooth", "in.npy", "-o", "out.npy")


@pytest.mark.parametrize("noise", [0, 0.7])
def test_many_classes_are_not_taken_for_a_quantity(noise):
    np.save("in.npy", classified((90, 100), 60, noise)[1].argmax(-1).astype(np.uint8))
    assert run("smooth", "in.npy", "-o", "out.npy", "--weight", "0")["read_as"] == "labels"


def test_codes_that_nibabel_stored_with_a_slope():
    labels = 5 * classified((12, 20, 22))[1].argmax(-1)
    nibabel.save(nibabel.Nifti1Image(labels.astype(float), np.eye(4), dtype=np.int16), "in.nii")
    assert nibabel.load("in.nii").dataobj.slope != 1
    assert np.array_equal(smoothed("in.nii"), fw.smooth(labels=labels).labels)


def test_restore_keeps_a_scale_or_applies_it():
    stored = np.where(VALID, 100 * TRUTH + 10 * LOGITS[..., 0], -9999).astype(np.int16)
    write_geotiff("in.tif", stored, scale=0.02, offset=273.15, nodata=-9999)
    expected = fw.restore(stored, mask=VALID, noise=10).image
    for name in ("out.tif", "out.npy"):
        run("restore", "in.tif", "-o", name, "--noise", "0.2")
    with rasterio.open("out.tif") as file:
        assert (file.scales, file.offsets, file.nodata) == ((0.02,), (273.15,), -9999)
        assert np.array_equal(file.read(1), expected)
    np.testing.assert_allclose(np.load("out.npy"), np.where(VALID, 0.02 * expected + 273.15, np.nan), rtol=1e-6)


def test_a_restored_pixel_does_not_become_no_data():
    values = np.random.default_rng(0).choice(np.int16([-1, 1]), SHAPE) * VALID
    write_geotiff("in.tif", values, nodata=0)
    assert (fw.restore(values, mask=VALID, noise=3).image[VALID] == 0).any()
    run("restore", "in.tif", "-o", "out.tif", "--noise", "3")
    assert np.array_equal(read_geotiff("out.tif")[1], VALID)


# Axes


def test_one_classs_volume():
    share = probabilities((30, 28, 20), 1)
    expected = fw.smooth(share, label_axis=-1).labels
    np.save("bare.npy", share[..., 0])
    np.save("sigmoid.npy", share)
    tifffile.imwrite("bare.tif", share[..., 0])
    assert np.array_equal(smoothed("sigmoid.npy"), expected)
    for name in ("bare.npy", "bare.tif"):
        assert "--label-axis none" in refusal("smooth", name, "-o", "out.npy")
        assert np.array_equal(smoothed(name, "--label-axis", "none"), expected)


def test_pages_that_add_up_are_classes():
    shares = probabilities(SHAPE, 5)
    first, *rest = (Image.fromarray(plane) for plane in np.moveaxis(shares, -1, 0).copy())
    first.save("in.tif", save_all=True, append_images=rest)
    assert np.array_equal(smoothed("in.tif"), fw.smooth(shares).labels)


def test_three_slices_that_were_saved_as_colour():
    labels = np.array([NOISY, NOISY[::-1], NOISY])
    tifffile.imwrite("in.tif", labels, photometric="rgb", planarconfig="separate")
    assert "--label-axis none" in refusal("smooth", "in.tif", "-o", "out.npy")
    assert np.array_equal(smoothed("in.tif", "--label-axis", "none"), fw.smooth(labels=labels).labels)


def test_the_label_axis_is_numbered_as_the_formats_library_has_it():
    shares = probabilities(SHAPE, 3)
    expected = fw.smooth(shares).labels
    write_geotiff("geo.tif", shares)
    tifffile.imwrite("planar.tif", np.moveaxis(shares, -1, 0), photometric="rgb", planarconfig="separate")
    write_nifti("flat.nii", shares)
    for name, axis in (("geo.tif", "0"), ("planar.tif", "0"), ("planar.tif", "S"), ("flat.nii", "2")):
        assert np.array_equal(smoothed(name, "--label-axis", axis), expected)
    assert "it may be: 0, 2, none" in refusal("smooth", "geo.tif", "-o", "out.npy", "--label-axis", "1")


def test_a_box_is_in_the_formats_own_x_y_and_z():
    volume = np.random.default_rng(0).normal(size=(24, 24, 24)).astype(np.float32)
    inside = np.zeros(volume.shape, bool)
    inside[3:9, 9:15, 15:21] = True
    volume[inside] += 20
    write_nifti("in.nii", volume)
    tifffile.imwrite("in.tif", volume.T, imagej=True, metadata={"axes": "ZYX"})
    for name, expected in (("in.nii", inside), ("in.tif", inside.T)):
        run("cutout", name, "--box", "1,7,13,11,17,23", "-o", "out.npy")
        assert np.array_equal(np.load("out.npy"), expected)
    assert "X0,Y0,Z0,X1,Y1,Z1" in refusal("cutout", "in.nii", "--box", "1,7,11,17", "-o", "out.npy")


# Places


@pytest.mark.parametrize(
    "place",
    [
        {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-3, 0, -70, 0, -1e-3, -30)},
        {"crs": "EPSG:32634"},
        {"transform": UTM["transform"] @ rasterio.Affine.translation(0.5, 0)},
        {"transform": UTM["transform"] @ rasterio.Affine.scale(1.01)},
        {"transform": UTM["transform"] @ rasterio.Affine.rotation(1)},
    ],
)
def test_a_file_from_another_place_is_refused(place):
    write_geotiff("in.tif", LOGITS)
    write_geotiff("other.tif", NOISY, **place)
    commands = [["smooth", "in.tif", option] for option in ("--guide", "--mask", "--known", "--truth")]
    for command in (
        *commands,
        ["cutout", "in.tif"],
        ["restore", "in.tif", "--missing"],
        ["segment", "in.tif", "--mask"],
    ):
        message = refusal(*command, "other.tif", "-o", "out.tif")
        assert "other.tif is not on the grid of in.tif" in message
        assert "from (500000, 4000000) to (500700, 3999400) in EPSG:32633" in message
        assert message.count(" from (") == 2


def test_a_guide_is_turned_to_the_scores_and_may_be_finer():
    guide = np.kron(PICTURE, np.ones((2, 2, 1), np.uint8))
    write_geotiff("in.tif", LOGITS)
    write_geotiff("guide.tif", guide.transpose(1, 0, 2)[:, ::-1], transform=rasterio.Affine(0, 5, 5e5, 5, 0, 4e6 - 600))
    Image.fromarray(guide).save("guide.png")
    for name in ("guide.tif", "guide.png"):
        run("smooth", "in.tif", "--guide", name, "-o", "out.tif")
        (labels,), _, place = read_geotiff("out.tif")
        assert np.array_equal(labels, fw.smooth(logits=LOGITS, guide=guide).labels)
        assert place == UTM | {"transform": rasterio.Affine(5, 0, 5e5, 0, -5, 4e6)}


def test_a_slice_from_elsewhere_in_a_scan_is_refused():
    write_nifti("in.nii", LOGITS[:, :, None])
    write_nifti("mask.nii", VALID.astype(np.uint8), nibabel.affines.from_matvec(np.eye(3), [0, 0, 5]))
    assert "not on the grid" in refusal("smooth", "in.nii", "--mask", "mask.nii", "-o", "out.nii")


WKT = UTM["crs"].to_wkt().replace("WGS 84 / UTM zone 33N", "Réseau local").replace(',AUTHORITY["EPSG","32633"]', "")
PLACES = {
    "world file": ("in.tif", {"tfw": "yes", "profile": "BASELINE"}),
    "PNG": ("in.png", {"driver": "PNG", "worldfile": "yes"}),
    "Erdas": ("in.img", {"driver": "HFA"}),
    "accent": ("in.tif", {"crs": WKT.replace('"central_meridian",15', '"central_meridian",14.5')}),
    "beyond GeoTIFF's keys": ("in.tif", {"crs": "+proj=eqearth +lon_0=11"}),
}


@pytest.mark.parametrize("case", PLACES)
def test_every_kind_of_place_is_kept(case):
    name, options = PLACES[case]
    write_geotiff(name, NOISY, **options)
    run("smooth", name, "-o", "out.tif")
    (labels,), _, place = read_geotiff("out.tif")
    assert place["crs"] and place == read_geotiff(name)[2]
    assert np.array_equal(labels, fw.smooth(labels=NOISY).labels)
    assert not [name for name in listing() if name.startswith(".")]


def test_control_points_are_kept_and_an_old_outputs_sidecar_is_not():
    points = [GroundControlPoint(row, col, 10 + col / 99, 50 - row / 99) for row in (0, 60) for col in (0, 70)]
    write_geotiff("in.tif", NOISY, gcps=points, crs="EPSG:4326", transform=None)
    Path("out.tif.aux.xml").write_text("<PAMDataset><GeoTransform>1, 2, 0, 3, 0, -2</GeoTransform></PAMDataset>")
    run("smooth", "in.tif", "-o", "out.tif")
    with rasterio.open("out.tif") as file:
        found, crs = file.gcps
        assert file.transform.is_identity
    assert [(point.row, point.x) for point in found] == [(point.row, point.x) for point in points]
    assert crs == "EPSG:4326"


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
