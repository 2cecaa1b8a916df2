"""A greedy cover of a graph by induced paths, coloured so that paths of one colour never touch.

A path is induced if its sites have no edges among themselves but those along it. Each path starts at the first site
that is still uncovered, and follows the strongest edge that keeps it induced, so that strongly coupled sites are
updated together. It then takes the lowest colour that no adjacent path has.
"""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.models.field import Adjacency

# Longer paths update more sites jointly. But a batch runs for as long as its longest path, while other lanes idle.
_MAX_PATH_LENGTH = 32
# An edge that an earlier cover has followed counts as this many times weaker, so that covers differ.
_REUSE_DISCOUNT = 4

NO_ARC = -1
_NO_PATH = -1
_DEAD = -2  # In place of a site's path


class PathCover(NamedTuple):
    """Path p is `sites[starts[p] : starts[p + 1]]`."""

    sites: Array
    entry_arcs: Array
    """The arc by which its path reaches each of `sites`, or `NO_ARC` at the start of a path."""
    starts: Array
    colours: Array
    """The colour of each path."""


class _Workspace(NamedTuple):
    """Entries are stamped with the number of the path that wrote them, so nothing is cleared between paths."""

    path_of: Array
    """The path that covers each site."""
    last_adjacent_path: Array
    """The latest path to which each site is adjacent."""
    n_contacts: Array
    """How many arcs lead to each site from that path."""
    colour_barred_for: Array
    """For each colour, the latest path that is adjacent to a path of that colour."""


@kernel
def _grow_paths(edges: Adjacency, used_arcs: Array, cover: PathCover, workspace: _Workspace) -> int:
    """Fill `cover`, mark the arcs that it follows in `used_arcs`, and return the number of paths."""
    path_of, last_adjacent_path, n_contacts, colour_barred_for = workspace
    path = 0
    n_covered = 0
    for first_site in range(len(path_of)):
        if path_of[first_site] != _NO_PATH:
            continue
        site = first_site
        entry_arc = NO_ARC
        while True:
            cover.sites[n_covered] = site
            cover.entry_arcs[n_covered] = entry_arc
            path_of[site] = path
            n_covered += 1

            # Note what the path now touches.
            for arc in range(edges.starts[site], edges.starts[site + 1]):
                other = edges.others[arc]
                n_contacts[other] = n_contacts[other] + 1 if last_adjacent_path[other] == path else 1
                last_adjacent_path[other] = path
                if 0 <= path_of[other] < path:
                    colour_barred_for[cover.colours[path_of[other]]] = path

            # Find the strongest arc to an uncovered site that touches the path nowhere else.
            entry_arc = NO_ARC
            max_strength = -1.0
            for arc in range(edges.starts[site], edges.starts[site + 1]):
                other = edges.others[arc]
                strength = abs(edges.weights[arc])
                if used_arcs[arc]:
                    strength /= _REUSE_DISCOUNT
                if path_of[other] == _NO_PATH and n_contacts[other] == 1 and strength > max_strength:
                    entry_arc = arc
                    max_strength = strength

            if entry_arc == NO_ARC or n_covered - cover.starts[path] == _MAX_PATH_LENGTH:
                break
            used_arcs[entry_arc] = True
            used_arcs[edges.twins[entry_arc]] = True
            site = edges.others[entry_arc]

        colour = 0
        while colour_barred_for[colour] == path:
            colour += 1
        cover.colours[path] = colour
        path += 1
        cover.starts[path] = n_covered
    return path


def cover_with_paths(edges: Adjacency, site_mask: Array, used_arcs: Array) -> PathCover:
    """Cover a graph, preferring arcs where the boolean `used_arcs` is False, and set it True along the new paths."""
    n_sites = np.count_nonzero(site_mask == 0)
    cover = PathCover(
        sites=np.empty(n_sites, np.int32),
        entry_arcs=np.empty(n_sites, np.int32),
        starts=np.zeros(n_sites + 1, np.int64),
        colours=np.empty(n_sites, np.int32),
    )
    workspace = _Workspace(*(np.full(len(site_mask), _NO_PATH, np.int32) for _ in _Workspace._fields))
    workspace.path_of[site_mask < 0] = _DEAD
    n_paths = _grow_paths(edges, used_arcs, cover, workspace)
    return cover._replace(starts=cover.starts[: n_paths + 1], colours=cover.colours[:n_paths])
