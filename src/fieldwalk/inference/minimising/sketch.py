"""A rough labelling of every site, for a search that may run out of time before its first full answer."""

from contextlib import suppress

import numpy as np

from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.inference.minimising.descent import ensure_labelling, pass_messages
from fieldwalk.inference.minimising.message_rounds import FIRST_PASSES
from fieldwalk.inference.minimising.search import Search
from fieldwalk.mcmc.contract import State
from fieldwalk.mcmc.kernels.scanline import MOVES, Scanline
from fieldwalk.solvers.messages import Messages


def sketch_by_lines(search: Search) -> None:
    """Give each row, and then each column, its best labels. That is quick, and takes no memory to speak of."""
    ensure_labelling(search)
    sampler = search.in_time(Scanline, search.model, MOVES["scanline"])
    state = State(search.labels.copy(), key=np.uint64(0))
    sampler.advance(state, np.zeros(len(search.model.shape)), search.pool)
    search.offer(state.labels)


def sketch_by_messages(search: Search) -> None:
    """A few passes of TRW-S, which also give a bound."""
    with suppress(OutOfTime):
        pass_messages(search, search.in_time(Messages, search.model, search.pool), FIRST_PASSES)
    ensure_labelling(search)
