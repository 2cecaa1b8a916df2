"""What every command shares: its common options, the checks on its paths, and its facts."""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

_PANEL = "Common options"
_MANY = "Folders, globs and tiled rasters"

IN_THIS_PROCESS = 0
"""The `workers` of a job that already runs on a worker."""

Device = Annotated[str, Option(hidden=True)]


@dataclass
class Job:
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.", rich_help_panel=_PANEL)] = False
    report: Annotated[Path | None, Option(help="Write a self-contained HTML report.", rich_help_panel=_PANEL)] = None
    seed: Annotated[int, Option(min=0, help="The random seed.", rich_help_panel=_PANEL)] = 0
    threads: Annotated[int | None, Option(min=1, help="By default, one for each core.", rich_help_panel=_PANEL)] = None
    time_limit: Annotated[float | None, Option(min=0, help="Seconds of inference.", rich_help_panel=_PANEL)] = None
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.", rich_help_panel=_PANEL)] = False
    scheduler: Annotated[
        str | None, Option(help="A Dask scheduler's address. By default, local workers.", rich_help_panel=_MANY)
    ] = None
    workers: Annotated[
        int | None, Option(min=1, help="Local workers. By default, one for each core.", rich_help_panel=_MANY)
    ] = None

    @property
    def progress(self) -> bool:
        return not self.quiet and sys.stderr.isatty()

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that every call of the library takes."""
        return {"seed": self.seed, "threads": self.threads, "time_limit": self.time_limit, "progress": self.progress}

    def check_paths(self, inputs: list[Path | None], *outputs: tuple[Path | None, tuple[str, ...]]) -> None:
        """Before any work: each (output, its allowed suffixes) must be writable, and no other path of the job."""
        from fieldwalk.io.atomic import check_writable
        from fieldwalk.io.images import files_behind
        from fieldwalk.io.suffixes import check_format

        given = [path for path in inputs if path]
        taken = given + [file for path in given if not path.is_dir() for file in files_behind(path)]
        for path, formats in (*outputs, (self.report, (".html", ".htm"))):
            if path:
                for other in taken:
                    nested = path.resolve().is_relative_to(other.resolve()) or other.resolve().is_relative_to(
                        path.resolve()
                    )
                    if nested or (path.exists() and other.exists() and path.samefile(other)):
                        raise ValueError(f"cannot write {path}: the command already uses that file")
                check_format(path, formats)
                check_writable(path)
                taken.append(path)


Outcome = tuple[Any, dict[str, Any]]
"""A command's result, and facts to print besides its summary."""
Command = Callable[..., Outcome]

FAULTS = (ValueError, OSError, MemoryError)
"""What bad input raises."""


def complaint(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def carry_out(function: Command, job: Job, arguments: dict[str, Any]) -> dict[str, Any]:
    """Run a command on one input, write any report, and return its facts as plain values."""
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        result, extra = function(job, **arguments)
    facts = {**result.summary(), "seconds": round(time.perf_counter() - start, 3)}
    cautions = [str(item.message) for item in caught]
    facts |= {
        key: str(value) if isinstance(value, Path) else value for key, value in extra.items() if value is not None
    }
    if job.report:
        from fieldwalk.report.page import write_report

        write_report(job.report, f"fieldwalk {function.__name__.replace('_', '-')}", result, facts, cautions)
    for caution in cautions:
        print(f"warning: {caution}", file=sys.stderr)
    return facts


def numbers(text: str | None, name: str) -> list[float] | None:
    """An option such as `1,1,2.5`."""
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{name} should be numbers with commas between, not {text!r}") from None
