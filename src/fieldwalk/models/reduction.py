"""The choice of the fastest kernel cost for a model's pairwise costs.

A model may have several pairwise costs, such as one for each offset of a grid, but its field has one kernel cost. If
all are multiples of one Potts, linear or quadratic cost, up to constants, and no edge's multiple is negative, that is
the kernel cost, whether they were named or given as tables. Otherwise they all become tables.
"""

from collections.abc import Sequence
from math import isfinite
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.models.convex import Convex
from fieldwalk.models.costs import Cost, LinearCost, PottsCost, QuadraticCost, ShiftedCost
from fieldwalk.models.costs.table import table_cost
from fieldwalk.models.pairwise import Linear, NamedCost, Potts, Quadratic, table_from_profile

_FLOAT32_TOLERANCE = 2.0**-22  # A table that was computed in float32 is a few units off in the last place.


class Signs(NamedTuple):
    """Whether any of the edges that use a cost has a negative weight, and whether any has a positive one."""

    negative: bool
    positive: bool


class Reduced(NamedTuple):
    """Several pairwise costs as one kernel cost V: cost i is `floors[i] + scales[i] · V`, with table `tables[i]`."""

    cost: Cost
    scales: Array
    floors: Array
    tables: Array
    ranges: Array
    """The largest finite value of V for each."""
    forbids: Array
    """Whether each forbids some pair."""


class _DistanceForm(NamedTuple):
    """The cost `floor + scale · profile[|a − b|]`, where `profile[d]` is min(d^power, cap)."""

    floor: float
    scale: float
    power: int
    profile: Array


def reduce_pairwise(costs: Sequence[NamedCost | Array], signs: Sequence[Signs], n_labels: int) -> Reduced:
    """Choose the fastest kernel cost for `costs`, given the signs of the weights that each is used with."""
    forms = []
    for cost, signs_of_cost in zip(costs, signs):
        form = _distance_form(cost, n_labels)
        if form is not None and not _has_negative_weight(form, signs_of_cost):
            forms.append(form)
    if len(forms) == len(costs) and all(np.array_equal(form.profile, forms[0].profile) for form in forms):
        return _reduce_distances(forms, n_labels)
    tables = np.stack([cost.table(n_labels) if isinstance(cost, NamedCost) else cost for cost in costs])
    return reduce_tables(tables, negative=np.array([signs_of_cost.negative for signs_of_cost in signs]))


def reduce_tables(tables: Array, negative: Array) -> Reduced:
    """One kernel cost for a stack of tables, where `negative` marks those that are used with a negative weight."""
    finite = np.isfinite(tables)
    forbids = np.asarray(~finite.all(axis=(1, 2)))
    if (negative & forbids).any():
        raise ValueError("a negative weight on a pairwise cost of inf would make the energy -inf")
    floors = np.where(finite.any(axis=(1, 2)), tables.min(axis=(1, 2)), 0.0)
    cost = table_cost(tables - floors[:, None, None], negative_weights=bool(negative.any()))
    return Reduced(
        cost=cost,
        scales=np.ones(len(tables)),
        floors=floors,
        tables=np.arange(len(tables), dtype=np.int32),
        ranges=cost.ranges,
        forbids=forbids,
    )


def reduce_shifts(cost: Convex, shifts: Array, n_labels: int) -> Reduced:
    """One kernel cost with a table for each of `shifts`."""
    if not len(shifts):
        shifts = np.zeros(1)  # Idle lanes read the first table.
    max_difference = n_labels - 1
    nearest = np.clip(np.rint(shifts), -max_difference, max_difference)
    remainders = shifts - nearest
    floors = abs(remainders) ** cost.power
    ranges = (max_difference + abs(shifts)) ** cost.power - floors
    if cost.power == 1:
        # Past the labels' range, any remainder of the same sign gives the same |k − r| − |r|.
        np.clip(remainders, -1, 1, out=remainders)
    return Reduced(
        cost=ShiftedCost(
            n_labels, bool(cost.power == 2), nearest.astype(np.int16), remainders, remainders.astype("f4")
        ),
        scales=np.broadcast_to(float(cost.weight), len(shifts)),
        floors=cost.weight * floors,
        tables=np.arange(len(shifts), dtype=np.int32),
        ranges=ranges,
        forbids=np.zeros(len(shifts), bool),
    )


def _distance_form(pairwise: NamedCost | Array, n_labels: int) -> _DistanceForm | None:
    """A cost as a multiple of a truncated linear or quadratic one, if it is that. Potts is linear with a cap of 1."""
    if isinstance(pairwise, NamedCost):
        floor = 0.0
        scale = float(pairwise.weight)
        profile = pairwise.profile(n_labels)
    elif np.isfinite(pairwise).all() and np.array_equal(pairwise, table_from_profile(pairwise[0])):
        floor = pairwise[0, 0]
        scale = 1.0
        profile = pairwise[0] - floor
    else:
        return None

    if not profile.any():  # A constant is a Potts cost with no weight.
        return _DistanceForm(floor=floor, scale=0.0, power=1, profile=Potts(1).profile(n_labels))
    first_step = profile[1]
    if first_step == 0 or not isfinite(scale):
        return None
    scale = scale * first_step
    profile = profile / first_step
    cap = profile[-1]
    if cap >= 1:
        for kind in (Linear, Quadratic):
            ideal_profile = kind(weight=1, cap=cap).profile(n_labels)
            if np.allclose(profile, ideal_profile, rtol=_FLOAT32_TOLERANCE, atol=0):
                return _DistanceForm(floor, scale, kind.power, profile)
    return None


def _has_negative_weight(form: _DistanceForm, signs: Signs) -> bool:
    """Whether the form's scale times some edge's weight is negative, which only the kernel for tables allows."""
    return (signs.negative and form.scale > 0) or (signs.positive and form.scale < 0)


def _reduce_distances(forms: Sequence[_DistanceForm], n_labels: int) -> Reduced:
    """One kernel cost for forms that all have the same profile."""
    profile = forms[0].profile
    cap = float(profile[-1])
    radius = int(np.count_nonzero(profile < cap)) - 1
    cost: Cost
    if radius <= 0:
        cost = PottsCost(n_labels)
    elif forms[0].power == Linear.power:
        cost = LinearCost(size=n_labels, radius=radius, cap=cap, profile=profile)
    else:
        cost = QuadraticCost(size=n_labels, radius=radius, cap=cap, profile=profile)
    return Reduced(
        cost=cost,
        scales=np.array([form.scale for form in forms], float),
        floors=np.array([form.floor for form in forms], float),
        tables=np.zeros(len(forms), np.int32),
        ranges=np.full(len(forms), cap),
        forbids=np.zeros(len(forms), bool),
    )
