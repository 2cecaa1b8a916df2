"""Two-label terms as an Ising model for annealing: Σ biasᵢ · sᵢ + Σ couplingᵢⱼ · sᵢ · sⱼ, with sᵢ = 2xᵢ − 1.

Penalties are first made as small as they can safely be. If an edge charges more for a pair of options than one of its
nodes could lose by changing, no local minimum pays that charge. Lowering it to just above that loss keeps the optimum,
and takes away the barrier between labellings that obey it, such as two choices in a one-hot group.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.solvers.binary.terms import HARD, Terms, usual_term

_PENALTY_MARGIN = 1 + 2**-8  # Well clear of the rounding in float32
_HARD_COST_RATIO = 2  # A constraint that is left costs this many times the finite terms of the heaviest node.
_MAX_FLOAT32_RATIO = 1e6  # Beside a term so much larger than usual, float32 no longer resolves the others.


class Ising(NamedTuple):
    """Its energies are in multiples of `unit`, so that they suit float32."""

    biases: Array
    pairs: Array
    couplings: Array
    unit: float
    is_faithful: bool
    """False if a constraint has become a mere cost, or a penalty is so large as to hide the other terms."""


@inline
def _charged_options(terms: Terms, edge: int, direction: int) -> tuple[int, int]:
    """The values of xᵢ and xⱼ that pay an edge's `forth`, which is direction 0, or its `back`."""
    return direction, direction ^ 1 ^ np.int64(terms.opposed[edge])  # type: ignore[return-value]


@kernel
def _add_charges(terms: Terms, charges: Array, finite_totals: Array) -> None:
    """Add each capacity to the `charges` of the two options that pay it, and to their nodes' totals if it is finite."""
    for edge in range(len(terms.pairs)):
        i = terms.pairs[edge, 0]
        j = terms.pairs[edge, 1]
        for direction in range(2):
            capacity = terms.capacities[edge, direction]
            x_i, x_j = _charged_options(terms, edge, direction)
            charges[i, x_i] += capacity
            charges[j, x_j] += capacity
            if capacity < HARD:
                finite_totals[i] += capacity
                finite_totals[j] += capacity


@kernel
def _fill_spin_terms(terms: Terms, limits: Array, hard_cost: float, biases: Array, couplings: Array) -> float:
    """Lower each capacity to its options' `limits`, and add it. Return the largest, before `hard_cost` replaces it."""
    largest = 0.0
    for edge in range(len(terms.pairs)):
        i = terms.pairs[edge, 0]
        j = terms.pairs[edge, 1]
        for direction in range(2):
            x_i, x_j = _charged_options(terms, edge, direction)
            capacity = min(terms.capacities[edge, direction], limits[i, x_i], limits[j, x_j])
            largest = max(largest, capacity)
            # The spins a and b are charged capacity · (1 + a · sᵢ) · (1 + b · sⱼ) / 4.
            quarter = min(capacity, hard_cost) / 4
            a = 2 * x_i - 1
            b = 2 * x_j - 1
            biases[i] += quarter * a
            biases[j] += quarter * b
            couplings[edge] += quarter * a * b
    return largest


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
    couplings = np.zeros(len(terms.pairs))
    largest = _fill_spin_terms(terms, limits, hard_cost, biases, couplings)

    # A unary term that outweighs all of its node's edges decides the node, however much larger it is.
    max_unary = np.minimum(charges, hard_cost * len(charges)).sum(axis=1) + unit
    biases += np.clip(terms.unary, -max_unary, max_unary) / 2
    biases /= unit
    couplings /= unit
    return Ising(biases, terms.pairs, couplings, unit, is_faithful=largest <= _MAX_FLOAT32_RATIO * unit)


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
