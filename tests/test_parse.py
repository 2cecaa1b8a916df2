import numpy as np
import pictures
import pytest
from scipy import ndimage
from skimage import data as samples

import fieldwalk as fw
from fieldwalk.parsing.objects.strokes import rasterise
from fieldwalk.parsing.proposals.detections import Detection

MARKS = ["curves", "points"]


def test_strokes_match_distances():
    (first, second), radii = np.random.default_rng(0).uniform(-5, 30, (2, 9, 2)), np.linspace(0.3, 6, 9)
    spines, (y, x) = np.linspace(first, second, 2000), np.mgrid[:20, :25].reshape(2, -1, 1, 1)
    distances = np.hypot(x - spines[..., 0], y - spines[..., 1]).min(axis=1)
    assert np.allclose(
        rasterise(first, second, radii, (20, 25)).toarray().T, (radii + 0.5 - distances).clip(0, 1), atol=0.01
    )


@pytest.mark.parametrize(("ink", "paper", "noise"), [(0.15, 0.8, 0.02), (0.9, 0.3, 0.04), (0, 1, 0)])
def test_a_curve_has_its_line_and_width_and_leaves_the_region_whole(ink, paper, noise):
    x = np.linspace(-5, 325, 80)
    image = pictures.drawn(
        [np.column_stack([x, 120 + 40 * np.sin(x / 50)])], width=4, ink=ink, paper=paper, noise=noise
    )
    result = fw.parse(image, kinds=MARKS)
    (curve,) = result.curves
    assert np.median(abs(curve.points[:, 1] - 120 - 40 * np.sin(curve.points[:, 0] / 50))) < 0.5
    assert (curve.width, curve.dark, curve.probability) == (
        pytest.approx(4, abs=1),
        ink < paper,
        pytest.approx(1, abs=0.1),
    )
    truth = abs(image - ink) < abs(image - paper)
    assert 2 * (truth & result.curve_mask).sum() / (truth.sum() + result.curve_mask.sum()) > 0.85
    assert (len(result.regions), result.points) == (1, [])
    assert np.corrcoef(result.synthesize().ravel(), image.ravel())[0, 1] > 0.7


def test_a_light_curve_survives_among_dark_ones():
    dark = pictures.drawn([[(20, y), (300, y + 15)] for y in range(20, 130, 25)], ink=0.1, paper=0.5)
    result = fw.parse(dark + pictures.drawn([[(20, 200), (300, 190)]], ink=0.3, paper=0, noise=0), kinds=MARKS)
    assert sorted(curve.dark for curve in result.curves) == [False] + [True] * 5


@pytest.mark.parametrize(("spacing", "lean"), [(14, 0), (25, 30), (40, -10)])
def test_railings_are_one_parallel_group(spacing, lean):
    result = fw.parse(
        pictures.drawn([[(30 + spacing * i, 40), (30 + spacing * i + lean, 200)] for i in range(7)]), kinds=MARKS
    )
    assert [(group.kind, group.members) for group in result.groups] == [("parallel", list(range(7)))]
    assert len(result.curves) == 7


def test_a_branch_is_one_tree():
    lines = [
        [(160, 230), (155, 120), (165, 15)],
        [(157, 170), (80, 100)],
        [(156, 130), (250, 60)],
        [(115, 132), (105, 50)],
        [(210, 90), (280, 110)],
    ]
    result = fw.parse(pictures.drawn(lines), kinds=MARKS)
    (tree,) = result.groups
    assert (tree.kind, tree.members) == ("tree", list(range(len(result.curves))))
    assert 4 <= len(result.curves) <= 6
    assert sum(curve.parent is None for curve in result.curves) == 1


@pytest.mark.parametrize("width", [3, 6, 12])
def test_scattered_dots_are_points(width):
    dots = 25 + 45 * np.argwhere(np.ones((7, 5))) + np.random.default_rng(width).uniform(-10, 10, (35, 2))
    result = fw.parse(pictures.drawn(dots=dots, width=width), kinds=MARKS)
    assert (len(result.points), result.curves, len(result.regions)) == (35, [], 1)
    assert max(np.hypot(*(dots - (point.x, point.y)).T).min() for point in result.points) < 1
    assert np.median([point.radius for point in result.points]) == pytest.approx(width / 2, rel=0.3)


def test_noise_and_steps_are_not_objects():
    image = np.random.default_rng(0).normal(0.3, 0.05, (240, 320))
    image[60:180, 80:240] += 0.4
    assert fw.parse(image).summary() | {"weights": 0} == {
        "shape": (240, 320),
        "regions": 2,
        "weights": 0,
        "curves": 0,
        "points": 0,
        "faces": 0,
        "words": 0,
    }


@pytest.mark.parametrize(("period", "angle"), [(6, 0), (7, 0.5), (7, 1.57)])
def test_close_clear_stripes_are_both_a_texture_and_curves(period, angle):
    image, inside = pictures.stripes(period, angle)
    readings = sorted(fw.parse(image, kinds=MARKS, solutions=2).alternatives, key=lambda other: other.curve_mask.sum())
    (texture, curves), middle = readings, ndimage.binary_erosion(inside, iterations=10)
    assert texture.curve_mask[middle].mean() < 0.1 < 0.25 < curves.curve_mask[middle].mean()
    patch = np.bincount(texture.labels[inside]).argmax()
    assert texture.regions[patch].family == "texture"
    assert ((texture.labels == patch) == inside).mean() > 0.9
    assert min(other.weight for other in readings) > 0.15  # At least one of the six pairs of chains takes each.


def test_the_weight_of_curves_falls_as_stripes_become_many_and_faint():
    weights = []
    for period, contrast in ((30, 0.4), (10, 0.1), (9, 0.07), (6, 0.04)):
        is_dark = (np.arange(150) + period // 2) % period < 3
        image = 0.7 - contrast * is_dark + np.random.default_rng(0).normal(0, 0.02, (120, 150))
        readings = fw.parse(image, kinds=["curves"], solutions=2).alternatives
        weights.append(sum(one.weight for one in readings if one.curve_mask.mean() > is_dark.mean() / 2))
    assert weights[0] > 0.95 > weights[1] > weights[2] > 0.05 > weights[3]


def test_a_blurred_photograph_has_hardly_any_curves_and_a_sharp_one_is_redrawn():
    image = samples.coffee()[50:350, 100:500]
    assert fw.parse(ndimage.gaussian_filter(image, 7, axes=(0, 1)), kinds=MARKS).curve_mask.mean() < 0.02
    result = fw.parse(image, kinds=MARKS)
    error = ndimage.gaussian_filter((result.synthesize() - image.astype(float)) / 255, 3, axes=(0, 1))
    assert -10 * np.log10(np.square(error).mean()) > 24
    assert result.converged
    assert 0.01 < result.probability_error < 0.1


def test_with_no_objects_to_look_for_a_parse_is_the_segmentation():
    image = samples.coffee()[::4, ::4]
    assert np.array_equal(fw.parse(image, kinds=["regions"]).labels, fw.segment(image).labels)


def test_threads_do_not_change_a_parse():
    image = samples.retina()[::4, ::4]
    assert fw.parse(image, kinds=MARKS, threads=1).tree() == fw.parse(image, kinds=MARKS, threads=3).tree()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": ["cats"]}, "not 'cats'"),
        ({"detectors": {"curves": list}}, "not 'curves'"),
        ({"detectors": {"faces": lambda rgb: [(1, 2, 3)]}}, "four"),
        ({"detectors": {"words": lambda rgb: [(1, 2, 30, 40)]}}, "pairs"),
        ({"kinds": "words", "detectors": {"words": lambda rgb: [3]}}, "pairs"),
        ({"kinds": "faces", "detectors": {"faces": lambda rgb: None}}, "must return a list"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fw.parse(np.zeros((50, 50)), **options)


def test_a_doubtful_word_does_not_hide_the_curves_in_its_box(monkeypatch):
    doubtful = Detection((0, 0, 100, 100), -0.2, np.ones((2, 2)), np.zeros((1, 1, 3)), "0")
    monkeypatch.setattr("fieldwalk.tasks.parse.proposals.word_detections", lambda *_: [doubtful])
    image = pictures.drawn([[(10, 20), (90, 80)]])
    for seed in range(4):
        result = fw.parse(image, kinds=["curves", "words"], detectors={"words": lambda rgb: []}, seed=seed)
        assert len(result.curves) + len(result.words) == 1


def test_readings_that_look_alike_are_merged():
    y, x = np.mgrid[:160, :200]
    hatching = 0.5 - 0.25 * ((x + y) / 1.414 % 10 < 2.5)
    result = fw.parse(hatching, kinds=["curves"], solutions=3)
    assert [reading.weight for reading in result.alternatives] == pytest.approx([1])
