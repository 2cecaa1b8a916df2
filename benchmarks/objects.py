"""`parse` on cracks and vessels, by half of each set; on photographs, sharp and blurred; and on stripes."""

import numpy as np
from common import DATA, table, timed
from PIL import Image
from regions import fidelity, photographs, pooled
from scipy import ndimage

import fieldwalk as fw

STRIPES = [
    (52, 0.45),
    (26, 0.3),
    (17, 0.2),
    (13, 0.14),
    (11, 0.11),
    (9, 0.08),
    (7, 0.06),
    (6, 0.04),
]  # Period, contrast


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


def stripes():
    """The weight of the readings as curves, for dark stripes 3 px wide in noise of 0.02."""
    for period, contrast in STRIPES:
        is_dark = (np.arange(260) + period // 2) % period < 3
        image = 0.7 - contrast * is_dark + np.random.default_rng(period).normal(0, 0.02, (200, 260))
        readings = fw.parse(image, solutions=3).alternatives
        as_curves = [reading.weight for reading in readings if reading.curve_mask.mean() > is_dark.mean() / 2]
        yield round(260 / period), contrast, f"{sum(as_curves):.2f}"


def main():
    table(["Set", "Tuned half", "Other half", "All"], halves())
    table(["Stripes", "Contrast", "Weight as curves"], stripes())
    pictures = photographs()
    seconds, results = zip(*(timed(lambda image=image: fw.parse(image)) for _, image, _ in pictures))
    scores = [fw.agreement(result.labels, people) for result, (*_, people) in zip(results, pictures)]
    print(
        f"\nMedian {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s, covering {pooled(scores, pictures)[0]:.3f}"
    )
    print(
        f"{fidelity(results, pictures)}, curves cover {np.mean([result.curve_mask.mean() for result in results]):.1%}"
    )
    blurred = [ndimage.gaussian_filter(image, 7, axes=(0, 1)) for _, image, _ in pictures[::3]]
    covered = [fw.parse(image).curve_mask.mean() for image in blurred]
    print(f"Blurred by 7 px, curves cover {np.mean(covered):.2%} on average, and {max(covered):.2%} at most")
