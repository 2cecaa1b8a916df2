"""Running the chains of a parse or a segmentation, and checking that they agree.

People differ in how much detail they mark, so the scale of the prior is itself uncertain. Each of its quantiles gets
two chains, which start from different states. The first of each pair make one estimate of every probability, and the
second another.
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.runner import Schedule, ScheduledChain, chain_keys, run_chains
from fieldwalk.parsing.chain import Chain, Draw

_QUANTILES = 6
_REPLICAS = 2
_CHAINS = _QUANTILES * _REPLICAS
_STRATUM_STRIDE = 5  # It has no factor in common with the number of chains.
_DRAWS = 6
_SWEEPS_PER_DRAW = 2  # A sweep is one move for each atom.

MAX_PROBABILITY_ERROR = 0.1
# The error is averaged with this many parts that have none, so that the luck of a lone doubtful border is no failure.
_SURE_PARTS = 10


class Start(NamedTuple):
    """Which chain is wanted."""

    number: int
    hurried: bool
    """Whether it will have no time to move."""
    key: np.uint64

    @property
    def deviation(self) -> float:
        """Its pair's quantile of the prior's uncertain constants, as a standard normal variable."""
        return ndtri((self.number // _REPLICAS + 0.5) / _QUANTILES)

    @property
    def own_deviation(self) -> float:
        """A quantile to itself, near that. It is for a model whose pair would otherwise start from the same state."""
        return ndtri((self.number + 0.5) / _CHAINS)

    @property
    def replica(self) -> int:
        return self.number % _REPLICAS

    def uniforms(self, count: int) -> Array:
        """Numbers between 0 and 1. Each is evenly spread over the chains, so shares of their draws have less noise."""
        strata = (_STRATUM_STRIDE * self.number + np.arange(count)) % _CHAINS
        return (strata + 0.5) / _CHAINS


class Model(Protocol):
    """A posterior over the parses of some atoms."""

    def start_chain(self, start: Start) -> tuple[Chain, float]:
        """A chain, and the sweeps of its warm-up, which is greedy."""


def draw_parses(model: Model, run: Run, effort: float = 1.0) -> Draw:
    """Samples, along the first axis of each field."""

    def scheduled(number: int, key: np.uint64) -> ScheduledChain:
        chain, warm_up_sweeps = model.start_chain(Start(number, run.overdue(), key))
        moves_per_sweep = effort * len(chain.target.sums)
        schedule = Schedule(
            warm_up=np.zeros(round(warm_up_sweeps * moves_per_sweep)),
            draws=_DRAWS,
            thinning=round(_SWEEPS_PER_DRAW * moves_per_sweep),
        )
        return ScheduledChain(chain.advance, chain.read, schedule)

    starters = [partial(scheduled, number, key) for number, key in enumerate(chain_keys(run, _CHAINS))]
    draws = [draw for chain in run_chains(starters, run) for draw in chain]
    return Draw(*map(np.array, zip(*draws)))


def probability_error(present: Array) -> float:
    """The standard error of the share of samples in which a part, such as a border or an object, is `present`.

    It is half the difference of the two estimates, as a root mean square over the parts that any sample has.
    """
    by_replica = present.reshape(_QUANTILES, _REPLICAS, _DRAWS, present.shape[-1])
    first, second = by_replica.mean(axis=(0, 2), dtype=np.float32)
    parts = np.count_nonzero(first + second)
    return float(np.sqrt(np.square((first - second) / 2).sum() / (parts + _SURE_PARTS)))
