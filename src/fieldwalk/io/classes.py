"""What a classifier's file holds: probabilities, logits or a map of labels."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.axes import axis_number, constant_sum, sampled, stated_axis, states_all_axes, with_roles
from fieldwalk.io.raster import BANDS, BATCH, SPATIAL, Raster
from fieldwalk.io.windows import blocks
from fieldwalk.tasks.images import MAX_PICTURE_CHANNELS
from fieldwalk.tasks.smooth.axes import score_axes, summing_axis

_MAX_GUESSED_CLASSES = 128  # In 8 bits
_MIN_CONTINUUM_LEVELS = 32
_CONTINUUM_PIXELS = 2**20
_RARE_JUMPS = 0.05
_MAX_COLOURS = 256
_MIN_BRIGHTEST_COLOUR = 64  # Nobody draws a map in colours that are all darker. They are class numbers.
_TOLERANCE = 0.02  # Of a probability, or of a class code that was stored with a scale
_PACKING = np.array([2**16, 2**8, 1])


class Scores(NamedTuple):
    kind: str
    raster: Raster
    """Its `values` are a label map's codes, or the stored scores."""
    values: Any
    """What `smooth` takes as `kind`, with any classes last."""
    in_colours: bool = False
    """Whether a label map's file had colours in place of codes."""


def read_scores(
    raster: Raster, kind: str, label_axis: str, batch_axis: str | None, scale: float | None, guide: Raster | None
) -> Scores:
    """A reader's raster as scores or labels. `kind` and `label_axis` may be "auto"."""
    is_given = label_axis != "auto"
    bands = axis_number(raster, label_axis, "--label-axis") if is_given else stated_axis(raster, BANDS)
    batch = axis_number(raster, batch_axis, "--batch-axis") if batch_axis else stated_axis(raster, BATCH)
    if bands is not None and bands == batch:
        if is_given and batch_axis:
            raise ValueError("--label-axis and --batch-axis must be different axes")
        bands, batch = (bands, None) if is_given else (None, batch)
    if scale is not None:
        raster = replace(raster, scale=scale, offset=0.0)
    is_open = not (is_given or bands is not None or states_all_axes(raster))

    if kind == "auto":
        kind = _guess_kind(
            raster, bands, batch, is_open, has_classes=scale is not None or (is_given and bands is not None)
        )
    if kind == "labels":
        return _label_map(with_roles(raster, bands, batch))
    if is_open or is_given:
        guide_values, guide_bands = (guide.values, stated_axis(guide, BANDS)) if guide else (None, None)
        bands, batch = score_axes(raster.values, kind, "auto" if is_open else bands, batch, guide_values, guide_bands)
    elif kind == "probabilities" and (summing := _stack_of_classes(raster, bands)) is not None:
        bands, batch = summing, None if batch == summing else batch
    raster = _without_false_opacity(with_roles(raster, bands, batch), all_are_classes=is_given)
    if kind == "probabilities" and scale is None and not raster.is_scaled:
        raster = _with_full_scale(raster)
    return Scores(kind, raster, raster.converted(partial(_score_values, kind=kind)))


def _stack_of_classes(raster: Raster, bands: int | None) -> int | None:
    """An axis that is not called bands, but along which the values add up as classes' shares do."""
    if bands is not None and raster.values.shape[bands] > 1:
        return None
    return summing_axis(raster.values, [number for number, axis in enumerate(raster.axes) if axis not in "YX"])


def _guess_kind(raster: Raster, bands: int | None, batch: int | None, is_open: bool, has_classes: bool) -> str:
    shape = raster.values.shape
    if is_open:  # Any reading of the axes will do for looking at the values.
        shortest_first = [axis for axis in np.argsort(shape) if axis != batch]
        spare = shortest_first[: -len(SPATIAL)]
        bands = spare.pop() if spare else None
        batch = spare.pop() if spare and batch is None else batch
    sample = sampled(with_roles(raster, bands, batch))
    pixels = sample.quantity[sample.valid]
    values = pixels[~np.isnan(pixels)]
    if not values.size:
        return "probabilities" if pixels.dtype.kind == "f" else "labels"
    if has_classes or not _are_whole(values, sample.is_scaled):
        return "logits" if values.min() < 0 else "probabilities"

    is_colour = sample.bands == 3 and pixels.dtype == np.uint8
    may_have_bands = is_open and (
        bands is not None or (len(shape) - (batch is not None) == 3 and shape[-1] <= MAX_PICTURE_CHANNELS)
    )
    if may_have_bands or (len(shape) > 2 and _stack_of_classes(raster, bands) is not None):
        raise ValueError(f"an array of whole numbers of shape {shape} may be labels or scores; say --kind")
    if sample.bands > 1 and (not is_colour or (constant_sum(pixels) and len(np.unique(pixels)) > sample.bands)):
        raise ValueError(
            "the file has bands of whole numbers; say --kind probabilities if that is what they are, "
            "--label-axis none if they are a label volume's slices, or --batch-axis if they are separate maps"
        )
    if sample.bands == 1 and not sample.is_indexed and _is_continuum(values):
        raise ValueError("the file has so many grey levels that it may be one class's probability; say --kind")
    return "labels"


def _are_whole(values: Array, is_scaled: bool) -> bool:
    with np.errstate(invalid="ignore"):
        return values.dtype.kind != "f" or bool((abs(values - values.round()) <= _TOLERANCE * is_scaled).all())


def _is_continuum(values: Array) -> bool:
    """Whether whole numbers, in the order of their pixels, are levels of a quantity rather than names of classes.

    In a map, neighbours are equal far more often than they are one level apart. In a quantity they are not, unless it
    is so smooth that they are hardly ever further apart. Its ends are left out, since it may saturate there.
    """
    levels = np.unique(values)
    if len(levels) <= _MIN_CONTINUUM_LEVELS:
        return False
    if values.dtype == np.uint8 and len(levels) > _MAX_GUESSED_CLASSES:
        return True
    inner = values[(values > levels[0]) & (values < levels[-1])]
    ranks = np.searchsorted(levels, inner[:_CONTINUUM_PIXELS])
    steps = abs(np.diff(ranks))
    equal, adjacent, apart = np.bincount(steps.clip(max=2), minlength=3)
    is_rough = equal < 2 * adjacent  # One level up or down is twice as likely as none, in a quantity.
    is_smooth = apart < _RARE_JUMPS * adjacent
    return bool(is_rough or is_smooth)


def _without_false_opacity(raster: Raster, all_are_classes: bool) -> Raster:
    """A rare class's own probability looks like an opacity: it is nearly all 0 or 1."""
    if not raster.has_alpha or raster.bands == 1:
        return raster
    sample = sampled(raster)
    hidden = sample.stored[~sample.valid]
    if not len(hidden) or np.ptp(np.nan_to_num(hidden)) == 0 or constant_sum(sample.stored[sample.valid]):
        return raster
    if not all_are_classes:
        raise ValueError(
            f"the last band of {raster.source} is marked as alpha, but may be a class; if it is, say "
            f"--label-axis {raster.layout.index(BANDS)}, and if not, save it apart and give it as --mask"
        )
    return replace(raster, has_alpha=False)


def _with_full_scale(raster: Raster) -> Raster:
    """One class's probability in whole numbers runs up to the highest that its type holds, if the data agree.

    Several classes' need no scale, since only their ratios count.
    """
    if raster.bands > 1 or raster.values.dtype.kind not in "iu":
        return raster
    sample = sampled(raster)
    highest = int(sample.stored[sample.valid].max(initial=0))
    certain = int(np.iinfo(raster.values.dtype).max)
    if 0 < highest <= certain / 2:
        raise ValueError(
            f"{raster.source} gives no scale, and its probabilities reach only {highest} of {certain}; "
            f"say --scale 0.01 if they are per cent, or --scale 1/{certain} if the class is nowhere likely"
        )
    return replace(raster, scale=1 / certain)


def _score_values(raster: Raster, kind: str) -> Array:
    values = with_nan(raster.quantity, raster.valid)
    if kind == "probabilities" and (raster.is_scaled or raster.bands == 1):
        lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if highest > 1 + _TOLERANCE or (raster.is_scaled and lowest < -_TOLERANCE):
            raise ValueError(
                f"at a scale of {np.max(raster.scale):g}, the probabilities of {raster.source} run from {lowest:g} to "
                f"{highest:g}; give the right --scale, or another --kind"
            )
        if raster.is_scaled:
            values = values.clip(0, 1)  # Rounding to whole numbers can overshoot.
    return values


def with_nan(values: Array, valid: Array) -> Array:
    """Bands as floats, with NaN where there is no data."""
    values = values.astype(np.result_type(values, np.float32), copy=False)
    return values if valid.all() else np.where(valid[..., None], values, np.nan)


def guide_values(raster: Raster) -> Array:
    return with_nan(raster.colours, raster.valid)


def _label_map(raster: Raster) -> Scores:
    """A map in colours gets a palette, and one whose scale gives whole codes gets those."""
    sample = sampled(raster)
    if raster.bands > 1:
        palette = _colours_of(raster)
        convert: Any = partial(_colour_codes, palette=palette, dtype=np.uint8)
        codes = replace(raster, values=raster.converted(convert), palette=palette, no_data=None)
    elif raster.is_scaled and _are_whole(sample.quantity[sample.valid], True):
        codes = replace(raster, values=raster.converted(_whole_codes), no_data=None, scale=1.0, offset=0.0)
    else:
        codes = replace(raster, values=raster.converted(lambda part: part.stored))
    if raster.has_alpha or codes.no_data is not raster.no_data:
        codes = replace(codes, mask=raster.converted(lambda part: part.valid[..., None]), has_alpha=False)
    values = codes.converted(lambda part: _masked(part.values[..., 0], part.valid))
    return Scores("labels", codes, values, in_colours=raster.bands > 1)


def _whole_codes(raster: Raster) -> Array:
    return np.nan_to_num(raster.quantity).round().astype(np.int32) if raster.is_scaled else raster.stored


def _masked(codes: Array, valid: Array) -> Array:
    return codes if valid.all() else np.ma.array(codes, mask=~valid)


def _colours_of(raster: Raster) -> Array:
    if raster.bands != 3 or raster.values.dtype != np.uint8:
        raise ValueError(
            f"a label map has one band, or is 8-bit colour, but {raster.source} has {raster.bands} bands; "
            "say --label-axis none if they are a volume's slices, or --batch-axis if they are separate maps"
        )
    packed = np.zeros(0, int)
    for part in map(raster.read, blocks(raster.shape)):
        packed = np.union1d(packed, part.stored[part.valid] @ _PACKING)
        if len(packed) > _MAX_COLOURS:
            raise ValueError(
                "the picture has too many colours for a label map; say --kind probabilities if it is those"
            )
    palette = (packed[:, None] // _PACKING).astype(np.uint8) if len(packed) else np.zeros((1, 3), np.uint8)
    if raster.family != "picture" and 0 < palette.max() < _MIN_BRIGHTEST_COLOUR:
        raise ValueError(f"{raster.source} has three bands of small numbers; say --label-axis none if they are slices")
    return palette


def _colour_codes(raster: Raster, palette: Array, dtype: Any) -> Array:
    """Each pixel's row of a palette, or −1 if its colour is not there."""
    packed = raster.colours @ _PACKING
    known, rows = np.unique(palette @ _PACKING, return_index=True)
    found = np.searchsorted(known, packed).clip(max=len(known) - 1)
    return np.where(known[found] == packed, rows[found], -1).astype(dtype)[..., None]


def true_classes(raster: Raster, palette: Array | None, in_colours: bool, unknown: int | None) -> Array:
    """A map of true classes, masked where it has none. One in colours is looked up in a label map's `palette`."""
    if raster.bands == 1 and not in_colours:
        codes = _whole_codes(raster)[..., 0]
        return _masked(codes, raster.valid & (codes != unknown))
    if palette is None or raster.colours.shape[-1] != 3 or raster.colours.dtype != np.uint8:
        wanted = "be a picture in the colours of the label map" if in_colours else "have one band of class codes"
        raise ValueError(f"{raster.source} must {wanted}")
    return _masked(_colour_codes(raster, palette, np.int16)[..., 0], raster.valid)
