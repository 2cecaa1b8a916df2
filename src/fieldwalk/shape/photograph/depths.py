"""The log depth of each atom's centre in each scene, from what it touches, stands on and hides.

Every cue is a spring: a Gaussian in one atom's log depth, or in the gap between two at their border. Some push one way
only, since nothing is under the ground or behind a wall. All the scenes are solved as one sparse linear system, which
is solved again once it is known which of those are pressed.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.shape.photograph.camera import DOWN_AXIS, Camera
from fieldwalk.shape.photograph.regions import Regions
from fieldwalk.shape.photograph.roles import BACKDROP, GROUND, OBJECT, SKY
from fieldwalk.shape.photograph.surfaces import LEVEL, MAX_DEPTH, Scenes, log_depth_profiles

SKY_DEPTH = 100.0

# Stiffnesses are 1 / σ², for σ in log depth. These are for a border as long as the picture's side,
_WITHIN_REGION = 3000
_BETWEEN_REGIONS = 60
_CONTACT = 400
# these for the whole picture's area,
_ON_BOX = 80
_AT_TYPICAL_DEPTH = 3
_SUPPORT = 100
# and these for any one atom.
_FIXED = 1e4
_SOLID = 100

_OBJECT_GAP = 0.5  # How far an object typically is in front of the backdrop
_STACKING_GAP = 0.15  # And a region in front of the one above it
_INDOOR_DEPTH = 3.5
_OUTDOOR_DEPTH = 20.0
_FULL_DROP = 0.25  # In focal lengths below the horizon. A foot that is nearer to it says less of the depth.
_ROUNDS = 3
_TINY = 1e-9


class Springs(NamedTuple):
    """Arrays that broadcast to (samples, atoms) or to (samples, borders)."""

    stiffnesses: Array
    targets: Array


class Depths(NamedTuple):
    """Each shaped (samples, atoms)."""

    log_depths: Array
    """The most probable in each scene."""
    errors: Array
    """One draw of the error of that, given the scene."""


def solve(pairs: Array, anchors: list[Springs], links: Springs, random: np.random.Generator) -> Depths:
    """The mean of the Gaussian that the springs define, and a draw from it less the mean.

    An anchor holds one atom. A link holds the first atom of a pair at its target beyond the second. The draw is the
    response to moving each spring's target by its own σ, at random.
    """
    samples, count = shape = anchors[0].stiffnesses.shape
    first, second = (pairs.T[:, None] + count * np.arange(samples)[:, None]).reshape(2, -1)
    rows = np.tile(np.arange(len(first)), 2)
    signs = np.repeat([1.0, -1.0], len(first))
    gaps = sparse.csr_array((signs, (rows, np.append(first, second))), shape=(len(first), samples * count))

    held = np.sum([anchor.stiffnesses for anchor in anchors], axis=0).ravel()
    linked = links.stiffnesses.ravel()
    precision = sparse.diags_array(held) + gaps.T @ sparse.diags_array(linked) @ gaps
    forces = np.sum([anchor.stiffnesses * anchor.targets for anchor in anchors], axis=0).ravel()
    forces += gaps.T @ (linked * links.targets.ravel())
    noise = np.sqrt(held) * random.normal(size=len(held)) + gaps.T @ (np.sqrt(linked) * random.normal(size=len(linked)))
    factors = splu(precision.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return Depths(factors.solve(forces).reshape(shape), factors.solve(noise).reshape(shape))


def _feet(regions: Regions, camera: Camera) -> tuple[Array, Array]:
    """The x and y of each atom's lowest pixel, shaped (atoms, 2), and how far that is below the horizon."""
    y, x = np.nonzero(regions.coverage.valid)
    atoms = regions.atoms.map[y, x]
    drops = camera.rays(x, y) @ camera.axes[DOWN_AXIS]
    foot_drops = np.full(len(regions.shares), -np.inf)
    np.maximum.at(foot_drops, atoms, drops)
    is_foot = drops == foot_drops[atoms]
    feet = np.empty((len(foot_drops), 2))
    feet[atoms[is_foot]] = np.column_stack([x[is_foot], y[is_foot]])
    return feet, foot_drops


class _Cues:
    """The springs of some scenes."""

    def __init__(self, regions: Regions, camera: Camera, scenes: Scenes) -> None:
        self.regions = regions
        self.camera = camera
        self.scenes = scenes
        self.is_upright = (scenes.roles == OBJECT) | (scenes.roles == BACKDROP)
        self.at_centres = log_depth_profiles(camera, *regions.centres.T)
        feet, self.foot_drops = _feet(regions, camera)
        at_feet = log_depth_profiles(camera, *feet.T)
        self.standing = at_feet[LEVEL] - self._rises(np.arange(len(feet)), at_feet)
        """The log depth of each atom's centre if its lowest pixel were on the ground."""

    def _rises(self, atoms: Array, profiles: Array) -> Array:
        """How much farther than its centre each of `atoms` is at the place where `profiles` were taken."""
        orientations = self.scenes.orientations[:, atoms]
        return (profiles - self.at_centres[:, atoms])[orientations, np.arange(len(atoms))]

    def links(self) -> Springs:
        """A region holds together, and touches the ground below it. Objects and lower regions are in front."""
        regions = self.regions
        roles = self.scenes.roles
        first, second = regions.atoms.pairs.T
        offsets = regions.centres[second] - regions.centres[first]
        above = offsets[:, 1] / (np.hypot(*offsets.T) + _TINY)  # 1 if the first is straight above the second
        upper, lower = np.where(above > 0, [first, second], [second, first])

        both_upright = self.is_upright[:, first] & self.is_upright[:, second]
        one_surface = both_upright & regions.joined & (roles[:, first] == roles[:, second])
        stands = self.is_upright[:, upper] & (roles[:, lower] == GROUND)
        stiffnesses = np.select(
            [one_surface, both_upright, stands], [_WITHIN_REGION, _BETWEEN_REGIONS, _CONTACT * above**2]
        )
        hidden = self.scenes.prominences[:, second] - self.scenes.prominences[:, first]
        gaps = (_OBJECT_GAP * hidden + _STACKING_GAP * above) * (both_upright & ~regions.joined)

        at_borders = log_depth_profiles(self.camera, *regions.border_centres.T)
        targets = gaps - self._rises(first, at_borders) + self._rises(second, at_borders)
        return Springs(stiffnesses * regions.atoms.lengths / regions.coverage.count**0.5, targets)

    def _support(self) -> Springs:
        """The lowest atom of each region is near the ground, even where something hides its foot."""
        parts = 2 * self.regions.samples + (self.scenes.roles == OBJECT)  # A region's objects stand on their own.
        drops = np.where(self.is_upright, self.foot_drops, -np.inf)
        lowest = np.full(parts.max() + 1, -np.inf)
        np.maximum.at(lowest, parts, drops)
        is_foot = self.is_upright & (drops == lowest[parts])
        sizes = np.bincount(parts.ravel(), (self.regions.shares * self.is_upright).ravel())[parts]
        steepness = (self.foot_drops / _FULL_DROP).clip(0, 1) ** 2
        return Springs(_SUPPORT * sizes * steepness * is_foot, self.standing)

    def anchors(self) -> list[Springs]:
        """The ground and the sky are fixed, the backdrop is on the box, and nothing strays far from a usual depth."""
        roles = self.scenes.roles
        shares = self.regions.shares
        fixed = Springs(_FIXED * ~self.is_upright, np.where(roles == SKY, np.log(SKY_DEPTH), self.at_centres[LEVEL]))
        on_box = (roles == BACKDROP) & np.isfinite(self.scenes.box_log_depths)
        walls = Springs(_ON_BOX * shares * on_box, np.where(on_box, self.scenes.box_log_depths, 0))
        of_backdrop = np.interp(self.scenes.outdoors, [0, 1], np.log([_INDOOR_DEPTH, _OUTDOOR_DEPTH]))
        typical = Springs(_AT_TYPICAL_DEPTH * shares * self.is_upright, of_backdrop - _OBJECT_GAP * (roles == OBJECT))
        return [fixed, walls, typical, self._support()]

    def limits(self) -> Array:
        """The greatest log depth at which each atom is above the ground, and an object is inside the box."""
        limits = np.minimum(self.standing, np.log(MAX_DEPTH))
        return np.where(self.scenes.roles == OBJECT, np.minimum(limits, self.scenes.box_log_depths), limits)


def find_depths(regions: Regions, camera: Camera, scenes: Scenes, run: Run) -> Depths:
    cues = _Cues(regions, camera, scenes)
    anchors, links, limits = cues.anchors(), cues.links(), cues.limits()
    pressed = np.zeros(limits.shape, bool)
    for _ in range(_ROUNDS):
        depths = solve(regions.atoms.pairs, [*anchors, Springs(_SOLID * pressed, limits)], links, run.random)
        pressed = cues.is_upright & (depths.log_depths > limits)
        if run.overdue():
            break
    return depths._replace(log_depths=np.where(pressed, limits, depths.log_depths))
