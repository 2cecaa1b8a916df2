"""A classifier's output, in any of its three forms, as unary costs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.memory import Array
from fieldwalk.models.checks import check_size, real_array

_MOST_COST = float(np.log(1000))  # Classifiers are overconfident, so no class is less than a thousandth as likely.
_HARD_COST = float(np.log(20))  # Of overruling a hard label
_MOST_CLASSES = 1024


class Scores(NamedTuple):
    unary: Array
    """Float32, with a minimum of 0 at each site."""
    live: Array
    codes: Array | None
    """The caller's code for each label, if the input was a label map."""


def _live(mask: ArrayLike | None, missing: Array) -> Array:
    if not 1 <= missing.ndim <= 3 or not missing.size:
        raise ValueError(f"smooth takes 1 to 3 spatial axes, none empty, not shape {missing.shape}")
    if mask is not None and np.shape(mask) != missing.shape:
        raise ValueError(f"mask must have shape {missing.shape}, not {np.shape(mask)}")
    return ~missing if mask is None else ~missing & (real_array(mask, "mask") != 0)


def _first(where: Array) -> tuple[int, ...]:
    return tuple(np.argwhere(where)[0].tolist())


def class_codes(values: Array) -> Array:
    """The distinct codes among a label map's values."""
    codes = np.unique(values) if values.size else np.zeros(1, values.dtype)
    if len(codes) > _MOST_CLASSES or (codes % 1 if codes.dtype.kind == "f" else np.zeros(1)).any():
        raise ValueError(
            f"labels must be whole class codes, at most {_MOST_CLASSES} different ones; are they probabilities?"
        )
    return codes


def from_labels(labels: Any, mask: ArrayLike | None, codes: Array | None) -> Scores:
    values = real_array(np.ma.getdata(labels), "labels")
    live = _live(mask, np.ma.getmaskarray(labels) | (values != values))
    codes = class_codes(values[live]) if codes is None else codes
    check_size(values.size, len(codes))
    return Scores((values[..., None] != codes) * np.float32(_HARD_COST), live, codes)


def _summing_axis(values: Array, expected: int) -> int:
    """The axis along which a sample of `values` sums to 1, if there is one and it is not `expected`."""
    for axis in (expected, 0, -1):
        moved = np.moveaxis(values, axis, -1)
        sums = moved[tuple(slice(None, None, size // 8 + 1) for size in moved.shape[:-1])].sum(axis=-1, dtype=float)
        if moved.shape[-1] > 1 and (sums > 0).any() and np.allclose(sums[sums > 0], 1, atol=0.01):
            return axis
    return expected


def from_scores(given: ArrayLike, logits: bool, mask: ArrayLike | None, label_axis: int) -> Scores:
    """A site has no data if all of its scores are NaN, or all of its probabilities are 0."""
    name = "logits" if logits else "probabilities"
    values = real_array(given, name)
    if values.ndim < 3 or not 2 <= values.shape[label_axis] <= _MOST_CLASSES:
        raise ValueError(
            f"{name} must have 2 or 3 spatial axes, and 2 to {_MOST_CLASSES} classes on label_axis, not shape "
            f"{values.shape}; for one class's probability p, stack 1 - p and p"
        )
    if not logits and (axis := _summing_axis(values, label_axis)) != label_axis:
        raise ValueError(f"probabilities of shape {values.shape} sum to 1 along axis {axis}; pass label_axis={axis}")
    values = np.moveaxis(values, label_axis, -1)
    check_size(values[..., 0].size, values.shape[-1])
    layers = np.moveaxis(values, -1, 0).astype(np.result_type(values, np.float32), order="C")  # Quick to reduce.
    top, bottom = np.fmax.reduce(layers), layers.min(axis=0)
    live = _live(mask, np.isnan(top) | ((top == -np.inf) if logits else (top == 0) & (bottom == 0)))
    if (wrong := live & (np.isnan(bottom) | (top == np.inf))).any():
        raise ValueError(f"{name} are NaN or inf for some classes at pixel {_first(wrong)}; mask it out")
    if not logits and (wrong := live & (bottom < 0)).any():
        raise ValueError(
            f"probabilities are negative at pixel {_first(wrong)}; pass logits as logits, and mask no-data"
        )
    with np.errstate(all="ignore"):
        costs = top - layers if logits else -np.log(layers / top)
    return Scores(np.moveaxis(np.fmin(costs, _MOST_COST) * live, 0, -1).astype(np.float32, order="C"), live, None)
