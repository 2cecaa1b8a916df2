"""The one box that a room or a street lies in: a floor, up to three walls in view, and perhaps a ceiling.

The box is square to the camera's axes, so it is four distances from the eye, in heights of the camera. Each atom is
seen against one of its faces. The ground should be seen against the floor, and the backdrop against the rest; objects
may hide any of them. A face holds no edges along its normal, and creases follow the borders of regions.
"""

import math
from functools import partial

import numpy as np
from scipy.special import softmax

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.runner import Schedule, ScheduledChain, chain_generators, run_chains
from fieldwalk.shape.photograph.camera import DOWN_AXIS, FIRST_LEVEL_AXIS, SECOND_LEVEL_AXIS, Camera, EdgeVotes
from fieldwalk.shape.photograph.regions import Regions
from fieldwalk.shape.photograph.roles import BACKDROP

FACES = LEFT_WALL, RIGHT_WALL, FAR_WALL, CEILING, FLOOR = range(5)
AXIS_OF_FACE = np.array([FIRST_LEVEL_AXIS, FIRST_LEVEL_AXIS, SECOND_LEVEL_AXIS, DOWN_AXIS, DOWN_AXIS])
_SIDE_OF_FACE = np.array([-1, 1, 1, -1, 1])

FIT_OF_ROLE = np.array([[0.05, 0.6, 1, 1]] * 3 + [[0.02, 0.1, 1, 0.02], [1, 0.6, 0.1, 0.02]])
"""How well ground, an object, backdrop and sky go with each face."""

# The distances of the three walls and the ceiling are log-normal. Out of doors they are all larger.
_DISTANCES = np.geomspace(0.3, 40, 28)
_INDOOR_MEDIANS = np.array([1.8, 1.8, 3.2, 0.9])
_OUTDOOR_MEDIANS = np.array([6.0, 6.0, 25.0, 40.0])
_LOG_SIGMAS = np.array([0.7, 0.7, 0.6, 0.3])

# In nats. Neighbouring pixels are far from independent, so a whole picture counts as a few tens of observations.
_ROLE_WEIGHT = 40
_EDGE_WEIGHT = 120  # If every edge were along its face's normal
_CREASE_WEIGHT = 4  # For a crease through the inside of a region, as long as the picture's side

_CHAINS = 8
_WARM_UP = np.array([4.0, 2.0, 1.0])
# Each step of a sweep redraws one distance, or the three walls' together, which leaves the corners where they are.
_MOVES = np.vstack([np.eye(4, dtype=int), [1, 1, 1, 0]])


class Layouts:
    """The posterior of the box. A state is an index into `_DISTANCES` for each face but the floor."""

    def __init__(self, regions: Regions, camera: Camera, edges: EdgeVotes, roles: Array, outdoors: float) -> None:
        normals = _SIDE_OF_FACE[:, None] * camera.axes[AXIS_OF_FACE]
        self._approaches = (normals @ camera.rays(*regions.centres.T).T).astype(np.float32)  # (faces, atoms)
        self._costs = -_ROLE_WEIGHT * regions.shares[:, None] * np.log(roles @ FIT_OF_ROLE.T)
        self._costs += _EDGE_WEIGHT * roles[:, [BACKDROP]] * edges.shares[:, AXIS_OF_FACE]
        lengths = regions.atoms.lengths / regions.coverage.count**0.5
        self._pairs = regions.atoms.pairs
        in_backdrop = roles[self._pairs, BACKDROP].min(axis=1)
        self._crease_costs = _CREASE_WEIGHT * lengths * regions.joined.mean(axis=0) * in_backdrop
        medians = _INDOOR_MEDIANS ** (1 - outdoors) * _OUTDOOR_MEDIANS**outdoors
        self._prior_costs = np.square(np.log(_DISTANCES[:, None] / medians) / _LOG_SIGMAS) / 2

    def _seen(self, states: Array) -> tuple[Array, Array]:
        """The nearest face behind each atom and 1 over its depth, each shaped (atoms, states)."""
        inverse_depths = self._approaches[FLOOR, :, None].repeat(len(states), axis=1)
        faces = np.full(inverse_depths.shape, FLOOR, np.uint8)
        for face, distances in enumerate(_DISTANCES.astype(np.float32)[states.T]):
            of_face = self._approaches[face, :, None] / distances
            faces[of_face > inverse_depths] = face
            np.maximum(inverse_depths, of_face, out=inverse_depths)
        return faces, inverse_depths

    def energies(self, states: Array) -> Array:
        faces, _ = self._seen(states)
        first, second = self._pairs.T
        energies = self._costs.take(faces + len(FACES) * np.arange(len(faces))[:, None]).sum(axis=0)
        energies += self._crease_costs @ (faces.take(first, axis=0) != faces.take(second, axis=0))
        return energies + self._prior_costs[states, np.arange(states.shape[1])].sum(axis=1)

    def chain(self, random: np.random.Generator, draws: int) -> ScheduledChain:
        """A Gibbs sampler, which starts from a draw of the prior."""
        state = (random.gumbel(size=self._prior_costs.shape) - self._prior_costs).argmax(axis=0)

        def advance(temperatures: Array) -> None:
            for temperature in temperatures:
                for move in _MOVES:
                    moved = state[move > 0]
                    line = state + np.outer(np.arange(-moved.min(), len(_DISTANCES) - moved.max()), move)
                    state[:] = random.choice(line, p=softmax(-self.energies(line) / temperature))

        return ScheduledChain(advance, state.copy, Schedule(_WARM_UP, draws))

    def sample(self, count: int, run: Run) -> tuple[Array, Array]:
        """The face behind each atom's centre and its log depth there, each shaped (count, atoms)."""
        draws = math.ceil(count / _CHAINS)
        starters = [partial(self.chain, random, draws) for random in chain_generators(run, _CHAINS)]
        faces, inverse_depths = self._seen(np.concatenate(run_chains(starters, run))[:count])
        return faces.T, -np.log(inverse_depths.T.clip(1 / _DISTANCES[-1]))
