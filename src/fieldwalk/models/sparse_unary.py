"""Unary costs as a list of the labels that sites allow: as users give them, and as a model keeps them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import fsum, inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.checks import check_size, first_index, real_array, whole_number


class SparseUnary:
    """Unary costs that list the labels which some sites allow. Every other site allows all labels, at no cost.

    Pass it to `Grid`, `Graph` or `with_unary` in place of an array.

    Parameters
    ----------
    shape : sequence of int
        That of the array which it stands for: the shape of a labelling, and then the number of labels.
    entries : array_like of shape (M, len(shape)), optional
        Each row is a site's index and then a label that it allows, as `numpy.argwhere` gives them. With none, there
        are no unary costs.
    costs : number or array_like of shape (M,)
        The cost of each entry.

    Notes
    -----
    Building, clamping and saving the model, and its `energy`, take no memory for the labels that are not listed. Nor
    does `minimize` by default, if the model is convex or every site lists only a few labels. Anything else fills in
    the array first.

    Examples
    --------
    Of 1,000 labels, the first site allows two, and the last site one.

    >>> import fieldwalk as fw
    >>> unary = fw.SparseUnary((3, 1000), entries=[[0, 10], [0, 11], [2, 15]], costs=[0, 0.5, 0])
    >>> best = fw.minimize(fw.Grid(unary, fw.Quadratic(1)))
    >>> best.labels.tolist(), best.energy
    ([11, 13, 15], 8.5)
    """

    shape: tuple[int, ...]
    keys: Array
    """The entries that are allowed, as ascending indices into the flattened array."""
    costs: Array

    def __init__(self, shape: Sequence[int], entries: ArrayLike = (), costs: ArrayLike = 0.0) -> None:
        if np.ndim(shape) != 1 or len(shape) < 2:
            raise ValueError(f"shape must be that of a labelling and then the number of labels, not {shape!r}")
        self.shape = tuple(whole_number(size, "each size in shape", 1) for size in shape)
        check_size(sites=1, labels=self.shape[-1])
        check_size(sites=np.prod(self.shape[:-1], dtype=object), labels=1)
        keys = self._keys_of(entries)
        given = real_array(costs, "costs")
        if given.shape not in ((), keys.shape):
            raise ValueError(f"costs must be a number or have shape {keys.shape}, not {given.shape}")
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        values = np.full(len(keys), given, float)[order]

        allowed = values < inf
        sites = keys // self.shape[-1]
        self._refuse(keys[1:][keys[1:] == keys[:-1]], "is listed twice")
        self._refuse(keys[~(values > -inf)], "costs NaN or -inf; leave it out to forbid it")
        if not allowed.all():
            self._refuse(keys[~np.isin(sites, sites[allowed])], "costs inf, and its site has no allowed label")
        self.keys = keys[allowed]
        self.costs = values[allowed]
        self.keys.flags.writeable = self.costs.flags.writeable = False

    @property
    def entries(self) -> Array:
        """The entries that are allowed, in C order, which is that of `costs`."""
        return np.column_stack(np.unravel_index(self.keys, self.shape))

    def __repr__(self) -> str:
        return f"<SparseUnary of shape {self.shape} with {len(self.keys)} entries>"

    def _keys_of(self, entries: ArrayLike) -> Array:
        rows = real_array(entries, "entries")
        if not rows.size:
            return np.zeros(0, np.int64)
        if rows.ndim != 2 or rows.shape[1] != len(self.shape):
            raise ValueError(f"entries must have shape (M, {len(self.shape)}), not {rows.shape}")
        valid = (rows >= 0) & (rows < self.shape)
        if rows.dtype.kind == "f":
            valid &= rows == np.floor(rows)
        if not valid.all():
            row = int(valid.all(axis=1).argmin())
            raise ValueError(f"entry {row} is {rows[row].tolist()}, which is no index into the shape {self.shape}")
        return np.asarray(np.ravel_multi_index(tuple(rows.T.astype(np.int64)), self.shape))

    def _refuse(self, keys: Array, fault: str) -> None:
        if len(keys):
            raise ValueError(f"the entry {np.array(np.unravel_index(keys[0], self.shape)).tolist()} {fault}")


class ListedUnary(NamedTuple):
    """A `SparseUnary` on a field's live sites. Those that list labels are `sites`, in ascending order."""

    given: SparseUnary
    sites: Array
    starts: Array
    """`sites[i]` has the entries from `starts[i]` up to `starts[i + 1]`."""
    keys: Array
    """Each entry's site · L + label, ascending."""
    costs: Array
    minima: Array
    """The lowest cost of each of `sites`."""
    fits_float32: bool

    @property
    def n_labels(self) -> int:
        return self.given.shape[-1]

    @property
    def labels(self) -> Array:
        """Each entry's label."""
        return self.keys % self.n_labels

    def costs_at(self, labels: Array) -> Array:
        """What each of `sites` pays in a packed labelling."""
        wanted = self.sites * self.n_labels + labels[self.sites]
        found = np.minimum(self.keys.searchsorted(wanted), len(self.keys) - 1)
        return np.where(self.keys[found] == wanted, self.costs[found], inf)

    def total(self, labels: Array) -> float:
        return fsum(self.costs_at(labels).tolist())

    def cheapest(self, site_mask: Array) -> Array:
        """The packed labelling in which each site has the first of its cheapest labels."""
        at_minimum = np.flatnonzero(self.costs == np.repeat(self.minima, np.diff(self.starts)))
        labels = site_mask.copy()
        labels[self.sites] = self.keys[at_minimum[at_minimum.searchsorted(self.starts[:-1])]] % self.n_labels
        return labels

    def dense(self, n_sites: int) -> Array:
        """The (sites, labels) array that it stands for."""
        check_size(n_sites, self.n_labels)
        costs = np.zeros((n_sites, self.n_labels), np.float32 if self.fits_float32 else float)
        costs[self.sites] = inf
        costs.ravel()[self.keys] = self.costs
        return costs


def list_unary(unary: SparseUnary, site_mask: Array, crop: Callable[[Array], Array]) -> ListedUnary:
    """Number the entries' sites as the field does, and drop those that are masked. `crop` is the model's."""
    n_labels = unary.shape[-1]
    *index, labels = np.unravel_index(unary.keys, unary.shape)
    sites = crop(np.arange(len(site_mask)))[tuple(index)]
    live = site_mask[sites] == 0
    sites = sites[live]
    costs = unary.costs[live]
    starts = np.flatnonzero(np.diff(sites, prepend=-1))
    with np.errstate(over="ignore"):
        fits_float32 = bool((costs.astype(np.float32) == costs).all())
    return ListedUnary(
        given=unary,
        sites=sites[starts],
        starts=np.append(starts, len(sites)),
        keys=sites * n_labels + labels[live],
        costs=costs,
        minima=np.minimum.reduceat(costs, starts),
        fits_float32=fits_float32,
    )


def clamp_sparse(unary: SparseUnary, held: Array) -> SparseUnary:
    """The costs in which a site allows only its label in `held`, unless that is −1."""
    sites, labels = np.divmod(unary.keys, unary.shape[-1])
    flat_held = held.ravel()
    costs = np.where((flat_held[sites] < 0) | (flat_held[sites] == labels), unary.costs, inf)
    is_new = flat_held >= 0
    is_new[sites] = False
    is_forbidden = (flat_held >= 0) & ~is_new
    is_forbidden[sites[costs < inf]] = False
    if is_forbidden.any():
        site = first_index(is_forbidden.reshape(held.shape))
        raise ValueError(f"site {site} has no allowed label: it is held at {held[site]}, which its entries leave out")
    new_entries = np.column_stack([np.argwhere(is_new.reshape(held.shape)), flat_held[is_new]])
    return SparseUnary(unary.shape, np.vstack([unary.entries, new_entries]), np.pad(costs, (0, len(new_entries))))


def unary_argument(unary: ArrayLike | SparseUnary) -> Array | SparseUnary:
    """A model's `unary` as something with a `shape`."""
    return unary if isinstance(unary, SparseUnary) else real_array(unary, "unary")


def check_unary_size(unary: Array | SparseUnary, n_sites: int) -> None:
    """Refuse a model that is past the limits. Sparse costs take no memory for each label."""
    check_size(n_sites, 1 if isinstance(unary, SparseUnary) else unary.shape[-1])
