"""The two estimators for examples in which every label is known."""

import numpy as np
from scipy import optimize, special

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.inference.learning.examples import Example, typical_weight
from fieldwalk.inference.learning.family import PRIOR_PRECISION, CostFamily, OnStep
from fieldwalk.inference.methods import is_potts, make_sampler
from fieldwalk.mcmc.contract import State

# The loss is per site, so these leave an error far below the statistical one.
LBFGS_TOLERANCES = {"gtol": 1e-7, "ftol": 1e-13}

NEWTON_STEPS = 40  # The later half is averaged.
DRAWS_PER_STEP = 16
BURN_IN_DRAWS = 2  # The chains persist, so they need only catch up with one step.
SWEEPS_PER_DRAW = 2  # Once along the rows of a grid, and once along its columns.
COVARIANCE_MEMORY = 8  # In steps. One step has too few draws for a covariance.
MAX_STEP = 0.25  # In a parameter times the typical weight. The covariance holds only near where it was drawn.


class _Conditionals:
    """The distribution of each site's label given its neighbours' true labels."""

    def __init__(self, example: Example) -> None:
        self._example = example
        first, second = example.edges.T
        self._outgoing = self._neighbour_weights(first, second)
        self._incoming = self._neighbour_weights(second, first)

    def _neighbour_weights(self, sites: Array, neighbours: Array) -> Array:
        """For each site and label, the weight of its edges to neighbours with that label."""
        example = self._example
        bins = sites * example.n_labels + example.labels[neighbours]
        totals = np.bincount(bins, example.weights, len(example.labels) * example.n_labels)
        return totals.reshape(-1, example.n_labels)[example.known]

    def loss(self, table: Array) -> tuple[float, Array]:
        """−Σᵢ log p(xᵢ | neighbours), and its gradient in the table."""
        costs = self._example.known_unary + self._outgoing @ table.T + self._incoming @ table
        log_probabilities = special.log_softmax(-costs, axis=1)
        truth = (np.arange(len(costs)), self._example.known_labels)
        # The derivative in a site's cost of label k is [k = xᵢ] − p(k | neighbours).
        residuals = -np.exp(log_probabilities)
        residuals[truth] += 1
        gradient = residuals.T @ self._outgoing + self._incoming.T @ residuals
        return -float(log_probabilities[truth].sum()), gradient


def maximize_pseudo_likelihood(examples: list[Example], family: CostFamily, run: Run, on_step: OnStep) -> Array:
    """Besag's estimate, by L-BFGS."""
    conditionals = [_Conditionals(example) for example in examples]
    n_sites = sum(len(example.known_labels) for example in examples)

    def loss_per_site(scaled: Array) -> tuple[float, Array]:
        if run.overdue():
            raise OutOfTime
        table = family.table(scaled / family.scale)
        losses, gradients = zip(*(conditional.loss(table) for conditional in conditionals))
        loss = float(sum(losses) + PRIOR_PRECISION * scaled @ scaled / 2)
        gradient = family.project(np.sum(gradients, axis=0).ravel()) / family.scale + PRIOR_PRECISION * scaled
        return loss / n_sites, gradient / n_sites

    def after_step(scaled: Array) -> None:
        on_step(scaled / family.scale)
        run.report("pseudo-likelihood")

    start = np.zeros(family.n_parameters)
    result = optimize.minimize(
        loss_per_site, start, jac=True, method="L-BFGS-B", callback=after_step, options=LBFGS_TOLERANCES
    )
    return result.x / family.scale


def maximize_likelihood(examples: list[Example], family: CostFamily, start: Array, run: Run, on_step: OnStep) -> Array:
    """Newton's method with persistent chains. The log-likelihood has gradient E[S] − S(data) and Hessian −Cov[S].

    S is the vector of pair counts, projected onto the parameters.
    """
    observed = family.project(np.sum([example.pair_counts(example.labels) for example in examples], axis=0))
    weight = typical_weight(examples)
    states = [State(example.labels.copy(), draw_key(run.random)) for example in examples]
    covariance = np.zeros((family.n_parameters, family.n_parameters))
    path = [start]
    while len(path) <= NEWTON_STEPS:
        counts = np.zeros((DRAWS_PER_STEP, family.n_labels**2))
        for example, state in zip(examples, states):
            counts += _draw_pair_counts(example, family, path[-1], state, run)
        if run.overdue():  # The draws may be half done.
            raise OutOfTime
        statistics = family.project(counts)
        covariance += (np.atleast_2d(np.cov(statistics.T)) - covariance) / min(len(path), COVARIANCE_MEMORY)

        # Few draws miss some of the variance, so half of that of independent edges is added.
        mean_counts = np.maximum(counts.mean(axis=0), weight)
        independent_variance = weight * family.project(mean_counts * family.basis)
        step = np.linalg.solve(covariance + np.diag(independent_variance / 2), statistics.mean(axis=0) - observed)
        step_length = weight * abs(family.table(step)).max() / family.basis.max()
        path.append(path[-1] + step / max(1, step_length / MAX_STEP))
        estimate = np.mean(path[len(path) // 2 :], axis=0)
        on_step(estimate)
        run.report("likelihood", len(path) / NEWTON_STEPS)
    return estimate


def _draw_pair_counts(example: Example, family: CostFamily, parameters: Array, state: State, run: Run) -> Array:
    """Advance a chain, and return the pair counts of each of its draws."""
    model = example.model(family.cost(parameters))
    samplers = [make_sampler(model, "scanline")]
    if is_potts(model):
        samplers.append(make_sampler(model, "swendsen-wang"))
    counts = []
    for _ in range(BURN_IN_DRAWS + DRAWS_PER_STEP):
        if run.overdue():
            raise OutOfTime
        for sampler in samplers:
            sampler.advance(state, np.ones(SWEEPS_PER_DRAW), run.pool)
        counts.append(example.pair_counts(state.labels))
    return np.array(counts[BURN_IN_DRAWS:])
