"""How much to smooth a classifier's output, judged from the output alone.

A wrong patch goes when its border costs more than its pixels' margins, and a true region stays while it does not.
So the best weight follows the size of the margins, and lies between the scales of the errors and of the regions.
Those show in how often two pixels' raw labels differ as they move apart: errors raise that rate at short lags,
and real borders go on raising it at long ones. The weight is a product of powers of these measurements.
"""

import numpy as np

from fieldwalk.compute.memory import Array
from fieldwalk.models.contrast import edge_ends
from fieldwalk.models.neighbours import axis_offsets

_LAGS = (1, 2, 4, 8, 16)
POWERS = np.array([1.48, 0.13, 0.55, -2.4, 1.46, 0.18, -0.74, 1.2, 0.37, -1.02, -1.93, 1.54])
"""From `training/fit_smooth.py`."""
_LEAST, _MOST = 0.1, 64.0  # In units of the mean margin, and of the edges' mean weight at borders


def measurements(unary: Array, live: Array, weights: list[Array] | None, lengths: list[float]) -> Array:
    """The logarithms that `POWERS` multiplies. `unary` has a minimum of 0, and `lengths` is each axis's spacing."""
    raw, stride = unary.argmin(axis=-1).astype(np.int16), np.count_nonzero(live) // 100_000 | 1
    some = unary.reshape(-1, unary.shape[-1])[np.flatnonzero(live)[::stride]]
    margin = np.partition(some, 1, axis=-1)[:, 1].mean()
    chance = max(1 - np.square(np.bincount(raw[live]) / np.count_nonzero(live)).sum(), 1e-6)
    axes = [axis for axis, size in enumerate(live.shape) if size > 1]
    rates = []
    for lag in _LAGS:
        differ = pairs = np.intp(0)
        for axis in axes:
            labels, used = np.moveaxis(raw, axis, 0), np.moveaxis(live, axis, 0)
            step = min(max(round(lag / lengths[axis]), 1), (len(labels) + 1) // 2)
            both = used[step:] & used[:-step]
            differ, pairs = (
                differ + np.count_nonzero(both & (labels[step:] != labels[:-step])),
                pairs + np.count_nonzero(both),
            )
        rates.append(max(int(differ) / max(int(pairs), 1) / chance, 1e-3))
    speckle, crossed, cut = (
        max(2 - rates[1] / rates[0], 0) + 0.03,
        0.0,
        np.intp(0),
    )  # Clean borders give a rate ∝ the lag.
    for along, (first, second) in zip(weights or (), map(edge_ends, axis_offsets(live.ndim))):
        border = (raw[first] != raw[second]) & live[first] & live[second]
        crossed, cut = crossed + along.sum(where=border, dtype=float), cut + np.count_nonzero(border)
    ties = max(sum(1 / lengths[axis] for axis in axes) / 2, 0.5)
    border_weight = crossed / cut if cut else 1.0
    guided = np.e if border_weight < 0.99 else 1
    return np.log([np.e, max(margin, 1e-9), border_weight, ties, max(chance, 0.1), speckle, *rates, guided])


def estimate_weight(unary: Array, live: Array, weights: list[Array] | None, lengths: list[float]) -> float:
    """The Potts weight that is expected to give the most accurate labels."""
    if unary.shape[-1] < 2 or not live.any():
        return 0.0
    logs = measurements(unary, live, weights, lengths)
    unit = np.exp(logs[1] - logs[2])
    return float(np.clip(np.exp(logs @ POWERS), _LEAST * unit, _MOST * unit))
