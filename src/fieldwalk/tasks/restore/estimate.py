"""The estimate of the clean planes: from the field's posterior where it can be had, or else from a Wiener filter."""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pyramids import block_means, filled
from fieldwalk.tasks.deadline import check_time
from fieldwalk.tasks.restore.clipping import Clipping
from fieldwalk.tasks.restore.levels import Levels
from fieldwalk.tasks.restore.model import Observation, observe
from fieldwalk.tasks.restore.posterior import estimate_by_tiles
from fieldwalk.tasks.restore.wiener import wiener_filter

# With less time than this, the field cannot even be set up. A first guess in the holes takes more, in long steps.
_MIN_SECONDS_PER_VALUE = 1e-7
_MIN_SECONDS_PER_VALUE_WITH_HOLES = 2.5e-7
_MAX_QUICK_FILL_PIXELS = 20_000


class Planes(NamedTuple):
    """A noisy picture as decorrelated planes (planes, rows, columns), with 0 where it is not `known`."""

    values: Array
    known: Array
    valid: Array
    """The pixels that the field covers."""
    sigmas: Array
    """The standard deviation of each plane's noise."""
    clipping: Clipping
    is_noise_known: bool = True
    """False if there were too few pixels to measure it. `sigmas` is then 0."""

    def observation(self, run: Run | None = None) -> tuple[Observation, Levels]:
        """The planes in the field's terms."""
        guesses = []
        for plane in self.values:
            if run:
                check_time(run)
            guesses.append(filled(plane[None], self.known))
        values = np.concatenate(guesses)
        levels = Levels.covering(values, self.sigmas)
        return observe(values, self.known, self.valid, self.sigmas, levels), levels


class Estimate(NamedTuple):
    values: Array
    """The denoised planes. If the noise was clipped, they still have its bias."""
    leverages: Array
    """At each known pixel, the derivative of its estimate by its noisy value."""
    is_rough: bool = False
    """Whether it is only the Wiener filter's."""


def estimate_planes(planes: Planes, run: Run, *, use_mode: bool) -> Estimate:
    """The posterior mean or mode. If the run has no time for all of that, the whole picture is filtered instead."""
    if run.time_limit == inf:
        return _posterior_estimate(planes, run, use_mode)
    fallback = _filtered(planes, run)
    try:
        min_seconds = _MIN_SECONDS_PER_VALUE if planes.known.all() else _MIN_SECONDS_PER_VALUE_WITH_HOLES
        if run.time_limit - run.spent < min_seconds * planes.values.size:
            raise OutOfTime
        return _posterior_estimate(planes, run, use_mode)
    except OutOfTime:
        run.give_up()
        return fallback


def _filtered(planes: Planes, run: Run) -> Estimate:
    """The Wiener filter's estimate. Pixels that it cannot reach are filled in from a reduced copy."""
    estimates, leverages = wiener_filter(planes.values, planes.known, planes.sigmas, run.pool)
    gaps = np.isnan(estimates[0])
    rows, columns = np.nonzero(gaps & planes.valid)
    if len(rows):
        side = int(np.ceil((gaps.size / _MAX_QUICK_FILL_PIXELS) ** 0.5))
        shares = block_means(planes.known.astype(np.float32), (side, side))
        means = block_means(planes.values, (1, side, side)) / np.where(shares > 0, shares, 1)
        estimates[:, rows, columns] = filled(means, shares > 0)[:, rows // side, columns // side]
    if not planes.valid.all():
        np.copyto(estimates, 0, where=~planes.valid)
    return Estimate(estimates, leverages, is_rough=True)


def _posterior_estimate(planes: Planes, run: Run, use_mode: bool) -> Estimate:
    observation, levels = planes.observation(run)
    check_time(run)
    fine_levels, leverages = estimate_by_tiles(observation, use_mode=use_mode, run=run)
    estimates = levels.to_values(fine_levels)

    # The field assumes at least half a level of noise. Where there is less, it has a share of the estimate that is the
    # ratio of the variances, and the Wiener filter has the rest.
    filter_shares = 1 - np.square(planes.sigmas / levels.steps / observation.sigmas)
    for plane in np.flatnonzero(filter_shares > 0):
        only_plane = slice(plane, plane + 1)
        filtered, filter_leverages = wiener_filter(
            planes.values[only_plane], planes.known, planes.sigmas[only_plane], run.pool
        )
        # In a hole, the field cannot tell its answer from the smooth first guess if they are within a level.
        guess = levels.to_values(observation.values)[plane]
        is_resolved = abs(estimates[plane] - guess) > levels.steps[plane]
        others = np.where(planes.known, filtered[0], np.where(is_resolved, estimates[plane], guess))
        estimates[plane] += filter_shares[plane] * (others - estimates[plane])
        leverages[plane] += filter_shares[plane] * (filter_leverages[0] - leverages[plane])
    return Estimate(estimates, leverages)
