"""What `parse` returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.objects.curves import CurveGroup
from fieldwalk.parsing.objects.layer import Curve, Face, Layer, Point, Word
from fieldwalk.tasks.segment.result import Alternative, Segmentation

_OBJECT_KINDS = ("curves", "points", "faces", "words")
KINDS = ("regions", *_OBJECT_KINDS)
_DECIMALS = 3  # Of the arrays in a parse tree, which would otherwise be several times as long in JSON


def _plain_values(item: Any) -> dict[str, Any]:
    """A region, an object or a group, as values that `json` can write."""
    facts = asdict(item)
    if isinstance(item, Curve):
        facts |= {"width": item.width, "dark": item.dark}
    for name, value in facts.items():
        if isinstance(value, np.ndarray):
            facts[name] = value.round(_DECIMALS).tolist()
    return facts


@dataclass(frozen=True, repr=False, eq=False)
class Reading(Alternative):
    """One way to parse a picture: regions as in `Alternative`, and the objects in front of them.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((64, 96), 0.8)
    >>> image[30:33, 10:86] = 0.2
    >>> reading = fw.parse(image, kinds=["curves"]).alternatives[0]
    >>> reading.curve_mask[[10, 31], 48].tolist()
    [False, True]
    >>> list(reading.tree())
    ['height', 'width', 'weight', 'regions', 'curves', 'points', 'faces', 'words', 'groups']
    """

    _layer: Layer

    @property
    def curves(self) -> list[Curve]:
        """The thin lines, longest first."""
        return self._layer.curves

    @property
    def groups(self) -> list[CurveGroup]:
        """The parallel groups and the trees of curves."""
        return self._layer.groups

    @cached_property
    def curve_mask(self) -> Array:
        """True at the pixels that curves cover."""
        return self._frame.placed(self._layer.curve_mask, False)

    @property
    def points(self) -> list[Point]:
        """The small blobs."""
        return self._layer.points

    @property
    def faces(self) -> list[Face]:
        """The proposed faces that the model accepts."""
        return self._layer.faces

    @property
    def words(self) -> list[Word]:
        """The proposed words that the model accepts."""
        return self._layer.words

    def _draw_rgb(self, random: np.random.Generator) -> Array:
        background = super()._draw_rgb(random)
        return self._layer.draw(background)

    def tree(self) -> dict[str, Any]:
        """The parse tree, as plain values that `json` can write."""
        height, width = self.valid.shape
        parts = {kind: [_plain_values(item) for item in getattr(self, kind)] for kind in (*KINDS, "groups")}
        return {"height": height, "width": width, "weight": self.weight, **parts}

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return super().summary() | {kind: len(getattr(self, kind)) for kind in _OBJECT_KINDS}


@dataclass(frozen=True, repr=False, eq=False)
class Parse(Reading, Segmentation):
    """What `parse` returns: a `Segmentation` that is also a `Reading`, as each of its `alternatives` is.

    Attributes
    ----------
    unfinished : tuple of str
        The kinds of object whose search the time limit prevented or cut short. Their lists may lack any or all.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((64, 96), 0.8)
    >>> image[30:33, 10:86] = 0.2
    >>> fw.parse(image, kinds=["curves"]).summary()
    {'shape': (64, 96), 'regions': 1, 'weights': [1.0], 'curves': 1, 'points': 0, 'faces': 0, 'words': 0}
    """

    unfinished: tuple[str, ...] = ()

    def tree(self) -> dict[str, Any]:
        """The parse tree, as plain values that `json` can write. It says so if time ran out."""
        if self.stopped == "converged":
            return super().tree()
        return super().tree() | {"stopped": self.stopped, "unfinished": list(self.unfinished)}

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values."""
        return super().summary() | ({"unfinished": list(self.unfinished)} if self.unfinished else {})
