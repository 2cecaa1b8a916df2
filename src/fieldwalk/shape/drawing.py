"""From the sketches of a drawing to its distinct solutions in three dimensions.

Objects are sampled independently, and sample i of each makes sample i of the drawing. A few samples are chosen to stand
for all, polished to their nearest peaks, and weighed.
"""

import numpy as np
from scipy.spatial.distance import cdist

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.alternatives import first_duplicates, k_adventurers, nearest_solutions, weigh_solutions
from fieldwalk.mcmc.runner import chain_generators, run_chains
from fieldwalk.shape.geometry import as_xy
from fieldwalk.shape.lifting import DepthSampler, Population
from fieldwalk.shape.mesh import Shape
from fieldwalk.shape.prior import depth_prior
from fieldwalk.shape.sketch import Sketch

_DUPLICATE_DISTANCE = 0.2  # Depths that differ by less than this share of an object's size are one reading.
_MAX_CANDIDATES = 120  # Solutions are chosen among this many samples, as the time grows with its square.


def _assemble(sketches: list[Sketch], depths: list[Array], existing: list[Array], weight: float) -> Shape:
    """One solution for all the objects. Nothing says which is in front, so each has a mean depth of zero."""
    vertices = []
    edges = []
    hidden = []
    faces: list[list[int]] = []
    curves: list[list[int]] = []
    first_vertex = 0
    for sketch, z, exists in zip(sketches, depths, existing):
        vertex_of_junction = first_vertex + exists.cumsum() - 1
        first_vertex += exists.sum()
        points = np.column_stack([as_xy(sketch.junctions), z - z[exists].mean()])
        is_hidden = np.arange(len(z)) >= sketch.visible_count
        edge_exists = exists[sketch.edges].all(axis=1)
        vertices.append(points[exists])
        hidden.append(is_hidden[exists])
        edges.append(vertex_of_junction[sketch.edges[edge_exists]])
        faces += [vertex_of_junction[face].tolist() for face in sketch.faces if exists[face].all()]
        curves += [vertex_of_junction[curve].tolist() for curve in sketch.curves]
    return Shape(np.vstack(vertices), np.vstack(edges), faces, curves, np.concatenate(hidden), weight)


def _features(sketches: list[Sketch], populations: list[Population]) -> Array:
    """A row for each sample. Within an object, the distance between rows is the RMS difference in visible depths."""
    columns = []
    for sketch, population in zip(sketches, populations):
        depths = population.depths[:, : sketch.visible_count]
        centred = depths - depths.mean(axis=1, keepdims=True)
        columns.append(centred / sketch.visible_count**0.5)
    return np.hstack(columns)


def lift(sketches: list[Sketch], count: int, run: Run) -> tuple[list[Shape], Array]:
    """Up to `count` solutions, and the standard deviation of the first one's depths among the samples nearest to it."""
    priors, units = zip(*map(depth_prior, sketches))
    samplers = [DepthSampler(prior, random) for prior, random in zip(priors, chain_generators(run, len(priors)))]
    draws = run_chains([sampler.chain for sampler in samplers], run)
    samples = [Population.concatenate(own_draws) for own_draws in draws]
    features = _features(sketches, samples)

    candidates = run.random.permutation(len(features))[:_MAX_CANDIDATES]
    chosen = candidates[k_adventurers(cdist(features[candidates], features[candidates]), count).rows]
    peaks = [population.take(chosen) for population in samples]
    for sampler, population in zip(samplers, peaks):
        sampler.polish(population, run.overdue)

    # Two samples may have climbed to the same peak.
    peak_features = _features(sketches, peaks)
    distinct = np.unique(first_duplicates(cdist(peak_features, peak_features), _DUPLICATE_DISTANCE))
    distances = cdist(peak_features[distinct], features)
    order, weights = weigh_solutions(distances)

    shapes = []
    for row, weight in zip(distinct[order], weights.tolist()):
        depths = [unit * population.depths[row] for unit, population in zip(units, peaks)]
        existing = [population.exists[row] for population in peaks]
        shapes.append(_assemble(sketches, depths, existing, weight))

    best = distinct[order[0]]
    near_best = nearest_solutions(distances) == order[0]
    deviations = []
    for unit, population, peak in zip(units, samples, peaks):
        deviation = population.depths[near_best].std(axis=0)
        deviations.append(unit * deviation[peak.exists[best]])
    return shapes, np.concatenate(deviations)
