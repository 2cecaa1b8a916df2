"""From a picture's cues to a posterior over its partitions, and samples of it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.pictures import opponent, totals
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.mcmc.runner import Schedule, ScheduledChain, chain_keys, run_chains
from fieldwalk.models.edges import incidence
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.atoms import Atoms, find_atoms, merge_levels
from fieldwalk.parsing.proposals.edges import classic_cues
from fieldwalk.parsing.proposals.network import WEIGHTS, learned_cues
from fieldwalk.parsing.regions.chain import Chain, Partitions, Prices
from fieldwalk.parsing.regions.competition import near_borders
from fieldwalk.parsing.regions.families import FLAT, describe, family_costs, statistics
from fieldwalk.parsing.regions.palette import Palette

USUAL = 481 * 321
"""The pixels in a picture of the size that the cues and the prior are made for."""
CHAINS = 12
_DRAWS = 6
# A sweep is one move for each atom. The warm-up is greedy, and longer the more regions there are to merge.
_WARM_UP_SWEEPS = 3
_REGIONS_PER_EXTRA_SWEEP = 25
_SWEEPS_PER_DRAW = 2
_EDGE = 0.25


class Weights(NamedTuple):
    """The constants of the posterior, in nats for a picture of the usual size."""

    boundary: float
    """What a pixel of border costs, for each unit by which its strength falls short of `threshold`."""
    threshold: float
    region: float
    area: float
    """For a region that fills the picture."""
    size: float
    misfit: float
    """What one nat of the pixels' likelihood counts for, at the dispersion of a typical photograph."""
    scatter: float
    """For a scatter of 1 in the embedding, over the whole picture."""
    spread: float
    """The standard deviation of the logarithm of the scale, which is itself uncertain."""


LEARNED = Weights(
    boundary=0.55, threshold=0.23, region=6.0, area=95.0, size=0.1, misfit=1e-3, scatter=32.0, spread=0.65
)
CLASSIC = Weights(
    boundary=0.5, threshold=0.18, region=6.0, area=100.0, size=0.1, misfit=2e-3, scatter=100.0, spread=0.5
)


class Model(Protocol):
    """A posterior over partitions of some atoms, at any scale."""

    @property
    def spread(self) -> float:
        """The standard deviation of the logarithm of the scale."""

    def posterior(self, scale: float) -> Partitions: ...

    def start(self, scale: float, hurried: bool) -> tuple[Array, float]:
        """Where a chain starts, and the sweeps of its warm-up. A `hurried` one will have no time to move."""


@dataclass(frozen=True)
class Evidence:
    """What is known of a photograph from the bottom up."""

    atoms: Atoms
    sums: Array
    """Each atom's statistics."""
    embedding: Array
    """Each atom's sum of the embedding, less the picture's mean."""
    levels: Array
    """When greedy merging would remove each border."""
    dispersion: float
    """What a model of its own typically gains an atom over sharing one across a weak border, in nats.

    It is about 5 where the models are true. A photograph is far from any model, so its pixels must count for less.
    """
    weights: Weights

    def prices(self, scale: float) -> Prices:
        weights = self.weights
        pixels = self.atoms.areas.sum()
        misfit = weights.misfit * (300 / (self.dispersion + 20)) ** 1.5
        return Prices(scale * weights.region, scale * weights.area / pixels**0.9, weights.size, misfit)

    def posterior(self, scale: float) -> Partitions:
        """The posterior at a scale, which multiplies what the prior charges for regions, areas and borders."""
        weights = self.weights
        atoms = self.atoms
        pixels = self.atoms.areas.sum()
        costs = (
            weights.boundary * atoms.lengths * (USUAL / pixels) ** 0.5 * (scale * weights.threshold - atoms.strengths)
        )
        return Partitions(
            self.prices(scale),
            np.hstack([self.sums, self.embedding * (weights.scatter / pixels) ** 0.5]),
            incidence(atoms.pairs, len(atoms.areas)),
            costs,
            costs.clip(0.02),
        )

    def greedy(self, scale: float) -> Array:
        return self.atoms.merged(self.levels < scale * self.weights.threshold)

    @property
    def spread(self) -> float:
        return self.weights.spread

    def start(self, scale: float, hurried: bool) -> tuple[Array, float]:
        # A chain finds merges more easily than splits, and the truer the models are, the less the edges can be trusted.
        labels = self.greedy(scale * (1 if hurried else min(self.dispersion / 150, 0.8)))
        return labels, _WARM_UP_SWEEPS + labels.max() / _REGIONS_PER_EXTRA_SWEEP


class Cues:
    """The bottom-up maps of an RGB picture of about the usual size."""

    def __init__(
        self, rgb: Array, learned: bool, pool: WorkerPool, network: Path = WEIGHTS, coverage: Coverage | None = None
    ) -> None:
        """`coverage` may be that of a larger copy of the picture."""
        self.coverage = coverage.at(rgb.shape) if coverage else Coverage.whole(rgb.shape)
        rgb = self.coverage.mirrored(rgb)
        self.colours = opponent(rgb)
        self.weights = LEARNED if learned else CLASSIC
        self.palette = Palette(self.coverage.listed(self.colours))
        self.boundary, self.embedding = (
            learned_cues(rgb, pool, network) if learned else classic_cues(self.colours, self.palette)
        )
        self.atoms = find_atoms(self.boundary, self.coverage)
        self.pixels = describe(self.colours, self.palette, np.arange(self.boundary.size))

    def evidence(self, atoms: Atoms | None = None) -> Evidence:
        """That of the picture's own atoms, or of others whose borders are exact."""
        edge = self.boundary if atoms is None else near_borders(atoms.map)
        atoms = self.atoms if atoms is None else atoms
        count = len(atoms.areas)
        coverage = self.coverage
        # A pixel on a strong edge may be of either side, or a blend. Its atom's other pixels stand in for it.
        limits = (coverage.sums(atoms.map, edge) / atoms.areas + 1e-6).clip(_EDGE)
        clear = coverage.valid & (edge <= limits[atoms.map])
        sums = statistics(self.pixels, np.where(clear, atoms.map, count).ravel(), count + 1)[:-1]
        sums *= (atoms.areas / sums[:, 0])[:, None]
        cells = resized_labels(
            np.arange(self.embedding[..., 0].size).reshape(self.embedding.shape[:2]), atoms.map.shape
        )
        vectors = self.embedding.reshape(-1, self.embedding.shape[-1])
        embedding = totals(coverage.listed(atoms.map), vectors, count, coverage.listed(cells))
        embedding -= np.outer(atoms.areas, embedding.sum(axis=0) / atoms.areas.sum())
        axes = np.linalg.svd(embedding / atoms.areas[:, None] ** 0.5, full_matrices=False)[2][:16]
        first, second = atoms.pairs[atoms.strengths <= np.quantile(np.append(atoms.strengths, 0), 0.6)].T
        apart = family_costs(sums)[:, FLAT]
        gains = family_costs(sums[first] + sums[second])[:, FLAT] - apart[first] - apart[second]
        dispersion = float(np.quantile(np.append(gains, 0), 0.7))
        levels = merge_levels(atoms.pairs, atoms.lengths, atoms.strengths)
        return Evidence(atoms, sums, embedding @ axes.T, levels, dispersion, self.weights)


def draw_partitions(model: Model, scale: float, run: Run, effort: float = 1.0) -> Array:
    """Samples of each atom's region, shaped (samples, atoms). Each chain has its own quantile of the scale."""
    scales = scale * np.exp(model.spread * ndtri((np.arange(CHAINS) + 0.5) / CHAINS))

    def start_chain(own_scale: float, key: np.uint64) -> ScheduledChain:
        start, warm_up_sweeps = model.start(own_scale, run.overdue())
        chain = Chain(model.posterior(own_scale), start, key)
        atoms = len(start)
        schedule = Schedule(
            warm_up=np.zeros(round(effort * warm_up_sweeps * atoms)),
            draws=_DRAWS,
            thinning=round(effort * _SWEEPS_PER_DRAW * atoms),
        )
        return ScheduledChain(advance=chain.advance, read=lambda: chain.labels, schedule=schedule)

    starters = [partial(start_chain, own_scale, key) for own_scale, key in zip(scales, chain_keys(run, CHAINS))]
    return np.concatenate(run_chains(starters, run))
