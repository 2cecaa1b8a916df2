"""The public call, which checks its arguments, and either solves the model exactly or starts the chains."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.punctuality import punctual, unless_overdue
from fieldwalk.compute.run import Run
from fieldwalk.inference.methods import check_method, choose_gpu, exact_if_cheap, exact_or_refuse
from fieldwalk.inference.sampling.auto_sampler import choose_sampler
from fieldwalk.inference.sampling.ensemble import Ensemble
from fieldwalk.inference.sampling.exact import exact_posterior
from fieldwalk.inference.sampling.modes import Modes
from fieldwalk.inference.sampling.pacing import can_weigh_unary_costs, reserve_time_for_result
from fieldwalk.inference.sampling.posterior import ConvergenceWarning, Posterior
from fieldwalk.inference.sampling.rounds import sample_in_rounds, unsampled_posterior
from fieldwalk.inference.starts import Init, spread_start, starting_labels
from fieldwalk.mcmc.jumps import Jump, WithJumps
from fieldwalk.models.checks import whole_number
from fieldwalk.models.footprint import chains_bytes, check_room
from fieldwalk.models.model import Model
from fieldwalk.solvers.cuts import cycle_bytes
from fieldwalk.solvers.exact import Exact

if TYPE_CHECKING:
    from fieldwalk.inference.on_gpu import OnGpu

# What "auto" may spend on elimination before it prefers a sampler: this effort, or this share of a time limit.
_EXACT_EFFORT = 2e9
_EXACT_TIME_SHARE = 1 / 3

# The estimate of a run's memory, in bytes for each site.
_BYTES_PER_LABEL = 24  # The marginals of two checks. Before those, the search for modes takes about as much.
_BYTES_PER_TALLY_ENTRY = 4  # For each label and chain.
_BYTES_PER_DRAW = 10  # Room for two packed draws, a copy of one, and its labels in the result.


def sample(
    model: Model,
    method: str = "auto",
    *,
    sweeps: int | None = None,
    chains: int = 4,
    temperature: float = 1.0,
    init: Init = None,
    keep: int = 0,
    warmup: int | None = None,
    moves: Sequence[Jump] = (),
    time_limit: float | None = None,
    seed: Any = 0,
    threads: int | None = None,
    progress: bool = False,
    device: str = "cpu",
) -> Posterior:
    """Estimate the marginals of p(x) ∝ exp(−E(x) / temperature).

    Parameters
    ----------
    model : Model
        A `Grid`, `Graph` or `FactorGraph`, without label costs.
    method : str
        "auto" is "exact" where that is cheap, and otherwise picks a sampler by short trials, and adds
        jumps between the modes of each region that has several. "scanline",
        "scanline-gibbs", "suwa-todo" and "gibbs" resample lines or single sites [1]_. "swendsen-wang", for Potts costs,
        "sw-cuts" and "sw-cuts-metropolis" relabel clusters [2]_. "blocks" resamples blocks by elimination, "tempering"
        runs a ladder of temperatures, and "exact" is variable elimination. The manual compares them.
    sweeps : int, optional
        The sweeps of each chain after warm-up. By default, sample until converged, or until `time_limit` or a
        fixed budget of work is spent.
    chains : int
        How many independent chains the estimate averages.
    temperature : float
        Positive and finite.
    init : "wts", "wta", "random" or a labelling, optional
        Where every chain starts. By default they start far apart. If they do not, or there is only one, two
        more chains do; these count towards `rhat`, `marginal_error` and `converged`, and nothing else.
    keep : int
        How many labellings to keep from each chain.
    warmup : int, optional
        The sweeps to discard first. By default a quarter of `sweeps`, from 32 to 2,000; without `sweeps`, as
        many as the chains need to agree.
    moves : sequence of Jump
        Your own moves on labellings, each offered once before every sweep.
    time_limit : float, optional
        Seconds, counting set-up but not compilation.
    seed : int, or anything else that `numpy.random.default_rng` takes
        Without `time_limit`, one seed gives one result on any number of threads.
    threads : int, optional
        By default, one for each core.
    progress : bool
        Show a progress bar on stderr.

    Returns
    -------
    Posterior
        The marginals with their standard errors, the energies and draws, and whether the chains converged.

    Raises
    ------
    ValueError
        If the method does not suit the model.
    TimeoutError
        If "exact" does not finish within `time_limit`.

    Warns
    -----
    ConvergenceWarning
        If the chains do not agree.

    References
    ----------
    .. [1] W. Kim and K. M. Lee, "Scanline sampler without detailed balance: an efficient MCMC for MRF optimization",
       CVPR, 2014.
    .. [2] A. Barbu and S.-C. Zhu, "Generalizing Swendsen-Wang to sampling arbitrary posterior probabilities",
       PAMI 27, 2005.

    Examples
    --------
    Three sites in a row, of which the middle one has no preference of its own:

    >>> import fieldwalk as fw
    >>> model = fw.Grid([[0, 2], [0, 0], [1, 0]], fw.Potts(1))
    >>> posterior = fw.sample(model, "scanline", sweeps=5000)
    >>> posterior.converged
    True
    >>> posterior.marginals[:, 0].round(1).tolist()
    [0.9, 0.6, 0.3]
    """
    check_method(model, method, "sample")
    chains = whole_number(chains, "chains", 1)
    keep = whole_number(keep, "keep", 0)
    sweeps = None if sweeps is None else whole_number(sweeps, "sweeps", 1)
    warmup = None if warmup is None else whole_number(warmup, "warmup", 0)
    if not 0 < temperature < inf:
        raise ValueError(f"temperature must be positive and finite, not {temperature!r}")
    if sweeps is not None and keep > sweeps:
        raise ValueError(f"cannot keep {keep} draws from {sweeps} sweeps")
    if moves and method == "exact":
        raise ValueError('"exact" runs no chain, so it takes no moves')
    gpu = choose_gpu(model, method, "sample", device)
    check_room(model, _bytes_needed(model, chains, keep), "this sampling run")
    temperature = float(temperature)

    with Run("sampling", time_limit, seed, threads, progress) as run, punctual(run):
        if method == "exact" or (method == "auto" and not moves and not gpu):
            solved = _solve(model, method, temperature, chains, sweeps, keep, run)
            if solved is not None:
                return solved
        if method == "exact":
            raise TimeoutError(f'"exact" did not finish in {time_limit} s; allow longer, or use "auto"')

        use_unary = can_weigh_unary_costs(model, run.time_limit)
        reserve_time_for_result(run, model, chains, keep)
        modes = Modes(model, temperature, run, with_jumps=method == "auto")
        try:
            ensemble = unless_overdue(run, _set_up, modes, method, init, chains, moves, gpu)
        except OutOfTime:
            posterior = unsampled_posterior(model, temperature, chains, run, use_unary)
            problems = ["time ran out before the first sweep"]
        else:
            posterior, problems = sample_in_rounds(ensemble, modes, sweeps=sweeps, warmup=warmup, keep=keep)

    if problems:
        more = "more sweeps" if posterior.stopped == "sweeps" else "a longer time_limit"
        advice = f'Allow {more}, or try another method such as "tempering"'
        message = f"sampling did not converge, so the marginals may be wrong: {'; '.join(problems)}. {advice}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return posterior


def _solve(
    model: Model, method: str, temperature: float, chains: int, sweeps: int | None, keep: int, run: Run
) -> Posterior | None:
    """The exact posterior, or None if time runs out or if "auto" finds elimination too costly."""
    exact: Exact | None
    try:
        if method == "exact":
            exact = unless_overdue(run, exact_or_refuse, model, run.pool)
        else:
            exact = unless_overdue(run, exact_if_cheap, model, run, _EXACT_EFFORT, _EXACT_TIME_SHARE)
    except OutOfTime:
        return None
    return None if exact is None else exact_posterior(exact, temperature, chains, sweeps, keep, run)


def _set_up(modes: Modes, method: str, init: Init, chains: int, moves: Sequence[Jump], gpu: OnGpu | None) -> Ensemble:
    """Start the chains in different modes, and choose their kernel."""
    model = modes.model
    run = modes.run
    sampler = gpu.sampler(model, method, run) if gpu else None  # First, since it refuses a job that is too large.
    starts = _starts(model, init, chains, run)
    modes.search(starts, n_held=0 if init is None else chains)
    if run.overdue():
        raise OutOfTime
    sampler = sampler or choose_sampler(model, method, starts, modes, run)
    if moves:
        sampler = WithJumps(model, sampler, moves)
    return Ensemble(model, modes.attach(sampler), starts, n_counted=chains, run=run)


def _bytes_needed(model: Model, chains: int, keep: int) -> float:
    per_label = _BYTES_PER_LABEL + _BYTES_PER_TALLY_ENTRY * chains
    per_site = model.n_labels * per_label + _BYTES_PER_DRAW * chains * keep
    search_bytes = cycle_bytes(model) if model.is_pairwise else 0  # The search for modes makes cuts.
    return len(model.site_mask) * per_site + chains_bytes(model) + search_bytes


def _starts(model: Model, init: Init, chains: int, run: Run) -> list[Array]:
    """The starts of the `chains` counted chains, and then those of any that only check them.

    Chains that start alike can agree while stuck in one mode, so two always start at opposite extremes.
    """
    extremes = [spread_start(model, run, position=0.0), spread_start(model, run, position=1.0)]
    if init is not None or chains == 1:
        return [starting_labels(model, init, run) for _ in range(chains)] + extremes
    starts = extremes
    if len(starts) < chains:
        starts.append(starting_labels(model, "wts", run))
    while len(starts) < chains:
        starts.append(starting_labels(model, "random", run))
    return starts
