"""The sketch graph of one object in a drawing: junctions, edges, faces and curves (Han and Zhu, 2003)."""

from typing import NamedTuple

from fieldwalk.compute.aliases import Array


class Root(NamedTuple):
    """A curve's end, `junction`, which lies on a straight `edge`, at a `share` of the way along it."""

    junction: int
    edge: tuple[int, int]
    share: float


class Sketch(NamedTuple):
    """An object as it is drawn, with no depths. All the lists hold indices of junctions."""

    junctions: Array
    """Complex points, in pixels."""
    edges: Array
    faces: list[list[int]]
    curves: list[list[int]]
    hidden_count: int
    """This many of the last junctions are hidden corners. Edges and faces that use one exist only if it does."""
    outline: list[int]
    """The junctions round the outside of an object that is drawn opaque."""
    roots: tuple[Root, ...] = ()

    @property
    def visible_count(self) -> int:
        return len(self.junctions) - self.hidden_count
