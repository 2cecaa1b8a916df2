"""Text rendered as a template, and its alignment with a picture."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.imaging.pictures import blurred
from fieldwalk.imaging.resizing import resized

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-BoldOblique", "STIXGeneralBol", "STIXGeneralItalic")
HEIGHT = 32  # A line is straightened to this many rows.
_WARP = 1.0  # What it costs to stretch or squeeze a letter by a column


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    return ImageFont.truetype(
        Path(get_data_path(), "fonts", "ttf", f"{name}.ttf"), 40, layout_engine=ImageFont.Layout.BASIC
    )


@cache
def glyph(font: str, letter: str) -> Array | None:
    """A letter's ink, trimmed at the sides, or None if the font lacks it."""
    inks = []
    for character in (letter, "\uffff"):
        page = Image.new("L", (100, 56))
        ImageDraw.Draw(page).text((20, 42), character, 255, _font(font), anchor="ls")
        inks.append(np.asarray(page, np.float32) / 255)
    used = np.flatnonzero(inks[0].any(axis=0))
    return None if not len(used) or (inks[0] == inks[1]).all() else inks[0][:, used[0] : used[-1] + 1]


class _Template(NamedTuple):
    """A rendered line. For each column: its letter, or −1 in the gaps, and whether its ink is unknown."""

    ink: Array
    letters: Array
    unknown: Array


def render(font: str, text: str, rows: tuple[int, int], width: float) -> _Template:
    """`text` with its ink between two rows, and about `width` wide. A letter that the font lacks is a grey square."""
    square = np.pad(np.full((32, 32), 0.45, np.float32), ((12, 12), (0, 0)))
    glyphs = [np.zeros((56, 8), np.float32) if letter == " " else glyph(font, letter) for letter in text]
    inks = [square if ink is None else ink for ink in glyphs]
    used = np.flatnonzero(np.hstack(inks).any(axis=1))
    zoom = width / sum(ink.shape[1] + 4 for ink in inks)
    columns = [np.zeros((HEIGHT, 1), np.float32)]
    letters = [-1]
    for number, ink in enumerate(inks):
        ink = resized(ink[used[0] : used[-1] + 1], (rows[1] - rows[0], max(round(zoom * ink.shape[1]), 2)))
        columns.append(np.pad(ink, ((rows[0], HEIGHT - rows[1]), (0, 1))))
        letters += [number] * ink.shape[1] + [-1]
    unknown = np.array([*(ink is None for ink in glyphs), False])[letters]
    return _Template(blurred(np.hstack(columns), 0.7), np.array(letters), unknown)


@kernel
def align(costs: Array, gaps: Array, steps: Array, path: Array) -> float:
    """The cheapest way to give each column of the picture one of the template's, in order. A gap stretches freely."""
    costs[0, 2:] = np.inf
    for x in range(1, len(costs)):
        for t in range(len(gaps)):
            best = costs[x - 1, t] + (0 if gaps[t] else _WARP)
            steps[x, t] = 0
            for step in range(1, min(t, 3) + 1):
                if costs[x - 1, t - step] + _WARP * (step - 1) < best:
                    best = costs[x - 1, t - step] + _WARP * (step - 1)
                    steps[x, t] = step
            costs[x, t] += best
    t = len(gaps) - 1
    for x in range(len(costs) - 1, -1, -1):
        path[x], t = t, t - steps[x, t]
    return costs[-1, -1]
