"""What `sample` returns, and the rule by which it counts as converged."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.display.panels import Panel, chart
from fieldwalk.display.result import Displayed
from fieldwalk.mcmc.patches import OUTSIDE, components
from fieldwalk.models.model import Model

# The limits that `Posterior.converged` documents. Halving those on the error takes four times the sweeps.
MAX_RHAT = 1.05
MAX_MEAN_ERROR = 0.01
MAX_QUANTILE_ERROR = 0.05
ERROR_QUANTILE = 0.99
"""The quantile of the sites' errors that counts. The worst of a million sites would always fail."""
MIN_PATCH_SITES = 16
MAX_PATCH_ERROR = 0.06
"""No connected patch of `MIN_PATCH_SITES` may have a larger error throughout, however small its share."""
MAX_SITE_ERROR = 0.2
"""Nor may one site. A site at which one chain of four is stuck has 0.25."""
MAX_WEIGHT_ERROR = 0.04
"""For the weight of a known mode of such a patch, judged by how often the chains have entered and left it."""

_MAX_DRAWN_SWEEPS = 2000


class ConvergenceWarning(UserWarning):
    """A sampler's chains did not agree, so its marginals may be wrong.

    `sample` issues it whenever `Posterior.converged` is False. The message says which check failed.

    Examples
    --------
    Single sites cannot carry a strong ferromagnet from one mode to the other:

    >>> import warnings
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> magnet = fw.Grid(np.zeros((8, 8, 2)), fw.Potts(5))
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", fw.ConvergenceWarning)
    ...     posterior = fw.sample(magnet, "gibbs", sweeps=100)
    >>> posterior.converged, caught[-1].category.__name__
    (False, 'ConvergenceWarning')
    """


def convergence_problems(rhat: float, errors: Array) -> list[str]:
    """In plain words, each reason not to trust a run whose live sites have these marginal errors."""
    problems = []
    if rhat > MAX_RHAT:
        problems.append(f"the chains' energies disagree (R-hat {rhat:.2f}, over {MAX_RHAT})")
    if errors.size:
        mean = errors.mean()
        high = np.quantile(errors, ERROR_QUANTILE, method="higher")
        if mean > MAX_MEAN_ERROR or high > MAX_QUANTILE_ERROR:
            problems.append(
                f"the chains' marginals disagree (error {mean:.3f} on average, and {high:.3f} at the worst sites)"
            )
    return problems


def disputed_sites(model: Model, errors: Array) -> Array:
    """True at the field's sites that are in a connected patch on which the chains disagree."""
    packed_errors = np.zeros(len(model.site_mask), np.float32)
    model.crop(packed_errors)[...] = errors
    starts, sites = components(model, np.where(packed_errors > MAX_PATCH_ERROR, np.int16(0), np.int16(OUTSIDE)))
    sizes = np.diff(starts)
    has_stuck_site = np.maximum.reduceat(packed_errors[sites], starts[:-1]) > MAX_SITE_ERROR
    disputed = np.zeros(len(packed_errors), bool)
    disputed[sites] = np.repeat((sizes >= MIN_PATCH_SITES) | has_stuck_site, sizes)
    return disputed


@dataclass(frozen=True, repr=False)
class Posterior(Displayed):
    """What `sample` returns.

    Attributes
    ----------
    marginals : ndarray of shape (*shape, L)
        The probability of each label at each site. They are all 0 at masked sites.
    marginal_error : ndarray of shape `shape`
        The standard error of each site's marginal, in total variation, from the spread between chains. It is 1 if time
        ran out before the site was sampled, and the marginal then reflects its unary costs at most.
    energies : ndarray of shape (chains, sweeps)
        The energy after each sweep, warm-up apart.
    draws : ndarray of shape (chains, keep, *shape)
        Labellings at even intervals along each chain.
    rhat, ess : float
        The rank-normalised split R-hat and the bulk effective sample size of the energy [1]_.
    converged : bool
        Whether `rhat` is at most 1.05, `marginal_error` is at most 0.01 on average and 0.05 at 99% of sites, and no
        connected patch is in dispute or has modes of uncertain weight. The manual has the details.
    stopped : str
        Why sampling ended: "converged", "sweeps", "budget", "time_limit", or "exact" if there was no need of it.
    log_z : float or None
        The natural logarithm of Σ exp(−E / T), when the result is exact.

    References
    ----------
    .. [1] A. Vehtari, A. Gelman, D. Simpson, B. Carpenter and P.-C. Bürkner, "Rank-normalization, folding, and
       localization: an improved R-hat for assessing convergence of MCMC", Bayesian Analysis 16, 2021.

    Examples
    --------
    >>> import fieldwalk as fw
    >>> posterior = fw.sample(fw.Grid([[0, 2], [0, 0], [1, 0]], fw.Potts(1)), keep=5)
    >>> posterior.labels.tolist(), posterior.stopped
    ([0, 0, 1], 'exact')
    >>> posterior.marginals.shape, posterior.draws.shape
    ((3, 2), (4, 5, 3))
    """

    marginals: Array
    marginal_error: Array
    energies: Array
    draws: Array
    rhat: float
    ess: float
    converged: bool
    stopped: str
    log_z: float | None = None

    @cached_property
    def labels(self) -> Array:
        """Each site's most probable label, or −1 where it is masked."""
        live = self.marginals.any(axis=-1)
        return np.where(live, self.marginals.argmax(axis=-1), -1).astype(np.int32)

    @cached_property
    def entropy(self) -> Array:
        """The entropy of each site's marginal, in nats."""
        from scipy.special import entr

        return entr(self.marginals).sum(axis=-1)

    def to_arviz(self) -> Any:
        """The energy as ArviZ's group "posterior", and any `draws` as "labels" in a group "draws". It needs ArviZ.

        ArviZ 1 gives an `xarray.DataTree`, and earlier versions an `InferenceData`.
        """
        import arviz

        groups = {"posterior": arviz.dict_to_dataset({"energy": self.energies})}
        if self.draws.size:
            with warnings.catch_warnings():  # ArviZ takes fewer draws than chains for a sign of swapped axes.
                warnings.filterwarnings("ignore", "More chains|Found chain dimension")
                groups["draws"] = arviz.dict_to_dataset({"labels": self.draws})
        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(**groups)
        from xarray import DataTree

        return DataTree.from_dict(groups)

    def summary(self) -> dict[str, Any]:
        """The size of the run and its diagnostics, as plain values. `marginal_error` is the mean over live sites."""
        errors = self.marginal_error[self.labels >= 0]
        return {
            "chains": len(self.energies),
            "sweeps": self.energies.shape[1],
            "converged": self.converged,
            "stopped": self.stopped,
            "rhat": self.rhat,
            "ess": self.ess,
            "marginal_error": float(errors.mean()) if errors.size else 0.0,
            "log_z": self.log_z,
        }

    def panels(self) -> list[Panel]:
        def draw_energies(axes: Any) -> None:
            sweeps = self.energies.shape[1]
            step = sweeps // _MAX_DRAWN_SWEEPS + 1
            axes.plot(np.arange(0, sweeps, step), self.energies[:, ::step].T, linewidth=0.6)
            axes.set(xlabel="sweep", ylabel="energy")

        return [
            Panel("Most probable labels", self.labels, "labels"),
            Panel("Entropy", self.entropy, "quantity"),
            Panel("Standard error of the marginals", self.marginal_error, "quantity"),
            chart("Each chain's energy", draw_energies),
        ]
