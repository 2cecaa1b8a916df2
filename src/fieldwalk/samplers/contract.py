"""The contract between Markov kernels and what drives them: annealing, tempering and `sample`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from fieldwalk.compute.crew import Crew
from fieldwalk.compute.jit import inline
from fieldwalk.compute.memory import Array


class Ledger(NamedTuple):
    """Where a compiled kernel reports its sweeps, through `record`. The arrays are a `State`'s."""

    labels: Array
    tally: Array
    best: Array
    lowest: Array
    draws: Array
    every: int
    origin: int
    key: np.uint64
    first: int
    """The number of the call's first sweep."""
    energies: Array


@dataclass
class State:
    """One Markov chain. Labellings and energies are the field's, not the model's."""

    labels: Array
    key: np.uint64
    """With `sweeps`, this fixes all of the chain's random numbers."""
    sweeps: int = 0
    best: Array = field(default_factory=lambda: np.zeros(0, np.int16))
    """If it is not empty, it receives the labelling after any sweep that lowers `lowest`."""
    lowest: Array = field(default_factory=lambda: np.full(1, np.inf))
    tally: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    """If it is not empty, each sweep adds an estimate of each site's marginal. Its rows are whole quads."""
    draws: Array = field(default_factory=lambda: np.zeros((0, 0), np.int16))
    """Row i receives the labelling when `sweeps` reaches `origin + (i + 1) · every`."""
    every: int = 1
    origin: int = 0
    memory: Any = None
    """Whatever else the kernel keeps for this chain."""

    def ledger(self, energies: Array) -> Ledger:
        """The ledger for the next `len(energies)` sweeps, which it fills with NaN until they are made."""
        energies.fill(np.nan)
        kept = (self.tally, self.best, self.lowest, self.draws, self.every, self.origin)
        return Ledger(self.labels, *kept, self.key, self.sweeps, energies)


@inline
def record(ledger: Ledger, sweep: int, energy: float) -> None:
    """Report the energy after a call's sweep number `sweep`."""
    ledger.energies[sweep] = energy
    if energy < ledger.lowest[0]:
        ledger.lowest[0] = energy
        for site in range(len(ledger.best)):
            ledger.best[site] = ledger.labels[site]
    made = ledger.first + sweep + 1 - ledger.origin
    if made % ledger.every == 0 and 0 < made // ledger.every <= len(ledger.draws):
        for site in range(len(ledger.labels)):
            ledger.draws[made // ledger.every - 1, site] = ledger.labels[site]


class Kernel(Protocol):
    """A sampler that has been prepared for one model."""

    effort: float
    """The work in one sweep, in the units of `Model.effort`."""

    def advance(self, state: State, temperatures: Array, crew: Crew) -> Array:
        """Make one sweep at each temperature, and return the energy after each.

        If the crew's time runs out, fewer energies come back, and a further sweep may be half done.
        """
