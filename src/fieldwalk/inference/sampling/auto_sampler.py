"""The default sampler: the first kernel, from cheap to strong, under which a short trial's chains mix freely.

If none does, it is the one that should converge with the least work, among those whose chains agree.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.inference.methods import is_potts, is_small, make_sampler
from fieldwalk.inference.sampling.ensemble import Ensemble
from fieldwalk.inference.sampling.modes import Modes
from fieldwalk.inference.sampling.pacing import share_of_rest
from fieldwalk.inference.sampling.posterior import ERROR_QUANTILE, MAX_MEAN_ERROR
from fieldwalk.mcmc.contract import Alternating, Kernel
from fieldwalk.mcmc.diagnostics import ess, rhat, without_rounding
from fieldwalk.mcmc.kernels.tempering import Tempering, pilot_ladder
from fieldwalk.models.model import Model

# Longer trials choose better, but their sweeps are thrown away.
_TRIAL_EFFORT = 1.5e7  # For each chain.
_MIN_TRIAL_SWEEPS = 32
_MAX_TRIAL_SWEEPS = 4096
_TRIAL_TIME_SHARE = 1 / 4  # Of the time that is left, for all trials together.

# Above this size, trials would cost more than a fixed mix in which lines and clusters each have half of the time.
_MAX_TRIAL_SITES = 2**17
_LINE_SWEEPS_PER_CLUSTER_SWEEP = 7

_EFFORT_PER_TURN = 3e5  # Of each kernel, when lines and clusters alternate. Each change of kernel returns to Python.
_MIN_SWEEPS_PER_TURN = 2  # Rows, and then columns.

# A trial is short, so it is held to looser limits than a finished run.
_MAX_TRIAL_RHAT = 1.15
_MAX_TRIAL_ERROR = 0.12
_FREE_MIXING_VARIANCE = 0.35  # With less than this variance for a single sweep, no further kernel is tried.
_SWEEPS_PER_UNIT_VARIANCE = 8  # An autocorrelation time of the energy this long counts as a variance of 1.

# What a run needs before it stops: this error in the marginals, and this many effective draws of the energy.
_TARGET_ERROR = MAX_MEAN_ERROR / 2
_TARGET_ESS = 100


class _Trial(NamedTuple):
    """How a kernel did."""

    sampler: Kernel
    agreed: bool
    variance: float
    """The squared error of an estimate, times the sweeps that it took."""
    sweeps_needed: float
    """A forecast of the length of the run."""


def choose_sampler(model: Model, method: str, starts: list[Array], modes: Modes, run: Run) -> Kernel:
    """The kernel for `method`. For "auto", trials are run from `starts`, which are left as they are."""
    temperature = modes.temperature
    out_of_time = share_of_rest(run, _TRIAL_TIME_SHARE)
    if method == "tempering":
        return _tempered(
            model, make_sampler(model, "scanline", pool=run.pool), starts[-1], temperature, run, out_of_time
        )
    if method != "auto":
        return make_sampler(model, method, pool=run.pool)
    if not (is_potts(model) or is_small(model)):
        return make_sampler(model, "scanline", pool=run.pool)
    if len(model.site_mask) > _MAX_TRIAL_SITES:
        lines = make_sampler(model, "scanline")
        clusters = make_sampler(model, "swendsen-wang")
        return Alternating([lines] * _LINE_SWEEPS_PER_CLUSTER_SWEEP + [clusters], sweeps_each=1)

    trials: list[_Trial] = []
    for sampler in _candidates(model, starts[-1], temperature, run, out_of_time):
        trial = _run_trial(model, sampler, starts, modes, run, out_of_time)
        if trial is None:
            return _best(trials) if trials else sampler
        if trial.agreed and trial.variance < _FREE_MIXING_VARIANCE:
            return sampler
        trials.append(trial)
    return _best(trials)


def _tempered(
    model: Model, base: Kernel, start: Array, temperature: float, run: Run, out_of_time: Callable[[], bool]
) -> Kernel:
    ratios = pilot_ladder(base, start, temperature, draw_key(run.random), WorkerPool(run.pool.threads, out_of_time))
    return Tempering(model, base, ratios, with_crossover=True)


def _candidates(
    model: Model, start: Array, temperature: float, run: Run, out_of_time: Callable[[], bool]
) -> Iterator[Kernel]:
    """The kernels that suit a model, from cheap to strong. Each is prepared only when it is asked for."""
    lines = make_sampler(model, "scanline")
    yield lines
    if is_potts(model):
        clusters = make_sampler(model, "swendsen-wang")
        yield clusters
        sweeps_each = max(int(_EFFORT_PER_TURN / lines.effort), _MIN_SWEEPS_PER_TURN)
        yield Alternating([lines, clusters], sweeps_each)
    if is_small(model):
        blocks = make_sampler(model, "blocks")
        yield blocks
        # No temperature softens a forbidden pair, so those need blocks at every one.
        lines_suffice = model.max_edge_range < np.inf and model.is_pairwise
        yield _tempered(model, lines if lines_suffice else blocks, start, temperature, run, out_of_time)


def _run_trial(
    model: Model, sampler: Kernel, starts: list[Array], modes: Modes, run: Run, out_of_time: Callable[[], bool]
) -> _Trial | None:
    """Warm up a chain from each start, and measure how they mix. None if the trials' share of the time runs out."""
    temperature = modes.temperature
    ensemble = Ensemble(model, modes.attach(sampler), starts, n_counted=len(starts), run=run)
    sweeps = int(np.clip(_TRIAL_EFFORT / sampler.effort, _MIN_TRIAL_SWEEPS, _MAX_TRIAL_SWEEPS))
    ensemble.advance(sweeps // 2, temperature, until=out_of_time)
    ensemble.retire_idle_jumps()
    ensemble.restart()
    ensemble.advance(sweeps, temperature, until=out_of_time)
    if ensemble.sweeps < sweeps:
        return None

    _, site_errors = ensemble.marginals(temperature)
    errors = site_errors[model.live]
    energies = without_rounding(ensemble.energies())
    marginal_variance = float(np.mean(errors**2) * sweeps) if errors.size else 0.0
    sweeps_per_draw = sweeps / ess(energies)
    variance = max(marginal_variance, sweeps_per_draw / _SWEEPS_PER_UNIT_VARIANCE)
    sweeps_needed = max(marginal_variance / _TARGET_ERROR**2, sweeps_per_draw * _TARGET_ESS)
    high_error = np.quantile(np.append(errors, 0), ERROR_QUANTILE)  # The 0 serves a model with no live site.
    agreed = bool(rhat(energies) < _MAX_TRIAL_RHAT and high_error < _MAX_TRIAL_ERROR)
    return _Trial(sampler, agreed, variance, sweeps_needed)


def _best(trials: list[_Trial]) -> Kernel:
    """Among kernels whose chains agreed, the least work to converge. Ties, and no agreement, go to the strongest."""
    strongest_first = trials[::-1]
    agreed = [trial for trial in strongest_first if trial.agreed]
    if not agreed:
        return strongest_first[0].sampler
    return min(agreed, key=lambda trial: trial.sweeps_needed * trial.sampler.effort).sampler
