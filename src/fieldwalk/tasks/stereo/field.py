"""One view's field, and its minimisation.

E(d) = Σ_p cost_p(d_p) + Σ_pq w_pq · smoothness(d_p − d_q), over each pixel's candidate disparities and pairs of
neighbours pq. The weights w fall at the image's edges, where surfaces are likely to end.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array, Lanes
from fieldwalk.compute.codegen import WIDTH
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import where
from fieldwalk.compute.memory import load_ints
from fieldwalk.compute.narrow import store_lanes
from fieldwalk.compute.run import Run
from fieldwalk.models.candidates import CandidateGrid
from fieldwalk.models.pairwise import Linear
from fieldwalk.solvers.candidate_messages import CandidateMessages
from fieldwalk.tasks.deadline import check_time
from fieldwalk.tasks.stereo.features import Features, likeness
from fieldwalk.tasks.stereo.layout import NO_DISPARITY, PAD, flat_index, in_bands, new_map, padded_width, unpadded
from fieldwalk.tasks.stereo.matching import CANDIDATES, LEVELS_PER_COST, Candidates

# A higher weight removes more false matches and more detail. The cap allows jumps.
_SMOOTHNESS = Linear(6 * LEVELS_PER_COST, cap=4)
_MIN_EDGE_WEIGHT = 0.2  # What is left of the smoothness across a sharp change of colour
_HALVING_DISTANCE = 12.5  # In tones
PASSES = 3
"""Of TRW-S. More lower the energy a little, and not the error."""


class Labelled(NamedTuple):
    model: CandidateGrid
    disparity: Array
    """An int16 map."""
    cheapest: Array
    """That of each pixel's best candidate."""
    lower_bound: float


class Labeller:
    """Labels one view of a pair, and then the other in the same memory, which overwrites the first one's model."""

    def __init__(self, shape: tuple[int, ...], run: Run) -> None:
        self._run = run
        height, width = shape
        stack = CANDIDATES, height, padded_width(width)
        self.candidates = Candidates(np.empty(stack, np.int16), np.empty(stack, np.uint8))
        """To be filled before each call of `label`."""
        self._weights = np.empty((2, *stack[1:]), np.float32)
        self._messages: CandidateMessages | None = None

    def label(self, features: Features, valid: Array) -> Labelled:
        """Choose among each pixel's candidates, or raise `OutOfTime`."""
        width = valid.shape[1]
        edges = np.float32(_MIN_EDGE_WEIGHT), np.float32(_HALVING_DISTANCE)
        in_bands(self._run, valid.shape, _weigh_edges, features, *edges, self._weights)
        down, across = unpadded(self._weights, width)
        values, costs = (unpadded(stack, width).transpose(1, 2, 0) for stack in self.candidates)
        model = CandidateGrid.unchecked(values, costs, _SMOOTHNESS, (down[:-1], across[:, :-1]), valid)

        messages = self._messages = CandidateMessages(model, self._run.pool, spent=self._messages)
        for remaining in reversed(range(PASSES)):
            check_time(self._run)
            bound = messages.advance(decode=remaining == 0)
            if bound is None:
                raise OutOfTime
        disparity = new_map(valid.shape, np.int16, NO_DISPARITY)
        messages.copy_values(unpadded(disparity, width))
        cheapest = self.candidates.disparities[0].copy()
        cheapest[:, :PAD] = cheapest[:, PAD + width :] = NO_DISPARITY
        if not valid.all():
            unpadded(disparity, width)[~valid] = unpadded(cheapest, width)[~valid] = NO_DISPARITY
        assert bound is not None
        return Labelled(model, disparity, cheapest, bound)


@inline
def _edge_weight(features: Features, at: int, other_at: int, floor: float, halving_distance: float) -> Lanes:
    alike = likeness(load_ints(features.tones, at), load_ints(features.tones, other_at), halving_distance)
    lacks_data = (load_ints(features.census, at) | load_ints(features.census, other_at)) < 0
    return where(lacks_data, 0.0, alike + (1.0 - alike) * floor)


@kernel
def _weigh_edges(
    first: int, stop: int, width: int, features: Features, floor: float, halving_distance: float, weights: Array
) -> None:
    height = len(features.census)
    down, across = weights[0], weights[1]
    for y in range(first, stop):
        for x in range(0, width, WIDTH):
            at = flat_index(down, y, x)
            below = flat_index(down, min(y + 1, height - 1), x)
            store_lanes(down, at, _edge_weight(features, at, below, floor, halving_distance))
            store_lanes(across, at, _edge_weight(features, at, at + 1, floor, halving_distance))
