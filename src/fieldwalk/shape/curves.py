"""Sketches of objects that are drawn with curves, such as stems and rings. Lengths are in pixels."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.shape.geometry import segment_distances, simplify
from fieldwalk.shape.sketch import Root, Sketch

_SMOOTHING = 2  # Along a path, to remove the staircase of its pixels

# A skeleton swerves into its junctions and sprouts spurs there, within two line widths plus these margins.
_SWERVE_MARGIN = 3
_SPUR_MARGIN = 4

# A piece of a path is curved if the polyline that follows it turns gently, and the same way, at both of its ends.
_POLYLINE_TOLERANCE = 1.5
_MAX_GENTLE_TURN = 0.7  # Radians
_MIN_TURN_PRODUCT = 0.01
_MIN_CURVED_SHARE = 0.25  # Of an object's length

# More junctions follow a curve more closely, and each adds a depth to sample.
_JUNCTION_SPACING = 10
_MAX_JUNCTIONS_PER_CURVE = 28


def _smoothed(path: Array) -> Array:
    return ndimage.gaussian_filter1d(path, _SMOOTHING, mode="nearest")


def _pieces_and_turns(path: Array, width: float) -> tuple[Array, Array]:
    """The straight pieces of a polyline that follows a path away from its ends, and the angles between them."""
    trim = round(2 * width + _SWERVE_MARGIN)
    inner = _smoothed(path)[trim:-trim]
    pieces = np.diff(inner[simplify(inner, _POLYLINE_TOLERANCE)])
    return pieces, np.angle(pieces[1:] * pieces[:-1].conj())


def is_curved(paths: list[Array], width: float) -> bool:
    """Whether much of the length turns gently, again and again."""
    curved_length = 0.0
    for path in paths:
        pieces, turns = _pieces_and_turns(path, width)
        gentle = abs(turns) < _MAX_GENTLE_TURN
        same_way = turns[1:] * turns[:-1] > _MIN_TURN_PRODUCT
        curved = gentle[1:] & gentle[:-1] & same_way
        curved_length += abs(pieces[1:-1])[curved].sum()
    total_length = sum(abs(np.diff(path)).sum() for path in paths)
    return curved_length > _MIN_CURVED_SHARE * total_length


def _has_free_end(path: Array, paths: list[Array]) -> bool:
    """Whether no other path stops at one of its ends."""
    for end in (path[0], path[-1]):
        meeting = [other for other in paths if end in (other[0], other[-1])]
        if len(meeting) == 1:
            return True
    return False


def is_stem(path: Array, paths: list[Array], width: float) -> bool:
    """Whether one of an object's `paths` has a free end, and turns more than once, for the most part gently."""
    if not _has_free_end(path, paths):
        return False
    _, turns = _pieces_and_turns(path, width)
    return len(turns) > 1 and bool(np.median(abs(turns)) < _MAX_GENTLE_TURN)


def _evenly_spaced(path: Array, arc_lengths: Array) -> Array:
    """Points along the smoothed path. Its ends stay exactly where they are, because other paths share them."""
    length = arc_lengths[-1]
    count = int(np.clip(length / _JUNCTION_SPACING, 2, _MAX_JUNCTIONS_PER_CURVE))
    smooth = _smoothed(path)
    smooth[[0, -1]] = path[[0, -1]]
    points = np.interp(np.linspace(0, length, count), arc_lengths, smooth)
    points[[0, -1]] = path[[0, -1]]
    return points


def sketch_curves(paths: list[Array], width: float) -> Sketch:
    """Each path as a chain of evenly spaced junctions."""
    index_of_point: dict[complex, int] = {}
    curves = []
    for path in paths:
        arc_lengths = np.append(0, abs(np.diff(path)).cumsum())
        min_length = 2 * width + _SPUR_MARGIN if _has_free_end(path, paths) else 0
        if arc_lengths[-1] > min_length:
            points = _evenly_spaced(path, arc_lengths).tolist()
            curves.append([index_of_point.setdefault(point, len(index_of_point)) for point in points])
    edges = [(first, second) for curve in curves for first, second in pairwise(curve) if first != second]
    return Sketch(
        junctions=np.array(list(index_of_point), complex),
        edges=np.array(edges, int).reshape(-1, 2),
        faces=[],
        curves=curves,
        hidden_count=0,
        outline=[],
    )


def _root(junction: int, point: complex, block: Sketch) -> tuple[float, Root]:
    """How far a curve's end is from the nearest visible edge of a block, and its place on that edge."""
    edges = block.edges[(block.edges < block.visible_count).all(axis=1)]
    gaps = [float(segment_distances(np.array(point), block.junctions[edge])) for edge in edges]
    first, second = edges[np.argmin(gaps)].tolist()
    start, stop = block.junctions[[first, second]]
    share = np.clip(((point - start) / (stop - start)).real, 0, 1)
    return min(gaps), Root(junction, (first, second), float(share))


def with_stems(block: Sketch, stems: Sketch) -> Sketch:
    """One object of a block and some curves, each of which grows from an edge at its nearer end."""
    offset = block.visible_count
    # The hidden corners must stay last, so the curves' junctions go before them.
    moved = np.arange(len(block.junctions))
    moved[offset:] += len(stems.junctions)
    roots = []
    for curve in stems.curves:
        ends = [_root(offset + end, stems.junctions[end], block) for end in (curve[0], curve[-1])]
        roots.append(min(ends)[1])
    return block._replace(
        junctions=np.insert(block.junctions, offset, stems.junctions),
        edges=np.vstack([moved[block.edges], offset + stems.edges]),
        faces=[moved[face].tolist() for face in block.faces],
        curves=[[offset + junction for junction in curve] for curve in stems.curves],
        roots=tuple(roots),
    )
