"""Ranges, noise levels and no-data, as all the tasks find them."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from fieldwalk.imaging.ranges import noise_level, robust_range
from fieldwalk.tasks.images import as_channels, filled, full_scale, valid_pixels


def noise(shape=(120, 150)):
    return np.random.default_rng(0).normal(100, 2, shape)


def stars():
    sky = np.zeros((120, 150))
    sky[[20, 70, 100], [30, 90, 40]] = [3e4, 5e3, 400]
    return noise() + ndimage.gaussian_filter(sky, 0.7)


def square():
    picture = noise()
    picture[50:53, 50:53] = 4000
    return picture


def thin_stroke():
    picture = noise()
    picture[np.arange(20, 90), np.arange(30, 100)] = 0
    return picture


def speckle():
    return np.random.default_rng(0).exponential(size=(200, 200))


def one_dot():
    return np.pad([[1.0]], 20)


PHOTOGRAPHS = [data.camera, data.coins, data.chelsea, data.moon, data.text, data.hubble_deep_field, data.horse]


@pytest.mark.parametrize("make", [*PHOTOGRAPHS, noise, stars, square, thin_stroke, speckle, one_dot])
def test_a_picture_with_no_stray_value_has_its_plain_range(make):
    picture = make()
    assert robust_range(picture) == (picture.min(), picture.max())


@pytest.mark.parametrize("make", [data.coins, data.chelsea, noise, stars])
@pytest.mark.parametrize("value", [-9999, 65535, np.finfo(np.float32).min, np.inf, np.nan])
@pytest.mark.parametrize("place", [np.s_[5, 5], np.s_[0, 0], np.s_[7::40, 9::50], np.s_[:, 8], np.s_[11]])
def test_stray_values_leave_the_range(make, value, place):
    picture = make().astype(np.float32)
    picture[place] = np.nan
    expected = (np.nanmin(picture), np.nanmax(picture))
    picture[place] = value
    assert robust_range(picture) == pytest.approx(expected)


def test_a_clump_of_filler_leaves_the_range_of_a_picture_and_of_a_volume():
    picture = data.coins().astype(np.int16)
    expected = (picture.min(), picture.max())
    picture[5:9, 5:9] = -9999
    assert robust_range(picture) == expected
    assert robust_range(np.stack([picture] * 3), ndim=3) == expected


def test_the_range_is_that_of_the_valid_pixels():
    picture = data.chelsea().astype(float)
    valid = np.indices(picture.shape[:2])[1] > 200
    picture[~valid] = 300
    assert robust_range(picture, valid) == (picture[valid].min(), picture[valid].max())


def test_stray_values_leave_the_noise_level():
    picture = noise()
    picture[7::40, 9::50] = picture[:, 8] = -9999
    assert noise_level(picture, np.ones(picture.shape, bool)) == pytest.approx(2, rel=0.05)


def test_a_mask_nan_and_a_masked_array_all_mean_no_data():
    image = np.ma.masked_array(np.ones((3, 2, 4)))
    image[0, 0, 0] = np.nan
    image[1, 0, 1] = np.ma.masked
    mask = [[1, 1, 0, 1], [1, 1, 1, 1]]
    assert valid_pixels(image, mask, "image", channel_axis=0).tolist() == [[False, False, False, True], [True] * 4]
    with pytest.raises(ValueError, match=r"mask must have the shape of left without channels, \(3, 2\)"):
        valid_pixels(image, mask, "left")
    with pytest.raises(ValueError, match="image has no data"):
        valid_pixels(image, np.zeros((3, 2)), "image")


def test_no_data_takes_the_nearest_value_and_leaves_the_scale():
    image = np.ma.masked_greater(np.array([[51, 10**6, 10**6, 255]], np.int32), 255)
    valid = valid_pixels(image, None, "image")
    assert filled(image.data, valid).tolist() == [[51, 51, 255, 255]]
    assert full_scale(image.data, valid) == 255
    assert np.allclose(as_channels(image, "image", valid=valid).ravel(), [0.2, 0.2, 1, 1])
