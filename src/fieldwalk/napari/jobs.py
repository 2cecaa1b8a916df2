"""Running a panel's work off the interface's thread, one job at a time."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from qtpy.QtCore import QObject, Signal, Slot

from fieldwalk.compute.cancellation import cancellable, raise_if_cancelled

Job = Callable[[], Iterator[Any]]
"""It yields each part of its result as soon as that is ready."""

# All panels share one thread: a job uses every core, and Python records warnings for one thread at a time.
_EXECUTOR = ThreadPoolExecutor(max_workers=1, thread_name_prefix="fieldwalk-napari")
_PACKAGE = Path(__file__).parents[1]


class JobQueue(QObject):
    """Runs the newest job that it was given.

    `on_part` gets each part, and `on_end` the job's error or None, and its warnings. Both run on the interface's
    thread, and neither hears from a job that has been cancelled.
    """

    _posted = Signal(object)

    def __init__(self, on_part: Callable[[Any], None], on_end: Callable[[Exception | None, list[str]], None]) -> None:
        super().__init__()
        self._on_part = on_part
        self._on_end = on_end
        self._cancellation = Event()
        self.n_unfinished = 0
        self._posted.connect(self._call)

    def submit(self, job: Job) -> None:
        """Run `job` in place of any other, whose inputs are now out of date."""
        self.cancel()
        self._cancellation = Event()
        self.n_unfinished += 1
        _EXECUTOR.submit(self._work, job, self._cancellation)

    def cancel(self) -> None:
        self._cancellation.set()

    def _work(self, job: Job, cancellation: Event) -> None:
        error = None
        try:
            with cancellable(cancellation), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                raise_if_cancelled()
                for part in job():
                    self._posted.emit(partial(self._deliver, part, cancellation))
                    raise_if_cancelled()
        except Exception as raised:
            error = raised
        self._posted.emit(partial(self._finish, error, caught, cancellation))

    @Slot(object)
    def _call(self, function: Callable[[], None]) -> None:
        """Qt runs this on the thread that made the queue, whichever thread posted the function."""
        function()

    def _deliver(self, part: Any, cancellation: Event) -> None:
        if not cancellation.is_set():
            self._on_part(part)

    def _finish(self, error: Exception | None, caught: list[warnings.WarningMessage], cancellation: Event) -> None:
        self.n_unfinished -= 1
        messages = []
        for warning in caught:
            if Path(warning.filename).is_relative_to(_PACKAGE):
                messages.append(str(warning.message))
            else:  # From the interface's thread, meanwhile
                warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
        if not cancellation.is_set():
            self._on_end(error, messages)
