"""Edge weights that fall where an image changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import first_index, real_array
from fieldwalk.models.value_range import robust_range, stray_pixels

Offset = tuple[int, ...]
"""From an edge's first site to its second: the steps along each axis of a grid."""

Ends: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]
"""Two indices into a grid: the first sites of the edges along some offset, and their second sites."""


def edge_ends(offset: Offset) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The slices of a grid that hold the first and the second sites of the edges along `offset`."""
    first = tuple(_sites_with_neighbour(step) for step in offset)
    second = tuple(_sites_with_neighbour(-step) for step in offset)
    return first, second


def _sites_with_neighbour(step: int) -> slice:
    return slice(None, -step) if step > 0 else slice(-step, None)


def wrapped_ends(offset: Offset, shape: tuple[int, ...], periodic: Sequence[int]) -> Ends:
    """`edge_ends`, on a grid with `periodic` axes. Along those, edge k joins the sites k and k + |step|, wrapped."""
    if not any(offset[axis] for axis in periodic):
        return edge_ends(offset)
    first = []
    second = []
    for axis, (step, size) in enumerate(zip(offset, shape)):
        lower = np.arange(size if axis in periodic else size - abs(step))
        first.append((lower + max(-step, 0)) % size)
        second.append((lower + max(step, 0)) % size)
    return np.ix_(*first), np.ix_(*second)


@dataclass(frozen=True, eq=False)
class Contrast:
    """What `contrast` returns: an image, from which a grid works out weights once it knows its edges."""

    image: Array
    channel_axis: int | None
    mean_square: float | None = None
    """The mean d², if it is not to be the image's own."""

    def weights(
        self, live: Array, offsets: Sequence[Offset], dtype: DTypeLike = float, periodic: Sequence[int] = ()
    ) -> list[Array]:
        """The weights along each offset, for a grid that is True in `live` where sites take part."""
        channels = self._channels(live.shape)
        ends = [wrapped_ends(offset, live.shape, periodic) for offset in offsets]
        squares = _squared_differences(channels, live, ends, dtype)
        mean_square = self.mean_square or _mean_square(squares, ends, _ordinary_sites(channels, live))

        # A weight is exp(rate · d²). In a flat image it is 1.
        rate = -0.5 / mean_square if mean_square else 0.0
        weights = []
        for square in squares:  # In place, since the arrays may be large.
            with np.errstate(over="ignore"):
                np.multiply(square, rate, out=square)
            np.exp(square, out=square)
            weights.append(square.astype(dtype, copy=False))
        return weights

    def _channels(self, shape: tuple[int, ...]) -> Array:
        """The image as (channels, *shape)."""
        image = self.image if self.channel_axis is None else np.moveaxis(self.image, self.channel_axis, -1)
        if image.shape[: len(shape)] != shape or image.ndim > len(shape) + 1:
            raise ValueError(f"contrast needs an image of shape {shape}, channels apart, not {image.shape}")
        return np.moveaxis(image.reshape(*shape, -1), -1, 0)


def _ordinary_sites(channels: Array, live: Array) -> Array:
    """The live sites at which no channel has a stray value."""
    if not live.any():
        return live
    picture = np.moveaxis(channels, 0, -1)
    return live & ~stray_pixels(picture, live, robust_range(picture, live))


def _mean_square(squares: list[Array], ends: Sequence[Ends], counted: Array) -> float:
    """The mean of d² over the edges between `counted` sites, or 0 if there are none."""
    n_edges = 0
    total = 0.0
    for square, (first, second) in zip(squares, ends):
        both_counted = counted[first] & counted[second]
        n_edges += int(np.count_nonzero(both_counted))
        total += float((square if both_counted.all() else square[both_counted]).sum(dtype=float))
    return total / max(n_edges, 1)


def _squared_differences(channels: Array, live: Array, ends: Sequence[Ends], dtype: DTypeLike) -> list[Array]:
    """For each offset, d² across its edges. It is 0 on those that have a masked end."""
    # Differences of small integers are exact in float32. Others are taken in float64, in case the values are large.
    precision = np.result_type(dtype, np.float32 if channels.itemsize <= 2 else float)
    squares = [np.zeros(live[first].shape, precision) for first, _ in ends]
    for channel in channels:
        values = np.where(live, channel, 0).astype(precision, copy=False)
        if channel.dtype.kind == "f" and not np.isfinite(values).all():
            site = first_index(~np.isfinite(values))
            raise ValueError(f"the image given to contrast is {values[site]} at site {site}; mask that site out")
        for square, (first, second) in zip(squares, ends):
            difference = values[second] - values[first]
            square += np.square(difference, out=difference)
    if not live.all():
        for square, (first, second) in zip(squares, ends):
            square *= live[first] & live[second]
    return squares


def contrast(image: ArrayLike, *, channel_axis: int | None = None) -> Contrast:
    """Edge weights for a `Grid` that let labels change where `image` does.

    An edge's weight is exp(−d² / (2 · mean d²)), as in GrabCut [1]_, where d is the Euclidean difference of the image
    across it and the mean is over all of the grid's edges between unmasked sites. Stray values, such as a hot
    pixel's or a dead line's, are left out of the mean.

    Parameters
    ----------
    image : array_like
        Of the grid's shape, with any number of channels on one further axis.
    channel_axis : int, optional
        Where the channels are, if not last.

    Returns
    -------
    Contrast
        An object to pass as `weights` to `Grid` or `Graph.from_superpixels`.

    References
    ----------
    .. [1] C. Rother, V. Kolmogorov and A. Blake, "GrabCut: interactive foreground extraction using iterated graph
       cuts", ACM Transactions on Graphics, 2004.

    Examples
    --------
    A change of label costs less where the image changes too.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = [0, 0, 9, 9]
    >>> model = fw.Grid(np.zeros((4, 2)), fw.Potts(1), weights=fw.contrast(image))
    >>> model.energy([0, 1, 1, 1]), round(model.energy([0, 0, 1, 1]), 2)
    (1.0, 0.22)
    """
    return Contrast(real_array(image, "the image given to contrast"), channel_axis)
