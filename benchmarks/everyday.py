"""`smooth`, `cutout` and `restore` with their defaults, on the Berkeley validation photographs."""

import cv2
import numpy as np
import scenes
from common import calibration, plot_reliability, table, timed
from pydensecrf import densecrf
from scipy import ndimage
from skimage import restoration, segmentation
from skimage.metrics import peak_signal_noise_ratio

import fieldwalk as fw

WEIGHTS = [1, 2, 4, 8, 16, 32, 64]


def majority(labels, size):
    return np.argmax(
        [ndimage.uniform_filter((labels == k).astype(np.float32), size) for k in range(labels.max() + 1)], 0
    )


def dense_crf(scores, image):
    """With the settings of its own example."""
    crf = densecrf.DenseCRF2D(*scores.shape[1::-1], scores.shape[2])
    crf.setUnaryEnergy(np.ascontiguousarray(-np.log(scores.clip(1e-3)).reshape(-1, scores.shape[2]).T))
    crf.addPairwiseGaussian(sxy=3, compat=3)
    crf.addPairwiseBilateral(sxy=80, srgb=13, rgbim=np.ascontiguousarray(image), compat=10)
    return np.argmax(crf.inference(5), 0).reshape(scores.shape[:2])


def smoothing_sets(count=50):
    photographs = list(scenes.photographs("val", count))
    colour = [(scenes.classify(rng, image, truth), image, truth) for rng, image, truth in photographs]
    yield "Colour, guided", colour
    yield "Colour, no guide", [(scores, None, truth) for scores, _, truth in colour[::2]]
    bands = [(rng, scenes.multiband(rng, image), truth) for rng, image, truth in photographs[1::3]]
    yield "Eight bands, guided", [(scenes.classify(rng, image, truth), image, truth) for rng, image, truth in bands]
    rngs = [np.random.default_rng(1000 + number) for number in range(8)]
    volumes = [(rng, *scenes.phantom(rng, (48, 64, 64), 3, 5, 0.5, 1, thin=True)) for rng in rngs]
    yield "Synthetic volumes", [(scenes.classify(rng, image, truth), None, truth) for rng, image, truth in volumes]


def smoothing():
    for name, cases in smoothing_sets():
        runs, truths = (
            [timed(lambda case=case: fw.smooth(case[0], guide=case[1])) for case in cases],
            [case[2] for case in cases],
        )

        def scores(maps, truths=truths):
            return np.array(
                [((labels == truth).mean(), scenes.mean_iou(labels, truth)) for labels, truth in zip(maps, truths)]
            )

        raw, auto = (
            scores(case[0].argmax(-1) for case in cases).mean(0),
            scores(result.labels for _, result in runs).mean(0),
        )
        fixed = np.array(
            [
                scores(fw.smooth(p, guide=g, weight=weight, time_limit=0.15).labels for p, g, _ in cases)[:, 0]
                for weight in WEIGHTS
            ]
        )
        gains = (
            f"{100 * (auto[0] - raw[0]) / (best - raw[0]):.0f}%" for best in (fixed.mean(1).max(), fixed.max(0).mean())
        )
        voted = max(
            (scores(majority(case[0].argmax(-1), size) for case in cases).mean(0) for size in (3, 7, 15, 31, 63)),
            key=lambda s: s[0],
        )
        crf = scores(dense_crf(*case[:2]) for case in cases).mean(0) if name == "Colour, guided" else None
        pairs = ("" if pair is None else "{:.3f} / {:.3f}".format(*pair) for pair in (raw, auto, voted, crf))
        yield (
            f"{name} ({len(cases)})",
            *pairs,
            *gains,
            f"{np.median([seconds for seconds, _ in runs]):.2f}",
        )


def reliability(curves):
    """Errors come a whole picture at a time, so calibration is measured on all of them."""
    for name, cases in smoothing_sets(100):
        results = [(fw.smooth(scores, guide=guide), truth) for scores, guide, truth in cases]
        sure = np.concatenate([result.confidence.ravel() for result, _ in results])
        ece, *curves[name] = calibration(
            sure, np.concatenate([(result.labels == truth).ravel() for result, truth in results])
        )
        yield f"{name} ({len(cases)})", f"{ece:.3f}"
    plot_reliability(curves, "reliability-smooth.png")


def grabcut(image, marks=None, box=None):
    mask = np.full(image.shape[:2], cv2.GC_PR_BGD, np.uint8)
    if box is None:
        mask[marks > 0] = marks[marks > 0] - 1
    rectangle = box and (*box[:2], box[2] - box[0], box[3] - box[1])
    cv2.grabCut(image, mask, rectangle, None, None, 5, cv2.GC_INIT_WITH_RECT if box else cv2.GC_INIT_WITH_MASK)
    return (mask & 1) + (box is None)


def cutting():
    def walker(image, marks):
        return segmentation.random_walker(image / 255, marks, channel_axis=-1)

    def ours(image, marks=None, box=None):
        return fw.cutout(image, marks, box=box).labels

    def cell(method, cases):
        runs = [(timed(lambda given=given: method(*given)), truth) for *given, truth in cases]
        wrong = np.mean([(labels != truth).mean() for (_, labels), truth in runs])
        return f"{100 * wrong:.1f}% in {np.median([seconds for (seconds, _), _ in runs]):.3f} s"

    photographs = list(scenes.photographs("val", 100))
    regions = [(image, scenes.strokes(rng, truth), truth + 1) for rng, image, truth in photographs[::4]]
    objects = [(rng, image, *found) for rng, image, truth in photographs if (found := scenes.main_object(truth))]
    two = [(image, scenes.strokes(rng, truth * 1), truth + 1) for rng, image, truth, _ in objects]
    boxes = [(image, None, box, truth) for _, image, truth, box in objects]
    yield f"Strokes in up to 8 regions ({len(regions)})", cell(ours, regions), cell(walker, regions), ""
    yield f"Strokes on an object and the rest ({len(two)})", cell(ours, two), cell(walker, two), cell(grabcut, two)
    yield f"A box ({len(boxes)})", cell(ours, boxes), "", cell(grabcut, boxes)


def restoring():
    pictures = [
        (rng, image / 255 if i % 2 else image.mean(-1) / 255)
        for i, (rng, image, _) in enumerate(scenes.photographs("val", 12))
    ]
    fw.restore(pictures[1][1] + np.random.default_rng(0).normal(0, 0.04, pictures[1][1].shape))  # To compile
    for level in (0.04, 0.1, 0.2):
        means = {"patch_size": 5, "patch_distance": 6, "h": 0.6 * level, "sigma": level}
        methods = [
            lambda noisy, axis: fw.restore(noisy).image,
            lambda noisy, axis: restoration.denoise_tv_chambolle(noisy, channel_axis=axis),
            lambda noisy, axis, means=means: restoration.denoise_nl_means(noisy, channel_axis=axis, **means),
        ]
        figures = np.zeros((len(methods), 2))
        for rng, clean in pictures:
            given = (clean + rng.normal(0, level, clean.shape)).clip(0, 1), -1 if clean.ndim == 3 else None
            for figure, method in zip(figures, methods):
                seconds, image = timed(lambda method=method, given=given: method(*given))
                figure += peak_signal_noise_ratio(clean, image, data_range=1), seconds
        yield level, *("{:.2f} dB in {:.2f} s".format(*figure) for figure in figures / len(pictures))


def main():
    columns = ["Accuracy / mean IoU", "Raw", "`smooth`", "Best majority filter", "Dense CRF"]
    table([*columns, "Of the best weight's gain", "Of each image's best", "Seconds"], smoothing())
    table(["Set", "Calibration error"], reliability({}))
    table(["Pixels wrong", "`cutout`", "`random_walker`", "GrabCut"], cutting())
    table(["Noise", "`restore`", "Total variation", "Non-local means, told the noise"], restoring())
