"""The scale of a model's costs, from which methods set their temperatures and tolerances.

Users often write a constraint as a huge finite cost, such as 1e9. Such a penalty would swamp any mean, so it is left
out here. The costs that remain are called ordinary.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.random import scalar_uniform
from fieldwalk.models.costs import FORBIDDEN, LinearCost, QuadraticCost, ShiftedCost, TableCost, pair_cost
from fieldwalk.models.field import Field, Lattice, arc_term, arcs, neighbour
from fieldwalk.models.model import Model

_PENALTY_RATIO = 1e6  # A term over this many times the usual one is a penalty.
_USUAL_DIFFERENCE_QUANTILE = 0.2  # Low, so that it is an ordinary difference even if most are penalties.

# Larger samples would be steadier and slower. Only the order of magnitude matters.
_N_SAMPLED_SITES = 512
_N_SAMPLED_TABLE_ENTRIES = 4096

_VALUES_PER_CHUNK = 2**16  # Arrays are tested in chunks, so that the first fraction ends the test early.

# What each sample draws from the random stream, in order.
_DRAWS_PER_SAMPLE = 4
_SITE, _FIRST_LABEL, _SECOND_LABEL, _ARC = range(_DRAWS_PER_SAMPLE)


@kernel
def _sample_differences(field: Field, site_mask: Array, differences: Array) -> None:
    """Fill each row of `differences` from a random live site, two random labels a and b, and a random arc.

    Column 0 gets |unary(a) − unary(b)|. Column 1 gets |weight · (V(a, b) − V(a, a))|, if the arc leads to a live site.
    """
    key = np.uint64(0)  # Fixed, so that a model's scale does not depend on any seed.
    n_labels = field.cost.size
    for sample in range(len(differences)):
        draw = _DRAWS_PER_SAMPLE * sample
        site = int(scalar_uniform(key, draw + _SITE) * len(site_mask))
        while site_mask[site] < 0:
            site = (site + 1) % len(site_mask)
        a = int(scalar_uniform(key, draw + _FIRST_LABEL) * n_labels)
        b = int(scalar_uniform(key, draw + _SECOND_LABEL) * n_labels)
        differences[sample, 0] = abs(field.unary[site, a] - field.unary[site, b])

        first, stop = arcs(field.edges, site)
        arc = first + int(scalar_uniform(key, draw + _ARC) * (stop - first))
        if arc < stop and site_mask[neighbour(field.edges, site, arc)] == 0:
            weight, table = arc_term(field.edges, site, arc)
            cost_difference = pair_cost(field.cost, table, a, b) - pair_cost(field.cost, table, a, a)
            differences[sample, 1] = abs(weight * cost_difference)


def without_penalties(terms: Array, usual: float = 0.5) -> Array:
    """The positive `terms`, sorted, less those that are forbidden or are penalties beside the quantile `usual`."""
    terms = np.sort(terms[(terms > 0) & (terms < FORBIDDEN)])
    if not len(terms):
        return terms
    usual_term = terms[int(usual * len(terms))]
    return terms[terms <= _PENALTY_RATIO * usual_term]


def ordinary_cost(model: Model) -> float:
    """The typical change in one of the model's terms when a label changes, or 1 if none ever changes."""
    has_live_sites = model.site_mask.max() == 0
    if not has_live_sites:
        return 1.0
    differences = np.zeros((_N_SAMPLED_SITES, 2))
    _sample_differences(model.field, model.site_mask, differences)
    ordinary = without_penalties(differences, usual=_USUAL_DIFFERENCE_QUANTILE)
    return float(ordinary.mean()) if len(ordinary) else 1.0


def ordinary_cost_range(model: Model) -> float:
    """How far the field's pairwise cost typically varies, before its weight.

    For a named cost, this is the cost of two adjacent labels. For tables, it is the mean of their ordinary entries.
    """
    cost = model.field.cost
    if isinstance(cost, LinearCost | QuadraticCost):
        return float(cost.profile[1])
    if not isinstance(cost, TableCost):
        return 1.0
    stride = (cost.exact.size // _N_SAMPLED_TABLE_ENTRIES) | 1  # Rounded up to an odd number.
    ordinary = without_penalties(cost.exact.ravel()[::stride])
    return float(ordinary.mean()) if len(ordinary) else ordinary_cost(model)


def has_whole_energies(model: Model) -> bool:
    """Whether every energy of the field is sure to be a whole number, so that a bound may be rounded up."""
    if not model.is_pairwise:
        return False
    field = model.joint_field
    if isinstance(field.edges, Lattice):
        arrays = [field.edges.scales, field.edges.weights32, field.edges.weights64]
    else:
        arrays = [field.edges.weights]
    if isinstance(field.cost, LinearCost | QuadraticCost):
        arrays.append(field.cost.profile)
    elif isinstance(field.cost, TableCost):
        arrays.append(field.cost.exact)
    elif isinstance(field.cost, ShiftedCost):
        arrays.append(field.cost.remainders)
    if model.label_costs is not None:
        arrays.append(model.label_costs)
    arrays += [model.listed_unary.costs] if model.listed_unary else [model.field.exact, model.field.unary]
    return all(_all_whole(values) for values in arrays)


def _all_whole(values: Array) -> bool:
    flat = values.reshape(-1)
    chunks = (flat[start : start + _VALUES_PER_CHUNK] for start in range(0, flat.size, _VALUES_PER_CHUNK))
    return all((chunk == np.floor(chunk)).all() for chunk in chunks)
