"""Refining a wire frame by simulated annealing, where lines ran too close together to be told apart one by one.

A frame's energy, in pixels of length, is

    Σ over junctions of price(degree) − Σ over the pixels that its edges cover of ink strength / line width.

So covering ink lowers it and covering paper raises it. The frame is kept drawn on a canvas, and a move redraws only the
edges that it changes. This is a search and not a sampler: the moves need not be reversible.
"""

from collections.abc import Callable
from math import ceil, floor, hypot
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.compute.random import scalar_uniform, scramble
from fieldwalk.mcmc.jumps import accepts

# A junction with no edges is free, as it is then dropped. Otherwise three, as at a solid's corner, is cheapest.
_PRICE_BY_DEGREE = (0.0, 50.0, 30.0, 10.0, 16.0, 22.0, 28.0)
_MAX_PRICED_DEGREE = len(_PRICE_BY_DEGREE) - 1

# The schedule. More moves repair more frames, in proportionally more time.
_MOVES_PER_JUNCTION = 1200
_MOVES_BETWEEN_CHECKS = 500  # Of the clock
_FIRST_TEMPERATURE = 6
_LAST_TEMPERATURE = 0.3
_WIDTH_FACTORS = np.linspace(0.7, 1.3, 13)  # The ink's estimated width is rough, so these multiples of it are tried.

# A uniform variable chooses the first kind of move whose bound is above it. The rest of the time it is a detour.
_SHIFT_BOUND = 0.35  # Move a junction in any direction.
_SLIDE_BOUND = 0.45  # Move it along one of its edges.
_TOGGLE_BOUND = 0.6  # Add or remove an edge.
_REATTACH_BOUND = 0.7  # Move one edge's end to another junction.
_CONTRACT_BOUND = 0.8  # Move all of a junction's edges to a neighbour,
_MERGE_BOUND = 0.9  # or to any other junction.
_BYPASS_BOUND = 0.95  # Replace two edges by one that passes their junction by. A detour is the reverse.

# Below `_SHIFT_BOUND` that variable also sets a shift's scale, which is then log-uniform from 0.6 to 8.6 pixels.
_MIN_SHIFT = 0.6
_SHIFT_BASE = 2000
_SLIDE_RANGE = 0.4  # Of the edge's length, centred on the junction

# The counter of each of a move's uniform variables
_KIND, _JUNCTION, _PARTNER, _NEIGHBOUR, _SECOND_NEIGHBOUR, _FIRST_PARAMETER, _SECOND_PARAMETER = range(7)

_DRAW = 1
_ERASE = -1
_TINY = 1e-9  # Keeps the slope of an edge of no length finite.


class WireFrame(NamedTuple):
    """A refined frame."""

    energy: float
    junctions: Array
    edges: Array


class _Frame(NamedTuple):
    junctions: Array
    adjacent: Array
    """A symmetric matrix: whether an edge joins each pair of junctions."""


class _Canvas(NamedTuple):
    ink_strength: Array
    """From −1 on paper to 1 on ink."""
    cover: Array
    """How many edges are drawn over each pixel."""
    width: float


@routine
def _stroke(canvas: _Canvas, start: complex, stop: complex, change: int) -> float:
    """Draw or erase a line, and return the change in energy. u is the axis that it runs most along, and v the other."""
    chord = stop - start
    steep = abs(chord.imag) > abs(chord.real)
    if steep:
        u0, v0 = start.imag, start.real
        u1, v1 = stop.imag, stop.real
        u_size, v_size = canvas.cover.shape
    else:
        u0, v0 = start.real, start.imag
        u1, v1 = stop.real, stop.imag
        v_size, u_size = canvas.cover.shape
    slope = (v1 - v0) / (u1 - u0 + _TINY)
    half_width = canvas.width / 2 * hypot(1, slope)
    # A pixel's ink counts once, however many edges cover it: when the first is drawn, or the last erased.
    decisive_cover = 1 if change == _DRAW else 0

    delta_energy = 0.0
    u_start = max(ceil(min(u0, u1)), 0)
    u_stop = min(floor(max(u0, u1)) + 1, u_size)
    for u in range(u_start, u_stop):
        centre = v0 + slope * (u - u0)
        v_start = max(ceil(centre - half_width), 0)
        v_stop = min(floor(centre + half_width) + 1, v_size)
        for v in range(v_start, v_stop):
            # Unsigned indices spare Numba's test for negative ones.
            pixel = (np.uint64(u), np.uint64(v)) if steep else (np.uint64(v), np.uint64(u))
            canvas.cover[pixel] += change
            gain = change * canvas.ink_strength[pixel]
            delta_energy -= gain if canvas.cover[pixel] == decisive_cover else 0.0
    return delta_energy / canvas.width


@inline
def _price(frame: _Frame, junction: int) -> float:
    degree = frame.adjacent[junction].sum()
    return _PRICE_BY_DEGREE[min(degree, _MAX_PRICED_DEGREE)]


@routine
def _redraw(canvas: _Canvas, old: _Frame, new: _Frame) -> float:
    """Turn the drawing of one frame into that of another, and return the change in energy."""
    delta_energy = 0.0
    for a in range(len(old.junctions)):
        delta_energy += _price(new, a) - _price(old, a)
        for b in range(a):
            moved = old.junctions[a] != new.junctions[a] or old.junctions[b] != new.junctions[b]
            if moved or old.adjacent[a, b] != new.adjacent[a, b]:
                for frame, change in ((old, _ERASE), (new, _DRAW)):
                    if frame.adjacent[a, b]:
                        delta_energy += _stroke(canvas, frame.junctions[a], frame.junctions[b], change)
    return delta_energy


@inline
def _set_edge(frame: _Frame, a: int, b: int, present: bool) -> None:
    """Add or remove an edge. None ever joins a junction to itself."""
    present = present and a != b
    frame.adjacent[a, b] = present
    frame.adjacent[b, a] = present


@inline
def _some_neighbour(frame: _Frame, junction: int, uniform: float) -> int:
    """The first neighbour from a random place in the list of junctions, or the junction itself if it has none."""
    count = len(frame.junctions)
    first = int(uniform * count)
    for step in range(count):
        other = (first + step) % count
        if frame.adjacent[junction, other]:
            return other
    return junction


@inline
def _move_all_edges(frame: _Frame, source: int, target: int) -> None:
    for other in range(len(frame.junctions)):
        if frame.adjacent[source, other]:
            _set_edge(frame, source, other, False)
            _set_edge(frame, target, other, True)


@inline
def _route(frame: _Frame, first: int, second: int, junction: int, direct: bool) -> None:
    """Join `first` to `second` either directly, or by way of `junction`."""
    _set_edge(frame, first, second, direct)
    _set_edge(frame, junction, first, not direct)
    _set_edge(frame, junction, second, not direct)


@inline
def _random_move(frame: _Frame, key: np.uint64) -> None:
    count = len(frame.junctions)
    kind = scalar_uniform(key, _KIND)
    junction = int(scalar_uniform(key, _JUNCTION) * count)
    partner = int(scalar_uniform(key, _PARTNER) * count)
    neighbour = _some_neighbour(frame, junction, scalar_uniform(key, _NEIGHBOUR))
    parameter = scalar_uniform(key, _FIRST_PARAMETER)
    if kind < _SHIFT_BOUND:
        scale = _MIN_SHIFT * _SHIFT_BASE**kind
        in_unit_square = parameter - 0.5 + 1j * (scalar_uniform(key, _SECOND_PARAMETER) - 0.5)
        frame.junctions[junction] += scale * in_unit_square * 2
    elif kind < _SLIDE_BOUND:
        edge = frame.junctions[neighbour] - frame.junctions[junction]
        frame.junctions[junction] += edge * (parameter - 0.5) * _SLIDE_RANGE
    elif kind < _TOGGLE_BOUND:
        _set_edge(frame, junction, partner, not frame.adjacent[junction, partner])
    elif kind < _REATTACH_BOUND:
        _set_edge(frame, junction, neighbour, False)
        _set_edge(frame, partner, neighbour, neighbour != junction)
    elif kind < _MERGE_BOUND:
        _move_all_edges(frame, junction, neighbour if kind < _CONTRACT_BOUND else partner)
    elif kind < _BYPASS_BOUND:
        second_neighbour = _some_neighbour(frame, junction, scalar_uniform(key, _SECOND_NEIGHBOUR))
        _route(frame, neighbour, second_neighbour, junction, direct=True)
    else:
        _route(frame, partner, _some_neighbour(frame, partner, parameter), junction, direct=False)


@inline
def _copy(source: _Frame, target: _Frame) -> None:
    for a in range(len(source.junctions)):
        target.junctions[a] = source.junctions[a]
        for b in range(len(source.junctions)):
            target.adjacent[a, b] = source.adjacent[a, b]


@kernel
def _anneal(
    canvas: _Canvas,
    frame: _Frame,
    trial: _Frame,
    temperatures: Array,
    key: np.uint64,
    moves: tuple[int, int],
    energy: float,
) -> float:
    """Make a range of Metropolis `moves` on `frame`, each at its temperature, and return what its `energy` becomes.

    At move 0 the canvas must be blank, and `trial`, which is workspace, must have no edges.
    """
    if moves[0] == 0:
        energy = _redraw(canvas, trial, frame)
    for move in range(moves[0], min(moves[1], len(temperatures))):
        # Even counters propose, and odd ones accept.
        _copy(frame, trial)
        _random_move(trial, scramble(key, 2 * move))
        delta_energy = _redraw(canvas, frame, trial)
        if accepts(-delta_energy / temperatures[move], scalar_uniform(key, 2 * move + 1)):
            _copy(trial, frame)
            energy += delta_energy
        else:
            _redraw(canvas, trial, frame)
    return energy


def _as_frame(junctions: Array, edges: Array) -> _Frame:
    adjacent = np.zeros((len(junctions), len(junctions)), bool)
    first, second = edges.T
    adjacent[first, second] = True
    adjacent[second, first] = True
    return _Frame(junctions.copy(), adjacent)


def refine(
    junctions: Array, edges: Array, ink_strength: Array, width: float, key: np.uint64, overdue: Callable[[], bool]
) -> WireFrame:
    """Anneal a frame towards the ink, and drop the junctions that are left with no edges."""

    def anneal(line_width: float, temperatures: Array) -> tuple[float, _Frame]:
        canvas = _Canvas(ink_strength, np.zeros(ink_strength.shape, np.int16), line_width)
        frame = _as_frame(junctions, edges)
        trial = _Frame(junctions.copy(), np.zeros_like(frame.adjacent))
        energy = 0.0
        for first in range(0, max(len(temperatures), 1), _MOVES_BETWEEN_CHECKS):
            energy = _anneal(canvas, frame, trial, temperatures, key, (first, first + _MOVES_BETWEEN_CHECKS), energy)
            if overdue():
                break
        return energy, frame

    degrees = np.bincount(edges.ravel())
    prices = np.take(_PRICE_BY_DEGREE, degrees, mode="clip").sum()

    def pixel_misfit(line_width: float) -> float:
        """The ink's part of the first frame's energy, by area, so that widths can be compared."""
        first_energy, _ = anneal(line_width, temperatures=np.zeros(0))
        return (first_energy - prices) * line_width

    best_width = float(min(width * _WIDTH_FACTORS, key=pixel_misfit))
    temperatures = np.geomspace(_FIRST_TEMPERATURE, _LAST_TEMPERATURE, _MOVES_PER_JUNCTION * len(junctions))
    energy, frame = anneal(best_width, temperatures)
    used = frame.adjacent.any(axis=1)
    adjacent = frame.adjacent[np.ix_(used, used)]
    return WireFrame(energy, frame.junctions[used], np.argwhere(np.triu(adjacent)))
