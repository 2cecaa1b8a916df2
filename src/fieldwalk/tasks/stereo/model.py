"""The field behind `stereo`, and how it is minimised.

E(d) = Σ_p cost_p(d_p) + Σ_pq w_pq · smoothness(d_p − d_q), over whole disparities d and pairs of neighbours pq. The
weights w fall at the image's edges, where surfaces are likely to end.

Both views are labelled. A pixel that fails the left-right check has no match worth believing, so its costs are
replaced by a preference for the background's disparity, and the left view is labelled again.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising.annealing import anneal
from fieldwalk.inference.minimising.search import Search, Solution
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.models.grid import Grid
from fieldwalk.models.model import Model
from fieldwalk.models.pairwise import Linear
from fieldwalk.tasks.deadline import check_time
from fieldwalk.tasks.labelling import edge_aware, label_roughly
from fieldwalk.tasks.stereo.disparity import fill_from_behind, left_right_check, median_of_similar, subpixel_labels
from fieldwalk.tasks.stereo.exposure import View
from fieldwalk.tasks.stereo.matching import matching_costs, matching_features

# In units of matching cost. A higher weight removes more false matches and more detail. The cap allows jumps.
_SMOOTHNESS = Linear(6, cap=4)
_MIN_EDGE_WEIGHT = 0.2  # What is left of the smoothness across a sharp change of colour
_EDGE_SHARPNESS = 4  # A higher one lets fainter changes of colour weaken the smoothness.
_FILL_COST = 2  # For each step from the disparity that was filled in, up to the smoothness's cap
_PASSES = 7  # Of TRW-S. More lower the energy a little, and take longer.
_FINAL_TEMPERATURES = np.array([1.5, 1.0, 0.0, 0.0])  # A short annealing by the scanline sampler
_OCCLUSION_TOLERANCE = 1  # In pixels. A smaller disagreement may only be the rounding of a fractional disparity.


class LabelledPair(NamedTuple):
    """The left view's final field and labels, and how the first labels fared in the left-right check."""

    model: Model
    solution: Solution
    disparities: range
    fine_labels: Array
    """The labels to a fraction of a step, with NaN where there is no data."""
    filled: Array
    """Where the two views did not agree exactly."""
    occluded: Array
    """Where they disagreed by more than the tolerance."""


def label_pair(left: View, right: View, disparities: range, run: Run) -> LabelledPair:
    """Label the left view of a pair, or raise `OutOfTime`. Label k stands for `disparities[k]`."""
    check_time(run)
    left_features = matching_features(*left)
    check_time(run)
    right_features = matching_features(*right)
    check_time(run)

    # In a mirror the right view is a left view, with the same disparities.
    mirrored_right = View(*(np.flip(part, axis=-1) for part in right))
    costs = matching_costs(right_features.mirrored(), left_features.mirrored(), disparities, run.pool)
    mirrored_labels = _first_labels(costs, _edge_weights(mirrored_right), mirrored_right.valid, run)
    right_disparity = np.fliplr(mirrored_labels) + disparities.start

    weights = _edge_weights(left)
    costs = matching_costs(left_features, right_features, disparities, run.pool)
    labels = _first_labels(costs, weights, left.valid, run)
    left_disparity = labels + disparities.start
    consistent = left.valid & left_right_check(left_disparity, right_disparity, right.valid, tolerance=0)
    visible = left_right_check(left_disparity, right_disparity, right.valid, tolerance=_OCCLUSION_TOLERANCE)
    filled = left.valid & ~consistent

    guesses = np.where(left.valid, fill_from_behind(labels, consistent), -1)
    guesses = median_of_similar(guesses, consistent, left.colours, n_labels=len(disparities))
    costs[filled] = _fill_costs(len(disparities))[guesses[filled]]

    search = _minimise(costs, weights, left.valid, run, start=guesses)
    solution = search.solution(anneal(search, Scanline(search.model, MOVES["scanline"]), _FINAL_TEMPERATURES))
    fine_labels = subpixel_labels(costs, solution.labels, consistent)
    return LabelledPair(search.model, solution, disparities, fine_labels, filled, occluded=left.valid & ~visible)


def _edge_weights(view: View) -> list[Array]:
    picture = np.moveaxis(view.colours, 0, -1)
    return edge_aware(picture, view.valid, min_weight=_MIN_EDGE_WEIGHT, sharpness=_EDGE_SHARPNESS)


def _fill_costs(n_labels: int) -> Array:
    """Row k holds the unary costs of a pixel that was filled in with label k."""
    labels = np.arange(n_labels)
    steps = np.minimum(abs(labels - labels[:, None]), _SMOOTHNESS.cap)
    return (_FILL_COST * steps).astype(np.uint8)


def _minimise(costs: Array, weights: list[Array], valid: Array, run: Run, start: Array | None = None) -> Search:
    check_time(run)
    return label_roughly(Grid(costs, _SMOOTHNESS, weights=weights, mask=valid), run, _PASSES, start)


def _first_labels(costs: Array, weights: list[Array], valid: Array, run: Run) -> Array:
    return _minimise(costs, weights, valid, run).solution("converged").labels
