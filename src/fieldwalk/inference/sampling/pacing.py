"""How `sample` divides a time limit among its steps."""

from collections.abc import Callable
from math import inf

from fieldwalk.compute.run import Run
from fieldwalk.inference.methods import EFFORT_PER_SECOND
from fieldwalk.models.model import Model

# Rough seconds that the result takes, most of them in touching fresh memory
_SECONDS_PER_MARGINAL = 12e-9
_SECONDS_PER_TALLY_ENTRY = 2e-9
_SECONDS_PER_SITE = 40e-9  # For the errors and their checks
_SECONDS_PER_DRAWN_LABEL = 5e-9
_GRACE_SECONDS = 0.1

# R-hat and the effective sample size sort the energies, so a long trace is thinned to fit this share of the limit.
_DIAGNOSTIC_SHARE = 0.05
_SECONDS_PER_ENERGY = 1e-6
_MIN_DIAGNOSED_ENERGIES = 2**15


def reserve_time_for_result(run: Run, model: Model, chains: int, keep: int) -> None:
    """Shorten the run's time limit by what it will take to turn the chains into a `Posterior`."""
    per_label = _SECONDS_PER_MARGINAL + _SECONDS_PER_TALLY_ENTRY * chains
    per_site = _SECONDS_PER_SITE + per_label * model.n_labels + _SECONDS_PER_DRAWN_LABEL * chains * keep
    run.time_limit = max(run.time_limit - per_site * len(model.site_mask), 0.0)


def share_of_rest(run: Run, share: float) -> Callable[[], bool]:
    """A test that comes true once this share of the time that is now left has been spent."""
    deadline = run.spent + share * (run.time_limit - run.spent)
    return lambda: run.spent >= deadline or run.overdue()


def affords(run: Run, effort: float, share: float) -> bool:
    """Whether work that all threads share is likely to fit in this share of the time that is left."""
    return effort / EFFORT_PER_SECOND / run.pool.threads <= share * (run.time_limit - run.spent)


def can_weigh_unary_costs(model: Model, time_limit: float) -> bool:
    """Whether a call with this limit has time to fill in a marginal for every site."""
    return _SECONDS_PER_MARGINAL * model.n_labels * len(model.site_mask) <= time_limit / 2 + _GRACE_SECONDS


def diagnostic_stride(run: Run, n_energies: int) -> int:
    """At what interval to take the energies for their diagnostics. It is 1 without a time limit."""
    if run.time_limit == inf:
        return 1
    affordable = max(_DIAGNOSTIC_SHARE * run.time_limit / _SECONDS_PER_ENERGY, _MIN_DIAGNOSED_ENERGIES)
    return int(n_energies / affordable) + 1
