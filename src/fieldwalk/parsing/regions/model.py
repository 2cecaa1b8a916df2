"""The posterior of a photograph's regions: its constants, those that are measured on the picture, and its chains."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.models.edges import Incidence, incidence
from fieldwalk.parsing.chain import Chain
from fieldwalk.parsing.energy import Partitions
from fieldwalk.parsing.likelihoods.measurements import EMBEDDING_AXES, Measured, pixel_measurements
from fieldwalk.parsing.likelihoods.regions import AREA_POWER, Prices
from fieldwalk.parsing.likelihoods.statistics import statistics
from fieldwalk.parsing.likelihoods.variogram import NOISE, Variogram
from fieldwalk.parsing.proposals.atoms import Atoms, merge_levels
from fieldwalk.parsing.proposals.cues import USUAL, Cues
from fieldwalk.parsing.sampling import Start

# A pixel near an edge may be a blend, and its texture is partly the edge's. It has little weight if the edge is
# stronger than this, and than the mean of its atom.
_EDGE = 0.25
_EDGE_REACH = 2  # Pixels
_BLEND_WEIGHT = 0.02

_MIN_BOND = 0.02
_USUAL_CLUSTER = 8.0  # Atoms
# A pair of chains start from greedy merging to these shares of the threshold, so from either side of their posterior.
_START_LEVELS = (0.7, 1.0)
_USUAL_CORRELATION = 0.45  # Nearly every photograph has more.
# The warm-up is longer the more regions there are to merge.
_WARM_UP_SWEEPS = 3
_REGIONS_PER_EXTRA_SWEEP = 25


class Weights(NamedTuple):
    """The constants of the posterior, in nats for a picture of the usual size."""

    boundary: float
    """What a pixel of border costs, for each unit by which its strength falls short of `threshold`."""
    threshold: float
    region: float
    area: float
    """For a region that fills the picture."""
    scatter: float
    """For a scatter of 1 in the embedding, over the whole picture."""
    spread: float
    """The standard deviation of the logarithm of the scale, which is itself uncertain."""


LEARNED = Weights(boundary=1.0, threshold=0.232, region=4.0, area=120.0, scatter=40.0, spread=0.6)
CLASSIC = Weights(boundary=0.5, threshold=0.145, region=3.0, area=110.0, scatter=220.0, spread=0.4)


def measure(cues: Cues) -> Measured:
    """The measurements of a picture's pixels."""
    atoms = cues.atoms
    nearby = ndimage.maximum_filter(cues.boundary, 2 * _EDGE_REACH + 1)
    limits = (cues.coverage.sums(atoms.map, nearby) / atoms.areas + 1e-6).clip(_EDGE)
    weights = np.where(nearby <= limits[atoms.map], np.float32(1), np.float32(_BLEND_WEIGHT))

    rows, columns, width = cues.embedding.shape
    places = resized_labels(np.arange(rows * columns).reshape(rows, columns), atoms.map.shape)
    vectors = cues.embedding.reshape(-1, width)
    with_data = vectors[np.bincount(cues.coverage.listed(places), minlength=len(vectors)) > 0]
    mean = with_data.mean(axis=0)
    main_axes = np.linalg.eigh((with_data - mean).T @ (with_data - mean))[1][:, -EMBEDDING_AXES:]
    return Measured(pixel_measurements(cues.colours, weights), (vectors - mean) @ main_axes, places.ravel())


@dataclass(frozen=True)
class RegionModel:
    """A posterior over partitions of a photograph's atoms. `scale` multiplies what regions, areas and borders cost."""

    atoms: Atoms
    measurements: Array
    """Of each atom."""
    variogram: Variogram
    weights: Weights
    scale: float

    @classmethod
    def of(cls, cues: Cues, measured: Measured, scale: float) -> "RegionModel":
        atoms = cues.atoms
        pixels = np.flatnonzero(cues.coverage.valid)
        members = (np.ones(len(pixels), np.float32), (cues.coverage.listed(atoms.map), pixels))
        measurements = measured.of(sparse.csr_array(members, (len(atoms.areas), atoms.map.size)))
        variogram = Variogram.of(atoms, measurements)
        return cls(atoms, measurements, variogram, LEARNED if cues.learned else CLASSIC, scale)

    @cached_property
    def _sums(self) -> Array:
        return statistics(self.measurements, self.variogram.independence)

    @cached_property
    def _graph(self) -> Incidence:
        return incidence(self.atoms.pairs, len(self.atoms.areas))

    @cached_property
    def _levels(self) -> Array:
        """When greedy merging would remove each border."""
        return merge_levels(self.atoms.pairs, self.atoms.lengths, self.atoms.strengths)

    @property
    def border_weight(self) -> float:
        return self.weights.boundary * (USUAL / self.atoms.areas.sum()) ** 0.5

    def greedy(self, scale: float) -> Array:
        """Each atom's region, by the boundary map alone."""
        return self.atoms.merged(self._levels < scale * self.weights.threshold)

    @property
    def suggested(self) -> Array:
        return self.greedy(self.scale)

    def posterior(self, scale: float, texton_price: float = np.inf) -> Partitions:
        atoms = self.atoms
        pixels = atoms.areas.sum()
        prices = Prices(
            region=scale * self.weights.region,
            area=scale * self.weights.area / pixels**AREA_POWER,
            scatter=self.weights.scatter / pixels,
            texton=texton_price,
            independence=self.variogram.independence,
            colours=self.variogram.colours,
            priors=self.variogram.priors,
            overall=self.variogram.overall,
            noise=NOISE,
        )
        costs = self.border_weight * atoms.lengths * (scale * self.weights.threshold - atoms.strengths)
        return Partitions(prices, self._sums, self._graph, costs, costs.clip(_MIN_BOND), usual_cluster=_USUAL_CLUSTER)

    def first_regions(self, start: Start, texton_price: float = np.inf) -> tuple[Partitions, Array, float]:
        """A chain's posterior, its first partition, and the sweeps of its warm-up."""
        scale = self.scale * np.exp(self.weights.spread * start.deviation)
        # A chain finds merges more easily than splits, and the truer the models are, the less the edges are needed.
        level = _START_LEVELS[start.replica] * min(self.variogram.correlation / _USUAL_CORRELATION, 1) ** 2
        labels = self.greedy(scale * (1 if start.hurried else level))
        return self.posterior(scale, texton_price), labels, _WARM_UP_SWEEPS + labels.max() / _REGIONS_PER_EXTRA_SWEEP

    def start_chain(self, start: Start) -> tuple[Chain, float]:
        target, labels, warm_up_sweeps = self.first_regions(start)
        return Chain(target, labels, start.key), warm_up_sweeps
