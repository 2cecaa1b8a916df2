"""Reconstructing a photograph as ground and upright planes."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.ranges import robust_range
from fieldwalk.imaging.resizing import at_most, resized_labels
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.cues import USUAL, Cues
from fieldwalk.shape.relief import Relief
from fieldwalk.shape.surfaces import Surfaces
from fieldwalk.tasks.photograph import Photograph
from fieldwalk.tasks.reconstruct.result import Reconstruction


def _resized_hint(hint: Array, valid: Array, shape: tuple[int, ...]) -> Array:
    """A hint at the size of the regions' map: NaN where the picture has no data, and with stray values clipped."""
    hint = resized_labels(hint, shape).astype(float)
    hint = np.where(resized_labels(valid, shape) & np.isfinite(hint), hint, np.nan)
    return hint.clip(*robust_range(hint)) if np.isfinite(hint).any() else hint


def from_photograph(
    photograph: Photograph, count: int, run: Run, *, hint: Array | None, learned: bool
) -> Reconstruction:
    """Sample planes at the size that the cues are made for, and carry the results to the picture's own."""
    rgb, coverage, _, frame = photograph
    run.report("finding regions and vanishing points")
    surfaces = Surfaces(Cues(at_most(rgb, USUAL), learned, run.pool, coverage=coverage))
    run.report("sampling planes")
    if hint is not None:
        hint = _resized_hint(hint, frame.valid, surfaces.regions.map.shape)
    relief = Relief(surfaces, hint, run)
    depth, deviation = relief.moments()
    camera = surfaces.camera._replace(shape=frame.shape)
    return Reconstruction(
        kind="photograph",
        solutions=relief.solutions(count, camera, Coverage(frame.valid).at(rgb.shape)),
        _frame=frame,
        _rgb=rgb,
        _depth=depth,
        _uncertainty=deviation,
        _surfaces=relief.kinds(),
        horizon=camera.horizon,
        directions=camera.axes,
    )
