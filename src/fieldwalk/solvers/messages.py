"""Sequential min-sum message passing: Kolmogorov's TRW-S, and belief propagation.

A site sums its unary costs and messages into a belief θ, and sends min-sum(γ · θ − the message it received) along
each edge ahead. With γ = 1 that is belief propagation. With γ = 1 / (the most edges on either side) the constants
taken out in one pass add up to a lower bound, whatever the messages were.

The bound survives float32. Every term of θ is positive, so its rounding error is a small multiple of θ itself,
and γ is shrunk by that much.
"""

from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.crew import Crew, await_tasks, first_task, next_task
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, Lanes, absolute, floats, ints, lane_sum, maximum, minimum, where
from fieldwalk.compute.memory import (
    Array,
    Buffer,
    aligned_zeros,
    buffer,
    gather,
    load_ints,
    prefetch,
    read_rows,
    scatter,
)
from fieldwalk.models.checks import check_memory
from fieldwalk.models.costs import STASHED, LinearCost, fold, min_message, stash
from fieldwalk.models.field import Field
from fieldwalk.models.graph import Graph
from fieldwalk.models.grid import Grid
from fieldwalk.models.model import Model
from fieldwalk.models.scale import ordinary_cost
from fieldwalk.models.subfield import subfield
from fieldwalk.solvers.weave import (
    Weave,
    deliver,
    far_sites,
    fetch,
    foresee,
    link_of,
    message_at,
    weave_graph,
    weave_grid,
)

_CEILING = 4096  # Messages stop at this many ordinary costs, so that penalties cannot swamp float32.


class _Call(NamedTuple):
    unary: Array
    """(packs, labels, 16), with each site's minimum taken out."""
    share: float
    """γ, or 0 for that of TRW-S."""
    ceiling: float
    rounding: int
    """How many roundings a message can suffer."""
    first: int
    stop: int
    """The range of passes to make. Even ones go forward."""
    labels: Array
    margins: Array
    """If these are not empty, the last pass fills them."""
    bounds: Array
    """Each task's share of the last pass's bound."""
    scratch: Array


@kernel
def _pack_unary(costs: Array, sites: Array, packed: Array, room: Array) -> None:
    read, size = buffer(room, 0), costs.shape[1]
    for pack in range(len(sites)):
        read_rows(costs, load_ints(sites, pack * WIDTH), read)
        least, out = floats(inf), buffer(packed, pack * size * WIDTH)
        for k in range(size):
            least = minimum(read[k], least)
        for k in range(size):
            out[k] = read[k] - least


@inline
def _decide(field: Field, weave: Weave, call: _Call, pack: int, ahead: bool, belief: Buffer, rooms: Buffer) -> None:
    """Choose a pack's labels, given those behind it and the messages from ahead, and say how clear the choice is."""
    size, first, count = field.cost.size, weave.starts[pack], 0
    sites, unary = load_ints(weave.sites, pack * WIDTH), buffer(call.unary, pack * size * WIDTH)
    costs = belief + size
    spare = costs + size
    links = rooms + (size + 3) * weave.schedule.degree
    for k in range(size):
        costs[k] = unary[k]
    for number in range(first, weave.starts[pack + 1]):
        if weave.forward[number] == ahead:
            message = message_at(weave.store, number, rooms + (number - first) * (size + 3))
            for k in range(size):
                costs[k] += message[k]
        else:
            labels = gather(call.labels, 0, far_sites(weave.store, field, number, number - first, sites))
            stash(links, count, link_of(weave.store, field, number, number - first), labels)
            count += 1
    fold(field.cost, links, count, costs, floats(0), costs, spare)
    least, best, label = floats(inf), floats(0), floats(0)
    for k in range(size):
        best, least = where(costs[k] < least, label, best), minimum(costs[k], least)
        label += 1.0
    old = gather(call.labels, 0, sites)
    scatter(call.labels, sites, ints(where(old < 0.0, old, best)))
    if len(call.margins):
        own, rival, label = floats(0), floats(inf), floats(0)
        for k in range(size):
            own, rival = where(label == best, belief[k], own), where(label == best, rival, minimum(belief[k], rival))
            label += 1.0
        buffer(call.margins, 0)[pack] = rival - own


@inline
def _visit(field: Field, weave: Weave, call: _Call, pack: int, ahead: bool, decide: bool, zeros: Buffer) -> Lanes:
    """Pass a pack's messages on, and return its share of the bound."""
    size, store, first, stop = field.cost.size, weave.store, weave.starts[pack], weave.starts[pack + 1]
    belief = zeros + size
    costs = belief + size
    spare = costs + size
    rooms = spare + (2 * size + 8)
    before = after = floats(0)
    for number in range(first, stop):
        fetch(store, number, rooms + (number - first) * (size + 3))
        present = where(link_of(store, field, number, number - first).weight == 0.0, 0.0, 1.0)
        before, after = (before, after + present) if weave.forward[number] else (before + present, after)
    sums, least = buffer(call.unary, pack * size * WIDTH), floats(inf)
    onward = (1 + 12 // size) * (1 if ahead else -1)  # Memory is the limit, so a later pack is prefetched.
    coming = sums + onward * size
    for i in range(0, max(stop - first, 1), 4):
        a = message_at(store, first + i, rooms + i * (size + 3)) if first + i < stop else zeros
        b = message_at(store, first + i + 1, rooms + (i + 1) * (size + 3)) if first + i + 1 < stop else zeros
        c = message_at(store, first + i + 2, rooms + (i + 2) * (size + 3)) if first + i + 2 < stop else zeros
        d = message_at(store, first + i + 3, rooms + (i + 3) * (size + 3)) if first + i + 3 < stop else zeros
        least = floats(inf)
        for k in range(size):
            prefetch(coming + k)
            belief[k] = value = (sums[k] + (a[k] + b[k])) + (c[k] + d[k])
            least = minimum(value, least)
        sums = belief
    if decide:
        _decide(field, weave, call, pack, ahead, belief, rooms)
    error = (3.0 * (before + after) + (call.rounding + 6)) * 2.0**-24
    share = floats(call.share) if call.share else (1.0 - error) / maximum(maximum(before, after), 1.0)
    bound = least * (1.0 - error)
    for number in range(first, stop):
        if weave.forward[number] == ahead:
            room = rooms + (number - first) * (size + 3)
            message, lowest = message_at(store, number, room), floats(inf)
            coming = foresee(store, number + onward * (stop - first), room)
            for k in range(size):
                prefetch(coming + k)
                costs[k] = value = (belief[k] - least) * share - message[k]
                lowest = minimum(value, lowest)
            min_message(field.cost, link_of(store, field, number, number - first), costs, lowest, message, spare)
            for k in range(size if call.ceiling < inf else 0):
                message[k] = minimum(message[k], call.ceiling)
            deliver(store, number, room)
            bound += lowest - absolute(lowest) * error
    return bound


@kernel
def _passes(board: Array, member: int, field: Field, weave: Weave, call: _Call) -> None:
    mine, done, schedule = first_task(board), 0, weave.schedule
    phases, zeros = len(schedule.phases) - 1, buffer(call.scratch[member], 0)
    for turn in range(call.first, call.stop):
        ahead, decide = turn % 2 == 0, turn == call.stop - 1 and len(call.labels) > 0
        for step in range(phases):
            phase = step if ahead else phases - 1 - step
            count = schedule.phases[phase + 1] - schedule.phases[phase]
            while mine < done + count:
                task, bound = schedule.phases[phase] + mine - done, 0.0
                first, stop = schedule.tasks[task], schedule.tasks[task + 1]
                for i in range(stop - first):
                    if i % 64 == 0 and not await_tasks(board, done):
                        return
                    pack = first + i if ahead else stop - 1 - i
                    bound += lane_sum(_visit(field, weave, call, pack, ahead, decide, zeros))
                call.bounds[task] = bound
                mine = next_task(board)
            done += count
    await_tasks(board, done)


class Beliefs(NamedTuple):
    labels: Array
    bound: float
    """A bound on the field's energy, or −inf if the passing is not TRW-S."""


class Messages:
    """The messages of a model. `share` is γ, or 0 for TRW-S."""

    def __init__(self, model: Model, crew: Crew, share: float = 0.0) -> None:
        self.model, self.crew, self.share, self.passes = model, crew, share, 0
        check_memory(len(model.blank) * (model.n_labels + 2) * (8 + 2 * model.degree), "passing messages on this model")
        weave = weave_grid(model) if isinstance(model, Grid) else None
        self._host, self._sites = model, np.zeros(0, int)
        if weave is None:
            if not isinstance(model, Graph):
                self._sites = np.flatnonzero(model.blank == 0)
                self._host = subfield(model, self._sites, model.blank)
            weave = weave_graph(self._host)  # type: ignore[arg-type]
        self._weave, size, cost = weave, model.n_labels, model.field.cost
        self._unary = aligned_zeros((len(weave.sites), size, WIDTH))
        stretch = max(min(len(weave.sites) // crew.threads + 1, 2**20 // size), 2**12 // size, 1)
        crew.map(self._pack, [slice(first, first + stretch) for first in range(0, len(weave.sites), stretch)])
        ceiling = _CEILING * ordinary_cost(model)
        self._ceiling = ceiling if model.reach > ceiling else inf
        self._rounding = 8 + (cost.band if isinstance(cost, LinearCost) else 0)
        self._members = min(crew.threads, int(np.diff(weave.schedule.phases).max()))
        vectors = 5 * size + 8 + (size + 3 + STASHED) * weave.schedule.degree
        self._scratch = aligned_zeros((self._members, vectors * WIDTH))
        self._margins: Array = np.zeros((0, WIDTH), np.float32)
        self.effort = self._host.message_effort
        """The work in one pass."""

    def _pack(self, packs: slice) -> None:
        room = aligned_zeros((self.model.n_labels + 3, WIDTH))
        _pack_unary(self._host.field.unary, self._weave.sites[packs], self._unary[packs], room)

    def advance(self, passes: int, margins: bool = False) -> Beliefs | None:
        """Make `passes` more passes, choosing labels in the last. None if time runs out first."""
        if margins and not len(self._margins):
            self._margins = np.empty(self._weave.sites.shape, np.float32)
        labels, bounds = self._host.blank.copy(), np.zeros(len(self._weave.schedule.tasks) - 1)
        settings = (self._unary, float(self.share), self._ceiling, self._rounding, self.passes, self.passes + passes)
        call = _Call(*settings, labels, self._margins[: None if margins else 0], bounds, self._scratch)
        if not self.crew.run(
            _passes, self._host.field, self._weave, call, work=self.effort * passes, tasks=self._members
        ):
            return None
        self.passes += passes
        bound = (
            -inf
            if self.share
            else self._host.floor + bounds.sum() - 1e-14 * (abs(bounds).sum() + abs(self._host.floor))
        )
        if self._host is not self.model:
            bound += self.model.unary_floor + self._host.offset
        return Beliefs(self._on_model(labels, -1), float(bound))

    def margins(self) -> Array:
        """By how much each site's belief preferred its label to any other, when margins were last asked for."""
        margins = np.empty(len(self._host.blank), np.float32)
        margins[self._weave.sites] = self._margins
        margins[self._host.blank < 0] = inf
        return self._on_model(margins, inf)

    def _on_model(self, values: Array, dead: float) -> Array:
        if self._host is self.model:
            return values
        spread = np.full(len(self.model.blank), dead, values.dtype)
        spread[self._sites] = self._host.crop(values)
        return spread
