"""Shared fixtures, and the choice of modules whose docstring examples are run."""

import os
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"

collect_ignore = ["emulated_gpu.py"]  # It has no examples, and importing it needs the cuda extra.


class OnlyModulesWithExamples:
    """Keeps `--doctest-modules` from importing all of `src`, and with it every heavy or optional package."""

    def pytest_ignore_collect(self, collection_path):
        is_module = collection_path.suffix == ".py" and collection_path.is_relative_to(SOURCE)
        if is_module and ">>>" not in collection_path.read_text("utf-8"):
            return True
        return None  # Leave the choice to pytest.


def pytest_configure(config):
    # As a plugin, because this file's own hooks would apply only under tests/.
    config.pluginmanager.register(OnlyModulesWithExamples())


@pytest.fixture
def data():
    """The folder of public benchmark data, which is not part of the repository."""
    folder = Path(os.environ.get("FIELDWALK_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the benchmark data is absent; set FIELDWALK_DATA to its folder")
    return folder


@pytest.fixture
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def gpu():
    """The GPU that device="cuda" uses."""
    from fieldwalk.compute.device_names import DeviceError
    from fieldwalk.compute.devices import open_gpu

    try:
        return open_gpu()
    except DeviceError as error:
        pytest.skip(str(error))
