"""From the chains' tallies to the marginals and their standard errors."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import add_in_any_order
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.models.model import Model

_SITES_PER_TASK = 2**15
_UNKNOWN_ERROR = 1.0  # The largest that total variation can be


@inline
def _unary_marginal(costs: Array, beta: float, marginal: Array) -> None:
    """Fill in a site's distribution under its unary costs alone."""
    min_cost = np.inf
    for k in range(len(marginal)):
        min_cost = min(min_cost, costs[k])
    total = 0.0
    for k in range(len(marginal)):
        marginal[k] = np.exp(np.float32((min_cost - costs[k]) * beta))
        total += marginal[k]
    for k in range(len(marginal)):
        marginal[k] /= total


@kernel
def _combine(
    tallies: Array,
    n_counted: int,
    unary: Array,
    site_mask: Array,
    beta: float,
    first: int,
    marginals: Array,
    errors: Array,
    sums: Array,
    squares: Array,
) -> None:
    """Fill in one task's sites. `sums` and `squares` are workspace, with an entry for each label."""
    n_chains = len(tallies)
    n_labels = marginals.shape[1]
    counted_share = 1 / n_counted
    chain_share = 1 / n_chains
    error_scale = 1 / (2 * np.sqrt(max(n_chains - 1, 1) * n_counted))
    for site in range(first, min(first + _SITES_PER_TASK, len(site_mask))):
        if site_mask[site] < 0:
            continue
        for k in range(n_labels):
            sums[k] = 0.0
            squares[k] = 0.0
        all_have_visited = n_chains > 0
        for chain in range(n_chains):
            tally = tallies[chain, site]
            total = 0.0
            for k in range(n_labels):
                total = add_in_any_order(total, np.float64(tally[k]))
            all_have_visited &= total > 0
            scale = 1 / total
            for k in range(n_labels):
                probability = tally[k] * scale
                sums[k] += probability
                squares[k] += probability * probability
            if chain == n_counted - 1:
                for k in range(n_labels):
                    marginals[site, k] = sums[k] * counted_share
        if not all_have_visited:
            _unary_marginal(unary[site], beta, marginals[site])
            errors[site] = _UNKNOWN_ERROR
            continue

        summed_deviations = 0.0
        for k in range(n_labels):
            deviation = np.sqrt(np.float32(max(squares[k] - sums[k] * sums[k] * chain_share, 0.0)))
            summed_deviations = add_in_any_order(summed_deviations, np.float64(deviation))
        errors[site] = summed_deviations * error_scale


def combine_tallies(
    model: Model, tallies: Array, n_counted: int, temperature: float, pool: WorkerPool
) -> tuple[Array, Array]:
    """The first `n_counted` chains' mean marginals, and their standard error at each site, in the model's shape.

    `tallies` are float32, shaped (chains, sites, labels or more). The error is in total variation: half the sum over
    labels of s / √`n_counted`, where s is the standard deviation of a label's probability among all the chains.
    A site that time did not let every chain visit gets the marginal of its unary costs alone, and an error of 1.
    """
    n_sites = len(model.site_mask)
    marginals = np.zeros((n_sites, model.n_labels))
    errors = np.zeros(n_sites, np.float32)

    def combine(first: int) -> None:
        inputs = (tallies, n_counted, model.field.unary, model.site_mask, 1 / temperature)
        _combine(*inputs, first, marginals, errors, np.empty(model.n_labels), np.empty(model.n_labels))

    pool.map(combine, range(0, n_sites, _SITES_PER_TASK))
    return model.crop(marginals), model.crop(errors)
