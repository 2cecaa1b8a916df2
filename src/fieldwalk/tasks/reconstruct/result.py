"""What `reconstruct` returns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, drawing
from fieldwalk.display.result import Displayed
from fieldwalk.imaging.resizing import resized
from fieldwalk.shape.mesh import Shape
from fieldwalk.tasks.frame import Frame

_NO_SURFACE = 255
_SURFACE_COLOURS = np.ones((_NO_SURFACE + 1, 3), np.float32)
_SURFACE_COLOURS[:4] = (0.35, 0.6, 0.3), (0.55, 0.55, 0.55), (0.9, 0.75, 0.45), (0.5, 0.75, 1)


@dataclass(frozen=True, repr=False, eq=False)
class Reconstruction(Displayed):
    """What `reconstruct` returns.

    Attributes
    ----------
    kind : {"drawing", "photograph"}
    solutions : list of Shape
        Heaviest first. There are fewer than were asked for if the samples hold no more.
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
    solutions: list[Shape]
    _frame: Frame
    # These are at the size at which they were found.
    _rgb: Array
    _depth: Array
    _uncertainty: Array
    _surfaces: Array | None = None
    horizon: tuple[float, float] | None = None
    directions: Array | None = None
    stopped: str = "converged"

    @property
    def valid(self) -> Array:
        """True at the pixels that have data. At the others, `depth`, `uncertainty` and `picture` are NaN."""
        return self._frame.valid

    @cached_property
    def depth(self) -> Array:
        """Larger is farther.

        For a drawing it is the first solution's z, with the paper behind it. For a photograph it is the posterior's
        geometric mean, in heights of the camera above the ground. What is surely sky is at 100, and all else at 60
        or less, unless there is a hint.
        """
        return self._at_each_pixel(self._depth)

    @cached_property
    def uncertainty(self) -> Array:
        """The posterior standard deviation of `depth`: for a drawing, within its first reading.

        For a photograph, compare it with `depth`. It is as large as that where no ground is in view, as in a close-up.
        """
        return self._at_each_pixel(self._uncertainty)

    @cached_property
    def picture(self) -> Array:
        """The picture that was given, as RGB from 0 to 1."""
        return self._frame.placed(self._rgb, np.nan)

    @cached_property
    def surfaces(self) -> Array | None:
        """For a photograph, each pixel's likeliest surface: 0 is ground, 1 upright, 2 a top or a ceiling, and 3 sky.

        It is 255 where there is no data, and None for a drawing.
        """
        return None if self._surfaces is None else self._frame.placed(self._surfaces, _NO_SURFACE)

    def _at_each_pixel(self, values: Array) -> Array:
        """A photograph's `values` are interpolated, but a drawing's lines must not blend with the paper."""
        return self._frame.placed(resized(values, self._frame.shape) if self.kind == "photograph" else values, np.nan)

    def summary(self) -> dict[str, Any]:
        """The main facts, as plain values. The counts are the first solution's."""
        facts = self.solutions[0].summary()
        del facts["weight"]
        return {
            "kind": self.kind,
            "shape": self.valid.shape,
            **facts,
            "weights": [round(shape.weight, 3) for shape in self.solutions],
            **({} if self.stopped == "converged" else {"stopped": self.stopped}),
        }

    def panels(self) -> list[Panel]:
        from fieldwalk.display.views import draw_views

        panels = [Panel("Picture", self.picture, "picture")]
        if self.surfaces is None:
            panels.append(Panel("Depth", self.depth, "quantity"))
            panels.append(Panel("Its standard deviation", self.uncertainty, "quantity"))
        else:  # On a linear scale the sky would leave no colours for the rest.
            panels.append(Panel("Log depth", np.log(self.depth), "quantity"))
            panels.append(Panel("Its standard deviation", self.uncertainty / self.depth, "quantity"))
            panels.append(
                Panel("Ground (green), upright, tops (sand), sky", _SURFACE_COLOURS[self.surfaces], "colours")
            )
        texture = self.picture if self.kind == "photograph" else None
        for number, shape in enumerate(self.solutions, 1):
            panels.append(drawing(f"Solution {number}, weight {shape.weight:.2f}", partial(draw_views, shape, texture)))
        return panels
