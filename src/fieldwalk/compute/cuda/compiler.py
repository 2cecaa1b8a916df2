"""Compiling a `@kernel` for a GPU, from the one source that it has.

A function finds what it calls through its globals. So its GPU form is the same code object over other globals, in which
each operation of `compute` is replaced as `operations` says, and each helper by its own GPU form.
"""

import logging
import re
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.cuda.extending import overload

from fieldwalk.compute import sources
from fieldwalk.compute.cache import cached_binary
from fieldwalk.compute.cuda.operations import GPU_FORMS
from fieldwalk.compute.teams import THREADS_PER_BLOCK

_COMPILER_PACKAGES = ("numba-cuda", "nvidia-nvvm", "nvidia-nvjitlink")


class Binary(NamedTuple):
    entry: str
    """The name of the kernel in the module."""
    cubin: bytes


@cache
def _over_gpu_globals(function: Any) -> Any:
    """A copy of a plain Python function, which calls GPU forms."""
    scope = function.__globals__
    gpu_scope = scope | {name: _gpu_form(scope[name]) for name in function.__code__.co_names if name in scope}
    return FunctionType(function.__code__, gpu_scope, function.__name__, function.__defaults__)


def _gpu_form(value: Any) -> Any:
    is_compiled = isinstance(value, Dispatcher | _Intrinsic)
    is_generic = isinstance(value, FunctionType) and hasattr(value, "choose")
    if not (is_compiled or is_generic):
        return value
    if value not in GPU_FORMS:
        if isinstance(value, _Intrinsic):  # It would emit the CPU's vector instructions.
            raise NotImplementedError(f"{value.__name__} has no GPU form")
        GPU_FORMS[value] = _gpu_generic(value.choose) if is_generic else _gpu_helper(value.py_func)
    return GPU_FORMS[value]


def _gpu_helper(function: Any) -> Any:
    return cuda.jit(device=True, forceinline=True)(_over_gpu_globals(function))


def _gpu_generic(choose: Callable[..., Any]) -> Any:
    def generic() -> None:
        """Only its identity matters."""

    def choose_for_gpu(*argument_types: Any) -> Any:
        return _over_gpu_globals(choose(*argument_types))

    overload(generic, strict=False, jit_options={"forceinline": True})(choose_for_gpu)
    return generic


def _build(kernel: Any, argument_types: tuple[Any, ...], capability: tuple[int, int]) -> bytes:
    """The kernel's name, a line break and its machine code. An older driver might refuse this compiler's PTX."""
    logging.getLogger("fieldwalk").warning("fieldwalk is compiling a kernel for the GPU; later runs reuse it.")
    function = _over_gpu_globals(kernel.py_func)
    ptx, _ = cuda.compile_ptx(function, argument_types, cc=capability, launch_bounds=THREADS_PER_BLOCK)
    (entry,) = re.findall(r"\.entry ([\w$]+)\(", ptx)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch="sm_{}{}".format(*capability)))
    return entry.encode() + b"\n" + bytes(linker.link("cubin").code)


def compile_kernel(kernel: Any, argument_types: tuple[Any, ...], capability: tuple[int, int]) -> Binary:
    """A kernel's machine code for GPUs of this compute capability. It is cached on disk."""
    processor = (capability, sources.fingerprint(Path(__file__)), [version(name) for name in _COMPILER_PACKAGES])
    payload = cached_binary(kernel, argument_types, processor, lambda: _build(kernel, argument_types, capability))
    entry, _, cubin = payload.partition(b"\n")
    return Binary(entry.decode(), cubin)
