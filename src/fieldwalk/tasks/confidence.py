"""Confidence maps: posterior marginals near a task's answer, and a calibration of them for Potts models."""

from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import whole_quads
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.models.model import Model
from fieldwalk.models.scale import ordinary_cost_range
from fieldwalk.tasks.result import Result

_SWEEPS_PER_WARM_UP_SWEEP = 4

# The rest define the features of `label_evidence`, so a change to any of them calls for a new calibration.
_SWEEPS = 32
# The temperature over the total weight of a site's forward edges. This is just below the point at which a Potts model
# loses its order, so borders move freely and regions stay.
_RELATIVE_TEMPERATURE = 0.3
# The sides of the windows, in pixels, that average the marginals and the agreement with the unary costs.
_MARGINAL_WINDOW = 3
_NEAR_WINDOW = 9
_WIDE_WINDOW = 41
_PSEUDO_SHARE = 0.01  # Keeps odds and ratios finite where a share is 0 or 1.
_TINY = 1e-6


def local_marginals(
    model: Model, labels: Array, temperature: float, sweeps: int, seed: Any, threads: int | None
) -> Array:
    """Float32 marginals from `sweeps` of one scanline chain, which starts at `labels` and warms up briefly."""
    sampler = Scanline(model, MOVES["scanline"])
    pool = WorkerPool(threads)
    state = State(model.pack(labels), draw_key(np.random.default_rng(seed)))
    sampler.advance(state, np.full(sweeps // _SWEEPS_PER_WARM_UP_SWEEP, temperature), pool)

    state.tally = np.zeros((len(model.site_mask), whole_quads(model.n_labels)), np.float32)
    sampler.advance(state, np.full(sweeps, temperature), pool)
    live = model.site_mask[:, None] == 0
    state.tally *= np.where(live, 1 / np.float32(sweeps), np.float32(0))
    return model.crop(state.tally)[..., : model.n_labels]


def label_confidence(result: Result, calibration: Array) -> Array:
    """The probability that each label is right, by a logistic regression on `label_evidence`."""
    return 1 / (1 + np.exp(-label_evidence(result) @ calibration))


def label_evidence(result: Result) -> Array:
    """For each site, the features from which the odds that its label is right are estimated: (*shape, features).

    A Potts posterior alone is far too sure inside a wrong patch. So most of the features measure agreement: the share
    of sites whose label is also the one that their unary costs prefer.
    """
    model = result.model
    labels = result.solution.labels
    live = model.live.astype(np.float32)
    live_count = max(live.sum(), 1)

    marginals = local_marginals(model, labels, _ordering_temperature(model), _SWEEPS, *result.sampling)
    posterior = window_share(_at_labels(marginals, labels), live, _MARGINAL_WINDOW)

    agrees = (_at_labels(model.unary, labels) == model.unary.min(axis=-1)).astype(np.float32)
    near_agreement = window_share(agrees, live, _NEAR_WINDOW)
    wide_log_odds = _log_odds(window_share(agrees, live, _WIDE_WINDOW))
    overall_agreement = (agrees * live).sum() / live_count
    # The local agreement's variance over a single site's is near 0 if disagreements scatter, and 1 if they cluster.
    local_variance = (np.square(near_agreement - overall_agreement) * live).sum() / live_count
    clustering = local_variance / (overall_agreement * (1 - overall_agreement) + _PSEUDO_SHARE)
    has_guide = 1.0 if model.field.edges.weights32.size else 0.0

    features: list[Any] = [
        1,  # The intercept
        _log_odds(posterior),
        _log_odds(near_agreement),
        wide_log_odds,
        _log_odds(_class_share(agrees, live, labels)),
        _log_odds(overall_agreement),
        np.sqrt(clustering),
        np.log(model.n_labels),
        # These three let disagreement count for less where a guide's edge weights overruled the costs.
        has_guide,
        has_guide * wide_log_odds,
        np.minimum(wide_log_odds, 0),
    ]
    return np.stack([np.broadcast_to(np.float32(feature), live.shape) for feature in features], axis=-1)


def _ordering_temperature(model: Model) -> float:
    """A temperature of at least 1, at which a Potts model only just keeps its regions."""
    edges = model.field.edges
    mean_weights = abs(edges.scales)  # One for each direction
    if edges.weights32.size and model.live.any():
        mean_weights = mean_weights * edges.weights32[:, model.site_mask == 0].mean(axis=1)
    return max(1.0, _RELATIVE_TEMPERATURE * mean_weights.sum() * ordinary_cost_range(model))


def _at_labels(values: Array, labels: Array) -> Array:
    """Each site's entry of `values`, whose last axis runs over labels. Masked sites take their first."""
    indices = np.maximum(labels, 0)[..., None]
    return np.take_along_axis(values, indices, axis=-1)[..., 0]


def window_share(values: Array, live: Array, side: int) -> Array:
    """The mean of `values`, which run from 0 to 1, over the live sites in a window round each site."""
    from scipy.ndimage import uniform_filter

    live_share = np.maximum(uniform_filter(live, side), _TINY)
    return (uniform_filter(values * live, side) / live_share).clip(0, 1)


def _class_share(values: Array, live: Array, labels: Array) -> Array:
    """The mean of `values` over the live sites that have each site's label."""
    classes = np.maximum(labels, 0).ravel()
    sums = np.bincount(classes, weights=(values * live).ravel())
    sizes = np.bincount(classes, weights=live.ravel())
    means = sums / np.maximum(sizes, 1)
    return means[classes].reshape(live.shape)


def _log_odds(share: Array) -> Array:
    return np.log((share + _PSEUDO_SHARE) / (1 - share + _PSEUDO_SHARE))
