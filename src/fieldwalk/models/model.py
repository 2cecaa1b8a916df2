"""What all models share: unary costs, energies, and the conversion between users' labellings and kernels'.

A user's labelling has the model's shape. The kernels' labelling, called packed, is a flat int16 array over the field's
sites, which include padding. It has −1 at each site that is padding or is masked out.
"""

from __future__ import annotations

import copy
import os
from abc import ABC, abstractmethod
from functools import cached_property
from math import inf
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.models.chains import Chains, Schedule
from fieldwalk.models.checks import first_index, real_array
from fieldwalk.models.costs import FORBIDDEN, TableCost
from fieldwalk.models.effort import sweep_effort
from fieldwalk.models.energies import exact_energy, field_energy, joint_energy
from fieldwalk.models.field import Adjacency, Field, Lattice, edge_floor
from fieldwalk.models.sparse_unary import ListedUnary, SparseUnary, clamp_sparse, list_unary, unary_argument
from fieldwalk.models.unary import store_unary


class Model(ABC):
    """A Markov random field: the base class of `Grid`, `Graph` and `FactorGraph`.

    Models are immutable, and hold their own copy of the costs. Methods that change a model return a new one, which
    shares the old one's edges.

    Attributes
    ----------
    shape : tuple of int
        The shape of a labelling.
    n_labels : int
        The number of labels.
    label_costs : ndarray or None
        What each label costs if it is used anywhere.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> model = fw.Grid(np.zeros((4, 5, 3)), fw.Potts(1))
    >>> isinstance(model, fw.Model), model.shape, model.n_labels
    (True, (4, 5), 3)
    """

    shape: tuple[int, ...]
    n_labels: int
    label_costs: Array | None = None

    # The rest is for fieldwalk's own solvers and samplers.
    joint_field: Field
    """`field` without its unary costs."""
    listed_unary: ListedUnary | None = None
    """The unary costs, if they were given as a `SparseUnary`."""
    site_mask: Array
    """An int16 for each of the field's sites: 0 if it is live, and −1 if it is dead. It is also a packed labelling."""
    offset: float
    """The model's energy less the field's."""
    constant: float
    """The part of `offset` that comes from the pairwise costs."""
    unary_floor: float
    """The sum of the minima of the field's unary costs."""
    floor: float
    """The sum of the minima of all of the field's terms, which is a lower bound on its energy."""
    max_edge_range: float
    """The largest range, maximum less minimum, of any edge's weighted cost. It is `inf` if a pair is forbidden."""
    max_cost_range: float
    """The same for the field's pairwise costs before their weights."""
    shared: dict[str, Any]
    """A cache of what depends on the edges alone. Derived models share it."""

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """The keywords from which the model's class would build it again, label costs apart."""

    @abstractmethod
    def crop(self, array: Array) -> Array:
        """A view, in the model's shape, of an array whose first axis runs over the field's sites."""

    @abstractmethod
    def chains(self) -> tuple[Chains, Schedule]:
        """The model's sites as batches of chains, and the order of the batches."""

    @property
    def live(self) -> Array:
        """A boolean array of the model's shape, which is True at the sites that take part.

        Examples
        --------
        >>> import fieldwalk as fw
        >>> fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(1), mask=[True, True, False]).live
        array([ True,  True, False])
        """
        return self.crop(self.site_mask) == 0

    @property
    def unary(self) -> Array:
        """The unary costs, read-only, with labels last. They are 0 at masked sites.

        Examples
        --------
        >>> import fieldwalk as fw
        >>> fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(1), mask=[True, True, False]).unary.tolist()
        [[0.0, 2.0], [1.0, 0.0], [0.0, 0.0]]
        """
        stored = self.field.exact if len(self.field.exact) else self.field.unary
        view = self.crop(stored)
        view.flags.writeable = False
        return view

    def energy(self, labels: ArrayLike) -> float:
        """The energy of a labelling.

        Parameters
        ----------
        labels : array_like of the model's shape
            Whole numbers from 0 to `n_labels` − 1. Those at masked sites are ignored.

        Returns
        -------
        float
            The sum of all terms, label costs included, in float64. It is `inf` if any term forbids the labelling.

        Examples
        --------
        >>> import fieldwalk as fw
        >>> model = fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(0.5))
        >>> model.energy([0, 1, 1]), model.energy([1, 1, 1])
        (0.5, 2.0)
        """
        return self.packed_energy(self.pack(labels))

    def with_unary(self, unary: ArrayLike | SparseUnary) -> Self:
        """The same model with other unary costs.

        Parameters
        ----------
        unary : array_like or SparseUnary
            Of the same shape as the model's first costs, with the labels on the same axis.

        Returns
        -------
        Model
            A model of the same class, with the same edges, mask and label costs.

        Examples
        --------
        >>> import fieldwalk as fw
        >>> model = fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(0.5))
        >>> model.with_unary([[4, 2], [1, 0], [3, 0]]).energy([0, 1, 1])
        4.5
        """
        costs = self._labels_last(unary_argument(unary))
        expected_shape = (*self.shape, self.n_labels)
        if costs.shape != expected_shape:
            raise ValueError(f"unary must have shape {expected_shape}, not {costs.shape}")
        model = copy.copy(self)
        model._set_unary(costs)
        return model

    def clamp(self, labels: ArrayLike) -> Self:
        """The same model with some sites held at given labels.

        Parameters
        ----------
        labels : array_like of the model's shape
            The label at which to hold each site, or −1 to leave it free.

        Returns
        -------
        Model
            A model of the same class, in which the other labels of a held site cost `inf`.

        Examples
        --------
        >>> import fieldwalk as fw
        >>> model = fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(0.5)).clamp([1, -1, -1])
        >>> model.energy([1, 1, 1]), model.energy([0, 1, 1])
        (2.0, inf)
        """
        packed = self.pack(labels, "clamped labels", free=True)
        model = copy.copy(self)
        if self.listed_unary:
            model._set_unary(clamp_sparse(self.listed_unary.given, self.crop(packed)))
        else:
            held_label = self.crop(packed)[..., None]
            allowed = (held_label < 0) | (held_label == np.arange(self.n_labels))
            model._set_unary(np.where(allowed, self.unary, inf))
        return model

    def with_label_costs(self, costs: ArrayLike) -> Self:
        """The same model, in which each label has a cost that is paid once if the label is used anywhere.

        Parameters
        ----------
        costs : number or array_like of shape (n_labels,)
            Finite and not negative. They replace any label costs that the model has.

        Returns
        -------
        Model
            A model of the same class. Only `minimize` takes it, with the method "auto" or "expansion".

        Examples
        --------
        >>> import fieldwalk as fw
        >>> model = fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(0.5)).with_label_costs([10, 1])
        >>> model.energy([0, 1, 1]), model.energy([1, 1, 1])
        (11.5, 3.0)
        """
        values = real_array(costs, "label costs").astype(float)
        if values.shape not in ((), (self.n_labels,)):
            raise ValueError(f"label costs must be a number or have shape ({self.n_labels},), not {values.shape}")
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError("label costs must be finite and not negative; forbid a label through the unary costs")
        model = copy.copy(self)
        model.label_costs = np.broadcast_to(values, self.n_labels) if values.any() else None
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically. `load` reads it back.

        Parameters
        ----------
        path : str or path-like
            Its suffix chooses the format. A .npz file keeps all of the model; .uai and .h5 files keep its energy.

        Examples
        --------
        >>> import tempfile
        >>> import fieldwalk as fw
        >>> model = fw.Grid([[0, 2], [1, 0], [3, 0]], fw.Potts(0.5))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.npz")
        ...     fw.load(f"{folder}/model.npz")
        <Grid of shape (3,) with 2 labels>
        """
        from fieldwalk.io.models import save

        save(self, path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape} with {self.n_labels} labels>"

    # The methods below are for fieldwalk's own solvers and samplers.

    @cached_property
    def field(self) -> Field:
        """The model as kernels see it. It is set with dense unary costs, and sparse ones fill it in on first use."""
        assert self.listed_unary
        stored = store_unary(self.crop(self.listed_unary.dense(len(self.site_mask))), self.site_mask, self.crop)
        return self.joint_field._replace(unary=stored.unary, exact=stored.exact)

    @property
    def is_pairwise(self) -> bool:
        """Whether the field is made of edges, and not of higher-order factors."""
        return isinstance(self.joint_field.edges, Adjacency | Lattice)

    @property
    def degree(self) -> float:
        """The mean number of arcs at a site, or 1 if that is more. A grid's arcs to dead sites count too."""
        edges = self.joint_field.edges
        if isinstance(edges, Lattice):
            return 2 * len(edges.steps)
        return max(len(edges.others) / len(self.site_mask), 1)

    @property
    def effort(self) -> float:
        """The work in one sweep of a sampler, in units of very roughly a nanosecond."""
        return sweep_effort(self.field, self.degree)

    def pack(self, labels: ArrayLike, name: str = "labels", free: bool = False) -> Array:
        """Check a user's labelling, and convert it to the kernels'.

        `name` is what error messages call it. With `free`, a live site may have the label −1.
        """
        given = real_array(labels, name)
        if given.shape != self.shape:
            raise ValueError(f"{name} must have shape {self.shape}, not {given.shape}")
        min_label = -1 if free else 0
        valid = (given >= min_label) & (given < self.n_labels)
        if given.dtype.kind == "f":
            valid &= given == np.floor(given)
        live = self.live
        invalid = live & ~valid
        if invalid.any():
            site = first_index(invalid)
            raise ValueError(
                f"{name} must be whole numbers from 0 to {self.n_labels - 1}, but site {site} has {given[site]}"
            )
        packed = self.site_mask.copy()
        with np.errstate(invalid="ignore"):  # Masked sites may hold NaN.
            np.copyto(self.crop(packed), given, casting="unsafe", where=live)
        return packed

    def unpack(self, labels: Array) -> Array:
        """The kernels' labelling as a user's."""
        return self.crop(labels).astype(np.int32)

    def packed_energy(self, labels: Array) -> float:
        """`energy`, for a packed labelling."""
        if self.listed_unary:
            terms = self.listed_unary.total(labels) + joint_energy(self.joint_field, labels, inf)
        else:
            terms = exact_energy(self.field, labels)
        return terms + self.constant + self.label_energy(labels)

    def field_energy(self, labels: Array) -> float:
        """The field's energy, counting `FORBIDDEN` for each forbidden label or pair. It fills in no sparse costs."""
        listed = self.listed_unary
        if not listed or "field" in vars(self):
            return field_energy(self.field, labels)
        costs = listed.costs_at(labels) - (0 if listed.fits_float32 else listed.minima)
        return float(np.minimum(costs, FORBIDDEN).sum()) + joint_energy(self.joint_field, labels, FORBIDDEN)

    def forbids(self, labels: Array) -> Array:
        """Whether each of the field's sites forbids its label in a packed labelling."""
        if not self.listed_unary:
            return self.field.unary[np.arange(len(labels)), labels] == inf
        forbidden = np.zeros(len(labels), bool)
        forbidden[self.listed_unary.sites] = self.listed_unary.costs_at(labels) == inf
        return forbidden

    def label_energy(self, labels: Array) -> float:
        """The label costs that a packed labelling pays."""
        if self.label_costs is None:
            return 0.0
        counts = np.bincount(labels + 1, minlength=self.n_labels + 1)  # Bin 0 takes the dead sites.
        used = counts[1:] > 0
        return float(self.label_costs[used].sum())

    def _labels_last(self, unary: Array | SparseUnary) -> Array | SparseUnary:
        """Unary costs in the form that the class takes, as an array of shape (*shape, n_labels)."""
        return unary

    def _set_unary(self, costs: Array | SparseUnary) -> None:
        """Check and copy `costs`, and work out the floors. `joint_field` is set already."""
        if isinstance(costs, SparseUnary):
            self.listed_unary = list_unary(costs, self.site_mask, self.crop)
            vars(self).pop("field", None)
            minima_are_out = not self.listed_unary.fits_float32
            sum_of_minima = float(self.listed_unary.minima.sum())
        else:
            self.listed_unary = None
            stored = store_unary(costs, self.site_mask, self.crop)
            self.field = self.joint_field._replace(unary=stored.unary, exact=stored.exact)
            minima_are_out = len(stored.exact) > 0
            sum_of_minima = stored.sum_of_minima
        self.unary_floor = 0.0 if minima_are_out else sum_of_minima
        self.offset = self.constant + (sum_of_minima if minima_are_out else 0.0)

        self.floor = self.unary_floor
        cost = self.joint_field.cost
        has_negative_weights = isinstance(cost, TableCost) and cost.negated_offset > 0
        if has_negative_weights:
            self.floor += edge_floor(self.joint_field, self.site_mask)
