"""`restore`'s estimates of the noise, and its confidence."""

import numpy as np
import pytest
from damaged import CLEAN, COLUMNS, NOISY, ROWS, SHAPE
from scipy import special
from skimage import data

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.tasks.restore.clipping import Clipping
from fieldwalk.tasks.restore.wiener import wiener_filter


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
