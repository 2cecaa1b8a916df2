"""An NVIDIA GPU as a `Device`, through CUDA's driver API. All of its work goes on the default stream, in order."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numba
import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.clock import counted_as_compilation
from fieldwalk.compute.device_names import DeviceError
from fieldwalk.compute.devices import Device, Launch, leaves
from fieldwalk.compute.teams import THREADS_PER_BLOCK

_MIN_CAPABILITY = (7, 5)  # The oldest that CUDA 13 compiles for
_MIN_DRIVER_VERSION = 13_000
_DEFAULT_STREAM = 0


def _checked(outcome: tuple[Any, ...]) -> Any:
    """The first result of a call of the driver, which returns its status and then any results."""
    status, *results = outcome
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU has run out of memory")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"the GPU's driver reports {status.name}")
    return results[0] if results else None


@dataclass(frozen=True, eq=False)
class _GpuArray:
    """A contiguous array on the GPU."""

    shape: tuple[int, ...]
    dtype: np.dtype
    address: int
    base: "_GpuArray | None" = None
    """The owner of a view's memory."""

    def view(self, dtype: DTypeLike) -> "_GpuArray":
        """As in NumPy."""
        row_length = self.shape[-1] * self.dtype.itemsize // np.dtype(dtype).itemsize
        return _GpuArray((*self.shape[:-1], row_length), np.dtype(dtype), self.address, base=self)

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Array(numba.from_dtype(self.dtype), len(self.shape), "C")


def _parameters(value: Any) -> list[Any]:
    """An argument as the kernel's entry takes it: Numba passes each field of a tuple or an array on its own."""
    parameters: list[Any] = []
    for leaf in leaves(value):
        if isinstance(leaf, _GpuArray):
            item_size = leaf.dtype.itemsize
            strides = [item_size * prod(leaf.shape[axis + 1 :]) for axis in range(len(leaf.shape))]
            owners = (0, 0)  # Its reference count and its Python object
            fields = (*owners, prod(leaf.shape), item_size, leaf.address, *leaf.shape, *strides)
            parameters += map(ctypes.c_int64, fields)
        else:
            parameters.append(np.ctypeslib.as_ctypes_type(np.asarray(leaf).dtype)(leaf))
    return parameters


class Gpu(Device):
    def __init__(self) -> None:
        super().__init__()
        try:
            _checked(driver.cuInit(0))
            number = _checked(driver.cuDeviceGet(0))
        except (RuntimeError, DeviceError) as error:  # The first, if there is no driver's library to load
            reason = str(error).splitlines()[0]
            raise DeviceError(f'device="cuda" needs an NVIDIA GPU and its driver, and found none: {reason}') from None
        attributes = driver.CUdevice_attribute
        self._capability = (
            _checked(driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, number)),
            _checked(driver.cuDeviceGetAttribute(attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, number)),
        )
        if self._capability < _MIN_CAPABILITY or _checked(driver.cuDriverGetVersion()) < _MIN_DRIVER_VERSION:
            raise DeviceError('device="cuda" needs a GPU of compute capability 7.5 or more, and a driver for CUDA 13')
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(number))
        self._functions: dict[tuple[Any, ...], Any] = {}

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make this the calling thread's GPU. Another library may have chosen another, and gets it back."""
        _checked(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._current():
            return _checked(function(*arguments))

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> _GpuArray:
        n_bytes = max(prod(shape) * dtype.itemsize, 1)  # The driver refuses 0.
        array = _GpuArray(shape, dtype, int(self._call(driver.cuMemAlloc, n_bytes)))
        weakref.finalize(array, self._call, driver.cuMemFree, array.address).atexit = False
        return array

    def free_bytes(self) -> float:
        return self._call(driver.cuMemGetInfo)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> _GpuArray:
        array = self._allocate(shape, np.dtype(dtype))
        if prod(shape):
            self._call(driver.cuMemsetD8, array.address, 0, prod(shape) * array.dtype.itemsize)
        return array

    def upload_array(self, array: Array) -> _GpuArray:
        source = np.ascontiguousarray(array)
        copy = self._allocate(array.shape, array.dtype)
        if array.size:
            self._call(driver.cuMemcpyHtoD, copy.address, source.ctypes.data, source.nbytes)
        return copy

    def download(self, array: _GpuArray) -> Array:
        copy = np.empty(array.shape, array.dtype)
        if copy.size:
            self._call(driver.cuMemcpyDtoH, copy.ctypes.data, array.address, copy.nbytes)
        return copy

    def wait(self) -> None:
        self._call(driver.cuCtxSynchronize)

    def _function(self, kernel: Any, arguments: tuple[Any, ...]) -> Any:
        """The kernel for these arguments, loaded on the GPU."""
        argument_types = tuple(map(numba.typeof, arguments))
        if (kernel, argument_types) not in self._functions:
            with counted_as_compilation(), self._current():
                from fieldwalk.compute.cuda.compiler import compile_kernel  # Slow, so not before a GPU is found

                binary = compile_kernel(kernel, argument_types, self._capability)
                module = _checked(driver.cuModuleLoadData(binary.cubin))
                function = _checked(driver.cuModuleGetFunction(module, binary.entry.encode()))
            self._functions[kernel, argument_types] = function
        return self._functions[kernel, argument_types]

    def bind(self, kernel: Callable[..., None], *arguments: Any) -> Launch:
        bound_parameters = _parameters(arguments)
        functions = {}

        def launch(threads: int, *scalars: Any) -> None:
            scalar_types = tuple(map(type, scalars))
            if scalar_types not in functions:
                functions[scalar_types] = self._function(kernel, (*arguments, *scalars))
            parameters = bound_parameters + _parameters(scalars)
            addresses = np.fromiter(map(ctypes.addressof, parameters), np.uint64)
            grid = (max(-(-threads // THREADS_PER_BLOCK), 1), 1, 1)
            block = (THREADS_PER_BLOCK, 1, 1)
            shared_bytes = no_extra = 0
            configuration = (*grid, *block, shared_bytes, _DEFAULT_STREAM)
            self._call(driver.cuLaunchKernel, functions[scalar_types], *configuration, addresses.ctypes.data, no_extra)

        return launch
