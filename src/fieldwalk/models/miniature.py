"""A small random model that runs the same compiled code as a given one, on which a GPU is compared with the CPU."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from fieldwalk.models.convex import Convex
from fieldwalk.models.costs import LinearCost, PottsCost, QuadraticCost, ShiftedCost
from fieldwalk.models.graph import Graph
from fieldwalk.models.grid import Grid, is_lattice
from fieldwalk.models.model import Model
from fieldwalk.models.pairwise import Linear, Potts, Quadratic

CELL_SIDE = 6
"""Blocks or tiles of this side cut a miniature grid into several, of two sizes."""

_SHAPE = (7, 9)
_N_NODES = 40
_N_EDGES = 70
_MASKED_SHARE = 0.1
_MIN_LABELS = 4  # With fewer, a capped cost can be another kind of cost.
_MAX_LABELS = 19  # More than a vector holds, and not whole quads


class Kind(NamedTuple):
    """What decides the kernels that a model runs, and their main branches."""

    is_lattice: bool
    cost: type
    n_labels: int
    is_capped: bool


def kind_of(model: Model) -> Kind:
    cost = model.field.cost
    is_capped = isinstance(cost, LinearCost) and cost.cap < cost.size - 1
    return Kind(is_lattice(model), type(cost), min(max(model.n_labels, _MIN_LABELS), _MAX_LABELS), bool(is_capped))


def miniature(kind: Kind) -> Model:
    """Its costs are continuous, so that no choice between labels hangs on a rounding."""
    rng = np.random.default_rng(0)
    n_labels = kind.n_labels
    costs: dict[type, Any] = {
        PottsCost: Potts(1),
        LinearCost: Linear(0.5, 1.5 if kind.is_capped else inf),
        QuadraticCost: Quadratic(0.2, 5),
        ShiftedCost: Convex(0.5, shifts=rng.normal(size=_N_EDGES)),
    }
    pairwise = costs.get(kind.cost, rng.random((n_labels, n_labels)))
    min_weight = 0 if kind.cost in costs else -1
    if kind.is_lattice:
        weights = [rng.uniform(min_weight, 1, np.diff(np.zeros(_SHAPE), axis=axis).shape) for axis in (0, 1)]
        mask = rng.random(_SHAPE) > _MASKED_SHARE
        return Grid(2 * rng.random((*_SHAPE, n_labels)), pairwise, weights=weights, mask=mask)
    edges = rng.permutation(np.transpose(np.triu_indices(_N_NODES, 1)))[:_N_EDGES]
    return Graph(2 * rng.random((_N_NODES, n_labels)), edges, pairwise, weights=rng.uniform(min_weight, 1, _N_EDGES))
