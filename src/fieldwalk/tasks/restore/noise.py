"""Measuring the noise in each plane of a picture, and finding whether it was clipped."""

import numpy as np
from scipy import ndimage, special

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.ranges import is_scattered, noise_level
from fieldwalk.imaging.scattered_noise import scattered_noise_levels
from fieldwalk.models.value_range import pixels_with
from fieldwalk.tasks.restore.clipping import Clipping, lost_variance
from fieldwalk.tasks.restore.damage import Damaged

_MAX_PIXELS = 200_000  # A larger picture is measured on evenly spaced bands of rows.
_BAND_ROWS = 18  # Two rows of the blocks that the noise is measured in, and the margin of the differences

# An end of the range has been clipped if this share of the values, and this many, are at it.
_MIN_CLIPPED_SHARE = 0.002
_MIN_CLIPPED_VALUES = 8
_WINDOW = 9  # The side over which the local share of clipped values is measured
_MAX_LOCAL_SHARE = 0.65  # Noise clips at most about half of the values. An area with more is saturated or blank.
_MIN_USABLE_SHARE = 0.1  # With fewer pixels than this outside such areas, those areas are used too.
# Values that come in coarser steps than this, in sigmas, may be counts, whose mean their floor of 0 does not move.
_MAX_STEP = 0.25


def measure_noise(damaged: Damaged, planes: Array, sigma: float | None) -> tuple[Array, Clipping]:
    """The standard deviation of the noise in each of `planes`, which is `sigma` if that is given, and its clipping.

    The deviations are NaN if the known pixels are too few to tell.
    """
    rows = np.flatnonzero(damaged.known.any(axis=1))
    stride = -(-len(rows) * planes.shape[2] // _MAX_PIXELS)
    rows = rows[np.arange(len(rows)) // _BAND_ROWS % stride == 0]
    known = damaged.known[rows]
    scattered = is_scattered(damaged.known)
    if not scattered:
        known[1:][np.diff(rows) > 1] = False  # No difference may span two bands.
    picture = damaged.scaled(rows)

    min_count = max(_MIN_CLIPPED_SHARE * np.count_nonzero(known) * len(planes), _MIN_CLIPPED_VALUES)
    at_ends = {end: (picture == end) & known[..., None] for end in (0, 1)}
    clipped = {end: at_end for end, at_end in at_ends.items() if np.count_nonzero(at_end) >= min_count}
    if sigma is None:
        sigmas = _noise_levels(planes[:, rows], known, list(clipped.values()), rows, scattered=scattered)
    else:
        sigmas = np.full(len(planes), sigma, np.float32)

    channel_sigma = float(np.sqrt(np.mean(np.square(np.nan_to_num(sigmas)))))
    ends = []
    for end in clipped:
        distances = abs(picture - end)
        is_next_to_end = (distances > 0) & (distances < _MAX_STEP * channel_sigma)
        if (pixels_with(is_next_to_end) & known).any():
            ends.append(end)
    return sigmas, Clipping(tuple(ends), channel_sigma)


def _noise_levels(planes: Array, known: Array, clipped: list[Array], rows: Array, *, scattered: bool) -> Array:
    """Each plane's noise before it was clipped. For each clipped end, `clipped` has the values that are at it.

    The planes hold only those `rows` of the picture.
    """
    variance_shares = np.ones(known.shape, np.float32)
    if clipped:
        known_shares = np.maximum(ndimage.uniform_filter(known.astype(np.float32), _WINDOW), 1 / _WINDOW**2)

        def local_mean(values: Array) -> Array:
            return ndimage.uniform_filter(values * known, _WINDOW, output=np.float32, axes=(-2, -1)) / known_shares

        shares = local_mean(np.moveaxis(np.array(clipped, np.float32), -1, 1))  # (ends, channels, rows, columns)
        usable = known & (shares.sum(axis=0).mean(axis=0) < _MAX_LOCAL_SHARE)
        if np.count_nonzero(usable) > _MIN_USABLE_SHARE * np.count_nonzero(known):
            counts = np.arange(_WINDOW**2 + 1)
            losses = lost_variance(-special.ndtri((counts / _WINDOW**2).clip(1e-9, _MAX_LOCAL_SHARE)))
            lost = losses.astype(np.float32).take(np.rint(shares * _WINDOW**2).astype(int), mode="clip")
            variance_shares = np.maximum(1 - lost.sum(axis=0).mean(axis=0), 1 - losses[-1])
            if not scattered:
                planes = (planes - local_mean(planes)) / np.sqrt(variance_shares)
            known = usable
    if scattered:
        places = np.argwhere(known)
        places[:, 0] = rows[places[:, 0]]
        return scattered_noise_levels(places, planes[:, known], variance_shares[known]).astype(np.float32)
    return np.array([noise_level(plane, known) for plane in planes], np.float32)
