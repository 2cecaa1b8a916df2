"""The methods "subgradient" and "bundle": TRW-S while that is quicker, and then ascent on trees."""

from math import inf

from fieldwalk.inference.methods import is_small
from fieldwalk.inference.minimising.descent import pass_messages
from fieldwalk.inference.minimising.relaxation import Relaxation
from fieldwalk.inference.minimising.search import Search
from fieldwalk.models.footprint import check_room
from fieldwalk.models.scale import ordinary_cost
from fieldwalk.solvers.dual.bundle import Bundle
from fieldwalk.solvers.dual.reading import problem_bytes
from fieldwalk.solvers.dual.subgradient import Subgradient
from fieldwalk.solvers.dual.trees import Trees
from fieldwalk.solvers.messages import Messages
from fieldwalk.solvers.multigrid import messages_from_coarse_grids

_METHODS: dict[str, type[Subgradient | Bundle]] = {"subgradient": Subgradient, "bundle": Bundle}

_DEFAULT_MAX_SWEEPS = 5000

# TRW-S goes on, in rounds that double in length, while each closes a share of the gap that it leaves.
_FIRST_PASSES = 16
_MAX_PASSES = 512
_MAX_SWEEP_SHARE = 1 / 4  # Of `max_sweeps`, for one round
_MIN_CLOSED_SHARE = 0.05

_STEPS_PER_CHECK = 25
_DECODING_PASSES = (
    2  # Of TRW-S from the trees' messages, which give a labelling in which the trees' ties are broken alike
)
_MIN_RELATIVE_GAIN = 1e-7  # A method has converged once it expects no more than this share of the excess energy.
_MIN_LATE_GAIN = 1e-3  # Of the whole gain on trees
_MIN_CHECKS = 16
_BYTES_PER_COPIED_CHOICE = 80  # In the trees, besides what the method takes


def _round_lengths(search: Search) -> list[int]:
    lengths = (_FIRST_PASSES << doublings for doublings in range((_MAX_PASSES // _FIRST_PASSES).bit_length()))
    return [length for length in lengths if length <= _MAX_SWEEP_SHARE * search.max_sweeps]


def _pass_fast_messages(search: Search) -> Messages:
    messages, _ = search.in_time(messages_from_coarse_grids, search.model, search.pool)
    pass_messages(search, messages, 1)  # So that each round ends on a forward pass
    for n_passes in _round_lengths(search):
        gap_before = search.gap
        if search.stop_reason():
            break
        pass_messages(search, messages, n_passes)
        if gap_before < (1 + _MIN_CLOSED_SHARE) * search.gap:
            break
    return messages


def _pass_exact_messages(relaxation: Relaxation) -> None:
    node = relaxation.node
    for n_passes in _round_lengths(relaxation.search):
        gap_before = node.gap
        if node.gap <= relaxation.tolerance:
            break
        node.ascend(n_passes)
        relaxation.checkpoint(n_passes)
        if gap_before < (1 + _MIN_CLOSED_SHARE) * node.gap or gap_before == node.gap:
            break


def _has_levelled_off(values: list[float]) -> bool:
    """Whether the second half of the checks added little. If the error falls as 1 / steps, about as much is left."""
    late_gain = values[-1] - values[len(values) // 2]
    return len(values) >= _MIN_CHECKS and late_gain < _MIN_LATE_GAIN * (values[-1] - values[0])


def _ascend_on_trees(relaxation: Relaxation, method: type[Subgradient | Bundle]) -> None:
    search = relaxation.search
    node = relaxation.node
    while node.gap > relaxation.tolerance and node.prune(min_share=0, by_gap=False):
        pass
    if node.gap <= relaxation.tolerance:
        return
    trees = Trees(node.problem, method.MAX_TREE_SIZE, search.pool)
    own_bytes = len(trees.sources) * (_BYTES_PER_COPIED_CHOICE + method.BYTES_PER_CHOICE)
    check_room(search.model, problem_bytes(search.model) + own_bytes, "a decomposition of this model into trees")

    # A penalty in the labelling says nothing of how far the bound can rise.
    solver = method(trees, gap=min(node.gap, ordinary_cost(search.model) * len(node.labelling)))
    values = []
    has_converged = False
    while node.gap > relaxation.tolerance and not has_converged:
        n_steps = int(min(_STEPS_PER_CHECK, search.max_sweeps - search.sweeps))
        has_converged = True
        for _ in range(n_steps):
            optima = solver.step()
            has_converged &= solver.expected_gain <= _MIN_RELATIVE_GAIN * search.excess
        values.append(solver.best_value)
        has_converged |= _has_levelled_off(values)
        rival = trees.labelling(optima, search.run.random)
        node.offer(node.ascent.choose(node.ascent.free_sites, start=rival))
        node.bound = max(node.bound, trees.bound(solver.best_multipliers))
        node.problem.duals[:] = trees.duals()
        node.ascend(_DECODING_PASSES)
        relaxation.checkpoint(n_steps)


def run_decomposition(search: Search, method: str) -> str:
    """Raise the bound to that of the linear relaxation, and say why it stopped."""
    if search.max_sweeps == inf:
        search.max_sweeps = _DEFAULT_MAX_SWEEPS
    is_large = search.model.is_pairwise and not is_small(search.model)
    relaxation = Relaxation(search, _pass_fast_messages(search) if is_large else None)

    def work() -> None:
        relaxation.checkpoint(sweeps=0)
        if not is_large:
            _pass_exact_messages(relaxation)
        _ascend_on_trees(relaxation, _METHODS[method])

    return search.stop_reason() or relaxation.run(work)
