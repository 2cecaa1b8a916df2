"""Microscopy and plain TIFF files, by tifffile."""

import logging
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window, shape_of, tiles
from fieldwalk.io.raster import BANDS, MICROMETRES, SPATIAL, UNNAMED, Raster
from fieldwalk.io.windows import OnDemand, rearranged

_GDAL_METADATA = 42112
_GDAL_NO_DATA = 42113
_GEOGRAPHIC_TAGS = ("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "RPCCoefficientTag")
_TIME_KEYS = ("finterval", "tunit", "fps", "TimeIncrement", "TimeIncrementUnit")
_WRITTEN_SIDE = 512
_MAX_CLASSIC_BYTES = 2**31  # Half of what 32-bit offsets reach, which leaves room for data that do not compress

# tifffile complains of spellings of no data that GDAL, which reads those files, understands.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def _images(file: tifffile.TiffFile) -> list[Any]:
    """The first series, with any that were appended as further pages of it. Masks and previews are not among them."""
    first = file.series[0]
    alike = [each for each in file.series if each.shape == first.shape and not each.keyframe.is_mask]
    if len(alike) > 1 and (file.is_ome or len(first.pages) > 1):
        raise ValueError(f"it holds {len(alike)} images of shape {first.shape}; save the one that you mean on its own")
    return alike


def owner(path: Path) -> str:
    """The library whose conventions a TIFF follows: "gdal", "pillow" or "tifffile". A stack with a place is "both"."""
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        is_placed = page.is_geotiff or any(tag in page.tags for tag in _GEOGRAPHIC_TAGS)
        if len(_images(file)) > 1 or len(file.series[0].pages) > 1 or file.is_imagej or file.is_ome:
            return "both" if is_placed else "tifffile"
        has_mask = any(each.keyframe.is_mask for each in file.series)
        if is_placed or has_mask or _GDAL_NO_DATA in page.tags or _GDAL_METADATA in page.tags:
            return "gdal"
        # A scanner's inverted page means what it shows. An array means its numbers, and tifffile stores booleans so.
        is_scan = page.photometric == PHOTOMETRIC.MINISWHITE and not page.software.startswith("tifffile")
        return "pillow" if is_scan or page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB) else "tifffile"


def _ome_pixels(file: tifffile.TiffFile) -> dict[str, str]:
    element = ElementTree.fromstring(file.ome_metadata or "").find(".//{*}Pixels")
    return {} if element is None else element.attrib


def _timing(file: tifffile.TiffFile) -> dict[str, Any]:
    """What ImageJ or OME says of the time between frames."""
    metadata = _ome_pixels(file) if file.is_ome else file.imagej_metadata or {}
    return {key: metadata[key] for key in _TIME_KEYS if key in metadata}


def _spacing(file: tifffile.TiffFile) -> tuple[dict[str, float], str | None]:
    if file.is_ome:
        pixels = _ome_pixels(file)
        sizes = {axis: float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in SPATIAL}
        units: dict[str, Any] = {axis: pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in SPATIAL}
    else:
        page = file.pages.first
        imagej = file.imagej_metadata or {}
        sizes = {axis: 1 / density for axis, density in zip("XY", page.resolution) if density > 0}
        sizes |= {"Z": abs(float(imagej.get("spacing", 1)))} if file.is_imagej else {}
        unit = imagej.get("unit") or {2: "inch", 3: "cm"}.get(page.resolutionunit if "XResolution" in page.tags else 1)
        units = {"X": unit, "Y": imagej.get("yunit", unit), "Z": imagej.get("zunit", unit)}
        if set(sizes.values()) == {1} and not imagej.get("unit"):
            return {}, None
    micrometres = {axis: MICROMETRES.get(unit or "", 1) for axis, unit in units.items()}
    return {axis: size * (micrometres[axis] / micrometres["X"]) for axis, size in sizes.items() if size}, units["X"]


def _letters(axes: str) -> str:
    """tifffile's axes as ours. Q is an array's axis, and then its Y and X are only the last two."""
    if "Q" in axes:
        return UNNAMED[: len(axes) - axes.endswith("S")] + BANDS * axes.endswith("S")
    known = {"S": BANDS, "I": "Z"} | {axis: axis for axis in "TZCYX"}
    letters = [known.get(axis, UNNAMED[number]) for number, axis in enumerate(axes)]
    return "".join(UNNAMED[i] if letter in letters[i + 1 :] else letter for i, letter in enumerate(letters))


def read(path: Path) -> Raster:
    def read_values(window: Window) -> Array:
        if shape_of(window) == shape:
            with tifffile.TiffFile(path) as file:
                parts = [image.asarray() for image in _images(file)]
            return np.stack(parts) if is_appended else parts[0]
        if is_appended:
            return np.stack([tifffile.imread(path, series=page, selection=window[1:]) for page in pages[window[0]]])
        return tifffile.imread(path, selection=window)

    with tifffile.TiffFile(path) as file:
        pages = [file.series.index(image) for image in _images(file)]
        is_appended = len(pages) > 1
        series = file.series[0]
        page = series.keyframe
        shape = (len(pages),) * is_appended + series.shape
        axes = "I" * is_appended + series.axes
        spacing, unit = _spacing(file)
        colours = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None
        raster = Raster(
            OnDemand(shape, series.dtype, read_values),
            axes=_letters(axes),
            family="imagej" if file.is_imagej else "ome" if file.is_ome else "tiff",
            no_data=float(page.tags[_GDAL_NO_DATA].value) if _GDAL_NO_DATA in page.tags else None,
            has_alpha=page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)),
            palette=None if colours is None else (colours.T >> 8).astype(np.uint8),
            spacing=spacing,
            unit=unit,
            header=_timing(file),
            meaning={"photometric": "miniswhite"} if page.photometric == PHOTOMETRIC.MINISWHITE else {},
            names={letter: axis for letter, axis in zip(_letters(axes), axes) if axis != "Q"},
        )
        orientation = page.tags.valueof("Orientation", 1)
    return raster.upright(orientation) if {"X", "Y"} <= set(raster.axes) else raster


def _flavour(raster: Raster, as_ome: bool) -> str:
    """ImageJ's or OME's metadata, if the input had it or only they can give a volume's spacing, and it fits."""
    as_ome |= raster.family in ("ome", "ome-zarr")
    if not (as_ome or raster.family == "imagej" or ("Z" in raster.axes and raster.lengths)):
        return "tiff"
    dtype = raster.values.dtype.char
    is_tiled = not isinstance(raster.values, np.ndarray)
    if dtype in "BHhf" and not (as_ome or is_tiled or raster.has_alpha):
        return "imagej"
    return "ome" if dtype in "?bBhHiIfd" else "tiff"


def _appearance(raster: Raster, axes: str, flavour: str) -> dict[str, Any]:
    """tifffile's options for the bands, the opacity, the palette and no data."""
    options: dict[str, Any] = {"photometric": "rgb" if raster.is_rgb else "minisblack"}
    options |= raster.meaning if raster.family == flavour == "tiff" else {}
    if axes.endswith(BANDS) or (axes.endswith("CYX") and flavour == "tiff"):
        options["planarconfig"] = "contig" if axes.endswith(BANDS) else "separate"
        if raster.has_alpha:
            other_extras = raster.bands - (3 if raster.is_rgb else 1)
            options["extrasamples"] = [EXTRASAMPLE.UNSPECIFIED] * other_extras + [EXTRASAMPLE.UNASSALPHA]
    elif raster.palette is not None and raster.values.dtype == np.uint8 and BANDS not in axes:
        options |= {"photometric": "palette", "colormap": np.resize(raster.palette, (256, 3)).T * np.uint16(257)}
    if raster.no_data is not None:
        options["extratags"] = [(_GDAL_NO_DATA, "s", 0, f"{raster.no_data:.17g}", True)]
    return options


def _calibration(raster: Raster, flavour: str) -> dict[str, Any]:
    """tifffile's options for the pixel size."""
    metadata: dict[str, Any] = dict(raster.header or {}) if flavour == raster.family else {}
    options: dict[str, Any] = {"metadata": metadata, "imagej": flavour == "imagej", "ome": flavour == "ome"}
    if flavour == "ome":
        unit = "µm" if MICROMETRES.get(raster.unit or "", 1) == 1 else raster.unit
        for axis in raster.spacing.keys() & set(SPATIAL):
            metadata |= {f"PhysicalSize{axis}": raster.spacing[axis], f"PhysicalSize{axis}Unit": unit}
    elif raster.spacing.keys() >= {"X", "Y"}:
        options["resolution"] = (1 / raster.spacing["X"], 1 / raster.spacing["Y"])
        if flavour == "imagej":
            metadata |= {"spacing": raster.spacing.get("Z", 1), "unit": (raster.unit or "pixel").replace("µ", "u")}
        else:
            options["resolutionunit"] = {"inch": "inch", "cm": "centimeter"}.get(raster.unit or "", "none")
    return options


def write(path: Path, raster: Raster, as_ome: bool) -> None:
    flavour = _flavour(raster, as_ome)
    in_files_order = "".join(axis for axis in raster.layout if axis in SPATIAL)
    raster = raster.with_rows_first()
    usual = SPATIAL[-len(raster.spatial_axes) :]
    order = raster.layout.translate(str.maketrans(in_files_order, usual))
    raster = raster.relettered(raster.spatial_axes, usual)
    if flavour != "tiff":
        order = "TZYXC" if raster.is_rgb or raster.has_alpha else "TZCYX"
    present = raster.axes if raster.values.shape[-1] > 1 else raster.axes.removesuffix(BANDS)
    axes = "".join(axis for axis in order if axis in present)
    values = rearranged(raster.values, raster.axes, axes)

    options = _appearance(raster, axes, flavour) | _calibration(raster, flavour)
    options["metadata"]["axes"] = axes.replace(BANDS, "S") if "planarconfig" in options else axes
    options["bigtiff"] = flavour != "imagej" and prod(values.shape) * values.dtype.itemsize > _MAX_CLASSIC_BYTES
    rows = axes.find("YX")
    if isinstance(values, np.ndarray) or axes[rows:] not in ("YX", "YXC"):
        data = values[()]
    else:
        windows = tiles(values.shape[rows : rows + 2], _WRITTEN_SIDE, 0)
        data = (values[*page, *tile.core] for page in np.ndindex(values.shape[:rows]) for tile in windows)
        options |= {"tile": (_WRITTEN_SIDE, _WRITTEN_SIDE), "buffersize": 1}
    tifffile.imwrite(path, data, shape=values.shape, dtype=values.dtype, compression="zlib", **options)
