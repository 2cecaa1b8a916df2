"""A raster's regions: any bands in any units, in two or three dimensions, at the raster's own size."""

from math import ceil, prod

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.ranges import robust_range
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.models.neighbours import axis_offsets, edge_lengths
from fieldwalk.parsing.rasters.noise import MAX_COMPONENTS, Whitening
from fieldwalk.parsing.rasters.partition import RasterPartition
from fieldwalk.parsing.rasters.posterior import RasterPosterior
from fieldwalk.tasks.deadline import finest_in_time, reduced_answer
from fieldwalk.tasks.frame import Frame
from fieldwalk.tasks.images import channels_last, check_finite, unmasked, valid_pixels
from fieldwalk.tasks.photograph import Units
from fieldwalk.tasks.segment.found import Found

# In rough nanoseconds: the work at each pixel, and for each of its components and its bands
_WORK_PER_PIXEL = 800
_WORK_PER_COMPONENT = 60
_WORK_PER_BAND = 30
_CHUNK_VALUES = 2**18
_SHOWN_PIXELS = 50_000  # About how many a component's range is measured on
_SHOWN_QUANTILES = (0.005, 0.995)


def _in_unit_range(values: Array, valid: Array, run: Run) -> tuple[Array, Array, Units]:
    """Each band as float32 from 0 to 1; the valid pixels at which none is stray; and the way back. The rest are 0."""
    count = values.shape[-1]
    ranges = run.pool.map(lambda band: robust_range(np.ascontiguousarray(values[..., band]), valid), range(count))
    low, high = np.transpose(ranges)
    span = high - low
    bands = np.empty(values.shape, np.float32)
    usable = np.empty_like(valid)
    step = max(_CHUNK_VALUES // values[0].size, 1)

    def convert(start: int) -> None:
        part = slice(start, start + step)
        with np.errstate(over="ignore", invalid="ignore"):  # No-data and strays may be anything.
            heights = values[part] - low
            usable[part] = valid[part] & ((heights >= 0) & (heights <= span)).all(axis=-1)
            np.divide(heights, np.where(span > 0, span, 1), out=bands[part], casting="unsafe")
        bands[part][~usable[part]] = 0

    run.pool.map(convert, range(0, len(values), step))
    if not usable.any():
        raise ValueError("image has no data: every pixel has a stray value in some band")
    return bands, usable, Units(dtype=values.dtype, grey=count == 1, offset=low, span=span)


def _as_rgb(bands: Array, usable: Array, whitening: Whitening) -> Array:
    """Up to three bands as they are, or else the three clearest components, each from 0 to 1."""
    if bands.shape[-1] > 3:
        bands = whitening._replace(axes=whitening.axes[:, :3]).components(bands)
        places = np.flatnonzero(usable)
        some = bands.reshape(usable.size, -1)[places[:: len(places) // _SHOWN_PIXELS + 1]]
        low, high = np.quantile(some, _SHOWN_QUANTILES, axis=0).astype(np.float32)
        bands -= low
        bands /= np.where(high > low, high - low, 1)
        bands.clip(0, 1, out=bands)
    return bands if bands.shape[-1] == 3 else bands.take([0, 1, 2], axis=-1, mode="clip")


def _thinned(values: Array, valid: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Every so many pixels, so that only those are read. At least one of them has data."""
    if shape == valid.shape:
        return values, valid
    lines = [resized_labels(np.arange(size), (count,), 1) for size, count in zip(valid.shape, shape)]
    if not valid[np.ix_(*lines)].any():
        for line, index in zip(lines, np.unravel_index(valid.argmax(), valid.shape)):
            line[0] = index
    return values[np.ix_(*lines)], valid[np.ix_(*lines)]


def raster_regions(
    image: Array,
    mask: ArrayLike | None,
    ndim: int,
    spacing: ArrayLike | None,
    channel_axis: int | None,
    scale: float,
    count: int,
    run: Run,
) -> Found:
    """Up to `count` solutions. If time is short they are those of a thinned copy."""
    pixel_lengths = edge_lengths(axis_offsets(ndim), spacing, ndim)
    whole = channels_last(unmasked(image, "image"), "image", ndim, channel_axis)
    frame = Frame.cropped(valid_pixels(image, mask, "image", ndim, channel_axis))
    check_finite(whole, "image", frame.valid)
    n_bands = whole.shape[-1]

    def reduced_shape(factor: int) -> tuple[int, ...]:
        return tuple(ceil(size / max(round(factor / length), 1)) for size, length in zip(frame.shape, pixel_lengths))

    def work(factor: int) -> float:
        per_pixel = _WORK_PER_PIXEL + _WORK_PER_COMPONENT * min(n_bands, MAX_COMPONENTS) + _WORK_PER_BAND * n_bands
        return per_pixel * prod(reduced_shape(factor))

    def solve(factor: int, run: Run) -> Found:
        values, valid = _thinned(whole[frame.window], frame.valid[frame.window], reduced_shape(factor))
        lengths = np.multiply(pixel_lengths, frame.shape) / valid.shape
        bands, usable, units = _in_unit_range(values, valid, run)
        posterior = RasterPosterior(bands, usable, (lengths / lengths.min()).tolist(), scale, run)
        solutions, weights = posterior.solutions(count)
        wanted = valid if factor == 1 else np.ones_like(valid)  # A pixel without data may stand for some that have.
        partitions = [RasterPartition.of(posterior, solution.labels, bands, wanted) for solution in solutions]
        rgb = _as_rgb(bands, usable, posterior.whitening)
        return Found(
            partitions,
            weights,
            posterior.borders,
            posterior.probability_error,
            rgb,
            units,
            frame,
            reduced_answer(factor),
        )

    return finest_in_time(solve, work, run)[1]
