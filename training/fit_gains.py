"""Fit the constants that turn the evidence for a face or a word into log odds, and print them.

    python training/fit_gains.py faces DATA_FOLDER
    python training/fit_gains.py words DATA_FOLDER --fonts URW_BASE35/*.otf --ideographs wqy-microhei.ttc

Faces use every other photograph of `faces/`, and every other one of `bsds/val` that shows nobody. Words use only drawn
lines, in fonts that the model does not know, over `bsds/train`. It needs the `bench` extra.
"""

import argparse
import sys
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import optimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from word_examples import numbers, proposals, shapes

from fieldwalk.compute.run import Run
from fieldwalk.parsing.likelihoods import faces
from fieldwalk.parsing.likelihoods.words import Evidence, read_line
from fieldwalk.parsing.proposals.detections import distinct, intersections_over_unions
from fieldwalk.parsing.proposals.detectors import search_for_faces

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

LINES = 500
IDEOGRAPHIC_LINES = 120
SHAPES = 120  # And as many numbers that look like them
BACKGROUND_WEIGHT = 4  # Pictures at large have more background for each face or word than these sets do.
SYMBOL_FONTS = ("D050000L", "StandardSymbolsPS")


def logistic(terms, words, rivals, rival_weight=1):
    """The weights of the `terms` of some evidence that best tell words from rivals, under a broad normal prior."""
    examples = np.array([terms(evidence) for evidence in words + rivals])
    is_word = np.arange(len(examples)) < len(words)
    model = LogisticRegression(C=100, fit_intercept=False, max_iter=10_000)
    return model.fit(examples, is_word, np.where(is_word, 1, rival_weight)).coef_[0].round(2).tolist()


def fit_faces(folder, run):
    from faces_and_words import MIN_IOU, annotated, unpeopled

    log_ratios = []
    truths = []
    for image, labelled in annotated(folder / "faces" / "boxes.csv")[::2] + unpeopled(folder)[::2]:
        boxes = np.reshape(search_for_faces(image, run), (-1, 4))
        true_boxes = np.reshape([box for box, _ in labelled], (-1, 4))
        for face in distinct(faces.face_detections(np.float32(image) / 255, boxes, run)):
            log_ratios.append(face.gain + faces.PRICE)
            truths.append((intersections_over_unions(np.array([face.box]), true_boxes) >= MIN_IOU).any())
    weights = np.where(truths, 1, BACKGROUND_WEIGHT)
    # The likeliest price is the one at which as many faces are expected as there are.
    price = optimize.brentq(lambda price: weights @ (expit(np.subtract(log_ratios, price)) - truths), -20, 20)
    print(f"PRICE: {price:.2f}")


def evidence_of(lines):
    return [reading.evidence for line in lines for reading in read_line(*line)]


def fit_words(folder, fonts, ideographs):
    random = np.random.default_rng(0)
    fonts = [font for font in sorted(fonts) if font.stem not in SYMBOL_FONTS]
    photographs = [Image.open(path) for path in sorted((folder / "bsds" / "train").glob("*.jpg"))[::3]]
    lines = chain(
        proposals(LINES, fonts, photographs, random),
        proposals(IDEOGRAPHIC_LINES, [ideographs], photographs, random, ideographic=True),
    )
    right, misspelt, absent = [], [], []
    for picture, corners, text, real_text in lines:
        for word, evidence, _ in read_line(picture, corners, text):
            is_right = word.text.lower() in real_text.lower().split()
            (right if is_right else misspelt if real_text else absent).append(evidence)
    solid = evidence_of(shapes(SHAPES, photographs, random))
    hollow = evidence_of(numbers(SHAPES, fonts, photographs, random))
    known = [evidence for evidence in right if not evidence.unknown]
    print("_BACKGROUND_WEIGHTS:", logistic(Evidence.against_background, right, absent, BACKGROUND_WEIGHT))
    print("_SHAPES_WEIGHTS:", logistic(Evidence.against_shapes, right + hollow, solid))
    print("_OTHER_LETTERS_WEIGHTS:", logistic(Evidence.against_other_letters, known, misspelt))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=("faces", "words"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fonts", type=Path, nargs="+")
    parser.add_argument("--ideographs", type=Path)
    options = parser.parse_args()
    with Run("fitting", None, 0, 1, progress=False) as run:
        if options.kind == "faces":
            fit_faces(options.folder, run)
        else:
            fit_words(options.folder, options.fonts, options.ideographs)


if __name__ == "__main__":
    main()
