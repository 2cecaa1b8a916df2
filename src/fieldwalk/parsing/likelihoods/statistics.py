"""An atom's features, and the sums of them from which any region's likelihood follows.

Pixels are far from independent, so the likelihood does not count them. Each atom gives one observation: its mean
colour and a description of its texture.
"""

from math import log

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.parsing.likelihoods import measurements as measured
from fieldwalk.parsing.likelihoods.textons import TEXTON_COLUMNS

COLOURS = 3
# The features of texture follow the colours.
ACTIVITY = 3
"""The logarithm of the size of the steps between pixels."""
ROUGHNESS = 4
"""The log ratio of coarser detail to that. It is 0 for white noise, and so are the next two."""
ORIENTATION = 5
"""The first of two."""
COLOURFULNESS = 7
"""The log ratio of the steps in colour to those in lightness."""
FEATURES = 8
BASIS = 10
"""The terms of a cubic surface."""
DEGREES = (0, 1, 1, 2, 2, 2, 3, 3, 3, 3)

# The columns of the statistics. In those before EMBEDDING, but for AREA, each atom counts by its samples.
AREA = 0
GRAM = 1
"""The lower triangle of the products of the surface's terms."""
SAMPLES = GRAM
"""The first of those is 1 × 1."""
PRODUCTS = GRAM + BASIS * (BASIS + 1) // 2
"""Of each colour with each term."""
TOTALS = PRODUCTS + COLOURS * BASIS
"""Of each feature."""
SQUARES = TOTALS + FEATURES
EMBEDDING = SQUARES + FEATURES
EMBEDDING_SQUARES = EMBEDDING + measured.EMBEDDING_AXES
TEXTONS = EMBEDDING_SQUARES + 1
STATISTICS = TEXTONS + TEXTON_COLUMNS

FAINT = 0.008
"""Added to the size of any detail, so that what is fainter makes little difference."""
_COARSE_PER_FINE = 0.143  # In white noise
# An atom with this many pixels clear of edges is half an observation, and a far larger one is a whole.
_CORRELATION_AREA = 70.0


@inline
def _basis(x: float, y: float) -> tuple[float, ...]:
    """Products of Legendre polynomials, which are nearly orthogonal over the picture."""
    x2 = 1.5 * x * x - 0.5
    y2 = 1.5 * y * y - 0.5
    x3 = x * (2.5 * x * x - 1.5)
    y3 = y * (2.5 * y * y - 1.5)
    return 1.0, x, y, x2, x * y, y2, x3, x2 * y, x * y2, y3


@inline
def _features(atom: Array) -> tuple[float, ...]:
    weight = atom[measured.WEIGHT]
    coarse_weight = weight * _COARSE_PER_FINE
    fine = atom[measured.FINE] / weight + FAINT
    coarse = atom[measured.COARSE] / coarse_weight + FAINT
    chroma = atom[measured.CHROMA] / weight + FAINT
    return (
        atom[measured.COLOUR] / weight,
        atom[measured.COLOUR + 1] / weight,
        atom[measured.COLOUR + 2] / weight,
        log(fine),
        log(coarse / fine),
        atom[measured.ORIENTATION] / coarse_weight / coarse,
        atom[measured.ORIENTATION + 1] / coarse_weight / coarse,
        log(chroma / fine),
    )


@routine
def atom_statistics(independence: float, atom: Array, sums: Array) -> None:
    """Fill in `sums` from an atom's measurements. A large atom counts for `independence` samples."""
    sums[:] = 0
    for i in range(TEXTON_COLUMNS):
        sums[TEXTONS + i] = atom[measured.TEXTONS + i]
    area = atom[measured.AREA]
    if area < 0.5:
        return
    sums[AREA] = area
    weight = atom[measured.WEIGHT]
    samples = independence * weight / (weight + _CORRELATION_AREA)
    basis = _basis(atom[measured.X] / weight, atom[measured.Y] / weight)
    features = _features(atom)
    for i in range(BASIS):
        for j in range(i + 1):
            sums[GRAM + i * (i + 1) // 2 + j] = samples * basis[i] * basis[j]
        for colour in range(COLOURS):
            sums[PRODUCTS + colour * BASIS + i] = samples * features[colour] * basis[i]
    for i in range(FEATURES):
        sums[TOTALS + i] = samples * features[i]
        sums[SQUARES + i] = samples * features[i] ** 2
    for i in range(measured.EMBEDDING_AXES):
        total = atom[measured.EMBEDDING + i]
        sums[EMBEDDING + i] = total
        sums[EMBEDDING_SQUARES] += total * total / area


@kernel
def _fill_statistics(independence: float, atoms: Array, sums: Array) -> None:
    for atom in range(len(atoms)):
        atom_statistics(independence, atoms[atom], sums[atom])


def statistics(atoms: Array, independence: float) -> Array:
    """`atom_statistics` of each row of measurements."""
    sums = np.empty((len(atoms), STATISTICS))
    _fill_statistics(independence, atoms, sums)
    return sums
