"""The decorators through which all of fieldwalk's compiled code goes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit
from numba.extending import overload

from fieldwalk.compute.cache import Compiling, KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they need no reference counts: threads would fight over those.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: cached on disk, and run without the interpreter lock."""
    compiled = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # No folder is writable: compile in each process.
        compiled._cache = KernelCache(function)
    compile_now = compiled._compiler.compile

    def timed(*signature: Any) -> Any:
        Compiling.begin()
        try:
            return compile_now(*signature)
        finally:
            Compiling.end()

    compiled._compiler.compile = timed
    return compiled


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return njit(**_INLINE)(function)


def routine(function: Function) -> Function:
    """Compile a helper that is too large, or too rarely called, to repeat at every call."""
    return njit(**_OPTIONS, no_cpython_wrapper=True)(function)


class Generic:
    """A compiled function chosen by the named-tuple classes of its leading arguments, like `singledispatch`.

    The choice is made at compile time, so only the versions in use are compiled. The version registered for
    the longest list of classes wins; with none, the decorated function's own body runs.
    """

    def __init__(self, default: Callable[..., Any]) -> None:
        self.function = default
        self._versions: dict[tuple[type, ...], Callable[..., Any]] = {}
        overload(default, strict=False, jit_options=_INLINE)(self._choose())
        default.register = self.register  # type: ignore[attr-defined]

    def _choose(self) -> Callable[..., Any]:
        def choose(*types: Any) -> Callable[..., Any]:
            classes = tuple(getattr(kind, "instance_class", None) for kind in types)
            return self._versions.get(classes[:2]) or self._versions.get(classes[:1]) or self.function  # type: ignore[arg-type]

        return choose

    def register(self, *classes: type) -> Callable[[Function], Function]:
        def add(version: Function) -> Function:
            self._versions[classes] = version
            return version

        return add


def generic(default: Callable[..., Any]) -> Any:
    """Make `default` a `Generic`. Add versions with `@default.register(Class)`."""
    return Generic(default).function
