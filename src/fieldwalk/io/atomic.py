"""Writing files so that a failure, or Ctrl-C, never leaves half of one."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def suffix_of(path: PathLike) -> str:
    """A path's suffix in lower case, with the one before it if it is ".gz"."""
    suffixes = Path(Path(path).name.lower()).suffixes
    return "".join(suffixes[-2:] if suffixes[-1:] == [".gz"] else suffixes[-1:])


def _partial(path: Path) -> Path:
    """A new, empty file beside `path`. It keeps the suffix, by which writers choose a format."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError(f"cannot write {path}: it is read-only, or not a plain file")
    partial = path.with_name(f".partial-{secrets.token_hex(6)}{suffix_of(path)}")
    try:
        partial.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None
    return partial


def check_writable(path: PathLike) -> None:
    """Fail now if `replacing(path)` would fail later."""
    _partial(Path(path).resolve()).unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(path).resolve()
    partial = _partial(target)
    try:
        if target.exists():
            shutil.copymode(target, partial)
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
