"""The result of `restore`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, confidence_panel
from fieldwalk.display.result import Displayed
from fieldwalk.models.grid import Grid
from fieldwalk.tasks.images import full_scale
from fieldwalk.tasks.restore.confidence import TOLERANCE, confidence_of
from fieldwalk.tasks.restore.damage import Damaged
from fieldwalk.tasks.restore.estimate import Estimate, Planes
from fieldwalk.tasks.restore.levels import recombined


@dataclass(frozen=True, repr=False)
class Restored(Displayed):
    """What `restore` returns.

    Attributes
    ----------
    image : ndarray
        Of the input's shape and dtype.
    noise : float
        The standard deviation of the noise that was assumed, in the input's units.
    valid : ndarray of bool
        False where there is no data. `image` has the input's values there, and `confidence` is 0.
    stopped : str
        "converged", or "time_limit" if time ran short.
    channel_axis : int or None
        As it was given.

    Examples
    --------
    With no noise, only the missing pixel changes:

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((5, 5), 100, np.uint8)
    >>> image[2, 2] = 0
    >>> result = fw.restore(image, missing=image == 0, noise=0)
    >>> result.image[2]
    array([100, 100, 100, 100, 100], dtype=uint8)
    >>> result.noise, result.confidence.shape
    (0.0, (5, 5))
    """

    image: Array
    noise: float
    valid: Array
    stopped: str
    channel_axis: int | None
    damaged: Damaged
    planes: Planes
    estimate: Estimate

    @property
    def tolerance(self) -> float:
        """The error, in the input's units, up to which a pixel counts as right: 5% of the input's range."""
        return TOLERANCE * (self.damaged.high - self.damaged.low)

    @cached_property
    def confidence(self) -> Array:
        """The probability that each pixel is within `tolerance` of its true value, worked out on first use."""
        confidence = confidence_of(self.estimate, self.planes)
        return np.where(self.damaged.known | self.damaged.holes, confidence, np.float32(0))

    @cached_property
    def picture(self) -> Array:
        """The input in float32, shaped (rows, columns, channels), with integers from 0 to 1 and NaN at no data."""
        given = self.damaged.given
        present = np.where(self.valid[..., None], given, np.float64(np.nan))
        return (present / full_scale(given, self.valid)).astype(np.float32)

    @cached_property
    def model(self) -> Grid:
        """The whole field, built on first use. Its first axis runs over decorrelated colours, and labels are levels."""
        observation, _ = self.planes.observation()
        return observation.model()

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        missing_share = float(self.damaged.holes[self.valid].mean())
        return {"shape": self.image.shape, "noise": self.noise, "missing": missing_share, "stopped": self.stopped}

    def panels(self) -> list[Panel]:
        before = np.where(self.planes.known[..., None], recombined(self.planes.values), np.nan)
        after = recombined(self.estimate.values)
        self.planes.clipping.undo(after)
        after[~self.valid] = np.nan
        return [
            Panel("Before", before, "picture"),
            Panel("After", after, "picture"),
            confidence_panel(self.confidence),
        ]
