"""Stray values and other units in `stereo`, `cutout`, `restore` and `classify`."""

import numpy as np
import pytest
from damaged import CLASSES, CLEAN, COLUMNS, DISPARITY, NOISY, ROWS, SHAPE, TASKS, rms, unchanged
from scipy import ndimage

import fieldwalk as fw


def with_strays(place, value):
    def change(image):
        image = image.copy()
        image[place] = value
        return image

    return change


STRAYS = [(np.s_[5, 5], 65535), (np.s_[7::30, 9::40], -3e38), (np.s_[:, 44], -9999), (np.s_[3:6, 3:6], -9999)]


@pytest.mark.parametrize(("place", "value"), STRAYS)
def test_stray_values_leave_the_rest_of_the_answer(place, value):
    change = with_strays(place, value)
    rest = np.ones(SHAPE, bool)
    rest[place] = False
    assert (abs(TASKS["stereo"][0](change).disparity - DISPARITY)[rest] > 1).mean() < 0.025
    assert (TASKS["strokes"][0](change).labels == CLASSES + 1)[rest].mean() > 0.97
    assert (TASKS["classify"][0](change).labels == TASKS["classify"][0](unchanged).labels)[rest].mean() > 0.99

    restored = TASKS["restore"][0](change)
    assert rms((restored.image - CLEAN)[rest]) < 0.04
    assert restored.noise == pytest.approx(0.08, rel=0.1)
    assert (restored.image[place] == value).all()
    assert (restored.confidence[place] == 0).all()

    def border_cost(image):
        return fw.Grid(np.zeros((*SHAPE, 2)), fw.Potts(1), weights=fw.contrast(image)).energy(COLUMNS > 60)

    assert border_cost(change(CLEAN)) == pytest.approx(border_cost(CLEAN), rel=0.02)


def test_a_small_flat_object_far_brighter_than_the_rest_is_no_stray():
    image = np.where(COLUMNS > 60, 10, 0)
    image[30:38, 80:88] = 250
    assert np.array_equal(fw.cutout(image, box=(75, 25, 95, 45)).labels, image == 250)


def test_restore_denoises_the_sky_between_stars():
    stars = np.zeros(SHAPE)
    stars[[20, 60], [30, 90]] = [1e5, 3e3]
    clean = 500 + ndimage.gaussian_filter(stars, 1)
    errors = fw.restore(clean + np.random.default_rng(0).normal(0, 3, SHAPE)).image - clean
    assert rms(errors) < 1.5
    assert abs(errors).max() < 12


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [
        (1e-200, 0, np.float64),
        (1e200, -1e200, np.float64),
        (2**-30, 273.15, np.float64),
        (2**-100, 0, np.float32),
        (2**100, 0, np.float32),
        (2**-10, 273.25, np.float32),
        (40, -20_000, np.int16),
        (1, 2e9, np.int32),
    ],
)
def test_restore_commutes_with_a_change_of_units(scale, offset, dtype):
    image = np.rint(1000 * NOISY[..., 0])  # Whole numbers, which each of these units can hold
    missing = np.hypot(ROWS - 40, COLUMNS - 60) < 5
    expected = fw.restore(image, missing=missing)
    found = fw.restore((image * scale + offset).astype(dtype), missing=missing)
    assert found.image.dtype == dtype
    rounding = 0.501 / scale if found.image.dtype.kind == "i" else 0.02
    assert abs((found.image.astype(float) - offset) / scale - expected.image).max() < rounding
    assert found.noise / scale == pytest.approx(expected.noise)
    assert found.tolerance / scale == pytest.approx(expected.tolerance)
    assert np.allclose(found.confidence, expected.confidence, atol=1e-4)


@pytest.mark.parametrize("task", ["stereo", "strokes"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e25, 0), (1e-6, 273.15)])
def test_stereo_and_cutout_work_in_any_units(task, scale, offset):
    call, answer = TASKS[task]
    truth = DISPARITY if task == "stereo" else CLASSES + 1
    assert (abs(getattr(call(lambda image: image * scale + offset), answer) - truth) < 0.9).mean() > 0.97
