"""NIfTI, by nibabel."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import Window
from fieldwalk.io.raster import BANDS, BATCH, MICROMETRES, UNNAMED, Place, Raster
from fieldwalk.io.windows import OnDemand, rearranged

_UNITS = {1: "micron", 1e3: "mm", 1e6: "meter"}  # By their length in micrometres


def read(path: Path) -> Raster:
    """A fourth axis is bands, unless there is a fifth: then it is time, as the standard has it."""
    image: Any = nibabel.load(path, mmap=False)
    header = image.header
    proxy = image.dataobj
    unscaled = nibabel.arrayproxy.ArrayProxy(
        proxy.file_like, (proxy.shape, proxy.dtype, proxy.offset, 1, 0), mmap=False
    )

    def read_values(window: Window) -> Array:
        return unscaled[window]

    place = None
    if header["sform_code"] or header["qform_code"]:
        steps = image.affine[:3, :3]  # The affine gives a voxel's centre.
        place = Place("scanner", image.affine[:3, 3] - steps.sum(axis=1) / 2, dict(zip("XYZ", steps.T)))
    return Raster(
        OnDemand(image.shape, proxy.dtype, read_values),
        axes=("XYZC" if image.ndim <= 4 else "XYZTC" + UNNAMED)[: image.ndim],
        family="nifti",
        scale=float(proxy.slope),
        offset=float(proxy.inter),
        spacing=dict(zip("XYZ", map(float, header.get_zooms()))),
        unit=header.get_xyzt_units()[0].replace("unknown", "mm").replace("meter", "m"),
        place=place,
        header=header,
    )


def write(path: Path, raster: Raster) -> None:
    is_nifti = raster.family == "nifti"
    if raster.axes_guessed and not is_nifti:  # A bare array keeps its order.
        raster = raster.relettered(raster.spatial_axes, "XYZ"[: len(raster.spatial_axes)])
    raster = raster.relettered("xyz", "XYZ")  # A single slice still has its thickness and its direction.
    others = BATCH * (BATCH in raster.axes) + BANDS * (raster.values.shape[-1] > 1)
    spatial = "XYZ" if others or "Z" in raster.layout else "XY"
    values = rearranged(raster.values, raster.axes, spatial + others)[()]
    values = values.astype({"?": np.uint8, "e": np.float32}.get(values.dtype.char, values.dtype), copy=False)

    affine = np.diag([*(raster.spacing.get(axis) or 1.0 for axis in "XYZ"), 1])
    if raster.place:
        for number, axis in enumerate("XYZ"):
            affine[:3, number] = raster.place.steps.get(axis, (0, 0, 1))
        affine[:3, 3] = raster.place.origin + affine[:3, :3].sum(axis=1) / 2
    header = raster.header if is_nifti else None
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(values, None if is_nifti and not raster.place else affine, header, dtype=values.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0
    if not is_nifti:
        image.header.set_xyzt_units(_UNITS.get(MICROMETRES.get(raster.unit or "", 0), "unknown"))
    image.header.set_intent("none")
    image.header.set_slope_inter(np.max(raster.scale), np.max(raster.offset))
    nibabel.save(image, path)
