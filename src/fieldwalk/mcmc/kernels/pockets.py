"""Redrawing whole pockets: connected sets of sites that have several modes, and are narrow enough for elimination.

A jump joins two modes that a search has found. An exact draw reaches every mode of a pocket, found or not. Each pocket
is eliminated once, given a reference labelling round it. Its draws are then independence proposals, and a
Metropolis-Hastings test allows for the neighbours that differ from the reference.
"""

from collections.abc import Callable
from contextlib import suppress
from math import ceil, inf
from threading import Lock
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import Kernel, State, advance_with_move
from fieldwalk.mcmc.patches import differences
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.field import Field, arc_term, arcs, edge_cost, neighbour
from fieldwalk.models.model import Model
from fieldwalk.models.subfield import subfield
from fieldwalk.solvers.exact import ENTRY_WORK, Exact

_MIN_SITES = 12  # Sweeps and jumps cope with fewer.
_MAX_SITES = 2000
_MAX_TRIED = 32  # The largest are tried first.
_MAX_TABLE_ENTRIES = 2e7  # Of a pocket's edges
_MAX_LABEL_ENTRIES = 2.4e7  # The labels times the entries of all pockets' messages: a few tenths of a second

# In the units of `Model.effort`
_EFFORT_PER_DRAW = 5e4
_EFFORT_PER_LABEL = 30
_SWEEP_EFFORT_PER_DRAW_EFFORT = 6
_MAX_SWEEPS_PER_DRAW = 64


class Pocket(NamedTuple):
    sites: Array
    """In ascending order."""
    exact: Exact
    """Their distribution given `reference`, solved."""
    reference: Array


def find_pockets(
    model: Model, is_doubtful: Array, is_tied: Array, reference: Array, temperature: float, overdue: Callable[[], bool]
) -> list[Pocket]:
    """The connected sets of doubtful sites that can be eliminated at small cost.

    Each takes in the sites next to it whose labels tie, since a mode may extend over those, unless it is then too wide.
    """
    if not model.is_pairwise:
        return []
    reference = reference.copy()
    is_doubtful = is_doubtful.copy()
    entries_left = _MAX_LABEL_ENTRIES / model.n_labels
    pockets = []
    for with_ties in (True, False):
        for sites in _candidates(model, is_doubtful, is_tied & with_ties, reference):
            if overdue() or entries_left < 1:
                break
            exact = Exact(subfield(model, sites, reference), WorkerPool(1), entries_left)
            with suppress(ValueError):  # The reference may be infeasible round it.
                if exact.work < inf and exact.solve(temperature):
                    entries_left -= exact.work / ENTRY_WORK
                    is_doubtful[sites] = False
                    pockets.append(Pocket(sites, exact, reference))
    return pockets


def _candidates(model: Model, is_doubtful: Array, is_tied: Array, reference: Array) -> list[Array]:
    """The sites of each connected set of doubtful or tied ones that has some of the first, and a size that may do."""
    unlike = np.where(is_doubtful | is_tied, (reference + 1) % model.n_labels, reference).astype(np.int16)
    parts = differences(model, reference, unlike, _MIN_SITES)
    max_sites = min(_MAX_SITES, _MAX_TABLE_ENTRIES / (model.degree * model.n_labels**2))
    parts = parts.select((parts.sizes <= max_sites) & (parts.sums(is_doubtful[parts.sites]) > 0))
    largest = np.argsort(-parts.sizes, kind="stable")[:_MAX_TRIED]
    return [np.sort(parts.sites[parts.starts[part] : parts.starts[part + 1]]).astype(np.int64) for part in largest]


@inline
def _contains(ascending: Array, site: int) -> bool:
    place = np.searchsorted(ascending, site)
    return bool(place < len(ascending) and ascending[place] == site)


@kernel
def _unforeseen_change(field: Field, sites: Array, proposal: Array, labels: Array, reference: Array) -> float:
    """The change in energy if `sites` take `proposal`, less the change if their neighbours were the reference's."""
    change = 0.0
    for number, site in enumerate(sites):
        first, stop = arcs(field.edges, site)
        for arc in range(first, stop):
            other = neighbour(field.edges, site, arc)
            if labels[other] == reference[other] or _contains(sites, other):
                continue
            weight, table = arc_term(field.edges, site, arc)
            for label, sign in ((proposal[number], 1.0), (labels[site], -1.0)):
                actual = edge_cost(field.cost, weight, table, label, labels[other], FORBIDDEN)
                foreseen = edge_cost(field.cost, weight, table, label, reference[other], FORBIDDEN)
                change += sign * (np.float64(actual) - np.float64(foreseen))
    return change


class PocketDraws:
    """The `Kernel` that makes the sweeps of `base`, and between them proposes a fresh draw for each pocket.

    It must run at the temperature at which the pockets were solved.
    """

    def __init__(self, model: Model, base: Kernel, pockets: list[Pocket]) -> None:
        self.model = model
        self.base = base
        self.pockets = pockets
        self._drawing = Lock()  # An elimination has one workspace, and chains run in parallel.
        draw_effort = sum(_EFFORT_PER_DRAW + _EFFORT_PER_LABEL * model.n_labels * len(each.sites) for each in pockets)
        self._interval = min(ceil(_SWEEP_EFFORT_PER_DRAW_EFFORT * draw_effort / base.effort), _MAX_SWEEPS_PER_DRAW)
        self.effort = base.effort + draw_effort / self._interval

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        return advance_with_move(self.base, self._round, self._interval, state, temperatures, pool)

    def _round(self, state: State, temperature: float) -> None:
        random = np.random.default_rng([int(state.key), state.sweeps, len(self.pockets)])
        self.redraw(state.labels, temperature, random)

    def redraw(self, labels: Array, temperature: float, random: np.random.Generator) -> None:
        for sites, exact, reference in self.pockets:
            with self._drawing:
                (proposal,) = exact.draws(1, random.integers(2**64, dtype=np.uint64))
            change = _unforeseen_change(self.model.field, sites, proposal, labels, reference)
            if change <= temperature * random.exponential():
                labels[sites] = proposal[: len(sites)]
