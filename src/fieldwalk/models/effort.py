"""Estimates of the work in one pass over a field, in units of very roughly a nanosecond.

Budgets and stopping rules count this work and not seconds, so that a result does not depend on the machine's speed.
The constants are rough rates. Changing one changes how long methods run, and so their results.
"""

from fieldwalk.models.costs import Cost, LinearCost, QuadraticCost, ShiftedCost, TableCost
from fieldwalk.models.field import Field

_OVERHEAD_SITES = 100  # The fixed cost of a pass, as a number of extra sites.

# A sampler's sweep.
_SWEEP_LABELS_PER_UNIT = 16  # Adding a neighbour's term takes one unit, and one more for this many labels.
_SWEEP_UNITS_PER_LABEL = 0.5  # The site's own work, apart from its message.
_SWEEP_PAIRS_PER_UNIT = 5  # Pairs of labels in a sum-product message.

# A pass of min-sum messages.
_MESSAGE_ARCS_PER_UNIT = 4  # An arc takes a quarter of a unit, times the terms below.
_MESSAGE_LABELS_PER_UNIT = 4  # Reading and writing a message takes one, and one more for this many labels.
_MESSAGE_PAIRS_PER_UNIT = 40  # Pairs of labels in a min-sum message.
_GRAPH_SLOWDOWN = 3  # A graph gathers its messages from scattered rows, where a grid reads them in order.


def _window_size(cost: Cost) -> int:
    """How many labels a message looks at for each label of its result, or 0 if it takes O(L) in all."""
    if isinstance(cost, TableCost | ShiftedCost):
        return cost.size
    if isinstance(cost, LinearCost | QuadraticCost):
        return min(2 * cost.radius, cost.size)
    return 0


def sweep_effort(field: Field, degree: float) -> float:
    """The work in one sweep of a sampler, where a site has `degree` arcs on average."""
    n_sites, n_labels = field.unary.shape
    per_arc = 1 + n_labels / _SWEEP_LABELS_PER_UNIT
    per_label = _SWEEP_UNITS_PER_LABEL + _window_size(field.cost) / _SWEEP_PAIRS_PER_UNIT
    per_site = degree * per_arc + n_labels * per_label
    return (n_sites + _OVERHEAD_SITES) * per_site


def message_pass_effort(field: Field, n_sites: int, degree: float, as_graph: bool) -> float:
    """The work in one pass of min-sum messages over sites that have `degree` arcs on average."""
    n_labels = field.cost.size
    n_arcs = (n_sites + _OVERHEAD_SITES) * degree
    memory_work = 1 + n_labels / _MESSAGE_LABELS_PER_UNIT
    if as_graph:
        memory_work *= _GRAPH_SLOWDOWN
    # The linear cost's min-sum message is a distance transform, which takes O(L) whatever its radius.
    window_size = 0 if isinstance(field.cost, LinearCost) else _window_size(field.cost)
    arithmetic_work = n_labels * window_size / _MESSAGE_PAIRS_PER_UNIT
    return n_arcs / _MESSAGE_ARCS_PER_UNIT * (memory_work + arithmetic_work)
