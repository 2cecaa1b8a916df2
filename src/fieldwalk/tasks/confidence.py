"""Posterior marginals near a task's answer, from which its confidence map is read."""

from typing import Any

import numpy as np

from fieldwalk.compute.crew import Crew
from fieldwalk.compute.memory import Array, whole_quads
from fieldwalk.compute.random import draw_key
from fieldwalk.models.model import Model
from fieldwalk.samplers.contract import State
from fieldwalk.samplers.scanline import MOVES, Scanline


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
