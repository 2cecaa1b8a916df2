"""The files of stereo: Middlebury's `calib.txt`, KITTI's disparity PNG, and point clouds."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import PathLike, replacing
from fieldwalk.io.suffixes import POINT_CLOUDS, check_format
from fieldwalk.models.checks import real_array
from fieldwalk.tasks.stereo.camera import StereoCamera

_MAX_CALIBRATION_BYTES = 2**16
_MAX_PIXEL_ASPECT_ERROR = 0.005  # The focal lengths along x and y may differ by this share.
_KITTI_LEVELS_PER_PIXEL = 256
_KITTI_MAX_LEVEL = 2**16 - 1
_KITTI_MIN_DISPARITY = -1  # Down to this, a negative disparity is taken for the noise on a point at infinity.


def load_camera(path: PathLike) -> StereoCamera:
    """Read a `calib.txt` of the Middlebury or ETH3D stereo sets.

    Parameters
    ----------
    path : str or Path
        Lines of `name=value`. `cam0=[f 0 cx; 0 f cy; 0 0 1]` and `baseline` are needed. `doffs` or `cam1`, and `width`
        and `height`, are used if they are there.

    Returns
    -------
    StereoCamera
        Its depths are in the baseline's unit, which is millimetres in those sets.
    """
    with Path(path).open("rb") as file:
        text = file.read(_MAX_CALIBRATION_BYTES).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as that")
    lines = (line.partition("#")[0].partition("=") for line in text.splitlines())
    entries = [(name.strip().lower(), value.strip()) for name, _, value in lines]
    names = {name for name, _ in entries}

    def numbers(name: str, count: int = 1) -> list[float]:
        if name not in names:
            raise ValueError(f"it has no line that starts with {name}=")
        value, *others = {value for each, value in entries if each == name}
        if others:
            raise ValueError(f"it has more than one value of {name}")
        words = value.translate(str.maketrans("[];,", "    ")).split()
        try:
            if len(words) == count:
                return [float(word) for word in words]
        except ValueError:
            pass
        raise ValueError(f"{name} should have {count} number(s), not {value!r}")

    try:
        matrix = numbers("cam0", 9)
        focal_length, _, x, _, _, y, *_ = matrix
        pinhole = focal_length, 0, x, 0, focal_length, y, 0, 0, 1
        if not np.allclose(matrix, pinhole, rtol=_MAX_PIXEL_ASPECT_ERROR):
            raise ValueError("cam0 should be [f 0 cx; 0 f cy; 0 0 1], as it is once the pair is rectified")
        offset = numbers("cam1", 9)[2] - x if "cam1" in names else 0.0
        if "doffs" in names:
            offset = numbers("doffs")[0]
        has_shape = "height" in names or "width" in names
        shape = (int(numbers("height")[0]), int(numbers("width")[0])) if has_shape else None
        return StereoCamera(focal_length, numbers("baseline")[0], (x, y), offset, shape)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} is not a Middlebury calibration: {error}") from None


def write_kitti(path: PathLike, disparity: ArrayLike) -> None:
    """Write disparities as KITTI's 16-bit PNG, which holds 256 times each, and 0 for no data.

    Parameters
    ----------
    path : str or Path
        It must end in `.png`.
    disparity : array_like of shape (rows, columns)
        From 0 to 256, with NaN for no data. A disparity of 0 is written as 1/256.
    """
    from PIL import Image

    check_format(path, (".png",))
    values = real_array(disparity, "disparity").astype(np.float32)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"disparity must have rows and columns, not shape {values.shape}")
    known = ~np.isnan(values)
    low, high = values[known].min(initial=0), values[known].max(initial=0)
    if low < _KITTI_MIN_DISPARITY or high * _KITTI_LEVELS_PER_PIXEL > _KITTI_MAX_LEVEL + 1:
        worst = low if low < _KITTI_MIN_DISPARITY else high
        raise ValueError(
            f"cannot write {path}: KITTI's format holds disparities from 0 to 256, not {worst:g}; use .pfm"
        )
    levels = np.where(known, np.rint(values * _KITTI_LEVELS_PER_PIXEL).clip(1, _KITTI_MAX_LEVEL), 0)
    with replacing(path) as partial:
        Image.fromarray(levels.astype(np.uint16)).save(partial, "PNG")


def write_points(path: PathLike, points: ArrayLike, picture: ArrayLike | None = None) -> None:
    """Write a point cloud as binary PLY.

    Parameters
    ----------
    path : str or Path
        It must end in `.ply`.
    points : array_like of shape (..., 3)
        Such as `Stereo.points(camera)`. Those that are not finite are left out.
    picture : array_like of shape (...) or (..., channels), optional
        The points' colours, such as `Stereo.picture`: bytes, or floats from 0 to 1. Any other range is stretched.
    """
    import trimesh

    check_format(path, POINT_CLOUDS)
    places = real_array(points, "points")
    if places.shape[-1:] != (3,):
        raise ValueError(f"points must have x, y and z along their last axis, not shape {places.shape}")
    kept = np.asarray(np.isfinite(places).all(axis=-1))
    if not kept.any():
        raise ValueError(f"cannot write {path}: no point has a finite depth")
    colours = None if picture is None else _point_colours(real_array(picture, "picture"), kept)
    with replacing(path) as partial:
        trimesh.PointCloud(places[kept], colours).export(partial, "ply")


def _point_colours(picture: Array, kept: Array) -> Array:
    """Three bytes for each point that is `kept`."""
    if picture.shape[: kept.ndim] != kept.shape or picture.ndim > kept.ndim + 1:
        raise ValueError(f"picture must have a colour for each of the {kept.shape} points, not shape {picture.shape}")
    colours = np.nan_to_num(picture[kept]).reshape(np.count_nonzero(kept), -1)
    colours = colours[:, :3] if colours.shape[1] >= 3 else colours[:, :1].repeat(3, axis=1)
    if colours.dtype == np.uint8:
        return colours
    low, high = min(float(colours.min()), 0), max(float(colours.max()), 1)
    return np.rint((colours.astype(np.float32) - low) * (255 / (high - low))).astype(np.uint8)
