"""The faces and the background that `train_faces.py` learns from, each as a canvas with a margin round its patch.

scikit-image's deep field, retina, moon, coins and astronaut take no part, so that they can serve as checks.
"""

import csv
from io import BytesIO
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy import ndimage
from skimage import data

import fieldwalk as fw
from fieldwalk.parsing.likelihoods.face_network import SIDE, normalised
from fieldwalk.parsing.likelihoods.patches import Poses, Pyramid
from fieldwalk.parsing.proposals.detections import intersections_over_unions

CANVAS = 40
# Where BSDS's training photographs have a face. Model-labelled, roughly.
BSDS_FACES = Path(__file__).with_name("bsds_faces.csv")
# Those that may have other faces as well. They are background only when upside down. Model-labelled, from thumbnails.
CROWDED = {23084, 55075, 56028, 90076, 122048, 145014, 145053, 147062, 151087, 153077, 153093, 156079, 170054}
CROWDED |= {181091, 245051, 246016, 246053, 271008, 361084, 365073, 368078, 370036, 372047}
SAMPLES = ("brick", "cell", "chelsea", "clock", "coffee", "grass", "gravel", "immunohistochemistry", "page", "rocket")
SAMPLES += ("text",)
ORL_POSE = Poses(np.array([46 + 64j]), np.array([90 + 0j]))
ORL_BYTES = 10_318  # Of a sound file. Some copies have files whose line endings were converted.
DRAWINGS = 40  # Of each kind
DRAWING_SIDE = 320
RANDOM_BOXES = 25  # In each picture, beside the cascade's
MAX_FACE_OVERLAP = 0.2  # The intersection over union with a face, under which a box is background


def grey(picture):
    return np.asarray(picture.convert("L"), np.float32) / 255


def canvases(pyramid, poses):
    return pyramid.patches(poses.moved(0, np.log(CANVAS / SIDE)), CANVAS)


def labelled_poses(name):
    with BSDS_FACES.open() as file:
        rows = [row[1:] for row in csv.reader(file) if row[0] == name]
    x, y, side, degrees = np.array(rows, float).reshape(-1, 4).T
    return Poses(x + 1j * y, side * np.exp(1j * np.radians(degrees)))


def aligned(plane, rough, mean_face):
    """The canvas at the pose near `rough` whose detail correlates best with the mean face's."""
    steps = (-0.06, -0.03, 0, 0.03, 0.06)
    right, down, log_growth, angle = np.array(list(product(steps, steps, (-0.1, 0, 0.1), (-0.1, 0, 0.1)))).T
    poses = rough.moved(right + 1j * down, log_growth + 1j * angle)
    pyramid = Pyramid(plane)
    inner = np.s_[..., 3:-2, 4:-4, 1]
    scores = (normalised(pyramid.patches(poses, SIDE))[inner] * mean_face[inner]).sum(axis=(1, 2))
    return canvases(pyramid, poses.take([scores.argmax()]))


def faces(bsds, orl):
    """The canvases from LFW, ORL and BSDS."""
    crops = data.lfw_subset()[:100].astype(np.float32)
    margin = CANVAS // 2
    whole = Poses(np.array([(margin + 12.5) * (1 + 1j)]), np.array([25 + 0j]))
    pyramids = [Pyramid(np.pad(crop, margin, "edge")) for crop in crops]
    lfw = [canvases(pyramid, whole) for pyramid in pyramids]
    mean_face = normalised(np.concatenate([pyramid.patches(whole, SIDE) for pyramid in pyramids])).mean(axis=0)
    sound = [path for path in sorted(orl.glob("s*/*.pgm")) if path.stat().st_size == ORL_BYTES]
    studio = [aligned(grey(Image.open(path)), ORL_POSE, mean_face) for path in sound]
    outdoors = []
    for path in sorted(bsds.glob("*.jpg")):
        poses = labelled_poses(path.stem)
        outdoors += [aligned(grey(Image.open(path)), poses.take([i]), mean_face) for i in range(len(poses.axes))]
    return [np.concatenate(source) for source in (lfw, studio, outdoors)]


def smooth_noise(random, sigma):
    noise = ndimage.gaussian_filter(random.normal(size=(DRAWING_SIDE, DRAWING_SIDE)), sigma)
    return noise / noise.std()


def ovals(random):
    """Soft or sharp ovals, shaded and mottled, on a plain ground: like cells, nebulae, pebbles and buttons."""
    y, x = np.indices((DRAWING_SIDE, DRAWING_SIDE))
    plane = np.full(x.shape, random.uniform(0, 0.7) ** 2)
    mottle = random.uniform(0, 0.3) * smooth_noise(random, random.uniform(1, 4))
    for _ in range(30):
        centre = random.uniform(0, DRAWING_SIDE, 2) @ [1, 1j]
        offsets = (x + 1j * y - centre) * np.exp(1j * random.normal(0, 0.5)) / random.uniform(6, 34)
        radii = np.hypot(offsets.real * random.uniform(1, 1.5), offsets.imag)
        cover = 1 / (1 + radii ** random.choice([2, 4, 8, 30]))
        shading = 1 + random.normal(0, 0.25) * offsets.real + random.normal(0, 0.25) * radii**2
        plane += cover * (random.uniform(0.1, 1) * shading.clip(0.2, 1.8) * (1 + mottle) - plane)
    return plane


def dead_leaves(random):
    """Discs and rectangles of every size that hide one another."""
    page = Image.new("L", (DRAWING_SIDE, DRAWING_SIDE), 128)
    pen = ImageDraw.Draw(page)
    for _ in range(random.integers(200, 2000)):
        corner = random.uniform(-20, DRAWING_SIDE, 2)
        size = np.minimum(3 / random.uniform() ** 0.7, 120) * random.uniform(0.6, 1.6, 2)
        draw = pen.ellipse if random.random() < 0.7 else pen.rectangle
        draw([*corner, *(corner + size)], int(random.integers(256)))
    return grey(page.filter(ImageFilter.GaussianBlur(random.uniform(0.4, 2))))


def clouds(random):
    """Noise at several scales, bent into ridges or spots."""
    noise = sum(random.uniform() * smooth_noise(random, sigma) for sigma in (1, 2, 4, 8))
    bent = (noise, abs(noise), -abs(noise), np.exp(noise))[random.integers(4)]
    return (bent - bent.min()) / np.ptp(bent)


def print_and_frames(random):
    """Letters and outlines, as on a page or a screen."""
    paper, ink = random.permutation([random.integers(100), random.integers(156, 256)]).tolist()
    page = Image.new("L", (DRAWING_SIDE, DRAWING_SIDE), paper)
    pen = ImageDraw.Draw(page)
    fonts = sorted(Path(get_data_path(), "fonts", "ttf").glob("DejaVuS*f.ttf"))
    fonts += sorted(Path(get_data_path(), "fonts", "ttf").glob("DejaVuSans-*.ttf"))
    top = 0
    while top < DRAWING_SIDE:
        size = int(8 * 8 ** random.uniform() ** 2)
        text = "".join(map(chr, random.integers(24, 127, 60).clip(32)))
        pen.text((0, top), text, ink, ImageFont.truetype(random.choice(fonts), size))
        top += size * random.uniform(1, 1.6)
    for corner in random.uniform(0, DRAWING_SIDE, (8, 2)):
        pen.rounded_rectangle([*corner, *(corner + random.uniform(20, 70, 2))], random.integers(20), outline=ink)
    return grey(page)


def as_jpeg(plane, random):
    file = BytesIO()
    Image.fromarray(np.uint8(255 * plane.clip(0, 1))).save(file, "JPEG", quality=int(random.integers(40, 96)))
    return grey(Image.open(file))


def backgrounds(bsds, random):
    """Grey pictures, each with the boxes of its faces."""
    nobody = np.zeros((0, 4))
    for path in sorted(bsds.glob("*.jpg")):
        plane = grey(Image.open(path))
        if int(path.stem) not in CROWDED:
            yield plane, labelled_poses(path.stem).boxes()
        yield plane[::-1] if int(path.stem) in CROWDED or random.random() < 0.5 else plane.T, nobody
    for picture in [*(getattr(data, name)() for name in SAMPLES), data.stereo_motorcycle()[0]]:
        plane = grey(Image.fromarray(picture))
        for view in (plane, plane.T, 1 - plane[::-1]):
            yield view, nobody
    for draw, _ in product((ovals, dead_leaves, clouds, print_and_frames), range(DRAWINGS)):
        yield as_jpeg(draw(random), random), nobody


def false_alarms(bsds, random):
    """The canvases of all that the cascade proposes where there is no face, and of some boxes at random."""
    found = []
    for plane, true_boxes in backgrounds(bsds, random):
        rgb = np.uint8(np.rint(255 * plane))[..., None].repeat(3, axis=2)
        proposed = np.reshape(fw.propose_faces(rgb, threads=1), (-1, 4))
        centres = random.uniform(0, plane.shape[::-1], (RANDOM_BOXES, 2)) @ [1, 1j]
        sides = 16 * 16 ** random.uniform(size=RANDOM_BOXES)
        boxes = np.vstack([proposed, Poses(centres, sides).boxes()])
        boxes = boxes[(intersections_over_unions(boxes, true_boxes) < MAX_FACE_OVERLAP).all(axis=1)]
        found.append(canvases(Pyramid(plane), Poses.of_boxes(boxes)).astype(np.float16))
    return np.concatenate(found)
