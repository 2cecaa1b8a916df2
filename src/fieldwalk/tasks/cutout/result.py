"""The result of `cutout`, and its confidence."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, confidence_panel, displayable
from fieldwalk.tasks.confidence import label_confidence
from fieldwalk.tasks.result import Result

CALIBRATION = np.array([-1.82, 0.27, 0.13, 0.42, -0.19, 0.65, -2.32, -0.43, -1.82, 0.42, 0.0])
"""The weight of each feature of `label_evidence` in the log odds of being right. From `training/fit_cutout.py`."""


@dataclass(frozen=True, repr=False)
class Cutout(Result):
    """What `cutout` returns.

    Attributes
    ----------
    labels : ndarray
        The class of each pixel, in the scribbles' own numbers, or −1 at no data. From a box, 1 is the object and 0
        the rest.
    picture : ndarray of float32
        The image, with channels last, and NaN at no data.
    valid : ndarray of bool
        False where there is no data.
    stopped : str
        "converged", or "time_limit" if time ran short.
    block_shape : tuple of int
        All ones, unless a time limit made each site of `model` stand for a block of pixels.
    codes : ndarray
        The classes' numbers, in rising order.
    marked : ndarray of bool
        The pixels whose class was given: those under a stroke, or outside the box.
    model : Grid
        The final field. Its labels number the classes from 0, in the order of the scribbles' numbers.
    solution : Solution
        Its labels and their energy.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.repeat([[0.2, 0.2, 0.2, 0.8, 0.8, 0.8]], 4, axis=0)
    >>> scribbles = np.repeat([[5, 0, 0, 0, 0, 9]], 4, axis=0)
    >>> result = fw.cutout(image, scribbles)
    >>> result.labels[0].tolist()
    [5, 5, 5, 9, 9, 9]
    >>> bool((result.confidence[result.marked] == 1).all())
    True
    """

    labels: Array
    picture: Array
    marked: Array
    codes: Array

    @cached_property
    def confidence(self) -> Array:
        """The probability that each label is right, from posterior samples drawn on first use."""
        return np.where(self.marked, 1, self._on_pixels(label_confidence(self, CALIBRATION), no_data=0)).astype(
            np.float32
        )

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return {"classes": len(self.codes), **super().summary()}

    def panels(self) -> list[Panel]:
        from fieldwalk.display.colours import label_colours

        labels = np.where(self.valid, self.codes.searchsorted(self.labels), -1)
        shown = displayable(self.picture)
        paint = label_colours()[labels[self.marked]] / 255
        opacity = 0.7
        shown[self.marked] = (1 - opacity) * shown[self.marked] + opacity * paint
        return [
            Panel("Picture and marks", shown, "picture"),
            Panel("Labels", labels, "labels"),
            confidence_panel(self.confidence),
        ]
