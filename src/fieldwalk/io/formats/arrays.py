"""Bare arrays: NumPy's files, and portable float maps."""

import re
import zipfile
from pathlib import Path

import numpy as np

from fieldwalk.io.raster import BANDS, UNNAMED, Raster
from fieldwalk.io.windows import OnDemand, rearranged
from fieldwalk.models.checks import check_memory

_NNUNET_NAMES = {"probabilities", "softmax"}  # In versions 2 and 1
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(\S+?)(?:\r\n|\s)")


def read_npy(path: Path) -> Raster:
    def stored() -> np.ndarray:
        return np.load(path, mmap_mode="r")

    values = OnDemand(stored().shape, stored().dtype, lambda window: np.array(stored()[window]))
    return Raster(values, UNNAMED[: values.ndim])


def read_npz(path: Path, member: str) -> Raster:
    """The only array, the one called `member`, or nnU-Net's."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        names = [member] if member else list(entries.keys() & _NNUNET_NAMES or entries)
        if len(names) != 1 or names[0] not in entries:
            raise ValueError(f"it holds the arrays {', '.join(entries)}; name one, as in {path.name}/NAME")
        check_memory(3 * entries[names[0]].file_size, str(path))
        values = np.lib.format.read_array(archive.open(entries[names[0]]))
    is_nnunet = names[0] in _NNUNET_NAMES and values.ndim == 4 and values.shape[0] < values.shape[-1]
    return Raster(values, "CZYX" if is_nnunet else UNNAMED[: values.ndim])


def read_pfm(path: Path) -> Raster:
    """Rows run upwards, and the sign of the scale gives the byte order. Middlebury marks the unknown with infinity."""
    check_memory(3 * path.stat().st_size, str(path))
    data = path.read_bytes()
    if not (header := _PFM_HEADER.match(data)):
        raise ValueError("it does not start as a PFM file does")
    kind, width, height, scale = header.groups()
    shape = (int(height), int(width), 3)[: 3 if kind == b"F" else 2]
    values = np.frombuffer(data, "<f4" if float(scale) < 0 else ">f4", offset=header.end()).reshape(shape)
    return Raster(values[::-1], "YXC"[: values.ndim], no_data=np.inf if np.isposinf(values).any() else None)


def write_npy(path: Path, raster: Raster) -> None:
    np.save(path, rearranged(raster.values, raster.axes, raster.layout)[()])


def write_pfm(path: Path, raster: Raster) -> None:
    raster = raster.with_rows_first()
    values = rearranged(raster.values, raster.axes, raster.spatial_axes[-2:] + BANDS)[()]
    height, width, bands = values.shape
    header = f"P{'F' if bands == 3 else 'f'}\n{width} {height}\n-1.0\n"
    path.write_bytes(header.encode() + np.where(np.isnan(values), np.inf, values)[::-1].astype("<f4").tobytes())
