"""Two-label terms as an Ising model for annealing: Σ biasᵢ · sᵢ + Σ couplingᵢⱼ · sᵢ · sⱼ, with sᵢ = 2xᵢ − 1.

Penalties are first made as small as they can safely be. If an edge charges more for a pair of options than one of its
nodes could lose by changing, no local minimum pays that charge. Lowering it to just above that loss keeps the optimum,
and takes away the barrier between labellings that obey it, such as two choices in a one-hot group.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.solvers.binary.terms import HARD, Terms, usual_term
from fieldwalk.solvers.flow.network import index

_PENALTY_MARGIN = 1 + 2**-8  # Well clear of the rounding in float32
_HARD_COST_RATIO = 2  # A constraint that is left costs this many times the finite terms of the heaviest node.
# An edge so much larger than usual is as good as a constraint. A submodular one ties sites into regions, which only
# cuts can move. An opposed one, as in a one-hot group, is crossed by flips of pairs while float64 resolves the rest.
_MAX_SUBMODULAR_RATIO = 1e6
_MAX_OPPOSED_RATIO = 1e13
_UNIT_SHARES = np.array([1 / _MAX_SUBMODULAR_RATIO, 1 / _MAX_OPPOSED_RATIO])


class Ising(NamedTuple):
    """Its energies are in multiples of `unit`, so that they suit float32."""

    biases: Array
    pairs: Array
    couplings: Array
    unit: float
    is_faithful: bool
    """False if a constraint has become a mere cost, or a penalty is too large for flips to cross."""


@kernel
def _add_charges(terms: Terms, charges: Array, finite_totals: Array) -> None:
    """Add each capacity to the `charges` of the two options that pay it, and to their nodes' totals if it is finite."""
    for edge in range(len(terms.pairs)):
        i = index(terms.pairs[edge, 0])
        j = index(terms.pairs[edge, 1])
        is_opposed = np.int64(terms.opposed[edge])
        forth = terms.capacities[edge, 0]
        back = terms.capacities[edge, 1]
        charges[i, 0] += forth
        charges[i, 1] += back
        charges[j, index(1 - is_opposed)] += forth
        charges[j, index(is_opposed)] += back
        finite_total = (forth if forth < HARD else 0.0) + (back if back < HARD else 0.0)
        finite_totals[i] += finite_total
        finite_totals[j] += finite_total


@kernel
def _fill_spin_terms(terms: Terms, limits: Array, hard_cost: float, biases: Array, couplings: Array) -> float:
    """Lower each capacity to its options' `limits`, and add it. Return the least unit beside which all are faithful."""
    min_unit = 0.0
    for edge in range(len(terms.pairs)):
        i = index(terms.pairs[edge, 0])
        j = index(terms.pairs[edge, 1])
        is_opposed = np.int64(terms.opposed[edge])
        # `forth` charges the options 0 and 1 − opposed, and `back` their opposites.
        forth = min(terms.capacities[edge, 0], limits[i, 0], limits[j, index(1 - is_opposed)])
        back = min(terms.capacities[edge, 1], limits[i, 1], limits[j, index(is_opposed)])
        min_unit = max(min_unit, max(forth, back) * _UNIT_SHARES[index(is_opposed)])

        # The spins a and b are charged capacity · (1 + a · sᵢ) · (1 + b · sⱼ) / 4.
        forth = min(forth, hard_cost) / 4
        back = min(back, hard_cost) / 4
        sign = 2 * is_opposed - 1
        biases[i] += back - forth
        biases[j] += sign * (back - forth)
        couplings[edge] = sign * (forth + back)
    return min_unit


def as_ising(terms: Terms) -> Ising:
    unit = usual_term(terms)
    unary_sizes = abs(terms.unary)
    charges = np.zeros((len(unary_sizes), 2))
    finite_totals = np.where(unary_sizes < HARD, unary_sizes, 0)
    _add_charges(terms, charges, finite_totals)
    hard_cost = _HARD_COST_RATIO * max(float(finite_totals.max()), unit)

    # By leaving an option, a node loses at most its unary difference and all the charges on its other option.
    max_losses = charges[:, ::-1] + np.column_stack([terms.unary, -terms.unary])
    limits = np.where(max_losses > 0, _PENALTY_MARGIN * max_losses, unit)
    biases = np.zeros(len(unary_sizes))
    couplings = np.empty(len(terms.pairs))
    min_unit = _fill_spin_terms(terms, limits, hard_cost, biases, couplings)

    # A unary term that outweighs all of its node's edges decides the node, however much larger it is.
    max_unary = np.minimum(charges, hard_cost * len(charges)).sum(axis=1) + unit
    biases += np.clip(terms.unary, -max_unary, max_unary) / 2
    biases /= unit
    couplings /= unit
    return Ising(biases, terms.pairs, couplings, unit, is_faithful=min_unit <= unit)


@kernel
def flip_best_pairs(matrix: Array, spins: Array, fields: Array) -> None:
    """Flip each spin in turn with the partner that lowers the energy most, if any does.

    `matrix` has all the couplings, and `fields` the local fields of `spins`. In float64, this finds gains that are
    too small for annealing in float32 to see, such as the last units of a sum that must be met.
    """
    for i in range(len(spins)):
        best_partner = i
        best_change = 0.0
        for j in range(i + 1, len(spins)):
            half_change = spins[i] * (2 * matrix[i, j] * spins[j] - fields[i]) - spins[j] * fields[j]
            if half_change < best_change:
                best_partner = j
                best_change = half_change
        if best_partner != i:
            spins[i] = -spins[i]
            spins[best_partner] = -spins[best_partner]
            for j in range(len(spins)):
                fields[j] += 2 * (matrix[i, j] * spins[i] + matrix[best_partner, j] * spins[best_partner])
