"""A coarse-to-fine start for a grid's messages (Felzenszwalb and Huttenlocher, IJCV 2006).

TRW-S spreads evidence as heat spreads, so a region of width w takes about w² passes to settle. A coarser grid settles
it in fewer and cheaper ones. Each fine edge then starts with its block's message, in proportion to its own weight.
The bound holds whatever the messages were, so a poor start costs only time.
"""

from fieldwalk.compute.aliases import Array, Buffer, Lanes
from fieldwalk.compute.deadline import OutOfTime
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import WIDTH, floats, maximum, where
from fieldwalk.compute.memory import aligned_zeros, buffer, load_ints, read_rows, whole_quads, write_rows
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.grid import is_lattice
from fieldwalk.models.model import Model
from fieldwalk.solvers.coarsening import coarsen, favours_equal_labels
from fieldwalk.solvers.grid_layout import count_grid_lanes
from fieldwalk.solvers.message_layout import MessageLayout
from fieldwalk.solvers.messages import Messages

# Passes are even, so that each message ends up pointing where a new layout's do. In 2D they cost seven fine passes.
_FIRST_COARSE_PASSES = 16
_DEEPER_PASSES = 32
_SLAB_ROWS = 64  # Messages that start well have little way to travel, and a thin slab stays in the cache.
_MIN_FINE_SITES = 2**12  # A smaller grid settles in less time than a coarser one takes to make.
_VECTORS_PER_TASK = 2**14


@inline
def _copy_scaled(message: Buffer, n_labels: int, scale: Lanes, is_reversed: bool, out: Buffer) -> None:
    """A message that points the other way carries the opposite flow, so it is negated, and kept positive."""
    if is_reversed:
        highest = floats(0)
        for label in range(n_labels):
            highest = maximum(message[label], highest)
        for label in range(n_labels):
            out[label] = (highest - message[label]) * scale
    else:
        for label in range(n_labels):
            out[label] = message[label] * scale


@kernel
def _read_messages(layout: MessageLayout, n_labels: int, rows: Array, workspace: Array, start: int, stop: int) -> None:
    """For some batches, set `rows[direction, site]` to a site's message from its neighbour, over its weight."""
    scaled = buffer(workspace, 0)
    for batch in range(start, stop):
        sites = load_ints(layout.sites, batch * WIDTH)
        for direction in range(len(rows)):
            link = layout.first_links[batch] + 2 * direction
            block = buffer(layout.storage.blocks, layout.storage.addresses[link])
            weights = block[n_labels]
            scale = where(weights > 0.0, 1.0 / weights, 0.0)
            _copy_scaled(block, n_labels, scale, not layout.leads_forward[link], scaled)
            write_rows(rows[direction], sites, scaled)


@kernel
def _write_messages(
    layout: MessageLayout, n_labels: int, rows: Array, parents: Array, workspace: Array, start: int, stop: int
) -> None:
    """Give a range of batches their parents' `rows`. Here `parents` has an entry for each lane."""
    inherited = buffer(workspace, 0)
    for batch in range(start, stop):
        coarse_sites = load_ints(parents, (batch - start) * WIDTH)
        for direction in range(len(rows)):
            link = layout.first_links[batch] + 2 * direction
            address = layout.storage.addresses[link]
            if address:  # Otherwise it is the block that stays zero.
                block = buffer(layout.storage.blocks, address)
                read_rows(rows[direction], coarse_sites, inherited)
                _copy_scaled(inherited, n_labels, block[n_labels], not layout.leads_forward[link], block)


def _batch_ranges(messages: Messages) -> list[slice]:
    return pieces(len(messages.layout.first_links) - 1, _VECTORS_PER_TASK // messages.model.n_labels + 1)


def _workspace(n_labels: int) -> Array:
    return aligned_zeros((whole_quads(n_labels), WIDTH))


def _rows_by_site(messages: Messages) -> Array:
    model = messages.model
    n_labels = model.n_labels
    rows = aligned_zeros((len(model.field.edges.steps), len(model.site_mask), whole_quads(n_labels)))

    def read(batches: slice) -> None:
        _read_messages(messages.layout, n_labels, rows, _workspace(n_labels), batches.start, batches.stop)

    messages.pool.map(read, _batch_ranges(messages))
    return rows


def _inherit(messages: Messages, rows: Array, parents: Array) -> None:
    layout = messages.layout
    n_labels = messages.model.n_labels

    def write(batches: slice) -> None:
        lanes_parents = parents.take(layout.sites[batches.start * WIDTH : batches.stop * WIDTH])
        _write_messages(layout, n_labels, rows, lanes_parents, _workspace(n_labels), batches.start, batches.stop)

    messages.pool.map(write, _batch_ranges(messages))


def messages_from_coarse_grids(
    model: Model, pool: WorkerPool, coarse_passes: int = _FIRST_COARSE_PASSES
) -> tuple[Messages, float]:
    """A model's messages, started from those of coarser grids if it has any, and the work that those took."""
    is_large = len(model.site_mask) >= _MIN_FINE_SITES
    if not (is_lattice(model) and is_large and favours_equal_labels(model) and count_grid_lanes(model)):
        return Messages(model, pool), 0.0
    coarse, parents = coarsen(model, pool)
    if not count_grid_lanes(coarse):
        return Messages(model, pool), 0.0

    coarse_messages, work = messages_from_coarse_grids(coarse, pool, _DEEPER_PASSES)
    if coarse_messages.advance(coarse_passes, with_labels=False) is None:
        raise OutOfTime
    work += coarse_passes * coarse_messages.effort
    rows = _rows_by_site(coarse_messages)
    del coarse, coarse_messages  # Before the fine messages take their memory
    messages = Messages(model, pool, slab_rows=_SLAB_ROWS)
    _inherit(messages, rows, parents)
    return messages, work
