"""Arrays that are read only where they are sliced, and views that put any array's named axes in another order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window, tile_side, tiles

_BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class OnDemand:
    """An array in a file. It is small enough to send to a worker with every tile."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Window], Array]
    read_by_window = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: tuple[slice | int, ...]) -> Array:
        """Slices have no step, and whole numbers count from the start."""
        index += (slice(None),) * (self.ndim - len(index))
        spans = [part if isinstance(part, slice) else slice(part, part + 1) for part in index]
        values = self.read(tuple(slice(*span.indices(size)[:2]) for span, size in zip(spans, self.shape)))
        return values[tuple(slice(None) if isinstance(part, slice) else 0 for part in index)]


def blocks(shape: tuple[int, ...]) -> list[Window]:
    """Windows that cover an array, each of which is small beside any machine's memory."""
    return [tile.core for tile in tiles(shape, tile_side(shape, 0, _BLOCK_VALUES), 0)]


def rearranged(values: Any, axes: str, wanted: str, flipped: str = "") -> Any:
    """A view with the axes in the `wanted` order, and some reversed. Axes of length 1 may be dropped or added."""
    sizes = dict(zip(axes, values.shape))
    shape = tuple(sizes.get(axis, 1) for axis in wanted)
    if isinstance(values, np.ndarray):
        values = np.flip(values, tuple(axes.index(axis) for axis in flipped))
        kept = [axes.index(axis) for axis in wanted if axis in axes]
        return np.moveaxis(values, kept, range(len(kept))).reshape(shape)

    def read(window: Window) -> Array:
        spans = dict(zip(wanted, window))
        for axis in flipped:
            spans[axis] = slice(sizes[axis] - spans[axis].stop, sizes[axis] - spans[axis].start)
        part = values[tuple(spans.get(axis, slice(None)) for axis in axes)]
        return rearranged(part, axes, wanted, flipped)

    return OnDemand(shape, values.dtype, read)
