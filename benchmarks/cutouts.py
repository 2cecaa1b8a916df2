"""`cutout` with its defaults: on photographs, on scans, from clicks, and after one more stroke."""

import warnings
from functools import partial

import cv2
import numpy as np
import scans
import scenes
from common import calibration, table, timed
from scipy import ndimage
from skimage import measure, segmentation

import fieldwalk as fw

BETAS = (500, 1000, 2000, 4000, 8000, 16000)
"""`random_walker` gets the best of these for each row, on values from 0 to 1."""
HELD_OUT_SEED = 1000  # Scans that were simulated from lower seeds took part in choosing the defaults.


def grabcut(image, marks=None, box=None):
    mask = np.full(image.shape[:2], cv2.GC_PR_BGD, np.uint8)
    if box is None:
        mask[marks > 0] = marks[marks > 0] - 1
    rectangle = box and (*box[:2], box[2] - box[0], box[3] - box[1])
    cv2.grabCut(image, mask, rectangle, None, None, 5, cv2.GC_INIT_WITH_RECT if box else cv2.GC_INIT_WITH_MASK)
    return (mask & 1) + (box is None)


def walker(scan, marks, beta, mode="cg_j"):
    values = (scan.image - scan.image.min()) / np.ptp(scan.image)
    return segmentation.random_walker(values, marks, beta=beta, mode=mode, spacing=scan.spacing)


def photograph_cases():
    photographs = list(scenes.photographs("val", 100))
    regions = [(image, scenes.strokes(rng, truth), None, truth + 1) for rng, image, truth in photographs[::4]]
    objects = [(rng, image, *found) for rng, image, truth in photographs if (found := scenes.main_object(truth))]
    two = [(image, scenes.strokes(rng, truth * 1), None, truth + 1) for rng, image, truth, _ in objects]
    boxes = [(image, None, box, truth) for _, image, truth, box in objects]
    return {"Strokes in up to 8 regions": regions, "Strokes on an object and the rest": two, "A box": boxes}


def photographs(with_peers=True):
    def by_walker(image, marks, _):
        return segmentation.random_walker(image / 255, marks, channel_axis=-1)

    def cell(method, cases):
        runs = [(timed(partial(method, *given)), truth) for *given, truth in cases]
        wrong = np.mean([(labels != truth).mean() for (_, labels), truth in runs])
        return f"{100 * wrong:.1f}% in {np.median([seconds for (seconds, _), _ in runs]):.3f} s"

    peers = [(by_walker, None), (by_walker, grabcut), (None, grabcut)]
    for (name, cases), methods in zip(photograph_cases().items(), peers):
        ours = cell(lambda image, marks, box: fw.cutout(image, marks, box=box).labels, cases)
        error = calibration_error([(fw.cutout(*given, box=box), truth) for *given, box, truth in cases])
        yield (
            f"{name} ({len(cases)})",
            ours,
            error,
            *(cell(peer, cases) if peer and with_peers else "" for peer in methods),
        )


def calibration_error(outcomes, reach=None):
    """Over the unmarked pixels of (result, truth) pairs, or only those within `reach` of the found or true object."""
    confidences = []
    rights = []
    for result, truth in outcomes:
        scored = ~result.marked
        if reach:
            scored &= ndimage.binary_dilation((result.labels == 1) | (truth == 1), iterations=reach)
        confidences.append(result.confidence[scored])
        rights.append((result.labels == truth)[scored])
    return f"{calibration(np.concatenate(confidences), np.concatenate(rights))[0]:.3f}"


def scan_cases():
    """For each kind, scans and the axis of the slices that are marked."""
    rngs = [np.random.default_rng(HELD_OUT_SEED + number) for number in range(6)]
    hippocampi = scans.hippocampi()[scans.DEVELOPMENT_HIPPOCAMPI :]
    return {
        "Hippocampus": [(scan, axis) for scan in hippocampi for axis in range(3)],
        "Lateral ventricle": [(scan, axis) for scan in scans.ventricles() for axis in range(3)],
        "Simulated organ, thick slices": [(scans.organ(rng, (60, 60, 60), thickness=3), 0) for rng in rngs],
    }


def best_walker(cases):
    def mean_dice(beta):
        found = (walker(scan, scans.slice_strokes(scan.truth, axis), beta) == 1 for scan, axis in cases)
        return np.mean([scans.dice(inside, scan.truth > 0) for inside, (scan, _) in zip(found, cases)])

    return "{:.3f} (β = {})".format(*max((mean_dice(beta), beta) for beta in BETAS))


def volumes(with_peers=True):
    def cells(outcomes):
        dice = np.mean([scans.dice(result.labels == 1, truth == 1) for result, truth in outcomes])
        return f"{dice:.3f}", calibration_error(outcomes, reach=3)

    for name, cases in scan_cases().items():
        strokes = [
            (fw.cutout(scan.image, scans.slice_strokes(scan.truth, axis), spacing=scan.spacing), 2 - scan.truth)
            for scan, axis in cases
        ]
        boxes = [
            (fw.cutout(scan.image, box=scans.box_round(scan.truth), spacing=scan.spacing), scan.truth)
            for scan, axis in cases
            if axis == 0
        ]
        yield f"{name} ({len(boxes)})", best_walker(cases) if with_peers else "", *cells(strokes), *cells(boxes)


def objects_found(labels, marks, truth):
    """How many objects have an intersection over union above 0.7 with the piece that holds their click."""
    pieces = measure.label(labels, connectivity=1)
    pairs = [(pieces == pieces[tuple(at)], truth == truth[tuple(at)]) for at in np.argwhere((marks > 0) & (truth > 0))]
    return sum((found & right).sum() > 0.7 * (found | right).sum() for found, right in pairs)


def clicking():
    stack = scans.nuclei(np.random.default_rng(HELD_OUT_SEED), (36, 64, 64), count=10, radius=8, thickness=3)
    for name, scan, mode in (("Coins", scans.coins(), "bf"), ("Simulated nuclei, thick slices", stack, "cg_j")):
        for own_classes in (False, True):
            marks, bare = (scans.clicks(scan, own_classes=own_classes, frame=frame) for frame in (True, False))
            ours = fw.cutout(scan.image, marks, spacing=scan.spacing).labels
            alone = fw.cutout(scan.image, bare, spacing=scan.spacing, objects_only=True).labels
            peer = max(objects_found(walker(scan, marks, beta, mode), marks, scan.truth) for beta in BETAS)
            counts = objects_found(ours, marks, scan.truth), objects_found(alone, bare, scan.truth), peer
            yield f"{name} ({scan.truth.max()})", "one each" if own_classes else "one", *counts


def million_voxels(beta=2000):
    """A ventricle in the 100³ voxels round it."""
    scan = next(scans.ventricles(side=100))
    marks = scans.slice_strokes(scan.truth, axis=1)
    methods = {
        "`cutout`": lambda: fw.cutout(scan.image, marks).labels,
        **{f'`random_walker`, "{mode}"': partial(walker, scan, marks, beta, mode) for mode in ("cg_j", "cg_mg")},
    }
    for name, method in methods.items():
        seconds, labels = timed(method, repeats=3 if "cutout" in name else 1)
        yield name, f"{seconds:.2f}", f"{scans.dice(labels == 1, scan.truth > 0):.3f}"


def large_cases():
    rng = np.random.default_rng(HELD_OUT_SEED)
    organ = scans.organ(rng, (64, 64, 64))
    image, truth = (values.repeat(4, 0).repeat(4, 1).repeat(4, 2) for values in organ[:2])
    yield "256³, a large organ", image + 0.3 * rng.standard_normal(image.shape, np.float32), scans.slice_strokes(truth)

    image, truth, _ = scans.hippocampi()[-1]
    margins = [(100, 156 - size) for size in image.shape]
    yield "256³, a hippocampus", np.pad(image, margins, "symmetric"), np.pad(scans.slice_strokes(truth), margins)

    _, image, truth = next(case for case in scenes.photographs("val", 100) if case[2].max() == 7)
    image, truth = ndimage.zoom(image, (2.6, 2.6, 1), order=1), ndimage.zoom(truth, 2.6, order=0)
    yield "A megapixel, 2 classes", image, scenes.strokes(rng, (truth == np.bincount(truth.ravel()).argmax()) * 1)
    yield "A megapixel, 8 classes", image, scenes.strokes(rng, truth)

    nuclei = scans.nuclei(rng, (1000, 1000), count=100, radius=12)
    yield "A megapixel, 100 nuclei in a class each", nuclei.image, scans.clicks(nuclei, own_classes=True)


def updates():
    """The first call lacks half of one of class 1's strokes, or all of its click."""
    for name, image, marks in large_cases():
        pieces, count = ndimage.label(marks == 1, np.ones((3,) * marks.ndim))
        last = np.flatnonzero(pieces == count)
        fewer = marks.copy()
        fewer.flat[last[len(last) // 2 :]] = 0
        first_seconds, first = timed(partial(fw.cutout, image, fewer), repeats=2)
        seconds, second = timed(partial(first.update, marks), repeats=3)
        confidence_seconds, _ = timed(partial(getattr, second, "confidence"))
        same = (second.labels == fw.cutout(image, marks).labels).mean()
        yield name, f"{first_seconds:.2f}", f"{seconds:.3f}", f"{confidence_seconds:.2f}", f"{same:.2%}"


def main():
    warnings.simplefilter("ignore", UserWarning)
    table(["Pixels wrong", "`cutout`", "Calibration error", "`random_walker`", "GrabCut"], photographs())
    table(["Dice", "`random_walker`", "`cutout`", "Calibration error", "From a box", "Calibration error"], volumes())
    table(["Objects found", "Classes", "`cutout`", "With no background marked", "`random_walker`"], clicking())
    table(["A million voxels", "Seconds", "Dice"], million_voxels())
    table(["Seconds", "`cutout`", "`update`", "`confidence`", "Labels as from a fresh call"], updates())
