"""Slow, obvious versions of what fieldwalk computes."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

import fieldwalk as fw


@dataclass
class Plain:
    """A model as a list of (sites, table), with sites numbered in C order."""

    sizes: list
    factors: list

    def energy(self, labels):
        labels = np.asarray(labels).reshape(*np.shape(labels)[:-1], len(self.sizes))
        return sum(table[tuple(labels[..., site] for site in sites)] for sites, table in self.factors)

    def states(self):
        return np.indices(self.sizes).reshape(len(self.sizes), -1).T

    def optimum(self):
        return self.energy(self.states()).min()

    def law(self, temperature=1.0):
        energies = self.energy(self.states())
        odds = np.exp((energies.min() - energies) / temperature)
        return odds / odds.sum()

    def marginals(self, temperature=1.0):
        law, states = self.law(temperature), self.states()
        return np.array([np.bincount(column, law, max(self.sizes)) for column in states.T])

    def mean_energy(self, temperature=1.0):
        law = self.law(temperature)
        return law[law > 0] @ self.energy(self.states())[law > 0]


def table_of(pairwise, size):
    difference = abs(np.subtract.outer(range(size), range(size))).astype(float)
    if isinstance(pairwise, fw.Potts):
        return np.where(difference > 0, pairwise.weight, 0.0)
    if isinstance(pairwise, fw.Linear | fw.Quadratic):
        power = 2 if isinstance(pairwise, fw.Quadratic) else 1
        return pairwise.weight * np.minimum(difference**power, pairwise.cap)
    return np.asarray(pairwise, float)


def plain_grid(unary, pairwise, weights=None, mask=None):
    """`weights` is None, one entry for each axis, or a mapping from offsets; no length divides them here."""
    *shape, size = unary.shape
    mask = np.ones(shape, bool) if mask is None else mask
    number = np.cumsum(mask).reshape(shape) - 1
    factors = [((number[site],), unary[site].astype(float)) for site in np.ndindex(*shape) if mask[site]]
    if not isinstance(weights, dict):
        weights = dict(zip(map(tuple, np.eye(len(shape), dtype=int)), weights or [1] * len(shape)))
    for (offset, values), site in itertools.product(weights.items(), np.ndindex(*shape)):
        other = tuple(np.add(site, offset))
        if all(0 <= i < n for i, n in zip(other, shape)) and mask[site] and mask[other]:
            weight = values[tuple(np.minimum(site, other))] if np.ndim(values) else values
            table = table_of(pairwise[offset] if isinstance(pairwise, dict) else pairwise, size)
            if weight:
                factors.append(((number[site], number[other]), weight * table))
    return Plain([size] * int(mask.sum()), factors)


def random_weights(rng, shape, low=0.0, high=2.0):
    return [rng.uniform(low, high, np.diff(np.zeros(shape), axis=axis).shape) for axis in range(len(shape))]


def strip_marginals(unary, table):
    """Exact marginals and mean energy of a grid with short rows, by passing messages from row to row."""
    height, width, size = unary.shape
    rows = np.indices([size] * width).reshape(width, -1).T
    own = unary[:, range(width), rows].sum(-1) + table[rows[:, :-1], rows[:, 1:]].sum(-1)
    between = table[rows[:, None], rows[None]].sum(-1)
    down, up = np.exp(-own), np.ones_like(own)
    for y in range(1, height):
        down[y] *= down[y - 1] @ np.exp(-between) / down[y - 1].sum()
        up[-y - 1] = np.exp(-between) @ (up[-y] * np.exp(-own[-y])) / up[-y].sum()
    law = down * up / (down * up).sum(1, keepdims=True)
    energy = (law * own).sum()
    for y in range(1, height):
        joint = down[y - 1][:, None] * np.exp(-between) * (np.exp(-own[y]) * up[y])
        energy += (joint * between).sum() / joint.sum()
    return np.einsum("yr,rxk->yxk", law, rows[..., None] == np.arange(size)), energy


def line_kernel(plain, method, shifts=None, as_printed=False):
    """The transition matrix of one sweep along a line, averaged over the values of δ in `shifts`."""
    shifts = 0.25 + (np.arange(50) + 0.5) / 200 if shifts is None else shifts
    count, states = len(plain.sizes), plain.states()
    law = plain.law().reshape(plain.sizes)

    def conditional(site, state, line):
        """The cumulative law of a site given the later sites of a line, or else given all other sites."""
        index = tuple(slice(None) if i == site or (line and i < site) else state[i] for i in range(count))
        odds = law[index].reshape(-1, plain.sizes[site]).sum(0)
        return np.cumsum([0, *odds]) / odds.sum()

    def chance(site, old, new, line):
        before, after, a, b = conditional(site, old, line), conditional(site, new, line), old[site], new[site]
        if "gibbs" in method:
            return np.full(len(shifts), after[b + 1] - after[b])
        low, high = sorted([before[a], (after if as_printed else before)[a + 1]])
        turns = np.add.outer([0, -1], shifts)
        overlap = np.minimum(high + turns, after[b + 1]) - np.maximum(low + turns, after[b])
        return np.maximum(overlap, 0).sum(0) / (high - low)

    if "scanline" in method:
        steps = [[[chance(site, old, new, True) for site in range(count)] for new in states] for old in states]
        return np.prod(steps, axis=2).mean(-1)
    matrix = np.eye(len(states))
    for site in range(count):
        rest = np.delete(states, site, axis=1)
        step = np.array([[chance(site, old, new, False).mean() for new in states] for old in states])
        matrix = matrix @ (step * (rest[:, None] == rest).all(-1))
    return matrix


KINDS = ["grid", "graph", "edge tables", "pairs", "higher order"]


def random_model(kind, rng, size=3, hard=0.0, penalty=np.inf, signed=True, scale=1.0, offset=0.0):
    """A small model and its `Plain` twin. A share `hard` of its costs are `penalty`."""

    def costs(*shape):
        return np.where(rng.random(shape) < hard, penalty, rng.uniform(0, 2, shape) * scale)

    def unary_costs(*shape):
        values = costs(*shape)
        values[..., 0] = np.where(values[..., 0] == np.inf, 0, values[..., 0])
        return values + offset

    low = -1 if signed and not (hard and penalty == np.inf) else 0
    named = [fw.Potts(scale), fw.Linear(0.6 * scale, 2), fw.Quadratic(0.4 * scale, 3)]
    pairwise = costs(size, size) if hard or rng.random() < 0.4 else named[rng.integers(3)]
    if kind == "grid":
        shape = [(3, 3), (2, 2, 2), (2, 4), (7,)][rng.integers(4)]
        unary, weights = unary_costs(*shape, size), random_weights(rng, shape, low, 1.2)
        return fw.Grid(unary, pairwise, weights=weights), plain_grid(unary, pairwise, weights)
    if kind in ("graph", "edge tables"):
        unary, weights = unary_costs(7, size), rng.uniform(low, 1.2, 12)
        edges = np.array([rng.choice(7, 2, replace=False) for _ in weights])
        pairwise = costs(12, size, size) if kind == "edge tables" else pairwise
        tables = np.broadcast_to(table_of(pairwise, size), (12, size, size)) * weights[:, None, None]
        factors = [((site,), row) for site, row in enumerate(unary)] + list(zip(map(tuple, edges), tables))
        return fw.Graph(unary, edges, pairwise, weights=weights), Plain([size] * 7, factors)
    sizes = [size, *rng.integers(1, size + 2, 6).tolist()]
    scopes = [
        tuple(rng.choice(7, order, replace=False)) for order in ([2] * 10 if kind == "pairs" else [2, 2, 3, 3, 3, 4])
    ]
    factors = [((site,), unary_costs(count)) for site, count in enumerate(sizes)]
    factors += [(scope, costs(*(sizes[site] for site in scope))) for scope in scopes]
    return fw.FactorGraph(sizes, factors), Plain(sizes, factors)


def random_grid(rng, shape=(40, 70), size=5, pairwise=None, **options):
    """A grid that is large enough to use strips, bands and threads, with blobs of each label under noise."""
    truth = ndimage.gaussian_filter(rng.normal(size=(size, *shape)), [0] + [3] * len(shape)).argmax(0)
    unary = rng.uniform(0, 3, (*shape, size)) + (truth[..., None] != np.arange(size))
    return fw.Grid(unary, fw.Potts(1.0) if pairwise is None else pairwise, **options)


def trws_bounds(plain, ranks, n_passes):
    """The bound of each pass of TRW-S that visits sites by rising rank, and then by falling rank, in turn."""
    unary = {sites[0]: table for sites, table in plain.factors if len(sites) == 1}
    tables = {sites: table for sites, table in plain.factors if len(sites) == 2}
    messages = {frozenset(pair): np.zeros(plain.sizes[0]) for pair in tables}
    tables |= {(second, first): table.T for (first, second), table in tables.items()}
    bounds = np.zeros(n_passes)
    for number in range(n_passes):
        order = ranks * (-1) ** number
        for site in np.argsort(order):
            others = [other for first, other in tables if first == site]
            ahead = [other for other in others if order[other] > order[site]]
            belief = unary[site] + sum(messages[frozenset((site, other))] for other in others)
            bounds[number] += belief.min()
            share = (belief - belief.min()) / max(len(ahead), len(others) - len(ahead), 1)
            for other in ahead:
                edge = frozenset((site, other))
                message = ((share - messages[edge])[:, None] + tables[site, other]).min(axis=0)
                bounds[number] += message.min()
                messages[edge] = message - message.min()
    return bounds
