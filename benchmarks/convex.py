"""Phase unwrapping beside kamui, at the same energy and on one thread.

fieldwalk's time counts building the model. kamui is given its edges and cycles, and uses its quickest exact solver.
"""

from functools import partial
from typing import NamedTuple

import kamui
import numpy as np
from common import table, timed
from matplotlib import cbook
from scipy import ndimage
from scipy.spatial import Delaunay
from skimage import data

import fieldwalk as fw
from fieldwalk.compute.workers import threads_of_call

TURN = 2 * np.pi
N_LABELS = 1000  # Far more turns than any of these has
REPEATS = 3
LONG_SECONDS = 3  # A longer run is not repeated.


class Problem(NamedTuple):
    wrapped: np.ndarray
    edges: np.ndarray
    cycles: np.ndarray
    weights: np.ndarray
    """Whole numbers for each edge, which kamui's network simplex needs."""
    axis_weights: list | None = None


def wrap(phase):
    return np.angle(np.exp(1j * phase))


def hill(points, height):
    return height * np.exp(-8 * np.square(points).sum(axis=0))


def coordinates(*shape):
    return np.array(np.meshgrid(*(np.linspace(-0.5, 0.5, size) for size in shape), indexing="ij"))


def on_grid(phase, quality=None):
    """An edge's weight is the lower `quality` of its ends."""
    listing = kamui.get_2d_edges_and_simplices if phase.ndim == 2 else kamui.get_3d_edges_and_simplices
    edges, cycles = listing(phase.shape)
    if quality is None:
        return Problem(wrap(phase), edges, cycles, np.ones(len(edges)))
    axis_weights = [np.minimum(quality[1:], quality[:-1]), np.minimum(quality[:, 1:], quality[:, :-1])]
    return Problem(wrap(phase), edges, cycles, quality.ravel()[edges].min(axis=1), axis_weights)


def noisy_hill(*shape, noise):
    rng = np.random.default_rng(0)
    return on_grid(hill(coordinates(*shape), shape[0] / 3) + rng.normal(0, noise, shape))


def interferogram(side):
    """Smooth terrain under the phase noise of four looks, with patches that have no coherence."""
    rng = np.random.default_rng(1)
    terrain, patches = (ndimage.gaussian_filter(rng.normal(size=(side, side)), width) for width in (30, 12))
    phase = 0.4 * terrain / np.diff(terrain).std()
    coherence = np.clip(0.6 + 0.3 * patches / patches.std(), 0.02, 0.95)
    first, other = rng.normal(size=(2, 4, side, side)) + 1j * rng.normal(size=(2, 4, side, side))
    second = coherence * first + np.sqrt(1 - coherence**2) * other
    return on_grid(phase + np.angle((first * second.conj()).sum(axis=0)), np.round(100 * coherence))


def point_cloud(count):
    rng = np.random.default_rng(2)
    points = rng.random((count, 2)) - 0.5
    triangles = Delaunay(points).simplices
    edges = np.unique(np.sort(triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), axis=0)
    phase = hill(points.T, 0.4 * np.sqrt(count)) + rng.normal(0, 0.5, count)
    return Problem(wrap(phase), edges, triangles, np.ones(len(edges)))


def photograph():
    """Grey levels as heights, so that the outlines of objects are cliffs of several turns."""
    return on_grid(data.camera() / 10 + np.random.default_rng(3).normal(0, 0.3, (512, 512)))


def fault_line(side):
    """A rupture across half of the picture, whose slip is up to five turns."""
    y, x = coordinates(side, side)
    slip = 5 * TURN * np.sqrt(np.clip(1 - (4 * x) ** 2, 0, 1)) * np.exp(-8 * abs(y)) * np.sign(y) / 2
    return on_grid(slip + np.random.default_rng(4).normal(0, 0.6, (side, side)))


def elevation_model():
    """Real terrain, Matplotlib's sample of the Jacksboro fault, at 80 m to a turn."""
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as sample:
        heights = sample["elevation"]
    return on_grid(TURN * heights / 80 + np.random.default_rng(5).normal(0, 0.4, heights.shape))


def vortices(side):
    """The phase of a speckle field, whose singularities are tens of pixels apart."""
    real, imaginary = ndimage.gaussian_filter(np.random.default_rng(6).normal(size=(2, side, side)), (0, 12, 12))
    return on_grid(np.arctan2(imaginary, real))


DESIGN = {
    **{f"Hill, {side}², noise 0.7": partial(noisy_hill, side, side, noise=0.7) for side in (100, 316, 1000)},
    "Hill, 1000², noise 1.1": partial(noisy_hill, 1000, 1000, noise=1.1),
    **{f"Interferogram, {side}²": partial(interferogram, side) for side in (316, 1000)},
    **{f"Triangulated points, {count:,}": partial(point_cloud, count) for count in (10**4, 10**5, 10**6)},
    "Photograph as heights, 512²": photograph,
    "Fault line, 700²": partial(fault_line, 700),
}
HELD_OUT = {
    "Elevation model, 344 × 403": elevation_model,
    "Vortices, 500²": partial(vortices, 500),
    "Volume, 32³, noise 0.8": partial(noisy_hill, 32, 32, 32, noise=0.8),
}


def with_fieldwalk(problem):
    wrapped = problem.wrapped
    unary = fw.SparseUnary((*wrapped.shape, N_LABELS))
    with threads_of_call(1):
        if wrapped.ndim == 1:
            shifts = np.rint((wrapped[problem.edges[:, 1]] - wrapped[problem.edges[:, 0]]) / TURN)
            model = fw.Graph(unary, problem.edges, fw.Convex(1, shifts))
        else:
            shifts = [np.rint(np.diff(wrapped, axis=axis) / TURN) for axis in range(wrapped.ndim)]
            model = fw.Grid(unary, fw.Convex(1, shifts), weights=problem.axis_weights)
    best = fw.minimize(model, threads=1)
    assert best.stopped == "optimal"
    return best.energy


def with_kamui(problem):
    """Its network simplex works on the cycles of a planar graph, and on the edges of any other."""
    cycles = problem.cycles if problem.wrapped.ndim < 3 else None
    arguments = (problem.wrapped.ravel(), problem.edges, cycles)
    return kamui.unwrap_arbitrary(*arguments, weights=problem.weights, return_info=True)[1].fun


def best_time(solver, problem):
    seconds, energy = timed(partial(solver, problem))
    if seconds < LONG_SECONDS:
        seconds = min(seconds, timed(partial(solver, problem), REPEATS - 1)[0])
    return seconds, energy


def row(name, problem):
    ours, energy = best_time(with_fieldwalk, problem)
    theirs, their_energy = best_time(with_kamui, problem)
    assert energy == round(their_energy)
    return name, f"{energy:,.0f}", f"{theirs:.3f}", f"{ours:.3f}", f"{theirs / ours:.1f}x"


def main():
    with_fieldwalk(noisy_hill(30, 30, noise=1))  # Compile.
    for title, problems in (("Used in the design", DESIGN), ("Held out", HELD_OUT)):
        columns = [title, "Energy", "kamui", "fieldwalk", "Lead"]
        table(columns, (row(name, build()) for name, build in problems.items()))
