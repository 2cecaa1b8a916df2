"""Zarr arrays and OME-Zarr images, by zarr. A group with CF coordinates is xarray's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from fieldwalk.io.atomic import MEMBERS
from fieldwalk.io.raster import BANDS, BATCH, MICROMETRES, SPATIAL, UNNAMED, Place, Raster
from fieldwalk.io.windows import OnDemand, blocks, rearranged
from fieldwalk.tasks.smooth.named import axis_letters

_OME_UNITS = {"nanometer": "nm", "micrometer": "µm", "millimeter": "mm", "centimeter": "cm", "meter": "m"}
_OME_TYPES = {BATCH: "time", BANDS: "channel"} | dict.fromkeys(SPATIAL, "space")


def _multiscale(node: Any) -> dict[str, Any] | None:
    """An OME-Zarr image's description, which version 0.5 keeps under "ome"."""
    return next(iter(node.attrs.get("ome", node.attrs).get("multiscales", [])), None)


def _dimension_names(array: Any) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def read(path: Path, member: str) -> Raster:
    node = zarr.open(path / member, mode="r")
    if isinstance(node, zarr.Group):
        if image := _multiscale(node):
            return _ome_level(node, image, image["datasets"][0])
        if any(_dimension_names(array) for array in node.array_values()):
            from fieldwalk.io.formats import labelled

            return labelled.read(path / member, "", engine="zarr", consolidated=False)
        names = sorted(set(node.keys()) - {"OME"})  # bioformats2raw keeps its metadata there.
        if len(names) != 1:
            raise ValueError(f"it is a group of {', '.join(names) or 'nothing'}; name one, as in {path.name}/NAME")
        return read(path, f"{member}/{names[0]}".lstrip("/"))
    if member:
        folder = (path / member).parent
        parent = zarr.open_group(folder, mode="r")
        image = _multiscale(parent) or {"datasets": []}
        for level in image["datasets"]:
            if level["path"] == Path(member).name:
                return _ome_level(parent, image, level)
        if _dimension_names(node):
            from fieldwalk.io.formats import labelled

            return labelled.read(folder, Path(member).name, engine="zarr", consolidated=False)
    return _lone_array(node)


def _named(array: Any, names: Any) -> Raster:
    """No data and the scale are as CF has them."""
    axes = axis_letters(names or [""] * array.ndim, UNNAMED)
    return Raster(
        OnDemand(array.shape, array.dtype, array.__getitem__),
        axes,
        names=dict(zip(axes, names or ())),
        no_data=array.attrs.get("missing_value", array.attrs.get("nodata")),
        scale=array.attrs.get("scale_factor", 1.0),
        offset=array.attrs.get("add_offset", 0.0),
    )


def _lone_array(array: Any) -> Raster:
    """Its place is as GeoZarr's conventions have it."""
    attrs = array.attrs
    raster = replace(_named(array, _dimension_names(array)), spacing=attrs.get("spacing", {}))
    if "spatial:transform" not in attrs:
        return raster
    from fieldwalk.io.formats.gdal import map_place

    return replace(raster, place=map_place(attrs["spatial:transform"], attrs.get("proj:wkt2", attrs.get("proj:code"))))


def _ome_level(group: Any, image: dict[str, Any], level: dict[str, Any]) -> Raster:
    array = group[level["path"]]
    # Before version 0.4 an axis was only a name, and before 0.3 there were always these five.
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")]
    raster = _named(array, [axis["name"] for axis in axes])
    scale = np.ones(array.ndim)
    shift = np.zeros(array.ndim)
    for step in (*level.get("coordinateTransformations", ()), *image.get("coordinateTransformations", ())):
        scale = scale * step.get("scale", 1)
        shift = shift * step.get("scale", 1) + step.get("translation", 0)
    spatial = {axis: raster.axes.index(axis) for axis in SPATIAL if axis in raster.axes}
    unit = _OME_UNITS.get(axes[-1].get("unit", ""))
    micrometres = MICROMETRES.get(unit or "", 1)
    steps = {axis: micrometres * scale[number] * np.eye(3)["XYZ".index(axis)] for axis, number in spatial.items()}
    origin = sum(steps[axis] * (shift[number] / scale[number] - 0.5) for axis, number in spatial.items())
    return replace(
        raster,
        family="ome-zarr",
        spacing={axis: float(length) for axis, length in zip(raster.axes, scale)},
        unit=unit,
        header={axis["name"].lower(): axis["unit"] for axis in axes if "unit" in axis},
        place=Place("stage", np.asarray(origin), steps) if shift.any() else None,
    )


def write(path: Path, raster: Raster, variable: str, as_ome: bool) -> None:
    """An OME-Zarr image if that is asked for, an xarray group if the input was one, and otherwise a lone array."""
    from fieldwalk.io.formats import labelled

    layout = raster.layout
    if as_ome:
        layout = "".join(sorted(raster.layout, key=lambda axis: "TCZYX".index(axis.upper())))
        names: Any = list(layout.lower())
        attrs = labelled.cf_attributes(raster)
        name = "0"
        zarr.open_group(path).attrs.update({"ome": _ome_description(raster, layout), MEMBERS: [name]})
    elif raster.family == "cf":
        dataset, names, attrs = labelled.described(raster)
        name = variable
        dataset.assign_attrs({MEMBERS: [name, *dataset.coords]}).drop_encoding().to_zarr(
            path, mode="w", consolidated=False
        )
    else:
        names = None if raster.axes_guessed else list(layout.lower())
        attrs = labelled.cf_attributes(raster) | ({"spacing": raster.spacing} if raster.spacing else {})
        name = ""
        if raster.place and raster.is_mapped:
            from fieldwalk.io.formats.gdal import transform_of

            attrs |= {"spatial:dimensions": ["y", "x"], "spatial:transform": list(transform_of(raster.place)[:6])}
            attrs |= {"proj:wkt2": raster.place.crs.to_wkt(version="WKT2_2019")} if raster.place.crs else {}
    values = rearranged(raster.values, raster.axes, layout)
    windows = blocks(values.shape)
    chunks = tuple(span.stop for span in windows[0])
    array = zarr.create_array(
        path / name, shape=values.shape, dtype=values.dtype, chunks=chunks, dimension_names=names, attributes=attrs
    )
    for window in windows:
        array[window] = values[window]


def _ome_description(raster: Raster, layout: str) -> dict[str, Any]:
    micrometres = MICROMETRES.get(raster.unit or "", 1)
    units = dict(raster.header) if raster.family == "ome-zarr" else {}
    for long, short in _OME_UNITS.items():
        if MICROMETRES[short] == MICROMETRES.get(raster.unit or ""):
            units |= dict.fromkeys("zyx", long)
    axes = []
    for name in layout.lower():
        axes.append({"name": name, "type": _OME_TYPES[name.upper()]} | ({"unit": units[name]} if name in units else {}))
    scale = [raster.spacing.get(axis, 1.0) for axis in layout]
    steps = [{"type": "scale", "scale": scale}]
    if raster.place and raster.place.world == "stage":
        centre = dict(zip("XYZ", (raster.place.origin + sum(raster.place.steps.values()) / 2) / micrometres))
        steps.append({"type": "translation", "translation": [centre.get(axis, 0.0) for axis in layout.upper()]})
    return {
        "version": "0.5",
        "multiscales": [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}],
    }
