"""The running record of one minimisation: the best labelling so far, the best bound, and the trace."""

from dataclasses import dataclass
from math import inf

import numpy as np

from fieldwalk.compute.memory import Array
from fieldwalk.inference.run import Run
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import field_energy
from fieldwalk.models.model import Model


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
    """

    seconds: Array
    sweep: Array
    energy: Array
    lower_bound: Array


@dataclass(frozen=True)
class Solution:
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
    stopped : str
        Why the search ended: "optimal", "converged", "schedule", "patience", "max_sweeps" or "time_limit".
    """

    labels: Array
    energy: float
    lower_bound: float | None
    trace: Trace
    stopped: str

    def __repr__(self) -> str:
        return f"<Solution: energy {self.energy}, lower bound {self.lower_bound}, stopped: {self.stopped}>"


class Search:
    """What a method reads its limits from and reports to. Labellings, energies and bounds are the field's."""

    def __init__(self, model: Model, run: Run, max_sweeps: int | None) -> None:
        self.model, self.run, self.crew = model, run, run.crew
        self.max_sweeps = inf if max_sweeps is None else max_sweeps
        self.labels, self.energy, self.bound, self.sweeps = model.blank, inf, -inf, 0
        self.proved = False
        """Whether `labels` is known to be optimal."""
        self._rows: list[Array] = []
        self._noted = 0.0

    def measure(self, labels: Array) -> float:
        return field_energy(self.model.field, labels) + self.model.label_energy(labels)

    def offer(self, labels: Array, energy: float | None = None, sweeps: int = 0) -> float:
        """Keep `labels` itself if it is the best so far, count `sweeps`, and return its energy."""
        energy = self.measure(labels) if energy is None else energy
        if energy <= self.energy:
            self.labels, self.energy = labels, energy
        self.note(np.array([self.energy]), sweeps)
        return energy

    def note(self, energies: Array, sweeps: int) -> None:
        """Add to the trace the best `energies` in the course of `sweeps` more sweeps."""
        now, share = self.run.seconds, np.arange(1, len(energies) + 1) / len(energies)
        row = np.empty((4, len(energies)))
        row[0], row[1] = self._noted + (now - self._noted) * share, self.sweeps + sweeps * share
        row[2], row[3] = energies, self.bound
        self._rows.append(row)
        self.sweeps, self._noted = self.sweeps + sweeps, now
        done = self.sweeps / max(self.max_sweeps, 1) if self.max_sweeps < inf else None
        self.run.report(f"sweep {self.sweeps}, energy {self.energy + self.model.offset:.8g}", done)

    def limit(self) -> str | None:
        """The name of the caller's limit that has been reached, if any."""
        return "max_sweeps" if self.sweeps >= self.max_sweeps else "time_limit" if self.run.overdue() else None

    def solution(self, stopped: str) -> Solution:
        model = self.model
        energy = model.packed_energy(self.labels)
        if energy == inf:
            if self.proved or self.bound >= FORBIDDEN / 4:
                raise ValueError("the model has no feasible labelling: every one has a forbidden label or pair")
            raise ValueError(
                f"no feasible labelling was found (stopped: {stopped}); the model may have none. "
                "If it has one, pass it as init, or allow more time"
            )
        seconds, sweep, energies, bounds = np.concatenate(self._rows, axis=1)
        last = energies == energies[-1]
        energies = np.where(energies < FORBIDDEN, np.maximum(energies + model.offset, energy), inf)
        energies[last] = energy
        # Adding the offset rounds too, and the offset is itself a long sum.
        bounds = np.minimum(bounds + model.offset - 1e-14 * abs(model.offset), energy)
        if self.proved:
            bounds[-1] = energy
        trace = Trace(seconds, np.rint(sweep).astype(int), energies, bounds)
        bound = float(bounds[-1]) if bounds[-1] > -inf else None
        return Solution(model.unpack(self.labels), energy, bound, trace, "optimal" if self.proved else stopped)
