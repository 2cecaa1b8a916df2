import os
from pathlib import Path

import pytest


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
