"""The method "ilp", and the same as the default's ending. `solvers.dual.confinement` has the method itself."""

from contextlib import closing, suppress
from math import inf

from fieldwalk.inference.methods import is_small
from fieldwalk.inference.minimising.budget import WIDE_GAP, Budget
from fieldwalk.inference.minimising.convex import run_convex
from fieldwalk.inference.minimising.descent import cut_if_binary, ensure_labelling
from fieldwalk.inference.minimising.message_rounds import MessageRounds
from fieldwalk.inference.minimising.polishing import Polisher
from fieldwalk.inference.minimising.reheating import anneal_repeatedly
from fieldwalk.inference.minimising.relaxation import Relaxation
from fieldwalk.inference.minimising.search import Search
from fieldwalk.inference.minimising.short_lists import run_short_lists
from fieldwalk.solvers.dual.confinement import Prover
from fieldwalk.solvers.dual.highs import Highs, ProcessError
from fieldwalk.solvers.dual.reading import problem_bytes, to_labelling, to_labels
from fieldwalk.solvers.messages import Messages

# Messages on lanes are many times as quick as those in float64, and each round of them shrinks the core. They
# go on while a round closes a share of the gap that it leaves.
_MIN_PASSES = 63
_MAX_PASSES = 2047
_MIN_CLOSED_SHARE = 0.15
_SETTLED_GAP = 3e-6  # Of the excess energy. It is about what their bound allows for rounding.

_ANNEALINGS = 24  # Before HiGHS gets a whole model. They take a few tenths of a second.
# On a large model, a proof that fails leaves no time to lower the energy. So the default risks no more than this gap.
_MAX_LARGE_ENDING_GAP = 1e-4
_MAX_ENDING_BYTES = 2e9  # The default does not take more than this for a proof that it was not asked for.


def _pass_fast_messages(search: Search, rounds: MessageRounds | None) -> Messages | None:
    """Rounds of messages and cuts, as in the default but longer. Two labels may need just one cut."""
    if rounds is None:
        budget = Budget()
        polisher = Polisher(search, budget)
        ensure_labelling(search)
        cut_if_binary(search, polisher.cuts)
        if search.stop_reason():
            return None
        rounds = MessageRounds(search, polisher, budget)
    while not search.stop_reason() and search.gap_exceeds(_SETTLED_GAP) and rounds.messages.passes < _MAX_PASSES:
        gap_before = search.gap
        rounds.take_round()
        if rounds.messages.passes >= _MIN_PASSES and gap_before < (1 + _MIN_CLOSED_SHARE) * search.gap:
            break
    return rounds.messages


def _anneal(relaxation: Relaxation) -> None:
    """HiGHS is far slower than annealing to find good labellings."""
    model = relaxation.search.model
    node = relaxation.node
    side_search = Search(model, relaxation.search.run, max_sweeps=_ANNEALINGS)
    side_search.offer(to_labels(model, node.problem, node.labelling))
    anneal_repeatedly(side_search)
    node.offer(to_labelling(model, node.problem, side_search.labels))


def _prove(search: Search, max_gap: float, rounds: MessageRounds | None = None) -> str:
    """Search for a proof, unless the relaxation leaves a gap of over `max_gap` of the excess energy."""
    is_large = search.model.is_pairwise and not is_small(search.model)
    messages = _pass_fast_messages(search, rounds) if is_large else None
    if is_large and max_gap < inf and search.gap_exceeds(_MAX_LARGE_ENDING_GAP):
        return search.stop_reason() or "converged"
    relaxation = Relaxation(search, messages)

    def work() -> None:
        def report() -> None:
            relaxation.checkpoint()
            prover.tolerance = relaxation.tolerance  # It depends on the energy, which may have fallen far.

        def improve() -> None:
            if not is_large:  # A large model has had its cuts.
                _anneal(relaxation)
                report()

        relaxation.checkpoint(sweeps=0)
        with closing(Highs(search.run.overdue)) as highs:
            prover = Prover(relaxation.node, relaxation.tolerance, highs, report=report)
            if not is_large:
                prover.relax()
            if max_gap == inf or not search.gap_exceeds(max_gap):
                prover.search(improve)

    try:
        return search.stop_reason() or relaxation.run(work)
    except MemoryError:
        return "memory_limit"


def run_ilp(search: Search) -> str:
    """Find the optimum and prove it, within the search's limits, and say why it stopped."""
    if run_convex(search, warm=False) == "optimal":
        return "optimal"
    return run_short_lists(search, run_ilp) or _prove(search, max_gap=inf)


def end_with_proof(search: Search, rounds: MessageRounds | None = None) -> str | None:
    """Spend a search's time limit on a proof, if its gap is narrow or is not known yet. It goes on from `rounds`.

    Return why it stopped, or None if the search should go on by other means.
    """
    model = search.model
    has_wide_gap = search.bound > -inf and search.gap_exceeds(WIDE_GAP)
    is_affordable = search.run.time_limit < inf and problem_bytes(model) <= _MAX_ENDING_BYTES
    if is_affordable and not has_wide_gap and model.label_costs is None and not search.stop_reason():
        with suppress(MemoryError, ProcessError):
            if _prove(search, WIDE_GAP, rounds) == "optimal":
                return "optimal"
    return search.stop_reason()
