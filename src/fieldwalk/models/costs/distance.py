"""The truncated linear and quadratic costs, min(|a − b|, cap) and min((a − b)², cap). Weights must not be negative.

Labels further apart than the cost's radius all pay the cap, so a message treats them together, and looks one by one
only at the window of labels within the radius. That takes O(L · radius). The linear cost has O(L) recursions for its
min-sum message, and for all three messages when it has no cap. `operations` defines the messages and their arguments.
"""

from math import inf
from typing import NamedTuple

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.functions import exp2, log2
from fieldwalk.compute.jit import generic, inline
from fieldwalk.compute.lanes import absolute, floats, maximum, minimum
from fieldwalk.models.costs.operations import Cost, Link, add_row, min_message, pair_cost, soft_message, sum_message

# `_windowed_min_message` is written out for four labels at a time, the last of which is three past the first.
_UNROLL = 4
_OVERHANG = _UNROLL - 1


class LinearCost(NamedTuple):
    size: int
    radius: int
    """The largest |a − b| that costs less than the cap."""
    cap: float
    """The largest cost. With no truncation, it is that of the two furthest labels."""
    profile: Array
    """The cost of each |a − b|, in float64."""


class QuadraticCost(NamedTuple):
    """Its fields are those of `LinearCost`."""

    size: int
    radius: int
    cap: float
    profile: Array


@generic
def uncapped_cost(cost: Cost, difference: Lanes) -> Lanes:
    return absolute(difference)


@uncapped_cost.register(QuadraticCost)
def _uncapped_quadratic_cost(cost: Cost, difference: Lanes) -> Lanes:
    return difference * difference


@pair_cost.register(LinearCost)
@pair_cost.register(QuadraticCost)
def _pair_cost(cost: Cost, table: int, a: int, b: int) -> float:
    return cost.profile[abs(a - b)]


@add_row.register(LinearCost)
@add_row.register(QuadraticCost)
def _add_row(
    cost: Cost, link: Link, other: Lanes, costs: Buffer, shift: Lanes, out: Buffer, workspace: Buffer
) -> Lanes:
    cap = floats(cost.cap)
    min_cost = floats(inf)
    difference = other  # other − a
    for a in range(cost.size):
        value = (costs[a] - shift) + link.weight * minimum(uncapped_cost(cost, difference), cap)
        out[a] = value
        min_cost = minimum(value, min_cost)
        difference -= 1.0
    return min_cost


@min_message.register(LinearCost)
def _distance_transform(cost: Cost, link: Link, costs: Buffer, min_cost: Lanes, out: Buffer, workspace: Buffer) -> None:
    """The L1 distance transform (Felzenszwalb and Huttenlocher, 2012), truncated at the cap.

    The minimum over a ≤ b follows the recursion forward[b] = min(costs[b], forward[b − 1] + weight), and that over
    a ≥ b its mirror image. Both run in one loop, since each alone would wait on its own last result.
    """
    forward_minima = out
    backward_minima = workspace
    ceiling = link.weight * cost.cap
    forward = ceiling
    backward = ceiling
    for b in range(cost.size):
        forward = minimum(costs[b] - min_cost, forward + link.weight)
        forward_minima[b] = forward
        mirror = cost.size - 1 - b
        backward = minimum(costs[mirror] - min_cost, backward + link.weight)
        backward_minima[mirror] = backward
    for b in range(cost.size):
        out[b] = minimum(minimum(forward_minima[b], backward_minima[b]), ceiling)


@min_message.register(QuadraticCost)
def _windowed_min_message(
    cost: Cost, link: Link, costs: Buffer, min_cost: Lanes, out: Buffer, workspace: Buffer
) -> None:
    """out[b] = min(weight · cap, the minimum of costs[b + d] − min_cost + weight · d² over |d| ≤ radius).

    The four outputs from b to b + 3 are found together. They share each penalty, and the four costs that they need
    slide through registers, so each d loads only one.
    """
    size = cost.size
    ceiling = link.weight * cost.cap
    # The shifted costs, with padding at both ends that cannot beat the ceiling.
    shifted = workspace + _OVERHANG
    for a in range(_OVERHANG):
        workspace[a] = ceiling
        shifted[size + a] = ceiling
    for a in range(size):
        shifted[a] = minimum(costs[a] - min_cost, ceiling)

    for b in range(0, size, _UNROLL):
        # The range of d over which any of the four outputs reaches a real label.
        first_d = max(-cost.radius, -b - _OVERHANG)
        last_d = min(cost.radius, size - 1 - b)
        # `cost_j` is shifted[b + j + d], and `best_j` will be out[b + j].
        cost_0 = shifted[b + first_d]
        cost_1 = shifted[b + first_d + 1]
        cost_2 = shifted[b + first_d + 2]
        best_0 = best_1 = best_2 = best_3 = ceiling
        d = floats(first_d)
        for a in range(b + first_d + _OVERHANG, b + last_d + _UNROLL):
            cost_3 = shifted[a]
            penalty = d * d * link.weight
            best_0 = minimum(cost_0 + penalty, best_0)
            best_1 = minimum(cost_1 + penalty, best_1)
            best_2 = minimum(cost_2 + penalty, best_2)
            best_3 = minimum(cost_3 + penalty, best_3)
            cost_0 = cost_1
            cost_1 = cost_2
            cost_2 = cost_3
            d += 1.0
        # Outputs past the last label land on it. They are stored first, so that its own value overwrites them.
        out[min(b + 3, size - 1)] = best_3
        out[min(b + 2, size - 1)] = best_2
        out[min(b + 1, size - 1)] = best_1
        out[b] = best_0


@inline
def _windowed_sum_message(
    cost: Cost, link: Link, odds: Buffer, total: Lanes, beta: float, out: Buffer, workspace: Buffer
) -> None:
    """A convolution with a constant and a short window.

    Labels d apart have the factor 2^(−beta · weight · V) = cap_factor + window[d], and the window is zero beyond the
    radius. So out[b] = cap_factor + Σₐ window[|a − b|] · odds[a] / total.
    """
    rate = link.weight * -beta
    normaliser = 1.0 / total
    cap_factor = exp2(rate * cost.cap)
    window = workspace
    for d in range(cost.radius + 1):
        window[d] = maximum(exp2(rate * cost.profile[d]) - cap_factor, 0.0)
    for b in range(cost.size):
        sum_below = odds[b] * window[0]
        sum_above = floats(0)
        for d in range(1, min(cost.radius, b) + 1):
            sum_below += odds[b - d] * window[d]
        for d in range(1, min(cost.radius, cost.size - 1 - b) + 1):
            sum_above += odds[b + d] * window[d]
        out[b] = cap_factor + (sum_below + sum_above) * normaliser


@inline
def _windowed_soft_message(
    cost: Cost, link: Link, costs: Buffer, min_cost: Lanes, beta: float, out: Buffer, workspace: Buffer
) -> None:
    """The sum of `_windowed_sum_message`, taken relative to its largest term so that it lies between 1 and L.

    The min-sum message gives that term. Exponents are clipped at 0, which only rounding can make them exceed.
    """
    min_message(cost, link, costs, min_cost, out, workspace)
    ceiling = link.weight * cost.cap
    inverse_beta = floats(1 / beta)
    total = floats(0)
    for a in range(cost.size):
        total += exp2((min_cost - costs[a]) * beta)

    penalty = workspace
    window_share = workspace + cost.size  # Of the factor for labels d apart, the part that is not the cap's.
    for d in range(cost.radius + 1):
        penalty[d] = link.weight * cost.profile[d]
        window_share[d] = 1.0 - exp2(minimum(penalty[d] - ceiling, 0.0) * beta)

    for b in range(cost.size):
        hard_minimum = out[b]
        relative_sum = total * exp2(minimum(hard_minimum - ceiling, 0.0) * beta)
        for a in range(max(0, b - cost.radius), min(cost.size, b + cost.radius + 1)):
            d = abs(a - b)
            energy = (costs[a] - min_cost) + penalty[d]
            relative_sum += window_share[d] * exp2(minimum(hard_minimum - energy, 0.0) * beta)
        out[b] = hard_minimum - log2(maximum(relative_sum, 1.0)) * inverse_beta


# `register` takes a plain Python function, which a compiled helper keeps as `py_func`.
sum_message.register(QuadraticCost)(_windowed_sum_message.py_func)  # type: ignore[attr-defined]
soft_message.register(QuadraticCost)(_windowed_soft_message.py_func)  # type: ignore[attr-defined]


@sum_message.register(LinearCost)
def _linear_sum_message(
    cost: Cost, link: Link, odds: Buffer, total: Lanes, beta: float, out: Buffer, workspace: Buffer
) -> None:
    """With no cap the factor is decay^|a − b|, so a forward and a backward recursion give the sum."""
    is_truncated = cost.cap < cost.size - 1
    if is_truncated:
        _windowed_sum_message(cost, link, odds, total, beta, out, workspace)
        return
    decay = exp2(link.weight * -beta)
    normaliser = 1.0 / total
    forward = floats(0)
    for b in range(cost.size):
        forward = odds[b] + forward * decay
        out[b] = forward
    backward = floats(0)
    for b in range(cost.size - 1, -1, -1):
        out[b] = (out[b] + backward * decay) * normaliser
        backward = odds[b] + backward * decay


@inline
def _soft_minimum(x: Lanes, y: Lanes, beta: float) -> Lanes:
    """−log₂(2^(−beta · x) + 2^(−beta · y)) / beta."""
    return minimum(x, y) - log2(1.0 + exp2(absolute(x - y) * -beta)) * (1 / beta)


@soft_message.register(LinearCost)
def _linear_soft_message(
    cost: Cost, link: Link, costs: Buffer, min_cost: Lanes, beta: float, out: Buffer, workspace: Buffer
) -> None:
    """With no cap, `_distance_transform` with soft minima. The backward terms leave out a = b, so it counts once."""
    is_truncated = cost.cap < cost.size - 1
    if is_truncated:
        _windowed_soft_message(cost, link, costs, min_cost, beta, out, workspace)
        return
    forward_minima = out
    backward_minima = workspace
    forward = floats(inf)
    backward = floats(inf)
    for b in range(cost.size):
        forward = _soft_minimum(costs[b] - min_cost, forward + link.weight, beta)
        forward_minima[b] = forward
        mirror = cost.size - 1 - b
        backward_minima[mirror] = backward + link.weight
        backward = _soft_minimum(costs[mirror] - min_cost, backward_minima[mirror], beta)
    for b in range(cost.size):
        out[b] = _soft_minimum(forward_minima[b], backward_minima[b], beta)
