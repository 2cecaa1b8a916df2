"""The pixels of a raster from which its noise is measured."""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.parsing.rasters.merging import MAX_GAP

_SAMPLED_PIXELS = 2**15
_WINDOWS = 8
_WIDE_BLANK = 5  # Pixels. A narrower one may be a noisy pixel that was enlarged.
_RIM = 2
_MIN_NOISY_SHARE = 0.25  # With less, pixels that mostly equal a neighbour are the corners of flat patches.


def noisy_pixels(bands: Array, usable: Array) -> Array:
    """The `usable` pixels outside blanks and their rims. Padding or a cleared background says nothing of the noise.

    There are none in a map of flat patches, in which the only steps are edges.
    """
    blank = np.ones(usable.shape, bool)
    has_twin = np.zeros(usable.shape, bool)
    for axis in range(usable.ndim):
        here, there = axis_pairs(usable.ndim, axis)
        same = (bands[here] == bands[there]).all(axis=-1)
        for side in (here, there):
            blank[side] &= same | ~(usable[here] & usable[there])
            has_twin[side] |= same
    blank &= usable & has_twin
    wide = ndimage.minimum_filter(blank, _WIDE_BLANK)
    noisy = usable & ~blank & ~ndimage.maximum_filter(wide, _WIDE_BLANK + 2 * _RIM)
    is_flat = noisy.sum() < _MIN_NOISY_SHARE * usable.sum() and (noisy & has_twin).sum() > noisy.sum() / 2
    return np.zeros_like(noisy) if is_flat else noisy


def sample(bands: Array, usable: Array) -> tuple[Array, Array]:
    """All of a small raster; or windows from all over a large one, end to end with no-data between."""
    if usable.size <= _SAMPLED_PIXELS:
        return bands, usable
    shape = np.array(usable.shape)
    sides = np.ones_like(shape)
    while sides.prod() < _SAMPLED_PIXELS / _WINDOWS:
        sides = np.minimum(sides + 1, shape)
    # Windows are centred on pixels that differ from the next, so that a wide blank margin does not take them all.
    listed = bands.reshape(usable.size, -1)
    places = np.flatnonzero(usable)
    places = places[np.sort(np.random.default_rng(0).integers(len(places), size=_SAMPLED_PIXELS))]
    varied = places[(listed[places] != listed[places - 1]).any(axis=-1)]
    places = varied if len(varied) else places
    centres = np.unravel_index(places[(2 * np.arange(_WINDOWS) + 1) * len(places) // (2 * _WINDOWS)], usable.shape)
    corners = (np.transpose(centres) - sides // 2).clip(0, shape - sides)
    windows = [tuple(map(slice, corner, corner + sides)) for corner in corners]
    gap = [(0, MAX_GAP + 1)] + [(0, 0)] * usable.ndim
    return (
        np.concatenate([np.pad(bands[window], gap) for window in windows]),
        np.concatenate([np.pad(usable[window], gap[:-1]) for window in windows]),
    )
