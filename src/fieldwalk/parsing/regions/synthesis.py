"""Drawing a picture from its regions' models."""

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.imaging.pictures import OPPONENT
from fieldwalk.parsing.regions.families import CLUTTER, LAGS, TEXTURE, Fitted, powers
from fieldwalk.parsing.regions.palette import Palette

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


def _draw(model: Fitted, palette: Palette, inside: Array, position: Array, random: np.random.Generator) -> Array:
    if model.family == TEXTURE:
        field = random.standard_normal((*np.add(inside.shape, (_MARGIN, 2 * _MARGIN)), 3), np.float32)
        _recur(field, model.coefficients[1:, 0].copy())
        values = field[_MARGIN:, _MARGIN:-_MARGIN][inside].astype(float)
        values -= values.mean(axis=0)
        return model.mean + values @ (np.linalg.inv(_root(values.T @ values / len(values))) @ _root(model.spread))
    noise = random.standard_normal((len(position), 3), np.float32)
    if model.family == CLUTTER:
        shares = model.shares[: len(palette.modes)]
        modes = random.choice(len(shares), len(noise), p=shares / shares.sum())
        values = palette.modes[modes] + noise * palette.variances[modes] ** 0.5
        return values + model.mean - values.mean(axis=0)
    return position[:, model.given] @ model.coefficients + noise @ _root(model.noise)


def synthesis(labels: Array, models: list[Fitted], palette: Palette, random: np.random.Generator) -> Array:
    """An RGB picture in which each region is a fresh draw from its model."""
    colours = np.empty((*labels.shape, 3), np.float32)
    shape = labels.shape
    for label, box in enumerate(ndimage.find_objects(labels + 1)):
        inside = labels[box] == label
        rows, columns = np.nonzero(inside)
        position = np.array(powers(rows + box[0].start, columns + box[1].start, shape)).T
        colours[box][inside] = _draw(models[label], palette, inside, position, random)
    return colours @ np.linalg.inv(OPPONENT).T
