"""The kernels of `stereo` against slow, plain versions."""

import numpy as np
import pytest
from scipy import ndimage, sparse
from stereo_scenes import Layer, render

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo import agreement, cues, filling, medians, pyramid
from fieldwalk.tasks.stereo.exposure import spreading_curves
from fieldwalk.tasks.stereo.features import COST, features_of
from fieldwalk.tasks.stereo.field import Labeller
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, new_map, unpadded
from fieldwalk.tasks.stereo.matching import CANDIDATES, SELECTION, find_candidates
from fieldwalk.tasks.stereo.shortlists import NO_GUIDE, Guide, probe, vote

SHAPE = HEIGHT, WIDTH = 21, 45
ROWS, COLUMNS = np.indices(SHAPE)
RUN = Run("", None, 0, 2, progress=False)


def views():
    rng = np.random.default_rng(0)
    return [
        pyramid.View(colours.astype(np.float32), rng.random(SHAPE) < 0.95)
        for colours in np.array(render(SHAPE, [Layer(3)], noise=0.02)[:2]) + rng.random((2, *SHAPE, 3))
    ]


def features():
    left, right = views()
    curves = spreading_curves(left.colours.reshape(-1, 3))
    return features_of(left, curves, RUN), features_of(right, curves, RUN)


def tone_bytes(view):
    return np.ascontiguousarray(unpadded(view.tones, WIDTH)).view(np.uint8).reshape(*SHAPE, 4).astype(int)


def as_map(values, dtype=np.int16, padding=NO_DISPARITY):
    padded = new_map(values.shape, dtype, padding)
    unpadded(padded, values.shape[1])[:] = values
    return padded


def naive_costs(left, right, disparity):
    columns = (COLUMNS - disparity).clip(-1, WIDTH)
    census, other_census = unpadded(left.census, WIDTH), right.census[ROWS, PAD + columns]
    differences = abs(tone_bytes(left) - tone_bytes(right)[ROWS, columns.clip(0, WIDTH - 1)])
    costs = sum(((census ^ other_census) >> bit) & 1 for bit in range(31))
    costs = costs + COST.per_colour * differences[..., :3].clip(max=COST.colour_cap).sum(axis=-1)
    costs += COST.per_gradient * differences[..., 3].clip(max=COST.gradient_cap)
    return np.where((census < 0) | (other_census < 0), COST.no_data, costs)


def test_features_are_census_colour_and_gradient():
    view = views()[0]
    curves = spreading_curves(view.colours.reshape(-1, 3))
    found = features_of(view, curves, RUN)
    tones = curves.tones(view.colours.reshape(-1, 3)).reshape(*SHAPE, 3)
    assert np.allclose(tones.std(axis=(0, 1)), 40, atol=2)
    grey = tones.mean(axis=-1)
    padded = np.pad(grey, ((2, 2), (1, 1)), "edge")
    census = 0
    for y, x in np.ndindex(5, 3):
        census = 2 * census + (padded[y : y + HEIGHT, x : x + WIDTH] < grey)
    assert np.array_equal(unpadded(found.census, WIDTH), np.where(view.valid, census, -(2**31)))
    colours = grey[..., None] + 1.5 * (tones - grey[..., None])
    expected = np.dstack([colours, 128 + 2 * (padded[2:-2, 2:] - padded[2:-2, :-2])]).clip(0, 255)
    assert abs(tone_bytes(found) - expected).max() < 0.501


def test_each_pixel_keeps_the_disparities_of_least_mean_cost():
    left, right = features()
    colours, valid = tone_bytes(left)[..., :3], unpadded(left.census, WIDTH) >= 0

    def window_mean(costs, axis):
        total, weights = costs.copy(), 1.0
        for step in (-1, 1):
            if axis == 0:
                other = read = (ROWS + step).clip(0, HEIGHT - 1), COLUMNS
                has_data = valid[other]
            else:
                other = ROWS, (COLUMNS + step).clip(0, WIDTH - 1)
                has_data = valid[other] & (other[1] != COLUMNS)
                read = ROWS, np.where(other[1] // 32 == COLUMNS // 32, other[1], COLUMNS)  # Within the tile
            weight = has_data * 0.5 ** (abs(colours - colours[other]).sum(axis=-1) / SELECTION.halving_distance)
            total, weights = total + weight * costs[read], weights + weight
        return total / weights

    own = np.array([naive_costs(left, right, disparity) for disparity in range(-4, 10)])
    means = np.array([window_mean(window_mean(costs, 1), 0) for costs in own])
    found = Labeller(SHAPE, RUN).candidates
    find_candidates(left, right, 1, NO_GUIDE, (-4, 9, 0), WIDTH, RUN, found)
    labels = unpadded(found.disparities, WIDTH) + 4
    assert (np.diff(np.sort(labels, axis=0), axis=0) > 0).all()
    assert abs(np.take_along_axis(means, labels, 0) - np.sort(means, axis=0)[:CANDIDATES]).max() < 0.251
    unary = 4 * np.take_along_axis(means + SELECTION.own_share * (own - means), labels, 0)
    assert abs(unpadded(found.costs, WIDTH) - unary * valid).max() < 0.501


def test_a_probe_finds_the_least_cost_of_its_block():
    from numba import njit

    left, right = features()
    means = np.array([naive_costs(left, right, disparity)[8:16, 40:42].mean() for disparity in range(-3, 39)])
    disparity, cost = njit(lambda *arguments: probe(*arguments))(COST, left, right, 1, 8, 40, (-3, 38, 0, WIDTH))
    assert (disparity, cost) == (means.argmin() - 3, pytest.approx(means.min()))


def test_a_tile_lists_twice_the_coarse_disparities_within_its_budget():
    from numba import njit

    coarse = as_map(np.where(COLUMNS < 18, 5, 30))
    tallies, shortlist = np.zeros((3, 105), np.int32), np.zeros(108, np.int32)
    listed = njit(lambda *arguments: vote(*arguments))
    guide = Guide(coarse, coarse, NO_GUIDE.seen)
    for budget, expected in ((40, [*range(8, 13), *range(58, 63)]), (3, [9, 10, 11])):
        assert shortlist[: listed(guide, 0, 0, 0, 100, budget, tallies, shortlist)].tolist() == expected
        assert not tallies.any()


def test_halving_and_shifting():
    view = views()[0]
    half = pyramid._halved(view, RUN)
    expected = view.colours
    for axis in (0, 1):
        expected = ndimage.correlate1d(expected, np.array([1, 3, 3, 1]) / 8, axis, mode="nearest", origin=-1)
    assert np.allclose(half.colours, expected[::2, ::2])

    def parabola(rows):
        return (rows**2).astype(np.float32)[..., None]

    offset = np.array([1.3, 0.02, -0.05])
    moved = pyramid.shifted(pyramid.View(parabola(ROWS), np.ones(SHAPE, bool)), offset, RUN)
    assert np.allclose(moved.colours[1:-4], parabola(ROWS + 1.3 + 0.02 * COLUMNS - 0.05 * ROWS)[1:-4], atol=1e-3)
    assert moved.valid[:-1].all()
    assert not moved.valid[-1, -1]


def test_agreement_is_by_connected_patches():
    rng = np.random.default_rng(0)
    left, right = features()
    disparity = 3 + rng.choice([0, 1, 4], SHAPE, p=[0.6, 0.1, 0.3])
    other = np.where(rng.random(SHAPE) < 0.85, 3, 7)
    found = agreement.check_agreement(as_map(disparity), as_map(other), left, right, 1, (0, 9), WIDTH)

    columns = COLUMNS - disparity
    mismatch = np.where(columns >= 0, abs(other[ROWS, columns] - disparity), 9).ravel()
    agreed = mismatch <= 1
    sites = np.arange(HEIGHT * WIDTH).reshape(SHAPE)
    first, second = np.hstack([[sites[1:].ravel(), sites[:-1].ravel()], [sites[:, 1:].ravel(), sites[:, :-1].ravel()]])
    joined = agreed[first] & agreed[second] & (abs(disparity.flat[first] - disparity.flat[second]) <= 1)
    links = sparse.coo_array((joined[joined], (first[joined], second[joined])), (sites.size, sites.size))
    patches = sparse.csgraph.connected_components(links, directed=False)[1]
    a, b = tone_bytes(left)[..., 3] - 128, tone_bytes(right)[ROWS, columns, 3] - 128
    evidence = agreed * ((2 * a * b - (a * a + b * b) / 2) / (a * a + b * b + 32)).ravel()
    sizes, totals = np.bincount(patches)[patches], np.bincount(patches, evidence)[patches]
    rules = agreement.PATCHES
    trusted = totals >= rules.trusted_evidence
    stray = ~trusted & (sizes < rules.min_pixels) & (totals < rules.small_evidence + rules.per_small_pixel * sizes)
    expected = np.where(agreed, np.where(stray, agreement.STRAY, mismatch), agreement.UNMATCHED)
    assert len(set(expected)) == 4
    assert np.array_equal(unpadded(found.states, WIDTH).ravel(), expected)
    assert np.array_equal(unpadded(found.trusted, WIDTH).ravel(), trusted)
    assert found.evidence == pytest.approx(np.bincount(disparity.ravel(), evidence * trusted, 10), abs=1e-3)


def test_the_two_medians():
    view = features()[0]
    disparity = np.random.default_rng(0).integers(-20, 200, SHAPE)
    found = as_map(disparity)
    medians.filter_by_medians(found, filling.Side(view, found, as_map(np.zeros(SHAPE), np.uint8, 0)), WIDTH, RUN)
    colours = tone_bytes(view)[..., :3]
    weighted = np.empty(SHAPE)
    for y, x in np.ndindex(SHAPE):
        near = (np.maximum(abs(ROWS - y), abs(COLUMNS - x)) <= 6) & ((ROWS - y) % 2 + (COLUMNS - x) % 2 == 0)
        weights = 0.5 ** (abs(colours - colours[y, x]).sum(axis=-1) / medians.MEDIAN.halving_distance)
        weights[y, x] = medians.MEDIAN.matched_weight
        weighted[y, x] = np.quantile(disparity[near], 0.5, weights=weights[near], method="inverted_cdf")
    assert np.array_equal(unpadded(found, WIDTH), ndimage.median_filter(weighted, 3))


def test_an_occlusion_takes_the_disparity_of_its_own_colour():
    """Through a slot that the right view cannot see into, both ends of each row are on the near surface."""
    layers = [
        Layer(4, tint=(0.3, 0, -0.3)),
        Layer(24, np.s_[20:50, 30:70]),
        Layer(24, np.s_[20:50, 80:130]),
    ]
    left, right, truth = render((70, 150), layers, seed=1)
    result = fw.stereo(left, right)
    slot = np.s_[20:50, 71:79]  # Without the columns whose features straddle its sides
    assert result.occluded[slot].mean() > 0.8
    assert (abs(result.disparity - truth)[slot] < 1).mean() > 0.7  # The ends of the rows give 0.


def test_distances_are_those_of_eight_connected_paths():
    anchors = np.random.default_rng(0).random(SHAPE) < 0.01
    distance = np.where(anchors, 0, np.inf).astype(np.float32)
    cues._spread_distances(distance)
    steps = np.sort(abs(np.dstack([ROWS, COLUMNS])[:, :, None] - np.argwhere(anchors)), axis=-1)
    assert np.allclose(distance, (steps @ [2**0.5 - 1, 1]).min(axis=-1), atol=1e-4)
