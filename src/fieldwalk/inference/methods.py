"""The methods of `minimize` and `sample`: what each supports, and how its kernel or elimination is set up."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fieldwalk.compute.device_names import wants_gpu
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.mcmc.contract import Kernel
from fieldwalk.mcmc.kernels.blocks import Blocks
from fieldwalk.mcmc.kernels.clusters import SwendsenWangCuts
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.mcmc.kernels.swendsen_wang import SwendsenWang
from fieldwalk.mcmc.kernels.tempering import Tempering
from fieldwalk.models.costs import PottsCost
from fieldwalk.models.model import Model
from fieldwalk.models.scale import ordinary_cost_range
from fieldwalk.solvers.exact import ENTRY_WORK, MAX_ENTRIES, Exact

if TYPE_CHECKING:
    from fieldwalk.inference.on_gpu import OnGpu


class Support(NamedTuple):
    """What one method can do."""

    family: str
    """A "sampler" is a Markov kernel, which `minimize` anneals. A "solver" is not, and "auto" picks among both."""
    calls: tuple[str, ...]
    higher_order: bool
    """Whether it takes factors on more than two sites."""
    label_costs: bool = False
    """Whether it honours label costs. Even then, it does so only in `minimize` and on a pairwise model."""
    potts_only: bool = False
    gpu: bool = False
    """Whether it has a GPU form, which takes pairwise models without label costs."""


_BOTH = ("minimize", "sample")
_MINIMIZE = ("minimize",)

SUPPORT = {
    "auto": Support("auto", _BOTH, higher_order=True, label_costs=True, gpu=True),
    "gibbs": Support("sampler", _BOTH, higher_order=True, gpu=True),
    "suwa-todo": Support("sampler", _BOTH, higher_order=True, gpu=True),
    "scanline-gibbs": Support("sampler", _BOTH, higher_order=True, gpu=True),
    "scanline": Support("sampler", _BOTH, higher_order=True, gpu=True),
    "swendsen-wang": Support("sampler", _BOTH, higher_order=False, potts_only=True),
    "sw-cuts": Support("sampler", _BOTH, higher_order=True),
    "sw-cuts-metropolis": Support("sampler", _BOTH, higher_order=True),
    "blocks": Support("sampler", _BOTH, higher_order=True),
    "tempering": Support("sampler", _BOTH, higher_order=True),
    "population": Support("sampler", _MINIMIZE, higher_order=True),
    "trws": Support("solver", _MINIMIZE, higher_order=False, gpu=True),
    "bp": Support("solver", _MINIMIZE, higher_order=False),
    "trbp": Support("solver", _MINIMIZE, higher_order=False),
    "subgradient": Support("solver", _MINIMIZE, higher_order=True),
    "bundle": Support("solver", _MINIMIZE, higher_order=True),
    "expansion": Support("solver", _MINIMIZE, higher_order=False, label_costs=True),
    "swap": Support("solver", _MINIMIZE, higher_order=False),
    "icm": Support("solver", _MINIMIZE, higher_order=True),
    "lazy-flipper": Support("solver", _MINIMIZE, higher_order=True),
    "multicut": Support("solver", _MINIMIZE, higher_order=False, potts_only=True),
    "exact": Support("solver", _BOTH, higher_order=True),
    "ilp": Support("solver", _MINIMIZE, higher_order=True),
}
"""Every method, in the order in which error messages list them."""

METHODS = {call: tuple(name for name, support in SUPPORT.items() if call in support.calls) for call in _BOTH}
"""The methods of each call."""
SAMPLERS = tuple(name for name in METHODS["sample"] if SUPPORT[name].family == "sampler")
"""The Markov kernels that `sample` offers."""
SOLVERS = tuple(name for name, support in SUPPORT.items() if support.family == "solver")

# "auto" looks for a cheap elimination, or for blocks, only in small models: the search
# needs a table for every edge.
_MAX_SMALL_SITES = 4000
_MAX_SMALL_TABLE_ENTRIES = 2**26

_BLOCK_ENTRIES = 256  # The largest table of "blocks". Larger blocks mix better, and each takes longer.
_UNLIMITED_RANK = 64  # So many sites in one table that only the limit on its entries ever applies.
_SITE_RANK = 1
_TREE_RANK = 2

# The ladder of temperatures where no pilot run has chosen one, as in annealing.
_DEFAULT_REPLICAS = 6
_DEFAULT_LADDER_RATIO = 1.25

EFFORT_PER_SECOND = 1e9  # A unit of `Model.effort` takes very roughly a nanosecond.


def is_potts(model: Model) -> bool:
    """Whether the model is pairwise, with a Potts cost and no negative weight."""
    return model.is_pairwise and isinstance(model.field.cost, PottsCost)


def is_small(model: Model) -> bool:
    """Whether "auto" can afford to plan an elimination or blocks."""
    if int(model.live.sum()) > _MAX_SMALL_SITES:
        return False
    table_entries = model.n_labels**2 * model.degree * len(model.site_mask)
    return table_entries < _MAX_SMALL_TABLE_ENTRIES


def check_method(model: Model, method: str, call: str) -> None:
    """Raise an error unless `call`, "minimize" or "sample", can run `method` on `model`."""
    if not isinstance(model, Model):
        raise TypeError(f"{call} takes a model such as Grid(unary, pairwise), not {type(model).__name__}")
    if method not in METHODS[call]:
        raise ValueError(f"{call} has no method {method!r}; choose from {', '.join(METHODS[call])}")
    support = SUPPORT[method]
    honours_label_costs = support.label_costs and call == "minimize" and model.is_pairwise
    if model.label_costs is not None and not honours_label_costs:
        raise ValueError(
            f"{call} with method {method!r} cannot honour label costs; "
            'minimize with "auto" or "expansion" does, on a pairwise model'
        )
    if support.potts_only and not is_potts(model):
        raise ValueError(f'"{method}" needs a Potts cost and no negative weights; "sw-cuts" takes any model')
    if not support.higher_order and not model.is_pairwise:
        raise ValueError(f'method {method!r} needs a pairwise model; for higher-order factors use "auto" or "exact"')


def choose_gpu(model: Model, method: str, call: str, device: str) -> OnGpu | None:
    """The GPU's methods, or None for the CPU. It is an error if a GPU cannot do the job, or there is none."""
    if not wants_gpu(device):
        return None
    if not SUPPORT[method].gpu:
        with_gpu_forms = ", ".join(name for name in METHODS[call] if SUPPORT[name].gpu)
        raise ValueError(f'method {method!r} has no GPU form; use device="cpu", or choose from {with_gpu_forms}')
    if not model.is_pairwise or model.label_costs is not None:
        raise ValueError('a model with higher-order factors or label costs has no GPU form; use device="cpu"')
    from fieldwalk.inference.on_gpu import OnGpu  # So that a call on the CPU loads none of the GPU's kernels

    return OnGpu()


def make_sampler(model: Model, method: str, ratios: np.ndarray | None = None, pool: WorkerPool | None = None) -> Kernel:
    """The kernel of a method. The tempered ones run at `ratios` times the temperature.

    Planning blocks raises `OutOfTime` if a `pool` is given and its time runs out.
    """
    if method in ("tempering", "population"):
        if ratios is None:
            ratios = _DEFAULT_LADDER_RATIO ** np.arange(_DEFAULT_REPLICAS)
        base = make_sampler(model, "scanline", pool=pool)
        return Tempering(model, base, ratios, with_crossover=method == "population")
    if method == "swendsen-wang":
        return SwendsenWang(model)
    if method in ("sw-cuts", "sw-cuts-metropolis"):
        return SwendsenWangCuts(model, ordinary_cost_range(model), metropolis=method == "sw-cuts-metropolis")
    if method == "blocks":
        entries = max(_BLOCK_ENTRIES, model.n_labels**2)  # Always enough for a tree.
        return Blocks(model, MOVES["scanline-gibbs"], entries=entries, rank=_UNLIMITED_RANK, partial=True, pool=pool)
    move = MOVES[method]
    if model.is_pairwise:
        return Scanline(model, move)
    # Higher-order factors have no lines, so trees take their place.
    return Blocks(model, move, entries=inf, rank=_SITE_RANK if move.max_block == 1 else _TREE_RANK, pool=pool)


def exact_or_refuse(model: Model, pool: WorkerPool) -> Exact:
    """The model's elimination. It is an error if its tables would be too large."""
    exact = Exact(model, pool)
    if exact.work == inf:
        gigabytes = MAX_ENTRIES * np.dtype(np.float64).itemsize / 2**30
        raise ValueError(
            f'the model is too wide for "exact": its tables would have over {MAX_ENTRIES:,} entries, '
            f'and need more than {gigabytes:.0f} GB of memory; use "auto"'
        )
    return exact


def exact_if_cheap(model: Model, run: Run, work: float, share: float) -> Exact | None:
    """The model's elimination if that takes at most `work`, or else None.

    Under a time limit, a `share` that is not 0 replaces `work` by about that share of the time that is left.
    """
    if not is_small(model) or model.label_costs is not None:
        return None
    if run.time_limit < inf and share > 0:
        seconds_left = max(run.time_limit - run.spent, 0)
        work = seconds_left * share * EFFORT_PER_SECOND
    max_entries = min(max(work / ENTRY_WORK, 1), MAX_ENTRIES)
    exact = Exact(model, run.pool, max_entries)
    return exact if exact.work < inf else None
