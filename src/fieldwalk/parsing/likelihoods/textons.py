"""How a texture explains a row of like ridges, which could also be so many curves.

Such a ridge is a texton. A plain region is surprised by each one, by its gain g. A textured region raises the variance
of that filter's response until they are no surprise. It pays for that wherever a texton could be, whether or not one
is there, by the logarithm of their strength:

    saving = Σ g − k · (area / the area of a texton) · mean surprise

So few or clear ridges are cheaper as curves, and many faint ones as texture. A texton that a curve hides counts for
nothing here. The area is at least that of the textons' tiles, and the saving is never negative.
"""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline

# A texton's measurements
_COUNT = 0
_GAIN = 1
_SURPRISE_DENSITY = 2  # Its surprise over its area
_TILE = 3  # Its area with the gap to the next
TEXTON_COLUMNS = 4


def texton_measurements(gains: Array, surprises: Array, areas: Array, tiles: Array) -> Array:
    """A row for each texton. One whose area is larger than its tile overlaps the next."""
    return np.column_stack([np.ones(len(gains)), gains, surprises / np.minimum(areas, tiles), tiles])


@inline
def texture_saving(price: float, measured: Array, area: float) -> float:
    """What the textons of a region of that `area` save if it is a texture. `price` is k."""
    if measured[_COUNT] < 0.5:
        return 0.0
    cost = price * max(area, measured[_TILE]) * measured[_SURPRISE_DENSITY] / measured[_COUNT]
    return max(measured[_GAIN] - cost, 0.0)


def own_savings(price: float, measurements: Array) -> Array:
    """Each texton's part of that, in a region that is just their tiles."""
    return measurements[:, _GAIN] - price * measurements[:, _TILE] * measurements[:, _SURPRISE_DENSITY]
