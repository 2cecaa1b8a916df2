"""Square patches of a picture at any place, size and tilt."""

from typing import NamedTuple, Self

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import sample
from fieldwalk.imaging.resizing import resized, scaled_shape

_LEVELS_IN_AN_OCTAVE = 3


class Poses(NamedTuple):
    """Squares in a picture. Points and vectors are complex numbers x + iy, with the origin at the top left corner."""

    centres: Array
    axes: Array
    """Each square's top side, from left to right. So its modulus is the size, and its argument the tilt."""

    @classmethod
    def of_boxes(cls, boxes: Array) -> Self:
        """Upright squares with the centres and areas of boxes (x0, y0, x1, y1)."""
        x0, y0, x1, y1 = boxes.T
        return cls((x0 + x1) / 2 + 1j * (y0 + y1) / 2, np.sqrt((x1 - x0) * (y1 - y0)).astype(complex))

    def boxes(self) -> Array:
        """The squares with their tilt removed, as (x0, y0, x1, y1)."""
        centres = np.column_stack([self.centres.real, self.centres.imag])
        halves = abs(self.axes)[:, None] / 2
        return np.hstack([centres - halves, centres + halves])

    def take(self, which: Array | slice) -> "Poses":
        return Poses(self.centres[which], self.axes[which])

    def moved(self, shifts: Array, log_turns: Array) -> "Poses":
        """Shift each square, in units of its own axis, and multiply that by exp(log growth + i · angle)."""
        return Poses(self.centres + shifts * self.axes, self.axes * np.exp(log_turns))


class Pyramid:
    """A grey picture with reduced copies, made as needed, so that a large square is sampled without aliasing."""

    def __init__(self, plane: Array) -> None:
        self._levels = {0: plane}

    def _level(self, number: int) -> Array:
        if number not in self._levels:
            octaves_above = (number - 1) // _LEVELS_IN_AN_OCTAVE
            finer = self._level(octaves_above * _LEVELS_IN_AN_OCTAVE)
            shape = scaled_shape(self._levels[0].shape, 2 ** (-number / _LEVELS_IN_AN_OCTAVE))
            self._levels[number] = resized(finer, shape)
        return self._levels[number]

    def patches(self, poses: Poses, side: int) -> Array:
        """Each square as `side` × `side` pixels."""
        steps = (np.arange(side) + 0.5) / side - 0.5
        grid = steps + 1j * steps[:, None]
        octaves = np.log2(abs(poses.axes) / side)
        numbers = np.floor(_LEVELS_IN_AN_OCTAVE * octaves).clip(0).astype(int)
        patches = np.empty((len(numbers), side, side), np.float32)
        for number in np.unique(numbers):
            level = self._level(number)
            zoom_y, zoom_x = np.divide(level.shape, self._levels[0].shape)
            centres, axes = poses.take(numbers == number)
            places = centres[:, None, None] + axes[:, None, None] * grid
            # `sample` has whole numbers at the centres of pixels.
            patches[numbers == number] = sample(level, (zoom_x * places.real - 0.5) + 1j * (zoom_y * places.imag - 0.5))
        return patches
