"""`stereo`, `cutout`, `restore` and `contrast` under no-data, stray values, odd units and time limits."""

import warnings
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import ndimage, special
from skimage import data
from test_stereo import pair
from test_tasks import scene

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.tasks import deadline
from fieldwalk.tasks.restore.clipping import Clipping
from fieldwalk.tasks.restore.wiener import wiener_filter

SHAPE = (80, 120)
ROWS, COLUMNS = np.indices(SHAPE)
VALID = (ROWS + COLUMNS > 30) & (np.hypot(ROWS - 66, COLUMNS - 100) > 7)
CLEAN = data.chelsea()[60:220:2, 100:340:2] / 255
NOISY = CLEAN + np.random.default_rng(0).normal(0, 0.08, CLEAN.shape)
CLASSES, COLOURS = scene(SHAPE, noise=0.3)
STROKES = np.where((ROWS % 12 == 5) & (COLUMNS % 30 < 20), CLASSES + 1, 0)
LEFT, RIGHT, DISPARITY = pair()

# Each task as a call on pictures that `change` has altered, and the name of its answer
TASKS = {
    "stereo": (lambda change, **options: fw.stereo(change(LEFT), change(RIGHT), **options), "disparity"),
    "strokes": (lambda change, **options: fw.cutout(change(COLOURS), STROKES, **options), "labels"),
    "box": (lambda change, **options: fw.cutout(change(COLOURS), box=(10, 10, 110, 70), **options), "labels"),
    "restore": (lambda change, **options: fw.restore(change(NOISY), **options), "image"),
}


def unchanged(image):
    return image


def under_mask(value):
    return lambda image: np.where(VALID[..., None], image, value)


@cache
def masked_result(task):
    return TASKS[task][0](unchanged, mask=VALID)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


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


def test_the_wiener_filter_and_its_leverage_follow_their_formulas():
    rng = np.random.default_rng(0)
    known = rng.random((7, 9)) < 0.8
    plane = (rng.random(known.shape) * known).astype(np.float32)
    sigma = 0.27

    def naive(values, y, x):
        window = np.s_[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3]
        near = values[window][known[window]].astype(float)
        return near.mean() + known[y, x] * max(1 - sigma**2 / near.var(), 0) * (values[y, x] - near.mean())

    (estimates,), (leverages,) = wiener_filter(plane[None], known, np.array([sigma]), WorkerPool(1))
    for y, x in np.ndindex(known.shape):
        assert estimates[y, x] == pytest.approx(naive(plane, y, x), abs=1e-6)
        nudged = plane.astype(float)
        nudged[y, x] += 1e-7
        if known[y, x]:
            assert leverages[y, x] == pytest.approx((naive(nudged, y, x) - naive(plane, y, x)) / 1e-7, abs=1e-4)


@pytest.mark.parametrize("damage", ["noise", "scattered", "hole", "nearly all"])
def test_restore_is_about_as_sure_as_it_is_right(damage):
    clean = data.camera()[::3, ::3] / 255
    rng = np.random.default_rng(0)
    missing = np.zeros(clean.shape, bool)
    if damage == "scattered":
        missing = rng.random(clean.shape) < 0.5
    elif damage == "hole":
        missing[40:87, 53:100] = True
    elif damage == "nearly all":
        clean = data.gravel()[:171, :171] / 255
        missing[20:] = True
    result = fw.restore(clean + rng.normal(0, 0.1 * (damage == "noise"), clean.shape), missing=missing)
    scored = missing if missing.any() else ~missing
    right = abs(result.image - clean) <= result.tolerance
    assert result.confidence[scored].mean() == pytest.approx(
        right[scored].mean(), abs=0.15 if damage == "hole" else 0.05
    )


@pytest.fixture
def small_first_copy(monkeypatch):
    """Makes these small pictures too large to be solved whatever the clock says."""
    monkeypatch.setattr(deadline, "_FIRST_WORK", 4e6)


@pytest.mark.usefixtures("small_first_copy")
@pytest.mark.parametrize("task", TASKS)
def test_a_limit_that_is_not_reached_changes_nothing(task):
    call, answer = TASKS[task]
    with warnings.catch_warnings(action="error"):
        found = call(unchanged, mask=VALID, time_limit=1e4)
    assert found.stopped == "converged"
    np.testing.assert_array_equal(getattr(found, answer), getattr(masked_result(task), answer))
    assert np.array_equal(found.confidence, masked_result(task).confidence)


@pytest.mark.usefixtures("small_first_copy")
@pytest.mark.parametrize("task", TASKS)
def test_with_no_time_the_whole_picture_gets_a_rough_answer_and_a_warning(task):
    with pytest.warns(fw.TimeLimitWarning):
        result = TASKS[task][0](unchanged, mask=VALID, time_limit=0)
    assert result.stopped == result.summary()["stopped"] == "time_limit"
    assert (result.confidence[~VALID] == 0).all()
    if task == "restore":
        right = abs(result.image - CLEAN).mean(axis=-1) < 0.06
    else:
        assert result.solution.stopped == "time_limit"
        assert max(result.block_shape) > 1
        if task == "stereo":
            right = abs(result.disparity - DISPARITY) < result.block_shape[1]
        else:
            right = result.labels == masked_result(task).labels
            assert right[result.marked].all()
    for half in (ROWS < 40, ROWS >= 40):
        assert right[half & VALID].mean() > 0.85


@pytest.mark.parametrize(("limit", "slowdown", "expected"), [(0, 1, 15), (5, 1, 4), (200, 1, 1), (200, 50, 15)])
def test_the_finest_copy_that_fits_is_solved(monkeypatch, limit, slowdown, expected):
    """On a clock that counts work. With a `slowdown`, every copy after the first takes longer than was predicted."""
    clock = [0.0]
    monkeypatch.setattr(Run, "spent", property(lambda _: clock[0]))

    def work(factor):
        return 1e11 / factor**3

    def solve(factor, run):
        for _ in range(100):
            clock[0] += work(factor) * (slowdown if factor < 15 else 1) / 1e11
            deadline.check_time(run)
        return f"answer {factor}"

    run = Run("test", limit, 0, 1, progress=False)
    assert deadline.finest_in_time(solve, work, run) == (expected, f"answer {expected}")
    assert run.overdue() == (expected > 1)
    assert clock[0] < 1.3 * limit + 0.03


@pytest.mark.parametrize("flip", [False, True])
def test_restore_allows_for_noise_that_was_clipped(flip):
    clean = np.select([COLUMNS < 70, COLUMNS < 100], [ROWS / 800, 0.5], 0.8)
    clean = 1 - clean if flip else clean
    result = fw.restore((clean + np.random.default_rng(0).normal(0, 0.15, SHAPE)).clip(0, 1))
    errors = result.image - clean
    assert result.noise == pytest.approx(0.15, rel=0.07)
    assert abs(errors[:, :65].mean()) < 0.01  # The observations' own mean is 0.04 off.
    # On a scene this flat, the confidence errs on the low side.
    assert -0.15 < result.confidence.mean() - (abs(errors) <= result.tolerance).mean() < 0.05


def test_restore_keeps_the_mean_of_counts():
    counts = np.random.default_rng(0).poisson(0.7, SHAPE).astype(float)
    assert fw.restore(counts).image.mean() == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize(("ends", "sigma"), [((0,), 0.1), ((1,), 1e-4), ((0, 1), 0.3)])
def test_undoing_clipping_inverts_the_mean_of_clipped_noise(ends, sigma):
    offsets = np.array([0, 0.3, 1, 1.5]) * sigma
    true_values = np.concatenate([offsets, 1 - offsets])
    noise = sigma * special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    observed = (true_values[:, None] + noise).clip(0 if 0 in ends else None, 1 if 1 in ends else None)
    clipping = Clipping(ends, sigma)
    means = observed.mean(axis=1)
    clipping.undo(means)
    assert abs(means - true_values).max() < 0.002 * sigma
    if len(ends) == 1:
        assert np.allclose(clipping.effects(true_values)[0], observed.var(axis=1) / sigma**2, atol=0.002)


DRAWS = np.random.default_rng(1).random(SHAPE)
FINE_MASKS = {
    "checkerboard": (ROWS + COLUMNS) % 2 == 0,
    "alternate rows": ROWS % 2 == 0,
    "two rows of three": ROWS % 3 > 0,
    "lattice": (ROWS % 2 == 0) & (COLUMNS % 2 == 0),
    "70%": DRAWS < 0.7,
    "30%": DRAWS < 0.3,
    "10%": DRAWS < 0.1,
}


@pytest.mark.parametrize("keyword", ["mask", "missing"])
@pytest.mark.parametrize("name", FINE_MASKS)
def test_noise_is_measured_and_removed_under_a_fine_mask(name, keyword):
    kept = FINE_MASKS[name]
    result = fw.restore(NOISY, **{keyword: kept if keyword == "mask" else ~kept})
    errors = np.sqrt(np.square(result.image - CLEAN).mean(axis=-1))[kept]
    assert result.noise == pytest.approx(0.08, rel=0.12)
    assert errors.mean() < (0.06 if name == "10%" else 0.045)  # The input's is 0.074.
    assert result.confidence[kept].mean() == pytest.approx((errors <= result.tolerance).mean(), abs=0.15)
    np.testing.assert_array_equal(result.valid, kept | (keyword == "missing"))


def test_texture_is_not_taken_for_noise_under_a_fine_mask():
    grass = data.grass()[:80, :120] / 255
    kept = FINE_MASKS["30%"]
    assert abs(fw.restore(grass, missing=~kept).image - grass)[kept].mean() < 0.01


def test_clipped_noise_is_measured_under_a_fine_mask():
    noisy = (0.05 + 0.9 * (COLUMNS > 60) + np.random.default_rng(0).normal(0, 0.15, SHAPE)).clip(0, 1)
    assert fw.restore(noisy, mask=FINE_MASKS["30%"]).noise == pytest.approx(0.15, rel=0.15)


def test_restore_is_not_sure_of_pixels_that_are_too_few_to_show_their_noise():
    kept = DRAWS < 0.001
    assert fw.restore(NOISY, mask=kept).confidence.max() == 0.5
    assert fw.restore(NOISY[:2, :2]).confidence.max() == 0.5
    assert fw.restore(NOISY, mask=kept, noise=0).confidence[kept].min() == 1


@pytest.mark.parametrize("kept", [np.s_[40], np.s_[::7, ::7], np.s_[40:44, 50:54]])
def test_stereo_names_too_little_data(kept):
    mask = np.zeros(LEFT.shape[:2], bool)
    mask[kept] = True
    with pytest.raises(ValueError, match="left has too little data"):
        fw.stereo(LEFT, RIGHT, mask=mask)
