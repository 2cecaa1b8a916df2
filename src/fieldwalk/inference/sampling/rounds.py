"""Warming an ensemble up, and sampling in rounds that double in length until its chains agree."""

from math import ceil, inf
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.inference.minimising.call import minimize
from fieldwalk.inference.sampling.ensemble import Ensemble
from fieldwalk.inference.sampling.modes import Modes
from fieldwalk.inference.sampling.pacing import affords, diagnostic_stride, share_of_rest
from fieldwalk.inference.sampling.posterior import (
    MAX_RHAT,
    MAX_SITE_ERROR,
    MAX_WEIGHT_ERROR,
    MIN_PATCH_SITES,
    Posterior,
    convergence_problems,
    disputed_sites,
)
from fieldwalk.inference.sampling.tallies import combine_tallies
from fieldwalk.inference.sampling.witnesses import Witnesses
from fieldwalk.mcmc.diagnostics import ess, rhat, without_rounding
from fieldwalk.mcmc.kernels.mode_watch import ModeWatch
from fieldwalk.models.costs import FORBIDDEN
from fieldwalk.models.model import Model

# What one chain may do when neither `sweeps` nor `time_limit` is given.
_BUDGET_EFFORT = 8e9
_MAX_BUDGET_SWEEPS = 2**18
_MIN_BUDGET_IN_FIRST_ROUNDS = 4  # So that even a large model's chains can double in length twice.

# Small models can afford many sweeps before the first check.
_FIRST_ROUND_EFFORT = 4e7
_MIN_FIRST_ROUND = 64
_MAX_FIRST_ROUND = 8192

# Warm-up is a quarter of the first round. A longer one forgets the starts better, but its sweeps are thrown away.
_WARMUP_DIVISOR = 4
_MIN_WARMUP = 32
_MAX_WARMUP = 2000
_WARMUP_TIME_SHARE = 1 / 3  # Of the time that is left
_MIN_TIMED_WARMUP = 4  # With time for fewer sweeps than this, there is none, so that some sweeps can be tallied.
_REPAIR_TIME_SHARE = 1 / 4  # For finding a feasible labelling, if warm-up has not

# Stopping at the first lucky check would flatter the result, so where sweeps are cheap the errors must be smaller.
_CHEAP_SWEEP_EFFORT = 1e6
_CHEAP_ERROR_FACTOR = 2

# A run that has nearly converged grows by one of these shares, in place of doubling. Each further check is a further
# chance of a lucky one, so that happens once.
_LAST_ROUND_SHARES = (1 / 4, 1 / 2, 3 / 4)
_FORECAST_MARGIN = 1.05  # On the errors, which are themselves estimates

# Disagreement may be left over from the starts, so it turns the sweeps so far into warm-up, if as many can follow.
_RESTART_RHAT = 1.1
_RESTART_TIME_SHARE = 1 / 2


class _Check(NamedTuple):
    """What the chains say after a round."""

    marginals: Array
    errors: Array
    energies: Array
    rhat: float
    disputed: Array
    problems: list[str]
    lacks_only_precision: bool = False
    """Whether nothing is amiss that smaller errors would not mend."""


def sample_in_rounds(
    ensemble: Ensemble, modes: Modes, sweeps: int | None, warmup: int | None, keep: int
) -> tuple[Posterior, list[str]]:
    """The posterior, and each reason not to trust it, for these arguments of `sample`. `sweeps` means one round."""
    run = ensemble.run
    temperature = modes.temperature
    effort = ensemble.sampler.effort
    round_length = _first_round(effort, keep) if sweeps is None else sweeps
    budget = _budget(effort, round_length) if run.time_limit == inf else inf
    default_warmup = int(np.clip(round_length // _WARMUP_DIVISOR, _MIN_WARMUP, _MAX_WARMUP))
    warmup_sweeps = default_warmup - modes.sweeps_given if warmup is None else warmup
    planned = None if sweeps is None else sweeps + warmup_sweeps

    def round_is_overdue() -> bool:
        return ensemble.sweeps > 0 and run.overdue()  # The first sweep is at least begun.

    if affords(run, _MIN_TIMED_WARMUP * effort * len(ensemble.states), _WARMUP_TIME_SHARE):
        ensemble.advance(warmup_sweeps, temperature, until=share_of_rest(run, _WARMUP_TIME_SHARE), planned=planned)
    start_problems = _replace_infeasible(ensemble)
    if not modes.is_complete:
        start_problems.append("there was no time to search for other modes")
    ensemble.restart(keep, sweeps)
    witnesses = Witnesses(ensemble, modes)
    may_shorten = True
    while True:
        ensemble.retire_idle_jumps()
        ensemble.advance(round_length, temperature, until=round_is_overdue, planned=planned)
        check = _check(ensemble, temperature, start_problems)
        is_last = sweeps is not None or ensemble.total_sweeps >= budget
        # With a time limit, a later round may leave no time for the witnesses.
        if not check.problems and (is_last or run.time_limit < inf or _may_stop(ensemble, check)):
            doubts = witnesses.problems(check.marginals)
            check = check._replace(problems=doubts, lacks_only_precision=not doubts)
        if is_last or run.overdue() or _may_stop(ensemble, check):
            break
        round_length = int(min(ensemble.total_sweeps, budget - ensemble.total_sweeps + 1))
        if may_shorten and (shortfall := _shortfall(ensemble, check)):
            round_length = min(round_length, shortfall)
            may_shorten = False
        can_repeat = round_length >= ensemble.sweeps and run.spent < run.time_limit * _RESTART_TIME_SHARE
        if warmup is not None or not can_repeat:
            continue
        has_learned = _learn_modes(ensemble, modes, check) or witnesses.have_shifted(check.marginals)
        if has_learned or check.rhat > _RESTART_RHAT:
            ensemble.restart(keep)
            witnesses.restart()
        if modes.with_jumps:
            witnesses.teach(check.marginals)
    return _posterior(ensemble, check, _why_stopped(ensemble, check, sweeps)), check.problems


def unsampled_posterior(model: Model, temperature: float, chains: int, run: Run, use_unary: bool) -> Posterior:
    """What can be said before the first sweep: the marginals of the unary costs alone, or else uniform ones."""
    if use_unary:
        marginals, errors = combine_tallies(model, np.zeros((0, 0, 0), np.float32), chains, temperature, run.pool)
    else:
        errors = model.live.astype(np.float32)
        marginals = np.broadcast_to(errors[..., None] / model.n_labels, (*model.shape, model.n_labels))
    return Posterior(
        marginals=marginals,
        marginal_error=errors,
        energies=np.zeros((chains, 0)),
        draws=np.zeros((chains, 0, *model.shape), np.int32),
        rhat=np.nan,
        ess=np.nan,
        converged=False,
        stopped="time_limit",
    )


def _learn_modes(ensemble: Ensemble, modes: Modes, check: _Check) -> bool:
    """Give the sampler jumps between the modes in which chains are stuck. Return whether there were any new ones."""
    is_stuck = check.disputed.any() and check.errors.max() > MAX_SITE_ERROR
    if not (is_stuck and modes.with_jumps and modes.is_complete):
        return False
    if not modes.learn([state.labels for state in ensemble.states], check.disputed):
        return False
    ensemble.sampler = modes.attach(ensemble.sampler)
    return True


def _first_round(effort: float, keep: int) -> int:
    affordable = int(np.clip(_FIRST_ROUND_EFFORT / effort, _MIN_FIRST_ROUND, _MAX_FIRST_ROUND))
    return max(affordable, keep)


def _budget(effort: float, first_round: int) -> float:
    """The most sweeps of one chain, warm-up included."""
    affordable = min(_BUDGET_EFFORT / effort, _MAX_BUDGET_SWEEPS)
    return max(affordable, _MIN_BUDGET_IN_FIRST_ROUNDS * first_round)


def _replace_infeasible(ensemble: Ensemble) -> list[str]:
    """Move any chain that has not found a feasible labelling to one from `minimize`. Return any problem with that."""
    model = ensemble.model
    run = ensemble.run
    if model.max_edge_range < inf:
        return []
    infeasible = [state for state in ensemble.states if model.packed_energy(state.labels) == inf]
    if not infeasible:
        return []
    time_limit = None if run.time_limit == inf else _REPAIR_TIME_SHARE * max(run.time_limit - run.spent, 0)
    try:
        feasible = minimize(model, time_limit=time_limit, seed=run.random, threads=run.pool.threads).labels
    except ValueError:
        if time_limit is None:
            raise
        return []  # There may be a feasible labelling that takes longer to find. The checks report the forbidden one.
    for state in infeasible:
        state.labels = model.pack(feasible)
    n_untouched = len(ensemble.states) - len(infeasible)
    if len(infeasible) > 1 and n_untouched <= 1:
        return ["the chains could not be started apart"]
    return []


def _check(ensemble: Ensemble, temperature: float, start_problems: list[str]) -> _Check:
    energies = ensemble.energies()
    marginals, errors = ensemble.marginals(temperature)
    energy_rhat = rhat(without_rounding(energies[:, :: diagnostic_stride(ensemble.run, energies.size)]))
    if np.isnan(energy_rhat):
        return _Check(
            marginals, errors, energies, energy_rhat, np.zeros(0, bool), ["the chains are too short to compare"]
        )
    problems = start_problems + convergence_problems(energy_rhat, errors[ensemble.model.live])
    if energies.max() >= FORBIDDEN:
        problems.append("a chain is at a forbidden labelling")
    disputed = disputed_sites(ensemble.model, errors)
    if disputed.any():
        worst = np.unravel_index(np.argmax(errors * ensemble.model.crop(disputed)), errors.shape)
        site = tuple(map(int, worst))
        problems.append(f"the chains disagree on patches of {disputed.sum()} sites in all, most of all at {site}")
    elif _worst_weight_error(ensemble) > MAX_WEIGHT_ERROR:
        problems.append("the chains have crossed between a region's modes too seldom to weigh them")
    lacks_only_precision = energy_rhat <= MAX_RHAT and not start_problems
    return _Check(marginals, errors, energies, energy_rhat, disputed, problems, lacks_only_precision)


def _worst_weight_error(ensemble: Ensemble) -> float:
    sampler = ensemble.sampler
    if not isinstance(sampler, ModeWatch):
        return 0.0
    core_sizes = sampler.layout.core_stops - sampler.layout.patches.starts[:-1]
    return sampler.weight_errors(ensemble.states)[core_sizes >= MIN_PATCH_SITES].max(initial=0)


def _may_stop(ensemble: Ensemble, check: _Check) -> bool:
    return not check.problems and _has_small_errors(ensemble, check.rhat, check.errors)


def _has_small_errors(ensemble: Ensemble, energy_rhat: float, errors: Array) -> bool:
    factor = 1 if ensemble.sampler.effort > _CHEAP_SWEEP_EFFORT else _CHEAP_ERROR_FACTOR
    return not convergence_problems(energy_rhat, factor * errors[ensemble.model.live])


def _shortfall(ensemble: Ensemble, check: _Check) -> int:
    """The further sweeps after which errors that fall as 1 / √N let the run stop, or 0 if it must double."""
    if not check.lacks_only_precision:
        return 0
    for share in _LAST_ROUND_SHARES:
        scale = _FORECAST_MARGIN / np.sqrt(1 + share)
        errors = scale * check.errors
        if (
            _has_small_errors(ensemble, check.rhat, errors)
            and scale * _worst_weight_error(ensemble) <= MAX_WEIGHT_ERROR
            and not disputed_sites(ensemble.model, errors).any()
        ):
            return ceil(share * ensemble.sweeps)
    return 0


def _why_stopped(ensemble: Ensemble, check: _Check, sweeps: int | None) -> str:
    if ensemble.sweeps == sweeps:
        return "sweeps"
    if sweeps is None and not check.problems:
        return "converged"
    return "time_limit" if ensemble.run.overdue() else "budget"


def _posterior(ensemble: Ensemble, check: _Check, stopped: str) -> Posterior:
    field_energies = check.energies[: ensemble.n_counted]
    return Posterior(
        marginals=check.marginals,
        marginal_error=check.errors,
        energies=np.where(field_energies < FORBIDDEN, field_energies + ensemble.model.offset, inf),
        draws=ensemble.draws(),
        rhat=check.rhat,
        ess=ess(without_rounding(field_energies[:, :: diagnostic_stride(ensemble.run, field_energies.size)])),
        converged=not check.problems,
        stopped=stopped,
    )
