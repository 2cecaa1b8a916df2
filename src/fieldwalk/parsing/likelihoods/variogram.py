"""How a picture's features vary within its regions, as seen across the borders between atoms that are weakest.

It gives the likelihood its units, and says how far neighbouring atoms are independent.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.likelihoods.statistics import (
    COLOURFULNESS,
    COLOURS,
    FEATURES,
    SAMPLES,
    TOTALS,
    statistics,
)
from fieldwalk.parsing.proposals.atoms import Atoms

NOISE = np.square([0.003] * COLOURS + [0.06] * (FEATURES - COLOURS))
"""The variance of each feature that no region can be without."""

_WEAK = 0.6  # The share of borders that are taken to be inside regions
_SMALL = 0.25  # Of the mean area. Smaller atoms share their pixels' noise, and crowd along edges.
_ONE_SIGMA = 0.68  # The quantile of a Gaussian variable's square that is its variance
_GREY = 1e-4  # No atom of a grey picture has more colour.
_MAX_CORRELATION = 0.85

# The prior variances
_SMOOTH_COLOUR = 0.15  # Of a flat or shaded region's colour, over the semivariance between neighbours
_TEXTURE = 0.7  # Of any region's features of texture, likewise
_TEXTURED_LIGHTNESS = 0.15  # Of a texture's most variable colour, over its squared contrast
_CLUTTERED_COLOUR = 0.5  # Of clutter's colour, over the picture's variance


def _semivariances(features: Array, pairs: Array) -> Array:
    """Half the squared difference of each feature across some pairs of atoms: a robust mean of it."""
    if not len(pairs):
        return np.zeros(FEATURES)
    return np.quantile(np.square(features[pairs[:, 0]] - features[pairs[:, 1]]) / 2, _ONE_SIGMA, axis=0)


def _two_apart(pairs: Array, count: int) -> Array:
    """The pairs of nodes that have a neighbour in common, and are not neighbours."""
    adjacent = sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    adjacent += adjacent.T
    return np.column_stack(sparse.triu((adjacent @ adjacent) > adjacent, 1).nonzero())


class Variogram(NamedTuple):
    colours: int
    """1 for a grey picture, and otherwise 3."""
    near: Array
    """Each feature's semivariance between neighbours."""
    overall: Array
    """Its variance over the picture."""
    correlation: float
    """Of neighbours: near 0 in a mosaic of even textures, and about 0.6 in a photograph."""

    @classmethod
    def of(cls, atoms: Atoms, measurements: Array) -> "Variogram":
        sums = statistics(measurements, 1.0)
        features = sums[:, TOTALS : TOTALS + FEATURES] / sums[:, SAMPLES, None]
        is_grey = np.ptp(features[:, 1:COLOURS], axis=0).max() < _GREY
        is_weak = atoms.strengths <= np.quantile(np.append(atoms.strengths, 0), _WEAK)
        is_large = atoms.areas > _SMALL * atoms.areas.mean()
        weak = atoms.pairs[is_weak & is_large[atoms.pairs].all(axis=1)]
        near = _semivariances(features, weak)
        far = _semivariances(features, _two_apart(weak, len(features)))
        # If the correlation is r at one step and r² at two, the semivariances are in the ratio 1 + r.
        ratios = (far + NOISE) / (near + NOISE)
        used = np.delete(ratios, [*range(1, COLOURS), COLOURFULNESS] if is_grey else [])
        correlation = float(np.clip(np.median(used) - 1, 0, _MAX_CORRELATION))
        return cls(1 if is_grey else COLOURS, near, features.var(axis=0) + near + NOISE, correlation)

    @property
    def independence(self) -> float:
        """What an atom counts for. Two with a correlation of r tell as much of their mean as 2 / (1 + r) with none."""
        return 1 / (1 + self.correlation)

    @property
    def trust(self) -> float:
        """How far a region's model holds for its single pixels: the effective share of a long correlated series."""
        return (1 - self.correlation) / (1 + self.correlation)

    @property
    def priors(self) -> Array:
        """The prior variance of each feature in each family."""
        colour, texture = np.split(self.near, [COLOURS])
        smooth = _SMOOTH_COLOUR * colour
        textured = _TEXTURED_LIGHTNESS * colour / (colour.max() + NOISE[0])
        cluttered = _CLUTTERED_COLOUR * self.overall[:COLOURS]
        return np.array([np.append(own, _TEXTURE * texture) for own in (smooth, smooth, textured, cluttered)])
