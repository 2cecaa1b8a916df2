"""The settings of a fully connected CRF, and its marginals on a patch or a scene."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, inf
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.punctuality import unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.planes import softmax
from fieldwalk.models.checks import real_array, whole_number
from fieldwalk.solvers.dense.mean_field import dense_mean_field
from fieldwalk.tasks.smooth.answer import Answer
from fieldwalk.tasks.smooth.in_memory import InMemory
from fieldwalk.tasks.smooth.patch import Patch
from fieldwalk.tasks.smooth.scene import Scene

FEWER_ITERATIONS = "it may have made fewer iterations, or none"

_MIN_PROBABILITY = 1e-5  # Of a pixel's highest. A classifier's exact zeros could otherwise never be overruled.
_HALO_SIGMAS = 3
_BYTES_PER_SCORE = 16  # The lattice checks its own memory.


@dataclass(frozen=True)
class DenseTerms:
    smoothness: tuple[float, float]
    appearance: tuple[float, float, float]
    iterations: int

    @property
    def halo(self) -> int:
        return ceil(_HALO_SIGMAS * max(kernel[1] * (kernel[0] != 0) for kernel in (self.smoothness, self.appearance)))

    def marginals(self, patch: Patch, pool: WorkerPool) -> Array:
        """As planes."""
        scores = np.empty((*patch.valid.shape, patch.classes), np.float32)
        np.maximum(np.moveaxis(patch.scores, 0, -1), np.float32(np.log(_MIN_PROBABILITY)), out=scores)
        guide = None if patch.guide is None else np.moveaxis(patch.guide, 0, -1)
        terms = self.smoothness, self.appearance, self.iterations
        return np.moveaxis(dense_mean_field(scores, guide, patch.valid, patch.lengths, *terms, pool), -1, 0)


def _kernel(given: Any, name: str, parts: Sequence[str]) -> Any:
    """A weight and its sigmas. None is a kernel of weight 0."""
    if given is None:
        return (0.0, *[1.0] * (len(parts) - 1))
    values = real_array(given, name).astype(float)
    if values.shape != (len(parts),) or not np.isfinite(values).all() or (values[1:] <= 0).any():
        raise ValueError(f"{name} must be ({', '.join(parts)}), with every sigma over 0, not {given!r}")
    return tuple(values.tolist())


def checked_terms(smoothness: Any, appearance: Any, iterations: Any) -> DenseTerms:
    return DenseTerms(
        _kernel(smoothness, "smoothness", ("weight", "sigma in pixels")),
        _kernel(appearance, "appearance", ("weight", "sigma in pixels", "sigma in the guide")),
        whole_number(iterations, "iterations", 0),
    )


def dense_answer(patch: Patch, marginals: Array) -> Answer:
    before, labels = (np.where(patch.valid, planes.argmax(axis=0), -1) for planes in (patch.scores, marginals))
    return Answer(before, labels, marginals)


def dense_pictures(scene: Scene, terms: DenseTerms, run: Run) -> Iterator[tuple[Patch, Array]]:
    """Each picture of a scene in memory, and its marginals."""
    classes = len(scene.reader.codes)
    scene.check_fits(classes, _BYTES_PER_SCORE * classes)
    for reader in scene.readers():
        patch = InMemory(scene.arrays, run.pool).patch(reader)
        if run.time_limit < inf:  # The answer to fall back on is made first, while there is time.
            marginals = softmax(patch.scores, run.pool)
            marginals[:, ~patch.valid] = 0
        with suppress(OutOfTime):
            marginals = unless_overdue(run, terms.marginals, patch, run.pool, winds_up=True)
        yield patch, marginals


def solve_dense(scene: Scene, terms: DenseTerms, run: Run) -> Iterator[tuple[Patch, Array]]:
    """`dense_pictures`, and then a warning if time ran out."""
    yield from dense_pictures(scene, terms, run)
    run.warn_if_cut_short(FEWER_ITERATIONS)
