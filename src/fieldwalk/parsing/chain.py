"""The one Markov chain over parses. With no objects, it is the chain over segmentations."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.parsing.energy import Footprints, Objects, Partitions
from fieldwalk.parsing.moves.births import BirthScratch, move_objects
from fieldwalk.parsing.moves.cuts import CutScratch, move_regions
from fieldwalk.parsing.moves.links import best_linked
from fieldwalk.parsing.moves.occlusion import hide
from fieldwalk.parsing.state import RegionState, View

_OBJECT_SWEEPS = 3  # For each call of `advance`. With fewer, the weak curves of a chain's start outlast its warm-up.


class Draw(NamedTuple):
    """What is kept of one state, or of several along a first axis."""

    labels: Array
    """Each atom's region."""
    families: Array
    """That of each atom's region."""
    exists: Array
    """For each candidate."""


class Chain:
    """A chain on the regions alone, from a partition of the atoms into connected regions numbered from 0."""

    def __init__(self, target: Partitions, labels: Array, key: np.uint64) -> None:
        self.target = target
        self._key = key
        self._moves = 0
        self._regions = RegionState.of(target, labels)
        self._cut_scratch = CutScratch.of(target, self._regions)
        move_regions(target, self._regions, self._cut_scratch, np.zeros(0), key, 0)

    def advance(self, temperatures: Array) -> None:
        """Make one move of the regions at each temperature."""
        move_regions(self.target, self._regions, self._cut_scratch, temperatures, self._key, self._moves)
        self._moves += len(temperatures)

    @property
    def labels(self) -> Array:
        """Each atom's region, numbered from 0."""
        return (np.cumsum(self._regions.counts > 0) - 1)[self._regions.labels]

    @property
    def families(self) -> Array:
        """That of each atom's region."""
        return self._regions.families[self._regions.labels]

    @property
    def exists(self) -> Array:
        return np.zeros(0, bool)

    @property
    def energy(self) -> float:
        """With the regions' families summed over."""
        first, second = self._regions.labels[self.target.graph.pairs.T]
        return float(self._regions.energies[:, -1].sum() + self._regions.costs[first != second].sum())

    def read(self) -> Draw:
        return Draw(self.labels, self.families, self.exists)


class JointChain(Chain):
    """The same chain with objects in front. It starts from those in `exists`, of which none excludes another."""

    def __init__(
        self, target: Partitions, labels: Array, objects: Objects, footprints: Footprints, exists: Array, key: np.uint64
    ) -> None:
        super().__init__(target, labels, key)
        self.objects = objects
        self.footprints = footprints
        self._random = np.random.default_rng(key)
        self._state = best_linked(objects, exists)
        self._view = View.of(footprints, self._regions)
        self._birth_scratch = BirthScratch.of(objects)
        hide(target, footprints, self._regions, self._view, exists, False, np.zeros(len(exists)))

    def advance(self, temperatures: Array) -> None:
        """Make one move of the regions at each temperature, and then sweeps of the objects at a temperature of 1."""
        super().advance(temperatures)
        for _ in range(_OBJECT_SWEEPS):
            self.sweep_objects()

    def sweep_objects(self) -> None:
        """Offer a birth or a death from each candidate, and to make or break each link."""
        states = self._regions, self._state, self._view
        move_objects(self.target, self.objects, self.footprints, *states, self._birth_scratch, draw_key(self._random))

    @property
    def exists(self) -> Array:
        return self._state.exists.copy()

    @property
    def linked(self) -> Array:
        return self._state.linked & self._state.exists[self.objects.graph.pairs].all(axis=1)

    @property
    def energy(self) -> float:
        own = (self.footprints.pixel_costs - self.objects.gains)[self._state.exists].sum()
        return super().energy + float(own - self.objects.rewards[self.linked].sum())


def costs_beneath(target: Partitions, labels: Array, footprints: Footprints) -> Array:
    """What the regions `labels` pay for the pixels under each candidate: how much they would save if it hid them."""
    regions = Chain(target, labels, np.uint64(0))._regions
    deltas = np.zeros(len(footprints.pixel_costs))
    hide(target, footprints, regions, View.of(footprints, regions), np.ones(len(deltas), bool), True, deltas)
    return -deltas
