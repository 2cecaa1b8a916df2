"""A partition of the atoms, carried to the pixels of the whole picture, coarse to fine."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging import pyramids
from fieldwalk.imaging.pictures import OPPONENT, opponent, totals
from fieldwalk.imaging.resizing import resized_labels
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.likelihoods.regions import FAMILIES
from fieldwalk.parsing.proposals.cues import Cues
from fieldwalk.parsing.regions.appearance import Appearance
from fieldwalk.parsing.regions.competition import compete, near_borders
from fieldwalk.parsing.regions.synthesis import synthesis
from fieldwalk.parsing.regions.tidying import without_invisible_borders, without_leaps, without_specks

_SAMPLED = 25_000  # About the most pixels from which a picture's models are fitted
_MIN_SAMPLED = 30  # A region with fewer among them is fitted to all of its own.

# Where the models are trusted more than this, borders may move further, and for more rounds.
_TRUSTED = 0.5
_TRUSTED_ROUNDS = 6
_SETTLED = 20  # Pixels that move in a round


class PixelPartition(NamedTuple):
    """Regions numbered from 0, largest first, and their models. No-data has the label of a region near it."""

    labels: Array
    appearance: Appearance
    means: Array
    """Each region's mean RGB."""

    @property
    def families(self) -> list[str]:
        return [FAMILIES[family] for family in self.appearance.families]

    def draw(self, random: np.random.Generator) -> Array:
        return synthesis(self.labels, self.appearance, random)


class Level(NamedTuple):
    """A picture in opponent colours, at one size."""

    colours: Array
    coverage: Coverage
    seen: Array
    """The pixels with data that no object hides."""

    def without(self, hidden: Array) -> "Level":
        """`hidden` may be smaller."""
        return self._replace(seen=self.seen & ~resized_labels(hidden, self.seen.shape))


def pyramid(rgb: Array, coverage: Coverage, cues: Cues) -> list[Level]:
    """The picture in opponent colours, from the size of the cues up to its own."""
    smallest = cues.boundary.size
    sizes = pyramids.pyramid(rgb, reduction=3, max_pixels=9 * smallest)
    finer = [(opponent(size), coverage.at(size.shape)) for size in sizes[::-1] if size.size / 3 > smallest]
    return [Level(colours, own, own.valid) for colours, own in [(cues.colours, cues.coverage), *finer]]


def _sampled_pixels(coverage: Coverage) -> Array:
    """The flat indices of pixels with data: all of them, or a fixed sample if they are many."""
    if coverage.count <= 2 * _SAMPLED:
        return np.flatnonzero(coverage.valid)
    ranks = np.sort(np.random.default_rng(0).integers(coverage.count, size=_SAMPLED))
    return ranks if coverage.complete else np.flatnonzero(coverage.valid)[ranks]


def _pixels_to_fit(level: Level, labels: Array, count: int, preferred: Array) -> tuple[Array, Array]:
    """The flat indices and regions of a sample of the `preferred` pixels, and of others in regions that have few."""
    flat = labels.ravel()
    where = _sampled_pixels(level.coverage)
    where = where[preferred.ravel()[where]]
    for stand_ins, enough in ((level.seen, _MIN_SAMPLED), (level.coverage.valid, 1), (True, 1)):
        too_few = np.bincount(flat[where], minlength=count) < enough
        if too_few.any():
            where = np.concatenate([where[~too_few[flat[where]]], np.flatnonzero(too_few[labels] & stand_ins)])
    return where, flat[where].astype(np.int64)


def _inner_pixels(level: Level, labels: Array, count: int) -> tuple[Array, Array]:
    """`_pixels_to_fit`, without those at a border, which may be blends."""
    return _pixels_to_fit(level, labels, count, level.seen & ~near_borders(labels))


def _fit(level: Level, labels: Array, families: Array) -> Appearance:
    return Appearance.fit(level.colours, *_inner_pixels(level, labels, len(families)), families)


def _mean_rgb(level: Level, labels: Array, count: int) -> Array:
    where, regions = _pixels_to_fit(level, labels, count, level.seen)
    means = totals(regions, level.colours.reshape(-1, 3)[where], count) / np.bincount(regions)[:, None]
    return np.linalg.solve(OPPONENT, means.T).T


def _families(labels: Array, cues: Cues, family_shares: Array) -> Array:
    """The family that each region's pixels most often have in the samples. `labels` has the size of the cues."""
    return totals(labels.ravel(), family_shares, labels.max() + 1, cues.atoms.map.ravel()).argmax(axis=1)


def _largest_first(labels: Array, families: Array, coverage: Coverage) -> tuple[Array, Array]:
    """The regions and their families, renumbered. One that has no data is none."""
    areas = coverage.areas(labels)
    order = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]
    ranks = np.zeros(len(areas), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks[labels], families[order]


def to_pixels(
    levels: list[Level], cues: Cues, regions: Array, family_shares: Array, trust: float, overdue: Callable[[], bool]
) -> PixelPartition:
    """Let each atom's `regions` compete for the pixels of each level of a `pyramid`.

    `family_shares` has the share of samples in which each atom has each family.
    """
    labels = regions.astype(np.int32)[cues.atoms.map]
    families = _families(labels, cues, family_shares)
    for level in levels:
        is_coarsest = level is levels[0]
        rounds = _TRUSTED_ROUNDS if is_coarsest and trust > _TRUSTED else 1
        reach = 2 if is_coarsest and trust <= _TRUSTED else 3
        labels = resized_labels(labels, level.colours.shape)
        for _ in range(0 if overdue() else rounds):
            won = compete(level.colours, level.seen, labels, _fit(level, labels, families), trust, reach)
            if rounds > 1:
                won = without_leaps(labels, won)
            moved = np.count_nonzero(won != labels)
            labels, families = _largest_first(won, families, level.coverage)
            if moved < _SETTLED or overdue():
                break
        if is_coarsest:
            labels = without_specks(labels, cues)
            labels = without_invisible_borders(labels, cues, *_inner_pixels(level, labels, labels.max() + 1))
            families = _families(labels, cues, family_shares)
    labels, families = _largest_first(labels, families, levels[-1].coverage)
    return PixelPartition(labels, _fit(levels[-1], labels, families), _mean_rgb(levels[-1], labels, len(families)))
