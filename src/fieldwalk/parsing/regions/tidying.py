"""Removing the regions and borders that are artefacts of atoms or of region competition."""

import numpy as np
from scipy import ndimage
from skimage import measure

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import totals
from fieldwalk.parsing.proposals.atoms import Atoms
from fieldwalk.parsing.proposals.cues import Cues
from fieldwalk.parsing.proposals.palette import GRAIN

# A piece is a speck if it is under about two pixels thick, or has less than this share of the picture.
_SPECK_AREA_PER_EDGE = 0.9
_SPECK_SHARE = 1e-4

_SAME_COLOUR = 0.002  # Half a grey level of 255
_LINE_REACH = 3  # Pixels from a border, within which a drawn line is taken to be its cause
_NOISE_RANGE = 3  # In standard deviations


def _pieces(labels: Array) -> Array:
    """The connected parts of the regions, numbered from 0."""
    return measure.label(labels, -1, connectivity=1) - 1


def without_leaps(before: Array, after: Array) -> Array:
    """The labels `after` a round of competition, less each gain that does not touch the region that made it.

    Otherwise plain ground would take the plain cells of a grid beside it, row after row.
    """
    pieces = _pieces(after)
    is_rooted = np.zeros(pieces.max() + 1, bool)
    is_rooted[pieces[before == after]] = True
    return np.where(is_rooted[pieces], after, before)


def without_specks(labels: Array, cues: Cues) -> Array:
    """Connected regions, once each speck that competition cut off has joined the piece that it touches most."""
    pieces = Atoms.of(_pieces(cues.coverage.extended(labels)), cues.boundary, cues.coverage)
    ends = pieces.pairs.ravel()
    lengths = pieces.lengths.repeat(2)
    perimeters = np.bincount(ends, lengths, len(pieces.areas))
    is_speck = (pieces.areas < _SPECK_AREA_PER_EDGE * perimeters) | (pieces.areas < _SPECK_SHARE * pieces.areas.sum())
    specks = np.flatnonzero(is_speck[ends])
    specks = specks[np.argsort(-lengths[specks], kind="stable")]
    regions = pieces.merged(specks[np.unique(ends[specks], return_index=True)[1]] // 2)
    return cues.coverage.extended(regions.astype(np.int32)[pieces.map])


def without_invisible_borders(labels: Array, cues: Cues, where: Array, regions: Array) -> Array:
    """Merge the neighbours that have one plain colour, unless a line runs along most of their border.

    Near a strong edge, the cues and the features of texture respond on plain ground too, so in a drawing the chains
    may cut off a narrow part of it. Colours are judged at the flat indices `where`, which are in `regions`.
    """
    counts = np.bincount(regions)
    colours = cues.colours.reshape(-1, 3)[where].astype(float)
    means = totals(regions, colours, len(counts)) / counts[:, None]
    spreads = np.sqrt(np.bincount(regions, np.square(colours - means[regions]).sum(axis=1)) / counts)
    is_plain = spreads < GRAIN
    if np.count_nonzero(is_plain) < 2:
        return labels

    stands_out = np.linalg.norm(cues.colours - means[labels], axis=-1) > (GRAIN + _NOISE_RANGE * spreads)[labels]
    near_a_line = ndimage.maximum_filter(stands_out & cues.coverage.valid, 2 * _LINE_REACH + 1)
    graph = Atoms.of(labels, near_a_line.astype(np.float32), cues.coverage)
    first, second = graph.pairs.T
    errors = spreads / np.sqrt(counts)
    tolerances = _SAME_COLOUR + _NOISE_RANGE * np.hypot(errors[first], errors[second])
    differences = np.hypot(np.linalg.norm(means[first] - means[second], axis=1), spreads[first] - spreads[second])
    is_invisible = is_plain[first] & is_plain[second] & (differences < tolerances) & (graph.strengths < 0.5)
    return graph.merged(is_invisible).astype(np.int32)[labels]
