import numpy as np
import pictures
import pytest
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.runner import run_chain
from fieldwalk.shape.lifting import DepthSampler
from fieldwalk.shape.prior import CLOSURE_REWARD, LENGTH, SLANT, DepthPrior, depth_prior
from fieldwalk.shape.sketch import Sketch

OBLIQUE = Rotation.from_euler("yx", (28, 22), degrees=True)


def block(kind="cube", rotation=OBLIQUE, size=320):
    vertices, faces = pictures.solid(kind, np.random.default_rng(0))
    return pictures.posed(vertices, None, rotation, size), faces


@pytest.mark.parametrize("style", [{}, {"ink": 1, "paper": 0, "width": 1, "noise": 0}, {"size": 1400, "width": 9}])
def test_a_necker_cube_has_two_equal_readings(style):
    vertices, faces = block(size=style.get("size", 320))
    result = fw.reconstruct(pictures.wire(vertices, faces, **style))
    assert result.kind == "drawing"
    assert sorted(pictures.depth_correlation(shape, vertices) for shape in result.solutions) == pytest.approx(
        [-1, 1], abs=0.005
    )
    for shape in result.solutions:
        assert (len(shape.vertices), len(shape.edges), len(shape.faces), len(shape.triangles())) == (8, 12, 6, 12)
        assert shape.weight == pytest.approx(0.5, abs=0.06)
        assert np.ptp(shape.vertices[:, 2]) == pytest.approx(np.ptp(vertices[:, 2]), rel=0.05)
    x, y, z = result.solutions[0].vertices[result.solutions[0].vertices[:, 2].argmin()]
    assert result.depth[round(y), round(x)] == pytest.approx(z, rel=0.05)
    assert result.depth[0, 0] == result.depth.max()


def test_both_readings_are_found_without_the_mirror_jump():
    vertices, faces = block()
    edges = np.unique(np.sort([(face[i - 1], face[i]) for face in faces for i in range(4)]), axis=0)
    prior, _ = depth_prior(Sketch(vertices[:, :2] @ [1, 1j], edges, faces, curves=[], hidden_count=0, outline=[]))
    draws = []
    for seed in range(6):
        sampler = DepthSampler(prior, np.random.default_rng(seed), mirror_share=0.0)
        [population] = run_chain(sampler.chain(draws=1), Run("", None, 0, 1, False))
        draws.append(population.depths)
    correlations = np.corrcoef(vertices[:, 2], np.vstack(draws))[0, 1:]
    assert (abs(correlations) > 0.98).all()
    assert 0.25 < (correlations > 0).mean() < 0.75


def hidden_share(closure_error=0.0):
    """One seen depth and one hidden: how often the corner exists, by the chain and by quadrature."""
    # One pair of measures that never agree costs most of what the corner gains.
    weight = (CLOSURE_REWARD - 2) / (np.log(1 + np.log(1e-6) ** 2) / 2) + closure_error
    prior = DepthPrior(
        xy=np.array([[0.0, 0], [1, 0]]),
        gaussian_rows=np.array([[1.0, 0], [-20, 20], [0, 1e-9]]),
        gaussian_owners=np.array([0, 1, 1]),
        measures=np.array([[SLANT, 0, 0, 0], [LENGTH, 0, 0, 0]]),
        similar_pairs=np.array([[0, 1, 1]]),
        similarities=np.array([[weight, 1.0, 0]]),
        corner_guesses=np.array([[1.0, 0]]),
        corner_covers=np.array([[0.98, 0]]),
        convexity=np.array([0.3, 0]),
    )
    sampler = DepthSampler(prior, np.random.default_rng(0))
    population = sampler.start(3000)
    sampler.advance(population, temperature=1.0, moves=1500)
    seen, gap = np.meshgrid(np.linspace(-5, 5, 801), np.linspace(-0.3, 0.3, 1201))
    density = np.exp(np.tanh(3 * seen) - seen**2 / 2)
    present = (density * np.exp(2 - 200 * gap**2) * (gap > -0.02 * seen)).sum() * 0.0005
    return population.exists[:, 1].mean(), present / (present + density[0].sum())


def test_the_jump_for_a_hidden_corner_matches_quadrature():
    found, exact = hidden_share()
    assert 0.2 < exact < 0.8
    assert found == pytest.approx(exact, abs=0.03)
    assert hidden_share(0.2)[0] != pytest.approx(exact, abs=0.06)


@pytest.mark.slow
def test_random_frames_come_back():
    frames = map(pictures.random_frame, range(200, 220))
    best = [
        max(pictures.depth_correlation(shape, vertices) for shape in fw.reconstruct(image).solutions)
        for image, _, vertices in frames
    ]
    assert np.mean(np.array(best) > 0.95) >= 0.8


def shaded(vertices, faces):
    page = Image.new("RGB", (1280, 1280), (235, 235, 235))
    for face, grey in zip(faces, (60, 120, 180)):
        ImageDraw.Draw(page).polygon([tuple(4 * point + 1.5) for point in vertices[face, :2]], (grey, grey, 90))
    return np.asarray(page.reduce(4))


@pytest.mark.parametrize("draw", [pictures.wire, shaded])
@pytest.mark.parametrize("angles", [(28, 22, 0), (-50, 35, 20)])
def test_an_opaque_box_gets_its_hidden_corner_back(draw, angles):
    vertices, faces = block("box", Rotation.from_euler("yxz", angles, degrees=True))
    shape = fw.reconstruct(draw(vertices, pictures.facing(vertices, faces))).solutions[0]
    assert (len(shape.vertices), len(shape.edges), len(shape.faces), shape.hidden.sum()) == (8, 12, 6, 1)
    assert pictures.depth_correlation(shape, vertices, 5) > 0.98
    assert shape.vertices[shape.hidden, 2] == shape.vertices[:, 2].max()


def test_a_stem_is_a_smooth_space_curve():
    turn = np.linspace(0, 3 * np.pi, 200)
    line = np.column_stack([160 + 35 * np.sin(turn), 20 + 21 * turn])
    shape = fw.reconstruct(pictures.drawn([line])).solutions[0]
    points = shape.vertices[shape.curves[0]]
    assert (len(shape.curves), shape.faces) == (1, [])
    assert np.linalg.norm(points[:, None, :2] - line, axis=2).min(axis=1).max() < 2
    steps = np.diff(points, axis=0) / np.linalg.norm(np.diff(points, axis=0), axis=1, keepdims=True)
    assert (steps[1:] * steps[:-1]).sum(axis=1).min() > np.cos(0.6)
    assert np.linalg.svd(points - points.mean(axis=0))[1][-1] > 10  # It lies in no plane.


@pytest.mark.parametrize(("opaque", "along", "height"), [(False, 0, 110), (False, 0.5, 250), (True, 0.4, 200)])
def test_a_block_keeps_its_faces_and_the_stem_that_grows_from_it(opaque, along, height):
    vertices, faces = block()
    vertices = 0.7 * vertices + [40, 260, 0]
    drawn_faces = pictures.facing(vertices, faces) if opaque else faces
    edges = [vertices[[face[i - 1], face[i]]] for face in drawn_faces for i in range(4)]
    top, other = min(edges, key=lambda ends: ends[:, 1].sum())
    top, other = sorted((top, other), key=lambda end: end[1])
    foot = top + along * (other - top)
    rise = np.linspace(0, 1, 60)
    stem = foot[:2] + np.column_stack([30 * (1 - np.cos(6 * rise)), -height * rise])
    result = fw.reconstruct(pictures.drawn([*(ends[:, :2] for ends in edges), stem], shape=(500, 320)))
    shape = result.solutions[0]
    assert (len(shape.faces), len(shape.curves), shape.hidden.sum()) == (6, 1, opaque)
    corners = shape.vertices[np.unique(shape.faces)]
    corners = corners[np.linalg.norm(vertices[:, None, :2] - corners[:, :2], axis=2).argmin(axis=1)]
    assert abs(np.corrcoef(corners[:, 2], vertices[:, 2])[0, 1]) > 0.98
    points = shape.vertices[shape.curves[0]]
    assert np.ptp(points[:, 1]) == pytest.approx(height, abs=6)
    depth_at_foot = np.polyval(np.polyfit(vertices[:, 2], corners[:, 2], 1), foot[2])
    assert points[points[:, 1].argmax(), 2] == pytest.approx(depth_at_foot, abs=8)


def test_a_ring_stays_closed():
    turn = np.linspace(0, 6.3, 80)
    shape = fw.reconstruct(
        pictures.drawn([np.column_stack([160 + 80 * np.cos(turn), 120 + 50 * np.sin(turn)])])
    ).solutions[0]
    assert (np.bincount(shape.edges.ravel()) == 2).all()


def test_separate_objects_are_lifted_together():
    vertices, faces = block()
    shape = fw.reconstruct(np.hstack([pictures.wire(vertices, faces), pictures.wire(*block("L-block"))])).solutions[0]
    assert (len(shape.vertices), len(shape.faces), len(shape.triangles())) == (20, 14, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kind": "drawing"}, "no drawing"), ({"kind": "sketch"}, "kind"), ({"depth_hint": [1, 2]}, "2D")],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fw.reconstruct(np.zeros((30, 30)), **options)
