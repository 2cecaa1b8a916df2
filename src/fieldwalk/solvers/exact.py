"""Exact optima, marginals, draws and partition functions, by eliminating every site."""

from math import inf, log2, prod

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.random import scramble
from fieldwalk.compute.workers import WorkerPool, stopped
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.factors import count_edges
from fieldwalk.models.grid import is_lattice
from fieldwalk.models.model import Model
from fieldwalk.solvers.elimination import (
    EliminationWorkspace,
    draw_block,
    eliminate,
    find_marginals,
    make_elimination_workspace,
)
from fieldwalk.solvers.elimination_plan import Plan, make_plan
from fieldwalk.solvers.elimination_terms import Tables, Terms
from fieldwalk.solvers.ordering import Order, best_order

MAX_ENTRIES = 2**29
"""The most table entries that elimination may run through. Its messages then take at most 4 GB."""
ENTRY_WORK = 12
"""The work of one entry, in the units of `Model.effort`."""

_WORK_PER_DRAWN_SITE = 100
_ONLY_BLOCK = 0

# From this many sites, a model that looks too wide is refused without a search for an order.
_MIN_SITES_TO_SCREEN = 2000
# A full grid has about one edge for each site and axis. One that is nearly full is taken to be as wide.
_MAX_MISSING_EDGES_PER_SITE = 0.3
_MIN_GRID_FILL = 0.8


@kernel
def _solve(
    task_counters: Array,
    worker: int,
    plan: Plan,
    workspace: EliminationWorkspace,
    labels: Array,
    beta: float,
    separator_marginals: Array,
    marginals: Array,
    free_energy: Array,
) -> None:
    """Eliminate every site, and fill `marginals` unless it is empty or the model is infeasible."""
    free_energy[0] = eliminate(task_counters, plan, workspace, _ONLY_BLOCK, labels, beta)
    if len(marginals) and free_energy[0] < FORBIDDEN:
        find_marginals(task_counters, plan, workspace, labels, beta, separator_marginals, marginals)


@kernel
def _draw(
    task_counters: Array,
    worker: int,
    plan: Plan,
    workspace: EliminationWorkspace,
    draws: Array,
    beta: float,
    key: np.uint64,
    empty_tally: Array,
) -> None:
    """Draw each row of `draws` independently."""
    no_shift = 0.0
    for number in range(len(draws)):
        if not stopped(task_counters):
            labels = draws[number]
            draw_block(plan, workspace, _ONLY_BLOCK, labels, labels, beta, no_shift, scramble(key, number), empty_tally)


def minimize_tables(tables: Tables, order: Order, pool: WorkerPool) -> tuple[Array, float]:
    """The best labels, with 0 at the sites that are not in the `order`, and the sum of the tables that have any others.

    It may raise `OutOfTime`.
    """
    plan = make_plan(tables, [order.sites], pool)
    workspace = make_elimination_workspace(tables, plan)
    labels = np.zeros((1, len(tables.sizes)), np.int16)
    minimum = np.zeros(1)
    outputs = (np.zeros(0), np.zeros((0, 0)), minimum)
    if not pool.run(_solve, plan, workspace, labels[0], inf, *outputs, work=ENTRY_WORK * order.entries, tasks=1):
        raise OutOfTime
    _fill_draws(plan, workspace, labels, inf, np.uint64(0))
    return labels[0], float(minimum[0])


def _fill_draws(plan: Plan, workspace: EliminationWorkspace, draws: Array, beta: float, key: np.uint64) -> None:
    empty_tally = np.zeros((0, 0), np.float32)
    WorkerPool(1).run(
        _draw, plan, workspace, draws, beta, key, empty_tally, work=_WORK_PER_DRAWN_SITE * draws.size, tasks=1
    )


def _clearly_too_wide(model: Model, max_entries: float) -> bool:
    """A quick refusal of large models. A clique of w free sites has a table of at least 2 ** w entries."""
    if np.count_nonzero(model.site_mask == 0) < _MIN_SITES_TO_SCREEN or not model.is_pairwise:
        return False
    has_choice = np.count_nonzero(model.field.unary < inf, axis=1) > 1
    free_site_mask = np.where(has_choice, model.site_mask, np.int16(-1))
    n_edges = count_edges(model.field, free_site_mask)
    n_sites = np.count_nonzero(free_site_mask == 0)

    if is_lattice(model):
        min_edges = (len(model.axes) - _MAX_MISSING_EDGES_PER_SITE) * n_sites
        if n_edges > min_edges > _MIN_GRID_FILL * prod(model.shape):
            cross_section = prod(model.shape) // max(model.shape)
            return cross_section > log2(max_entries)
    # A graph of width w has at most w edges for each site.
    return bool(n_edges * model.n_labels**2 > max_entries or n_edges > n_sites * log2(max_entries))


def _raster_order(model: Model) -> Array:
    """The sites with the longest axis outermost, which suits a narrow grid."""
    sites = model.crop(np.arange(len(model.site_mask)))
    longest_first = np.argsort(sites.shape, kind="stable")[::-1]
    return sites.transpose(longest_first).ravel()


class Exact:
    """The elimination of a whole model. `work` is infinite if its tables would have over `max_entries` entries.

    If time runs out before that is known, `work` is finite, and `solve` fails.
    """

    def __init__(self, model: Model, pool: WorkerPool, max_entries: float = MAX_ENTRIES) -> None:
        self.model = model
        self.pool = pool
        self.work = inf
        self._order = None
        if _clearly_too_wide(model, max_entries):
            return
        try:
            self._terms = Terms(model, pool)
            raster_order = _raster_order(model)
            suggestion = raster_order[self._terms.is_free[raster_order]]
            self._order, entries = best_order(self._terms.graph, suggestion, max_entries, pool)
        except OutOfTime:
            entries = max_entries
        self.work = ENTRY_WORK * entries

    def solve(self, temperature: float, marginals: Array | None = None) -> bool:
        """Eliminate at a temperature, which may be 0, and fill `marginals` if given. False if time runs out first."""
        if self._order is None:
            return False
        terms = self._terms
        self._beta = 1 / temperature if temperature else inf
        try:
            self._plan = make_plan(terms, [self._order], self.pool)
        except OutOfTime:
            return False
        self._workspace = make_elimination_workspace(terms, self._plan)
        self._fixed_labels = self.model.site_mask.copy()
        self._fixed_labels[terms.fixed] = terms.sizes[terms.fixed] - 1

        free_energy = np.zeros(1)
        if marginals is None:
            outputs = (np.zeros(0), np.zeros((0, 0)), free_energy)
        else:
            outputs = (np.zeros(self._plan.max_message_entries), marginals, free_energy)
        inputs = (self._plan, self._workspace, self._fixed_labels, self._beta)
        if not self.pool.run(_solve, *inputs, *outputs, work=self.work, tasks=1):
            return False

        if marginals is not None:
            marginals[terms.fixed, self._fixed_labels[terms.fixed]] = 1
        self.free_energy = float(free_energy[0]) + self._constant_energy()
        """−T log Z, less the model's offset and unary floor."""
        if self.free_energy >= FORBIDDEN / 2:
            raise ValueError("the model has no feasible labelling: every one has a forbidden label or pair")
        return True

    def _constant_energy(self) -> float:
        """The energy of the factors that have no free site, which are in no bucket."""
        factors = self._terms.factors
        axis_offsets = factors.strides * self._fixed_labels[factors.sites]
        entries = factors.origins[:-1] + np.add.reduceat(axis_offsets, factors.starts[:-1])
        is_constant = ~np.logical_or.reduceat(self._terms.is_free[factors.sites], factors.starts[:-1])
        return float(factors.values[entries[is_constant]].sum())

    def draws(self, count: int, key: np.uint64) -> Array:
        """Independent labellings, after `solve`. At a temperature of 0 they are optima."""
        draws = np.tile(self._fixed_labels, (count, 1))
        _fill_draws(self._plan, self._workspace, draws, self._beta, key)
        return draws
