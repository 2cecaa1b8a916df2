"""A proposed line of text as a straight strip of fixed height, and the way back from it to the picture's pixels."""

from typing import Any

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred, sample
from fieldwalk.imaging.resizing import at_most, rescaled
from fieldwalk.parsing.likelihoods.bends import find_bend, shifts
from fieldwalk.parsing.proposals.detections import Detection, window

HEIGHT = 32
"""A strip's rows. The other lengths here are in the same unit."""
MARGIN = 4
"""Columns beyond each end of the proposed box."""
_MAX_LENGTH = 4000
_COLUMN_ASPECT = 1.5  # A box that is this much taller than wide holds text that runs down the picture.
_SHADING_BLUR = 5  # What changes more slowly than this is lighting, not lettering.
_NOISE_BLUR = 0.5
_NOISE_FLOOR = 0.004  # One grey level of 255
_EDGE_ROWS = 6  # At the top and the bottom, which may hold other things
_SATURATION = 1.5  # In units of the local contrast

_INK_SLACK = 2  # By how much real strokes may stray from the template's
_TEMPLATE_INK = 0.15  # The template has a stroke where it exceeds this.
_FAINTEST_INK = 0.25  # A pixel with more than this share of ink is hidden, with its neighbours.
_COLOUR_POWER = 4  # Weights are raised to this, so that blends of ink and paper count for little.
_NO_HOLES = 0.1  # The weight of strokes among holes, so that a letter with none, such as I, is solid
_MAX_COVER_PIXELS = 1e5


def detail(values: Array) -> Array:
    return values - blurred(values, _SHADING_BLUR)


def _mean_colour(colours: Array, weights: Array) -> Array:
    return np.average(colours, axis=(0, 1), weights=weights**_COLOUR_POWER + 1e-9)


def _sides(corners: Array) -> tuple[float, float]:
    """The mean length and height of a quadrilateral."""
    top_left, top_right, bottom_right, bottom_left = corners
    length = abs(top_right - top_left + bottom_right - bottom_left) / 2
    height = abs(bottom_left - top_left + bottom_right - top_right) / 2
    return max(length, 1), max(height, 1)


def in_reading_order(corners: Array, text: str) -> Array:
    """A box's corners (x, y) from the text's top left. Letters in a tall box are taken to run down the picture."""
    length, height = _sides(corners @ [1, 1j])
    runs_down = height > _COLUMN_ASPECT * length and len(text) > 1
    return np.roll(corners, -1, axis=0) if runs_down else corners


class Strip:
    """The part of a picture within four corners (x, y), which are clockwise from the text's top left."""

    def __init__(self, rgb: Array, corners: Array) -> None:
        self._rgb = rgb
        self._corners = corners @ [1, 1j]
        length, height = _sides(self._corners)
        self.length = int(np.clip(round(length * HEIGHT / height), MARGIN, _MAX_LENGTH))
        """In columns, without the margins."""
        self._bend = np.zeros(2)
        self._colours = self._straightened(corners, height)
        self._bend = find_bend(self._colours)
        if self._bend.any():
            self._colours = self._straightened(corners, height)

        varying = detail(self._colours)
        listed = varying[_EDGE_ROWS:-_EDGE_ROWS].reshape(-1, 3)
        main_axis = np.linalg.eigh(listed.T @ listed)[1][:, -1]
        shade = blurred(varying @ main_axis, _NOISE_BLUR)
        self.contrast = shade.std()
        power = ndimage.uniform_filter1d(np.square(shade).mean(axis=0), HEIGHT)
        # Part of the whole line's power is added, so that the noise in a wide space is not amplified.
        local_contrast = np.sqrt(power + power.mean() / 4 + 1e-12)
        self.shade = np.tanh(shade / (_SATURATION * local_contrast))
        """Its detail along its main axis of colour, from −1 to 1. The ink may have either sign."""

    def _place(self, column: Any, row: Any) -> Any:
        """Where a point of the strip is in the picture, as x + iy."""
        top_left, top_right, bottom_right, bottom_left = self._corners
        along = (column - MARGIN) / self.length
        top = top_left + along * (top_right - top_left)
        bottom = bottom_left + along * (bottom_right - bottom_left)
        return top + (row + shifts(self._bend, along)) / HEIGHT * (bottom - top)

    def corners_of(self, columns: slice) -> Array:
        """The corners (x, y) in the picture of some of its columns."""
        ends = np.array([columns.start, columns.stop, columns.stop, columns.start])
        places = self._place(ends, np.array([0, 0, HEIGHT, HEIGHT]))
        return np.column_stack([places.real, places.imag])

    def _straightened(self, corners: Array, height: float) -> Array:
        around, (left, top) = window(self._rgb, [*corners.min(axis=0), *corners.max(axis=0)], height / 2)
        small = rescaled(around, min(HEIGHT / height, 1))
        zoom_y, zoom_x = np.divide(small.shape[:2], around.shape[:2])
        places = self._place(np.arange(self.length + 2 * MARGIN) + 0.5, np.arange(HEIGHT)[:, None] + 0.5)
        places = (zoom_x * (places.real - left) - 0.5) + 1j * (zoom_y * (places.imag - top) - 0.5)
        return np.dstack([sample(small[..., channel], places) for channel in range(3)])

    def clearance(self, columns: slice, top: int, bottom: int) -> float:
        """The log of how much busier the rows from `top` to `bottom` are than the plainest rows above and below."""
        steps = np.diff(self._colours[:, columns], axis=1)
        activity = np.log(np.sqrt(np.square(steps).mean(axis=(1, 2))) + _NOISE_FLOOR)
        outside = (activity[: top + 1].min() + activity[bottom - 1 :].min()) / 2
        return float(np.median(activity[top:bottom]) - outside)

    def hollowness(self, columns: slice, ink: Array) -> float:
        """The colour between the strokes of a template's letters, from 0 for that of the ink to 1 for the paper's."""
        from_above = np.maximum.accumulate(ink)
        from_below = np.maximum.accumulate(ink[::-1])[::-1]
        solid = np.minimum(from_above, from_below)
        holes = np.maximum(solid - ink, _NO_HOLES * ink)
        stroke, hole, paper = (_mean_colour(self._colours[:, columns], part) for part in (ink, holes, 1 - solid))
        contrast = paper - stroke
        return float(np.clip((hole - stroke) @ contrast / (contrast @ contrast + 1e-9), 0, 1))

    def detection(self, text: str, gain: float, start: int, ink: Array, shade: Array) -> Detection:
        """A word whose template's `ink`, and the `shade` in which ink is positive, begin at column `start`.

        The template gives the colours of ink and paper, and where to look. The pixels give the strokes' own shapes.
        """
        near = ndimage.maximum_filter(ink > _TEMPLATE_INK, 2 * _INK_SLACK + 1)
        rows, columns = ndimage.find_objects(near.astype(np.int8))[0]
        corners = self._place(start + np.array([columns.start, columns.stop]), np.array([[rows.start], [rows.stop]]))
        pixels, (left, top) = window(
            self._rgb, [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()], 0
        )
        box = (float(left), float(top), float(left + pixels.shape[1]), float(top + pixels.shape[0]))
        pixels = at_most(pixels, _MAX_COVER_PIXELS)

        colours = self._colours[:, start : start + ink.shape[1]]
        paper = _mean_colour(colours, (1 - ink) * (1 - shade))
        towards_ink = _mean_colour(colours, ink * (1 + shade)) - paper
        amounts = (pixels - paper) @ towards_ink / (towards_ink @ towards_ink + 1e-9)
        amounts = amounts.clip(0) * _laid_over(near[rows, columns], corners, box, pixels.shape)
        # The strip is coarser than the picture, so the strokes are stronger than it shows.
        strongest = max(np.average(amounts, weights=amounts**_COLOUR_POWER + 1e-9), 1)
        cover = ndimage.maximum_filter(amounts > _FAINTEST_INK, 3)
        look = paper + amounts.clip(0, strongest)[..., None] * towards_ink
        return _trimmed(Detection(box, gain, cover.astype(np.float32), look.clip(0, 1).astype(np.float32), text))


def _trimmed(word: Detection) -> Detection:
    """The word in the least box that holds its cover."""
    if not word.cover.any():
        return word
    rows, columns = ndimage.find_objects(word.cover.astype(np.int8))[0]
    x0, y0, x1, y1 = word.box
    left, right = np.linspace(x0, x1, word.cover.shape[1] + 1)[[columns.start, columns.stop]].tolist()
    top, bottom = np.linspace(y0, y1, word.cover.shape[0] + 1)[[rows.start, rows.stop]].tolist()
    return word._replace(box=(left, top, right, bottom), cover=word.cover[rows, columns], look=word.look[rows, columns])


def _laid_over(mask: Array, corners: Array, box: tuple[float, ...], shape: tuple[int, ...]) -> Array:
    """A mask whose 2 × 2 `corners` are at x + iy, on a grid of `shape` over a box."""
    x0, y0, x1, y1 = box
    origin = corners[0, 0]
    across = (corners[0, 1] - origin) / mask.shape[1]
    down = (corners[1, 0] - origin) / mask.shape[0]
    # In (row, column) order: from the picture's offsets to the mask's, and from the grid's to the picture's
    to_mask = np.linalg.pinv([[down.imag, across.imag], [down.real, across.real]])
    cell = np.array([(y1 - y0) / shape[0], (x1 - x0) / shape[1]])
    first = to_mask @ ([y0 - origin.imag, x0 - origin.real] + cell / 2) - 0.5
    return ndimage.affine_transform(mask, to_mask * cell, first, shape[:2], order=0, mode="grid-constant")
