"""What the parse of a photograph passes on: its cues, its atoms, and samples of the regions that they form."""

from functools import cached_property

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import totals
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.atoms import Atoms


class Regions:
    """A photograph as atoms, which each sample of the parse groups into regions.

    Attributes
    ----------
    colours, boundary, embedding : ndarray
        Maps of opponent colours and of the probability of a boundary, and a coarser map on which like things are near.
    coverage : Coverage
    atoms : Atoms
    samples : ndarray of shape (samples, atoms)
        Each atom's region. Regions are numbered from 0 through all the samples, so no two samples share a number.
    """

    def __init__(
        self, colours: Array, boundary: Array, embedding: Array, coverage: Coverage, atoms: Atoms, samples: Array
    ) -> None:
        self.colours = colours
        self.boundary = boundary
        self.embedding = embedding
        self.coverage = coverage
        self.atoms = atoms
        distinct = samples + (int(samples.max()) + 1) * np.arange(len(samples))[:, None]
        self.samples = np.unique(distinct, return_inverse=True)[1].reshape(samples.shape)
        self.shares = atoms.areas / atoms.areas.sum()
        """Each atom's share of the picture."""

    def atom_means(self, maps: list[Array]) -> Array:
        """The mean of each map over each atom, shaped (atoms, maps)."""
        sums = [self.coverage.sums(self.atoms.map, values) for values in maps]
        return np.column_stack(sums) / self.atoms.areas[:, None]

    def region_totals(self, values: Array) -> Array:
        """The sum of (atoms, N) `values` over each atom's region in each sample, shaped (samples, atoms, N)."""
        atom_of_term = np.tile(np.arange(len(values)), len(self.samples))
        return totals(self.samples.ravel(), values, self.samples.max() + 1, atom_of_term)[self.samples]

    def region_means(self, values: Array) -> Array:
        """The same for the mean over the region's pixels."""
        shares = self.shares[:, None]
        return self.region_totals(shares * values) / self.region_totals(shares)

    @cached_property
    def centres(self) -> Array:
        """The x and y of each atom's centroid, shaped (atoms, 2)."""
        y, x = np.indices(self.boundary.shape).astype(float)
        return self.atom_means([x, y])

    @cached_property
    def border_centres(self) -> Array:
        """The same for each border. `Atoms` averages any map along its borders as `strengths`."""
        y, x = np.indices(self.boundary.shape).astype(float)
        return np.column_stack([Atoms.of(self.atoms.map, along, self.coverage).strengths for along in (x, y)])

    @cached_property
    def joined(self) -> Array:
        """Whether the two atoms at each border are in one region, shaped (samples, borders)."""
        first, second = self.atoms.pairs.T
        return self.samples[:, first] == self.samples[:, second]
