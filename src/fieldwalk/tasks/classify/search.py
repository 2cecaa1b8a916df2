"""Choosing among fits: from several starts for a given number of classes, and among numbers of classes."""

from collections.abc import Iterator
from functools import cached_property, partial
from math import log

import numpy as np
from scipy.optimize import linear_sum_assignment

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.tasks.classify.bands import Bands
from fieldwalk.tasks.classify.bias import Basis, Bias, BiasFitter
from fieldwalk.tasks.classify.first_fields import FirstFields
from fieldwalk.tasks.classify.fitting import Fit, Problem
from fieldwalk.tasks.classify.labelling import labelling_seconds
from fieldwalk.tasks.classify.rims import rim_class
from fieldwalk.tasks.classify.sites import Scene
from fieldwalk.tasks.classify.starts import Starts

MAX_AUTO_CLASSES = 24

_MAX_SITES = 40_000  # More would fix the means and the field better than a real picture follows the model.
_MIN_SITES = 4000
_SITES_PER_SECOND = 200_000  # Roughly, for a whole fit
_LABELLING_MARGIN = 3  # The time that is kept for labelling, over the least that it needs
_USUAL_CLASSES = 4
_MAX_ROUNDS = 40
_HOPELESS_DEFICIT = 0.1  # In nats for each site
# A number of rounds, and how far a fit's score may then be behind the best if it is to go on
_TRIALS = ((2, 0.25), (5, _HOPELESS_DEFICIT), (10, 0.02), (16, 0.0), (_MAX_ROUNDS, 0.0))
# A field that has to be jumped to must gain this many times its cost. The cost takes its cells for independent, which
# in real anatomy they are not.
_DECISIVE_COSTS = 3
_SAME_START = 0.9  # Two starts are alike if each class of either has this share in one class of the other.
_MAX_ADDED_CLASSES = 4  # To the number of classes that the jumps give
# What one more class must gain, in nats for each site of the rarest. No real class is exactly Gaussian, so among
# millions of pixels a test of significance alone would split them all.
_MIN_GAIN_PER_SITE = 0.3
# In standard deviations. Two classes that are nearer are the inside and the rim of one.
_MIN_SEPARATION = 1.0
_PLAIN_CONTRAST = 2.0  # A fit with this much is surely better than one class.


class Search:
    """Fits to a sample of a scene. They stop being improved in time for all of it to be labelled."""

    def __init__(self, scene: Scene, n_classes: int | None, fits_bias: bool, run: Run) -> None:
        n_live = int(np.count_nonzero(scene.live))
        reserve = _LABELLING_MARGIN * labelling_seconds(n_live, n_classes or _USUAL_CLASSES, scene.values.shape[-1])
        self._seconds = max(run.time_limit - reserve, run.time_limit / 2)
        affordable = int(np.clip(_SITES_PER_SECOND * (self._seconds - run.spent), _MIN_SITES, _MAX_SITES))
        self.was_cut_short = False
        self.is_thinned = affordable < min(n_live, _MAX_SITES)
        """Whether the time limit made the sample smaller."""

        bands = Bands.of(scene.values, scene.usable, run.random)
        sites = scene.sample(bands, affordable, run.random)
        basis = Basis(scene.live.shape, scene.spacing)
        fields = BiasFitter(basis, scene.spacing, sites.pixels, sites.features, bands.zero)
        self._problem = Problem.of(sites, bands, fields, scene.spacing, fits_bias)
        self._scene = scene
        self._run = run
        self._fits: dict[int, Fit] = {}

    def _is_late(self) -> bool:
        self.was_cut_short |= self._run.overdue() or self._run.spent >= self._seconds
        return self.was_cut_short

    def _starts_under(self, bias: Bias) -> tuple[Bias, Starts]:
        sites = self._problem.sites
        corrected = bias.corrected(sites.features, self._problem.fields.gains(bias))
        return bias, Starts(sites, corrected, self._problem.following, self._run.random)

    @cached_property
    def _flat(self) -> tuple[Bias, Starts]:
        return self._starts_under(self._problem.fields.no_bias(self._problem.bands.n_fields))

    @cached_property
    def _first_fields(self) -> FirstFields:
        return FirstFields(self._scene, self._problem.bands, self._problem.fields.basis, self._run.random)

    @cached_property
    def _sloped(self) -> tuple[Bias, Starts]:
        return self._starts_under(self._first_fields.from_slopes()) if self._problem.fits_bias else self._flat

    def _labellings(self, n_classes: int, fits_bias: bool) -> Iterator[tuple[Bias, Array]]:
        """First labellings, and the bias under which each was found. The most promising is first."""
        if fits_bias and not self._is_late():
            bias, starts = self._starts_under(self._first_fields.from_clusters(n_classes, self._sloped[0]))
            yield bias, starts.by_k_means(n_classes)
            bias, starts = self._sloped
        else:
            bias, starts = self._flat
        yield bias, starts.by_k_means(n_classes)
        yield bias, starts.by_merging(n_classes)

    def _first_fits(self, n_classes: int, fits_bias: bool) -> list[Fit]:
        """One for each start that is unlike the others."""
        labellings: list[tuple[Bias, Array]] = []
        for bias, labels in self._labellings(n_classes, fits_bias):
            if not any(_are_alike(labels, earlier, n_classes) for _, earlier in labellings):
                labellings.append((bias, labels))
            if self._is_late():
                break

        log_priors = self._problem.sites.log_priors if n_classes > 1 else None
        weighted = [(bias, _memberships(labels, n_classes, log_priors)) for bias, labels in labellings]
        if log_priors is not None and not self._is_late():
            weighted.append((labellings[0][0], np.exp(log_priors)))
        problem = self._problem._replace(sites=self._problem.sites._replace(log_priors=log_priors), fits_bias=fits_bias)
        return [Fit(problem, memberships, bias, draw_key(self._run.random)) for bias, memberships in weighted]

    def _advance(self, fit: Fit, rounds: int) -> None:
        while fit.rounds < rounds and not fit.has_converged and not self._is_late():
            fit.advance(self._run.pool)
            self._run.report(f"{fit.n_classes} classes, round {fit.rounds}")

    def best(self, n_classes: int | None) -> Fit:
        """The best fit with this many classes, or with as many as the data support."""
        fit = self._fit(n_classes or self._count_classes())
        if fit.n_classes > 1 and fit.mixture.contrast < _PLAIN_CONTRAST and not self._is_late():
            single = self._fit(1)
            if fit.score - single.score <= _parameter_cost(fit) and not self._is_late():
                return Fit.at_chance(self._problem, fit.n_classes, single.bias)
        return fit

    def _fit(self, n_classes: int, to_beat: float = -np.inf) -> Fit:
        """The best fit, which is left unfinished if it has no hope of the score `to_beat`."""
        if n_classes in self._fits:
            return self._fits[n_classes]
        fit = self._race(n_classes, self._problem.fits_bias, to_beat)
        if fit.bias.coefficients.any() and fit.score > to_beat - _HOPELESS_DEFICIT and not self._is_late():
            fit = self._with_least_field(fit)
        if fit.score > to_beat - _HOPELESS_DEFICIT:
            fit = self._without_rim(fit)
        if fit.score > to_beat:
            self._fits[n_classes] = fit
        return fit

    def _with_least_field(self, fit: Fit) -> Fit:
        """`fit`, unless one with no field, or with a field that grows from none, is nearly as good.

        A field can take the place of classes that lie side by side, or carry a whole region into the next class.
        """
        cost = max(fit.bias.cost, _parameter_cost(fit))
        level = fit.score - _DECISIVE_COSTS * cost
        flat = self._race(fit.n_classes, False, level)
        if flat.score > fit.score - cost:
            return flat
        if flat.score <= level:
            return fit
        grown = self._fitted(fit.problem, flat.labels, fit.n_classes, flat.bias)
        return grown if grown.score > level and not self._is_late() else fit

    def _fitted(self, problem: Problem, labels: Array, n_classes: int, bias: Bias) -> Fit:
        fit = Fit(problem, _memberships(labels, n_classes, None), bias, draw_key(self._run.random))
        self._advance(fit, _MAX_ROUNDS)
        return fit

    def _without_rim(self, fit: Fit) -> Fit:
        """`fit`, or one that spends on a rare class the label that it spent on a blurred border."""
        if self._scene.priors is not None or self._is_late() or (rim := rim_class(fit)) is None:
            return fit
        labels = self._starts_under(fit.bias)[1].with_outliers(np.delete(fit.pure, rim, axis=0))
        other = self._fitted(fit.problem, labels, fit.n_classes, fit.bias)
        return other if not self._is_late() and _has_distinct_classes(other) else fit

    def _race(self, n_classes: int, fits_bias: bool, to_beat: float) -> Fit:
        """The best of the starts, of which those that fall behind are dropped."""
        fits = self._first_fits(n_classes, fits_bias)
        for rounds, max_deficit in _TRIALS:
            self._run.pool.map(partial(self._advance, rounds=rounds), fits)
            fits.sort(key=lambda fit: -fit.score)
            if fits[0].score < to_beat - max_deficit:
                break
            fits = [fit for fit in fits if fit.score >= fits[0].score - max_deficit]
        return fits[0]

    def needs_all(self, n_classes: int | None) -> bool:
        """Whether the scene itself has this many classes, and so leaves none for a blank background."""
        return n_classes is None or self._supports(n_classes, without_time=True)

    def _supports(self, n_classes: int, without_time: bool) -> bool:
        """Whether the data are clearly better explained by `n_classes` than by one fewer."""
        if n_classes <= 1:
            return True
        if self._is_late():
            return without_time
        more = self._fit(n_classes)
        if self._is_late():
            return without_time
        if not _has_distinct_classes(more):
            return False
        to_beat = more.score - _MIN_GAIN_PER_SITE * more.mixture.shares.min() - _parameter_cost(more)
        fewer = self._fit(n_classes - 1, to_beat)
        return without_time if self._is_late() else bool(fewer.score < to_beat)

    def _count_classes(self) -> int:
        """The reversible jumps' number, corrected by the whole model, which knows of blends and of the neighbours."""
        first = min(self._sloped[1].count_by_jumps(), MAX_AUTO_CLASSES)
        count = first
        while not self._supports(count, without_time=True):
            n_occupied = np.count_nonzero(self._fit(count).pure.sum(axis=1) >= 1)
            count = int(np.clip(n_occupied, 1, count - 1))
        if count == first:
            most = min(first + _MAX_ADDED_CLASSES, MAX_AUTO_CLASSES)
            while count < most and self._supports(count + 1, without_time=False):
                count += 1
        return count


def _has_distinct_classes(fit: Fit) -> bool:
    return fit.mixture.separations.min() >= _MIN_SEPARATION and rim_class(fit) is None


def _parameter_cost(fit: Fit) -> float:
    """Twice the BIC's penalty on one class, for each site. The scores are noisy, and neighbours flatter them."""
    n_sites = int(fit.problem.sites.usable.sum())
    n_parameters = fit.mixture.means[0].size + fit.mixture.covariances[0].size / 2 + 2
    return n_parameters * log(n_sites) / n_sites


def _are_alike(first: Array, second: Array, n_classes: int) -> bool:
    table = np.bincount(first * n_classes + second, minlength=n_classes**2).reshape(n_classes, n_classes)
    return all((table.max(axis=axis) >= _SAME_START * table.sum(axis=axis)).all() for axis in (0, 1))


def _memberships(labels: Array, n_classes: int, log_priors: Array | None) -> Array:
    """(classes, sites), with each cluster given to the prior that it matches best."""
    memberships = (labels == np.arange(n_classes)[:, None]).astype(np.float32)
    if log_priors is None:
        return memberships
    _, clusters = linear_sum_assignment(np.exp(log_priors) @ memberships.T, maximize=True)
    return memberships[clusters]
