"""Writing files so that a failure, or Ctrl-C, never leaves half of one."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

_PROCESS = secrets.token_hex(4)
OWNER = ContextVar("owner", default=_PROCESS)
"""Marks the unfinished files of one command, whichever process writes them."""
FOLDERS: set[Path] = set()
"""Where the command writes."""
MEMBERS = "fieldwalk_members"
"""The attribute in which a Zarr group that we wrote lists what we put in it."""

_SIDECARS = (".aux.xml", ".msk", ".ovr")  # GDAL lets these overrule a raster, so an old one's must go with it.


def suffix_of(path: PathLike) -> str:
    """A path's suffix in lower case, with the one before it if it is ".gz"."""
    suffixes = Path(Path(path).name.lower()).suffixes
    return "".join(suffixes[-2:] if suffixes[-1:] == [".gz"] else suffixes[-1:])


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _beside(path: Path) -> Path:
    """A new name beside `path`. It keeps the suffix, by which writers choose a format."""
    return path.with_name(f".partial-{OWNER.get()}-{secrets.token_hex(4)}{suffix_of(path)}")


def _partial(path: Path) -> Path:
    """A new, empty file beside `path`, or a folder for a Zarr array."""
    store = suffix_of(path) == ".zarr"
    if path.is_dir() and not (store and _holds_one_result(path)):
        raise IsADirectoryError(f"cannot write {path}: it is a folder, whose contents would be lost")
    if path.exists() and not ((store or path.is_file()) and os.access(path, os.W_OK)):
        raise PermissionError(f"cannot write {path}: it is read-only, or not a plain file")
    partial = _beside(path)
    FOLDERS.add(path.parent)
    try:
        partial.mkdir() if store else partial.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None
    return partial


def _holds_one_result(store: Path) -> bool:
    """Whether a folder is a Zarr array or a group as we wrote it, and so holds nothing that replacing it would lose."""
    described = store / "zarr.json"
    if not described.exists():
        return (store / ".zarray").exists()
    node = json.loads(described.read_bytes())
    ours = {described.name, *node.get("attributes", {}).get(MEMBERS, ())}
    return node.get("node_type") == "array" or (len(ours) > 1 and {path.name for path in store.iterdir()} <= ours)


def check_writable(path: PathLike) -> None:
    """Fail now if `replacing(path)` would fail later."""
    _remove(_partial(Path(path).resolve()))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    partial = _partial(target)
    try:
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        old = target.rename(_beside(target)) if partial.is_dir() and target.exists() else None
        partial.replace(target)
        for ending in _SIDECARS:
            Path(f"{target}{ending}").unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                Path(f"{partial}{ending}").rename(f"{target}{ending}")
        partial = old or partial
    finally:
        _remove(partial)


def remove_unfinished() -> None:
    """Remove what the command had begun to write, when it is ended from outside."""
    for folder in list(FOLDERS):
        for path in folder.glob(f".partial-{OWNER.get()}-*"):
            _remove(path)
