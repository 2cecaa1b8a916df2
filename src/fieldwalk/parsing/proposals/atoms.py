"""Atomic regions, which the chain never cuts, and greedy merging."""

from typing import NamedTuple

import numpy as np
from skimage.segmentation import watershed

from fieldwalk.compute.aliases import Array
from fieldwalk.models.contrast import edge_ends
from fieldwalk.models.edges import borders
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.solvers.partition import graph

_ATOMS = 400
_FAINT = 0.02  # Added to a border's strength, so that where there are no edges the atoms are of even size
_UNSEEN = 1e-3  # The length of a pixel of border in no-data. It is not 0, so that a region may span a gap.
_ABOVE_ANY_STRENGTH = 2


def components(count: int, pairs: Array) -> Array:
    """The connected component of each of `count` nodes, numbered from 0."""
    edges = np.array(pairs, graph.Index, order="C")
    return graph.components(edges, np.ones(len(edges)), np.zeros(count, graph.Index))[0].astype(np.int64)


def merge_levels(pairs: Array, lengths: Array, strengths: Array, areas: Array | None = None) -> Array:
    """The level at which each border goes, if the two regions with the weakest mean border are merged in turn.

    With `areas`, a border is weaker the smaller its smaller region. Regions that are each other's first choice are
    merged at once, which for a mean gives the same order as one at a time.
    """
    count = pairs.max(initial=0) + 1
    levels = np.zeros(len(pairs))
    edges = np.arange(len(pairs))
    weighted = lengths * strengths
    heights = np.zeros(count)
    while len(edges):
        codes, border = np.unique(pairs.min(axis=1) * count + pairs.max(axis=1), return_inverse=True)
        first, second = np.divmod(codes, count)
        keys = np.bincount(border, weighted[edges]) / np.bincount(border, lengths[edges])
        if areas is not None:
            keys = (keys + _FAINT) * np.minimum(areas[first], areas[second]) ** 0.5
        ranks = np.empty(len(keys), int)
        choice = np.full(count, len(keys))
        ranks[np.argsort(keys, kind="stable")] = np.arange(len(keys))
        for ends in (first, second):
            np.minimum.at(choice, ends, ranks)
        mutual = (choice[first] == ranks) & (choice[second] == ranks)
        kept = first[mutual]
        gone = second[mutual]
        into = np.arange(count)
        heights[kept] = np.max([keys[mutual], heights[kept], heights[gone]], axis=0)
        into[gone] = kept
        areas = None if areas is None else np.bincount(into, areas, count)
        ended = mutual[border]
        levels[edges[ended]] = heights[first[border[ended]]]
        edges = edges[~ended]
        pairs = into[pairs[~ended]]
    return levels


def _pixel_edges(boundary: Array, coverage: Coverage) -> tuple[list[Array] | None, list[Array]]:
    """Along each axis, the lengths of the edges between adjacent pixels, unless all are 1, and their strengths."""
    strengths = [np.maximum(boundary[1:], boundary[:-1]), np.maximum(boundary[:, 1:], boundary[:, :-1])]
    if coverage.complete:
        return None, strengths
    known = coverage.bridged
    seen = [np.where(both, 1, _UNSEEN) for both in (known[1:] & known[:-1], known[:, 1:] & known[:, :-1])]
    return seen, [lengths * values for lengths, values in zip(seen, strengths)]


class Atoms(NamedTuple):
    """Small regions, and for each pair that touch, the length and mean strength of their border.

    The `map` covers no-data too, but that adds nothing to an area, and next to nothing to a length.
    """

    map: Array
    areas: Array
    pairs: Array
    lengths: Array
    strengths: Array

    @classmethod
    def of(cls, labels: Array, boundary: Array, coverage: Coverage) -> "Atoms":
        seen, strengths = _pixel_edges(boundary, coverage)
        pairs, lengths = borders(labels, seen)
        return cls(
            labels, coverage.areas(labels).astype(float), pairs, lengths, borders(labels, strengths)[1] / lengths
        )

    def merged(self, gone: Array) -> Array:
        """Each atom's region, once the borders marked `gone` are."""
        return components(len(self.areas), self.pairs[gone])

    def fewer(self, count: int) -> Array:
        """Each atom's region, once small atoms with weak borders are merged until about `count` are left."""
        levels = merge_levels(self.pairs, self.lengths, self.strengths, self.areas)
        return self.merged(levels < np.unique(np.append(levels, -1))[-count:][0])


def border_pixels(atoms: Atoms, boundary: Array, coverage: Coverage) -> tuple[Array, Array, Array]:
    """For each edge between adjacent pixels of two atoms: its border, the flat index of one pixel, and its strength."""
    count = np.int64(len(atoms.areas))
    codes = atoms.pairs @ [count, 1]  # They are sorted.
    found = []
    for offset, strengths in zip(((1, 0), (0, 1)), _pixel_edges(boundary, coverage)[1]):
        here, there = (atoms.map[ends] for ends in edge_ends(offset))
        crosses = here != there
        own_codes = np.minimum(here, there)[crosses] * count + np.maximum(here, there)[crosses]
        pixels = np.ravel_multi_index(np.nonzero(crosses), boundary.shape)
        found.append((codes.searchsorted(own_codes), pixels, strengths[crosses]))
    borders, pixels, strengths = map(np.concatenate, zip(*found))
    return borders, pixels, strengths


def find_atoms(boundary: Array, coverage: Coverage) -> Atoms:
    """The basins of a boundary map, merged until a few hundred are left."""
    if coverage.complete:
        labels = watershed(boundary, connectivity=1)
    else:  # No-data is high ground, so that each island of data has a basin.
        labels = watershed(np.where(coverage.valid, boundary, _ABOVE_ANY_STRENGTH), connectivity=1, mask=coverage.valid)
    basins = Atoms.of(coverage.extended((labels - 1).clip(0)), boundary, coverage)
    return Atoms.of(basins.fewer(_ATOMS)[basins.map], boundary, coverage)
