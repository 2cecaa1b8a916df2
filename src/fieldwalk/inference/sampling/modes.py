"""The search for regions that have several modes, which lets chains start in each of them and jump between them.

Chains that all miss a mode agree, so no check on them can replace this search. It keeps one *reference* labelling of
low energy. A mode is a connected patch on which a rival labelling differs from the reference, if it is probable enough
to matter, and if sweeps do not soon leave it by themselves.
"""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.methods import make_sampler
from fieldwalk.inference.sampling.ensemble import sweep_all
from fieldwalk.inference.sampling.pacing import affords, share_of_rest
from fieldwalk.inference.sampling.posterior import MIN_PATCH_SITES
from fieldwalk.inference.sampling.rivals import (
    MAX_REWARD,
    MIN_MODE_SITES,
    descend,
    descend_by_regions,
    expansions,
    opposites,
    relabelled_regions,
    take_better_patches,
)
from fieldwalk.inference.starts import winner_takes_all
from fieldwalk.mcmc.contract import Kernel, State
from fieldwalk.mcmc.kernels.jump_layout import lay_out
from fieldwalk.mcmc.kernels.mode_jumps import escape
from fieldwalk.mcmc.kernels.mode_watch import ModeWatch
from fieldwalk.mcmc.kernels.pockets import Pocket, PocketDraws, find_pockets
from fieldwalk.mcmc.patches import Patches, differences, energy_changes, fluctuation_gains, join, pick_apart
from fieldwalk.models.field import Lattice
from fieldwalk.models.footprint import check_room
from fieldwalk.models.model import Model
from fieldwalk.models.subfield import with_neighbours
from fieldwalk.solvers.cuts import Cuts

_SETTLING_SWEEPS = 8  # At the run's temperature, before the chains are compared
_QUENCH_SWEEPS = 2  # At T = 0, to take the noise off a labelling: once along rows, and once along columns
_FORGETTING_SWEEPS = 4  # After a chain has given a patch its labels, and before it is offered that patch's jump

_MAX_HEATING = 16  # Times the run's temperature

_TIME_SHARE = 1 / 2  # Of the time that is left, for one search
_MIN_SEARCH_SWEEPS = 200  # A search takes about as long as this, and is not begun without time for it.
_MAX_PASSES = 4
_BYTES_PER_PATCH_SITE = 100  # While patches are compared. On a noisy model, a site can be in a dozen of them.

_DECISIVE_LOG_ODDS = 5.0
# A mode of n sites may matter if ΔE / T ≤ margin + log n + factor · (the gain from single sites' noise). The logarithm
# allows for the places that its outline can take, and the factor for specks of several sites.
_MARGIN = 3.0
_GAIN_FACTOR = 3.0

# Two patches are one mode if they differ at no more than this share of their sites, and this many.
_SAME_MODE_SHARE = 0.4
_SAME_MODE_SITES = 16
_SAME_TRAP_SHARE = 0.8  # A chain is in a listed trap if each has this share of the other's sites.

# A mode is slow if a chain that starts in it is still there at each of a few looks.
_PERSISTENCE_LOOKS = 4
_SWEEPS_PER_LOOK = 3
_MAX_PERSISTENCE_CHAINS = 6  # Modes that overlap need a chain each. Any that are left count as slow.


def has_one_mode(model: Model, temperature: float) -> bool:
    """Whether the edges are so weak that sweeps provably forget their start, whatever the unary costs.

    That is Dobrushin's condition: a site's neighbours together move its conditional by less than 1 in total variation.
    One whose edge has costs that range over r moves it by at most tanh(r / 2T).
    """
    if not model.is_pairwise:
        return False
    edges = model.field.edges
    max_degree = 2 * len(edges.steps) if isinstance(edges, Lattice) else np.diff(edges.starts).max()
    return bool(model.max_edge_range < np.inf and max_degree * np.tanh(model.max_edge_range / (2 * temperature)) < 1)


class Modes:
    """The slow modes that are known so far. Side 0 of each patch was the reference's when the patch was found."""

    def __init__(self, model: Model, temperature: float, run: Run, with_jumps: bool) -> None:
        self.model = model
        self.temperature = temperature
        self.run = run
        self.with_jumps = with_jumps
        self.patches = join([])
        self.is_complete = False
        """Whether the first search finished within its share of the time."""
        self.sweeps_given = 0
        """The sweeps that the search has given every chain, which count towards their warm-up."""
        self._costs = np.zeros(0)
        """Each patch's ΔE / T."""
        self._traps = join([])
        """The large patches that the search has found, and judged too improbable to matter."""
        self._keeps_jumps = np.zeros(len(model.site_mask), bool)
        self._pockets: list[Pocket] = []
        self._reference = model.site_mask
        self._overdue = run.overdue
        self._pool = WorkerPool(run.pool.threads, lambda: self._overdue())

    def search(self, starts: list[Array], n_held: int) -> None:
        """Find the modes, and change all but the first `n_held` of `starts` so that they differ in each."""
        if has_one_mode(self.model, self.temperature):
            self.is_complete = True
            return
        starts = starts[n_held:]
        self._overdue = share_of_rest(self.run, _TIME_SHARE)
        if not affords(self.run, _MIN_SEARCH_SWEEPS * self.model.effort, _TIME_SHARE):
            return
        # The draws are fresh: a shift takes the first label and the last, which are neighbours on its circle, to the
        # same one. Higher-order factors have no lines, and the trees that replace them are slow to plan.
        method = "scanline-gibbs" if self.model.is_pairwise else "gibbs"
        self._sweeper = make_sampler(self.model, method, pool=self.run.pool)
        self._sweep(starts, _SETTLING_SWEEPS, self.temperature)
        settled = self._quenched(starts)
        self._reference = settled[-1].copy()
        self._improve(settled)
        rivals = self._quenched(opposites(self.model, self._reference, self.temperature))
        self._improve(rivals)
        optima = [labels.copy() for labels in settled + rivals]
        found = self._explore(optima, settled + rivals)
        if self._overdue():
            return
        self._add(found)
        self._find_pockets()
        self._free(starts, settled, optima[: len(starts)])
        self._spread(starts)
        self.is_complete = not self._overdue()
        self.sweeps_given = 0 if n_held else _SETTLING_SWEEPS + _FORGETTING_SWEEPS

    def learn(self, chains: list[Array], disputed: Array) -> bool:
        """Search again round the `disputed` sites, and free `chains` from traps. Return whether anything changed."""
        if has_one_mode(self.model, self.temperature):
            return False
        self._overdue = share_of_rest(self.run, _TIME_SHARE)
        settled = self._quenched(chains)
        self._improve(settled)
        optima = [labels.copy() for labels in settled]
        found = self._explore(optima, settled)
        n_known = self.patches.n_patches
        self._add(found.select(found.sums(disputed[found.sites]) > 0))
        has_new_pockets = self._find_pockets(disputed)
        return self._free(chains, settled, optima) or self.patches.n_patches > n_known or has_new_pockets

    def attach(self, sampler: Kernel) -> Kernel:
        """`sampler`, with a watch on the known modes, and with jumps between them if the method allows that."""
        if not self.patches.n_patches:
            return sampler
        layout = lay_out(self.model, self.patches, self._reference)
        base = sampler.base if isinstance(sampler, ModeWatch) else sampler
        base = base.base if isinstance(base, PocketDraws) else base
        if self._pockets:
            base = PocketDraws(self.model, base, self._pockets)
        is_kept = self.patches.sums(self._keeps_jumps[self.patches.sites]) > 0
        watch = ModeWatch(self.model, base, layout, self.with_jumps, is_kept)
        if isinstance(sampler, ModeWatch):
            watch.inherit(sampler)
        return watch

    def negligible_sites(self, labels: Array) -> Array:
        """True where `labels` are in a trap that is too improbable to matter, and casts no doubt on the search.

        That is one that the search has listed, or that costs more per site than any that it looks for. A cluster kernel
        can also be held where a quench is not, so any patch counts whose energy no entropy could repay.
        """
        settled, patches, costs, matters = self._settle(labels)
        traps = self._traps
        n_matching = traps.sums(settled[traps.sites] == traps.labels[:, 1])
        is_listed = np.zeros(len(labels), bool)
        is_listed[traps.select(n_matching >= _SAME_TRAP_SHARE * traps.sizes).sites] = True
        was_found = patches.sums(is_listed[patches.sites]) >= _SAME_TRAP_SHARE * patches.sizes
        is_negligible = np.zeros(len(labels), bool)
        is_negligible[patches.select(~matters & (was_found | (costs > MAX_REWARD * patches.sizes))).sites] = True

        unquenched = self._differences(labels)
        raw_costs = energy_changes(self.model, unquenched, self._reference) / self.temperature
        max_entropies = unquenched.sizes * log(self.model.n_labels)
        is_negligible[unquenched.select(raw_costs > max_entropies + _DECISIVE_LOG_ODDS).sites] = True
        return is_negligible

    def anneal(self, labellings: list[Array], sweeps: int) -> None:
        """Cool `labellings` to the run's temperature, from about the one at which the edges begin to order them."""
        self._overdue = self.run.overdue
        ratio = np.clip(self.model.max_edge_range * self.model.degree / (4 * self.temperature), 1, _MAX_HEATING)
        self._sweep(labellings, sweeps, self.temperature * np.geomspace(ratio, 1, sweeps))

    def keep_jumps(self, is_chosen: Array) -> None:
        """From the next `attach`, never retire the jump of a patch that has one of these sites."""
        self._keeps_jumps |= is_chosen

    def list_traps(self, labels: Array) -> None:
        """List those of the traps that `labels` are in which are too improbable to matter."""
        _, patches, costs, matters = self._settle(labels)
        self._list(patches, costs, matters)

    def _settle(self, labels: Array) -> tuple[Array, Patches, Array, Array]:
        """`labels` without their noise, and their patches with the results of `_weigh`."""
        self._overdue = self.run.overdue
        (settled,) = self._quenched([labels])
        patches = self._differences(settled)
        return settled, patches, *self._weigh(patches, self._reference)

    def _list(self, patches: Patches, costs: Array, matters: Array) -> None:
        is_cheap = costs <= MAX_REWARD * patches.sizes
        self._traps = join([self._traps, patches.select(~matters & is_cheap & (patches.sizes >= MIN_PATCH_SITES))])

    def _map(self, function: Callable[..., Patches], items: list) -> list[Patches]:
        return self.run.pool.map(lambda item: join([]) if self._overdue() else function(item), items)

    def _sweep(self, labellings: list[Array], sweeps: int, temperature: float | Array) -> None:
        states = [State(labels, draw_key(self.run.random)) for labels in labellings]
        sweep_all(self._sweeper, states, np.full(sweeps, temperature), self.run, until=self._overdue)

    def _quenched(self, labellings: list[Array]) -> list[Array]:
        copies = [labels.copy() for labels in labellings]
        self._sweep(copies, _QUENCH_SWEEPS, 0.0)
        return copies

    def _differences(self, rival: Array) -> Patches:
        return differences(self.model, self._reference, rival, MIN_MODE_SITES)

    def _improve(self, rivals: list[Array]) -> float:
        """Give the reference each patch of a rival that lowers its energy. Return the largest gain, over T."""
        largest_gain = 0.0
        for rival in rivals:
            if self._overdue():
                break
            largest_gain = max(largest_gain, take_better_patches(self.model, self._reference, rival))
        return largest_gain / self.temperature

    def _explore(self, optima: list[Array], rivals: list[Array]) -> Patches:
        """Lower `optima`, and return the patches of those, of `rivals`, and of the reference's regions relabelled."""
        model = self.model
        if model.is_pairwise:
            expanded = self._explore_by_cuts(optima)
            return join(self._map(self._differences, rivals + optima + expanded))
        cheapest = winner_takes_all(model)
        for labels in [self._reference, *optima]:
            descend_by_regions(model, labels, self._pool)
            take_better_patches(model, labels, cheapest)  # Merging regions can lose what the data ask for.
        self._sweep(optima, _QUENCH_SWEEPS, 0.0)
        self._improve(optima)
        relabelled = self._map(partial(relabelled_regions, model, self._reference), list(range(model.n_labels)))
        return join(self._map(self._differences, rivals + optima) + relabelled)

    def _explore_by_cuts(self, optima: list[Array]) -> list[Array]:
        """Lower each of `optima` where it is far worse than the reference, and return the reference's expansions.

        Both may improve the reference, which then has new surroundings to search.
        """
        cuts = Cuts(self.model, self._pool)

        def lower(labels: Array) -> None:
            patches = self._differences(labels)
            is_trapped = np.zeros(len(labels), bool)
            is_trapped[patches.select(~self._weigh(patches, self._reference)[1]).sites] = True
            descend(cuts, labels, with_neighbours(self.model, is_trapped))

        for _ in range(_MAX_PASSES):
            earlier = self._reference.copy()
            rivals = expansions(self.model, earlier, self.temperature, self._pool)
            gain = self._improve(rivals)
            for labels in optima:
                if not self._overdue():
                    lower(labels)
            if max(gain, self._improve(optima)) < _DECISIVE_LOG_ODDS:
                break
        return [earlier] + [np.where(rival == earlier, self._reference, rival) for rival in rivals]

    def _weigh(self, patches: Patches, reference: Array) -> tuple[Array, Array]:
        """Each patch's ΔE / T, and whether its side 1 may be probable enough to matter."""
        costs = energy_changes(self.model, patches, reference) / self.temperature
        max_entropy = patches.sizes * log(self.model.n_labels)
        margins = _MARGIN + np.log(patches.sizes)
        in_doubt = (costs > margins) & (costs < margins + max_entropy)
        gains = np.zeros(len(costs))
        gains[in_doubt] = fluctuation_gains(self.model, patches.select(in_doubt), reference, self.temperature)
        return costs, costs <= margins + _GAIN_FACTOR * gains

    def _add(self, found: Patches) -> None:
        """Keep those of the patches that matter, are new and are slow."""
        check_room(self.model, _BYTES_PER_PATCH_SITE * len(found.sites), "comparing the modes of this model")
        costs, matters = self._weigh(found, self._reference)
        self._list(found, costs, matters)
        n_known = self.patches.n_patches
        patches = join([self.patches, found.select(matters)])
        costs = np.concatenate([self._costs, costs[matters]])
        is_known = np.arange(len(costs)) < n_known
        order = np.argsort(np.where(is_known, -np.inf, costs), kind="stable")
        pending = ~is_known & ~_repeats(patches, order, self.model.n_labels)
        kept = is_known | self._slow(patches, pending, order)
        self.patches = patches.select(kept)
        self._costs = costs[kept]

    def _find_pockets(self, disputed: Array | None = None) -> bool:
        """Find where the known modes, and any `disputed` sites, can be drawn exactly. Return whether that has grown."""
        if not (self.with_jumps and self.patches.n_patches):
            return False
        is_doubtful = np.zeros(len(self._reference), bool) if disputed is None else disputed.copy()
        for sites in (self.patches.sites, *(pocket.sites for pocket in self._pockets)):
            is_doubtful[sites] = True
        is_tied = opposites(self.model, self._reference, self.temperature)[0] != self._reference
        found = find_pockets(self.model, is_doubtful, is_tied, self._reference, self.temperature, self._overdue)
        has_grown = sum(len(pocket.sites) for pocket in found) > sum(len(pocket.sites) for pocket in self._pockets)
        if has_grown:
            self._pockets = found
        return has_grown

    def _slow(self, patches: Patches, pending: Array, order: Array) -> Array:
        """True for the `pending` patches whose side 1 outlasts a few sweeps."""
        slow = pending.copy()
        groups: list[Array] = []
        while pending.any() and len(groups) < _MAX_PERSISTENCE_CHAINS:
            groups.append(pick_apart(self.model, patches, order[pending[order]]))
            pending = pending & ~groups[-1]
        chains = [(group, self._reference.copy()) for group in groups]
        for group, labels in chains:
            patches.fill(labels, group, side=1)
        for _ in range(_PERSISTENCE_LOOKS):
            chains = [(group, labels) for group, labels in chains if slow[group].any()]
            self._sweep([labels for _, labels in chains], _SWEEPS_PER_LOOK, self.temperature)
            for group, labels in chains:
                slow[group] &= patches.sides(labels)[group] == 1
        return slow

    def _free(self, chains: list[Array], settled: list[Array], optima: list[Array]) -> bool:
        """Move each chain from its settled labels to its own optimum, where those are far too improbable.

        Return whether any chain moved. A jump is the judge, since a disordered mode has much of both energy and
        probability. Chains that were all moved to the reference would agree even if it were a poor one.
        """
        self._sweep(chains, _FORGETTING_SWEEPS, self.temperature)
        any_moved = False
        for labels, held, optimum in zip(chains, settled, optima):
            if self._overdue():
                break
            patches = differences(self.model, optimum, held, MIN_MODE_SITES)
            patches = patches.select(patches.sides(labels) == 1)
            traps = patches.select(~self._weigh(patches, optimum)[1])
            if traps.n_patches:
                layout = lay_out(self.model, traps, optimum)
                escape(self.model, layout, labels, self.temperature, draw_key(self.run.random), _DECISIVE_LOG_ODDS)
                any_moved |= bool((traps.sides(labels) == 0).any())
        return any_moved

    def _spread(self, chains: list[Array]) -> None:
        """Put half of the chains on side 1 of each patch, as far as overlaps allow, and the rest on side 0.

        A chain that is on neither side stays as it is: it has something that the search lacks.
        """
        patches = self.patches
        n_seeded = np.zeros(patches.n_patches, int)
        for number, labels in enumerate(chains):
            patches.fill(labels, patches.sides(labels) == 1, side=0)
            wanted = (patches.sides(labels) == 0) & (n_seeded < min(number, len(chains) // 2))
            order = np.lexsort((self._costs, n_seeded))
            chosen = pick_apart(self.model, patches, order[wanted[order]])
            patches.fill(labels, chosen, side=1)
            n_seeded += patches.sides(labels) == 1  # A patch that is like a chosen one counts too.


def _repeats(patches: Patches, order: Array, n_labels: int) -> Array:
    """True for each patch that is nearly the same as one that comes before it in `order`."""
    codes = (patches.sites.astype(np.int64) * n_labels + patches.labels.min(axis=1)) * n_labels
    distinct, columns = np.unique(codes + patches.labels.max(axis=1), return_inverse=True)
    shape = (patches.n_patches, len(distinct))
    incidence = sparse.csr_array((np.ones(len(columns), np.int32), columns, patches.starts), shape=shape)
    overlaps = (incidence @ incidence.T).tocoo()
    sizes = patches.sizes
    n_unshared = sizes[overlaps.row] + sizes[overlaps.col] - 2 * overlaps.data
    is_same = n_unshared <= np.minimum(_SAME_MODE_SHARE * sizes[overlaps.row], _SAME_MODE_SITES)
    ranks = np.argsort(order)
    repeats = np.zeros(patches.n_patches, bool)
    repeats[overlaps.row[is_same & (ranks[overlaps.col] < ranks[overlaps.row])]] = True
    return repeats
