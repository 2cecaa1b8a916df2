"""`smooth` and `dense-crf` by the tile: each is solved once for all outputs, and kept until they are written."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, TypeAlias

import dask
import numpy as np

from fieldwalk.batch.cluster import connected, in_order
from fieldwalk.batch.files import file_state
from fieldwalk.batch.staging import Staging
from fieldwalk.batch.tiles import combined_review
from fieldwalk.cli.classified import Classified, small_labels
from fieldwalk.cli.job import IN_THIS_PROCESS, Job
from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.tiling import Tile
from fieldwalk.tasks.smooth.axes import Axes
from fieldwalk.tasks.smooth.review import Review

Tasks: TypeAlias = tuple[int, list[Tile], list[Any]]
"""The side of a picture's tiles, the tiles, and each one's delayed maps."""
Compute: TypeAlias = Callable[[list[Any]], Iterator[Any]]


@contextmanager
def workers_for(job: Job) -> Iterator[Compute]:
    """Make a cluster Dask's scheduler, and give a function that yields delayed tasks' results in order."""
    if job.workers == IN_THIS_PROCESS:
        with dask.config.set(scheduler="synchronous"):
            yield lambda tasks: (task.compute() for task in tasks)
    else:
        with connected(job.scheduler, job.workers, jobs=2**20) as client:
            yield lambda tasks: in_order(client, tasks)


def _stored(maps: dict[str, Array], files: Classified) -> dict[str, Array]:
    """A tile's maps as the outputs hold them, with the classes last."""
    maps = maps | {"labels": small_labels(maps["labels"], files.kind)}
    if "probabilities" in maps:
        planes = maps["probabilities"]
        if files.kind != "labels" and files.like.bands == 1:
            planes = np.where(maps["valid"], planes[1:], np.float32(np.nan))
        maps["probabilities"] = np.moveaxis(planes, 0, -1)
    return maps


def solve_and_write(
    job: Job, files: Classified, compute: Compute, pictures: list[Tasks], settings: object, classes: Array
) -> tuple[Review | None, dict[str, Any]]:
    """Solve the tiles that no earlier run did, and write the outputs. Return any review, and counts of the tiles."""
    batch = Axes(batch=files.layout["batch_axis"])
    side, first_tiles, _ = pictures[0]
    cores = [batch.selection(tile.core, number) for number, (_, tiles, _) in enumerate(pictures) for tile in tiles]
    tasks = [task for _, _, own_tasks in pictures for task in own_tasks]
    chunks = tuple(1 if axis == batch.batch else min(side, size) for axis, size in enumerate(files.like.shape))
    inputs = [(str(path.resolve()), file_state(path)) if path else None for path in files.paths]
    fixing = (
        version("fieldwalk"),
        inputs,
        list(files.outputs),
        files.reading,
        settings,
        job.seed,
        job.time_limit,
        cores,
    )
    staging = Staging(files.outputs["labels"], fixing, files.like.shape, chunks)

    waiting = [number for number in range(len(tasks)) if not staging.has(number)]
    try:
        with Run("solving tiles", None, 0, 1, job.progress) as run:
            for number, maps in zip(waiting, compute([tasks[number] for number in waiting])):
                review = maps.pop("review", None)
                staging.add(number, cores[number], _stored(maps, files), review)
                run.report(f"tile {number + 1} of {len(tasks)}", (number + 1) / len(tasks))
    except ValueError:  # The input is at fault, so nothing could resume.
        staging.remove()
        raise
    all_valid, reviews = staging.records(len(tasks))
    files.write(
        {name: staging.array(name) for name in files.outputs}, None if all_valid else staging.array("valid"), classes
    )
    staging.remove()
    counts = {"tiles": len(tasks), "tiles_resumed": len(tasks) - len(waiting) or None}
    return combined_review(reviews, first_tiles, {}) if reviews else None, counts
