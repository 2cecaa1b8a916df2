"""`segment` on the 100 `val` photographs of BSDS500, beside other segmenters and with parts of it removed."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
from common import DATA, PICTURES, table, timed
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage
from skimage import data, segmentation

import fieldwalk as fw
from fieldwalk.compute.run import Run
from fieldwalk.parsing.chain import Chain
from fieldwalk.parsing.likelihoods.variogram import Variogram
from fieldwalk.parsing.posterior import ParsePosterior
from fieldwalk.parsing.sampling import draw_parses


def photographs():
    """Each name, picture and people's segmentations."""
    folder = DATA / "bsds" / "val"
    paths = sorted(path for path in folder.iterdir() if path.suffix == ".jpg")
    return [
        (path.stem, np.array(Image.open(path)), np.load(path.with_suffix(".npz"))["segmentations"]) for path in paths
    ]


def pooled(scores, pictures):
    """The benchmark's averages: covering over all people, and the rest over pictures."""
    covering = np.average([score[0] for score in scores], weights=[len(people) for *_, people in pictures])
    return [covering, *np.mean(scores, axis=0)[1:4]]


def quickshift(image):
    labels = segmentation.quickshift(image[::3, ::3], ratio=0.8, kernel_size=7, max_dist=40)
    return labels.repeat(3, 0).repeat(3, 1)[: image.shape[0], : image.shape[1]]


class Ignored(Variogram):
    """With it, atoms' colours and textures count for nothing."""

    independence = 0.0


def ablations(image):
    """Other answers from the same cues and atoms. Each has the best constants that were found for it on `train`."""
    run = Run("", None, 0, None, False)
    posterior = ParsePosterior(image / np.float32(255), 1.0, True, run)
    model = posterior.regions
    target = model.posterior(1.0)

    def without_colour_and_texture(**weights):
        blind = replace(model, variogram=Ignored(*model.variogram), weights=model.weights._replace(**weights))
        return posterior.consensus(draw_parses(blind, run).labels)

    answers = {
        "Greedy merging on the same cues": model.greedy(0.25 / model.weights.threshold),
        "The most probable sample": min(posterior.samples, key=lambda own: Chain(target, own, np.uint64(0)).energy),
        "Without the likelihood of colour and texture": without_colour_and_texture(
            boundary=0.55, region=6.0, area=95.0, scatter=32.0
        ),
        "Without that of the embedding too": without_colour_and_texture(threshold=0.2, area=60.0, scatter=0.0),
    }
    return {name: posterior.to_pixels(posterior.main._replace(labels=own)).labels for name, own in answers.items()}


def blurred_psnr(synthesis, image):
    """In decibels, once both are blurred by 3 pixels."""
    error = ndimage.gaussian_filter((synthesis.astype(float) - image) / 255, 3, axes=(0, 1))
    return -10 * np.log10(np.square(error).mean())


def fidelity(results, pictures):
    """How near the syntheses are to their photographs, and how well the chains agree."""
    decibels = [blurred_psnr(result.synthesize(), image) for result, (_, image, _) in zip(results, pictures)]
    errors = [result.probability_error for result in results]
    return (
        f"synthesis {np.mean(decibels):.1f} dB (least {min(decibels):.1f}, {np.sum(np.less(decibels, 24))} under 24), "
        f"probability error {np.median(errors):.3f} ({sum(not result.converged for result in results)} not converged)"
    )


def quality(pictures):
    methods = {
        "**`segment`**": lambda image: fw.segment(image).labels,
        '`segment(cues="classic")`': lambda image: fw.segment(image, cues="classic").labels,
        "scikit-image `felzenszwalb`": partial(segmentation.felzenszwalb, scale=500, sigma=0.8, min_size=2000),
        "scikit-image `slic`": partial(segmentation.slic, n_segments=12, compactness=3, sigma=2),
        "scikit-image `quickshift`": quickshift,
    }
    for name, method in methods.items():
        seconds, found = zip(*(timed(partial(method, image)) for _, image, _ in pictures))
        scores = [fw.agreement(labels, people) for labels, (*_, people) in zip(found, pictures)]
        yield name, *np.round(pooled(scores, pictures), 3), f"{np.median(seconds):.2f} (slowest {max(seconds[1:]):.2f})"
    rest = [
        {name: fw.agreement(labels, people) for name, labels in ablations(image).items()}
        for _, image, people in pictures
    ]
    results = [fw.segment(image, solutions=5) for _, image, _ in pictures]
    print(f"segment: {fidelity(results, pictures)}")
    for scores, result, (*_, people) in zip(rest, results, pictures):
        scores["The best of five solutions"] = max(fw.agreement(other.labels, people) for other in result.alternatives)
    for name in rest[0]:
        yield name, *np.round(pooled([scores[name] for scores in rest], pictures), 3), ""


def descent(target, start, seconds=2.0):
    """The time and lowest energy so far of a chain at temperature 1."""
    chain, clock, moves = Chain(target, start, np.uint64(1)), 0.0, 20.0
    trace = [(1e-5, chain.energy)]
    while clock < seconds:
        began = time.perf_counter()
        chain.advance(np.ones(int(moves)))
        clock, moves = clock + time.perf_counter() - began, moves * 1.08
        trace.append((clock, min(chain.energy, trace[-1][1])))
    return np.array(trace).T


def races(pictures):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, begin in zip(figure.subplots(1, 2), ("one region", "every atom alone")):
        leads = {"Uniform bonds": [], "One atom at a time": []}
        for number, (_, image, _) in enumerate(pictures[::20]):
            posterior = ParsePosterior(image / np.float32(255), 1.0, True, Run("", 0, 0, None, False))
            target = posterior.regions.posterior(1.0)
            start = np.arange(len(target.sums)) * (begin != "one region")
            bonds = {
                "Data-driven bonds": target.bonds,
                "Uniform bonds": np.median(target.bonds),
                "One atom at a time": 0.0,
            }
            traces = {
                name: descent(target._replace(bonds=0 * target.bonds + value), start) for name, value in bonds.items()
            }
            seconds, energy = traces["Data-driven bonds"]
            for name, ratios in leads.items():
                level = max(traces[name][1, -1], energy[-1])
                gap = traces[name][1, -1] - energy[-1]
                ours = seconds[np.argmax(energy <= level)]
                ratios.append(
                    (
                        (traces[name][0, -1] if gap > 0 else traces[name][0, np.argmax(traces[name][1] <= level)])
                        / ours,
                        gap,
                    )
                )
            for name, trace in traces.items():
                if not number:
                    axes.semilogx(trace[0], trace[1] - energy[-1], label=name)
        axes.set(xlabel="seconds", ylabel="energy above the blue line's last", title=f"From {begin}")
        axes.legend()
        for name, ratios in leads.items():
            lead, gap = np.median(ratios, axis=0)
            yield begin, name, f"{lead:,.0f}x", f"{gap:,.0f}"
    figure.savefig(PICTURES / "region-moves.png", dpi=90)


def main():
    large = np.asarray(Image.fromarray(data.stereo_motorcycle()[0]).resize((4242, 2828), Image.Resampling.BICUBIC))
    fw.segment(large[:500, :500])
    print(f"\n12 megapixels: {timed(lambda: fw.segment(large))[0]:.1f} s")
    pictures = photographs()
    table(["Method", "Covering", "PRI", "VI", "GCE", "Seconds"], quality(pictures))
    table(["Start", "Against", "Sooner to the same energy", "Nats lower after 2 s"], races(pictures))
