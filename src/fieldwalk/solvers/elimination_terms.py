"""A model as variable elimination reads it: a table for every term, and the graph of the sites that are free."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.factors import Factors, Hypergraph, factors_of
from fieldwalk.models.footprint import check_room
from fieldwalk.models.model import Model
from fieldwalk.solvers.ordering import Neighbours

# A forbidden label must outweigh any number of forbidden combinations, so that no chain takes one.
_FORBIDDEN_LABEL = 1e8 * FORBIDDEN

# The memory of `Terms` while they are made, and of an elimination's copy of their tables
_BYTES_PER_TABLE_ENTRY = 16
_BYTES_PER_FACTOR = 160
_MAX_QUICK_BYTES = 1e7  # Smaller terms are finished whatever the clock says.


def _append_unary(joint: Factors, sites: Array, unary: Array) -> Factors:
    """The `joint` factors and then one for each site's unary costs, with finite costs for whatever is forbidden."""
    n_sites, n_labels = unary.shape
    counts = np.arange(1, n_sites + 1)
    unary_values = np.where(unary < np.inf, unary, _FORBIDDEN_LABEL).ravel()
    values = np.concatenate([joint.values, unary_values])
    joint_values = values[: len(joint.values)]
    np.minimum(joint_values, FORBIDDEN, out=joint_values)
    return Factors(
        starts=np.concatenate([joint.starts, joint.starts[-1] + counts]),
        sites=np.concatenate([joint.sites, sites]),
        strides=np.concatenate([joint.strides, np.ones_like(counts)]),
        origins=np.concatenate([joint.origins, joint.origins[-1] + counts * n_labels]),
        values=values,
    )


def _neighbouring_pairs(model: Model, joint: Factors) -> Array:
    """(edges, 2): the sites that share one of the `joint` factors."""
    edges = model.field.edges
    if not isinstance(edges, Hypergraph):
        return joint.sites.reshape(-1, 2)
    tails = np.repeat(np.arange(len(model.site_mask)), np.diff(edges.starts))
    is_forward = tails < edges.others
    return np.column_stack([tails[is_forward], edges.others[is_forward]])


def _terms_bytes(model: Model) -> float:
    n_sites = len(model.site_mask)
    n_edges = n_sites * model.degree / 2
    joint_entries = n_edges * model.n_labels**2 if model.is_pairwise else len(model.field.edges.factors.values)
    return _BYTES_PER_TABLE_ENTRY * (joint_entries + n_sites * model.n_labels) + _BYTES_PER_FACTOR * (n_sites + n_edges)


@kernel
def _sort_by_site(factors: Factors, starts: Array, site_factors: Array) -> None:
    """A counting sort. Each entry of `starts` is where a site's factors end, and is left as where they start."""
    for factor in range(len(factors.starts) - 2, -1, -1):
        for site in factors.sites[factors.starts[factor] : factors.starts[factor + 1]]:
            starts[site] -= 1
            site_factors[starts[site]] = factor


class Tables:
    """Factors, and each site's number of labels: all that a plan of elimination needs. They take `n_bytes`."""

    def __init__(self, factors: Factors, sizes: Array, n_bytes: float) -> None:
        self.factors = factors
        self.sizes = sizes
        self.n_bytes = n_bytes
        self.factor_starts = np.cumsum(np.bincount(factors.sites, minlength=len(sizes) + 1))
        """Entries i and i + 1 delimit the factors of site i in `site_factors`."""
        self.site_factors = np.empty(len(factors.sites), np.int64)
        _sort_by_site(factors, self.factor_starts, self.site_factors)


class Terms(Tables):
    """A model as a list of factors, its unary costs included. Listing a large one may raise `OutOfTime`."""

    def __init__(self, model: Model, pool: WorkerPool) -> None:
        n_bytes = _terms_bytes(model)
        check_room(model, n_bytes, "a table for every edge of this model")

        def check_time() -> None:
            if n_bytes > _MAX_QUICK_BYTES and pool.overdue():
                raise OutOfTime

        field = model.field
        n_sites = len(model.site_mask)
        live_sites = np.flatnonzero(model.site_mask == 0)
        all_unary = field.exact if len(field.exact) else field.unary
        unary = all_unary[live_sites].astype(float)
        unary -= unary.min(axis=1, keepdims=True)
        check_time()
        joint = factors_of(field, model.site_mask)
        check_time()
        factors = _append_unary(joint, live_sites, unary)
        check_time()

        allowed = unary < np.inf
        n_trailing_forbidden = np.fliplr(allowed).argmax(axis=1)
        sizes = np.ones(n_sites, np.int64)
        sizes[live_sites] = model.n_labels - n_trailing_forbidden  # Up to the last allowed label
        super().__init__(factors, sizes, n_bytes)

        self.is_free = np.zeros(n_sites, bool)
        self.is_free[live_sites] = np.count_nonzero(allowed, axis=1) > 1
        self.fixed = live_sites[~self.is_free[live_sites]]
        """The sites that have one allowed label, which is their last."""
        self.graph = Neighbours(np.arange(n_sites), self.sizes, _neighbouring_pairs(model, joint)).among(self.is_free)
        """Of the other live sites."""
