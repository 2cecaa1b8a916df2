"""The probability that each label is right.

The field's own posterior is far too sure inside a wrong patch. So a logistic regression weighs its odds with the depth
of a block in its region, and with how clearly the regions stand apart. It has no intercept and no negative weight, so
with no evidence it gives chance, and more evidence never lowers it.

The strokes cannot say whether an unmarked look-alike of an object was meant too. Its odds are kept near even.
"""

import numpy as np
from scipy import ndimage
from scipy.special import expit

from fieldwalk.compute.aliases import Array
from fieldwalk.tasks.cutout.cues import FIRST_BLUR
from fieldwalk.tasks.cutout.field import Labelling, volumes_and_surfaces
from fieldwalk.tasks.cutout.marks import UNMARKED
from fieldwalk.tasks.cutout.patch import Patch
from fieldwalk.tasks.cutout.scene import pieces_of

# The weights of `block_evidence` and `band_evidence`, by the number of axes. From `training/fit_cutout.py`.
BLOCK_WEIGHTS: dict[int, tuple[float, ...]] = {
    2: (0.36, 0.0, 1.03, 0.0, 0.77, 0.13),
    3: (0.32, 0.6, 1.47, 0.58, 0.0, 0.0),
}
BAND_WEIGHTS: dict[int, tuple[float, ...]] = {2: (0.44, 0.07, 0.12), 3: (0.83, 0.0, 0.42)}

_MAX_LEAD = 8  # In nats
_HALF_CLEAR_CONTRAST = 50

# A look-alike's colour is this much likelier under another class, and at most this much rarer than its commonest.
_LOOK_ALIKE_NATS = 2.5
_TYPICAL_NATS = 2
_LOOK_ALIKE_LOG_ODDS = 0.4  # The most that its label has: a probability of 0.6


def of_patch(patch: Patch) -> Array:
    """At each pixel."""
    return expit(_log_odds(patch))


def _log_odds(patch: Patch) -> Array:
    log_odds = log_odds_from_blocks(patch)
    if patch.band is not None:
        log_odds.ravel()[patch.band.pixels] = band_evidence(patch, log_odds) @ BAND_WEIGHTS[log_odds.ndim]
    for zoom in patch.zooms:
        np.copyto(log_odds[zoom.window], _log_odds(zoom.patch), where=zoom.owned)
    return log_odds


def log_odds_from_blocks(patch: Patch) -> Array:
    """At each pixel, linear between the centres of the blocks."""
    log_odds = block_evidence(patch) @ np.array(BLOCK_WEIGHTS[patch.labels.ndim], np.float32)
    log_odds = np.where(look_alikes(patch), log_odds.clip(max=_LOOK_ALIKE_LOG_ODDS), log_odds)
    for axis in reversed(range(log_odds.ndim)):
        step = patch.coarsening.block_shape[axis]
        if step > 1:
            positions = (np.arange(patch.coarsening.shape[axis], dtype=np.float32) + 0.5) / step - 0.5
            before = positions.clip(min=0).astype(int)
            fractions = (positions - before).clip(min=0).astype(np.float32)
            rises = np.diff(log_odds, axis=axis, append=log_odds.take([-1], axis)).take(before, axis)
            rises *= fractions.reshape(-1, *[1] * (log_odds.ndim - axis - 1))
            rises += log_odds.take(before, axis)
            log_odds = rises
    return np.ascontiguousarray(log_odds)


def look_alikes(patch: Patch) -> Array:
    """The blocks of regions that have the colours of another class's strokes, and hold none of their own class's."""
    labels = patch.groups.labels
    if patch.samples is None:
        return np.zeros(labels.shape, bool)
    members, likelihoods, appearance = patch.samples
    rivals = likelihoods.argmax(axis=0)
    leads = likelihoods.max(axis=0) - np.take_along_axis(likelihoods, labels[None], axis=0)[0]
    typicalities = np.array([appearance.log_typicalities(own, FIRST_BLUR) for own in members])
    typicalities = ndimage.uniform_filter(np.take_along_axis(typicalities, rivals[None], axis=0)[0], 3)
    is_alike = (leads > _LOOK_ALIKE_NATS) & (typicalities > -_TYPICAL_NATS)
    pieces = pieces_of(np.where(is_alike, labels, UNMARKED))
    return is_alike & ~np.isin(pieces, pieces[members.any(axis=0)])


def block_evidence(patch: Patch) -> Array:
    """For each block, the features from which the odds that its label is right are estimated: (*shape, features)."""
    groups = patch.groups
    is_own = np.equal.outer(np.arange(len(groups.log_odds)), groups.labels)
    leads = np.where(is_own, groups.log_odds, 0).sum(axis=0) - np.where(is_own, -np.inf, groups.log_odds).max(axis=0)
    leads = _MAX_LEAD * np.tanh(leads / _MAX_LEAD)
    depths = np.log1p(_relative_depths(patch))
    is_background = patch.labels == patch.background
    clarity = _clarity(groups)
    features = [leads, leads * clarity, depths, depths * is_background, np.full(leads.shape, clarity)]
    n_rivals = max(len(groups.log_odds) - 1, 1)
    supported = [groups.support * feature for feature in features]
    return np.stack([*supported, np.full(leads.shape, -np.log(n_rivals))], axis=-1, dtype=np.float32)


def band_evidence(patch: Patch, log_odds: Array) -> Array:
    """The same for the pixels near a border, given those odds at all pixels: (pixels, features)."""
    assert patch.band is not None
    margins = patch.groups.support * patch.band.margins
    return np.column_stack([log_odds.ravel()[patch.band.pixels], margins, margins * _clarity(patch.groups)])


def _clarity(groups: Labelling) -> float:
    """Near 0 for a faint object, and 1 for one whose colours and borders leave no doubt."""
    contrast = groups.border_contrast
    return groups.separation**2 * contrast / (contrast + _HALF_CLEAR_CONTRAST)


def _relative_depths(patch: Patch) -> Array:
    """Each block's distance from a border, over the objects' thickness."""
    labels = patch.labels
    spacing = patch.coarsening.spacing
    cross = ndimage.generate_binary_structure(labels.ndim, 1)
    is_inner = ndimage.grey_dilation(labels, footprint=cross) == ndimage.grey_erosion(labels, footprint=cross)
    if is_inner.all():
        return np.ones(labels.shape)
    volumes, surfaces = volumes_and_surfaces(labels, spacing, len(patch.codes))
    objects = np.arange(len(patch.codes)) != patch.background
    thickness = volumes[objects].sum() / surfaces[objects].sum()
    return (ndimage.distance_transform_edt(is_inner, spacing) + min(spacing) / 2) / thickness
