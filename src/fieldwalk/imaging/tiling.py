"""Cutting a picture into tiles that overlap."""

from collections.abc import Sequence
from itertools import product
from math import ceil
from typing import NamedTuple, TypeAlias

from fieldwalk.compute.workers import pieces

Window: TypeAlias = tuple[slice, ...]
"""A box of pixels, with a start and a stop on every axis."""

SIDE_MULTIPLE = 16  # A TIFF's tiles must be multiples of this.
_MIN_HALOS_PER_SIDE = 3  # A smaller core would save memory, but repeat more work in the halos.


class Tile(NamedTuple):
    core: Window
    """The pixels that the tile answers for."""
    window: Window
    """The core with its halo: the pixels that the tile reads."""

    @property
    def inner(self) -> Window:
        """Where the core lies in the window."""
        return tuple(
            slice(core.start - window.start, core.stop - window.start) for core, window in zip(self.core, self.window)
        )


def whole(shape: Sequence[int]) -> Window:
    """The window that holds every pixel."""
    return tuple(slice(0, size) for size in shape)


def shape_of(window: Window) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in window)


def tile_side(shape: Sequence[int], halo: int, max_pixels: float) -> int:
    """The side of the cores of tiles that have about `max_pixels`, and are not mostly halo."""
    cut_sizes = sorted(shape)
    while cut_sizes and cut_sizes[0] <= max_pixels ** (1 / len(cut_sizes)):
        max_pixels /= cut_sizes.pop(0)  # A short axis is not cut, which leaves more pixels for the others.
    if not cut_sizes:
        return ceil(max(shape) / SIDE_MULTIPLE) * SIDE_MULTIPLE
    window_side = max_pixels ** (1 / len(cut_sizes))
    side = max(window_side - 2 * halo, _MIN_HALOS_PER_SIDE * halo, SIDE_MULTIPLE)
    return int(side) // SIDE_MULTIPLE * SIDE_MULTIPLE


def tiles(shape: Sequence[int], side: int, halo: int) -> list[Tile]:
    """Tiles in C order, whose cores are cubes that cover `shape`."""
    found = []
    for core in product(*(pieces(size, side) for size in shape)):
        window = tuple(slice(max(part.start - halo, 0), min(part.stop + halo, size)) for part, size in zip(core, shape))
        found.append(Tile(core, window))
    return found
