"""Recognising a table for each edge as a `Convex` cost, which saves copying the tables and keeping them."""

from math import inf, sqrt
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import pieces
from fieldwalk.models.checks import from_tensor

_ROUNDING_TOLERANCE = 2e-15  # A few units in the last place of a float64
_ENTRIES_PER_PIECE = 2**16


@kernel
def _fit_tables(tables: Array, power: int, multiples: Array, shifts: Array, profile: Array) -> bool:
    """Write each table as multiple · |a − b − shift|^power. Stop, and return False, at one that is not that."""
    size = tables.shape[1]
    last = size - 1
    for number in range(len(tables)):
        # The corners are k · (last + shift) and k · (last − shift), raised to the power, if the shift is in range.
        low = tables[number, 0, last] if power == 1 else sqrt(tables[number, 0, last])
        high = tables[number, last, 0] if power == 1 else sqrt(tables[number, last, 0])
        if not (0 <= low < inf and 0 <= high < inf):
            return False
        k = (low + high) / (2 * last)
        shift = (low - high) / (2 * k) if k else 0.0
        if abs(shift - np.rint(shift)) <= _ROUNDING_TOLERANCE * last:
            shift = np.rint(shift)
        multiples[number] = k if power == 1 else k * k
        shifts[number] = shift

        for place in range(len(profile)):  # By falling a − b, so that each row of the table is a slice of it
            distance = abs(last - place - shift)
            profile[place] = multiples[number] * (distance if power == 1 else distance * distance)
        # A fractional shift has a rounding of its own, which even the smallest entries feel.
        shift_error = 0.0 if shift == np.rint(shift) else max(profile[0], profile[-1])
        matches = True
        for a in range(size):
            row = tables[number, a]
            expected = profile[last - a :]
            for b in range(size):
                matches &= abs(row[b] - expected[b]) <= _ROUNDING_TOLERANCE * (expected[b] + shift_error)
        if not matches:
            return False
    return True


def shifted_form(pairwise: Any, n_edges: int, n_labels: int) -> tuple[Array, Array, int] | None:
    """The multiples, shifts and power of an (E, L, L) array of shifted linear or quadratic costs.

    None for anything else, and if no table has a shift, as the named costs are then quicker. With two labels, tables
    are as quick.
    """
    tables = from_tensor(pairwise)
    is_stack = type(tables) is np.ndarray and tables.shape == (n_edges, n_labels, n_labels)
    if not is_stack or tables.dtype.kind not in "iuf" or n_labels <= 2:
        return None
    multiples, shifts = np.empty((2, n_edges))
    profile = np.empty(2 * n_labels - 1)
    for power in (1, 2):
        if all(
            _fit_tables(np.require(tables[part], float, ["C", "W"]), power, multiples[part], shifts[part], profile)
            for part in pieces(n_edges, _ENTRIES_PER_PIECE // n_labels**2 + 1)
        ):
            return (multiples, shifts, power) if shifts.any() else None
    return None
