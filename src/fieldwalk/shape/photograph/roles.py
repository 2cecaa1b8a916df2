"""The part that each atom plays in its scene: ground, an object, the backdrop behind the objects, or sky.

A network with one hidden layer gives the probabilities. `training/fit_roles.py` fits it, and NOTICE says to what.
"""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import softmax

from fieldwalk.compute.aliases import Array
from fieldwalk.shape.photograph.features import features
from fieldwalk.shape.photograph.regions import Regions

ROLES = GROUND, OBJECT, BACKDROP, SKY = range(4)
WEIGHTS = Path(__file__).with_name("roles.npz")
MAX_SCORE = 4
"""Features are clipped at this many standard deviations, so that an odd picture does not give a wild certainty."""


@cache
def _weights() -> dict[str, Array]:
    with np.load(WEIGHTS) as saved:
        return dict(saved)


def predict(rows: Array, weights: dict[str, Array]) -> Array:
    """The probability of each role, for each row of features."""
    scores = ((rows - weights["means"]) / weights["deviations"]).clip(-MAX_SCORE, MAX_SCORE)
    hidden = (scores @ weights["hidden"] + weights["hidden_bias"]).clip(0)
    return softmax(hidden @ weights["output"] + weights["output_bias"], axis=1)


def role_probabilities(regions: Regions) -> Array:
    """Shaped (atoms, roles)."""
    return predict(features(regions), _weights())
