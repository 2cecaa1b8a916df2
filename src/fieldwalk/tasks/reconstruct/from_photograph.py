"""Reconstructing a photograph as ground, walls, objects and sky."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.ranges import robust_range
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.posterior import ParsePosterior
from fieldwalk.shape.photograph.mounts import without_mount
from fieldwalk.shape.photograph.regions import Regions
from fieldwalk.shape.photograph.relief import Relief
from fieldwalk.shape.photograph.roles import role_probabilities
from fieldwalk.tasks.photograph import Photograph
from fieldwalk.tasks.reconstruct.result import Reconstruction

_SAMPLE_STRIDE = 3  # Successive samples of a chain are much alike, and each costs a scene.
_HURRIED_STRIDE = 9


def _resized_hint(hint: Array, valid: Array, shape: tuple[int, ...]) -> Array:
    """A hint at the size of the regions' map: NaN where the picture has no data, and with stray values clipped."""
    known = np.isfinite(hint) & resized_labels(valid, hint.shape)
    resized = np.where(resized_labels(known, shape), resized_labels(hint, shape).astype(float), np.nan)
    # A reduction skips most pixels, and would lose a hint that is at a few points. So a gap takes any that lies in it.
    rows, columns = np.nonzero(known & ~resized_labels(np.isfinite(resized), hint.shape))
    places = (2 * rows + 1) * shape[0] // (2 * hint.shape[0]), (2 * columns + 1) * shape[1] // (2 * hint.shape[1])
    resized[places] = hint[rows, columns]
    resized[~resized_labels(valid, shape)] = np.nan
    return resized.clip(*robust_range(resized)) if np.isfinite(resized).any() else resized


def parsed_regions(rgb: Array, coverage: Coverage, learned: bool, run: Run) -> Regions:
    """Samples of a picture's regions, at the size that the cues are made for."""
    posterior = ParsePosterior(rgb, 1.0, learned, run, without_mount(rgb, coverage))
    cues = posterior.cues
    samples = posterior.samples[:: _HURRIED_STRIDE if run.overdue() else _SAMPLE_STRIDE]
    return Regions(cues.colours, cues.boundary, cues.embedding, cues.coverage, cues.atoms, samples)


def from_photograph(
    photograph: Photograph, count: int, run: Run, *, hint: Array | None, learned: bool
) -> Reconstruction:
    """Sample a scene for each sample of the regions, and carry the results to the picture's own size."""
    rgb, coverage, _, frame = photograph
    regions = parsed_regions(rgb, coverage, learned, run)
    run.report("sampling depths", 0.85)
    if hint is not None:
        hint = _resized_hint(hint, frame.valid, regions.atoms.map.shape)
    relief = Relief(regions, role_probabilities(regions, learned), hint, run)
    depth, deviation = relief.moments()
    camera = relief.camera._replace(shape=frame.shape)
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
