"""A search's model as a problem with float64 duals, for the methods that work on its linear relaxation."""

import threading
from collections.abc import Callable
from contextlib import suppress
from math import inf

import numpy as np

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.punctuality import unless_overdue
from fieldwalk.inference.minimising.descent import CLOSED_GAP, ensure_labelling
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.scale import has_whole_energies
from fieldwalk.solvers.dual.node import Node
from fieldwalk.solvers.dual.reading import adopt_messages, read_model, to_labelling, to_labels
from fieldwalk.solvers.messages import Messages
from fieldwalk.solvers.rounding import SUM_ROUNDING

# Unless all energies are whole numbers, no float arithmetic can close a gap to nothing. These shares of the excess
# energy are what a proof aims for, and what counts as one. The second leaves room for HiGHS' tolerances.
_TARGET_GAP = 1e-11
_PROVED_GAP = 1e-9
_ENERGY_ROUNDING = 10 * SUM_ROUNDING  # Of the energy itself: what the allowances in it and in the bound come to
_MAX_WHOLE_GAP = 0.999


class Relaxation:
    """The duals start from `messages`, if there are any. `run` does some work on the `node`, and says how it ended."""

    def __init__(self, search: Search, messages: Messages | None) -> None:
        ensure_labelling(search)
        self.search = search
        self._messages = messages
        self._lock = threading.Lock()
        self._is_open = True
        self._is_proved = False

    def run(self, work: Callable[[], None]) -> str:
        """On a large model the work is dropped at the time limit, so it must tell the search only through `publish`."""

        def start_and_work() -> None:
            self._start()
            try:
                work()
            finally:
                self.publish(sweeps=0)

        search = self.search
        try:
            with suppress(OutOfTime):
                if search.may_drop_steps:
                    unless_overdue(search.run, start_and_work, winds_up=True)
                else:
                    start_and_work()
        finally:
            with self._lock:
                self._is_open = False
        if self._is_proved:
            return "optimal"
        return search.stop_reason() or ("converged" if search.gap_exceeds(CLOSED_GAP) else "gap")

    def _start(self) -> None:
        search = self.search
        model = search.model
        problem = read_model(model)
        self._is_whole = has_whole_energies(model)
        self._published = to_labelling(model, problem, search.labels)
        self.problem = problem
        self.node = node = Node(problem, self._published, search.pool)
        node.bound = max(search.bound, model.floor - SUM_ROUNDING * abs(model.floor))
        if self._messages is None:
            node.evaluate()
        else:
            adopt_messages(problem, self._messages, search.pool)
            self._messages = None
            node.ascend(n_passes=0)

    @property
    def _rounding(self) -> float:
        """A negative floor means that there are negative terms, whose size the energy may hide."""
        energy = self.node.energy if self.node.energy < inf else 0.0
        return _ENERGY_ROUNDING * (abs(energy) + max(-self.search.model.floor, 0))

    @property
    def _has_unit_steps(self) -> bool:
        """Whether energies are whole numbers, and small enough that rounding cannot hide a difference of 1."""
        return self._is_whole and 2 * self._rounding < _MAX_WHOLE_GAP

    @property
    def tolerance(self) -> float:
        """The gap at which to stop."""
        return _MAX_WHOLE_GAP if self._has_unit_steps else _TARGET_GAP * self.search.excess + self._rounding

    def publish(self, sweeps: int = 1) -> None:
        """Give the search the node's labelling and bound."""
        search = self.search
        node = self.node
        labelling = node.original_labelling
        with self._lock:
            if not self._is_open:
                return
            search.bound = max(search.bound, min(node.bound, FORBIDDEN))
            sweeps = int(min(sweeps, search.max_sweeps - search.sweeps))
            if node.energy < inf and (search.energy >= FORBIDDEN or not np.array_equal(labelling, self._published)):
                self._published = labelling
                search.accept(to_labels(search.model, self.problem, labelling), sweeps)
            else:
                search.record(np.array([search.energy]), sweeps)

            # Only an exact proof makes the bound equal to the energy.
            is_infeasible = node.energy == inf and node.bound >= FORBIDDEN
            search.proved_optimal |= is_infeasible or (self._has_unit_steps and node.gap <= _MAX_WHOLE_GAP)
            is_within_tolerance = node.gap <= _PROVED_GAP * search.excess + self._rounding
            is_within_tolerance |= search.energy == search.model.floor  # Listed costs may cancel, and hide their size.
            self._is_proved = search.proved_optimal or (is_within_tolerance and not self._has_unit_steps)

    def checkpoint(self, sweeps: int = 1) -> None:
        """Publish, and raise `OutOfTime` if the search must stop."""
        self.publish(sweeps)
        if self.search.stop_reason():
            raise OutOfTime
