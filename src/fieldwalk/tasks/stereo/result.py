"""The result of `stereo`, and its confidence."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, confidence_panel
from fieldwalk.tasks.confidence import local_marginals, window_share
from fieldwalk.tasks.result import Result
from fieldwalk.tasks.stereo.model import LabelledPair

_TEMPERATURE = 4.5  # Turns matching costs into nats. A higher one lowers the confidence everywhere.
_SWEEPS = 12  # More give a less noisy confidence, and take longer.
_FILL_ERROR_RATE = 0.15  # How often the background filled in for a pixel is wrong, which the field cannot know
# A short chain is noisy, and errors come in patches, so both factors are averaged over windows with these sides.
_POSTERIOR_WINDOW = 5
_FILL_WINDOW = 9
_TOLERANCE = 1  # In pixels: the error up to which a disparity counts as right


@dataclass(frozen=True, repr=False)
class Stereo(Result):
    """What `stereo` returns.

    Attributes
    ----------
    disparity : ndarray of float32
        For each pixel of the left image, how far to the left it lies in the right image. NaN at no data.
    occluded : ndarray of bool
        Where the right view hides the pixel, or disagrees by more than 1 px.
    filled : ndarray of bool
        Where the two views disagree at all, so the disparity was drawn towards the background's.
    disparities : (int, int)
        The least and greatest disparity that was tried. Label k of `model` is `disparities[0] + k`.
    picture : ndarray of float32
        The left image, shaped (rows, columns, channels), with NaN at no data.
    valid, right_valid : ndarray of bool
        False where the left image has no data, and where the right one has none.
    stopped : str
        "converged", or "time_limit" if time ran short.
    block_shape : (int, int)
        (1, 1), unless a time limit made `model` that of a pair this many times smaller.
    model : Grid
        The left view's final field.
    solution : Solution
        Its labels and their energy.

    Examples
    --------
    The first columns of the left image lie beyond the edge of the right one:

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> left = np.random.default_rng(0).random((24, 40))
    >>> result = fw.stereo(left, np.roll(left, -3, axis=1), disparities=8)
    >>> result.disparities
    (0, 7)
    >>> bool(result.occluded[12, 0]), bool(result.occluded[12, 20])
    (True, False)
    >>> bool(result.confidence[12, 20] > 0.9)
    True
    """

    disparity: Array
    occluded: Array
    filled: Array
    disparities: tuple[int, int]
    picture: Array
    right_valid: Array
    labelled: LabelledPair

    @cached_property
    def confidence(self) -> Array:
        """The probability that each disparity is within 1 px, from posterior samples drawn on first use."""
        labelled = self.labelled
        live = self.model.live.astype(np.float32)
        marginals = local_marginals(self.model, self.solution.labels, _TEMPERATURE, _SWEEPS, *self.sampling)
        tolerance = _TOLERANCE / self.block_shape[1]
        masses = _mass_within(tolerance, marginals, np.nan_to_num(labelled.fine_labels))
        posterior = self._on_pixels(window_share(masses, live, _POSTERIOR_WINDOW), no_data=0)
        filled_share = self._on_pixels(window_share(labelled.filled, live, _FILL_WINDOW), no_data=0)
        # A pixel whose match may lie in the right view's no-data is not known to be background.
        error_rate = _FILL_ERROR_RATE + (1 - _FILL_ERROR_RATE) * _unseen_share(self.right_valid, *self.disparities)
        return (posterior * (1 - error_rate * filled_share)).clip(0, 1).astype(np.float32)

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        occluded_share = float(self.occluded[self.valid].mean())
        return {"disparities": self.disparities, "occluded": occluded_share, **super().summary()}

    def panels(self) -> list[Panel]:
        return [
            Panel("Left image", self.picture, "picture"),
            Panel("Disparity", self.disparity, "quantity"),
            confidence_panel(self.confidence),
        ]


def _unseen_share(right_valid: Array, low: int, high: int) -> Array | float:
    """For each left pixel, the share of its possible matches in the right view that have no data."""
    if right_valid.all():
        return 0.0
    width = right_valid.shape[1]
    counts_before = np.pad(np.cumsum(~right_valid, axis=1, dtype=np.float32), ((0, 0), (1, 0)))
    starts = (np.arange(width) - high).clip(0, width)
    stops = (np.arange(width) - low + 1).clip(0, width)
    return (counts_before[:, stops] - counts_before[:, starts]) / np.maximum(stops - starts, 1)


def _mass_within(tolerance: float, marginals: Array, fine_labels: Array) -> Array:
    """The posterior mass near each fractional label. A label's mass is spread over half a step on either side."""
    count = marginals.shape[-1]
    nearby = np.rint(fine_labels).astype(int)[..., None] + np.arange(-_TOLERANCE, _TOLERANCE + 1)
    overlaps = np.clip(tolerance + 0.5 - abs(nearby - fine_labels[..., None]), 0, min(2 * tolerance, 1))
    overlaps[(nearby < 0) | (nearby >= count)] = 0
    masses = np.take_along_axis(marginals, nearby.clip(0, count - 1), axis=-1)
    return (masses * overlaps).sum(axis=-1)
