"""The search for the style in which a line's text best fits its strip: the ink's sign, its rows, and the font."""

import string
from collections.abc import Iterable, Iterator
from itertools import chain, product
from math import pi, sqrt
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.likelihoods.lettering import FONTS, GAP, Alignment, Template, natural_width, render
from fieldwalk.parsing.likelihoods.strips import HEIGHT, Strip, detail

# In the strip's rows
_MIN_INK_HEIGHT = 9
_STROKE_BLUR = 0.8
_FIRST_MARGINS = (3, 7)  # Above and below the ink, from which the search starts
_ROW_STRIDES = (3, 2, 1)

_FIRST_FONTS = FONTS[:2]
_FILLED_SHARE = 0.92  # Of a proposed box's length, by its letters and their usual spacing
_TEMPLATE_CONTRAST = 0.35  # The standard deviation of the part of a strip's shade that a template can explain
_ALPHABET = string.ascii_letters + string.digits
# A letter of unknown shape has this much ink all over its square, and this much more where the strip has ink's sign.
_UNKNOWN_INK = 0.25
_UNKNOWN_STROKE = 0.4


class Style(NamedTuple):
    sign: int
    """Of the ink, in the strip's shade."""
    font: str
    top: int
    bottom: int


def _row_weights(template: Template, style: Style) -> Array:
    """The matrix that takes a page's rows to a strip's, with the template's ink between the style's rows."""
    inked = np.flatnonzero(template.ink.any(axis=1))
    zoom = (style.bottom - style.top) / (inked[-1] + 1 - inked[0])
    places = style.top + zoom * (np.arange(len(template.ink)) + 0.5 - inked[0])
    blur = max(_STROKE_BLUR, zoom / 2)
    distances = (np.arange(HEIGHT)[:, None] + 0.5 - places) / blur
    return (zoom / (blur * sqrt(2 * pi)) * np.exp(-0.5 * np.square(distances))).astype(np.float32)


def _drawn(template: Template, row_weights: Array) -> Array:
    ink = ndimage.gaussian_filter1d(row_weights @ template.ink, _STROKE_BLUR)
    return ink * (template.letters != GAP)  # A gap may be stretched, and would smear what was blurred into it.


def _costs(shade: Array, expected: Array) -> Array:
    """|shade − expected|² − |shade|², for each column of the one and each of the other."""
    expected[:, [0, -1]] = 0  # Beyond the text, anything may be.
    return np.square(expected).sum(axis=0) - 2 * shade.T @ expected


class Fit:
    """A line's text in one style, aligned with its strip."""

    def __init__(self, strip: Strip, template: Template, style: Style) -> None:
        self.template = template
        self.style = style
        self.shade = style.sign * strip.shade
        self._row_weights = _row_weights(template, style)
        self._ink = _drawn(template, self._row_weights)
        expected = detail(self._ink)
        self._amplitude = _TEMPLATE_CONTRAST / (expected.std() + 1e-6)
        self.alignment = Alignment(_costs(self.shade, self._amplitude * expected), template.letters == GAP)
        self.cost = float(self.alignment.totals[-1, -1])

    def warped_ink(self, path: Array) -> Array:
        """The ink in the strip's columns. A letter of unknown shape may be any pattern, but explains only part."""
        rows = np.s_[self.style.top : self.style.bottom]
        any_pattern = np.zeros_like(self.shade)
        any_pattern[rows] = _UNKNOWN_INK + _UNKNOWN_STROKE * (self.shade[rows] > 0)
        return np.where(self.template.unknown[path], any_pattern, self._ink[:, path])

    def costs_of_any_letters(self) -> Array:
        """The least cost of the strip up to each column, if it may spell anything in this style."""
        alphabet = render(self.style.font, _ALPHABET, self.template.zoom)
        expected = self._amplitude * detail(_drawn(alphabet, self._row_weights))
        return Alignment(_costs(self.shade, expected), alphabet.letters == GAP, any_order=True).totals.min(axis=1)


def best_fit(strip: Strip, text: str) -> Fit:
    """Descend from a few upright styles, by ever smaller moves of the top and bottom rows."""
    templates = {font: render(font, text, _FILLED_SHARE * strip.length / natural_width(font, text)) for font in FONTS}
    tried = set[Style]()

    def fits(styles: Iterable[Style]) -> Iterator[Fit]:
        for style in styles:
            possible = style.top >= 0 and style.bottom <= HEIGHT and style.bottom - style.top >= _MIN_INK_HEIGHT
            if possible and style not in tried:
                tried.add(style)
                yield Fit(strip, templates[style.font], style)

    def improved(best: Fit, styles: Iterable[Style]) -> Fit:
        return min(chain([best], fits(styles)), key=attrgetter("cost"))

    starts = product((1, -1), _FIRST_FONTS, _FIRST_MARGINS)
    best = min(
        fits(Style(sign, font, margin, HEIGHT - margin) for sign, font, margin in starts), key=attrgetter("cost")
    )
    for stride in _ROW_STRIDES:
        sign, font, top, bottom = best.style
        moves = ((stride, 0), (-stride, 0), (0, stride), (0, -stride), (stride, stride), (-stride, -stride))
        best = improved(best, [Style(sign, font, top + at_top, bottom + at_bottom) for at_top, at_bottom in moves])
        if stride == _ROW_STRIDES[0]:
            best = improved(best, [best.style._replace(font=other) for other in FONTS])
    return best
