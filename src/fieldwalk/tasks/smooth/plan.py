"""The steps of `smooth`, which are the same for a whole picture and for one tile of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.punctuality import punctual
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.planes import best_class, softmax
from fieldwalk.imaging.sieve import sieve
from fieldwalk.imaging.tiling import Tile, Window
from fieldwalk.inference.minimising.hybrid import Hybrid
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.checks import real_array, whole_number
from fieldwalk.models.grid import Grid
from fieldwalk.models.pairwise import Pairwise
from fieldwalk.tasks.smooth import posterior
from fieldwalk.tasks.smooth.answer import Answer
from fieldwalk.tasks.smooth.borders import RawMap
from fieldwalk.tasks.smooth.errors import ErrorModel
from fieldwalk.tasks.smooth.estimate import estimate_errors
from fieldwalk.tasks.smooth.known import validated
from fieldwalk.tasks.smooth.patch import UNKNOWN, Patch
from fieldwalk.tasks.smooth.potts import PottsTerms, equivalent_weight, guide_moments, guide_scales, max_cost, step_cost
from fieldwalk.tasks.smooth.reader import Inputs, Reader
from fieldwalk.tasks.smooth.survey import Backend, cut, draw_sample

_POTTS_HALOS = {1: 256, 2: 48, 3: 16}  # By the number of spatial axes
_MAX_HALOS = {1: 4096, 2: 256, 3: 32}
_NEIGHBOUR_COUNTS = {2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}  # As GDAL and others name a connectivity


@dataclass(frozen=True, eq=False)
class Options:
    """The caller's choices, checked."""

    weight: float | None
    pairwise: Pairwise | None
    keep: Array
    min_size: int
    connectivity: int
    has_spacing: bool

    @property
    def minimises(self) -> bool:
        """Whether the labels come from the nearest-neighbour field."""
        return self.weight is not None or self.pairwise is not None


def checked_options(
    ndim: int, weight: Any, pairwise: Any, keep: Any, min_size: Any, connectivity: Any, has_spacing: bool
) -> Options:
    automatic = isinstance(weight, str) and weight == "auto"
    if not automatic and not (isinstance(weight, int | float | np.number) and 0 <= weight < np.inf):
        raise ValueError(f'weight must be "auto" or a number, zero or more, not {weight!r}')
    allowed = {axes: axes for axes in range(1, ndim + 1)} | _NEIGHBOUR_COUNTS.get(ndim, {})
    if connectivity is not None and connectivity not in list(allowed):
        raise ValueError(f"connectivity must be one of {list(allowed)} for a {ndim}D map, not {connectivity!r}")
    if connectivity is not None and min_size is None:
        raise ValueError("connectivity says which pixels form a patch for min_size, which was not given")
    return Options(
        weight=None if automatic else float(weight),
        pairwise=pairwise,
        keep=real_array([] if keep is None else list(keep) if isinstance(keep, set) else keep, "keep").ravel(),
        min_size=1 if min_size is None else whole_number(min_size, "min_size", 0),
        connectivity=allowed.get(connectivity, ndim),
        has_spacing=has_spacing,
    )


def _moments(reader: Reader, parts: Inputs[Any], tile: Tile, pool: WorkerPool) -> Array:
    return guide_moments(reader.patch(parts, tile.window))


@dataclass(frozen=True, eq=False)
class Plan:
    """How to smooth one picture. What depends on all of it is filled in, so that every tile is treated alike."""

    reader: Reader
    options: Options
    errors: ErrorModel | None = None
    """With an explicit weight, it is estimated only once probabilities are wanted."""
    lengths: tuple[float, ...] = ()
    """The pixel sizes that `errors` goes with."""
    potts: PottsTerms | None = None

    @property
    def keep(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(np.isin(self.reader.codes, self.options.keep)).tolist())

    @property
    def weight(self) -> float:
        if self.options.weight is not None:
            return self.options.weight
        if self.errors is None:  # Time ran out before they were estimated, so nothing was smoothed.
            return 0.0
        weight = equivalent_weight(self.errors, self.reader.kind)
        return weight / step_cost(self.options.pairwise, len(self.reader.codes))

    def with_errors(self, backend: Backend, pool: WorkerPool) -> "Plan":
        if self.errors is not None:
            return self
        sample = draw_sample(self.reader, backend)
        if self.keep:
            sample = sample.without(self.keep, best_class(sample.scores, pool)[0])
        raw = RawMap(sample, pool)
        if not self.options.has_spacing and (lengths := raw.apparent_lengths()) != sample.lengths:
            raw = RawMap(replace(sample, lengths=lengths), pool)
        errors = estimate_errors(raw, pool)
        if sample.known is not None:
            errors = validated(raw, errors, pool, choose=self.options.weight is None)
        return replace(self, errors=errors, lengths=raw.sample.lengths[-len(self.reader.shape) :])

    def with_potts(self, backend: Backend) -> "Plan":
        if self.potts is not None:
            return self
        scales = None
        if self.reader.axes.guide is not None:
            scales = guide_scales(np.sum(backend.map(_moments, self.reader, cut(self.reader, backend)[1]), axis=0))
        return replace(self, potts=PottsTerms(self.weight, self.options.pairwise, max_cost(self.reader.kind), scales))

    def halo(self, sieving: bool) -> int:
        """How far a tile reads beyond the pixels that it answers for."""
        ndim = len(self.reader.shape)
        halos = [0 if self.errors is None else posterior.halo(self.errors), _POTTS_HALOS[ndim] * self.options.minimises]
        # A small patch lies within its own size of any of its pixels, and so does a small neighbour of it.
        return min(max(halos) + 2 * (self.options.min_size - 1) * sieving, _MAX_HALOS[ndim])

    def by_mean_field(self, patch: Patch, pool: WorkerPool, with_probabilities: bool = True) -> Answer:
        assert self.errors is not None
        raw = best_class(patch.scores, pool)[0]
        free = replace(patch, lengths=self.lengths).without(self.keep, raw)
        evidence = posterior.infer(free, self.errors, pool)
        kept = patch.valid & ~free.valid
        known = np.zeros_like(kept) if patch.known is None else patch.known != UNKNOWN
        labels = np.where(free.valid, evidence.labels, np.where(kept, raw, -1))
        if patch.known is not None:
            labels[known] = patch.known[known]
        probabilities = None
        if with_probabilities:
            probabilities = posterior.calibrated(evidence, self.errors.calibration, pool)
            probabilities[:, kept] = softmax(np.ascontiguousarray(patch.scores[:, kept]), pool)
            probabilities[:, known] = labels[known] == np.arange(patch.classes)[:, None]
            probabilities[:, ~patch.valid] = 0
        return Answer(np.where(patch.valid, raw, -1), labels, probabilities)

    def unsmoothed(self, patch: Patch, pool: WorkerPool) -> Answer:
        before = np.where(patch.valid, best_class(patch.scores, pool)[0], -1)
        return Answer(before, before if patch.known is None else np.where(patch.known == UNKNOWN, before, patch.known))

    def potts_model(self, patch: Patch, pool: WorkerPool) -> tuple[Array, Grid]:
        """The raw map, with −1 for no data, and the nearest-neighbour field."""
        assert self.potts is not None
        raw = best_class(patch.scores, pool)[0]
        return np.where(patch.valid, raw, -1), self.potts.model(patch, raw, self.keep)

    def by_minimising(self, patch: Patch, run: Run) -> Answer:
        return minimised(*self.potts_model(patch, run.pool), run)

    def sieved(self, labels: Array, known: Array | None, window: Window) -> Array:
        """`labels` of a window, without small patches. One that leaves the window may be large, and stays."""
        if self.options.min_size <= 1:
            return labels
        anchors = np.zeros(labels.shape, bool) if known is None else known != UNKNOWN
        for axis, (part, size) in enumerate(zip(window, self.reader.shape)):
            np.moveaxis(anchors, axis, 0)[0] |= part.start > 0
            np.moveaxis(anchors, axis, 0)[-1] |= part.stop < size
        kept = np.isin(labels, self.keep)
        merged = sieve(np.where(kept, -1, labels), self.options.min_size, self.options.connectivity, anchors)
        return np.where(kept, labels, merged)


def minimised(before: Array, model: Grid, run: Run) -> Answer:
    search = Search(model, run, None)
    with punctual(run):
        solution = search.solution(Hybrid(search, warm=False).solve())
    return Answer(before, solution.labels, solution=solution)


def check_keep(reader: Reader, options: Options) -> None:
    if reader.kind != "labels" and len(strange := np.setdiff1d(options.keep, reader.codes)):
        raise ValueError(f"keep must be classes from 0 to {reader.codes[-1]}, not {strange[0]:g}")


def make_plan(reader: Reader, options: Options, backend: Backend, pool: WorkerPool) -> Plan:
    check_keep(reader, options)
    plan = Plan(reader, options)
    if options.weight is None:
        plan = plan.with_errors(backend, pool)
    return plan.with_potts(backend) if options.minimises else plan
