"""The message layout of a grid: a raster scan, skewed so that sixteen sites can go at once.

The grid is read as rows along its last axis, and is cut into sixteen strips of columns, one to a lane. Each lane
runs one row behind the lane before it. So the batch at (skewed row r, column x) holds, in lane l, the site at
(row r − l, column l · strip width + x), and every site follows the neighbours that precede it in a raster scan.

Where an edge crosses from one strip to the next, its ends are in adjacent lanes. The far end then reads the shared
block one element along, so no message is ever shuffled.

For threads, the skewed rows are cut into slabs. The slabs go first, at the same time, and then the separators
between them, which are thick enough that no edge joins two slabs.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.lanes import WIDTH, minimum, where
from fieldwalk.compute.memory import aligned_zeros, buffer, gather, load_ints
from fieldwalk.compute.workers import WorkerPool, pieces
from fieldwalk.models.chains import make_schedule
from fieldwalk.models.field import Field
from fieldwalk.models.grid import Grid, is_lattice
from fieldwalk.models.lines import lattice_link
from fieldwalk.models.model import Model
from fieldwalk.solvers.message_layout import GridStorage, MessageLayout

_MIN_STRIP_WIDTH = 2  # In narrower strips, every edge along a row would cross to another lane.
_MIN_OCCUPANCY = 0.25  # With a smaller share of the lanes on live sites, the grid is laid out as a graph.

_ELEMENTS_PER_TASK = 2**19  # When a layout is filled in. Most of the time goes on touching new memory.

# More slabs occupy more threads, but a pass carries information across fewer rows. The count depends on the grid
# alone, so that the number of threads cannot change the result.
_MAX_SLABS = 128
SLAB_ROWS = 192
"""The fewest rows in a slab, for messages that have far to travel."""
_MIN_SLAB_TO_SEPARATOR_RATIO = 8
_EXTRA_ROWS_FOR_TWO_SLABS = 48  # A short grid still gets two slabs, once it exceeds that ratio by this many rows.


class _Geometry(NamedTuple):
    """How a grid's padded sites fall into rows and strips."""

    first_site: int
    n_rows: int
    row_length: int
    strip_width: int


class _BlockSizes(NamedTuple):
    """The parts of `GridStorage.blocks`, in elements."""

    block: int
    """A message and its weights."""
    padding: int
    """The zeros on each side of a block that is read one element along."""
    header: int
    """A block that stays zero, for the links that lead off the grid, and its padding."""
    skewed_row: int
    """The blocks of one skewed row. Along each direction, at most one changes lane, and it is padded on both sides."""


def _block_sizes(n_labels: int, strip_width: int, n_directions: int) -> _BlockSizes:
    block = (n_labels + 1) * WIDTH
    skewed_row = n_directions * (strip_width * block + 2 * WIDTH)
    return _BlockSizes(block=block, padding=WIDTH, header=block + WIDTH, skewed_row=skewed_row)


@kernel
def _fill_layout(
    field: Field,
    site_mask: Array,
    layout: MessageLayout,
    geometry: _Geometry,
    sizes: _BlockSizes,
    row_ranks: Array,
    offsets: Array,
    first_row: int,
    stop_row: int,
) -> None:
    """For some skewed rows, list each batch's sites, and give each pair of facing links a block with their weights.

    Skewed row r is the `row_ranks[r]`-th to be visited. Arc 2k moves by `offsets[k]`, in (rows, columns).
    """
    strip_width = geometry.strip_width
    degree = 2 * len(offsets)
    for skewed_row in range(first_row, stop_row):
        address = sizes.header + skewed_row * sizes.skewed_row
        for x in range(strip_width):
            batch = row_ranks[skewed_row] * strip_width + x
            for lane in range(WIDTH):
                row = skewed_row - lane
                column = lane * strip_width + x
                if 0 <= row < geometry.n_rows and column < geometry.row_length:
                    layout.sites[batch * WIDTH + lane] = geometry.first_site + row * geometry.row_length + column
                else:
                    layout.sites[batch * WIDTH + lane] = field.dead
            sites = load_ints(layout.sites, batch * WIDTH)

            for direction in range(len(offsets)):
                far_x = x + offsets[direction, 1]
                lane_shift = 0
                if far_x >= strip_width:
                    lane_shift = 1
                elif far_x < 0:
                    lane_shift = -1
                far_x -= lane_shift * strip_width
                far_skewed_row = skewed_row + offsets[direction, 0] + lane_shift
                if not 0 <= far_skewed_row < len(row_ranks):
                    continue
                far_batch = row_ranks[far_skewed_row] * strip_width + far_x

                near_link = batch * degree + 2 * direction
                far_link = far_batch * degree + 2 * direction + 1
                layout.leads_forward[near_link] = far_batch > batch
                layout.leads_forward[far_link] = far_batch < batch

                padding = sizes.padding if lane_shift != 0 else 0
                address += padding
                storage = layout.storage
                storage.addresses[near_link] = address
                storage.addresses[far_link] = address - lane_shift
                near_mask = gather(site_mask, 0, sites)
                far_mask = gather(site_mask, field.edges.steps[direction], sites)
                has_dead_end = minimum(near_mask, far_mask) < 0.0
                weights = lattice_link(field.edges, 2 * direction, sites).weight
                buffer(storage.blocks, address)[field.cost.size] = where(has_dead_end, 0.0, weights)
                address += sizes.block + padding


def _count_slabs(n_skewed_rows: int, separator_rows: int, slab_rows: int) -> int:
    """A power of two, so that the slabs share evenly among the usual numbers of threads."""
    rows_by_ratio = _MIN_SLAB_TO_SEPARATOR_RATIO * separator_rows
    n_full_slabs = n_skewed_rows // max(slab_rows, rows_by_ratio)
    min_slabs = 2 if n_skewed_rows > rows_by_ratio + _EXTRA_ROWS_FOR_TWO_SLABS else 1
    wanted = max(n_full_slabs, min_slabs)
    power_of_two = 2 ** (wanted.bit_length() - 1)
    return min(power_of_two, _MAX_SLABS)


def _split_rows(n_skewed_rows: int, separator_rows: int, slab_rows: int) -> tuple[list[Array], list[Array]]:
    """The skewed rows of each slab, and those of each separator."""
    n_slabs = _count_slabs(n_skewed_rows, separator_rows, slab_rows)
    first_part, *later_parts = np.array_split(np.arange(n_skewed_rows), n_slabs)
    slabs = [first_part] + [part[separator_rows:] for part in later_parts]
    separators = [part[:separator_rows] for part in later_parts]
    return slabs, separators


def _geometry(grid: Grid) -> _Geometry:
    row_length = grid.padded[grid.axes[-1]]
    n_rows = (len(grid.site_mask) - 2 * grid.margin) // row_length
    return _Geometry(grid.margin, n_rows, row_length, strip_width=ceil(row_length / WIDTH))


def count_grid_lanes(model: Model) -> int:
    """The lanes in all batches of a model's layout as a grid. 0 if it is no grid, or too thin or sparse a one."""
    if not is_lattice(model):
        return 0
    geometry = _geometry(model)
    n_lanes = (geometry.n_rows + WIDTH - 1) * geometry.strip_width * WIDTH
    n_live = np.count_nonzero(model.site_mask == 0)
    return 0 if geometry.strip_width < _MIN_STRIP_WIDTH or n_live < _MIN_OCCUPANCY * n_lanes else n_lanes


def lay_out_grid(grid: Grid, pool: WorkerPool, slab_rows: int) -> MessageLayout:
    """The layout of a grid for which `count_grid_lanes` is not 0."""
    last_axis = grid.axes[-1]
    geometry = _geometry(grid)
    row_length = geometry.row_length
    strip_width = geometry.strip_width
    n_skewed_rows = geometry.n_rows + WIDTH - 1
    n_batches = n_skewed_rows * strip_width

    column_offsets = np.array(grid.offsets)[:, last_axis]
    row_offsets = (grid.field.edges.steps - column_offsets) // row_length
    offsets = np.column_stack([row_offsets, column_offsets])
    # An edge spans its own rows, and one more skewed row if it changes lane.
    separator_rows = int(abs(offsets).sum(axis=1).max())
    slabs, separators = _split_rows(n_skewed_rows, separator_rows, slab_rows)
    phases = [[len(rows) * strip_width for rows in slabs]]
    if separators:
        phases.append([len(rows) * strip_width for rows in separators])

    sizes = _block_sizes(grid.n_labels, strip_width, len(offsets))
    degree = 2 * len(offsets)
    n_links = n_batches * degree
    storage = GridStorage(
        blocks=aligned_zeros(sizes.header + n_skewed_rows * sizes.skewed_row),
        addresses=np.zeros(n_links, np.int64),
    )
    layout = MessageLayout(
        sites=np.empty(n_batches * WIDTH, np.int32),
        first_links=np.arange(n_batches + 1) * degree,
        leads_forward=np.zeros(n_links, bool),
        storage=storage,
        schedule=make_schedule([phases], np.zeros(0), degree),
    )
    row_ranks = np.argsort(np.concatenate(slabs + separators))

    def fill(rows: slice) -> None:
        _fill_layout(grid.field, grid.site_mask, layout, geometry, sizes, row_ranks, offsets, rows.start, rows.stop)

    pool.map(fill, pieces(n_skewed_rows, _ELEMENTS_PER_TASK // sizes.skewed_row + 1))
    return layout
