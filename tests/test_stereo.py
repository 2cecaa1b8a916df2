"""`stereo` on synthetic pairs and on Middlebury's, and its matching cost against the formula."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.data import stereo_motorcycle

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.tasks.stereo.matching import matching_costs, matching_features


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


def naive_cost(left, right, y, left_x, right_x):
    """The cost of one match, before rounding, for images shaped (3, rows, columns)."""

    def grey_window(image, x):
        return np.pad(image.mean(axis=0), 2, "edge")[y : y + 5, x : x + 5]

    def census(window):
        return window < window[2, 2]

    def gradient(window):
        return (window[2, 3] - window[2, 1]) / 2

    left_window = grey_window(left, left_x)
    right_window = grey_window(right, right_x)
    census_cost = (census(left_window) != census(right_window)).sum()
    gradient_cost = 10 * min(abs(gradient(left_window) - gradient(right_window)) / 0.08, 1)
    colour_cost = 10 * min(abs(left[:, y, left_x] - right[:, y, right_x]).mean() / 0.25, 1)
    return census_cost + gradient_cost + colour_cost


def test_matching_costs_are_census_plus_gradient_plus_colour():
    height, width = 7, 12
    left, right = np.random.default_rng(1).normal(0, 0.1, (2, 3, height, width)).astype(np.float32)
    disparities = range(-2, 4)
    valid = np.random.default_rng(2).random((height, width)) < 0.9
    costs = matching_costs(matching_features(left, valid), matching_features(right, valid), disparities, WorkerPool(1))
    assert costs.shape == (height, width, len(disparities))
    for y, x, label in np.ndindex(costs.shape):
        right_x = x - disparities[label]
        if 0 <= right_x < width and valid[y, right_x]:
            assert abs(costs[y, x, label] - naive_cost(left, right, y, x, right_x)) < 0.501
        else:
            assert costs[y, x, label] == 15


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
    assert wrong.mean() < 0.05
    assert wrong[surest].mean() < wrong.mean() / 2
    assert abs(confidence.mean() - (errors <= 1).mean()) < 0.03


@pytest.mark.parametrize(("name", "levels_per_pixel"), [("tsukuba", 16), ("venus", 8)])
def test_middlebury(data, name, levels_per_pixel):
    def read(part):
        return np.array(Image.open(data / "middlebury" / f"{name}-{part}.png").convert("RGB"))

    truth = read("truedispL")[..., 0] / levels_per_pixel
    errors = abs(fw.stereo(read("imL"), read("imR")).disparity - truth)
    assert (errors[truth > 0] > 2).mean() < 0.025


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
