"""The geometry of a rectified pair of pinhole cameras, which turns disparity into depth and points."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import real_array

_MAX_ROUNDING = 1.0  # In pixels: how far a resized picture's height may be from its exact share


@dataclass(frozen=True)
class StereoCamera:
    """Two rectified cameras, side by side. Depth is focal_length · baseline / (disparity + offset).

    Parameters
    ----------
    focal_length : float
        In pixels.
    baseline : float
        The distance between the cameras. Depths and points are in its unit.
    centre : (float, float), optional
        The (x, y) of the left camera's principal point. By default, the middle of the picture.
    offset : float
        The x of the right camera's principal point, less that of the left one's. Middlebury calls it `doffs`.
    shape : (int, int), optional
        The rows and columns of the pictures that these figures are for. They are rescaled for a resized pair.

    See Also
    --------
    load_camera : Reads one from a Middlebury `calib.txt`.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> camera = fw.StereoCamera(focal_length=700, baseline=0.5)
    >>> camera.depth([[35, 70, 0]]).tolist()
    [[10.0, 5.0, inf]]
    """

    focal_length: float
    baseline: float
    centre: tuple[float, float] | None = None
    offset: float = 0.0
    shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name in ("focal_length", "baseline"):
            value = getattr(self, name)
            if not _is_number(value) or not 0 < value < inf:
                raise ValueError(f"{name} must be a positive number, not {value!r}")
        if not _is_number(self.offset) or not np.isfinite(self.offset):
            raise ValueError(f"offset must be a finite number, not {self.offset!r}")
        if self.centre is not None and (np.shape(self.centre) != (2,) or not np.isfinite(self.centre).all()):
            raise ValueError(f"centre must be (x, y), not {self.centre!r}")
        if self.shape is not None and (np.shape(self.shape) != (2,) or not min(self.shape) > 0):
            raise ValueError(f"shape must be (rows, columns), not {self.shape!r}")

    def resized(self, shape: tuple[int, ...]) -> StereoCamera:
        """The same cameras for pictures of another size. A `ValueError` if their proportions differ.

        Parameters
        ----------
        shape : (int, int)
            Rows and columns.

        Returns
        -------
        StereoCamera
        """
        rows, columns = shape
        old_rows, old_columns = self.shape or shape
        scale = columns / old_columns
        if abs(old_rows * scale - rows) > _MAX_ROUNDING * max(scale, 1) * (1 + old_rows / old_columns):
            raise ValueError(
                f"the calibration is for pictures of {old_columns} × {old_rows}, which cannot have been resized to "
                f"{columns} × {rows}"
            )
        x, y = ((old_columns - 1) / 2, (old_rows - 1) / 2) if self.centre is None else self.centre
        centre = (x + 0.5) * scale - 0.5, (y + 0.5) * scale - 0.5  # Whole numbers are the pixels' centres.
        return StereoCamera(self.focal_length * scale, self.baseline, centre, self.offset * scale, (rows, columns))

    def depth(self, disparity: ArrayLike) -> Array:
        """Each pixel's distance along the optical axis.

        Parameters
        ----------
        disparity : array_like of shape (rows, columns)

        Returns
        -------
        ndarray of float32
            NaN where the disparity is, and infinity where the two rays do not meet in front of the cameras.
        """
        values = real_array(disparity, "disparity").astype(np.float32, copy=False)
        if values.ndim != 2 or not values.size:
            raise ValueError(f"disparity must have rows and columns, not shape {values.shape}")
        camera = self.resized(values.shape)
        parallax = np.maximum(values + np.float32(camera.offset), 0)
        with np.errstate(divide="ignore", over="ignore"):
            return np.float32(camera.focal_length * camera.baseline) / abs(parallax)

    def points(self, disparity: ArrayLike) -> Array:
        """Each pixel's place in the left camera's frame: x to the right, y down and z forward.

        Parameters
        ----------
        disparity : array_like of shape (rows, columns)

        Returns
        -------
        ndarray of float32, of shape (rows, columns, 3)
            NaN where the depth is not finite.
        """
        depth = self.depth(disparity)
        depth[np.isinf(depth)] = np.nan
        camera = self.resized(depth.shape)
        assert camera.centre is not None
        rows, columns = depth.shape
        across = ((np.arange(columns) - camera.centre[0]) / camera.focal_length).astype(np.float32)
        down = ((np.arange(rows) - camera.centre[1]) / camera.focal_length).astype(np.float32)
        return np.stack([across * depth, down[:, None] * depth, depth], axis=-1)


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and np.asarray(value).dtype.kind in "iuf"
