"""xarray's named axes, in and out."""

from typing import Any

import numpy as np

from fieldwalk.tasks.smooth.axes import Axes

_CLASS_NAMES = {"class", "classes", "label", "labels", "category", "band", "bands", "channel", "channels", "c"}
_BATCH_NAMES = {"batch", "time", "t", "date", "year", "sample", "frame"}
_NAMES_ALONG = {
    "X": {"x", "lon", "longitude", "rlon", "easting", "col", "column"},
    "Y": {"y", "lat", "latitude", "rlat", "northing", "row"},
    "Z": {"z", "plane", "depth"},
}
_SPATIAL_NAMES = set().union(*_NAMES_ALONG.values())
_PLACE_ATTRIBUTES = ("crs", "transform", "grid_mapping")
_COORDINATE_TOLERANCE = 0.1  # Of a pixel


def is_named(array: Any) -> bool:
    if hasattr(array, "data_vars"):
        raise ValueError(f"pass one variable of the Dataset, which has {', '.join(map(str, array.data_vars))}")
    return hasattr(array, "dims") and hasattr(array, "coords")


def fill_value(array: Any) -> Any:
    """The value that a named array's attributes give for no data, or None."""
    return array.attrs.get("_FillValue", array.attrs.get("nodata")) if is_named(array) else None


def axis_letters(dims: Any, unknown: str) -> str:
    """X, Y, Z, C or T for each dimension whose name says what it is, and otherwise its character of `unknown`."""
    letters = ""
    for dim, default in zip(dims, unknown):
        meanings = (_NAMES_ALONG | {"C": _CLASS_NAMES, "T": _BATCH_NAMES}).items()
        found = [letter for letter, names in meanings if str(dim).lower() in names and letter not in letters]
        letters += found[0] if found else default
    return letters


def axis_number(array: Any, axis: Any, option: str) -> Any:
    """`axis`, or its number if it is the name of one of the array's dimensions."""
    if not isinstance(axis, str) or axis == "auto":
        return axis
    if not is_named(array) or axis not in array.dims:
        raise ValueError(f"{option} is {axis!r}, but the array's named axes are {getattr(array, 'dims', ())}")
    return array.dims.index(axis)


def named_axes(scores: Any, label_axis: Any, batch_axis: Any) -> tuple[Any, Any]:
    """The label and batch axes as numbers, with any that were not given read from their names."""
    label_axis = axis_number(scores, label_axis, "label_axis")
    batch_axis = axis_number(scores, batch_axis, "batch_axis")
    if not is_named(scores):
        return label_axis, batch_axis
    names = ["time" if scores[dim].dtype.kind == "M" else str(dim).lower() for dim in scores.dims]
    given = [axis % len(names) for axis in (label_axis, batch_axis) if isinstance(axis, int)]
    others = [axis for axis, name in enumerate(names) if name not in _SPATIAL_NAMES and axis not in given]
    batches = [axis for axis in others if names[axis] in _BATCH_NAMES]
    if batch_axis is None and len(batches) == 1 and len(names) > 2:
        batch_axis = batches[0]
        others.remove(batch_axis)
    if label_axis == "auto":
        classes = [axis for axis in others if names[axis] in _CLASS_NAMES] or others
        label_axis = classes[0] if len(classes) == 1 else "auto" if classes else None
    return label_axis, batch_axis


def aligned(other: Any, name: str, scores: Any, axes: Axes) -> tuple[Any, Axes]:
    """A named array with its axes in the order of the named scores', and any bands last."""
    batch = None if axes.batch is None else scores.dims[axes.batch]
    dims = [dim for axis, dim in enumerate(scores.dims) if axis != axes.planes and (dim != batch or dim in other.dims)]
    bands = [dim for dim in other.dims if dim not in dims]
    if not set(dims) <= set(other.dims) or len(bands) > (name == "guide"):
        squeezed = [dim for dim in bands if other.sizes[dim] == 1]
        if squeezed:
            return aligned(other.squeeze(squeezed, drop=True), name, scores, axes)
        raise ValueError(f"{name} must have the scores' axes {tuple(dims)}, not {other.dims}")
    for dim in dims:
        if dim in scores.coords and dim in other.coords:
            other = _oriented(other, name, dim, np.asarray(scores[dim]))
    found = Axes(len(dims) if bands else None, dims.index(batch) if batch in dims else None)
    return other.transpose(*dims, *bands), found


def _oriented(other: Any, name: str, dim: str, wanted: Any) -> Any:
    """`other`, reversed along `dim` if it runs the other way, or a refusal if it lies elsewhere."""
    for candidate in (other, other.isel({dim: slice(None, None, -1)})):
        found = np.asarray(candidate[dim])
        if wanted.dtype.kind not in "iuf" or found.dtype.kind not in "iuf" or len(wanted) < 2:
            matches = len(found) != len(wanted) or np.array_equal(found, wanted)
        else:
            pixel = abs(float(wanted[-1]) - float(wanted[0])) / (len(wanted) - 1)
            if len(found) == len(wanted):
                matches = np.allclose(found, wanted, rtol=0, atol=_COORDINATE_TOLERANCE * pixel)
            else:  # A finer grid's outer pixels lie within the coarse grid's.
                matches = np.allclose(found[[0, -1]], wanted[[0, -1]], rtol=0, atol=pixel)
        if matches:
            return candidate
    raise ValueError(
        f"{name} is not on the scores' grid: its {dim} runs from {found[-1]} to {found[0]}, "
        f"and theirs from {wanted[0]} to {wanted[-1]}"
    )


class Names:
    """The dimensions and coordinates that results take: the scores', or a named guide's where it is larger."""

    def __init__(self, scores: Any, axes: Axes, guide: Any) -> None:
        self._dims = scores.dims
        self._class_dim = None if axes.planes is None else scores.dims[axes.planes]
        sources = [scores, guide] if is_named(guide) else [scores]
        self._coords = [{name: coord.variable for name, coord in source.coords.items()} for source in sources]
        self._attrs = [
            {key: source.attrs[key] for key in _PLACE_ATTRIBUTES if key in source.attrs} for source in sources
        ]
        self._sizes = dict(scores.sizes)

    def wrap(self, values: Any, name: str, classes: Any = None, fill: Any = None) -> Any:
        """`values` has one value for each pixel, or the scores' axes, or a further last axis of `classes`."""
        import xarray

        dims = [dim for dim in self._dims if dim != self._class_dim or values.ndim == len(self._dims)]
        coords = {}
        if values.ndim > len(dims):
            dims.append("class")
            coords["class"] = classes
        sizes = dict(zip(dims, values.shape))
        for source in self._coords[::-1]:
            coords |= {key: coord for key, coord in source.items() if dict(coord.sizes).items() <= sizes.items()}
        enlarged = any(sizes.get(dim, size) != size for dim, size in self._sizes.items())
        attrs = self._attrs[0] if not enlarged else self._attrs[1] if len(self._attrs) > 1 else {}
        if enlarged and len(self._coords) > 1:  # A scalar coordinate may hold the grid's transform.
            coords |= {key: coord for key, coord in self._coords[1].items() if not coord.dims}
        return xarray.DataArray(values, coords, dims, name, attrs if fill is None else attrs | {"_FillValue": fill})
