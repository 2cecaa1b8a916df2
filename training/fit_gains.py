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
from word_examples import proposals

from fieldwalk.compute.run import Run
from fieldwalk.parsing.likelihoods import faces
from fieldwalk.parsing.likelihoods.words import read_line
from fieldwalk.parsing.proposals.detections import distinct, intersections_over_unions
from fieldwalk.parsing.proposals.detectors import search_for_faces

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

LINES = 500
IDEOGRAPHIC_LINES = 120
BACKGROUND_WEIGHT = 4  # A detector may propose many boxes with no text in them.
SYMBOL_FONTS = ("D050000L", "StandardSymbolsPS")


def logistic(terms, truths, weights=None):
    """The weights of `terms` that best predict `truths`, under a broad normal prior."""
    model = LogisticRegression(C=100, fit_intercept=False, max_iter=10_000)
    return model.fit(np.array(terms), truths, weights).coef_[0].round(2).tolist()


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
    # The likeliest price is the one at which as many faces are expected as there are.
    price = optimize.brentq(lambda price: expit(np.subtract(log_ratios, price)).sum() - sum(truths), -20, 20)
    print(f"PRICE: {price:.2f}")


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
        for word, evidence in read_line(picture, corners, text):
            is_right = word.text.lower() in real_text.lower().split()
            (right if is_right else misspelt if real_text else absent).append(evidence)

    truths = np.arange(len(right + absent)) < len(right)
    terms = [evidence.against_background() for evidence in right + absent]
    print("_BACKGROUND_WEIGHTS:", logistic(terms, truths, np.where(truths, 1, BACKGROUND_WEIGHT)))
    known = [evidence for evidence in right if not evidence.unknown]
    terms = [evidence.against_other_letters() for evidence in known + misspelt]
    print("_OTHER_LETTERS_WEIGHTS:", logistic(terms, np.arange(len(terms)) < len(known)))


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
