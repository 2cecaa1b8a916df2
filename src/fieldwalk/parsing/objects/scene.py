"""All of a picture's candidates, with their gains, links and exclusions.

They are numbered in the order fragments, points, and detections, which are faces and words. Two that claim the same
pixels exclude each other, so a face or a word competes with the marks inside its box.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from fieldwalk.compute.aliases import Array
from fieldwalk.models.edges import incidence
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.energy import EXCLUDED, Objects
from fieldwalk.parsing.likelihoods.marks import fragment_gains, point_gains
from fieldwalk.parsing.moves.links import best_linked
from fieldwalk.parsing.proposals.detections import Detection, overlaps
from fieldwalk.parsing.proposals.links import CURVE, EXCLUSION, JOIN, Links, Neighbours, find_links, promise
from fieldwalk.parsing.proposals.marks import Proposed
from fieldwalk.parsing.proposals.profiles import Marks
from fieldwalk.parsing.proposals.rows import find_rows

_POINTS_ALONG_A_LINK = 16  # At which it is tested for no-data
_HOPELESS = -3.0  # A detection with a lower gain is not worth sampling.
_MIN_SHARE = 0.3  # Of samples, that a mark needs to stand for its rivals
_MAX_OVERLAP = 0.5  # Of two detections
_BOX_MARGIN = 2  # Pixels
# A mark that is thinner than this share of a box's shorter side is no stroke of a letter, nor a feature of a face.
_FINEST_FEATURE = 1 / 50


class Arrangement(NamedTuple):
    """Which candidates exist, and the links between them."""

    exists: Array
    links: Links


def _in_view(links: Links, fragments: Marks, coverage: Coverage) -> Links:
    """The links that cross no gap in the data."""
    if coverage.complete:
        return links
    first, second = fragments.ridges.centres[links.pairs.T]
    between = np.linspace(first, second, _POINTS_ALONG_A_LINK)
    return links.take(np.logical_and.reduce(coverage.bridged[coverage.pixels_under(between)]))


def _features(boxes: Array, marks: Proposed) -> Array:
    """Whether each box, shaped (corners, axes), would explain each mark."""
    centres = marks.both("centres")
    inside = (boxes[:, None, 0] - _BOX_MARGIN <= centres) & (centres <= boxes[:, None, 1] + _BOX_MARGIN)
    return inside.all(axis=2) & (marks.both("widths") > _FINEST_FEATURE * np.diff(boxes, axis=1).min(axis=2))


def _as_links(exclusions: Array) -> Links:
    count = len(exclusions)
    return Links(exclusions, np.full(count, EXCLUSION), np.full(count, EXCLUDED), np.zeros_like(exclusions))


def without_weaker(chosen: Array, exclusions: Array, ranks: Array) -> Array:
    """The `chosen` candidates, less each that a chosen one of a higher rank excludes."""
    clashes = np.sort(exclusions[chosen[exclusions].all(axis=1)])  # So that a tie always goes to the later one
    kept = chosen.copy()
    kept[clashes[np.arange(len(clashes)), ranks[clashes].argmin(axis=1)]] = False
    return kept


def _strongest_apart(chosen: Array, exclusions: Array, ranks: Array) -> Array:
    """Like `without_weaker`, but one stays out only if a candidate that is kept excludes it."""
    kept = np.zeros_like(chosen)
    left = chosen.copy()
    while left.any():
        kept |= without_weaker(left, exclusions, ranks)
        left[exclusions[kept[exclusions].any(axis=1)]] = False
        left &= ~kept
    return kept


class Scene:
    def __init__(
        self, coverage: Coverage, marks: Proposed, detections: list[Detection], unfinished: tuple[str, ...] = ()
    ) -> None:
        """The candidates in a picture that has this `coverage`. The search for `unfinished` kinds was cut short."""
        self.unfinished = unfinished
        self.coverage = coverage
        self.marks = marks
        self.fragments, self.points, marks_coverage = marks
        self.detections = [detection for detection in detections if detection.gain > _HOPELESS]
        self.zoom = np.divide(coverage.valid.shape, marks_coverage.valid.shape)[::-1]
        """How many of the picture's pixels one of the marks' is, along x and y."""
        self.first_point = len(self.fragments.widths)
        self.first_detection = self.first_point + len(self.points.widths)

        boxes = np.array([detection.box for detection in self.detections]).reshape(-1, 2, 2) / self.zoom
        mark_areas = marks.both("widths") * np.append(self.fragments.ridges.lengths, self.points.widths)
        self.areas = np.append(mark_areas, np.diff(boxes, axis=1).prod(axis=2)) / marks_coverage.count
        """The share of the picture that each candidate covers."""

        self.features = _features(boxes, marks)
        """Whether each detection would explain each mark."""
        self.exclusions = np.vstack(
            [
                marks.exclusions(),
                np.argwhere(self.features) + np.array([self.first_detection, 0]),
                np.argwhere(np.triu(overlaps(self.detections) > _MAX_OVERLAP, 1)) + self.first_detection,
            ]
        )
        count = len(self.areas)
        one_way = sparse.csr_array((np.ones(len(self.exclusions), bool), tuple(self.exclusions.T)), (count, count))
        self.excludes = one_way + one_way.T
        self.fragment_gains = fragment_gains(self.fragments)
        near = Neighbours.of(self.fragments)
        links = _in_view(find_links(self.fragments, near, self.fragment_gains), self.fragments, marks_coverage)
        self._links = Links.joined(links, _as_links(self.exclusions))

        self.odds = np.array([detection.gain for detection in self.detections])
        """Each detection's log odds against all else that could explain its box."""
        gains = np.concatenate([self.fragment_gains - CURVE, point_gains(self.points), self.odds])
        graph = incidence(self._links.pairs, len(gains))
        self.objects = Objects(gains, graph, self._links.rewards, self._links.ports.astype(np.int64))

        is_likely = np.zeros(len(gains), bool)
        is_likely[: self.first_point] = promise(self.fragment_gains, links) > 0
        is_likely[self.first_point : self.first_detection] = gains[self.first_point : self.first_detection] > 0
        self.likely_marks = without_weaker(is_likely, self.exclusions, gains)
        self.worths = self._worths(self.likely_marks)
        """What each of those gains, with its half of its links."""

        is_clear = np.zeros(len(gains), bool)
        is_clear[: self.first_point] = self.fragment_gains > 0
        self.rows = find_rows(
            self.fragments, near, _strongest_apart(is_clear, self.exclusions, gains)[: self.first_point]
        )

    def _best_links(self, exists: Array) -> Links:
        return self._links.take(best_linked(self.objects, exists).linked)

    def _worths(self, exists: Array) -> Array:
        links = self._best_links(exists)
        return exists * self.objects.gains + np.bincount(links.pairs.ravel(), links.rewards.repeat(2) / 2, len(exists))

    def agreed(self, samples: Array) -> Array:
        """The candidates that stand for some samples of which exist: above all, those that do more often than not.

        Rival marks share out the probability that there is a mark, so a vote alone would leave gaps in curves. Where
        most samples have one of them, the commonest is taken.
        """
        shares = samples.mean(axis=0)
        is_mark = np.arange(len(shares)) < self.first_detection
        or_a_rival = samples | (samples & is_mark) @ self.excludes
        is_stood_for = is_mark & (shares > _MIN_SHARE) & (or_a_rival.mean(axis=0) > 0.5)
        return _strongest_apart((shares > 0.5) | is_stood_for, self.exclusions, shares)

    def arrangement(self, exists: Array) -> Arrangement:
        """Those candidates, with their best links."""
        links = self._best_links(exists)
        # A join may leap over a fragment, which then stands alone on pixels that the curve already covers.
        joined = links.pairs[links.kinds == JOIN]
        ridges = self.fragments.ridges
        alone = np.setdiff1d(np.flatnonzero(exists[: self.first_point]), joined)
        to_a_join = KDTree(ridges.centres[joined].mean(axis=1)).query(ridges.centres[alone])[0]
        exists = exists.copy()
        exists[alone[to_a_join < ridges.lengths[alone] / 2]] = False
        return Arrangement(exists, self._best_links(exists))
