"""The allowance for rounding that the solvers and their bounds share."""

from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array

EPSILON = 2.0**-52
"""Twice the relative error of one operation in float64."""
SUM_ROUNDING = 1e-14
"""The error allowed for in a float64 sum, relative to the total magnitude of its terms: about 45 epsilons."""


def lower_sum(*arrays: Array) -> float:
    """The sum of all their entries, rounded down. It is `inf` if any of them is."""
    terms = np.concatenate(arrays)
    total = float(terms.sum())  # NumPy adds in pairs, so the error grows only with the logarithm of the length.
    return total - SUM_ROUNDING * float(abs(terms).sum()) if total < inf else inf
