"""Reversible jumps: Metropolis-Hastings moves between states of any kind, and of different dimension.

A move is a function `move(state, random)` that returns a `Proposal`, or None to pass. It must leave `state` as it
is. A proposal from x to y is accepted with probability

    min(1, π(y) Q(y → x) / (π(x) Q(x → y))),

where π is the target and Q the proposal's density. Every kind of jump, compiled or not, is judged by `accepts`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import exp, inf, log
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import Kernel, State, advance_with_move
from fieldwalk.models.model import Model

# Very roughly the nanoseconds that a move written in Python takes: a fixed part, and a part for each site's energy.
_EFFORT_PER_MOVE = 2e5
_EFFORT_PER_SITE = 20


class Proposal(NamedTuple):
    """What a move offers.

    Attributes
    ----------
    state : object
        The new state.
    log_ratio : float
        log Q(new → old) − log Q(old → new), counting every choice that the move made, plus the logarithm of the
        Jacobian of any change of continuous variables. It is −inf if no move can undo this one.

    Examples
    --------
    A symmetric move needs no ratio. One that scales its state has a Jacobian.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> fw.Proposal(3)
    Proposal(state=3, log_ratio=0.0)
    >>> def rescale(state, random):
    ...     log_factor = random.normal()
    ...     return fw.Proposal(state * np.exp(log_factor), log_ratio=log_factor)
    """

    state: Any
    log_ratio: float = 0.0


Jump: TypeAlias = Callable[[Any, np.random.Generator], Proposal | tuple[Any, float] | None]
LogDensity: TypeAlias = Callable[[Any], float]


@inline
def accepts(log_ratio: float, uniform: float) -> bool:
    """The Metropolis-Hastings test, given the log ratio of targets and proposals together. NaN is refused."""
    return log_ratio >= 0 or uniform < exp(log_ratio)


def _try_move(
    move: Jump, state: Any, log_target: float, log_density: LogDensity, random: np.random.Generator
) -> tuple[Any, float]:
    """One Metropolis-Hastings step from `state`, whose log density is `log_target`. Returns the next such pair."""
    proposal = move(state, random)
    if proposal is None:
        return state, log_target
    proposed = proposal[0]  # A move may return a plain pair.
    log_proposal_ratio = proposal[1]
    if log_proposal_ratio > -inf:
        proposed_log_target = float(log_density(proposed))
        log_ratio = proposed_log_target - log_target + log_proposal_ratio
        if accepts.py_func(log_ratio, random.random()):  # type: ignore[attr-defined]
            return proposed, proposed_log_target
    return state, log_target


def walk(
    log_density: LogDensity, state: Any, moves: Sequence[Jump], steps: int, *, weights: Any = None, seed: Any = 0
) -> Iterator[Any]:
    """Yield the state after each of `steps` jumps of a Markov chain whose law tends to exp(`log_density`).

    Parameters
    ----------
    log_density : callable
        The target, up to a constant, with −inf for impossible states.
    state : object
        Where to start.
    moves : sequence of callable
        Each is `move(state, random)`, and returns a `Proposal`, or None to pass. It must leave `state` as it is. Each
        must be able to undo itself, so a birth and a death belong in one move.
    steps : int
        How many jumps to try.
    weights : sequence of float, optional
        How often to try each move, whatever the state. By default, equally often.
    seed : int, or anything else that `numpy.random.default_rng` takes

    Yields
    ------
    object
        The new state, or the old one again if the jump was refused.

    Raises
    ------
    ValueError
        If there are no moves, or the weights do not match them.

    Examples
    --------
    State 1 is three times as probable as state 0.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> def flip(state, random):
    ...     return fw.Proposal(1 - state)
    >>> states = list(fw.walk(lambda state: state * np.log(3), 0, [flip], 4000))
    >>> bool(abs(np.mean(states) - 0.75) < 0.02)
    True
    """
    random = np.random.default_rng(seed)
    log_target = float(log_density(state))
    cumulative_weights = np.cumsum(np.ones(len(moves)) if weights is None else weights)
    if len(cumulative_weights) != len(moves) or not len(moves) or not cumulative_weights[-1] > 0:
        raise ValueError("walk needs at least one move, and one weight for each")
    total_weight = cumulative_weights[-1]
    for _ in range(steps):
        chosen = int(cumulative_weights.searchsorted(random.random() * total_weight, "right"))
        state, log_target = _try_move(moves[chosen], state, log_target, log_density, random)
        yield state


def metropolised_gibbs(scope: Callable[[Any], Sequence[Any]], log_density: LogDensity) -> Jump:
    """The move that proposes from `scope(state)` in proportion to the target.

    A jump from x to y is then accepted with probability min(1, Z(x) / Z(y)), where Z is the target's mass in a scope.

    Parameters
    ----------
    scope : callable
        The states that one jump can reach from a state. `y` must be in `scope(x)` exactly when `x` is in `scope(y)`.
    log_density : callable
        The target, as in `walk`.

    Returns
    -------
    callable
        A move for `walk`. It passes if every state in the scope is impossible.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> log_density = np.log([0.2, 0.3, 0.5]).item
    >>> move = fw.metropolised_gibbs(lambda state: [(state - 1) % 3, (state + 1) % 3], log_density)
    >>> states = list(fw.walk(log_density, 0, [move], 3000))
    >>> (np.bincount(states) / 3000).round(1).tolist()
    [0.2, 0.3, 0.5]
    """

    def move(state: Any, random: np.random.Generator) -> Proposal | None:
        candidates = scope(state)
        log_targets = np.array([log_density(candidate) for candidate in candidates], float)
        if not (log_targets > -inf).any():
            return None
        # The largest of the log densities plus Gumbel noise is a draw in proportion to the densities.
        chosen = int(np.argmax(log_targets + random.gumbel(size=len(log_targets))))
        proposed = candidates[chosen]
        log_forward = log_targets[chosen] - np.logaddexp.reduce(log_targets)
        log_reverse_mass = np.logaddexp.reduce([log_density(candidate) for candidate in scope(proposed)])
        log_reverse = log_density(state) - log_reverse_mass
        return Proposal(proposed, log_reverse - log_forward)

    return move


def delayed(move: Jump, log_screen: LogDensity) -> Jump:
    """`move` with delayed acceptance: a cheap approximate target screens it, so the real one is seldom evaluated.

    A proposal from x to y first meets the Metropolis-Hastings test for the approximation g. If it passes, it is
    accepted with probability min(1, π(y) g(x) / (π(x) g(y))). So the chain's law is still exactly the target π.

    Parameters
    ----------
    move : callable
        A move, as in `walk`.
    log_screen : callable
        log g, up to a constant. It must be finite wherever the target is possible.

    Returns
    -------
    callable
        A move for `walk`. It passes when the screen refuses the proposal.

    Examples
    --------
    The screen has odds of 2 where the target has 3, and the chain follows the target.

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> flip = fw.delayed(lambda state, random: fw.Proposal(1 - state), lambda state: state * np.log(2))
    >>> states = list(fw.walk(lambda state: state * np.log(3), 0, [flip], 4000))
    >>> bool(abs(np.mean(states) - 0.75) < 0.02)
    True
    """

    def screened(state: Any, random: np.random.Generator) -> Proposal | None:
        proposal = move(state, random)
        if proposal is None:
            return None
        proposed = proposal[0]
        log_proposal_ratio = proposal[1]
        log_screen_ratio = log_screen(proposed) - log_screen(state)
        log_uniform = log(1 - random.random())  # 1 − u is never zero.
        if log_uniform <= log_screen_ratio + log_proposal_ratio:
            return Proposal(proposed, -log_screen_ratio)
        return None

    return screened


def _on_a_copy(move: Jump, labels: Array, random: np.random.Generator) -> Any:
    """Call a move on labels that it is free to change."""
    return move(labels.copy(), random)


class WithJumps:
    """The `Kernel` that offers each of a user's `moves` on labellings before each sweep of `base`."""

    def __init__(self, model: Model, base: Kernel, moves: Sequence[Jump]) -> None:
        self.model = model
        self.base = base
        self.moves = moves
        self.effort = base.effort + len(moves) * (_EFFORT_PER_MOVE + _EFFORT_PER_SITE * len(model.site_mask))

    def advance(self, state: State, temperatures: Array, pool: WorkerPool) -> Array:
        """Jump and then sweep at each temperature, and return the energy after each sweep."""
        random = np.random.default_rng([int(state.key), state.sweeps])
        return advance_with_move(self.base, partial(self._jump, random=random), 1, state, temperatures, pool)

    def _jump(self, state: State, temperature: float, random: np.random.Generator) -> None:
        def log_density(labels: Array) -> float:
            return -self.model.energy(labels) / temperature

        labels = self.model.unpack(state.labels)
        log_target = log_density(labels)
        for move in self.moves:
            labels, log_target = _try_move(partial(_on_a_copy, move), labels, log_target, log_density, random)
        state.labels[:] = self.model.pack(labels)
