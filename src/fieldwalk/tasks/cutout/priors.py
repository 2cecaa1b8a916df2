"""Costs for each class that come from where the strokes or the box lie, in nats.

`seeds` is a bool array of shape (*shape, classes), which is True where a site is marked as a class. `live` is False at
the sites that have no data.
"""

import numpy as np
from scipy.ndimage import binary_erosion, gaussian_filter

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.tasks.cutout.geodesic import geodesic_distances
from fieldwalk.tasks.cutout.marks import OBJECT

# A class's odds go as (geodesic distance + offset) ** −power. A higher power trusts nearness more than colour. The
# offset is a share of the mean distance, and bounds the odds beside a stroke.
_DISTANCE_POWER = 2
_DISTANCE_OFFSET = 0.25
_FLAT_STEP_LENGTH = 0.15  # Of a step on which nothing changes. An average change of colour adds 1.
# The blur before changes are measured, so that noise does not add up along a path: in sites, and in sigmas.
_BLUR_SIGMA = 0.9
_BLUR_RADIUS = 2

# A class's odds go as its strokes' spread to a power, which is far higher on the image's frame.
_SPREAD_POWER = 0.7
_EXTRA_POWER_ON_FRAME = 10
_OFF_CENTRE_WEIGHT = 0.3  # How much distance from the image's centre counts as spread, beside the strokes' variance

_COST_AT_BOX_RIM = 0.8  # For the object, on the ellipse that fills its box. It is 1 less at the centre.


def distance_costs(picture: Array, colour_costs: Array, seeds: Array, live: Array, spacing: list[float]) -> Array:
    """A cost that grows with the distance to a class's strokes, across changes of colour or of likely class."""
    likelihoods = np.exp(-colour_costs)
    probabilities = likelihoods / likelihoods.sum(axis=-1, keepdims=True)
    colour_changes = _relative_changes(picture, live, spacing)
    class_changes = _relative_changes(probabilities, live, spacing)
    edge_lengths = [
        np.float32(_FLAT_STEP_LENGTH * length) + colour_change + class_change
        for length, colour_change, class_change in zip(spacing, colour_changes, class_changes)
    ]
    distances = geodesic_distances(seeds, edge_lengths)
    offset = np.float32(_DISTANCE_OFFSET * distances[live].mean() + 1e-6)
    return _DISTANCE_POWER * np.log(distances + offset)


def _relative_changes(values: Array, live: Array, spacing: list[float]) -> list[Array]:
    """For each axis, how far the vectors of `values` move on each edge, over the mean of that between live sites."""
    sigmas = [_BLUR_SIGMA / length for length in spacing]
    blurred = gaussian_filter(values, (*sigmas, 0), truncate=_BLUR_RADIUS)
    changes = [np.linalg.norm(np.diff(blurred, axis=axis), axis=-1) for axis in range(len(spacing))]
    ends = [axis_pairs(live.ndim, axis) for axis in range(live.ndim)]
    live_changes = [change[live[first] & live[second]] for change, (first, second) in zip(changes, ends)]
    axis_means = [change.mean() for change in live_changes if change.size]
    mean_change = np.mean(axis_means) if axis_means else 0.0
    scale = np.float32(mean_change + 1e-12)
    return [change / scale for change in changes]


def stroke_spreads(seeds: Array, spacing: list[float]) -> Array:
    """How widely each class's strokes range, and how far from the centre, relative to the class with the most.

    That class is most likely the background, and so the owner of whatever no stroke accounts for.
    """
    centre = (np.array(seeds.shape[:-1]) - 1) / 2
    spreads = []
    for class_seeds in np.moveaxis(seeds, -1, 0):
        positions = (np.argwhere(class_seeds) - centre) * spacing
        variance = positions.var(axis=0).sum()
        mean_square_radius = np.square(positions).sum(axis=1).mean()
        # Even one marked site has the width of a site.
        spreads.append(np.sqrt(variance + _OFF_CENTRE_WEIGHT * mean_square_radius) + 1)
    return (np.array(spreads) / max(spreads)).astype(np.float32)


def background_costs(spreads: Array, live: Array) -> Array:
    """A cost that favours the classes with the greatest `stroke_spreads`, above all on the image's frame."""
    powers = np.full((*live.shape, 1), _SPREAD_POWER + _EXTRA_POWER_ON_FRAME, np.float32)
    powers[binary_erosion(_footprint(live))] = _SPREAD_POWER
    return -powers * np.log(spreads)


def _footprint(live: Array) -> Array:
    """The sites with data on both sides along some axis. So the frame follows the data's outline, and not its gaps."""
    footprint = live.copy()
    for axis in range(live.ndim):
        before = np.logical_or.accumulate(live, axis)
        after = np.flip(np.logical_or.accumulate(np.flip(live, axis), axis), axis)
        footprint |= before & after
    return footprint


def box_costs(in_box: Array) -> Array:
    """Costs for the background and the object. The object's grows as the square of the distance from the centre."""
    squared_radii = np.zeros(in_box.shape)
    coordinates: tuple[Array, ...] = np.indices(in_box.shape, sparse=True)
    for positions, box_positions in zip(coordinates, np.nonzero(in_box)):
        first = box_positions.min()
        last = box_positions.max()
        centre = (first + last) / 2
        half_width = (last - first + 1) / 2
        squared_radii += np.square((positions - centre) / half_width)
    costs = np.zeros((*in_box.shape, 2), np.float32)
    costs[..., OBJECT] = squared_radii + (_COST_AT_BOX_RIM - 1)
    return costs
