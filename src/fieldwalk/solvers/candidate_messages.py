"""TRW-S (Kolmogorov, 2006) and belief propagation on a `CandidateGrid`, with rows and columns as the chains."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor, log2, prod
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.memory import aligned_zeros
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.candidates import CandidateGrid
from fieldwalk.models.pairwise import Potts, Quadratic
from fieldwalk.solvers.candidate_passes import (
    SCRATCH_VECTORS,
    STEPS_PER_TASK,
    Bands,
    Inequality,
    LinearDistance,
    SquaredDistance,
    pack_bands,
    run_pass,
    unpack,
)

TREE_SHARE = 0.5
"""The share of a belief that a message of TRW-S carries, since a site is on two chains. In BP it is 1."""

_MAX_SHORT_MESSAGE = 2**14  # In int16, with room for rounding
_MAX_SHORT_EDGE_COST = 2**10  # With dearer edges, int16 messages would be coarser than 1/16 of a unit of cost.
_MAX_SCALE_BITS = 12  # So that a sum of scaled costs and messages is exact in float32
_CACHE_LINE_BYTES = 64
_SITES_PER_PACKING_TASK = 2**15
_WORK_PER_PAIR = 0.1  # In rough nanoseconds, for each site and pair of candidates in a pass


class CandidateMessages:
    """The messages of one model.

    If its values are int16 and its costs uint8, messages are held in int16 too. They are rounded down, which keeps the
    lower bound valid. Given the `spent` messages of a like model, these take over their memory: fresh pages cost as
    much as a pass.
    """

    def __init__(
        self, model: CandidateGrid, pool: WorkerPool, share: float = TREE_SHARE, spent: CandidateMessages | None = None
    ) -> None:
        self._model = model
        self._pool = pool
        self._share = share
        self._passes = 0
        pairwise = model.pairwise
        kinds: dict[type, Any] = {Potts: Inequality, Quadratic: SquaredDistance}
        self._kind = kinds.get(type(pairwise), LinearDistance)(np.float32(model.max_distance))

        max_edge_cost = pairwise.weight * model.max_weight * model.max_distance
        is_short = model.values.dtype == np.int16 and model.unary.dtype == np.uint8
        if is_short and 0 < max_edge_cost <= _MAX_SHORT_EDGE_COST:
            self._scale = 2.0 ** min(floor(log2(_MAX_SHORT_MESSAGE / max_edge_cost)), _MAX_SCALE_BITS)
            self._offset = 0.0
            self._bands = self._packed(model.values, model.unary, np.int16, spent)
        else:
            # float32 keeps more of the differences once what the candidates share is taken out.
            floors = model.unary.min(axis=-1, keepdims=True)
            self._scale = 1.0
            self._offset = float(floors.sum(dtype=float))
            values = model.ranks() if isinstance(pairwise, Potts) else model.values - float(model.values.min())
            self._bands = self._packed(
                values.astype(np.float32), (model.unary - floors).astype(np.float32), np.float32, spent
            )

        n_bands, n_steps, count, _ = self._bands.values.shape
        self._workspaces = aligned_zeros((pool.threads, count * SCRATCH_VECTORS * WIDTH))
        self._bounds = np.zeros((n_bands, (n_bands * WIDTH + n_steps) // STEPS_PER_TASK + 1))

    def _packed(self, values: Array, costs: Array, message_dtype: type, spent: CandidateMessages | None) -> Bands:
        height, width, count = values.shape
        count += count % 2
        n_bands = ceil(height / WIDTH)

        dtypes = values.dtype, costs.dtype, message_dtype, message_dtype, np.float32, np.int16, values.dtype
        shapes = [(n_bands, width + WIDTH + 1, entries, WIDTH) for entries in (count, count, count, count, 2, 1, 1)]
        bands = Bands(*_in_one_block(shapes, dtypes)) if spent is None else spent._bands
        assert [(part.shape, part.dtype) for part in bands] == list(zip(shapes, dtypes))
        assert spent is None or spent._model.shape == self._model.shape  # Or its padding would not be zero.
        stale = bands if spent is None else (bands.row_messages, bands.column_messages)
        down, across = (weights.astype(np.float32, copy=False) for weights in self._model.weights)

        def pack(part: slice) -> None:
            for array in stale:
                array[part] = 0
            pack_bands(bands, part.start, part.stop, values, costs, down, across)

        self._pool.map(pack, pieces(n_bands, ceil(_SITES_PER_PACKING_TASK / (WIDTH * width))))
        return bands

    def advance(self, *, decode: bool) -> float | None:
        """Make a pass, in the opposite direction to the last, and label the sites on the way if `decode`.

        Returns
        -------
        float or None
            What is a lower bound in TRW-S, or None if the pass was abandoned.
        """
        n_bands, n_steps, count, _ = self._bands.values.shape
        forward = self._passes % 2 == 0
        self._passes += 1
        scales = np.float32(self._scale), np.float32(self._scale * self._model.pairwise.weight), np.float32(self._share)
        finished = self._pool.run(
            run_pass,
            *(self._bands, self._kind, forward, decode, scales, self._workspaces, self._bounds),
            work=_WORK_PER_PAIR * n_bands * n_steps * WIDTH * count**2,
            tasks=max(min(n_bands, n_steps // STEPS_PER_TASK) // 2, 1),
        )
        return float(self._bounds.sum()) / self._scale + self._offset if finished else None

    def labels(self) -> Array:
        """The int16 labels from the last pass that decoded. Those of masked sites mean nothing."""
        labels = np.empty(self._model.shape, np.int16)
        unpack(self._bands.labels, labels)
        return labels

    def copy_values(self, out: Array) -> None:
        """Write the values of those labels to `out`."""
        if self._bands.chosen.dtype == np.int16:
            unpack(self._bands.chosen, out)
        else:
            out[:] = self._model.values_of(self.labels())


def _in_one_block(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[Any]) -> list[Array]:
    """Uninitialised arrays, of which the first starts on a cache line. One large block gets the system's huge pages."""
    sizes = [prod(shape) * np.dtype(dtype).itemsize for shape, dtype in zip(shapes, dtypes)]
    block = np.empty(sum(sizes) + _CACHE_LINE_BYTES, np.uint8)
    start = -block.ctypes.data % _CACHE_LINE_BYTES
    arrays = []
    for shape, dtype, size in zip(shapes, dtypes, sizes):
        arrays.append(block[start : start + size].view(dtype).reshape(shape))
        start += size
    return arrays
