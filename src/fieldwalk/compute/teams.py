"""How a kernel that also runs on a GPU shares out its work. These are the CPU's forms, and `cuda` has the GPU's.

On a GPU a lane is a thread, and sixteen threads that hold one vector are a *team*. All of a team's threads run the
kernel's scalar code, each with the same values. A *block* is sixteen teams that can wait for each other. A launch has
any number of blocks, and a kernel loops over its share of the work::

    team, n_teams = place_in_launch(WIDTH)
    for batch in range(first + team, stop, n_teams):

The CPU runs the same kernel as one team that does everything.

A team's threads do not keep in step. So there must be a `sync_lanes` between one lane's write to memory and another
lane's read or write of it, and scalar code must not change a value in memory that it also reads.
"""

from fieldwalk.compute.aliases import Array, Ints, Lanes
from fieldwalk.compute.jit import inline
from fieldwalk.compute.lanes import WIDTH, lane, lane_numbers, minimum, where

TEAMS_PER_BLOCK = 16
THREADS_PER_BLOCK = TEAMS_PER_BLOCK * WIDTH


@inline
def place_in_launch(threads: int) -> tuple[int, int]:
    """With the launch divided into parts of this many threads: the number of this part, and how many there are."""
    return 0, 1


@inline
def place_in_block() -> tuple[int, int]:
    """The number of this team in its block, and how many the block has."""
    return 0, 1


@inline
def sync_lanes() -> None:
    """Wait until all of the team's lanes are here, and see what they have written."""


@inline
def sync_block() -> None:
    """Wait until all of the block's teams are here, and see what they have written."""


@inline
def group_min(x: Lanes, size: int) -> Lanes:
    """Give each lane the minimum of its group of `size` consecutive lanes, a power of two."""
    groups = lane_numbers() & -size
    minima = x
    for i in range(WIDTH):
        minima = where(groups == i & -size, minimum(minima, lane(x, i)), minima)
    return minima


@inline
def scatter_floats(array: Array, start: int, index: Ints, values: Lanes) -> None:
    """Set `array[start + index]` to `values`, except in the lanes whose index is negative. The array is flat."""
    for i in range(WIDTH):
        if lane(index, i) >= 0:
            array[start + lane(index, i)] = lane(values, i)
