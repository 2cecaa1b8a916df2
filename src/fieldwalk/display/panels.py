"""What a result asks to have drawn. Matplotlib is not imported until it is."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array

Draw: TypeAlias = Callable[[Any], None]
"""Draws on Matplotlib's axes."""

_CLIPPED_SHARE = 0.001  # At each end of a picture's range
_MAX_VALUES = 100_000  # That the range is measured on


class Panel(NamedTuple):
    title: str
    values: Array
    kind: Literal["picture", "colours", "labels", "probability", "quantity", "drawing", "chart"]
    """A picture is stretched to its range, and colours are not. The last two have no values, and a chart has axes."""
    draw: Draw | None = None
    """Draws over the values, in the coordinates of their pixels."""


def confidence_panel(confidence: Array) -> Panel:
    return Panel("Confidence", confidence, "probability")


def drawing(title: str, draw: Draw) -> Panel:
    return Panel(title, np.zeros((0, 0)), "drawing", draw)


def chart(title: str, draw: Draw) -> Panel:
    return Panel(title, np.zeros((0, 0)), "chart", draw)


def shown_slice(shape: tuple[int, ...]) -> tuple[int, int]:
    """The axis and the index of the slice by which a volume is shown: the middle one of its shortest axis."""
    axis = int(np.argmin(shape[:3]))
    return axis, shape[axis] // 2


def displayable(channels: Array) -> Array:
    """Up to three channels as RGB, stretched to their range."""
    shown = channels[..., [0, 1, 2] if channels.shape[-1] >= 3 else [0, 0, 0]].astype(np.float32)
    finite = shown[np.isfinite(shown)]
    some = finite[:: finite.size // _MAX_VALUES | 1]
    low, high = np.quantile(some, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE]) if some.size else (0, 1)
    return np.nan_to_num((shown - low) / (high - low or 1), posinf=1).clip(0, 1)
