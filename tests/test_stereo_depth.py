"""Depth and points from disparity, and the files of stereo."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import trimesh
from PIL import Image
from stereo_scenes import Layer, render
from typer.testing import CliRunner

import fieldwalk as fw
from fieldwalk.cli.app import app

CALIBRATION = """cam0=[400 0 119.5; 0 400 59.5; 0 0 1]
cam1=[400 0 123.5; 0 400 59.5; 0 0 1]
doffs=4
baseline=150
width=240
height=160
ndisp=30
"""

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_points_project_back_into_both_views():
    disparity = np.random.default_rng(0).uniform(1, 20, (5, 7))
    x, y, z = np.moveaxis(fw.StereoCamera(500, 0.2, centre=(2, 1), offset=3).points(disparity), -1, 0)
    rows, columns = np.indices(disparity.shape)
    assert np.allclose([500 * x / z + 2, 500 * y / z + 1], [columns, rows], atol=1e-4)
    assert np.allclose(500 * (x - 0.2) / z + 5, columns - disparity, atol=1e-4)

    camera = fw.StereoCamera(500, 0.2)
    np.testing.assert_array_equal(camera.depth([[np.nan, -1, -0.0, 4]]), [[np.nan, np.inf, np.inf, 25]])
    assert np.isnan(camera.points([[np.nan, -1, 0]])).all()


def test_a_calibration_is_read_and_rescaled():
    for text in (CALIBRATION, CALIBRATION.replace("doffs=4\n", "").replace("\n", "\r\n")):
        Path("calib.txt").write_bytes(text.encode())
        camera = fw.load_camera("calib.txt")
        assert camera == fw.StereoCamera(400, 150, (119.5, 59.5), 4, (160, 240))
    assert camera.resized((80, 120)) == fw.StereoCamera(200, 150, (59.5, 29.5), 2, (80, 120))
    with pytest.raises(ValueError, match="cannot have been resized to 120 × 120"):
        camera.depth(np.ones((120, 120)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("baseline=150", "", "no line that starts with baseline="),
        ("baseline=150", "baseline=-1", "baseline must be a positive number"),
        ("400 0 119.5", "400 119.5", "cam0 should have 9"),
        ("0 400 59.5", "0 480 59.5", "cam0 should be"),
        ("400 0 119.5; 0 400 59.5; 0 0 1", "400 0 0; 0 400 0; 119.5 59.5 1", "cam0 should be"),
        ("ndisp=30", "baseline=3", "more than one value of baseline"),
        ("height=160", "", "no line that starts with height="),
        ("width=240", "width=wide", "width should have 1"),
    ],
)
def test_a_bad_calibration_is_named(old, new, message):
    Path("calib.txt").write_text(CALIBRATION.replace(old, new))
    with pytest.raises(ValueError, match=f"calib.txt is not a Middlebury calibration: .*{message}"):
        fw.load_camera("calib.txt")


def test_kitti_levels():
    fw.write_kitti("d.png", [[np.nan, 0, 1.5, 255.999]])
    levels = np.array(Image.open("d.png"))
    assert (levels.dtype, levels.tolist()) == (np.uint16, [[0, 1, 384, 65535]])
    for value in (-3, 257, np.inf):
        with pytest.raises(ValueError, match="from 0 to 256"):
            fw.write_kitti("e.png", [[value]])
    assert not Path("e.png").exists()


def test_the_command_writes_depth_points_and_kitti():
    left, right, truth = render((80, 120), [Layer(4), Layer(10, np.s_[20:60, 50:90])])
    Image.fromarray(left).save("l.png")
    Image.fromarray(right).save("r.png")
    Path("calib.txt").write_text(CALIBRATION)

    def run(options):
        return CliRunner().invoke(app, f"stereo l.png r.png -o d.npy {options}".split())

    assert run("--calibration calib.txt --depth z.npy --points p.ply --kitti k.png").exit_code == 0
    depth = np.load("z.npy")
    assert np.median(abs(depth / (200 * 150 / (truth + 2)) - 1)) < 0.01
    assert abs(np.array(Image.open("k.png")) / 256 - np.load("d.npy")).max() <= 1 / 512
    cloud = trimesh.load("p.ply")
    sure = fw.stereo(left, right).confidence >= 0.5
    assert 0.8 < sure.mean() < 1
    assert np.array_equal(cloud.vertices[:, 2], depth[sure])
    assert np.array_equal(cloud.colors[:, :3], left[sure])

    assert run("--focal-length 100 --baseline 2 --depth z.npy").exit_code == 0
    assert np.allclose(np.load("z.npy"), 200 / np.load("d.npy"))
    for options in ("--depth z.npy", "--baseline 2 --points p.ply", "--calibration calib.txt --baseline 2"):
        assert "either --calibration, or both" in run(options).stderr
    assert "must end in .ply" in run("--calibration calib.txt --points p.obj").stderr


def test_a_calibration_may_be_typed_by_hand():
    Path("calib.txt").write_text(CALIBRATION)
    Path("typed.txt").write_text(CALIBRATION.title().replace("=", " = ").replace("150", "150  # mm"), "utf-8-sig")
    assert fw.load_camera("typed.txt") == fw.load_camera("calib.txt")
    Path("wide.txt").write_text(CALIBRATION, "utf-16")
    with pytest.raises(ValueError, match="not UTF-8"):
        fw.load_camera("wide.txt")
    with pytest.raises(ValueError, match="baseline must be a positive number"):
        fw.StereoCamera(700, "0.5")


def test_the_command_writes_nothing_if_the_result_is_unfit():
    left, right, _ = render((80, 120), [Layer(4), Layer(10, np.s_[20:60, 50:90])])
    Image.fromarray(left).save("l.png")
    Image.fromarray(right).save("r.png")
    for arguments, message in (
        ("r.png l.png --depth z.npy", "Swap left and right"),
        ("r.png l.png --kitti k.png", "from 0 to 256"),
        ("l.png r.png --disparities 40,50 --points p.ply --min-confidence 1", "--min-confidence of 1"),
    ):
        result = CliRunner().invoke(app, f"stereo {arguments} -o d.npy --focal-length 100 --baseline 2".split())
        assert message in result.stderr
        assert not Path("d.npy").exists()
    converging = fw.StereoCamera(100, 2, offset=20)
    assert np.median(fw.stereo(right, left).depth(converging)) == pytest.approx(200 / 16, rel=0.01)


def test_the_command_takes_many_bands():
    *views, truth = render((40, 64), [Layer(4)])
    for name, view in zip("lr", views):
        bands = np.tile(view, 3)
        tifffile.imwrite(f"{name}.tif", bands, photometric="minisblack", planarconfig="contig")
        np.save(f"{name}.npy", np.moveaxis(bands, -1, 0))
    for arguments in ("l.tif r.tif", "l.npy r.npy --channel-axis 0"):
        result = CliRunner().invoke(app, f"stereo {arguments} -o d.npy".split())
        assert result.exit_code == 0, result.stderr
        assert np.median(abs(np.load("d.npy") - truth)) < 0.1
