"""Stochastic EM for the hidden field: the sampler draws the labels, and every parameter follows.

In a round, each site's class and component are averaged out exactly, given its neighbours' sampled labels. That has
the expectation of a plain stochastic step, with much less noise.

G. Celeux, F. Forbes and N. Peyrard, "EM procedures using mean field-like approximations for Markov model-based image
segmentation", Pattern Recognition 36, 2003.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.tasks.classify.bands import Bands
from fieldwalk.tasks.classify.bias import Bias, BiasFitter
from fieldwalk.tasks.classify.gaussians import moments, monomials
from fieldwalk.tasks.classify.mixture import Mixture
from fieldwalk.tasks.classify.potts import LabelChain, Prior, interior_weights, touched_classes
from fieldwalk.tasks.classify.sites import Sites

_SWEEPS_PER_ROUND = 2
_ROUNDS_PER_FIELD = 2
_ROUNDS_PER_DEGREE = 4
_ROUNDS_PER_ORIGIN = 8
_FIRST_FIELD_ROUND = 1
_SCORED_ROUNDS = 3
_MIN_ROUNDS = 16
_CALM_ROUNDS = 6
# The fit has converged once those rounds move no mean, and no field in the mean square, by this many deviations.
_TOLERANCE = 0.03
_COUPLING_TOLERANCE = 0.03  # As a share of the couplings' sum, plus 1


class Problem(NamedTuple):
    """What all fits to one sample of sites share."""

    sites: Sites
    bands: Bands
    fields: BiasFitter
    spacing: list[float]
    fits_bias: bool
    following: Array
    """Each site's next neighbour along the finest axis."""
    step_terms: Array
    """The `monomials` of the difference from that neighbour over √2, or zeros if it is not usable."""

    @classmethod
    def of(cls, sites: Sites, bands: Bands, fields: BiasFitter, spacing: list[float], fits_bias: bool) -> Problem:
        following = sites.following(spacing)
        steps = (sites.features[:, following] - sites.features) / np.sqrt(2)
        return cls(sites, bands, fields, spacing, fits_bias, following, monomials(steps) * (following >= 0))


class Fit:
    """One run of EM, from (classes, sites) `memberships` and a `bias`."""

    def __init__(self, problem: Problem, memberships: Array, bias: Bias, key: np.uint64) -> None:
        sites = problem.sites
        self.problem = problem
        self.n_classes = len(memberships)
        self.prior = self._first_prior = Prior.start(sites.offsets, problem.spacing, sites.log_priors is not None)
        self._set_bias(bias)
        # A flexible field could explain a corner that is labelled wrongly, so the degree rises step by step.
        self._first_degree = problem.fields.basis.degrees[bias.coefficients.any(axis=0)].sum(axis=1).max(initial=1)
        self._chain = LabelChain(sites.live, sites.offsets, self.n_classes, key)
        self._chain.set_labels(memberships.argmax(axis=0))
        self.pure = memberships * sites.usable
        """(classes, sites): each site's weight as a sample of each class, without blending."""
        self.mixture = Mixture.start(*self._class_sums(), self.touches, problem.bands.min_variances)
        self._scores: list[float] = []
        self._path: list[tuple[Array, Array, float]] = []
        self.is_determined = True

    @classmethod
    def at_chance(cls, problem: Problem, n_classes: int, bias: Bias) -> Fit:
        """Classes that are all alike, for data that show only one."""
        memberships = np.full((n_classes, len(problem.sites.usable)), 1 / n_classes, np.float32)
        fit = cls(problem, memberships, bias, np.uint64(0))
        fit.prior = fit.prior._replace(couplings=np.zeros_like(fit.prior.couplings))
        fit.is_determined = False
        return fit

    def _set_bias(self, bias: Bias) -> None:
        sites = self.problem.sites
        self.bias = bias
        gains = self.problem.fields.gains(bias)
        self.corrected = bias.corrected(sites.features, gains)
        self._terms = monomials(self.corrected)
        self._log_jacobian = -float(np.log(gains).mean()) * len(sites.features)

    def _class_sums(self) -> tuple[Array, Array]:
        """Each class's sums of monomials: of its values, and of the steps between neighbours."""
        pair_weights = self.pure * self.pure.take(self.problem.following, axis=1)
        return self.pure @ self._terms.T, pair_weights @ self.problem.step_terms.T

    @property
    def labels(self) -> Array:
        """The latest sample."""
        return self._chain.labels

    @property
    def noise_correlation(self) -> float:
        """Between neighbours within a class: 1 less the variance of their steps over that of their values."""
        n_features = len(self.corrected)
        pairs, _, products = moments(self._class_sums()[1], n_features)
        unshared = np.linalg.solve(self.mixture.covariances, products).trace(axis1=1, axis2=2).sum()
        return float(np.clip(1 - unshared / (n_features * pairs.sum()), 0, 1)) if pairs.any() else 0.0

    @property
    def touches(self) -> Array:
        """(classes, sites): 1 where a site now has a neighbour of a class."""
        return touched_classes(self._chain.neighbours())

    @property
    def rounds(self) -> int:
        return len(self._scores)

    @property
    def score(self) -> float:
        """The mean log density of a site's value given its neighbours' labels, as in Stanford and Raftery's PLIC."""
        return float(np.mean(self._scores[-_SCORED_ROUNDS:])) if self._scores else -np.inf

    @property
    def stopped(self) -> str:
        if not self.is_determined:
            return "undetermined"
        return "converged" if self.has_converged else "max_steps"

    @property
    def has_converged(self) -> bool:
        if self.rounds <= _MIN_ROUNDS:
            return False
        old_means, old_corrected, old_coupling = self._path[0]
        means, corrected, coupling = self._path[-1]
        deviations = np.sqrt(self.mixture.covariances.diagonal(axis1=1, axis2=2))
        mean_shift = (abs(means - old_means) / deviations).max()
        field_shift = ((corrected - old_corrected).std(axis=1) / deviations.min(axis=0)).max()
        is_coupling_calm = abs(coupling - old_coupling) < _COUPLING_TOLERANCE * (coupling + 1)
        return bool(max(mean_shift, field_shift) < _TOLERANCE and is_coupling_calm)

    def _log_priors(self, sites: Sites) -> Array:
        return np.log(self.mixture.shares, dtype=np.float32)[:, None] if sites.log_priors is None else sites.log_priors

    def costs(self, sites: Sites, likelihoods: Array) -> Array:
        """The unary costs of any sites of the scene."""
        return -np.log(likelihoods) - self.prior.site_weight * self._log_priors(sites)

    def _update_bias(self) -> None:
        age = self.rounds - _FIRST_FIELD_ROUND
        if age >= 0 and age % _ROUNDS_PER_FIELD == 0:
            seek_origin = age % _ROUNDS_PER_ORIGIN == 0
            max_degree = self._first_degree + age // _ROUNDS_PER_DEGREE
            self._set_bias(self.problem.fields.fitted(self.bias, self.pure, self.mixture, seek_origin, max_degree))

    def advance(self, pool: WorkerPool) -> None:
        """Make one round."""
        sites = self.problem.sites
        components = self.mixture.components()
        densities, log_scales = components.densities(self._terms, sites.usable)
        likelihoods = components.loadings @ densities
        self._chain.set_costs(self.costs(sites, likelihoods))
        self._chain.sweep(self.prior.couplings, _SWEEPS_PER_ROUND, pool)

        neighbours = self._chain.neighbours()
        log_priors = self._log_priors(sites)
        conditionals = self.prior.conditionals(neighbours, log_priors)
        evidences = (conditionals * likelihoods).sum(axis=0)
        posteriors = conditionals * likelihoods / evidences
        responsibilities = components.responsibilities(densities, likelihoods, posteriors * sites.usable)
        self.pure = responsibilities[: self.n_classes] * interior_weights(neighbours)
        score = float((np.log(evidences) + log_scales).mean(where=sites.usable)) + self._log_jacobian

        if self.problem.fits_bias:
            self._update_bias()
        touches = touched_classes(neighbours)
        min_variances = self.problem.bands.min_variances
        self.mixture = self.mixture.updated(responsibilities, touches, *self._class_sums(), min_variances)
        self.prior = self.prior.updated(self._first_prior, neighbours, log_priors, posteriors)
        self._scores.append(score)
        self._path = [*self._path[-_CALM_ROUNDS:], (self.mixture.means, self.corrected, self.prior.couplings.sum())]
