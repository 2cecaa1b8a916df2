"""The disk cache of kernels. Most tests use a copy of `compute` beside a few toy modules, which compile quickly."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fieldwalk

pytestmark = pytest.mark.slow

PACKAGE = Path(fieldwalk.__file__).parent

# The kernel returns callee() + version(). It imports the generic function, but not the file with its version.
TOY_MODULES = {
    "__init__.py": "",
    "callee.py": """
from fieldwalk.compute.jit import inline
@inline
def callee():
    return 1
""",
    "contract.py": """
from fieldwalk.compute.jit import generic
@generic
def version(argument):
    return 0
""",
    "versions.py": """
from typing import NamedTuple
from fieldwalk.contract import version
class Argument(NamedTuple):
    size: int
@version.register(Argument)
def _version(argument):
    return 10
""",
    "caller.py": """
from fieldwalk.callee import callee
from fieldwalk.compute.jit import kernel
from fieldwalk.contract import version
@kernel
def total(argument):
    return callee() + version(argument)
""",
    "unrelated.py": "SIZE = 1",
}
IMPORTS = "from fieldwalk.caller import total; from fieldwalk.versions import Argument"
CALL = "print(total(Argument(1)))"


class Installation:
    """A package and a cache in a scratch folder, and new processes that use them."""

    def __init__(self, root):
        self.package = root / "fieldwalk"
        self.cache = root / "cache"
        self.environment = {**os.environ, "PYTHONPATH": str(root), "NUMBA_CACHE_DIR": str(self.cache)}
        self.environment.pop("FIELDWALK_BOUNDSCHECK", None)

    def copy(self, folder):
        shutil.copytree(PACKAGE / folder, self.package / folder, ignore=shutil.ignore_patterns("__pycache__"))

    def start(self, code=f"{IMPORTS}; {CALL}", **variables):
        command = [sys.executable, "-B", "-c", code]  # No bytecode files, which can miss a quick edit.
        environment = self.environment | variables
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def finish(self, process):
        """The number that the process printed, and whether it compiled anything."""
        output, messages = process.communicate()
        assert process.returncode == 0, messages
        return float(output), "compiling" in messages

    def run(self, *args, **variables):
        return self.finish(self.start(*args, **variables))

    def edit(self, name, old, new):
        path = self.package / name
        text = path.read_text("utf-8")
        assert old in text
        path.write_text(text.replace(old, new), "utf-8")

    def entries(self):
        return [path for path in self.cache.rglob("*") if path.is_file()]


@pytest.fixture
def toy(tmp_path):
    installation = Installation(tmp_path)
    installation.copy("compute")
    for name, text in TOY_MODULES.items():
        (installation.package / name).write_text(text, "utf-8")
    return installation


def test_the_cache_is_reused_until_a_file_that_the_kernel_calls_changes(tmp_path):
    real = Installation(tmp_path)
    real.copy(".")
    code = "import fieldwalk as fw; print(fw.Grid([[0, 0], [0, 0]], fw.Potts(1)).energy([0, 1]))"
    assert real.run(code) == (1, True)
    assert real.run(code) == (1, False)
    real.edit("models/costs/potts.py", "return 1.0 if a != b", "return 7.25 if a != b")
    assert real.run(code) == (7.25, True)


def test_callees_and_registered_versions_are_watched_and_other_files_are_not(toy):
    assert toy.run() == (11, True)
    toy.edit("unrelated.py", "1", "2")
    assert toy.run() == (11, False)
    toy.edit("callee.py", "return 1", "return 2")
    assert toy.run() == (12, True)
    toy.edit("versions.py", "return 10", "return 20")
    assert toy.run() == (22, True)
    assert len(toy.entries()) == 1


def test_an_edit_between_import_and_compilation_leaves_nothing_stale(toy):
    edit = (
        "import pathlib, fieldwalk.callee; path = pathlib.Path(fieldwalk.callee.__file__); "
        "path.write_text(path.read_text().replace('return 1', 'return 100'))"
    )
    assert toy.run(f"{IMPORTS}; {edit}; {CALL}") == (11, True)
    assert toy.run() == (110, True)


def test_a_damaged_entry_is_compiled_again_and_replaced(toy):
    def flip_a_byte(contents):
        damaged = bytearray(contents)
        damaged[len(contents) // 2] ^= 0xFF
        return damaged

    def zero_a_sector(contents):
        return contents[:512] + bytes(512) + contents[1024:]

    def truncate(contents):
        return contents[: len(contents) // 2]

    assert toy.run() == (11, True)
    (entry,) = toy.entries()
    for damage in (flip_a_byte, zero_a_sector, truncate):
        entry.write_bytes(damage(entry.read_bytes()))
        assert toy.run() == (11, True), damage.__name__
        assert toy.run() == (11, False), damage.__name__


def test_first_runs_at_the_same_time_leave_one_sound_entry(toy):
    processes = [toy.start() for _ in range(3)]
    assert [toy.finish(process)[0] for process in processes] == [11, 11, 11]
    assert len(toy.entries()) == 1
    assert toy.run() == (11, False)


def test_kernels_run_with_no_writable_folder(toy):
    # A file in a folder's place stops even an administrator.
    toy.cache.touch()
    (toy.package / "__pycache__").touch()
    user_folders = {"HOME": str(toy.cache), "XDG_CACHE_HOME": str(toy.cache)}
    assert toy.run(**user_folders) == (11, True)


def test_kernels_run_when_an_entry_cannot_be_read_or_written(toy):
    toy.run()
    (entry,) = toy.entries()
    entry.unlink()
    entry.mkdir()
    assert toy.run() == (11, True)
    assert toy.entries() == []


def test_the_bounds_checking_mode_has_entries_of_its_own(toy):
    assert toy.run() == (11, True)
    assert toy.run(FIELDWALK_BOUNDSCHECK="1") == (11, True)
    assert toy.run(FIELDWALK_BOUNDSCHECK="1") == (11, False)
    assert toy.run() == (11, False)
