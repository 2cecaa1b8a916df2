"""The prior on the labels, its estimation, and the chain that samples them.

−log P(x) = Σᵢⱼ βᵢⱼ [xᵢ ≠ xⱼ] − γ Σᵢ log πᵢ(xᵢ) + a constant, with one coupling β for each direction. π is an atlas, or
else the classes' shares. Classes have no free weights: those would favour a thin class, to make up for its borders,
and it would then spread through its neighbours' bulk.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.memory import whole_quads
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.models.contrast import Offset
from fieldwalk.models.grid import Grid
from fieldwalk.models.neighbours import edge_lengths
from fieldwalk.models.pairwise import Potts

MAX_COUPLING = 4.0  # Where no pixel differs from all its neighbours, the estimate would grow without end.

_START_TOTAL_COUPLING = 2.0  # Over all directions. It is near the point at which a Potts model orders.
_MIN_ATLAS_WEIGHT = 0.25  # With none, an atlas could not part classes that look alike.
_MAX_SITE_WEIGHT = 1.0  # π is trusted no more than it says.
_PRIOR_PRECISION = 1.0  # Of each parameter about its start
_ISOLATED = 0.15  # The fourth root of the weight of a site that has no neighbour of its class
_MAX_COUNTED_SITES = 20_000  # In estimating β and γ
_MAX_STEP = 0.5  # Newton's quadratic holds for about this far.


class Prior(NamedTuple):
    couplings: Array
    """β, in the order of the offsets."""
    site_weight: float
    """γ."""

    @classmethod
    def start(cls, offsets: list[Offset], spacing: list[float], has_atlas: bool) -> Prior:
        closeness = 1 / np.array(edge_lengths(offsets, spacing, len(spacing)))
        return cls(_START_TOTAL_COUPLING * closeness / closeness.sum(), _MAX_SITE_WEIGHT if has_atlas else 0.0)

    def conditionals(self, neighbours: Array, log_priors: Array) -> Array:
        """(classes, sites): the probability of each label, given the `neighbours` alone."""
        logits = np.tensordot(self.couplings.astype(np.float32), neighbours, axes=1)
        logits += self.site_weight * log_priors
        logits -= logits.max(axis=0)
        odds = np.exp(logits, out=logits)
        return np.divide(odds, odds.sum(axis=0), out=odds)

    def updated(self, start: Prior, neighbours: Array, log_priors: Array, posteriors: Array) -> Prior:
        """One Newton step on Besag's pseudo-likelihood, in which the labels have the given `posteriors`."""
        some = slice(None, None, posteriors.shape[1] // _MAX_COUNTED_SITES + 1)
        terms = np.concatenate([neighbours[..., some], np.broadcast_to(log_priors, posteriors.shape)[None, :, some]])
        conditionals = self.conditionals(terms[:-1], terms[-1])
        terms -= (terms * conditionals).sum(axis=1, keepdims=True)
        deviations = terms.reshape(len(terms), -1)

        values = np.hstack(self)
        gradient = deviations @ posteriors[:, some].ravel() - _PRIOR_PRECISION * (values - np.hstack(start))
        curvature = deviations * conditionals.ravel() @ deviations.T + _PRIOR_PRECISION * np.eye(len(values))
        low = np.append(np.zeros(len(neighbours)), min(start.site_weight, _MIN_ATLAS_WEIGHT))
        high = np.append(np.full(len(neighbours), MAX_COUPLING), _MAX_SITE_WEIGHT)
        free = np.where(gradient < 0, values > low, values < high)
        step = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
        values[free] += step / max(abs(step).max(initial=0) / _MAX_STEP, 1)
        values = values.clip(low, high)
        return Prior(values[:-1], float(values[-1]))


class LabelChain:
    """The scanline sampler on the `live` sites of a grid, whose costs and couplings may change between sweeps."""

    def __init__(self, live: Array, offsets: list[Offset], n_classes: int, key: np.uint64) -> None:
        no_costs = np.zeros((*live.shape, n_classes), np.float32)
        # The model is private, so its arrays can be written over. It is built with the strongest couplings, from which
        # the sampler chooses its arithmetic.
        self._model = Grid(no_costs, Potts(MAX_COUPLING), weights=dict.fromkeys(offsets, 1.0), mask=live)
        self._sampler = Scanline(self._model, MOVES["scanline-gibbs"])
        self._state = State(self._model.site_mask.copy(), key)
        self._sites = np.flatnonzero(self._model.site_mask == 0)
        self._directions = [offsets.index(offset) for offset in self._model.offsets]
        self._n_offsets = len(offsets)

    @property
    def labels(self) -> Array:
        return self._state.labels[self._sites]

    @property
    def effort(self) -> float:
        return self._sampler.effort

    def set_labels(self, labels: Array, part: slice = slice(None)) -> None:
        self._state.labels[self._sites[part]] = labels

    def set_costs(self, costs: Array, part: slice = slice(None)) -> None:
        """From (classes, sites)."""
        for label, row in enumerate(costs):
            self._model.field.unary[:, label][self._sites[part]] = row

    def sweep(self, couplings: Array, sweeps: int, pool: WorkerPool) -> Array:
        """Return the energy after each sweep that there was time for."""
        self._model.field.edges.scales[:] = couplings[self._directions]
        return self._sampler.advance(self._state, np.ones(sweeps), pool)

    def start_tally(self) -> None:
        """From now on, each sweep adds each site's conditional probabilities."""
        self._state.tally = np.zeros((len(self._state.labels), whole_quads(self._model.n_labels)), np.float32)

    def tally(self, part: slice = slice(None)) -> Array:
        """(sites, classes)."""
        return self._state.tally.take(self._sites[part], axis=0)[:, : self._model.n_labels]

    def neighbours(self) -> Array:
        """(offsets, classes, sites): how many of a site's two neighbours along each offset are of each class."""
        labels = self._state.labels
        classes = np.arange(self._model.n_labels, dtype=labels.dtype)[:, None]
        counts = np.zeros((self._n_offsets, len(classes), len(self._sites)), np.float32)
        for direction, step in zip(self._directions, self._model.field.edges.steps):
            ahead = labels.take(self._sites + step) == classes
            behind = labels.take(self._sites - step) == classes
            counts[direction] = ahead.view(np.uint8) + behind.view(np.uint8)
        return counts


def touched_classes(neighbours: Array) -> Array:
    """(classes, sites): 1 where a site has a neighbour of a class."""
    return np.minimum(neighbours.sum(axis=0), 1)


def interior_weights(neighbours: Array) -> Array:
    """(classes, sites): 1 where all of a site's neighbours are of a class, and a tenth where half of them are."""
    alike = neighbours.sum(axis=0) / np.float32(2 * len(neighbours))
    return np.square(np.square(_ISOLATED + (1 - _ISOLATED) * alike))
