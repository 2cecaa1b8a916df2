"""Values on the edges of a small 2D or 3D grid, laid out flat for the kernels that scan it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.tiling import whole

_AXES = 3


class Lattice(NamedTuple):
    """Sites are in C order, between two margins of one plane, so that every site has six neighbours in memory."""

    edges: Array
    """Float32 of shape (3, sites). `edges[axis, site]` is on the edge from `site` to `site + strides[axis]`."""
    strides: Array
    """A picture's first stride is repeated, for an axis that has no edges."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, along_axes: Sequence[Array], absent: float) -> "Lattice":
        """From an array for each axis that is shaped like `np.diff` along it. Edges out of the grid are `absent`."""
        shape = (along_axes[1].shape[0], *along_axes[0].shape[1:])
        edges = np.full((_AXES, shape[0] + 2, *shape[1:]), absent, np.float32)
        for plane, values in zip(edges[-len(shape) :], along_axes):
            plane[1:][whole(values.shape)] = values
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        return cls(edges.reshape(_AXES, -1), np.array([strides[0], *strides[-2:]]), shape)

    def flat(self, values: Array, margin: float = 0) -> Array:
        """A new array of the sites' `values`, with the margins."""
        padded = np.full(self.edges.shape[1], margin, values.dtype)
        self.shaped(padded)[...] = values
        return padded

    def shaped(self, values: Array) -> Array:
        """A view of flat `values` without the margins."""
        return values[self.strides[0] : -self.strides[0]].reshape(self.shape)
