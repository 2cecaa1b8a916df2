"""No-data in `stereo`, `cutout`, `restore` and `classify`."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from damaged import (
    CLASSES,
    CLEAN,
    COLOURS,
    COLUMNS,
    DISPARITY,
    LEFT,
    NOISY,
    RIGHT,
    SHAPE,
    STROKES,
    TASKS,
    VALID,
    masked_result,
    rms,
    unchanged,
    under_mask,
)

import fieldwalk as fw


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("value", [-9999, np.inf, np.nan])
def test_nothing_depends_on_the_values_under_a_mask(task, value):
    call, answer = TASKS[task]
    expected = masked_result(task)
    found = call(under_mask(value), mask=VALID)
    assert np.array_equal(getattr(found, answer)[VALID], getattr(expected, answer)[VALID])
    assert np.array_equal(found.confidence, expected.confidence)
    assert found.summary() == expected.summary()


@pytest.mark.parametrize("task", TASKS)
def test_masked_arrays_and_nan_are_no_data_too(task):
    call, answer = TASKS[task]
    changes = [lambda image: np.ma.masked_less(under_mask(-9999)(image), -999)]
    if task != "restore":  # It fills NaN in.
        changes.append(under_mask(np.nan))
    for change in changes:
        found = call(change)
        assert np.array_equal(found.valid, VALID)
        assert np.array_equal(getattr(found, answer)[VALID], getattr(masked_result(task), answer)[VALID])


@pytest.mark.parametrize("task", TASKS)
def test_no_data_is_no_data_in_every_output(task):
    result = masked_result(task)
    answer = getattr(result, TASKS[task][1])
    expected = {"stereo": np.nan, "restore": NOISY[~VALID]}.get(task, -1)
    np.testing.assert_array_equal(answer[~VALID], expected)
    assert np.isfinite(answer[VALID]).all()
    assert np.array_equal(result.valid, VALID)
    assert (result.confidence[~VALID] == 0).all()
    assert result.confidence[VALID].mean() > 0.5
    assert result.stopped == "converged"
    plt.switch_backend("agg")
    assert len(result.plot().axes[0].images) == 1
    plt.close("all")


@pytest.mark.parametrize("task", TASKS)
def test_bad_masks_are_named(task):
    with pytest.raises(ValueError, match=r"mask must have the shape .* \(80, 120\), not \(120, 80\)"):
        TASKS[task][0](unchanged, mask=VALID.T)
    with pytest.raises(ValueError, match="has no data"):
        TASKS[task][0](unchanged, mask=np.zeros(SHAPE, bool))


def test_beside_a_mask_the_answers_are_as_good_as_on_the_cropped_picture():
    valid = COLUMNS >= 25
    crop = np.s_[:, 25:]
    rim = np.s_[:, :6]
    assert np.array_equal(
        fw.cutout(COLOURS, STROKES, mask=valid).labels[crop], fw.cutout(COLOURS[crop], STROKES[crop]).labels
    )

    masked = fw.stereo(LEFT, RIGHT, mask=valid).disparity[crop]
    cropped = fw.stereo(LEFT[crop], RIGHT[crop]).disparity
    assert (abs(masked - cropped)[rim] > 0.5).mean() < 0.01

    masked = fw.restore(NOISY, mask=valid).image[crop]
    cropped = fw.restore(NOISY[crop]).image
    assert rms((masked - CLEAN[crop])[rim]) < 1.05 * rms((cropped - CLEAN[crop])[rim])


def test_each_view_has_its_own_mask():
    right_valid = COLUMNS < 70
    result = fw.stereo(LEFT, np.where(right_valid[..., None], RIGHT, 9), 16, mask=(None, right_valid))
    assert result.valid.all()
    assert (abs(result.disparity - DISPARITY)[:, :70] > 1).mean() < 0.03
    assert result.confidence[:, :40].mean() > 0.9
    assert result.confidence[:, 95:].mean() < 0.1


def test_scattered_no_data_leaves_the_rest_right():
    valid = np.random.default_rng(0).random(SHAPE) > 0.2
    assert (abs(fw.stereo(LEFT, RIGHT, mask=valid).disparity - DISPARITY)[valid] > 1).mean() < 0.04
    assert (fw.cutout(COLOURS, STROKES, mask=valid).labels == CLASSES + 1)[valid].mean() > 0.95


def test_minus_one_in_scribbles_is_no_data_and_unsigned_codes_can_hold_it():
    expected = masked_result("strokes").labels
    assert np.array_equal(fw.cutout(COLOURS, np.where(VALID, STROKES, -1)).labels, expected)
    assert np.array_equal(fw.cutout(COLOURS, STROKES.astype(np.uint8), mask=VALID).labels, expected)
    with pytest.raises(ValueError, match="mark no pixel"):
        fw.cutout(COLOURS, STROKES, mask=STROKES == 0)
    with pytest.raises(ValueError, match="some of the pixels that have data"):
        fw.cutout(COLOURS, box=(0, 0, 9, 9), mask=VALID)


def test_restore_fills_missing_pixels_and_leaves_no_data():
    image = np.ma.masked_array(np.full((9, 9), 100, np.int16))
    image[2, 2] = image[6, 6] = -9999
    image[2, 2] = image[6, 6] = np.ma.masked
    result = fw.restore(image, missing=np.indices((9, 9))[0] == 2)
    assert result.image.dtype == np.int16
    assert (result.image[2, 2], result.image.data[6, 6]) == (100, -9999)
    assert np.argwhere(result.image.mask).tolist() == [[6, 6]]


@pytest.mark.parametrize("bands", [2, 4, 6])
def test_stereo_uses_every_band(bands):
    def with_bands(view):  # Only the last two show the scene, and they cancel in a plain mean.
        return np.dstack([np.zeros((*SHAPE, bands - 2)), 900 * view[..., 0], -900 * view[..., 0]])

    result = fw.stereo(with_bands(LEFT), with_bands(RIGHT), channel_axis=-1)
    assert (abs(result.disparity - DISPARITY) > 1).mean() < 0.03


def test_cutout_tells_slices_from_bands():
    stack = np.moveaxis(COLOURS, -1, 0)
    assert np.array_equal(fw.cutout(stack, STROKES, channel_axis=0).labels, fw.cutout(COLOURS, STROKES).labels)
    assert fw.cutout(stack, np.stack([STROKES] * 3)).labels.shape == stack.shape
    for marks in ({"scribbles": STROKES}, {"box": (10, 1, 50, 70)}):
        with pytest.raises(ValueError, match="pass channel_axis"):
            fw.cutout(stack, **marks)


@pytest.mark.parametrize("kept", [np.s_[40], np.s_[::7, ::7], np.s_[40:44, 50:54]])
def test_stereo_names_too_little_data(kept):
    mask = np.zeros(LEFT.shape[:2], bool)
    mask[kept] = True
    with pytest.raises(ValueError, match="left has too little data"):
        fw.stereo(LEFT, RIGHT, mask=mask)
