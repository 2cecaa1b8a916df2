"""The deterministic methods, each run to its own stopping rule. Each `run_…` function returns why it stopped."""

from __future__ import annotations

from functools import partial
from itertools import combinations
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.inference.minimising.budget import CLOSED_GAP
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.starts import winner_takes_all
from fieldwalk.solvers.cuts import Cuts
from fieldwalk.solvers.exact import Exact
from fieldwalk.solvers.flips import Flips
from fieldwalk.solvers.message_passes import TRWS_GAMMA
from fieldwalk.solvers.messages import Beliefs, Messages

if TYPE_CHECKING:
    from fieldwalk.solvers.device_messages import DeviceMessages

_DEFAULT_MAX_PASSES = 2000
# Message passing has converged if, between two checks, it gains this share of the excess energy or less. The checks
# grow further apart, so that slow and steady progress still counts.
_MIN_RELATIVE_GAIN = 1e-5
_MIN_PASSES_PER_CHECK = 32
_CHECK_INTERVAL_DIVISOR = 3


def ensure_labelling(search: Search) -> None:
    """Give a search that has no labelling yet, because a limit came first, each site's cheapest label."""
    if search.energy == inf:
        search.offer(winner_takes_all(search.model))


def pass_messages(
    search: Search, messages: Messages | DeviceMessages, passes: int, tolerance: float | None = None
) -> Beliefs | None:
    """Make passes within the search's limits, record their labelling and bound, and return what they suggest."""
    passes = int(min(passes, search.max_sweeps - search.sweeps))
    if not passes:
        return None
    advance = partial(messages.advance, passes, tolerance=tolerance)
    try:
        beliefs = search.in_time(advance) if messages.has_hub else advance()
    except OutOfTime:
        return None
    if beliefs is not None:
        search.bound = max(search.bound, beliefs.bound)
        search.offer(beliefs.labels.copy(), sweeps=passes)
    return beliefs


def run_messages(search: Search, method: str) -> str:
    """TRW-S or belief propagation."""
    model = search.model
    # "trbp" sees a site as on one chain for each two of its edges.
    gamma = {"trws": TRWS_GAMMA, "bp": 1.0, "trbp": min(2 / model.degree, 1.0)}[method]
    messages = search.in_time(Messages, model, search.pool, gamma)
    return pass_until_converged(search, messages, has_bound=method == "trws")


def pass_until_converged(search: Search, messages: Messages | DeviceMessages, has_bound: bool, stride: int = 2) -> str:
    """Pass messages until a third more passes gain next to nothing. Take labels after each `stride`, which is even."""
    if search.max_sweeps == inf:
        search.max_sweeps = _DEFAULT_MAX_PASSES

    next_check = _MIN_PASSES_PER_CHECK
    checked_energy = inf
    checked_bound = -inf
    while not (stopped := search.stop_reason()):
        pass_messages(search, messages, passes=stride if messages.passes else 1)  # Each call ends on a forward pass.
        if search.gap <= CLOSED_GAP * search.excess and search.energy == checked_energy:
            return "gap"
        if messages.passes >= next_check:
            gain = checked_energy - search.energy
            if has_bound:
                gain += search.bound - checked_bound
            if gain <= _MIN_RELATIVE_GAIN * search.excess:
                return "converged"
            next_check += max(next_check // _CHECK_INTERVAL_DIVISOR, _MIN_PASSES_PER_CHECK)
            checked_energy = search.energy
            checked_bound = search.bound
    return stopped


def cut_if_binary(search: Search, cuts: Cuts) -> None:
    """If there are two labels, make one cut, which is optimal if the costs are submodular."""
    if search.model.n_labels == 2 and search.model.label_costs is None and not search.stop_reason():
        labels = search.labels.copy()
        outcome = cuts.swap(labels, alpha=0, beta=1)
        search.accept(labels)
        search.proved_optimal = outcome.exact


def run_expansion(search: Search) -> str:
    """α-expansion, until no label's expansion helps."""
    cuts = Cuts(search.model, search.pool)
    cut_if_binary(search, cuts)
    n_labels = search.model.n_labels
    n_exhausted = 0  # Labels whose expansion cannot help the current labelling
    alpha = 0
    while not (stopped := search.stop_reason()) and n_exhausted < n_labels:
        labels = search.labels.copy()
        if cuts.expand(labels, alpha, cuts.live_sites).changed:
            n_exhausted = 0
        n_exhausted += 1
        ends_cycle = alpha == n_labels - 1
        search.accept(labels, sweeps=1 if ends_cycle else 0)
        alpha = (alpha + 1) % n_labels
    return stopped or "converged"


def run_swap(search: Search) -> str:
    """αβ-swap, until no pair of labels' swap helps."""
    cuts = Cuts(search.model, search.pool)
    cut_if_binary(search, cuts)
    while not (stopped := search.stop_reason()):
        labels = search.labels.copy()
        n_changed = 0
        for alpha, beta in combinations(range(search.model.n_labels), 2):
            if search.run.overdue():
                break
            n_changed += cuts.swap(labels, alpha, beta).changed
        search.accept(labels)
        if n_changed == 0 and not search.run.overdue():
            return "converged"
    return stopped


def run_flips(search: Search, pairs: bool) -> str:
    """Change single sites, or neighbouring `pairs` too, until none helps."""
    flips = Flips(search.model, search.labels.copy(), pairs, search.pool)
    while not (stopped := search.stop_reason()):
        any_pending = flips.sweep()
        search.accept(flips.labels.copy())
        if not any_pending:
            return "converged"
    return stopped


def run_elimination(search: Search, exact: Exact) -> str:
    """Find the optimum, unless time runs out."""
    if not search.in_time(exact.solve, 0.0):
        search.offer(winner_takes_all(search.model))
        return "time_limit"
    (optimum,) = search.in_time(partial(exact.draws, count=1, key=np.uint64(0)))  # The key only breaks ties.
    search.accept(optimum)
    search.proved_optimal = True
    return "optimal"
