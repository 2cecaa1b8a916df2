"""What a region of a raster costs: its pixels are one mean plus Gaussian noise, of a level of the region's own.

The bands have been turned into k components, in units in which the mean of n pixels has a variance of about 1 / n. A
pixel then counts for d ≤ k independent values, and for fewer the more its noise is correlated with its neighbours'.
"""

from math import log
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel

AREA = 0
SQUARES = 1
TOTALS = 2
"""A region's statistics are its area, its sum of squares over all components, and then the sum of each component.
Each pixel counts by its weight."""

# A region's noise variance has an inverse gamma prior about the raster's, which is worth this many values. With 4,
# a standard deviation of half or twice the usual is no surprise.
_PRIOR_VALUES = 4.0


class RasterPrices(NamedTuple):
    """The constants of the posterior. The first three are the prior's, in nats."""

    region: float
    log_area: float
    """For the logarithm of a region's area: the more pixels, the more precisely its mean must be stated."""
    border: float
    """For each pixel of border."""
    values_per_pixel: float
    """d"""
    min_variance: float
    """The least noise that a region may claim, relative to the raster's. A run of equal values may be mere rounding."""
    max_variance: float = np.inf
    """The most."""

    def at(self, scale: float) -> "RasterPrices":
        return self._replace(region=scale * self.region, log_area=scale * self.log_area, border=scale * self.border)


@inline
def scatter(sums: Array) -> float:
    """The sum of squared distances from a region's mean."""
    explained = 0.0
    for i in range(TOTALS, len(sums)):
        explained += sums[i] * sums[i]
    return sums[SQUARES] - explained / sums[AREA]


@inline
def noise_variance(prices: RasterPrices, area: float, squares: float) -> float:
    """The likeliest for a region whose `scatter` is `squares`, relative to the raster's."""
    values = max(area - 1, 0.0) * prices.values_per_pixel
    variance = (_PRIOR_VALUES + squares) / (_PRIOR_VALUES + values)
    return min(max(variance, prices.min_variance), prices.max_variance)


@inline
def misfit(prices: RasterPrices, area: float, squares: float) -> float:
    """Minus the log likelihood, at the likeliest noise level. At the usual level it is half the scatter."""
    values = max(area - 1, 0.0) * prices.values_per_pixel
    variance = noise_variance(prices, area, squares)
    return ((_PRIOR_VALUES + values) * log(variance) + (_PRIOR_VALUES + squares) / variance - _PRIOR_VALUES) / 2


@inline
def raster_energy(prices: RasterPrices, sums: Array) -> float:
    """All that a region pays, but for its borders."""
    return prices.region + prices.log_area * log(1 + sums[AREA]) + misfit(prices, sums[AREA], scatter(sums))


@kernel
def _accumulate(values: Array, weights: Array, regions: Array, sums: Array) -> None:
    for pixel in range(len(regions)):
        if regions[pixel] >= 0:
            own = sums[regions[pixel]]
            own[AREA] += weights[pixel]
            for component in range(values.shape[1]):
                value = np.float64(values[pixel, component])
                own[SQUARES] += weights[pixel] * value * value
                own[TOTALS + component] += weights[pixel] * value


def statistics(components: Array, weights: Array, labels: Array) -> Array:
    """The sums of each region of a map, in which −1 is none. `components` has the map's axes and then its own."""
    count = components.shape[-1]
    sums = np.zeros((labels.max() + 1, TOTALS + count))
    values = np.ascontiguousarray(components, np.float32).reshape(-1, count)
    _accumulate(values, weights.ravel(), np.ascontiguousarray(labels, np.int32).ravel(), sums)
    return sums
