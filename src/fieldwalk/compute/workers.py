"""Threads that share one kernel call.

Every worker runs the same kernel. The kernel numbers its tasks, phase by phase, and the workers take numbers from
shared atomic counters. A task starts once all earlier phases are done::

    task = first_task(task_counters)
    done = 0
    for count in tasks_in_each_phase:
        while task < done + count:
            if not await_tasks(task_counters, done):
                return
            ...  # Do the task, in the workspace of this worker.
            task = next_task(task_counters)
        done += count
    await_tasks(task_counters, done)

No task belongs to a thread, so the result does not depend on how many there are, and a worker that is slow to start
holds nobody up.
"""

import ctypes
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import intrinsic

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.bounds import CHECK_BOUNDS
from fieldwalk.compute.cancellation import raise_if_cancelled
from fieldwalk.compute.codegen import INT64_IR
from fieldwalk.compute.jit import inline
from fieldwalk.compute.machine import usable_cores

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# The layout of `task_counters`, an int64 array. The counters are 128 bytes apart, so no two share a cache line.
_COUNTER_SPACING = 16
_TAKEN = 0  # Tasks handed out
_DONE = _COUNTER_SPACING  # Tasks finished
_STOP = 2 * _COUNTER_SPACING  # Not zero once the call is abandoned
COUNTERS_LENGTH = 3 * _COUNTER_SPACING

# Work is in rough nanoseconds.
_MIN_SHARED_WORK = 1e5  # Less than this is not worth waking a thread for.
LONG_WORK = 2e8
"""More than this runs in the background, so that it can be abandoned."""

_POLL_SECONDS = 0.02  # Between looks at the clock, while a kernel runs in the background
# Spinning sees a phase end soonest, but may keep the core from the very worker that is awaited.
_SPINS_BEFORE_YIELDING = 2000
# One executor serves concurrent and nested calls, so it allows more threads than cores. It starts them on demand.
_MIN_EXECUTOR_THREADS = 64
_EXECUTOR_THREADS_PER_CORE = 4

# The system call that gives up the core. Kernels find it by name, since an address could not be cached on disk.
if sys.platform == "win32":
    _SYSTEM_YIELD = ctypes.windll.kernel32.SwitchToThread
else:
    _SYSTEM_YIELD = ctypes.CDLL(None).sched_yield
binding.add_symbol("fieldwalk_yield", ctypes.cast(_SYSTEM_YIELD, ctypes.c_void_p).value)
_yield_core = types.ExternalFunction("fieldwalk_yield", types.int32())


@intrinsic
def _fetch_and_increment(typing_context: Any, task_counters: Any, index: Any) -> Any:
    """Add 1 to a counter atomically, and return its old value. It publishes all that this worker has written."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counters = context.make_array(task_counters)(context, builder, args[0])
        return builder.atomic_rmw("add", builder.gep(counters.data, [args[1]]), INT64_IR(1), ordering="acq_rel")

    return types.int64(task_counters, types.intp), emit


@intrinsic
def _atomic_load(typing_context: Any, task_counters: Any, index: Any) -> Any:
    """Read a counter. This worker then sees all that others wrote before they incremented it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counters = context.make_array(task_counters)(context, builder, args[0])
        return builder.load_atomic(builder.gep(counters.data, [args[1]]), ordering="acquire", align=8)

    return types.int64(task_counters, types.intp), emit


@inline
def stopped(task_counters: Array) -> bool:
    """Whether the call has been abandoned. Long tasks look at this as they go."""
    return _atomic_load(task_counters, _STOP) != 0


@inline
def first_task(task_counters: Array) -> int:
    """Take the number of this worker's first task."""
    return _fetch_and_increment(task_counters, _TAKEN)


@inline
def next_task(task_counters: Array) -> int:
    """Report a task done, and take the number of another."""
    _fetch_and_increment(task_counters, _DONE)
    return _fetch_and_increment(task_counters, _TAKEN)


@inline
def await_tasks(task_counters: Array, count: int) -> bool:
    """Wait until the first `count` tasks are done. False if the call is abandoned instead."""
    spins = 0
    while _atomic_load(task_counters, _DONE) < count and not stopped(task_counters):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()
    return not stopped(task_counters)


def thread_count(threads: int | None) -> int:
    """The number of threads to use: as asked, or one for each core that this process may use."""
    if threads is None:
        return usable_cores()
    if not isinstance(threads, int | np.integer) or threads < 1:
        raise ValueError(f"threads must be a whole number of at least 1, not {threads!r}")
    return int(threads)


def pieces(count: int, size: int) -> list[slice]:
    """`range(count)` as consecutive slices of `size`. The last may be short."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _executor(process_id: int) -> ThreadPoolExecutor:
    """One executor for each process: if the user's program forks, the child inherits none of the threads."""
    max_threads = max(_MIN_EXECUTOR_THREADS, _EXECUTOR_THREADS_PER_CORE * thread_count(None))
    return ThreadPoolExecutor(max_threads, thread_name_prefix="fieldwalk")


def _submit(function: Callable[..., None], *args: Any) -> Future[None]:
    return _executor(os.getpid()).submit(copy_context().run, function, *args)


class _SharedCall:
    """One call of a kernel, with the counters that its workers share and the errors that they raise."""

    def __init__(self, kernel: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._kernel = kernel
        self._args = args
        self._task_counters = np.zeros(COUNTERS_LENGTH, np.int64)
        self.errors: list[BaseException] = []

    def work(self, worker: int) -> None:
        try:
            self._kernel(self._task_counters, worker, *self._args)
        except BaseException as error:
            self.errors.append(error)
            self.stop()  # Or the other workers would wait for this one's task for ever.

    def compile(self) -> None:
        """Compile the kernel in this thread, by a call that is stopped from the start."""
        self._kernel(np.ones_like(self._task_counters), 0, *self._args)

    def stop(self) -> None:
        self._task_counters[_STOP] = 1

    def is_stopped(self) -> bool:
        return bool(self._task_counters[_STOP])


class WorkerPool:
    """Runs kernels on up to `threads` threads, and abandons a long one at Ctrl-C or when `overdue()`."""

    def __init__(self, threads: int | None = None, overdue: Callable[[], bool] = lambda: False) -> None:
        self.threads = thread_count(threads)
        self.overdue = overdue
        self._foreground_calls: set[_SharedCall] = set()
        self.abandoned = False
        """Whether a `map` has failed or been interrupted, so that its other calls should return early."""

    def run(self, kernel: Callable[..., Any], *args: Any, work: float, tasks: int) -> bool:
        """Call `kernel(task_counters, worker, *args)` on each worker. False if it was abandoned part of the way.

        `work` is very roughly the call's nanoseconds, and `tasks` the largest number that can run at once.
        The kernel must end by awaiting all of its tasks. An error in any worker stops the rest, and is raised here.
        """
        raise_if_cancelled()
        call = _SharedCall(kernel, args)
        workers = 1 if work < _MIN_SHARED_WORK else min(self.threads, tasks)
        if work < LONG_WORK:
            finished = self._run_in_foreground(call, workers)
        else:
            finished = self._run_in_background(call, workers)
        if call.errors:
            raise call.errors[0]
        return finished

    def interrupt(self) -> None:
        """From another thread, abandon the kernels that are running now, however short they were expected to be."""
        for call in self._foreground_calls.copy():
            call.stop()

    def _run_in_foreground(self, call: _SharedCall, workers: int) -> bool:
        """This thread is worker 0. If it finishes, every task is done, even if other workers have yet to start."""
        others = [_submit(call.work, worker) for worker in range(1, workers)]
        self._foreground_calls.add(call)
        call.work(0)
        self._foreground_calls.remove(call)
        finished = not call.is_stopped()
        if not finished or CHECK_BOUNDS:  # Even a worker that finds no task can index out of bounds.
            wait(others)
        return finished

    def _run_in_background(self, call: _SharedCall, workers: int) -> bool:
        """This thread stays in Python, where it sees the clock and Ctrl-C."""
        call.compile()  # Here, Ctrl-C can interrupt the compiler.
        running = []
        try:
            for worker in range(workers):
                running.append(_submit(call.work, worker))
            while wait(running, timeout=_POLL_SECONDS).not_done:
                raise_if_cancelled()
                if self.overdue():
                    return False
            return True
        finally:
            call.stop()
            wait(running)

    def map(self, function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        """`function` of each item, shared among the threads. Each call should be short.

        The first error in any thread stops the rest, and is raised here once they have all returned.
        """
        queue = deque(enumerate(items))
        results: dict[int, Outcome] = {}
        errors: list[BaseException] = []

        def work_until_empty() -> None:
            while not errors:
                try:
                    index, item = queue.popleft()
                except IndexError:
                    return
                try:
                    raise_if_cancelled()
                    results[index] = function(item)
                except BaseException as error:
                    errors.append(error)  # First, so that it precedes any error that abandoning the call causes.
                    self.abandoned = True

        workers = min(self.threads, len(queue))
        others = []
        try:
            for _ in range(workers - 1):
                others.append(_submit(work_until_empty))
            work_until_empty()
            if started := [other for other in others if not other.cancel()]:
                wait(started)
        except BaseException:  # Ctrl-C, or no more threads could be started
            self.abandoned = True
            queue.clear()
            wait([other for other in others if not other.cancel()])
            raise
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(results))]


_call_threads: ContextVar[int | None] = ContextVar("call_threads", default=None)


@contextmanager
def threads_of_call(threads: int) -> Iterator[None]:
    """Within the block, and in the threads that it starts work on, `current_pool` has this many threads."""
    token = _call_threads.set(threads)
    try:
        yield
    finally:
        _call_threads.reset(token)


def current_pool() -> WorkerPool:
    """For work that takes no `threads`, such as building a model: the threads of the call that it is in, or all."""
    return WorkerPool(_call_threads.get())
