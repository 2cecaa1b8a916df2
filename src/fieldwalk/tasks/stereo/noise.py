"""Blurring a pair in which noise drowns the finest texture, as in dim light."""

import numpy as np
from scipy import ndimage

from fieldwalk.imaging.ranges import noise_level
from fieldwalk.tasks.stereo.level import Level
from fieldwalk.tasks.stereo.pyramid import View

# Noise is suspected if a textured pixel gives less than this share of the evidence that it gave at the coarser level.
_MIN_EVIDENCE_KEPT = 0.4
_MIN_NOISE = 2.5  # In tones, of the mean of the channels. With less, blurring loses more than it gains.
_SAMPLED_ROWS = 128
_BLUR = 0.8  # In pixels


def is_drowned(level: Level, coarser_share: float) -> bool:
    """Whether a level matched much worse than a coarser one's `evidence_share`, and is noisy."""
    if level.evidence_share >= _MIN_EVIDENCE_KEPT * coarser_share:
        return False
    height, width = level.shape
    rows = slice(max(height - _SAMPLED_ROWS, 0) // 2, (height + _SAMPLED_ROWS) // 2)
    colours, valid = (part[rows] for part in level.views[0])
    tones = level.correction.left_curves.tones(colours.reshape(valid.size, -1))
    return bool(noise_level(tones.mean(axis=-1).reshape(-1, width), valid) > _MIN_NOISE)


def blurred(views: tuple[View, View]) -> tuple[View, View]:
    left, right = (
        View(ndimage.gaussian_filter(view.colours, (_BLUR, _BLUR, 0), mode="nearest", output=np.float32), view.valid)
        for view in views
    )
    return left, right
