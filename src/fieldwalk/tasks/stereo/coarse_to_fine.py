"""Matching a pair from its coarsest level to its finest, in time and memory that do not grow with the range."""

from __future__ import annotations

from contextlib import suppress
from math import ceil
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.tasks.stereo.alignment import at_twice_the_size
from fieldwalk.tasks.stereo.exposure import matching_curves, sampled_colours, spreading_curves
from fieldwalk.tasks.stereo.field import Labelled
from fieldwalk.tasks.stereo.filling import Side, fill_unmatched
from fieldwalk.tasks.stereo.level import MIN_SIGNIFICANCE, Correction, match_level
from fieldwalk.tasks.stereo.medians import filter_by_medians
from fieldwalk.tasks.stereo.pyramid import View, pyramid
from fieldwalk.tasks.stereo.search_range import every_disparity, match_any_offset, plausible_range, trusted_range
from fieldwalk.tasks.stereo.subpixel import Surface, refine

_BUDGET = 40  # The disparities that a tile may try at full size. Each coarser level may try twice as many.
_RELATIVE_MARGIN = 0.25  # The coarsest level's range is widened by this share of it, and by `_MARGIN` pixels.
_MARGIN = 2


class Match(NamedTuple):
    """A matched pair. If it is `mirrored`, so is every map, and disparities have the opposite sign."""

    left: Side
    right: Side
    labelled: Labelled
    surface: Surface
    limits: tuple[int, int]
    """Those that the maps' disparities are to be clipped to."""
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
        return _match(views, limits, run, may_be_swapped=True)
    # If the views are swapped, nearer is more negative. In a mirror they are an ordinary pair.
    mirrored_views = views[0].mirrored(), views[1].mirrored()
    mirrored_limits = limits and (-limits[1], -limits[0])
    return _match(mirrored_views, mirrored_limits, run, may_be_swapped=False)._replace(mirrored=True)


def _match(views: tuple[View, View], limits: tuple[int, int] | None, run: Run, may_be_swapped: bool) -> Match:
    levels = list(zip(pyramid(views[0], run), pyramid(views[1], run)))
    left_colours, right_colours = map(sampled_colours, views)
    left_curves = spreading_curves(left_colours)
    correction = Correction(left_curves, matching_curves(right_colours, left_colours, left_curves), np.zeros(3))

    def allowed() -> tuple[int, int]:
        """At the coarsest level that is left."""
        if limits is None:
            return every_disparity(levels[-1][0].valid.shape[1])
        factor = 2 ** (len(levels) - 1)
        return limits[0] // factor, ceil(limits[1] / factor)

    level = match_any_offset(levels[-1], correction, allowed(), run)
    is_top = True
    significance = 0.0
    least = 0  # The least disparity that has had evidence, if that is negative
    while True:
        found = trusted_range(level)
        is_significant = found is not None and level.significance >= MIN_SIGNIFICANCE
        if found and is_significant:
            if may_be_swapped and found[0] < 0 and found[1] <= 0:
                raise _Swapped
            may_be_swapped = False
            if is_top:  # Again, without the disparities at which only false matches lie
                narrowed = _with_margin(found, allowed(), may_turn_negative=limits is not None)
                level = match_level(levels[-1], level.better_correction(), narrowed, run)
        is_top = False
        least = min(found[0], 0) if found else 2 * least
        significance = max(significance, level.significance)
        if len(levels) == 1:
            break

        levels.pop()
        run.report(f"level {len(levels)}", 4.0 ** -len(levels))
        correction = level.better_correction() if is_significant else level.correction
        correction = correction._replace(offset=at_twice_the_size(correction.offset))
        guides = level.guides(run)
        low, high = allowed()
        if limits is None:  # Negative disparities are only tried a little beyond those that have had evidence.
            low = max(low, 2 * least - _MARGIN)
            high = min(high, 2 * plausible_range(level)[1]) if is_significant else high
        del level  # Its memory is free for the next.
        level = match_level(levels[-1], correction, (low, high), run, guides, _BUDGET * 2 ** (len(levels) - 1))

    left, right, width = level.left, level.right, level.shape[1]
    whole = fill_unmatched(left, right, width, run)
    filter_by_medians(whole, left, width, run)
    surface = refine(whole, left.states, left.features, right.features, width, run)
    final_limits = limits or (least - 1 if least < 0 else 0, allowed()[1])
    return Match(left, right, level.labelled, surface, final_limits, level.correction.offset, significance)


def _with_margin(found: tuple[int, int], allowed: tuple[int, int], may_turn_negative: bool) -> tuple[int, int]:
    margin = _MARGIN + int(_RELATIVE_MARGIN * (found[1] - found[0]))
    low = found[0] - margin
    if not may_turn_negative:
        low = max(low, min(found[0], 0) - 1)
    return max(low, allowed[0]), min(found[1] + margin, allowed[1])
