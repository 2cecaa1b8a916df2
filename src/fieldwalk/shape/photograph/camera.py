"""The three vanishing directions of a built scene, and its horizon, from the directions of its edges.

An edge pixel and the eye span a plane, which holds the edge's direction in space. So each edge votes for the directions
that are normal to its plane's normal. A search over pan, tilt and roll finds the three square axes with the most votes.
Where there are few straight edges, what settles the horizon is that the ground is below it and the sky above.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import expit, softmax

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred, totals
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.shape.photograph.regions import Regions
from fieldwalk.shape.photograph.roles import GROUND, SKY

FIRST_LEVEL_AXIS, DOWN_AXIS, SECOND_LEVEL_AXIS = range(3)

_FOCAL_LENGTH = 0.85  # In widths of the picture's longer side: a view of about 60°

# Edges, from the structure tensor of the log lightness
_BLACK_OFFSET = 0.05  # Keeps the logarithm from magnifying the noise in shadows.
_GRADIENT_BLUR = 1
_TENSOR_BLUR = 2
_TINY_ENERGY = 1e-6
# An edge's strength is mostly how straight it is, and hardly its contrast.
_CONTRAST_POWER = 0.25
_COHERENCE_POWER = 8
_MIN_STRENGTH = 0.02
_SIDE_PER_MARGIN = 40  # Many photographs have a frame, so a fortieth of the shorter side is ignored all round.
_GAP_MARGIN = 4  # Nearer than this to no-data, the blurs would mix an edge with its reflection.
_PIXELS_PER_EDGE = 12  # At most a twelfth of the pixels are edges,
_MAX_VOTERS = 2000  # and these are thinned to bound the search's time.

# Votes
_ANGLE_SIGMA = 0.035  # How closely an edge follows its line, in radians
_SOFT_ONE = 1.01  # In place of 1, to keep a vote finite at the vanishing point itself.
_AXIS_WEIGHTS = np.array([1, 1.5, 1], np.float32)  # Upright edges count for more.
_INLIER_ODDS = 4  # How much likelier an edge that points along an axis is than one that does not
_VOTERS_PER_OBSERVATION = 20  # The pixels along one edge are far from independent.

# The horizon
_MISPLACED_COST = 100  # In nats, if all of the picture were ground above the horizon or sky below it
_HORIZON_BLUR = 0.02  # In focal lengths. Land is not quite level.
_GROUND_CLEARANCE = 0.04  # Ground nearer to the horizon than this is so far away that it is seldom seen.

# A scene is built, with square walls, if its edges point along the axes. This is the mean of their log odds.
_EVEN_AGREEMENT = 0.9
_AGREEMENT_PER_NAT = 0.07

# Pan, downward tilt and roll, in radians. Their prior is normal, and the search goes from a grid to two finer steps.
_PRIOR_MEANS = np.array([0.0, 0.15, 0.0])
_PRIOR_SIGMAS = np.array([np.inf, 0.25, 0.06])
_COARSE_ANGLES = np.mgrid[-0.78:0.78:32j, -0.45:0.85:27j, -0.1:0.1:5j].reshape(3, -1).T  # Pan repeats every 90°.
_COARSE_VOTER_STRIDE = 3
_FINE_STEPS = (0.025, 0.012)
_MIN_TILT_ERROR = 0.03  # However well the edges agree, as the focal length is only assumed
_NEIGHBOURING_ANGLES = np.indices((3, 3, 3)).reshape(3, -1).T - 1


class Camera(NamedTuple):
    """A pinhole camera that looks through the centre of its picture. x is to the right, y down and z ahead."""

    shape: tuple[int, ...]
    axes: Array
    """Rows: two level directions, with straight down between them."""
    tilt_error: float = 0.0
    """The standard deviation of the tilt, in radians."""

    @property
    def focal_length(self) -> float:
        return _FOCAL_LENGTH * max(self.shape[:2])

    def rays(self, x: Array, y: Array) -> Array:
        """The direction of each pixel, at a depth of 1."""
        height, width = self.shape[:2]
        right = (x - (width - 1) / 2) / self.focal_length
        down = (y - (height - 1) / 2) / self.focal_length
        return np.stack([right, down, np.ones_like(right)], axis=-1)

    @property
    def horizon(self) -> tuple[float, float]:
        """Its y at the first column and the last. There, a ray has no part along the downward axis."""
        down = self.axes[DOWN_AXIS]
        top_corners = self.rays(x=np.array([0.0, self.shape[1] - 1]), y=np.zeros(2))
        left, right = -self.focal_length * (top_corners @ down) / down[1]
        return float(left), float(right)


class EdgeVotes(NamedTuple):
    """Which way a picture's straight edges point in space."""

    shares: Array
    """The share of the edges that are in each atom and point along each of the camera's axes, shaped (atoms, 3)."""
    built: float
    """The probability that the scene is laid out along those axes, as a room or a street is."""


def _find_edges(lightness: Array, coverage: Coverage) -> tuple[Array, Array]:
    """The flat indices of pixels on straight edges, and the angle of the gradient at each."""
    smooth = blurred(np.log(lightness + _BLACK_OFFSET), _GRADIENT_BLUR)
    # The padding lets a picture that is one pixel wide have a gradient.
    down, right = (part[1:-1, 1:-1] for part in np.gradient(np.pad(smooth, 1, "edge")))
    # Squaring a complex gradient doubles its angle, so the two flanks of a line add up.
    tensor = blurred(np.square(right + 1j * down), _TENSOR_BLUR)
    coherence = abs(tensor) / (blurred(right**2 + down**2, _TENSOR_BLUR) + _TINY_ENERGY)
    strength = abs(tensor) ** _CONTRAST_POWER * coherence**_COHERENCE_POWER
    margin = min(lightness.shape) // _SIDE_PER_MARGIN
    strength *= np.pad(np.ones(np.subtract(lightness.shape, 2 * margin)), margin)
    strength *= coverage.clear_of_gaps(_GAP_MARGIN)

    strongest = np.argsort(-strength, axis=None, kind="stable")[: coverage.count // _PIXELS_PER_EDGE]
    stride = len(strongest) // _MAX_VOTERS + 1
    pixels = strongest[strength.flat[strongest] > _MIN_STRENGTH][::stride]
    return pixels, np.angle(tensor.flat[pixels]) / 2


def _unit_rows(vectors: Array) -> Array:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def _votes(normals: Array, rays: Array, directions: Array) -> Array:
    """A Gaussian in the angle between each edge and the line from it to each direction's vanishing point."""
    squared_sines = (normals @ directions.T) ** 2 / (_SOFT_ONE - (rays @ directions.T) ** 2)
    return np.exp(squared_sines / np.float32(-2 * _ANGLE_SIGMA**2))


def _axes(angles: Array) -> Array:
    """The scene's axes, as rows, for each pan, tilt and roll."""
    return Rotation.from_euler("yxz", angles).as_matrix().swapaxes(-1, -2).astype(np.float32)


def _log_odds(votes: Array) -> Array:
    return np.log1p(_INLIER_ODDS * (votes @ _AXIS_WEIGHTS))


def _horizon_costs(downs: Array, atom_rays: Array, regions: Regions, roles: Array) -> Array:
    """For each direction of straight down, the cost of the ground that is above the horizon and the sky below it."""
    downs, rows = np.unique(downs.round(5), axis=0, return_inverse=True)  # A pan leaves it as it is.
    drops = downs @ atom_rays.T
    sure_shares = regions.shares[:, None] * roles**2  # Squared, so that a doubtful atom hardly counts
    raised_ground = expit((_GROUND_CLEARANCE - drops) / _HORIZON_BLUR) @ sure_shares[:, GROUND]
    sunken_sky = expit(drops / _HORIZON_BLUR) @ sure_shares[:, SKY]
    return _MISPLACED_COST * (raised_ground + sunken_sky)[rows]


def find_camera(regions: Regions, roles: Array) -> tuple[Camera, EdgeVotes]:
    """The likeliest camera, given the probabilities of each atom's `roles`, and how the edges voted for its axes."""
    shape = regions.boundary.shape
    unturned = Camera(shape, np.eye(3))
    atom_rays = unturned.rays(*regions.centres.T).astype(np.float32)
    pixels, gradient_angles = _find_edges(regions.colours[..., 0], regions.coverage)
    y, x = np.divmod(pixels, shape[1])
    rays = unturned.rays(x.astype(float), y.astype(float))
    tangents = np.column_stack([-np.sin(gradient_angles), np.cos(gradient_angles), np.zeros_like(gradient_angles)])
    normals = _unit_rows(np.cross(rays, tangents))
    rays = _unit_rows(rays)

    def posterior(candidates: Array, stride: int = 1) -> Array:
        """The probability of each row of pan, tilt and roll, as judged by one in every `stride` edges."""
        axes = _axes(candidates)
        votes = _votes(normals[::stride], rays[::stride], axes.reshape(-1, 3)).reshape(-1, len(candidates), 3)
        log_likelihoods = stride * _log_odds(votes).sum(axis=0) / _VOTERS_PER_OBSERVATION
        log_likelihoods -= _horizon_costs(axes[:, DOWN_AXIS], atom_rays, regions, roles)
        log_priors = -np.square((candidates - _PRIOR_MEANS) / _PRIOR_SIGMAS).sum(axis=1) / 2
        return softmax(log_likelihoods + log_priors)

    probabilities = posterior(_COARSE_ANGLES, stride=_COARSE_VOTER_STRIDE)
    angles = _COARSE_ANGLES[probabilities.argmax()]
    for step in _FINE_STEPS:
        candidates = angles + step * _NEIGHBOURING_ANGLES
        angles = candidates[posterior(candidates).argmax()]
    axes = _axes(angles)
    tilt_variance = probabilities @ np.square(_COARSE_ANGLES[:, 1] - angles[1])
    tilt_error = float(np.sqrt(tilt_variance + _MIN_TILT_ERROR**2))

    votes = _votes(normals, rays, axes)
    voters = max(len(pixels), 1)
    agreement = _log_odds(votes).sum() / voters
    shares = totals(regions.atoms.map.flat[pixels], votes, len(roles)) / voters
    built = float(expit((agreement - _EVEN_AGREEMENT) / _AGREEMENT_PER_NAT))
    return Camera(shape, axes.astype(float), tilt_error), EdgeVotes(shares, built)
