"""The steps of `smooth`, which are the same for a whole raster and for one tile of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.compute.memory import Array
from fieldwalk.inference.hybrid import Hybrid
from fieldwalk.inference.run import Run
from fieldwalk.inference.search import Search
from fieldwalk.models.grid import Grid
from fieldwalk.models.neighbours import axis_offsets, edge_lengths
from fieldwalk.models.pairwise import Linear, Pairwise, Potts, Quadratic, check_pairwise
from fieldwalk.tasks.confidence import label_confidence
from fieldwalk.tasks.guide import guide_weights
from fieldwalk.tasks.images import as_bands
from fieldwalk.tasks.result import Result
from fieldwalk.tasks.scores import Scores, from_labels, from_scores
from fieldwalk.tasks.weighting import estimate_weight

CALIBRATION = np.array([1.76, 0.28, 0.09, 0.49, 0.03, -0.12, -1.98, -0.7, -0.03, 0.18, -0.59])
"""The log odds of being right are this times `label_evidence`. From `training/fit_smooth.py`."""


@dataclass(frozen=True, repr=False)
class Smoothed(Result):
    """What `smooth` returns.

    Attributes
    ----------
    labels : ndarray
        The class of each pixel. For scores that is its index, and −1 where there is no data. For a label map it is
        the caller's own code, and pixels with no data keep theirs.
    weight : float
        The weight that was used.
    """

    labels: Array
    weight: float
    picture: Array | None

    @cached_property
    def confidence(self) -> Array:
        """The probability that each label is right, from posterior samples drawn on first use. 0 with no data."""
        return (self.model.live * label_confidence(self, CALIBRATION)).astype(np.float32)

    def summary(self) -> dict[str, Any]:
        live = self.model.live
        changed = (self.solution.labels != self.model.unary.argmin(axis=-1))[live].sum() / max(live.sum(), 1)
        return {"classes": self.model.n_labels, "weight": self.weight, "changed": float(changed), **super().summary()}


def _scaled(pairwise: Pairwise | None, weight: float, labels: int) -> Any:
    if pairwise is None or isinstance(pairwise, Potts):
        return Potts(weight * (pairwise.weight if pairwise else 1))
    if isinstance(pairwise, Linear | Quadratic):
        return type(pairwise)(weight * pairwise.weight, pairwise.cap)
    table = np.asarray(check_pairwise(pairwise, labels))
    return np.multiply(table, weight, out=table.copy(), where=table < np.inf)


def _step_cost(pairwise: Pairwise | None, labels: int) -> float:
    """What the cheapest change of label typically costs, which the automatic weight is relative to."""
    if pairwise is None or labels < 2:
        return 1.0
    table = pairwise.table(labels) if isinstance(pairwise, Potts | Linear | Quadratic) else _scaled(pairwise, 1, labels)
    with np.errstate(invalid="ignore"):
        rises = (table + table.T) / 2 - np.add.outer(table.diagonal(), table.diagonal()) / 2
    steps = np.where(rises > 0, rises, np.inf).min(axis=1)
    return float(steps[steps < np.inf].mean()) if (steps < np.inf).any() else 1.0


def working_bytes(classes: int) -> int:
    """About the most memory that `smooth` takes for each pixel."""
    return 30 * classes + 140


class Given(NamedTuple):
    """A raster, or one tile of it, once it is checked."""

    data: Any
    scores: Scores
    bands: Array | None


@dataclass(frozen=True)
class Recipe:
    """How to smooth a raster. What depends on all of it is filled in, so that every tile is treated alike."""

    kind: str
    weight: float | None
    pairwise: Pairwise | None
    spacing: Any
    label_axis: int = -1
    channel_axis: int | None = None
    codes: Array | None = None
    scales: Array | None = None

    def read(self, data: Any, guide: Any, mask: Any) -> Given:
        if self.kind == "labels":
            scores = from_labels(data, mask, self.codes)
        else:
            scores = from_scores(data, self.kind == "logits", mask, self.label_axis)
        return Given(
            data, scores, None if guide is None else as_bands(guide, "guide", scores.live.ndim, self.channel_axis)
        )

    def edge_weights(self, given: Given) -> list[Array] | None:
        return (
            None
            if given.bands is None or self.scales is None
            else guide_weights(given.bands, given.scores.live, self.scales)
        )

    def lengths(self, ndim: int) -> list[float]:
        return edge_lengths(axis_offsets(ndim), self.spacing, ndim)

    def weighed(self, sums: Array, shape: tuple[int, ...], classes: int) -> "Recipe":
        """With the weight that a raster's `tally` calls for."""
        return replace(
            self, weight=estimate_weight(sums, shape, self.lengths(len(shape))) / _step_cost(self.pairwise, classes)
        )

    def solve(self, given: Given, weights: list[Array] | None, run: Run) -> Smoothed:
        (unary, live, codes), weight = given.scores, float(self.weight or 0)
        model = Grid(
            unary, _scaled(self.pairwise, weight, unary.shape[-1]), weights=weights, mask=live, spacing=self.spacing
        )
        search = Search(model, run, None)
        solution = search.solution(Hybrid(search, warm=False).solve(use_time=False))
        labels = solution.labels
        if codes is not None:
            labels = np.where(live, codes[labels], np.ma.getdata(given.data))
            labels = np.ma.array(labels, mask=~live) if np.ma.isMaskedArray(given.data) else labels
        return Smoothed(model, solution, (run.random.integers(2**63), run.crew.threads), labels, weight, given.bands)
