"""`smooth` on a raster that is larger than memory: overlapping tiles, with one weight for all."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import dask
import dask.array as da
import numpy as np

from fieldwalk.compute.memory import Array
from fieldwalk.inference.display import Displayed
from fieldwalk.inference.run import Run
from fieldwalk.tasks.guide import guide_moments, guide_scales
from fieldwalk.tasks.recipe import Given, Recipe, working_bytes
from fieldwalk.tasks.scores import class_codes
from fieldwalk.tasks.weighting import tally

_TILE_BYTES = 2e8  # Roughly what one tile takes to solve
_OVERLAPS = {1: 256, 2: 48, 3: 16}  # By the number of spatial axes


def _read(source: Any, window: tuple[slice, ...]) -> Any:
    return None if source is None else source[window]


def _on_tile(
    job: Callable[..., Any], recipe: Recipe, corner: list[int], data: Any, guide: Any, mask: Any, *rest: Any
) -> Any:
    try:
        return job(recipe, recipe.read(data, None if guide is None else np.asarray(guide, np.float32), mask), *rest)
    except ValueError as error:
        raise ValueError(f"in the tile that starts at {tuple(corner)}: {error}") from None


def _survey(recipe: Recipe, given: Given) -> tuple[Any, Any]:
    live, codes = given.scores.live, given.scores.codes
    if codes is not None and not live.any():
        codes = codes[:0]
    return codes, None if given.bands is None else guide_moments(given.bands, live)


def _tally(recipe: Recipe, given: Given) -> Array:
    return tally(
        given.scores.unary, given.scores.live, recipe.edge_weights(given), recipe.lengths(given.scores.live.ndim)
    )


def _solve(recipe: Recipe, given: Given, core: tuple[slice, ...], options: tuple[Any, int, int], part: str) -> Array:
    result = recipe.solve(given, recipe.edge_weights(given), Run("", *options, False))
    return np.ma.getdata(getattr(result, part))[core]


class TiledSmoothed(Displayed):
    """What `smooth` returns for Dask or Zarr arrays. The weight is found at once, and the rest when it is computed.

    Attributes
    ----------
    labels, confidence : dask.array.Array
        As in `Smoothed`, but never masked arrays.
    weight : float
    """

    def __init__(
        self, recipe: Recipe, data: Any, guide: Any, mask: Any, seed: Any, threads: int | None, time_limit: float | None
    ) -> None:
        """Each of the three arrays is anything that can be sliced."""
        if data.ndim - (recipe.kind != "labels") not in _OVERLAPS or not all(data.shape):
            raise ValueError(f"smooth takes 1 to 3 spatial axes, none empty, not shape {data.shape}")
        label_axis = None if recipe.kind == "labels" else recipe.label_axis % data.ndim
        self.shape = tuple(size for axis, size in enumerate(data.shape) if axis != label_axis)
        banded = guide is not None and guide.ndim > len(self.shape)
        channel_axis = (-1 if recipe.channel_axis is None else recipe.channel_axis) % guide.ndim if banded else None
        self._sources = (data, label_axis), (guide, channel_axis), (mask, None)
        for name, (source, extra) in zip(("guide", "mask"), self._sources[1:]):
            if (
                source is not None
                and tuple(size for axis, size in enumerate(source.shape) if axis != extra) != self.shape
            ):
                raise ValueError(f"{name} must have shape {self.shape}, bands apart, not {source.shape}")
        self.dtype = np.dtype(data.dtype if label_axis is None else np.int32)
        self._recipe = recipe
        self._options = time_limit, int(np.random.default_rng(seed).integers(2**63)), threads or 1
        self.side = self._side(4 if label_axis is None else data.shape[label_axis])
        if label_axis is None or guide is not None:
            codes, moments = zip(*dask.compute(*self._tasks(_survey)))
            self._recipe = replace(
                recipe,
                codes=class_codes(np.concatenate(codes)) if label_axis is None else None,
                scales=None if guide is None else guide_scales(np.sum(moments, axis=0)),
            )
        self.classes = len(self._recipe.codes) if self._recipe.codes is not None else data.shape[label_axis]
        self.side = self._side(self.classes)
        if recipe.weight is None:
            self._recipe = self._recipe.weighed(
                np.sum(dask.compute(*self._tasks(_tally)), axis=0), self.shape, self.classes
            )
        self.weight = self._recipe.weight

    def _side(self, classes: int) -> int:
        overlap = _OVERLAPS[len(self.shape)]
        return max(
            int((_TILE_BYTES / working_bytes(classes)) ** (1 / len(self.shape)) - 2 * overlap) // 16 * 16, 4 * overlap
        )

    def _corners(self) -> list[tuple[int, ...]]:
        return list(product(*(range(0, size, self.side) for size in self.shape)))

    def _task(self, job: Callable[..., Any], corner: tuple[int, ...], overlap: int, *rest: Any) -> Any:
        window, parts = [slice(max(at - overlap, 0), at + self.side + overlap) for at in corner], []
        for source, extra in self._sources:
            own = tuple(window if extra is None else [*window[:extra], slice(None), *window[extra:]])
            # An array on disk is read by the worker that needs it. Others are cut here, so that only a tile travels.
            cut_here = isinstance(source, da.Array | np.ndarray | None)
            parts.append(
                _read(source, own) if cut_here else dask.delayed(_read)(dask.delayed(source, traverse=False), own)
            )
        return dask.delayed(_on_tile)(
            job, dask.delayed(self._recipe, traverse=False), [part.start for part in window], *parts, *rest
        )

    def _tasks(self, job: Callable[..., Any], *rest: Any) -> list[Any]:
        return [self._task(job, corner, 0, *rest) for corner in self._corners()]

    def tiles(self, part: str) -> list[Any]:
        """For each tile in C order, its delayed "labels" or "confidence"."""
        overlap = _OVERLAPS[len(self.shape)]
        cores = [
            tuple(slice(min(at, overlap), min(at, overlap) + self.side) for at in corner) for corner in self._corners()
        ]
        return [
            self._task(_solve, corner, overlap, core, self._options, part)
            for corner, core in zip(self._corners(), cores)
        ]

    def _assembled(self, part: str, dtype: Any) -> Any:
        blocks = np.empty([-(-size // self.side) for size in self.shape], object)
        for number, (corner, tile) in enumerate(zip(self._corners(), self.tiles(part))):
            shape = tuple(min(self.side, size - at) for size, at in zip(self.shape, corner))
            blocks[np.unravel_index(number, blocks.shape)] = da.from_delayed(tile, shape, dtype)
        return da.block(blocks.tolist())

    @cached_property
    def labels(self) -> Any:
        return self._assembled("labels", self.dtype)

    @cached_property
    def confidence(self) -> Any:
        return self._assembled("confidence", np.float32)

    def summary(self) -> dict[str, Any]:
        return {"classes": self.classes, "weight": self.weight, "shape": self.shape, "tiles": len(self._corners())}
