"""Smoothing one picture that is in memory. A large one still goes by the tile, which bounds the working memory."""

from functools import partial
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.tiling import Tile, Window, whole
from fieldwalk.tasks.smooth.answer import Answer
from fieldwalk.tasks.smooth.patch import Patch
from fieldwalk.tasks.smooth.plan import Plan
from fieldwalk.tasks.smooth.reader import Inputs, Reader
from fieldwalk.tasks.smooth.survey import Job, cut

TILE_BYTES = 6e8
_MAX_TILES_AT_ONCE = 4


class InMemory:
    """The backend for NumPy arrays."""

    def __init__(self, arrays: Inputs[Any], pool: WorkerPool) -> None:
        self.arrays = arrays
        self.pool = pool
        self.tile_bytes = TILE_BYTES

    def parts(self, reader: Reader, window: Window) -> Inputs[Any]:
        indices = reader.indices(window)
        parts = Inputs(*(None if array is None else array[index] for array, index in zip(self.arrays, indices)))
        return reader.masked(parts)

    def patch(self, reader: Reader) -> Patch:
        """The whole picture."""
        return reader.patch(self.parts(reader, whole(reader.shape)), whole(reader.shape))

    def map(self, job: Job, reader: Reader, some_tiles: list[Tile]) -> list[Any]:
        """A few tiles are under way at once, and the threads are shared among them."""
        at_once = min(len(some_tiles), self.pool.threads, _MAX_TILES_AT_ONCE)
        if at_once == 1:
            return [job(reader, self.parts(reader, tile.window), tile, self.pool) for tile in some_tiles]
        outer = WorkerPool(at_once)
        inner = WorkerPool(self.pool.threads // at_once, lambda: outer.abandoned or self.pool.overdue())
        return outer.map(lambda tile: job(reader, self.parts(reader, tile.window), tile, inner), some_tiles)


def _solve_into(
    answer: Answer, finished: list[Tile], plan: Plan, reader: Reader, parts: Inputs[Any], tile: Tile, pool: WorkerPool
) -> None:
    if pool.overdue():
        raise OutOfTime
    part = plan.by_mean_field(reader.patch(parts, tile.window), pool).cropped(tile.inner)
    answer.before[tile.core] = part.before
    answer.labels[tile.core] = part.labels
    assert answer.probabilities is not None
    answer.probabilities[(slice(None), *tile.core)] = part.probabilities
    finished.append(tile)


class MeanFieldTiles:
    """The mean field of a picture, tile by tile."""

    def __init__(self, plan: Plan, backend: InMemory) -> None:
        self._plan = plan
        self._backend = backend
        self._answer: Answer | None = None
        self._finished: list[Tile] = []

    def solve(self) -> Answer:
        """It raises `OutOfTime` if there is no time to begin some tile."""
        reader = self._plan.reader
        some_tiles = cut(reader, self._backend, self._plan.halo(sieving=False))[1]
        if len(some_tiles) == 1:
            return self._plan.by_mean_field(self._backend.patch(reader), self._backend.pool)
        probabilities = np.empty((len(reader.codes), *reader.shape), np.float32)
        self._answer = Answer(np.empty(reader.shape, np.int16), np.empty(reader.shape, np.int32), probabilities)
        self._backend.map(partial(_solve_into, self._answer, self._finished, self._plan), reader, some_tiles)
        return self._answer

    def paste_finished(self, labels: Array) -> None:
        """Copy the labels of the tiles that are done. Another thread may still be in `solve`."""
        for tile in self._finished.copy():
            assert self._answer is not None
            labels[tile.core] = self._answer.labels[tile.core]


def sieved(plan: Plan, answer: Answer, backend: InMemory) -> Answer:
    reader = plan.reader
    window = whole(reader.shape)
    part = backend.parts(reader, window).known
    known: Array | None = None if part is None else reader.class_indices(part, "known", answer.labels >= 0)
    return answer._replace(labels=plan.sieved(answer.labels, known, window))
