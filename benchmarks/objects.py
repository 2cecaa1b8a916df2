"""`parse` on cracks and vessels, by half of each set, and on photographs with no face or text."""

import numpy as np
from common import DATA, table, timed
from faces_and_words import PEOPLED
from PIL import Image
from regions import photographs, pooled
from scipy import ndimage

import fieldwalk as fw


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
    for name, counts, show in (
        ("Crack F", masks("crack_*.jpg", ".mask.png", 2), harmonic),
        ("Vessel Dice", masks("vessel_*.jpg", ".mask1.png", 0), harmonic),
    ):
        rows = np.array(list(counts))
        yield name, *(show(*part.sum(axis=0)) for part in (rows[::2], rows[1::2], rows))


def main():
    table(["Set", "Tuned half", "Other half", "All"], halves())
    pictures = [picture for picture in photographs() if int(picture[0]) not in PEOPLED]
    seconds, results = zip(*(timed(lambda image=image: fw.parse(image)) for _, image, _ in pictures))
    print(f"\nMedian {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    for name, found in (("parse", results), ("segment", [fw.segment(image) for _, image, _ in pictures])):
        scores = [fw.agreement(result.labels, people) for result, (*_, people) in zip(found, pictures)]
        print(f"Covering by {name}: {pooled(scores, pictures)[0]:.3f}")
