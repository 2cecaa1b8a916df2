"""What a classifier's file holds: probabilities, logits or a map of labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from fieldwalk.compute.memory import Array
from fieldwalk.io.images import Raster


def guess_kind(raster: Raster, *more: Raster, label_axis: int | None = None) -> str:
    """What a raster holds, judging by one or more parts of it."""
    values = np.concatenate(
        [part.values[(part.values == part.values) & (part.values != part.no_data)] for part in (raster, *more)]
    )
    with np.errstate(invalid="ignore"):
        if label_axis is not None or (values.dtype.kind == "f" and (values % 1).any()):
            return "logits" if (values < 0).any() else "probabilities"
    if raster.channels and not (raster.values.shape[-1] == 3 and values.dtype == np.uint8):
        raise ValueError("the file has bands of whole numbers; say --kind probabilities if that is what they are")
    if raster.channels is None and raster.ndim < raster.values.ndim:
        raise ValueError(
            f"an array of whole numbers of shape {raster.values.shape} may be labels or scores; say --kind"
        )
    return "labels"


def _indexed(raster: Raster) -> Raster:
    """A map in which each class is a colour, as indices into those colours."""
    if raster.values.shape[-1] != 3 or raster.values.dtype != np.uint8:
        raise ValueError(
            f"a label map has one band, or is 8-bit colour, but the file has {raster.values.shape[-1]} bands"
        )
    colours, codes = np.unique(raster.values @ [65536, 256, 1], return_inverse=True)
    if len(colours) > 256:
        raise ValueError("the picture has too many colours for a label map; say --kind probabilities if it is those")
    palette = (colours[:, None] >> [16, 8, 0]).astype(np.uint8)
    return replace(
        raster, values=codes.astype(np.uint8), palette=palette, alpha=raster.valid, no_data=None, channels=False
    )


def classification(raster: Raster, kind: str, label_axis: int | None) -> tuple[dict[str, Any], Raster]:
    """The data and mask arguments of `smooth`, and the raster with any classes as its channels."""
    kind, values = guess_kind(raster, label_axis=label_axis) if kind == "auto" else kind, raster.values
    if kind == "labels":
        raster = _indexed(raster) if raster.channels else replace(raster, channels=False)
        values = raster.values
    elif values.ndim == 2 or (raster.channels is False and label_axis is None):  # One band scores the second class.
        top = 1 if values.dtype.kind in "fb" else np.iinfo(values.dtype).max
        first = np.zeros_like(values) if kind == "logits" else top - values.astype(float)
        raster, values = replace(raster, channels=False), np.stack([first, values], axis=-1)
    elif label_axis is None and raster.channels is None and values.shape[-1] > min(values.shape):
        raise ValueError(f"it is not clear which axis of the shape {values.shape} has the classes; say --label-axis")
    else:
        values = np.moveaxis(values, -1 if label_axis is None else label_axis, -1)
        raster = replace(raster, values=values, channels=True)
    return {kind: values, "mask": raster.valid}, raster


def masked_classes(raster: Raster, kind: str) -> Array:
    """The data of `classification` for one tile of a raster, masked where there is none."""
    if kind == "labels" and raster.channels:
        raise ValueError("a label map that is read by the tile must have one band")
    given = classification(raster, kind, None)[0]
    missing = ~given["mask"] if kind == "labels" else ~given["mask"][..., None].repeat(given[kind].shape[-1], axis=-1)
    return np.ma.array(given[kind], mask=missing)


def guide_bands(raster: Raster) -> Array:
    """A guide's values, with NaN where it has none."""
    bands = raster.colours.astype(np.float32)
    bands[~raster.valid] = np.nan
    return bands
