"""Keeping to a time limit through kernels that outrun their estimates, and through steps that cannot be stopped."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from math import inf
from typing import Any, TypeVar

from fieldwalk.compute.blas import single_threaded_blas
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run

Outcome = TypeVar("Outcome")

_POLL_SECONDS = 0.02
_MAX_WAIT_SECONDS = 3600  # A lock cannot wait for every float of seconds.
# How long past the limit a step may take to wind up
_GRACE_SECONDS = 0.1
_GRACE_SHARE = 0.1

_left_behind: set[threading.Thread] = set()
"""The threads of the steps that a call has returned without."""


def _seconds_to_wait(run: Run) -> float:
    """Until the clock is next worth reading."""
    return min(max(run.time_limit - run.spent, _POLL_SECONDS), _MAX_WAIT_SECONDS)


@contextmanager
def punctual(run: Run) -> Iterator[None]:
    """Within the block, any kernel on the run's pool is abandoned once time is up, and not only a long one."""
    if run.time_limit == inf:
        yield
        return
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_seconds_to_wait(run)):
            if run.overdue():
                run.pool.interrupt()

    watchdog = threading.Thread(target=watch, name="fieldwalk-watchdog", daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        ended.set()
        watchdog.join()


def _ends_in_time(thread: threading.Thread, run: Run, winds_up: bool = False) -> bool:
    last_moment = run.time_limit * (1 + _GRACE_SHARE) + _GRACE_SECONDS
    while thread.is_alive() and (not run.overdue() or (winds_up and run.spent < last_moment)):
        thread.join(_POLL_SECONDS)
    return not thread.is_alive()


def unless_overdue(run: Run, function: Callable[..., Outcome], *arguments: Any, winds_up: bool = False) -> Outcome:
    """`function(*arguments)`, or `OutOfTime` as soon as the run's time is up.

    If it `winds_up`, it sees the limit itself and has a rough answer, so it is given a little longer to return that.
    A step that is too late runs to its end in another thread, and its result is dropped, so it must change nothing
    that the caller relies on. A later step waits for it, so that a loop of calls cannot pile up threads and memory.
    """
    if run.time_limit == inf:
        return function(*arguments)
    for earlier in _left_behind.copy():
        if _ends_in_time(earlier, run):
            _left_behind.discard(earlier)
    if run.overdue():
        raise OutOfTime

    outcome: Future[Outcome] = Future()

    def work() -> None:
        try:
            with single_threaded_blas():
                outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    # It is no daemon, since the interpreter must not free a kernel's arrays while that runs.
    thread = threading.Thread(target=copy_context().run, args=(work,), name="fieldwalk-step", daemon=False)
    thread.start()
    try:
        if _ends_in_time(thread, run, winds_up):
            return outcome.result()
        raise OutOfTime
    finally:
        if not outcome.done():  # Time is up, or Ctrl-C was pressed. Let the step see that, if it looks.
            _left_behind.add(thread)
            run.give_up()
            run.pool.interrupt()
