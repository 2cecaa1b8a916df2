"""Words: the rendered strokes of each proposed line of text compete with a plain background."""

from collections.abc import Callable
from math import log
from typing import Any

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred, sample
from fieldwalk.imaging.resizing import rescaled
from fieldwalk.parsing.likelihoods.lettering import FONTS, HEIGHT, align, glyph, render
from fieldwalk.parsing.proposals.detections import Detection, screen, window

# A word gains `_LETTER` a letter for each nat a pixel by which it fits better than `_FIT`, and pays `_PRICE`.
_FIT = 0.16
_LETTER = 14.0
_PRICE = 5.5


def _detail(values: Array) -> Array:
    return values - blurred(values, 5)


def _beyond_regions(values: Array) -> Array:
    """What is left of a word's box once bands along it or across it have explained their part."""
    values = values - values.mean(axis=0) / 2
    return values - values.mean(axis=1, keepdims=True)


class _Line:
    """A proposed line of text, straightened. `shade` is its detail along its main axis of colour, from −1 to 1."""

    def __init__(self, rgb: Array, corners: Array, text: str) -> None:
        self.text = " ".join(filter(str.isprintable, text.split()))
        self.corners = corners @ [1, 1j]
        a, b, c, d = self.corners
        height = max(abs(d - a + c - b) / 2, 1)
        if height > 1.5 * abs(b - a + c - d) / 2 and len(self.text) > 1:  # It runs down the picture.
            self.corners = np.roll(self.corners, -1)
            height = max(abs(b - a + c - d) / 2, 1)
        self.length = max(min(round(abs(self.corners[1] - self.corners[0]) * HEIGHT / height), 4000), 4)
        around, corner = window(rgb, [*corners.min(axis=0), *corners.max(axis=0)], height / 2)
        small = rescaled(around, min(HEIGHT / height, 1))
        places = self.place(np.arange(self.length + 8) + 0.5, np.arange(HEIGHT)[:, None] + 0.5) - corner @ [1, 1j]
        zoom = np.divide(small.shape, around.shape)
        places = places.real * zoom[1] - 0.5 + 1j * (places.imag * zoom[0] - 0.5)
        self.colours = np.dstack([sample(small[..., channel], places) for channel in range(3)])
        varying = _detail(self.colours)
        listed = varying[6:-6].reshape(-1, 3)
        shade = blurred(varying @ np.linalg.eigh(listed.T @ listed)[1][:, -1], 0.5)
        power = ndimage.uniform_filter1d(np.square(shade).mean(axis=0), HEIGHT)
        self.contrast = shade.std()
        self.shade = np.tanh(shade / np.sqrt(power + power.mean() / 4 + 1e-12) / 1.5)

    def place(self, x: Any, y: Any) -> Any:
        """Where a point of the straightened line is in the picture, as x + iy."""
        (a, b, c, d) = self.corners
        u = (x - 4) / self.length
        v = y / HEIGHT
        return (1 - v) * (a + u * (b - a)) + v * (d + u * (c - d))

    def _fit(self, shade: Array, font: str, rows: tuple[int, int]) -> tuple[float, Array, Array]:
        """The cost of the best alignment, its ink, and each column's letter."""
        template = render(font, self.text, rows, 0.92 * self.length)
        drawn = _detail(template.ink)
        drawn *= 0.35 / (drawn.std() + 1e-6)
        drawn[:, [0, -1]] = 0
        costs = np.square(drawn).sum(axis=0) - 2 * shade.T @ drawn
        path = np.zeros(shade.shape[1], np.int64)
        cost = align(costs.astype(float), template.letters < 0, np.zeros(costs.shape, np.int8), path)
        # A letter of unknown shape may be any pattern of ink between the rows, but it explains only part of that.
        free = np.pad(0.25 + 0.4 * (shade[rows[0] : rows[1]] > 0), ((rows[0], HEIGHT - rows[1]), (0, 0)))
        return cost, np.where(template.unknown[path], free, template.ink[:, path]), template.letters[path]

    def _best_fit(self) -> tuple[Array, Array, Array]:
        """Search over which colour is the ink, its top and bottom rows, and the font."""
        tried: dict[tuple[int, str, tuple[int, int]], tuple[float, Array, Array]] = {}
        shades = (self.shade, -self.shade)

        def best_of(options: list[tuple[int, str, tuple[int, int]]]) -> tuple[int, str, tuple[int, int]]:
            for which, font, (top, bottom) in options:
                if (which, font, (top, bottom)) not in tried and 0 <= top < bottom - 8 and bottom <= HEIGHT:
                    tried[which, font, (top, bottom)] = self._fit(shades[which], font, (top, bottom))
            return min(tried, key=lambda option: tried[option][0])

        which, font, rows = best_of(
            [(which, font, (top, HEIGHT - top)) for which in (0, 1) for font in FONTS[:2] for top in (3, 7)]
        )
        for stride in (3, 2, 1):
            moves = ((stride, 0), (-stride, 0), (0, stride), (0, -stride), (stride, stride), (-stride, -stride))
            which, font, rows = best_of([(which, font, (rows[0] + top, rows[1] + bottom)) for top, bottom in moves])
            which, font, rows = best_of([(which, other, rows) for other in FONTS if stride > 2])
        return shades[which], *tried[which, font, rows][1:]

    def words(self) -> list[Detection]:
        (shade, ink, letters) = self._best_fit()
        found = []
        start = 0
        for word in self.text.split():
            columns = np.flatnonzero((letters >= start) & (letters < start + len(word)))
            start = start + len(word) + 1
            rows = np.flatnonzero((ink[:, columns] > 0.3).any(axis=1))
            if not len(rows):
                continue
            part = np.s_[:, max(columns[0] - 4, 0) : columns[-1] + 5]
            seen, drawn = (_beyond_regions(values[part]) for values in (shade, _detail(ink)))
            explained = max((seen * drawn).sum(), 0) ** 2 / (np.square(seen).sum() * np.square(drawn).sum() + 1e-9)
            letter_count = sum(0.35 if glyph(FONTS[0], letter) is None else 1 for letter in word if letter.isalnum())
            gain = _LETTER * letter_count * (-log(1 - min(explained, 0.9)) / 2 - _FIT) - _PRICE
            found.append(self._detection(word, gain, ink, shade, (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))
        return found

    def _detection(self, word: str, gain: float, ink: Array, shade: Array, span: tuple[int, ...]) -> Detection:
        corners = self.place(np.array(span[::2]), np.array(span[1::2])[:, None])
        part = np.s_[span[1] : span[3], span[0] : span[2]]
        box = np.array([corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()])
        # The ink is turned back into the upright box, where each place has a position along and across the line.
        origin = corners[0, 0]
        sides = [corners[0, 1] - corners[0, 0], corners[1, 0] - corners[0, 0]]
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
        return Detection(tuple(box.tolist()), gain, (2 * cover - 0.5).clip(0, 1), colour.reshape(1, 1, 3), word)


def word_detections(rgb: Array, lines: list[tuple[Array, str]], overdue: Callable[[], bool]) -> list[Detection]:
    """The words of proposed lines, with their log odds against the regions."""
    tests = [
        lambda line: line.contrast > 0.002,
        lambda line: any(map(str.isalnum, line.text)) and line.length > 3 * len(line.text),
    ]
    suspects = screen([_Line(rgb, *line) for line in lines if not overdue()], tests, overdue)
    return [word for line in suspects if not overdue() for word in line.words()]
