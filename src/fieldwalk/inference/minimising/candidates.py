"""`minimize` on a `CandidateGrid`: passes of messages, until they stop paying."""

from math import inf
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising.budget import WIDE_GAP
from fieldwalk.inference.minimising.search import Solution, Trace
from fieldwalk.models.candidates import CandidateGrid
from fieldwalk.models.checks import whole_number
from fieldwalk.solvers.candidate_messages import TREE_SHARE, CandidateMessages

_SHARES = {"auto": TREE_SHARE, "trws": TREE_SHARE, "bp": 1.0}
_PASSES_PER_ROUND = 5  # Odd, so that the passes that decode run both ways. An energy costs about as much as these.
# As shares of the excess energy: the gap that is closed enough, and the gain that makes a round worth its time
_CLOSED_GAP = 1e-4
_MIN_GAIN = 1e-4
_PATIENCE = 3  # Rounds without such a gain
_ROUNDING = 1e-6  # Of a bound, relative to the excess energy: messages are summed in float32.


def minimize_candidates(
    model: CandidateGrid, method: str, init: Any, schedule: Any, max_sweeps: int | None, run: Run
) -> Solution:
    """The best of the start and of the labellings that the messages give."""
    if method not in _SHARES or schedule is not None:
        raise ValueError(f'a CandidateGrid takes the methods "auto", "trws" and "bp" with no schedule, not {method!r}')
    limit = inf if max_sweeps is None else whole_number(max_sweeps, "max_sweeps", 0)
    labels = _start(model, init)
    energy = model.energy(labels)
    floor = float(model.unary.min(axis=-1).sum(dtype=float))
    has_bound = _SHARES[method] == TREE_SHARE
    bound = floor if has_bound else -inf
    sweeps = 0
    records = [(run.seconds, sweeps, energy, bound)]

    messages = None
    idle_rounds = 0
    while not (stopped := _stop_reason(energy, bound, floor, idle_rounds, sweeps >= limit, run)):
        messages = messages or CandidateMessages(model, run.pool, _SHARES[method])
        passes = int(min(_PASSES_PER_ROUND, limit - sweeps))
        new_bound = _run_round(messages, passes, run)
        if new_bound is None:
            continue
        sweeps += passes
        proposal = messages.labels()
        new_energy = model.energy(proposal)
        gain = max(energy - new_energy, new_bound - bound if has_bound else 0)
        if new_energy < energy:
            labels, energy = proposal, new_energy
        if has_bound:
            bound = min(max(bound, new_bound - _ROUNDING * (new_bound - floor)), energy)
        idle_rounds = 0 if gain > _MIN_GAIN * (energy - floor) else idle_rounds + 1
        records.append((run.seconds, sweeps, energy, bound))
        run.report(f"sweep {sweeps}, energy {energy:.8g}", sweeps / limit if limit < inf else None)
    if stopped == "converged" and method == "auto" and energy - bound > WIDE_GAP * (energy - floor):
        stopped = "stalled"
    return candidate_solution(model, labels, records, stopped)


def candidate_solution(model: CandidateGrid, labels: Array, records: list[Any], stopped: str) -> Solution:
    """A result from `records` of (seconds, sweeps, energy, bound), the last of which is that of `labels`."""
    seconds, sweeps, energies, bounds = (np.array(column) for column in zip(*records))
    return Solution(
        labels=np.where(model.live, labels, -1).astype(np.int32),
        energy=float(energies[-1]),
        lower_bound=float(bounds[-1]) if bounds[-1] > -inf else None,
        trace=Trace(seconds, sweeps, energies, bounds),
        stopped=stopped,
    )


def _start(model: CandidateGrid, init: Any) -> Array:
    """`init`, or each site's cheapest candidate if that is better. Messages do not depend on it."""
    cheapest = model.unary.argmin(axis=-1)
    if isinstance(init, str) and init not in ("wta", "wts", "random"):
        raise ValueError(f'init must be "wts", "wta", "random" or a labelling, not {init!r}')
    if init is None or isinstance(init, str):
        return cheapest
    return min(model.checked_labels(init, "init"), cheapest, key=model.energy)


def _run_round(messages: CandidateMessages, passes: int, run: Run) -> float | None:
    """The last pass's bound, or None if time ran out."""
    bound = None
    for remaining in reversed(range(passes)):
        bound = None if run.overdue() else messages.advance(decode=remaining == 0)
        if bound is None:
            break
    return bound


def _stop_reason(energy: float, bound: float, floor: float, idle_rounds: int, out_of_sweeps: bool, run: Run) -> str:
    if energy <= max(bound, floor):
        return "optimal"
    if energy - bound <= _CLOSED_GAP * (energy - floor):
        return "gap"
    if out_of_sweeps:
        return "max_sweeps"
    if run.overdue():
        return "time_limit"
    return "converged" if idle_rounds >= _PATIENCE else ""
