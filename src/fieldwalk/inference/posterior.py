"""What `sample` returns, and the rule by which it counts as converged."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.memory import Array

MOST_RHAT = 1.05
MOST_MEAN_ERROR = 0.01
MOST_HIGH_ERROR = 0.05
HIGH = 0.99
"""The quantile of the sites' errors that counts. The worst of a million sites would always fail."""


class ConvergenceWarning(UserWarning):
    """A sampler's chains did not agree, so its marginals may be wrong."""


def complaints(rhat: float, errors: Array) -> list[str]:
    """In plain words, each reason not to trust a run whose live sites have these marginal errors."""
    if np.isnan(rhat):
        return ["the chains are too short to compare"]
    found = [f"the chains' energies disagree (R-hat {rhat:.2f}, over {MOST_RHAT})"] * (rhat > MOST_RHAT)
    mean, high = (errors.mean(), np.quantile(errors, HIGH, method="higher")) if errors.size else (0, 0)
    if mean > MOST_MEAN_ERROR or high > MOST_HIGH_ERROR:
        found.append(f"the chains' marginals disagree (error {mean:.3f} on average, and {high:.3f} at the worst sites)")
    return found


@dataclass(frozen=True)
class Posterior:
    """What `sample` returns.

    Attributes
    ----------
    marginals : ndarray of shape (*shape, L)
        The probability of each label at each site. They are all 0 at masked sites.
    marginal_error : ndarray of shape `shape`
        The standard error of each site's marginal, in total variation, from the spread between chains.
    energies : ndarray of shape (chains, sweeps)
        The energy after each sweep, warm-up apart.
    draws : ndarray of shape (chains, keep, *shape)
        Labellings at even intervals along each chain.
    rhat, ess : float
        The rank-normalised split R-hat and the bulk effective sample size of the energy.
    converged : bool
        Whether `rhat` is at most 1.05, and `marginal_error` is at most 0.01 on average and 0.05 at 99% of sites.
    stopped : str
        Why sampling ended: "converged", "sweeps", "budget", "time_limit", or "exact" if there was no need of it.
    """

    marginals: Array
    marginal_error: Array
    energies: Array
    draws: Array
    rhat: float
    ess: float
    converged: bool
    stopped: str

    @cached_property
    def labels(self) -> Array:
        """Each site's most probable label, or −1 where it is masked."""
        return np.where(self.marginals.any(axis=-1), self.marginals.argmax(axis=-1), -1).astype(np.int32)

    @cached_property
    def entropy(self) -> Array:
        """The entropy of each site's marginal, in nats."""
        from scipy.special import entr

        return entr(self.marginals).sum(axis=-1)

    def to_arviz(self) -> Any:
        """An ArviZ `InferenceData` of the energy, and of `draws` in a group of their own. It needs ArviZ."""
        import arviz

        data = arviz.from_dict(posterior={"energy": self.energies})
        if self.draws.size:
            data.add_groups(draws=arviz.dict_to_dataset({"labels": self.draws}))
        return data

    def __repr__(self) -> str:
        chains, sweeps = self.energies.shape
        return f"<Posterior: {chains} chains of {sweeps} sweeps, converged: {self.converged}, stopped: {self.stopped}>"
