"""A picture's main colours, found by mean shift, and how strongly each pixel votes for each."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from fieldwalk.compute.aliases import Array

COLOURS = 16
GRAIN = 0.02
"""Noise that every model assumes on top of a pixel's value, so that none gains by fitting finer than the eye."""
_BANDWIDTH = 0.04
_SHIFTS = 5


class Palette:
    """Up to `COLOURS` modes of some (pixels, 3) opponent colours."""

    def __init__(self, colours: Array) -> None:
        points = colours[np.random.default_rng(0).integers(len(colours), size=2048)].astype(float)
        modes = points[:96]
        for _ in range(_SHIFTS):
            window = np.exp(cdist(modes, points, "sqeuclidean") / (-2 * _BANDWIDTH**2))
            modes = window @ points / window.sum(axis=1, keepdims=True)
        distances = cdist(modes, points)
        chosen = [int(window.sum(axis=1).argmax())]
        while len(chosen) < COLOURS and (apart := cdist(modes, modes[chosen]).min(axis=1) > _BANDWIDTH).any():
            left = np.minimum(distances, distances[chosen].min(axis=0)).sum(axis=1)
            chosen.append(int(np.where(apart, left, np.inf).argmin()))
        self.modes = modes[chosen].astype(np.float32)

    def _closeness(self, colours: Array) -> Array:
        """Minus half the squared distance to each mode, up to a constant for each colour."""
        return colours @ self.modes.T - np.square(self.modes).sum(axis=1) / 2

    def saliency(self, colours: Array) -> Array:
        """One map for each mode: its share of each colour's vote."""
        return softmax(self._closeness(colours) / np.float32(_BANDWIDTH**2), axis=-1)
