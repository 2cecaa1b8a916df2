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


def tally(unary: Array, live: Array, weights: list[Array] | None, lengths: list[float]) -> Array:
    """Sums that add over the tiles of a raster. `unary` has a minimum of 0, and `lengths` is each axis's spacing.

    Each row is a total and a count: of the margins, of the guide's weights at borders, of the labels that differ at
    each lag, and of the pixels of each class.
    """
    raw, count = unary.argmin(axis=-1).astype(np.int16), np.count_nonzero(live)
    some = unary.reshape(-1, unary.shape[-1])[np.flatnonzero(live)[:: count // 100_000 | 1]]
    sums = np.zeros((2 + len(_LAGS) + unary.shape[-1], 2))
    sums[0] = count * np.partition(some, 1, axis=-1)[:, 1].mean() if count and unary.shape[-1] > 1 else 0, count
    for along, (first, second) in zip(weights or (), map(edge_ends, axis_offsets(live.ndim))):
        border = (raw[first] != raw[second]) & live[first] & live[second]
        sums[1] += along.sum(where=border, dtype=float), np.count_nonzero(border)
    for row, lag in enumerate(_LAGS, 2):
        for axis in range(live.ndim):
            labels, used = np.moveaxis(raw, axis, 0), np.moveaxis(live, axis, 0)
            step = min(max(round(lag / lengths[axis]), 1), (len(labels) + 1) // 2)
            both = used[step:] & used[:-step]
            sums[row] += np.count_nonzero(both & (labels[step:] != labels[:-step])), np.count_nonzero(both)
    sums[-unary.shape[-1] :].T[:] = np.bincount(raw[live], minlength=unary.shape[-1]), np.full(unary.shape[-1], count)
    return sums


def measurements(sums: Array, shape: tuple[int, ...], lengths: list[float]) -> Array:
    """The logarithms that `POWERS` multiplies, from a raster's `tally`."""
    (margin, border_weight), differing, shares = np.split(sums[:, 0] / sums[:, 1].clip(1), [2, 2 + len(_LAGS)])
    chance = max(1 - np.square(shares).sum(), 1e-6)
    rates = (differing / chance).clip(1e-3)
    speckle = max(2 - rates[1] / rates[0], 0) + 0.03  # Clean borders give a rate in proportion to the lag.
    ties = max(sum(1 / length for length, size in zip(lengths, shape) if size > 1) / 2, 0.5)
    border_weight = border_weight if sums[1, 1] else 1.0
    guided = np.e if border_weight < 0.99 else 1
    return np.log([np.e, max(margin, 1e-9), border_weight, ties, max(chance, 0.1), speckle, *rates, guided])


def estimate_weight(sums: Array, shape: tuple[int, ...], lengths: list[float]) -> float:
    """The Potts weight that is expected to give the most accurate labels."""
    if len(sums) < 4 + len(_LAGS) or not sums[0, 1]:
        return 0.0
    logs = measurements(sums, shape, lengths)
    unit = np.exp(logs[1] - logs[2])
    return float(np.clip(np.exp(logs @ POWERS), _LEAST * unit, _MOST * unit))
