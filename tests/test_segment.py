import itertools
import pickle

import numpy as np
import pictures
import pytest
from PIL import Image
from scipy import ndimage, signal
from skimage import data as samples
from skimage import segmentation

import fieldwalk as fw
from fieldwalk.parsing.proposals.atoms import merge_levels
from fieldwalk.parsing.proposals.network import Convolution


@pytest.mark.parametrize(("size", "stride", "outputs"), [(3, 1, 24), (4, 2, 5), (1, 1, 40), (3, 2, 16)])
def test_convolution_matches_scipy(size, stride, outputs):
    rng = np.random.default_rng(size)
    image, weights, bias = (
        rng.normal(size=(6, 22, 3)),
        rng.normal(size=(size, size, 3, outputs)),
        rng.normal(size=outputs),
    )
    padded = np.pad(image, [((size - 1) // 2,) * 2] * 2 + [(0, 0)])
    expected = np.dstack([signal.correlate(padded, weights[..., i], "valid") for i in range(outputs)]) + bias
    assert np.allclose(Convolution(weights, bias)(image, stride), expected[::stride, ::stride].clip(0), atol=1e-4)


def test_merge_levels_match_one_merge_at_a_time():
    rng = np.random.default_rng(0)
    pairs = np.array([pair for pair in itertools.combinations(range(12), 2) if rng.random() < 0.4])
    lengths, strengths, labels, expected = *rng.random((2, len(pairs))), np.arange(12), np.zeros(len(pairs))
    while (cut := np.diff(labels[pairs])[:, 0] != 0).any():
        codes = np.sort(labels[pairs]) @ [12, 1]
        level, code = min((np.average(strengths[codes == c], weights=lengths[codes == c]), c) for c in codes[cut])
        expected[codes == code], labels[labels == code % 12] = level, code // 12
    assert np.allclose(merge_levels(pairs, lengths, strengths), expected)


def test_scores_match_their_definitions():
    ours, theirs = np.random.default_rng(0).integers(4, size=(2, 60)) * [[7], [-1]]
    same_ours, same_theirs = ours[:, None] == ours, theirs[:, None] == theirs
    both, a, b = (same_ours & same_theirs).sum(1), same_ours.sum(1), same_theirs.sum(1)
    best = [max((both / (a + b - both))[theirs == label]) for label in theirs]
    rand, finer, coarser = ((same_ours == same_theirs).sum() - 60) / (60 * 59), 1 - both / a, 1 - both / b
    expected = (
        np.mean(best),
        rand,
        np.log2(a * b / both**2).mean(),
        min(finer.mean(), coarser.mean()),
        np.minimum(finer, coarser).mean(),
    )
    assert np.allclose(fw.agreement(ours, [theirs]), expected)


def test_scores_match_the_berkeley_benchmark(data):
    files = [np.load(path) for path in (data / "bsds" / "check").glob("*.npz")]
    scores = np.array([fw.agreement(file["labels"], file["segmentations"]) for file in files])
    covering = np.average(scores[:, 0], weights=[len(file["segmentations"]) for file in files])
    assert np.allclose([covering, *scores[:, 1:3].mean(0)], [0.620023, 0.826926, 1.54088], atol=1e-5)


def test_photographs_are_segmented_better_than_by_felzenszwalb(data):
    """The bar is the peer's own score on the same pictures, at the one setting that it uses for the whole set."""
    ours = []
    peers = []
    for path in sorted((data / "bsds" / "val").glob("*.jpg"))[::13]:  # Eight of the hundred
        image = np.array(Image.open(path))
        people = np.load(path.with_suffix(".npz"))["segmentations"]
        ours.append(fw.agreement(fw.segment(image).labels, people))
        peers.append(fw.agreement(segmentation.felzenszwalb(image, scale=500, sigma=0.8, min_size=2000), people))
    assert len(ours) == 8
    our_mean = fw.Agreement(*np.mean(ours, axis=0))
    peer_mean = fw.Agreement(*np.mean(peers, axis=0))
    assert our_mean.covering > peer_mean.covering
    assert our_mean.pri > peer_mean.pri
    assert our_mean.vi < peer_mean.vi


@pytest.mark.parametrize(("seed", "channels", "cues"), [(0, 3, "learned"), (1, 1, "learned"), (2, 3, "classic")])
def test_a_mosaic_gives_its_regions_families_and_statistics(seed, channels, cues):
    image, truth, kinds = pictures.mosaic(seed, channels)
    result = fw.segment(image, cues=cues)
    assert fw.agreement(result.labels, [truth]).covering > 0.95
    assert [result.regions[np.bincount(result.labels[truth == k]).argmax()].family for k in range(6)] == kinds
    drawn = result.synthesize()
    assert (drawn.shape, drawn.dtype) == (image.shape, image.dtype)
    assert not np.allclose(drawn, image, atol=0.05)
    for patch in range(6):
        inside = ndimage.binary_erosion(truth == patch, iterations=6)
        assert drawn[inside].mean() == pytest.approx(image[inside].mean(), abs=0.015)
        for change in (lambda x: x, lambda x: x - np.roll(x, 1, 0), lambda x: x - np.roll(x, 1, 1)):
            assert change(drawn)[inside].std() == pytest.approx(change(image)[inside].std(), rel=0.35)


@pytest.mark.parametrize("zoom", [1, 7])
def test_borders_land_on_the_exact_pixels(zoom):
    y, x = np.mgrid[: 150 * zoom, : 200 * zoom] / zoom
    truth = np.hypot(y - 70, x - 90) < 45
    result = fw.segment(
        np.where(truth[..., None], [0.8, 0.3, 0.2], [0.2, 0.4, 0.6])
        + np.random.default_rng(0).normal(0, 0.04, (*y.shape, 3))
    )
    assert (result.labels != truth).sum() <= 3 * zoom
    edge = truth & ~ndimage.binary_erosion(truth)
    assert (
        result.boundary_probability[edge].mean()
        > 0.7
        > 0.02
        > result.boundary_probability[~ndimage.binary_dilation(edge, iterations=3 * zoom)].mean()
    )


def test_a_fading_border_yields_both_readings():
    y, x = np.mgrid[:200, :300]
    image = 0.5 + 0.12 * np.sign(x - 149.5) * (1 - y / 110).clip(0) + np.random.default_rng(0).normal(0, 0.02, y.shape)
    result = fw.segment(image, solutions=5)
    assert {other.labels[110, 100] == other.labels[110, 200] for other in result.alternatives} == {True, False}
    assert sum(other.weight for other in result.alternatives) == pytest.approx(1)


def test_the_answer_depends_on_the_scale_but_not_on_threads_or_solutions():
    image = samples.coffee()[::2, ::2]
    result = fw.segment(image, threads=1)
    assert np.array_equal(result.labels, fw.segment(image, threads=3, solutions=3).labels)
    assert len(fw.segment(image, scale=0.5).regions) > len(result.regions) > len(fw.segment(image, scale=2).regions) > 1
    assert [region.area for region in result.regions] == sorted(np.bincount(result.labels.ravel()), reverse=True)
    assert np.allclose(result.regions[0].colour, image[result.labels == 0].mean(0), atol=1)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).synthesize(), result.synthesize())


def test_other_forms_of_a_picture_give_the_same_regions():
    image = samples.astronaut()[::4, ::4]
    forms = [
        image.astype(np.uint16) * 257,
        image.astype(np.uint16) * 16,
        image.astype(float),
        np.dstack([image, np.full((128, 128), 255, np.uint8)]),
    ]
    clean = fw.segment(image).labels
    for labels in [
        *(fw.segment(form).labels for form in forms),
        fw.segment(image.transpose(2, 0, 1), channel_axis=0).labels,
    ]:
        assert fw.agreement(labels, [clean]).covering > 0.9


def test_what_transparency_hides_is_one_region():
    image = np.random.default_rng(0).integers(256, size=(90, 120, 4), dtype=np.uint8)
    image[..., 3], image[20:60, 30:90] = 0, (0, 0, 0, 255)
    assert np.array_equal(fw.segment(image).labels, image[..., 3] > 0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (2, 3, 3), (40, 1, 3), (64, 64), (300, 5, 4)])
@pytest.mark.parametrize("task", [fw.segment, fw.parse])
def test_blank_and_tiny_pictures(shape, task):
    blank = task(np.full(shape, 77, np.uint8), solutions=3)
    assert len(blank.regions) == 1
    assert blank.weight > 0.9 > 0.1 > blank.boundary_probability.max()
    assert (blank.synthesize() == 77).all()
    assert task(np.random.default_rng(0).random(shape), cues="classic").synthesize().shape[:2] == shape[:2]


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((0, 4)), {}, "spatial axes"),
        (np.zeros((9, 9, 9)), {"kind": "photograph"}, "channel_axis"),
        (np.zeros((9, 9, 9)), {"kind": "photograph", "channel_axis": 0}, "9 channels"),
        (np.full((4, 4), np.nan), {}, "no data"),
        (np.full((4, 4), np.inf), {"mask": np.indices((4, 4))[0] > 1}, r"inf at pixel \(2, 0\)"),
        (np.zeros((4, 4)), {"mask": np.ones((4, 5))}, "mask must have the shape"),
        (np.zeros((4, 4)), {"scale": 0}, "scale"),
        (np.zeros((4, 4)), {"solutions": 0}, "solutions"),
        (np.zeros((4, 4)), {"cues": "deep"}, "cues"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        fw.segment(image, **options)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_gaps_of_a_bar_chart_belong_to_its_background(noise):
    chart = np.full((120, 170), 0.9)
    for i, height in enumerate([40, 90, 60]):
        chart[105 - height : 105, 20 + 45 * i : 55 + 45 * i] = 0.3
    result = fw.segment(chart + np.random.default_rng(0).normal(0, noise, chart.shape))
    assert len(result.regions) == 4
    assert np.count_nonzero((result.labels == 0) != (chart > 0.5)) <= 12  # A corner may be rounded off.
    assert result.boundary_probability[ndimage.minimum_filter(chart, 9) > 0.5].max() < 0.5


def test_a_drawn_line_keeps_regions_of_one_colour_apart():
    outline = np.ones((100, 140))
    outline[20:80, 30:110] = 0
    outline[22:78, 32:108] = 1
    labels = fw.segment(outline).labels
    assert labels[50, 70] != labels[5, 5]


def test_plain_ground_does_not_take_the_cells_of_a_texture():
    y, x = np.mgrid[:120, :160]
    patch = (abs(x - 80) < 48) & (abs(y - 60) < 36)
    image = 0.5 - 0.2 * patch * ((x // 4 + y // 4) % 2) + np.random.default_rng(0).normal(0, 0.01, x.shape)
    labels = fw.segment(image).labels
    assert labels.max() == 1
    assert np.mean(labels == patch) > 0.95
