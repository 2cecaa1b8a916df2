"""Posterior marginals near a task's answer, from which its confidence map is read."""

from typing import Any

import numpy as np

from fieldwalk.compute.crew import Crew
from fieldwalk.compute.memory import Array, whole_quads
from fieldwalk.compute.random import draw_key
from fieldwalk.models.model import Model
from fieldwalk.models.scale import ordinary_span
from fieldwalk.samplers.contract import State
from fieldwalk.samplers.scanline import MOVES, Scanline
from fieldwalk.tasks.labelling import pick


def local_marginals(
    model: Model, labels: Array, temperature: float, sweeps: int, seed: Any, threads: int | None
) -> Array:
    """Float32 marginals from one chain that starts at `labels` and warms up for a quarter of `sweeps`."""
    sampler, crew = Scanline(model, MOVES["scanline"]), Crew(threads)
    state = State(model.pack(labels), draw_key(np.random.default_rng(seed)))
    sampler.advance(state, np.full(sweeps // 4, temperature), crew)
    state.tally = np.zeros((len(model.blank), whole_quads(model.n_labels)), np.float32)
    sampler.advance(state, np.full(sweeps, temperature), crew)
    state.tally *= (model.blank[:, None] == 0) / np.float32(sweeps)
    return model.crop(state.tally)[..., : model.n_labels]


def _log_odds(share: Array, floor: float) -> Array:
    return np.log((share + floor) / (1 - share + floor))


def label_evidence(model: Model, labels: Array, seed: Any, threads: int | None) -> Array:
    """For each site: 1, and the log odds of its label by the posterior, and by the unary costs nearby and overall.

    A Potts posterior alone is far too sure inside a wrong patch. How often the data agree with the labels around
    it is what gives such a patch away.
    """
    from scipy.ndimage import uniform_filter

    live = model.live.astype(np.float32)

    def nearby(values: Array, size: int) -> Array:
        return (uniform_filter(values * live, size) / np.maximum(uniform_filter(live, size), 1e-6)).clip(0, 1)

    # Just below the temperature at which a Potts model loses its order, borders move freely and regions stay.
    edges = model.field.edges
    strength = (
        abs(edges.scales) * (edges.narrow[:, model.blank == 0].mean(axis=1) if edges.narrow.size and live.any() else 1)
    ).sum()
    marginals = local_marginals(model, labels, max(1.0, 0.3 * strength * ordinary_span(model)), 32, seed, threads)
    agreed = (pick(model.unary, labels) == model.unary.min(axis=-1)).astype(np.float32)
    overall = np.full_like(live, (agreed * live).sum() / max(live.sum(), 1))
    parts = nearby(pick(marginals, labels), 3), nearby(agreed, 15), overall
    return np.stack([np.ones_like(live), *(_log_odds(part, 0.01) for part in parts)], axis=-1)
