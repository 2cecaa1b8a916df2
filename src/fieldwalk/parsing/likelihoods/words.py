"""Words: a proposed spelling, rendered and warped, competes with the background, solid shapes and other letters."""

import re
from collections.abc import Iterator
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.parsing.likelihoods.strips import MARGIN, Strip, detail, in_reading_order
from fieldwalk.parsing.likelihoods.styles import best_fit
from fieldwalk.parsing.proposals.detections import Detection

# A word's log odds against each rival are linear in the terms that `Evidence` gives. The weights are from
# `training/fit_gains.py`
_BACKGROUND_WEIGHTS = np.array([2.99, 2.91, -1.66, 3.19, -0.81])
_SHAPES_WEIGHTS = np.array([5.58, 2.07, -3.24])
_OTHER_LETTERS_WEIGHTS = np.array([1.04, -14.25, 2.37, 1.89])

ROUND_LETTERS = "0Oo689Q"
STRAIGHT_LETTERS = "1IlD"
SHAPE_LIKE = ROUND_LETTERS + STRAIGHT_LETTERS
"""The letters for which a detector may take a disc or a post."""

_CONVINCING_GAIN = 3.0
_MIN_LETTERS_ALONE = 3  # With fewer, a style of its own would fit almost anything.
_MIN_CONTRAST = 0.002
_MIN_LETTER_WIDTH = 3  # In the strip's columns
_MIN_STROKE_INK = 0.3  # A word whose template has less was squeezed away.
_MAX_EXPLAINED = 0.9  # No template is a true likeness.
_FIT_FLOOR = 0.02  # Keeps the logarithm finite


class Evidence(NamedTuple):
    """What the pixels say for one word. Its letters share their errors of font and pose, so n of them count as √n."""

    letters: int
    fit: float
    """−½ log(1 − R²), for the share R² of the strip's variance that the template explains: nats for each pixel."""
    clearance: float
    """See `Strip.clearance`."""
    unknown: float
    """The share of its width whose letters the fonts lack."""
    shortfall: float
    """The further share of the variance that the best string of any letters explains."""
    hollowness: float
    """See `Strip.hollowness`."""
    telling_letters: int
    """How many of its whole line's letters are not `SHAPE_LIKE`."""

    def against_background(self) -> Array:
        terms = [log(self.fit + _FIT_FLOOR), self.clearance, self.unknown, 1]
        return np.append(sqrt(self.letters) * np.array(terms), 1)

    def against_shapes(self) -> Array:
        """The outline of a disc is an O, and that of a post is an I. But few shapes are like the other letters."""
        return np.array([self.hollowness, self.telling_letters, 1])

    def against_other_letters(self) -> Array:
        terms = [log(self.fit + _FIT_FLOOR), max(self.shortfall, 0) * (1 - self.unknown), 1]
        return np.append(sqrt(self.letters) * np.array(terms), 1)

    def gain(self) -> float:
        """log p(word) / Σ p(rival)."""
        log_odds = [
            _BACKGROUND_WEIGHTS @ self.against_background(),
            _SHAPES_WEIGHTS @ self.against_shapes(),
            _OTHER_LETTERS_WEIGHTS @ self.against_other_letters(),
        ]
        return float(-np.logaddexp.reduce(np.negative(log_odds)))


def _beyond_bands(values: Array) -> Array:
    """What is left of a word's box once bands along it have explained their part, and bands across it half."""
    values = values - values.mean(axis=0) / 2
    return values - values.mean(axis=1, keepdims=True)


def _fit_per_pixel(shade: Array, expected: Array) -> float:
    seen = _beyond_bands(shade)
    drawn = _beyond_bands(expected)
    explained = max((seen * drawn).sum(), 0) ** 2 / (np.square(seen).sum() * np.square(drawn).sum() + 1e-9)
    return -log(1 - min(explained, _MAX_EXPLAINED)) / 2


def _count_letters(text: str) -> int:
    return sum(map(str.isalnum, text))


class Reading(NamedTuple):
    """A word as fitted, the evidence that its gain comes from, and the corners of its part of the line."""

    word: Detection
    evidence: Evidence
    corners: Array


def _readings(rgb: Array, corners: Array, text: str, telling_letters: int) -> Iterator[Reading]:
    """Each word of some text, all in one style."""
    strip = Strip(rgb, corners)
    if strip.contrast < _MIN_CONTRAST or strip.length <= _MIN_LETTER_WIDTH * len(text):
        return
    fit = best_fit(strip, text)
    path = fit.alignment.path()
    ink = fit.warped_ink(path)
    expected = detail(ink)
    letters = fit.template.letters[path]
    excess_costs = fit.alignment.totals[np.arange(len(path)), path] - fit.costs_of_any_letters()

    for word in re.finditer(r"\S+", text):
        own = (letters >= word.start()) & (letters < word.end())
        if not (ink[:, own] > _MIN_STROKE_INK).any():
            continue
        first, last = np.flatnonzero(own)[[0, -1]]
        columns = np.s_[max(first - MARGIN, 0) : last + 1 + MARGIN]
        shade = fit.shade[:, columns]
        own_ink = ink[:, columns] * own[columns]
        excess = excess_costs[columns][-1] - excess_costs[columns][0]
        evidence = Evidence(
            letters=max(_count_letters(word.group()), 1),
            fit=_fit_per_pixel(shade, expected[:, columns]),
            clearance=strip.clearance(columns, fit.style.top, fit.style.bottom),
            unknown=float(fit.template.unknown[path[own]].mean()),
            shortfall=float(excess / (np.square(shade).sum() + 1e-9)),
            hollowness=strip.hollowness(columns, own_ink),
            telling_letters=telling_letters,
        )
        detection = strip.detection(word.group(), evidence.gain(), columns.start, own_ink, shade)
        yield Reading(detection, evidence, strip.corners_of(columns))


def read_line(rgb: Array, corners: Array, text: str) -> Iterator[Reading]:
    """Each word of a proposed line. A line may bend or change its font, so a doubtful word is also fitted alone."""
    text = " ".join(filter(str.isprintable, text.split()))
    if not _count_letters(text):
        return
    telling = sum(letter.isalnum() and letter not in SHAPE_LIKE for letter in text)
    for in_line in _readings(rgb, in_reading_order(corners, text), text, telling):
        word = in_line.word
        doubtful = word.gain < _CONVINCING_GAIN and word.text != text and in_line.evidence.letters >= _MIN_LETTERS_ALONE
        alone = _readings(rgb, in_line.corners, word.text, telling) if doubtful else ()
        yield max([in_line, *alone], key=lambda reading: reading.word.gain)


def word_detections(rgb: Array, lines: list[tuple[Array, str]], run: Run) -> list[Detection]:
    """The words of proposed lines, each of which is four corners and a text."""

    def words_of(line: tuple[Array, str]) -> list[Detection]:
        return [] if run.overdue() else [reading.word for reading in read_line(rgb, *line)]

    return [word for words in run.pool.map(words_of, lines) for word in words]
