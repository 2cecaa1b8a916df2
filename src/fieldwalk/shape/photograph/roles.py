"""The part that each atom plays in its scene: ground, an object, the backdrop behind the objects, or sky.

A network with one hidden layer gives the probabilities. There is one for each kind of cues, and
`training/fit_roles.py` fits both. That for the classic cues has seen no photograph, as NOTICE promises.
"""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from fieldwalk.compute.aliases import Array
from fieldwalk.shape.photograph.features import features
from fieldwalk.shape.photograph.regions import Regions

ROLES = GROUND, OBJECT, BACKDROP, SKY = range(4)
LEARNED_WEIGHTS = Path(__file__).with_name("roles.npz")
CLASSIC_WEIGHTS = Path(__file__).with_name("classic_roles.npz")
MAX_SCORE = 4
"""Features are clipped at this many standard deviations, so that an odd picture does not give a wild certainty."""


def predict(rows: Array, weights: dict[str, Array]) -> Array:
    """The probability of each role, for each row of features."""
    scores = ((rows - weights["means"]) / weights["deviations"]).clip(-MAX_SCORE, MAX_SCORE)
    hidden = (scores @ weights["hidden"] + weights["hidden_bias"]).clip(0)
    return softmax(hidden @ weights["output"] + weights["output_bias"], axis=1)


def role_probabilities(regions: Regions, learned: bool) -> Array:
    """Shaped (atoms, roles). `learned` says which cues the regions came from."""
    with np.load(LEARNED_WEIGHTS if learned else CLASSIC_WEIGHTS) as weights:
        return predict(features(regions), dict(weights))
