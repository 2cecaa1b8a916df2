"""`smooth` and `dense_crf` on a raster that is larger than memory: overlapping tiles on Dask, under one model."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from math import ceil, prod
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.display.panels import Panel
from fieldwalk.display.result import Displayed
from fieldwalk.imaging.tiling import Tile, shape_of
from fieldwalk.tasks.smooth.answer import Answer
from fieldwalk.tasks.smooth.dense_terms import DenseTerms, dense_answer
from fieldwalk.tasks.smooth.patch import Patch
from fieldwalk.tasks.smooth.plan import Options, Plan, make_plan
from fieldwalk.tasks.smooth.reader import Inputs, Reader
from fieldwalk.tasks.smooth.result import plan_facts
from fieldwalk.tasks.smooth.review import Review, combine, review
from fieldwalk.tasks.smooth.scene import Scene
from fieldwalk.tasks.smooth.survey import Job, cut, with_codes

_TILE_BYTES = 2e8
_OVERVIEW_PIXELS = 1_000_000


class _Slice(NamedTuple):
    """A part of an array, which the worker reads."""

    source: Any
    where: Any


def _on_tile(
    job: Job, reader: Reader, tile: Tile, limits: tuple[int, float | None], slices: dict[str, _Slice], **computed: Any
) -> Any:
    threads, time_limit = limits
    try:
        parts = Inputs(**computed, **{name: source[where] for name, (source, where) in slices.items()})
        with Run("", time_limit, 0, threads, False) as run:
            return job(reader, reader.masked(parts), tile, run.pool)
    except ValueError as error:
        raise ValueError(f"in the tile that starts at {tuple(part.start for part in tile.window)}: {error}") from None


class OnDask:
    """The backend for arrays that can be sliced. `threads` and `time_limit` apply to each tile."""

    def __init__(self, arrays: Inputs[Any], threads: int | None, time_limit: float | None) -> None:
        self.arrays = arrays
        self.threads = threads or 1
        self.time_limit = time_limit
        self.tile_bytes = _TILE_BYTES

    def delayed(self, job: Job, reader: Reader, tile: Tile) -> Any:
        # Only Dask's own arrays become arguments of the task: it cannot send a masked array of bytes as one.
        computed = {}
        slices = {}
        for name, source, where in zip(Inputs._fields, self.arrays, reader.indices(tile.window)):
            if isinstance(source, da.Array):
                computed[name] = source[where]
            elif isinstance(source, np.ndarray):
                slices[name] = _Slice(source[where], ...)  # Cut here, so that only a tile travels.
            elif source is not None:
                slices[name] = _Slice(source, where)
        return dask.delayed(partial(_on_tile, job, reader, tile, (self.threads, self.time_limit), slices))(**computed)

    def map(self, job: Job, reader: Reader, some_tiles: list[Tile]) -> list[Any]:
        return list(dask.compute(*(self.delayed(job, reader, tile) for tile in some_tiles)))


def _nested(items: Iterable[Any], some_tiles: list[Tile]) -> Any:
    """One item for each tile, as nested lists in the tiles' arrangement."""
    grid = np.empty(len(some_tiles), object)
    for number, item in enumerate(items):
        grid[number] = item
    counts = [len({part.start for part in along}) for along in zip(*(tile.core for tile in some_tiles))]
    return grid.reshape(counts).tolist()


def _assembled(results: list[Any], some_tiles: list[Tile], dtype: Any, planes: tuple[int, ...] = ()) -> Any:
    """The tiles' delayed cores as one Dask array."""
    shapes = [(*planes, *shape_of(tile.core)) for tile in some_tiles]
    return da.block(_nested((da.from_delayed(*pair, dtype) for pair in zip(results, shapes)), some_tiles))


def _outputs(
    wanted: tuple[str, ...], answer: Answer, patch: Patch, reader: Reader, parts: Inputs[Any], tile: Tile
) -> dict[str, Any]:
    """For a tile's core: "valid", and the `wanted` ones of "labels", "confidence", "probabilities" and "review"."""
    core = answer.cropped(tile.inner)
    found: dict[str, Any] = {"valid": core.before >= 0}
    if "labels" in wanted:
        found["labels"] = reader.coded(answer.labels, parts.scores)[tile.inner].copy()
    if "confidence" in wanted:
        found["confidence"] = core.confidence()
    if "probabilities" in wanted:
        found["probabilities"] = np.array(core.probabilities)
    if "review" in wanted:
        truth = reader.true_classes(parts, patch.valid)
        guide = None if patch.guide is None else patch.guide[(slice(None), *tile.inner)]
        whole_review = review(reader.codes, core, guide, None if truth is None else truth[tile.inner])
        step = ceil((prod(reader.shape) / _OVERVIEW_PIXELS) ** (1 / len(reader.shape)))
        overview = tuple(slice(-part.start % step, None, step) for part in tile.core)
        maps = {name: values[overview].copy() for name, values in whole_review.maps.items()}
        found["review"] = replace(whole_review, maps=maps)
    return found


def combined_review(reviews: list[Review], some_tiles: list[Tile], facts: dict[str, Any]) -> Review:
    """The review of all tiles. Its maps are an overview of the first picture, whose tiles come first."""
    maps = {}
    for name in reviews[0].maps:
        parts = [each.maps[name] for each in reviews[: len(some_tiles)]]
        if name == "guide":
            bands_first = np.block(_nested((np.moveaxis(part, -1, 0) for part in parts), some_tiles))
            maps[name] = np.moveaxis(bands_first, 0, -1)
        else:
            maps[name] = np.block(_nested(parts, some_tiles))
    return combine(reviews, maps, facts)


def _smooth_tile(
    plan: Plan,
    wanted: tuple[str, ...],
    seed: int,
    time_limit: float | None,
    reader: Reader,
    parts: Inputs[Any],
    tile: Tile,
    pool: WorkerPool,
) -> dict[str, Any]:
    patch = reader.patch(parts, tile.window)
    only_labels = wanted == ("labels",)
    answer = None if plan.options.minimises and only_labels else plan.by_mean_field(patch, pool, not only_labels)
    if plan.options.minimises:
        with Run("", time_limit, seed, pool.threads, False) as run:
            answer = plan.by_minimising(patch, run)._replace(probabilities=answer and answer.probabilities)
    assert answer is not None
    labels = plan.sieved(answer.labels, patch.known, tile.window)
    return _outputs(wanted, answer._replace(labels=labels), patch, reader, parts, tile)


class TiledSmoothed(Displayed):
    """What `smooth` returns for Dask or Zarr arrays. The model is found at once, and the rest when it is computed.

    Attributes
    ----------
    labels, confidence, probabilities : dask.array.Array
        As in `Smoothed`, but never masked arrays. Named scores give named arrays.
    classes, weight, stopped
        As in `Smoothed`. `stopped` speaks only of finding the model.
    """

    def __init__(self, scene: Scene, options: Options, run: Run, threads: int | None, time_limit: float | None) -> None:
        self._scene = scene
        self._backend = OnDask(scene.arrays, threads, time_limit)
        self._seed = int(run.random.integers(2**63))
        readers = with_codes(scene.readers(), self._backend)
        self._plans = [make_plan(reader, options, self._backend, run.pool) for reader in readers]
        self._threads = run.pool.threads
        self.classes = readers[0].codes
        self.weight = plan_facts(self._plans)["weight"]
        self.stopped = "time_limit" if run.overdue() else "converged"
        self.shape = scene.reader.shape
        self.pictures = scene.pictures
        self.dtype = np.dtype(scene.arrays.scores.dtype if scene.reader.kind == "labels" else np.int32)

    def tasks(self, *wanted: str, picture: int = 0, truth: Any = None) -> tuple[int, list[Tile], list[Any]]:
        """The side of a picture's tiles; the tiles, in C order; and for each, a delayed dict of what is `wanted`."""
        plan = self._plans[picture]
        if wanted != ("labels",):
            plan = self._with_errors[picture]
        scene = self._scene.with_map("truth", truth)
        backend = OnDask(scene.arrays, self._backend.threads, self._backend.time_limit)
        reader = plan.reader.with_inputs_of(scene.reader)
        side, some_tiles = cut(reader, backend, plan.halo(sieving=True))
        job = partial(_smooth_tile, plan, wanted, self._seed, backend.time_limit)
        return side, some_tiles, [backend.delayed(job, reader, tile) for tile in some_tiles]

    @cached_property
    def _with_errors(self) -> list[Plan]:
        return [plan.with_errors(self._backend, WorkerPool(self._threads)) for plan in self._plans]

    def _lazy(self, name: str, dtype: Any, planes: tuple[int, ...] = ()) -> list[Any]:
        pictures = []
        for picture in range(len(self._plans)):
            _, some_tiles, tasks = self.tasks(name, picture=picture)
            pictures.append(_assembled([task[name] for task in tasks], some_tiles, dtype, planes))
        return pictures

    @cached_property
    def labels(self) -> Any:
        return self._scene.as_pixels(self._lazy("labels", self.dtype), "labels")

    @cached_property
    def confidence(self) -> Any:
        return self._scene.as_pixels(self._lazy("confidence", np.float32), "confidence")

    @cached_property
    def probabilities(self) -> Any:
        return self._scene.as_scores(self._lazy("probabilities", np.float32, (len(self.classes),)), self.classes)

    def review(self, truth: Any = None) -> Review:
        """As in `Smoothed`. It computes every tile."""
        pictures = [self.tasks("review", picture=picture, truth=truth) for picture in range(len(self._plans))]
        reviews = dask.compute(*(task["review"] for *_, tasks in pictures for task in tasks))
        return combined_review(list(reviews), pictures[0][1], self.summary())

    def summary(self) -> dict[str, Any]:
        counts = [len(cut(plan.reader, self._backend, plan.halo(sieving=True))[1]) for plan in self._plans]
        return plan_facts(self._plans) | {"tiles": sum(counts), "stopped": self.stopped}

    def panels(self) -> list[Panel]:
        return self.review().panels()


def _dense_tile(
    terms: DenseTerms, wanted: tuple[str, ...], reader: Reader, parts: Inputs[Any], tile: Tile, pool: WorkerPool
) -> dict[str, Any]:
    patch = reader.patch(parts, tile.window)
    answer = dense_answer(patch, terms.marginals(patch, pool))
    return _outputs(wanted, answer, patch, reader, parts, tile)


def dense_tasks(backend: OnDask, reader: Reader, terms: DenseTerms, *wanted: str) -> tuple[int, list[Tile], list[Any]]:
    """As `TiledSmoothed.tasks`, for a dense CRF."""
    side, some_tiles = cut(reader, backend, terms.halo)
    return side, some_tiles, [backend.delayed(partial(_dense_tile, terms, wanted), reader, tile) for tile in some_tiles]


def tiled_dense_crf(scene: Scene, terms: DenseTerms, threads: int | None, time_limit: float | None) -> Any:
    pictures = []
    for reader in scene.readers():
        _, some_tiles, tasks = dense_tasks(OnDask(scene.arrays, threads, time_limit), reader, terms, "probabilities")
        planes = [task["probabilities"] for task in tasks]
        pictures.append(_assembled(planes, some_tiles, np.float32, (len(reader.codes),)))
    return scene.as_scores(pictures, scene.reader.codes)
