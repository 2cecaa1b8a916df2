"""Geographic rasters, by rasterio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window, tiles
from fieldwalk.io.raster import BANDS, Place, Raster
from fieldwalk.io.windows import OnDemand, rearranged

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_WRITTEN_SIDE = 1024  # Whole tiles of the file, so that none is compressed twice
_CACHE_BYTES = 2**26  # GDAL's own default is a twentieth of the machine's memory.
_ROUNDED_NO_DATA = 1e30  # Files give a float's limit to only a few digits, and GDAL knows which values are meant.


@contextmanager
def _opened(path: Path, *mode: str, **options: Any) -> Iterator[Any]:
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_CACHEMAX=_CACHE_BYTES):
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            file = rasterio.open(path, *mode, **options)
        with file:
            yield file


def map_place(transform: Any, crs: Any) -> Place:
    a, b, c, d, e, f = transform[:6]
    steps = {"X": np.array([a, d, 0]), "Y": np.array([b, e, 0])}
    return Place("map", np.array([c, f, 0]), steps, rasterio.CRS.from_user_input(crs) if crs else None)


def transform_of(place: Place) -> Any:
    if not place.is_even:
        raise ValueError("the input's coordinates are unevenly spaced, which only .nc and .zarr can say")
    return rasterio.Affine(*np.column_stack([place.steps["X"], place.steps["Y"], place.origin])[:2].ravel())


def files(path: Path) -> list[Path]:
    with _opened(path) as file:
        return [Path(name) for name in file.files]


def read(path: Path) -> Raster:
    def read_values(window: Window) -> Array:
        with _opened(path) as file:
            is_rounded = file.nodata is not None and abs(file.nodata) > _ROUNDED_NO_DATA
            bands = file.read(file.indexes[window[2]], window=window[:2], masked=is_rounded)
            return np.moveaxis(np.ma.filled(bands, file.nodata), 0, -1)

    def read_mask(window: Window) -> Array:
        with _opened(path) as file:
            return file.read_masks(1, window=window[:2])[..., None] > 0

    with _opened(path) as file:
        control_points, control_crs = file.gcps
        place = None
        if control_points and file.transform.is_identity:
            place = map_place(rasterio.transform.from_gcps(control_points), control_crs)
        elif file.crs or not file.transform.is_identity:
            place = map_place(file.transform, file.crs)
        # GDAL makes up a palette for bilevel and inverted files.
        is_grey = "MINISWHITE" in file.tags(ns="IMAGE_STRUCTURE") or file.tags(1, "IMAGE_STRUCTURE").get("NBITS") == "1"
        has_palette = file.colorinterp[0] == ColorInterp.palette and not is_grey
        has_mask = file.mask_flag_enums[0] in ([MaskFlags.per_dataset], [MaskFlags.per_dataset, MaskFlags.nodata])
        raster = Raster(
            OnDemand((*file.shape, file.count), np.dtype(file.dtypes[0]), read_values),
            axes="YXC",
            family="gdal",
            mask=OnDemand((*file.shape, 1), np.dtype(bool), read_mask) if has_mask else None,
            no_data=file.nodata,
            has_alpha=file.count > 1 and file.colorinterp[-1] == ColorInterp.alpha,
            scale=np.array(file.scales),
            offset=np.array(file.offsets),
            palette=np.array(list(file.colormap(1).values()), np.uint8)[:, :3] if has_palette else None,
            spacing={axis: float(np.linalg.norm(step)) for axis, step in place.steps.items()} if place else {},
            place=place,
            meaning={"colorinterp": file.colorinterp, "descriptions": file.descriptions, "units": file.units},
            header={"gcps": control_points, "rpcs": file.rpcs},
        )
    return raster


def write(path: Path, raster: Raster) -> None:
    """A tiled GeoTIFF. Its bands are the raster's, or else its slices or pictures."""
    sizes = dict(zip(raster.axes, raster.values.shape))
    stacked = [axis for axis, size in sizes.items() if axis not in "YX" and size > 1] or [BANDS]
    if len(stacked) > 1:
        raise ValueError("a GeoTIFF has only one axis besides rows and columns; use .nc or .zarr")
    values = rearranged(raster.values, raster.axes, stacked[0] + "YX")
    mask = None if raster.mask is None else rearranged(raster.mask, raster.axes, stacked[0] + "YX")
    count, height, width = values.shape
    options = dict(raster.header) if raster.family == "gdal" and raster.header else {}
    if raster.place and raster.is_mapped:
        options |= {"crs": raster.place.crs} | (
            {} if options.get("gcps") else {"transform": transform_of(raster.place)}
        )
    meaning = raster.meaning if raster.family == "gdal" and len(raster.meaning.get("units", ())) == count else {}
    is_rgb = meaning["colorinterp"][:3] == _RGB if meaning else raster.is_rgb
    options |= {
        "dtype": {"?": "uint8", "e": "float32"}.get(values.dtype.char, values.dtype.name),
        "nodata": raster.no_data,
        "photometric": "rgb" if is_rgb else "minisblack",
        "interleave": "pixel" if raster.layout[-1] == stacked[0] else "band",
    }
    storage = {"tiled": True, "compress": "deflate", "bigtiff": "if_safer"}
    with _opened(path, "w", driver="GTiff", count=count, height=height, width=width, **options, **storage) as file:
        if meaning:
            file.descriptions = [text or "" for text in meaning["descriptions"]]
            file.units = [text or "" for text in meaning["units"]]
            if count > 1:
                file.colorinterp = meaning["colorinterp"]
        if raster.has_alpha:
            file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
        if raster.is_scaled:
            file.scales = np.broadcast_to(raster.scale, count).tolist()
            file.offsets = np.broadcast_to(raster.offset, count).tolist()
        if raster.palette is not None and values.dtype in (np.uint8, np.uint16) and count == 1:
            file.write_colormap(1, dict(enumerate(map(tuple, raster.palette.tolist()))))
        for window, bands, valid in _parts(values, mask, options["dtype"]):
            file.write(bands, window=window)
            if valid is not None:
                file.write_mask(valid, window=window)

    # rasterio does not report a failure to write as it closes a file, so only reading it back can show one.
    with suppress(RasterioError), _opened(path) as file:
        if all(_holds(file, *part) for part in _parts(values, mask, options["dtype"])):
            return
    raise OSError("GDAL could not write all of it; is the disk full?")


def _parts(values: Any, mask: Any, dtype: str) -> Iterator[tuple[Any, Array, Array | None]]:
    """Each window of a raster whose bands are first, with its values and its mask."""
    for core, _ in tiles(values.shape[1:], _WRITTEN_SIDE, 0):
        valid = None if mask is None else mask[:, *core].any(axis=0)
        yield rasterio.windows.Window.from_slices(*core), values[:, *core].astype(dtype), valid


def _holds(file: Any, window: Any, bands: Array, valid: Array | None) -> bool:
    has_values = np.array_equal(file.read(window=window), bands, equal_nan=True)
    return has_values and (valid is None or np.array_equal(file.read_masks(1, window=window) > 0, valid))


def world_file(place: Place) -> str:
    """The six lines that give the steps, and the centre of the first pixel."""
    centre = place.origin + (place.steps["X"] + place.steps["Y"]) / 2
    return "".join(
        f"{float(number)!r}\n" for point in (place.steps["X"], place.steps["Y"], centre) for number in point[:2]
    )


def write_sidecar(path: Path, place: Place) -> None:
    """The .aux.xml file from which GDAL reads the place of a picture that cannot hold one."""
    root = ElementTree.Element("PAMDataset")
    ElementTree.SubElement(root, "SRS").text = place.crs.to_wkt() if place.crs else ""
    ElementTree.SubElement(root, "GeoTransform").text = ", ".join(map(str, transform_of(place).to_gdal()))
    ElementTree.ElementTree(root).write(f"{path}.aux.xml", "utf-8")
