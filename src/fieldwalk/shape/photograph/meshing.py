"""A mesh over a photograph's depths, which is torn at occlusions and at gaps in the data."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.resizing import resized_labels, scaled_shape
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.shape.geometry import unique_edges
from fieldwalk.shape.mesh import Shape
from fieldwalk.shape.photograph.camera import Camera
from fieldwalk.shape.photograph.surfaces import MAX_DEPTH

_MESH_SIDE = 64  # Vertices along a mesh's longer side. More give finer meshes and larger files.
_MAX_TRIANGLE_SPAN = 0.25  # In log depth. A triangle that spans more bridges an occlusion, and is left out.
_MAX_RELATIVE_DEPTH = 6  # Times the median. The sky and the far distance lie flat there, or would dwarf the rest.


def _grid_triangles(grid: tuple[int, int]) -> Array:
    """Two triangles for each square of a grid of vertices, which are numbered row by row."""
    vertices = np.arange(np.prod(grid)).reshape(grid)
    top_left = vertices[:-1, :-1].ravel()
    top_right = vertices[:-1, 1:].ravel()
    bottom_left = vertices[1:, :-1].ravel()
    bottom_right = vertices[1:, 1:].ravel()
    lower = np.column_stack([top_left, bottom_left, bottom_right])
    upper = np.column_stack([top_left, bottom_right, top_right])
    return np.vstack([lower, upper])


def _clear_triangles(triangles: Array, grid: tuple[int, int], coverage: Coverage) -> Array:
    """Whether each of `_grid_triangles` lies in a square that has no gap in it. Pinholes do not count."""
    gaps = ~coverage.bridged
    for axis, vertices in enumerate(grid):
        # A square runs from one line of vertices to the next, and includes both.
        lines = ((np.arange(vertices) + 0.5) * gaps.shape[axis] / vertices).astype(int)
        gaps = np.logical_or.reduceat(gaps, lines, axis) | gaps.take(np.roll(lines, -1), axis)
    top_left = triangles[:, 0]
    return ~gaps.ravel()[top_left]


def mesh(log_depth: Array, camera: Camera, coverage: Coverage, weight: float) -> Shape:
    """A mesh over the picture that `camera` took. At the median depth, a step in z is as long as one in x."""
    height, width = camera.shape[:2]
    grid = scaled_shape(camera.shape, min(_MESH_SIDE / max(height, width), 1))
    rows, columns = np.indices(grid).reshape(2, -1)
    x = (columns + 0.5) * width / grid[1] - 0.5
    y = (rows + 0.5) * height / grid[0] - 0.5
    log_depths = resized_labels(log_depth, grid).ravel()
    has_data = resized_labels(coverage.valid, grid).ravel()
    is_solid = has_data & (log_depths <= np.log(MAX_DEPTH))
    log_depths = log_depths - np.median(log_depths[is_solid] if is_solid.any() else log_depths)
    log_depths = log_depths.clip(None, np.log(_MAX_RELATIVE_DEPTH))
    z = camera.focal_length * np.exp(log_depths)

    triangles = _grid_triangles(grid)
    kept = np.ptp(log_depths[triangles], axis=1) < _MAX_TRIANGLE_SPAN
    kept &= has_data[triangles].all(axis=1) & _clear_triangles(triangles, grid, coverage)
    triangles = (np.cumsum(has_data) - 1)[triangles[kept]]
    sides = np.column_stack([triangles.ravel(), np.roll(triangles, -1, axis=1).ravel()])
    return Shape(
        vertices=np.column_stack([x, y, z])[has_data],
        edges=unique_edges(sides),
        faces=triangles.tolist(),
        curves=[],
        hidden=np.zeros(has_data.sum(), bool),
        weight=weight,
    )
