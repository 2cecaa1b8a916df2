"""What a birth takes from the regions beneath it, and a death gives back."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel, routine
from fieldwalk.parsing.energy import Footprints, Partitions, region_energies
from fieldwalk.parsing.likelihoods.statistics import atom_statistics
from fieldwalk.parsing.state import RegionState, View

# Numba would compile a routine again for each plain integer that it is given.
BIRTH = np.int64(1)
DEATH = np.int64(-1)


@inline
def _turns(depths: Array, cell: int, step: np.int64) -> bool:
    """Count one object more or fewer over a cell, and say whether that hides it or brings it into view."""
    before = depths[cell]
    depths[cell] += step
    return before == 0 or depths[cell] == 0


@inline
def _restate(target: Partitions, regions: RegionState, view: View, atom: int) -> None:
    """Bring the statistics of an atom and of its region up to date with its measurements."""
    slot = regions.labels[atom]
    independence = target.prices.independence  # type: ignore[union-attr]  # Only a photograph has objects.
    atom_statistics(independence, view.measurements[atom], view.atom_sums)
    for i in range(len(view.atom_sums)):
        regions.sums[slot, i] += view.atom_sums[i] - regions.atom_sums[atom, i]
        regions.atom_sums[atom, i] = view.atom_sums[i]
    view.changed[slot] = True


@routine
def cover(
    target: Partitions, footprints: Footprints, regions: RegionState, view: View, candidate: int, step: np.int64
) -> float:
    """Hide a candidate's cells at its `BIRTH`, or show them at its `DEATH`. Call `reprice` afterwards.

    Returns the change in the cost of the borders that are cut.
    """
    pixels = footprints.pixels
    cells = pixels.members[pixels.starts[candidate] : pixels.starts[candidate + 1]]
    for i, cell in enumerate(cells):
        atom = pixels.owners[cell]
        if _turns(view.pixel_depths, cell, step):
            for j in range(pixels.values.shape[1]):
                view.measurements[atom, j] -= step * pixels.values[cell, j]
        is_last_of_atom = i + 1 == len(cells) or pixels.owners[cells[i + 1]] != atom
        if is_last_of_atom:
            _restate(target, regions, view, atom)

    delta = 0.0
    edges = footprints.edges
    for cell in edges.members[edges.starts[candidate] : edges.starts[candidate + 1]]:
        if _turns(view.edge_depths, cell, step):
            border = edges.owners[cell]
            change = -step * edges.values[cell]
            regions.costs[border] += change
            first, second = target.graph.pairs[border]
            if regions.labels[first] != regions.labels[second]:
                delta += change
    return delta


@routine
def reprice(target: Partitions, footprints: Footprints, regions: RegionState, view: View, candidate: int) -> float:
    """Bring the energies of the regions beneath a candidate up to date, and return their change."""
    delta = 0.0
    pixels = footprints.pixels
    for cell in pixels.members[pixels.starts[candidate] : pixels.starts[candidate + 1]]:
        slot = regions.labels[pixels.owners[cell]]
        if view.changed[slot]:
            view.changed[slot] = False
            delta -= regions.energies[slot, -1]
            delta += region_energies(target.prices, regions.sums[slot], regions.work, regions.energies[slot])
    return delta


@kernel
def hide(
    target: Partitions,
    footprints: Footprints,
    regions: RegionState,
    view: View,
    chosen: Array,
    alone: bool,
    deltas: Array,
) -> None:
    """Let each `chosen` candidate hide its cells, and put in `deltas` what that adds to the regions' energies.

    With `alone`, each shows them again before the next.
    """
    for candidate in range(len(chosen)):
        if chosen[candidate]:
            cover(target, footprints, regions, view, candidate, BIRTH)
            deltas[candidate] = reprice(target, footprints, regions, view, candidate)
            if alone:
                cover(target, footprints, regions, view, candidate, DEATH)
                reprice(target, footprints, regions, view, candidate)
