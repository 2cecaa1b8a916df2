"""The steps that smooth one picture in memory, and what is left of them if time runs out."""

from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

import numpy as np

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.punctuality import unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.tiling import Tile
from fieldwalk.tasks.smooth.answer import Answer
from fieldwalk.tasks.smooth.in_memory import InMemory, MeanFieldTiles, sieved
from fieldwalk.tasks.smooth.plan import Plan, check_keep, make_plan, minimised
from fieldwalk.tasks.smooth.reader import Inputs, Reader
from fieldwalk.tasks.smooth.survey import cut


def _read_into(answer: Answer, plan: Plan, reader: Reader, parts: Inputs[Any], tile: Tile, pool: WorkerPool) -> None:
    part = plan.unsmoothed(reader.patch(parts, tile.window), pool)
    answer.before[tile.core] = part.before
    answer.labels[tile.core] = part.labels


def unsmoothed(plan: Plan, backend: InMemory, run: Run) -> Answer | None:
    """Under a time limit, the answer to fall back on. Making it checks all of the input, whatever the clock says."""
    if run.time_limit == inf:
        return None
    reader = plan.reader
    check_keep(reader, plan.options)
    answer = Answer(np.empty(reader.shape, np.int16), np.empty(reader.shape, np.int32))
    backend.map(partial(_read_into, answer, plan), reader, cut(reader, backend)[1])
    return answer


def _by_mean_field(plan: Plan, fallback: Answer | None, backend: InMemory, run: Run) -> Answer:
    """If time runs out, the finished tiles are pasted into `fallback`."""
    tiles = MeanFieldTiles(plan, backend)
    try:
        return unless_overdue(run, tiles.solve, winds_up=True)
    except OutOfTime:
        if fallback is not None:
            tiles.paste_finished(fallback.labels)
        raise


def solve(plan: Plan, fallback: Answer | None, backend: InMemory, run: Run) -> tuple[Plan, Answer]:
    """Fill in an empty plan and follow it, as far as there is time to. `fallback` is from `unsmoothed`."""
    answer = fallback
    with suppress(OutOfTime):
        plan = unless_overdue(run, make_plan, plan.reader, plan.options, backend, run.pool)
        if plan.options.minimises:
            before, model = unless_overdue(run, lambda: plan.potts_model(backend.patch(plan.reader), run.pool))
            answer = minimised(before, model, run)
        else:
            answer = _by_mean_field(plan, fallback, backend, run)
        if plan.options.min_size > 1:
            answer = unless_overdue(run, sieved, plan, answer, backend)
    assert answer is not None
    return plan, answer
