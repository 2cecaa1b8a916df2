"""A file's place is checked against the main input's, and kept."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from commands import listing, refusal, run
from PIL import Image
from rasterio.control import GroundControlPoint
from rasters import UTM, read_geotiff, write_geotiff, write_nifti
from small_files import LOGITS, NOISY, PICTURE, VALID

import fieldwalk as fw

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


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
