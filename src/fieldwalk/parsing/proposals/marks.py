"""The fragments and points that are worth sampling, and which of them claim the same pixels."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import at_most
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.likelihoods.marks import fragment_gains
from fieldwalk.parsing.objects.strokes import rasterise
from fieldwalk.parsing.proposals.links import Neighbours, find_links, promise
from fieldwalk.parsing.proposals.profiles import Marks, fine_detail, fit_marks
from fieldwalk.parsing.proposals.ridges import find_ridges, ridge_lightness

MAX_PIXELS = 1.1e6
"""Marks are found in a copy of about this size, if the picture is larger."""
_HOPELESS = -3.0  # The `promise` below which a fragment is not worth sampling

_CLAIMED_LENGTH = 0.7  # Of a fragment's. Its ends may overlap those of the next.
_FLANK_BLURS = 2
# The share of a mark that may lie on another of the same sign, and on the flanks of one of the opposite sign
_MAX_OVERLAP = 0.45
_MAX_OPPOSITE_OVERLAP = 0.4


class Proposed(NamedTuple):
    """Marks in a reduced copy of a picture, which has this `coverage`."""

    fragments: Marks
    points: Marks
    coverage: Coverage

    def both(self, field: str) -> Array:
        """A field of the marks, or of their ridges, for the fragments and then the points."""
        holders = [marks if field in Marks._fields else marks.ridges for marks in (self.fragments, self.points)]
        return np.concatenate([getattr(holder, field) for holder in holders])

    def ends(self, share: float) -> tuple[Array, Array]:
        first, second = (np.vstack(ends) for ends in zip(self.fragments.ends(share), self.points.ends()))
        return first, second

    def exclusions(self) -> Array:
        """Pairs of which one lies largely on the other."""
        ends = self.ends(_CLAIMED_LENGTH)
        radii = self.both("widths") / 2
        signs = self.both("signs")
        bodies = rasterise(*ends, radii, self.coverage.valid.shape)
        with_flanks = rasterise(*ends, radii + _FLANK_BLURS * self.both("blurs"), self.coverage.valid.shape)
        areas = bodies.sum(axis=1)
        pairs = []
        for claims, alike, limit in ((bodies, True, _MAX_OVERLAP), (with_flanks, False, _MAX_OPPOSITE_OVERLAP)):
            shared = (claims @ bodies.T).tocoo()
            a, b = shared.coords
            overlapping = (a != b) & ((signs[a] == signs[b]) == alike) & (shared.data > limit * areas[b])
            pairs.append(np.column_stack([a, b])[overlapping])
        return np.unique(np.sort(np.vstack(pairs)), axis=0)


def propose_marks(rgb: Array, coverage: Coverage, labels: Array, kinds: set[str], run: Run) -> Proposed:
    """Find the fragments and points of `kinds` over the regions `labels`. There are none once the time is up."""
    if run.overdue() or not kinds & {"curves", "points"}:
        rgb = rgb[:1, :1]
        coverage = Coverage.whole(rgb.shape)
    small = at_most(rgb, MAX_PIXELS)
    coverage = coverage.at(small.shape)
    small = coverage.mirrored(small)
    lightness = ridge_lightness(small)
    detail = fine_detail(lightness)
    fragments, points = (
        fit_marks(small, lightness, detail, found.take(np.full(len(found.signs), kind in kinds and not run.overdue())))
        for kind, found in zip(("curves", "points"), find_ridges(lightness, labels, coverage, run.pool))
    )
    gains = fragment_gains(fragments)
    hopeful = promise(gains, find_links(fragments, Neighbours.of(fragments), gains)) > _HOPELESS
    return Proposed(fragments.take(hopeful), points, coverage)
