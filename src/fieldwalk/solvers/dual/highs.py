"""HiGHS, in a process of its own.

Even on a small program, HiGHS can go for seconds without looking at its clock or calling back, and its search has no
limit on memory. A process can be ended at any moment: at the time limit, at Ctrl-C, or when memory runs short.
"""

import multiprocessing.spawn
import os
import pickle
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import psutil

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.machine import installed_memory

_WORKER = Path(__file__).with_name("highs_worker.py")
_POLL_SECONDS = 0.02
_MAX_MEMORY_SHARE = 0.8  # Of the machine's, for both processes. The rest is for what HiGHS takes between two looks.
_KILLED = -9  # The exit status of a process that the system ends for want of memory
_INTERPRETER_NAME = re.compile(r"(python|pypy)[\d.]*[a-z_]{0,3}(\.exe)?", re.IGNORECASE)  # Such as python3.13t
_ADVICE = "Pass the path of an interpreter of this Python version to multiprocessing.set_executable"


class ProcessError(RuntimeError):
    """HiGHS' process cannot be started, or has failed."""


def _interpreter() -> str:
    """The program that `multiprocessing` would start, unless that may be a host which embeds Python."""
    executable = os.fsdecode(multiprocessing.spawn.get_executable() or "")
    is_frozen_program = getattr(sys, "frozen", False) and executable == sys.executable
    if _INTERPRETER_NAME.fullmatch(Path(executable).name) and not is_frozen_program:
        return executable
    raise ProcessError(
        f'"ilp" needs a second Python process for this model, but {executable!r} does not look like an interpreter. '
        f"This Python may be embedded or frozen. {_ADVICE}"
    )


def _exchange(process: subprocess.Popen[bytes], program: dict[str, Any], reports: queue.SimpleQueue[Any]) -> None:
    """Send a program, and pass on its reports. Pipes block, so this has a thread of its own."""
    assert process.stdin and process.stdout
    try:
        pickle.dump(program, process.stdin)
        process.stdin.flush()
        kind = None
        while kind not in ("done", "error"):
            kind, value = pickle.load(process.stdout)
            reports.put((kind, value))
    except (OSError, EOFError, pickle.UnpicklingError):
        reports.put(("ended", None))
    except MemoryError as error:
        reports.put(("error", error))


class Highs:
    """A process that starts with the first program, and ends with `close`."""

    def __init__(self, overdue: Callable[[], bool]) -> None:
        self._overdue = overdue
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def solve(self, program: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """Each "solution" and "bound" of `highs_worker`, as it comes.

        It may raise `OutOfTime`, `MemoryError` or `ProcessError`.
        """
        process = self._process or self._start()
        reports: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        exchange = threading.Thread(target=_exchange, args=(process, program, reports), name="fieldwalk-highs")
        exchange.start()
        try:
            while (report := self._await_report(process, reports))[0] != "done":
                yield report
        except BaseException:
            process.kill()
            exchange.join()
            self.close()
            raise
        exchange.join()

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        self._process = None
        with suppress(OSError):  # Closing a pipe tries to send what is left in it.
            self._resources.close()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [_interpreter(), "-P", str(_WORKER)]  # -P keeps the script's neighbours from hiding other modules.
        self._errors: IO[bytes] = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        try:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, env=environment
            )
        except OSError as error:
            raise ProcessError(f"HiGHS' process could not be started by {command[0]}: {error}. {_ADVICE}") from error
        self._process = self._resources.enter_context(process)
        return process

    def _await_report(self, process: subprocess.Popen[bytes], reports: queue.SimpleQueue[Any]) -> tuple[str, Any]:
        while not self._overdue():
            used = psutil.Process().memory_info().rss
            with suppress(psutil.NoSuchProcess):
                used += psutil.Process(process.pid).memory_info().rss
            if used > _MAX_MEMORY_SHARE * installed_memory():
                raise MemoryError
            try:
                kind, value = reports.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if kind == "error":
                raise value
            if kind == "ended":
                raise self._cause_of_death(process)
            return kind, value
        raise OutOfTime

    def _cause_of_death(self, process: subprocess.Popen[bytes]) -> Exception:
        status = process.wait()
        if status == _KILLED:
            return MemoryError()
        self._errors.seek(0)
        output = self._errors.read().decode(errors="replace").strip()
        return ProcessError(f"HiGHS' process, run by {_interpreter()}, ended with status {status}: {output}")
