"""Keeping BLAS to one thread while a call runs.

A call's parallel work is on its own threads. BLAS's would come on top of `threads` and of any CPU quota. Nor can their
number follow `threads`: BLAS shares a long sum among them, so its rounding, and then the result, would change with it.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import threadpoolctl


def _libraries() -> list[Any]:
    """The controllers of each BLAS that is loaded: NumPy's, SciPy's, and any that came with a later import."""
    import scipy.linalg  # noqa: F401  Only a loaded library can be found. Numba is about to load this one anyway.

    return _find_libraries(len(sys.modules))


@lru_cache(maxsize=1)
def _find_libraries(n_modules: int) -> list[Any]:
    """Finding them takes milliseconds, and using them microseconds, so it is done again only after an import."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _is_set_for_each_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", None) == "openmp"


def _set_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # threadpoolctl would now ignore other threads, but the last call to end may be in any of them.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


def _restrain(for_each_thread: bool) -> list[tuple[Any, int]]:
    """Set the libraries of one kind to one thread. Return those that had more, each with its old number."""
    settings = []
    for library in _libraries():
        if _is_set_for_each_thread(library) == for_each_thread and (count := library.num_threads or 1) > 1:
            _set_threads(library, 1)
            settings.append((library, count))
    return settings


def _restore(settings: list[tuple[Any, int]]) -> None:
    for library, count in settings:
        if library.num_threads == 1:  # Otherwise the user's program has chosen again since.
            _set_threads(library, count)


class _ProcessWideRestraint:
    """Most libraries have one setting for the process. The first call to begin lowers it, and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: set[object] = set()
        self._settings: list[tuple[Any, int]] = []

    def begin(self, call: object) -> None:
        with self._lock:
            if not self._calls:
                self._settings = _restrain(for_each_thread=False)
            self._calls.add(call)

    def end(self, call: object) -> None:
        with self._lock:
            self._calls.discard(call)
            if not self._calls:
                _restore(self._settings)
                self._settings = []

    def forget_calls(self) -> None:
        """A forked child has none of its parent's other threads, so their calls would never end."""
        self._lock = threading.Lock()
        self._calls.clear()
        self.end(None)


_PROCESS_WIDE = _ProcessWideRestraint()
if hasattr(os, "register_at_fork"):  # Not on Windows
    os.register_at_fork(after_in_child=_PROCESS_WIDE.forget_calls)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to one thread within the block. Blocks may nest, and may overlap in several threads."""
    call = object()
    own_settings = _restrain(for_each_thread=True)
    try:
        _PROCESS_WIDE.begin(call)
        yield
    finally:
        _PROCESS_WIDE.end(call)
        _restore(own_settings)
