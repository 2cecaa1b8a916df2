"""The default minimiser's budget. It counts work, and not time, so that a result depends on the seed alone."""

from dataclasses import dataclass
from math import inf

# Gains and gaps are shares of the search's excess energy.
CLOSED_GAP = 1e-5
"""A gap this small is within the rounding of the bound."""
WIDE_GAP = 5e-3
"""A wider gap leaves room for a quite different labelling."""
GOOD_GAIN = 5e-4
"""A step that gains less is not worth repeating."""

TINY_MODEL_SITES = 200
"""With fewer, a cheap elimination is the quickest way."""
CHEAP_ELIMINATION_WORK = 1e7
"""Work is very roughly nanoseconds. So little is always worth a proof."""
_WIDE_GAP_ELIMINATION_WORK = 2e9
_ELIMINATION_TIME_SHARE = 1 / 3


def elimination_allowance(gap_is_wide: bool) -> tuple[float, float]:
    """The work that elimination may take to close a gap, and the share of a time limit's rest that replaces it."""
    return _WIDE_GAP_ELIMINATION_WORK if gap_is_wide else CHEAP_ELIMINATION_WORK, _ELIMINATION_TIME_SHARE


@dataclass
class Budget:
    """Work is very roughly nanoseconds on one thread."""

    spent: float = 0.0
    limit: float = inf

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit
