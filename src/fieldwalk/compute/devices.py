"""A device: memory of its own, and launches of the kernels that `teams` describes.

There are two. `cuda.gpu.Gpu` is a GPU. `CpuLanes` runs the same kernels on one thread of the CPU, and is the reference
against which a GPU is checked before its first use.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.clock import counted_as_compilation
from fieldwalk.compute.device_names import DeviceError
from fieldwalk.compute.machine import installed_memory
from fieldwalk.compute.memory import aligned_zeros
from fieldwalk.compute.teams import TEAMS_PER_BLOCK
from fieldwalk.compute.workers import threads_of_call

# The two targets fuse different products and sums, so floats agree only to some roundings. The results of a check
# are of about unit size.
_CHECK_TOLERANCE = 1e-4

_MAX_BLOCKS = 2**10  # About as many as the largest GPUs hold at once
_MAX_SCRATCH_BYTES = 2**29


class Launch(Protocol):
    def __call__(self, threads: int, *scalars: Any) -> None:
        """Start the kernel on at least this many threads, in whole blocks. Launches run in the order of the calls."""


class Device(ABC):
    """The arrays that a device returns are for its own kernels and its `download` alone."""

    def __init__(self) -> None:
        self._checked: set[Hashable] = set()

    @abstractmethod
    def free_bytes(self) -> float: ...

    @abstractmethod
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any: ...

    @abstractmethod
    def upload_array(self, array: Array) -> Any: ...

    @abstractmethod
    def download(self, array: Any) -> Array:
        """A copy of the array as it is after all launches so far."""

    @abstractmethod
    def bind(self, kernel: Callable[..., None], *arguments: Any) -> Launch:
        """A `@kernel` with its first arguments. Each launch supplies the rest, which are scalars of fixed types."""

    @abstractmethod
    def wait(self) -> None:
        """Return once all launches so far have ended."""

    def upload(self, value: Any) -> Any:
        """`value`, with a copy on the device in place of each NumPy array in it or in its named tuples."""
        if isinstance(value, tuple):
            return type(value)(*map(self.upload, value))
        return self.upload_array(value) if isinstance(value, np.ndarray) else value

    def check_room(self, uploads: tuple[Any, ...], other_bytes: float, job: str) -> None:
        """Refuse a job for which the device has too little memory."""
        needed = other_bytes + sum(leaf.nbytes for leaf in leaves(uploads) if isinstance(leaf, np.ndarray))
        free = self.free_bytes()
        if needed > free:
            raise MemoryError(f"{job} needs {needed / 1e9:,.3g} GB on the GPU; only {free / 1e9:,.3g} GB is free")

    def check_once(self, case: Hashable, trial: Callable[["Device"], dict[str, Array]]) -> None:
        """Raise an error unless `trial` gives the same results here as on the CPU, if `case` has not passed yet."""
        if case in self._checked:
            return
        with counted_as_compilation(), threads_of_call(1):  # Another thread could not compile.
            if case in self._checked:  # Another thread has done it meanwhile.
                return
            expected = trial(CpuLanes())
            found = trial(self)
        for name in expected:
            if not np.allclose(found[name], expected[name], rtol=_CHECK_TOLERANCE, atol=_CHECK_TOLERANCE):
                raise DeviceError(
                    f"the GPU's {name} differ from the CPU's on a small model, so it cannot be trusted with "
                    f'this one; use device="cpu". The check was {case}'
                )
        self._checked.add(case)


class CpuLanes(Device):
    def free_bytes(self) -> float:
        return installed_memory()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return aligned_zeros(shape, dtype)

    def upload_array(self, array: Array) -> Array:
        copy = aligned_zeros(array.shape, array.dtype)
        np.copyto(copy, array)
        return copy

    def download(self, array: Array) -> Array:
        return array.copy()

    def bind(self, kernel: Callable[..., None], *arguments: Any) -> Launch:
        return lambda threads, *scalars: kernel(*arguments, *scalars)

    def wait(self) -> None:
        """Its launches have ended by the time that they return."""

    def check_once(self, case: Hashable, trial: Callable[[Device], dict[str, Array]]) -> None:
        """It is the reference."""


def leaves(value: Any) -> Iterator[Any]:
    """All that is in nested tuples, in order."""
    if isinstance(value, tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def count_teams(wanted: int, scratch_bytes: int) -> int:
    """How many teams to launch, in whole blocks, if each has this much scratch memory. It changes no result."""
    affordable_blocks = _MAX_SCRATCH_BYTES // (TEAMS_PER_BLOCK * scratch_bytes)
    n_blocks = min(-(-wanted // TEAMS_PER_BLOCK), affordable_blocks, _MAX_BLOCKS)
    return max(n_blocks, 1) * TEAMS_PER_BLOCK


@cache
def open_gpu() -> Device:
    """The first GPU that `CUDA_VISIBLE_DEVICES` allows."""
    if find_spec("numba_cuda") is None:
        raise DeviceError("device=\"cuda\" needs the cuda extra: pip install 'fieldwalk[cuda]'")
    from fieldwalk.compute.cuda.gpu import Gpu

    return Gpu()
