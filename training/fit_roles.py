"""Fit a network that tells ground, objects, backdrop and sky apart in `reconstruct`, and save its weights.

    python training/fit_roles.py learned BSDS_FOLDER/train
    python training/fit_roles.py classic

The one for the learned cues learns from the training photographs of BSDS500, whose roles are model-labelled in
roles.txt, and from rendered rooms and streets, since those photographs have almost none. Its scores on photographs
that were left out of a fit are printed. The one for the classic cues must owe nothing to BSDS500, so it has rendered
landscapes in their place. Both need scikit-learn.
"""

import argparse
import sys
import warnings
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from fieldwalk.compute.run import Run
from fieldwalk.imaging.pictures import OPPONENT, blurred, opponent
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.shape.photograph.features import features
from fieldwalk.shape.photograph.roles import (
    BACKDROP,
    CLASSIC_WEIGHTS,
    GROUND,
    LEARNED_WEIGHTS,
    MAX_SCORE,
    OBJECT,
    ROLES,
    SKY,
    predict,
)
from fieldwalk.tasks.reconstruct.from_photograph import parsed_regions

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
from rooms import random_landscape, random_room, random_street  # noqa: E402

UNKNOWN = -1
ROLE_OF_LETTER = {"g": GROUND, "o": OBJECT, "b": BACKDROP, "s": SKY, "-": UNKNOWN}
ROLE_OF_PART = np.array([GROUND, OBJECT, BACKDROP, BACKDROP, SKY])  # For the floor, furniture, walls, ceiling and sky
PHOTOGRAPHS = 200
ROOMS = 60
STREETS = 24
LANDSCAPES = 70
ATOMS_PER_VIEW = 80
NETWORKS = 6
WEIGHT_DECAY = 2.0
NOISE = 0.6  # In standard deviations of a feature
FOLDS = 4
WARM_LIGHT = np.array([0.15, -0.3, -0.7])  # The log gains of red, green and blue at sunset, or under a lamp


def largest_regions(path):
    """The segmentation with the median number of regions, and up to eight of those that cover 1.2% of it."""
    segmentations = np.load(path.with_suffix(".npz"))["segmentations"]
    by_detail = np.argsort(segmentations.max(axis=(1, 2)), kind="stable")
    segmentation = segmentations[by_detail[(len(by_detail) - 1) // 2]]
    areas = np.bincount(segmentation.ravel())
    largest = np.argsort(-areas, kind="stable")[:8]
    return segmentation, largest[areas[largest] > 0.012 * segmentation.size]


def photographs(folder):
    """Each photograph, and the role of each of its pixels."""
    lines = (HERE / "roles.txt").read_text().splitlines()
    for name, letters in (line.split() for line in lines if not line.startswith("#")):
        path = folder / f"{name}.jpg"
        segmentation, largest = largest_regions(path)
        roles = np.full(segmentation.max() + 1, UNKNOWN)
        roles[largest] = [ROLE_OF_LETTER[letter] for letter in letters]
        yield np.asarray(Image.open(path), np.float32) / 255, roles[segmentation]


def rendered(render, count):
    """The same for some rendered scenes."""
    for scene in map(render, range(count)):
        yield scene.image, ROLE_OF_PART[scene.parts]


def in_a_studio(rgb, roles, random):
    """The picture with its backdrop made plain and pale, which is no sky although it looks like one."""
    y, x = np.indices(roles.shape) / len(roles) - random.random((2, 1, 1))
    light = random.uniform(0.45, 1.15) * (1 - random.uniform(0, 0.3) * np.hypot(x, y))
    paper = light[..., None] * np.exp(random.normal(0, 0.05) * np.array([1, 0, -1]))
    is_paper = blurred((roles == BACKDROP).astype(np.float32), 0.7)[..., None]
    return (rgb + is_paper * (paper - rgb)).clip(0, 1).astype(np.float32)


def exposures(rgb, roles, random):
    """The picture, and the same scene as other cameras and weather would show it."""
    yield rgb
    is_portrait = np.mean(roles == OBJECT) > 0.15 and not (roles == SKY).any()
    sky = blurred((roles == SKY).astype(np.float32), 0.7)[..., None]
    grey = rgb @ OPPONENT[0, :, None]
    for number in range(5):
        if is_portrait and number >= 3:
            yield in_a_studio(rgb, roles, random)
            continue
        view = grey + (rgb - grey) * (random.uniform(0.3, 1.1) if number else 0)
        if number == 3:  # Overcast and bright, which a digital camera clips to white
            cloud = sky * random.uniform(0.7, 1)
            view = (1 - cloud) * view * random.uniform(0.6, 1) + cloud * random.uniform(0.9, 1.3)
        elif number == 4:  # Dusk, or an exposure for the sky
            view = view * (sky * random.uniform(0.6, 1) + (1 - sky) * random.uniform(0.2, 0.5))
            if random.random() < 0.5:  # A sunset, which leaves no blue in the sky
                view = view + sky * (view.max(axis=-1, keepdims=True) - view)
                view = view * np.exp(random.uniform(0.3, 1.6) * WARM_LIGHT)
        else:
            view = view.clip(0) ** random.uniform(0.8, 1.5) * random.uniform(0.55, 1.35)
        if number:
            view = view * np.exp(random.normal(0, 0.025, 3))
        yield blurred(view, random.uniform(0.2, 0.8)).clip(0, 1).astype(np.float32)


def examples(rgb, roles, regions, random):
    """The features and roles of some atoms in each exposure. Larger atoms are drawn more often."""
    shares = regions.atom_means([roles == role for role in ROLES])
    chances = np.sqrt(regions.shares) * (shares.max(axis=1) > 0.7)
    rows, labels = [], []
    for view in exposures(rgb, roles, random):
        regions.colours = opponent(view)
        drawn = random.choice(len(chances), ATOMS_PER_VIEW, p=chances / chances.sum())
        rows.append(features(regions)[drawn])
        labels.append(shares[drawn].argmax(axis=1))
    return np.vstack(rows), np.concatenate(labels)


def fit(rows, labels, networks):
    """Several small networks, laid side by side as one whose logits are the mean of theirs."""
    means, deviations = rows.mean(axis=0), rows.std(axis=0)
    scores = ((rows - means) / deviations).clip(-MAX_SCORE, MAX_SCORE).astype(np.float32)
    fitted = []
    for seed in range(networks):
        # Noise keeps a network from knowing a picture by its features, as there are so few pictures.
        noisy = scores + np.random.default_rng(seed).normal(0, NOISE, scores.shape).astype(np.float32)
        network = MLPClassifier(
            (24,), alpha=WEIGHT_DECAY, batch_size=500, learning_rate_init=0.003, max_iter=10, random_state=seed
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted.append(network.fit(noisy, labels))
    return {
        "means": means,
        "deviations": deviations,
        "hidden": np.hstack([network.coefs_[0] for network in fitted]),
        "hidden_bias": np.concatenate([network.intercepts_[0] for network in fitted]),
        "output": np.vstack([network.coefs_[1] for network in fitted]) / networks,
        "output_bias": np.mean([network.intercepts_[1] for network in fitted], axis=0),
    }


def cross_validate(rows, labels):
    """Print the scores on photographs left out of a fit. Both arguments have a first axis of pictures."""
    found = np.empty((*labels.shape, len(ROLES)))
    for fold in range(FOLDS):
        left_out = np.arange(len(rows)) % FOLDS == fold
        weights = fit(np.vstack(rows[~left_out]), labels[~left_out].ravel(), networks=1)
        found[left_out] = [predict(picture, weights) for picture in rows[left_out]]
    found, labels = np.vstack(found[:PHOTOGRAPHS]), labels[:PHOTOGRAPHS].ravel()
    guesses = found.argmax(axis=1)
    print(f"Accuracy {np.mean(guesses == labels):.3f}, at a mean confidence of {found.max(axis=1).mean():.3f}")
    print(f"Log loss {-np.log(found[np.arange(len(labels)), labels]).mean():.3f}")
    for role, name in enumerate(["Ground", "Object", "Backdrop", "Sky"]):
        precision, recall = np.mean(labels[guesses == role] == role), np.mean(guesses[labels == role] == role)
        print(f"{name}: precision {precision:.3f}, recall {recall:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cues = parser.add_subparsers(dest="cues", required=True)
    cues.add_parser("learned").add_argument("folder", type=Path)
    cues.add_parser("classic")
    arguments = parser.parse_args()
    learned = arguments.cues == "learned"

    outdoors = photographs(arguments.folder) if learned else rendered(random_landscape, LANDSCAPES)
    random = np.random.default_rng(0)
    found = []
    for rgb, roles in chain(outdoors, rendered(random_room, ROOMS), rendered(random_street, STREETS)):
        regions = parsed_regions(rgb, Coverage.whole(rgb.shape), learned, Run("", None, 0, None, False))
        found.append(examples(rgb, roles, regions, random))
    rows, labels = map(np.array, zip(*found))
    if learned:
        cross_validate(rows, labels)
    weights = fit(np.vstack(rows), labels.ravel(), NETWORKS)
    path = LEARNED_WEIGHTS if learned else CLASSIC_WEIGHTS
    np.savez_compressed(path, **{name: values.astype(np.float32) for name, values in weights.items()})


if __name__ == "__main__":
    main()
