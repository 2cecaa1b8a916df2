"""What `multicut` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, chart
from fieldwalk.display.result import Displayed
from fieldwalk.inference.partitioning.inputs import id_array, is_exactly_whole

_PROBABILITY_BINS = 20


@dataclass(frozen=True, repr=False)
class Multicut(Displayed):
    """What `multicut` returns.

    Attributes
    ----------
    labels : ndarray of int32
        Each node's part, numbered from 0. Every part is connected.
    nodes : ndarray
        The id of each entry of `labels`. It is 0, 1, 2, …, unless the ids are too large to index an array.
    cut : ndarray of bool
        Whether each edge is cut.
    energy : float
        The sum of the finite costs of the cut edges.
    lower_bound : float
        A value that no partition's energy is below.
    stopped : str
        "optimal", "converged", "stalled" or "time_limit".
    probabilities, errors : ndarray or None
        If they were asked for: each edge's probability of being cut, and the standard error of that estimate.
    converged : bool or None
        Whether the chains that gave the probabilities agreed.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> fw.multicut([[0, 1], [1, 2], [0, 2]], [3, 1, -2]).summary()
    {'parts': 2, 'energy': -1.0, 'lower_bound': -1.0, 'gap': 0.0, 'stopped': 'optimal'}
    """

    labels: Array
    nodes: Array
    cut: Array
    energy: float
    lower_bound: float
    stopped: str
    probabilities: Array | None = None
    errors: Array | None = None
    converged: bool | None = None

    def labels_of(self, ids: ArrayLike) -> Array:
        """The parts of some nodes, however large their ids are.

        Parameters
        ----------
        ids : array_like of int
            Of any shape, such as a map of superpixels.

        Returns
        -------
        ndarray of int32
            Of the same shape, with −1 for an id that is not in `nodes`.

        Examples
        --------
        >>> import fieldwalk as fw
        >>> fw.multicut([[7, 2**40], [7, 2**50]], [1, -1]).labels_of([2**40, 2**50, 7, 8]).tolist()
        [0, 1, 0, -1]
        """
        given = id_array(ids, "ids")
        if not np.all(is_exactly_whole(given)):
            raise ValueError(f"ids must be whole numbers, held exactly by their type, which is {given.dtype}")
        if given.dtype.kind == "f":
            given = given.astype(np.int64)
        if not len(self.nodes):
            return np.full(given.shape, -1, np.int32)
        wanted = given.astype(self.nodes.dtype, copy=False)  # Or NumPy would compare them as floats.
        entries = self.nodes.searchsorted(wanted).clip(max=len(self.nodes) - 1)
        return np.where((self.nodes[entries] == wanted) & (given >= 0), self.labels[entries], -1)

    def summary(self) -> dict[str, Any]:
        """The number of parts, the energy, its bound, the reason for stopping and the chains' verdict."""
        facts = {
            "parts": int(self.labels.max(initial=-1)) + 1,
            "energy": self.energy,
            "lower_bound": self.lower_bound,
            "gap": self.energy - self.lower_bound,
            "stopped": self.stopped,
        }
        return facts if self.converged is None else facts | {"converged": self.converged}

    def panels(self) -> list[Panel]:
        def draw_sizes(axes: Any) -> None:
            sizes = np.sort(np.bincount(self.labels))[::-1]
            axes.loglog(np.arange(1, len(sizes) + 1), sizes)
            axes.set(xlabel="rank", ylabel="nodes")

        def draw_probabilities(axes: Any) -> None:
            axes.hist(self.probabilities, _PROBABILITY_BINS, (0, 1))
            axes.set(xlabel="probability of being cut", ylabel="edges")

        panels = [chart("Sizes of the parts", draw_sizes)]
        return panels if self.probabilities is None else [*panels, chart("Uncertainty", draw_probabilities)]
