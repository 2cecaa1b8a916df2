"""The disk cache of compiled kernels.

Numba's public cache, `cache=True`, falls short in three ways:

- It watches only the file that defines a function, so an entry goes stale when a callee in another file changes.
  Here an entry's name holds a hash of every source that the kernel can reach.
- It numbers its entries in a shared index, so two processes can overwrite each other's. Here there is no index, and
  each entry is one file, written atomically.
- It runs whatever it reads. Here an entry starts with a checksum, and a damaged one is compiled again and replaced.

Numba has no public way to supply a cache, so this module uses its internals: a dispatcher's `_cache` attribute,
`NullCache` and `CompileResultCacheImpl` from `numba.core.caching`, and `numba.core.serialize.dumps`.
Numba's own cache stays off, so a release that ignored `_cache` would compile in each process, and run nothing stale.
"""

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba import types
from numba.core import caching, serialize

from fieldwalk.compute import sources
from fieldwalk.compute.bounds import CHECK_BOUNDS

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_HASH_DIGITS = 16  # In a file's name: enough to rule out collisions, and short, since Windows limits a path's length.


def _checksum(path: Path, payload: bytes) -> bytes:
    """The name counts too, so a sound entry under another's name is refused."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read_entry(path: Path) -> bytes | None:
    """The entry's payload, or None if it is damaged."""
    contents = path.read_bytes()
    checksum = contents[:_CHECKSUM_BYTES]
    payload = contents[_CHECKSUM_BYTES:]
    return payload if checksum == _checksum(path, payload) else None


def _write_entry(path: Path, payload: bytes) -> None:
    """Write under a unique name and then rename, so that other processes see all of an entry or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        unfinished.write_bytes(_checksum(path, payload) + payload)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _describe(argument_types: Any) -> Any:
    """The types in words, with the module and fields of each named tuple, which Numba's own names leave out."""
    if isinstance(argument_types, types.BaseNamedTuple):
        module = argument_types.instance_class.__module__
        return module, argument_types.instance_class.__name__, argument_types.fields, _describe(argument_types.types)
    if isinstance(argument_types, tuple | types.BaseTuple):
        return [_describe(each) for each in argument_types]
    return str(argument_types)


class _KernelCache(caching.NullCache):
    """One kernel's entries, named `module.function.variant.fingerprint.kernel`, in the folder that Numba would use.

    The variant is a hash of the argument types, the processor and the compiler, and the fingerprint of the sources.
    Numba calls `load_overload` before it compiles, and `save_overload` after.
    """

    def __init__(self, function: Any) -> None:
        self._source = Path(function.__code__.co_filename)
        sources.take_snapshot(self._source)
        self._name = f"{self._source.stem}.{function.__name__}"
        self._serializer = caching.CompileResultCacheImpl(function)
        self._folder = Path(self._serializer.locator.get_cache_path())
        if CHECK_BOUNDS:
            self._folder /= "boundscheck"

    def _suffix(self) -> str:
        return f".{sources.fingerprint(self._source)[:_HASH_DIGITS]}.kernel"

    def _path(self, argument_types: Any, processor: Any) -> Path:
        python = (sys.implementation.cache_tag, getattr(sys, "abiflags", ""))
        compiler = (numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK)
        key = repr((_describe(argument_types), processor, python, compiler))
        variant = hashlib.sha256(key.encode()).hexdigest()[:_HASH_DIGITS]
        return self._folder / f"{self._name}.{variant}{self._suffix()}"

    def _load(self, sig: Any, processor: Any) -> bytes | None:
        with suppress(OSError):  # Usually, there is no entry yet.
            if sources.is_unchanged(self._source):
                return _read_entry(self._path(sig, processor))
        return None

    def load_or_build(self, sig: Any, processor: Any, build: Callable[[], bytes]) -> bytes:
        payload = self._load(sig, processor)
        if payload is None:
            payload = build()
            with suppress(OSError):
                if sources.is_unchanged(self._source):
                    self._store(sig, processor, payload)
        return payload

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The compiled kernel for the argument types `sig`, or None if it has to be compiled."""
        target_context.refresh()  # Numba leaves it to the cache to load the latest extensions.
        payload = self._load(sig, target_context.codegen().magic_tuple())
        if payload is None:
            return None
        return self._serializer.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, compiled: Any) -> None:
        """Store a compiled kernel, and remove those that were compiled from other sources."""
        with suppress(OSError):  # A full or read-only disk costs a compilation next time, not this run.
            # After an edit, there is no telling which version of a file this process imported.
            if not sources.is_unchanged(self._source) or not self._serializer.check_cachable(compiled):
                return
            self._store(sig, compiled.codegen.magic_tuple(), serialize.dumps(self._serializer.reduce(compiled)))

    def _store(self, sig: Any, processor: Any, payload: bytes) -> None:
        _write_entry(self._path(sig, processor), payload)
        for entry in self._folder.glob(f"{self._name}.*.kernel"):
            if not entry.name.endswith(self._suffix()):
                entry.unlink(missing_ok=True)


def cache_on_disk(dispatcher: Any) -> None:
    """Keep a jitted function's machine code between processes, if a folder is writable and its source is readable."""
    with suppress(RuntimeError, OSError):  # Numba raises the first when it finds no folder.
        dispatcher._cache = _KernelCache(dispatcher.py_func)


def cached_binary(dispatcher: Any, argument_types: Any, processor: Any, build: Callable[[], bytes]) -> bytes:
    """A kernel's code for another processor, from the disk or else from `build`.

    The `repr` of `processor` must cover all that the code depends on, besides the kernel's own sources.
    """
    cache = dispatcher._cache
    return cache.load_or_build(argument_types, processor, build) if isinstance(cache, _KernelCache) else build()
