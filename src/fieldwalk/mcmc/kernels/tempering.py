"""Parallel tempering over any kernel, and with crossover the population sampler of Kim, Park and Lee.

Hotter replicas of a chain run beside it, and neighbours on the ladder of temperatures exchange their labellings. A
crossover exchanges each connected piece on which they differ separately, so it is still accepted on large models.

W. Kim, J. Park and K. M. Lee, "Stereo matching using population-based MCMC", IJCV 83, 2009.
"""

from dataclasses import dataclass
from math import exp

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.random import draw_key, scalar_uniform
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import Kernel, State, advance_each, split_at_multiples
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.energies import field_energy
from fieldwalk.models.factors import relabel
from fieldwalk.models.field import Field, arcs, neighbour
from fieldwalk.models.model import Model

# Frequent exchanges move labellings along the ladder sooner, but each round of them returns to Python.
_EFFORT_BETWEEN_EXCHANGES = 4e4
_MAX_SWEEPS_BETWEEN_EXCHANGES = 32
_CROSSOVER_EFFORT_PER_SITE = 10

# A longer pilot spaces the ladder more evenly, but delays the sampling.
_PILOT_EFFORT = 2e7  # For each temperature.
_MIN_PILOT_SWEEPS = 16
_MAX_PILOT_SWEEPS = 512
_PILOT_WARMUP_DIVISOR = 4  # The first quarter at each temperature is discarded.

# Closer temperatures exchange more often, but every one more is another replica to sweep.
_MAX_REPLICAS = 24
_SPACING = 1.3  # The relative step in T, times the standard deviation of E / T. About a third of exchanges succeed.
_MAX_RELATIVE_STEP = 0.6  # For a chain whose energy hardly varies.
_MIN_DEVIATION = 1e-9  # Avoids dividing by zero.

# The ladder ends at a temperature where this share of the labels differs after this many sweeps.
_HOT_SHARE = 0.33
_HOT_SWEEPS = 8


@kernel
def crossover(field: Field, cold: Array, hot: Array, gap: float, key: np.uint64, piece: Array, seen: Array) -> None:
    """Offer to exchange each connected piece on which two labellings differ, where `gap` is their difference in 1 / T.

    A piece's surroundings are the same in both, so the energy ΔE that `cold` gains is what `hot` loses. The exchange
    is kept with probability 1 / (1 + exp(gap · ΔE)), which is Barker's rule.

    `piece` and `seen` are workspace with an entry for each site, and `seen` must start false.
    """
    for start in range(len(cold)):
        if cold[start] == hot[start] or seen[start]:
            continue

        # Breadth-first search, with `piece` as the queue.
        piece[0] = start
        seen[start] = True
        size = 1
        head = 0
        while head < size:
            site = piece[head]
            head += 1
            first, stop = arcs(field.edges, site)
            for arc in range(first, stop):
                other = neighbour(field.edges, site, arc)
                if cold[other] != hot[other] and not seen[other]:
                    piece[size] = other
                    seen[other] = True
                    size += 1

        delta_energy = 0j
        for site in piece[:size]:
            cold_label = cold[site]
            delta_energy += relabel(field, cold, site, hot[site])
            hot[site] = cold_label

        added_forbidden_terms = delta_energy.imag
        if added_forbidden_terms == 0:
            rejected = scalar_uniform(key, start) * (1 + np.exp(gap * delta_energy.real)) >= 1
        else:
            rejected = added_forbidden_terms > 0
        if rejected:
            for site in piece[:size]:
                cold[site], hot[site] = hot[site], cold[site]


def pilot_ladder(sampler: Kernel, start: Array, temperature: float, key: np.uint64, pool: WorkerPool) -> Array:
    """Multiples of `temperature` at which about a third of exchanges succeed, up to where labels change freely.

    One chain is heated step by step, and the spread of its energy at each temperature sets the next step.
    """
    state = State(start.copy(), key)
    sweeps = int(np.clip(_PILOT_EFFORT / sampler.effort, _MIN_PILOT_SWEEPS, _MAX_PILOT_SWEEPS))
    warmup = sweeps // _PILOT_WARMUP_DIVISOR
    untimed_pool = WorkerPool(pool.threads)  # A temperature that has been begun is finished.
    ratios = [1.0]
    while len(ratios) < _MAX_REPLICAS and not pool.overdue():
        current = temperature * ratios[-1]
        energies = sampler.advance(state, np.full(sweeps, current), untimed_pool)
        deviation = np.minimum(energies[warmup:], FORBIDDEN).std() / current

        # The energy of a frozen chain varies as little as that of a very hot one, so the labels decide when to stop.
        before = state.labels.copy()
        sampler.advance(state, np.full(_HOT_SWEEPS, current), untimed_pool)
        n_changed = np.count_nonzero(before != state.labels)
        n_live = np.count_nonzero(before >= 0)
        if len(ratios) > 1 and n_changed > _HOT_SHARE * n_live:
            break

        relative_step = min(_SPACING / max(deviation, _MIN_DEVIATION), _MAX_RELATIVE_STEP)
        ratios.append(ratios[-1] * (1 + relative_step))
    return np.array(ratios)


@dataclass
class _Replicas:
    """One chain's ladder, from cold to hot. The first state is the chain's own."""

    states: list[State]
    energies: Array
    """Each replica's energy after its latest sweep."""
    random: np.random.Generator


class Tempering:
    """The `Kernel` that runs `base` at each of `ratios` times the temperature. The first ratio is 1."""

    def __init__(self, model: Model, base: Kernel, ratios: Array, with_crossover: bool) -> None:
        self.model = model
        self.base = base
        self.ratios = ratios
        self.with_crossover = with_crossover
        crossover_effort = _CROSSOVER_EFFORT_PER_SITE * len(model.site_mask) if with_crossover else 0
        self.effort = (base.effort + crossover_effort) * len(ratios)
        self._interval = int(np.clip(_EFFORT_BETWEEN_EXCHANGES / base.effort, 1, _MAX_SWEEPS_BETWEEN_EXCHANGES))

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        if state.kernel_state is None:
            state.kernel_state = self._make_replicas(state)
        replicas = state.kernel_state
        cold_energies = [np.zeros(0)]
        for part in split_at_multiples(temperatures, state.sweeps, self._interval):
            n_intervals, into_interval = divmod(state.sweeps, self._interval)
            if n_intervals > 0 and into_interval == 0 and part[0] > 0:
                self._exchange(replicas, betas=1 / (part[0] * self.ratios), parity=n_intervals % 2)
            traces = advance_each(self.base, replicas.states, np.outer(self.ratios, part), pool)
            cold_energies.append(traces[0])
            if any(len(trace) < len(part) for trace in traces):
                break
            replicas.energies[:] = [trace[-1] for trace in traces]
        return np.concatenate(cold_energies)

    def _make_replicas(self, state: State) -> _Replicas:
        random = np.random.default_rng(state.key)
        hotter = [State(state.labels.copy(), draw_key(random)) for _ in self.ratios[1:]]
        return _Replicas(states=[state, *hotter], energies=np.zeros(len(self.ratios)), random=random)

    def _exchange(self, replicas: _Replicas, betas: Array, parity: int) -> None:
        """Offer exchanges to every other pair. The pairs alternate, which carries labellings steadily along the ladder.

        An exchange is accepted with probability min(1, exp((β_cold − β_hot) · (E_cold − E_hot))).
        """
        if parity == 0:  # A jump may have changed the chain's own labels since its last sweep.
            replicas.energies[0] = field_energy(self.model.field, replicas.states[0].labels)
        for i in range(parity, len(betas) - 1, 2):
            cold = replicas.states[i].labels
            hot = replicas.states[i + 1].labels
            gap = betas[i] - betas[i + 1]
            log_ratio = gap * (replicas.energies[i] - replicas.energies[i + 1])
            if replicas.random.random() < exp(min(log_ratio, 0)):
                cold[:], hot[:] = hot.copy(), cold.copy()
            if self.with_crossover:
                piece = np.empty(len(cold), np.int32)
                seen = np.zeros(len(cold), bool)
                crossover(self.model.field, cold, hot, gap, draw_key(replicas.random), piece, seen)
