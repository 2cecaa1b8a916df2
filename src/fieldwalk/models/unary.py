"""How a model checks and stores its unary costs.

Kernels read float32. If that holds the user's costs exactly, it is the only copy. Otherwise a float64 copy is kept
for exact energies, and the float32 copy has each site's minimum taken out, so that a large constant at a site does not
use up the precision that the differences between its labels need.
"""

from collections.abc import Callable
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.memory import aligned_zeros
from fieldwalk.compute.workers import current_pool, pieces
from fieldwalk.models.checks import first_index

_MAX_FINITE_COST = 1e30  # A larger finite cost is lowered to this, so that it stays finite in float32.
_MAX_EXACT_INTEGER = 2**24  # Float32 holds every integer up to this.
_COSTS_PER_TASK = 2**19


class StoredUnary(NamedTuple):
    """`unary` and `exact` are as in `Field`."""

    unary: Array
    exact: Array
    sum_of_minima: float
    """Over the live sites, of the user's costs."""


def fits_float32(values: Array) -> bool:
    """Whether float32 is sure to hold `values` exactly."""
    if values.dtype.kind == "f":
        return values.dtype.itemsize <= 4
    if values.dtype.itemsize <= 2 or not values.size:
        return True
    return values.min() >= -_MAX_EXACT_INTEGER and values.max() <= _MAX_EXACT_INTEGER


@kernel
def _check_and_shift(costs: Array, site_mask: Array, shifted: Array) -> tuple[int, float]:
    """Check the costs in one pass. Return the first invalid live site, or −1, and the sum of the sites' minima.

    A site is invalid if it has a NaN, or its minimum is not finite. The costs of dead sites are set to zero.
    If `shifted` has rows, it receives the costs less each site's minimum.
    """
    sum_of_minima = 0.0
    for site in range(len(costs)):
        row = costs[site]
        if site_mask[site] < 0:
            for label in range(len(row)):
                row[label] = 0
            continue
        min_cost = row[0]
        has_no_nan = True
        for label in range(len(row)):
            min_cost = row[label] if row[label] < min_cost else min_cost
            has_no_nan &= row[label] == row[label]
        if not (has_no_nan and abs(min_cost) < inf):
            return site, sum_of_minima
        sum_of_minima += min_cost
        if len(shifted):
            for label in range(len(row)):
                excess = row[label] - min_cost
                shifted[site, label] = _MAX_FINITE_COST if _MAX_FINITE_COST < excess < inf else excess
    return -1, sum_of_minima


def store_unary(costs: Array, site_mask: Array, crop: Callable[[Array], Array]) -> StoredUnary:
    """Check `costs`, which have labels last, and copy them into the kernels' layout. `crop` is the model's."""
    n_labels = costs.shape[-1]
    unary = aligned_zeros((len(site_mask), n_labels))
    pool = current_pool()
    rows = pieces(len(costs), _COSTS_PER_TASK * len(costs) // max(costs.size, 1) + 1)
    if all(pool.map(lambda part: fits_float32(costs[part]), rows)):
        exact = np.zeros((0, n_labels))
        own_copy = unary
        shifted = np.zeros((0, n_labels), np.float32)
    else:
        exact = np.zeros((len(site_mask), n_labels))
        own_copy = exact
        shifted = unary
    destination = crop(own_copy)
    pool.map(lambda part: np.copyto(destination[part], costs[part], casting="unsafe"), rows)

    def check(sites: slice) -> float:
        invalid, sum_of_minima = _check_and_shift(own_copy[sites], site_mask[sites], shifted[sites])
        return nan if invalid >= 0 else sum_of_minima

    sum_of_minima = sum(pool.map(check, pieces(len(site_mask), _COSTS_PER_TASK // n_labels + 1)), 0.0)
    if isnan(sum_of_minima):  # Look again, in order, so that the first invalid site is the one named.
        invalid_site, _ = _check_and_shift(own_copy, site_mask, shifted)
        site_numbers = crop(np.arange(len(site_mask)))
        raise ValueError(_describe_invalid(own_copy[invalid_site], first_index(site_numbers == invalid_site)))
    return StoredUnary(unary, exact, sum_of_minima)


def _describe_invalid(costs: Array, index: tuple[int, ...]) -> str:
    """What is wrong with the `costs` of the site at `index`."""
    site = index[0] if len(index) == 1 else index
    if (costs == inf).all():
        return f"site {site} has no allowed label: all of its unary costs are inf"
    label = int(np.argmin(costs > -inf))
    value = "NaN" if np.isnan(costs[label]) else "-inf"
    return f"unary is {value} at site {site}, label {label}; use inf to forbid a label, or mask the site out"
