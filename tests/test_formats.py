"""However its own library stores a raster, it gives the result of the plain array, and its place comes back."""

from itertools import permutations

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr
from commands import refusal, run
from rasters import UTM, classified, probabilities, read_geotiff, write_geotiff, write_nifti

import fieldwalk as fw

pytestmark = [
    pytest.mark.usefixtures("in_a_scratch_folder"),
    pytest.mark.filterwarnings("ignore:.*stored as RGB"),  # tifffile's defaults are what users' files have.
]
SEEDS = range(36)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def stored_probabilities(rng, shape, bands, dtypes):
    """Stored numbers, their scale and offset, and the probabilities that they stand for."""
    dtype = np.dtype(pick(rng, *dtypes))
    shares = probabilities(shape, bands, seed=rng.integers(100))
    if dtype.kind == "f":
        return shares.astype(dtype), None, 0, shares.astype(dtype)
    scale = 1 / pick(rng, 100, 120) if dtype.itemsize == 1 else 1e-4
    offset = pick(rng, 0, 0.5) if dtype.kind == "i" else 0
    stored = np.rint((shares - offset) / scale).astype(dtype)
    return stored, scale, offset, (stored * scale + offset).astype(np.float32).clip(0, 1)


def with_holes(rng, shape):
    valid = np.indices(shape).sum(axis=0) > rng.integers(8, 20)
    valid.flat[rng.integers(valid.size, size=9)] = False
    return valid


def assert_same_map(found, expected):
    """Scaling may round a probability the other way, and so tip a tie."""
    assert found.shape == expected.shape
    assert np.array_equal(found < 0, expected < 0)
    assert (found != expected).mean() < 0.002


@pytest.mark.parametrize("seed", SEEDS)
def test_geotiffs(seed):
    rng = np.random.default_rng(seed)
    bands = seed % 6 + 1
    shape = (50, 60)
    stored, scale, offset, shares = stored_probabilities(rng, shape, bands, ["u1", "i1", "u2", "i2", "i4", "f4", "f8"])
    marking = pick(rng, "none", "value", "mask", "nan" if stored.dtype.kind == "f" else "value")
    valid = np.ones(shape, bool) if marking == "none" else with_holes(rng, shape)
    place = UTM | {"transform": UTM["transform"] @ pick(rng, *(rasterio.Affine.rotation(turn) for turn in (0, 90, 17)))}
    options = place | {"interleave": pick(rng, "pixel", "band"), "compress": pick(rng, "none", "lzw", "zstd")}
    options |= pick(rng, {}, {"tiled": True, "blockxsize": 32, "blockysize": 32}, {"endianness": "big"})
    if marking == "mask":
        options["mask"] = valid
    elif marking != "none":
        limits = np.finfo(stored.dtype) if stored.dtype.kind == "f" else np.iinfo(stored.dtype)
        options["nodata"] = np.nan if marking == "nan" else limits.max if stored.dtype.kind == "u" else limits.min
        stored = np.where(valid[..., None], stored, options["nodata"]).astype(stored.dtype)
    write_geotiff("in.tif", stored, scale=scale, offset=offset, **options)

    run("smooth", "in.tif", "-o", "out.tif", "--confidence", "sure.tif", "--probabilities", "p.tif")
    expected = fw.smooth(shares, mask=valid, label_axis=-1)
    assert_same_map(read_geotiff("out.tif")[0][0], expected.labels)
    assert len(read_geotiff("p.tif")[0]) == bands
    for name in ("out.tif", "sure.tif", "p.tif"):
        _, has_data, found = read_geotiff(name)
        assert np.array_equal(has_data, valid)
        assert found == place


@pytest.mark.parametrize("seed", SEEDS)
def test_tiff_stacks(seed):
    rng = np.random.default_rng(seed)
    bands = seed % 6 + 1
    shape = pick(rng, (50, 60), (9, 24, 26))
    stored, scale, _, shares = stored_probabilities(rng, shape, bands, ["u1", "u2", "f4"])
    flavour = pick(rng, "plain", "imagej", "ome")
    spatial = "ZYX"[-len(shape) :]
    axes = pick(rng, spatial + "C", "C" + spatial) if flavour == "plain" else spatial[:-2] + "CYX"
    axes = pick(rng, axes, "C" + spatial) if flavour == "ome" else axes
    spacing = dict(zip("ZYX", (2.0, 0.5, 0.25))) if flavour != "plain" else dict.fromkeys("ZYX", 1)
    options = {
        "plain": {},
        "imagej": {"imagej": True, "resolution": (4, 2), "metadata": {"axes": axes, "spacing": 2, "unit": "um"}},
        "ome": {"ome": True, "metadata": {"axes": axes} | {f"PhysicalSize{axis}": spacing[axis] for axis in spatial}},
    }[flavour]
    if flavour != "plain":
        options["photometric"] = "minisblack"
    tifffile.imwrite("in.tif", np.einsum(f"{spatial}C->{axes}", stored), **options)

    arguments = ["smooth", "in.tif", "-o", "out.tif", *(["--scale", repr(scale)] if scale else [])]
    if flavour == "plain" and bands == 1 and len(shape) == 3:  # One class's volume, or a picture of many classes?
        arguments += ["--label-axis", str(axes.index("C"))]
    run(*arguments)
    expected = fw.smooth(shares, label_axis=-1, spacing=[spacing[axis] for axis in spatial])
    with tifffile.TiffFile("out.tif") as file:
        assert_same_map(file.asarray(), expected.labels)
        if flavour == "imagej":
            assert (file.pages.first.resolution, file.imagej_metadata["spacing"]) == ((4, 2), 2)
        if flavour == "ome":
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            assert all(pixels[f"PhysicalSize{axis}"] == spacing[axis] for axis in spatial)


@pytest.mark.parametrize("seed", SEEDS[:18])
def test_niftis_with_guides_in_any_orientation(seed):
    rng = np.random.default_rng(seed)
    bands = seed % 6 + 1
    shape = (20, 20, 14)
    stored, scale, offset, shares = stored_probabilities(rng, shape, bands, ["u1", "i2", ">i2", "f4", "f8"])
    affine = np.eye(4)
    affine[:3, :3] = np.linalg.qr(rng.normal(size=(3, 3)))[0] * [1, 1, 2.5]
    affine[:3, 3] = rng.normal(0, 50, 3)
    kind = pick(rng, nibabel.Nifti1Image, nibabel.Nifti2Image)
    layout = pick(rng, shape if bands == 1 else (*shape, bands), (*shape, 1, bands))
    image = kind(stored.reshape(layout), affine, dtype=stored.dtype)
    image.header.set_slope_inter(scale or 1, offset)
    name = pick(rng, "in.nii", "in.nii.gz")
    nibabel.save(image, name)
    guide = (shares.argmax(-1) + rng.normal(0, 0.3, shape)).astype(np.float32)
    valid = with_holes(rng, shape)
    for path, values in (("guide.nii", guide), ("mask.nii", valid.astype(np.uint8))):
        turn = np.column_stack([pick(rng, *permutations(range(3))), rng.choice([-1, 1], 3)])
        nibabel.save(nibabel.Nifti1Image(values, affine).as_reoriented(turn), path)

    run("smooth", name, "--guide", "guide.nii", "--mask", "mask.nii", "-o", "out.nii.gz", "--confidence", "sure.nii")
    expected = fw.smooth(shares, guide=guide, mask=valid, label_axis=-1, spacing=image.header.get_zooms()[:3])
    labels, confidence = map(nibabel.load, ("out.nii.gz", "sure.nii"))
    assert_same_map(np.asarray(labels.dataobj), expected.labels)
    assert np.array_equal(np.isfinite(confidence.get_fdata()), valid)
    assert type(labels) is kind
    assert np.array_equal(labels.affine, nibabel.load(name).affine)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "i8", "f4"])
@pytest.mark.parametrize("marking", ["value", "mask"])
def test_a_label_map_comes_back_in_its_own_terms(dtype, marking):
    codes = np.array([10, 20, 30], dtype)[classified((50, 60))[1].argmax(-1)]
    valid = with_holes(np.random.default_rng(0), codes.shape)
    colours = {10: (255, 0, 0), 20: (0, 255, 0), 30: (1, 2, 3)} if dtype in ("u1", "u2") else None
    options = {"mask": valid} if marking == "mask" else {"nodata": 99}
    write_geotiff("in.tif", np.where(valid, codes, 99).astype(dtype), colours=colours, **options)
    expected = fw.smooth(labels=codes, mask=valid).labels
    for name in ("out.tif", "out.png"):
        run("smooth", "in.tif", "-o", name)
        (labels,), has_data, place = read_geotiff(name)
        assert np.array_equal(has_data, valid)
        assert np.array_equal(labels[valid], expected[valid])
        assert place == UTM
        if colours:
            with rasterio.open(name) as file:
                assert all(file.colormap(1)[code][:3] == colour for code, colour in colours.items())
    assert read_geotiff("out.tif")[0].dtype == dtype
    for name in ("out.nc", "out.zarr"):  # These are read back whole by the command itself.
        run("smooth", "in.tif", "-o", name)
        run("smooth", name, "-o", "back.tif", "--weight", "0")
        (labels,), has_data, place = read_geotiff("back.tif")
        assert np.array_equal(has_data, valid)
        assert np.array_equal(labels[valid], expected[valid])
        assert place == UTM


@pytest.mark.parametrize("name", ["in.nc", "in.zarr", "old.zarr"])
@pytest.mark.parametrize("dims", [("class", "y", "x"), ("lon", "lat", "band"), ("time", "y", "x", "kind")])
def test_xarray_datasets(name, dims):
    shares = probabilities((40, 44))
    valid = with_holes(np.random.default_rng(0), (40, 44))
    x, y = ("lon", "lat") if "lon" in dims else ("x", "y")
    coords = {x: 500005 + 10.0 * np.arange(44), y: 3999995 - 10.0 * np.arange(40)}
    coords["crs"] = xarray.Variable((), 0, {"crs_wkt": UTM["crs"].to_wkt()})
    (classes,) = set(dims) - {x, y, "time"}
    scores = xarray.DataArray(np.where(valid[..., None], shares, np.nan), coords, (y, x, classes))
    if "time" in dims:
        scores = xarray.concat([scores, scores], xarray.Variable("time", np.array(["2020-01", "2020-02"], "M8[ns]")))
    scores = scores.transpose(*dims).assign_attrs(grid_mapping="crs")
    dataset = xarray.Dataset({"p": scores, "other": scores})
    packing = {"p": {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -9999}}
    if name == "in.nc":
        dataset.to_netcdf(name, encoding=packing)
    else:
        dataset.to_zarr(name, encoding=packing, zarr_format=2 if name == "old.zarr" else 3, consolidated=False)
    write_geotiff("mask.tif", np.indices((40, 44), np.uint8)[0, ::-1] < 35, dtype="uint8", nodata=None,
                  transform=rasterio.Affine(10, 0, 5e5, 0, 10, 4e6 - 400))  # fmt: skip
    valid[35:] = False

    assert f"{name}/NAME" in refusal("smooth", name, "-o", "out.tif")
    output = "out." + name.partition(".")[2]
    for _ in range(2):  # The second run replaces the first one's group.
        run("smooth", f"{name}/p", "--mask", "mask.tif", "-o", output)
    labels = xarray.load_dataarray(output, decode_coords="all", **{"consolidated": False} if "zarr" in name else {})
    assert labels.dims == tuple(dim for dim in dims if dim != classes)
    assert all(labels[dim].equals(scores[dim]) for dim in labels.dims)
    found = labels.transpose(..., y, x).fillna(-1).values.reshape(-1, 40, 44)[-1]
    assert np.array_equal(found >= 0, valid)
    assert (found != fw.smooth(shares, mask=valid).labels).mean() < 0.01
    run("smooth", f"{name}/p", "--mask", "mask.tif", "-o", "out.tif", "--label-axis", classes)
    bands, _, place = read_geotiff("out.tif")
    assert np.array_equal(bands[-1], found)
    assert place == UTM


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr(version):
    logits = classified((9, 24, 26))[1]
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    steps = [{"type": "scale", "scale": [1, 1, 3, 0.5, 0.5]}, {"type": "translation", "translation": [0, 0, 7, 8, 9]}]
    image = {"multiscales": [{"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": steps}]}]}
    group = zarr.open_group("in.zarr", zarr_format=2 if version == "0.4" else 3)
    group.attrs.update(image if version == "0.4" else {"ome": image})
    group.create_array("s0", data=np.moveaxis(logits, -1, 0)[None])
    group.create_array("s1", data=np.zeros((1, 3, 9, 12, 13)))
    for name in ("in.zarr", "in.zarr/s0"):
        run("smooth", name, "-o", "out.zarr")
        written = zarr.open_group("out.zarr")
        assert np.array_equal(written["0"][0], fw.smooth(logits=logits, spacing=(3, 0.5, 0.5)).labels)
        (described,) = written.attrs["ome"]["multiscales"]
        assert described["axes"] == [axes[0], *axes[2:]]
        scale, shift = described["datasets"][0]["coordinateTransformations"]
        assert (scale["scale"], shift["translation"]) == ([1, 3, 0.5, 0.5], [0, 7, 8, 9])
    assert "already uses" in refusal("smooth", "in.zarr/s0", "-o", "in.zarr")


@pytest.mark.parametrize("key", ["probabilities", "softmax"])
def test_nnunets_scores_take_their_images_orientation_and_place(key):
    shares = probabilities((16, 14, 16)).astype(np.float16)  # As nibabel has the image: x, y, z
    guide = (shares.argmax(-1) + np.random.default_rng(0).normal(0, 0.3, (16, 14, 16))).astype(np.float32)
    affine = np.diag([-1, 1, 3, 1.0])
    np.savez_compressed("case.npz", **{key: shares.T})
    write_nifti("image.nii.gz", guide, affine)
    run("smooth", "case.npz", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), fw.smooth(shares.T, label_axis=0).labels)
    run("smooth", "case.npz", "--guide", "image.nii.gz", "-o", "out.nii.gz")
    out = nibabel.load("out.nii.gz")
    assert np.array_equal(out.affine, affine)
    assert np.array_equal(out.dataobj, fw.smooth(shares.T, guide=guide.T, label_axis=0, spacing=(3, 1, 1)).labels.T)
    np.savez("two.npz", first=shares, second=shares)
    assert "two.npz/NAME" in refusal("smooth", "two.npz", "-o", "out.npy")
    assert run("smooth", "two.npz/second", "-o", "out.npy")["classes"] == 3
