"""The decorators through which all of fieldwalk's compiled code goes.

Python calls a `kernel`. A kernel calls `inline`, `routine` and `generic` functions, which Python cannot call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit
from numba.extending import overload

from fieldwalk.compute.bounds import CHECK_BOUNDS
from fieldwalk.compute.cache import cache_on_disk
from fieldwalk.compute.clock import time_compilation

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba does not document `_nrt`, `no_cfunc_wrapper` or `no_cpython_wrapper`. It refuses options that it does not know.
_OPTIONS = {
    "_nrt": False,  # Kernels never allocate, so they need no reference counts, for which threads would contend.
    "error_model": "numpy",  # Division by zero gives infinity or NaN, with no test and no exception.
    "no_cfunc_wrapper": True,  # An entry point that is never used would only lengthen compilation.
    "boundscheck": CHECK_BOUNDS,
}
_ROUTINE_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True}
_INLINE_OPTIONS = {**_ROUTINE_OPTIONS, "forceinline": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: cached on disk, and run without the interpreter lock."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    cache_on_disk(dispatcher)
    time_compilation(dispatcher)
    return dispatcher


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return njit(**_INLINE_OPTIONS)(function)


def routine(function: Function) -> Function:
    """Compile a helper that is too large, or too rarely called, to repeat at every call."""
    return njit(**_ROUTINE_OPTIONS)(function)


def generic(default: Callable[..., Any]) -> Any:
    """Make an inlined helper whose body is chosen by the named-tuple classes of its first arguments.

    It is like `functools.singledispatch`, but the choice is made at compile time, so only the versions in use are
    compiled. Add a version with `@default.register(First)` or `@default.register(First, Second)`. A version for two
    classes wins over a version for one, and with neither, the body of `default` runs.
    """
    versions: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def register(*classes: type) -> Callable[[Function], Function]:
        def add(version: Function) -> Function:
            versions[classes] = version
            return version

        return add

    def choose(*argument_types: Any) -> Callable[..., Any]:
        classes = tuple(getattr(each, "instance_class", None) for each in argument_types)
        return versions.get(classes[:2]) or versions.get(classes[:1]) or default

    # Not strict: the versions name their parameters, and `choose` does not.
    overload(default, strict=False, jit_options=_INLINE_OPTIONS)(choose)
    default.register = register  # type: ignore[attr-defined]
    default.choose = choose  # type: ignore[attr-defined]
    return default
