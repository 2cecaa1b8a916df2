"""The one energy of a parse, which is minus its log posterior up to a constant.

    E = Σ over regions of their energy, on the pixels that no object hides
      + Σ over the borders that are cut of their cost, on the edges that no object hides
      + Σ over the objects that exist of (pixel cost − gain)
      − Σ over the links that hold of their reward

So each pixel is scored once, by its top layer. A segmentation is a parse with no objects.

The type of the prices says which likelihood the regions have: a photograph's or a raster's. To add one, register a
version of `region_energies`, and give its number of families in `FAMILY_COUNTS`.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import generic
from fieldwalk.models.edges import Incidence
from fieldwalk.parsing.likelihoods.regions import FAMILIES, Prices, photograph_energies
from fieldwalk.parsing.rasters.likelihood import RasterPrices, raster_energy

FAMILY_COUNTS = {Prices: len(FAMILIES), RasterPrices: 1}
EXCLUDED = -np.inf
"""The reward of an edge between two candidates that claim the same pixels, and so cannot both exist."""


class Partitions(NamedTuple):
    """The terms of the regions, which are connected sets of atoms, while nothing hides them."""

    prices: Prices | RasterPrices
    sums: Array
    """Each atom's statistics. A region's are their sum."""
    graph: Incidence
    costs: Array
    """Of cutting each border."""
    bonds: Array
    """−log(1 − q), where q is the probability that a border inside a region holds a cluster together in a move."""
    max_cluster: int = 2**31
    """A move of more atoms is given up. So is its reverse, which has the same cluster, so the chain stays exact."""
    usual_cluster: float = np.inf
    """A move of n times as many is given up in all but 1 of n cases. It has n times the seeds, and takes longer."""


class Cells(NamedTuple):
    """Pieces of the picture that are hidden or seen as a whole, since the same candidates cover all of each."""

    owners: Array
    """The atom, or the border, that each is part of."""
    values: Array
    """What each adds to its owner while it is seen."""
    starts: Array
    members: Array
    """Candidate i covers the cells `members[starts[i] : starts[i + 1]]`, in the order of their owners."""


class Objects(NamedTuple):
    """The terms of the candidates: fragments of curves, points, faces and words.

    A link needs both of its candidates and takes a port on each, such as one end of a fragment. So making or breaking
    one merges or splits a curve, attaches or detaches a branch, or groups or ungroups two parallels.
    """

    gains: Array
    """The log odds of each against the regions that the cues alone suggest."""
    graph: Incidence
    rewards: Array
    """Of each edge's link, or `EXCLUDED`."""
    ports: Array
    """The two that each edge's link takes."""


class Footprints(NamedTuple):
    """What the candidates hide."""

    pixel_costs: Array
    """What each pays for its pixels before its gain: as much as the regions that the cues alone suggest would.

    So where the chain's regions explain those pixels worse, the candidate gains more.
    """
    measurements: Array
    """Of each atom, while nothing hides it."""
    pixels: Cells
    """Their values are measurements."""
    edges: Cells
    """Their values are costs of borders: negative, since an edge that is seen makes a border cheaper."""


@generic
def region_energies(prices: Prices | RasterPrices, sums: Array, work: Array, energies: Array) -> float:
    """Fill in a region's energy under each family, and last with its family unknown. Return the last."""
    raise NotImplementedError


@region_energies.register(RasterPrices)
def _of_a_raster(prices: RasterPrices, sums: Array, work: Array, energies: Array) -> float:
    energies[0] = energies[1] = raster_energy(prices, sums)
    return energies[1]


@region_energies.register(Prices)
def _of_a_photograph(prices: Prices, sums: Array, work: Array, energies: Array) -> float:
    return photograph_energies(prices, sums, work, energies)
