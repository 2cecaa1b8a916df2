"""The result of `classify`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, confidence_panel
from fieldwalk.display.result import Displayed
from fieldwalk.models.contrast import Offset

_SHOWN_DIGITS = 5


@dataclass(frozen=True, repr=False)
class Classification(Displayed):
    """What `classify` returns.

    Attributes
    ----------
    labels : ndarray of int32
        The class that most probably fills most of each pixel, or −1 at no data. Classes are numbered from 0 by the
        rising mean of the first band, or in the order of the priors if there are any.
    probabilities : ndarray of float32, shaped (*labels.shape, classes)
        They add up to 1, or are 0 at no data.
    means : ndarray of shape (classes, bands)
        Of the corrected image, in pixels that are wholly of one class.
    covariances : ndarray of shape (classes, bands, bands)
        Likewise.
    couplings : dict
        For each offset to a neighbour, such as (0, 1), the cost in nats of a border between the two pixels.
    fields : ndarray of float32, shaped (*labels.shape, 1 or bands)
        The distinct bias fields: one for all bands, or one for each.
    bias_origin : ndarray of shape (bands,)
        The value that the field leaves unchanged. It is 0 unless the data have an offset.
    valid : ndarray of bool
        False where there is no data.
    background : tuple of float, or None
        The value of a blank background, if one was found and taken for no data.
    stopped : str
        "converged"; "max_steps" if the estimates were still drifting; "undetermined" if the data show only one class,
        so that all are equally probable; or "time_limit".

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.repeat([[30.0, 10.0]], 40, axis=0).repeat(20, axis=1)
    >>> result = fw.classify(image + np.random.default_rng(0).normal(size=(40, 40)), 2)
    >>> result.means.round().tolist()
    [[10.0], [30.0]]
    >>> bool((result.bias_field == 1).all())
    True
    """

    labels: Array
    probabilities: Array
    means: Array
    covariances: Array
    couplings: dict[Offset, float]
    fields: Array
    bias_origin: Array
    valid: Array
    background: tuple[float, ...] | None
    stopped: str
    picture: Array
    channel_axis: int | None

    def _as_input(self, values: Array) -> Array:
        """`values`, which have channels last, laid out as the image was."""
        return values[..., 0] if self.channel_axis is None else np.moveaxis(values, -1, self.channel_axis)

    @cached_property
    def confidence(self) -> Array:
        """The probability of each pixel's label, or 0 at no data."""
        return np.take_along_axis(self.probabilities, self.labels[..., None], axis=-1)[..., 0]

    @property
    def coupling(self) -> float:
        """The mean of the `couplings` along the axes."""
        return float(np.mean([value for offset, value in self.couplings.items() if np.count_nonzero(offset) == 1]))

    @property
    def bias_field(self) -> Array:
        """The gain, shaped as the image. Its mean is 1, and it is exactly 1 at no data or if no bias was found."""
        is_shared = self.fields.shape != self.picture.shape
        return self._as_input(np.broadcast_to(self.fields, self.picture.shape) if is_shared else self.fields)

    @cached_property
    def corrected(self) -> Array:
        """The image without its bias, in float32: `bias_origin + (image − bias_origin) / bias_field`."""
        origin = self.bias_origin.astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # No-data may be anything.
            values = self.picture.astype(np.float32)
            return self._as_input(values + (values - origin) * (1 / self.fields - 1))

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values. The means are those of the first band."""
        counts = np.bincount(self.labels[self.valid], minlength=len(self.means))
        facts = {
            "shape": self.labels.shape,
            "bands": self.means.shape[1],
            "classes": len(self.means),
            "means": _plain(self.means[:, 0]),
            "shares": (counts / counts.sum()).round(_SHOWN_DIGITS - 1).tolist(),
            "coupling": self.coupling,
            "bias_range": _plain([self.fields.min(), self.fields.max()]),
            "stopped": self.stopped,
        }
        return facts if self.background is None else facts | {"background": self.background[0]}

    def panels(self) -> list[Panel]:
        shown = np.where(self.valid[..., None], self.picture[..., :3], np.float32(np.nan))
        return [
            Panel("Picture", shown, "picture"),
            Panel("Labels", self.labels, "labels"),
            confidence_panel(self.confidence),
            Panel("Bias field", np.where(self.valid, self.fields[..., 0], np.nan), "quantity"),
        ]


def _plain(values: Any) -> list[float]:
    return [float(f"{value:.{_SHOWN_DIGITS}g}") for value in values]
