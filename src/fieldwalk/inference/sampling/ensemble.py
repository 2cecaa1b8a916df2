"""Several chains of one kernel, advanced in step, and the running sums of what they have seen."""

from collections.abc import Callable

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import whole_quads
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.sampling.tallies import combine_tallies
from fieldwalk.mcmc.contract import Kernel, State, advance_each
from fieldwalk.mcmc.kernels.mode_watch import ModeWatch
from fieldwalk.models.model import Model

_FLUSH_INTERVAL = 4096  # Tallies are float32, so after this many sweeps they move to float64.
_PARALLEL_SWEEP_EFFORT = 2e7  # A sweep of more effort takes all the threads. Otherwise each thread takes a chain.


def _evenly_spaced(count: int, available: int) -> Array:
    """The indices of `count` items at even intervals among `available`, ending with the last."""
    return np.arange(1, count + 1) * available // max(count, 1) - 1


def advance_all(sampler: Kernel, states: list[State], temperatures: Array, run: Run) -> Array:
    """Sweep every chain, and return the energies of the sweeps that all of them finished.

    Short sweeps are always finished, so that the chains stay in step. Long ones are abandoned when the run is overdue.
    """
    if sampler.effort > _PARALLEL_SWEEP_EFFORT:
        traces = [np.zeros(0) if run.overdue() else sampler.advance(state, temperatures, run.pool) for state in states]
    else:
        traces = advance_each(sampler, states, np.tile(temperatures, (len(states), 1)), WorkerPool(run.pool.threads))
    n_finished = min(map(len, traces), default=0)
    return np.array([trace[:n_finished] for trace in traces])


def sweep_all(sampler: Kernel, states: list[State], temperatures: Array, run: Run, until: Callable[[], bool]) -> None:
    """Sweep every chain at each temperature, unless `until()` comes true first."""
    per_call = run.steps_between_checks(sampler.effort)
    for done in range(0, len(temperatures), per_call):
        if not until():
            advance_all(sampler, states, temperatures[done : done + per_call], run)


class Ensemble:
    """Chains from `starts`, of which the first `n_counted` give the result. The rest only check it.

    Nothing is tallied or kept before the first `restart`, so the sweeps until then are warm-up.
    """

    def __init__(self, model: Model, sampler: Kernel, starts: list[Array], n_counted: int, run: Run) -> None:
        self.model = model
        self.sampler = sampler
        self.n_counted = n_counted
        self.run = run
        self.states = [State(labels.copy(), draw_key(run.random)) for labels in starts]
        self.sweeps = 0
        """The number of sweeps since `restart`."""
        self._energies: list[Array] = []
        self._tallies = np.zeros((0, 0, 0), np.float32)
        """The chains' own tallies, as one array."""
        self._flushed_tallies: Array | None = None
        """Their earlier sums in float64."""
        self._keep = 0

    @property
    def total_sweeps(self) -> int:
        """The sweeps that each chain has made, warm-up included."""
        return self.states[0].sweeps

    @property
    def _draw_interval(self) -> int:
        return self.states[0].draw_interval

    def restart(self, keep: int = 0, sweeps: int | None = None) -> None:
        """Count all that went before as warm-up. Keep `keep` draws from `sweeps` more, or from however many come."""
        n_sites = len(self.model.site_mask)
        self.sweeps = 0
        self._energies = []
        self._tallies = np.zeros((len(self.states), n_sites, whole_quads(self.model.n_labels)), np.float32)
        self._flushed_tallies = None
        self._keep = keep
        draw_interval = 1 if sweeps is None else max(sweeps // max(keep, 1), 1)
        for chain, state in enumerate(self.states):
            capacity = 2 * keep if chain < self.n_counted else 0  # So that `keep` remain after thinning.
            state.tally = self._tallies[chain]
            state.draws = np.empty((capacity, n_sites), np.int16)
            state.draw_origin = state.sweeps
            state.draw_interval = draw_interval

    def advance(self, sweeps: int, temperature: float, until: Callable[[], bool], planned: int | None = None) -> None:
        """Make `sweeps` more sweeps, unless `until()` comes true first.

        `planned` is the final value of `total_sweeps`, if that is known, for the progress bar.
        """
        stop = self.sweeps + sweeps
        while self.sweeps < stop and not until():
            until_flush = _FLUSH_INTERVAL - self.sweeps % _FLUSH_INTERVAL
            count = min(stop - self.sweeps, self.run.steps_between_checks(self.sampler.effort), until_flush)
            if self._keep:
                if self._sweeps_until_draws_fill() == 0:
                    self._thin_draws()
                count = min(count, self._sweeps_until_draws_fill())
            self._energies.append(advance_all(self.sampler, self.states, np.full(count, temperature), self.run))
            n_finished = self._energies[-1].shape[1]
            self.sweeps += n_finished
            if n_finished < count:
                return
            if self.sweeps % _FLUSH_INTERVAL == 0:
                self._flush_tallies()
            fraction = None if planned is None else self.total_sweeps / planned
            self.run.report(f"sweep {self.total_sweeps}", fraction)

    def retire_idle_jumps(self) -> None:
        """Stop trying any jumps between modes that have proved to be of no use to these chains."""
        if isinstance(self.sampler, ModeWatch):
            self.sampler.retire_idle_jumps(self.states)

    def _flush_tallies(self) -> None:
        if self._flushed_tallies is None:
            self._flushed_tallies = np.zeros(self._tallies.shape)
        self._flushed_tallies += self._tallies
        self._tallies.fill(0)

    def _sweeps_until_draws_fill(self) -> int:
        return 2 * self._keep * self._draw_interval - self.sweeps

    def _thin_draws(self) -> None:
        """Drop every other draw, and take them half as often from now on."""
        for state in self.states:
            state.draws[: self._keep] = state.draws[1::2]
            state.draw_interval *= 2

    def energies(self) -> Array:
        """The field's energies, shaped (chains, sweeps), for all chains."""
        return np.concatenate([np.empty((len(self.states), 0)), *self._energies], axis=1)

    def draws(self) -> Array:
        """The counted chains' draws, shaped (chains, draws, *model.shape)."""
        available = self.sweeps // self._draw_interval if self._keep else 0
        rows = _evenly_spaced(min(available, self._keep), available)
        packed = np.stack([state.draws[rows] for state in self.states[: self.n_counted]])
        sites_first = self.model.unpack(packed.transpose(2, 0, 1))
        return np.moveaxis(sites_first, (-2, -1), (0, 1))

    def marginals(self, temperature: float) -> tuple[Array, Array]:
        """The counted chains' mean marginals, and their standard error at each site, in the model's shape."""
        tallies = self._tallies
        if self._flushed_tallies is not None:
            tallies = (tallies + self._flushed_tallies).astype(np.float32)
        return combine_tallies(self.model, tallies, self.n_counted, temperature, self.run.pool)
