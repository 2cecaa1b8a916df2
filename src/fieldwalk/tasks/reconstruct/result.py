"""What `reconstruct` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, drawing
from fieldwalk.display.result import Displayed
from fieldwalk.shape.mesh import Shape


@dataclass(frozen=True, repr=False, eq=False)
class Reconstruction(Displayed):
    """What `reconstruct` returns.

    Attributes
    ----------
    kind : {"drawing", "photograph"}
    depth : ndarray
        Larger is farther. For a drawing it is the first solution's z, with the paper behind it. For a photograph it is
        the posterior's geometric mean, in heights of the camera above the ground.
    uncertainty : ndarray
        The posterior standard deviation of `depth`: for a drawing, within its first reading.
    solutions : list of Shape
        Heaviest first. There are fewer than were asked for if the samples hold no more.
    picture : ndarray of shape (rows, columns, 3)
        The picture that was given, as RGB from 0 to 1.
    valid : ndarray of bool
        True at the pixels that have data. At the others, `depth`, `uncertainty` and `picture` are NaN.
    surfaces : ndarray or None
        For a photograph, each pixel's likeliest plane: 0 for the ground, 1 for upright, 2 for any other, and 255 where
        there is no data.
    horizon : tuple of float or None
        For a photograph, the horizon's y at the first column and the last.
    directions : ndarray of shape (3, 3) or None
        For a photograph, its vanishing directions as rows of x, y and z. The second points straight down.
    stopped : {"converged", "time_limit"}
        Whether the work was finished, or cut short.

    Examples
    --------
    >>> from skimage import data
    >>> import fieldwalk as fw
    >>> result = fw.reconstruct(data.rocket()[::8, ::8])
    >>> result.kind, result.depth.shape, result.directions.shape
    ('photograph', (54, 80), (3, 3))
    """

    kind: str
    depth: Array
    uncertainty: Array
    solutions: list[Shape]
    picture: Array
    valid: Array
    surfaces: Array | None = None
    horizon: tuple[float, float] | None = None
    directions: Array | None = None
    stopped: str = "converged"

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values. The counts are the first solution's."""
        facts = self.solutions[0].summary()
        del facts["weight"]
        return {
            "kind": self.kind,
            "shape": self.depth.shape,
            **facts,
            "weights": [round(shape.weight, 3) for shape in self.solutions],
        }

    def panels(self) -> list[Panel]:
        from fieldwalk.display.views import draw_views

        panels = [
            Panel("Picture", self.picture, "picture"),
            Panel("Depth", self.depth, "quantity"),
            Panel("Its standard deviation", self.uncertainty, "quantity"),
        ]
        texture = self.picture if self.kind == "photograph" else None
        for number, shape in enumerate(self.solutions, 1):
            panels.append(drawing(f"Solution {number}, weight {shape.weight:.2f}", partial(draw_views, shape, texture)))
        return panels
