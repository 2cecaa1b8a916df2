"""`restore` on scenes whose truth is known, and what all the tasks' results can do."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import ndimage
from skimage import data, restoration
from skimage.metrics import peak_signal_noise_ratio as psnr

import fieldwalk as fw
from fieldwalk.imaging.pyramids import block_means, expand_blocks, pyramid


def scene(shape=(90, 100), noise=1.0, seed=0):
    """Three classes in blobs, and a classifier's logits for them."""
    rng = np.random.default_rng(seed)
    sigma = 14 / len(shape)
    fields = ndimage.gaussian_filter(rng.normal(size=(3, *shape)), [0] + [sigma] * len(shape), mode="wrap")
    truth = fields.argmax(axis=0)
    return truth, 1.5 * (np.eye(3)[truth] + noise * rng.normal(size=(*shape, 3)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fw.restore(np.zeros((3, 9, 9))), "channel_axis"),
        (lambda: fw.restore(np.full((5, 5), np.nan)), "every pixel is missing"),
        (lambda: fw.restore(np.full((5, 5), np.inf)), "image is inf"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (6, 2)])
def test_tiny_and_blank_pictures(shape):
    blank = np.full(shape, 0.5)
    marks = np.zeros(shape, int)
    marks[0, 0] = 7
    cut = fw.cutout(blank, marks)
    restored = fw.restore(blank)
    assert (cut.labels == 7).all()
    assert np.allclose(restored.image, 0.5)
    for result in (fw.smooth(labels=marks), fw.smooth(np.ones((*shape, 2))), cut, restored, fw.classify(blank, 2)):
        assert result.confidence.shape == shape
        assert np.isfinite(result.confidence).all()


def test_block_means_allow_for_short_blocks_and_expand_back():
    values = np.random.default_rng(0).random((7, 10, 2))
    means = block_means(values, (3, 4))
    expanded = expand_blocks(means, (3, 4), values.shape[:2])
    assert means.shape == (3, 3, 2)
    for row, column in np.ndindex(3, 3):
        block = np.s_[3 * row : 3 * row + 3, 4 * column : 4 * column + 4]
        assert np.allclose(means[row, column], values[block].mean(axis=(0, 1)))
        assert (expanded[block] == means[row, column]).all()


def test_a_pyramid_stops_at_its_first_small_level():
    levels = pyramid(np.ones((90, 45, 3), np.float32), reduction=3, max_pixels=50)
    assert [level.shape for level in levels] == [(90, 45, 3), (30, 15, 3), (10, 5, 3)]


@pytest.mark.parametrize("picture", [lambda: data.camera()[::3, ::3], lambda: data.chelsea()[::2, ::2]])
def test_restore_beats_total_variation_and_finds_the_noise(picture):
    clean = picture() / 255
    gains = []
    for sigma in (0.04, 0.1, 0.2):
        noisy = clean + np.random.default_rng(0).normal(0, sigma, clean.shape)
        result = fw.restore(noisy)
        baseline = restoration.denoise_tv_chambolle(noisy, channel_axis=-1 if clean.ndim == 3 else None)
        gains.append(psnr(clean, result.image, data_range=1) - psnr(clean, baseline, data_range=1))
        assert result.noise == pytest.approx(sigma, rel=0.15)
    assert np.mean(gains) > 1


def test_inpainting_keeps_known_pixels_and_the_dtype():
    clean = data.chelsea()[::3, ::3].astype(np.uint16) * 257
    holes = np.random.default_rng(0).random(clean.shape[:2]) < 0.3
    damaged = clean.copy()
    damaged[holes] = 0
    result = fw.restore(np.moveaxis(damaged, -1, 0), missing=holes, noise=0, channel_axis=0)
    image = np.moveaxis(result.image, 0, -1)
    assert image.dtype == clean.dtype
    assert np.array_equal(image[~holes], clean[~holes])
    assert psnr(clean, image) > 31
    assert result.confidence[holes].mean() < result.confidence[~holes].mean()
    assert result.model.shape == (3, *holes.shape)


def test_tiles_leave_no_seams(monkeypatch):
    noisy = data.camera()[::3, ::3] / 255 + np.random.default_rng(0).normal(0, 0.1, (171, 171))
    whole = fw.restore(noisy).image
    monkeypatch.setattr("fieldwalk.tasks.restore.posterior._TILE_SIDE", 60)
    difference = abs(fw.restore(noisy).image - whole)
    beside_seams = difference[:, [59, 60, 119, 120]]
    assert beside_seams.mean() < 1.3 * difference.mean() < 0.015


def test_results_plot_pickle_and_describe_themselves():
    truth, logits = scene((30, 40))
    model = fw.Grid(-logits, fw.Potts(0.3))
    diagonal_stroke = (truth + 1) * np.eye(30, 40, dtype=int)
    results = [
        fw.smooth(logits=logits),
        fw.cutout(logits, diagonal_stroke),
        fw.restore(logits),
        fw.classify(logits, 3),
        fw.stereo(logits, logits, disparities=4),
        fw.minimize(model),
        fw.sample(model),
    ]
    plt.switch_backend("agg")
    for result in results:
        assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
        assert len(repr(result)) < 250
        assert type(result).__name__ in result._repr_html_()
        assert result.plot().axes[0].images
    plt.close("all")
