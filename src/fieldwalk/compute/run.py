"""The state of one long call: its clock, time limit, random generator, threads and progress bar."""

import time
import warnings
from contextlib import ExitStack
from math import inf
from types import TracebackType
from typing import Any, Self

import numpy as np

from fieldwalk.compute.blas import single_threaded_blas
from fieldwalk.compute.cancellation import raise_if_cancelled
from fieldwalk.compute.clock import Compiling
from fieldwalk.compute.workers import WorkerPool, threads_of_call

# Rough nanoseconds of work between returns to Python, where the clock and Ctrl-C are seen.
# Less would answer sooner, and spend more of the time in calls.
_WORK_BETWEEN_CHECKS = 2e7


class TimeLimitWarning(UserWarning):
    """A task ran out of time, so its answer is rougher than usual, or lacks some parts."""


class _ProgressBar:
    """A title, a bar, the elapsed time and a status, on standard error."""

    def __init__(self, title: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = (title, BarColumn(), TimeElapsedColumn(), "{task.description}")
        self._display = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
        self._task = self._display.add_task("", total=None)

    def start(self) -> None:
        self._display.start()

    def update(self, status: str, fraction: float | None) -> None:
        total = None if fraction is None else 1  # With no total, the bar pulses.
        self._display.update(self._task, description=status, total=total, completed=fraction)

    def stop(self, *, finished: bool) -> None:
        if finished:
            self._display.update(self._task, total=1, completed=1)
        self._display.stop()


class Run:
    """One call of `minimize`, `sample` or a task. Use it in a `with` block, within which BLAS has one thread."""

    def __init__(self, title: str, time_limit: float | None, seed: Any, threads: int | None, progress: bool) -> None:
        if time_limit is not None and not time_limit >= 0:  # Written this way to refuse NaN too.
            raise ValueError(f"time_limit must be zero or more seconds, not {time_limit!r}")
        self._title = title
        self._start = time.perf_counter()
        self._compiling_before_start = Compiling.so_far()
        self.time_limit = inf if time_limit is None else time_limit
        self.random = np.random.default_rng(seed)
        self.pool = WorkerPool(threads, self.overdue)
        self._bar = _ProgressBar(title) if progress else None
        self._restraints = ExitStack()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        self._restraints.enter_context(single_threaded_blas())
        self._restraints.enter_context(threads_of_call(self.pool.threads))
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._restraints.close()
        if self._bar:
            self._bar.stop(finished=error is None)

    @property
    def seconds(self) -> float:
        """The time since the call began."""
        return time.perf_counter() - self._start

    @property
    def spent(self) -> float:
        """The part of `seconds` that counts against the time limit: all but compilation."""
        compiling = Compiling.so_far() - self._compiling_before_start
        return self.seconds - compiling

    def overdue(self) -> bool:
        """Whether the call should stop: its time is up, or another of its threads has failed."""
        raise_if_cancelled()
        return self.pool.abandoned or self.spent >= self.time_limit

    def give_up(self) -> None:
        """Count the run as overdue from now on, since what it has left to do cannot be done in time."""
        self.pool.abandoned = True

    def warn_if_cut_short(self, consequence: str = "its answer is rougher than usual") -> str:
        """A task's `stopped`: "converged", or "time_limit" with a warning. Call it from the public function."""
        if not self.overdue():
            return "converged"
        message = f"{self._title} reached its time limit of {self.time_limit:g} s, so {consequence}"
        warnings.warn(message, TimeLimitWarning, stacklevel=3)
        return "time_limit"

    def steps_between_checks(self, effort: float) -> int:
        """How many steps, of roughly `effort` nanoseconds each, to make before checking the clock."""
        return max(int(_WORK_BETWEEN_CHECKS / effort), 1)

    def report(self, status: str, fraction: float | None = None) -> None:
        """Show `status` beside the bar, and the share of the work that is done if that is known."""
        if not self._bar:
            return
        if self.time_limit < inf:
            # The call ends when either the work or the time runs out.
            time_fraction = self.spent / self.time_limit if self.time_limit > 0 else 1.0
            fraction = max(fraction or 0.0, time_fraction)
        self._bar.update(status, fraction)
