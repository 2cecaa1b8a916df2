"""Reversible jumps that split and merge classes.

The pixels' values are first gathered into small clusters, or atoms. A state is a partition of the atoms into classes.
Each class's mean, covariance and share are integrated out under conjugate priors, so a jump needs no Jacobian. The
target is the integrated likelihood of the values together with their classes, which favours classes that are apart.

C. Biernacki, G. Celeux and G. Govaert, "Assessing a mixture model for clustering with the integrated completed
likelihood", IEEE Transactions on Pattern Analysis and Machine Intelligence 22, 2000.
"""

from collections.abc import Iterator
from itertools import combinations
from math import lgamma, log
from typing import TypeAlias

import numpy as np
from scipy.special import log_expit

from fieldwalk.compute.aliases import Array
from fieldwalk.mcmc.jumps import Proposal, walk
from fieldwalk.tasks.classify.mixture import moments

Atoms: TypeAlias = frozenset[int]
Partition: TypeAlias = frozenset[Atoms]

_MEAN_PRIOR_SITES = 0.01  # The weight of the prior on a class's mean
_CLASS_COST = 5.0  # In nats: the prior on the number of classes is geometric.
_SPLIT_SHARPNESS = 4.0  # The log odds that an atom which coincides with an anchor goes with it


class Partitions:
    """The posterior over partitions of atoms, and the jumps on it.

    `sums` has each atom's sums of `monomials`. `noise` is the covariance that a class is expected to have at least.
    """

    def __init__(self, sums: Array, noise: Array) -> None:
        self._counts, self._sums, self._products = moments(sums, len(noise))
        self._noise = noise
        self._centre = self._sums.sum(axis=0) / self._counts.sum()
        centres = self._sums / self._counts[:, None]
        self._distances = np.square(centres[:, None] - centres).sum(axis=-1)
        self._log_evidences: dict[Atoms, float] = {}

    def log_evidence(self, atoms: Atoms) -> float:
        """One class's term: its values' likelihood under a normal-inverse-Wishart prior, and its Dirichlet factor."""
        if atoms not in self._log_evidences:
            members = sorted(atoms)
            n_features = len(self._noise)
            count = self._counts[members].sum()
            mean = self._sums[members].sum(axis=0) / count
            scatter = self._products[members].sum(axis=0) - count * np.outer(mean, mean)
            shift = mean - self._centre
            shrinkage = _MEAN_PRIOR_SITES / (_MEAN_PRIOR_SITES + count)
            scale = (1 + count) * self._noise + scatter + count * shrinkage * np.outer(shift, shift)
            freedom = n_features + 2
            log_gammas = sum(lgamma((freedom + count - j) / 2) - lgamma((freedom - j) / 2) for j in range(n_features))
            log_volumes = freedom * np.linalg.slogdet(self._noise)[1] - (freedom + count) * np.linalg.slogdet(scale)[1]
            log_likelihood = log_gammas + (log_volumes + n_features * log(shrinkage)) / 2
            self._log_evidences[atoms] = log_likelihood + lgamma(count + 1)
        return self._log_evidences[atoms]

    def log_density(self, partition: Partition) -> float:
        n_classes = len(partition)
        log_prior = lgamma(n_classes) - lgamma(self._counts.sum() + n_classes) - _CLASS_COST * n_classes
        return log_prior + sum(map(self.log_evidence, sorted(partition, key=min)))

    def _log_odds(self, atoms: list[int], first: int, second: int) -> Array:
        """That each atom goes with the `first` anchor in a split."""
        nearness = self._distances[second, atoms] - self._distances[first, atoms]
        return _SPLIT_SHARPNESS * nearness / max(self._distances[first, second], np.finfo(float).eps)

    def split_or_merge(self, partition: Partition, random: np.random.Generator) -> Proposal:
        """Choose two atoms as anchors. Split their class about them if they share one, and otherwise merge theirs."""
        first, second = random.choice(len(self._counts), 2, replace=False).tolist()
        first_class, second_class = (_class_of(partition, anchor) for anchor in (first, second))
        both = first_class | second_class
        others = sorted(both - {first, second})
        log_odds = self._log_odds(others, first, second)
        is_split = first_class == second_class
        if is_split:
            with_first = random.logistic(size=len(others)) < log_odds
        else:
            with_first = np.array([atom in first_class for atom in others], bool)
        log_split = float(log_expit(np.where(with_first, log_odds, -log_odds)).sum())
        if not is_split:
            return Proposal(partition - {first_class, second_class} | {both}, log_split)
        part = frozenset([first, *(atom for atom, goes in zip(others, with_first) if goes)])
        return Proposal(partition - {both} | {part, both - part}, -log_split)

    def reassign(self, partition: Partition, random: np.random.Generator) -> Proposal | None:
        """Move one atom to another class. No class is emptied, so the move is its own reverse."""
        atom = int(random.integers(len(self._counts)))
        source = _class_of(partition, atom)
        targets = sorted(partition - {source}, key=min)
        if len(source) == 1 or not targets:
            return None
        target = targets[random.integers(len(targets))]
        return Proposal(partition - {source, target} | {source - {atom}, target | {atom}})

    def walk(self, start: Partition, steps: int, random: np.random.Generator) -> Iterator[Partition]:
        if len(self._counts) < 2:
            return iter([start])
        return walk(self.log_density, start, [self.split_or_merge, self.reassign], steps, seed=random)

    def merged_greedily(self) -> list[Partition]:
        """A partition for each number of classes from 1 up, by making the best merge again and again."""

        def gain(pair: tuple[Atoms, Atoms]) -> float:
            return self.log_evidence(pair[0] | pair[1]) - self.log_evidence(pair[0]) - self.log_evidence(pair[1])

        partitions = [frozenset(frozenset([atom]) for atom in range(len(self._counts)))]
        while len(partitions[-1]) > 1:
            first, second = max(combinations(sorted(partitions[-1], key=min), 2), key=gain)
            partitions.append(partitions[-1] - {first, second} | {first | second})
        return partitions[::-1]


def _class_of(partition: Partition, atom: int) -> Atoms:
    return next(atoms for atoms in partition if atom in atoms)


def classes_of_atoms(partition: Partition) -> Array:
    classes = np.zeros(sum(map(len, partition)), int)
    for number, atoms in enumerate(sorted(partition, key=min)):
        classes[list(atoms)] = number
    return classes
