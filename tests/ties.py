"""Image-sized models in which some regions have several modes of known weight.

Each region lies in a moat of sites that are held at one label, so the noisy picture round it has no effect on it. A
small region's marginals come from elimination. A large one is symmetric in its labels but for a cost at one site, which
sets the weights.
"""

from typing import NamedTuple

import numpy as np
from naive import table_of
from scipy import ndimage, spatial

import fieldwalk as fw

HELD = 80.0  # A cost that no edge here can repay


class Case(NamedTuple):
    model: fw.Model
    regions: list
    """Pairs of an index into the sites, and the mean of those sites' marginals."""
    temperature: float = 1.0

    def error(self, posterior):
        """The worst region's distance from the truth, in total variation."""
        means = [posterior.marginals[index].reshape(-1, len(truth)).mean(axis=0) for index, truth in self.regions]
        return max(abs(mean - truth).sum() / 2 for mean, (_, truth) in zip(means, self.regions))


def picture(rng, n_labels, shape=None):
    """The unary costs of smooth blobs of a few neighbouring labels, under noise."""
    shape = shape or tuple(rng.integers(100, 140, 2))
    n_used = min(n_labels, 4)
    truth = ndimage.gaussian_filter(rng.normal(size=(n_used, *shape)), [0] + [8] * len(shape)).argmax(axis=0)
    return rng.normal(0, 1, (*shape, n_labels)) + rng.uniform(3, 8) * (truth[..., None] != np.arange(n_labels))


def only(labels, n_labels):
    return np.where(np.isin(np.arange(n_labels), labels), 0.0, HELD)


def weights_of(rng, count):
    """Equal in a third of cases, and otherwise up to six to one."""
    weights = np.ones(count) if rng.random() < 1 / 3 else rng.uniform(1, 6, count)
    return weights / weights.sum()


def box(corner, sides, margin=0):
    return tuple(slice(low - margin, low + side + margin) for low, side in zip(corner, sides))


def place(rng, shape, sides, margin=5):
    return [int(rng.integers(margin, size - side - margin)) for size, side in zip(shape, sides)]


def draw_side(rng, largest):
    """From 5 up, with small ones the commonest."""
    return int(np.exp(rng.uniform(np.log(5), np.log(largest + 1))))


def plant(unary, corner, sides, table, moat, labels, weights):
    """Tie `labels` in a box. Its border is repaid for its edges to the moat, so that no label is favoured."""
    n_labels = unary.shape[-1]
    inside = box(corner, sides)
    unary[box(corner, sides, 1)] = only([moat], n_labels)
    unary[inside] = only(labels, n_labels)
    for axis in range(len(sides)):
        np.moveaxis(unary[inside], axis, 0)[0][..., labels] -= table[moat, labels]
        np.moveaxis(unary[inside], axis, 0)[-1][..., labels] -= table[labels, moat]
    centre = tuple(low + side // 2 for low, side in zip(corner, sides))
    unary[centre][labels] -= np.log(weights)
    return inside, np.bincount(labels, weights, n_labels)


def plant_one(rng, unary, pairwise, labels, moat, largest=60):
    sides = [draw_side(rng, largest)] * (unary.ndim - 1)
    table = table_of(pairwise, unary.shape[-1])
    return plant(unary, place(rng, unary.shape, sides, 2), sides, table, moat, labels, weights_of(rng, len(labels)))


def plant_exact(rng, unary, window, labels, tied, inner, pairwise, weights=None):
    """Put in `window`, the costs of `labels`, in a moat of the first. Return its `inner` sites, with their marginals.

    First a constant is added to each of the `tied` columns at the inner sites, until the modes have chosen weights.
    """
    n_labels = unary.shape[-1]
    table = table_of(pairwise, n_labels)[np.ix_(labels, labels)]
    free = window.copy()
    for axis in range(2):
        np.moveaxis(free, axis, 0)[0] += table[0]
        np.moveaxis(free, axis, 0)[-1] += table[:, 0]
    target = np.log(weights_of(rng, len(tied)))
    added = np.zeros_like(window)
    n_inner = window[inner][..., 0].size
    for _ in range(12):
        exact = fw.sample(fw.Grid(free + added, table, weights=weights), "exact", sweeps=1, chains=1)
        marginals = exact.marginals[inner].reshape(-1, len(labels)).mean(axis=0)
        excess = np.log(marginals[tied] + 1e-300) - target
        if np.ptp(excess) < 0.3:
            break
        added[inner][..., tied] += (excess - excess.mean()) / n_inner
    else:
        return plant_exact(rng, unary, window + added, labels, tied, inner, pairwise, weights)

    sides = window.shape[:2]
    corner = place(rng, unary.shape, sides)
    unary[box(corner, sides, 1)] = only(labels[:1], n_labels)
    unary[box(corner, sides)] = HELD
    unary[box(corner, sides)][..., labels] = window + added
    index = np.zeros(unary.shape[:-1], bool)
    index[box(corner, sides)][inner] = True
    return index, np.bincount(labels, marginals, n_labels)


def potts(rng):
    """Two or three of up to eight labels, on up to 60 × 60 sites."""
    unary = picture(rng, rng.integers(4, 9))
    pairwise = fw.Potts(rng.uniform(2, 5))
    moat, *labels = rng.permutation(unary.shape[-1])[: rng.integers(3, 5)]
    region = plant_one(rng, unary, pairwise, labels, moat)
    return Case(fw.Grid(unary, pairwise), [region])


def linear(rng):
    """The same under a linear cost, with tied labels that are not adjacent."""
    unary = picture(rng, 10)
    pairwise = fw.Linear(rng.uniform(1, 2.5), rng.choice([3, np.inf]))
    labels = rng.permutation(5)[: rng.integers(2, 4)] * 2 + rng.integers(2)
    region = plant_one(rng, unary, pairwise, labels, moat=rng.integers(10))
    return Case(fw.Grid(unary, pairwise), [region])


def several(rng):
    """Four regions, each with its own two or three of 32 labels."""
    unary = picture(rng, 32, (100, 100))
    pairwise = fw.Potts(rng.uniform(2, 4)) if rng.random() < 0.5 else fw.Linear(rng.uniform(2, 3), 3)
    regions = []
    for corner in ([5, 5], [5, 55], [55, 5], [55, 55]):
        moat, *labels = rng.permutation(32)[: rng.integers(3, 5)]
        sides = [draw_side(rng, 35), draw_side(rng, 35)]
        regions.append(plant(unary, corner, sides, table_of(pairwise, 32), moat, labels, weights_of(rng, len(labels))))
    return Case(fw.Grid(unary, pairwise), regions)


def noisy(rng):
    """Each label has its own noise, so the modes are not mirror images."""
    unary = picture(rng, 6)
    pairwise = fw.Potts(rng.uniform(1.5, 3)) if rng.random() < 0.5 else fw.Linear(rng.uniform(1.2, 2))
    labels = rng.permutation(6)[: rng.integers(3, 5)]
    window = rng.normal(0, rng.uniform(0.3, 1), (rng.integers(5, 8), rng.integers(5, 13), len(labels)))
    window[..., 0] += 10
    region = plant_exact(rng, unary, window, labels, list(range(1, len(labels))), np.s_[:, :], pairwise)
    return Case(fw.Grid(unary, pairwise), [region])


def faint(rng):
    """An object whose evidence only just pays for its outline, so that it may or may not be there."""
    unary = picture(rng, 2)
    pairwise = fw.Potts(rng.uniform(1.5, 3))
    side = rng.integers(5, 14)
    window = np.zeros((side + 2, side + 2, 2))
    window[..., 1] = rng.normal(2, rng.uniform(0, 0.5), window.shape[:2])
    inner = np.s_[1:-1, 1:-1]
    window[inner][..., 1] -= 2 + 4 * pairwise.weight / side
    region = plant_exact(rng, unary, window, [0, 1], [0, 1], inner, pairwise)
    return Case(fw.Grid(unary, pairwise), [region])


def rough(rng):
    """Weak coupling and a ragged outline: each mode is full of specks of the other."""
    unary = picture(rng, 4)
    sides = [rng.integers(12, 60)] * 2
    corner = place(rng, unary.shape, sides, margin=6)
    unary[box(corner, sides, 5)] = only([0], 4)
    unary[box(corner, sides, 4)] = [0, 1, 1, HELD]
    unary[box(corner, sides)] = [4, 0, 0, HELD]
    model = fw.Grid(unary, fw.Potts(rng.uniform(1.1, 1.6)))
    return Case(model, [(box(corner, sides, -2), np.array([0, 0.5, 0.5, 0]))])


def graph(rng):
    """A disc in a Delaunay graph of 10,000 sites."""
    points = rng.random((10_000, 2))
    triangles = spatial.Delaunay(points).simplices
    edges = np.unique(np.sort(np.concatenate([triangles[:, pair] for pair in ([0, 1], [1, 2], [0, 2])])), axis=0)
    unary = picture(rng, 5, (100, 100))[tuple((100 * points).astype(int).T)]
    distances = np.linalg.norm(points - rng.uniform(0.3, 0.7, 2), axis=1)
    inside = distances < np.sort(distances)[draw_side(rng, 40) ** 2]
    moat, *labels = rng.permutation(5)[: rng.integers(3, 5)]
    weights = weights_of(rng, len(labels))
    unary[edges[inside[edges].any(axis=1)]] = only([moat], 5)
    unary[inside] = only(labels, 5)
    unary[distances.argmin(), labels] -= np.log(weights)
    return Case(fw.Graph(unary, edges, fw.Potts(rng.uniform(2, 3))), [(inside, np.bincount(labels, weights, 5))])


def nested(rng):
    """A tied region inside another. The two are independent under a Potts cost, and joined under a linear one."""
    unary = picture(rng, 10)
    is_joint = rng.random() < 0.5
    pairwise = fw.Linear(rng.uniform(1.5, 2.5)) if is_joint else fw.Potts(rng.uniform(2, 4))
    count = rng.integers(2, 4) if is_joint else 2
    outer_labels = np.array([1, 4, 7][:count])
    inner_labels = outer_labels + 1
    inner_sides = [draw_side(rng, 14)] * 2
    sides = [inner_sides[0] + 2 * rng.integers(4, 15)] * 2
    corner = place(rng, unary.shape, sides)
    _, truth = plant(unary, corner, sides, table_of(pairwise, 10), 0, outer_labels, np.ones(count) / count)
    inner = box(np.add(corner, (sides[0] - inner_sides[0]) // 2), inner_sides)
    weights = weights_of(rng, count)
    unary[inner] = only(inner_labels, 10)
    unary[inner][2, 2, inner_labels] -= np.log(weights)
    ring = np.zeros(unary.shape[:-1], bool)
    ring[box(corner, sides)] = True
    ring[inner] = False
    outer_truth = np.bincount(outer_labels, weights, 10) if is_joint else truth
    return Case(fw.Grid(unary, pairwise), [(ring, outer_truth), (inner, np.bincount(inner_labels, weights, 10))])


def volume(rng):
    """A cube in 32 × 32 × 32 voxels."""
    unary = picture(rng, 6, (32, 32, 32))
    pairwise = fw.Potts(rng.uniform(1.5, 3)) if rng.random() < 0.5 else fw.Linear(rng.uniform(1.5, 2))
    moat, *labels = rng.permutation(6)[: rng.integers(3, 5)]
    region = plant_one(rng, unary, pairwise, labels, moat, largest=16)
    return Case(fw.Grid(unary, pairwise), [region])


def tables(rng):
    """An asymmetric table with a forbidden pair, a mask, and a temperature."""
    unary = picture(rng, 6)
    table = rng.uniform(2.5, 5, (6, 6)) * (1 - np.eye(6))
    table[4, 5] = np.inf
    moat, *labels = rng.permutation(5)[: rng.integers(3, 5)]
    region = plant_one(rng, unary, table, labels, moat)
    mask = rng.random(unary.shape[:-1]) > 0.05
    mask[tuple(slice(part.start - 1, part.stop + 1) for part in region[0])] = True
    temperature = rng.choice([0.1, 10])
    return Case(fw.Grid(unary * temperature, table * temperature, mask=mask), [region], temperature)


def chequered(rng):
    """Negative weights make a region a chequerboard, which has two phases."""
    unary = picture(rng, 4)
    sides = [draw_side(rng, 40)] * 2
    corner = place(rng, unary.shape, sides)
    pairwise = fw.Potts(rng.uniform(2, 4))
    inside, truth = plant(unary, corner, sides, table_of(pairwise, 4), 0, [1, 2], weights_of(rng, 2))
    weights = [np.ones(np.diff(unary[..., 0], axis=axis).shape) for axis in range(2)]
    weights[0][inside][:-1] = -1
    weights[1][inside][:, :-1] = -1
    like_centre = np.zeros(unary.shape[:-1], bool)
    like_centre[inside] = np.indices(sides).sum(axis=0) % 2 == 0
    return Case(fw.Grid(unary, pairwise, weights=weights), [(like_centre, truth)])


def outlined(rng):
    """A region with no data, which edges of no weight cut off from its surroundings. All its labels tie."""
    n_labels = rng.integers(2, 7)
    unary = picture(rng, n_labels)
    sides = [draw_side(rng, 40)] * 2
    labels = np.arange(n_labels)
    free = np.zeros((n_labels, n_labels))
    region = plant(unary, place(rng, unary.shape, sides), sides, free, 0, labels, weights_of(rng, n_labels))
    inside = np.zeros(unary.shape[:-1], int)
    inside[region[0]] = 1
    weights = [1.0 - abs(np.diff(inside, axis=axis)) for axis in range(2)]
    return Case(fw.Grid(unary, fw.Potts(rng.uniform(2, 4)), weights=weights), [region])


def factors(rng):
    """A factor graph of 70 × 70 sites, with a cost on each square of four that is not of one label."""
    unary = picture(rng, 4, (70, 70))
    moat, *labels = rng.permutation(4)[: rng.integers(3, 5)]
    region = plant_one(rng, unary, fw.Potts(0), labels, moat, largest=25)
    table = np.full((4,) * 4, rng.uniform(2, 4))
    table[(np.arange(4),) * 4] = 0
    sites = np.arange(70 * 70).reshape(70, 70)
    squares = np.stack([sites[:-1, :-1], sites[:-1, 1:], sites[1:, :-1], sites[1:, 1:]], axis=-1).reshape(-1, 4)
    terms = [((site,), costs) for site, costs in enumerate(unary.reshape(-1, 4))]
    model = fw.FactorGraph([4] * sites.size, terms + [(square, table) for square in squares])
    return Case(model, [(sites[region[0]].ravel(), region[1])])


DESIGN_KINDS = [potts, linear, several, noisy, faint, rough, graph, nested]
HELD_OUT_KINDS = [volume, tables, chequered, outlined, factors]


def make_case(kind, seed):
    return kind(np.random.default_rng([seed, *kind.__name__.encode()]))
