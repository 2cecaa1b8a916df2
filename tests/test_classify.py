"""`classify`: its parts against enumeration and naive formulas, its defaults on awkward data, and its command."""

import itertools
import warnings
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from commands import listing, refusal, run
from rasters import UTM, read_geotiff, write_geotiff, write_nifti
from scipy import ndimage, special, stats

import fieldwalk as fw
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.tasks.classify import search
from fieldwalk.tasks.classify.gaussians import log_density_coefficients, monomials
from fieldwalk.tasks.classify.jumps import Partitions
from fieldwalk.tasks.classify.mixture import Mixture
from fieldwalk.tasks.classify.potts import LabelChain

MEANS = np.array([60.0, 100.0, 140.0])


def patches(shape, classes=3, size=4, seed=0):
    random = np.random.default_rng(seed)
    return np.argmax([ndimage.gaussian_filter(random.normal(size=shape), size) for _ in range(classes)], axis=0)


def gain(shape, span):
    places = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    field = places[0] + 0.6 * places[1] ** 2 + 0.5 * np.sin(2 * places[-1])
    return 1 + span * (field - field.mean()) / np.ptp(field)


def noise(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


SHAPE = (72, 80)
TRUTH = patches(SHAPE)
NOISE = noise(SHAPE)
GAIN = gain(SHAPE, 0.6)
PLAIN = MEANS[TRUTH] + 10 * NOISE
BIASED = MEANS[TRUTH] * GAIN + 8 * NOISE
DISC = np.hypot(*(np.indices(SHAPE) - 36)) < 33


def accuracy(result, truth=TRUTH, where=...):
    return np.mean((result.labels == truth)[where])


def partitions_of(items):
    if not items:
        yield frozenset()
        return
    first, *rest = items
    for partition in partitions_of(rest):
        yield partition | {frozenset([first])}
        for part in partition:
            yield partition - {part} | {part | {first}}


def tiny_posterior():
    """Five atoms of four values each, so close that many partitions are probable."""
    values = 2.2 * np.arange(5)[:, None] + 0.4 * noise((5, 4))
    return Partitions(np.array([monomials(atom[None]).sum(axis=1) for atom in values]), np.array([[0.3]]))


@pytest.mark.parametrize("is_correct", [True, False])
def test_splits_and_merges_sample_the_enumerated_posterior(is_correct, monkeypatch):
    monkeypatch.setattr("fieldwalk.tasks.classify.jumps._CLASS_COST", -3.2)
    posterior = tiny_posterior()
    every = list(partitions_of(list(range(5))))
    exact = special.softmax([posterior.log_density(partition) for partition in every])
    assert len(every) == 52 and exact.max() < 0.3
    if not is_correct:
        jump = posterior.split_or_merge
        posterior.split_or_merge = lambda *arguments: fw.Proposal(jump(*arguments).state)
    visits = Counter(posterior.walk(every[0], 20_000, np.random.default_rng(0)))
    distance = abs(np.array([visits[partition] for partition in every]) / 20_000 - exact).sum() / 2
    assert (distance < 0.04) == is_correct


def test_a_class_term_is_the_product_of_its_predictive_densities():
    values = 3 + noise((6, 2))
    prior_scale = 1e-9 * np.eye(2)  # So small that the blur by it is nothing
    posterior = Partitions(np.array([monomials(half.T).sum(axis=1) for half in (values[:4], values[4:])]), prior_scale)
    mean, weight, freedom, scale, expected = values.mean(axis=0), 0.01, 4, prior_scale, 0.0
    for value in values[:4]:
        shape = scale * (weight + 1) / (weight * (freedom - 1))
        offset = value - mean
        squares = offset @ np.linalg.solve(shape, offset)
        expected += -np.log(2) - np.linalg.slogdet(shape)[1] / 2 - (freedom + 1) / 2 * np.log1p(squares / (freedom - 1))
        scale = scale + weight / (weight + 1) * np.outer(offset, offset)
        mean, weight, freedom = mean + offset / (weight + 1), weight + 1, freedom + 1
    assert posterior._class_term(frozenset([0])) == pytest.approx(expected + special.gammaln(5), abs=1e-3)


def test_densities_match_scipy_and_each_label_has_unit_mass():
    covariance = np.array([[2.0, 0.5], [0.5, 1.0]])
    points = noise((2, 7))
    found = log_density_coefficients(np.array([[1.0, -2.0]]), covariance[None]) @ monomials(points)
    assert np.allclose(found - np.log(2 * np.pi), stats.multivariate_normal([1, -2], covariance).logpdf(points.T))

    blends = np.array([[0, 0.1, 0.02], [0, 0, 0.2], [0, 0, 0]])
    variances = np.reshape([1.0, 2.0, 0.5], (3, 1, 1))
    mixture = Mixture(np.array([[0.0], [9], [15]]), variances, np.array([0.2, 0.5, 0.3]), blends, 0.02, 30 * np.eye(1))
    grid = np.arange(-40, 55, 0.05)
    densities, log_scales = mixture.components().densities(monomials(grid[None]), np.ones(len(grid), bool))
    masses = (mixture.components().loadings @ densities) @ np.exp(log_scales) * 0.05 / np.sqrt(2 * np.pi)
    assert np.allclose(masses, 1, atol=1e-4)


def test_the_chain_gives_the_enumerated_marginals_after_its_costs_and_couplings_change():
    live = np.array([[1, 1, 0], [1, 1, 1]], bool)
    offsets = [(1, 0), (0, 1), (1, 1), (1, -1)]
    couplings = np.array([0.2, 1.1, 0.6, 0.0])
    costs = 2 * np.random.default_rng(0).random((3, 5), np.float32)
    places = np.argwhere(live)
    states = np.array(list(itertools.product(range(3), repeat=5)))

    def marginals(weights):
        energies = costs[states, np.arange(5)].sum(axis=1)
        for (i, j), (offset, weight) in itertools.product(np.ndindex(5, 5), zip(offsets, weights)):
            energies = energies + weight * (tuple(places[j] - places[i]) == offset) * (states[:, i] != states[:, j])
        return np.tensordot(special.softmax(-energies), np.eye(3)[states], axes=1)

    chain = LabelChain(live, offsets, 3, np.uint64(0))
    chain.sweep(np.full(4, 3.0), 2, WorkerPool(1))
    chain.set_costs(costs)
    chain.start_tally()
    chain.sweep(couplings, 10_000, WorkerPool(1))
    assert abs(chain.tally() / 10_000 - marginals(couplings)).max() < 0.015
    assert abs(chain.tally() / 10_000 - marginals(couplings[[1, 0, 2, 3]])).max() > 0.03


def test_every_parameter_of_a_sampled_field_is_recovered():
    chain = LabelChain(np.ones((110, 110), bool), [(1, 0), (0, 1)], 3, np.uint64(0))
    chain.sweep(np.array([0.5, 1.1]), 100, WorkerPool(1))
    truth = chain.labels.reshape(110, 110)
    deviations = np.array([6.0, 12.0, 9.0])
    result = fw.classify(MEANS[truth] + deviations[truth] * noise(truth.shape), 3)
    assert np.allclose(result.means[:, 0], MEANS, atol=1)
    assert np.allclose(np.sqrt(result.covariances[:, 0, 0]), deviations, rtol=0.1)
    assert np.allclose([result.couplings[offset] for offset in [(1, 0), (0, 1), (1, 1)]], [0.5, 1.1, 0], atol=0.12)
    assert result.confidence.mean() == pytest.approx(accuracy(result, truth), abs=0.015)
    assert (result.bias_field == 1).all() and result.stopped == "converged"


def test_a_bias_field_is_found_and_removed():
    result = fw.classify(np.where(DISC, BIASED, np.nan), 3)
    assert accuracy(result, where=DISC) > 0.99 and (result.labels[~DISC] == -1).all()
    assert (result.bias_field / GAIN)[DISC].std() < 0.01 and result.bias_origin == [0]
    assert np.allclose(result.corrected[DISC], (BIASED / result.bias_field)[DISC], rtol=1e-5)
    assert np.allclose(result.probabilities.sum(axis=-1), DISC, atol=1e-5)
    assert np.array_equal(result.confidence, result.probabilities.max(axis=-1))
    assert (fw.classify(BIASED, 3, bias=False).bias_field == 1).all()


@pytest.mark.parametrize(("scale", "offset"), [(1, -1000), (1, 1024), (1 / 35, -3), (1e-9, 0), (1e3, 1e9)])
def test_units_and_offsets_do_not_matter(scale, offset):
    result = fw.classify(scale * BIASED + offset, 3)
    assert accuracy(result) > 0.99
    assert np.allclose((result.means[:, 0] - offset) / scale, MEANS, atol=2)


def test_a_field_does_not_absorb_classes_that_lie_side_by_side():
    truth = np.indices(SHAPE)[1] // 27
    result = fw.classify(100 + 10 * truth + 6 * NOISE, 3)
    assert accuracy(result, truth) > 0.98 and (result.bias_field == 1).all()


def test_partial_volumes_keep_the_means_pure_and_a_thin_class_thin():
    fine = patches((288, 320), 2, size=12) * 1 + 1
    fine[np.indices(fine.shape).sum(axis=0) % 60 < 9] = 0
    fractions = np.eye(3)[fine].reshape(72, 4, 80, 4, 3).mean(axis=(1, 3))
    result = fw.classify(fractions @ [40, 110, 150] + 2 * NOISE, 3)
    thin_mean = (fractions @ [40, 110, 150])[fractions.argmax(axis=-1) == 0].mean()
    assert np.allclose(result.means[1:, 0], [110, 150], atol=0.5)
    assert abs(result.means[0, 0] - 40) < (thin_mean - 40) / 2
    assert accuracy(result, fractions.argmax(axis=-1), fractions.max(axis=-1) > 0.6) > 0.96


def blurred_grains(dense):
    """Pores, grains and four specks of a third phase, under a scanner's blur."""
    truth = patches((40, 40, 40), 2, size=3)
    places = np.indices(truth.shape).T
    for centre in [(8, 8, 8), (30, 10, 20), (12, 30, 28), (28, 28, 10)]:
        truth[np.linalg.norm(places - centre, axis=-1).T < 3.5] = 2
    return ndimage.gaussian_filter(np.array([80.0, 140, dense])[truth], 0.8) + 5 * noise(truth.shape), truth


@pytest.mark.parametrize(("classes", "dense"), [(3, 190), ("auto", 300)])
def test_a_blurred_border_is_not_a_class(classes, dense):
    volume, truth = blurred_grains(dense)
    result = fw.classify(volume, classes)
    assert len(result.means) == 3 and accuracy(result, truth) > 0.95 and accuracy(result, truth, truth == 2) > 0.6


def test_a_dark_field_of_few_photons_is_not_a_blank_background():
    truth = DISC * (np.indices(SHAPE)[0] < 30)
    result = fw.classify(np.random.default_rng(0).poisson(np.where(truth, 6, 0.1)), "auto")
    assert result.valid.all() and accuracy(result, truth) > 0.99


@pytest.mark.parametrize(("deviation", "blur"), [(25, 0), (15, 1)])
def test_confidence_is_calibrated_on_smooth_shapes_and_in_correlated_noise(deviation, blur):
    truth = patches((120, 120), size=2.5, seed=3)
    errors = ndimage.gaussian_filter(noise(truth.shape), blur)
    result = fw.classify(MEANS[truth] + deviation * errors / errors.std(), 3)
    assert result.confidence.mean() == pytest.approx(accuracy(result, truth), abs=0.02)


def test_grey_matter_is_taken_neither_for_bias_nor_for_a_rim():
    datasets = pytest.importorskip("nilearn.datasets")
    image, white, brain = (
        getattr(datasets, f"load_mni152_{name}")().get_fdata()[::2, ::2, ::2]
        for name in ("template", "wm_template", "brain_mask")
    )
    assert accuracy(fw.classify(image, 3, mask=brain > 0), 2, (brain > 0) & (white < 0.3)) < 0.02
    in_air = np.hypot(image * (brain > 0) + 0.03 * noise(image.shape), 0.03 * noise(image.shape, 2))[..., ::3]
    assert len(fw.classify(in_air, "auto", spacing=(2, 2, 6)).means) >= 3


def with_rare_class():
    truth = patches(SHAPE, 2)
    truth[30:35, 30:35] = 2
    return MEANS[truth] + 8 * NOISE, truth


def with_hot_pixels():
    image = PLAIN.copy()
    image.flat[::97] = 255
    image[5, 5], image[50, 3] = 1e30, -9999
    return image, TRUTH


SCATTERED = np.random.default_rng(2).integers(3, size=SHAPE)
AWKWARD = {
    "no noise": (MEANS[TRUTH], TRUTH),
    "few levels": (np.rint(2 + TRUTH + 0.35 * NOISE).astype(np.uint8), TRUTH),
    "clipped": ((127.0 * TRUTH + 30 * NOISE).clip(0, 255).astype(np.uint8), TRUTH),
    "unequal noise": (MEANS[TRUTH] + np.array([3, 25, 8])[TRUTH] * NOISE, TRUTH),
    "no coupling": (MEANS[SCATTERED] + 6 * NOISE, SCATTERED),
    "rare class": with_rare_class(),
    "hot pixels": with_hot_pixels(),
    "constant band": (np.dstack([np.full(SHAPE, 7.0), BIASED]), TRUTH),
    "grey as colour": (np.dstack([BIASED] * 3), TRUTH),
    "one row": (MEANS[np.arange(90)[None] // 30] + noise((1, 90)), np.arange(90)[None] // 30),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_every_class_is_found_in_awkward_data(name):
    image, truth = AWKWARD[name]
    result = fw.classify(image, 3)
    assert min(accuracy(result, truth, truth == label) for label in range(3)) > 0.95


def test_a_few_bands_have_a_field_each_and_many_share_one():
    gains = np.stack([GAIN, GAIN[::-1], np.ones(SHAPE)])
    means = np.array([[60, 0.5, 900], [100, 0.2, 1000], [140, 0.4, 800]])
    bands = np.moveaxis(means[TRUTH], -1, 0) * gains + noise(gains.shape) * np.reshape([15, 0.05, 50], (3, 1, 1))
    result = fw.classify(bands, 3, channel_axis=0)
    assert accuracy(result) > 0.99 and abs(result.bias_field - gains).mean() < 0.015
    assert np.allclose(result.means, means, rtol=0.03)

    spectra = np.column_stack([MEANS, 100 + 10 * noise((3, 119))])
    cube = spectra[TRUTH] * GAIN[..., None] + 25 * noise((*SHAPE, 120))
    result = fw.classify(cube, 3, channel_axis=-1)
    assert accuracy(result) > 0.99 and result.covariances.shape == (3, 120, 120)
    assert result.bias_field.shape == cube.shape and abs(result.fields[..., 0] - GAIN).mean() < 0.01


def test_a_blank_background_is_no_data_unless_a_class_is_left_for_it():
    stripped = np.where(DISC, BIASED, 0)
    three = fw.classify(stripped, 3)
    assert accuracy(three, np.where(DISC, TRUTH, -1)) > 0.99 and three.background == (0,)
    for result in (fw.classify(stripped, 4), fw.classify(stripped, "auto", mask=np.ones(SHAPE))):
        assert accuracy(result, np.where(DISC, TRUTH + 1, 0)) > 0.99 and result.valid.all()
        assert np.array_equal(result.probabilities.argmax(axis=-1), result.labels) and result.means[0] == 0


def test_a_saturated_patch_or_a_lone_zero_is_not_background():
    image = PLAIN.copy()
    image[:12, :20] = 150
    assert fw.classify(image, 3).valid.all()
    image = np.where(DISC, PLAIN, 0)
    image[36, 36] = 0
    assert fw.classify(image, 3).valid[36, 36]


def test_priors_give_the_numbers_and_part_classes_that_look_alike():
    atlas = ndimage.gaussian_filter(np.eye(3)[TRUTH], (2, 2, 0))
    assert accuracy(fw.classify(-PLAIN, "auto", priors=list(np.moveaxis(atlas, -1, 0)))) > 0.99
    assert accuracy(fw.classify(MEANS.clip(0, 100)[TRUTH] + 10 * NOISE, 3, priors=255 * atlas)) > 0.93
    with_outside = np.dstack([atlas * DISC[..., None], ~DISC])
    result = fw.classify(np.where(DISC, PLAIN, 0), 4, priors=with_outside)
    assert accuracy(result, np.where(DISC, TRUTH, 3)) > 0.99


def test_noisy_air_outside_an_atlas_is_no_data_and_tissue_outside_it_is_classified():
    atlas = ndimage.gaussian_filter(np.eye(3)[TRUTH] * DISC[..., None], (1, 1, 0))
    head = fw.classify(np.where(DISC, PLAIN, abs(10 * NOISE)), 3, priors=atlas)
    assert accuracy(head, np.where(DISC, TRUTH, -1)) > 0.98
    assert accuracy(fw.classify(PLAIN, 3, priors=atlas)) > 0.99


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_the_number_of_classes_is_found(classes):
    truth = patches(SHAPE, classes, size=5)
    result = fw.classify((60 + 30 * truth) * gain(SHAPE, 0.3) + 8 * NOISE, "auto")
    assert len(result.means) == classes and accuracy(result, truth) > 0.98


@pytest.mark.parametrize("image", [NOISE, np.ones(SHAPE)], ids=["noise", "constant"])
def test_confidence_is_at_chance_where_there_are_no_classes(image):
    result = fw.classify(image, 3)
    assert np.allclose(result.confidence, 1 / 3, atol=1e-3) and result.stopped == "undetermined"


def test_a_volume_is_fitted_on_tiles_alike_at_any_thread_count(monkeypatch):
    monkeypatch.setattr(search, "_MAX_SITES", 12_000)
    truth = patches((10, 72, 72), 2, size=(0.5, 4, 4))
    truth[4:6, 30:36, 30:36] = 2
    volume = MEANS[truth] * gain(truth.shape, 0.3) + 8 * noise(truth.shape)
    one, two = (fw.classify(volume, 3, spacing=(5, 1, 1), threads=threads) for threads in (1, 2))
    assert min(accuracy(one, truth, truth == label) for label in range(3)) > 0.95
    assert one.couplings[1, 0, 0] < one.couplings[0, 1, 0] / 2
    assert np.array_equal(one.probabilities, two.probabilities)


def test_three_axes_are_read_as_the_other_arguments_say():
    thin, deep = noise((8, 9, 3)), noise((8, 9, 6))
    assert fw.classify(thin, 1).labels.shape == (8, 9)
    assert fw.classify(thin, 1, spacing=(1, 1, 4)).labels.shape == (8, 9, 3)
    assert fw.classify(deep, 1, spacing=(1, 1, 1)).labels.shape == (8, 9, 6)
    assert fw.classify(deep, 1, priors=np.ones((8, 9, 6, 1))).labels.shape == (8, 9, 6)
    with pytest.raises(ValueError, match="not clear whether"):
        fw.classify(deep, 1)
    assert fw.classify(deep, 1, mask=np.ones((8, 9))).labels.shape == (8, 9)


def test_a_time_limit_still_answers_for_every_pixel():
    truth = TRUTH.repeat(12, axis=0).repeat(12, axis=1)
    with pytest.warns(fw.TimeLimitWarning, match="coarser"):
        result = fw.classify(MEANS[truth] + 5 * noise(truth.shape), 3, time_limit=0)
    assert result.stopped == "time_limit" and accuracy(result, truth) > 0.95
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(fw.classify(PLAIN, 3, time_limit=600).labels, fw.classify(PLAIN, 3).labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": 0}, "classes must be"),
        ({"classes": 2.5}, "classes must be"),
        ({"classes": "three"}, "classes must be"),
        ({"image": PLAIN[0]}, "2 spatial axes"),
        ({"image": np.where(DISC, PLAIN, np.inf)}, "inf at pixel"),
        ({"image": 1e200 * PLAIN}, "fit in float32"),
        ({"mask": np.zeros(SHAPE)}, "no data"),
        ({"spacing": (1, 0)}, "spacing"),
        ({"priors": np.ones((*SHAPE, 2))}, "priors must be 3 maps"),
        ({"priors": -np.ones((*SHAPE, 3))}, "not negative"),
        ({"priors": np.ones((*SHAPE, 3)) * [1, 0, 1]}, "class 1 is 0"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fw.classify(**{"image": PLAIN, "classes": 3} | arguments)


def test_brain_slices(data):
    slices = np.load(data / "real" / "brainweb.npz")
    image, truth = slices["image"][3], slices["truth"][3]
    brain = truth >= 0
    clean = fw.classify(image * brain, 3)
    assert accuracy(clean, truth, brain) > 0.91 and (clean.bias_field == 1).all()
    degraded = fw.classify(image * gain(image.shape, 1) + 11 * noise(image.shape), 3, mask=brain)
    assert accuracy(degraded, truth, brain) > 0.89


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_the_command_keeps_a_scans_place_and_writes_every_map():
    truth = patches((40, 36, 6), size=(3, 3, 0.7))
    inside = np.broadcast_to(DISC[::2, ::2, None].transpose(1, 0, 2), truth.shape)
    affine = np.diag([-1.0, 1, 4, 1])
    write_nifti("t1.nii.gz", ((MEANS[truth] + 8 * noise(truth.shape)) * inside).astype(np.int16), affine)
    write_nifti("atlas.nii", np.eye(3, dtype=np.float32)[2 - truth] + 1, affine)
    maps = "--probabilities p.nii --confidence c.nii --bias-field b.nii --corrected k.nii --report r.html"
    facts = run("classify", "t1.nii.gz", "--classes", "3", "-o", "l.nii", *maps.split())
    assert facts["classes"] == 3 and facts["background"] == 0 and "Bias field" in Path("r.html").read_text("utf-8")
    labels, probabilities, corrected = (nibabel.load(name) for name in ("l.nii", "p.nii", "k.nii"))
    assert np.array_equal(labels.affine, affine) and probabilities.shape == (*truth.shape, 3)
    assert np.mean(labels.get_fdata() == np.where(inside, truth, -1)) > 0.98
    assert np.array_equal(corrected.get_fdata(), nibabel.load("t1.nii.gz").get_fdata())
    run("classify", "t1.nii.gz", "--priors", "atlas.nii", "-o", "l.nii")
    assert np.mean(nibabel.load("l.nii").get_fdata() == np.where(inside, 2 - truth, -1)) > 0.98


@pytest.mark.usefixtures("in_a_scratch_folder")
def test_the_command_reads_a_maps_bands_and_gaps():
    bands = PLAIN[..., None] + 10 * noise((*SHAPE, 6))
    write_geotiff("in.tif", np.where(DISC[..., None], bands, -9999).astype(np.float32), nodata=-9999)
    wanted = np.indices(SHAPE)[0] > 10
    tifffile.imwrite("mask.tif", wanted.astype(np.uint8))
    run("classify", "in.tif", "--classes", "3", "--mask", "mask.tif", "-o", "out.tif", "--bias-field", "field.tif")
    labels, has_data, place = read_geotiff("out.tif")
    assert place == UTM and np.array_equal(has_data, DISC & wanted) and np.mean((labels[0] == TRUTH)[has_data]) > 0.98
    assert "--classes should be" in refusal("classify", "in.tif", "--classes", "many", "-o", "bad.tif")
    assert listing() == ["field.tif", "in.tif", "mask.tif", "out.tif"]
