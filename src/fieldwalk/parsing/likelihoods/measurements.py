"""What is measured at each pixel of a photograph. Measurements add up, so those of hidden pixels can be taken out."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred
from fieldwalk.parsing.likelihoods.textons import TEXTON_COLUMNS

# The columns of a set of pixels' measurements. Those from X to CHROMA are weighted, and WEIGHT is their weights' sum.
AREA = 0
WEIGHT = 1
X = 2
Y = 3
COLOUR = 4
"""The first of three."""
FINE = 7
"""The size of the steps in lightness between neighbours."""
COARSE = 8
"""The size of the gradient of lightness, in a band of wavelengths around 8 pixels."""
ORIENTATION = 9
"""The same times the cosine and the sine of twice its angle."""
CHROMA = 11
"""The size of the steps in colour."""
EMBEDDING = 12
EMBEDDING_AXES = 16
TEXTONS = EMBEDDING + EMBEDDING_AXES
"""The first of the columns of `likelihoods/textons.py`, which no pixel adds to."""
MEASUREMENTS = TEXTONS + TEXTON_COLUMNS

_BAND = (1.0, 2.0)  # The blurs whose difference is the band


def _gradient(plane: Array) -> tuple[Array, Array]:
    """Central differences along x and y."""
    padded = np.pad(plane, 1, "edge")
    return (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2, (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2


def _steps(plane: Array) -> Array:
    """The mean size of the differences from the next pixel along each axis."""
    padded = np.pad(plane, ((0, 1), (0, 1)), "reflect")
    return (abs(padded[:-1, 1:] - plane) + abs(padded[1:, :-1] - plane)) / 2


def pixel_measurements(colours: Array, weights: Array) -> Array:
    """The columns before `EMBEDDING`, for each pixel of a picture in opponent colours."""
    lightness = colours[..., 0]
    rows, columns = lightness.shape
    along_x, along_y = _gradient(blurred(lightness, _BAND[0]) - blurred(lightness, _BAND[1]))
    size = np.sqrt(along_x**2 + along_y**2) + np.float32(1e-9)

    planes = np.empty((EMBEDDING, rows, columns), np.float32)
    planes[WEIGHT] = 1
    # Positions run from −1 to 1 along the longer side.
    planes[X] = (2 * np.arange(columns) + 1 - columns) / max(rows, columns)
    planes[Y] = (2 * np.arange(rows)[:, None] + 1 - rows) / max(rows, columns)
    planes[COLOUR:FINE] = np.moveaxis(colours, -1, 0)
    planes[FINE] = _steps(lightness)
    planes[COARSE] = size
    planes[ORIENTATION] = (along_x**2 - along_y**2) / size
    planes[ORIENTATION + 1] = 2 * along_x * along_y / size
    planes[CHROMA] = _steps(colours[..., 1]) + _steps(colours[..., 2])
    planes[WEIGHT:] *= weights
    planes[AREA] = 1
    return np.ascontiguousarray(planes.reshape(EMBEDDING, -1).T)


class Measured(NamedTuple):
    """A picture's measurements."""

    pixels: Array
    """`pixel_measurements`."""
    embedding: Array
    """The cues' embedding on its main axes, less its mean, at fewer places than there are pixels."""
    places: Array
    """Each pixel's row of `embedding`."""

    def of(self, sets: sparse.csr_array) -> Array:
        """The measurements of each row of `sets`, which is 1 at its pixels."""
        at_places = sparse.csr_array(
            (sets.data, self.places[sets.indices], sets.indptr), (sets.shape[0], len(self.embedding))
        )
        sums = np.zeros((sets.shape[0], MEASUREMENTS))
        sums[:, :EMBEDDING] = sets @ self.pixels
        sums[:, EMBEDDING : EMBEDDING + self.embedding.shape[1]] = at_places @ self.embedding
        return sums
