"""Scenes, drawn for samples of the regions: each atom's role, and which way its surface faces.

On a plane with normal n, the log depth along a ray r is a constant less log(n · r). So a surface's orientation fixes
how its depth varies over the picture, and leaves one number for each atom, which `depths.py` finds.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.shape.photograph import layout
from fieldwalk.shape.photograph.camera import DOWN_AXIS, FIRST_LEVEL_AXIS, SECOND_LEVEL_AXIS, Camera, EdgeVotes
from fieldwalk.shape.photograph.regions import Regions
from fieldwalk.shape.photograph.roles import BACKDROP, GROUND, OBJECT, SKY

ORIENTATIONS = LEVEL, OVERHEAD, FIRST_WALL, SECOND_WALL, ROUNDED, SLOPING, DISTANT = range(7)
_ORIENTATION_OF_FACE = np.array([FIRST_WALL, FIRST_WALL, SECOND_WALL, OVERHEAD, SLOPING])

MAX_DEPTH = 60.0
"""That of the ground at the horizon, in heights of the camera."""
_MIN_FACING = 0.05  # A wall that is seen more nearly edge on than this recedes no faster.
# Things that are not square face the camera, but lean back, in radians. An object shows its top, and hills slope.
_OBJECT_LEAN = 0.35
_BACKDROP_LEAN = 0.5

# A scene is out of doors if some of it is surely sky. Otherwise, what looks a little like sky is a pale wall.
_SKY_SHARE = 0.02
_OUTDOOR_SKY_PROBABILITIES = (0.3, 0.7)
# Likewise, the log odds of ground rise everywhere with its probability in the likeliest twelfth of the picture.
_GROUND_SHARE = 0.08
_EVEN_GROUND = 0.45
_GROUND_GAIN = 3.5
_INDOOR_REACH = 8  # With no sky in view, half of the rays along the ground are blocked by this depth.
_HORIZON_MARGIN = 0.02  # In focal lengths
_REGION_PULL = 0.5  # How far an atom's probabilities move towards those of its region

_BOXED_SHARE = 0.75  # Of built scenes, those that one box describes. Others have open doors, alcoves or crossings.

# Surfaces that are square to the axes, but not on the box
_EDGE_WEIGHT = 25  # In nats, for the square root of the share of all edges that are along its normal
_SQUARE_COSTS = np.array([1.0, 1.5, 1.0])  # Of facing along each axis, beside being rounded
_MIN_TOP_DROP = 0.1  # A top is seen only this far below the horizon.
_FULL_FACING = 0.5  # A plane that faces the eye less squarely is seen less often.
_TINY = 1e-9


class Scenes(NamedTuple):
    """Each array is shaped (samples, atoms)."""

    roles: Array
    orientations: Array
    box_log_depths: Array
    """That of the room or street behind each atom, or infinity in a sample that has none."""
    prominences: Array
    """The probability that each atom's region is an object, if it is upright."""
    outdoors: float
    """The probability that the sky is in view."""


def log_depth_profiles(camera: Camera, x: Array, y: Array) -> Array:
    """The log depth at some places of a surface in each orientation, along a new first axis.

    The first is that of the ground. Each of the others holds up to a constant.
    """
    rays = camera.rays(x, y).astype(np.float32)
    across, drops, along = np.moveaxis(rays @ camera.axes.T.astype(np.float32), -1, 0)
    forward = np.cross([1, 0, 0], camera.axes[DOWN_AXIS])
    ahead = rays @ (forward / np.linalg.norm(forward)).astype(np.float32)

    def positive(values: Array, least: float) -> Array:
        """A smooth maximum of `values` and `least`."""
        return np.hypot(values.clip(0), least)

    inverse_depths = [
        positive(drops, 1 / MAX_DEPTH),
        positive(-drops, _MIN_FACING),
        np.hypot(across, _MIN_FACING),
        np.hypot(along, _MIN_FACING),
        positive(ahead + float(np.tan(_OBJECT_LEAN)) * drops, _MIN_FACING),
        positive(ahead + float(np.tan(_BACKDROP_LEAN)) * drops, _MIN_FACING),
        np.ones_like(drops),
    ]
    return -np.log(inverse_depths)


def _surest(probabilities: Array, regions: Regions, share: float) -> float:
    """The probability that is reached in a `share` of the picture."""
    return float(np.quantile(probabilities, 1 - share, weights=regions.shares, method="inverted_cdf"))


def _given_the_view(regions: Regions, roles: Array, drops: Array) -> tuple[Array, float]:
    """The probabilities of the roles once the horizon and the whole picture are known, and that of being out of doors.

    The network judges each atom alone. Its probability for the most skylike part of the picture stands for its belief
    that there is any sky, so dividing by that gives each atom's probability if there is.
    """
    sky = roles[:, SKY] * (drops < _HORIZON_MARGIN)
    surest_sky = _surest(sky, regions, _SKY_SHARE)
    outdoors = float(np.interp(surest_sky, _OUTDOOR_SKY_PROBABILITIES, [0, 1]))
    sky = outdoors * (sky / (surest_sky + _TINY)).clip(0, 1)

    known = roles + _TINY
    known[:, BACKDROP] += known[:, GROUND] * (drops <= 0)  # Land above the horizon is a hillside.
    known[:, GROUND] *= drops > 0
    known[:, GROUND] *= np.exp(_GROUND_GAIN * (_surest(known[:, GROUND], regions, _GROUND_SHARE) - _EVEN_GROUND))
    reach = np.interp(outdoors, [0, 1], [_INDOOR_REACH, MAX_DEPTH])
    known[:, GROUND] *= 1 - 1 / (1 + np.square(reach * drops))  # The chance that a ray gets that far
    known *= ((1 - sky) / known[:, :SKY].sum(axis=1))[:, None]
    known[:, SKY] = sky
    return known, outdoors


def _quantiles(random: np.random.Generator, count: int) -> Array:
    """A column of evenly spread uniform numbers, in random order."""
    return (random.permutation(count)[:, None] + 0.5) / count


def _draw_roles(probabilities: Array, random: np.random.Generator) -> Array:
    """A role for each (sample, atom). The network errs alike on like atoms, so a sample has common thresholds."""
    ground, thing, backdrop, sky = np.moveaxis(probabilities, -1, 0)
    count = len(probabilities)
    is_sky = sky > _quantiles(random, count) * (sky + ground + thing + backdrop)
    is_ground = ground > _quantiles(random, count) * (ground + thing + backdrop)
    is_object = thing > _quantiles(random, count) * (thing + backdrop)
    return np.select([is_sky, is_ground, is_object], [SKY, GROUND, OBJECT], BACKDROP)


def _square_orientations(regions: Regions, rays: Array, edges: EdgeVotes, random: np.random.Generator) -> Array:
    """In a built scene, a region may be a table top or be square to the walls, unless edges run along that normal.

    `rays` are those of the atoms' centres, along the camera's axes.
    """
    level_axes = [FIRST_LEVEL_AXIS, SECOND_LEVEL_AXIS]
    edge_costs = _EDGE_WEIGHT * np.sqrt(regions.region_totals(edges.shares))
    facing = regions.region_means(rays)
    facing[..., level_axes] = abs(facing[..., level_axes])
    square_costs = edge_costs + _SQUARE_COSTS - 2 * np.log((facing / _FULL_FACING).clip(_TINY, 1))
    costs = np.dstack([square_costs, edge_costs[..., level_axes].mean(axis=-1)])
    noise = random.gumbel(size=(regions.samples.max() + 1, costs.shape[-1]))[regions.samples]
    orientations = np.array([FIRST_WALL, LEVEL, SECOND_WALL, ROUNDED])[(noise - costs).argmax(axis=-1)]
    return np.where((orientations == LEVEL) & (rays[:, DOWN_AXIS] < _MIN_TOP_DROP), ROUNDED, orientations)


def draw_scenes(regions: Regions, camera: Camera, edges: EdgeVotes, roles: Array, run: Run) -> Scenes:
    """One scene for each sample of the regions. `roles` has each atom's probabilities."""
    count = len(regions.samples)
    rays = camera.rays(*regions.centres.T) @ camera.axes.T
    drops = rays[:, DOWN_AXIS]
    roles, outdoors = _given_the_view(regions, roles, drops)
    faces, box_log_depths = layout.Layouts(regions, camera, edges, roles, outdoors).sample(count, run)
    quantiles = _quantiles(run.random, count)
    is_built = quantiles < edges.built
    is_boxed = quantiles < _BOXED_SHARE * edges.built

    of_regions = regions.region_means(roles)
    probabilities = roles + _REGION_PULL * (of_regions - roles)
    # The box was fitted to these same probabilities, so its evidence counts half.
    probabilities *= np.where(is_boxed[..., None], np.sqrt(layout.FIT_OF_ROLE)[faces], 1)
    probabilities[..., GROUND] *= drops > 0
    drawn = _draw_roles(probabilities, run.random)

    square = _square_orientations(regions, rays, edges, run.random)
    of_objects = np.where(is_built, square, ROUNDED)
    of_backdrop = np.select([is_boxed, is_built], [_ORIENTATION_OF_FACE[faces], square], SLOPING)
    return Scenes(
        roles=drawn,
        orientations=np.choose(drawn, [LEVEL, of_objects, of_backdrop, DISTANT]),
        box_log_depths=np.where(is_boxed, box_log_depths, np.inf),
        prominences=of_regions[..., OBJECT] / (of_regions[..., [OBJECT, BACKDROP]].sum(axis=-1) + _TINY),
        outdoors=outdoors,
    )
