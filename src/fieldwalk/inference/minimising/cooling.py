"""An annealing schedule that a pilot run measures on the model itself.

Sweeps are wasted where a chain forgets its state at once, and where it is frozen. So the pilot cools quickly, and notes
at each temperature how much the replicas remember, and how often they climb. Later annealings spend their sweeps
where both are high. That finds the glass transition of a spin glass, and each of the scales of a penalised model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.mcmc.kernels.replicas import Replicas, Sweeps

REFRESH_RATIO = 256
"""After cooling by this factor, the rounding that hotter sweeps left may matter."""

_PILOT_IN_PAIRS = np.array([True, False] * 4)  # The sweeps at each temperature
_PILOT_STEP = 1.5
_LONG_PILOT_STEP = 2.5  # Where there is little to learn
_MIN_MEMORY = 0.01  # So that a few sweeps are hot enough to free every spin
_LOW_ACTIVITY_SHARE = 0.01  # Of the highest
_MOLTEN_MEMORY = 0.05
_MOLTEN_FLIP_SHARE = 0.6  # Of the spins, in a sweep
_MAX_COOLING = 1e14  # The range of float64
_MAX_PAIR_SHARE = 0.75
_MEMORY_POWER = 2  # Spin glasses do best with a little less, and penalised models with a little more.


class Cooling(NamedTuple):
    """The pilot's temperatures, and what each deserves."""

    log_temperatures: Array
    progress: Array
    """The share of an annealing's sweeps that come before each."""
    pair_shares: Array
    """The share of the sweeps at each that flip pairs."""

    def schedule(self, n_sweeps: int, random: np.random.Generator) -> tuple[Array, Array]:
        """Each sweep's temperature, and whether it flips pairs."""
        progress = (np.arange(n_sweeps) + 0.5) / n_sweeps
        temperatures = np.exp(np.interp(progress, self.progress, self.log_temperatures))
        return temperatures, random.random(n_sweeps) < np.interp(progress, self.progress, self.pair_shares)


def _memory(before: Array, after: Array) -> float:
    """1 if the replicas have not moved, and 0 if they are as far from where they were as from each other."""
    n_changed = np.count_nonzero(before != after) / after.shape[1]
    n_differing = np.count_nonzero(after[:, 1:] != after[:, :-1]) / (after.shape[1] - 1)
    return max(1 - n_changed / max(n_differing, 1 / after.shape[1]), _MIN_MEMORY)


def measure_cooling(replicas: Replicas, hottest: float, advance: Callable[[Array, Array], Sweeps | None]) -> Cooling:
    """Cool the replicas from `hottest` until they no longer climb, or `advance` returns None as a limit is met."""
    temperatures = [hottest]
    memories = []
    activities = []
    pair_shares = []
    refreshed_at = hottest
    while (temperature := temperatures[-1]) > hottest / _MAX_COOLING:
        if temperature < refreshed_at / REFRESH_RATIO:
            replicas.refresh()
            refreshed_at = temperature
        before = replicas.spins.copy()
        done = advance(np.full(len(_PILOT_IN_PAIRS), temperature), _PILOT_IN_PAIRS)
        if done is None or not done.rises.any():
            break

        # A thermal move climbs by about T, so this counts those, and not the moves between ties.
        pair_activity = float(done.rises @ _PILOT_IN_PAIRS) / temperature
        single_activity = float(done.rises @ ~_PILOT_IN_PAIRS) / temperature
        activity = max(pair_activity, single_activity)
        memory = _memory(before, replicas.spins)
        memories.append(memory)
        activities.append(activity)
        pair_shares.append(min((pair_activity / (pair_activity + single_activity)) ** 2, _MAX_PAIR_SHARE))
        is_molten = memory < _MOLTEN_MEMORY and done.flips.mean() > _MOLTEN_FLIP_SHARE * before.size
        is_dull = is_molten or activity < _LOW_ACTIVITY_SHARE * max(activities)
        temperatures.append(temperature / (_LONG_PILOT_STEP if is_dull else _PILOT_STEP))

    if not activities:
        return Cooling(np.log([hottest]), progress=np.zeros(1), pair_shares=np.zeros(1))
    log_temperatures = np.log(temperatures)
    # A hot chain can swing back to where it was, but it remembers no more than any colder one.
    true_memories = np.minimum.accumulate(memories[::-1])[::-1]
    densities = np.append(true_memories**_MEMORY_POWER * activities, 0)
    shares = (densities[:-1] + densities[1:]) * -np.diff(log_temperatures)
    progress = np.append(0, np.cumsum(shares)) / shares.sum()
    return Cooling(log_temperatures, progress, np.append(pair_shares, pair_shares[-1]))
