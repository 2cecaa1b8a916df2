"""Annealing a two-label model, sixteen replicas at a time, in rounds that double in length."""

from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.lanes import WIDTH
from fieldwalk.inference.minimising.cooling import REFRESH_RATIO, measure_cooling
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.kernels.couplings import CouplingMatrix
from fieldwalk.mcmc.kernels.replicas import Replicas, Sweeps, cross_over
from fieldwalk.solvers.binary.spins import as_ising, flip_best_pairs
from fieldwalk.solvers.binary.terms import HARD, Terms
from fieldwalk.solvers.rounding import EPSILON

_FIRST_SWEEPS = 128
_SKETCH_TEMPERATURES = np.geomspace(1 / 2, 1 / 16, 6)  # Relative to the pilot's first
_MAX_ROUND_SWEEPS = 2**20  # A round's temperatures are held in memory.
_QUENCH_IN_PAIRS = np.array([False, False, True, True, False, False])  # The sweeps at T = 0 that end a round

# Without a time limit, rounds end once they reach these lengths, or if the next would exceed the most work.
_USUAL_SWEEPS = 2**13
_MIN_SWEEPS = 2**8
_MIN_WORK = 6e7  # A small model has longer rounds, until it has had this much.
_MAX_WORK = 2e9
# They end sooner once so many replicas, in so many later rounds, have come back to the lowest energy known.
_MIN_RETURNS = 16
_MIN_IDLE_ROUNDS = 2
_ENERGY_TOLERANCE = 4 * EPSILON  # Relative to the sum of the terms' sizes
_CLOSED_GAP = 1e-13  # Relative to the energy

# Local minima that differ by less than this share of the strongest field do so in the last bits of float32.
_MIN_FLOAT32_DIFFERENCE = 2**-18
_DIFFERENCE_RANK = 1 / 4  # Low, as some replicas may still pay penalties, but the least may be small by chance.

# Work is very roughly nanoseconds.
_WORK_PER_VISIT = 8
_WORK_PER_VECTOR = 1.0  # Of fields that a flip updates
_VECTORS_PER_PRECISE_VECTOR = 3
_TIME_LEFT_SHARE = 0.8  # The most of the time left that a round is planned to take


def is_gap_closed(search: Search) -> bool:
    """The roof's bound is in float64. A gap that would be closed in float32 could hide every cost but the penalties."""
    return search.energy < HARD and search.gap <= _CLOSED_GAP * max(abs(search.energy), abs(search.model.floor))


class SpinAnnealer:
    """Anneals the `sites` of a search that has a labelling. `terms` are theirs, with the other sites as in `labels`.

    Making one runs the pilot, which is also the first annealing.
    """

    def __init__(self, search: Search, terms: Terms, sites: Array, labels: Array) -> None:
        self.search = search
        self.sites = sites
        self._labels = labels
        self._ising = ising = search.in_time(as_ising, terms)
        self._matrix = search.in_time(CouplingMatrix, ising)
        self._degree = terms.degree
        self._tolerance = _ENERGY_TOLERANCE * (abs(ising.biases).sum() + abs(ising.couplings).sum())
        self._lowest = inf
        self._n_returns = 0
        self._n_idle_rounds = 0
        self._unreported_sweeps = 0
        self._round_sweeps = _FIRST_SWEEPS
        self._work = 0.0
        self._sweep_work = len(sites) * (_WORK_PER_VISIT + _WORK_PER_VECTOR * self._degree)
        """That of the latest round. At first it is the most that it can be."""
        self._sweep_seconds = 0.0

        # At the size of the strongest local field among random spins, every spin flips freely.
        hottest = float(np.sqrt((ising.biases**2 + self._matrix.square_sums).max())) or 1.0
        self._is_precise = False
        if self._needs_float64(self._run_pilot(hottest), hottest):
            self._is_precise = True
            self._run_pilot(hottest)

    def _needs_float64(self, energies: Array, strongest_field: float) -> bool:
        """Judged by the replicas' `energies`. No term need show it, since a QUBO adds its costs to its penalties."""
        differences = np.diff(np.sort(energies))
        differences = np.sort(differences[differences > self._tolerance])
        if not len(differences):
            return False
        return bool(differences[int(_DIFFERENCE_RANK * len(differences))] < _MIN_FLOAT32_DIFFERENCE * strongest_field)

    def _run_pilot(self, hottest: float) -> Array:
        """Make the replicas and measure their schedule. Return their energies."""
        search = self.search
        self._replicas = search.in_time(Replicas, self._ising.biases, self._matrix, search.run.random, self._is_precise)
        search.in_time(self._replicas.start)
        if search.may_drop_steps:  # Time may run out while the pilot is still hot.
            self._advance(hottest * _SKETCH_TEMPERATURES, np.zeros(len(_SKETCH_TEMPERATURES), bool))
            self._offer(self._replicas.best[:, 0])
            search.in_time(self._replicas.start)
        self._cooling = measure_cooling(self._replicas, hottest, self._advance)
        return self._finish_round(self._unreported_sweeps)

    @property
    def is_faithful(self) -> bool:
        return self._ising.is_faithful

    def anneal(self, until_time_limit: bool = False) -> None:
        """Make rounds until the gap closes, the time is up or, unless told to use it, the work deserved is done."""
        search = self.search
        while not search.stop_reason() and not is_gap_closed(search):
            if not until_time_limit and self._has_done_enough():
                return
            n_sweeps = min(self._round_sweeps, search.max_sweeps - search.sweeps - len(_QUENCH_IN_PAIRS))
            if self._sweep_seconds and search.run.time_limit < inf:
                seconds_left = search.run.time_limit - search.run.spent
                n_sweeps = min(n_sweeps, _TIME_LEFT_SHARE * seconds_left / self._sweep_seconds)
            self._take_round(max(int(n_sweeps), 1))
            self._round_sweeps = min(2 * self._round_sweeps, _MAX_ROUND_SWEEPS)

    def _has_done_enough(self) -> bool:
        if self._round_sweeps <= _MIN_SWEEPS:
            return False
        is_confirmed = self._n_returns >= _MIN_RETURNS and self._n_idle_rounds >= _MIN_IDLE_ROUNDS
        if is_confirmed or self._work + self._round_sweeps * self._sweep_work > _MAX_WORK:
            return True
        return self._round_sweeps > _USUAL_SWEEPS and self._work > _MIN_WORK

    def _take_round(self, n_sweeps: int) -> None:
        run = self.search.run
        seconds_before = run.spent
        work_before = self._work
        temperatures, in_pairs = self._cooling.schedule(n_sweeps, run.random)
        stages = np.log(temperatures[0] / temperatures) // np.log(REFRESH_RATIO)
        limits = np.flatnonzero(np.diff(stages)) + 1
        self.search.in_time(self._replicas.start)
        for stage, sweeps in enumerate(zip(np.split(temperatures, limits), np.split(in_pairs, limits))):
            if stage:
                self._replicas.refresh()
            if self._advance(*sweeps) is None:
                break
        self._sweep_work = (self._work - work_before) / n_sweeps
        self._sweep_seconds = (run.spent - seconds_before) / n_sweeps
        self._finish_round(n_sweeps)

    def _advance(self, temperatures: Array, in_pairs: Array) -> Sweeps | None:
        """Make sweeps in short bursts. Return None if a limit of the search cuts them short."""
        search = self.search
        n_sites = len(self.sites)
        burst = search.run.steps_between_checks(n_sites * (_WORK_PER_VISIT + _WORK_PER_VECTOR * self._degree))
        n_allowed = int(min(len(temperatures), search.max_sweeps - search.sweeps - self._unreported_sweeps))
        done = Sweeps(np.zeros(len(temperatures)), np.zeros(len(temperatures)))
        for start in range(0, n_allowed, burst):
            if search.run.overdue():
                return None
            part = slice(start, min(start + burst, n_allowed))
            done.rises[part], done.flips[part] = self._replicas.advance(temperatures[part], in_pairs[part])
            self._unreported_sweeps += part.stop - start

        n_visits = n_allowed * n_sites
        n_flips = done.flips.sum()
        if self._is_precise:
            n_vectors = min(n_flips, n_visits) * self._degree * _VECTORS_PER_PRECISE_VECTOR
        elif self._matrix.is_dense:
            n_vectors = n_flips * n_sites / WIDTH
        else:
            n_vectors = min(n_flips, n_visits) * self._degree
        self._work += _WORK_PER_VISIT * n_visits + _WORK_PER_VECTOR * n_vectors
        return done if n_allowed == len(temperatures) else None

    def _finish_round(self, n_sweeps: int) -> Array:
        """Quench each replica's best state, and offer the lowest, improved by the others. Return their energies."""
        search = self.search
        replicas = self._replicas
        if search.may_drop_steps:  # There may be no time to compare the replicas.
            self._offer(replicas.best[:, 0])
        search.in_time(replicas.start, replicas.best)
        self._advance(np.zeros(len(_QUENCH_IN_PAIRS)), _QUENCH_IN_PAIRS)
        if self._matrix.is_dense and n_sweeps >= len(self.sites):  # So that it adds little time
            self._flip_best_pairs()
        energies = search.in_time(replicas.energies, replicas.best)
        earlier_best = 2 * search.labels[self.sites].astype(np.float32) - 1
        best_replica, *other_replicas = np.argsort(energies, kind="stable")
        spins = replicas.best[:, best_replica].copy()
        self._offer(spins)
        if not self._matrix.is_dense:
            piece = np.empty(len(spins), np.int32)
            seen = np.empty(len(spins), bool)
            for other in (*(replicas.best[:, replica] for replica in other_replicas), earlier_best):
                if not search.run.overdue():
                    cross_over(self._matrix.rows, self._ising.biases, spins, other.copy(), piece, seen)
            self._offer(spins)
        lowest = energies.min() if self._matrix.is_dense else replicas.energies(spins[:, None])[0]
        self._count_returns(energies, float(lowest))
        return energies

    def _count_returns(self, energies: Array, lowest: float) -> None:
        if lowest < self._lowest - self._tolerance:
            self._lowest = lowest
            self._n_returns = 0
            self._n_idle_rounds = 0
        else:
            self._n_returns += int(np.count_nonzero(energies <= self._lowest + self._tolerance))
            self._n_idle_rounds += 1

    def _flip_best_pairs(self) -> None:
        best = self._replicas.best
        all_fields = np.ascontiguousarray(self._replicas.exact_fields(best).T)
        for replica, fields in enumerate(all_fields):
            if not self.search.run.overdue():
                spins = best[:, replica].astype(float)
                flip_best_pairs(self._matrix.exact, spins, fields)
                best[:, replica] = spins

    def _offer(self, spins: Array) -> None:
        labels = self._labels.copy()
        labels[self.sites] = spins > 0
        self.search.offer(labels, self._unreported_sweeps)
        self._unreported_sweeps = 0
