"""`cutout` on scenes whose truth is known, and its kernels against exact solutions."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import ndimage, sparse
from skimage import data as pictures
from skimage import filters, morphology, segmentation
from test_tasks import scene

import fieldwalk as fw
from fieldwalk.imaging.pyramids import Coarsening
from fieldwalk.tasks.cutout import borders
from fieldwalk.tasks.cutout.continuation import continuations
from fieldwalk.tasks.cutout.geodesic import nearest_seeds
from fieldwalk.tasks.cutout.lattice import Lattice
from fieldwalk.tasks.cutout.scene import Blocks, Scene
from fieldwalk.tasks.cutout.walker import Walk

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def ball(shape, centre, radius, spacing=1):
    steps = np.broadcast_to(spacing, len(shape))
    axes = np.indices(shape, sparse=True)
    return sum(((axis - at) * step) ** 2 for axis, at, step in zip(axes, centre, steps)) < radius**2


def noisy(clean, sigma, seed=0):
    return clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def slice_strokes(truth, slices):
    """On each slice, 1 on the object's skeleton and 2 on a ring 4 pixels outside it."""
    marks = np.zeros(truth.shape, np.uint8)
    for index in slices:
        outside = ndimage.distance_transform_edt(~truth[index])
        marks[index][(outside > 3) & (outside <= 4)] = 2
        marks[index][morphology.skeletonize(truth[index])] = 1
    return marks


def random_graph(shape, low, high):
    """Values on a grid's edges along each axis, and the same as a symmetric matrix."""
    rng = np.random.default_rng(0)
    sites = np.arange(np.prod(shape)).reshape(shape)
    matrix = np.zeros((sites.size, sites.size))
    along_axes = []
    for axis in range(len(shape)):
        first, second = np.delete(sites, -1, axis), np.delete(sites, 0, axis)
        along_axes.append(rng.uniform(low, high, first.shape).astype(np.float32))
        matrix[first, second] = matrix[second, first] = along_axes[-1]
    return along_axes, matrix


GRIDS = [(6, 7), (1, 9), (9, 1), (4, 5, 3), (1, 5, 4), (5, 4, 1)]


@pytest.mark.parametrize("shape", GRIDS)
def test_geodesic_distances_are_nearly_the_shortest_paths(shape):
    lengths, matrix = random_graph(shape, 1, 2)
    tolls = np.random.default_rng(1).uniform(0, 1, shape)
    seeds = np.full(shape, -1)
    seeds.flat[[1, -2]] = [7, 4]
    found, sources = nearest_seeds(Lattice.of(lengths, np.inf), seeds, tolls)
    graph = np.where(matrix > 0, matrix + tolls.ravel(), 0)
    from_each = sparse.csgraph.dijkstra(graph, indices=[1, seeds.size - 2]).reshape(2, *shape)
    exact = from_each.min(axis=0)
    assert (found > exact - 1e-5).all()
    assert (found <= 1.05 * exact).all()
    assert np.isclose(found, exact).mean() > 0.9
    assert (sources == np.array([7, 4])[from_each.argmin(axis=0)]).mean() > 0.95


@pytest.mark.parametrize("shape", GRIDS)
def test_a_walks_ends_and_times_are_those_of_its_transition_matrix(shape):
    conductances, matrix = random_graph(shape, 0.05, 1)
    absorbing = np.zeros(shape, bool)
    absorbing.flat[[1, -2]] = True
    targets = np.arange(absorbing.size).reshape(shape) == 1
    leaks = np.float32(0.1) * (np.indices(shape)[0] == 0)
    walk = Walk(conductances, absorbing, leaks)

    totals = matrix.sum(axis=1) + leaks.ravel()
    free = ~absorbing.ravel()
    moves = matrix / totals[:, None]
    visits = np.linalg.inv(np.eye(free.sum()) - moves[free][:, free])
    ends = visits @ (moves[:, 1] + 0.3 * leaks.ravel() / totals)[free]
    assert np.allclose(walk.ending_at(targets, 0.3 * leaks)[~absorbing], ends, atol=0.01)
    assert walk.ending_at(targets)[absorbing].tolist() == [1, 0]
    assert np.allclose(walk.steps()[~absorbing], visits @ moves.sum(axis=1)[free], rtol=0.02)


def test_the_bands_kernels_interpolate_and_smooth_as_defined():
    rng = np.random.default_rng(0)
    shape = np.array([4, 6, 7])
    steps = np.array([1, 2, 3])
    pixels = np.flatnonzero(rng.random(shape) < 0.7)
    places = np.array(np.unravel_index(pixels, shape))
    shares = rng.random((6, 5, 5, 2), np.float32)
    targets = np.zeros((2, len(pixels)), np.float32)
    borders._interpolate(shares, shape, steps, pixels, targets)
    assert np.allclose(
        targets[1], ndimage.map_coordinates(shares[..., 1], (places + 0.5) / steps[:, None] + 0.5, order=1)
    )

    colours = rng.random((2, len(pixels)), np.float32)
    scales = np.array([1.0, 2.0, 3.0])
    neighbours = np.zeros((len(pixels), 6), np.uint32)
    weights = np.zeros((len(pixels), 6), np.float32)
    borders._link(pixels, colours, shape, scales, neighbours, weights)
    scores = targets[0].copy()
    for _ in range(30):
        borders._smooth(targets[0], neighbours, weights, scores)
    offsets = abs(places[:, :, None] - places[:, None])
    contrasts = np.square(colours[:, :, None] - colours[:, None]).sum(axis=0)
    matrix = (offsets.sum(axis=0) == 1) * scales[offsets.argmax(axis=0)] / (1 + contrasts) ** 2
    assert np.allclose(scores, np.linalg.solve(np.diag(1 + matrix.sum(axis=1)) - matrix, targets[0]), atol=1e-4)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({}, "scribbles or a box"),
        ({"scribbles": np.zeros((5, 5))}, "mark no pixel"),
        ({"scribbles": np.ones((5, 4))}, "image's shape"),
        ({"scribbles": np.eye(5) / 2}, "whole numbers"),
        ({"box": (0, 0, 9, 9)}, "leave some out"),
    ],
)
def test_bad_marks_are_named(marks, message):
    with pytest.raises(ValueError, match=message):
        fw.cutout(np.zeros((5, 5)), **marks)


@pytest.mark.parametrize("shape", [(200, 230), (30, 40, 44)])
def test_cutout_from_scribbles(shape):
    truth, colours = scene(shape, noise=0.25)
    expected = np.array([4, 9, 200])[truth]
    marked = np.zeros(shape, bool)
    marked[..., ::12, :] = np.arange(shape[-1]) % 30 < 20  # Dashes along every twelfth row
    result = fw.cutout(colours, np.where(marked, expected, 0))
    assert np.array_equal(result.labels[marked], expected[marked])
    assert (result.confidence[marked] == 1).all()
    assert (result.labels == expected).mean() > 0.97


def test_cutout_from_a_box():
    y, x = np.indices((120, 160))
    blob = np.hypot(y - 50, (x - 90) / 1.5) < 25
    clean = np.where(blob[..., None], [0.8, 0.3, 0.2], [0.3, 0.5, 0.4])
    image = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    assert (fw.cutout(image, box=(45, 18, 135, 82)).labels == blob).mean() > 0.995


def test_an_unmarked_twin_is_no_island_and_a_marked_one_is_its_own_class():
    left, right = ball((120, 200), (60, 40), 22), ball((120, 200), (60, 160), 22)
    image = noisy(left | right, 0.1)
    marks = np.zeros(image.shape, int)
    marks[60, 30:50] = 1
    marks[10, 20:180] = 2
    first = fw.cutout(image, marks)
    assert (first.labels == np.where(left, 1, 2)).mean() > 0.995

    marks[60, 150:170] = 3
    assert (first.update(marks).labels == np.select([left, right], [1, 3], default=2)).mean() > 0.99


def test_confidence_is_near_chance_on_a_twin_until_a_stroke_is_on_it():
    left, right = ball((120, 200), (60, 40), 22), ball((120, 200), (60, 160), 22)
    marks = np.zeros(left.shape, int)
    marks[60, 30:50] = 1
    marks[10, 20:180] = 2
    first = fw.cutout(noisy(left | right, 0.1), marks)
    assert 0.5 <= np.median(first.confidence[right]) < 0.65
    assert first.confidence[~right].mean() > 0.95
    marks[60, 157:163] = 2
    assert np.median(first.update(marks).confidence[right]) > 0.8


def test_a_click_follows_a_vessel_to_its_ends():
    z, y, x = np.indices((100, 36, 36), sparse=True)
    vessel = (np.hypot(y - 18 - 6 * np.sin(z / 15), x - 18) < 3) & (abs(z - 50) < 44)
    assert dice(fw.cutout(noisy(vessel, 0.2), 1 * ball(vessel.shape, (24, 24, 18), 1)).labels == 1, vessel) > 0.9


@pytest.mark.parametrize(("radius", "stroke", "is_followed"), [(3, 1, True), (9, 1, False), (3, 12, False)])
def test_only_a_click_is_continued_and_only_into_what_is_no_thicker(radius, stroke, is_followed):
    z, y, x = np.indices((90, 24, 24), sparse=True)
    like = np.hypot(y - 12, x - 12) < np.where(z < 30, 3, radius)
    seeds = np.full(like.shape, -1, np.int16)
    seeds[2 : 2 + stroke, 12, 12] = 1
    pixels = Scene(like[..., None].astype(np.float32), np.ones(like.shape, bool), [1, 1, 1])
    blocks = Blocks(pixels, Coarsening(like.shape, [1, 1, 1], like.size), seeds)
    found = continuations(blocks, seeds, 1 * (like & (z < 20)), -4.0 * np.array([like, ~like]), background=0)
    assert (found[20:, 12, 12] == (1 if is_followed else -1)).all()


@pytest.mark.parametrize(("shape", "spacing"), [((300, 300), (1, 1)), ((30, 200, 200), (3.5, 1, 1))])
def test_a_click_on_a_faint_organ_takes_neither_the_body_nor_only_its_middle(shape, spacing):
    centre = np.array(shape) // 2
    organ = ball(shape, centre + 20 * (np.array(spacing) == 1), 20, spacing)
    hounsfield = np.where(ball(shape[-2:], centre[-2:], 0.45 * shape[-1]), 40, -1000) + 25 * organ
    click = ball(shape, centre + 20 * (np.array(spacing) == 1), 1)
    assert dice(fw.cutout(noisy(hounsfield, 12), click * 1, spacing=spacing).labels == 1, organ) > 0.9


def test_a_result_does_not_change_with_the_callers_arrays():
    truth = ball((60, 70), (30, 30), 15)
    image = noisy(truth, 0.2).astype(np.float32)
    mask = np.ones(truth.shape, bool)
    marks = slice_strokes(truth[None], [0])[0].astype(int)
    hidden = np.where(np.arange(70) > 55, -1, marks)
    expected = fw.cutout(image, hidden)
    first = fw.cutout(image, marks, mask=mask)
    image[:] = mask[:] = marks[:] = 0
    assert np.array_equal(first.update(hidden).labels, expected.labels)
    assert np.array_equal(first.update(hidden).confidence, expected.confidence)


def test_a_small_seed_takes_its_whole_disc():
    disc = ball((200, 200), (100, 100), 60)
    image = noisy(np.where(disc[..., None], [0.6, 0.3, 0.2], [0.8, 0.6, 0.5]), 0.05)
    marks = np.ones((200, 200), int)
    marks[2:-2, 2:-2] = 0
    marks[100:102, 100:102] = 2
    assert dice(fw.cutout(image, marks).labels == 2, disc) > 0.99


@pytest.mark.parametrize("own_classes", [False, True])
@pytest.mark.parametrize("objects_only", [False, True])
def test_one_click_finds_each_coin(own_classes, objects_only):
    image = pictures.coins()
    basins = segmentation.watershed(filters.sobel(image), np.select([image < 30, image > 150], [1, 2]))
    coins, count = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(basins == 2), iterations=3))
    assert count == 24
    centres = np.rint(ndimage.center_of_mass(coins > 0, coins, range(1, 25))).astype(int)
    marks = np.pad(np.zeros(np.subtract(image.shape, 2), int), 1, constant_values=0 if objects_only else 99)
    marks[tuple(centres.T)] = np.arange(1, 25) if own_classes else 1
    labels = fw.cutout(image, marks, objects_only=objects_only).labels
    pieces = labels if own_classes else ndimage.label(labels == 1)[0]
    assert sum(dice(pieces == pieces[tuple(at)], coins == coins[tuple(at)]) > 0.85 for at in centres) >= 23


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 1, 1)])
def test_a_faint_ball_from_strokes_a_click_or_a_box(spacing):
    shape = (48 // spacing[0], 48, 48)
    middle = shape[0] // 2
    truth = ball(shape, (middle, 24, 22), 13, spacing)
    image = noisy(truth, 0.4)
    strokes = slice_strokes(truth, middle + np.array([-6, 0, 6]) // spacing[0])
    click = ball(shape, (middle, 24, 22), 1)
    box = (6, 8, middle - 16 // spacing[0], 38, 40, middle + 16 // spacing[0])
    for marks in ({"scribbles": strokes}, {"scribbles": click * 1}, {"box": box}):
        assert dice(fw.cutout(image, spacing=spacing, **marks).labels == 1, truth) > 0.9


def test_a_small_lesion_in_a_large_scan_of_air_tissue_and_bone():
    shape = (60, 200, 200)
    lesion = ball(shape, (30, 90, 110), 7)
    hounsfield = np.where(ball(shape[1:], (100, 100), 80), 100, -1000) - 50 * lesion
    hounsfield[:, 120:140, 90:110] = 900
    result = fw.cutout(noisy(hounsfield, 15), slice_strokes(lesion, [27, 30, 33]))
    assert dice(result.labels == 1, lesion) > 0.9
    click = ball(shape, (30, 90, 110), 1)
    assert dice(result.update(click * 1).labels == 1, lesion) > 0.9


@pytest.mark.parametrize("kind", ["faint", "rough", "outlined"])
def test_a_disc_that_no_single_pixel_gives_away(kind):
    disc = ball((128, 128), (60, 70), 26)
    image = {
        "faint": noisy(disc, 0.8),
        "rough": noisy(0 * disc, 1) * (1 + 2 * disc),
        "outlined": noisy(disc ^ ndimage.binary_erosion(disc, iterations=2), 0.15),
    }[kind]
    assert dice(fw.cutout(image, slice_strokes(disc[None], [0])[0]).labels == 1, disc) > 0.88


def test_one_band_in_any_units_tells_the_classes_apart_among_many():
    truth = ball((90, 90), (40, 50), 20)
    bands = noisy(np.zeros((90, 90, 12)), 1000)
    bands[..., 7] = noisy(truth, 0.2) / 1000
    assert dice(fw.cutout(bands, slice_strokes(truth[None], [0])[0]).labels == 1, truth) > 0.95


def test_hippocampi_from_strokes_and_from_a_box(data):
    with np.load(data / "real" / "hippocampus.npz") as file:
        image, truth = file["image_001"], file["truth_001"] > 0
    window = ndimage.find_objects(truth * 1)[0]
    slices = np.quantile(np.arange(len(truth))[window[0]], [0.25, 0.5, 0.75], method="nearest")
    assert dice(fw.cutout(image, slice_strokes(truth, slices)).labels == 1, truth) > 0.75
    box = [part.start - 1 for part in window[::-1]] + [part.stop + 1 for part in window[::-1]]
    assert dice(fw.cutout(image, box=box).labels == 1, truth) > 0.6


def spots():
    """A hundred small discs in a large picture, and a click on each with its own number."""
    centres = [(40 + 70 * row, 40 + 70 * column) for row in range(10) for column in range(10)]
    marks = np.zeros((720, 720), np.uint8)
    marks[tuple(np.transpose(centres))] = np.arange(1, 101)
    truth = segmentation.expand_labels(marks, 9)
    return noisy(truth > 0, 0.15), marks, truth


def test_an_update_is_as_right_as_a_fresh_call_and_cuts_only_what_changed():
    image, marks, truth = spots()
    fewer = np.where(marks == 50, 0, marks)
    first = fw.cutout(image, fewer, objects_only=True)
    labels_before = first.labels.copy()
    assert (first.labels != np.where(truth == 50, 0, truth)).sum() < 0.02 * (truth > 0).sum()

    marks[marks == 7] = 0
    marks[marks == 8] = 9
    second = first.update(marks)
    expected = np.select([truth == 7, truth == 8], [0, 9], truth.astype(int))
    assert (second.labels != expected).sum() < 0.02 * (truth > 0).sum()
    assert set(np.unique(second.labels)) == set(np.unique(expected))
    assert np.array_equal(first.labels, labels_before)
    reused = {id(zoom) for zoom in first._answer.patch.zooms} & {id(zoom) for zoom in second._answer.patch.zooms}
    assert len(reused) > 90


def test_an_update_follows_no_data_in_the_scribbles_and_survives_pickling():
    truth = ball((60, 70), (30, 30), 15)
    image = noisy(truth, 0.2)
    marks = slice_strokes(truth[None], [0])[0].astype(int)
    hidden = np.where(np.arange(70) > 55, -1, marks)
    for before, after in ((marks, hidden), (hidden, marks)):
        found = pickle.loads(pickle.dumps(fw.cutout(image, before))).update(after)
        assert np.array_equal(found.labels, fw.cutout(image, after).labels)


def test_strokes_correct_a_box():
    left, right = ball((80, 140), (40, 40), 20), ball((80, 140), (40, 100), 20)
    first = fw.cutout(noisy(left | right, 0.1), box=(15, 15, 125, 65))
    assert dice(first.labels == 1, left | right) > 0.98
    marks = np.zeros(left.shape, int)
    marks[40, 90:110] = 2
    assert dice(first.update(marks).labels == 1, left) > 0.98


def test_the_result_is_the_same_on_any_number_of_threads():
    truth, colours = scene((300, 300), noise=0.8)
    marks = np.where(np.random.default_rng(0).random(truth.shape) < 0.003, truth + 1, 0)
    one, four = (fw.cutout(colours, marks, threads=threads) for threads in (1, 4))
    assert np.array_equal(one.labels, four.labels)
    assert np.array_equal(one.confidence, four.confidence)


def test_an_empty_result_is_never_silent():
    noise = noisy(np.zeros((60, 60)), 1)
    with pytest.warns(UserWarning, match="no object in the box"):
        result = fw.cutout(noise, box=(10, 10, 50, 50))
    assert result.confidence[10:50, 10:50].mean() < 0.6

    marks = np.zeros((60, 60), int)
    marks[29:32, 29:32] = 1
    marks[30, 30] = 5
    with pytest.warns(UserWarning, match="nothing beyond the strokes of class 5"):
        fw.cutout(noise, marks)


def test_confidence_is_calibrated_and_lower_where_the_labels_are_wrong():
    outcomes = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        level = ndimage.gaussian_filter(rng.normal(size=(150, 150)), 12)
        truth = ball(level.shape, (75, 75), 45 + 8 * level / level.std())
        image = noisy(truth + 0.5 * ndimage.gaussian_filter(rng.normal(size=truth.shape), 4) / 0.07, 0.5, seed)
        marks = np.zeros(truth.shape, int)
        marks[75, 55:95] = 1
        marks[[5, -5], 10:140] = 2
        result = fw.cutout(image, marks)
        outcomes.append((result.confidence.ravel(), ((result.labels == 1) == truth).ravel()))
    confidence, right = map(np.concatenate, zip(*outcomes))
    assert 0.75 < right.mean() < 0.97
    assert confidence.mean() == pytest.approx(right.mean(), abs=0.05)
    assert confidence[~right].mean() < confidence[right].mean() - 0.1


def test_the_model_is_a_field_at_full_size_that_favours_the_answer():
    truth = ball((160, 170), (70, 80), 40)
    result = fw.cutout(noisy(truth, 0.2), slice_strokes(truth[None], [0])[0])
    assert np.array_equal(result.codes[result.solution.labels], result.labels)
    assert result.solution.energy == pytest.approx(result.model.energy(result.solution.labels))
    assert (result.model.unary.argmin(axis=-1) == result.solution.labels).mean() > 0.99


@pytest.mark.parametrize("seed", range(40))
def test_any_small_picture_gets_labels_that_keep_its_marks(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 9, 20], rng.integers(2, 4)))
    image = rng.integers(rng.choice([1, 2, 200]), size=(*shape, rng.choice([1, 2, 5])))
    marks = rng.integers(1, rng.choice([2, 3, 30]), shape) * (rng.random(shape) < rng.choice([0.01, 0.2, 1]))
    valid = rng.random(shape) < rng.choice([0.5, 1])
    marks.flat[0] = valid.flat[0] = valid.flat[-1] = 1
    box = [0] * len(shape) + [max(size // 2, 1) for size in shape[::-1]] if seed % 3 == 0 and marks.size > 1 else None
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "cutout found no")
        result = fw.cutout(image, marks, box=box, mask=valid, spacing=rng.choice([1, 7], len(shape)))
        assert ((result.confidence > 0) == valid).all()
    expected = marks if box is None else marks == 1
    assert np.array_equal(result.labels[valid & (marks > 0)], expected[valid & (marks > 0)])
    assert np.isin(result.labels[valid], result.codes).all()
