"""What every command shares: its common options, the checks on its paths, and how it ends."""

import inspect
import json
import logging
import math
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

_PANEL = "Common options"


@dataclass
class Job:
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.", rich_help_panel=_PANEL)] = False
    report: Annotated[Path | None, Option(help="Write a self-contained HTML report.", rich_help_panel=_PANEL)] = None
    seed: Annotated[int, Option(min=0, help="The random seed.", rich_help_panel=_PANEL)] = 0
    threads: Annotated[int | None, Option(min=1, help="By default, one for each core.", rich_help_panel=_PANEL)] = None
    time_limit: Annotated[float | None, Option(min=0, help="Seconds of inference.", rich_help_panel=_PANEL)] = None
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.", rich_help_panel=_PANEL)] = False

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that every call of the library takes."""
        progress = not self.quiet and sys.stderr.isatty()
        return {"seed": self.seed, "threads": self.threads, "time_limit": self.time_limit, "progress": progress}

    def check_paths(self, inputs: list[Path | None], *outputs: tuple[Path | None, tuple[str, ...]]) -> None:
        """Before any work: each (output, its allowed suffixes) must be writable, and no other path of the job."""
        from fieldwalk.io.atomic import check_writable
        from fieldwalk.io.images import check_format

        taken = [path for path in inputs if path]
        for path, formats in (*outputs, (self.report, (".html", ".htm"))):
            if path:
                for other in taken:
                    if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                        raise ValueError(f"cannot write {path}: the command already uses that file")
                check_format(path, formats)
                check_writable(path)
                taken.append(path)


Outcome = tuple[Any, dict[str, Any]]
"""A command's result, and facts to print besides its summary."""


def _finish(job: Job, name: str, outcome: Outcome, seconds: float, cautions: list[str]) -> None:
    from fieldwalk.inference.display import brief

    result, extra = outcome
    facts = {**result.summary(), "seconds": round(seconds, 3)}
    facts |= {
        key: str(value) if isinstance(value, Path) else value for key, value in extra.items() if value is not None
    }
    if job.report:
        from fieldwalk.report.page import write_report

        write_report(job.report, f"fieldwalk {name}", result, facts, cautions)
    for caution in cautions:
        print(f"warning: {caution}", file=sys.stderr)
    if job.as_json:
        print(
            json.dumps(
                {
                    key: None if isinstance(value, float) and not math.isfinite(value) else value
                    for key, value in facts.items()
                }
            )
        )
    else:
        print(
            "\n".join(f"{key.replace('_', ' ')}: {brief(value)}" for key, value in facts.items() if value is not None)
        )


def command(function: Callable[..., Outcome]) -> Callable[..., None]:
    """Give `function(job, ...)` the common options, and turn what it returns or raises into output."""
    common = inspect.signature(Job).parameters

    def run(**arguments: Any) -> None:
        job, start = Job(**{name: arguments.pop(name) for name in common}), time.perf_counter()
        logging.getLogger("fieldwalk").setLevel(logging.ERROR if job.quiet else logging.NOTSET)
        try:
            with warnings.catch_warnings(record=True) as caught:
                outcome = function(job, **arguments)
            _finish(
                job, function.__name__, outcome, time.perf_counter() - start, [str(item.message) for item in caught]
            )
        except (ValueError, OSError, MemoryError) as error:
            named = isinstance(error, OSError) and error.filename
            print(f"error: {f'{error.filename}: {error.strerror}' if named else error}", file=sys.stderr)  # type: ignore[union-attr]
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            raise typer.Exit(130) from None

    own = list(inspect.signature(function).parameters.values())[1:]
    run.__signature__ = inspect.Signature([*own, *common.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *common.values())}
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    return run


def numbers(text: str | None, name: str) -> list[float] | None:
    """An option such as `1,1,2.5`."""
    try:
        return None if text is None else [float(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"{name} should be numbers with commas between, not {text!r}") from None
