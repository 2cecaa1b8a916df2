"""Words: an OCR engine proposes lines of text, and their rendered strokes compete with a plain background."""

import warnings
from functools import cache
from math import log
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from fieldwalk.compute.crew import thread_count
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.memory import Array
from fieldwalk.parsing.objects.sightings import Sighting, screen, window
from fieldwalk.parsing.planes import blurred, resized, sample, scaled_shape

_FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-BoldOblique", "STIXGeneralBol", "STIXGeneralItalic")
_HEIGHT = 32  # A line is straightened to this many rows.
_WARP = 1.0  # What it costs to stretch or squeeze a letter by a column
# A word gains `_LETTER` a letter for each nat a pixel by which it fits better than `_FIT`, and pays `_PRICE`.
_FIT, _LETTER, _PRICE = 0.16, 14.0, 5.5


@cache
def _engine(threads: int) -> Any:
    try:
        from rapidocr import RapidOCR
    except ImportError:
        warnings.warn(
            "words are not read: that needs fieldwalk's 'text' extra, as in pip install \".[text]\"", stacklevel=2
        )
        return None
    return RapidOCR(params={"Global.log_level": "critical", "EngineConfig.onnxruntime.intra_op_num_threads": threads})


def propose_words(image: Array, threads: int | None = None) -> list[tuple[Array, str]]:
    """The lines of text that RapidOCR reads in a uint8 RGB picture, each as its four corners and its text."""
    if (engine := _engine(thread_count(threads))) is None or min(image.shape[:2]) < max(8, max(image.shape) / 50):
        return []
    found = engine(np.ascontiguousarray(image[..., ::-1]))
    return list(zip(found.boxes, found.txts)) if getattr(found, "txts", None) else []


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    return ImageFont.truetype(
        Path(get_data_path(), "fonts", "ttf", f"{name}.ttf"), 40, layout_engine=ImageFont.Layout.BASIC
    )


@cache
def _glyph(font: str, letter: str) -> Array | None:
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


def _render(font: str, text: str, rows: tuple[int, int], width: float) -> _Template:
    """`text` with its ink between two rows, and about `width` wide. A letter that the font lacks is a grey square."""
    square = np.pad(np.full((32, 32), 0.45, np.float32), ((12, 12), (0, 0)))
    glyphs = [np.zeros((56, 8), np.float32) if letter == " " else _glyph(font, letter) for letter in text]
    inks = [square if glyph is None else glyph for glyph in glyphs]
    used, zoom = np.flatnonzero(np.hstack(inks).any(axis=1)), width / sum(ink.shape[1] + 4 for ink in inks)
    columns, letters = [np.zeros((_HEIGHT, 1), np.float32)], [-1]
    for number, ink in enumerate(inks):
        ink = resized(ink[used[0] : used[-1] + 1], (rows[1] - rows[0], max(round(zoom * ink.shape[1]), 2)))
        columns.append(np.pad(ink, ((rows[0], _HEIGHT - rows[1]), (0, 1))))
        letters += [number] * ink.shape[1] + [-1]
    unknown = np.array([*(glyph is None for glyph in glyphs), False])[letters]
    return _Template(blurred(np.hstack(columns), 0.7), np.array(letters), unknown)


@kernel
def _align(costs: Array, gaps: Array, steps: Array, path: Array) -> float:
    """The cheapest way to give each column of the picture one of the template's, in order. A gap stretches freely."""
    costs[0, 2:] = np.inf
    for x in range(1, len(costs)):
        for t in range(len(gaps)):
            best, steps[x, t] = costs[x - 1, t] + (0 if gaps[t] else _WARP), 0
            for step in range(1, min(t, 3) + 1):
                if costs[x - 1, t - step] + _WARP * (step - 1) < best:
                    best, steps[x, t] = costs[x - 1, t - step] + _WARP * (step - 1), step
            costs[x, t] += best
    t = len(gaps) - 1
    for x in range(len(costs) - 1, -1, -1):
        path[x], t = t, t - steps[x, t]
    return costs[-1, -1]


def _detail(values: Array) -> Array:
    return values - blurred(values, 5)


def _beyond_regions(values: Array) -> Array:
    """What is left of a word's box once bands along it or across it have explained their part."""
    values = values - values.mean(axis=0) / 2
    return values - values.mean(axis=1, keepdims=True)


class _Line:
    """A proposed line of text, straightened. `shade` is its detail along its main axis of colour, from −1 to 1."""

    def __init__(self, rgb: Array, corners: Array, text: str) -> None:
        self.text, self.corners = (
            " ".join("".join(filter(str.isprintable, " ".join(text.split()))).split()),
            corners @ [1, 1j],
        )
        a, b, c, d = self.corners
        height = max(abs(d - a + c - b) / 2, 1)
        if height > 1.5 * abs(b - a + c - d) / 2 and len(self.text) > 1:  # It runs down the picture.
            self.corners, height = np.roll(self.corners, -1), max(abs(b - a + c - d) / 2, 1)
        self.length = max(min(round(abs(self.corners[1] - self.corners[0]) * _HEIGHT / height), 4000), 4)
        around, corner = window(rgb, [*corners.min(axis=0), *corners.max(axis=0)], height / 2)
        small = resized(around, scaled_shape(around.shape, min(_HEIGHT / height, 1)))
        places = self.place(np.arange(self.length + 8) + 0.5, np.arange(_HEIGHT)[:, None] + 0.5) - corner @ [1, 1j]
        zoom = np.divide(small.shape, around.shape)
        places = places.real * zoom[1] - 0.5 + 1j * (places.imag * zoom[0] - 0.5)
        self.colours = np.dstack([sample(small[..., channel], places) for channel in range(3)])
        varying = _detail(self.colours)
        listed = varying[6:-6].reshape(-1, 3)
        shade = blurred(varying @ np.linalg.eigh(listed.T @ listed)[1][:, -1], 0.5)
        power = ndimage.uniform_filter1d(np.square(shade).mean(axis=0), _HEIGHT)
        self.contrast, self.shade = shade.std(), np.tanh(shade / np.sqrt(power + power.mean() / 4 + 1e-12) / 1.5)

    def place(self, x: Any, y: Any) -> Any:
        """Where a point of the straightened line is in the picture, as x + iy."""
        (a, b, c, d), u, v = self.corners, (x - 4) / self.length, y / _HEIGHT
        return (1 - v) * (a + u * (b - a)) + v * (d + u * (c - d))

    def _fit(self, shade: Array, font: str, rows: tuple[int, int]) -> tuple[float, Array, Array]:
        """The cost of the best alignment, its ink, and each column's letter."""
        template = _render(font, self.text, rows, 0.92 * self.length)
        drawn = _detail(template.ink)
        drawn *= 0.35 / (drawn.std() + 1e-6)
        drawn[:, [0, -1]] = 0
        costs = np.square(drawn).sum(axis=0) - 2 * shade.T @ drawn
        path = np.zeros(shade.shape[1], np.int64)
        cost = _align(costs.astype(float), template.letters < 0, np.zeros(costs.shape, np.int8), path)
        # A letter of unknown shape may be any pattern of ink between the rows, but it explains only part of that.
        free = np.pad(0.25 + 0.4 * (shade[rows[0] : rows[1]] > 0), ((rows[0], _HEIGHT - rows[1]), (0, 0)))
        return cost, np.where(template.unknown[path], free, template.ink[:, path]), template.letters[path]

    def _best_fit(self) -> tuple[Array, Array, Array]:
        """Search over which colour is the ink, its top and bottom rows, and the font."""
        tried: dict[tuple[int, str, tuple[int, int]], tuple[float, Array, Array]] = {}
        shades = (self.shade, -self.shade)

        def best_of(options: list[tuple[int, str, tuple[int, int]]]) -> tuple[int, str, tuple[int, int]]:
            for which, font, (top, bottom) in options:
                if (which, font, (top, bottom)) not in tried and 0 <= top < bottom - 8 and bottom <= _HEIGHT:
                    tried[which, font, (top, bottom)] = self._fit(shades[which], font, (top, bottom))
            return min(tried, key=lambda option: tried[option][0])

        which, font, rows = best_of(
            [(which, font, (top, _HEIGHT - top)) for which in (0, 1) for font in _FONTS[:2] for top in (3, 7)]
        )
        for stride in (3, 2, 1):
            moves = ((stride, 0), (-stride, 0), (0, stride), (0, -stride), (stride, stride), (-stride, -stride))
            which, font, rows = best_of([(which, font, (rows[0] + top, rows[1] + bottom)) for top, bottom in moves])
            which, font, rows = best_of([(which, other, rows) for other in _FONTS if stride > 2])
        return shades[which], *tried[which, font, rows][1:]

    def words(self) -> list[Sighting]:
        (shade, ink, letters), found, start = self._best_fit(), [], 0
        for word in self.text.split():
            columns, start = np.flatnonzero((letters >= start) & (letters < start + len(word))), start + len(word) + 1
            rows = np.flatnonzero((ink[:, columns] > 0.3).any(axis=1))
            if not len(rows):
                continue
            part = np.s_[:, max(columns[0] - 4, 0) : columns[-1] + 5]
            seen, drawn = (_beyond_regions(values[part]) for values in (shade, _detail(ink)))
            explained = max((seen * drawn).sum(), 0) ** 2 / (np.square(seen).sum() * np.square(drawn).sum() + 1e-9)
            letter_count = sum(0.35 if _glyph(_FONTS[0], letter) is None else 1 for letter in word if letter.isalnum())
            gain = _LETTER * letter_count * (-log(1 - min(explained, 0.9)) / 2 - _FIT) - _PRICE
            found.append(self._sighting(word, gain, ink, shade, (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))
        return found

    def _sighting(self, word: str, gain: float, ink: Array, shade: Array, span: tuple[int, ...]) -> Sighting:
        corners, part = (
            self.place(np.array(span[::2]), np.array(span[1::2])[:, None]),
            np.s_[span[1] : span[3], span[0] : span[2]],
        )
        box = np.array([corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()])
        # The ink is turned back into the upright box, where each place has a position along and across the line.
        origin, sides = corners[0, 0], [corners[0, 1] - corners[0, 0], corners[1, 0] - corners[0, 0]]
        size = 2 * max(ink[part].shape)
        x, y = np.meshgrid(
            *(
                np.linspace(box[i], box[i + 2], max(round(size * (box[i + 2] - box[i]) / (box[2:] - box[:2]).max()), 2))
                for i in (0, 1)
            )
        )
        u, v = np.tensordot(np.linalg.pinv([np.real(sides), np.imag(sides)]), [x - origin.real, y - origin.imag], 1)
        cover = ndimage.map_coordinates(
            ink, [span[1] + v * (span[3] - span[1]) - 0.5, span[0] + u * (span[2] - span[0]) - 0.5], order=1
        )
        colour = np.average(self.colours[part], (0, 1), (ink * (1 + shade))[part] ** 4 + 1e-9)
        return Sighting(tuple(box.tolist()), gain, (2 * cover - 0.5).clip(0, 1), colour.reshape(1, 1, 3), word)


def sight_words(rgb: Array, lines: list[tuple[Array, str]]) -> list[Sighting]:
    """The words of proposed lines, with their log odds against the regions."""
    tests = [
        lambda line: line.contrast > 0.002,
        lambda line: any(map(str.isalnum, line.text)) and line.length > 3 * len(line.text),
    ]
    return [word for line in screen([_Line(rgb, *line) for line in lines], tests) for word in line.words()]
