"""Where a layer's pixels lie in napari's world, so that inputs can be checked and results put in the same place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Any

import numpy as np
from napari.components import Dims
from napari.layers import Layer
from napari.utils.transforms import Affine

from fieldwalk.compute.aliases import Array

_MAX_MISALIGNMENT = 0.5  # In pixels


def full_resolution(layer: Layer) -> Any:
    """A layer's array, which may be lazy. That of an RGB image has one more axis than the layer."""
    return layer.data[0] if layer.multiscale else layer.data


def is_time(layer: Layer, axis: int) -> bool:
    return bool(layer.units[axis].is_compatible_with("second"))


def _unit_ratios(units: Sequence[Any], targets: Sequence[Any]) -> Array:
    """What converts each unit to its target. It is 1 for units of different kinds, which napari draws as equal."""
    pairs = zip(units, targets, strict=True)
    return np.array([(1.0 * unit).m_as(target) if unit.is_compatible_with(target) else 1.0 for unit, target in pairs])


@dataclass(frozen=True, eq=False)
class Frame:
    """The pixels of a layer that a task works on."""

    layer: Layer
    axes: tuple[int, ...]
    """The layer's axes that results have: all but that of the classes, if there is one."""
    index: tuple[int, ...] = ()
    """The place along the first of those axes, such as time, which the task does not see."""

    @classmethod
    def whole(cls, layer: Layer) -> Frame:
        return cls(layer, tuple(range(layer.ndim)))

    @classmethod
    def without_single_axes(cls, layer: Layer) -> Frame:
        """All the pixels, with any first axes of length 1 fixed, as in the result for one slice or time point."""
        shape = full_resolution(layer).shape[: layer.ndim]
        index = tuple(0 for _ in takewhile(lambda size: size == 1, shape[:-2]))
        return cls(layer, tuple(range(layer.ndim)), index)

    @classmethod
    def in_view(cls, layer: Layer, dims: Dims, n_axes: int) -> Frame:
        """The layer's last `n_axes` axes, with the others where the viewer's sliders are."""
        return cls._through(layer, dims, np.array(dims.point), n_axes)

    def on(self, other: Layer, dims: Dims) -> Frame:
        """The same slice or time point of another layer. Along any axes that only it has, the sliders choose."""
        ndim = self.layer.ndim
        n_fixed = len(self.index)
        origin = np.array(self.layer.data_to_world([*self.index, *[0] * (ndim - n_fixed)]))
        origin *= _unit_ratios(self.layer.units, dims.units[-ndim:])
        point = np.array(dims.point)
        point[-ndim:][:n_fixed] = origin[:n_fixed]
        return self._through(other, dims, point, len(self.shape))

    @classmethod
    def _through(cls, layer: Layer, dims: Dims, point: Array, n_axes: int) -> Frame:
        """`point` is in the viewer's units, which need not be the layer's."""
        point = point[-layer.ndim :] * _unit_ratios(dims.units[-layer.ndim :], layer.units)
        n_fixed = max(layer.ndim - n_axes, 0)
        index = np.rint(layer.world_to_data(point)[:n_fixed]).astype(int)
        if ((index < 0) | (index >= full_resolution(layer).shape[:n_fixed])).any():
            raise ValueError(f"the layer {layer.name!r} has no pixels at this slice or time point")
        return cls(layer, tuple(range(layer.ndim)), tuple(index.tolist()))

    @property
    def free_axes(self) -> list[int]:
        return list(self.axes[len(self.index) :])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(full_resolution(self.layer).shape[axis] for axis in self.free_axes)

    @property
    def units(self) -> list[Any]:
        return [self.layer.units[axis] for axis in self.free_axes]

    @property
    def spacing(self) -> Array:
        """The length of a pixel along each free axis. Lengths in different units are converted to the last axis's."""
        lengths = np.linalg.norm(self._to_world(self.free_axes).linear_matrix, axis=0)
        return lengths * _unit_ratios(self.units, [self.units[-1]] * len(lengths))

    def without(self, free_axis: int | None) -> Frame:
        """The same pixels, less the axis of the classes or the bands, if there is one."""
        kept = (axis for position, axis in enumerate(self.free_axes) if position != free_axis)
        return Frame(self.layer, (*self.axes[: len(self.index)], *kept), self.index)

    def read(self) -> Array:
        return np.asanyarray(full_resolution(self.layer)[(*self.index, ...)])

    def pixels_at(self, other: Layer, points: Array) -> Array:
        """The pixels under those of the `other` layer's `points` that are in this slice or time point."""
        n_shared = min(other.ndim, self.layer.ndim)
        in_world = np.array([other.data_to_world(point) for point in points])[:, -n_shared:]
        in_world *= _unit_ratios(other.units[-n_shared:], self.layer.units[-n_shared:])
        pixels = np.rint(self._to_world(list(self.axes[-n_shared:])).inverse(in_world)).astype(int)
        n_fixed = n_shared - len(self.shape)
        is_here = (pixels[:, :n_fixed] == self.index[len(self.index) - n_fixed :]).all(axis=1)
        return pixels[is_here, n_fixed:]

    def check_covers(self, other: Frame) -> None:
        """Refuse a layer whose pixels are not drawn on this one's."""
        names = f"{other.layer.name!r} and {self.layer.name!r}"
        if other.shape != self.shape:
            raise ValueError(f"{names} must have the same shape, not {other.shape} and {self.shape}")
        corners = np.array(list(product(*((0, size) for size in self.shape))))
        in_world = other._to_world(other.free_axes)(corners) * _unit_ratios(other.units, self.units)
        other_corners = self._to_world(self.free_axes).inverse(in_world)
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
