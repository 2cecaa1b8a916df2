"""Running the command in the tests' own process."""

import json
from pathlib import Path

from typer.testing import CliRunner

from fieldwalk.cli.app import app
from fieldwalk.cli.rasters import read_picture


def run(*arguments):
    done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == 1 and not done.stdout
    return done.stderr


def listing(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def read(path):
    """A picture's raster, as the commands see it."""
    return read_picture(Path(path))
