"""Ordinary files that are easy to misread: each gives the right values, or a message that names the doubt."""

from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from commands import read, refusal, run
from PIL import Image, ImageOps
from rasters import UTM, classified, probabilities, read_geotiff, write_geotiff, write_nifti
from scipy import ndimage, special
from small_files import GREY, LOGITS, NOISY, PICTURE, SHAPE, TRUTH, VALID, smoothed

import fieldwalk as fw

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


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
