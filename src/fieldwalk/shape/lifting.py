"""Sampling the depths of a sketch, by population annealing with three kinds of Metropolis-Hastings move.

- A step moves the depths along one of a fixed set of directions, by a normal amount at a random scale.
- A mirror move negates them all, which turns a Necker cube inside out.
- A jump is the birth or death of a hidden corner. A birth draws its depth round a guess, so the acceptance ratio has
  that normal density in it.
"""

from collections.abc import Callable
from math import exp, log, pi, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.mcmc.jumps import accepts
from fieldwalk.mcmc.runner import Schedule, ScheduledChain
from fieldwalk.shape.prior import DepthPrior, dot, energy

_STEP, _MIRROR, _JUMP = range(3)
_MIRROR_SHARE = 0.05
_JUMP_INTERVAL = (0.8, 0.9)  # A tenth of the moves, if there are hidden corners. See `_draw_moves`.
_LOG_SCALE_RANGE = 7  # Steps span three decades, as the prior has both broad basins and narrow peaks.
_BIRTH_SIGMA = 0.03  # Of the depth proposed for a hidden corner

# The directions of steps
_MAX_FREE_STIFFNESS = 1  # A stiffer direction bends a face or a curve.
_STIFF_STEP_BOOST = 30  # Random scales only shrink a step, so those in stiff directions start this many sigmas long.
_TINY_STIFFNESS = 1e-9
_FREE_DIRECTIONS = 4  # How many of the least stiff are blended at random
_BLENDS_PER_JUNCTION = 3

# The schedules. More particles or moves weigh the readings more exactly, in proportionally more time.
_PARTICLES = 48
_MOVES_PER_ROUND = 60
_START_SHRINKAGE = 3  # Particles start nearly flat: a third of a typical step from it.
_START_TEMPERATURE = 20.0
_COOLING = np.geomspace(12, 1, 30)
_DRAWS = 20
_POLISHING = np.geomspace(0.3, 0.002, 8)
_POLISHING_MOVES_PER_JUNCTION = 60


class Population(NamedTuple):
    """One row for each particle."""

    depths: Array
    exists: Array
    """For each junction. Only hidden corners are ever absent."""
    energies: Array

    def take(self, rows: Array) -> "Population":
        """A copy of some particles."""
        return Population(self.depths[rows], self.exists[rows], self.energies[rows])

    @staticmethod
    def concatenate(populations: list["Population"]) -> "Population":
        return Population(*(np.concatenate(field) for field in zip(*populations)))


class _Moves(NamedTuple):
    """Every random choice of a round, shaped (particles, moves)."""

    kinds: Array
    directions: Array
    """For a step: which direction it takes."""
    log_scales: Array
    """For a step: the logarithm of its standard deviation."""
    corners: Array
    """For a jump: which of the hidden corners is born or dies."""
    normals: Array
    """For a step's length, or a new corner's depth."""
    uniforms: Array
    """For the acceptance test."""


class _Workspace(NamedTuple):
    trial: Array
    """The proposed depths."""
    measured: Array
    """The value of each of the prior's measures."""


@inline
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inline
def _propose_jump(prior: DepthPrior, trial: Array, exists: Array, hidden: int, normal: float) -> float:
    """Give a hidden corner a depth in `trial` if it is to be born, and return the log ratio of the proposals."""
    corner = len(trial) - len(prior.corner_guesses) + hidden
    guess = dot(prior.corner_guesses[hidden], trial)
    if not exists[corner]:
        trial[corner] = guess + _BIRTH_SIGMA * normal
    deviation = (trial[corner] - guess) / _BIRTH_SIGMA
    log_birth_density = -(deviation**2) / 2 - log(_BIRTH_SIGMA * sqrt(2 * pi))
    return log_birth_density if exists[corner] else -log_birth_density


@kernel
def _advance(
    prior: DepthPrior, population: Population, directions: Array, temperature: float, moves: _Moves, work: _Workspace
) -> None:
    """Offer each particle its own row of `moves` in turn, and leave its last energy in `population`."""
    particle_count, move_count = moves.kinds.shape
    trial = work.trial
    first_hidden = len(trial) - len(prior.corner_guesses)
    for particle in range(particle_count):
        depths = population.depths[particle]
        exists = population.exists[particle]
        current_energy = energy(prior, depths, exists, work.measured)
        for move in range(move_count):
            kind = moves.kinds[particle, move]
            normal = moves.normals[particle, move]
            hidden = moves.corners[particle, move]
            corner = first_hidden + hidden
            log_proposal_ratio = 0.0
            if kind == _STEP:
                direction = directions[moves.directions[particle, move]]
                length = normal * exp(moves.log_scales[particle, move])
                for i in range(len(trial)):
                    trial[i] = depths[i] + length * direction[i]
            elif kind == _MIRROR:
                for i in range(len(trial)):
                    trial[i] = -depths[i]
            else:
                _copy(depths, trial)
                log_proposal_ratio = _propose_jump(prior, trial, exists, hidden, normal)
                exists[corner] = not exists[corner]

            trial_energy = energy(prior, trial, exists, work.measured)
            log_ratio = log_proposal_ratio + (current_energy - trial_energy) / temperature
            if accepts(log_ratio, moves.uniforms[particle, move]):
                current_energy = trial_energy
                _copy(trial, depths)
            elif kind == _JUMP:
                exists[corner] = not exists[corner]
        population.energies[particle] = current_energy


def _step_directions(prior: DepthPrior, random: np.random.Generator) -> Array:
    """The principal axes of the prior's Gaussian terms, followed by random blends of the freest.

    A step in one junction's depth would bend its faces and be refused. The free axes keep them flat.
    """
    stiffnesses, eigenvectors = np.linalg.eigh(prior.gaussian_rows.T @ prior.gaussian_rows)
    axes = eigenvectors.T  # Least stiff first
    stiffnesses = stiffnesses[:, None]
    count = len(axes)
    boosts = np.where(stiffnesses > _MAX_FREE_STIFFNESS, _STIFF_STEP_BOOST, 1)
    principal = axes / np.sqrt(stiffnesses + _TINY_STIFFNESS) * boosts

    freest = axes[:_FREE_DIRECTIONS] / np.sqrt(stiffnesses[:_FREE_DIRECTIONS])
    freest = np.resize(freest, (_FREE_DIRECTIONS, count))  # A very small sketch repeats the few that it has.
    coefficients = random.normal(size=(_BLENDS_PER_JUNCTION * count, _FREE_DIRECTIONS))
    blends = coefficients @ freest / sqrt(_FREE_DIRECTIONS)
    return np.vstack([principal, blends])


class DepthSampler:
    """Moves on one sketch's depths. `mirror_share` of them turn it inside out."""

    def __init__(self, prior: DepthPrior, random: np.random.Generator, mirror_share: float = _MIRROR_SHARE) -> None:
        self._prior = prior
        self._random = random
        self._mirror_share = mirror_share
        self._directions = _step_directions(prior, random)

    def _draw_moves(self, particles: int, moves: int) -> _Moves:
        """Make a round's random choices. None depends on the state, so each move is a valid kernel on its own.

        One uniform variable gives both a move's kind and, if that is a step, its scale. Another gives a step's
        direction or a jump's corner, as no move needs both.
        """
        uniforms = self._random.random((particles, moves, 3))
        for_kind, for_target, for_acceptance = np.moveaxis(uniforms, -1, 0)
        hidden_count = len(self._prior.corner_guesses)

        kinds = np.where(for_kind > 1 - self._mirror_share, _MIRROR, _STEP)
        if hidden_count:
            low, high = _JUMP_INTERVAL
            kinds[(low < for_kind) & (for_kind < high)] = _JUMP
        return _Moves(
            kinds=kinds,
            directions=(for_target * len(self._directions)).astype(np.int64),
            log_scales=-_LOG_SCALE_RANGE * for_kind,
            corners=(for_target * hidden_count).astype(np.int64),
            normals=self._random.normal(size=(particles, moves)),
            uniforms=for_acceptance.copy(),
        )

    def advance(self, population: Population, temperature: float, moves: int = _MOVES_PER_ROUND) -> None:
        """Offer each particle a number of moves, in place."""
        work = _Workspace(trial=np.empty(len(self._prior.xy)), measured=np.empty(len(self._prior.measures)))
        drawn = self._draw_moves(len(population.energies), moves)
        _advance(self._prior, population, self._directions, temperature, drawn, work)

    def start(self, particles: int) -> Population:
        """Particles with no hidden corners, scattered by one round at a high temperature."""
        count = len(self._prior.xy)
        visible = np.arange(count) < count - len(self._prior.corner_guesses)
        blend = self._directions[-1]
        population = Population(
            depths=blend * self._random.normal(size=(particles, 1)) / _START_SHRINKAGE,
            exists=np.tile(visible, (particles, 1)),
            energies=np.zeros(particles),
        )
        self.advance(population, _START_TEMPERATURE)
        return population

    def _resampled(self, population: Population, old_temperature: float, new_temperature: float) -> Population:
        """Systematic resampling, by the ratio of each particle's densities at the two temperatures."""
        particles = len(population.energies)
        weights = softmax(population.energies * (1 / old_temperature - 1 / new_temperature))
        boundaries = weights.cumsum()[:-1]
        positions = (np.arange(particles) + self._random.random()) / particles
        return population.take(boundaries.searchsorted(positions))

    def chain(self, draws: int = _DRAWS) -> ScheduledChain:
        """Population annealing. A step is one round of moves, and each draw is the whole `Population`."""
        population = self.start(_PARTICLES)
        last_temperature = _COOLING[0]

        def advance(temperatures: Array) -> None:
            nonlocal population, last_temperature
            for temperature in temperatures:
                if temperature != last_temperature:
                    population = self._resampled(population, last_temperature, temperature)
                    last_temperature = temperature
                self.advance(population, temperature)

        def read() -> Population:
            return population.take(np.arange(_PARTICLES))

        return ScheduledChain(advance, read, Schedule(warm_up=_COOLING[1:], draws=draws))

    def polish(self, population: Population, overdue: Callable[[], bool]) -> None:
        """Move each particle to its nearest peak, in place, with no change of reading."""
        if overdue():
            return
        without_mirror = DepthSampler(self._prior, self._random, mirror_share=0.0)
        moves = _POLISHING_MOVES_PER_JUNCTION * len(self._prior.xy)
        for temperature in _POLISHING:
            if overdue():
                break
            without_mirror.advance(population, temperature, moves)
