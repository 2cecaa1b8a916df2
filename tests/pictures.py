"""Drawn pictures whose right answers are known. The benchmarks use them too."""

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import data as samples

from fieldwalk.compute.run import Run
from fieldwalk.parsing.proposals.detections import distinct
from fieldwalk.tasks.parse.proposals import detect
from fieldwalk.tasks.photograph import as_photograph


def mosaic(seed, channels=3):
    """Six patches, their labels and families. The last four have the same mean, and three of them the same variance."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:240, :360]
    centres = 120 * (np.argwhere(np.ones((2, 3))) + rng.uniform(0.25, 0.75, (6, 2)))[rng.permutation(6)]
    truth = np.argmin([np.hypot(y - row, x - column) for row, column in centres], axis=0)
    grains = [ndimage.gaussian_filter(rng.normal(size=y.shape), sigma) for sigma in ((0.3, 2), (2, 0.3), 1.5)]
    ramp = 0.75 + (x - centres[1, 1]) / 700 + (y - centres[1, 0]) / 900
    patches = [0.25, ramp, 0.5, *(0.5 + 0.1 * grain / grain.std() for grain in grains)]
    image = np.choose(truth, patches)[..., None] + rng.normal(0, 0.015, (*y.shape, channels))
    return image.clip(0, 1).squeeze(), truth, ["flat", "shading", "flat", "texture", "texture", "texture"]


def drawn(lines=(), dots=(), width=3, shape=(240, 320), ink=0.15, paper=0.8, noise=0.02, seed=0):
    """Polylines and dots, as (x, y) with whole numbers at the centres of pixels, on noisy paper."""
    page = Image.new("L", (4 * shape[1], 4 * shape[0]))
    pen = ImageDraw.Draw(page)
    for line in lines:
        pen.line([tuple(4 * np.asarray(point) + 1.5) for point in line], 255, round(4 * width), joint="curve")
    for dot in dots:
        pen.circle(tuple(4 * np.asarray(dot) + 1.5), 2 * width, 255)
    cover = np.asarray(page.reduce(4)) / 255
    return (paper + (ink - paper) * cover + np.random.default_rng(seed).normal(0, noise, shape)).clip(0, 1)


def stripes(period=8, angle=0.0, seed=0):
    """A striped square on a plain ground, and where it is."""
    (y, x), rng = np.mgrid[:240, :320], np.random.default_rng(seed)
    inside = (abs(y - 120) < 70) & (abs(x - 160) < 80)
    dark = (0.2 * period + 0.5 - abs((x * np.cos(angle) + y * np.sin(angle)) % period - period / 2)).clip(0, 1)
    return 0.7 - 0.45 * inside * dark + rng.normal(0, 0.02, y.shape), inside


def planted(count, shape, size):
    """Boxes of one size at random places."""
    corners = np.random.default_rng(0).uniform(0, np.subtract(shape[1::-1], size), (count, 2))
    return np.hstack([corners, corners + size])


def sign(text):
    """A photograph with a sign on it, and the box of the text."""
    page = Image.fromarray(samples.coffee())
    font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSerif.ttf", 44)
    pen = ImageDraw.Draw(page)
    pen.rectangle((30, 20, 570, 110), (20, 60, 140))
    pen.text((50, 40), text, (250, 250, 230), font)
    return np.asarray(page), pen.textbbox((50, 40), text, font)


def detections(image, kind, detector=None, threads=None):
    """The faces or words that `parse` would consider, without the cost of its regions."""
    with Run("", None, 0, threads, progress=False) as run:
        return distinct(detect(as_photograph(image, None, None, crop=True, max_pixels=np.inf), kind, detector, run))


def solid(kind, rng):
    """The vertices and outward faces of a "cube", "box", "prism", "pyramid" or "L-block" of random proportions."""
    wide, deep, tall = (1, 1, 1) if kind == "cube" else rng.uniform(0.6, 1.4, 3)
    sides = {"prism": rng.choice([3, 5, 6]), "pyramid": rng.choice([3, 4, 4])}.get(kind)
    if sides:
        base = 0.7 * np.exp(2j * np.pi * np.arange(sides) / sides)
    elif kind == "L-block":
        u, v = rng.uniform(0.35, 0.65, 2)
        base = np.array([0, 1, 1, u, u, 0]) * wide + 1j * np.array([0, 0, v, v, 1, 1]) * deep
    else:
        base = np.array([0, wide, wide + 1j * deep, 1j * deep])
    n, floor = len(base), np.column_stack([base.real, base.imag, 0 * base.real])
    ring = [(i, (i + 1) % n) for i in range(n)]
    if kind == "pyramid":
        return np.vstack([floor, [0, 0, tall + 0.3]]), [list(range(n))[::-1], *([a, b, n] for a, b in ring)]
    faces = [list(range(n))[::-1], list(range(n, 2 * n)), *([a, b, n + b, n + a] for a, b in ring)]
    return np.vstack([floor, floor + np.array([0, 0, tall])]), faces


def posed(vertices, rng, rotation=None, size=320):
    """Vertices turned at random, and scaled to fill most of a square picture."""
    turned = (Rotation.random(rng=rng) if rotation is None else rotation).apply(vertices - vertices.mean(axis=0))
    return turned * 0.42 * size / abs(turned[:, :2]).max() + [size / 2, size / 2, 0]


def facing(vertices, faces):
    """The faces that look towards the eye, which is at negative z."""
    places = vertices[:, :2] @ [1, 1j]
    return [face for face in faces if (places[face].conj() * np.roll(places[face], -1)).imag.sum() < 0]


def wire(vertices, faces, size=320, **style):
    return drawn(
        [vertices[[*face, face[0]], :2][i : i + 2] for face in faces for i in range(len(face))],
        shape=(size, size),
        **style,
    )


def depth_correlation(shape, vertices, tolerance=8):
    """With the depths of the nearest vertices of a solution, or 0 if one is further than `tolerance`."""
    gaps = np.linalg.norm(vertices[:, None, :2] - shape.vertices[:, :2], axis=2)
    return np.corrcoef(vertices[:, 2], shape.vertices[gaps.argmin(axis=1), 2])[0, 1] * (
        gaps.min(axis=1).max() < tolerance
    )


def random_frame(seed):
    """A wire frame of a random kind, pose, line width and noise; its kind; and its vertices."""
    rng, kind = np.random.default_rng(seed), ["box", "prism", "pyramid", "L-block"][seed % 4]
    vertices, faces = solid(kind, rng)
    vertices = posed(vertices, rng)
    return wire(vertices, faces, width=rng.uniform(1, 5), noise=rng.uniform(0, 0.08), seed=seed), kind, vertices


def pair_order(depth, truth):
    """The share of 20,000 pairs of measured pixels, one over 10% farther than the other, that are in order."""
    far, near = np.random.default_rng(0).choice(np.flatnonzero(truth), (2, 400_000))
    far, near = (side[truth.flat[far] > 1.1 * truth.flat[near]][:20_000] for side in (far, near))
    return (np.sign(depth.flat[far] - depth.flat[near]).mean() + 1) / 2


MASKS = ("disc", "wedge", "holes", "stripes", "specks")


def mask(kind, shape):
    """Where there is data, under one of the `MASKS`."""
    rows, columns = shape[:2]
    y, x = np.indices((rows, columns))
    random = np.random.default_rng(0)
    if kind == "disc":
        return np.hypot(y / rows - 0.5, x / columns - 0.5) < 0.45
    if kind == "wedge":
        return y / rows + x / columns > 0.7
    if kind == "holes":
        field = ndimage.gaussian_filter(random.normal(size=y.shape), rows / 25)
        return field < np.quantile(field, 0.8)
    if kind == "stripes":
        return (y + x // 8) % 40 >= 8
    return random.random(y.shape) > 0.1
