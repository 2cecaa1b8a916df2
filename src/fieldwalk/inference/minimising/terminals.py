"""The method "multicut": a Potts model as a partition of its sites and a terminal for each label."""

from math import inf

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.inference.minimising.budget import WIDE_GAP
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.kernels.bonds import potts_bonds
from fieldwalk.models.footprint import check_room
from fieldwalk.models.model import Model
from fieldwalk.solvers.partition.multiway import Multiway
from fieldwalk.solvers.partition.search import PartitionSearch, is_proof

_MAX_QUICK_VARIABLES = 5000  # Sites times labels. HiGHS gets a larger model only if there is a time limit.
_BYTES_PER_EDGE = 300


def _multiway(model: Model) -> Multiway:
    """The model on its live sites. Its energies are the field's, less `unary_floor`."""
    is_live = model.site_mask == 0
    bonds = potts_bonds(model)
    unary = model.field.exact if len(model.field.exact) else model.field.unary
    return Multiway(unary[is_live].astype(float), (np.cumsum(is_live) - 1)[bonds.ends], bonds.strengths)


class _Progress:
    """Passes labellings and bounds on to the search. It judges proofs in float64, which the search's energies lack."""

    def __init__(self, search: Search, problem: Multiway) -> None:
        self._search = search
        self._problem = problem
        self._is_live = search.model.site_mask == 0
        self.labels = problem.without_capped(search.labels[self._is_live])
        self.energy = problem.energy(self.labels)
        self._bound = 0.0

    def offer(self, bound: float, labels: Array, sweeps: int = 1) -> None:
        search = self._search
        energy = self._problem.energy(labels)
        if energy < self.energy:
            self.labels = labels
            self.energy = energy
        self._bound = max(self._bound, bound)
        search.bound = self._bound + search.model.unary_floor
        search.proved_optimal = is_proof(self.energy, self._bound, lambda: self._problem.paid_costs(self.labels))
        packed = search.model.site_mask.copy()
        packed[self._is_live] = self.labels
        search.accept(packed, sweeps)


def run_multicut(search: Search) -> str:
    """Local search, a packing of cycles, and cutting planes. Each of them, and each round of planes, is a sweep."""
    model = search.model
    run = search.run
    if stopped := search.stop_reason():
        return stopped
    n_variables = len(model.site_mask) * model.n_labels
    n_edges = n_variables + (len(model.site_mask) * model.degree + model.n_labels**2) / 2
    check_room(model, _BYTES_PER_EDGE * n_edges, 'the graph with terminals of "multicut"')
    problem = search.in_time(_multiway, model)
    progress = _Progress(search, problem)

    def partition() -> Array:
        parts = PartitionSearch(problem.graph(problem.unary.max(axis=1)), run)
        parts.descend(problem.parts_of(progress.labels))
        return problem.labels_of(parts.labels)

    progress.offer(0.0, search.in_time(partition))
    if not search.stop_reason():
        progress.offer(search.in_time(problem.packing_bound, progress.labels, run), progress.labels)
    if not search.stop_reason() and (run.time_limit < inf or problem.unary.size <= _MAX_QUICK_VARIABLES):
        for bound, labels in problem.cut_planes(progress.energy, run):
            progress.offer(bound, labels)
            if search.stop_reason():
                break
    return search.stop_reason() or ("stalled" if search.gap_exceeds(WIDE_GAP) else "converged")
