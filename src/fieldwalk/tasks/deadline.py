"""Keeping to a time limit by solving a reduced copy of a picture, so that all of it gets an answer."""

from collections.abc import Callable
from math import inf
from typing import TypeVar

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run

Answer = TypeVar("Answer")

_FIRST_WORK = 3e7  # In rough nanoseconds: the most for the first copy, which is solved whatever the clock says
_MAX_LEAP = 10  # The growth in work that is risked on one estimate of the time
_SAFE_SHARE = 1 / 3  # Of the time that is left: what a copy may take if it is only a step towards a larger one
_FULL_SHARE = 0.9


def check_time(run: Run) -> None:
    if run.overdue():
        raise OutOfTime


def reduced_answer(factor: int) -> str:
    """What a time limit did to an answer, for the warning."""
    return f"its answer is {factor} times coarser than usual" if factor > 1 else "it may have left out its last steps"


def finest_in_time(solve: Callable[[int, Run], Answer], work: Callable[[int], float], run: Run) -> tuple[int, Answer]:
    """The least factor of reduction that the run has time for, and the answer there. With no limit, the factor is 1.

    `solve(factor, run)` may raise `OutOfTime`, and `work(factor)` is its rough nanoseconds. A small copy is solved
    first. Each copy's time predicts that of larger ones, and its answer stands if the next is not finished.
    """
    if run.time_limit == inf:
        return 1, solve(1, run)
    factor = 1
    while work(factor) > _FIRST_WORK:
        factor += 1
    # Only the answer at full size draws from the run's generator, so a limit that is not reached changes nothing.
    unlimited = Run("", None, run.random if factor == 1 else 0, run.pool.threads, progress=False)
    start = run.spent
    answer = solve(factor, unlimited)

    first_state = run.random.bit_generator.state
    while factor > 1:
        affordable_work = work(factor) * (run.time_limit - run.spent) / (run.spent - start)
        finer = _next_factor(factor, work, affordable_work)
        if finer == factor or run.overdue():
            break
        start = run.spent
        run.random.bit_generator.state = first_state
        try:
            answer = solve(finer, run)
        except OutOfTime:
            break
        factor = finer
    if factor > 1:
        run.give_up()
    return factor, answer


def _next_factor(factor: int, work: Callable[[int], float], affordable_work: float) -> int:
    """The factor to try after `factor`, or `factor` itself if there is time for no other."""

    def finest(max_work: float) -> int:
        return next((finer for finer in range(1, factor) if work(finer) <= max_work), factor)

    finest_possible = finest(_FULL_SHARE * affordable_work)
    if finest_possible == factor:
        # A small copy's time may be mostly that of loading kernels, and a slightly larger one risks little.
        return finest(_MAX_LEAP * _FIRST_WORK) if work(factor) <= _FIRST_WORK else factor
    safe = finest(_SAFE_SHARE * affordable_work)
    is_leap = work(finest_possible) > _MAX_LEAP * work(factor)
    return safe if is_leap and safe < factor else finest_possible
