"""The prior on a sketch's depths, seen in parallel projection: flat faces, even angles and lengths, smooth curves.

Only depths vary, so every state reproduces the drawing exactly, and this prior is also the posterior (Han and Zhu,
2003). Its energy, at depths z, has four parts:

- Gaussian terms, (r · z)² / 2 for each row r. They keep faces flat and curves smooth.
- Similarity terms, weight · log(1 + s / (1 + saturation · s^0.85)) / 2, where s is the squared difference of two
  measures, such as two angles, over its tolerance. The heavy tail rewards equality without forcing it.
- A reward for each hidden corner that exists, which must be behind the face that covers it.
- A bounded reward for an opaque object that bulges towards the eye.

Lengths are in units of the sketch's size. Every term belongs to its highest junction, and counts only if that exists.
"""

from itertools import combinations
from math import acos, log, sqrt, tanh
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.shape.geometry import PARALLELOGRAM, as_xy, encloses
from fieldwalk.shape.sketch import Sketch

# The kinds of measure. On three junctions: the angle turned at the middle one, and that angle for each unit of length.
# On two: the logarithm of their distance, and the sine of the edge's slant away from the picture's plane.
ANGLE, LENGTH, CURVATURE, SLANT = range(4)

CLOSURE_REWARD = 30.0
"""The log prior density, in units of the sketch's size, that a hidden corner adds for closing a solid."""
_CONVEXITY_REWARD = 1.0  # Nats. It is small, so that the concave reading is still found.
_CONVEXITY_SHARPNESS = 10  # The reward is nearly full for a bulge of a fifth of the sketch's size.
_SATURATION_POWER = 0.85  # Just under 1, so that a saturated cost still slopes towards equality.
_TINY_SQUARE = 1e-12  # Keeps a length above zero, and a cosine within ±1.
_TINY_LENGTH = 1e-9

# The Gaussian terms
_MEAN_DEPTH_STIFFNESS = 30  # A picture says nothing about the mean depth, so it is pinned near zero.
_DEPTH_SIGMA = 3  # Wide: it only makes the prior proper.
_FLATNESS_SIGMA = 0.02  # How far a face's corner strays from its plane
_CURVE_ROUGHNESS = 0.6  # Larger lets a curve's depth wind more.
# For the differences of each order in a curve's depths: the factor, and the power of the spacing, in their sigma
_CURVE_SIGMAS = {1: (3, 1), 2: (3 * _CURVE_ROUGHNESS, 1.5), 3: (8 * _CURVE_ROUGHNESS, 2.5)}

_ALWAYS_PRESENT = 0  # The owner of terms that always count: junction 0 is never hidden.
_MAX_PARALLEL_SINE = 0.04  # Edges that are drawn this nearly parallel are taken to be parallel in space.


class _Similarity(NamedTuple):
    """How two measures tend to be equal. More weight gives more regular solids, and distorts irregular ones more."""

    weight: float
    tolerance: float
    """The difference that still counts as equal."""
    saturation: float = 0.0
    """How soon the cost levels off."""


_SATURATING = 0.1  # Lengths, and the angles of a triangle, are often just equal, but otherwise say little.
_TRIANGLE_ANGLES = _Similarity(weight=0.3, tolerance=0.01, saturation=_SATURATING)
_POLYGON_ANGLES = _Similarity(
    weight=4, tolerance=0.025
)  # An angle shares this weight among all the others of its face.
_ADJACENT_LENGTHS = _Similarity(weight=0.3, tolerance=0.004, saturation=_SATURATING)
_TRIANGLE_LENGTHS = _ADJACENT_LENGTHS._replace(weight=1.6)  # Any triangle is flat, so lengths must fix its depths.
_PARALLEL_SLANTS = _Similarity(weight=0.5, tolerance=0.04)
_NEARBY_CURVATURES = _Similarity(weight=3.0, tolerance=0.5)


class DepthPrior(NamedTuple):
    """The terms of the energy. A linear function of the depths is a row with one entry for each junction."""

    xy: Array
    gaussian_rows: Array
    """Linear functions of the depths, each standard normal."""
    gaussian_owners: Array
    measures: Array
    """A kind, and the three junctions that it is measured on. A measure on two ignores the third."""
    similar_pairs: Array
    """Two measures that tend to be equal, and their owner."""
    similarities: Array
    """For each pair: its weight, tolerance and saturation."""
    corner_guesses: Array
    """For each hidden corner, its likely depth as a linear function of the others'."""
    corner_covers: Array
    """For each hidden corner, the depth of the face in front of it."""
    convexity: Array
    """A linear function that is positive if an opaque object bulges towards the eye."""


@inline
def dot(row: Array, depths: Array) -> float:
    total = 0.0
    for i in range(len(row)):
        total += row[i] * depths[i]
    return total


@inline
def _measure(prior: DepthPrior, depths: Array, index: int) -> float:
    kind, a, b, c = prior.measures[index]
    xy = prior.xy
    x1 = xy[b, 0] - xy[a, 0]
    y1 = xy[b, 1] - xy[a, 1]
    z1 = depths[b] - depths[a]
    x2 = xy[c, 0] - xy[b, 0]
    y2 = xy[c, 1] - xy[b, 1]
    z2 = depths[c] - depths[b]
    length1 = sqrt(x1 * x1 + y1 * y1 + z1 * z1 + _TINY_SQUARE)
    length2 = sqrt(x2 * x2 + y2 * y2 + z2 * z2 + _TINY_SQUARE)
    if kind in (ANGLE, CURVATURE):
        turn = acos((x1 * x2 + y1 * y2 + z1 * z2) / (length1 * length2))
        return turn if kind == ANGLE else 2 * turn / (length1 + length2)
    return log(length1) if kind == LENGTH else z1 / length1


@routine
def energy(prior: DepthPrior, depths: Array, exists: Array, measured: Array) -> float:
    """Minus the log density. `measured` is workspace, with an entry for each measure."""
    total = -_CONVEXITY_REWARD * tanh(_CONVEXITY_SHARPNESS * dot(prior.convexity, depths))

    first_hidden = len(depths) - len(prior.corner_covers)
    for corner in range(first_hidden, len(depths)):
        if exists[corner]:
            in_view = depths[corner] < dot(prior.corner_covers[corner - first_hidden], depths)
            total += np.inf if in_view else -CLOSURE_REWARD

    for row in range(len(prior.gaussian_rows)):
        if exists[prior.gaussian_owners[row]]:
            total += dot(prior.gaussian_rows[row], depths) ** 2 / 2

    for index in range(len(measured)):
        measured[index] = _measure(prior, depths, index)
    for pair in range(len(prior.similar_pairs)):
        first, second, owner = prior.similar_pairs[pair]
        if exists[owner]:
            weight, tolerance, saturation = prior.similarities[pair]
            square = ((measured[first] - measured[second]) / tolerance) ** 2
            total += weight * log(1 + square / (1 + saturation * square**_SATURATION_POWER)) / 2
    return total


class _Terms:
    """The Gaussian and similarity terms of a prior, as they are collected."""

    def __init__(self, junction_count: int) -> None:
        self._junction_count = junction_count
        self.gaussian_rows: list[Array] = []
        self.gaussian_owners: list[int] = []
        self.measures: dict[tuple[int, ...], int] = {}
        self.similar_pairs: list[tuple[int, int, int]] = []
        self.similarities: list[_Similarity] = []

    def add_gaussians(self, junctions: list[int], coefficients: Array, sigma: float, owner: int) -> None:
        """Each row of `coefficients`, applied to the depths of `junctions`, is normal. A junction may be repeated."""
        rows = np.zeros((len(coefficients), self._junction_count))
        np.add.at(rows.T, np.array(junctions), coefficients.T)
        self.gaussian_rows.append(rows / sigma)
        self.gaussian_owners += [owner] * len(rows)

    def add_similarity(self, kind: int, first: list[int], second: list[int], similarity: _Similarity) -> None:
        """A measure of one kind tends to be equal on two lists of junctions."""
        owner = max(first + second)
        self.similar_pairs.append((self._measure_index(kind, first), self._measure_index(kind, second), owner))
        self.similarities.append(similarity)

    def _measure_index(self, kind: int, junctions: list[int]) -> int:
        if len(junctions) == 2:
            junctions = [*junctions, junctions[0]]
        return self.measures.setdefault((kind, *junctions), len(self.measures))


def _apexes(sketch: Sketch) -> set[int]:
    """The tips of pyramids, where four or more faces meet and all are triangles."""
    apexes = set()
    for junction in range(len(sketch.junctions)):
        face_sizes = [len(face) for face in sketch.faces if junction in face]
        if len(face_sizes) >= 4 and max(face_sizes) == 3:
            apexes.add(junction)
    return apexes


def _add_anchors(terms: _Terms, visible_count: int) -> None:
    visible = list(range(visible_count))
    scaled_mean = np.full((1, visible_count), _MEAN_DEPTH_STIFFNESS / visible_count)
    terms.add_gaussians(visible, scaled_mean, sigma=1, owner=_ALWAYS_PRESENT)
    terms.add_gaussians(visible, np.eye(visible_count), sigma=_DEPTH_SIGMA, owner=_ALWAYS_PRESENT)


def _add_face(terms: _Terms, face: list[int], design: Array, apexes: set[int]) -> None:
    """A face is flat, and its angles are even unless it is the side of a pyramid."""
    plane_residuals = np.eye(len(face)) - design[face] @ np.linalg.pinv(design[face])
    terms.add_gaussians(face, plane_residuals, sigma=_FLATNESS_SIGMA, owner=max(face))
    if apexes.intersection(face):
        return
    if len(face) == 3:
        similarity = _TRIANGLE_ANGLES
    else:
        similarity = _POLYGON_ANGLES._replace(weight=_POLYGON_ANGLES.weight / (len(face) - 1))
    corners = [[face[i - 2], face[i - 1], face[i]] for i in range(len(face))]
    for first, second in combinations(corners, 2):
        terms.add_similarity(ANGLE, first, second, similarity)


def _add_edge_pair(terms: _Terms, first: list[int], second: list[int], sketch: Sketch, apexes: set[int]) -> None:
    """Edges that meet tend to be equally long, and those that are drawn parallel to be parallel."""
    ends = set(first + second)
    if set(first) & set(second):
        # The edges up to a pyramid's tip are even with each other, but not with its base.
        if apexes.isdisjoint(first) == apexes.isdisjoint(second):
            in_triangle = any(ends == set(face) for face in sketch.faces)
            similarity = _TRIANGLE_LENGTHS if in_triangle or apexes else _ADJACENT_LENGTHS
            terms.add_similarity(LENGTH, first, second, similarity)
        return
    ratio = (np.diff(sketch.junctions[first]) / np.diff(sketch.junctions[second]))[0]
    parallel = abs(np.sin(np.angle(ratio))) < _MAX_PARALLEL_SINE
    # Within one face, its flatness already sees to this.
    if parallel and not any(ends <= set(face) for face in sketch.faces):
        aligned = second if ratio.real > 0 else second[::-1]
        terms.add_similarity(SLANT, first, aligned, _PARALLEL_SLANTS)


def _add_curve(terms: _Terms, curve: list[int], spacing: float) -> None:
    """A curve's depth is smooth, and its curvature tends to equal that two junctions on."""
    for order, (factor, power) in _CURVE_SIGMAS.items():
        differences = np.diff(np.eye(len(curve)), order, axis=0)
        terms.add_gaussians(curve, differences, sigma=factor * spacing**power, owner=_ALWAYS_PRESENT)
    corners = [curve[i : i + 3] for i in range(len(curve) - 2)]
    for first, second in zip(corners, corners[2:]):
        terms.add_similarity(CURVATURE, first, second, _NEARBY_CURVATURES)


def _visible_faces(sketch: Sketch) -> list[list[int]]:
    return [face for face in sketch.faces if max(face) < sketch.visible_count]


def _hidden_corner_rows(sketch: Sketch, design: Array) -> tuple[Array, Array]:
    """For each hidden corner, the depth that completes a parallelogram, and that of the face in front of it."""
    guesses = np.zeros((sketch.hidden_count, len(sketch.junctions)))
    covers = np.zeros_like(guesses)
    for row, corner in enumerate(range(sketch.visible_count, len(sketch.junctions))):
        own_face = next(face for face in sketch.faces if corner in face)
        guesses[row, own_face[:3]] = PARALLELOGRAM
        point = sketch.junctions[[corner]]
        front = next(face for face in _visible_faces(sketch) if encloses(sketch.junctions[face], point)[0])
        covers[row, front] = design[corner] @ np.linalg.pinv(design[front])
    return guesses, covers


def _convexity_row(sketch: Sketch, design: Array) -> Array:
    """The sum, over visible faces, of how far the centre stands in front of the plane through the outline."""
    row = np.zeros(len(sketch.junctions))
    if sketch.outline:
        outline_plane = np.linalg.pinv(design[sketch.outline])
        for face in _visible_faces(sketch):
            row[face] -= 1 / len(face)
            row[sketch.outline] += design[face].mean(axis=0) @ outline_plane
    return row


def depth_prior(sketch: Sketch) -> tuple[DepthPrior, float]:
    """The prior, and its unit of length in pixels: the junctions' mean distance from their centre."""
    count = len(sketch.junctions)
    unit = float(abs(sketch.junctions - sketch.junctions.mean()).mean())
    xy = as_xy(sketch.junctions) / unit
    # A plane is z = design · (a, b, c), so the pseudo-inverse of some rows fits one to those junctions' depths.
    design = np.column_stack([xy, np.ones(count)])
    apexes = _apexes(sketch)

    terms = _Terms(count)
    _add_anchors(terms, sketch.visible_count)
    for face in sketch.faces:
        _add_face(terms, face, design, apexes)
    on_curves = {junction for curve in sketch.curves for junction in curve}
    straight_edges = [edge for edge in sketch.edges.tolist() if on_curves.isdisjoint(edge)]
    for first, second in combinations(straight_edges, 2):
        _add_edge_pair(terms, first, second, sketch, apexes)
    for junction, edge, share in sketch.roots:
        gap_from_edge = np.array([[1, share - 1, -share]])
        terms.add_gaussians([junction, *edge], gap_from_edge, sigma=_FLATNESS_SIGMA, owner=_ALWAYS_PRESENT)
    for curve in sketch.curves:
        spacing = abs(np.diff(sketch.junctions[curve])).mean() / unit + _TINY_LENGTH
        _add_curve(terms, curve, spacing)

    corner_guesses, corner_covers = _hidden_corner_rows(sketch, design)
    prior = DepthPrior(
        xy=xy,
        gaussian_rows=np.vstack(terms.gaussian_rows),
        gaussian_owners=np.array(terms.gaussian_owners),
        measures=np.array(list(terms.measures), np.int64).reshape(-1, 4),
        similar_pairs=np.array(terms.similar_pairs, np.int64).reshape(-1, 3),
        similarities=np.array(terms.similarities, float).reshape(-1, 3),
        corner_guesses=corner_guesses,
        corner_covers=corner_covers,
        convexity=_convexity_row(sketch, design),
    )
    return prior, unit
