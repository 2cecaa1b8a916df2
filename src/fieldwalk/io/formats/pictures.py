"""PNG, JPEG and the other picture formats, by Pillow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import suffix_of
from fieldwalk.io.raster import Raster
from fieldwalk.io.suffixes import TIFF

_KEPT_MODES = ("P", "L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")


def _is_deep_colour(image: Any) -> bool:
    """Whether Pillow would keep only 8 of a picture's 16 bits."""
    if image.mode not in ("LA", "RGB", "RGBA") or not image.tile:
        return False
    decoding = image.tile[0].args
    return (
        ";16B" in str(decoding)
        if image.format == "PNG"
        else image.format == "PPM" and decoding[-1] in range(256, 2**16)
    )


def read(path: Path) -> Raster:
    # Given a name, Pillow maps an uncompressed TIFF into memory, and then scrambles one that is turned.
    with path.open("rb") as file, Image.open(file if suffix_of(path) in TIFF else path) as opened:
        image: Image.Image = opened
        if opened.format in ("GIF", "PNG", "WEBP") and getattr(opened, "is_animated", False):
            raise ValueError("it has several frames; save one on its own, or all as a TIFF")
        if _is_deep_colour(opened):
            from fieldwalk.io.formats import gdal

            return replace(gdal.read(path).read(), family="picture").upright(_orientation(opened))
        if image.mode not in _KEPT_MODES:
            image = image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB")
        values = np.atleast_3d(np.asarray(image))
        orientation = _orientation(opened)  # After decoding, since Pillow turns some formats itself
    raster = Raster(values, "YXC", "picture", has_alpha=image.mode.endswith("A"))
    if image.mode == "P":
        raster = replace(raster, palette=np.resize(np.array(image.getpalette(), np.uint8), (256, 3)))
    if isinstance(clear := image.info.get("transparency"), int):
        raster = replace(raster, no_data=clear)
    elif image.has_transparency_data and not raster.has_alpha:
        raster = replace(raster, mask=np.asarray(image.convert("RGBA"))[..., 3:] > 0)
    return raster.upright(orientation)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def write(path: Path, raster: Raster) -> None:
    """No data is transparent."""
    raster = raster.read().with_rows_first()
    raster = raster.turned("".join(axis for axis in raster.axes[:-1] if axis in raster.spatial_axes[-2:]) + "C")
    if raster.values.shape[-1] == 1:
        _write_one_band(path, raster)
        return
    values = raster.values
    if not raster.has_alpha and not (valid := raster.valid).all():
        values = np.dstack([values, valid * values.dtype.type(np.iinfo(values.dtype).max)])
    if values.dtype == np.uint16:
        import imagecodecs

        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    else:
        Image.fromarray(values).save(path, quality=95)


def _free_number(used: Array, wanted: float | None) -> int:
    """One to stand for transparency: the input's own, or else the highest that is free in as few bits as possible."""
    free = np.setdiff1d(np.arange(2**16), used)
    if wanted is not None and wanted in free:
        return int(wanted)
    in_8_bits = free[free < 2**8] if used.max(initial=0) < 2**8 else free[:0]
    return int(in_8_bits[-1] if len(in_8_bits) else free[-1])


def _write_one_band(path: Path, raster: Raster) -> None:
    valid = raster.valid
    numbers = raster.values[..., 0]
    used = numbers[valid]
    if (used % 1).any() or used.min(initial=0) < 0 or used.max(initial=0) >= 2**16:
        raise ValueError("a PNG holds whole numbers from 0 to 65535; use .tif")
    options: dict[str, Any] = {"quality": 95}
    if not valid.all():
        clear = _free_number(used, raster.no_data)
        numbers = np.where(valid, numbers, np.int32(clear))
        options["transparency"] = clear
    is_deep = numbers.max() >= 2**8 or (raster.values.dtype == np.uint16 and raster.palette is None)
    image = Image.fromarray(numbers.astype(np.uint16 if is_deep else np.uint8))
    if raster.palette is not None and not is_deep:
        image.putpalette(np.resize(raster.palette, (256, 3)).tobytes())
    image.save(path, **options)
