"""A raster's regions at its pixels, with their statistics in its own bands."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.rasters.likelihood import AREA, TOTALS, statistics
from fieldwalk.parsing.rasters.pixels import renamed
from fieldwalk.parsing.rasters.posterior import RasterPosterior


@dataclass(frozen=True, eq=False)
class RasterPartition:
    """Regions numbered from 0, largest first. It offers what a `PixelPartition` does."""

    labels: Array
    bands: Array
    usable: Array
    families: list[str]

    @classmethod
    def of(cls, posterior: RasterPosterior, regions: Array, bands: Array, wanted: Array) -> "RasterPartition":
        """From each atom's region. A `wanted` pixel that is in no atom joins the region of the nearest that is."""
        usable = posterior.atoms >= 0
        atoms = posterior.atoms
        areas = posterior.areas
        if (wanted & ~usable).any():
            nearest = ndimage.distance_transform_edt(~usable, return_distances=False, return_indices=True)
            atoms = np.where(wanted, atoms[tuple(nearest)], atoms)
            areas = np.bincount(atoms[atoms >= 0])
        order = np.argsort(-np.bincount(regions, areas), kind="stable")
        families = np.where(posterior.sloping(regions)[order], "shading", "flat").tolist()
        return cls(renamed(atoms, np.argsort(order)[regions].astype(np.int32)), bands, usable, families)

    def _means(self, values: Array) -> Array:
        sums = statistics(values, self.usable.astype(np.float32), self.labels)
        return sums[:, TOTALS:] / sums[:, [AREA]]

    @cached_property
    def means(self) -> Array:
        """Each region's mean of each band."""
        return self._means(self.bands)

    def draw(self, random: np.random.Generator) -> Array:
        """Independent noise with each region's mean and variance in each band."""
        means = self.means.astype(np.float32)[self.labels]
        deviations = np.sqrt(self._means(np.square(self.bands - means)), dtype=np.float32)
        return means + deviations[self.labels] * random.standard_normal(means.shape, np.float32)
