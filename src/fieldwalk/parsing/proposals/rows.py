"""Rows of like ridges side by side, which a texture could explain as well as curves."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.atoms import components
from fieldwalk.parsing.proposals.links import Neighbours
from fieldwalk.parsing.proposals.profiles import Marks
from fieldwalk.parsing.proposals.ridges import FLANK

# Of a neighbour in the same row
_MAX_TURN = 0.3  # Radians
_MAX_TAPER = 0.6
_MAX_STAGGER = 0.75  # Along the ridge, in its lengths
_MAX_SPACING = 5.0  # Across it, in its widths from flank to flank


class Rows(NamedTuple):
    """The fragments that are in rows of three or more."""

    fragments: Array
    areas: Array
    """From flank to flank."""
    tiles: Array
    """The area from each to the next."""
    patches: Array
    """Rows that touch have the same number."""


def find_rows(marks: Marks, near: Neighbours, eligible: Array) -> Rows:
    """Those among the `eligible` fragments, of which none overlaps another."""
    ridges = marks.ridges
    count = len(eligible)
    breadths = 2 * FLANK * ridges.blurs
    across = abs(near.ahead.imag)
    is_beside = (
        eligible[near.first]
        & eligible[near.second]
        & (near.turn < _MAX_TURN)
        & (near.taper < _MAX_TAPER)
        & (abs(near.ahead.real) < _MAX_STAGGER * ridges.lengths[near.first])
        & (across > marks.widths[near.first])
        & (across < _MAX_SPACING * breadths[near.first])
    )
    first = near.first[is_beside]
    second = near.second[is_beside]
    sides = (near.ahead.imag[is_beside] > 0).astype(int)
    spacings = np.full((count, 2), np.inf)
    np.minimum.at(spacings, (first, sides), across[is_beside])

    is_inner = np.isfinite(spacings).all(axis=1)
    in_row = is_inner.copy()
    in_row[first[is_inner[second]]] = True
    fragments = np.flatnonzero(in_row)
    pairs = np.column_stack([first, second])[in_row[first] & in_row[second]]
    return Rows(
        fragments,
        areas=(breadths * ridges.lengths)[fragments],
        tiles=(spacings.min(axis=1) * ridges.lengths)[fragments],
        patches=components(count, pairs)[fragments],
    )
