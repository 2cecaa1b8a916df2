"""Labelling the blocks: a contrast-sensitive Potts model on the prior, with colours that are refitted as in GrabCut.

A Potts model shrinks a region if its border costs more than its inside gains. So the cost of a border is set in
proportion to the regions' thickness, their volume over their surface. It then smooths objects of any size alike.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.neighbours import axis_pairs
from fieldwalk.models.grid import Grid
from fieldwalk.models.pairwise import Potts
from fieldwalk.tasks.cutout.colours import Appearance
from fieldwalk.tasks.cutout.continuation import continuations
from fieldwalk.tasks.cutout.cues import Prior, class_probabilities, colour_separation, path_lengths
from fieldwalk.tasks.cutout.geodesic import nearest_seeds
from fieldwalk.tasks.cutout.marks import UNMARKED
from fieldwalk.tasks.cutout.scene import Blocks, pieces_of
from fieldwalk.tasks.labelling import label_roughly


class _Settings(NamedTuple):
    colour_power: float
    """The weight of the colours' log likelihood, beside the prior."""
    smoothness: float
    """What is added to `_MIN_SMOOTHNESS` if the colours tell the classes apart for certain, and so resist it."""
    rounds: int
    """Of fitting colours and labelling."""
    follows_thin_parts: bool
    """In a picture, the geodesic distance does that already."""


_SETTINGS = {
    2: _Settings(colour_power=0.5, smoothness=3, rounds=2, follows_thin_parts=False),
    3: _Settings(colour_power=0.4, smoothness=0, rounds=1, follows_thin_parts=True),
}
_CLEAR_COLOUR_POWER = 0.8  # Added to `colour_power` if the colours tell the classes apart for certain
_MIN_SMOOTHNESS = 0.6  # In nats, for a face of border and a block of thickness
_PASSES = 15  # Of TRW-S
_REFIT_BLUR = 0.5  # Of the histograms, in units of the noise
_MIN_EDGE_WEIGHT = 0.1  # What is left of the smoothness across a sharp change in the image
_EDGE_CONTRAST = 4  # The squared step, in typical steps, at which a quarter of the rest is left
_MIN_UNMARKED_SHARE = 0.2  # In a box, a piece with no stroke stays if it is this large beside the largest.
_CLEAR_SEPARATION = 0.2
_BORDER_CONTRASTS = (4, 9)  # Median squared steps: the most that a border finds in noise, and that of a clear one


class Labelling(NamedTuple):
    labels: Array
    """Each block's class."""
    log_odds: Array
    """(classes, *shape): what the prior and the colours say of each block by itself."""
    separation: float = 1
    """How well the colours tell the classes apart, from 0 to 1."""
    border_contrast: float = 0
    """The median squared step across the borders, in typical steps."""

    @property
    def support(self) -> float:
        """0 if neither the colours nor the edges of the picture bear the labels out, and 1 if either clearly does."""
        by_edges = np.interp(self.border_contrast, _BORDER_CONTRASTS, (0, 1))
        return min(max(self.separation / _CLEAR_SEPARATION, float(by_edges)), 1)


def label_blocks(
    blocks: Blocks, seeds: Array, prior: Prior, appearance: Appearance, run: Run, *, in_box: bool
) -> Labelling:
    """Label blocks, of which those where `seeds` is not `UNMARKED` keep that class."""
    settings = _SETTINGS[len(blocks.shape)]
    classes = np.arange(len(prior.log_odds)).reshape(-1, *[1] * seeds.ndim)
    forbidden = (seeds != UNMARKED) & (seeds != classes)
    weights = [
        _MIN_EDGE_WEIGHT + (1 - _MIN_EDGE_WEIGHT) / np.square(1 + contrast / _EDGE_CONTRAST)
        for contrast in blocks.sharp_contrasts
    ]
    labels = np.where(seeds != UNMARKED, seeds, prior.log_odds.argmax(axis=0))
    labels = _without_islands(labels, seeds, blocks, prior.background, in_box)
    volumes, surfaces = volumes_and_surfaces(labels, blocks.spacing, len(classes))
    objects = classes.ravel() != prior.background
    thickness = volumes[objects].sum() / max(surfaces[objects].sum(), 1)

    def refitted(labels: Array, prior_odds: Array) -> tuple[Labelling, Array]:
        """Better labels, from the colours of these; and the log likelihoods of those colours."""
        members = labels == classes
        likelihoods = appearance.log_likelihoods(members, prior.outlier_shares, _REFIT_BLUR)
        separation = colour_separation(class_probabilities(likelihoods), members & blocks.live)
        log_odds = prior_odds + (settings.colour_power + _CLEAR_COLOUR_POWER * separation**2) * likelihoods
        # Grid measures lengths in the shortest spacing.
        smoothness = Potts((_MIN_SMOOTHNESS + settings.smoothness * separation) * thickness / min(blocks.spacing))
        costs = np.where(forbidden, np.float32(np.inf), -log_odds)
        model = Grid(costs, smoothness, weights=weights, spacing=blocks.spacing, label_axis=0)
        labels = model.unpack(label_roughly(model, run, _PASSES).labels)
        labels = _without_islands(labels, seeds, blocks, prior.background, in_box).astype(np.int16)
        return Labelling(labels, log_odds, separation), likelihoods

    for _ in range(settings.rounds):
        found, likelihoods = refitted(labels, prior.log_odds)
        labels = found.labels
    if settings.follows_thin_parts and not in_box:
        further = continuations(blocks, seeds, labels, likelihoods, prior.background)
        if (further != UNMARKED).any():
            # In and beside them, the prior no longer counts against the object, and the colours decide.
            is_near = ndimage.maximum_filter(further, 3) == classes
            levelled = np.where(is_near, prior.log_odds.max(axis=0), prior.log_odds)
            found, _ = refitted(np.where(further == UNMARKED, labels, further), levelled)
    return found._replace(border_contrast=_border_contrast(found.labels, blocks))


def _border_contrast(labels: Array, blocks: Blocks) -> float:
    contrasts = blocks.contrasts_between(labels)
    return float(np.median(contrasts)) if len(contrasts) else 0.0


def volumes_and_surfaces(labels: Array, spacing: list[float], n_labels: int) -> tuple[Array, Array]:
    """Each label's number of blocks, and the area of its borders with others over the volume of a block."""
    surfaces = np.zeros(n_labels)
    for axis, length in enumerate(spacing):
        first, second = (labels[end] for end in axis_pairs(labels.ndim, axis))
        on_border = first != second
        surfaces += np.bincount(np.append(first[on_border], second[on_border]), minlength=n_labels) / length
    return np.bincount(labels.ravel(), minlength=n_labels), surfaces


def _without_islands(labels: Array, seeds: Array, blocks: Blocks, background: int, in_box: bool) -> Array:
    """`labels`, in which each piece of an object that holds no seed goes to the classes round it."""
    pieces = pieces_of(labels)
    is_object = labels != background
    sizes = np.bincount(pieces[is_object], minlength=pieces.max() + 1)
    stays = sizes == 0
    stays[pieces[seeds != UNMARKED]] = True
    if in_box:
        stays |= sizes >= _MIN_UNMARKED_SHARE * sizes.max()
    if stays.all():
        return labels
    if labels.max() <= 1:
        return np.where(stays[pieces], labels, background)
    return nearest_seeds(path_lengths(blocks), np.where(stays[pieces], labels, UNMARKED))[1]
