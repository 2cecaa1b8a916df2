"""`classify` with no options but the classes and the mask, beside k-means and ANTs' N4 followed by Atropos.

Atropos has the best of several couplings for each set, chosen with the truth. ANTs is slow, so its labels and times are
kept in build/tissues; delete that folder to measure them again.
"""

import hashlib
from functools import partial

import numpy as np
from common import DATA, ROOT, calibration, table, timed
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import fieldwalk as fw

KEPT = ROOT / "build" / "tissues"
TISSUES = 3
COUPLINGS = {2: (0.2, 0.4, 0.7, 1.0, 1.5, 3.0), 3: (0.05, 0.1, 0.2, 0.4, 0.8, 2.0)}
WHOLE_BRAIN_COUPLING = 0.2  # ANTsPy's default
TRUTH_OFFSET = (-0.5, 0.5)  # In pixels, from a slice to its truth. It was found by thresholding slices 0 and 1.
DESIGN_SLICES = 5  # The first slices were looked at while `classify` was designed, under another field.


def degraded(image, truth, bias, noise, seed):
    """Under a random smooth gain that spans `bias` in the brain, and Rician noise as a share of white matter's mean."""
    random = np.random.default_rng(seed)
    places = np.meshgrid(*(np.linspace(-1, 1, size) for size in image.shape), indexing="ij", sparse=True)
    waves = [sum(random.normal(0, 1.5) * place for place in places) + random.uniform(0, 2 * np.pi) for _ in range(4)]
    field = sum(map(np.cos, waves))
    inside = field[truth >= 0]
    gain = 1 + bias * ((field - inside.min()) / np.ptp(inside) - 0.5)
    real, imaginary = random.normal(0, noise * image[truth == TISSUES - 1].mean(), (2, *image.shape))
    return np.hypot(image * gain + real, imaginary).astype(np.float32)


def slices(bias, noise, numbers, aligned=False):
    data = np.load(DATA / "real" / "brainweb.npz")
    images, truths = data["image"], data["truth"]
    if aligned:
        images = [ndimage.shift(image, TRUTH_OFFSET, float) for image in images]
    return [(degraded(images[i], truths[i], bias, noise, i), truths[i]) for i in numbers]


def template(bias, noise, step):
    """The ICBM 2009 T1 template, with voxels of `step` mm. The truth is its most probable tissue."""
    from nilearn import datasets

    image, grey, white, brain = (
        getattr(datasets, f"load_mni152_{name}")().get_fdata()[::step, ::step, ::step]
        for name in ("template", "gm_template", "wm_template", "brain_mask")
    )
    truth = np.where(brain > 0, np.argmax([1 - grey - white, grey, white], axis=0), -1)
    return [(degraded(image, truth, bias, noise, 0), truth)]


def _kept(name, image, work):
    """The seconds and the array that `work` gives for an image, from the disk if they are there."""
    path = KEPT / f"{name}-{hashlib.sha256(image.tobytes()).hexdigest()[:16]}.npz"
    if not path.exists():
        seconds, values = timed(work)
        KEPT.mkdir(parents=True, exist_ok=True)
        np.savez(path, seconds=seconds, values=values)
    with np.load(path) as stored:
        return float(stored["seconds"]), stored["values"]


def by_ants(image, inside, coupling, use_n4=True):
    """N4's seconds, Atropos's seconds, and the labels."""
    import ants

    mask = ants.from_numpy(inside.astype(np.float32))
    neighbours = f"[{coupling},{'x'.join('1' * image.ndim)}]"

    def n4():
        return ants.n4_bias_field_correction(ants.from_numpy(image), mask).numpy()

    def atropos():
        found = ants.atropos(a=ants.from_numpy(corrected), x=mask, i=f"kmeans[{TISSUES}]", m=neighbours, c="[5,0]")
        return found["segmentation"].numpy().astype(np.int8) - 1

    n4_seconds, corrected = _kept("n4", image, n4) if use_n4 else (0, image)
    return n4_seconds, *_kept(f"atropos-{coupling}", corrected, atropos)


def by_k_means(values, classes):
    """Numbered by the rising mean of the first band."""
    values = values.reshape(len(values), -1)
    fitted = KMeans(classes, n_init=3, random_state=0).fit(values)
    return fitted.cluster_centers_[:, 0].argsort().argsort()[fitted.labels_]


def _accuracy(labels, truth):
    return np.mean(labels[truth >= 0] == truth[truth >= 0])


def _brain_row(name, cases, with_ants):
    results = [fw.classify(image, TISSUES, mask=truth >= 0) for image, truth in cases]
    ours = np.mean([_accuracy(result.labels, truth) for result, (_, truth) in zip(results, cases)])
    confidence = np.concatenate([result.confidence[result.valid] for result in results])
    right = np.concatenate([(result.labels == truth)[result.valid] for result, (_, truth) in zip(results, cases)])
    k_means = np.mean([np.mean(by_k_means(image[truth >= 0], TISSUES) == truth[truth >= 0]) for image, truth in cases])
    peer = ""
    if with_ants:
        scores = {
            coupling: np.mean([_accuracy(by_ants(image, truth >= 0, coupling)[2], truth) for image, truth in cases])
            for coupling in COUPLINGS[cases[0][0].ndim]
        }
        peer = f"{max(scores.values()):.3f}, at {max(scores, key=scores.get)}"
    return name, f"{ours:.3f}", peer, f"{k_means:.3f}", f"{calibration(confidence, right)[0]:.3f}"


def brains():
    seen, held_out = range(DESIGN_SLICES), range(DESIGN_SLICES, 10)
    sets = [
        ("BrainWeb 0–4, clean", partial(slices, 0, 0, seen), False),
        ("BrainWeb 5–9, clean", partial(slices, 0, 0, held_out), False),
        ("BrainWeb 0–4, 40% bias, 7% noise", partial(slices, 0.4, 0.07, seen), True),
        ("BrainWeb 5–9, 40% bias, 7% noise", partial(slices, 0.4, 0.07, held_out), True),
        ("BrainWeb 5–9, 40% bias, 11% noise", partial(slices, 0.4, 0.11, held_out), True),
        ("BrainWeb 5–9 aligned, clean", partial(slices, 0, 0, held_out, aligned=True), False),
        ("BrainWeb 5–9 aligned, 40% bias, 7% noise", partial(slices, 0.4, 0.07, held_out, aligned=True), False),
        ("Template at 2 mm, clean", partial(template, 0, 0, 2), False),
        ("Template at 2 mm, 40% bias, 7% noise", partial(template, 0.4, 0.07, 2), True),
    ]
    columns = ["Accuracy", "`classify`", "N4 and Atropos", "k-means", "Calibration error"]
    table(columns, (_brain_row(name, cases(), with_ants) for name, cases, with_ants in sets))


def whole_brain():
    ((image, truth),) = template(0.4, 0.07, 1)
    inside = truth >= 0
    n4_seconds, atropos_seconds, labels = by_ants(image, inside, WHOLE_BRAIN_COUPLING)
    fw.classify(image[::4, ::4, ::4], TISSUES)
    rows = [
        ("N4", f"{n4_seconds:.1f}", ""),
        ("Then Atropos", f"{atropos_seconds:.1f}", f"{_accuracy(labels, truth):.3f}"),
    ]
    for name, threads in (("`classify`", None), ("`classify`, one thread", 1)):
        seconds, result = timed(partial(fw.classify, image, TISSUES, mask=inside, threads=threads), repeats=2)
        rows.append((name, f"{seconds:.2f}", f"{_accuracy(result.labels, truth):.3f}"))
    table([f"{inside.sum():,} voxels", "Seconds", "Accuracy"], rows)


def _agreement(labels, truth):
    """The accuracy under the best matching of classes, and the adjusted Rand index."""
    scored = truth >= 0
    counts = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(counts, (labels[scored], truth[scored]), 1)
    accuracy = counts[linear_sum_assignment(counts, maximize=True)].sum() / scored.sum()
    return f"{accuracy:.3f} / {adjusted_rand_score(truth[scored], labels[scored]):.3f}"


def _raster_row(name):
    data = np.load(DATA / "real" / f"{name}.npz")
    cube, truth = data["cube"].astype(np.float32), data["truth"]
    classes = int(truth.max()) + 1
    seconds, result = timed(partial(fw.classify, cube, classes, channel_axis=-1))
    k_means = by_k_means(cube.reshape(truth.size, -1), classes).reshape(truth.shape)
    return name, cube.shape[-1], classes, _agreement(result.labels, truth), _agreement(k_means, truth), f"{seconds:.1f}"


def rasters():
    columns = ["Matched accuracy / Rand index", "Bands", "Classes", "`classify`", "k-means", "Seconds"]
    table(columns, map(_raster_row, ("pines", "sentinel")))


def main():
    brains()
    whole_brain()
    rasters()
