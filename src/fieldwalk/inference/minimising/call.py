"""`minimize`: its arguments, and the choice of method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.device_names import require_cpu
from fieldwalk.compute.punctuality import punctual
from fieldwalk.compute.run import Run
from fieldwalk.inference.methods import (
    SOLVERS,
    check_method,
    choose_gpu,
    exact_if_cheap,
    exact_or_refuse,
    is_small,
    make_sampler,
)
from fieldwalk.inference.minimising.annealing import Geometric, Temperatures, anneal, check_schedule
from fieldwalk.inference.minimising.budget import (
    CHEAP_ELIMINATION_WORK,
    TINY_MODEL_SITES,
    WIDE_GAP,
    elimination_allowance,
)
from fieldwalk.inference.minimising.candidates import minimize_candidates
from fieldwalk.inference.minimising.convex import run_convex
from fieldwalk.inference.minimising.decomposition import run_decomposition
from fieldwalk.inference.minimising.descent import (
    ensure_labelling,
    run_elimination,
    run_expansion,
    run_flips,
    run_messages,
    run_swap,
)
from fieldwalk.inference.minimising.escalation import escalate
from fieldwalk.inference.minimising.hybrid import Hybrid
from fieldwalk.inference.minimising.proof import end_with_proof, run_ilp
from fieldwalk.inference.minimising.reheating import anneal_repeatedly
from fieldwalk.inference.minimising.search import Search, Solution
from fieldwalk.inference.minimising.short_lists import run_short_lists
from fieldwalk.inference.minimising.terminals import run_multicut
from fieldwalk.inference.minimising.two_labels import minimize_two_labels
from fieldwalk.inference.starts import Init, starting_labels
from fieldwalk.models.candidates import CandidateGrid
from fieldwalk.models.checks import whole_number
from fieldwalk.models.footprint import chains_bytes, check_room
from fieldwalk.models.model import Model

if TYPE_CHECKING:
    from fieldwalk.inference.on_gpu import OnGpu

_DETERMINISTIC_METHODS: dict[str, Callable[[Search], str]] = {
    "trws": partial(run_messages, method="trws"),
    "bp": partial(run_messages, method="bp"),
    "trbp": partial(run_messages, method="trbp"),
    "subgradient": partial(run_decomposition, method="subgradient"),
    "bundle": partial(run_decomposition, method="bundle"),
    "ilp": run_ilp,
    "expansion": run_expansion,
    "swap": run_swap,
    "icm": partial(run_flips, pairs=False),
    "lazy-flipper": partial(run_flips, pairs=True),
    "multicut": run_multicut,
}
# For these it is only a fallback, so the cheapest will do.
_IGNORE_THEIR_START = ("trws", "bp", "trbp", "subgradient", "bundle", "exact", "ilp")


def minimize(
    model: Model | CandidateGrid,
    method: str = "auto",
    *,
    init: Init = None,
    schedule: Temperatures = None,
    max_sweeps: int | None = None,
    time_limit: float | None = None,
    seed: Any = 0,
    threads: int | None = None,
    progress: bool = False,
    device: str = "cpu",
) -> Solution:
    """Find a labelling of low energy, and with some methods a bound on how much lower any could be.

    Parameters
    ----------
    model : Model
        A `Grid`, `Graph`, `FactorGraph` or `CandidateGrid`.
    method : str
        "auto" combines the others. The deterministic methods are "trws" [1]_, "bp", "trbp", "subgradient",
        "bundle", "expansion", "swap", "icm", "lazy-flipper", "multicut", "exact" and "ilp". The last searches until
        it has proved its labelling optimal. Any sampler of `sample`, such as "scanline" [2]_, is annealed, and
        "population" is annealed "tempering" with crossover.
    init : "wts", "wta", "random" or a labelling, optional
        Where to start: each row's best labelling, each site's cheapest label, at random, or as given.
        The result is never worse than the start.
    schedule : Geometric or sequence of float, optional
        The temperatures of an annealed method, one sweep each. With "auto", it selects annealed "scanline".
    max_sweeps : int, optional
        A sweep visits every site once. So does a pass of messages, and a cycle of graph cuts counts as one.
    time_limit : float, optional
        Seconds, counting set-up but not compilation. "auto" goes on improving until then, unless its gap closes.
    seed : int, or anything else that `numpy.random.default_rng` takes
        Without `time_limit`, one seed gives one result on any number of threads.
    threads : int, optional
        By default, one for each core.
    progress : bool
        Show a progress bar on stderr.

    Returns
    -------
    Solution
        The best labelling found, its energy, any lower bound, and why the search stopped.

    Raises
    ------
    ValueError
        If no labelling of finite energy is found, or the method does not suit the model.

    References
    ----------
    .. [1] V. Kolmogorov, "Convergent tree-reweighted message passing for energy minimization", IEEE Transactions
       on Pattern Analysis and Machine Intelligence, 2006.
    .. [2] W. Kim and K. M. Lee, "Scanline sampler without detailed balance: an efficient MCMC for MRF
       optimization", CVPR 2014.

    Examples
    --------
    Three sites in a line have two labels each. The middle one prefers label 1, but by less than its edges would cost.

    >>> import fieldwalk as fw
    >>> model = fw.Grid([[0, 4], [1, 0], [0, 4]], fw.Potts(2))
    >>> best = fw.minimize(model)
    >>> best.labels.tolist(), best.energy, best.stopped
    ([0, 0, 0], 1.0, 'optimal')
    """
    if isinstance(model, CandidateGrid):
        require_cpu(device, "a CandidateGrid")
        with Run("minimising", time_limit, seed, threads, progress) as run:
            return minimize_candidates(model, method, init, schedule, max_sweeps, run)
    if method == "auto" and schedule is not None:
        method = "scanline"
    check_method(model, method, "minimize")
    if schedule is not None and method in SOLVERS:
        raise ValueError(f'method {method!r} has no temperature, so it takes no schedule; "scanline" does')
    temperatures = check_schedule(schedule)
    gpu = choose_gpu(model, method, "minimize", device)
    with Run("minimising", time_limit, seed, threads, progress) as run, punctual(run):
        if max_sweeps is not None:
            max_sweeps = whole_number(max_sweeps, "max_sweeps", 0)
        search = Search(model, run, max_sweeps)
        try:
            stopped = _run_method(search, method, init, temperatures, gpu)
        except OutOfTime:
            ensure_labelling(search)
            stopped = "time_limit"
        return search.solution(stopped)


def _run_method(search: Search, method: str, init: Init, temperatures: Geometric | Array, gpu: OnGpu | None) -> str:
    """Give the search its start, run the method, and say why it stopped."""
    model = search.model
    if gpu and method == "auto" and init is None:
        init = "wta"
    # The hybrid gets its first labelling from messages.
    if init is None and (method != "auto" or not model.is_pairwise):
        init = "wta" if method in _IGNORE_THEIR_START else "wts"
    if isinstance(init, str) and init == "wts" and model.is_pairwise:
        check_room(model, chains_bytes(model), 'the start "wts" on this model')
        search.in_time(model.chains)  # The model keeps them.
    if init is not None:
        search.offer(starting_labels(model, init, search.run))

    if not model.live.any():
        search.offer(model.site_mask)
        search.proved_optimal = True
        return "optimal"
    if gpu:
        return gpu.minimize(search, method, temperatures)
    if method == "exact":
        return run_elimination(search, search.in_time(exact_or_refuse, model, search.pool))
    if method == "auto":
        starts_from_labelling = init is not None and not isinstance(init, str)
        return _run_auto(search, warm=starts_from_labelling)
    if method in _DETERMINISTIC_METHODS:
        return _DETERMINISTIC_METHODS[method](search)
    return anneal(search, search.in_time(partial(make_sampler, model, method, pool=search.pool)), temperatures)


def _run_auto(search: Search, warm: bool) -> str:
    """Elimination for a tiny model, and otherwise the hybrid, which is quickest. Small models then get more."""
    model = search.model
    if stopped := minimize_two_labels(search):
        return stopped
    if len(model.site_mask) < TINY_MODEL_SITES and not search.stop_reason():
        exact = search.in_time(partial(exact_if_cheap, model, search.run, CHEAP_ELIMINATION_WORK, share=0))
        if exact is not None:
            return run_elimination(search, exact)
    if reason := run_convex(search, warm) or run_short_lists(search, partial(_run_auto, warm=warm)):
        return reason
    if not model.is_pairwise:
        return end_with_proof(search) or _close_gap(search, stopped="converged")

    small = is_small(model) and model.label_costs is None
    hybrid = Hybrid(search, warm)
    stopped = hybrid.solve()
    if reason := end_with_proof(search, hybrid.rounds):
        return reason
    if small:
        return _close_gap(search, stopped)
    if search.run.time_limit < inf:
        stopped = hybrid.use_remaining_time()
    return search.stop_reason() or stopped


def _close_gap(search: Search, stopped: str) -> str:
    """Go on from a search that has `stopped`: by elimination if that is affordable, or else by repeated annealing."""
    if reason := search.stop_reason():
        return reason
    if stopped == "gap":
        return stopped
    gap_is_wide = search.gap_exceeds(WIDE_GAP)
    exact = search.in_time(exact_if_cheap, search.model, search.run, *elimination_allowance(gap_is_wide))
    if exact is not None:
        return run_elimination(search, exact)
    if gap_is_wide or search.run.time_limit < inf:
        escalate(search)
        return anneal_repeatedly(search)
    return stopped
