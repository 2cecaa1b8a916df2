"""One picture's regions, from its cues to its solutions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import at_most, resized, resized_labels
from fieldwalk.mcmc.alternatives import k_adventurers
from fieldwalk.models.contrast import edge_ends
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.atoms import Atoms
from fieldwalk.parsing.regions.consensus import consensus, losses
from fieldwalk.parsing.regions.pixel_partition import PixelPartition, pyramid, to_pixels
from fieldwalk.parsing.regions.posterior import USUAL, Cues, draw_partitions


@dataclass(frozen=True)
class Borders:
    """Enough of a posterior to say where its borders are."""

    atoms: Atoms
    samples: Array
    best: Array

    def probability(self, labels: Array) -> Array:
        """The share of samples with a border beside each pixel. `labels` is `best` after region competition."""
        wanted = resized_labels(labels, self.atoms.map.shape)
        atoms = self.atoms.map.copy()
        count = wanted.max() + 1
        votes = np.bincount((self.best[atoms] * count + wanted).ravel(), minlength=(self.best.max() + 1) * count)
        owner = votes.reshape(-1, count).argmax(axis=1)[self.best]
        sides = [edge_ends(offset) for offset in ((1, 0), (0, 1))]
        for here, there in [*sides, *((b, a) for a, b in sides)] * 8:  # Atoms follow the borders that moved.
            np.copyto(
                atoms[here],
                atoms[there],
                where=(owner[atoms[here]] != wanted[here]) & (owner[atoms[there]] == wanted[here]),
            )
        shares = np.zeros(atoms.shape, np.float32)
        for here, there in sides:
            cut = atoms[here] != atoms[there]
            share = (self.samples[:, atoms[here][cut]] != self.samples[:, atoms[there][cut]]).mean(axis=0)
            for side in (here, there):
                shares[side][cut] = np.maximum(shares[side][cut], share)
        return resized(shares, labels.shape)


class Sampled(ABC):
    """`samples` of each atom's region, the `best` answer, and the atoms' `areas`."""

    samples: Array
    best: Array
    areas: Array

    @abstractmethod
    def consensus(self, samples: Array) -> Array:
        """The one partition that stands for some of the samples."""

    def solutions(self, count: int) -> tuple[Array, Array]:
        """`best` and up to `count` − 1 others, and the share of samples nearest to each.

        K-adventurers chooses among the samples. Each choice then gives way to the consensus of those nearest to it.
        """
        options = np.vstack([self.best, self.samples[: None if count > 1 else 0]])
        distances = losses(options, self.samples, self.areas) ** 0.5  # So that a few wild samples do not take a place
        kept = k_adventurers(distances, count, keep_first=True).rows
        nearest = distances[kept].argmin(axis=0)
        options = np.array([self.best, *(self.consensus(self.samples[nearest == i]) for i in np.unique(nearest) if i)])
        kept, weights = k_adventurers(losses(options, self.samples, self.areas), count, keep_first=True)
        return options[kept], weights


class RegionPosterior(Sampled):
    """The posterior of an RGB picture's regions."""

    def __init__(self, rgb: Array, scale: float, learned: bool, run: Run, coverage: Coverage | None = None) -> None:
        run.report("finding cues", 0.0)
        start = run.spent
        coverage = coverage or Coverage.whole(rgb.shape)
        self.cues = Cues(at_most(rgb, 1.15 * USUAL), learned, run.pool, coverage=coverage)
        self._scale = scale
        self._run = run
        self.evidence = self.cues.evidence()
        self._levels = pyramid(rgb, coverage, self.cues)
        run.report("sampling regions", 0.3)
        self.samples = draw_partitions(self.evidence, scale, run)
        self.areas = self.evidence.atoms.areas
        self.best = self.consensus(self.samples)
        self.borders = Borders(self.evidence.atoms, self.samples, self.best)
        self.seconds = run.spent - start
        """How long all this took."""
        run.report("placing borders", 0.7)

    def consensus(self, samples: Array) -> Array:
        return consensus(self.evidence.atoms, samples)

    def to_pixels(self, regions: Array) -> PixelPartition:
        return to_pixels(self._levels, self.cues, self.evidence, regions, self._scale, self._run.overdue)
