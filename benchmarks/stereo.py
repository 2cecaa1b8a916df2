"""`stereo` with its defaults, beside OpenCV's SGBM in `MODE_HH`, which is told the range and has its holes filled."""

import tracemalloc
from itertools import product

import cv2
import numpy as np
from common import calibration, plot_reliability, table, timed
from scipy import ndimage, stats
from skimage import data, transform
from stereo_pairs import HELD_OUT, TUNED, read_pair
from stereo_scenes import Layer, render

import fieldwalk as fw

SGBM_SETTINGS = list(product((1, 3, 5, 7), (2, 4, 8, 16)))
"""The block's side, and P1 for each of its values."""


def sgbm(left, right, truth, block, penalty):
    """Its seconds, which leave out the filling, and its disparities. Padding lets it match the first columns."""
    count = 16 * (int(np.nanmax(truth)) // 16 + 1)
    padded = [cv2.copyMakeBorder(view, 0, 0, count, 0, cv2.BORDER_REPLICATE) for view in (left, right)]
    p1 = penalty * block**2 * np.atleast_3d(left).shape[-1]
    matcher = cv2.StereoSGBM_create(0, count, block, p1, 4 * p1, 1, 63, 10, 100, 2, cv2.STEREO_SGBM_MODE_HH)
    seconds, sixteenths = timed(lambda: matcher.compute(*padded))
    return seconds, filled_from_behind(sixteenths[:, count:]) / 16


def filled_from_behind(values):
    """Each negative value replaced by the lesser of the nearest others to its left and right."""
    width = values.shape[1]
    columns = np.arange(width)
    padded = np.pad(values, ((0, 0), (0, 1)), constant_values=np.iinfo(values.dtype).max)
    before = np.maximum.accumulate(np.where(values >= 0, columns, -1), axis=1)
    after = np.minimum.accumulate(np.where(values >= 0, columns, width)[:, ::-1], axis=1)[:, ::-1]
    return np.minimum(np.take_along_axis(padded, before, axis=1), np.take_along_axis(padded, after, axis=1))


def errors(disparity, truth):
    return abs(disparity - truth)[np.isfinite(truth)]


def percent_wrong(disparity, truth):
    return 100 * (errors(disparity, truth) > 2).mean()


def area_under_curve(confidence, right):
    return stats.mannwhitneyu(confidence[right], confidence[~right]).statistic / right.sum() / (~right).sum()


def best_setting(pairs):
    """SGBM's one setting with the least mean error."""
    return min(SGBM_SETTINGS, key=lambda each: sum(percent_wrong(sgbm(*pair, *each)[1], pair[2]) for pair in pairs))


def accuracy(pairs, setting):
    curves = {}
    shares = []
    for name, (left, right, truth) in pairs.items():
        result = fw.stereo(left, right)
        shares.append(
            [percent_wrong(found, truth) for found in (result.disparity, sgbm(left, right, truth, *setting)[1])]
        )
        ours, theirs = shares[-1]
        confidence, error = result.confidence[np.isfinite(truth)], errors(result.disparity, truth)
        calibration_error, *curves[name] = calibration(confidence, error <= 1)
        areas = (f"{area_under_curve(confidence, error <= tolerance):.3f}" for tolerance in (1, 2))
        title = f"{name}, held out" if name in HELD_OUT else name
        yield title, f"{ours:.2f}", f"{theirs:.2f}", f"{1 - ours / theirs:.0%}", f"{calibration_error:.3f}", *areas
    ours, theirs = np.mean(shares, axis=0)
    yield "Mean", f"{ours:.2f}", f"{theirs:.2f}", f"{1 - ours / theirs:.0%}", "", "", ""
    plot_reliability(curves, "reliability-stereo.png")


def times(left, right, truth, setting, repeats):
    """SGBM's, and those of `stereo` on one thread, on all, and with its confidence."""
    calls = (
        lambda: fw.stereo(left, right, threads=1),
        lambda: fw.stereo(left, right),
        lambda: fw.stereo(left, right).confidence,
    )
    theirs = min(sgbm(left, right, truth, *setting)[0] for _ in range(repeats))
    return [theirs, *(timed(call, repeats)[0] for call in calls)]


def enlarged(pair, factor):
    left, right, truth = pair
    views = (cv2.resize(view, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC) for view in (left, right))
    return *views, factor * cv2.resize(truth, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST_EXACT)


def speed(pairs, setting):
    seconds = {name: times(*pair, setting, repeats=3) for name, pair in pairs.items()}
    seconds["Geometric mean"] = stats.gmean(list(seconds.values()))
    seconds["motorcycle, enlarged to 3 megapixels"] = times(*enlarged(pairs["motorcycle"], 2.85), setting, repeats=2)
    for name, row in seconds.items():
        yield name, *(f"{1000 * each:.0f}" for each in row), f"{row[0] / row[1]:.2f}", f"{row[0] / row[2]:.2f}"


def growth():
    """On rendered scenes: a wall, a floor that spans the range, and a card."""
    for height, width, greatest in ((1500, 2000, 30), (1500, 2000, 250), (1500, 2000, 1000), (4000, 6000, 750)):
        floor = Layer(-0.8 * greatest, np.s_[height // 2 :], per_row=1.8 * greatest / height)
        card = Layer(0.7 * greatest, np.s_[height // 4 : 3 * height // 4, width // 2 : 3 * width // 4])
        left, right, truth = render((height, width), [Layer(0.1 * greatest), floor, card])
        seconds = timed(lambda: fw.stereo(left, right).stopped, 2)[0]  # noqa: B023
        tracemalloc.start()
        result = fw.stereo(left, right)
        result.confidence.mean()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        wrong = percent_wrong(result.disparity, np.where(truth <= np.arange(width), truth, np.nan))
        yield f"{width} × {height}", greatest, f"{seconds:.2f}", f"{peak / truth.size:.0f}", f"{wrong:.2f}"


def bad_pairs():
    left, right, truth = read_pair("motorcycle")
    nothing = np.full(truth.shape, -1e3)  # No disparity is right.
    unrelated = (255 * transform.resize(data.coffee(), left.shape)).astype(np.uint8)
    yield "Unrelated", left, unrelated, nothing
    yield "Constant", np.full_like(left, 90), np.full_like(left, 90), nothing
    yield "Upside down", left, right[::-1], nothing
    for rows in (4, 20, 100):
        yield f"{rows} rows off", left, ndimage.shift(right, (rows, 0, 0), order=0), truth
    for degrees in (2, 10):
        yield f"Right view rolled by {degrees}°", left, ndimage.rotate(right, degrees, reshape=False, order=1), truth
    for cut in (250, 330):
        overlap = 1 - (cut + np.nanmean(truth)) / (truth.shape[1] - cut)
        yield f"{overlap:.0%} overlap", left[:, :-cut], right[:, cut:], truth[:, :-cut] + cut


def honesty():
    for name, left, right, truth in bad_pairs():
        cells = []
        for disparities in (None, 64):
            try:
                result = fw.stereo(left, right, disparities)
            except ValueError:
                cells.append("Refused")
                continue
            confidence = result.confidence[np.isfinite(truth)].mean()
            cells.append(f"{confidence:.2f} / {(errors(result.disparity, truth) <= 1).mean():.2f}")
        yield name, *cells


ACCURACY = ["Pair", "Over 2 px wrong, %", "SGBM", "Fewer", "Calibration error", "Area under ROC, 1 px", "2 px"]
SPEED = ["Milliseconds", "SGBM", "One thread", "Two", "With confidence", "Times faster on one", "On two"]
GROWTH = ["Rendered pair", "Greatest disparity", "Seconds", "Peak bytes a pixel", "Over 2 px wrong in view, %"]
HONESTY = ["Mean confidence / share right", "No range given", "`disparities=64`"]


def main():
    pairs = {name: read_pair(name) for name in (*TUNED, *HELD_OUT)}
    setting = best_setting(pairs.values())
    print(f"SGBM's best block and penalty: {setting}")
    table(ACCURACY, accuracy(pairs, setting))
    table(SPEED, speed(pairs, setting))
    table(GROWTH, growth())
    table(HONESTY, honesty())
