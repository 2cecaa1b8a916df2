"""No-data in `segment`, `parse` and `reconstruct`."""

import json
import pickle

import numpy as np
import pictures
import pytest
from matplotlib.figure import Figure
from pictures import sign
from scipy import ndimage
from skimage import data as samples
from test_parse import MARKS
from test_reconstruct import block, room, shaded

import fieldwalk as fw
from fieldwalk.display.plots import plot
from fieldwalk.io.meshes import write_mesh
from fieldwalk.tasks.photograph import as_photograph

PICTURE = samples.astronaut()[:256:3, 100:400:3]
VALID = pictures.mask("holes", PICTURE.shape) & pictures.mask("disc", PICTURE.shape)


def forms(image, valid):
    """One picture with different values under its mask, and with each way of saying where that is."""
    floats = image / np.float32(1000)  # It must be stretched, so any stray value would show.
    under = ~valid[..., None] if image.ndim == 3 else ~valid
    garbage = np.random.default_rng(0).choice(np.float32([-9999, np.inf, 0.1, 3e38]), image.shape)
    yield floats, {"mask": valid}
    yield np.where(under, garbage, floats), {"mask": valid.astype(np.uint8) * 255}
    yield np.where(under, np.nan, floats), {}
    yield np.ma.array(np.where(under, garbage, floats), mask=np.broadcast_to(under, image.shape)), {}


def outputs(result):
    if isinstance(result, fw.Reconstruction):
        meshes = [part for shape in result.solutions for part in (shape.vertices, shape.edges)]
        return [result.valid, result.picture, result.depth, result.uncertainty, result.surfaces, *meshes]
    labels = [other.labels for other in result.alternatives]
    tree = result.tree() if isinstance(result, fw.Parse) else repr(result.regions)
    return [result.valid, result.picture, result.boundary_probability, result.synthesize(), tree, *labels]


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (fw.segment, {"solutions": 3}),
        (fw.segment, {"cues": "classic"}),
        (fw.parse, {"kinds": [*MARKS, "faces"]}),
        (fw.reconstruct, {}),
    ],
)
def test_what_lies_under_the_mask_changes_nothing(task, options):
    given = list(forms(PICTURE, VALID))
    chosen = given if "solutions" in options else given[::3]  # The tasks share their reading of a picture.
    first, *others = (task(image, **mask, **options) for image, mask in chosen)
    assert np.array_equal(first.valid, VALID)
    for other in others:
        np.testing.assert_equal(outputs(other), outputs(first))


def test_wide_integers_and_alpha_under_the_mask_change_nothing():
    plain = np.dstack([PICTURE, np.full(VALID.shape, 255)]).astype(np.int32)
    spoiled = np.where(VALID[..., None], plain, np.int32([2**30, -9999, 0, 0])).transpose(2, 0, 1)
    expected = fw.segment(plain, mask=VALID)
    np.testing.assert_equal(outputs(fw.segment(spoiled, mask=VALID, channel_axis=0)), outputs(expected))


@pytest.mark.parametrize(("task", "options"), [(fw.segment, {}), (fw.parse, {"kinds": MARKS})])
def test_no_data_is_no_data_in_every_output(task, options):
    result = pickle.loads(pickle.dumps(task(PICTURE, mask=VALID, solutions=3, **options)))
    assert len(result.alternatives) > 1
    for other in result.alternatives:
        assert np.array_equal(other.labels >= 0, VALID)
        assert (other.labels[~VALID] == -1).all()
        areas = [region.area for region in other.regions]
        assert areas == sorted(np.bincount(other.labels[VALID]), reverse=True)
        assert (sum(areas), min(areas) > 0, other.summary()["regions"]) == (VALID.sum(), True, len(areas))
        assert not other.synthesize()[~VALID].any()
    assert not result.boundary_probability[~VALID].any()
    assert np.array_equal(np.isnan(result.picture).all(axis=2), ~VALID)
    assert np.array_equal(np.isnan(task(PICTURE[..., 0] / 255, mask=VALID, **options).synthesize()), ~VALID)
    plot(result.panels(), Figure).draw_without_rendering()
    if task is fw.parse:
        places = np.vstack([*(curve.points for curve in result.curves), *((dot.x, dot.y) for dot in result.points)])
        x, y = np.rint(places).clip(0, np.subtract(VALID.shape[::-1], 1)).astype(int).T
        assert VALID[y, x].all()
        assert result.curve_mask.any() and not result.curve_mask[~VALID].any()
        json.dumps(result.tree(), allow_nan=False)


@pytest.mark.parametrize("kind", pictures.MASKS)
def test_the_edge_of_the_data_is_no_boundary_curve_or_point(kind):
    image = np.random.default_rng(0).normal(0.6, 0.05, (120, 160))
    valid = pictures.mask(kind, image.shape)
    result = fw.parse(np.where(valid, image, 0), mask=valid, kinds=MARKS)
    assert (len(result.regions), result.curves, result.points) == (1, [], [])
    assert result.boundary_probability.max() < 0.2
    assert result.regions[0].family == "flat"
    assert result.regions[0].colour == pytest.approx(0.6, abs=0.003)
    assert np.nanstd(result.synthesize()) == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("kind", pictures.MASKS)
def test_a_mosaic_is_found_as_well_under_a_mask(kind):
    image, truth, families = pictures.mosaic(0)
    valid = pictures.mask(kind, image.shape)
    result = fw.segment(image, mask=valid)
    assert fw.agreement(result.labels, [truth]).covering > 0.95
    for patch in np.flatnonzero(np.bincount(truth[valid]) > 3000):
        assert result.regions[np.bincount(result.labels[valid & (truth == patch)]).argmax()].family == families[patch]


def test_borders_of_a_large_masked_picture_are_exact():
    y, x = np.mgrid[:600, :800]
    truth = np.hypot(y - 280, x - 360) < 180
    valid = pictures.mask("holes", truth.shape)
    image = 0.3 + 0.4 * truth + np.random.default_rng(0).normal(0, 0.04, truth.shape)
    assert np.count_nonzero(fw.segment(image, mask=valid).labels != np.where(valid, truth, -1)) < 10


def test_a_margin_of_no_data_gives_the_cropped_pictures_parse():
    inner = sign("Fresh coffee")[0][:200, :400]
    image = np.pad(inner / 255, ((30, 5), (70, 0), (0, 0)), constant_values=np.nan)
    kinds = [*MARKS, "words"]
    cropped = fw.parse(inner / 255, kinds=kinds, detectors={"words": lambda rgb: [((45, 40, 345, 95), "Fresh coffee")]})
    shapes = []

    def in_the_callers_coordinates(rgb):
        shapes.append(rgb.shape)
        return [((115, 70, 415, 125), "Fresh coffee")]

    padded = fw.parse(image, kinds=kinds, detectors={"words": in_the_callers_coordinates})
    assert shapes == [image.shape]
    assert np.array_equal(padded.labels[30:-5, 70:], cropped.labels)
    assert np.array_equal(padded.synthesize()[30:-5, 70:], cropped.synthesize())
    assert len(cropped.words) == 2
    assert np.allclose([word.box for word in padded.words], np.add([word.box for word in cropped.words], [70, 30] * 2))
    assert np.allclose(padded.curves[0].points, np.add(cropped.curves[0].points, [70, 30]))
    assert padded.points[0].x == pytest.approx(cropped.points[0].x + 70)


def test_a_curve_is_found_up_to_a_gap_and_not_in_it():
    x = np.linspace(-5, 325, 80)
    image = pictures.drawn([np.column_stack([x, 120 + 40 * np.sin(x / 50)])], width=4)
    valid = pictures.mask("specks", image.shape)
    valid[60:200, 130:190] = False
    result = fw.parse(image, mask=valid, kinds=MARKS)
    truth = valid & (image < 0.475)
    assert (len(result.curves), len(result.regions), result.points) == (2, 1, [])
    assert 2 * (truth & result.curve_mask).sum() / (truth.sum() + result.curve_mask.sum()) > 0.85


def test_a_face_is_found_unless_it_is_masked():
    image = samples.astronaut()[20:220:2, 120:320:2]
    valid = pictures.mask("disc", image.shape)
    assert len(fw.parse(image, mask=valid, kinds=["faces"]).faces) == 1
    valid[30:75, 30:75] = False
    assert not fw.parse(image, mask=valid, kinds=["faces"], detectors={"faces": lambda rgb: [(27, 25, 77, 75)]}).faces


def test_agreement_leaves_out_no_data():
    ours, theirs = np.random.default_rng(0).integers(4, size=(2, 60))
    valid = np.arange(60) % 3 > 0
    expected = fw.agreement(ours[valid], [theirs[valid]])
    assert fw.agreement(np.where(valid, ours, -1), [theirs]) == expected
    assert fw.agreement(ours, [np.where(valid, theirs, np.nan)]) == expected
    assert fw.agreement(np.ma.array(ours, mask=~valid), [np.where(valid, theirs, -1)]) == expected
    with pytest.raises(ValueError, match="in common"):
        fw.agreement([0, -1], [[-1, 0]])


@pytest.mark.parametrize("kind", ["wedge", "holes", "specks"])
def test_a_masked_room_has_its_depth_and_no_surface_in_the_gaps(kind, tmp_path):
    image, depth, floor = room()
    valid = pictures.mask(kind, image.shape)
    result = fw.reconstruct(image, mask=valid)
    assert result.horizon == pytest.approx([119.5 - 272 * np.tan(0.2)] * 2, abs=10)
    assert ((result.surfaces == 0) == floor)[valid].mean() > 0.9
    assert pictures.pair_order(result.depth, depth * valid) > 0.85
    for no_data in (np.isnan(result.depth), np.isnan(result.uncertainty), result.surfaces == 255):
        assert np.array_equal(no_data, ~valid)
    gaps = ndimage.binary_opening(~valid, np.ones((5, 5)))
    for shape in result.solutions:
        x, y = np.rint(shape.vertices[:, :2]).astype(int).T
        assert valid[y, x].all()
        shares = np.random.default_rng(0).dirichlet([1, 1, 1], 30)
        x, y = np.rint(shares @ shape.vertices[shape.triangles(), :2]).astype(int).T
        assert not gaps[y, x].any()
        assert len(shape.faces) > 0.6 * valid.mean() * 2 * 63 * 47
    plot(result.panels(), Figure).draw_without_rendering()
    write_mesh(tmp_path / "room.glb", result.solutions[0], result.picture)


def test_a_hint_counts_only_where_it_and_the_picture_have_data():
    ramp = np.indices(VALID.shape)[1] + 20.0
    expected = fw.reconstruct(PICTURE, mask=VALID, depth_hint=ramp).depth
    assert pictures.pair_order(expected, ramp * VALID) > 0.85
    spoiled = np.where(VALID, ramp, -ramp)
    np.testing.assert_equal(fw.reconstruct(PICTURE, mask=VALID, depth_hint=spoiled).depth, expected)
    masked = fw.reconstruct(PICTURE, depth_hint=np.ma.array(spoiled, mask=~VALID)).depth
    np.testing.assert_equal(masked, fw.reconstruct(PICTURE, depth_hint=np.where(VALID, ramp, np.nan)).depth)


@pytest.mark.parametrize("style", ["wire", "shaded"])
@pytest.mark.parametrize("gap", ["corners", "across an edge", "specks"])
def test_a_drawing_is_read_through_its_gaps_which_are_not_lines(style, gap):
    vertices, faces = block("box")
    visible = pictures.facing(vertices, faces)
    image = pictures.wire(vertices, faces) if style == "wire" else shaded(vertices, visible).mean(axis=2) / 255
    y, x = np.indices(image.shape)
    middle = vertices[visible[0][:2], :2].mean(axis=0)
    valid = {
        "corners": np.hypot(x - 160, y - 160) < 175,
        "across an edge": np.hypot(x - middle[0], y - middle[1]) > 12,
        "specks": pictures.mask("specks", image.shape),
    }[gap]
    result = fw.reconstruct(np.where(valid, image, 0), mask=valid)
    shape = result.solutions[0]
    assert (result.kind, len(shape.vertices), len(shape.edges), len(shape.faces)) == ("drawing", 8, 12, 6)
    assert abs(pictures.depth_correlation(shape, vertices)) > 0.98
    assert np.array_equal(np.isnan(result.depth), ~valid)
    np.testing.assert_equal(outputs(fw.reconstruct(np.where(valid, image, np.nan))), outputs(result))


def test_transparent_paper_is_data():
    vertices, faces = block()
    opacity = pictures.wire(vertices, faces, ink=1, paper=0, noise=0)
    result = fw.reconstruct(np.dstack([np.zeros_like(opacity), opacity]))
    assert (result.kind, len(result.solutions[0].faces), result.valid.all()) == ("drawing", 6, True)


@pytest.mark.parametrize("task", [fw.segment, fw.parse, fw.reconstruct])
@pytest.mark.parametrize("pixels", [[(3, 4)], [(0, 0), (39, 49)], [(i, i) for i in range(40)]])
def test_a_few_pixels_of_data_are_enough(task, pixels):
    valid = np.zeros((40, 50), bool)
    valid[tuple(np.transpose(pixels))] = True
    options = {"kinds": MARKS} if task is fw.parse else {}
    result = task(np.random.default_rng(0).random(valid.shape), mask=valid, **options)
    assert np.array_equal(np.isfinite(result.depth) if task is fw.reconstruct else result.labels >= 0, valid)
    assert repr(result)
    assert np.array_equal(np.isfinite(result.panels()[0].values[..., 0]), valid)


@pytest.mark.parametrize(
    "shifted",
    [PICTURE + 1e10, PICTURE / 255 + 1e7, PICTURE.astype(np.int32) + 2 * 10**9, PICTURE + np.float32(1e6)],
    ids=["float64", "unit float64", "int32", "float32"],
)
@pytest.mark.parametrize("max_pixels", [np.inf, 1000])
def test_an_offset_does_not_change_what_the_models_see(shifted, max_pixels):
    seen, expected = (
        as_photograph(image, None, None, crop=True, max_pixels=max_pixels).rgb for image in (shifted, PICTURE + 10.0)
    )
    np.testing.assert_allclose(seen, expected, atol=1e-5)


def test_regions_and_their_colours_keep_a_large_offset():
    image = np.full((48, 64), 1e10 + 50)
    image[:, 40:] += 150
    result = fw.segment(image)
    assert [region.colour - 1e10 for region in result.regions] == pytest.approx([50, 200], abs=1)
    assert np.median(result.synthesize()[:, 40:]) - 1e10 == pytest.approx(200, abs=1)


@pytest.mark.parametrize("channels", [3, 4])
def test_a_dead_line_takes_no_part_but_has_an_answer(channels):
    image = np.dstack([PICTURE / 255, np.ones(PICTURE.shape[:2])])[..., :channels]
    image[40] = image[10, 20] = -9999
    alive = image[..., 0] >= 0
    for call, name in ((fw.segment, "labels"), (fw.reconstruct, "depth")):
        result = call(image)
        answer = getattr(result, name)
        np.testing.assert_array_equal(answer[alive], getattr(call(image, mask=alive), name)[alive])
        assert result.valid.all()
        assert (answer >= 0).all()
    assert len(result.solutions[0].vertices) == len(fw.reconstruct(PICTURE).solutions[0].vertices)
