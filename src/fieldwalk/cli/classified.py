"""The files of `smooth` and `dense-crf`, which are read and written alike whether whole or by the tile."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.cli.job import Job
from fieldwalk.cli.rasters import pixel_lengths
from fieldwalk.compute.aliases import Array
from fieldwalk.compute.machine import installed_memory
from fieldwalk.io import results
from fieldwalk.io.atomic import suffix_of
from fieldwalk.io.axes import stated_axis, states_all_axes
from fieldwalk.io.classes import guide_values, read_scores, true_classes
from fieldwalk.io.grids import on_grid, placed_by
from fieldwalk.io.images import open_raster
from fieldwalk.io.raster import BANDS, BATCH, Raster
from fieldwalk.io.strokes import marked
from fieldwalk.io.suffixes import NIFTI, TIFF
from fieldwalk.models.checks import check_memory
from fieldwalk.tasks.smooth.reader import Inputs

_OPTIONS = re.compile(r"\b(label_axis|batch_axis|min_size)\b(=(\w+))?")
_REWORDED = {
    "pixels with -1": "pixels with -1 or --unknown",
    "pass logits as logits": "give any logits to smooth --kind logits",
}
_STREAMED = (*TIFF, ".zarr")  # Other formats are written from memory.


@contextmanager
def in_command_terms() -> Iterator[None]:
    """Make errors name the command's options, not the call's keywords."""

    def option(match: re.Match[str]) -> str:
        return "--" + match[1].replace("_", "-") + (f" {match[3].lower()}" if match[3] else "")

    try:
        yield
    except ValueError as error:
        message = _OPTIONS.sub(option, str(error))
        for in_a_call, in_a_command in _REWORDED.items():
            message = message.replace(in_a_call, in_a_command)
        raise ValueError(message) from None


class Reading(NamedTuple):
    """The options that say how to read the files."""

    kind: str
    label_axis: str | None
    batch_axis: str | None
    scale: str | None
    spacing: str | None
    unknown: int | None = None


def _scale(text: str | None) -> float | None:
    try:
        if text is not None and Fraction(text) <= 0:
            raise ValueError
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"--scale should be a positive number such as 0.01 or 1/255, not {text!r}") from None
    return None if text is None else float(Fraction(text))


def _is_too_large(scores: Raster, guide: Raster | None, bytes_per_pixel: Callable[[int], float]) -> bool:
    """Whether the work would take over half of the memory. An array's shortest axis may be its classes."""

    def bands(raster: Raster) -> int:
        shape = raster.values.shape
        if BANDS in raster.axes:
            return shape[raster.axes.index(BANDS)]
        return max(min(shape), 1) if len(shape) > 2 and not states_all_axes(raster) else 1

    pixels = max(prod(raster.values.shape) // bands(raster) for raster in (scores, guide) if raster)
    return pixels * bytes_per_pixel(max(bands(scores), 2)) > installed_memory() / 2


class Classified:
    """A classifier's file and those that go with it, as the arguments of a call.

    Attributes
    ----------
    kind : str
    arrays : Inputs
        With any classes or bands last.
    layout : dict
        The call's keywords for axes and spacing.
    like : Raster
        What the outputs take after.
    by_tile : bool
    """

    def __init__(
        self,
        job: Job,
        paths: Inputs[Path],
        outputs: dict[str, Path],
        reading: Reading,
        tiled: bool,
        bytes_per_pixel: Callable[[int], float],
    ) -> None:
        self.paths = paths
        self.outputs = outputs
        self.reading = reading
        opened: Inputs[Any] = Inputs(*(open_raster(path) if path else None for path in paths))
        wanted = tiled or job.scheduler or _is_too_large(opened.scores, opened.guide, bytes_per_pixel)
        self.by_tile = bool(wanted) and not isinstance(opened.scores.values, np.ndarray)
        if self.by_tile:
            from fieldwalk.batch.cluster import require_dask

            require_dask()
        else:
            opened = Inputs(*(raster and raster.read() for raster in opened))

        label_axis = reading.label_axis or "auto"
        scores = read_scores(
            opened.scores, reading.kind, label_axis, reading.batch_axis, _scale(reading.scale), opened.guide
        )
        self.kind = scores.kind
        guide = opened.guide and on_grid(opened.guide, scores.raster, may_be_finer=self.kind != "labels")
        self.like = placed_by(guide, scores.raster) if guide else scores.raster
        self._has_own_mask = scores.raster.mask is not None
        classes = partial(
            true_classes, palette=self.like.palette, in_colours=scores.in_colours, unknown=reading.unknown
        )
        mask, known, truth = (raster and on_grid(raster, self.like) for raster in opened[2:])
        for other in filter(None, (mask, known)):
            self.like = placed_by(other, self.like)
        self.arrays: Inputs[Any] = Inputs(
            scores.values,
            guide and guide.converted(guide_values),
            mask and mask.converted(marked),
            known and known.converted(classes),
            truth and truth.converted(classes),
        )
        self.layout: dict[str, Any] = {
            "label_axis": None if self.kind == "labels" else -1,
            "batch_axis": stated_axis(self.like, BATCH),
            "channel_axis": -1,
            "spacing": pixel_lengths(reading.spacing, self.like),
        }
        for name, path in outputs.items():
            results.check_holds(path, self.like)
            if self.by_tile and suffix_of(path) not in _STREAMED:
                values = prod(self.like.shape) * (self.like.bands if name == "probabilities" else 1)
                check_memory(3 * 4 * values, f"{path}, unlike a .tif or a .zarr,")

    def write(self, maps: dict[str, Any], valid: Any, classes: Array) -> None:
        """Each output, from the map of its name. `valid` may be None if every pixel has data."""
        like = self.like
        path = self.outputs["labels"]
        if self.kind == "labels":
            results.write_as_input(path, maps["labels"], self._with_a_mark(path, valid, classes), valid, "labels")
        else:
            results.write_labels(path, maps["labels"], like, _palette_for(path))
        if "confidence" in maps:
            results.write_probability(self.outputs["confidence"], maps["confidence"], like, valid, "confidence")
        if "probabilities" in maps:
            path = self.outputs["probabilities"]
            as_in_python = suffix_of(path) == ".npy"  # There, several classes' are 0 where there is no data.
            results.write_quantity(path, maps["probabilities"], like, None if as_in_python else valid, "probabilities")

    def _with_a_mark(self, path: Path, valid: Any, classes: Array) -> Raster:
        """`like`, with a free code for no data if the output needs one.

        A flat TIFF and a PNG hold a mask. NPY and NIfTI cannot declare a code, so there the pixels outside `--mask`
        keep theirs.
        """
        like = self.like
        suffix = suffix_of(path)
        holds_mask = suffix == ".png" or (suffix in TIFF and like.family == "gdal")
        keeps_codes = suffix in (".npy", *NIFTI) and not self._has_own_mask
        dtype = like.values.dtype
        if valid is None or like.no_data is not None or holds_mask or keeps_codes or dtype.kind == "b":
            return like
        return replace(like, no_data=_free_code(dtype, classes))


def _palette_for(path: Path) -> Array | None:
    """Class numbers are signed, so only a PNG can give them colours. Those take a while to import."""
    if suffix_of(path) != ".png":
        return None
    from fieldwalk.display.colours import label_colours

    return label_colours()


def _free_code(dtype: np.dtype, classes: Array) -> float | None:
    """NaN, −1 or the highest number of a type, unless that is a class."""
    if dtype.kind == "f":
        return np.nan
    limits = np.iinfo(dtype)
    candidates = range(-1, limits.min, -1) if dtype.kind == "i" else range(limits.max, 0, -1)
    return next((code for code in candidates if code not in classes), None)


def small_labels(labels: Array, kind: str) -> Array:
    """A result's labels as they are stored: a label map's own codes, or else class numbers in 16 bits."""
    return np.ma.getdata(labels) if kind == "labels" else labels.astype(np.int16)
