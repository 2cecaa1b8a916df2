"""Region competition: it moves borders onto the exact pixels. It optimises, and does not sample."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.palette import GRAIN
from fieldwalk.parsing.regions.appearance import Appearance
from fieldwalk.solvers.maxflow import min_cut

_SURPRISE = 3.0  # The most nats that one pixel can offer
_INERTIA = 0.15  # What a pixel pays to change its region, if the models are not trusted at all
_STEPS = ((0, 1, 1.0), (1, 0, 1.0), (1, 1, 0.5), (1, -1, 0.5))  # Down, right, and weight


def _extreme(labels: Array, reach: int, choose: np.ufunc) -> Array:
    """The least or greatest label within `reach` of each pixel."""
    labels = labels.copy()
    for view in (labels, labels.T):
        for _ in range(reach):
            choose(view[1:], view[:-1], out=view[1:])
            choose(view[:-1], view[1:], out=view[:-1])
    return labels


def near_borders(labels: Array) -> Array:
    """Whether another region is within two pixels."""
    return _extreme(labels, 2, np.minimum) != _extreme(labels, 2, np.maximum)


def compete(colours: Array, valid: Array, labels: Array, appearance: Appearance, trust: float, reach: int) -> Array:
    """New labels, in which each pixel within `reach` of a border has the better of its two regions.

    A minimum cut weighs `trust` times each pixel's cost under the two models against the length of the border, which
    is cheaper along a change of colour. The less the models are trusted, the more a pixel keeps its region. One that is
    not `valid` has no cost under either model.
    """
    low = _extreme(labels, reach, np.minimum).ravel()
    high = _extreme(labels, reach, np.maximum).ravel()
    flat = labels.flatten()
    listed = colours.reshape(-1, 3)
    (height, width) = labels.shape
    band = np.flatnonzero((low != high) & ((flat == low) | (flat == high)))
    if not len(band):
        return labels
    low = low[band]
    high = high[band]
    advantage = appearance.costs(colours, band, low) - appearance.costs(colours, band, high)
    lean = trust * advantage.clip(-_SURPRISE, _SURPRISE)
    lean[~valid[np.divmod(band, width)]] = 0
    lean += np.where(flat[band] == high, 1, -1) * (1.01 - trust) * _INERTIA
    rows, columns = np.divmod(band, width)
    nodes = np.full(flat.size, -1, np.int32)
    edges = []
    capacities = []
    nodes[band] = np.arange(len(band))
    for down, right, weight in _STEPS:
        for sign in (1, -1):
            inside = (rows + sign * down >= 0) & (rows + sign * down < height)
            own = np.flatnonzero(inside & (columns + sign * right >= 0) & (columns + sign * right < width))
            other = band[own] + sign * (down * width + right)
            steps = np.square(listed.take(band[own], 0) - listed.take(other, 0)) @ np.ones(3, np.float32)
            price = weight * (0.2 + 0.8 / (1 + steps / (2 * GRAIN) ** 2))
            rival = nodes[other]
            paired = (rival >= 0) & (low[rival] == low[own]) & (high[rival] == high[own])
            lean[own] += ~paired * price * ((flat[other] == high[own]) * 1.0 - (flat[other] == low[own]))
            if sign > 0:
                edges.append(np.column_stack([own[paired], rival[paired]]))
                capacities.append(price[paired])
    side = min_cut(np.concatenate(edges), np.concatenate(capacities), (-lean).clip(0), lean.clip(0)).side
    flat[band] = np.where(side, high, low)
    return flat.reshape(labels.shape)
