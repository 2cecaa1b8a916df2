"""Straight edges, and the junctions where they end. Edges that merely cross run on through each other.

A line is its two ends. Each straight piece of the skeleton seeds one, which is refitted and extended along the ink.
Ends are then clustered into junctions, best fit first. Lengths are in pixels.
"""

from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import sample
from fieldwalk.shape.geometry import segment_distances, simplify, unique_edges
from fieldwalk.shape.ink import Ink

# Seeds. Lower limits find shorter edges, and more false ones inside junctions.
_STRAIGHTNESS = 1.8  # How far a seed may stray from its chord
_MIN_SEED_LENGTH = 4
_MIN_NEW_POINTS = 3  # A seed needs more points than this, and than the share below, that no earlier line covers.
_MIN_NEW_SHARE = 0.3
_COVER_MARGIN = 1  # A line covers the points within this of its ink.
_TRIMMED_PARTS = 6  # A skeleton swerves into its junctions, so a seed loses a sixth at each end.

# Fitting
_INLIER_DISTANCES = (1.5, 1.5, 1.2, 1.0, 1.0)  # For each round. They shrink as the line's direction improves.
_MIN_INLIERS = 4
_MIN_LENGTH_IN_WIDTHS = 2.5  # A line must be longer than a junction's blot: this many widths, and the margin.
_MIN_LENGTH_MARGIN = 4

# Junctions. Each tolerance is a multiple of the ink's width, plus a margin for errors in the fit.
_PULL_TO_ENDS = 0.04  # Weak, so that it matters only where lines are nearly parallel.
_MIN_SINE = 0.05
_MERGING_MARGIN = 1.5
_OVERSHOOT_MARGIN = 2
_UNDERSHOOT_MARGIN = 4
_SIDEWAYS_MARGIN = 2
_SEARCH_WIDTHS = 10  # Ends farther apart than this and its margin are not tried together.
_SEARCH_MARGIN = 25
_T_JUNCTION_MARGIN = 3


def _inked_length(inked: Array, passable: Array, start: complex, direction: complex) -> int:
    """How many whole pixels one can go from `start` to the last ink before any paper. No-data is neither."""
    places = start + direction * np.arange(0, np.hypot(*inked.shape), 1.0)
    before_paper = places[: (sample(passable, places) < 0.5).argmax()]
    return int(np.flatnonzero(sample(inked, before_paper) >= 0.5).max(initial=-1)) + 1


def _grow_line(seed: Array, points: Array, inked: Array, passable: Array) -> Array:
    """The line through the skeleton's `points` near a seed, as far as the ink goes each way."""
    line = seed
    for max_distance in _INLIER_DISTANCES:
        inliers = points[segment_distances(points, line) < max_distance]
        if len(inliers) < _MIN_INLIERS:
            break
        centroid = inliers.mean()
        # Squaring doubles each angle, so opposite offsets add up. Half the sum's angle is the principal axis.
        direction = np.exp(0.5j * np.angle(np.square(inliers - centroid).sum()))
        seed_position = ((seed.mean() - centroid) / direction).real
        middle = centroid + direction * seed_position
        backward = _inked_length(inked, passable, middle, -direction)
        forward = _inked_length(inked, passable, middle, direction)
        if min(backward, forward) == 0:
            break
        line = middle + direction * np.array([-backward, forward])
    return line


def _is_worth_growing(seed: Array, lines: list[Array], width: float) -> bool:
    uncovered = np.ones(len(seed), bool)
    for line in lines:
        uncovered &= segment_distances(seed, line) > width / 2 + _COVER_MARGIN
    is_new = uncovered.sum() > max(_MIN_NEW_POINTS, _MIN_NEW_SHARE * len(seed))
    return bool(is_new and abs(seed[-1] - seed[0]) > _MIN_SEED_LENGTH)


def find_lines(paths: list[Array], ink: Ink) -> Array:
    """The two ends of each straight edge that the paths follow, found longest first."""
    points = np.concatenate(paths)
    inked = ink.mask.astype(np.float32)
    passable = (ink.mask | ink.unseen).astype(np.float32)
    # A blank border ends every line that would leave the picture.
    passable[[0, -1], :] = 0
    passable[:, [0, -1]] = 0
    seeds = []
    for path in paths:
        seeds += [path[first : last + 1] for first, last in pairwise(simplify(path, _STRAIGHTNESS))]

    lines: list[Array] = []
    for seed in sorted(seeds, key=len, reverse=True):
        if _is_worth_growing(seed, lines, ink.width):
            trim = len(seed) // _TRIMMED_PARTS
            line = _grow_line(seed[[trim, -1 - trim]], points, inked, passable)
            if abs(line[1] - line[0]) > _MIN_LENGTH_IN_WIDTHS * ink.width + _MIN_LENGTH_MARGIN:
                lines.append(line)
    return np.array(lines, complex).reshape(-1, 2)


class _LineEnds:
    """The ends of some lines. End 2i is the start of line i, and end 2i + 1 is its stop."""

    def __init__(self, lines: Array, width: float) -> None:
        self.points = lines.ravel()
        self._starts = lines[:, 0]
        self._chords = lines[:, 1] - lines[:, 0]
        self._lengths = abs(self._chords)
        self._directions = self._chords / self._lengths
        self._width = width

    def meeting_point(self, ends: list[int]) -> complex:
        """The point nearest to the ends' lines, by least squares. Where they are parallel, it is drawn to the ends."""
        lines = np.array(ends) // 2
        centre = self.points[ends].mean()
        normals = 1j * self._chords[lines] / self._lengths[lines]
        offsets = ((self._starts[lines] - centre) / normals).real
        matrix = np.vstack([np.column_stack([normals.real, normals.imag]), _PULL_TO_ENDS * np.eye(2)])
        x, y = np.linalg.lstsq(matrix, np.append(offsets, [0, 0]))[0]
        return centre + x + 1j * y

    def misfit(self, ends: list[int]) -> float:
        """How far the ends are from their meeting point, where 1 is the most that one junction allows."""
        lines, is_stop = np.divmod(ends, 2)
        if len(set(lines)) < len(lines):
            return np.inf  # A line cannot have both of its ends at one junction.
        width = self._width
        directions = self._directions[lines]
        outward = directions * np.where(is_stop, 1, -1)
        # The real part is how far each end lies beyond the meeting point, and the imaginary part is sideways.
        offsets = (self.points[ends] - self.meeting_point(ends)) / outward

        # Two strokes stay merged for longer the shallower their angle, and a line's ink seems to run on that far.
        sines = abs((directions[:, None] / directions).imag) + np.eye(len(lines))
        merged_length = (width / 2 + _MERGING_MARGIN) / sines.min(axis=1).clip(_MIN_SINE)
        max_overshoot = np.minimum(merged_length + width / 2 + _OVERSHOOT_MARGIN, self._lengths[lines] / 2)

        overshoot = offsets.real / max_overshoot
        undershoot = -offsets.real / (width + _UNDERSHOOT_MARGIN)
        sideways = abs(offsets.imag) / (width / 4 + _SIDEWAYS_MARGIN)
        return float(np.max([overshoot, undershoot, sideways]))


def join_lines(lines: Array, width: float) -> tuple[Array, Array]:
    """The junctions, and each edge as two of them."""
    ends = _LineEnds(lines, width)
    are_near = abs(ends.points[:, None] - ends.points) < _SEARCH_WIDTHS * width + _SEARCH_MARGIN
    near_pairs = np.argwhere(np.triu(are_near, 1)).tolist()
    clusters = DisjointSet(range(lines.size))
    for misfit, (first, second) in sorted((ends.misfit(pair), pair) for pair in near_pairs):
        if misfit < 1 and ends.misfit(sorted(clusters.subset(first) | clusters.subset(second))) < 1:
            clusters.merge(first, second)

    junctions = []
    junction_of_end = np.empty(lines.size, int)
    for junction, cluster in enumerate(map(sorted, clusters.subsets())):
        junction_of_end[cluster] = junction
        junctions.append(ends.meeting_point(cluster))
    return np.array(junctions, complex), unique_edges(junction_of_end.reshape(-1, 2))


def split_at_t_junctions(junctions: Array, edges: Array, width: float) -> Array:
    """Edges, divided wherever a junction of fewer than three lies on them. In a wire frame nothing is hidden there."""
    pairs = edges.tolist()
    degrees = np.bincount(edges.ravel())
    for junction in np.flatnonzero(degrees < 3).tolist():
        others = [pair for pair in pairs if junction not in pair]
        gaps = [float(segment_distances(junctions[junction], junctions[pair])) for pair in others]
        if others and min(gaps) < width + _T_JUNCTION_MARGIN:
            nearest = others[int(np.argmin(gaps))]
            pairs.remove(nearest)
            pairs += [[end, junction] for end in nearest]
    return unique_edges(pairs)
