"""From a drawing's ink to a sketch of each object: a wire frame, an opaque block, curves, or a block with stems."""

import numpy as np
from skimage import measure

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.shape.curves import is_curved, is_stem, sketch_curves, with_stems
from fieldwalk.shape.faces import find_faces, find_hidden_corners, find_outline, is_closed_solid
from fieldwalk.shape.geometry import any_crossing, segment_distances
from fieldwalk.shape.ink import Ink
from fieldwalk.shape.lines import find_lines, join_lines, split_at_t_junctions
from fieldwalk.shape.refine import refine
from fieldwalk.shape.skeleton import skeleton_paths
from fieldwalk.shape.sketch import Sketch

MAX_PATHS = 400
"""A picture with more strokes between junctions is too busy to be a drawing."""

# Refining takes a time that grows with the cube of the number of junctions, and each try may end in a local minimum.
_MAX_REFINED_JUNCTIONS = 24
_REFINING_TRIES = 4

# Straight lines explain an object unless more than this share of its skeleton is beyond a margin, in pixels, of them.
_MAX_UNEXPLAINED_SHARE = 0.1
_EXPLAINED_MARGIN = 2


def _lines_explain(lines: Array, paths: list[Array], width: float) -> bool:
    if not len(lines):
        return False
    points = np.concatenate(paths)
    gaps = np.min([segment_distances(points, line) for line in lines], axis=0)
    unexplained = gaps > width / 2 + _EXPLAINED_MARGIN
    return unexplained.mean() <= _MAX_UNEXPLAINED_SHARE


def _wire_frame(junctions: Array, edges: Array) -> Sketch:
    faces = find_faces(junctions, edges, opaque=False)
    return Sketch(junctions, edges, faces, curves=[], hidden_count=0, outline=[])


def _closed_wire_frame(junctions: Array, edges: Array, ink: Ink, pool: WorkerPool) -> Sketch | None:
    """The wire frame of a closed solid, refined if need be, or None if no such frame draws the ink."""
    if is_closed_solid(junctions, edges):
        return _wire_frame(junctions, edges)
    if len(junctions) > _MAX_REFINED_JUNCTIONS or ink.shaded or pool.overdue():
        return None
    keys = np.arange(_REFINING_TRIES, dtype=np.uint64)  # Fixed, so that a drawing's sketch is the same for every seed.
    frames = pool.map(lambda key: refine(junctions, edges, ink.strength, ink.width, key, pool.overdue), keys)
    for frame in sorted(frames, key=lambda frame: frame.energy):
        if is_closed_solid(frame.junctions, frame.edges):
            return _wire_frame(frame.junctions, frame.edges)
    return None


def _opaque_block(junctions: Array, edges: Array) -> Sketch:
    """The visible faces, followed by the corners, edges and faces that may be behind them."""
    faces = find_faces(junctions, edges, opaque=True)
    outline = find_outline(faces)
    hidden_corners = find_hidden_corners(junctions, edges, faces)
    for corner in hidden_corners:
        index = len(junctions)
        ends = sorted({end for rim in corner.rims for end in (rim[0], rim[-1])})
        junctions = np.append(junctions, corner.point)
        edges = np.vstack([edges, [(end, index) for end in ends]])
        faces += [[*rim, index] for rim in corner.rims]
    return Sketch(junctions, edges, faces, curves=[], hidden_count=len(hidden_corners), outline=outline)


def _sketch_block(paths: list[Array], ink: Ink, pool: WorkerPool) -> Sketch | None:
    """An object with straight edges, or None if they do not explain its paths."""
    lines = find_lines(paths, ink)
    if not _lines_explain(lines, paths, ink.width):
        return None
    junctions, edges = join_lines(lines, ink.width)
    split_edges = split_at_t_junctions(junctions, edges, ink.width)
    closed = _closed_wire_frame(junctions, split_edges, ink, pool)
    if closed is not None:
        return closed
    if any_crossing(junctions, edges):  # Edges cross only where one can see through the faces.
        return _wire_frame(junctions, split_edges)
    return _opaque_block(junctions, edges)


def _sketch_object(paths: list[Array], ink: Ink, pool: WorkerPool) -> Sketch | None:
    are_stems = [not ink.shaded and is_stem(path, paths, ink.width) for path in paths]
    stems = [path for path, stem in zip(paths, are_stems) if stem]
    body = [path for path, stem in zip(paths, are_stems) if not stem]
    if body and not is_curved(body, ink.width):
        block = _sketch_block(body, ink, pool)
        if block is not None and block.faces:
            return with_stems(block, sketch_curves(stems, ink.width)) if stems else block
    if ink.shaded:
        return None
    curves = sketch_curves(paths, ink.width)
    return curves if len(curves.edges) else None


def _pieces(ink: Ink) -> Array:
    """The connected pieces of ink, numbered from 1. Those that run into the same gap in the data may meet behind it."""
    return measure.label(ink.mask | ink.unseen)


def find_sketches(ink: Ink, pool: WorkerPool) -> list[Sketch]:
    """One sketch for each connected piece of ink, as far as time allows. There are none if the picture is too busy."""
    paths = skeleton_paths(ink.mask)
    if len(paths) > MAX_PATHS:
        return []
    pieces = _pieces(ink)
    paths_by_piece: dict[int, list[Array]] = {}
    for path in paths:
        middle = path[len(path) // 2]
        piece = pieces[round(middle.imag), round(middle.real)]
        if piece:
            paths_by_piece.setdefault(piece, []).append(path)
    sketches: list[Sketch] = []
    for piece in sorted(paths_by_piece):
        if sketches and pool.overdue():
            break
        sketch = _sketch_object(paths_by_piece[piece], ink, pool)
        if sketch is not None:
            sketches.append(sketch)
    return sketches
