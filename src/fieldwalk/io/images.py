"""Reading and writing a raster, in the format that its file's name gives."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import UnidentifiedImageError

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window, shape_of
from fieldwalk.io.atomic import PathLike, replacing, suffix_of
from fieldwalk.io.raster import BANDS, Raster
from fieldwalk.io.suffixes import GEOGRAPHIC, NIFTI, TIFF, sidecars, split_member, world_names
from fieldwalk.io.windows import OnDemand
from fieldwalk.models.checks import check_memory, real_array

_EXTRAS = {"nifti": "medical", "labelled": "xarray", "stores": "xarray"}
_COPIES = 3  # Of what is read: the decoder's, ours and one converted


def library(family: str) -> Any:
    """A module of `formats`. Each is imported on first use, since its library takes a while."""
    try:
        return import_module(f"fieldwalk.io.formats.{family}")
    except ImportError as error:
        if family not in _EXTRAS:
            raise
        raise ValueError(f"that needs {error.name}: install fieldwalk with its '{_EXTRAS[family]}' extra") from None


@contextmanager
def _reading(source: PathLike) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except UnidentifiedImageError:
        raise ValueError(f"cannot read {source}: it is damaged, or in a format that fieldwalk does not know") from None
    except Exception as error:  # Each decoder has errors of its own for a damaged file.
        raise ValueError(f"cannot read {source}: {error.__cause__ or error}") from None


def _open(path: Path, member: str) -> Raster:
    suffix = suffix_of(path)
    if suffix == ".zarr":
        return library("stores").read(path, member)
    if suffix == ".nc":
        return library("labelled").read(path, member)
    if suffix == ".npz":
        return library("arrays").read_npz(path, member)
    if suffix == ".npy":
        return library("arrays").read_npy(path)
    if suffix == ".pfm":
        return library("arrays").read_pfm(path)
    if suffix in NIFTI:
        return library("nifti").read(path)
    owner = library("tiff").owner(path) if suffix in TIFF else "gdal" if suffix in GEOGRAPHIC else "pillow"
    if owner == "gdal":
        return library("gdal").read(path)
    raster = library("pictures" if owner == "pillow" else "tiff").read(path)
    if owner != "both" and not sidecars(path):
        return raster
    placed = library("gdal").read(path)
    if raster.family == "tiff" and prod(raster.values.shape) == prod(placed.values.shape):
        return placed
    if raster.no_data is None and raster.mask is None and raster.values.shape == placed.values.shape:
        raster = replace(raster, no_data=placed.no_data, mask=placed.mask and placed.mask[()])
    return replace(raster, place=placed.place, spacing=raster.spacing | placed.spacing)


def files_behind(path: Path) -> list[Path]:
    """Every file on which an input's values depend: its sidecars, a mosaic's sources, or all of a Zarr store."""
    file = split_member(path)[0]
    if file.is_dir():
        return sorted(file.rglob("*"))
    if suffix_of(file) in GEOGRAPHIC:
        with suppress(OSError):  # Reading it will name the fault.
            return [each for each in library("gdal").files(file) if each.exists()]
    return [file, *sidecars(file)] if file.exists() else []


def open_raster(path: PathLike) -> Raster:
    """A file's raster, with its axes as its library gives them. Most formats' values are not read yet."""
    file, member = split_member(Path(path))
    file.stat() if suffix_of(file) == ".zarr" else file.open("rb").close()  # These errors need no rewording.
    with _reading(path):
        raster = _open(file.absolute(), member)
        stored = raster.values
        real_array(np.empty(0, stored.dtype), "it")
    dtype = stored.dtype.newbyteorder("=")

    def read(window: Window) -> Array:
        check_memory(_COPIES * prod(shape_of(window)) * dtype.itemsize, str(path))
        with _reading(path):
            return np.asarray(stored[window], dtype)

    values = np.asarray(stored, dtype) if isinstance(stored, np.ndarray) else OnDemand(stored.shape, dtype, read)
    no_data = raster.no_data
    if no_data is not None and dtype.kind == "f":
        with np.errstate(over="ignore"):
            no_data = float(dtype.type(no_data))
    return replace(raster, values=values, no_data=no_data, source=str(path))


def _marked(raster: Raster, band_by_band: bool) -> Array:
    """The values with `no_data` wherever there is none, and the next number wherever data would be taken for none."""
    values = raster.values
    no_data = values.dtype.type(raster.no_data)
    clashes = values == no_data
    if not band_by_band:
        clashes &= ~replace(raster, mask=None, has_alpha=False).valid[..., None]
    if clashes.any():
        towards = 1 if no_data <= 0 else -1
        nearest = np.nextafter(no_data, towards) if values.dtype.kind == "f" else int(no_data) + towards
        values = np.where(clashes, values.dtype.type(nearest), values)
    return np.where(raster.mask, values, no_data)


def _unscaled(raster: Raster) -> Array:
    return np.where(raster.valid[..., None], raster.quantity, np.float32(np.nan))


def _goes_to_gdal(raster: Raster) -> bool:
    """Whether a TIFF is GDAL's to write: it has a place on a map, or a mask, which only GDAL's conventions hold."""
    is_plain_picture = len(raster.shape) == 2 and raster.family not in ("imagej", "ome")
    return raster.is_mapped or raster.family == "gdal" or (is_plain_picture and raster.mask is not None)


def _is_ome(raster: Raster, name: str) -> bool:
    return ".ome." in name.lower() or raster.family == "ome-zarr"


def _holds_scale(raster: Raster, name: str) -> bool:
    suffix = suffix_of(name)
    if suffix in TIFF:
        return _goes_to_gdal(raster)
    if np.ptp(raster.scale) or np.ptp(raster.offset):
        return False  # Only GDAL has one for each band.
    if suffix in NIFTI:
        return raster.no_data is None  # It would be scaled like any other number.
    return suffix == ".nc" or (suffix == ".zarr" and not _is_ome(raster, name))


def _fitted(raster: Raster, name: str) -> Raster:
    """With whatever a format cannot hold folded into the values, or left out."""
    suffix = suffix_of(name)
    dtype = raster.values.dtype
    declares_value = suffix in (".nc", ".zarr") or (suffix in TIFF and not _goes_to_gdal(raster))
    if raster.mask is not None and raster.no_data is None and declares_value and dtype.kind != "b":
        unlikely = np.nan if dtype.kind == "f" else np.iinfo(dtype).min or np.iinfo(dtype).max
        raster = replace(raster, no_data=unlikely)
    if raster.no_data is not None and raster.mask is not None:
        raster = replace(
            raster, values=raster.converted(lambda part: _marked(part, band_by_band=declares_value)), mask=None
        )
    if raster.is_scaled and not _holds_scale(raster, name):
        values = raster.converted(_unscaled)
        raster = replace(raster, values=values, scale=1.0, offset=0.0, no_data=np.nan, mask=None, has_alpha=False)
    if raster.has_alpha and suffix in (".npy", ".pfm", *NIFTI):
        layout = raster.layout if raster.bands > 1 else raster.layout.replace(BANDS, "")
        raster = replace(raster, values=raster.converted(lambda part: part.stored), has_alpha=False, layout=layout)
    return raster


def _write(partial: Path, name: str, raster: Raster, variable: str) -> None:
    suffix = suffix_of(name)
    as_ome = _is_ome(raster, name)
    if suffix in TIFF and _goes_to_gdal(raster):
        library("gdal").write(partial, raster)
    elif suffix in TIFF:
        library("tiff").write(partial, raster, as_ome)
    elif suffix in NIFTI:
        library("nifti").write(partial, raster)
    elif suffix == ".zarr":
        library("stores").write(partial, raster, variable, as_ome)
    elif suffix == ".nc":
        library("labelled").write_netcdf(partial, raster, variable)
    elif suffix == ".npy":
        library("arrays").write_npy(partial, raster)
    elif suffix == ".pfm":
        library("arrays").write_pfm(partial, raster)
    else:
        library("pictures").write(partial, raster)
        if raster.place and raster.is_mapped and raster.place.is_even:
            library("gdal").write_sidecar(partial, raster.place)


def write_raster(path: PathLike, raster: Raster, variable: str = "values") -> None:
    """Write atomically, with as much of the raster as the format can hold. `variable` names it in a dataset."""
    with replacing(path) as partial:
        try:
            _write(partial, Path(path).name, _fitted(raster, Path(path).name), variable)
        except ValueError as error:
            raise ValueError(f"cannot write {path}: {error}") from None
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror or error.__cause__ or error}") from None
    if (
        raster.place
        and raster.is_mapped
        and suffix_of(path) not in TIFF
        and any(map(Path.exists, world_names(Path(path))))
    ):
        with replacing(world_names(Path(path))[0]) as partial:  # An old one would overrule the place.
            partial.write_text(library("gdal").world_file(raster.place))
