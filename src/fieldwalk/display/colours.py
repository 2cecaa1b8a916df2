"""Colours for labels and quantities."""

import numpy as np
from matplotlib import colormaps

from fieldwalk.compute.aliases import Array


def label_colours() -> Array:
    """256 distinct colours for labels, as uint8."""
    first = np.array(colormaps["tab20"].colors)[[*range(0, 20, 2), *range(1, 20, 2)]]  # type: ignore[attr-defined]
    rest = colormaps["turbo"](np.arange(236) * 0.618034 % 1)[:, :3]
    return np.rint(255 * np.concatenate([first, rest])).astype(np.uint8)


def coloured(values: Array) -> Array:
    """A quantity as a uint8 picture, scaled to its own range. NaN is black."""
    low = np.nanmin(values)
    return colormaps["turbo"]((values - low) / (np.nanmax(values) - low or 1), bytes=True)[..., :3]
