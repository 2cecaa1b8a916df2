"""The commands, on files as people have them."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import imagecodecs
import nibabel
import numpy as np
import pictures
import pytest
import rasterio
import tifffile
import trimesh
from commands import read, refusal, run
from pictures import sign
from PIL import Image, ImageDraw
from scipy import special
from test_model_files import UAI
from test_reconstruct import block
from test_stereo import pair
from test_tasks import scene

import fieldwalk as fw

TRUTH, LOGITS = scene()
PICTURE = (np.array([[200, 120, 90], [90, 150, 100], [110, 110, 170]])[TRUTH] + 4 * LOGITS).astype(np.uint8)


pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


def test_help_imports_nothing_heavy():
    code = "import sys; from fieldwalk.cli.app import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "stereo" in words and not {"numpy", "numba", "matplotlib"} & set(words)


def test_demo():
    assert run("demo")["percent_over_2_px_wrong"] < 5 and Image.open("fieldwalk-demo.png").width > 1000


@pytest.mark.parametrize("suffix", ["tif", "pfm", "npy"])
def test_stereo_writes_the_values_themselves(suffix):
    left, right = ((255 * image).astype(np.uint8) for image in pair()[:2])
    Image.fromarray(left).save("l é.png")
    Image.fromarray(right).save("r.png")
    run("stereo", "l é.png", "r.png", "-o", f"out.{suffix}", "--disparities", "0,15", "--confidence", "sure.png")
    expected = fw.stereo(left, right, 16)
    assert np.array_equal(read(f"out.{suffix}").values[..., 0], expected.disparity)
    np.testing.assert_allclose(np.array(Image.open("sure.png")) / 255, expected.confidence, atol=0.003)


def turned(path, values):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(values)).save(path, exif=exif)


SAVERS = {
    "rgba.png": lambda path: Image.fromarray(PICTURE).convert("RGBA").save(path),
    "turned.png": lambda path: turned(path, PICTURE),
    "turned.tif": lambda path: turned(path, PICTURE),
    "cmyk.tif": lambda path: Image.fromarray(PICTURE).convert("CMYK").save(path),
    "lzw.TIFF": lambda path: Image.fromarray(PICTURE).save(path, compression="tiff_lzw"),
    "planar.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(PICTURE, -1, 0), photometric="rgb", planarconfig="separate"
    ),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(PICTURE)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_ways_of_saving_one_picture(name):
    SAVERS[name](name)
    raster = read(name)
    assert np.array_equal(raster.colours, PICTURE)


def test_restore_keeps_sixteen_bits_and_alpha(tmp_path):
    deep = np.dstack([PICTURE * np.uint16(256) + 77, np.full(TRUTH.shape, 40_000, np.uint16)])
    (tmp_path / "in.png").write_bytes(imagecodecs.png_encode(deep))
    for name in ("out.png", "out.tif"):
        run("restore", "in.png", "-o", name, "--noise", "0")
        assert np.array_equal(read(name).values, deep)
        assert read(name).has_alpha
    assert "use .tif" in refusal("restore", "in.png", "-o", "out.jpg")


def test_restore_fills_what_a_mask_marks():
    holes = np.random.default_rng(0).random(TRUTH.shape) < 0.1
    Image.fromarray(PICTURE * ~holes[..., None]).save("in.png")
    Image.fromarray(holes).save("holes.png")
    run("restore", "in.png", "--missing", "holes.png", "-o", "out.png")
    assert abs(np.array(Image.open("out.png"), float) - PICTURE)[holes].mean() < 12


def test_smooth_keeps_a_geotiffs_place_and_no_data():
    scores = np.moveaxis(special.softmax(LOGITS, -1), -1, 0).astype(np.float32)
    scores[:, :10] = -9999
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "width": 100, "height": 90}
    with rasterio.open("scores.tif", "w", count=3, dtype="float32", nodata=-9999, compress="lzw", **place) as file:
        file.write(scores)
    with rasterio.open("codes.tif", "w", count=1, dtype="uint8", nodata=0, **place) as file:
        file.write((scores.argmax(0) * 10 + 10) * (scores[0] >= 0), 1)
    for name, expected in (("scores.tif", TRUTH), ("codes.tif", TRUTH * 10 + 10)):
        run("smooth", name, "-o", "out.tif", "--confidence", "sure.tif")
        for output in ("sure.tif", "out.tif"):
            with rasterio.open(output) as file:
                values = file.read(1, masked=True)
                assert (file.crs, file.transform) == (place["crs"], place["transform"])
                assert values.mask[:10].all() and not values.mask[10:].any()
        assert (values == expected).mean() > 0.85


def test_smooth_uses_and_keeps_a_niftis_spacing_and_affine():
    _, logits = scene((12, 20, 22))
    affine = np.array([[0, -1, 0, 5], [3, 0, 0, -2], [0, 0, 1, 9], [0, 0, 0, 1.0]])
    nibabel.save(nibabel.Nifti1Image(logits.astype(np.float32), affine), "in.nii.gz")
    assert run("smooth", "in.nii.gz", "-o", "out.nii.gz")["read_as"] == "logits"
    out = nibabel.load("out.nii.gz")
    assert np.array_equal(out.affine, affine)
    assert np.array_equal(out.dataobj, fw.smooth(logits=logits.astype(np.float32), spacing=(3, 1, 1)).labels)


def test_smooth_on_pages_palettes_and_colour_maps():
    volume = scene((12, 20, 22))[1].argmax(-1).astype(np.uint8)
    first, *rest = map(Image.fromarray, volume)
    first.save("pages.tif", save_all=True, append_images=rest)
    run("smooth", "pages.tif", "-o", "out.tif")
    assert np.array_equal(tifffile.imread("out.tif"), fw.smooth(labels=volume).labels)
    assert "a volume needs" in refusal("smooth", "pages.tif", "-o", "out.png")
    colours, noisy = (
        np.array([[255, 0, 0], [0, 9, 0], [7, 7, 200]], np.uint8),
        Image.fromarray(LOGITS.argmax(-1).astype(np.uint8)),
    )
    noisy.putpalette(colours.tobytes())
    for mode in ("P", "RGB"):
        noisy.convert(mode).save("in.png")
        run("smooth", "in.png", "-o", "out.png")
        assert (np.array(Image.open("out.png").convert("RGB")) == colours[TRUTH]).all(-1).mean() > 0.85


def test_ambiguous_arrays_are_named():
    np.save("first.npy", np.moveaxis(LOGITS, -1, 0))
    for options in ([], ["--label-axis", "0"]):
        run("smooth", "first.npy", "-o", "out.npy", *options)
        assert np.array_equal(np.load("out.npy"), fw.smooth(logits=LOGITS).labels)
    np.save("volume.npy", volume := special.expit(scene((30, 28, 20))[1][..., 0]))
    assert "--label-axis none" in refusal("smooth", "volume.npy", "-o", "out.npy")
    run("smooth", "volume.npy", "-o", "out.npy", "--label-axis", "none")
    assert np.array_equal(np.load("out.npy"), fw.smooth(volume, label_axis=None).labels)
    Image.fromarray((255 * special.expit(LOGITS[..., 0])).astype(np.uint8)).save("grey.png")
    assert "--kind" in refusal("smooth", "grey.png", "-o", "out.npy")
    np.save("whole.npy", np.eye(3, dtype=int)[TRUTH])
    assert "--kind" in refusal("smooth", "whole.npy", "-o", "out.npy")


@pytest.mark.parametrize("name", ["layer.png", "copy.png", "copy.jpg", "sheet.gif", "numbers.png"])
def test_cutout_reads_strokes_however_they_were_painted(name):
    halves = np.indices((90, 100))[1] // 34
    Image.fromarray(
        picture := (np.array([[200, 120, 90], [90, 150, 100], [110, 110, 170]])[halves] + 4 * LOGITS).astype(np.uint8)
    ).save("in.png")
    layer = Image.new("RGBA", (400, 360))
    for x, colour in ((60, "red"), (200, "lime"), (330, "blue")):
        ImageDraw.Draw(layer).line([(x, 50), (x + 25, 300)], colour, 20)
    layer = layer.resize((100, 90), Image.LANCZOS)
    ground = Image.fromarray(picture) if "copy" in name else Image.new("RGB", layer.size, "white")
    numbers = Image.fromarray(((halves + 1) * (np.array(layer)[..., 3] > 200)).astype(np.uint8))
    {"layer.png": layer, "numbers.png": numbers}.get(
        name, Image.alpha_composite(ground.convert("RGBA"), layer).convert("RGB")
    ).save(name)
    assert run("cutout", "in.png", name, "-o", "out.png")["classes"] == 3
    assert (np.array(Image.open("out.png")) == halves + 1).mean() > 0.98


def test_solve_and_sample_write_uai_results(tmp_path):
    (tmp_path / "a.uai").write_text(UAI)
    (tmp_path / "a.evid").write_text("1 0 1")
    model = fw.load("a.uai", "a.evid")
    best, post, arguments = fw.minimize(model), fw.sample(model), ("a.uai", "--evidence", "a.evid", "-o")
    assert run("solve", *arguments, "a.MAP")["energy"] == best.energy
    assert run("sample", *arguments, "a.MAR")["converged"] and run("sample", *arguments, "a.PR")
    words = {name: (tmp_path / f"a.{name}").read_text().split() for name in ("MAP", "MAR", "PR")}
    assert words["MAP"] == ["MAP", "3", *map(str, best.labels)]
    assert words["MAR"][:5] == ["MAR", "3", "2", "0", "1"] and float(words["MAR"][6]) == pytest.approx(
        post.marginals[1, 0]
    )
    assert float(words["PR"][1]) == pytest.approx(post.log_z / np.log(10))


def test_bad_paths_and_files_fail_first_and_lose_nothing(tmp_path):
    Image.fromarray(PICTURE).save("in.png")
    whole = (tmp_path / "in.png").read_bytes()
    (tmp_path / "link.png").symlink_to("in.png")
    for name in ("cut.png", "cut.tif", "cut.npy", "cut.nii"):
        (tmp_path / name).write_bytes(whole[:200])
        assert f"cannot read {name}" in refusal("restore", name, "-o", "out.tif")
    assert "already uses" in refusal("restore", "in.png", "-o", "link.png")
    assert "cannot write" in refusal("restore", "absent.png", "-o", "nowhere/out.png")
    assert "must end in" in refusal("restore", "in.png", "-o", "out.doc")
    assert "absent.png: No such file" in refusal("restore", "absent.png", "-o", "out.png")
    assert (tmp_path / "in.png").read_bytes() == whole and len(list(tmp_path.iterdir())) == 6


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_report_renders_and_keeps_names_as_text(tmp_path):
    name = "<img src=x onerror=alert(1)>&.npy"
    np.save(name, LOGITS)
    run("smooth", name, "-o", "out.npy", "--report", "report.html")
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += ["--disable-quic", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"] + ["--no-sandbox"] * (
        hasattr(os, "geteuid") and os.geteuid() == 0
    )
    browser = ["chromium", *flags, "--window-size=1200,1000", (tmp_path / "report.html").as_uri()]
    page = subprocess.run([*browser, "--dump-dom"], capture_output=True, text=True, timeout=120).stdout
    subprocess.run([*browser, f"--screenshot={tmp_path / 'shot.png'}"], capture_output=True, timeout=120, check=True)
    assert page.count("<img") == page.count('src="data:image/png') == 4 and "&lt;img src=x" in page
    assert (np.ptp(np.array(Image.open("shot.png").convert("RGB")), axis=-1) > 60).mean() > 0.15


def test_segment_writes_every_output():
    Image.fromarray(np.dstack([PICTURE, np.full(TRUTH.shape, 255, np.uint8)])).save("é 1.png")
    extras = [
        "--alternatives",
        "a.tif",
        "--boundaries",
        "b.npy",
        "--synthesis",
        "s.png",
        "--report",
        "r.html",
        "--solutions",
        "3",
    ]
    facts, expected = run("segment", "é 1.png", "-o", "l.png", *extras), fw.segment(PICTURE, solutions=3)
    assert facts["regions"] == len(expected.regions)
    assert np.array_equal(read("l.png").values[..., 0], expected.labels)
    assert np.array_equal(tifffile.imread("a.tif"), [other.labels for other in expected.alternatives])
    assert np.array_equal(np.load("b.npy"), expected.boundary_probability)
    assert np.array_equal(read("s.png").values, expected.synthesize())


def test_parse_writes_a_tree_and_a_drawing_in_which_text_stays_text(monkeypatch, tmp_path):
    image, box = sign("a<b>&$x_$ today")
    Image.fromarray(image).save("sign.png")
    monkeypatch.setattr("fieldwalk.tasks.parse.proposals.search_for_words", lambda rgb, run: [(box, "a<b>&$x_$ today")])
    facts = run("parse", "sign.png", "-o", "tree.json", "--solutions", "2", "--report", "r.html", "--labels", "l.npy")
    tree = json.loads((tmp_path / "tree.json").read_text())
    assert [word["text"] for word in tree["words"]] == facts["text"].split() == ["a<b>&$x_$", "today"]
    assert (len(tree["alternatives"]), len(tree["regions"])) == (1, np.load("l.npy").max() + 1)
    assert "<b>" not in (tmp_path / "r.html").read_text()
    run("parse", "sign.png", "-o", "tree.svg")
    drawing = ElementTree.parse("tree.svg")
    assert [item.text for item in drawing.iterfind(".//{*}text")] == ["a<b>&$x_$", "today"]
    assert len(drawing.findall(".//{*}polyline")) == len(tree["curves"]) > 0


@pytest.mark.parametrize("suffix", [".obj", ".glb", ".gltf", ".ply"])
def test_reconstruct_writes_a_closed_solid(suffix):
    np.save("cube.npy", pictures.wire(*block("L-block")))
    run("reconstruct", "cube.npy", "-o", f"a{suffix}", "--second", f"b{suffix}", "--depth", "d.tif")
    first, second = (trimesh.load_mesh(name + suffix) for name in "ab")
    assert first.is_volume and second.is_volume
    assert first.volume == pytest.approx(second.volume, rel=0.05)
    assert tifffile.imread("d.tif").shape == (320, 320)


def test_reconstruct_takes_a_hint_and_exports_stems():
    Image.fromarray(PICTURE).save("p.png")
    Image.fromarray(np.indices(TRUTH.shape)[1].astype(np.uint8)).convert("RGB").save("hint.png")
    run("reconstruct", "p.png", "-o", "p.glb", "--depth-hint", "hint.png", "--depth", "d.npy", "--report", "r.html")
    assert np.load("d.npy")[:, -10:].mean() > 1.5 * np.load("d.npy")[:, :10].mean()
    assert "one value" in refusal("reconstruct", "hint.png", "-o", "p.glb", "--depth-hint", "p.png")
    np.save("stem.npy", pictures.drawn([[(160 + 30 * np.sin(y / 25), y) for y in range(20, 220, 2)]]))
    assert run("reconstruct", "stem.npy", "-o", "stem.obj", "--report", "r.html")["curves"] == 1
    assert trimesh.load_mesh("stem.obj").extents[1] == pytest.approx(200, abs=10)


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_a_transparent_ground_is_a_drawings_paper_and_a_photographs_lack_of_data(mode):
    ink = pictures.wire(*block("L-block")) < 0.5
    page = Image.fromarray(np.dstack([np.zeros((*ink.shape, 3), np.uint8), ink * np.uint8(255)]))
    page.convert(mode).save("drawing.png")
    assert run("reconstruct", "drawing.png", "-o", "a.obj")["kind"] == "drawing"
    assert trimesh.load_mesh("a.obj").is_volume
    opaque = np.indices(TRUTH.shape)[0] > 20
    Image.fromarray(np.dstack([PICTURE, opaque * np.uint8(255)])).convert(mode).save("photograph.png")
    run("reconstruct", "photograph.png", "-o", "a.obj", "--depth", "depth.npy")
    assert np.array_equal(np.isfinite(np.load("depth.npy")), opaque)


def test_smooth_writes_its_confidence_as_a_png_when_every_pixel_has_data():
    np.save("in.npy", LOGITS)
    run("smooth", "in.npy", "-o", "out.npy", "--confidence", "sure.png")
    np.testing.assert_allclose(np.array(Image.open("sure.png")) / 255, fw.smooth(logits=LOGITS).confidence, atol=0.003)


def test_restore_makes_masked_pixels_of_an_opaque_picture_transparent():
    has_data = np.indices(TRUTH.shape)[0] > 20
    Image.fromarray(PICTURE).convert("RGBA").save("in.png")
    np.save("mask.npy", has_data)
    run("restore", "in.png", "--mask", "mask.npy", "-o", "out.png", "--noise", "0")
    assert np.array_equal(np.array(Image.open("out.png"))[..., 3], 255 * has_data)
