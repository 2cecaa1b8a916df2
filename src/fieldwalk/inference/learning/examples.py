"""A model with its labelling, and the statistics of labellings that learning needs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.models.checks import real_array
from fieldwalk.models.costs import ShiftedCost
from fieldwalk.models.factor_graph import FactorGraph
from fieldwalk.models.factors import edges_of
from fieldwalk.models.model import Model
from fieldwalk.models.pairwise import Potts

UNKNOWN = -1


@kernel
def _count_pairs(edges: Array, weights: Array, labels: Array, counts: Array) -> None:
    for edge in range(len(edges)):
        counts[labels[edges[edge, 0]], labels[edges[edge, 1]]] += weights[edge]


def check_model(model: Model) -> None:
    """Raise an error unless `fit` can learn the model's cost."""
    if not isinstance(model, Model) or isinstance(model, FactorGraph):
        raise ValueError(f"fit takes a Grid or a Graph, not a {type(model).__name__}")
    if model.label_costs is not None:
        raise ValueError("fit takes a Grid or a Graph, with no label costs")
    if isinstance(model.joint_field.cost, ShiftedCost):
        raise ValueError("fit cannot learn a Convex cost or a table for each edge, only a named cost or one table")


class Example:
    """A model, without its pairwise cost, and its true labelling. Sites are numbered as the kernels number them.

    Attributes
    ----------
    costs : list
        The model's own pairwise costs, which say only what kind to learn.
    labels : ndarray
        The labelling, with −1 at hidden and masked sites.
    known, hidden : ndarray of bool
        Which sites have a label, and which take part in the model but have none.
    edges, weights : ndarray
        The (E, 2) sites of the edges, and their weights.
    known_unary, known_labels : ndarray
        The unary costs and the labels of the known sites.
    """

    def __init__(self, model: Model, labelling: ArrayLike) -> None:
        check_model(model)
        self._model_type = type(model)
        self._arguments = model.arguments()
        self.n_labels = model.n_labels
        pairwise = self._arguments["pairwise"]
        self.costs = list(pairwise.values()) if isinstance(pairwise, dict) else [pairwise]

        # Under a cost of 1, the kernels' edge weights are the user's.
        unit_model = self.model(Potts(1))
        self.edges, self.weights, _ = edges_of(unit_model.field, unit_model.site_mask)

        self.labels = unit_model.pack(_mark_unknown(labelling), "a labelling's known labels", free=True)
        self.known = self.labels != UNKNOWN
        self.hidden = (unit_model.site_mask == 0) & ~self.known
        if not self.known.any():
            raise ValueError("a labelling has no known label: every site is −1, NaN or masked")
        self.known_unary = unit_model.field.unary[self.known].astype(float)
        self.known_labels = self.labels[self.known]
        if np.isinf(self.known_unary[np.arange(len(self.known_labels)), self.known_labels]).any():
            raise ValueError("a labelling has a label that its model forbids")

    def model(self, pairwise: Any, unary: Array | None = None) -> Model:
        """The model with another pairwise cost and, if they are given, other unary costs with labels last."""
        arguments = {**self._arguments, "pairwise": pairwise}
        if unary is not None:
            arguments["unary"] = np.moveaxis(unary, -1, arguments.get("label_axis", -1))
        return self._model_type(**arguments)

    def beside_hidden(self) -> Array:
        """True at the known sites that have a hidden neighbour."""
        touched = np.zeros_like(self.known)
        touched[self.edges[self.hidden[self.edges].any(axis=1)]] = True
        return touched & self.known

    def pair_counts(self, labels: Array) -> Array:
        """The weight of the edges with each pair of labels, flattened. The pairwise energy is counts · table."""
        counts = np.zeros((self.n_labels, self.n_labels))
        _count_pairs(self.edges, self.weights, labels, counts)
        return counts.ravel()


def typical_weight(examples: list[Example]) -> float:
    """The mean magnitude of an edge's weight."""
    return float(np.mean(abs(np.concatenate([example.weights for example in examples]))))


def _mark_unknown(labelling: ArrayLike) -> Array:
    """The labelling with −1 in place of NaN and of masked entries."""
    labels = real_array(labelling, "a labelling")  # This turns masked entries into NaN.
    return np.where(np.isnan(labels), UNKNOWN, labels) if labels.dtype.kind == "f" else labels
