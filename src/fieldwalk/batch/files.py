"""Which files a command on a folder or a glob reads and writes, and which of them are done."""

import glob
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from PIL import Image

from fieldwalk.io.atomic import suffix_of
from fieldwalk.io.images import files_behind
from fieldwalk.io.suffixes import CONTAINERS, EXACT, GEOGRAPHIC, NIFTI, QUANTITIES, TIFF, split_member

JobPaths: TypeAlias = dict[str, Any]
"""The files of one job, by the name of the command's argument. An input that has no file for the job is None."""

_WILDCARD = re.compile(r"[*?]+|\[.*?]")


class _Listed(NamedTuple):
    """A file of a folder or a glob. The examples are for `scans/a/1_left.png`, found by `scans/*/*_left.png`."""

    path: Path
    name: str
    """Its path below the folder or the glob's fixed folders, without the suffix: `a/1_left`."""
    matched: str
    """The part of `name` from the glob's first wildcard to its last: `a/1`. In a folder, all of it."""


def is_many(path: Path) -> bool:
    """Whether `path` stands for several files: a folder that is no Zarr store's, or a glob that is no file's name."""
    if path.exists():
        return not _is_one_input(path)
    return glob.has_magic(str(path))


def _is_one_input(path: Path) -> bool:
    return path.is_file() or suffix_of(split_member(path)[0]) == ".zarr"


def plan(inputs: dict[str, Path], outputs: dict[str, Path], suffixes: dict[str, str]) -> list[JobPaths]:
    """The absolute paths of one job for each file of the first input.

    Another input is one file for all, or is matched by name. An output is a name with one * in it, or a folder, in
    which the files take that output's entry of `suffixes`, or their input's format if only that keeps its place.
    """
    first, *others = inputs
    partners = {argument: _Partners(inputs[argument]) for argument in others if is_many(inputs[argument])}
    jobs = []
    for file in _list_files(inputs[first]):
        job: JobPaths = {argument: path.absolute() for argument, path in inputs.items()}
        job[first] = file.path.absolute()
        for argument, candidates in partners.items():
            job[argument] = candidates.partner_of(file)
        for argument, path in outputs.items():
            suffix = _suffix_for([job[name] for name in inputs if job[name]], suffixes[argument])
            job[argument] = _output_path(_output_pattern(path, suffix), file)
        jobs.append(job)
    _check_nothing_is_overwritten(jobs, list(inputs), list(outputs))
    return jobs


def output_folder(output: Path) -> Path:
    """The folder of an output that is either a folder or a name with a * in it."""
    return output.parent if "*" in output.name else output


def _list_files(source: Path) -> list[_Listed]:
    """The files of a folder or a glob, in order. A glob may name an array in each, as `*.nc/scores` does."""
    source, member = split_member(source)
    if source.is_dir():
        base = source
        paths = _images_in(source)
        prefix = ending = ""
    else:
        base = next(parent for parent in source.parents if not glob.has_magic(str(parent)))
        matches = map(Path, glob.glob(str(source), recursive=True))  # noqa: PTH207
        paths = [path for path in matches if _is_one_input(path)]
        fixed_parts = _WILDCARD.split(_without_suffix(source.relative_to(base)))
        prefix = fixed_parts[0]
        ending = fixed_parts[-1]
    if not paths:
        raise ValueError(f"{source} holds no images")
    files = []
    for path in sorted(set(paths)):  # A glob with two ** can find a file twice.
        name = _without_suffix(path.relative_to(base))
        files.append(_Listed(path / member, name, matched=name.removeprefix(prefix).removesuffix(ending)))
    return files


def _images_in(folder: Path) -> list[Path]:
    """The files in a folder that are not hidden, and whose format can be read."""
    pillow_suffixes = [suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN]
    readable = {*EXACT, *CONTAINERS, *GEOGRAPHIC, *pillow_suffixes}
    visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    return [path for path in visible if suffix_of(path) in readable and _is_one_input(path)]


def _without_suffix(path: Path) -> str:
    text = str(path)
    return text[: len(text) - len(suffix_of(path))]


class _Partners:
    """The files of a further input, to be paired with those of the first."""

    def __init__(self, source: Path) -> None:
        files = _list_files(source)
        self._by_name = {file.name: file.path.absolute() for file in files}
        self._by_match = {file.matched: file.path.absolute() for file in files}

    def partner_of(self, file: _Listed) -> Path | None:
        """The file of the same name, or else the one in which the wildcards matched the same text."""
        return self._by_name.get(file.name) or self._by_match.get(file.matched)


def _suffix_for(sources: list[Path], usual: str) -> str:
    """The format of an output in a folder. Only a raster's depends on its input's."""
    suffix, *others = (suffix_of(split_member(source)[0]) for source in sources)
    if suffix == ".npz":  # nnU-Net's scores take their image's place.
        suffix = next((other for other in others if other in NIFTI), suffix)
    if usual not in QUANTITIES:
        return usual
    if suffix in (*NIFTI, ".zarr", ".nc"):
        return suffix
    return ".tif" if suffix in (*TIFF, *GEOGRAPHIC, ".npz", ".pfm") else usual


def _output_pattern(output: Path, suffix: str) -> Path:
    """An output as a path with a * in its name."""
    is_pattern = "*" in output.name
    looks_like_a_file = not is_pattern and suffix_of(output) and not output.is_dir()
    if output.is_file() or looks_like_a_file:
        raise ValueError(f"with many inputs, {output} must be a folder, or a name with a * such as 'out/*{suffix}'")
    return output if is_pattern else output / f"*{suffix}"


def _output_path(pattern: Path, file: _Listed) -> Path:
    """Where the result for `file` goes. It keeps the subfolders in which a glob found the file."""
    name = Path(file.name)
    return (pattern.parent / name.parent / pattern.name.replace("*", name.name)).absolute()


def _check_nothing_is_overwritten(jobs: list[JobPaths], inputs: list[str], outputs: list[str]) -> None:
    objections = {}  # For each path that is in use, why nothing more may be written there
    for job in jobs:
        for argument in inputs:
            if job[argument] is not None:
                objections[job[argument].resolve()] = f"it is the input {job[argument]}"
    for job in jobs:
        for argument in outputs:
            target = job[argument].resolve()
            if target in objections:
                raise ValueError(f"cannot write {job[argument]}: {objections[target]}")
            objections[target] = f"it would hold results for both {job[inputs[0]]} and another file"


class Journal:
    """A record, beside the outputs, of the jobs that are done. One counts until its files or settings change.

    Each line is JSON: a hash of the settings and the files' states, and the facts that the job returned.
    """

    def __init__(self, folder: Path, settings: object) -> None:
        self.path = folder / ".fieldwalk-done"
        self._settings = repr(settings)
        self._facts = {}
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        for line in lines:
            with suppress(ValueError):  # A line that was cut short only means doing that job again.
                key, facts = json.loads(line)
                self._facts[key] = facts

    def recall(self, job: JobPaths) -> dict[str, Any] | None:
        """The facts of a job that is done, or None."""
        return self._facts.get(self._key(job))

    def record(self, job: JobPaths, facts: dict[str, Any]) -> None:
        """Note that a job is done, once its outputs are written."""
        entry = json.dumps([self._key(job), facts])
        with self.path.open("a") as file:
            file.write(f"\n{entry}")  # The newline comes first, in case the last line was cut short.

    def _key(self, job: JobPaths) -> str:
        states = [(argument, str(path), file_state(path)) for argument, path in job.items()]
        return hashlib.sha256(repr((self._settings, states)).encode()).hexdigest()


def file_state(path: Path) -> list[tuple[int, int]]:
    """What changes when a file does. It is empty if there is no such file."""
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files_behind(path))]
