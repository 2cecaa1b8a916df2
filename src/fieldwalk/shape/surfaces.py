"""The depth of a photograph: each region takes a plane, under priors of support, contact and occlusion.

A region's label is a level plane at one of a few heights, or an upright plane that faces one of three ways at one of a
range of distances. That makes a Markov random field on the graph of regions.

Lengths are in units of the camera's height above the ground, and costs are in nats for a region of average size. The
weights are tuned, not derived: each sets how far its cue is trusted against the others.
"""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred, totals
from fieldwalk.models.graph import Graph
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.atoms import Atoms
from fieldwalk.parsing.proposals.cues import Cues
from fieldwalk.shape.camera import DOWN_AXIS, FIRST_LEVEL_AXIS, SECOND_LEVEL_AXIS, find_camera

_MAX_REGIONS = 150  # More follow finer detail, and each border costs a table of every pair of labels.
_MIN_BORDER_STRENGTH = 0.06
_MIN_DEPTH = 0.4
_MAX_DEPTH = 14.0

# The labels: first the level planes, and then each upright orientation at each distance.
_LEVEL_DROPS = np.array([1.0, 0.7, 0.45, -0.9])  # How far below the eye the ground, a seat, a table and a ceiling are
_DISTANCES = np.geomspace(0.35, 7, 16)  # Of an upright plane from the eye
_GROUND, _RAISED, _FACING_CAMERA, _FACING_FIRST_AXIS, _FACING_SECOND_AXIS = range(5)
_ORIENTATION_OF_LABEL = np.append(
    [_GROUND, _RAISED, _RAISED, _RAISED],
    np.repeat([_FACING_CAMERA, _FACING_FIRST_AXIS, _FACING_SECOND_AXIS], len(_DISTANCES)),
)
_IS_UPRIGHT = _ORIENTATION_OF_LABEL >= _FACING_CAMERA
_IS_LEVEL = ~_IS_UPRIGHT

KINDS = GROUND_KIND, UPRIGHT_KIND, OTHER_KIND = range(3)
KIND_OF_LABEL = np.select([_ORIENTATION_OF_LABEL == _GROUND, _IS_UPRIGHT], [GROUND_KIND, UPRIGHT_KIND], OTHER_KIND)
"""What `Reconstruction.surfaces` calls each label."""

# Before any cue
_KIND_COSTS = np.array([0, 2.5, 4])
_TYPICAL_DEPTH = 3.0
_TYPICAL_DEPTH_WEIGHT = 0.6

# Signs that a region is not the ground: a strong border below it, upright edges below it, and its height in the picture
_HEIGHT_PER_FRAME = 20  # The lowest twentieth of the picture may be its frame, which is no barrier.
_UPRIGHT_EDGE_BLUR = 6
_UPRIGHT_EDGE_GAIN = 2
_BARRIER_WEIGHT = 4
_UPRIGHT_EDGE_WEIGHT = 2
_HEIGHT_WEIGHT = 4
_EXEMPLAR_HEIGHT_WEIGHT = 8  # In place of the last, when choosing the regions that show how the ground looks
_APPEARANCE_WEIGHT = 10
_GROUND_BONUS = 11  # Offsets the others, so that a region which is like the ground gains by being it.
_GROUND_COST_BY_LEVEL = np.array([1, 0.5, 0.5, 0])  # Those signs count half for a seat or a table.

# Support
_SINKING_WEIGHT = 20
_HOVERING_GAIN = 4  # Hovering costs in full once a region's foot is a quarter of the focal length below the horizon.
_MIN_HOVERING_DROP = 0.2  # It costs no more above this.
_HORIZON_WEIGHT = 60
_HORIZON_MARGIN = 0.1

# Orientation
_TOTAL_VOTES = 1000  # A picture's edge votes are scaled to this many voters.
_VOTES_PER_NAT = 3  # In square roots of votes
_EDGE_ON_WEIGHT = 1.5
_MIN_FACING = 0.01
_FULL_FACING = 0.6  # A plane that faces the eye this squarely pays nothing.

# Borders
_BOND_DECAY = 5  # The bond across a border falls exponentially with its strength,
_MIN_BOND = 0.1  # but even a strong one keeps this much for contact.
_CONTACT_WEIGHT = 8
_MAX_CONTACT_GAP = 0.5  # In log depth. A larger gap is an occlusion, and costs no more.
_OCCLUSION_WEIGHT = 3
_CREASE_WEIGHT = 1.5
_BORDERS_PER_SIDE = 12  # Costs are for a border a twelfth as long as the picture's side.

# Hints
_HINT_WEIGHT = 40
_MIN_HINT_SPREAD = 0.3  # In log depth, so that a hint still has an effect where the cues see a flat scene.

_TINY_DISTANCE = 1e-6
_TINY_LENGTH = 1e-9


def _log_depth(planes: Array, rays: Array) -> Array:
    """Where rays meet planes. A plane is the vector whose product with a ray is 1 over the depth."""
    inverse_depths = np.einsum("...k,...k", planes, rays)
    return -np.log(inverse_depths.clip(1 / _MAX_DEPTH, 1 / _MIN_DEPTH))


def _accumulate_upwards(operation: np.ufunc, values: Array) -> Array:
    """At each pixel, the sum or the maximum of its column from the bottom up to it."""
    return np.flipud(operation.accumulate(np.flipud(values)))


def _ground_costs(
    regions: Atoms, coverage: Coverage, boundary: Array, upright_edges: Array, appearances: Array
) -> Array:
    """The ground is low in the picture, with no strong border or upright edge below it, and looks the same all over."""

    def region_means(values: Array) -> Array:
        return coverage.sums(regions.map, values) / regions.areas

    rows = len(boundary)
    unframed = boundary * coverage.bridged
    unframed[rows - rows // _HEIGHT_PER_FRAME :] = 0
    barriers = region_means(_accumulate_upwards(np.maximum, unframed))
    edges_below = _accumulate_upwards(np.add, blurred(upright_edges, _UPRIGHT_EDGE_BLUR))
    uprights = region_means(np.tanh(_UPRIGHT_EDGE_GAIN * edges_below))
    heights = region_means(1 - np.indices(boundary.shape)[0] / rows)

    barrier_costs = _BARRIER_WEIGHT * barriers
    upright_costs = _UPRIGHT_EDGE_WEIGHT * uprights
    exemplar_weights = regions.areas * np.exp(-_EXEMPLAR_HEIGHT_WEIGHT * heights - barrier_costs - upright_costs)
    ground_appearance = exemplar_weights @ appearances / exemplar_weights.sum()
    differences = np.linalg.norm(appearances - ground_appearance, axis=1)
    mean_difference = np.average(differences, weights=regions.areas) + _TINY_DISTANCE
    appearance_costs = _APPEARANCE_WEIGHT * differences / mean_difference
    return appearance_costs + barrier_costs + upright_costs + _HEIGHT_WEIGHT * heights - _GROUND_BONUS


class Surfaces:
    """The planes that a photograph's regions may take, and the posterior over their labels.

    Attributes
    ----------
    regions : Atoms
    coverage : Coverage
    camera : Camera
    centre_log_depths : ndarray of shape (regions, labels)
        The log depth of each region's centre under each label.
    """

    def __init__(self, cues: Cues) -> None:
        evidence = cues.evidence()
        atoms = cues.atoms
        first, second = atoms.fewer(_MAX_REGIONS)[atoms.pairs].T
        region_of_atom = atoms.merged((first == second) | (evidence.levels < _MIN_BORDER_STRENGTH))
        self.coverage = coverage = cues.coverage
        self.regions = Atoms.of(region_of_atom[atoms.map], cues.boundary, coverage)
        self.camera, edges = find_camera(cues.colours[..., 0], coverage)

        shape = self.regions.map.shape
        areas = self.regions.areas[:, None]
        count = len(areas)
        region_of_pixel = self.regions.map.ravel()
        y, x = np.indices(shape).astype(float)
        self._rays = self.camera.rays(x, y)
        self._centres = totals(coverage.listed(self.regions.map), coverage.listed(self._rays), count) / areas
        votes = totals(region_of_pixel[edges.pixels], edges.votes, count)
        self._axis_votes = votes / (len(edges.pixels) + 1) * _TOTAL_VOTES

        upright_edges = np.bincount(edges.pixels, edges.votes[:, DOWN_AXIS], region_of_pixel.size).astype(float)
        appearances = totals(region_of_atom, evidence.embedding, count) / areas
        self._ground_costs = _ground_costs(
            self.regions, coverage, cues.boundary, upright_edges.reshape(shape), appearances
        )

        normals = self._upright_normals()
        self._facing = self._centres @ normals.T
        self._planes = self._candidate_planes(normals)
        self.centre_log_depths = _log_depth(self._planes, self._centres[:, None])

    def _upright_normals(self) -> Array:
        """The level direction in which the camera looks, and the scene's two level axes."""
        first, down, second = self.camera.axes
        ahead = np.array([0, 0, 1]) - down * down[2]
        return np.array([ahead / np.linalg.norm(ahead), first, second])

    def _candidate_planes(self, normals: Array) -> Array:
        """Shaped (regions, labels, 3). An upright plane is put on the side of the eye on which its region is seen."""
        count = len(self._centres)
        level = self.camera.axes[DOWN_AXIS] / _LEVEL_DROPS[:, None]
        sides = np.where(self._facing < 0, -1, 1)
        signed_distances = sides[..., None] * _DISTANCES  # (regions, normals, distances)
        upright = normals[:, None] / signed_distances[..., None]
        return np.concatenate([np.broadcast_to(level, (count, *level.shape)), upright.reshape(count, -1, 3)], axis=1)

    def log_depth(self, labels: Array) -> Array:
        """That of every pixel, given each region's label."""
        planes = self._planes[np.arange(len(labels)), labels]
        return _log_depth(planes[self.regions.map], self._rays)

    def _support_costs(self) -> Array:
        """Nothing is under the ground, little hovers over it, and a level plane stays on its side of the horizon."""
        slopes = self._rays @ self.camera.axes[DOWN_AXIS]  # How far each ray drops for each unit of depth
        regions = np.where(self.coverage.valid, self.regions.map, -1)
        top_slopes, foot_slopes, _, feet = ndimage.extrema(slopes, regions, np.arange(len(self._centres)))
        top_slopes = top_slopes[:, None]
        foot_slopes = foot_slopes[:, None]
        foot_rows, foot_columns = np.transpose(feet)
        foot_depths = np.exp(_log_depth(self._planes, self._rays[foot_rows, foot_columns][:, None]))
        foot_drops = foot_depths * foot_slopes  # 1 on the ground, and more below it

        costs = _SINKING_WEIGHT * np.log(foot_drops.clip(1))
        hovering = -(_HOVERING_GAIN * foot_slopes).clip(0, 1) * np.log(foot_drops.clip(_MIN_HOVERING_DROP, 1))
        costs[:, _IS_UPRIGHT] += hovering[:, _IS_UPRIGHT]
        clearances = np.where(_LEVEL_DROPS > 0, top_slopes, -foot_slopes)
        costs[:, _IS_LEVEL] += _HORIZON_WEIGHT * (_HORIZON_MARGIN - clearances).clip(0)
        return costs

    def _edge_direction_costs(self) -> Array:
        """A plane holds no edges along its normal."""
        votes = np.sqrt(self._axis_votes + 1)
        along_normal = np.empty((len(votes), _FACING_SECOND_AXIS + 1))
        along_normal[:, _GROUND] = votes[:, DOWN_AXIS]
        along_normal[:, _RAISED] = votes[:, DOWN_AXIS]
        along_normal[:, _FACING_CAMERA] = votes[:, [FIRST_LEVEL_AXIS, SECOND_LEVEL_AXIS]].mean(axis=1)
        along_normal[:, _FACING_FIRST_AXIS] = votes[:, FIRST_LEVEL_AXIS]
        along_normal[:, _FACING_SECOND_AXIS] = votes[:, SECOND_LEVEL_AXIS]
        return along_normal[:, _ORIENTATION_OF_LABEL] / _VOTES_PER_NAT

    def _edge_on_costs(self) -> Array:
        """An upright plane is seldom seen edge on."""
        facing = abs(self._facing).clip(_MIN_FACING, _FULL_FACING) / _FULL_FACING
        return -_EDGE_ON_WEIGHT * np.log(facing).repeat(len(_DISTANCES), axis=1)

    def _unary(self) -> Array:
        costs = self._support_costs()
        costs += _TYPICAL_DEPTH_WEIGHT * np.square(self.centre_log_depths - np.log(_TYPICAL_DEPTH))
        costs += _KIND_COSTS[KIND_OF_LABEL]
        costs[:, _IS_LEVEL] += np.outer(self._ground_costs, _GROUND_COST_BY_LEVEL)
        costs += self._edge_direction_costs()
        costs[:, _IS_UPRIGHT] += self._edge_on_costs()
        relative_sizes = np.sqrt(self.regions.areas / self.regions.areas.mean())
        return costs * relative_sizes[:, None]

    def _border_rays(self) -> Array:
        """The ray through the centre of each border. `Atoms` averages any map along its borders as `strengths`."""
        y, x = np.indices(self.regions.map.shape).astype(float)
        return self.camera.rays(*(Atoms.of(self.regions.map, along, self.coverage).strengths for along in (x, y)))

    def _pairwise(self) -> Array:
        """Regions touch along a weak border, and face the same way. Where they part, the lower one is in front.

        The costs are shaped (borders, labels of the first region, labels of the second).
        """
        regions = self.regions
        first, second = regions.pairs.T
        rays = self._border_rays()[:, None]
        gaps = _log_depth(self._planes[first], rays)[:, :, None] - _log_depth(self._planes[second], rays)[:, None]
        bonds = np.exp(-_BOND_DECAY * regions.strengths)[:, None, None]
        offsets = self._centres[second] - self._centres[first]
        # From 1 if the first region is straight above the second, to −1 if it is straight below
        above = offsets @ self.camera.axes[DOWN_AXIS] / (np.linalg.norm(offsets, axis=1) + _TINY_LENGTH)

        costs = _CONTACT_WEIGHT * (_MIN_BOND + bonds) * np.minimum(abs(gaps), _MAX_CONTACT_GAP)
        costs += _OCCLUSION_WEIGHT * (-gaps * above[:, None, None]).clip(0)
        is_crease = _ORIENTATION_OF_LABEL[:, None] != _ORIENTATION_OF_LABEL
        costs += np.where(is_crease, _CREASE_WEIGHT * bonds, 0)
        relative_lengths = _BORDERS_PER_SIDE * regions.lengths / self.coverage.count**0.5
        return costs * np.sqrt(relative_lengths)[:, None, None]

    def _hint_costs(self, hint: Array, unary: Array) -> Array:
        """The cost of straying from a hint, which is first given the mean and spread of the cues' own log depths."""
        known = np.isfinite(hint) & self.coverage.valid
        values = hint[known]
        if not len(values) or not np.ptp(values):
            return np.zeros_like(unary)
        if values.min() > 0:
            values = np.log(values)
        count = len(unary)
        region_of_value = self.regions.map[known]
        known_areas = np.bincount(region_of_value, minlength=count)
        standardised = (values - values.mean()) / values.std()
        region_scores = np.bincount(region_of_value, standardised, count) / known_areas.clip(1)

        unhinted = self.log_depth(unary.argmin(axis=1))[known]
        targets = unhinted.mean() + max(unhinted.std(), _MIN_HINT_SPREAD) * region_scores
        relative_sizes = np.sqrt(known_areas * count / self.coverage.count)
        return _HINT_WEIGHT * relative_sizes[:, None] * abs(self.centre_log_depths - targets[:, None])

    def model(self, hint: Array | None) -> Graph:
        """The posterior. A `hint` has a depth, in any units, or NaN for each pixel."""
        unary = self._unary()
        if hint is not None:
            unary = unary + self._hint_costs(hint, unary)
        return Graph(unary, self.regions.pairs, self._pairwise())
