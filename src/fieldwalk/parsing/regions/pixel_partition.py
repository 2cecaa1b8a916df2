"""A partition of the atoms, carried to the pixels of the whole picture, coarse to fine."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from skimage import measure

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging import pyramids
from fieldwalk.imaging.pictures import OPPONENT, opponent
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.proposals.atoms import Atoms
from fieldwalk.parsing.regions.chain import Chain
from fieldwalk.parsing.regions.competition import compete, near_borders
from fieldwalk.parsing.regions.families import FAMILIES, SIZES, Fitted, describe, family_costs, statistics
from fieldwalk.parsing.regions.palette import Palette
from fieldwalk.parsing.regions.posterior import Cues, Evidence
from fieldwalk.parsing.regions.synthesis import synthesis

_SAMPLED = 50_000  # About the most pixels from which a picture's models are fitted
_TRUE_DISPERSION = 40.0  # Up to this, the models are trusted in full.


class PixelPartition(NamedTuple):
    """Regions numbered from 0, largest first, and their models. No-data has the label of a region near it."""

    labels: Array
    models: list[Fitted]
    palette: Palette

    @property
    def families(self) -> list[str]:
        return [FAMILIES[model.family] for model in self.models]

    @property
    def means(self) -> Array:
        """Each region's mean RGB."""
        return np.array([np.linalg.solve(OPPONENT, model.mean) for model in self.models])

    def draw(self, random: np.random.Generator) -> Array:
        return synthesis(self.labels, self.models, self.palette, random)


class Level(NamedTuple):
    """A picture in opponent colours, at one size."""

    colours: Array
    coverage: Coverage


def _sampled_pixels(coverage: Coverage) -> Array:
    """The flat indices of pixels with data: all of them, or a fixed sample if they are many."""
    if coverage.count <= 2 * _SAMPLED:
        return np.flatnonzero(coverage.valid)
    ranks = np.sort(np.random.default_rng(0).integers(coverage.count, size=_SAMPLED))
    return ranks if coverage.complete else np.flatnonzero(coverage.valid)[ranks]


def fit_regions(level: Level, palette: Palette, labels: Array, evidence: Evidence) -> list[Fitted]:
    """Each region's most probable model."""
    flat = labels.ravel()
    coverage = level.coverage
    areas = coverage.areas(labels)
    inner = ~near_borders(labels).ravel()
    where = _sampled_pixels(coverage)
    where = where[inner[where]]  # Pixels at a border may be blends.
    few = np.bincount(flat[where], minlength=len(areas)) < 30
    if few.any():
        where = np.concatenate([where[~few[flat[where]]], np.flatnonzero(few[labels] & coverage.valid)])
    sums = statistics(describe(level.colours, palette, where), flat[where], len(areas))
    prices = evidence.prices(1.0)
    worth = prices.misfit * evidence.atoms.areas.sum() * areas / coverage.count / sums[:, 0].clip(1)
    # However well the models are trusted, a parameter must earn its place in the pixels' own nats too.
    costs = family_costs(sums) + np.outer(np.log(sums[:, 0] + 1) / 2 + sums[:, 0] / 1000, SIZES)
    families = (worth[:, None] * costs + prices.size * np.array(SIZES)).argmin(axis=1)
    return [Fitted(own, int(family)) for own, family in zip(sums, families)]


def pyramid(rgb: Array, coverage: Coverage, cues: Cues) -> list[Level]:
    """The picture in opponent colours, from the size of the cues up to its own."""
    smallest = cues.boundary.size
    sizes = pyramids.pyramid(rgb, reduction=3, max_pixels=9 * smallest)
    finer = [Level(opponent(size), coverage.at(size.shape)) for size in sizes[::-1] if size.size / 3 > smallest]
    return [Level(cues.colours, cues.coverage), *finer]


def _without_specks(labels: Array, cues: Cues) -> Array:
    """Connected regions, once each speck that competition cut off has joined the piece that it touches most."""
    pieces = Atoms.of(
        measure.label(cues.coverage.extended(labels), -1, connectivity=1) - 1, cues.boundary, cues.coverage
    )
    ends = pieces.pairs.ravel()
    lengths = pieces.lengths.repeat(2)
    specks = np.flatnonzero((pieces.areas < 0.9 * np.bincount(ends, lengths, len(pieces.areas)))[ends])
    specks = specks[np.argsort(-lengths[specks], kind="stable")]
    regions = pieces.merged(specks[np.unique(ends[specks], return_index=True)[1]] // 2)
    return cues.coverage.extended(regions.astype(np.int32)[pieces.map])


def _without_false_borders(labels: Array, cues: Cues, evidence: Evidence, scale: float) -> Array:
    """Merge the regions that only an atom's stray pixels had kept apart: those that even a fine scale would merge."""
    pieces = Atoms.of(labels, cues.boundary, cues.coverage)
    plain = evidence.weights._replace(scatter=0.0)
    target = replace(cues.evidence(pieces), dispersion=evidence.dispersion, weights=plain).posterior(scale / 4)
    chain = Chain(target, np.arange(len(pieces.areas)), np.uint64(0))
    chain.advance(np.zeros(30 * len(pieces.areas)))
    return chain.labels.astype(np.int32)[pieces.map]


def to_pixels(
    levels: list[Level], cues: Cues, evidence: Evidence, regions: Array, scale: float, overdue: Callable[[], bool]
) -> PixelPartition:
    """Let each atom's `regions` compete for the pixels of each level of a `pyramid`."""
    labels = regions.astype(np.int32)[evidence.atoms.map]
    trust = min(_TRUE_DISPERSION / (evidence.dispersion + 1), 1)
    for level, (colours, coverage) in enumerate(levels):
        labels = resized_labels(labels, colours.shape)
        for _ in range(6 if trust > 0.5 and not level else 1):
            if overdue():
                break
            models = fit_regions(levels[level], cues.palette, labels, evidence)
            if (
                compete(colours, coverage.valid, cues.palette, labels, models, trust, 3 if level or trust > 0.5 else 2)
                < 20
            ):
                break
        if not level:
            labels = _without_specks(labels, cues)
            labels = _without_false_borders(labels, cues, evidence, scale) if trust > 0.5 else labels
    areas = coverage.areas(labels)
    ranks = np.argsort(np.argsort(-areas, kind="stable"))
    labels = np.where(areas > 0, ranks, 0).astype(np.int32)[labels]  # A region that has only no-data is none.
    return PixelPartition(labels, fit_regions(levels[-1], cues.palette, labels, evidence), cues.palette)
