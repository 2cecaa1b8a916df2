"""`segment` on any number of bands and on volumes, and its regions as polygons."""

import itertools
import json
import pickle
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from commands import read, refusal, run
from matplotlib.figure import Figure
from mosaics import cells, mosaic, noise, purity
from PIL import Image
from rasterio.enums import ColorInterp
from scipy import ndimage
from skimage import data as samples
from skimage import measure, segmentation
from small_files import PICTURE

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.display.plots import plot
from fieldwalk.io import images
from fieldwalk.models.edges import incidence
from fieldwalk.parsing.chain import Chain
from fieldwalk.parsing.energy import Partitions
from fieldwalk.parsing.proposals.atoms import components
from fieldwalk.parsing.rasters import posterior
from fieldwalk.parsing.rasters.competition import competed
from fieldwalk.parsing.rasters.likelihood import RasterPrices, statistics
from fieldwalk.parsing.rasters.merging import Adjacency, Merged, connected, crossings, merged
from fieldwalk.parsing.rasters.noise import estimate_noise
from fieldwalk.parsing.rasters.steps import Pixels
from fieldwalk.parsing.rasters.trends import Moments, energies, position_products
from fieldwalk.tasks.axes import image_axes
from fieldwalk.tasks.reconstruct import call as reconstructing
from fieldwalk.tasks.segment.kinds import has_alpha

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")

PRICES = RasterPrices(region=0.3, log_area=0.2, border=0.4, values_per_pixel=1.5, min_variance=0.01)
TRUTH = cells((48, 60), 12)
CUBE = mosaic(TRUTH, 6, 4)


def covering(labels, truth):
    return fw.agreement(labels, [truth]).covering


def raster(image, **options):
    return fw.segment(image, kind="raster", channel_axis=-1, **options)


# The kernels


def naive_energy(values, labels, faces):
    """Of a 2D map with no gaps."""
    energy = PRICES.border * (faces[0, :-1][labels[1:] != labels[:-1]].sum())
    energy += PRICES.border * faces[1, :, :-1][labels[:, 1:] != labels[:, :-1]].sum()
    for label in np.unique(labels):
        own = values[labels == label].astype(float)
        count = (len(own) - 1) * PRICES.values_per_pixel
        scatter = np.square(own - own.mean(axis=0)).sum()
        energy += (4 + count) / 2 * np.log((4 + scatter) / (4 + count)) + count / 2
        energy += PRICES.region + PRICES.log_area * np.log(1 + len(own))
    return energy


def pixel_graph(shape, spread):
    random = np.random.default_rng(0)
    values = random.normal(0, spread, (*shape, 2)).astype(np.float32)
    faces = random.uniform(0.5, 1.5, (2, *shape))
    pixels = np.arange(np.prod(shape)).reshape(shape)
    return values, faces, Adjacency(statistics(values, np.ones(shape, np.float32), pixels), *crossings(pixels, faces))


@pytest.mark.parametrize(("max_cluster", "is_right"), [(6, True), (2, True), (6, False)])
def test_the_chain_matches_enumeration_unless_it_lacks_the_cut_ratio(max_cluster, is_right):
    values, faces, (sums, pairs, lengths) = pixel_graph((2, 3), 1.2)
    exact = {}
    for kept in itertools.product([False, True], repeat=len(pairs)):
        labels = components(6, pairs[list(kept)])
        exact[tuple(np.diff(labels[pairs])[:, 0] != 0)] = np.exp(-naive_energy(values, labels.reshape(2, 3), faces))
    total = sum(exact.values())
    assert max(exact.values()) < 0.4 * total

    target = Partitions(PRICES, sums, incidence(pairs, 6), PRICES.border * lengths, lengths, max_cluster)
    chain = Chain(target, np.zeros(6, int), np.uint64(1))
    if not is_right:
        chain.target = target._replace(bonds=0 * lengths)
    visits = Counter()
    for _ in range(15_000):
        chain.advance(np.ones(20))
        visits[tuple(np.diff(chain.labels[pairs])[:, 0] != 0)] += 1
    distance = sum(abs(visits[key] / 15_000 - exact[key] / total) for key in exact) / 2
    assert distance < 0.04 if is_right else distance > 0.1


def test_greedy_merging_ends_where_no_merge_lowers_the_energy():
    values, faces, graph = pixel_graph((9, 11), 1.5)
    result = merged(graph, PRICES, 1.0)
    labels = result.regions.reshape(9, 11)
    assert 3 < labels.max() < 60
    assert measure.label(labels, -1, connectivity=1).max() == labels.max() + 1
    np.testing.assert_allclose(result.graph.sums, statistics(values, np.ones((9, 11), np.float32), labels))
    pairs, lengths = crossings(labels, faces)
    assert len(result.graph.pairs) == len(np.unique(np.sort(pairs), axis=0))
    energy = naive_energy(values, labels, faces)
    for (first, second), length, level in zip(*result.graph[1:], result.levels):
        assert length == pytest.approx(lengths[np.isin(pairs, [first, second]).all(axis=1)].sum())
        areas = 1 + result.graph.sums[[first, second], 0]
        saving = PRICES.region + PRICES.log_area * np.log(areas.prod() / (areas.sum() - 1)) + PRICES.border * length
        rise = naive_energy(values, np.where(labels == first, second, labels), faces) - energy
        assert 0 < rise == pytest.approx((level - 1) * saving, abs=1e-6)


def test_connected_components_match_scipy():
    random = np.random.default_rng(0)
    pairs = random.integers(50, size=(80, 2), dtype=np.int32)
    chosen = random.random(80) < 0.5
    assert np.array_equal(connected(50, pairs, chosen), components(50, pairs[chosen]))


def test_competition_puts_a_border_on_its_edge_and_leaves_those_within_a_region():
    columns = np.indices((8, 12))[1]
    values = np.float32(9 * (columns >= 5))[..., None]
    atoms = np.digitize(columns, [2, 7]).astype(np.int32)
    owners = np.int32([0, 0, 1])
    sums = statistics(values, np.ones((8, 12), np.float32), owners[atoms])
    regions = Merged(owners, Adjacency(sums, None, None), None)
    moved = competed(values, atoms, regions, PRICES._replace(max_variance=1.0), [1, 1])
    assert np.array_equal(moved, np.digitize(columns, [2, 5]))


def test_a_plane_has_the_energy_of_its_least_squares_residuals():
    positions = np.mgrid[9000:9006, 20:27, 5:10]
    values = noise((6, 7, 5), 2) + np.float32(positions[1, ..., None] * [0.5, -1])
    labels = np.int32(positions[2] > 6)
    weights = np.ones(labels.shape, np.float32)
    products = position_products(Pixels(values, weights, None, 0), labels, np.s_[9000:9006, 20:27, 5:10])
    plane = energies(Moments(statistics(values, weights, labels), products), PRICES)[1][1]
    own = labels == 1
    residual = np.linalg.lstsq(np.vstack([weights[own], positions[:, own]]).T, values[own].astype(float))[1].sum()
    count = (own.sum() - 1) * PRICES.values_per_pixel
    misfit = (4 + count) / 2 * np.log((4 + residual) / (4 + count)) + count / 2
    assert plane == pytest.approx(misfit + 4 * (PRICES.region + PRICES.log_area * np.log(1 + own.sum())), abs=0.2)


# The model


@pytest.mark.parametrize("shape", [(90, 120), (20, 30, 40)])
def test_a_ramp_is_one_region_and_what_lies_on_it_is_another(shape, monkeypatch):
    monkeypatch.setattr(posterior, "_TILE_PIXELS", {2: 64**2, 3: 24**3})
    truth = np.zeros(shape, int)
    truth[..., 8:14, 8:14] = 1
    result = raster(noise(shape, 1) + (8 * np.indices(shape)[-1] / shape[-1] + 7 * truth)[..., None])
    assert [region.family for region in result.regions] == ["shading", "flat"]
    assert covering(result.labels, truth) > 0.995
    assert not result.boundary_probability[..., 20:].any()


def test_steps_are_not_a_ramp():
    truth = np.indices((60, 120))[1] // 20
    assert covering(raster(noise(truth.shape, 1) + 3 * truth[..., None]).labels, truth) > 0.98


@pytest.mark.parametrize("blur", [0, 1])
def test_the_noise_is_measured_between_the_borders(blur):
    """A Gaussian blur of σ makes 4π σ² pixels count as one."""
    bands = mosaic(cells((128, 128), 30), 3, 5, blur)
    whitening = estimate_noise(bands, np.ones((128, 128), bool), [1, 1], Run("", None, 0, 1, False))
    extent = 4 * np.pi * blur**2 or 1
    assert 3 / whitening.prices.values_per_pixel == pytest.approx(extent, rel=0.25)
    assert np.linalg.svd(whitening.axes)[1] ** -2 == pytest.approx([extent] * 3, rel=0.3)


@pytest.mark.parametrize(
    ("shape", "bands", "blur"), [((96, 96), 1, 0), ((96, 96), 5, 1.5), ((32, 32), 60, 0), ((20, 24, 24), 1, 1)]
)
def test_noise_alone_is_one_region(shape, bands, blur):
    result = raster(noise(shape, bands, blur))
    assert len(result.regions) == 1
    assert result.boundary_probability.mean() < 0.05


def test_one_band_of_eight_is_enough():
    image = np.random.default_rng(0).normal(0.5, 0.02, (96, 96, 8))
    image[..., 5] += 0.2 * (np.arange(96) // 32)
    assert covering(fw.segment(image, channel_axis=-1).labels, np.indices((96, 96))[1] // 32) == 1


@pytest.mark.parametrize("bands", [2, 4])
def test_a_last_band_that_is_not_alpha_counts(bands):
    image = np.rint(100 + 3 * noise(TRUTH.shape, bands)).astype(np.uint8)
    image[10:15, 20:25, -1] += 30
    assert [region.area for region in fw.segment(image).regions] == [TRUTH.size - 25, 25]


def test_units_and_bands_that_say_nothing_new_change_nothing():
    expected = raster(CUBE).labels
    assert covering(expected, TRUTH) > 0.99
    scaled = CUBE * np.geomspace(1e-12, 1e12, 6) + [0, 0, 0, 1e9, 0, 0]
    padded = np.dstack([CUBE, CUBE[..., 0] - CUBE[..., 1], CUBE[..., 2], np.full(TRUTH.shape, 7)])
    for labels in (raster(scaled).labels, raster(padded).labels, fw.segment(CUBE.T, channel_axis=0).labels.T):
        assert covering(labels, expected) > 0.995


def test_a_blurred_edge_is_no_region_and_nor_is_the_noise_of_bright_counts():
    truth = cells((96, 96), 20)
    means = np.random.default_rng(0).normal(size=(20, 4))[truth]
    blurred = ndimage.gaussian_filter(10 * means, (0.8, 0.8, 0)) + noise(truth.shape, 4)
    for image in (blurred, np.random.default_rng(0).poisson(np.exp(3 + 1.2 * means))):
        assert covering(raster(image).labels, truth) > 0.96


def test_haze_that_all_bands_share_makes_no_regions():
    truth = cells((96, 96), 20)
    result = raster(mosaic(truth, 8, 1.5) + noise(truth.shape, 1, blur=1, seed=3))
    assert len(result.regions) == 20
    assert covering(result.labels, truth) > 0.97


def test_small_fields_and_thin_roads_survive_in_a_scene_of_many_tiles(monkeypatch):
    monkeypatch.setattr(posterior, "_TILE_PIXELS", {2: 64**2})
    truth = np.zeros((200, 200), int)
    for number, corner in enumerate(range(2, 190, 15), 1):
        truth[corner : corner + 4, corner : corner + 4] = number
    truth[100, 120:190] = truth.max() + 1
    image = noise(truth.shape, 5) + np.float32([0, 6, 0, -6, 0]) * (truth > 0)[..., None]
    result = raster(image, threads=1)
    assert (len(result.regions), covering(result.labels, truth)) == (truth.max() + 1, 1)
    assert np.array_equal(result.boundary_probability, raster(image, threads=3).boundary_probability)


def test_it_is_purer_than_its_peers_with_fewer_regions():
    truth = cells((96, 96), 60)
    image = mosaic(truth, 3, 1.5)
    ours = raster(image).labels
    for peer in (
        segmentation.felzenszwalb(image, 300, 1, 40),
        segmentation.slic(image, 90, 0.1, sigma=1, convert2lab=False),
    ):
        assert len(np.unique(peer)) >= len(np.unique(ours))
        assert purity(ours, truth) > purity(peer, truth) + 0.03


def test_indian_pines(data):
    file = np.load(data / "real" / "pines.npz")
    labels = fw.segment(file["cube"], channel_axis=-1).labels
    assert labels.max() < 400
    assert purity(labels, file["truth"]) > 0.975


def test_doubt_gives_alternatives_and_borders_of_middling_probability():
    image = mosaic(cells((80, 80), 60), 3, 0.7)
    result = raster(image, solutions=3)
    assert len({len(other.regions) for other in result.alternatives}) > 1
    assert sum(other.weight for other in result.alternatives) == pytest.approx(1)
    assert np.array_equal(result.labels, raster(image).labels)
    assert len(raster(image, scale=0.5).regions) > len(result.regions) > len(raster(image, scale=2).regions)
    shares = result.boundary_probability
    on_border = segmentation.find_boundaries(result.labels)
    assert shares[on_border].mean() > 0.8 > 0.1 > shares[~on_border].mean()
    assert ((shares > 0.2) & (shares < 0.8)).any()


def test_regions_have_the_means_of_the_bands_and_a_synthesis_like_them():
    image = np.rint(20 * CUBE + 3000).astype(np.uint16)
    result = pickle.loads(pickle.dumps(raster(image)))
    assert [region.area for region in result.regions] == sorted(np.bincount(result.labels.ravel()), reverse=True)
    for region in result.regions:
        np.testing.assert_allclose(region.colour, image[result.labels == region.label].mean(axis=0), rtol=1e-6)
    drawn = result.synthesize(seed=5)
    assert (drawn.shape, drawn.dtype) == (image.shape, image.dtype)
    assert (drawn - image.astype(float)).std() == pytest.approx(20 * 2**0.5, rel=0.05)


def test_volumes():
    truth = cells((20, 24, 28), 8)
    volume = mosaic(truth, 2, 6)
    result = fw.segment(volume, mask=truth > 0, solutions=2)
    assert covering(result.labels, truth) > 0.98
    assert np.array_equal(result.labels < 0, truth == 0)
    assert result.synthesize().shape == volume.shape
    plot(result.panels(), Figure).draw_without_rendering()
    assert fw.segment(volume[..., 0]).labels.shape == truth.shape
    assert fw.segment(volume[..., :3, 0], spacing=(1, 1, 4)).labels.shape == (20, 24, 3)
    assert fw.segment(volume[..., 0], mask=np.ones((20, 24))).labels.shape == (20, 24)


def test_bands_are_told_from_slices_or_else_refused():
    bands = mosaic(cells((96, 96), 30), 8, 4)
    spectra = ndimage.gaussian_filter1d(mosaic(cells((64, 64), 20), 80, 6), 2) + 10 * np.sin(np.arange(80))
    volume = mosaic(cells((30, 64, 64), 60), 1, 4)[..., 0]
    for image, expected in (
        (bands, (2, -1)),
        (bands.T, (2, 0)),
        (bands.T[:3], (2, 0)),
        (spectra, (2, -1)),
        (np.ma.masked_greater(spectra.T, 20), (2, 0)),
        (volume, (3, None)),
        (volume.T, (3, None)),
        (np.stack([volume, volume]), (3, 0)),
    ):
        assert image_axes(image, None) == expected
    assert np.array_equal(fw.segment(np.moveaxis(bands, -1, 0)).labels, raster(bands).labels)

    alike = bands[..., :1] + noise((96, 96), 6)  # A thin slab, or bands that say the same
    for image in (alike, alike.T, noise((64, 64), 8), np.zeros((30, 2, 64, 64))):
        with pytest.raises(ValueError, match=r"not clear.*channel_axis"):
            fw.segment(image)
    assert image_axes(alike.T, None, mask=np.ones((96, 96))) == (2, 0)
    assert image_axes(alike, None, spacing=(1, 1)) == (2, -1)
    assert image_axes(alike, None, spacing=(1, 1, 1)) == image_axes(alike, None, mask=alike) == (3, None)

    np.save("bands.npy", bands.T)
    np.save("alike.npy", alike)
    assert run("segment", "bands.npy", "-o", "l.npy")["shape"] == [96, 96]
    assert "not clear" in refusal("segment", "alike.npy", "-o", "l.npy")
    assert run("segment", "alike.npy", "-o", "l.npy", "--spacing", "1,1,1")["shape"] == [96, 96, 6]


def test_fibres_and_layers_are_volumes_though_their_slices_have_the_same_edges():
    z, y, x = np.indices((24, 48, 48))
    for truth in (np.hypot(y - 24, x - 24) < 14, z // 8, z // 12 + 2 * (y // 24) + 4 * (x // 24)):
        assert image_axes(truth + np.random.default_rng(0).normal(0, 0.2, truth.shape), None) == (3, None)


def test_real_cubes_are_never_volumes_and_real_scans_are(data):
    for name in ("pines", "sentinel"):
        cube = np.load(data / "real" / f"{name}.npz")["cube"]
        assert (image_axes(cube, None), image_axes(cube.T, None)) == ((2, -1), (2, 0))
    for name, scan in np.load(data / "real" / "hippocampus.npz").items():
        assert name.startswith("truth") or image_axes(scan, None) == (3, None)


def test_soft_alpha_makes_a_photograph_and_textured_alpha_a_warning():
    rgb = samples.coffee()[::8, ::8]
    rows, columns = np.indices(rgb.shape[:2])
    for alpha in (columns / 150, np.exp(-((rows - 25) ** 2 + (columns - 37) ** 2) / 900), (columns // 20 + 1) / 4):
        rgba = np.dstack([rgb, np.uint8(np.rint(255 * alpha))])
        expected = fw.segment(rgba, kind="photograph").labels
        assert np.array_equal(fw.segment(rgba).labels, expected)
    spoiled = rgba / 255
    spoiled[3, 3, 3] = -9999
    assert has_alpha(spoiled, np.ones(rows.shape, bool))
    tifffile.imwrite("in.tif", rgba)
    assert run("segment", "in.tif", "-o", "l.npy")["kind"] == "photograph"
    with pytest.warns(UserWarning, match='kind="photograph" if it is alpha'):
        fw.segment(np.dstack([rgb, 255 - rgb[..., 2]]))


def test_a_border_between_thick_slices_costs_less():
    truth = np.indices((8, 40, 40))[0] // 4
    volume = noise(truth.shape, 1)[..., 0] + truth
    assert covering(fw.segment(volume, spacing=(8, 1, 1)).labels, truth) > 0.95
    assert len(fw.segment(volume, spacing=(1, 8, 8)).regions) == 1


def test_no_data_is_never_read_and_narrow_gaps_part_nothing():
    valid = np.random.default_rng(0).random(TRUTH.shape) > 0.3
    valid[20:23] = valid[:, :4] = False
    expected = raster(CUBE, mask=valid)
    assert np.array_equal(expected.labels >= 0, valid)
    assert covering(expected.labels, TRUTH) > 0.97
    assert not expected.boundary_probability[~valid].any()
    for filler, options in ((np.nan, {}), (np.inf, {"mask": valid})):
        result = raster(np.where(valid[..., None], CUBE, filler), **options)
        assert np.array_equal(result.labels, expected.labels)
        assert result.regions == expected.regions


def test_strays_and_a_blank_margin_change_nothing_much():
    spoiled = CUBE.copy()
    spoiled[5, 5, 2] = spoiled[30] = -9999
    result = raster(spoiled)
    assert result.labels.min() == 0
    assert covering(result.labels, TRUTH) > 0.98
    assert np.min([region.colour for region in result.regions]) > -20
    padded = raster(np.pad(CUBE, ((70, 70), (70, 70), (0, 0)))).labels
    assert padded[70:-70, 70:-70].min() > 0
    assert covering(padded[70:-70, 70:-70], TRUTH) > 0.98


@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 50, 5), (2, 3, 40), (30, 30, 1), (1, 1, 1, 1), (3, 1, 20, 2)])
def test_blank_and_tiny_rasters(shape):
    blank = raster(np.full(shape, 77, np.uint8), solutions=3)
    assert len(blank.regions) == 1
    assert (blank.synthesize() == 77).all()
    assert len(raster(np.random.default_rng(0).random(shape)).regions) == 1


def test_a_raster_without_noise_is_exact():
    assert covering(raster(np.random.default_rng(0).random((12, 5))[TRUTH]).labels, TRUTH) == 1
    marks = np.zeros((64, 64, 5))
    marks[50:60, 50:60, 1] = marks[20, 20:60, 2] = 1
    assert [region.area for region in raster(marks).regions[1:]] == [100, 40]


def test_a_time_limit_gives_a_coarser_answer_and_otherwise_changes_nothing():
    truth = cells((300, 300), 6)
    image = mosaic(truth, 5, 4)
    with pytest.warns(fw.TimeLimitWarning, match="coarser"):
        hurried = raster(image, mask=truth > 0, time_limit=0)
    assert (hurried.stopped, hurried.boundary_probability.shape) == ("time_limit", truth.shape)
    assert np.array_equal(hurried.labels < 0, truth == 0)
    assert covering(hurried.labels, truth) > 0.95
    assert sum(region.area for region in hurried.regions) == (truth > 0).sum()
    assert np.array_equal(raster(image, time_limit=1e4).labels, raster(image).labels)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (CUBE, {"kind": "map"}, "kind"),
        (CUBE, {"spacing": (1, 0, 1)}, "spacing"),
        (CUBE, {"spacing": (1, 1, 1), "channel_axis": 2}, "spacing must be 2"),
        (CUBE[..., 0], {"spacing": (1, 1), "kind": "photograph"}, "spacing"),
        (CUBE, {"channel_axis": 3}, "channel_axis"),
        (CUBE, {"mask": np.ones((3, 3))}, "mask must have the shape"),
        (np.full((4, 4, 5), np.inf), {"channel_axis": -1}, "inf at pixel"),
        (CUBE * [1, 1, np.nan, 1, 1, 1], {"channel_axis": -1}, "no data in band 2"),
        (np.zeros((2,) * 5), {}, "spatial axes"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        fw.segment(image, **options)


# The command, and polygons

TRANSFORM = rasterio.Affine(10, 1, 500_000, 2, -10, 4_000_000)


def write_scene(values, crs="EPSG:32633", alpha=False):
    rows, columns, count = values.shape
    options = {"count": count, "dtype": values.dtype, "crs": crs, "transform": TRANSFORM, "photometric": "minisblack"}
    with rasterio.open("in.tif", "w", "GTiff", columns, rows, **options) as file:
        if alpha:
            file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
        file.write(np.moveaxis(values, -1, 0))


def test_polygons_are_valid_and_hold_exactly_their_regions():
    image = CUBE.copy()
    image[15:27, 30:50] = 30 + noise((12, 20), 6)
    image[19:23, 38:42] -= 15
    image[30:33] = image[3:12, 3:12] = image[12, 12] = np.nan
    write_scene(image)
    facts = run(
        "segment", "in.tif", "-o", "l.tif", "--polygons", "p.geojson", "--synthesis", "s.tif", "--report", "r.html"
    )
    collection = json.loads(Path("p.geojson").read_text())
    assert collection["crs"]["properties"]["name"] == "urn:ogc:def:crs:EPSG::32633"
    result = fw.segment(image, channel_axis=-1, spacing=(101**0.5, 104**0.5))
    assert collection == json.loads(json.dumps(fw.polygons(result, TRANSFORM, "EPSG:32633")))
    labels = read("l.tif").values[..., 0]
    assert read("s.tif").values.shape == image.shape
    rows, columns = np.indices(labels.shape)
    kinds = set()
    assert len(collection["features"]) == facts["regions"]
    for feature in collection["features"]:
        shape = shapely.from_geojson(json.dumps(feature))
        own = labels == feature["properties"]["region"]
        assert shape.is_valid
        assert np.array_equal(
            shapely.contains_xy(shape, *np.reshape(rasterio.transform.xy(TRANSFORM, rows, columns), (2, *own.shape))),
            own,
        )
        assert feature["properties"]["area"] == pytest.approx(shape.area)
        assert feature["properties"]["mean_6"] == pytest.approx(image[own][:, 5].mean(), abs=1e-4)
        for part in shapely.get_parts(shape):
            assert part.exterior.is_ccw and not any(hole.is_ccw for hole in part.interiors)
            kinds |= {shape.geom_type, *(["hole"] * len(part.interiors))}
    assert kinds == {"Polygon", "MultiPolygon", "hole"}


def test_polygons_name_any_system_but_that_of_the_standard():
    result = raster(CUBE)
    custom = rasterio.CRS.from_proj4("+proj=laea +lat_0=12 +lon_0=34 +ellps=GRS80")
    assert rasterio.CRS.from_wkt(fw.polygons(result, TRANSFORM, custom)["crs"]["properties"]["name"]) == custom
    assert "crs" not in fw.polygons(result, rasterio.Affine.scale(0.001, -0.001), "EPSG:4326")
    with pytest.raises(ValueError, match="needs the transform"):
        fw.polygons(result, crs=custom)
    Image.fromarray(PICTURE).save("in.png")
    assert run("segment", "in.png", "-o", "l.png", "--polygons", "p.geojson")["kind"] == "photograph"
    shapes = shapely.from_geojson(Path("p.geojson").read_text())
    assert (shapes.bounds, shapes.area) == ((0, 0, *PICTURE.shape[1::-1]), PICTURE[..., 0].size)


def test_a_files_fourth_band_counts_unless_it_is_alpha():
    image = np.rint(100 + 3 * noise(TRUTH.shape, 4)).astype(np.uint8)
    image[10:15, 20:25, 3] += 30
    np.save("in.npy", image)
    assert run("segment", "in.npy", "-o", "l.npy")["regions"] == 2
    for is_called_alpha in (False, True):
        write_scene(image, alpha=is_called_alpha)
        assert run("segment", "in.tif", "-o", "l.npy")["regions"] == 2
    image[..., 3] = 255 * (TRUTH > 0)
    write_scene(image, alpha=True)
    assert run("segment", "in.tif", "-o", "l.npy")["kind"] == "raster"
    assert np.array_equal(np.load("l.npy") < 0, TRUTH == 0)


def test_a_scan_keeps_its_axes_and_spacing_and_has_no_polygons():
    truth = cells((20, 18, 8), 5)
    affine = np.diag([1, 1, 3, 1])
    nibabel.save(nibabel.Nifti1Image(truth * 8 + noise(truth.shape, 1)[..., 0].astype(np.float32), affine), "in.nii")
    run("segment", "in.nii", "-o", "l.nii", "--boundaries", "b.nii", "--alternatives", "a.nii", "--synthesis", "s.nii")
    saved = nibabel.load("l.nii")
    assert covering(saved.get_fdata(), truth) > 0.99
    assert np.array_equal(saved.affine, affine)
    assert "2D" in refusal("segment", "in.nii", "-o", "l.nii", "--polygons", "p.geojson")
    assert "2D" in refusal("segment", "in.nii", "-o", "l.nii", "--kind", "photograph")


def test_reconstruct_lifts_a_photograph_once_and_opens_a_hint_once(monkeypatch):
    calls = []

    def counted(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, **kw: calls.append((name, args[0])) or function(*args, **kw))

    counted(reconstructing, "from_photograph")
    counted(images, "_open")
    opaque = np.indices(PICTURE.shape[:2])[0] > 20
    Image.fromarray(np.dstack([PICTURE, opaque * np.uint8(255)])).save("in.png")
    run("reconstruct", "in.png", "-o", "a.obj")
    assert [name for name, _ in calls].count("from_photograph") == 1
    write_scene(PICTURE[..., :1])
    Path("in.tif").rename("hint.tif")
    write_scene(PICTURE)
    run("reconstruct", "in.tif", "-o", "a.obj", "--depth-hint", "hint.tif")
    assert [path.name for name, path in calls if name == "_open"].count("hint.tif") == 1
