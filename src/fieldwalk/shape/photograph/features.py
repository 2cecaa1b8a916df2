"""What is measured of each atom to tell its role: its look, its place, its regions' outlines, and what it resembles.

Every feature is the same in a mirror image, and lengths are shares of the picture's sides.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred, totals
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.shape.photograph.regions import Regions

_BLACK = 0.05  # Added to the lightness, so that ratios do not magnify the noise in shadows
_FAINT_GRADIENT = 0.004  # About one grey level for each pixel
_TENSOR_BLUR = 2
_STRAIGHT_POWER = 4  # Of an edge's coherence, so that only straight ones count
_SIDE_PER_STRIP = 16  # The strips along the sides are wider than the frames that many photographs have.
_STEP_COST = 0.02  # Of crossing a border that has no strength
_TINY = 1e-6


def _edge_maps(lightness: Array) -> list[Array]:
    """Roughness, then how much the edges are straight, upright and straight, and level."""
    down, right = (part[1:-1, 1:-1] for part in np.gradient(np.pad(lightness, 1, "edge")))
    energy = right**2 + down**2
    roughness = np.log1p(np.sqrt(energy) / _FAINT_GRADIENT)
    # Squaring a complex gradient doubles its angle, so the real part is 1 on an upright edge and −1 on a level one.
    tensor = blurred(np.square(right + 1j * down), _TENSOR_BLUR) / (blurred(energy, _TENSOR_BLUR) + _FAINT_GRADIENT**2)
    return [roughness, abs(tensor) ** _STRAIGHT_POWER, tensor.real.clip(0) ** _STRAIGHT_POWER, -tensor.real]


def _ranks(values: Array, shares: Array) -> Array:
    """The share of the picture that has a lower value than each atom."""
    return (values[:, None] > values) @ shares


def _side_strips(regions: Regions) -> Array:
    """Each atom's share of the strips along the top, bottom, left and right, shaped (atoms, 4)."""
    labels = regions.atoms.map
    rows, columns = (size // _SIDE_PER_STRIP + 1 for size in labels.shape)
    strips = labels[:rows], labels[-rows:], labels[:, :columns], labels[:, -columns:]
    return np.column_stack([np.bincount(strip.ravel(), minlength=len(regions.shares)) / strip.size for strip in strips])


def _looks(regions: Regions) -> Array:
    """Colour and texture, both as they are and beside the rest of the picture's."""
    boundary = regions.boundary * regions.coverage.bridged
    colours = regions.colours
    roughness, straight, upright, level = _edge_maps(colours[..., 0])
    means = regions.atom_means([*np.moveaxis(colours, -1, 0), roughness, straight, upright, level, boundary])
    lightness = means[:, 0].clip(0) + _BLACK
    hues = means[:, 1:3] / lightness[:, None]
    absolute = np.column_stack([lightness, hues, np.hypot(*hues.T), means[:, 3:]])
    compared = np.column_stack([np.log(lightness), hues, means[:, 3]])
    ranks = [_ranks(values, regions.shares) for values in (lightness, means[:, 3])]
    return np.column_stack([absolute, compared - regions.shares @ compared, *ranks, lightness / lightness.max()])


def _columns(regions: Regions) -> Array:
    """What lies between each atom and the top of the picture, and then the bottom: borders, and upright edges."""
    margin = len(regions.boundary) // (2 * _SIDE_PER_STRIP)
    boundary = regions.boundary * regions.coverage.bridged
    boundary[:margin] = 0
    boundary[len(boundary) - margin :] = 0
    maps = []
    for order in (1, -1):
        maps.append(np.maximum.accumulate(boundary[::order])[::order])
        maps.append(np.sqrt(np.cumsum(boundary[::order], axis=0)[::order] / len(boundary)))
    return regions.atom_means(maps)


def _outlines(regions: Regions, places: Array, strips: Array, looks: Array) -> Array:
    """Of each atom's region, on average: its size, extent, sides of the picture touched, and contrast at its border."""
    atoms = regions.atoms
    samples = regions.samples
    sizes = regions.region_totals(regions.shares[:, None])[..., 0]
    centres = regions.region_means(places)
    spreads = np.sqrt((regions.region_means(places**2) - centres**2).clip(0))
    top, bottom, left, right = np.moveaxis(np.sqrt(regions.region_totals(strips)), -1, 0)

    # Each border is seen from both sides, and counts where it parts two regions.
    here, there = np.vstack([atoms.pairs, atoms.pairs[:, ::-1]]).T
    offsets = places[there] - places[here]
    downward = offsets[:, 1] / (np.hypot(*offsets.T) + _TINY)
    steps = np.column_stack([np.ones(len(here)), np.tile(atoms.strengths, 2), downward, looks[there] - looks[here]])
    lengths = np.tile(atoms.lengths, 2) / regions.coverage.count**0.5
    sample, border = np.nonzero(~np.tile(regions.joined, 2))
    sums = totals(samples[sample, here[border]], lengths[:, None] * steps, samples.max() + 1, border)[samples]
    perimeters = sums[..., 0]
    contrasts = sums[..., 1:] / (perimeters[..., None] + _TINY)

    shapes = [np.sqrt(sizes), np.log(sizes), np.log1p(perimeters / np.sqrt(sizes))]
    positions = [abs(centres[..., 0]), centres[..., 1], top, bottom, left + right, np.minimum(left, right)]
    return np.dstack([*shapes, *positions, spreads, contrasts]).mean(axis=0)


def _paths(regions: Regions, strips: Array) -> Array:
    """The borders to be crossed to reach the top, the bottom, the nearer side and the farther one."""
    atoms = regions.atoms
    count = len(strips)
    graph = sparse.csr_array((atoms.strengths**2 + _STEP_COST, tuple(atoms.pairs.T.astype(np.int32))), (count, count))
    top, bottom, left, right = (
        sparse.csgraph.dijkstra(graph, directed=False, indices=np.flatnonzero(strip), min_only=True)
        for strip in strips.T
    )
    return np.tanh(np.column_stack([top, bottom, np.minimum(left, right), np.maximum(left, right)]))


def _resemblances(regions: Regions, vectors: Array, places: Array, strips: Array) -> Array:
    """Where the atoms that resemble each one lie: how much of each strip they fill, their height and their spread."""
    distances = cdist(vectors, vectors, "sqeuclidean")
    typical = regions.shares @ distances @ regions.shares + _TINY
    likeness = np.exp(-4 * distances / typical)  # It falls by e at half the typical distance.
    top, bottom, left, right = np.sqrt(likeness @ strips).T
    sizes = likeness @ regions.shares
    weights = likeness * regions.shares / sizes[:, None]
    centres = weights @ places
    spreads = np.sqrt((weights @ places**2 - centres**2).clip(0))
    return np.column_stack([top, bottom, left + right, np.minimum(left, right), np.sqrt(sizes), centres[:, 1], spreads])


def _atom_embeddings(regions: Regions) -> Array:
    embedding = regions.embedding
    cells = resized_labels(np.arange(embedding[..., 0].size).reshape(embedding.shape[:2]), regions.boundary.shape)
    listed = regions.coverage.listed
    sums = totals(
        listed(regions.atoms.map), embedding.reshape(-1, embedding.shape[-1]), len(regions.shares), listed(cells)
    )
    return sums / regions.atoms.areas[:, None]


def features(regions: Regions) -> Array:
    """A row for each atom."""
    places = (regions.centres + 0.5) / regions.boundary.shape[::-1] - 0.5
    strips = _side_strips(regions)
    looks = _looks(regions)
    local = np.column_stack([looks, _columns(regions), _paths(regions, strips)])
    colours = regions.atom_means(list(np.moveaxis(regions.colours, -1, 0)))
    # Lightness, hue and roughness come first among the looks, and straightness follows them.
    return np.column_stack(
        [
            abs(places[:, 0]),
            places[:, 1],
            np.log(regions.shares * len(places)),
            local,
            regions.region_means(local).mean(axis=0),
            _outlines(regions, places, strips, looks[:, :5]),
            _resemblances(regions, _atom_embeddings(regions), places, strips),
            _resemblances(regions, colours, places, strips),
            np.broadcast_to(regions.shares @ looks[:, 4:7], (len(places), 3)),
        ]
    )
