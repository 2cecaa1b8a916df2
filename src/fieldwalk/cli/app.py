"""The `fieldwalk` command: its subcommands, their common options, how they print, and how they end.

Heavy imports are inside functions throughout this package, so that `--help` answers at once.
"""

import gc
import inspect
import json
import logging
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Annotated, Any, NoReturn

import typer

from fieldwalk.cli.classify import classify
from fieldwalk.cli.demo import demo
from fieldwalk.cli.dense import dense_crf
from fieldwalk.cli.images import cutout, restore
from fieldwalk.cli.job import FAULTS, Command, Job, carry_out, complaint
from fieldwalk.cli.models import sample, solve
from fieldwalk.cli.multicut import multicut
from fieldwalk.cli.photographs import parse, reconstruct, segment
from fieldwalk.cli.smooth import smooth
from fieldwalk.cli.stereo import stereo
from fieldwalk.compute.device_names import require_cpu

_IMAGE_COMMANDS: dict[Command, str] = {
    stereo: ".tif",
    smooth: ".tif",
    dense_crf: ".tif",
    cutout: ".png",
    classify: ".tif",
    restore: ".png",
    segment: ".png",
    parse: ".json",
    reconstruct: ".glb",
}
"""The commands that also take a folder or a glob, and the format in which each writes to a folder."""
_CLUSTER_OPTIONS = ("scheduler", "workers")  # The common options that only those commands have

_POLL_SECONDS = 0.1  # The longest that Ctrl-C waits
_INTERRUPTED_STATUS = 130  # 128 + SIGINT, as shells report it
_SHOW_CURSOR = "\x1b[?25h"
_STDERR = 2
# Imports make some 100,000 objects that are never garbage, and searching them as often as usual slows a small job.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _print_json(facts: dict[str, Any]) -> None:
    def or_null(value: Any) -> Any:  # JSON has no infinity or NaN.
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps({key: or_null(value) for key, value in facts.items()}))


def _print_text(facts: dict[str, Any]) -> None:
    from fieldwalk.display.result import brief

    lines = [f"{key.replace('_', ' ')}: {brief(value)}" for key, value in facts.items() if value is not None]
    # What the terminal cannot show, such as a letter of a file's name, is escaped.
    encoding = sys.stdout.encoding
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def _dispatch(function: Command, job: Job, arguments: dict[str, Any]) -> dict[str, Any]:
    """Run a command once, or for each file if its first argument is a folder or a glob. Return the facts to print."""
    if function in _IMAGE_COMMANDS:
        from fieldwalk.batch.files import is_many

        require_cpu(arguments.get("device", "cpu"), function.__name__.replace("_", "-"))  # None has a GPU form.
        first_input = next(iter(arguments.values()))
        if is_many(first_input):
            from fieldwalk.cli.many import carry_out_many

            return carry_out_many(function, _IMAGE_COMMANDS[function], job, arguments)
    return carry_out(function, job, arguments)


def _as_subcommand(function: Command) -> Callable[..., None]:
    """Give `function(job, ...)` the fields of `Job` as options, and turn what it returns or raises into output."""
    _job, *own_options = inspect.signature(function).parameters.values()
    common_options = list(inspect.signature(Job).parameters.values())
    if function not in _IMAGE_COMMANDS:
        common_options = [option for option in common_options if option.name not in _CLUSTER_OPTIONS]

    def subcommand(**given: Any) -> None:
        job = Job(**{option.name: given[option.name] for option in common_options})
        arguments = {option.name: given[option.name] for option in own_options}
        logging.getLogger("fieldwalk").setLevel(logging.ERROR if job.quiet else logging.NOTSET)
        try:
            facts = _dispatch(function, job, arguments)
        except FAULTS as error:
            print(f"error: {complaint(error)}", file=sys.stderr)
            raise typer.Exit(1) from None
        if job.as_json:
            _print_json(facts)
        else:
            _print_text(facts)
        raise typer.Exit(1 if facts.get("failed") else 0)

    # Typer reads the options and the help from these.
    options = [*own_options, *common_options]
    subcommand.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    subcommand.__annotations__ = {option.name: option.annotation for option in options}
    subcommand.__name__ = function.__name__
    subcommand.__doc__ = function.__doc__
    return subcommand


app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _function in (demo, *_IMAGE_COMMANDS, solve, sample, multicut):
    app.command()(_as_subcommand(_function))  # type: ignore[arg-type]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("fieldwalk"))
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Best labellings and honest posteriors for images and graphs."""


def main() -> None:
    """The command runs on a second thread, so that this one can answer Ctrl-C even in a library's long call."""
    from fieldwalk.io.atomic import remove_unfinished

    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        running = ThreadPoolExecutor(max_workers=1).submit(app, prog_name="fieldwalk")
        while not running.done():
            wait([running], timeout=_POLL_SECONDS)
    except KeyboardInterrupt:
        _kill_local_workers()
        remove_unfinished()
        _exit_interrupted()
    gc.freeze()  # Or the interpreter would search all of them once more as it exits.
    running.result()


def _kill_local_workers() -> None:
    multiprocessing = sys.modules.get("multiprocessing")  # If it was never imported, there are none.
    if multiprocessing is not None:
        for worker in multiprocessing.active_children():
            worker.kill()


def _exit_interrupted() -> NoReturn:
    """End the process at once. An ordinary exit would wait for the command's thread."""
    if os.isatty(_STDERR):
        print(_SHOW_CURSOR, file=sys.__stderr__)  # A progress bar hides it.
    print("interrupted", file=sys.__stderr__, flush=True)
    os._exit(_INTERRUPTED_STATUS)
