"""Masks, and scribbles as people paint them: in colours, on a transparent layer or on a copy of the picture."""

from colorsys import rgb_to_hsv

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import suffix_of
from fieldwalk.io.raster import Raster
from fieldwalk.tasks.images import as_channels

_CHANGED = 0.16  # A pixel that differs from the picture by more than this was painted, not just recompressed.
_ALIKE = 0.22  # Paint within this distance of a colour is that colour.
_MOST_COLOURS = 32


def _rgb(raster: Raster) -> Array:
    bands = as_channels(raster.colours, "a picture")
    return bands[..., :3] if bands.shape[-1] >= 3 else bands[..., :1].repeat(3, axis=-1)


def _painted(layer: Array, alpha: Array, picture: Array) -> Array:
    """Where there is paint: on a transparent layer, a copy of the picture, or a plain sheet."""
    if (alpha == 0).mean() > 0.1:
        return alpha > alpha.max() / 2
    plain = np.median(layer[::4, ::4].reshape(-1, 3), axis=0)
    painted = min((abs(layer - ground).max(axis=-1) > _CHANGED for ground in (picture, plain)), key=np.count_nonzero)
    if painted.mean() > 0.5:
        raise ValueError("the scribbles are neither a transparent layer, nor a plain sheet, nor a copy of the picture")
    return painted


def marked(mask: Raster) -> Array:
    """Where a mask is not zero, black or transparent. A JPEG is never exactly black, so its lighter pixels count."""
    is_shown = mask.family == "picture" and mask.colours.any()
    values = mask.colours if is_shown else mask.quantity
    threshold = values.max() / 2 if suffix_of(mask.source) in (".jpg", ".jpeg") else None
    return (values != 0 if threshold is None else values > threshold).any(axis=-1) & mask.valid


def read_strokes(strokes: Raster, image: Raster) -> tuple[Array, Array | None]:
    """Scribbles for `cutout`, and the colour of each of their numbers if they were painted.

    A single channel of whole numbers is taken as it is. Colours are numbered from 1, by hue starting at red, with
    greys last.
    """
    shape = image.shape
    numbers = strokes.quantity.round() if strokes.is_scaled else strokes.stored
    is_painted = strokes.bands > 1 or strokes.has_alpha or (strokes.is_indexed and strokes.family == "picture")
    if len(shape) == 3 and strokes.bands > 1:
        raise ValueError(f"a volume's scribbles must be one band of class numbers, and {strokes.source} has more")
    if len(shape) == 3 or not (is_painted or len(np.unique(numbers)) > 2 * _MOST_COLOURS):
        return np.where(strokes.valid, numbers[..., 0], 0), None
    layer = _rgb(strokes)
    painted = _painted(layer, strokes.values[..., -1] if strokes.has_alpha else strokes.valid, _rgb(image))
    # The rim of a stroke is blended with what is beneath, so colours are read where the paint is even.
    even = painted & (ndimage.morphological_gradient(layer * painted[..., None], (3, 3, 1)).max(axis=-1) < _ALIKE)
    patches, _ = ndimage.label(painted, np.ones((3, 3)))
    thin = painted & ~np.isin(patches, patches[even]) & (np.bincount(patches.ravel())[patches] >= 4)
    paint = layer[even | thin] if (even | thin).any() else layer[painted]
    colours: list[Array] = []
    while len(paint) and len(colours) <= _MOST_COLOURS:
        _, which, counts = np.unique(np.rint(paint * 24), axis=0, return_inverse=True, return_counts=True)
        colour = np.median(paint[which.ravel() == counts.argmax()], axis=0)
        if not any(_is_blend(colour, other, layer, painted) for other in colours):
            colours.append(colour)
        paint = paint[np.linalg.norm(paint - colour, axis=1) > _ALIKE]
    if not 0 < len(colours) <= _MOST_COLOURS:
        raise ValueError(
            f"the scribbles should have 1 to {_MOST_COLOURS} solid colours, and have {len(colours)} or more"
        )
    colours.sort(key=_hue)
    numbers = np.zeros(shape, np.int32)
    distances = np.linalg.norm(layer[painted][:, None] - colours, axis=-1)
    numbers[painted] = np.where(distances.min(axis=1) < _ALIKE, distances.argmin(axis=1) + 1, 0)
    return numbers, np.rint(255 * np.array([[0, 0, 0], *colours])).astype(np.uint8)


def _is_blend(colour: Array, other: Array, layer: Array, painted: Array) -> bool:
    """Whether nearly all of one colour lies along strokes of another, as their rims and JPEG's ringing do."""
    mine, theirs = (painted & (np.linalg.norm(layer - paint, axis=-1) < _ALIKE) for paint in (colour, other))
    return bool(ndimage.maximum_filter(theirs, 9)[mine].mean() > 0.8)


def _hue(colour: Array) -> float:
    hue, saturation, value = rgb_to_hsv(*colour.tolist())
    return (hue + 0.04) % 1 if saturation * value > 0.15 else 2 + value
