"""Stochastic approximation for examples with hidden sites.

EM's own step is scaled by the information in a full labelling, so with 5% known it covers 5% of the way or less.
The steps here are scaled by the information in the known labels: the outer product of their expected scores, as in
the method of Berndt, Hall, Hall and Hausman. Kesten's rule makes up for that being rough, and the later half of the
path is averaged, after Polyak and Ruppert. All parameters are scaled.
"""

import numpy as np
from scipy import linalg

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.run import Run
from fieldwalk.inference.learning.examples import Example
from fieldwalk.inference.learning.family import PRIOR_PRECISION, CostFamily, OnStep
from fieldwalk.inference.learning.gradients import Gradient, GradientSampler
from fieldwalk.models.pairwise import Potts

# The cost of all of a site's edges at the start. It is not 0, which is a stationary point if the unary costs are flat
# and no known sites are neighbours, and it is too weak to freeze the chains.
START_SITE_COST = 2.0
START_MAX_EDGE_COST = 0.5

MIN_STEPS = 12  # The averaged half must be long enough to show its own noise.
MAX_STEPS = 200
TRUST_RADIUS = 0.25  # The longest step, as a share of the cost's size. The information holds only locally.
FIRST_DAMPING = 1 / 64  # As a share of the damping that would bound the step with no curvature at all.
DAMPING_GROWTH = 4  # Coarse, since each trial solves a linear system.
GAIN_DECAY = 0.7  # Averaging needs an exponent between 1/2 and 1.

# The estimate has settled when what more sampling could change is small beside its standard error, or its size.
SETTLED_STANDARD_ERRORS = 0.3
SETTLED_RELATIVE_ERROR = 0.002
# Beyond this share of the cost's size, a 95% interval is as wide as the cost itself.
MAX_RELATIVE_STANDARD_ERROR = 0.25


class _Information:
    """Running estimates of the information in the known labels, which weight recent steps the most."""

    def __init__(self, n_groups: int, n_parameters: int, known_share: float) -> None:
        self._known_share = known_share
        self._n_steps = 0
        # The odd and the even steps are kept apart, since their sampling noise is nearly independent.
        self._scores = np.zeros((2, n_groups, n_parameters))
        self._covariance = np.zeros((n_parameters, n_parameters))
        self._prior = PRIOR_PRECISION * np.eye(n_parameters)

    def update(self, gradient: Gradient) -> None:
        earlier_pairs, parity = divmod(self._n_steps, 2)
        self._n_steps += 1
        rate = 3 / (earlier_pairs + 3)  # Step n has a weight of about n², so the approach is soon forgotten.
        centred = gradient.group_scores - gradient.group_scores.mean(axis=0)
        self._scores[parity] += rate * (centred - self._scores[parity])
        self._covariance += rate / 2 * (gradient.deviations.T @ gradient.deviations - self._covariance)

    def curvature(self) -> Array:
        """A positive definite stand-in for minus the Hessian."""
        scores = self._scores.sum(axis=0) / min(self._n_steps, 2)
        outer_product = scores.T @ scores
        # With few groups for each parameter the smallest eigenvalues come out too small.
        n_groups, n_parameters = scores.shape
        ridge = np.diag(outer_product.diagonal() * min(n_parameters / n_groups, 1))
        # Sites' scores miss the long-range correlations that sharpen the likelihood; the chains' covariance has them.
        return outer_product + ridge + self._known_share * self._covariance + self._prior

    def covariance_of_estimate(self) -> Array:
        """The inverse of the information, free of the sampling noise that would pass for information."""
        cross_product = self._scores[0].T @ self._scores[1]
        eigenvalues, eigenvectors = np.linalg.eigh((cross_product + cross_product.T) / 2)
        return eigenvectors / (np.maximum(eigenvalues, 0) + PRIOR_PRECISION) @ eigenvectors.T


def fit_with_hidden_sites(
    examples: list[Example], family: CostFamily, use_likelihood: bool, run: Run, on_step: OnStep
) -> tuple[Array, str]:
    """The family's parameters, and why the search stopped."""
    n_known = sum(int(example.known.sum()) for example in examples)
    n_sites = n_known + sum(int(example.hidden.sum()) for example in examples)
    mean_degree = 2 * sum(len(example.edges) for example in examples) / n_sites
    known_share = n_known / n_sites
    sampler = GradientSampler(examples, family, run)
    estimate, stopped = _search(sampler, family, _start(family, mean_degree), known_share, run, on_step)
    if use_likelihood:
        sampler.switch_to_likelihood()
        estimate, stopped = _search(sampler, family, estimate, known_share, run, on_step)
    return estimate / family.scale, stopped


def _search(
    sampler: GradientSampler, family: CostFamily, start: Array, known_share: float, run: Run, on_step: OnStep
) -> tuple[Array, str]:
    """The root of the sampler's gradient, and why the search stopped."""
    information = _Information(sampler.n_groups, family.n_parameters, known_share)
    path = [start]
    gradients: list[Array] = []
    step = np.zeros(family.n_parameters)
    reversals = 0
    stopped = "max_steps"
    while len(gradients) < MAX_STEPS:
        sampled = sampler.sample(path[-1])
        if sampled is None:
            raise OutOfTime
        information.update(sampled)
        curvature = information.curvature()
        gradients.append(sampled.mean - PRIOR_PRECISION * path[-1])
        if len(gradients) >= MIN_STEPS and _has_settled(path, gradients, curvature):
            stopped = "converged"
            break
        # Kesten's rule: the gain falls only when a step has overshot.
        if step @ gradients[-1] < 0:
            reversals += 1
        gain = (1 + reversals) ** -GAIN_DECAY
        step = _damped_step(curvature, gain * gradients[-1], TRUST_RADIUS * _size(path[-1]))
        path.append(path[-1] + step)
        on_step(_average(path) / family.scale)
        run.report("likelihood" if sampler.use_likelihood else "pseudo-likelihood")

    estimate = _average(path)
    standard_error = _largest_standard_error(family, information.covariance_of_estimate())
    if standard_error > MAX_RELATIVE_STANDARD_ERROR * _size(estimate):
        stopped = "undetermined"
    return estimate, stopped


def _start(family: CostFamily, mean_degree: float) -> Array:
    """A weak preference for equal labels."""
    edge_cost = min(START_SITE_COST / mean_degree, START_MAX_EDGE_COST)
    if not family.is_table:
        return np.full(1, edge_cost)
    table = Potts(edge_cost).table(family.n_labels).ravel()
    return table - table.mean()  # Only the prior sees a table's mean, and it prefers 0.


def _size(scaled: Array) -> float:
    """The size of a cost, taken to be at least the temperature."""
    return max(float(abs(scaled).max()), 1.0)


def _later_half(sequence: list[Array]) -> Array:
    return np.array(sequence[len(sequence) // 2 :])


def _average(path: list[Array]) -> Array:
    # A short path is still on its way, so its end is better than its mean.
    return path[-1] if len(path) < MIN_STEPS else _later_half(path).mean(axis=0)


def _damped_step(curvature: Array, gradient: Array, radius: float) -> Array:
    """Levenberg and Marquardt's step: Newton's, damped until it nearly fits within `radius`, then shortened to fit."""
    step = np.linalg.solve(curvature, gradient)
    damping = FIRST_DAMPING * abs(gradient).max() / radius
    while abs(step).max() > 2 * radius:
        step = np.linalg.solve(curvature + damping * np.eye(len(gradient)), gradient)
        damping *= DAMPING_GROWTH
    return step / max(1, abs(step).max() / radius)


def _has_settled(path: list[Array], gradients: list[Array], curvature: Array) -> bool:
    """Whether, over the averaged steps, the remaining step, the sampling noise and the drift are all small."""
    points = _later_half(path)
    # With curvature = L Lᵀ, both L⁻¹ gradient and Lᵀ displacement are in standard errors.
    factor = np.linalg.cholesky(curvature)
    whitened = linalg.solve_triangular(factor, _later_half(gradients).T, lower=True).T
    remaining = np.mean(whitened.mean(axis=0) ** 2)
    noise = np.mean(whitened.var(axis=0, ddof=1)) / len(whitened)
    early, late = np.array_split(points, 2)
    drift = np.mean(((late.mean(axis=0) - early.mean(axis=0)) @ factor / 2) ** 2)

    negligible = SETTLED_RELATIVE_ERROR * _size(points[-1])
    tolerance = max(SETTLED_STANDARD_ERRORS**2, negligible**2 * np.median(curvature.diagonal()))
    return bool(remaining + noise + drift < tolerance)


def _largest_standard_error(family: CostFamily, covariance: Array) -> float:
    """The largest standard error of a parameter.

    A table's part c + f(a) − f(b) is left out: c never matters, and on a grid f matters only at the border.
    """
    if family.is_table:
        identity = np.eye(family.n_labels)
        differences = (identity[:, None] - identity[None, :]).reshape(family.n_parameters, family.n_labels)
        ignored = linalg.orth(np.column_stack([differences, np.ones(family.n_parameters)]))
        covariance = covariance - ignored @ (ignored.T @ covariance)
        covariance = covariance - (covariance @ ignored) @ ignored.T
    return float(np.sqrt(covariance.diagonal().max()))
