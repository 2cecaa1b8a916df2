"""Reversible jumps that split and merge classes.

The pixels' values are first gathered into small clusters, or atoms. A state is a partition of the atoms into classes.
Each class's mean, covariance and share are integrated out under conjugate priors, so a jump needs no Jacobian. The
target is the integrated likelihood of the values together with their classes, which favours classes that are apart.

C. Biernacki, G. Celeux and G. Govaert, "Assessing a mixture model for clustering with the integrated completed
likelihood", IEEE Transactions on Pattern Analysis and Machine Intelligence 22, 2000.
"""

from collections.abc import Iterator
from math import lgamma
from typing import TypeAlias

import numpy as np
from scipy.special import gammaln, log_expit

from fieldwalk.compute.aliases import Array
from fieldwalk.mcmc.jumps import Proposal, walk
from fieldwalk.tasks.classify.gaussians import moments, outer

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
        self._sums = sums
        self._noise = noise
        counts, firsts, _ = moments(sums, len(noise))
        self._total = counts.sum()
        self._centre = firsts.sum(axis=0) / self._total
        centres = firsts / counts[:, None]
        self._distances = np.square(centres[:, None] - centres).sum(axis=-1)
        self._class_terms: dict[Atoms, float] = {}

    def _log_evidences(self, sums: Array) -> Array:
        """For classes with these `sums`: the likelihood under a normal-inverse-Wishart prior, and Dirichlet's factor.

        Every value is blurred by the noise, so that a class gains nothing by being narrower than that.
        """
        n_features = len(self._noise)
        counts, firsts, products = moments(sums, n_features)
        means = firsts / counts[:, None]
        shifts = means - self._centre
        shrinkages = _MEAN_PRIOR_SITES / (_MEAN_PRIOR_SITES + counts)
        scatters = products - outer(firsts, means) + counts[:, None, None] * self._noise
        scales = self._noise + scatters + outer(shifts, (counts * shrinkages)[:, None] * shifts)
        freedom = n_features + 2
        halves = (freedom - np.arange(n_features)) / 2
        log_gammas = (gammaln(halves + counts[:, None] / 2) - gammaln(halves)).sum(axis=1)
        log_volumes = freedom * np.linalg.slogdet(self._noise)[1] - (freedom + counts) * np.linalg.slogdet(scales)[1]
        return log_gammas + (log_volumes + n_features * np.log(shrinkages)) / 2 + gammaln(counts + 1)

    def _class_term(self, atoms: Atoms) -> float:
        if atoms not in self._class_terms:
            self._class_terms[atoms] = self._log_evidences(self._sums[sorted(atoms)].sum(axis=0, keepdims=True))[0]
        return self._class_terms[atoms]

    def log_density(self, partition: Partition) -> float:
        n_classes = len(partition)
        log_prior = lgamma(n_classes) - lgamma(self._total + n_classes) - _CLASS_COST * n_classes
        return log_prior + sum(map(self._class_term, sorted(partition, key=min)))

    def _log_odds(self, atoms: list[int], first: int, second: int) -> Array:
        """That each atom goes with the `first` anchor in a split."""
        nearness = self._distances[second, atoms] - self._distances[first, atoms]
        return _SPLIT_SHARPNESS * nearness / max(self._distances[first, second], np.finfo(float).eps)

    def split_or_merge(self, partition: Partition, random: np.random.Generator) -> Proposal:
        """Choose two atoms as anchors. Split their class about them if they share one, and otherwise merge theirs."""
        first, second = random.choice(len(self._sums), 2, replace=False).tolist()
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
        atom = int(random.integers(len(self._sums)))
        source = _class_of(partition, atom)
        targets = sorted(partition - {source}, key=min)
        if len(source) == 1 or not targets:
            return None
        target = targets[random.integers(len(targets))]
        return Proposal(partition - {source, target} | {source - {atom}, target | {atom}})

    def walk(self, start: Partition, steps: int, random: np.random.Generator) -> Iterator[Partition]:
        if len(self._sums) < 2:
            return iter([start])
        return walk(self.log_density, start, [self.split_or_merge, self.reassign], steps, seed=random)

    def merged_greedily(self) -> list[Partition]:
        """A partition for each number of classes from 1 up, by making the best merge again and again."""
        classes = [frozenset([atom]) for atom in range(len(self._sums))]
        sums = self._sums.copy()
        terms = self._log_evidences(sums)
        merged_terms = np.array([self._log_evidences(sums + row) for row in sums])
        partitions = [frozenset(classes)]
        while len(classes) > 1:
            gains = merged_terms - terms - terms[:, None]
            np.fill_diagonal(gains, -np.inf)
            kept, gone = sorted(divmod(int(gains.argmax()), len(classes)))
            classes[kept] |= classes.pop(gone)
            sums[kept] += sums[gone]
            terms[kept] = merged_terms[kept, gone]
            merged_terms[kept] = merged_terms[:, kept] = self._log_evidences(sums + sums[kept])
            rest = np.arange(len(sums)) != gone
            sums, terms, merged_terms = sums[rest], terms[rest], merged_terms[np.ix_(rest, rest)]
            partitions.append(frozenset(classes))
        return partitions[::-1]


def _class_of(partition: Partition, atom: int) -> Atoms:
    return next(atoms for atoms in partition if atom in atoms)


def classes_of_atoms(partition: Partition) -> Array:
    classes = np.zeros(sum(map(len, partition)), int)
    for number, atoms in enumerate(sorted(partition, key=min)):
        classes[list(atoms)] = number
    return classes
