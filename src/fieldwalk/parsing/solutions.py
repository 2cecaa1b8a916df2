"""From samples of a parse or a segmentation, to a few solutions that stand for them."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.mcmc.alternatives import k_adventurers
from fieldwalk.parsing.chain import Draw
from fieldwalk.parsing.regions.consensus import losses
from fieldwalk.parsing.sampling import probability_error

_OBJECT_LOSS_WEIGHT = 10.0  # What a disagreement about objects counts for, by area, beside one about regions
# Two samples are different readings if they dispute more than this share of the most that any has in objects.
_OTHER_READING = 0.75


class Solution(NamedTuple):
    labels: Array
    """Each atom's region."""
    exists: Array
    """For each candidate."""
    samples: Array
    """The numbers of those that it stands for."""


class Sampled(ABC):
    """The `draws` of a posterior whose atoms have these `areas` and touch in these `pairs`."""

    draws: Draw
    areas: Array
    pairs: Array
    object_areas = np.zeros(0)
    """The share of the picture that each candidate covers."""

    @abstractmethod
    def consensus(self, samples: Array) -> Array:
        """The one partition that stands for some samples of each atom's region."""

    def agreed_objects(self, exists: Array) -> Array:
        """The same for samples of which candidates exist, of which there are none here."""
        return np.zeros(0, bool)

    @property
    def samples(self) -> Array:
        """Of each atom's region."""
        return self.draws.labels

    @cached_property
    def main(self) -> Solution:
        """The solution that stands for the samples. A vote between two readings would be neither, so it takes one."""
        exists = self.draws.exists
        disputed = self._disputed_areas(exists)
        is_alike = disputed <= _OTHER_READING * (exists @ self.object_areas).max()
        # Of two readings that are equally often sampled, the one with more objects says more.
        typical = np.lexsort((exists @ self.object_areas, is_alike.sum(axis=1)))[-1]
        return self._standing_for(np.flatnonzero(is_alike[typical]))

    @property
    def best(self) -> Array:
        """Each atom's region in the main solution."""
        return self.main.labels

    @property
    def probability_error(self) -> float:
        """Of the borders or of the objects, whichever is greater."""
        first, second = self.pairs.T
        is_cut = np.array([sample[first] != sample[second] for sample in self.samples])
        return max(probability_error(is_cut), probability_error(self.draws.exists))

    def _standing_for(self, samples: Array) -> Solution:
        return Solution(self.consensus(self.samples[samples]), self.agreed_objects(self.draws.exists[samples]), samples)

    def _disputed_areas(self, exists: Array) -> Array:
        """For each row and each sample, the area of the objects that exist in just one: |A| + |B| − 2 |A ∩ B|."""
        areas = exists * self.object_areas
        samples = self.draws.exists.astype(float)
        return (areas.sum(axis=1)[:, None] + samples @ self.object_areas - 2 * areas @ samples.T).clip(0)

    def _losses(self, labels: Array, exists: Array) -> Array:
        """Of each of some parses, against each sample."""
        return losses(labels, self.samples, self.areas) + _OBJECT_LOSS_WEIGHT * self._disputed_areas(exists)

    def solutions(self, count: int) -> tuple[list[Solution], Array]:
        """`main` and up to `count` − 1 others, and the share of samples nearest to each.

        K-adventurers chooses among the samples. Each choice then gives way to the consensus of those nearest to it.
        """
        if count == 1:
            return [self.main], np.ones(1)
        labels = np.vstack([self.main.labels, self.samples])
        exists = np.vstack([self.main.exists, self.draws.exists])
        distances = self._losses(labels, exists) ** 0.5  # So that a few wild samples do not take a place
        nearest = distances[k_adventurers(distances, count, keep_first=True).rows].argmin(axis=0)
        options = [self.main, *(self._standing_for(np.flatnonzero(nearest == i)) for i in np.unique(nearest) if i)]

        labels = np.array([option.labels for option in options])
        exists = np.array([option.exists for option in options])
        kept, weights = k_adventurers(self._losses(labels, exists), count, keep_first=True)
        return [options[row] for row in kept], weights
