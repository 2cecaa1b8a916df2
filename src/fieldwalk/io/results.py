"""A task's arrays as files that take after its input: they keep its place, its axes and its lack of data."""

from dataclasses import replace
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import PathLike, suffix_of
from fieldwalk.io.axes import with_roles
from fieldwalk.io.images import library, write_raster
from fieldwalk.io.raster import BANDS, UNNAMED, Raster
from fieldwalk.io.suffixes import EXACT, NIFTI, TIFF
from fieldwalk.io.windows import rearranged

NO_LABEL = -1

# The fields of a raster that say what its numbers stand for, as they are when the numbers stand for themselves
_PLAIN: dict[str, Any] = {
    "no_data": None,
    "has_alpha": False,
    "scale": 1.0,
    "offset": 0.0,
    "palette": None,
    "meaning": {},
}


def check_holds(path: PathLike | None, like: Raster, as_picture: bool = False) -> None:
    """Before the work, refuse a format that cannot hold a result shaped `like` a raster, or `as_picture` its pixels."""
    suffix = suffix_of(path) if path else ".npy"
    problem = None
    axes = len(like.shape) - sum(size == 1 for size in like.shape[:-2])
    if suffix in (*NIFTI, ".nc", ".zarr"):
        library("nifti" if suffix in NIFTI else "labelled")
    if axes == 1 and suffix != ".npy":
        problem = "a map with one axis needs .npy"
    elif axes > 2 and suffix not in EXACT:
        problem = "a volume needs .tif, .npy or .nii"
    elif like.place and not like.place.is_even and suffix in TIFF:
        problem = "the input's coordinates are unevenly spaced, which only .nc and .zarr can say"
    elif as_picture and suffix not in EXACT:
        colours = like.colours
        dtypes = {".png": "?BH", ".pfm": "?BHhef"}.get(suffix, "?B")
        if colours.dtype.char not in dtypes or colours.shape[-1] not in (1, 3):
            problem = (
                f"it cannot hold {'scaled ' * like.is_scaled}{like.values.dtype} of shape {colours.shape}; use .tif"
            )
        elif suffix not in (".png", ".pfm") and (like.has_alpha or not like.valid.all()):
            problem = "it cannot hold transparency; use .png"
    if problem:
        raise ValueError(f"cannot write {path}: {problem}")


def _like(like: Raster, values: Any, valid: Any, **encoding: Any) -> Raster:
    """`values` has the pixels of `like`, and perhaps bands. Only `encoding` says what its numbers mean."""
    layout = like.layout
    if values.ndim == len(like.shape):
        layout = layout.replace(BANDS, "")
    elif BANDS not in layout and values.shape[-1] > 1:
        layout += BANDS
    mask = None if valid is None or (isinstance(valid, np.ndarray) and valid.all()) else _with_band(like, valid)
    return replace(like, values=_with_band(like, values), mask=mask, layout=layout, **_PLAIN | encoding)


def _with_band(like: Raster, values: Any) -> Any:
    return rearranged(values, like.axes[: values.ndim], like.axes)


def write_array(path: PathLike, values: Array) -> None:
    """A result that takes after no raster, as .npy or .tif."""
    if suffix_of(path) == ".npy":
        write_raster(path, Raster(values, UNNAMED[: values.ndim], layout=UNNAMED[: values.ndim]))
    else:
        write_raster(path, with_roles(Raster(np.atleast_2d(values), UNNAMED[: max(values.ndim, 2)]), None))


def write_quantity(path: PathLike | None, values: Any, like: Raster, valid: Any, variable: str) -> None:
    """Float32, with NaN for no data. A PNG is coloured to look at."""
    if path and suffix_of(path) == ".png":
        from fieldwalk.display.colours import coloured

        write_raster(path, _like(like, coloured(np.where(valid, values, np.min(values[valid], initial=np.inf))), valid))
    elif path:
        values = values.astype(np.float32, copy=False) if isinstance(values, np.ndarray) else values
        raster = _like(like, values, valid)
        write_raster(path, replace(raster, no_data=None if raster.mask is None else np.nan), variable)


def write_probability(path: PathLike | None, values: Any, like: Raster, valid: Any, variable: str) -> None:
    """As `write_quantity`, but a PNG is grey: 255 is certainty, and if any pixel has no data then that is 0."""
    if path and suffix_of(path) == ".png":
        raster = _like(like, np.rint(255 * np.nan_to_num(values[()])).astype(np.uint8), valid)
        write_raster(path, replace(raster, no_data=None if raster.mask is None else 0))
    else:
        write_quantity(path, values, like, valid, variable)


def in_smallest_dtype(labels: Array) -> Array:
    return labels.astype(np.result_type(np.min_scalar_type(int(labels.min())), np.min_scalar_type(int(labels.max()))))


def write_labels(path: PathLike | None, labels: Any, like: Raster, palette: Array | None) -> None:
    """Numbers of classes or regions, in which signed ones mark no data with `NO_LABEL`. Several maps go first."""
    if path:
        raster = _like(like, labels, None, palette=palette, no_data=NO_LABEL if labels.dtype.kind == "i" else None)
        if labels.ndim > len(like.shape):
            raster = replace(raster, layout=BANDS + raster.layout.replace(BANDS, ""))
        write_raster(path, raster, "labels")


def write_picture(path: PathLike, colours: Array, like: Raster, valid: Array) -> None:
    """A picture in the units of the input's `colours`."""
    no_data = None if like.is_indexed or like.is_scaled else like.no_data
    plain = replace(replace(like, **_PLAIN), no_data=no_data)
    write_as_input(path, np.atleast_3d(colours), plain, valid, "synthesis")


def write_as_input(path: PathLike | None, values: Any, like: Raster, valid: Any, variable: str) -> None:
    """New stored numbers for the input: they keep its scale, its palette, its opacity and its mark for no data."""
    if path:
        encoding = {name: getattr(like, name) for name in _PLAIN}
        if like.no_data is not None and isinstance(valid, np.ndarray):
            mask: Any = valid[..., None]  # Even if all are valid, since a new number may equal the mark.
        else:
            mask = None if like.has_alpha else _like(like, values, valid).mask
        if like.has_alpha:
            opacity = like.values[..., -1:]
            filled_in = np.where(opacity == 0, opacity.max(), opacity)
            values = np.concatenate([values, filled_in * valid[..., None]], -1)
        write_raster(path, replace(_like(like, values, None, **encoding), mask=mask), variable)
