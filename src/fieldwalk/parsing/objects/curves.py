"""Curves, parallel groups and trees, read off a state of the chain."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.links import BRANCH, JOIN, PARALLEL, Links
from fieldwalk.parsing.proposals.profiles import Marks


class Path(NamedTuple):
    """One curve's fragments in order, and its centre line with the fragment that each point belongs to."""

    fragments: Array
    points: Array
    owners: Array


@dataclass(frozen=True)
class CurveGroup:
    """Curves that belong together.

    Attributes
    ----------
    kind : {"parallel", "tree"}
    members : list of int
        Indices into `curves`.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((80, 112), 0.8)
    >>> for row in (24, 38, 52):
    ...     image[row : row + 3, 10:102] = 0.2
    >>> fw.parse(image, kinds=["curves"]).groups
    [CurveGroup(kind='parallel', members=[0, 1, 2])]
    """

    kind: str
    members: list[int]


def _foot(point: Array, start: Array, stop: Array) -> Array:
    """The nearest point of a segment."""
    return start + (stop - start) * np.clip((point - start) @ (stop - start) / np.square(stop - start).sum(), 0, 1)


def trace(marks: Marks, exists: Array, links: Links) -> list[Path]:
    """The chains of joined fragments, longest first. A branch is carried on to its parent."""
    across = {a: b for pair in links.ports[links.kinds == JOIN].tolist() for a, b in (pair, pair[::-1])}
    parents = dict(zip(links.ports[links.kinds == BRANCH, 0].tolist(), links.pairs[links.kinds == BRANCH, 1].tolist()))
    inner = marks.ends(0.4)
    outer = marks.ends()
    left = set(np.flatnonzero(exists).tolist())
    paths = []
    directions = marks.ridges.directions
    ports = [4 * fragment + end for fragment in sorted(left) for end in (0, 1)]

    def tip(port: int) -> Array:
        (fragment, end) = divmod(port, 4)
        parent = parents.get(port)
        reach = (2 * end - 1) * marks.reaches[fragment, end]
        point = marks.ridges.centres[fragment] + reach * directions[fragment]
        return point if parent is None else _foot(point, outer[0][parent], outer[1][parent])

    for start in sorted(ports, key=across.__contains__):  # Free ends first, and then closed loops.
        entries = []
        port = start
        while port // 4 in left:
            left.remove(port // 4)
            entries.append(port)
            port = across.get(port ^ 1, -1)
        if entries:
            line = [inner[(entry ^ far) % 4][entry // 4] for entry in entries for far in (0, 1)]
            points = [line[-1], *line, line[0]] if port == start else [tip(start), *line, tip(entries[-1] ^ 1)]
            fragments = np.array(entries) // 4
            paths.append(Path(fragments, np.array(points), np.pad(fragments.repeat(2), 1, "edge")))
    return sorted(paths, key=lambda path: -marks.ridges.lengths[path.fragments].sum())


def group(paths: list[Path], links: Links) -> tuple[list[CurveGroup], list[int | None]]:
    """The parallel groups and trees, and each curve's parent."""
    owner = {fragment: curve for curve, path in enumerate(paths) for fragment in path.fragments.tolist()}
    parents: list[int | None] = [None] * len(paths)
    trees = DisjointSet(range(len(paths)))
    rows = DisjointSet(range(len(paths)))
    curve_links = [(kind, owner[a], owner[b]) for kind, (a, b) in zip(links.kinds.tolist(), links.pairs.tolist())]
    for (a, b), count in Counter((min(a, b), max(a, b)) for kind, a, b in curve_links if kind == PARALLEL).items():
        if count >= max(2, 0.3 * min(len(paths[a].fragments), len(paths[b].fragments))):
            rows.merge(a, b)
    for _, child, parent in sorted((link for link in curve_links if link[0] == BRANCH), reverse=True):
        if trees.merge(child, parent):
            # The child's tree is hung from the child, so the way up from it is turned round.
            below: int | None = parent
            at: int | None = child
            while at is not None:
                parents[at], below, at = below, at, parents[at]
    kinds = (("parallel", rows, 3), ("tree", trees, 2))
    return [
        CurveGroup(kind, sorted(part)) for kind, sets, least in kinds for part in sets.subsets() if len(part) >= least
    ], parents
