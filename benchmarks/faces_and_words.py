"""`parse` on faces and words: annotated photographs by half of each set, pictures with neither, and drawn pages."""

import codecs
import csv
import string
from collections import defaultdict
from itertools import product

import numpy as np
from common import DATA, table, timed
from matplotlib import get_data_path
from pictures import detections, planted
from PIL import Image, ImageDraw, ImageFont
from scipy import optimize
from skimage import data

import fieldwalk as fw
from fieldwalk.parsing.proposals.detections import intersections_over_unions

MIN_IOU = 0.3
# The `val` photographs of BSDS500 that show a person, a carved face or lettering. Model-labelled, from thumbnails.
PEOPLED = {3096, 21077, 24077, 33039, 37073, 45096, 55073, 62096, 65033, 85048, 89072, 101085, 101087, 119082, 145086}
PEOPLED |= {156065, 157055, 170057, 189080, 216081, 219090, 220075, 229036, 271035, 285079, 299086, 300091, 302008}
PEOPLED |= {361010, 376043, 385039}
# The people's faces among them that are at least 30 px wide and not turned away, as (x, y, side). Model-labelled too.
VAL_FACES = {
    85048: [(242, 70, 52)],
    119082: [(222, 100, 40)],
    157055: [(150, 80, 64), (390, 100, 60)],
    189080: [(156, 290, 230)],
    216081: [(136, 82, 36), (346, 68, 38)],
    229036: [(158, 126, 52), (338, 138, 50)],
    271035: [(124, 126, 40)],
    302008: [(164, 190, 180)],
    376043: [(160, 142, 52)],
}
PAGE = (
    "A chain that mixes well forgets where it began",
    "Open File Edit View Help",
    "Platform 9 departs at 14:35 from Bay 2",
    "EMERGENCY EXIT ONLY",
    "if a word is short it may be lost",
)
# None of these is one of the word model's fonts, or one that it was calibrated on.
PAGE_FONTS = ("cmr10", "cmss10", "cmtt10", "DejaVuSerif-Italic")
PLANTED_WORDS = ("STOP", "hello", "EXIT", "2024", "Market", "NO", "little", "SALE")


def read(path):
    return np.array(Image.open(path).convert("RGB"))


def annotated(listing):
    """Each picture that a CSV file lists, in order of name, with its pairs of a box and a text."""
    truth = defaultdict(list)
    with listing.open() as file:
        for row in csv.DictReader(file):
            truth[row["file"]].append(([int(row[name]) for name in ("x0", "y0", "x1", "y1")], row.get("text", "")))
    return [(read(listing.with_name(name)), truth[name]) for name in sorted(truth)]


def unpeopled(folder):
    paths = sorted((folder / "bsds" / "val").glob("*.jpg"))
    return [(read(path), []) for path in paths if int(path.stem) not in PEOPLED]


def val_faces():
    for name, faces in VAL_FACES.items():
        boxes = [(x - side / 2, y - side / 2, x + side / 2, y + side / 2) for x, y, side in faces]
        yield read(DATA / "bsds" / "val" / f"{name}.jpg"), [(box, "") for box in boxes]


def pages():
    """Small and large print, dark on light and light on dark."""
    for name, (size, ink, paper) in product(PAGE_FONTS, [(13, 20, 245), (24, 220, 40)]):
        font = ImageFont.truetype(f"{get_data_path()}/fonts/ttf/{name}.ttf", size)
        page = Image.new("L", (28 * size, 9 * size), paper)
        pen = ImageDraw.Draw(page)
        truth = []
        for number, line in enumerate(PAGE):
            x, y = size, size * (1 + 1.4 * number)
            for word in line.split():
                pen.text((x, y), word, ink, font)
                truth.append((pen.textbbox((x, y), word, font), word))
                x += font.getlength(word + " ")
        yield np.array(page.convert("RGB")), truth


def spelling(text):
    return text.strip(string.punctuation).lower()


def matched(found, truth):
    """How many pairs of a box and a text pair off, with the same spelling and nearly the same place."""
    ours, theirs = (np.array([box for box, _ in items], float).reshape(-1, 4) for items in (found, truth))
    spelt_alike = np.array([[spelling(a) == spelling(b) for _, b in truth] for _, a in found], bool)
    good = (intersections_over_unions(ours, theirs) >= MIN_IOU) & spelt_alike.reshape(len(ours), len(theirs))
    return good[optimize.linear_sum_assignment(good, maximize=True)].sum()


def counts(pictures, kind, **options):
    """For each picture: found, true, and other."""
    rows = []
    for image, truth in pictures:
        found = getattr(fw.parse(image, **options), kind)
        count = matched([(item.box, getattr(item, "text", "")) for item in found], truth)
        rows.append((count, len(truth), len(found) - count))
    return np.array(rows)


def shown(rows):
    return "{} of {}, with {} more".format(*rows.sum(axis=0))


def halves():
    faces = counts(annotated(DATA / "faces" / "boxes.csv"), "faces")
    yield "Faces", shown(faces[::2]), shown(faces[1::2]), shown(faces)
    words = counts(annotated(DATA / "text" / "words.csv"), "words")
    yield "Words", shown(words[1::2]), shown(words[::2]), shown(words)


def accepted(image, kind, proposals):
    return sum(one.gain > 0 for one in detections(image, kind, lambda rgb: proposals))


def faces_and_words(image):
    return [[one for one in detections(image, kind) if one.gain > 0] for kind in ("faces", "words")]


def false_alarms():
    for name in ("hubble_deep_field", "retina", "moon", "coins"):
        result = fw.parse(getattr(data, name)())
        yield name, 1, len(result.faces), len(result.words), ""
    sets = {
        "BSDS `val`, held out": [image for image, _ in unpeopled(DATA)[1::2]],
        "Fundus photographs": map(read, sorted((DATA / "curves").glob("vessel_*.jpg"))),
        "Road surfaces": map(read, sorted((DATA / "curves").glob("crack_*.jpg"))),
    }
    for name, images in sets.items():
        seconds, found = zip(*(timed(lambda image=image: faces_and_words(image)) for image in images))
        faces, words = (sum(map(len, kind)) for kind in zip(*found))
        yield name, len(found), faces, words, f"{np.median(seconds):.2f} (slowest {max(seconds):.2f})"


def other_kinds():
    yield "Faces in BSDS `val`", shown(counts(val_faces(), "faces", kinds=["faces"]))
    yield "Words on drawn pages", shown(counts(pages(), "words", kinds=["words"]))


def planted_proposals():
    """Boxes at random on photographs with neither, and each word of the pages with the spelling of another."""
    faces = words = 0
    images = [image for image, _ in unpeopled(DATA)[1::2]]
    for image in images:
        boxes = [box for side in (30, 60, 120) for box in planted(10, image.shape, side)]
        lines = list(zip(planted(len(PLANTED_WORDS), image.shape, (90, 32)), PLANTED_WORDS))
        faces += accepted(image, "faces", boxes)
        words += accepted(image, "words", lines)
    yield "Faces, at random", f"{faces} of {len(images) * len(boxes)}"
    yield "Words, at random", f"{words} of {len(images) * len(lines)}"
    wrong = total = 0
    for image, truth in pages():
        lines = [(np.add(box, [-2, -2, 2, 2]), codecs.encode(text, "rot13")) for box, text in truth if text.isalpha()]
        wrong += accepted(image, "words", lines)
        total += len(lines)
    yield "Wrong letters over real words", f"{wrong} of {total}"


def main():
    table(["Set", "Tuned half", "Held-out half", "All"], halves())
    table(["Set", "Found"], other_kinds())
    table(["Planted", "Accepted"], planted_proposals())
    table(["With neither", "Pictures", "Faces", "Words", "Seconds to look for both"], false_alarms())
