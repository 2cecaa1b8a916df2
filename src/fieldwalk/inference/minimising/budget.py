"""The default minimiser's budget. It counts work, and not time, so that a result depends on the seed alone."""

from dataclasses import dataclass
from math import inf

# Gains and gaps are shares of the search's excess energy.
WIDE_GAP = 5e-3
"""A wider gap leaves room for a quite different labelling."""
GOOD_GAIN = 5e-4
"""A step that gains less is not worth repeating."""


@dataclass
class Budget:
    """Work is very roughly nanoseconds on one thread."""

    spent: float = 0.0
    limit: float = inf

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit
