"""Starting labellings, packed as kernels take them. Each begins as `site_mask`, which is negative at dead sites."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.random import draw_key, scalar_uniform
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.move import Move
from fieldwalk.mcmc.kernels.scanline import Scanline
from fieldwalk.models.model import Model

Init: TypeAlias = str | ArrayLike | None

_RANDOM_POSITION = -1.0
_WHOLE_LINES_ALONE = Move(max_block=2**31, max_shift=0.0, ignore_outside_edges=True)


@kernel
def _take_cheapest(unary: Array, labels: Array) -> None:
    """Give each live site the first of its cheapest labels."""
    for site in range(len(labels)):
        if labels[site] >= 0:
            best = 0
            min_cost = unary[site, 0]
            for k in range(1, unary.shape[1]):
                if unary[site, k] < min_cost:
                    best = k
                    min_cost = unary[site, k]
            labels[site] = best


@kernel
def _take_allowed(unary: Array, labels: Array, position: float, key: np.uint64) -> None:
    """Give each live site the allowed label at `position`, from 0 to 1, or at a random one if that is negative."""
    for site in range(len(labels)):
        if labels[site] >= 0:
            n_allowed = 0
            for k in range(unary.shape[1]):
                if unary[site, k] < np.inf:
                    n_allowed += 1
            fraction = scalar_uniform(key, site) if position < 0 else position
            to_skip = min(int(n_allowed * fraction), n_allowed - 1)
            chosen = 0
            for k in range(unary.shape[1]):
                if unary[site, k] < np.inf:
                    chosen = k if to_skip == 0 else chosen
                    to_skip -= 1
            labels[site] = chosen


def winner_takes_all(model: Model) -> Array:
    """Each site's cheapest label."""
    if model.listed_unary:
        return model.listed_unary.cheapest(model.site_mask)
    labels = model.site_mask.copy()
    _take_cheapest(model.field.unary, labels)
    return labels


def winner_takes_scanline(model: Model, run: Run) -> Array:
    """Each row's best labelling when the edges between rows are ignored: one scanline sweep at T = 0.

    It is `winner_takes_all` if time runs out, and for higher-order factors, which have no rows.
    """
    if not model.is_pairwise:
        return winner_takes_all(model)
    state = State(model.site_mask.copy(), key=np.uint64(0))
    energies = Scanline(model, _WHOLE_LINES_ALONE).advance(state, temperatures=np.zeros(1), pool=run.pool)
    finished = len(energies) == 1
    return state.labels if finished else winner_takes_all(model)


def spread_start(model: Model, run: Run, position: float = _RANDOM_POSITION) -> Array:
    """Each site's first allowed label for a `position` of 0, its last for 1, and by default a random one."""
    labels = model.site_mask.copy()
    _take_allowed(model.field.unary, labels, position, draw_key(run.random))
    return labels


def starting_labels(model: Model, init: Init, run: Run) -> Array:
    """The kernels' labelling for a user's `init`. None is "wts". A forbidden label gives way to the cheapest one."""
    if init is not None and not isinstance(init, str):
        labels = model.pack(init, "init")
        forbidden = model.forbids(labels)
        return np.where(forbidden, winner_takes_all(model), labels) if forbidden.any() else labels
    if init in (None, "wts"):
        return winner_takes_scanline(model, run)
    if init == "wta":
        return winner_takes_all(model)
    if init == "random":
        return spread_start(model, run)
    raise ValueError(f'init must be "wts", "wta", "random" or a labelling, not {init!r}')
