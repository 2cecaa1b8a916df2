"""All of a picture's candidates in one posterior, and samples of it.

The candidates are numbered in the order fragments, points, faces and words. The last two lie in front, and hide the
others. Within a layer, two that claim the same pixels exclude each other.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import at_most
from fieldwalk.mcmc.runner import Schedule, ScheduledChain, chain_generators, run_chains
from fieldwalk.models.edges import incidence
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.objects.chain import Chain, Objects
from fieldwalk.parsing.objects.links import (
    CURVE,
    EXCLUSION,
    JOIN,
    Links,
    find_links,
    fragment_gains,
    point_gains,
    promise,
)
from fieldwalk.parsing.objects.strokes import rasterise
from fieldwalk.parsing.proposals.detections import Detection, overlaps
from fieldwalk.parsing.proposals.profiles import Marks, fit_marks
from fieldwalk.parsing.proposals.ridges import find_ridges, ridge_lightness

MAX_PIXELS = 1.1e6
"""Marks are found in a copy of about this size, if the picture is larger."""
_READINGS = (0, 0, 1, 0, 0, 1)  # For each chain: whether it takes a region's repeated ridges for texture
_HOPELESS = -3.0  # The `promise` below which a fragment is not worth sampling
_POINTS_ALONG_A_LINK = 16  # At which it is tested for no-data
# In sweeps
_WARM_UP = 8
_DRAWS = 12


class Arrangement(NamedTuple):
    """Which candidates exist and are in view, and the links between them."""

    exists: Array
    links: Links


def _mark_exclusions(fragments: Marks, points: Marks, shape: tuple[int, ...]) -> Array:
    """Pairs of which one lies largely on the other. One of the opposite sign may not even lie on its flanks."""
    first, second = (np.vstack(ends) for ends in zip(fragments.ends(0.7), points.ends()))
    widths = np.append(fragments.widths, points.widths)
    signs = np.append(fragments.ridges.signs, points.ridges.signs)
    blurs = np.append(fragments.ridges.blurs, points.ridges.blurs)
    pairs = []
    body, flanks = (rasterise(first, second, radii, shape) for radii in (widths / 2, widths / 2 + 2 * blurs))
    areas = body.sum(axis=1)
    for claim, alike, share in ((body, True, 0.45), (flanks, False, 0.4)):
        shared = (claim @ body.T).tocoo()
        a, b = shared.coords
        overlapping = (a != b) & ((signs[a] == signs[b]) == alike) & (shared.data > share * areas[b])
        pairs.append(np.column_stack([a, b])[overlapping])
    return np.unique(np.sort(np.vstack(pairs)), axis=0)


def _links_in_view(fragments: Marks, coverage: Coverage) -> Links:
    """The links that cross no gap in the data."""
    links = find_links(fragments)
    if coverage.complete:
        return links
    first, second = fragments.ridges.centres[links.pairs.T]
    between = np.linspace(first, second, _POINTS_ALONG_A_LINK)
    seen = coverage.bridged[coverage.pixels_under(between)].all(axis=0)
    return Links(*(values[seen] for values in links))


class Proposed(NamedTuple):
    """The fragments and points that are worth sampling, in a reduced copy of a picture that has this `coverage`."""

    fragments: Marks
    points: Marks
    coverage: Coverage


def propose_marks(rgb: Array, coverage: Coverage, labels: Array, kinds: set[str], run: Run) -> Proposed:
    """Find the fragments and points of `kinds` over the regions `labels`. There are none once the time is up."""
    if run.overdue() or not kinds & {"curves", "points"}:
        rgb = rgb[:1, :1]
        coverage = Coverage.whole(rgb.shape)
    small = at_most(rgb, MAX_PIXELS)
    coverage = coverage.at(small.shape)
    small = coverage.mirrored(small)
    lightness = ridge_lightness(small)
    fragments, points = (
        fit_marks(small, lightness, found.take(np.full(len(found.signs), kind in kinds and not run.overdue())))
        for kind, found in zip(("curves", "points"), find_ridges(lightness, labels, coverage, run.pool))
    )
    hopeful = promise(fragment_gains(fragments)[:, 0], find_links(fragments)) > _HOPELESS
    return Proposed(fragments.take(hopeful), points, coverage)


class Scene:
    def __init__(self, coverage: Coverage, marks: Proposed, detections: list[Detection]) -> None:
        """The candidates in a picture that has the given `coverage`."""
        self.coverage = coverage
        self.fragments, self.points, small_coverage = marks
        self.shape = small_coverage.valid.shape
        self.detections = detections
        self.zoom = np.divide(coverage.valid.shape, self.shape)[::-1]
        """How many of the picture's pixels one of the marks' is, along x and y."""
        own = np.array([detection.gain for detection in detections]).repeat(2).reshape(-1, 2)
        self._gains = np.vstack([fragment_gains(self.fragments) - CURVE, point_gains(self.points), own])
        self.first_point = len(self.fragments.widths)
        self.first_detection = len(self._gains) - len(detections)

        boxes = np.array([detection.box for detection in detections]).reshape(-1, 2, 2) / self.zoom
        sizes = np.diff(boxes, axis=1).prod(axis=2)[:, 0]
        in_front = np.argwhere(np.triu(overlaps(detections) > 0.5, 1)) + self.first_detection
        centres = np.vstack([self.fragments.ridges.centres, self.points.ridges.centres])
        widths = np.append(self.fragments.widths, self.points.widths)
        inside = ((boxes[:, None, 0] - 2 <= centres) & (centres <= boxes[:, None, 1] + 2)).all(axis=2)
        # What is far finer than a letter's strokes or a face's features is not explained by them.
        self._hides = sparse.csr_array(inside & (50 * widths > np.diff(boxes, axis=1).min(axis=2)))
        marked = widths * np.append(self.fragments.ridges.lengths, self.points.widths)
        self.areas = np.append(marked, sizes) / small_coverage.count
        """The share of the picture that each candidate covers."""

        links = _links_in_view(self.fragments, small_coverage)
        exclusions = np.vstack([_mark_exclusions(self.fragments, self.points, self.shape), in_front])
        apart = Links(
            exclusions,
            np.full(len(exclusions), EXCLUSION),
            np.full(len(exclusions), -np.inf),
            np.zeros_like(exclusions),
        )
        self._between_fragments = links
        self._links = Links(*map(np.concatenate, zip(links, apart)))

    def posterior(self, reading: int) -> Objects:
        graph = incidence(self._links.pairs, len(self._gains))
        return Objects(self._gains[:, reading].copy(), graph, self._links.rewards, self._links.ports.astype(np.int64))

    def in_view(self, states: Array) -> Array:
        """Rows of which candidates exist, without those that are hidden."""
        return states & ~np.pad(states[:, self.first_detection :] @ self._hides, ((0, 0), (0, len(self.detections))))

    def sample(self, run: Run) -> Array:
        """Samples of which candidates exist, shaped (samples, candidates)."""

        def start_chain(reading: int, random: np.random.Generator) -> ScheduledChain:
            target = self.posterior(reading)
            likely = promise(target.gains[: self.first_point] + CURVE, self._between_fragments)
            chain = Chain(target, np.append(likely, target.gains[self.first_point :]) > 0)

            def advance(temperatures: Array) -> None:
                for _ in temperatures:  # All are 1: this chain is never annealed.
                    chain.sweep(draw_key(random))

            schedule = Schedule(warm_up=np.ones(_WARM_UP), draws=_DRAWS)
            return ScheduledChain(advance=advance, read=lambda: chain.exists, schedule=schedule)

        generators = chain_generators(run, len(_READINGS))
        starters = [partial(start_chain, reading, random) for reading, random in zip(_READINGS, generators)]
        return np.concatenate(run_chains(starters, run))

    @staticmethod
    def likeliest(samples: Array) -> Array:
        """The candidates that exist more often than not, in the reading that most chains take."""
        return samples[np.repeat(_READINGS, _DRAWS) == 0].mean(axis=0) > 0.5

    def state(self, exists: Array) -> Arrangement:
        """Those candidates, with their best links."""
        linked = Chain(self.posterior(0), exists).linked
        # A join may leap over a fragment, which then stands alone on pixels that the curve already covers.
        joined = self._links.pairs[linked & (self._links.kinds == JOIN)]
        centres = self.fragments.ridges.centres
        alone = np.setdiff1d(np.flatnonzero(exists[: self.first_point]), joined)
        near = KDTree(centres[joined].mean(axis=1)).query(centres[alone])[0] < self.fragments.ridges.lengths[alone] / 2
        exists = exists & ~np.isin(np.arange(len(exists)), alone[near])
        linked = Chain(self.posterior(0), exists).linked
        return Arrangement(exists, Links(*(values[linked] for values in self._links)))
