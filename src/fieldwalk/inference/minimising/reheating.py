"""Repeated annealing, the default minimiser's method for small hard models and for higher-order ones.

Each round reheats the best labelling to a random temperature and cools it again, once with each of two samplers:
blocks can move through constraints, and the scanline sampler makes many more sweeps. Each connected piece in which
a result differs from the best labelling is then kept if it lowers the energy. While rounds fail, they grow longer
and the blocks grow larger.

A dense model can have several phases, and then slow cooling always enters the one with the most entropy, which need
not have the least energy. So a round that fails is followed by quick coolings from random labellings.
"""

from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.methods import make_sampler
from fieldwalk.inference.minimising.budget import CLOSED_GAP, WIDE_GAP
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.starts import spread_start
from fieldwalk.mcmc.contract import Kernel, State
from fieldwalk.mcmc.kernels.blocks import Blocks
from fieldwalk.mcmc.kernels.scanline import MOVES
from fieldwalk.mcmc.kernels.slices import Softening, slice_sweeps
from fieldwalk.mcmc.kernels.tempering import crossover
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.scale import ordinary_cost

# The size of a block's tables. Larger blocks escape deeper minima, but make fewer sweeps for the same work.
_FIRST_BLOCK_ENTRIES = 512
_MAX_BLOCK_ENTRIES = 2**15  # Blocks stop growing once they reach this.
_BLOCK_GROWTH = 8
_FAILURES_PER_BLOCK_SIZE = 16
_MAX_BLOCK_RANK = 64  # So high that only the entries limit a block.
_BLOCK_PLANNING_WORK_PER_SITE = 3e4

# Without a time limit, the search ends after this much work, or after more while rounds seldom fail.
_BUDGET = 1e9
_EXTENDED_BUDGET = 4e9
_MAX_FAILURES_TO_EXTEND = 4
_MIN_RELATIVE_GAIN = 1e-9  # A round fails unless it gains more than this share of the excess energy.

# The work of one annealing is a random share of a limit that grows with each failure.
_FIRST_ANNEALING_WORK = 3e6
_MAX_ANNEALING_WORK = 3e8
_ANNEALING_GROWTH = 1.25
_MAX_GROWTHS = 100  # More than reach that limit. Thousands would overflow.
_ANNEALING_SHARES = (0.2, 1)
_MIN_SWEEPS = 4
_QUENCH_SWEEPS = 6  # Sweeps of blocks at a temperature of 0, which end each annealing

# No one temperature suits all models, so they are drawn log-uniformly. The first is in ordinary costs, and the last
# is relative to the first.
_LOG2_MIN_FIRST_TEMPERATURE = -3.5
_LOG2_MAX_FIRST_TEMPERATURE = 1  # Up to the reference degree. Beyond it, the limit grows as the degree's square root.
_REFERENCE_DEGREE = 4
_LOG2_COOLING_RATIOS = (-4, -1.5)

_LOG2_RESTART_SWEEPS = (3, 6)
_RESTART_WORK = 2e5  # Besides its sweeps
_MAX_RESTART_MISSES = 32  # Restarts are given up after so many in a row have ended a wide gap above the best.
_FORBIDDEN_PAIR_COST = 1e6  # In ordinary costs. It is finite so that a random start can be repaired.

_GREEDY_BETA = 1e9  # Per ordinary cost. At so high a 1 / T, crossover keeps the better version of every piece.


class _Annealing(NamedTuple):
    sampler: Kernel
    temperatures: Array
    state: State


def _make_blocks(search: Search, max_entries: int) -> Blocks:
    move = MOVES["scanline-gibbs"]
    return search.in_time(partial(Blocks, search.model, move, max_entries, _MAX_BLOCK_RANK, pool=search.pool))


def _draw_temperatures(search: Search, n_sweeps: int, cost_scale: float) -> Array:
    random = search.run.random
    degree_octaves = max(np.log2(search.model.degree / _REFERENCE_DEGREE) / 2, 0)
    log2_first = random.uniform(_LOG2_MIN_FIRST_TEMPERATURE, _LOG2_MAX_FIRST_TEMPERATURE + degree_octaves)
    first_temperature = cost_scale * 2**log2_first
    last_temperature = first_temperature * 2 ** random.uniform(*_LOG2_COOLING_RATIOS)
    return np.geomspace(first_temperature, last_temperature, n_sweeps)


def _plan_annealing(search: Search, sampler: Kernel, work: float, cost_scale: float) -> _Annealing:
    """An annealing from the best labelling, between random temperatures."""
    temperatures = _draw_temperatures(search, max(int(work / sampler.effort), _MIN_SWEEPS), cost_scale)
    return _Annealing(sampler, temperatures, State(search.labels.copy(), draw_key(search.run.random)))


class _Restarts:
    """Quick coolings of a pairwise model from random labellings, for as long as they come near the best one."""

    def __init__(self, search: Search, cost_scale: float) -> None:
        self._search = search
        self._cost_scale = cost_scale
        self._softening = Softening(FORBIDDEN, _FORBIDDEN_PAIR_COST * cost_scale)
        self._n_misses = 0

    def run(self, max_work: float) -> float:
        """Offer each result until `max_work` is reached, and return the work."""
        search = self._search
        random = search.run.random
        work = 0.0
        while work < max_work and self._n_misses < _MAX_RESTART_MISSES and not search.stop_reason():
            labels = spread_start(search.model, search.run)
            cooling = _draw_temperatures(search, int(2 ** random.uniform(*_LOG2_RESTART_SWEEPS)), self._cost_scale)
            temperatures = np.append(cooling, np.zeros(_QUENCH_SWEEPS))
            work += _RESTART_WORK + slice_sweeps(
                search.model, labels, temperatures, self._softening, random, search.pool
            )
            shortfall = search.energy_of(labels) - search.energy
            self._n_misses = 0 if shortfall < WIDE_GAP * search.excess else self._n_misses + 1
            if shortfall < 0:
                search.offer(labels)
        return work


def _anneal_and_quench(blocks: Blocks, pool: WorkerPool, annealing: _Annealing) -> Array:
    annealing.sampler.advance(annealing.state, annealing.temperatures, pool)
    blocks.advance(annealing.state, np.zeros(_QUENCH_SWEEPS), pool)
    return annealing.state.labels


def _keep_better_pieces(search: Search, labels: Array, cost_scale: float) -> None:
    """Offer the best labelling, with each piece of `labels` that improves it."""
    combined = search.labels.copy()
    piece_sites = np.empty(len(labels), np.int32)
    visited = np.zeros(len(labels), bool)
    key = draw_key(search.run.random)
    crossover(search.model.field, combined, labels, _GREEDY_BETA / cost_scale, key, piece_sites, visited)
    search.offer(combined, sweeps=1 if search.sweeps < search.max_sweeps else 0)


def anneal_repeatedly(search: Search) -> str:
    """Make rounds until the gap closes or the time or work runs out, and say why it stopped."""
    model = search.model
    cost_scale = ordinary_cost(model)
    has_time_limit = search.run.time_limit < inf
    block_entries = max(_FIRST_BLOCK_ENTRIES, model.n_labels**2)
    scanline = None
    if model.max_edge_range < inf:
        scanline = search.in_time(partial(make_sampler, model, "scanline", pool=search.pool))
    blocks = _make_blocks(search, block_entries)
    restarts = _Restarts(search, cost_scale)
    work = 0.0
    failures = 0  # A success takes one off.
    failures_before_growth = _FAILURES_PER_BLOCK_SIZE

    while not (stopped := search.stop_reason()) and search.gap_exceeds(CLOSED_GAP) and search.energy > model.floor:
        budget = _EXTENDED_BUDGET if failures <= _MAX_FAILURES_TO_EXTEND else _BUDGET
        if not has_time_limit and work > budget:
            break
        if failures > failures_before_growth and block_entries < _MAX_BLOCK_ENTRIES:
            block_entries *= _BLOCK_GROWTH
            blocks = _make_blocks(search, block_entries)
            failures_before_growth = failures + _FAILURES_PER_BLOCK_SIZE
            work += _BLOCK_PLANNING_WORK_PER_SITE * len(model.site_mask)

        n_growths = min(failures, _MAX_GROWTHS)
        max_annealing_work = min(_FIRST_ANNEALING_WORK * _ANNEALING_GROWTH**n_growths, _MAX_ANNEALING_WORK)
        annealing_work = max_annealing_work * search.run.random.uniform(*_ANNEALING_SHARES)
        annealings = []
        for sampler in (blocks, scanline or blocks):
            annealing = _plan_annealing(search, sampler, annealing_work, cost_scale)
            annealings.append(annealing)
            work += len(annealing.temperatures) * sampler.effort + _QUENCH_SWEEPS * blocks.effort

        energy_before = search.energy
        for labels in search.pool.map(partial(_anneal_and_quench, blocks, search.pool), annealings):
            _keep_better_pieces(search, labels, cost_scale)
        improved = search.energy < energy_before - _MIN_RELATIVE_GAIN * search.excess
        if not improved and model.is_pairwise:
            work += restarts.run(annealing_work)
        failures = max(failures - 1, 0) if improved else failures + 1
    return stopped or search.final_reason()
