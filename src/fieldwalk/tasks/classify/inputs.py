"""Reading the arguments of `classify`: which axes are bands, the priors, and a blank background."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import first_index, real_array
from fieldwalk.models.contrast import edge_ends
from fieldwalk.models.neighbours import axis_offsets

MAX_CLASSES = 64

_MIN_BLANK_SHARE = 0.01  # Of the pixels with data
_MIN_FACE_SHARE = 0.5  # For a value other than 0. With less, it is a patch that is saturated or compressed flat.
# Of the pairs of neighbours in which one is blank, both are in at least this share. Noise that is clipped at 0 has 1/3.
_MIN_BLANK_FLATNESS = 0.7
_MAX_SPECKS = 0.002  # Lone pixels of another value, for each blank one. With more, it is a dark field of few photons.
_MAX_FOREGROUND_FLATNESS = 0.8  # A picture whose other neighbours are equal more often is drawn in flat colours.
_COVERED_TAIL = 0.02  # The share of the pixels under an atlas, at each end of their range, that may be misaligned


def read_classes(classes: Any) -> int | None:
    """None for "auto"."""
    if isinstance(classes, str) and classes == "auto":
        return None
    is_number = isinstance(classes, int | float | np.integer | np.floating) and not isinstance(classes, bool)
    if not is_number or classes not in range(1, MAX_CLASSES + 1):
        raise ValueError(f'classes must be "auto" or a whole number from 1 to {MAX_CLASSES}, not {classes!r}')
    return int(classes)


def read_priors(priors: ArrayLike, classes: int | None, valid: Array) -> Array:
    """The priors with their classes last, and 0 in place of NaN."""
    maps = real_array(priors, "priors")
    if maps.shape[:-1] != valid.shape and maps.shape[1:] == valid.shape:
        maps = np.moveaxis(maps, 0, -1)
    if maps.shape[:-1] != valid.shape or classes not in (None, maps.shape[-1]) or maps.shape[-1] > MAX_CLASSES:
        wanted = classes or f"up to {MAX_CLASSES}"
        raise ValueError(f"priors must be {wanted} maps of shape {valid.shape}, not an array of shape {maps.shape}")
    maps = np.where(valid[..., None] & (maps == maps), maps, 0).astype(np.float32, copy=False)
    if not 0 <= maps.min() <= maps.max() < np.inf:
        index = first_index((maps < 0) | np.isinf(maps))
        raise ValueError(f"priors must be finite and not negative, but are {maps[index]} at {index}")
    for label in range(maps.shape[-1]):
        if not maps[..., label].any():
            raise ValueError(f"the prior of class {label} is 0 wherever the image has data")
    return maps


def blank_background(values: Array, valid: Array) -> Array:
    """True at the valid pixels of any background with one exact value, as skull-stripping and reprojection leave.

    Its value is the commonest on the array's faces. It has no noise, while the rest of the picture has.
    """
    nothing = np.zeros_like(valid)
    faces = [
        (np.moveaxis(values, axis, 0)[end], np.moveaxis(valid, axis, 0)[end])
        for axis in range(valid.ndim)
        for end in (0, -1)
        if valid.shape[axis] > 1
    ]
    outermost = np.concatenate([face[has_data] for face, has_data in faces] or [values[valid]])
    if not len(outermost):
        return nothing
    _, first_places, counts = np.unique(outermost[:, 0], return_index=True, return_counts=True)
    value = outermost[first_places[counts.argmax()]]
    if value.any() and counts.max() < _MIN_FACE_SHARE * len(outermost):
        return nothing
    min_size = _MIN_BLANK_SHARE * np.count_nonzero(valid)
    blank = valid.copy()
    for band, level in enumerate(value):
        blank &= values[..., band] == level
        if np.count_nonzero(blank) < min_size:
            return nothing

    first, second = edge_ends(axis_offsets(valid.ndim)[int(np.argmax(valid.shape))])
    touching = np.count_nonzero(blank[first] | blank[second])
    if np.count_nonzero(blank[first] & blank[second]) < _MIN_BLANK_FLATNESS * touching:
        return nothing
    foreground = valid & ~blank
    specks = foreground & ~_without_isolated(~blank)
    if np.count_nonzero(specks) > _MAX_SPECKS * np.count_nonzero(blank):
        return nothing
    pairs = foreground[first] & foreground[second]
    equal = pairs & (values[first] == values[second]).all(axis=-1)
    is_drawn = np.count_nonzero(equal) >= _MAX_FOREGROUND_FLATNESS * np.count_nonzero(pairs)
    return nothing if is_drawn else _without_isolated(blank)


def _without_isolated(marks: Array) -> Array:
    """Only the marks that have a marked neighbour. A lone pixel has the background's value by chance."""
    kept = np.zeros_like(marks)
    for first, second in map(edge_ends, axis_offsets(marks.ndim)):
        both = marks[first] & marks[second]
        kept[first] |= both
        kept[second] |= both
    return kept


def beyond_atlas(values: Array, priors: Array, live: Array) -> Array:
    """True at the `live` pixels that the atlas leaves out, if they are unlike those that it covers, as air is.

    They are then of no class in the atlas. If they are alike, the atlas is only silent about them.
    """
    totals = np.einsum("...k->...", priors)
    covered = live & (totals >= totals.max() / 2)
    uncovered = live & ~covered
    if covered.any() and uncovered.any():
        for band in np.moveaxis(values, -1, 0):
            low, high = np.quantile(band[covered].astype(np.float64), [_COVERED_TAIL, 1 - _COVERED_TAIL])
            if not low <= np.median(band[uncovered].astype(np.float64)) <= high:
                return uncovered
    return np.zeros_like(live)


def background_prior(priors: Array, blank: Array, foreground: Array) -> int | None:
    """The class whose prior describes the `blank` background more than it does the `foreground`, if there is one."""
    outside = priors[blank].mean(axis=0)
    inside = priors[foreground].mean(axis=0)
    best = int(outside.argmax())
    is_background = outside[best] > inside.sum() / 2 > inside[best]
    return best if is_background else None
