"""The pixels that are classified, and the sample of tiles to which a large picture's model is fitted."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pyramids import block_means
from fieldwalk.imaging.ranges import robust_range
from fieldwalk.imaging.tiling import Window
from fieldwalk.models.contrast import Offset, edge_ends
from fieldwalk.models.neighbours import axis_offsets
from fieldwalk.tasks.classify.bands import Bands

PRIOR_FLOOR = 1e-3
"""Added to an atlas's probabilities, since no atlas is aligned so well that its zeros are certain."""

_TILE_PIXELS = 216  # Smaller tiles cover the picture more evenly, and cut more of their pixels' edges.
_UNUSUAL_TILES = 12
_SEARCHED_PIXELS = 50_000
_THICK = 2  # An axis whose spacing is this many times the finest runs across slices.


class Sites(NamedTuple):
    """Pixels on a grid of their own. Arrays over sites follow the True entries of `live` in C order."""

    live: Array
    pixels: Array
    """Each site's flat index in the picture."""
    features: Array
    """(features, sites)."""
    usable: Array
    """False at the sites whose values are stray, and so say nothing."""
    log_priors: Array | None
    """(classes, sites)."""
    offsets: list[Offset]
    """From a site to its neighbours."""

    def following(self, spacing: list[float]) -> Array:
        """The number of each site's next neighbour along the finest axis, or −1 if either is not usable."""
        numbers = np.full(self.live.shape, -1)
        numbers[self.live] = np.where(self.usable, np.arange(len(self.usable)), -1)
        lengths = np.where(np.greater(self.live.shape, 1), spacing, np.inf)
        finest = len(lengths) - 1 - int(lengths[::-1].argmin())
        first, second = edge_ends(axis_offsets(len(lengths))[finest])
        following = np.full(self.live.shape, -1)
        following[first] = numbers[second]
        return np.where(self.usable, following[self.live], -1)


class Scene(NamedTuple):
    """The caller's arrays, cropped to the least window that holds the `live` pixels."""

    values: Array
    """With channels last."""
    live: Array
    usable: Array
    """The live pixels whose values are not stray."""
    priors: Array | None
    spacing: list[float]
    """In units of the finest."""

    @property
    def offsets(self) -> list[Offset]:
        """Along the axes, and along the diagonals too in a plane or within thick slices."""
        lengths = np.where(np.greater(self.live.shape, 1), self.spacing, np.inf)
        steps = axis_offsets(self.live.ndim)
        fine = [np.array(step) for step, length in zip(steps, lengths) if length < _THICK * lengths.min()]
        diagonals = [fine[0] + fine[1], fine[0] - fine[1]] if len(fine) == 2 else []
        return steps + [tuple(diagonal.tolist()) for diagonal in diagonals]

    @classmethod
    def cropped(cls, values: Array, live: Array, priors: Array | None, spacing: list[float]) -> tuple[Scene, Window]:
        """And the window."""
        others = [tuple(other for other in range(live.ndim) if other != axis) for axis in range(live.ndim)]
        lines = [np.flatnonzero(live.any(axis=across)) for across in others]
        window = tuple(slice(used[0], used[-1] + 1) for used in lines)
        whole = cls(values, live, live, priors, spacing).part(window)
        return whole._replace(usable=_usable_pixels(whole.values, whole.live)), window

    def part(self, window: Window) -> Scene:
        """The pixels in a window, which may have steps."""
        values, live, usable = (np.ascontiguousarray(array[window]) for array in (self.values, self.live, self.usable))
        priors = None if self.priors is None else np.ascontiguousarray(self.priors[window])
        return Scene(values, live, usable, priors, self.spacing)

    def values_at(self, pixels: Array) -> Array:
        """(pixels, bands), at flat indices."""
        return self.values.reshape(self.live.size, -1).take(pixels, axis=0)

    def sites(self, bands: Bands, live: Array, pixels: Array) -> Sites:
        """The given `pixels`, laid out on the True entries of `live`."""
        usable = self.usable.ravel()[pixels]
        values = self.values_at(pixels).astype(float)
        values[~usable] = bands.centre
        log_priors = None
        if self.priors is not None:
            log_priors = _log_shares(self.priors.reshape(self.live.size, -1).take(pixels, axis=0).T)
        return Sites(live, pixels, bands.features(values), usable, log_priors, self.offsets)

    def sample(self, bands: Bands, max_sites: int, random: np.random.Generator) -> Sites:
        """All the sites if they are few. Otherwise about `max_sites`, in tiles that are stacked with gaps between."""
        if np.count_nonzero(self.live) <= max_sites:
            return self.sites(bands, self.live, np.flatnonzero(self.live))
        tile_shape = self._tile_shape()
        corners = self._choose_tiles(bands, tile_shape, max_sites, random) * tile_shape
        within = np.indices((tile_shape[0] + 1, *tile_shape[1:]))
        index = corners.reshape(*corners.shape, *[1] * len(tile_shape)) + within
        inside: Any = (np.moveaxis(index, 1, -1) < self.live.shape).all(axis=-1)
        inside[:, -1] = False  # The gap
        pixels = np.ravel_multi_index(tuple(np.moveaxis(index, 1, 0)), self.live.shape, mode="clip")
        live = inside & self.live.ravel()[pixels]
        return self.sites(bands, live.reshape(-1, *tile_shape[1:]), pixels[live])

    def _tile_shape(self) -> tuple[int, ...]:
        side = 1
        while np.minimum(self.live.shape, side).prod() < min(_TILE_PIXELS, self.live.size):
            side += 1
        return tuple(np.minimum(self.live.shape, side).tolist())

    def _choose_tiles(
        self, bands: Bands, tile_shape: tuple[int, ...], max_sites: int, random: np.random.Generator
    ) -> Array:
        """(tiles, axes): one from each run of tiles, and those with the most unusual pixels, for rare classes."""
        shares = block_means(self.live.astype(np.float32), tile_shape)
        occupied = np.flatnonzero(shares)
        count = max(round(len(occupied) * max_sites / np.count_nonzero(self.live)), 1)
        spread = occupied[((np.arange(count) + random.random(count)) * len(occupied) / count).astype(int)]

        usable = np.flatnonzero(self.usable)
        index = np.unravel_index(usable[random.integers(len(usable), size=_SEARCHED_PIXELS)], self.live.shape)
        features = bands.features(self.values[index])
        distances = np.square(features).sum(axis=0)
        unusual = []
        for _ in range(min(_UNUSUAL_TILES, count // 4)):  # Each is the farthest from all before it.
            farthest = distances.argmax()
            tile = [along[farthest] // side for along, side in zip(index, tile_shape)]
            unusual.append(np.ravel_multi_index(tile, shares.shape))
            distances = np.minimum(distances, np.square(features - features[:, [farthest]]).sum(axis=0))
        return np.column_stack(np.unravel_index(np.union1d(spread, np.array(unusual, int)), shares.shape))


def _log_shares(priors: Array) -> Array:
    """The logarithms of (classes, sites), once each site's add up to 1. Where all are 0, the classes are equal."""
    totals = priors.sum(axis=0)
    return np.log(priors / np.where(totals > 0, totals, 1) + np.float32(PRIOR_FLOOR), order="C")


def _usable_pixels(values: Array, live: Array) -> Array:
    """The `live` pixels at which no band has a stray value, such as a hot pixel's."""
    usable = live.copy()
    for band in np.moveaxis(values, -1, 0):
        low, high = robust_range(band, live)
        usable &= (band >= low) & (band <= high)
    return usable if usable.any() else live
