"""The faces of a sketch, among the cycles of its edges, and the corners that they may hide."""

from collections import Counter, deque
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.atoms import components
from fieldwalk.shape.geometry import PARALLELOGRAM, any_crossing, encloses

# A dense mesh has too many cycles to list, so the search stops at these. It finds the short ones first.
_MAX_FACE_CORNERS = 12
_MAX_SEARCHED_PATHS = 200_000

# Guesses at a hidden corner agree within this share of their edges' length, plus the margin in pixels.
_GUESS_TOLERANCE = 0.12
_GUESS_MARGIN = 2


class HiddenCorner(NamedTuple):
    """A corner that may lie behind an opaque object."""

    point: complex
    rims: list[list[int]]
    """For each face that meets there, its other junctions in order. The first and the last join the corner."""


def _neighbour_sets(edges: Array) -> list[set[int]]:
    neighbours = []
    for junction in range(edges.max(initial=0) + 1):
        incident = edges[(edges == junction).any(axis=1)]
        neighbours.append(set(incident.ravel().tolist()) - {junction})
    return neighbours


def _chordless_cycles(neighbours: list[set[int]]) -> list[list[int]]:
    """Each cycle with no chord, by breadth-first search. It starts at its lowest junction, towards the lower side."""
    cycles = []
    paths = deque([start, second] for start, near in enumerate(neighbours) for second in near if second > start)
    for _ in range(_MAX_SEARCHED_PATHS):
        if not paths:
            break
        path = paths.popleft()
        start = path[0]
        interior = set(path[1:-1])
        for step in neighbours[path[-1]]:
            if step <= start or step in path or neighbours[step] & interior:
                continue
            if start in neighbours[step]:
                if step > path[1]:
                    cycles.append([*path, step])
            elif len(path) + 1 < _MAX_FACE_CORNERS:
                paths.append([*path, step])
    return cycles


def _is_empty(cycle: list[int], junctions: Array, edges: Array) -> bool:
    """Whether no other edge has its midpoint inside the cycle."""
    on_cycle = np.isin(edges, cycle).all(axis=1)
    midpoints = junctions[edges[~on_cycle]].mean(axis=1)
    return not encloses(junctions[cycle], midpoints).any()


def _leaves_one_piece(cycle: list[int], junctions: Array, edges: Array) -> bool:
    """Whether the cycle's neighbours would still be connected without it."""
    end_on_cycle = np.isin(edges, cycle)
    ends_on_cycle = end_on_cycle.sum(axis=1)
    pieces = components(len(junctions), edges[ends_on_cycle == 0])
    leaving = ends_on_cycle == 1
    outer_ends = edges[leaving][~end_on_cycle[leaving]]
    return len(set(pieces[outer_ends])) <= 1


def find_faces(junctions: Array, edges: Array, *, opaque: bool) -> list[list[int]]:
    """Opaque faces are the cycles with nothing inside. A wire frame's are those whose removal leaves one piece."""
    is_face = _is_empty if opaque else _leaves_one_piece
    faces = []
    for cycle in _chordless_cycles(_neighbour_sets(edges)):
        sides = np.column_stack([cycle, np.roll(cycle, 1)])
        if is_face(cycle, junctions, edges) and not any_crossing(junctions, sides):
            faces.append(cycle)
    return faces


def _faces_per_edge(faces: list[list[int]]) -> Counter[frozenset[int]]:
    return Counter(frozenset((face[i - 1], face[i])) for face in faces for i in range(len(face)))


def is_closed_solid(junctions: Array, edges: Array) -> bool:
    """Whether a wire frame has three or more edges at every junction, and two faces at every edge."""
    degrees = np.bincount(edges.ravel(), minlength=1)
    if degrees.min() < 3:
        return False
    faces_per_edge = _faces_per_edge(find_faces(junctions, edges, opaque=False))
    return all(faces_per_edge[frozenset(edge)] == 2 for edge in edges.tolist())


def find_outline(faces: list[list[int]]) -> list[int]:
    """The junctions of the edges that border only one face."""
    outer_edges = [edge for edge, count in _faces_per_edge(faces).items() if count == 1]
    return sorted({junction for edge in outer_edges for junction in edge})


def _unfinished_faces(neighbours: list[set[int]], faces: list[list[int]]) -> list[list[int]]:
    """Paths of three junctions that lie in no face, and whose ends each lack the third edge of a solid's corner."""
    open_corners = [junction for junction, near in enumerate(neighbours) if len(near) == 2]
    rims = []
    for first, last in combinations(open_corners, 2):
        for middle in neighbours[first] & neighbours[last]:
            if not any({first, middle, last} <= set(face) for face in faces):
                rims.append([first, middle, last])
    return rims


def find_hidden_corners(junctions: Array, edges: Array, faces: list[list[int]]) -> list[HiddenCorner]:
    """The points behind a face at which two or more unfinished faces would close as parallelograms."""
    neighbours = _neighbour_sets(edges)
    rims = _unfinished_faces(neighbours, faces)
    guesses = np.array([junctions[rim] @ PARALLELOGRAM for rim in rims])
    corners = []
    for index, rim in enumerate(rims):
        edge_length = abs(np.diff(junctions[rim])).mean()
        agreeing = np.flatnonzero(abs(guesses - guesses[index]) < _GUESS_TOLERANCE * edge_length + _GUESS_MARGIN)
        if len(agreeing) < 2 or agreeing[0] != index:  # A corner is found once, from the first of its rims.
            continue
        point = guesses[agreeing].mean()
        if any(encloses(junctions[face], np.array([point]))[0] for face in faces):
            parallelograms = [rims[other] for other in agreeing]
            ends = sorted({end for first, _, last in parallelograms for end in (first, last)})
            triangles = [[first, last] for first, last in combinations(ends, 2) if last in neighbours[first]]
            corners.append(HiddenCorner(point, parallelograms + triangles))
    return corners
