"""The result of `stereo`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.display.panels import Panel, confidence_panel
from fieldwalk.display.result import Displayed
from fieldwalk.inference.minimising.candidates import candidate_solution
from fieldwalk.inference.minimising.search import Solution
from fieldwalk.models.candidates import CandidateGrid
from fieldwalk.tasks.pictures import on_pixels
from fieldwalk.tasks.stereo.camera import StereoCamera
from fieldwalk.tasks.stereo.coarse_to_fine import Match
from fieldwalk.tasks.stereo.confidence import confidence_of
from fieldwalk.tasks.stereo.field import PASSES
from fieldwalk.tasks.stereo.layout import unpadded

_OUTLIER_SHARE = 0.001
_TOLERANCE = 1  # In pixels: the error up to which a disparity counts as right


@dataclass(frozen=True, repr=False)
class Stereo(Displayed):
    """What `stereo` returns.

    Attributes
    ----------
    disparity : ndarray of float32
        For each pixel of the left image, how far to the left it lies in the right image. NaN at no data.
    occluded : ndarray of bool
        Where the right view hides the pixel, disagrees by more than 1 px, or agrees only in a speck.
    filled : ndarray of bool
        There, and where the two views disagree at all, so the disparity may be a neighbour's.
    disparities : (int, int)
        The least and greatest disparity: as given, or as found.
    vertical_offset : float
        How many rows lower the middle of the scene lay in the right image. It has been corrected. 0 if it was tiny.
    picture : ndarray of float32
        The left image, shaped (rows, columns, channels), with NaN at no data.
    valid, right_valid : ndarray of bool
        False where the left image has no data, and where the right one has none.
    stopped : str
        "converged", or "time_limit" if time ran short.
    block_shape : (int, int)
        (1, 1), unless a time limit made `model` that of a pair this many times smaller.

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
    vertical_offset: float
    picture: Array
    valid: Array
    right_valid: Array
    stopped: str
    block_shape: tuple[int, int]
    match: Match
    seconds: float
    threads: int | None

    @cached_property
    def confidence(self) -> Array:
        """The probability that each disparity is within 1 px. It is worked out on first use."""
        with Run("", None, 0, self.threads, progress=False) as run:
            sites = confidence_of(self.match, _TOLERANCE / self.block_shape[1], run)
        return on_pixels(self.match.upright(sites), self.block_shape, self.valid, no_data=0)

    @cached_property
    def model(self) -> CandidateGrid:
        """The left view's field at the finest level. Its values are whole disparities, before any are filled in."""
        model = self.match.labelled.model
        if not self.match.mirrored:
            return model
        down, across = map(np.fliplr, model.weights)
        values, unary, live = map(np.fliplr, (model.values, model.unary, model.live))
        return CandidateGrid.unchecked(-values, unary, model.pairwise, (down, across), live)

    @cached_property
    def solution(self) -> Solution:
        """The labels of `model`, and their energy."""
        model, disparity, *_ = self.match.labelled
        is_chosen = model.values == unpadded(disparity, model.shape[1])[..., None]
        labels = self.match.upright(is_chosen.argmax(axis=-1))
        energy = self.model.energy(labels)
        record = self.seconds, PASSES, energy, min(self.match.labelled.lower_bound, energy)
        return candidate_solution(self.model, labels, [record], self.stopped)

    def depth(self, camera: StereoCamera) -> Array:
        """Each pixel's distance along the optical axis, in the unit of the baseline.

        Parameters
        ----------
        camera : StereoCamera

        Returns
        -------
        ndarray of float32
            NaN at no data, and infinity where the disparity is too small for the two rays to meet.

        Raises
        ------
        ValueError
            If most of the scene would be behind the cameras, as when the views are swapped.
        """
        return self._checked(camera).depth(self.disparity)

    def points(self, camera: StereoCamera, min_confidence: float = 0.0) -> Array:
        """Each pixel's place in the left camera's frame: x to the right, y down and z forward.

        Parameters
        ----------
        camera : StereoCamera
        min_confidence : float
            Pixels that are less sure than this are left out.

        Returns
        -------
        ndarray of float32, of shape (rows, columns, 3)
            NaN where the depth is not finite, or the pixel is left out. `write_points` saves it.
        """
        if not 0 <= min_confidence <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {min_confidence!r}")
        points = self._checked(camera).points(self.disparity)
        if min_confidence:
            points[self.confidence < min_confidence] = np.nan
        return points

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return {
            "disparities": self.disparities,
            "vertical_offset": self.vertical_offset,
            "occluded": float(np.count_nonzero(self.occluded) / np.count_nonzero(self.valid)),
            "shape": self.valid.shape,
            "energy": self.solution.energy,
            "lower_bound": self.solution.lower_bound,
            "stopped": self.stopped,
        }

    def without_outliers(self) -> Array:
        """`disparity`, clipped to its middle 99.8%, so that a few wild values do not use up a colour scale."""
        low, high = np.nanquantile(self.disparity, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]).astype(np.float32)
        return self.disparity.clip(low, high)

    def panels(self) -> list[Panel]:
        return [
            Panel("Left image", self.picture, "picture"),
            Panel("Disparity", self.without_outliers(), "quantity"),
            confidence_panel(self.confidence),
        ]

    def _checked(self, camera: Any) -> StereoCamera:
        """`camera`, if it could have taken this pair."""
        if not isinstance(camera, StereoCamera):
            raise TypeError(f"camera must be StereoCamera(focal_length, baseline) or from load_camera, not {camera!r}")
        if self.match.mirrored:
            median = np.nanmedian(self.disparity)
            if median + camera.resized(self.valid.shape).offset < -_TOLERANCE:
                raise ValueError(
                    f"the median disparity is {median:.1f}, which puts the scene behind the cameras. Swap left and "
                    "right, or give the camera its offset"
                )
        return camera
