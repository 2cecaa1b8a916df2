"""The running record of one minimisation: the best labelling so far, the best bound, and the trace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, TypeVar

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.punctuality import unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.display.panels import Panel, chart
from fieldwalk.display.result import Displayed
from fieldwalk.inference.minimising.budget import CLOSED_GAP, WIDE_GAP
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.model import Model
from fieldwalk.models.scale import has_whole_energies, ordinary_cost
from fieldwalk.solvers.rounding import SUM_ROUNDING

Outcome = TypeVar("Outcome")

_MAX_QUICK_TABLE_ENTRIES = 1e6  # With no more pairs of labels over all arcs, any step takes milliseconds.

# If every energy is a whole number, a gap below 1 proves optimality. It must be below by more than rounding, and the
# energy must be in the range where float32 holds whole numbers exactly.
_WHOLE_GAP_RELATIVE_MARGIN = 1e-15
_WHOLE_GAP_ABSOLUTE_MARGIN = 1e-6
_MAX_WHOLE_FLOAT32 = 2**24


@dataclass(frozen=True)
class Trace:
    """The progress of a minimisation, as arrays of equal length.

    Attributes
    ----------
    seconds : ndarray
        The time since the call. Sweeps made in one short burst share its time evenly.
    sweep : ndarray
        The number of sweeps made.
    energy : ndarray
        The lowest energy so far.
    lower_bound : ndarray
        The highest lower bound so far, or −inf.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> model = fw.Grid([[0, 4], [1, 0], [0, 4]], fw.Potts(2))
    >>> trace = fw.minimize(model, "icm", init=[1, 1, 1]).trace
    >>> trace.sweep.tolist()
    [0, 1, 2, 3]
    >>> trace.energy.tolist()
    [8.0, 4.0, 1.0, 1.0]
    """

    seconds: Array
    sweep: Array
    energy: Array
    lower_bound: Array


@dataclass(frozen=True, repr=False)
class Solution(Displayed):
    """What `minimize` returns.

    Attributes
    ----------
    labels : ndarray of int32
        The best labelling found, with −1 at masked sites.
    energy : float
        `model.energy(labels)`.
    lower_bound : float or None
        A value that no labelling's energy is below, from the methods that give one.
    trace : Trace
        The energy and the bound over time. `plot` draws them.
    stopped : str
        Why the search ended: "optimal", "gap", "converged", "stalled", "schedule", "patience", "max_sweeps" or
        "time_limit". "stalled" is the default's word for giving up with no bound near its energy.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> best = fw.minimize(fw.Grid([[0, 4], [1, 0], [0, 4]], fw.Potts(2)))
    >>> best.labels.tolist()
    [0, 0, 0]
    >>> best.summary()
    {'energy': 1.0, 'lower_bound': 1.0, 'gap': 0.0, 'stopped': 'optimal'}
    """

    labels: Array
    energy: float
    lower_bound: float | None
    trace: Trace
    stopped: str

    def summary(self) -> dict[str, Any]:
        """The energy, the lower bound, the gap between them and the reason for stopping, as plain values."""
        gap = None if self.lower_bound is None else self.energy - self.lower_bound
        return {"energy": self.energy, "lower_bound": self.lower_bound, "gap": gap, "stopped": self.stopped}

    def panels(self) -> list[Panel]:
        return [Panel("Labels", self.labels, "labels"), self.progress_chart()]

    def progress_chart(self) -> Panel:
        def draw(axes: Any) -> None:
            trace = self.trace
            axes.plot(trace.seconds, trace.energy, ".-", drawstyle="steps-post", label="lowest energy")
            if self.lower_bound is not None:
                axes.plot(trace.seconds, trace.lower_bound, ".-", drawstyle="steps-post", label="lower bound")
            axes.set(xlabel="seconds", ylabel="energy")
            axes.legend()

        return chart("Energy over time", draw)


class Search:
    """What a method reads its limits from and reports to.

    Labellings, energies and bounds are the field's: labellings are packed, and energies lack the model's offset.
    """

    def __init__(self, model: Model, run: Run, max_sweeps: int | None) -> None:
        self.model = model
        self.run = run
        self.pool = run.pool
        self.max_sweeps = inf if max_sweeps is None else max_sweeps
        self.labels = model.site_mask
        self.energy = inf
        self.bound = -inf
        self.sweeps = 0
        self.proved_optimal = False
        self._is_exact = False
        self._trace_parts: list[Array] = []
        """Each has a row for each field of `Trace`."""
        self._last_record_seconds = 0.0

    @property
    def may_drop_steps(self) -> bool:
        """Whether there is a time limit, and the model is so large that one step could overrun it."""
        table_entries = len(self.model.site_mask) * self.model.degree * self.model.n_labels**2
        return self.run.time_limit < inf and table_entries > _MAX_QUICK_TABLE_ENTRIES

    def in_time(self, step: Callable[..., Outcome], *arguments: Any) -> Outcome:
        """Take a step that does not watch the clock, and does not change the search. It may raise `OutOfTime`."""
        return unless_overdue(self.run, step, *arguments) if self.may_drop_steps else step(*arguments)

    def energy_of(self, labels: Array) -> float:
        if self._is_exact and (energy := self.model.packed_energy(labels)) < FORBIDDEN:
            return energy - self.model.offset
        return self.model.field_energy(labels) + self.model.label_energy(labels)

    def use_exact_energies(self) -> None:
        """Read the unary costs in float64 from now on. That is slower, but those of a QUBO can be large and cancel."""
        self._is_exact = True
        if self.energy < inf:
            self.energy = self.energy_of(self.labels)

    def offer(self, labels: Array, sweeps: int = 0) -> None:
        """Keep `labels`, without a copy, if it is the best so far, and count the `sweeps` that it took."""
        energy = self.energy_of(labels)
        if energy <= self.energy:
            self.labels = labels
            self.energy = energy
        self.record(np.array([self.energy]), sweeps)

    def accept(self, labels: Array, sweeps: int = 1) -> None:
        """Keep `labels`, which exact moves have made no worse than the best, even if float32 rounding disagrees."""
        self.labels = labels
        self.energy = self.energy_of(labels)
        self.record(np.array([self.energy]), sweeps)

    def record(self, energies: Array, sweeps: int) -> None:
        """Add to the trace the best `energies` in the course of `sweeps` more sweeps, evenly spaced."""
        now = self.run.seconds
        fractions = np.arange(1, len(energies) + 1) / len(energies)
        seconds = self._last_record_seconds + (now - self._last_record_seconds) * fractions
        sweep_counts = self.sweeps + sweeps * fractions
        bounds = np.full(len(energies), self.bound)
        self._trace_parts.append(np.array([seconds, sweep_counts, energies, bounds]))
        self.sweeps += sweeps
        self._last_record_seconds = now
        fraction_done = self.sweeps / max(self.max_sweeps, 1) if self.max_sweeps < inf else None
        self.run.report(f"sweep {self.sweeps}, energy {self.energy + self.model.offset:.8g}", fraction_done)

    @property
    def gap(self) -> float:
        return self.energy - self.bound

    @property
    def excess(self) -> float:
        """How far the energy is above the sum of its terms' minima. Gains and gaps are judged relative to this."""
        return min(abs(self.energy - self.model.floor), self._max_excess)

    def gap_exceeds(self, share: float) -> bool:
        return self.gap > share * self.excess

    def relative_gain(self, step: Callable[[], object]) -> float:
        """Take a step unless the search must stop, and return the share of the excess energy that it gained."""
        energy_before = self.energy
        if not self.stop_reason():
            step()
        if energy_before > self.energy > self.model.floor:
            return (energy_before - self.energy) / self.excess
        return 0.0

    @cached_property
    def _max_excess(self) -> float:
        """One ordinary cost for each site and edge, so that a penalty cannot make every other gain look small."""
        terms_per_site = 1 + self.model.degree / 2
        return len(self.model.site_mask) * terms_per_site * ordinary_cost(self.model)

    @cached_property
    def _has_whole_energies(self) -> bool:
        return has_whole_energies(self.model)

    def _gap_proves_optimality(self) -> bool:
        max_gap = 1 - _WHOLE_GAP_RELATIVE_MARGIN * abs(self.energy) - _WHOLE_GAP_ABSOLUTE_MARGIN
        fits_float32 = self.energy - self.model.floor < _MAX_WHOLE_FLOAT32
        return self.gap < max_gap and fits_float32 and self._has_whole_energies

    def stop_reason(self) -> str | None:
        """The reason to stop now, if there is one: a proof, or the caller's limits."""
        if self.proved_optimal or self._gap_proves_optimality():
            self.proved_optimal = True
            return "optimal"
        if self.sweeps >= self.max_sweeps:
            return "max_sweeps"
        if self.run.overdue():
            return "time_limit"
        return None

    def final_reason(self) -> str:
        """Why the default minimiser stopped, if no proof or limit made it. With no bound, the gap is infinite."""
        floor = self.model.floor
        if self.energy <= floor:  # Every term is at its minimum.
            self.proved_optimal = True
            return "optimal"
        if self.gap_exceeds(WIDE_GAP) and self.excess > SUM_ROUNDING * abs(floor):
            return "stalled"
        return "converged" if self.gap_exceeds(CLOSED_GAP) else "gap"

    def solution(self, stopped: str) -> Solution:
        """The result in the model's own terms, or a `ValueError` if the best labelling is infeasible."""
        energy = self.model.packed_energy(self.labels)
        if energy == inf:
            if self.proved_optimal:
                raise ValueError("the model has no feasible labelling: every one has a forbidden label or pair")
            raise ValueError(
                f"no feasible labelling was found (stopped: {stopped}); the model may have none. "
                "If it has one, pass it as init, or allow more time"
            )
        trace = self._make_trace(energy)
        final_bound = float(trace.lower_bound[-1])
        return Solution(
            labels=self.model.unpack(self.labels),
            energy=energy,
            lower_bound=final_bound if final_bound > -inf else None,
            trace=trace,
            stopped="optimal" if self.proved_optimal else stopped,
        )

    def _make_trace(self, final_energy: float) -> Trace:
        """The trace in the model's energies. They were recorded with rounding, so make them agree with the result."""
        offset = self.model.offset
        seconds, sweeps, field_energies, field_bounds = np.concatenate(self._trace_parts, axis=1)
        field_energies = np.minimum.accumulate(field_energies)
        energies = np.maximum(field_energies + offset, final_energy)
        energies = np.where(field_energies < FORBIDDEN, energies, inf)
        energies[field_energies == field_energies[-1]] = final_energy

        # Adding the offset rounds too, and the offset is itself a long sum.
        bounds = np.minimum(field_bounds + offset - SUM_ROUNDING * abs(offset), final_energy)
        if self.proved_optimal:
            bounds[-1] = final_energy
        return Trace(seconds, np.rint(sweeps).astype(int), energies, bounds)
