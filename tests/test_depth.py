"""`reconstruct` on photographs."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pictures
import pytest
import rooms
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import softmax
from skimage import data as samples

import fieldwalk as fw
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals import network
from fieldwalk.parsing.proposals.atoms import Atoms
from fieldwalk.shape.photograph import layout
from fieldwalk.shape.photograph.camera import Camera, EdgeVotes, find_camera
from fieldwalk.shape.photograph.depths import Springs, solve
from fieldwalk.shape.photograph.mounts import without_mount
from fieldwalk.shape.photograph.regions import Regions

GROUND, UPRIGHT, OTHER, SKY = range(4)
SMALL = (180, 240)


def room():
    """A tiled floor, two papered walls and their depths, from a camera that looks down a little."""
    y, x = np.mgrid[:240, :320]
    axes = Rotation.from_euler("yx", (0.5, 0.2)).as_matrix()
    rays = np.dstack([x - 159.5, y - 119.5, np.full(x.shape, 272)]) / 272 @ axes
    reach = np.where(rays * [-1, 1, 1] > 0, np.array([-2.5, 1, 3.5]) / (rays + 1e-9), np.inf)
    depth, wall = reach.min(axis=2), reach.argmin(axis=2)
    tiles = ((np.floor(2 * rays * depth[..., None] + 0.25).sum(axis=2)) % 2)[..., None]
    colours = np.array([[0.7, 0.7, 0.5], [0.35, 0.2, 0.15], [0.5, 0.6, 0.8]])[wall] * (1 + 0.15 * tiles)
    return colours + np.random.default_rng(0).normal(0, 0.01, colours.shape), depth, wall == 1


def test_a_room_has_its_horizon_ground_and_depth():
    image, depth, floor = room()
    result = fw.reconstruct(image)
    assert result.kind == "photograph"
    assert result.horizon == pytest.approx([119.5 - 272 * np.tan(0.2)] * 2, abs=10)
    assert ((result.surfaces == 0) == floor).mean() > 0.9
    assert pictures.pair_order(result.depth, depth) > 0.85
    assert result.uncertainty[floor].mean() < result.uncertainty[~floor].mean()
    assert sum(shape.weight for shape in pickle.loads(pickle.dumps(result)).solutions) == pytest.approx(1)
    assert np.array_equal(result.depth, fw.reconstruct(image, threads=1).depth)


def test_a_hint_is_followed():
    image, ramp = samples.coffee()[::2, ::2], np.indices((200, 300))[1] + 20.0
    for hint in (ramp[::4, ::4], -ramp):
        assert pictures.pair_order(fw.reconstruct(image, depth_hint=hint).depth * np.sign(hint[0, 0]), ramp) > 0.85


def test_a_hint_at_two_points_of_a_fine_grid_is_followed():
    hint = np.full((1600, 2400), np.nan)
    hint[1401, 401], hint[1001, 2001] = -1e200, -2e200
    image = samples.coffee()[::4, ::4]
    depth, reverse = (fw.reconstruct(image, depth_hint=sign * hint).depth for sign in (1, -1))
    assert depth[87, 25] > 1.3 * depth[62, 125]
    assert reverse[62, 125] > 1.3 * reverse[87, 25]


def test_the_far_end_of_a_hint_keeps_its_order(street):
    ramp = np.indices(SMALL)[1]
    depth = fw.reconstruct(street[0].image, depth_hint=np.exp((ramp / 100) ** 3)).depth
    assert np.mean(depth >= 100) < 0.02
    assert pictures.pair_order(depth[:, -60:], ramp[:, -60:] - 170) > 0.85


def test_a_sunset_is_sky():
    scene = rooms.random_landscape(101, (90, 120))
    is_sky = scene.parts == rooms.SKY
    image = np.where(is_sky[..., None], scene.image.mean(axis=-1, keepdims=True), 0.4 * scene.image) * [1, 0.6, 0.35]
    assert np.mean(fw.reconstruct(image).surfaces[is_sky] == SKY) > 0.8


def test_classic_cues_open_no_weights_that_were_fitted_to_photographs(monkeypatch):
    opened = set()
    load = np.load
    monkeypatch.setattr(np, "load", lambda path, **options: opened.add(Path(path).name) or load(path, **options))
    network._layers.cache_clear()
    scene = rooms.random_landscape(101, (90, 120))
    result = fw.reconstruct(scene.image, cues="classic")
    assert opened == {"classic_roles.npz"}
    assert np.mean((result.surfaces == SKY) == (scene.parts == rooms.SKY)) > 0.95
    assert np.mean((result.surfaces == GROUND) == (scene.parts == rooms.FLOOR)) > 0.85
    fw.reconstruct(scene.image)
    assert opened == {"classic_roles.npz", "roles.npz", "network.npz"}


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((1, 1)),
        np.ones((40, 60)),
        np.eye(3),
        np.ones((1, 90)),
        samples.camera()[::3, ::3],
        samples.moon()[::3, ::3],
    ],
)
def test_anything_else_is_a_photograph(image):
    result = fw.reconstruct(image)
    assert (result.kind, result.depth.shape) == ("photograph", image.shape)
    assert np.isfinite(result.depth).all()


def test_a_dim_blurred_room_is_not_a_drawing():
    image = 0.4 * ndimage.gaussian_filter(np.dstack([room()[2] * 0.4 + room()[1] / 9] * 3), (2, 2, 0))
    assert fw.reconstruct(image).kind == "photograph"


def relative_uncertainty(result):
    return np.median((result.uncertainty / result.depth)[result.surfaces != SKY])


@pytest.fixture(scope="module")
def street():
    """The role network was fitted to seeds below 100."""
    scene = rooms.random_street(100, SMALL)
    return scene, fw.reconstruct(scene.image)


def test_the_sky_is_labelled_and_is_beyond_the_street(street):
    scene, result = street
    is_sky = scene.parts == rooms.SKY
    found = result.surfaces == SKY
    assert (found & is_sky).sum() > 0.8 * (found | is_sky).sum()
    assert pictures.pair_order(result.depth, 1.0 + is_sky) > 0.97
    assert np.isfinite(result.depth).all()
    for shape in result.solutions:  # The sky does not stretch the mesh.
        assert shape.vertices[:, 2].max() <= 6.01 * 0.85 * SMALL[1]


def test_houses_are_as_far_as_the_road_at_their_feet(street):
    scene, result = street
    is_foot = (scene.parts[:-1] == rooms.WALL) & (scene.parts[1:] == rooms.FLOOR)
    rows, columns = np.nonzero(is_foot)
    ratios = result.depth[rows - 10, columns] / result.depth[rows + 1, columns]
    assert np.median(abs(np.log(ratios))) < 0.2
    assert np.mean(result.depth[rows - 10, columns] > result.depth[-5, columns]) > 0.95


def test_a_close_up_is_less_certain_than_a_street(street):
    close_up = fw.reconstruct(samples.chelsea()[::3, ::3])
    assert relative_uncertainty(close_up) > 1.5 * relative_uncertainty(street[1])
    assert not (close_up.surfaces == SKY).any()


def test_with_no_edges_ground_or_sky_the_tilt_is_as_doubtful_as_its_prior():
    labels = np.arange(20).reshape(4, 5).repeat(4, 0).repeat(4, 1)
    boundary, coverage = np.zeros(labels.shape), Coverage.whole(labels.shape)
    atoms = Atoms.of(labels, boundary, coverage)
    regions = Regions(np.ones((*labels.shape, 3)), boundary, None, coverage, atoms, np.zeros((1, 20), int))
    camera, _ = find_camera(regions, np.tile([0.0, 1, 0, 0], (20, 1)))
    assert camera.tilt_error == pytest.approx(0.25, abs=0.02)


def test_a_pale_room_has_no_sky_and_its_furniture_is_in_front():
    scene = rooms.random_room(101, SMALL)
    result = fw.reconstruct(scene.image)
    assert not (result.surfaces == SKY).any()
    lower_is_nearer = pictures.pair_order(-np.indices(SMALL)[0], scene.depth)
    assert pictures.pair_order(result.depth, scene.depth) > max(0.85, lower_is_nearer + 0.05)


def test_a_real_street_has_its_sky(data):
    with np.load(data / "real" / "camvid.npz") as frames:
        image, truth = frames["guide"][21], frames["truth"][21]
    result = fw.reconstruct(np.array(Image.fromarray(image).reduce(2)))
    truth = truth[::2, ::2]
    assert pictures.pair_order(result.depth, (truth >= 0) * (1.0 + (truth == 0))) > 0.95
    assert np.mean(result.surfaces[truth == 3] == GROUND) > 0.9


def test_a_mount_is_left_out_but_a_white_sky_and_a_backdrop_are_not():
    def kept(image):
        return without_mount(image, Coverage.whole(image.shape)).valid

    picture = np.full((100, 120, 3), 0.5)
    for colour in (0, 1):
        assert kept(np.pad(picture, ((6, 6), (0, 0), (0, 0)), constant_values=colour)).sum() == 96 * 120
    assert kept(np.pad(picture, ((0, 0), (125, 125), (0, 0)))).sum() == 100 * 116
    assert kept(np.pad(picture, ((60, 35), (0, 0), (0, 0)), constant_values=1)).all()
    assert kept(np.pad(picture, ((6, 0), (0, 0), (0, 0)), constant_values=1)).all()
    is_outside_a_disc = np.hypot(*(np.indices((100, 100)) - 49.5)) > 42
    assert kept(np.dstack([0.5 + 0.5 * is_outside_a_disc] * 3)).all()


def test_springs_give_their_gaussians_mean_and_variance():
    random = np.random.default_rng(0)
    pairs = np.array([[0, 1], [1, 2], [0, 2], [2, 3]])
    held, places, linked, gaps = random.uniform(0.2, 3, (4, 4))
    precision, forces = np.diag(held), held * places
    for (first, second), stiffness, gap in zip(pairs, linked, gaps):
        row = np.eye(4)[first] - np.eye(4)[second]
        precision += stiffness * np.outer(row, row)
        forces += stiffness * gap * row

    anchors, links = (
        Springs(*np.tile(np.array(parts)[:, None], (4000, 1))) for parts in ((held, places), (linked, gaps))
    )
    means, errors = solve(pairs, [anchors], links, random)
    assert means == pytest.approx(np.tile(np.linalg.solve(precision, forces), (4000, 1)))
    assert np.cov(errors.T) == pytest.approx(np.linalg.inv(precision), abs=0.03)


def test_the_layouts_chain_matches_enumeration(monkeypatch):
    monkeypatch.setattr(layout, "_DISTANCES", np.geomspace(0.7, 4, 4))
    labels = np.arange(20).reshape(4, 5).repeat(4, 0).repeat(4, 1)
    boundary, coverage = np.zeros(labels.shape), Coverage.whole(labels.shape)
    regions = Regions(None, boundary, None, coverage, Atoms.of(labels, boundary, coverage), np.zeros((1, 20), int))
    random = np.random.default_rng(0)
    edges = EdgeVotes(random.uniform(0, 0.01, (20, 3)), built=1.0)
    layouts = layout.Layouts(regions, Camera(labels.shape, np.eye(3)), edges, random.dirichlet([8] * 4, 20), 0.0)
    states = np.array(list(itertools.product(range(4), repeat=4)))
    exact = softmax(-layouts.energies(states)) @ (states[..., None] == np.arange(4)).reshape(-1, 16)

    def error(temperature):
        chain = layouts.chain(random, draws=1)
        draws = np.array([(chain.advance([temperature]), chain.read())[1] for _ in range(500)])
        return abs((draws[..., None] == np.arange(4)).mean(axis=0).ravel() - exact).max()

    assert error(1.0) < 0.07 < error(3.0)
