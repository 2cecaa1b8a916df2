"""`minimize`: the choice of method, and its arguments."""

from typing import Any

from fieldwalk.inference.annealing import Temperatures, anneal, check_schedule
from fieldwalk.inference.run import Run
from fieldwalk.inference.search import Search, Solution
from fieldwalk.inference.starts import Init, starting_labels
from fieldwalk.models.checks import whole_number
from fieldwalk.models.model import Model
from fieldwalk.samplers.scanline import MOVES, Scanline


def minimize(
    model: Model,
    method: str = "auto",
    *,
    init: Init = None,
    schedule: Temperatures = None,
    max_sweeps: int | None = None,
    time_limit: float | None = None,
    seed: Any = 0,
    threads: int | None = None,
    progress: bool = False,
) -> Solution:
    """Find a labelling of low energy."""
    with Run("minimising", time_limit, seed, threads, progress) as run:
        search = Search(model, run, None if max_sweeps is None else whole_number(max_sweeps, "max_sweeps", 0))
        temperatures = check_schedule(schedule)
        search.offer(starting_labels(model, init, run))
        sampler = Scanline(model, MOVES["scanline" if method == "auto" else method])
        return search.solution(anneal(search, sampler, temperatures))
