"""`reconstruct` on photographs: the order of measured depths, the sky, and what the uncertainty is worth.

In each set, the first picture and every second one after it informed the model's constants. The rest are held out.
"""

import numpy as np
import pictures
from common import DATA, table, timed
from PIL import Image
from stereo_pairs import read_pair

import fieldwalk as fw

STEREO = ("motorcycle", "aloe", "kitti", "terrace", "cones", "reindeer", "tsukuba", "venus")
SKY = 3
CAMVID_SKY, CAMVID_BUILDING, CAMVID_ROAD = 0, 1, 3
PAIRS = 20_000


def read(path):
    return np.array(Image.open(path).convert("RGB"))


def indoors():
    for path in sorted(path for path in (DATA / "depth").iterdir() if ".depth" not in path.name):
        yield read(path), np.array(Image.open(path.with_suffix(".depth.png")), float)


def stereo():
    for left, _, disparities in map(read_pair, STEREO):
        yield left, np.nan_to_num(1 / disparities)


def streets():
    with np.load(DATA / "real" / "camvid.npz") as frames:
        yield from zip(frames["guide"], frames["truth"])


def close_ups():
    """News portraits and signs, which have no measured depth."""
    for path in [*sorted(DATA.glob("faces/fddb_*"))[::2], *sorted(DATA.glob("text/*.jpg"))[::2]]:
        yield read(path), None


def order_row(depth, truth):
    return pictures.pair_order(depth, truth), pictures.pair_order(-np.indices(truth.shape)[0], truth)


def in_two_ranks(far, near):
    """Depths for `pair_order` that compare only the pixels of `far` with those of `near`."""
    return 2.0 * far + near


def halves(name, rows):
    for part, chosen in (("tuned", rows[::2]), ("held out", rows[1::2]), ("all", rows)):
        chosen = [row for row in chosen if row is not None]
        ours, baseline = np.transpose(chosen)
        yield f"{name}, {part}", len(chosen), f"{ours.mean():.3f}", f"{baseline.mean():.3f}", (ours > baseline).sum()


def orders(found):
    for name in ("Indoors", "Stereo pairs"):
        yield from halves(name, [order_row(result.depth, truth) for result, truth in found[name]])
    skies, houses = [], []
    for result, truth in found["CamVid"]:
        is_sky = truth == CAMVID_SKY
        skies.append(order_row(result.depth, in_two_ranks(is_sky, (truth >= 0) & ~is_sky)) if is_sky.any() else None)
        houses.append(order_row(result.depth, in_two_ranks(truth == CAMVID_BUILDING, truth == CAMVID_ROAD)))
    yield from halves("CamVid's sky beyond the rest", skies)
    yield from halves("CamVid's buildings beyond its road", houses)


def summaries(found, seconds):
    for name, pairs in found.items():
        results = [result for result, _ in pairs]
        spreads = [np.median((result.uncertainty / result.depth)[result.surfaces != SKY]) for result in results]
        skies = np.array([np.mean(result.surfaces == SKY) for result in results])
        quartiles = "{:.2f} ({:.2f} to {:.2f})".format(*np.quantile(spreads, [0.5, 0.25, 0.75]))
        yield name, quartiles, f"{(skies > 0.01).sum()} of {len(skies)}", f"{np.median(seconds[name]):.2f}"


def errors_by_uncertainty(result, truth):
    """The share in the wrong order in each third of a picture's pairs, as ranked by three measures of doubt."""
    far, near = np.random.default_rng(0).choice(np.flatnonzero(truth), (2, 20 * PAIRS))
    far, near = (side[truth.flat[far] > 1.1 * truth.flat[near]][:PAIRS] for side in (far, near))
    gaps = np.log(result.depth.flat[far] / result.depth.flat[near])
    relative = result.uncertainty / result.depth
    spreads = np.hypot(relative.flat[far], relative.flat[near])
    return [
        [np.mean(gaps[third] <= 0) for third in np.array_split(np.argsort(doubts), 3)]
        for doubts in (spreads, -abs(gaps) / spreads, -abs(gaps))
    ]


def report(cues):
    sets = {"Indoors": indoors(), "Stereo pairs": stereo(), "CamVid": streets(), "Close-ups": close_ups()}
    fw.reconstruct(next(stereo())[0], cues=cues)  # This compiles.
    found, seconds = {name: [] for name in sets}, {name: [] for name in sets}
    for name, examples in sets.items():
        for image, truth in examples:
            taken, result = timed(lambda image=image: fw.reconstruct(image, cues=cues))
            found[name].append((result, truth))
            seconds[name].append(taken)

    print(f"\nWith the {cues} cues:")
    table(["Pairs in the right order", "Pictures", "`reconstruct`", "Lower is nearer", "Pictures won"], orders(found))
    table(["Pictures", "`uncertainty / depth`", "With over 1% sky", "Seconds"], summaries(found, seconds))
    held_out = found["Indoors"][1::2] + found["Stereo pairs"][1::2]
    errors = np.mean([errors_by_uncertainty(*example) for example in held_out], axis=0).round(3)
    measures = ("Their uncertainty", "Their gap in log depth over that", "Their gap alone")
    table(
        ["Wrong pairs, ranked by", "Surest third", "Middle", "Least sure"], [(m, *e) for m, e in zip(measures, errors)]
    )

    labels, truths = np.array([(result.surfaces, truth) for result, truth in found["CamVid"][1::2]]).swapaxes(0, 1)
    precision = np.mean(truths[(labels == SKY) & (truths >= 0)] == CAMVID_SKY)
    recall = np.mean(labels[truths == CAMVID_SKY] == SKY)
    print(
        f"\nOn CamVid's held-out frames the sky label has a precision of {precision:.3f} and a recall of {recall:.3f}."
    )


def main():
    for cues in ("learned", "classic"):
        report(cues)
