"""`stereo` on synthetic pairs and on real ones."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data as samples
from skimage.data import stereo_motorcycle
from stereo_scenes import Layer, render

import fieldwalk as fw


def pair(behind=3.0, front=11.0):
    """The left and right views of a textured card before a textured wall, and the true disparities."""
    wall, card = ndimage.gaussian_filter(np.random.default_rng(0).random((2, 80, 120, 3)), (0, 1, 1, 0))
    on_card = np.zeros((80, 120, 1))
    on_card[25:60, 50:90] = 1

    def from_the_right(layer, disparity):
        return ndimage.shift(layer, (0, -disparity, 0), mode="wrap")

    left = np.where(on_card, card, wall)
    right = np.where(from_the_right(on_card, front) > 0.5, from_the_right(card, front), from_the_right(wall, behind))
    return left, right, np.where(on_card[..., 0], front, behind)


@pytest.mark.parametrize(("behind", "front"), [(3.4, 11), (-6.3, 2)])
def test_range_sub_pixel_values_and_occlusion(behind, front):
    left, right, truth = pair(behind, front)
    exposed_differently = 0.1 + 0.6 * right**1.5
    result = fw.stereo(left, exposed_differently)

    low, high = result.disparities
    assert behind - 5 < low <= behind
    assert front <= high < front + 5

    errors = abs(result.disparity - truth)
    assert np.median(errors[truth == behind]) < 0.15
    assert (errors > 1).mean() < 0.02

    hidden_by_the_card = np.s_[28:57, 44:49]
    assert result.occluded[hidden_by_the_card].mean() > 0.8
    assert abs(np.median(result.disparity[hidden_by_the_card]) - behind) < 1


@pytest.mark.parametrize(
    ("convert", "channel_axis"),
    [
        pytest.param(lambda image: (image[..., 0] * 65535).astype(np.uint16), None, id="grey in 16 bits"),
        pytest.param(lambda image: np.dstack([image, np.ones(image.shape[:2])]), None, id="alpha"),
        pytest.param(lambda image: np.moveaxis(image, -1, 0), 0, id="channels first"),
    ],
)
def test_other_forms_of_a_pair(convert, channel_axis):
    left, right, truth = pair()
    result = fw.stereo(convert(left), convert(right), disparities=16, channel_axis=channel_axis)
    assert (abs(result.disparity - truth) > 1).mean() < 0.03


def test_the_motorcycle():
    left, right, truth = stereo_motorcycle()
    result = fw.stereo(left, right)
    known = np.isfinite(truth)
    errors = abs(result.disparity - truth)[known]
    confidence = result.confidence[known]
    wrong = errors > 2
    surest = confidence > np.quantile(confidence, 0.2)
    assert wrong.mean() < 0.04
    assert wrong[surest].mean() < wrong.mean() / 2
    assert abs(confidence.mean() - (errors <= 1).mean()) < 0.03


@pytest.mark.parametrize(("name", "levels_per_pixel"), [("tsukuba", 16), ("venus", 8)])
def test_middlebury(data, name, levels_per_pixel):
    def read(part):
        return np.array(Image.open(data / "middlebury" / f"{name}-{part}.png").convert("RGB"))

    truth = read("truedispL")[..., 0] / levels_per_pixel
    errors = abs(fw.stereo(read("imL"), read("imR")).disparity - truth)
    assert (errors[truth > 0] > 2).mean() < 0.025


def share_right(result, truth, where=np.s_[:]):
    return (abs(result.disparity - truth)[where] <= 1).mean()


def small_motorcycle():
    left, right, truth = (each[::2, ::2] for each in stereo_motorcycle())
    return left, right, np.where(np.isfinite(truth), truth / 2, np.nan)


def test_thin_and_small_near_objects_survive_the_coarse_levels():
    pole, chip = np.s_[10:110, 500:504], np.s_[40:52, 700:712]
    left, right, truth = render((120, 1100), [Layer(10.3), Layer(150, pole), Layer(300, chip)])
    result = fw.stereo(left, right)
    assert share_right(result, truth, pole) > 0.85
    assert share_right(result, truth, chip) > 0.85
    assert share_right(result, truth) > 0.99


@pytest.mark.parametrize(("per_row", "per_column"), [(0.3, 0), (0.02, 0), (0, 0.03), (0, 0.25)])
def test_a_slanted_surface_is_no_staircase(per_row, per_column):
    left, right, truth = render((100, 300), [Layer(5, per_row=per_row, per_column=per_column, contrast=0.3)])
    errors = (fw.stereo(left, right).disparity - truth)[4:-4, 50:]
    assert np.quantile(abs(errors), 0.9) < 0.3  # Whole disparities give 0.45.


@pytest.mark.parametrize("per_column", [-0.06, 0.08])
def test_a_slanted_wall_goes_on_beyond_the_other_view(per_column):
    left, right, truth = render((60, 300), [Layer(50, per_column=per_column)])
    assert share_right(fw.stereo(left, right), truth, np.s_[:, :50]) > 0.9


@pytest.mark.parametrize("disparity", [0, 240, -240])
def test_the_range_is_found_for_any_overlap_and_confidence_ends_with_it(disparity):
    card = np.s_[20:60, 260:290] if disparity >= 0 else np.s_[20:60, 10:40]
    left, right, truth = render((80, 300), [Layer(disparity), Layer(disparity + np.copysign(6, disparity), card)])
    result = fw.stereo(left, right)
    matched_columns = np.arange(300) - truth
    assert share_right(result, truth, (matched_columns >= 0) & (matched_columns < 300)) > 0.95
    assert (result.disparities[0] < 0) == (disparity < 0)
    assert (result.confidence[(matched_columns < -150) | (matched_columns > 450)] < 0.2).all()
    assert result.model.energy(result.solution.labels) == result.solution.energy >= result.solution.lower_bound
    whole = result.model.values_of(result.solution.labels)
    assert (abs(whole - truth)[~result.filled] <= 1).mean() > 0.98


def test_a_blank_sky_gives_no_negative_disparity_and_little_confidence():
    left, right, _ = render((200, 300), [Layer(0, contrast=0), Layer(-30, np.s_[120:], per_row=0.3)])
    result = fw.stereo(left, right)
    assert result.disparity.min() >= 0
    assert result.confidence[:60].mean() < 0.2
    assert result.confidence[130:, 40:].mean() > 0.9


def test_one_small_object_on_a_blank_ground_is_a_pair():
    chip = np.s_[100:124, 300:324]
    left, right, truth = render((200, 400), [Layer(0, contrast=0), Layer(40, chip)])
    result = fw.stereo(left, right)
    assert share_right(result, truth, chip) > 0.9
    assert result.disparities[1] < 60
    assert result.confidence[:, :150].mean() < 0.2


def test_a_small_negative_disparity_is_found():
    left, right, truth = render((100, 600), [Layer(-2.5), Layer(9, np.s_[20:70, 200:300])])
    assert share_right(fw.stereo(left, right), truth) > 0.98


@pytest.mark.parametrize("rows", [4, -9.5])
def test_a_vertical_offset_is_measured_and_corrected(rows):
    left, right, truth = small_motorcycle()
    known = np.isfinite(truth)
    result = fw.stereo(left, ndimage.shift(right, (rows, 0, 0), order=1, mode="nearest"))
    assert result.vertical_offset == pytest.approx(rows, abs=0.3)
    assert share_right(result, truth, known) > 0.85
    assert abs(result.confidence[known].mean() - share_right(result, truth, known)) < 0.1


@pytest.mark.parametrize(("degrees", "disparities"), [(1, None), (-6, 32)])
def test_a_roll_is_undone(degrees, disparities):
    left, right, truth = small_motorcycle()
    result = fw.stereo(left, ndimage.rotate(right, degrees, reshape=False, order=1, mode="nearest"), disparities)
    known = np.isfinite(truth)
    assert share_right(result, truth, known) > 0.8
    assert abs(result.confidence[known].mean() - share_right(result, truth, known)) < 0.1


def test_pictures_that_are_no_pair_are_refused_or_have_no_confidence():
    left, right, truth = small_motorcycle()
    for first, second, reason in (
        (left, samples.coffee()[:250, :371], "different things"),
        (left, right[::-1], "not rectified"),
        (left, np.full_like(right, 9), "right is blank"),
        (left * 0, right * 0, "left is blank"),
    ):
        with pytest.raises(ValueError, match=reason):
            fw.stereo(first, second)
        assert fw.stereo(first, second, 32).confidence.mean() < 0.05

    missed = fw.stereo(left, right, (60, 90))
    assert share_right(missed, truth) == 0
    assert missed.confidence.mean() < 0.05


def test_a_very_noisy_pair():
    left, right, truth = small_motorcycle()
    noise = np.random.default_rng(0).normal(0, 20, (2, *left.shape))
    result = fw.stereo(left + noise[0], right + noise[1])
    assert (abs(result.disparity - truth)[np.isfinite(truth)] > 2).mean() < 0.15


def test_one_answer_on_any_number_of_threads():
    left, right, _ = small_motorcycle()
    one, five = (fw.stereo(left, right, threads=threads) for threads in (1, 5))
    assert np.array_equal(one.disparity, five.disparity)
    assert np.array_equal(one.confidence, five.confidence)


def test_memory_does_not_grow_with_the_range():
    left, right, _ = render((256, 1024), [Layer(10), Layer(500, np.s_[50:200, 600:900])])
    fw.stereo(left[:20, :200], right[:20, :200], 16).confidence.sum()  # Compiling takes memory too.
    tracemalloc.start()
    fw.stereo(left, right, (-1000, 1000)).confidence.sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250 * 256 * 1024


@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (2, 2), (17, 33), (3, 1100), (300, 9)])
def test_odd_shapes(shape):
    left = np.random.default_rng(0).random(shape)
    result = fw.stereo(left, np.roll(left, -1, axis=1), disparities=3)
    assert result.confidence.shape == shape
    assert ((result.confidence >= 0) & (result.confidence <= 1)).all()
    assert np.median(result.disparity) == pytest.approx(1, abs=0.1 if shape[1] > 2 else 1)


def test_bad_pairs_are_named():
    left, right, _ = pair()
    for arguments, message in (
        ((left, right[1:]), "same size"),
        ((left, right * np.nan), "right has no data"),
        ((left, right, (5, 2)), "least and the greatest"),
        ((left * 0, right * 0), "match nowhere"),
    ):
        with pytest.raises(ValueError, match=message):
            fw.stereo(*arguments)


def test_a_single_pixel():
    assert fw.stereo([[1.0]], [[1.0]], disparities=4).confidence.shape == (1, 1)


def test_a_repeating_pattern_is_doubted_unless_the_range_holds_one_repeat():
    wall = np.tile(samples.gravel()[:96, :24], (1, 18))
    left, right = wall[:, :400], wall[:, 31:431]
    for disparities, repeats in (((20, 40), 1), ((20, 60), 2), ((0, 90), 4)):
        confidence = fw.stereo(left, right, disparities).confidence[:, 150:350]
        assert np.median(confidence) == pytest.approx(1 / repeats, abs=0.05)
    assert np.median(fw.stereo(left, right).confidence) < 0.3


def test_a_repeating_pattern_casts_no_doubt_on_the_rest():
    left, right, _ = render((160, 400), [Layer(6)])
    board = 200 * (np.indices((80, 200)) // 8).sum(axis=0)[..., None] % 400
    left[80:, 150:350] = right[80:, 120:320] = board
    confidence = fw.stereo(left, right).confidence
    assert confidence[96:, 180:320].mean() < 0.3
    assert confidence[:48, 16:].mean() > 0.95


def test_a_very_dim_pair_keeps_a_useful_confidence():
    rng = np.random.default_rng(0)
    photons = 0.008 * samples.coffee()
    result = fw.stereo(rng.poisson(photons[:, :-14]), rng.poisson(photons[:, 14:]))
    is_right = abs(result.disparity - 14) <= 1
    assert is_right.mean() > 0.45
    assert is_right.mean() - 0.25 < result.confidence.mean() < is_right.mean() + 0.1
