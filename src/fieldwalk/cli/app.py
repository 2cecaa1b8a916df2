"""The list of commands."""

from typing import Annotated

import typer

from fieldwalk.cli.demo import demo
from fieldwalk.cli.images import cutout, restore, smooth, stereo
from fieldwalk.cli.job import command
from fieldwalk.cli.models import sample, solve
from fieldwalk.cli.photographs import parse, reconstruct, segment

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _function in (demo, stereo, smooth, cutout, restore, segment, parse, reconstruct, solve, sample):
    app.command()(command(_function))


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
    app(prog_name="fieldwalk")
