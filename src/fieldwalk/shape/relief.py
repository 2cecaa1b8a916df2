"""Samples of a photograph's planes, and the depth and meshes that they give."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.resizing import resized_labels, scaled_shape
from fieldwalk.inference.methods import make_sampler
from fieldwalk.mcmc.alternatives import k_adventurers
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.runner import Schedule, ScheduledChain, chain_keys, run_chains
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.shape.camera import Camera
from fieldwalk.shape.geometry import unique_edges
from fieldwalk.shape.mesh import Shape
from fieldwalk.shape.surfaces import KIND_OF_LABEL, KINDS, Surfaces

# Many short chains, each cooled from a warm start so that they can settle in different modes. A step is one sweep.
_CHAINS = 16
_SCHEDULE = Schedule(warm_up=np.geomspace(2.5, 1, 30), draws=3, thinning=8)

_MESH_SIDE = 64  # Vertices along a mesh's longer side. More give finer meshes and larger files.
_MAX_TRIANGLE_SPAN = 0.25  # In log depth. A triangle that spans more bridges an occlusion, and is left out.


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


def _mesh(log_depth: Array, camera: Camera, coverage: Coverage, weight: float) -> Shape:
    """A mesh over the picture that `camera` took. At the median depth, a step in z is as long as one in x."""
    height, width = camera.shape[:2]
    grid = scaled_shape(camera.shape, min(_MESH_SIDE / max(height, width), 1))
    rows, columns = np.indices(grid).reshape(2, -1)
    x = (columns + 0.5) * width / grid[1] - 0.5
    y = (rows + 0.5) * height / grid[0] - 0.5
    log_depths = resized_labels(log_depth, grid).ravel()
    has_data = resized_labels(coverage.valid, grid).ravel()
    z = camera.focal_length * np.exp(log_depths - np.median(log_depths[has_data] if has_data.any() else log_depths))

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


class Relief:
    """Samples of the label of each of the regions of `surfaces`, shaped (samples, regions)."""

    def __init__(self, surfaces: Surfaces, hint: Array | None, run: Run) -> None:
        self.surfaces = surfaces
        model = surfaces.model(hint)
        sampler = make_sampler(model, "scanline")
        best_alone = model.unary.argmin(axis=1)

        def start_chain(key: np.uint64) -> ScheduledChain:
            state = State(model.pack(best_alone), key)
            one_thread = WorkerPool(1)  # The threads are shared among the chains instead.
            return ScheduledChain(
                advance=lambda temperatures: sampler.advance(state, temperatures, one_thread),
                read=lambda: model.unpack(state.labels),
                schedule=_SCHEDULE,
            )

        starters = [partial(start_chain, key) for key in chain_keys(run, _CHAINS)]
        self.samples = np.concatenate(run_chains(starters, run))

    def moments(self) -> tuple[Array, Array]:
        """The geometric mean of each pixel's depth, and its standard deviation."""
        log_depths = np.array([self.surfaces.log_depth(labels).astype(np.float32) for labels in self.samples])
        return np.exp(log_depths.mean(axis=0)), np.exp(log_depths).std(axis=0)

    def kinds(self) -> Array:
        """Each pixel's most frequent kind of plane."""
        sampled_kinds = KIND_OF_LABEL[self.samples]
        counts = np.array([np.count_nonzero(sampled_kinds == kind, axis=0) for kind in KINDS])
        return counts.argmax(axis=0).astype(np.uint8)[self.surfaces.regions.map]

    def solutions(self, count: int, camera: Camera, coverage: Coverage) -> list[Shape]:
        """Up to `count` meshes, from samples that differ in their regions' log depths."""
        areas = self.surfaces.regions.areas
        log_depths = self.surfaces.centre_log_depths[np.arange(len(areas)), self.samples]
        rows, weights = k_adventurers(cdist(log_depths, log_depths, w=areas), count)
        return [
            _mesh(self.surfaces.log_depth(labels), camera, coverage, weight)
            for labels, weight in zip(self.samples[rows], weights.tolist())
        ]
