"""Matching both views of a pair at one scale."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.agreement import Agreement, check_agreement, textured_pixels
from fieldwalk.tasks.stereo.alignment import largest_offset, remaining_offset, sampled_matches
from fieldwalk.tasks.stereo.exposure import Curves, matching_curves
from fieldwalk.tasks.stereo.features import features_of
from fieldwalk.tasks.stereo.field import Labelled, Labeller
from fieldwalk.tasks.stereo.filling import Side, from_behind
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, in_bands, new_map
from fieldwalk.tasks.stereo.matching import find_candidates
from fieldwalk.tasks.stereo.pyramid import MIN_SHIFT, View, shifted
from fieldwalk.tasks.stereo.shortlists import NO_GUIDE, Guide, project

MIN_SIGNIFICANCE = 2.0
"""Of a level that shows that the pictures are a pair."""

_CHANCE_PATCH = 2.7  # About the usual `Agreement.best_patch` of unrelated pictures
_MIN_MATCHES = 200  # To compare exposures


class Correction(NamedTuple):
    """What makes the two views alike."""

    left_curves: Curves
    right_curves: Curves
    offset: Array
    """As in `alignment`."""


class Level(NamedTuple):
    views: tuple[View, View]
    """The right one has had its offset undone."""
    correction: Correction
    """As it was applied."""
    left: Side
    right: Side
    labelled: Labelled
    """The left view's field."""
    cheapest: tuple[Array, Array]
    trusted: Array
    """As in the left view's `Agreement`."""
    low: int
    """The least disparity that was allowed."""
    evidence: Array
    """That of the left view's trusted patches, at each disparity from `low`."""
    textured: float
    """About how many of its pixels could have given evidence."""
    significance: float
    """The evidence of the whole view or of its best patch, over that of unrelated pictures."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.views[0].valid.shape

    @property
    def evidence_share(self) -> float:
        """The evidence for each textured pixel. It is 1/2 if the views are equal."""
        return float(self.evidence.sum()) / (self.textured + 1)

    def guides(self, run: Run) -> tuple[Guide, Guide]:
        """For each view at the next finer level."""
        left, right = (
            Guide(from_behind(side.disparity, side.states, self.shape[1], run)[1], cheapest, NO_GUIDE.seen)
            for side, cheapest in zip((self.left, self.right), self.cheapest)
        )
        return left, right

    def better_correction(self) -> Correction:
        """The correction that this level's matches call for."""
        matches = sampled_matches(self.left)
        left_curves, right_curves, offset = self.correction
        if matches.shape[1] >= _MIN_MATCHES:
            rows, left_columns, right_columns = matches
            left, right = self.views
            right_curves = matching_curves(
                right.colours[rows, right_columns], left.colours[rows, left_columns], left_curves
            )
        offset = offset + remaining_offset(matches, self.left.features, self.right.features, self.shape[1])
        return Correction(left_curves, right_curves, offset)


def match_level(
    views: tuple[View, View],
    correction: Correction,
    limits: tuple[int, int],
    run: Run,
    guides: tuple[Guide, Guide] = (NO_GUIDE, NO_GUIDE),
    budget: int = 0,
) -> Level:
    """Label both views with disparities within `limits`. Given `guides`, a tile tries at most `budget` of them."""
    left, right = views
    shape = left.valid.shape
    width = shape[1]
    if largest_offset(correction.offset, shape) >= MIN_SHIFT:
        right = shifted(right, correction.offset, run)
    else:
        correction = correction._replace(offset=np.zeros(3))
    views = left, right
    features = features_of(left, correction.left_curves, run), features_of(right, correction.right_curves, run)

    def label(labeller: Labeller, side: int, guide: Guide) -> Labelled:
        own, other = features[side], features[1 - side]
        find_candidates(own, other, 1 - 2 * side, guide, (*limits, budget), width, run, out=labeller.candidates)
        return labeller.label(own, views[side].valid)

    labeller = Labeller(shape, run)
    right_labelled = label(labeller, 1, guides[1])
    seen = new_map(shape, np.int16, NO_DISPARITY)
    in_bands(run, shape, project, right_labelled.disparity, -1, seen)
    labelled = label(labeller, 0, guides[0]._replace(seen=seen))
    del labeller, seen  # With its messages, which are the largest arrays
    maps = labelled.disparity, right_labelled.disparity

    def check(side: int) -> Agreement:
        pair = maps[side], maps[1 - side], features[side], features[1 - side]
        return check_agreement(*pair, 1 - 2 * side, limits, width)

    agreements = run.pool.map(check, (0, 1))
    left_side, right_side = (Side(features[side], maps[side], agreements[side].states) for side in (0, 1))
    _, trusted, evidence, best_patch = agreements[0]
    textured = textured_pixels(features[0], width)
    return Level(
        views=views,
        correction=correction,
        left=left_side,
        right=right_side,
        labelled=labelled,
        cheapest=(labelled.cheapest, right_labelled.cheapest),
        trusted=trusted,
        low=limits[0],
        evidence=evidence,
        textured=textured,
        significance=max(evidence.sum() / sqrt(textured + 1), best_patch / _CHANCE_PATCH),
    )
