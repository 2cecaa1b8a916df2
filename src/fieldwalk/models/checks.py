"""Checks of users' input that several models and tasks share."""

from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.machine import installed_memory

MAX_LABELS = 2**15 - 1  # Kernels hold labels in int16.
MAX_SITES = 2**31 - 2**8  # Kernels hold site numbers in int32. This leaves a little headroom.

_FLOAT32_BYTES = 4
_EXTRA_BYTES_PER_SITE = 12  # An allowance for what a model holds besides its unary costs.
_ALWAYS_AVAILABLE_BYTES = 1e8  # A job that needs no more than this is not worth asking the system about.


def from_tensor(values: Any) -> Any:
    """A PyTorch tensor as an array, even if it tracks gradients or is on a device. Anything else is left as it is."""
    is_tensor = hasattr(values, "detach") and hasattr(values, "is_floating_point")
    if not is_tensor:
        return values
    tensor = values.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < _FLOAT32_BYTES:
        tensor = tensor.float()  # NumPy has no bfloat16.
    return tensor.numpy()


def real_array(values: ArrayLike, name: str) -> Array:
    """`values` as an array of booleans, integers or floats, not copied if it is one already.

    Masked entries become NaN. `name` is what the error message calls the argument.
    """
    values = from_tensor(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def first_index(mask: Array) -> tuple[int, ...]:
    """The index of the first True in `mask`, for naming it in an error message."""
    return tuple(np.argwhere(mask)[0].tolist())


def check_size(sites: int, labels: int) -> None:
    """Refuse a model that is past the limits, before any of it is copied."""
    if labels > MAX_LABELS or sites > MAX_SITES:
        raise ValueError(
            f"a model may have at most {MAX_LABELS:,} labels and {MAX_SITES:,} sites, not {labels:,} and {sites:,}"
        )
    bytes_per_site = _FLOAT32_BYTES * labels + _EXTRA_BYTES_PER_SITE
    check_memory(sites * bytes_per_site, f"a model with {sites:,} sites and {labels:,} labels")


def check_memory(needed: float, job: str) -> None:
    """Refuse a job that needs more bytes than the machine has, or than this process's container or batch job allows."""
    if needed <= _ALWAYS_AVAILABLE_BYTES:
        return
    installed = installed_memory()
    if needed > installed:
        raise MemoryError(f"{job} needs {needed / 1e9:,.1f} GB of memory; only {installed / 1e9:,.1f} GB can be used")


def whole_number(value: object, name: str, least: int) -> int:
    """`value` as an int of at least `least`."""
    if isinstance(value, int | float | np.integer | np.floating) and least <= value < inf and value % 1 == 0:
        return int(value)
    raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
