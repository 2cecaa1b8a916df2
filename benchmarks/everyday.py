"""`restore` with its defaults, on the Berkeley validation photographs and on other pictures; and time limits."""

import warnings
from functools import partial

import numpy as np
import scenes
from common import DATA, calibration, table, timed
from PIL import Image
from skimage import data, restoration, transform
from skimage.metrics import peak_signal_noise_ratio

import fieldwalk as fw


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


def other_kinds():
    """Pictures from 0 to 1, of kinds that had no part in the design of `restore` or of its confidence."""
    pictures = [
        data.immunohistochemistry(),
        data.cell()[::2, ::2],
        data.hubble_deep_field(),
        data.retina()[200:1200:4, 200:1200:4],
        data.page(),
        data.brick(),
        data.grass(),
        data.moon()[::2, ::2],
        np.load(DATA / "real" / "brainweb.npz")["image"][0],
        np.load(DATA / "real" / "pines.npz")["guide"],
        np.array(Image.open(DATA / "depth" / "nyu_living_room.depth.png"))[::2, ::2],
    ]
    for picture in pictures:
        crop = picture[:256, :256].astype(float)
        yield (crop - crop.min()) / np.ptp(crop)


def square_holes(rng, shape, side):
    """Holes that cover about a tenth of a picture, or one hole if that is more."""
    holes = np.zeros(shape, bool)
    for _ in range(max(holes.size // (10 * side**2), 1)):
        y, x = (rng.integers(size - side + 1) for size in shape)
        holes[y : y + side, x : x + side] = True
    return holes


def restore_confidence():
    def scattered(share):
        return lambda rng, shape: rng.random(shape) < share

    def squares(side):
        return partial(square_holes, side=side)

    damages = [
        *((f"Noise of {level}", level, False, scattered(0)) for level in (0.04, 0.1, 0.2)),
        ("Noise of 0.2, clipped", 0.2, True, scattered(0)),
        *((f"{share:.0%} missing", 0, False, scattered(share)) for share in (0.3, 0.9)),
        *((f"Holes of {side} px", 0, False, squares(side)) for side in (4, 16, 64, 128)),
        ("Holes of 16 px, noise of 0.1", 0.1, False, squares(16)),
    ]
    for name, level, clipped, make_holes in damages:
        outcomes = []
        for number, clean in enumerate(other_kinds()):
            rng = np.random.default_rng(number)
            noisy = clean + rng.normal(0, level, clean.shape)
            holes = make_holes(rng, clean.shape[:2])
            result = fw.restore(noisy.clip(0, 1) if clipped else noisy, missing=holes)
            errors = np.sqrt(np.square(np.atleast_3d(result.image - clean)).mean(axis=-1))
            scored = holes if holes.any() else ~holes
            outcomes.append((result.confidence[scored], errors[scored] <= result.tolerance))
        confidence, right = map(np.concatenate, zip(*outcomes))
        each = [calibration(*outcome)[0] for outcome in outcomes]
        figures = confidence.mean(), right.mean(), calibration(confidence, right)[0], np.median(each), max(each)
        yield name, *(f"{figure:.3f}" for figure in figures)


def time_limits(limits=(0, 0.3, 1, 3)):
    """The seconds that each call takes on 3 megapixels."""
    shape = (1518, 2024)
    views = data.stereo_motorcycle()[:2]
    left, right = (transform.resize(view, shape, preserve_range=True).astype(np.uint8) for view in views)
    noisy = (left + np.random.default_rng(0).normal(0, 20, left.shape)).clip(0, 255).astype(np.uint8)
    calls = {
        "stereo": partial(fw.stereo, left, right),
        "cutout": partial(fw.cutout, left, box=(200, 200, 1900, 1300)),
        "restore": partial(fw.restore, noisy),
    }
    for name, call in calls.items():
        with warnings.catch_warnings(action="ignore", category=fw.TimeLimitWarning):
            call(time_limit=1)  # To load the kernels
            yield f"`{name}`", *(f"{timed(partial(call, time_limit=limit))[0]:.2f}" for limit in limits)


def main():
    table(["Noise", "`restore`", "Total variation", "Non-local means, told the noise"], restoring())
    table(["Damage", "Confidence", "Right", "Calibration error", "Median picture", "Worst"], restore_confidence())
    table(["Seconds, with a limit of", "0", "0.3", "1", "3"], time_limits())
