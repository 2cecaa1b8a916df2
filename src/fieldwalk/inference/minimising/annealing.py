"""Simulated annealing with any sampler, on Kim and Lee's geometric schedule or the caller's temperatures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, inf, prod
from typing import TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.random import draw_key
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.contract import Kernel, State
from fieldwalk.models.checks import real_array
from fieldwalk.models.costs import min_pair_term, pair_cost
from fieldwalk.models.field import Field, arc_term, arcs, neighbour
from fieldwalk.models.model import Model
from fieldwalk.models.scale import without_penalties

_DEFAULT_MAX_SWEEPS = 2000  # Kim and Lee's limit
_LOCAL_ENERGY_SITES = 8192  # About how many sites the first temperature is estimated from.


@dataclass(frozen=True)
class Geometric:
    """Kim and Lee's annealing schedule [1]_: sweep k is at the temperature `alpha · q · decay ** k`.

    q is the starting labelling's mean local energy: a site's unary cost plus that of all of its edges, each less
    its own minimum. Forbidden terms, and penalties a million times the median term, are left out.

    Parameters
    ----------
    alpha : float
        The first temperature, relative to q.
    decay : float
        The ratio of each temperature to the one before.
    patience : int
        Stop after this many sweeps without a new low, counted from the chain's highest energy.

    References
    ----------
    .. [1] W. Kim and K. M. Lee, "Scanline sampler without detailed balance: an efficient MCMC for MRF
       optimization", CVPR 2014.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> model = fw.Grid([[0, 4], [1, 0], [0, 4]], fw.Potts(2))
    >>> best = fw.minimize(model, "scanline", init=[1, 1, 1], schedule=fw.Geometric(decay=0.8, patience=20))
    >>> best.labels.tolist(), best.stopped
    ([0, 0, 0], 'patience')
    """

    alpha: float = 0.5
    decay: float = 0.995
    patience: int = 200

    def __post_init__(self) -> None:
        if not (0 <= self.alpha < inf and 0 < self.decay <= 1 and self.patience >= 1):
            raise ValueError(f"a schedule needs alpha >= 0, 0 < decay <= 1 and patience >= 1, not {self}")


Temperatures: TypeAlias = Geometric | Sequence[float] | Array | None


def check_schedule(schedule: Temperatures) -> Geometric | Array:
    if schedule is None:
        return Geometric()
    if isinstance(schedule, Geometric):
        return schedule
    temperatures = real_array(schedule, "schedule").astype(float)
    if temperatures.ndim != 1 or not (temperatures >= 0).all():
        raise ValueError("schedule must be Geometric(...) or a sequence of temperatures, none negative or NaN")
    return temperatures


@kernel
def _list_local_terms(field: Field, labels: Array, stride: int, terms: Array) -> tuple[int, int]:
    """List the terms of every `stride`-th site, each less its minimum. Return the numbers of terms and sites.

    A term that is not positive is overwritten by the next, and a site is skipped if its terms might not fit.
    """
    n_terms = 0
    n_sites = 0
    for site in range(0, len(labels), stride):
        first_arc, stop_arc = arcs(field.edges, site)
        degree = stop_arc - first_arc
        if labels[site] < 0 or n_terms + degree >= len(terms):
            continue
        n_sites += 1
        min_unary = np.inf
        for label in range(field.cost.size):
            min_unary = min(min_unary, field.unary[site, label])
        terms[n_terms] = field.unary[site, labels[site]] - min_unary
        if terms[n_terms] > 0:
            n_terms += 1
        for arc in range(first_arc, stop_arc):
            other_label = labels[neighbour(field.edges, site, arc)]
            if other_label >= 0:
                weight, table = arc_term(field.edges, site, arc)
                cost = weight * pair_cost(field.cost, table, labels[site], other_label)
                terms[n_terms] = cost - min_pair_term(field.cost, weight, table)
                if terms[n_terms] > 0:
                    n_terms += 1
    return n_terms, n_sites


def local_energy(model: Model, labels: Array) -> float:
    """The mean local energy, q in `Geometric`, estimated from evenly spaced sites."""
    stride = max(int(np.count_nonzero(labels >= 0)) // _LOCAL_ENERGY_SITES, 1)
    padded_row_length = prod(model.shape[1:]) + 1
    while gcd(stride, padded_row_length) > 1:  # A common factor would keep the sites to a few columns.
        stride += 1
    max_sites = len(labels) // stride + 2
    terms = np.empty(int(max_sites * (model.degree + 1)), np.float32)
    n_terms, n_sites = _list_local_terms(model.field, labels, stride, terms)
    return float(without_penalties(terms[:n_terms]).sum(dtype=float) / max(n_sites, 1))


class _StallCounter:
    """Counts the sweeps since a chain's last new low. A hot chain climbs first, so lows count from its peak."""

    def __init__(self) -> None:
        self.sweeps = 0
        self._peak = -inf
        self._low = inf

    def observe(self, energy: float) -> None:
        if energy > self._peak:
            self._peak = energy
            self._low = energy
            self.sweeps = 0
        elif energy < self._low:
            self._low = energy
            self.sweeps = 0
        else:
            self.sweeps += 1


def anneal(search: Search, sampler: Kernel, schedule: Geometric | Array) -> str:
    """Anneal from the search's labelling, and say why it stopped."""
    # The sampler writes each new best labelling straight into `search.labels`, unless its sweeps may be dropped.
    best = search.labels.copy() if search.may_drop_steps else search.labels
    state = State(search.labels.copy(), draw_key(search.run.random), best=best)
    state.lowest[0] = search.energy
    if isinstance(schedule, Geometric):
        first_temperature = schedule.alpha * local_energy(search.model, search.labels)
        if search.max_sweeps == inf:
            search.max_sweeps = _DEFAULT_MAX_SWEEPS
        schedule_length = search.max_sweeps
        patience: float = schedule.patience
    else:
        schedule_length = len(schedule)
        patience = inf

    stall = _StallCounter()
    while not (stopped := search.stop_reason()) and state.sweeps < schedule_length and stall.sweeps < patience:
        sweeps_left = min(schedule_length, search.max_sweeps) - state.sweeps
        n_sweeps = int(min(sweeps_left, patience - stall.sweeps, search.run.steps_between_checks(sampler.effort)))
        sweep_numbers = state.sweeps + np.arange(n_sweeps)
        if isinstance(schedule, Geometric):
            temperatures = first_temperature * schedule.decay**sweep_numbers
        else:
            temperatures = schedule[sweep_numbers]
        energies = search.in_time(sampler.advance, state, temperatures, search.pool)
        if best is not search.labels and state.lowest[0] < search.energy:
            search.labels = best.copy()
        for energy in energies.tolist():
            stall.observe(energy)
        if len(energies):
            best_energies = np.minimum.accumulate(np.minimum(energies, search.energy))
            search.energy = float(best_energies[-1])
            search.record(best_energies, sweeps=len(best_energies))

    if not isinstance(schedule, Geometric) and state.sweeps == schedule_length:
        return "schedule"
    return stopped or "patience"
