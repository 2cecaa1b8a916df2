"""From a raster's bands to a posterior over partitions of its atoms, and the samples' answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pictures import totals
from fieldwalk.imaging.tiling import Tile, tile_side, tiles
from fieldwalk.models.edges import Incidence, incidence
from fieldwalk.parsing.chain import Chain
from fieldwalk.parsing.energy import Partitions
from fieldwalk.parsing.rasters.likelihood import RasterPrices
from fieldwalk.parsing.rasters.merging import Adjacency, connected, crossings, merged, neighbours
from fieldwalk.parsing.rasters.noise import Whitening, estimate_noise
from fieldwalk.parsing.rasters.pixels import ATOM_SCALE, MIN_AREA, renamed, tile_atoms
from fieldwalk.parsing.rasters.steps import weighed
from fieldwalk.parsing.rasters.trends import Moments, energies, joined_by_planes, position_products
from fieldwalk.parsing.regions.consensus import border_shares
from fieldwalk.parsing.sampling import Start, draw_parses
from fieldwalk.parsing.solutions import Sampled

_SPREAD = 0.3  # Of the scale's logarithm. It stands for doubt about the noise, whose variance it multiplies.
_TILE_PIXELS = {2: 2**16, 3: 2**18}  # By the number of axes. Smaller tiles fit the cache, and have more seams.
_MAX_CLUSTER = 32  # Atoms. With no limit, each move in a region of many would take time in proportion.
_MIN_BOND = 0.02
_MAX_BOND = 5.0  # With more, a border between atoms would never be tried.
_AGREED = 0.2  # The share of samples that may dissent
_FULL_EFFORT_ATOMS = 2000
_MIN_EFFORT = 0.125  # Most of the samples' spread comes from the chains' scales, so many atoms get fewer sweeps.


@dataclass(frozen=True)
class RasterEvidence:
    """The atoms' graph, and what is known of the noise."""

    graph: Adjacency
    levels: Array
    """The scale above which each border would go, if its atoms were regions."""
    moments: Moments
    prices: RasterPrices
    scale: float

    @cached_property
    def _incidence(self) -> Incidence:
        return incidence(self.graph.pairs, len(self.graph.sums))

    def posterior(self, scale: float) -> Partitions:
        prices = self.prices.at(scale)
        costs = prices.border * self.graph.lengths
        # A bond is best when it is about what merging its two atoms gains.
        bonds = ((prices.region + costs) * (1 - self.levels / scale)).clip(_MIN_BOND, _MAX_BOND)
        return Partitions(prices, self.graph.sums, self._incidence, costs, bonds, _MAX_CLUSTER)

    def start_chain(self, start: Start) -> tuple[Chain, float]:
        scale = self.scale * np.exp(_SPREAD * start.own_deviation)
        labels = merged(self.graph, self.prices, scale).regions
        return Chain(self.posterior(scale), labels, start.key), 0.0


class RasterBorders(NamedTuple):
    """Enough of a posterior to say where its borders are."""

    atoms: Array
    pairs: Array
    shares: Array

    def probability(self, labels: Array) -> Array:
        """The share of samples with a border beside each pixel. Borders never leave the atoms', whatever `labels`."""
        count = np.int64(self.atoms.max() + 1)
        codes = self.pairs.min(axis=1) * count + self.pairs.max(axis=1)
        order = np.argsort(codes)
        shares = np.zeros(self.atoms.shape, np.float32)
        for here, there, linked, _, _ in neighbours(self.atoms >= 0):
            cut = linked & (self.atoms[here] != self.atoms[there])
            ends = self.atoms[here][cut], self.atoms[there][cut]
            borders = order[codes.searchsorted(np.minimum(*ends) * count + np.maximum(*ends), sorter=order)]
            for side in (here, there):
                shares[side][cut] = np.maximum(shares[side][cut], self.shares[borders])
        return shares


def _find_atoms(
    bands: Array, usable: Array, whitening: Whitening, spacing: Sequence[float], scale: float, run: Run
) -> tuple[Array, RasterEvidence]:
    """Each tile is merged by itself, and then the regions that its seams have cut."""
    prices = whitening.prices
    faces = np.empty((usable.ndim, *usable.shape), np.float32)

    def merge_tile(tile: Tile) -> tuple[Array, Moments]:
        if run.overdue():
            raise OutOfTime
        components = whitening.components(bands[tile.window])
        pixels = weighed(components, usable[tile.window], prices, whitening.mean_step, spacing).inside(tile.inner)
        faces[:, *tile.core] = pixels.faces
        # A speck is kept for now, since it may be the corner of a field in the next tile.
        labels, sums = tile_atoms(pixels, prices, spacing, scale, min_area=0)
        return labels, Moments(sums, position_products(pixels, labels, tile.core))

    side = tile_side(usable.shape, 0, _TILE_PIXELS[usable.ndim])
    with_data = [tile for tile in tiles(usable.shape, side, 1) if usable[tile.core].any()]
    found = run.pool.map(merge_tile, with_data)
    atoms = np.full(usable.shape, -1, np.int32)
    count = 0
    for tile, (labels, moments) in zip(with_data, found):
        np.add(labels, count, out=atoms[tile.core], where=labels >= 0)
        count += len(moments.sums)
    moments = Moments(*map(np.concatenate, zip(*(moments for _, moments in found))))
    graph = Adjacency(moments.sums, *crossings(atoms, faces))
    whole = merged(graph, prices, ATOM_SCALE * scale, MIN_AREA)
    evidence = RasterEvidence(whole.graph, whole.levels, moments.grouped(whole.regions), prices, scale)
    return renamed(atoms, whole.regions), evidence


class RasterPosterior(Sampled):
    """The posterior of a raster's regions. It raises `OutOfTime` if `run` is overdue before there are atoms."""

    def __init__(self, bands: Array, usable: Array, spacing: Sequence[float], scale: float, run: Run) -> None:
        self._scale = scale
        self._run = run
        run.report("measuring the noise", 0.0)
        self.whitening = estimate_noise(bands, usable, spacing, run)
        run.report("merging pixels", 0.1)
        self.atoms, self.evidence = _find_atoms(bands, usable, self.whitening, spacing, scale, run)
        """Each pixel's atom, or −1."""
        self.areas = np.bincount(self.atoms.ravel() + 1)[1:]
        run.report("sampling regions", 0.8)
        effort = np.clip(_FULL_EFFORT_ATOMS / len(self.areas), _MIN_EFFORT, 1)
        self.draws = draw_parses(self.evidence, run, effort)
        self.pairs = self.evidence.graph.pairs
        first, second = self.best[self.pairs.T]
        on_a_plane = (first == second) & self.sloping(self.best)[first]  # The samples cut it into strips.
        self.borders = RasterBorders(self.atoms, self.pairs, border_shares(self.pairs, self.samples) * ~on_a_plane)

    def sloping(self, regions: Array) -> Array:
        """From each atom's region, whether each region is better described by a plane than by one mean."""
        flat, plane = energies(self.evidence.moments.grouped(regions), self.evidence.prices.at(self._scale))
        return plane < flat

    def consensus(self, samples: Array) -> Array:
        """The borders that samples agree on stay or go, and greedy merging settles the rest. Then planes join strips.

        A plain vote would join two regions through any atom that they dispute.
        """
        sums, pairs, lengths = self.evidence.graph
        shares = border_shares(pairs, samples)
        cores = connected(len(sums), pairs, shares < _AGREED)
        in_doubt = shares <= 1 - _AGREED
        graph = Adjacency(totals(cores, sums, cores.max() + 1), cores[pairs[in_doubt]], lengths[in_doubt])
        regions = merged(graph, self.evidence.prices, self._scale).regions[cores]
        moments = self.evidence.moments.grouped(regions)
        graph = Adjacency(moments.sums, regions[pairs], lengths)
        prices = self.evidence.prices.at(self._scale)
        return joined_by_planes(graph, moments.products, prices, self._run.overdue)[regions]
