"""`parse` on faces, words, cracks and vessels, by half of each set, and on photographs with no face or text."""

import csv
import string
from collections import defaultdict

import numpy as np
from common import DATA, table, timed
from PIL import Image
from regions import photographs, pooled
from scipy import ndimage, optimize

import fieldwalk as fw

# The `val` photographs that show a person, a carved face or lettering, by their place in the order of their names.
# Model-labelled, from thumbnails.
PEOPLED = {
    0,
    1,
    10,
    18,
    22,
    23,
    30,
    34,
    40,
    41,
    42,
    43,
    46,
    48,
    54,
    55,
    60,
    61,
    62,
    66,
    67,
    69,
    70,
    71,
    74,
    80,
    82,
    84,
    85,
    93,
    98,
}


def spelling(text):
    return text.strip(string.punctuation).lower()


def matched(found, truth):
    """How many (box, text) pair off with the same text and an intersection over union of 0.3."""
    ours, theirs = (np.array([box for box, _ in items], float).reshape(-1, 2, 2) for items in (found, truth))
    shared = (np.minimum(ours[:, None, 1], theirs[:, 1]) - np.maximum(ours[:, None, 0], theirs[:, 0])).clip(0).prod(-1)
    union = np.add.outer(*(np.diff(boxes, axis=1).prod(axis=(1, 2)) for boxes in (ours, theirs))) - shared
    good = (shared >= 0.3 * union) & np.array(
        [[spelling(a) == spelling(b) for _, b in truth] for _, a in found], bool
    ).reshape(shared.shape)
    return good[optimize.linear_sum_assignment(good, maximize=True)].sum()


def boxes(folder, listing, kind):
    """For each picture: found, true, and false."""
    truth = defaultdict(list)
    with (DATA / folder / listing).open() as file:
        for row in csv.DictReader(file):
            truth[row["file"]].append(([int(row[name]) for name in ("x0", "y0", "x1", "y1")], row.get("text", "")))
    for name in sorted(truth):
        found = getattr(fw.parse(np.array(Image.open(DATA / folder / name).convert("RGB"))), kind)
        count = matched([(item.box, getattr(item, "text", "")) for item in found], truth[name])
        yield count, len(truth[name]), len(found) - count


def masks(pattern, suffix, tolerance):
    """For each picture: found pixels that are right, found, true pixels that are found, and true."""
    for path in sorted((DATA / "curves").glob(pattern)):
        ours, theirs = (
            fw.parse(np.array(Image.open(path))).curve_mask,
            np.array(Image.open(path.with_suffix(suffix)).convert("L")) > 127,
        )
        near_ours, near_theirs = (
            mask.any() & (ndimage.distance_transform_edt(~mask) <= tolerance) for mask in (ours, theirs)
        )
        yield (ours & near_theirs).sum(), ours.sum(), (theirs & near_ours).sum(), theirs.sum()


def harmonic(right, found, met, true):
    return f"{2 / (found / right + true / met):.3f}"


def halves():
    counted = "{} of {}, with {} more".format
    for name, counts, show in (
        ("Faces", boxes("faces", "boxes.csv", "faces"), counted),
        ("Words", boxes("text", "words.csv", "words"), counted),
        ("Crack F", masks("crack_*.jpg", ".mask.png", 2), harmonic),
        ("Vessel Dice", masks("vessel_*.jpg", ".mask1.png", 0), harmonic),
    ):
        rows = np.array(list(counts))
        yield name, *(show(*part.sum(axis=0)) for part in (rows[::2], rows[1::2], rows))


def main():
    table(["Set", "Tuned half", "Other half", "All"], halves())
    pictures = [picture for number, picture in enumerate(photographs()) if number not in PEOPLED]
    seconds, results = zip(*(timed(lambda image=image: fw.parse(image)) for _, image, _ in pictures))
    engine = np.median([timed(lambda image=image: fw.propose_words(image))[0] for _, image, _ in pictures[:10]])
    false = {
        name: [len(result.faces), len(result.words)]
        for result, (name, *_) in zip(results, pictures)
        if result.faces or result.words
    }
    print(f"\nOf {len(pictures)} photographs with no face or text, these have [faces, words]: {false}")
    print(f"Median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s, of which OCR takes {engine:.2f} s")
    for name, found in (("parse", results), ("segment", [fw.segment(image) for _, image, _ in pictures])):
        scores = [fw.agreement(result.labels, people) for result, (*_, people) in zip(found, pictures)]
        print(f"Covering by {name}: {pooled(scores, pictures)[0]:.3f}")
