"""The time that this process has spent compiling kernels, measured by listening to Numba's compile events."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock


class Compiling:
    """How long this process has spent compiling kernels. Time limits leave that out."""

    seconds: ClassVar[float] = 0.0
    """Of the compilations that have ended."""

    @classmethod
    def so_far(cls) -> float:
        """`seconds`, and the time of a compilation that another thread is in."""
        return max(_LISTENER.total_if_compiling(), cls.seconds)


class _CompileListener(event.Listener):
    """Adds to `Compiling.seconds`, and tells the user once why the first call is slow.

    Numba sends no event for a kernel that it finds in the disk cache. It compiles in one thread at a time, and the
    events of a kernel's callees nest inside its own, so only the outermost is timed.
    """

    def __init__(self) -> None:
        self.kernels: set[Any] = set()  # Events also come from other libraries' functions, which are ignored.
        self._depth = 0
        self._start = 0.0
        self._seconds_at_start = 0.0
        self._announced = False

    def total_if_compiling(self) -> float:
        return self._seconds_at_start + time.perf_counter() - self._start if self._depth else 0.0

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] not in self.kernels:
            return
        if not self._announced:
            self._announced = True
            logging.getLogger("fieldwalk").warning("fieldwalk is compiling kernels; later runs reuse them.")
        self.begin()

    def begin(self) -> None:
        if self._depth == 0:
            self._start = time.perf_counter()
            self._seconds_at_start = Compiling.seconds
        self._depth += 1

    def on_end(self, compilation: Any) -> None:
        # Numba also sends this if Ctrl-C interrupted `on_start`, when the depth is still zero.
        if compilation.data["dispatcher"] in self.kernels and self._depth > 0:
            self.end()

    def end(self) -> None:
        if self._depth == 1:
            Compiling.seconds += time.perf_counter() - self._start
        self._depth -= 1


_LISTENER = _CompileListener()
event.register("numba:compile", _LISTENER)


def time_compilation(dispatcher: Any) -> None:
    """Count the compilations of a jitted function in `Compiling.seconds`."""
    _LISTENER.kernels.add(dispatcher)


@contextmanager
def counted_as_compilation() -> Iterator[None]:
    """Count the block's time in `Compiling.seconds`. No other thread compiles meanwhile."""
    with global_compiler_lock:
        _LISTENER.begin()
        try:
            yield
        finally:
            _LISTENER.end()
