"""Matching a pair from its coarsest level to its finest, in time and memory that do not grow with the range."""

from __future__ import annotations

from contextlib import suppress
from math import ceil
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.agreement import CLOSE, STRAY
from fieldwalk.tasks.stereo.alignment import at_twice_the_size
from fieldwalk.tasks.stereo.exposure import matching_curves, sampled_colours, spreading_curves
from fieldwalk.tasks.stereo.field import Labelled
from fieldwalk.tasks.stereo.filling import Side, fill_unmatched
from fieldwalk.tasks.stereo.layout import unpadded
from fieldwalk.tasks.stereo.level import MIN_SIGNIFICANCE, Correction, match_level
from fieldwalk.tasks.stereo.margin import slant_margin
from fieldwalk.tasks.stereo.medians import filter_by_medians
from fieldwalk.tasks.stereo.noise import blurred, is_drowned
from fieldwalk.tasks.stereo.pyramid import View, pyramid
from fieldwalk.tasks.stereo.search_range import every_disparity, match_any_offset, plausible_range, trusted_range
from fieldwalk.tasks.stereo.subpixel import Surface, refine

_BUDGET = 40  # The disparities that a tile may try at full size. Each coarser level may try twice as many.
_RELATIVE_MARGIN = 0.25  # A trusted range is widened by this share of it, and by `_MARGIN` pixels.
_MARGIN = 2


class Match(NamedTuple):
    """A matched pair. If it is `mirrored`, so is every map, and disparities have the opposite sign."""

    left: Side
    right: Side
    trusted: Array
    labelled: Labelled
    surface: Surface
    limits: tuple[int, int]
    """Those that the maps' disparities are to be clipped to."""
    possible: tuple[int, int]
    """Those that the truth is known to be within: as given, or up to the width."""
    offset: Array
    significance: float
    """The greatest of any level."""
    mirrored: bool = False

    @property
    def middle_offset(self) -> float:
        """The vertical offset at the middle of the picture."""
        height, width = self.labelled.model.shape
        return float(self.offset @ [1, (width - 1) / 2, (height - 1) / 2])

    def upright(self, sites: Array) -> Array:
        """An array of the picture's shape, with any mirroring undone."""
        return np.ascontiguousarray(sites[:, ::-1]) if self.mirrored else sites


class _Swapped(Exception):
    """The first level that has evidence has it all at negative disparities."""


def match_pair(views: tuple[View, View], limits: tuple[int, int] | None, run: Run) -> Match:
    """Match within `limits`. With none, find them."""
    with suppress(_Swapped):
        return _Descent(views, limits, run, may_be_swapped=True).finish()
    # If the views are swapped, nearer is more negative. In a mirror they are an ordinary pair.
    mirrored_views = views[0].mirrored(), views[1].mirrored()
    mirrored_limits = limits and (-limits[1], -limits[0])
    return _Descent(mirrored_views, mirrored_limits, run, may_be_swapped=False).finish()._replace(mirrored=True)


class _Descent:
    """The levels that are left, the last one matched, and what all so far have shown."""

    def __init__(
        self, views: tuple[View, View], limits: tuple[int, int] | None, run: Run, may_be_swapped: bool
    ) -> None:
        self._limits = limits
        self._run = run
        self._may_be_swapped = may_be_swapped
        self._views = list(zip(pyramid(views[0], run), pyramid(views[1], run)))
        self._significance = 0.0
        self._share = 0.0
        """The `evidence_share` of the last level that was significant."""
        self._is_noisy = False
        self._least = 0
        """The least disparity that has had evidence, if that is negative."""
        self._trusted: tuple[int, int] | None = None
        """The range that any level has trusted, with a margin."""

        left_colours, right_colours = map(sampled_colours, views)
        left_curves = spreading_curves(left_colours)
        correction = Correction(left_curves, matching_curves(right_colours, left_colours, left_curves), np.zeros(3))
        self._level = match_any_offset(self._views[-1], correction, self._allowed(), run)
        if trusted := self._review():  # Again, without the disparities at which only false matches lie
            self._level = match_level(self._views[-1], self._level.better_correction(), trusted, run)

    def _allowed(self) -> tuple[int, int]:
        """The widest range at the current level."""
        if self._limits is None:
            return every_disparity(self._views[-1][0].valid.shape[1])
        factor = 2 ** (len(self._views) - 1)
        return self._limits[0] // factor, ceil(self._limits[1] / factor)

    def _review(self) -> tuple[int, int] | None:
        """Take in the last level's evidence. If that is more than chance, return its range with a margin."""
        level = self._level
        self._significance = max(self._significance, level.significance)
        if level.significance >= MIN_SIGNIFICANCE:
            self._share = level.evidence_share
        found = trusted_range(level)
        if found is None:
            return None
        least, greatest = found
        self._least = min(least, 0)
        if level.significance < MIN_SIGNIFICANCE:
            return None
        if self._may_be_swapped and least < 0 and greatest <= 0:
            raise _Swapped
        self._may_be_swapped = False

        margin = _MARGIN + int(_RELATIVE_MARGIN * (greatest - least))
        low, high = self._allowed()
        if self._limits is None:
            low = max(low, self._least - 1)
        low, high = max(low, least - margin), min(high, greatest + margin)
        before = self._trusted or (low, high)
        self._trusted = min(low, before[0]), max(high, before[1])
        return low, high

    def _descend(self) -> None:
        """Match the next finer level."""
        self._views.pop()
        self._run.report(f"level {len(self._views)}", 4.0 ** -len(self._views))
        self._least *= 2
        self._trusted = self._trusted and (2 * self._trusted[0], 2 * self._trusted[1])

        is_significant = self._level.significance >= MIN_SIGNIFICANCE
        correction = self._level.better_correction() if is_significant else self._level.correction
        correction = correction._replace(offset=at_twice_the_size(correction.offset))
        low, high = self._allowed()
        if self._limits is None:  # Negative disparities are only tried a little beyond those that have had evidence.
            low = max(low, self._least - _MARGIN)
            if is_significant:
                high = max(min(high, 2 * plausible_range(self._level)[1]), low)
        guides = self._level.guides(self._run)
        budget = _BUDGET * 2 ** (len(self._views) - 1)

        def match() -> None:
            del self._level  # Its memory is free for the next.
            if self._is_noisy:
                self._views[-1] = blurred(self._views[-1])
            self._level = match_level(self._views[-1], correction, (low, high), self._run, guides, budget)

        match()
        if not self._is_noisy and is_drowned(self._level, self._share):
            self._is_noisy = True
            match()
        self._review()

    def finish(self) -> Match:
        """Descend to the full size, fill in what has no match, and refine."""
        while len(self._views) > 1:
            self._descend()
        level, run = self._level, self._run
        left, right, width = level.left, level.right, level.shape[1]
        limits = self._limits
        if limits is None:
            # A match that is far from any trusted one is a probe's lucky find.
            low, high = self._trusted or self._allowed()
            is_lucky = (left.disparity < low) | (left.disparity > high)
            left.states[is_lucky & (left.states <= CLOSE)] = STRAY
            floor = self._least - 1 if self._least < 0 else 0
            limits = floor, max(high, floor)
        possible = self._limits or (limits[0], width)
        whole = fill_unmatched(left, right, width, run)
        filter_by_medians(whole, left, width, run)
        surface = refine(whole, left.states, left.features, right.features, width, run)
        slant_margin(unpadded(surface.disparity, width))
        offset = level.correction.offset
        return Match(left, right, level.trusted, level.labelled, surface, limits, possible, offset, self._significance)
