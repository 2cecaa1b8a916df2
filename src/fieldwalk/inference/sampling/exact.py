"""The posterior of a model that is narrow enough for variable elimination, which needs no Markov chain."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.random import draw_key
from fieldwalk.compute.run import Run
from fieldwalk.inference.sampling.posterior import Posterior
from fieldwalk.solvers.exact import Exact

_DEFAULT_DRAWS = 100  # For each chain. They only fill `energies`: the marginals do not depend on them.
_EFFORT_PER_DRAW = 1e4  # In the units of `Model.effort`
_EFFORT_PER_DRAWN_SITE = 100


def exact_posterior(
    exact: Exact, temperature: float, chains: int, sweeps: int | None, keep: int, run: Run
) -> Posterior | None:
    """The exact marginals, with independent draws standing in for each chain's sweeps. None if time runs out."""
    model = exact.model
    marginals = np.zeros((len(model.site_mask), model.n_labels))
    if not exact.solve(temperature, marginals):
        return None
    n_wanted = sweeps or keep or _DEFAULT_DRAWS
    energies, kept = _draw(exact, chains, n_wanted, keep, run)
    free_energy = exact.free_energy + model.offset + model.unary_floor
    return Posterior(
        marginals=model.crop(marginals),
        marginal_error=np.zeros(model.shape),
        energies=energies,
        draws=kept,
        rhat=1.0,
        ess=float(energies.size),
        converged=True,
        stopped="exact" if energies.shape[1] == n_wanted else "time_limit",
        log_z=-free_energy / temperature,
    )


def _draw(exact: Exact, chains: int, n_wanted: int, keep: int, run: Run) -> tuple[Array, Array]:
    """Each chain's energies and its first `keep` draws. There are fewer than `n_wanted` if time runs out."""
    model = exact.model
    per_batch = run.steps_between_checks(chains * (_EFFORT_PER_DRAW + _EFFORT_PER_DRAWN_SITE * len(model.site_mask)))
    energies = []
    kept = []
    for done in range(0, n_wanted, per_batch):
        count = min(per_batch, n_wanted - done)
        draws = exact.draws(chains * count, draw_key(run.random)).reshape(chains, count, -1)
        energies.append([[model.packed_energy(draw) for draw in chain] for chain in draws])
        sites_first = model.unpack(draws[:, : max(keep - done, 0)].transpose(2, 0, 1))
        kept.append(np.moveaxis(sites_first, (-2, -1), (0, 1)))
        if run.overdue():
            break
    return np.concatenate(energies, axis=1), np.concatenate(kept, axis=1)
