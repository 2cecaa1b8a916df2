"""Confidence maps: posterior marginals near a task's answer."""

from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import whole_quads
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.models.model import Model

_SWEEPS_PER_WARM_UP_SWEEP = 4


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
