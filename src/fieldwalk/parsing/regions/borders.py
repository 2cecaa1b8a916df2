"""The probability of a border at each pixel of a photograph."""

from dataclasses import dataclass

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.resizing import resized, resized_labels
from fieldwalk.models.contrast import edge_ends
from fieldwalk.parsing.proposals.atoms import Atoms


@dataclass(frozen=True)
class Borders:
    """Enough of a posterior to say where its borders are."""

    atoms: Atoms
    samples: Array
    best: Array

    def probability(self, labels: Array) -> Array:
        """The share of samples with a border beside each pixel. `labels` is `best` after region competition.

        A border of `best` that was since removed as an artefact has none.
        """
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
        best = self.best[atoms]
        shares = np.zeros(atoms.shape, np.float32)
        for here, there in sides:
            is_removed = (best[here] != best[there]) & (owner[atoms[here]] == owner[atoms[there]])
            cut = (atoms[here] != atoms[there]) & ~is_removed
            share = (self.samples[:, atoms[here][cut]] != self.samples[:, atoms[there][cut]]).mean(axis=0)
            for side in (here, there):
                shares[side][cut] = np.maximum(shares[side][cut], share)
        return resized(shares, labels.shape)
