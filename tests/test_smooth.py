"""What `smooth` does to each kind of error, on scenes whose truth is known."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import ndimage, special
from skimage import data as samples
from skimage import draw, measure, transform
from test_tasks import scene

import fieldwalk as fw
from fieldwalk.compute.run import Run, TimeLimitWarning
from fieldwalk.tasks.smooth import in_memory, survey


def mean_iou(labels, truth):
    scored = truth >= 0
    found = labels[scored]
    true = truth[scored]
    return np.mean([((found == k) & (true == k)).sum() / ((found == k) | (true == k)).sum() for k in np.unique(true)])


def calibration_error(result, truth, scored=...):
    confidence = result.confidence[scored].ravel()
    excess = confidence - (result.labels == truth)[scored].ravel()
    return abs(np.bincount((10 * confidence).astype(int).clip(0, 9), excess)).sum() / len(excess)


def noisy(truth, level, correlation=0, seed=0):
    noise = np.random.default_rng(seed).normal(size=(*truth.shape, truth.max() + 1))
    noise = ndimage.gaussian_filter(noise, correlation, axes=range(truth.ndim))
    return 3 * (np.eye(truth.max() + 1)[truth] + level * noise / noise.std())


def detailed():
    """Blobs, with a curve one pixel wide, a straight line and a small square, each of a class of its own."""
    truth = scene((140, 150))[0]
    truth[draw.bezier_curve(5, 5, 130, 30, 60, 140, 2)] = 3
    truth[100:102] = 4
    truth[10:16, 100:106] = 5
    return truth


@pytest.mark.parametrize("shape", [(90, 100), (24, 30, 32)])
def test_the_default_gains_most_of_what_the_best_weight_does(shape):
    truth, logits = scene(shape)
    result = fw.smooth(logits=logits)
    raw = (logits.argmax(-1) == truth).mean()
    best = max((fw.smooth(logits=logits, weight=weight).labels == truth).mean() for weight in (0.5, 1, 2, 4))
    right = result.labels == truth
    assert right.mean() - raw > 0.85 * (best - raw) > 0.2
    assert result.confidence[right].mean() > result.confidence[~right].mean() + 0.05
    assert (fw.smooth(logits=logits, weight=result.weight).labels == truth).mean() - raw > 0.5 * (best - raw)


@pytest.mark.parametrize("margin", [1e-4, 0.3, 50, None])
@pytest.mark.parametrize("truth", [detailed(), samples.horse().astype(int), scene((20, 30, 32))[0]], ids=range(3))
def test_a_clean_map_comes_back_unchanged(truth, margin):
    guide = np.random.default_rng(0).random(truth.shape)
    given = {"labels": truth} if margin is None else {"logits": margin * np.eye(truth.max() + 1)[truth]}
    assert np.array_equal(fw.smooth(**given, guide=guide).labels, truth)


def test_scores_that_are_right_are_left_alone_however_their_margins_vary():
    truth = detailed()
    uneven = np.eye(6)[truth] * np.random.default_rng(0).uniform(0.5, 4, (*truth.shape, 1))
    soft = ndimage.gaussian_filter(np.eye(6)[truth], (1, 1, 0))
    for logits in (uneven, noisy(truth, 0.1), 8 * soft):
        assert np.array_equal(fw.smooth(logits=logits).labels, logits.argmax(-1))


def test_small_margins_with_a_little_noise_are_cleaned():
    truth = samples.horse().astype(int)
    probability = 0.4 + 0.2 * truth + np.random.default_rng(0).normal(0, 0.04, truth.shape)
    assert (fw.smooth(probability).labels != truth).mean() < ((probability > 0.5) != truth).mean() / 10


@pytest.mark.parametrize(("level", "correlation"), [(0.3, 0), (0.45, 0), (0.4, 1)])
def test_rare_classes_and_thin_lines_survive_noise(level, correlation):
    truth = detailed()
    logits = noisy(truth, level, correlation)
    labels = fw.smooth(logits=logits).labels
    best_blur = max(
        mean_iou(ndimage.gaussian_filter(special.softmax(logits, -1), (sigma, sigma, 0)).argmax(-1), truth)
        for sigma in (0, 0.5, 0.7, 1, 1.5, 2)
    )
    assert all((labels[truth == rare] == rare).mean() > 0.7 for rare in (3, 4, 5))
    assert mean_iou(labels, truth) > best_blur


@pytest.mark.parametrize("hard", [False, True])
def test_tight_curves_in_a_nearly_perfect_map_are_not_harmed(hard):
    truth = np.zeros((160, 160), int)
    for row, column in np.ndindex(5, 5):
        truth[draw.circle_perimeter(20 + 30 * row, 20 + 30 * column, 10)] = 1
    logit = 6 * truth - 3 + np.random.default_rng(0).normal(size=truth.shape)
    raw = (logit > 0).astype(int)
    labels = (fw.smooth(labels=raw) if hard else fw.smooth(logits=logit)).labels
    assert mean_iou(labels, truth) >= mean_iou(raw, truth)


@pytest.mark.parametrize("repeats", [2, 3])
def test_speckle_is_found_in_a_map_whose_pixels_were_repeated(repeats):
    square = np.ones((repeats, repeats), int)
    truth = detailed()
    raw = noisy(truth, 0.4).argmax(-1)
    at_own_size = mean_iou(fw.smooth(labels=raw).labels, truth)
    enlarged = mean_iou(fw.smooth(labels=np.kron(raw, square)).labels, np.kron(truth, square))
    assert enlarged - mean_iou(raw, truth) > 0.5 * (at_own_size - mean_iou(raw, truth)) > 0.1
    mosaic = np.kron(np.random.default_rng(0).integers(4, size=(40, 40)), square)
    assert np.array_equal(fw.smooth(labels=mosaic).labels, mosaic)


@pytest.mark.parametrize("level", [0.05, 0.12])
def test_a_continuum_that_was_cut_into_classes_is_not_flattened(level):
    picture = samples.coffee() / 255
    centres = np.array([[0.9, 0.8, 0.7], [0.65, 0.2, 0.08], [0.7, 0.42, 0.22], [0.15, 0.05, 0.03]])
    observed = picture + np.random.default_rng(0).normal(0, level, picture.shape)
    exact, logits = (-np.square(colours[..., None, :] - centres).sum(-1) for colours in (picture, observed))
    truth = exact.argmax(-1)
    assert mean_iou(fw.smooth(logits=logits, guide=picture).labels, truth) > mean_iou(logits.argmax(-1), truth)


def test_a_thin_tube_in_a_volume_survives():
    truth = scene((40, 36, 36))[0]
    truth[np.arange(40), 8 + np.arange(40) // 2, 18] = 3
    labels = fw.smooth(logits=noisy(truth, 0.35)).labels
    assert (labels[truth == 3] == 3).mean() > 0.7
    assert (labels == truth).mean() > 0.98


def specks_and_a_diagonal():
    truth = np.where(np.indices((150, 150))[1] < 75, 10, 20)
    line = np.eye(150, dtype=bool)
    truth[line] = 90
    return truth, np.where((np.random.default_rng(0).random(truth.shape) < 0.02) & ~line, 30 - truth, truth)


@pytest.mark.parametrize("options", [{}, {"weight": 0, "min_size": 4}])
def test_specks_go_and_a_diagonal_line_stays(options):
    truth, given = specks_and_a_diagonal()
    labels = fw.smooth(labels=given, **options).labels
    assert (labels.diagonal() == 90).all()
    assert (labels != truth).sum() < (given != truth).sum() / 10


def test_min_size_connectivity_and_keep():
    _, given = specks_and_a_diagonal()
    for connectivity in (1, 4):
        labels = fw.smooth(labels=given, weight=0, min_size=4, connectivity=connectivity).labels
        assert not (labels == 90).any()
        assert np.bincount(measure.label(labels, connectivity=1).ravel())[1:].min() >= 4
    for options in ({"weight": 0, "min_size": 4, "connectivity": 4}, {"weight": 3}, {"min_size": 20}):
        labels = fw.smooth(labels=given, keep=[90, 20], **options).labels
        assert np.array_equal(labels == 20, given == 20)
        assert np.array_equal(labels == 90, given == 90)
    logits = noisy(detailed(), 0.6)
    result = fw.smooth(logits=logits, keep=5, min_size=30)
    assert np.array_equal(result.labels == 5, logits.argmax(-1) == 5)
    assert (result.labels == detailed())[result.labels != 5].mean() > 0.93


def coarse_network(stride=20):
    """A picture of flat colours, and logits that were computed at a stride."""
    truth = ndimage.gaussian_filter(np.random.default_rng(3).normal(size=(3, 200, 240)), (0, 16, 16)).argmax(0)
    guide = np.array([[200, 60, 50], [60, 160, 90], [70, 80, 190]])[truth] + noisy(truth, 2)
    logits = 6 * transform.downscale_local_mean(np.eye(3)[truth], (stride, stride, 1))
    return truth, guide, logits + np.random.default_rng(0).normal(0, 0.5, logits.shape)


def test_a_guide_places_blurred_borders_and_a_useless_one_does_no_harm():
    truth, guide, logits = coarse_network()
    upsampled = transform.resize(logits, truth.shape, order=1, mode="edge")
    raw = (upsampled.argmax(-1) != truth).mean()
    result = fw.smooth(logits=logits, guide=guide)
    assert (result.labels != truth).mean() < 0.6 * raw
    assert (fw.smooth(logits=upsampled, guide=guide).labels != result.labels).mean() < 1e-3
    for useless in (np.zeros(truth.shape), np.random.default_rng(0).random(guide.shape)):
        assert (fw.smooth(logits=logits, guide=useless).labels != truth).mean() < raw + 0.002


@pytest.mark.parametrize("scale", [0.01, 30])
def test_the_scale_of_the_logits_does_not_change_the_labels(scale):
    _, guide, coarse = coarse_network()
    for given in ({"logits": noisy(detailed(), 0.45)}, {"logits": coarse, "guide": guide}):
        scaled = given | {"logits": scale * given["logits"] + 7}
        assert (fw.smooth(**scaled).labels != fw.smooth(**given).labels).mean() < 2e-4


def test_an_explicit_weight_is_the_cost_of_an_edge():
    logits = scene((30, 40))[1] * 3
    unary = (logits.max(-1, keepdims=True) - logits).clip(0, np.log(1000))
    best = fw.minimize(fw.Grid(unary, fw.Potts(2.5)))
    result = fw.smooth(logits=logits, weight=2.5)
    assert result.weight == 2.5
    assert result.solution.energy == pytest.approx(best.energy, rel=1e-3)
    assert result.model.energy(best.labels) == pytest.approx(best.energy, rel=1e-5)
    default = fw.smooth(logits=logits)
    assert default.solution.energy == default.model.energy(default.labels)


def test_a_guide_spacing_and_an_ordered_cost_are_used():
    truth, logits = scene(noise=1.5)
    guide = np.dstack([truth * 1e4, truth % 2 * 1e-3, np.zeros_like(truth), truth, truth])
    guide[5, 5] = -9e9
    guided, plain = ((fw.smooth(logits=logits, guide=one).labels != truth).mean() for one in (guide, None))
    assert guided < plain / 2
    apart = fw.smooth(logits=logits, weight=2, spacing=(1000, 1)).labels
    assert (apart[0] == fw.smooth(logits=logits[:1], weight=2).labels).mean() > 0.97
    ordered = fw.smooth(logits=logits, pairwise=[[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]]).labels
    assert abs(np.diff(ordered, axis=0)).max() == 1


@pytest.mark.parametrize("spacing", [None, (20, 1, 1)])
def test_unrelated_slices_are_not_blended(spacing):
    truth = np.array([scene((60, 64), seed=seed)[0] for seed in range(8)])
    logits = noisy(truth, 0.6)
    alone = (fw.smooth(logits=logits, batch_axis=0).labels == truth).mean()
    assert (fw.smooth(logits=logits, spacing=spacing).labels == truth).mean() > alone - 0.01


def test_no_data_takes_no_part():
    _, logits = scene()
    mask = np.arange(100) < np.full((90, 1), 70)
    probabilities = special.softmax(logits, -1)
    for weight in (1, "auto"):
        expected = fw.smooth(probabilities[:, :70], weight=weight).labels
        for result in (
            fw.smooth(probabilities, mask=mask, weight=weight),
            fw.smooth(np.where(mask[..., None], probabilities, np.nan), weight=weight),
        ):
            assert (result.labels[~mask] == -1).all()
            assert not result.confidence[~mask].any()
            assert (result.labels[:, :70] != expected).mean() < 0.002
    hard = fw.smooth(labels=np.where(mask, logits.argmax(-1), 255), mask=mask).labels
    assert (hard[~mask] == 255).all()
    assert hard[mask].max() == 2


@pytest.mark.parametrize(("level", "correlation"), [(0.25, 0), (0.9, 0), (0.5, 1)])
def test_probabilities_are_calibrated_and_agree_with_the_labels(level, correlation):
    truth = scene((150, 160))[0]
    result = fw.smooth(logits=0.2 * noisy(truth, level, correlation))
    np.testing.assert_allclose(result.probabilities.sum(-1), 1, atol=1e-5)
    assert np.array_equal(result.probabilities.argmax(-1), result.labels)
    assert np.array_equal(result.probabilities.max(-1), result.confidence)
    assert calibration_error(result, truth) < 0.08


def test_confidence_falls_to_chance_where_there_is_no_evidence():
    assert fw.smooth(np.full((120, 160, 4), 0.25)).confidence == pytest.approx(0.25, abs=0.001)
    truth = np.kron(np.random.default_rng(0).integers(0, 4, (10, 10)), np.ones((20, 20), int))
    logits = noisy(truth, 0.67) / 2
    logits[40:160, 40:160] = 0
    confidence = fw.smooth(logits=logits).confidence
    assert confidence[60:140, 60:140].max() < 0.3
    assert confidence[:30].mean() > 0.8


def some_known(truth, count=400):
    known = np.full(truth.shape, -1)
    chosen = np.random.default_rng(1).choice(truth.size, count, replace=False)
    known.flat[chosen] = truth.flat[chosen]
    return known


@pytest.mark.parametrize("options", [{}, {"weight": 5}, {"min_size": 50}])
def test_known_pixels_are_kept_even_against_all_evidence(options):
    truth, logits = scene()
    known = some_known((truth + 1) % 3, 20)
    result = fw.smooth(logits=logits, known=known, **options)
    assert np.array_equal(result.labels[known >= 0], known[known >= 0])
    assert (result.confidence[known >= 0] == 1).all()


def test_known_pixels_in_other_codes_are_warned_of():
    truth, logits = scene()
    with pytest.warns(UserWarning, match="check their codes"):
        fw.smooth(logits=logits, known=some_known((truth + 1) % 3))


def test_known_pixels_find_errors_that_look_like_regions():
    truth = np.indices((200, 200))[1] // 70
    patches = np.kron(np.random.default_rng(0).random((50, 50)) < 0.15, np.ones((4, 4), bool))
    given = np.where(patches, (truth + 1) % 3, truth)
    known = some_known(truth)
    assert np.array_equal(fw.smooth(labels=given).labels, given)
    result = fw.smooth(labels=given, known=known)
    assert (result.labels == truth).mean() > 0.95
    assert calibration_error(result, truth, known < 0) < 0.05


def test_known_pixels_calibrate_overconfident_scores():
    truth = scene((200, 200))[0]
    logits = 20 * noisy(truth, 0.5, 5)
    known = some_known(truth, 1000)
    assert calibration_error(fw.smooth(logits=logits), truth) > 0.08
    assert calibration_error(fw.smooth(logits=logits, known=known), truth, known < 0) < 0.05


@pytest.mark.parametrize("polygons", [False, True])
def test_known_pixels_that_the_classifier_memorised_do_not_stop_the_smoothing(polygons):
    truth, logits = scene((150, 160))
    known = some_known(truth, 1500)
    if polygons:
        known = np.where((np.indices(truth.shape) % 40 < 12).all(axis=0), truth, -1)
    logits[known >= 0] = 5 * np.eye(3)[known[known >= 0]]
    without = (fw.smooth(logits=logits).labels == truth).mean()
    assert (fw.smooth(logits=logits, known=known).labels == truth).mean() > without - 0.005


def test_a_large_picture_is_sampled_and_tiled_without_changing_its_answer(monkeypatch):
    truth, logits = scene((330, 350))
    guide = truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)
    whole = fw.smooth(logits=logits, guide=guide)
    monkeypatch.setattr(in_memory, "TILE_BYTES", 6e6)
    tiled = fw.smooth(logits=logits, guide=guide, threads=2)
    assert (tiled.labels != whole.labels).mean() < 1e-4
    assert np.array_equal(fw.smooth(logits=logits, guide=guide, threads=1).probabilities, tiled.probabilities)
    monkeypatch.setattr(survey, "_MAX_SAMPLE_PIXELS", 2**16)
    logits[:, :200] = np.nan
    assert (fw.smooth(logits=logits, guide=guide).labels != whole.labels)[:, 210:].mean() < 0.01


def test_a_time_limit_is_reported_and_gives_the_raw_map_at_worst():
    logits = scene()[1]
    with pytest.warns(TimeLimitWarning, match="unsmoothed"):
        result = fw.smooth(logits=logits, time_limit=0)
    assert (result.stopped, fw.smooth(logits=logits).stopped) == ("time_limit", "converged")
    assert np.array_equal(result.labels, logits.argmax(-1))


@pytest.mark.parametrize("options", [{}, {"weight": 1}, {"min_size": 9}], ids=str)
def test_whenever_time_runs_out_known_and_masked_pixels_are_kept(options, monkeypatch):
    monkeypatch.setattr(in_memory, "TILE_BYTES", 1e6)
    truth, logits = scene()
    mask = np.ones(truth.shape, bool)
    mask[:5] = False
    known = np.full(truth.shape, -1)
    known[20] = truth[20]
    arguments = {"logits": logits, "mask": mask, "known": known, "threads": 1, **options}
    whole = fw.smooth(**arguments)
    assert np.array_equal(fw.smooth(**arguments, time_limit=600).labels, whole.labels)

    accuracies = []
    for n_looks in (0, 1, 3, 9, 27):
        looks = itertools.count()
        monkeypatch.setattr(Run, "overdue", lambda _, looks=looks, n_looks=n_looks: next(looks) >= n_looks)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TimeLimitWarning)
            result = fw.smooth(**arguments, time_limit=600)
        assert (result.summary()["stopped"] == "time_limit") == bool(caught)
        assert caught or np.array_equal(result.labels, whole.labels)
        assert np.array_equal(result.labels >= 0, mask) and np.array_equal(result.labels[20], truth[20])
        np.testing.assert_allclose(result.probabilities.sum(axis=-1), mask, atol=1e-5)
        accuracies.append((result.labels == truth)[mask].mean())
    assert min(accuracies) == accuracies[0] >= (logits.argmax(-1) == truth)[mask].mean()


def test_bad_scores_are_refused_even_with_no_time():
    logits = scene()[1].copy()
    logits[7, 9, 0] = np.nan
    with pytest.raises(ValueError, match=r"pixel \(7, 9\)"):
        fw.smooth(logits=logits, time_limit=0)


def test_a_dense_crf_with_no_time_warns_and_returns_its_input():
    truth, logits = scene()
    probabilities = special.softmax(logits, axis=-1)
    mask = truth > 0
    with pytest.warns(TimeLimitWarning, match="fewer iterations") as caught:
        marginals = fw.dense_crf(probabilities, truth * 50, mask=mask, time_limit=0)
    assert caught[0].filename == __file__
    np.testing.assert_allclose(marginals, probabilities * mask[..., None], atol=1e-4)


def test_a_review_counts_areas_and_scores():
    truth, logits = scene()
    truth[:10] = -1
    result = fw.smooth(logits=logits)
    review = result.review(truth)
    maps = logits.argmax(-1), result.labels
    assert review.areas.tolist() == [np.bincount(labels.ravel()).tolist() for labels in maps]
    assert review.changed == (maps[0] != maps[1]).sum()
    assert review.accuracy == pytest.approx([(labels == truth)[10:].mean() for labels in maps])
    assert review.mean_iou == pytest.approx([mean_iou(labels, truth) for labels in maps])


@pytest.mark.parametrize(
    ("name", "scores", "best_peer"),
    [("pines", "svm", 0.850), ("pines", "forest", 0.803), ("sentinel", "forest", 0.530)],
)
def test_real_speckled_maps_match_the_best_tuned_filter(data, name, scores, best_peer):
    given = np.load(data / "real" / f"{name}.npz")
    truth = np.where(given["train"] >= 0, -1, given["truth"])
    result = fw.smooth(given[scores], guide=given["guide"])
    assert mean_iou(result.labels, truth) > best_peer - 0.003
    assert calibration_error(result, truth, truth >= 0) < 0.08


@pytest.mark.parametrize("network", ["dino", "resnet"])
def test_a_real_networks_logits_gain_and_keep_their_pedestrians(data, network):
    given = np.load(data / "real" / "camvid.npz")
    logits, guide, truth = (given[name][::5] for name in (network, "guide", "truth"))
    result = fw.smooth(logits=logits, guide=guide, batch_axis=0)
    review = result.review(truth)
    assert review.mean_iou[1] > review.mean_iou[0] + 0.01
    assert (review.iou[1] > review.iou[0] - 0.03).all()
    assert calibration_error(result, truth, truth >= 0) < 0.04
