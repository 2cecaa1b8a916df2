"""The memory that a model holds, which every job on it needs besides its own."""

from typing import Any

import numpy as np

from fieldwalk.models.checks import check_memory
from fieldwalk.models.field import Lattice
from fieldwalk.models.grid import is_lattice
from fieldwalk.models.model import Model

# The memory of a sampler's chains of sites. A hub has its batches to itself, so each of its arcs takes sixteen lanes.
_LINES_BYTES_PER_SITE = 4
_PATHS_BYTES_PER_SITE = 70
_PATHS_BYTES_PER_ARC = 50
_PATHS_BYTES_PER_HUB_ARC = 500


def _bytes_of(parts: Any) -> int:
    if isinstance(parts, tuple):
        return sum(map(_bytes_of, parts))
    return parts.nbytes if isinstance(parts, np.ndarray) else 0


def check_room(model: Model, needed: float, job: str) -> None:
    """Refuse a job whose `needed` bytes do not fit in memory beside its model."""
    field = vars(model).get("field", model.joint_field)  # Sparse unary costs may not have been filled in.
    check_memory(needed + _bytes_of((field, model.site_mask)), job)


def max_degree(model: Model) -> int:
    """The most arcs at any one site."""
    edges = model.joint_field.edges
    return 2 * len(edges.steps) if isinstance(edges, Lattice) else int(np.diff(edges.starts).max())


def max_neighbour_distance(model: Model) -> int:
    """The largest difference between the numbers of two neighbours."""
    edges = model.joint_field.edges
    if isinstance(edges, Lattice):
        return int(abs(edges.steps).max())
    first, second = edges.edge_list.pairs.view(np.int32).T
    return int(abs(first - second).max(initial=0))


def degree_within_borders(model: Model) -> float:
    """`model.degree` without the arcs that lead off a grid, which are many on a thin one."""
    if not is_lattice(model):
        return model.degree
    shares = 1 - abs(np.array(model.offsets)) / model.shape  # Of the sites along each axis that have such an edge
    return 2 * float(shares.prod(axis=1).sum())


def chains_bytes(model: Model) -> float:
    """Roughly the memory that `model.chains()` takes, and a sampler's workspace for them."""
    n_sites = len(model.site_mask)
    if isinstance(model.field.edges, Lattice):
        return _LINES_BYTES_PER_SITE * n_sites
    per_site = _PATHS_BYTES_PER_SITE + _PATHS_BYTES_PER_ARC * model.degree
    return per_site * n_sites + _PATHS_BYTES_PER_HUB_ARC * max_degree(model)
