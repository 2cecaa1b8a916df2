"""Text rendered as a template, and its alignment with a strip of a picture."""

import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.imaging.resizing import resized

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-BoldOblique", "STIXGeneralBol", "STIXGeneralItalic")
GAP = -1
"""In place of a letter's number, for a column between letters."""

# The page on which a letter is drawn, and other lengths on it, in pixels
_FONT_SIZE = 40
_PAGE_WIDTH = 100
_PAGE_HEIGHT = 56
_ORIGIN = (20, 42)
_SPACE_WIDTH = 8
_LETTER_SPACING = 4
_UNKNOWN_SIDE = 32  # A letter that the font lacks is a grey square.
_UNKNOWN_GREY = 0.45
_NOT_A_CHARACTER = "\uffff"  # A font draws this as it does any that it lacks.
_CACHED_GLYPHS = 4096

_WARP_COST = 1.0  # Of stretching or squeezing a letter by a column
_drawing = threading.Lock()  # FreeType's fonts may not be shared between threads.


class Template(NamedTuple):
    """Letters side by side, with the rows of the page that they were drawn on."""

    ink: Array
    letters: Array
    """For each column, the number of its letter in the text, or `GAP`."""
    unknown: Array
    """For each column, whether its letter is one that the font lacks."""
    zoom: float
    """Each letter's width over its natural one."""


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    path = Path(get_data_path(), "fonts", "ttf", f"{name}.ttf")
    return ImageFont.truetype(path, _FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)


def _page(font: str, letter: str) -> Array:
    page = Image.new("L", (_PAGE_WIDTH, _PAGE_HEIGHT))
    with _drawing:
        ImageDraw.Draw(page).text(_ORIGIN, letter, 255, _font(font), anchor="ls")
    return np.asarray(page, np.float32) / 255


@lru_cache(_CACHED_GLYPHS)
def _glyph(font: str, letter: str) -> tuple[Array, bool]:
    """A letter's ink, trimmed at the sides, and whether the font lacks it."""
    if letter == " ":
        return np.zeros((_PAGE_HEIGHT, _SPACE_WIDTH), np.float32), False
    page = _page(font, letter)
    inked = np.flatnonzero(page.any(axis=0))
    if len(inked) and not np.array_equal(page, _page(font, _NOT_A_CHARACTER)):
        return page[:, inked[0] : inked[-1] + 1], False
    square = np.full((_UNKNOWN_SIDE, _UNKNOWN_SIDE), _UNKNOWN_GREY, np.float32)
    margin = (_PAGE_HEIGHT - _UNKNOWN_SIDE) // 2
    return np.pad(square, ((margin, margin), (0, 0))), True


@lru_cache(_CACHED_GLYPHS)
def _columns(font: str, letter: str, width: int) -> Array:
    """A letter at some width, and a gap after it."""
    return np.pad(resized(_glyph(font, letter)[0], (_PAGE_HEIGHT, width)), ((0, 0), (0, 1)))


def natural_width(font: str, text: str) -> int:
    return sum(_glyph(font, letter)[0].shape[1] + _LETTER_SPACING for letter in text)


def render(font: str, text: str, zoom: float) -> Template:
    """`text`, with each letter `zoom` times its natural width. It begins and ends with a gap."""
    parts = [np.zeros((_PAGE_HEIGHT, 1), np.float32)]
    letters = [GAP]
    unknown = [False]
    for number, letter in enumerate(text):
        ink, is_unknown = _glyph(font, letter)
        width = max(round(zoom * ink.shape[1]), 2)
        parts.append(_columns(font, letter, width))
        letters += [number] * width + [GAP]
        unknown += [is_unknown] * width + [False]
    return Template(np.hstack(parts), np.array(letters), np.array(unknown), zoom)


@kernel
def _accumulate(totals: Array, stay_costs: Array, junctions: Array) -> None:
    """Turn costs into the least totals of the paths that end at each. The first three columns are padding."""
    for x in range(1, len(totals)):
        before = totals[x - 1]
        now = totals[x]
        for t in range(len(stay_costs)):
            stay = before[t + 3] + stay_costs[t]
            skip_one = before[t + 1] + np.float32(_WARP_COST)
            skip_two = before[t] + np.float32(2 * _WARP_COST)
            now[t + 3] += min(min(stay, before[t + 2]), min(skip_one, skip_two))
        least = np.float32(np.inf)
        for t in junctions:
            least = min(least, now[t + 3])
        for t in junctions:
            now[t + 3] = least


class Alignment:
    """The cheapest way to give each column of a strip one of a template's, in order, by dynamic programming.

    `costs` has a row for each column of the strip. A gap stretches freely, and a letter at a cost. With `any_order`,
    every gap leads to every other, so the letters may spell anything.
    """

    def __init__(self, costs: Array, gaps: Array, any_order: bool = False) -> None:
        self._stay_costs = np.where(gaps, 0, _WARP_COST).astype(np.float32)
        self._padded = np.full((len(costs), 3 + len(gaps)), np.inf, np.float32)
        self.totals = self._padded[:, 3:]
        """The least cost of the strip up to each column, if that has each column of the template."""
        self.totals[:] = costs
        self.totals[0, 2:] = np.inf
        _accumulate(self._padded, self._stay_costs, np.flatnonzero(gaps & any_order))

    def path(self) -> Array:
        """The template's column for each of the strip's, if the letters are in order."""
        path = np.empty(len(self.totals), int)
        t = self.totals.shape[1] - 1
        for x in range(len(path) - 1, 0, -1):
            path[x] = t
            skip_two, skip_one, step, stay = self._padded[x - 1, t : t + 4].tolist()
            ways = [stay + float(self._stay_costs[t]), step, skip_one + _WARP_COST, skip_two + 2 * _WARP_COST]
            t -= ways.index(min(ways))
        path[0] = t
        return path
