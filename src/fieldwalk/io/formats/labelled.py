"""NetCDF files and Zarr groups that follow the CF conventions, by xarray."""

import sys
from contextlib import nullcontext
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import xarray

from fieldwalk.io.raster import BANDS, SPATIAL, UNNAMED, Place, Raster
from fieldwalk.io.windows import OnDemand, rearranged
from fieldwalk.tasks.smooth.named import axis_letters

_EVEN_TOLERANCE = 0.1  # Of a pixel
_GRID_MAPPING = "spatial_ref"
_MEANING = ("units", "long_name", "standard_name", "flag_values", "flag_meanings")
_NETCDF_FILL = 9.969209968386869e36  # What the library stores in a float that was never written


def read(path: Path, member: str, **options: Any) -> Raster:
    """The variable at `member`, or the only one that has two or more axes."""
    group, _, name = member.rpartition("/")
    decoding: dict[str, Any] = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
    with xarray.open_dataset(
        path, group=group or None, decode_coords="all", cache=False, **decoding, **options
    ) as file:
        grids = [str(key) for key, variable in file.data_vars.items() if variable.ndim >= 2]
        if name not in grids and (name or len(grids) != 1):
            raise ValueError(f"it holds the variables {', '.join(grids) or '(none)'}; name one, as in {path.name}/NAME")
        array = file[name or grids[0]]
        coords = {key: coord.variable.load() for key, coord in array.coords.items()}
    attrs = array.attrs
    dtype = np.dtype(f"u{array.dtype.itemsize}") if attrs.get("_Unsigned") == "true" else array.dtype
    no_data = attrs.get("_FillValue", attrs.get("missing_value", attrs.get("nodata")))
    if no_data is None and dtype.kind == "f" and path.is_file():
        no_data = _NETCDF_FILL
    axes = axis_letters([_usual_name(dim, coords.get(dim)) for dim in array.dims], UNNAMED)
    names = dict(zip(axes, map(str, array.dims)))
    place = _place(names, coords, attrs)
    units = {str(coords[names[axis]].attrs.get("units")).partition("_")[0] for axis in place.steps} if place else set()
    variable = array.variable
    return Raster(
        OnDemand(array.shape, dtype, lambda window: variable[window].to_numpy().view(dtype)),
        axes=axes,
        family="cf",
        no_data=None if no_data is None else np.ravel(no_data).astype(array.dtype).view(dtype)[0].item(),
        scale=float(attrs.get("scale_factor", 1)),
        offset=float(attrs.get("add_offset", 0)),
        # Steps in different units, such as degrees and hectopascals, cannot be compared.
        spacing={axis: float(abs(step).max()) for axis, step in place.steps.items()}
        if place and len(units) == 1
        else {},
        place=place,
        names=names,
        header=coords,
        meaning={key: np.asarray(attrs[key]).tolist() for key in _MEANING if key in attrs},
    )


def _usual_name(dim: Any, coord: Any) -> Any:
    """A dimension's name, unless its coordinate says that it is x, y or time."""
    attrs = {} if coord is None else coord.attrs
    if " since " in str(attrs.get("units")):
        return "time"
    return attrs["axis"] if attrs.get("axis") in ("X", "Y", "T") else dim


def _place(names: dict[str, str], coords: dict[Any, Any], attrs: dict[Any, Any]) -> Place | None:
    """From the coordinates of the pixels' centres."""
    origin = np.zeros(3)
    steps = {}
    is_even = True
    for number, axis in enumerate("XYZ"):
        centres = np.asarray(coords.get(names.get(axis), []))
        if centres.dtype.kind in "iuf" and len(centres) > 1 and centres[0] != centres[-1]:
            even, step = np.linspace(float(centres[0]), float(centres[-1]), len(centres), retstep=True)
            is_even &= bool(abs(centres - even).max() <= _EVEN_TOLERANCE * abs(step))
            origin[number] = even[0] - step / 2
            steps[axis] = step * np.eye(3)[number]
    if not steps.keys() >= {"X", "Y"}:
        return None
    crs = next((coord.attrs["crs_wkt"] for coord in coords.values() if "crs_wkt" in coord.attrs), None)
    if crs := crs or attrs.get("_CRS", {}).get("wkt"):  # The second is where GDAL puts it in a Zarr.
        import rasterio

        crs = rasterio.CRS.from_wkt(crs)
    return Place("map", origin, steps, crs, is_even)


def described(raster: Raster) -> tuple[xarray.Dataset, list[str], dict[str, Any]]:
    """An output's coordinates, its dimensions and its attributes."""
    names = {axis: "band" if axis.upper() == BANDS else axis.lower() for axis in raster.layout}
    names |= raster.names if raster.family == "cf" else {}
    sizes = {names[axis]: dict(zip(raster.axes, raster.values.shape)).get(axis, 1) for axis in raster.layout}
    given = raster.header if raster.family == "cf" else {}
    coords = {key: coord for key, coord in given.items() if coord.sizes.items() <= sizes.items()}
    for coord in coords.values():
        coord.encoding.pop("bounds", None)  # The cells' bounds are not carried over.
    place = raster.place
    if place and raster.is_mapped:
        for axis in set(raster.layout) & set(SPATIAL) & place.steps.keys():
            number = "XYZ".index(axis)
            if np.count_nonzero(place.steps[axis]) > 1 or not place.steps[axis][number]:
                raise ValueError("coordinates along each axis cannot describe a rotated grid; use .tif")
            centres = place.origin[number] + place.steps[axis][number] * (np.arange(sizes[names[axis]]) + 0.5)
            coords.setdefault(names[axis], xarray.Variable(names[axis], centres, {"axis": axis}))
        if place.crs and not any("crs_wkt" in coord.attrs for coord in coords.values()):
            coords[_GRID_MAPPING] = xarray.Variable((), 0, {"crs_wkt": place.crs.to_wkt()})
    attrs = cf_attributes(raster) | (raster.meaning if raster.family == "cf" else {})
    mappings = [key for key, coord in coords.items() if coord.attrs.keys() & {"crs_wkt", "grid_mapping_name"}]
    if mappings:
        attrs["grid_mapping"] = mappings[0]
    return xarray.Dataset(coords=coords), list(sizes), attrs


def cf_attributes(raster: Raster) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    if raster.no_data is not None and not np.isnan(raster.no_data):
        attrs["missing_value"] = raster.values.dtype.type(raster.no_data).item()
    if raster.is_scaled:
        attrs |= {"scale_factor": float(np.max(raster.scale)), "add_offset": float(np.max(raster.offset))}
    return attrs


def write_netcdf(path: Path, raster: Raster, variable: str) -> None:
    dataset, dims, attrs = described(raster)
    dataset[variable] = (dims, rearranged(raster.values, raster.axes, raster.layout)[()], attrs)
    if "missing_value" in attrs:
        dataset[variable].attrs["_FillValue"] = dataset[variable].attrs.pop("missing_value")
    in_memory = BytesIO()  # HDF5 does not survive a full disk.
    dask = sys.modules.get("dask")  # Beside a cluster, xarray would ask it for a lock on a file that has no name.
    with dask.config.set(scheduler="synchronous") if dask else nullcontext():
        dataset.to_netcdf(in_memory, engine="h5netcdf", encoding={variable: {"zlib": True}})
    path.write_bytes(in_memory.getbuffer())
