"""Unary costs as the convex solvers read them: for each site, a row of costs over an interval of labels."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.model import Model

# How convex some costs are, from the most to the least
CONVEX, NEARLY_CONVEX, NOT_CONVEX = range(3)

NO_PREFERENCE = -1
"""In place of the cheapest label of a site at which all cost the same."""

_NO_COSTS = np.iinfo(np.int64).min  # In place of the origin of a site that lists no labels
_ROUNDINGS = 4  # A nearly convex cost is this many roundings from a convex one.
_COSTS_PER_TASK = 2**18


class UnaryRows(NamedTuple):
    """A label's cost is at the index `origins[site] + label` of whichever of `costs32` and `costs64` is not empty."""

    costs32: Array
    costs64: Array
    origins: Array
    lowest: Array
    highest: Array
    """Each site's first and last allowed labels. Those between may be forbidden, if the costs are not convex."""
    cheapest: Array


@inline
def row_cost(rows: UnaryRows, site: int, label: int) -> float:
    """The cost of a label within a site's interval."""
    if rows.origins[site] == _NO_COSTS:
        return 0.0
    place = np.uint64(rows.origins[site] + label)
    return rows.costs64[place] if len(rows.costs64) else np.float64(rows.costs32[place])


@inline
def _survey_row(rows: UnaryRows, site: int, costs: Array, tolerance: float) -> int:
    """`costs` are those of the site's interval, with no `inf` at its ends. Set `cheapest`, and say how convex it is."""
    # In f(level − value) the levels are rounded too, by a share of their own size, however small the cost is. Allow for
    # their range, or for an offset that takes half of their digits.
    steps_from_zero = max(len(costs), 1 / sqrt(tolerance))
    n_falls = 0
    n_dents = 0
    n_deep_dents = 0
    for place in range(len(costs) - 2):
        left = np.float64(costs[place])
        middle = np.float64(costs[place + 1])
        right = np.float64(costs[place + 2])
        curvature = (right - middle) - (middle - left)
        n_falls += int(middle < left)
        n_dents += int(curvature < 0)
        magnitude = abs(left) + abs(right) + steps_from_zero * abs(right - left)
        n_deep_dents += int((curvature < -tolerance * magnitude) | (middle == inf))
    last = len(costs) - 1
    # A convex row falls to its minimum, and never again.
    best = np.argmin(costs) if n_deep_dents else n_falls + (last > 0 and costs[last] < costs[last - 1])
    is_flat = best == 0 and costs[0] == costs[last] and not n_dents
    rows.cheapest[site] = rows.lowest[site] + best
    if n_deep_dents:
        return NOT_CONVEX
    if is_flat:
        rows.cheapest[site] = NO_PREFERENCE
    return NEARLY_CONVEX if n_dents else CONVEX


@kernel
def _survey(rows: UnaryRows, costs: Array, site_mask: Array, tolerance: float, start: int, stop: int) -> int:
    """Narrow the intervals of a range of sites to their allowed labels, and say how convex their `costs` are."""
    convexity = CONVEX
    for site in range(start, stop):
        origin = rows.origins[site]
        if site_mask[site] < 0 or origin == _NO_COSTS:
            continue
        while costs[origin + rows.lowest[site]] == inf:
            rows.lowest[site] += 1
        while costs[origin + rows.highest[site]] == inf:
            rows.highest[site] -= 1
        row = costs[origin + rows.lowest[site] : origin + rows.highest[site] + 1]
        convexity = max(convexity, _survey_row(rows, site, row, tolerance))
        if rows.cheapest[site] == NO_PREFERENCE and len(row) == 1:
            rows.cheapest[site] = rows.lowest[site]
    return convexity


def lists_have_holes(model: Model) -> bool:
    """Whether the model's unary costs are sparse, and some site's labels are not consecutive."""
    listed = model.listed_unary
    if not listed:
        return False
    spans = listed.keys[listed.starts[1:] - 1] - listed.keys[listed.starts[:-1]] + 1
    return bool(spans.sum() > len(listed.keys))


def unary_rows(model: Model, pool: WorkerPool, only_convex: bool) -> tuple[UnaryRows, int]:
    """A model's rows, and how convex they are. With `only_convex`, rows that are not convex are left unfinished."""
    n_sites = len(model.site_mask)
    lowest = np.zeros(n_sites, np.int16)
    highest = np.full(n_sites, model.n_labels - 1, np.int16)
    if (listed := model.listed_unary) and not lists_have_holes(model):
        costs = listed.costs
        rounding = np.finfo(np.float32 if listed.fits_float32 else float).eps
        labels = listed.labels
        lowest[listed.sites] = labels[listed.starts[:-1]]
        highest[listed.sites] = labels[listed.starts[1:] - 1]
        origins = np.full(n_sites, _NO_COSTS)
        origins[listed.sites] = listed.starts[:-1] - lowest[listed.sites]
    else:
        costs = (model.field.exact if len(model.field.exact) else model.field.unary).ravel()
        rounding = np.finfo(costs.dtype).eps
        origins = np.arange(0, len(costs), model.n_labels)
    costs32, costs64 = (costs if costs.dtype == dtype else np.zeros(0, dtype) for dtype in (np.float32, np.float64))
    rows = UnaryRows(costs32, costs64, origins, lowest, highest, cheapest=np.full(n_sites, NO_PREFERENCE, np.int16))

    found = {CONVEX}

    def survey(sites: slice) -> None:
        if not (only_convex and NOT_CONVEX in found):
            found.add(_survey(rows, costs, model.site_mask, _ROUNDINGS * float(rounding), sites.start, sites.stop))

    pool.map(survey, pieces(n_sites, _COSTS_PER_TASK * n_sites // max(len(costs), n_sites) + 1))
    return rows, max(found)
