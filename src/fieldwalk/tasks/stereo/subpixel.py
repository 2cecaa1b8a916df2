"""From whole disparities to fractional ones, without staircases.

The whole disparities are averaged along each surface, and one step of Lucas and Kanade's method corrects that from
the pictures. Then pixels borrow from ever more distant pairs on opposite sides of them, as far as their own texture
leaves them in doubt. The mean of such a pair is exact on any plane, however slanted.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import absolute, floats, ints, lane_numbers, maximum, minimum, where
from fieldwalk.compute.memory import load_ints
from fieldwalk.compute.narrow import gather_ints, load_floats, store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.agreement import CLOSE
from fieldwalk.tasks.stereo.features import Features, brightness
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, clamp, flat_index, in_bands, new_map, padded_width

_REACH = 2  # Of the windows. A larger one averages away more noise, and more relief.
_OFFSET_REACH = 4  # Along the row, of the window whose mean difference in brightness is ignored
_SPACINGS = (2, 4, 8)  # Of the pairs


class Refinement(NamedTuple):
    """Disparities are in pixels, and brightness is in tones."""

    surface_step: np.float32
    """Neighbours that differ by more are on different surfaces."""
    noise: np.float32
    """The variance of a matched pixel's difference in brightness."""
    outlier: np.float32
    """The share of a squared difference that is added to that, so that large ones count for less."""
    label_precision: np.float32
    """The inverse variance of the averaged whole disparities."""
    max_shift: np.float32
    bend: np.float32
    """The variance of a surface about the mean of a pair, for each squared pixel of spacing."""
    max_bend: np.float32
    """A pair whose mean is this far from the pixel has no weight."""


REFINEMENT = Refinement(
    surface_step=np.float32(2.5),
    noise=np.float32(16),
    outlier=np.float32(0.25),
    label_precision=np.float32(4),
    max_shift=np.float32(0.7),
    bend=np.float32(0.001),
    max_bend=np.float32(1.5),
)


class Surface(NamedTuple):
    """Float32 maps."""

    disparity: Array
    variance: Array


def refine(whole: Array, states: Array, left: Features, right: Features, width: int, run: Run) -> Surface:
    """The left view's fractional disparities, from an int16 map."""
    shape = len(whole), width
    surface, spare = (
        Surface(new_map(shape, np.float32, NO_DISPARITY), new_map(shape, np.float32, 1)) for _ in range(2)
    )
    length = padded_width(width)
    in_bands(run, shape, _average, REFINEMENT, whole, spare.disparity)
    arguments = REFINEMENT, spare.disparity, states, left, right, surface
    in_bands(run, shape, _correct, *arguments, scratch=(2 + 2 * (2 * _REACH + 1)) * length)
    for spacing in _SPACINGS:
        in_bands(run, shape, _borrow, REFINEMENT, surface, spacing, spare)
        surface, spare = spare, surface
    return surface


@kernel
def _average(first: int, stop: int, width: int, settings: Refinement, whole: Array, means: Array) -> None:
    height = len(whole)
    for y in range(first, stop):
        reach = min(_REACH, y, height - 1 - y)  # A lopsided window would be biased on a floor.
        for x in range(0, width, WIDTH):
            own = load_floats(whole, flat_index(whole, y, x))
            total = count = floats(0.0)
            for row in range(y - reach, y + reach + 1):
                for across in range(-_REACH, _REACH + 1):
                    step = load_floats(whole, flat_index(whole, row, x + across)) - own
                    on_surface = absolute(step) < settings.surface_step
                    total, count = where(on_surface, total + step, total), where(on_surface, count + 1.0, count)
            store_lanes(means, flat_index(whole, y, x), own + total / count)


@inline
def _compare_row(
    disparity: Array,
    states: Array,
    left: Features,
    right: Features,
    y: int,
    width: int,
    differences: Array,
    slopes: Array,
) -> None:
    """At each matched pixel, the left view's brightness less the right one's, and their mean slope. Elsewhere 0."""
    row = flat_index(disparity, y, 0)
    for x in range(0, width, WIDTH):
        wanted_place = floats(lane_numbers() + x) - load_floats(disparity, row + x)
        place = minimum(maximum(wanted_place, 0.0), width - 1)
        columns = ints(place)
        fraction = place - floats(columns)
        before = brightness(gather_ints(right.tones, row, columns))
        after = brightness(gather_ints(right.tones, row, minimum(columns + 1, width - 1)))
        difference = brightness(load_ints(left.tones, row + x)) - (before + (after - before) * fraction)
        own_slope = brightness(load_ints(left.tones, row + x + 1)) - brightness(load_ints(left.tones, row + x - 1))
        has_neighbours = (load_ints(left.census, row + x - 1) | load_ints(left.census, row + x + 1)) >= 0
        in_view = (place == wanted_place) & (gather_ints(right.census, row, columns) >= 0)
        usable = (load_floats(states, row + x) <= CLOSE) & has_neighbours & in_view
        store_lanes(differences, PAD + x, where(usable, difference, 0.0))
        store_lanes(slopes, PAD + x, where(usable, own_slope * 0.25 + (after - before) * 0.5, 0.0))


@inline
def _less_local_mean(row: Array, x: int) -> Lanes:
    total = floats(0.0)
    for across in range(-_OFFSET_REACH, _OFFSET_REACH + 1):
        total += load_floats(row, PAD + x + across)
    own = load_floats(row, PAD + x)
    return where(own == 0.0, 0.0, own - total * (1 / (2 * _OFFSET_REACH + 1)))


@kernel
def _correct(
    first: int,
    stop: int,
    width: int,
    settings: Refinement,
    disparity: Array,
    states: Array,
    left: Features,
    right: Features,
    surface: Surface,
    scratch: Array,
) -> None:
    """A difference r at a slope g says that the disparity is −r / g too small, with a precision of g² / noise.

    `scratch` has one row's differences and slopes, and then a ring of rows of precisions and of weighted shifts.
    """
    height, length = disparity.shape
    scratch[:] = 0
    differences, slopes = scratch[:length], scratch[length : 2 * length]
    ring = 2 * _REACH + 1
    for row in range(first - _REACH, stop + _REACH):
        _compare_row(disparity, states, left, right, clamp(row, 0, height - 1), width, differences, slopes)
        start = (2 + 2 * (row % ring)) * length + PAD
        for x in range(0, width, WIDTH):
            difference, slope = _less_local_mean(differences, x), _less_local_mean(slopes, x)
            weight = slope / (difference * difference * settings.outlier + settings.noise)
            store_lanes(scratch, start + x, weight * slope)
            store_lanes(scratch, start + length + x, weight * difference)

        y = row - _REACH
        for x in range(0, width if y >= first else 0, WIDTH):
            own = load_floats(disparity, flat_index(disparity, y, x))
            precision, pull = floats(settings.label_precision), floats(0.0)
            for near in range(max(y - _REACH, 0), min(y + _REACH + 1, height)):
                start = (2 + 2 * (near % ring)) * length + PAD + x
                for across in range(-_REACH, _REACH + 1):
                    step = load_floats(disparity, flat_index(disparity, near, x + across)) - own
                    on_surface = absolute(step) < settings.surface_step
                    precision = where(on_surface, precision + load_floats(scratch, start + across), precision)
                    pull = where(on_surface, pull - load_floats(scratch, start + length + across), pull)
            shift = minimum(maximum(pull / precision, -settings.max_shift), settings.max_shift)
            store_lanes(surface.disparity, flat_index(disparity, y, x), where(own > NO_DISPARITY, own + shift, own))
            store_lanes(surface.variance, flat_index(disparity, y, x), 1.0 / precision)


@kernel
def _borrow(
    first: int, stop: int, width: int, settings: Refinement, surface: Surface, spacing: int, out: Surface
) -> None:
    """Combine each disparity with the means of four pairs, by their precisions."""
    height, length = surface.disparity.shape
    bend = settings.bend * np.float32(spacing * spacing)
    for y in range(first, stop):
        down = min(spacing, y, height - 1 - y) * length
        for x in range(0, width, WIDTH):
            at = flat_index(surface.disparity, y, x)
            own = load_floats(surface.disparity, at)
            precision, pull = 1.0 / load_floats(surface.variance, at), floats(0.0)
            for offset in (spacing, down - spacing, down, down + spacing):
                before, after = load_floats(surface.disparity, at - offset), load_floats(surface.disparity, at + offset)
                step = (before + after) * 0.5 - own
                variance = (
                    load_floats(surface.variance, at - offset) + load_floats(surface.variance, at + offset)
                ) * 0.5
                fit = maximum(1.0 - absolute(step) * (np.float32(1) / settings.max_bend), 0.0)
                is_plane = absolute(before - after) <= settings.surface_step + spacing
                weight = where(is_plane, fit / (variance + bend), 0.0)
                precision += weight
                pull += weight * step
            store_lanes(out.disparity, at, where(own > NO_DISPARITY, own + pull / precision, own))
            store_lanes(out.variance, at, 1.0 / precision)
