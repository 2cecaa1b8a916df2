"""Reconstructing a line drawing, or a picture of plain blocks."""

from dataclasses import replace

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.resizing import at_most
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.shape.depth_buffer import depth_maps
from fieldwalk.shape.drawing import lift
from fieldwalk.shape.ink import Ink, find_ink
from fieldwalk.shape.mesh import Shape
from fieldwalk.shape.tracing import find_sketches
from fieldwalk.tasks.photograph import Photograph, as_photograph
from fieldwalk.tasks.reconstruct.result import Reconstruction

_MAX_PIXELS = 7e5  # A larger drawing is reduced. More would keep finer lines apart, and take longer to trace.
_HALF_PIXEL = np.array([0.5, 0.5, 0])  # Whole x and y are the centres of pixels, but a picture scales about its corner.


def _enlarged(shape: Shape, zoom: float, coverage: Coverage) -> Shape:
    """A shape at the picture's own size, in which a vertex on no-data is hidden."""
    vertices = (shape.vertices + _HALF_PIXEL) * zoom - _HALF_PIXEL
    unseen = ~coverage.valid[coverage.pixels_under(vertices[:, :2])]
    return replace(shape, vertices=vertices, hidden=shape.hidden | unseen)


def _ink(photograph: Photograph) -> Ink:
    reduced = at_most(photograph.rgb, _MAX_PIXELS)
    return find_ink(reduced, photograph.coverage.at(reduced.shape))


def is_on_blank_paper(image: Array, mask: Array | None) -> bool:
    """Whether `reconstruct` would look for a drawing in a picture, unasked."""
    return _ink(as_photograph(image, mask, None, crop=False, max_pixels=np.inf)).plain


def from_drawing(photograph: Photograph, count: int, run: Run, *, require_plain: bool) -> Reconstruction | None:
    """None if there is no object to sketch or, with `require_plain`, if the rest of the picture is not blank."""
    rgb, _, _, frame = photograph
    ink = _ink(photograph)
    if require_plain and not ink.plain:
        return None
    sketches = find_sketches(ink, run.pool)
    if not sketches:
        return None
    shapes, vertex_deviations = lift(sketches, count, run)
    depth, deviation = depth_maps(shapes[0], vertex_deviations, ink.mask.shape, ink.width)
    zoom = (frame.valid.size / ink.mask.size) ** 0.5
    return Reconstruction(
        kind="drawing",
        solutions=[_enlarged(shape, zoom, Coverage(frame.valid)) for shape in shapes],
        _frame=frame,
        _rgb=rgb,
        _depth=zoom * depth,
        _uncertainty=zoom * deviation,
    )
