"""The sites that a jump between a patch's sides redraws, and the order in which it takes them.

The patch itself is the *core*. It is peeled from its corners inwards, as thermal noise would erode it, so that each
dent in its outline can be drawn site by site. The *halo* is the rings of sites round it, where bumps grow.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.mcmc.patches import Patches
from fieldwalk.models.costs import PottsCost
from fieldwalk.models.field import Edges, arcs, neighbour
from fieldwalk.models.model import Model

_HALO_RINGS = 2
# The halo is cut off at this many times the core's size, which bounds it beside a hub.
_MAX_HALO_RATIO = 3
_REFLECTION_PROBABILITY = 0.5

# In `degrees`, in place of the number of a core site's neighbours that are in the core and have not been peeled
_UNLISTED = -1
_LISTED = -2


class JumpLayout(NamedTuple):
    """Patches with their halos, in the order of redrawing. A halo has the same labels on both sides."""

    patches: Patches
    core_stops: Array
    """The entry at which each patch's core ends and its halo begins."""
    swaps: Array
    """(entries, 2): the two labels that exchange roles at each site, when the patch changes side."""
    reflection_probability: float
    """How often the other labels are reflected about the middle of those two. Under a Potts cost they have no order."""


@inline
def _peel(edges: Edges, core: Array, degrees: Array, order: Array) -> None:
    """List `core` in `order`, always taking next the sites with the fewest neighbours that are left."""
    for site in core:
        degrees[site] = 0
    for site in core:
        first, stop = arcs(edges, site)
        for arc in range(first, stop):
            degrees[site] += degrees[neighbour(edges, site, arc)] >= 0

    head = 0
    tail = 0
    while tail < len(core):
        min_degree = np.iinfo(np.int32).max
        for site in core:
            if degrees[site] >= 0:
                min_degree = min(min_degree, degrees[site])
        for site in core:
            if degrees[site] == min_degree:
                degrees[site] = _LISTED
                order[tail] = site
                tail += 1
        while head < tail:
            site = order[head]
            head += 1
            first, stop = arcs(edges, site)
            for arc in range(first, stop):
                other = neighbour(edges, site, arc)
                if degrees[other] > min_degree + 1:
                    degrees[other] -= 1
                elif degrees[other] >= 0:
                    degrees[other] = _LISTED
                    order[tail] = other
                    tail += 1


@inline
def _add_halo(edges: Edges, reference: Array, layout: JumpLayout, first: int, core_stop: int, degrees: Array) -> int:
    """Append the halo to a core, and return the entry at which it ends."""
    sites = layout.patches.sites
    limit = core_stop + _MAX_HALO_RATIO * (core_stop - first)
    ring_start = first
    tail = core_stop
    for _ in range(_HALO_RINGS):
        ring_stop = tail
        for entry in range(ring_start, ring_stop):
            first_arc, stop_arc = arcs(edges, sites[entry])
            for arc in range(first_arc, stop_arc):
                other = neighbour(edges, sites[entry], arc)
                label = reference[other]
                if label < 0 or degrees[other] == _LISTED or tail == limit:
                    continue
                degrees[other] = _LISTED
                sites[tail] = other
                # A bump has its core's label, so it swaps as the core does, unless that would move the halo's own.
                keeps_order = label == layout.swaps[entry, 0] or label == layout.swaps[entry, 1]
                for side in range(2):
                    layout.patches.labels[tail, side] = label
                    layout.swaps[tail, side] = label if keeps_order else layout.swaps[entry, side]
                tail += 1
        ring_start = ring_stop
    return tail


@kernel
def _lay_out(
    edges: Edges, cores: Patches, reference: Array, layout: JumpLayout, degrees: Array, entry_of_site: Array
) -> None:
    laid = layout.patches
    laid.starts[0] = 0
    for patch in range(len(layout.core_stops)):
        for entry in range(cores.starts[patch], cores.starts[patch + 1]):
            entry_of_site[cores.sites[entry]] = entry
        core = cores.sites[cores.starts[patch] : cores.starts[patch + 1]]
        first = laid.starts[patch]
        core_stop = first + len(core)
        _peel(edges, core, degrees, laid.sites[first:core_stop])
        for entry in range(first, core_stop):
            for side in range(2):
                laid.labels[entry, side] = cores.labels[entry_of_site[laid.sites[entry]], side]
                layout.swaps[entry, side] = laid.labels[entry, side]

        stop = _add_halo(edges, reference, layout, first, core_stop, degrees)
        layout.core_stops[patch] = core_stop
        laid.starts[patch + 1] = stop
        for entry in range(first, stop):
            degrees[laid.sites[entry]] = _UNLISTED


def lay_out(model: Model, cores: Patches, reference: Array) -> JumpLayout:
    """The layout of jumps on `cores`, whose halos take their labels from `reference`."""
    capacity = (1 + _MAX_HALO_RATIO) * len(cores.sites)
    laid = Patches(np.empty_like(cores.starts), np.empty(capacity, np.int32), np.empty((capacity, 2), np.int16))
    reflection_probability = 0.0 if isinstance(model.field.cost, PottsCost) else _REFLECTION_PROBABILITY
    layout = JumpLayout(
        laid, np.empty(cores.n_patches, np.int64), np.empty((capacity, 2), np.int16), reflection_probability
    )
    degrees = np.full(len(reference), _UNLISTED, np.int32)
    _lay_out(model.field.edges, cores, reference, layout, degrees, np.empty(len(reference), np.int64))
    used = laid.starts[-1]
    return layout._replace(
        patches=Patches(laid.starts, laid.sites[:used], laid.labels[:used]), swaps=layout.swaps[:used]
    )
