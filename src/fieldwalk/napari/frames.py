"""Where a layer's pixels lie in napari's world, so that inputs can be checked and results put in the same place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import Affine

from fieldwalk.compute.aliases import Array

_MAX_MISALIGNMENT = 0.5  # In pixels


def full_resolution(layer: Layer) -> Any:
    """A layer's array, which may be lazy. That of an RGB image has one more axis than the layer."""
    return layer.data[0] if layer.multiscale else layer.data


@dataclass(frozen=True, eq=False)
class Frame:
    """The pixels of a layer that a task works on."""

    layer: Layer
    axes: tuple[int, ...]
    """The layer's axes that results have: all but that of the classes, if there is one."""
    index: tuple[int, ...] = ()
    """The place along the first of those axes, such as time, which the task does not see."""

    @classmethod
    def whole(cls, layer: Layer, without: int | None = None) -> Frame:
        return cls(layer, tuple(axis for axis in range(layer.ndim) if axis != without))

    @classmethod
    def in_view(cls, layer: Layer, point: Sequence[float], n_axes: int) -> Frame:
        """The layer's last `n_axes` axes, with the others where the viewer's sliders are, at the world's `point`."""
        n_fixed = max(layer.ndim - n_axes, 0)
        index = np.rint(layer.world_to_data(point)[:n_fixed]).astype(int)
        if ((index < 0) | (index >= full_resolution(layer).shape[:n_fixed])).any():
            raise ValueError(f"the sliders are outside the layer {layer.name!r}")
        return cls(layer, tuple(range(layer.ndim)), tuple(index.tolist()))

    @property
    def free_axes(self) -> list[int]:
        return list(self.axes[len(self.index) :])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(full_resolution(self.layer).shape[axis] for axis in self.free_axes)

    @property
    def spacing(self) -> Array:
        """The length of a pixel along each free axis. Lengths in different units are converted to the last axis's."""
        lengths = np.linalg.norm(self._to_world(self.free_axes).linear_matrix, axis=0)
        units = [self.layer.units[axis] for axis in self.free_axes]
        if all(unit.is_compatible_with(units[-1]) for unit in units):
            lengths *= [(1 * unit).m_as(units[-1]) for unit in units]
        return lengths

    def read(self) -> Array:
        return np.asanyarray(full_resolution(self.layer)[(*self.index, ...)])

    def pixels_at(self, other: Layer, points: Array) -> Array:
        """The coordinates along the free axes of `points`, which are in the coordinates of the `other` layer."""
        in_world = np.array([other.data_to_world(point) for point in points])
        return self._to_world(self.free_axes).inverse(in_world[:, -len(self.shape) :])

    def check_covers(self, other: Frame) -> None:
        """Refuse a layer whose pixels are not drawn on this one's."""
        names = f"{other.layer.name!r} and {self.layer.name!r}"
        if other.shape != self.shape:
            raise ValueError(f"{names} must have the same shape, not {other.shape} and {self.shape}")
        corners = np.array(list(product(*((0, size) for size in self.shape))))
        other_corners = self._to_world(self.free_axes).inverse(other._to_world(other.free_axes)(corners))
        if abs(other_corners - corners).max() > _MAX_MISALIGNMENT:
            raise ValueError(f"{names} must lie in the same place, but their scales, offsets or rotations differ")

    def placement(self) -> dict[str, Any]:
        """The keywords that put a new layer on these pixels. Its array has length 1 along each fixed axis."""
        axes = list(self.axes)
        layer = self.layer
        scale = np.asarray(layer.scale)[axes]
        translate = np.asarray(layer.translate)[axes]
        # Rotation, shear and the layer's own affine map are what is left once scale and translation are taken out.
        remainder = self._to_world(axes).compose(Affine(scale=scale, translate=translate).inverse)
        offset = np.array([*self.index, *[0] * len(self.shape)])
        return {
            "scale": scale,
            "translate": translate + scale * offset,
            "affine": remainder.affine_matrix,
            "units": [layer.units[axis] for axis in axes],
            "axis_labels": [layer.axis_labels[axis] for axis in axes],
        }

    def with_fixed_axes(self, values: Array) -> Array:
        return np.expand_dims(values, tuple(range(len(self.index))))

    def _to_world(self, axes: list[int]) -> Affine:
        """The map from pixels to the world, along some of the layer's axes."""
        origin = np.array(self.layer.data_to_world(np.zeros(self.layer.ndim)))
        steps = np.array([self.layer.data_to_world(step) for step in np.eye(self.layer.ndim)]) - origin
        return Affine(linear_matrix=steps.T[np.ix_(axes, axes)], translate=origin[axes])
