"""What a region of a photograph costs, under each family.

Each feature of its atoms is Gaussian: a colour about a smooth surface, and a feature of texture about one level. The
surface, the levels and the variances have conjugate priors and are integrated out, so no parameter is sampled. The
families differ in their priors.

| Family  | Surface | Colours vary about it        | Its pixels' noise |
| ------- | ------- | ---------------------------- | ----------------- |
| flat    | level   | little                       | white             |
| shading | cubic   | little                       | white             |
| texture | cubic   | as its contrast implies      | correlated        |
| clutter | cubic   | nearly as over the picture   | correlated        |
"""

from math import exp, log, log1p, sqrt
from typing import NamedTuple

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, routine
from fieldwalk.parsing.likelihoods import statistics as stats
from fieldwalk.parsing.likelihoods.measurements import EMBEDDING_AXES
from fieldwalk.parsing.likelihoods.statistics import BASIS, COLOURS, DEGREES, FEATURES
from fieldwalk.parsing.likelihoods.textons import texture_saving

FAMILIES = ("flat", "shading", "texture", "clutter")
FLAT, SHADING, TEXTURE, CLUTTER = range(4)
_ANY_FAMILY = len(FAMILIES)

AREA_POWER = 0.9
PRIOR_SAMPLES = 4
"""What the prior on a variance is worth."""
PRECISIONS = tuple(0.1 * 2.0**degree if degree else 1e-9 for degree in DEGREES)
"""Of the prior on each term of the surface, in samples. The level's prior is the picture's own distribution."""

# Noise is as likely correlated as white at this distance of its features from white noise's, give or take the second.
_CORRELATED = 0.25
_CORRELATED_DOUBT = 0.025
_VISIBLE = 0.02  # Fainter noise is taken for white, whatever its features.

_CLUTTER_COST = 1.0  # It is the last resort.

# The rows of the scratch space: the triangular factor's, one for each colour, and then these
_ABOUT_LEVEL = BASIS + COLOURS
_ABOUT_SURFACE = _ABOUT_LEVEL + 1
_TEXTURE_PRIORS = _ABOUT_SURFACE + 1
WORK_SHAPE = (_TEXTURE_PRIORS + 1, BASIS)


class Prices(NamedTuple):
    """The constants of a photograph's regions. The first three are in nats."""

    region: float
    area: float
    """For its area to the power `AREA_POWER`."""
    scatter: float
    """For the sum, over its pixels, of the squared distance of their atom's embedding from the mean."""
    texton: float
    """k, as in `likelihoods/textons.py`."""
    independence: float
    """The samples that a large atom counts for."""
    colours: int
    """1 for a grey picture, and otherwise 3."""
    priors: Array
    """The likeliest variance of each feature within a region, before it is seen, for each family.

    A texture's is for each unit of its squared contrast.
    """
    overall: Array
    """The variance of each over the picture."""
    noise: Array
    """Added to each one's variance, so that no region gains by fitting finer than the eye."""


@inline
def _eliminate(row: int, work: Array, entry: float, column: int) -> float:
    """One step of an LDLᵀ factorisation. `work` holds L D below its diagonal, 1 / D on it, and Lᵀ above."""
    for k in range(column):
        entry -= work[row, k] * work[k, column]
    work[row, column] = entry
    return entry


@inline
def _fit(sums: Array, work: Array) -> float:
    """Leave each feature's residual sums of squares in `work`, and return the surface's Occam factor for one colour."""
    occam = 1.0  # det(I + Gram / precision), without the level's pivot
    for i in range(BASIS):
        for j in range(i):
            work[j, i] = _eliminate(i, work, sums[stats.GRAM + i * (i + 1) // 2 + j], j) * work[j, j]
        pivot = _eliminate(i, work, sums[stats.GRAM + i * (i + 1) // 2 + i], i) + PRECISIONS[i]
        work[i, i] = 1 / pivot
        occam *= pivot / PRECISIONS[i] if i else 1.0
    for i in range(FEATURES):
        work[_ABOUT_LEVEL, i] = sums[stats.SQUARES + i] - sums[stats.TOTALS + i] ** 2 / sums[stats.SAMPLES]
    for colour in range(COLOURS):
        left = sums[stats.SQUARES + colour]
        for j in range(BASIS):
            left -= _eliminate(BASIS + colour, work, sums[stats.PRODUCTS + colour * BASIS + j], j) ** 2 * work[j, j]
        work[_ABOUT_SURFACE, colour] = left
    return log(occam) / 2


@inline
def _gaussian_cost(prices: Prices, first: int, stop: int, samples: float, squares: Array, priors: Array) -> float:
    """Minus the log marginal likelihood of some features, by Laplace's method, from their residual sums of `squares`.

    For n samples, ν = `PRIOR_SAMPLES` and a likeliest variance v, each feature costs half of

        n log(v / overall) + ν log(v / prior) + log(1 + n overall / v) + log(1 + n / ν).

    The last two are the Occam factors of the level and of v. Products are taken first, to save logarithms.
    """
    misfit = 1.0
    penalty = 1.0
    for i in range(first, stop):
        prior = priors[i]
        variance = (PRIOR_SAMPLES * prior + squares[i]) / (PRIOR_SAMPLES + samples) + prices.noise[i]
        relative = variance / prices.overall[i]
        misfit *= relative
        penalty *= (variance / (prior + prices.noise[i])) ** PRIOR_SAMPLES
        penalty *= (1 + samples / relative) * (1 + samples / PRIOR_SAMPLES)
    return (samples * log(misfit) + log(penalty)) / 2


@inline
def _log_odds_of_correlated(sums: Array, contrast: float) -> float:
    """That a region's noise is not white."""
    squares = 0.0
    for i in range(stats.ROUGHNESS, stats.COLOURFULNESS):
        squares += (sums[stats.TOTALS + i] / sums[stats.SAMPLES]) ** 2
    return (sqrt(squares) * contrast / (contrast + _VISIBLE) - _CORRELATED) / _CORRELATED_DOUBT


@inline
def _fill_family_costs(prices: Prices, sums: Array, work: Array, costs: Array) -> None:
    samples = sums[stats.SAMPLES]
    colours = prices.colours
    surface = colours * _fit(sums, work)
    about_level = work[_ABOUT_LEVEL]
    about_surface = work[_ABOUT_SURFACE]
    stop = FEATURES if colours > 1 else stats.COLOURFULNESS
    # What makes neighbouring atoms alike also makes the features of one atom's texture move together.
    texture = prices.independence * _gaussian_cost(prices, COLOURS, stop, samples, about_level, prices.priors[FLAT])

    contrast = exp((sums[stats.TOTALS + stats.ACTIVITY] + sums[stats.TOTALS + stats.ROUGHNESS]) / samples)
    log_odds = _log_odds_of_correlated(sums, contrast)
    white = texture + max(log_odds, 0.0) + log1p(exp(-abs(log_odds)))  # With minus the log of its probability
    correlated = white - log_odds
    textured = work[_TEXTURE_PRIORS]
    for colour in range(colours):
        textured[colour] = prices.priors[TEXTURE, colour] * contrast**2

    costs[FLAT] = white + _gaussian_cost(prices, 0, colours, samples, about_level, prices.priors[FLAT])
    costs[SHADING] = (
        white + surface + _gaussian_cost(prices, 0, colours, samples, about_surface, prices.priors[SHADING])
    )
    costs[TEXTURE] = correlated + surface + _gaussian_cost(prices, 0, colours, samples, about_surface, textured)
    costs[TEXTURE] -= texture_saving(prices.texton, sums[stats.TEXTONS :], sums[stats.AREA])
    costs[CLUTTER] = correlated + surface + _CLUTTER_COST
    costs[CLUTTER] += _gaussian_cost(prices, 0, colours, samples, about_surface, prices.priors[CLUTTER])


@routine
def photograph_energies(prices: Prices, sums: Array, work: Array, energies: Array) -> float:
    """Fill in a region's energy under each family, and last with its family unknown. Return the last."""
    area = sums[stats.AREA]
    shared = prices.region
    energies[:] = 0
    if area > 0.5:  # Otherwise objects hide all of it.
        scatter = sums[stats.EMBEDDING_SQUARES]
        for i in range(EMBEDDING_AXES):
            scatter -= sums[stats.EMBEDDING + i] ** 2 / area
        shared += prices.area * area**AREA_POWER + prices.scatter * scatter
        if prices.independence:
            _fill_family_costs(prices, sums, work, energies)

    least = min(energies[FLAT], energies[SHADING], energies[TEXTURE], energies[CLUTTER])
    mass = 0.0
    for family in range(len(FAMILIES)):
        mass += exp(least - energies[family])
        energies[family] += shared
    energies[_ANY_FAMILY] = shared + least - log(mass)
    return energies[_ANY_FAMILY]
