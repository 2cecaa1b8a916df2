"""Cleaning a classifier's noisy map."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.memory import Array
from fieldwalk.inference.hybrid import Hybrid
from fieldwalk.inference.run import Run
from fieldwalk.inference.search import Search
from fieldwalk.models.grid import Grid
from fieldwalk.models.neighbours import axis_offsets, edge_lengths
from fieldwalk.models.pairwise import Linear, Pairwise, Potts, Quadratic, check_pairwise
from fieldwalk.tasks.confidence import label_confidence
from fieldwalk.tasks.images import as_bands
from fieldwalk.tasks.labelling import edge_aware
from fieldwalk.tasks.result import Result
from fieldwalk.tasks.scores import from_labels, from_scores
from fieldwalk.tasks.weighting import estimate_weight

_LEAST_WEIGHT = 0.1  # Of an edge across a sharp change in the guide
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


def smooth(
    probabilities: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    guide: ArrayLike | None = None,
    weight: float | str = "auto",
    pairwise: Pairwise | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    label_axis: int = -1,
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Smoothed:
    """Turn a per-pixel classification, in 2D or 3D, into a clean map. Give one of the first three arguments.

    Parameters
    ----------
    probabilities, logits : array_like of shape (*shape, classes)
        A pixel has no data if all of its scores are NaN, or all of its probabilities are 0.
    labels : array_like of whole numbers
        A hard map, in any class codes. NaN, or a masked array's mask, marks no data.
    guide : array_like of shape `shape` or (*shape, bands), optional
        An image in whose edges the classes' borders are likely to lie.
    weight : float or "auto"
        What one edge of border costs, in nats: the units of −log probability. "auto" estimates it from the data.
    pairwise : Potts, Linear, Quadratic or (classes, classes) table, optional
        What `weight` multiplies, for classes that are ordered or cannot meet. By default `Potts(1)`.
    mask : array_like of bool, optional
        False where there is no data.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    label_axis, channel_axis : int
        Where the classes of the scores and the bands of the guide are, if not last.
    seed, threads, time_limit, progress
        As in `minimize`.
    """
    if sum(given is not None for given in (probabilities, logits, labels)) != 1:
        raise ValueError("smooth takes exactly one of probabilities, logits and labels")
    if weight != "auto" and (isinstance(weight, str) or not 0 <= weight < np.inf):
        raise ValueError(f'weight must be "auto" or a number, zero or more, not {weight!r}')
    with Run("smoothing", time_limit, seed, threads, progress) as run:
        scores: Any = probabilities if logits is None else logits
        unary, live, codes = (
            from_labels(labels, mask) if scores is None else from_scores(scores, logits is not None, mask, label_axis)
        )
        bands = None if guide is None else as_bands(guide, "guide", live.ndim, channel_axis)
        weights = (
            None
            if bands is None
            else edge_aware(_standardised(bands, live), live & np.isfinite(bands).all(-1), _LEAST_WEIGHT)
        )
        if isinstance(weight, str):
            lengths = edge_lengths(axis_offsets(live.ndim), spacing, live.ndim)
            weight = estimate_weight(unary, live, weights, lengths) / _step_cost(pairwise, unary.shape[-1])
        model = Grid(unary, _scaled(pairwise, weight, unary.shape[-1]), weights=weights, mask=live, spacing=spacing)
        search = Search(model, run, None)
        solution = search.solution(Hybrid(search, warm=False).solve(use_time=False))
        result = solution.labels
        if codes is not None and labels is not None:
            result = np.where(live, codes[result], np.ma.getdata(labels))
            result = np.ma.array(result, mask=~live) if np.ma.isMaskedArray(labels) else result
        return Smoothed(model, solution, (run.random.integers(2**63), threads), result, float(weight), bands)


def _standardised(bands: Array, live: Array) -> Array:
    """Bands may be in different units, so each is divided by its own spread."""
    if bands.shape[:-1] != live.shape:
        raise ValueError(f"guide must have shape {live.shape}, bands apart, not {bands.shape[:-1]}")
    some = bands.reshape(-1, bands.shape[-1])[np.flatnonzero(live)[:: live.size // 50_000 | 1]]
    some = some[np.isfinite(some).all(axis=1)]
    spread = some.std(axis=0) if len(some) else np.ones(1, np.float32)
    return bands / np.where(spread > 0, spread, 1)
