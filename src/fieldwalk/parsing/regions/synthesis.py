"""Drawing a picture from its regions' models."""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.imaging.pictures import OPPONENT
from fieldwalk.parsing.regions.appearance import LAGS, Appearance, Noise

_MARGIN = 24  # Pixels in which a texture forgets how it began


@kernel
def _recur(field: Array, coefficients: Array) -> None:
    """Turn white noise into an autoregression. The bound keeps a model that is not quite stable finite."""
    for row in range(3, field.shape[0]):
        for column in range(3, field.shape[1] - 1):
            for channel in range(3):
                value = field[row, column, channel]
                for k, (down, right) in enumerate(LAGS):
                    value += coefficients[k] * field[row + down, column + right, channel]
                field[row, column, channel] = min(max(value, -50), 50)


def _root(covariance: Array) -> Array:
    """A triangular square root, so that lightness depends on the first variable alone."""
    return np.linalg.cholesky(covariance + 1e-8 * np.eye(3)).T


def _draw(noise: Noise, inside: Array, random: np.random.Generator) -> Array:
    """A region's noise, at the pixels of its box that are `inside` it."""
    if noise.coefficients is None:
        return random.standard_normal((np.count_nonzero(inside), 3), np.float32) @ _root(noise.covariance)
    field = random.standard_normal((*np.add(inside.shape, (_MARGIN, 2 * _MARGIN)), 3), np.float32)
    _recur(field, noise.coefficients[:, 0].copy())
    values = field[_MARGIN:, _MARGIN:-_MARGIN][inside].astype(float)
    values -= values.mean(axis=0)
    whitening = np.linalg.inv(_root(values.T @ values / len(values)))
    return values @ (whitening @ _root(noise.covariance))


def synthesis(labels: Array, appearance: Appearance, random: np.random.Generator) -> Array:
    """An RGB picture in which each region is its surface, plus a fresh draw of its noise."""
    colours = np.empty((*labels.shape, 3), np.float32)
    for label, box in enumerate(ndimage.find_objects(labels + 1)):
        inside = labels[box] == label
        surface = appearance.surfaces.over(label, box)[inside]
        colours[box][inside] = surface + _draw(appearance.noises[label], inside, random)
    return colours @ np.linalg.inv(OPPONENT).T
