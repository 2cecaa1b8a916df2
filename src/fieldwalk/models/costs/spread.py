"""Pairwise costs for kernels that spread a site's labels over lanes, where `operations` gives each lane a site.

Only the costs that a lattice can have are here. Labels are held as floats, and terms are those of `add_row`.
"""

from fieldwalk.compute.aliases import Lanes
from fieldwalk.compute.jit import generic
from fieldwalk.compute.lanes import ints, minimum, where
from fieldwalk.compute.memory import gather
from fieldwalk.models.costs.distance import LinearCost, QuadraticCost, uncapped_cost
from fieldwalk.models.costs.operations import Cost, Link
from fieldwalk.models.costs.potts import PottsCost
from fieldwalk.models.costs.table import TableCost, locate_rows


@generic
def pair_terms(cost: Cost, link: Link, a: Lanes, b: Lanes) -> Lanes:
    """weight · V(a, b) in each lane."""
    raise NotImplementedError


@generic
def window(cost: Cost, link: Link) -> tuple[int, Lanes]:
    """A radius, and a ceiling on the terms, which labels that are further apart than the radius all pay."""
    raise NotImplementedError


@pair_terms.register(PottsCost)
def _potts_terms(cost: Cost, link: Link, a: Lanes, b: Lanes) -> Lanes:
    return where(a == b, 0.0, link.weight)


@window.register(PottsCost)
def _potts_window(cost: Cost, link: Link) -> tuple[int, Lanes]:
    return 0, link.weight


@pair_terms.register(LinearCost)
@pair_terms.register(QuadraticCost)
def _distance_terms(cost: Cost, link: Link, a: Lanes, b: Lanes) -> Lanes:
    return link.weight * minimum(uncapped_cost(cost, a - b), cost.cap)


@window.register(LinearCost)
@window.register(QuadraticCost)
def _distance_window(cost: Cost, link: Link) -> tuple[int, Lanes]:
    return cost.radius, link.weight * cost.cap


@pair_terms.register(TableCost)
def _table_terms(cost: Cost, link: Link, a: Lanes, b: Lanes) -> Lanes:
    first_row, weight, ceiling = locate_rows(cost, link)
    entries = gather(cost.rows, 0, (first_row + ints(b)) * cost.size + ints(a))
    return minimum(weight * entries, ceiling)


@window.register(TableCost)
def _table_window(cost: Cost, link: Link) -> tuple[int, Lanes]:
    _, _, ceiling = locate_rows(cost, link)
    return cost.size - 1, ceiling
