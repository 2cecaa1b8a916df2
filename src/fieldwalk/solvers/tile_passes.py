"""The kernel of TRW-S for a lattice on a GPU. `message_passes` has the method, and the argument for its bound.

Sites are visited in the order of `Tiles`. A launch takes the tiles of one colour, each block takes a tile at a time,
and its teams share out the sites of one level after another.

Here the lanes are spread over labels. A *group* of lanes holds one site, so a team holds several sites if they have
few labels, and takes a site's labels in *chunks* of sixteen if it has many. Lanes past the last label repeat it.
"""

from math import inf
from typing import NamedTuple

from fieldwalk.compute.aliases import Array, Buffer, Ints, Lanes
from fieldwalk.compute.jit import inline, kernel
from fieldwalk.compute.lanes import (
    WIDTH,
    absolute,
    any_lane,
    bits,
    floats,
    ints,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    where,
)
from fieldwalk.compute.memory import buffer, gather, scatter
from fieldwalk.compute.teams import (
    THREADS_PER_BLOCK,
    group_min,
    place_in_block,
    place_in_launch,
    scatter_floats,
    sync_block,
    sync_lanes,
)
from fieldwalk.models.cells import Tiles
from fieldwalk.models.costs import Link
from fieldwalk.models.costs.spread import pair_terms, window
from fieldwalk.models.field import Field
from fieldwalk.models.lines import lattice_link
from fieldwalk.solvers.message_passes import belief_error


class TileJob(NamedTuple):
    """The messages, settings and outputs of `pass_tiles`. The field's unary costs have had their minima taken out."""

    messages: Array
    """(directions, sites, labels), flattened. An edge holds one message, at its first site."""
    group_bits: int
    """A group has 2 ** this many lanes."""
    n_chunks: int
    max_message: float
    message_roundings: int
    labels: Array
    bounds: Array
    """(tiles, teams of a block): shares of the bound. Only a pass that chooses labels fills them."""
    workspaces: Array
    """A row for each team: a vector for each chunk of a belief, and then the same for a message's costs."""


class _Arc(NamedTuple):
    """One arc from each of a team's sites."""

    link: Link
    """Its weight is 0 where either end is dead."""
    others: Ints
    is_ahead: Lanes
    """1 where there is an edge, and this pass reaches its other end later. Otherwise 0."""
    messages_start: int
    rows: Ints
    """Where the edges' messages start, from `messages_start`."""


@kernel
def take_out_minima(unary: Array) -> None:
    thread, n_threads = place_in_launch(1)
    for site in range(thread, len(unary), n_threads):
        min_cost = unary[site, 0]
        for label in range(unary.shape[1]):
            min_cost = min(min_cost, unary[site, label])
        for label in range(unary.shape[1]):
            unary[site, label] -= min_cost


@inline
def _labels(field: Field, job: TileJob, chunk: int) -> Ints:
    """The label that each lane holds in a chunk."""
    in_group = lane_numbers() & ((1 << job.group_bits) - 1)
    return minimum(in_group + chunk * WIDTH, field.cost.size - 1)


@inline
def _arc(field: Field, ranks: Array, sites: Ints, number: int, forward: bool) -> _Arc:
    direction = number >> 1
    backward = number & 1
    step = field.edges.steps[direction]
    others = sites + (-step if backward else step)
    first_sites = others if backward else sites
    link = lattice_link(field.edges, number, first_sites)
    own_ranks = gather(ranks, 0, sites)
    other_ranks = gather(ranks, 0, others)
    weight = where(minimum(own_ranks, other_ranks) < 0.0, 0.0, link.weight)
    lead = other_ranks - own_ranks if forward else own_ranks - other_ranks
    is_ahead = where(weight == 0.0, 0.0, where(lead > 0.0, 1.0, 0.0))
    n_labels = field.cost.size
    return _Arc(Link(weight, link.table), others, is_ahead, direction * len(ranks) * n_labels, first_sites * n_labels)


@inline
def _sum_belief(field: Field, ranks: Array, job: TileJob, sites: Ints, forward: bool, belief: Buffer) -> tuple:
    """Fill in `belief`. Return its minimum, and each site's number of edges, in all and ahead."""
    for chunk in range(job.n_chunks):
        belief[chunk] = gather(field.unary, 0, sites * field.cost.size + _labels(field, job, chunk))
    n_edges = floats(0)
    n_ahead = floats(0)
    for number in range(2 * len(field.edges.steps)):
        arc = _arc(field, ranks, sites, number, forward)
        n_edges += where(arc.link.weight == 0.0, 0.0, 1.0)
        n_ahead += arc.is_ahead
        for chunk in range(job.n_chunks):  # Where there is no edge, the message stays 0.
            belief[chunk] += gather(job.messages, arc.messages_start, arc.rows + _labels(field, job, chunk))
    min_belief = floats(inf)
    for chunk in range(job.n_chunks):
        min_belief = minimum(belief[chunk], min_belief)
    return group_min(min_belief, 1 << job.group_bits), n_edges, n_ahead


@inline
def _choose_labels(field: Field, ranks: Array, job: TileJob, sites: Ints, forward: bool) -> None:
    """Label the sites, given the labels already chosen behind them and the messages from ahead."""
    min_cost = floats(inf)
    best = floats(0)
    for chunk in range(job.n_chunks):
        labels = _labels(field, job, chunk)
        cost = gather(field.unary, 0, sites * field.cost.size + labels)
        for number in range(2 * len(field.edges.steps)):
            arc = _arc(field, ranks, sites, number, forward)
            message = gather(job.messages, arc.messages_start, arc.rows + labels)
            other_labels = maximum(gather(job.labels, 0, arc.others), 0.0)
            cost += where(arc.is_ahead > 0.0, message, pair_terms(field.cost, arc.link, floats(labels), other_labels))
        best = where(cost < min_cost, floats(labels), best)
        min_cost = minimum(cost, min_cost)
    group_size = 1 << job.group_bits
    chosen = group_min(where(min_cost == group_min(min_cost, group_size), best, inf), group_size)
    is_dead = gather(ranks, 0, sites) < 0.0
    scatter(job.labels, sites, ints(where(is_dead, -1.0, chosen)))


@inline
def _send_message(field: Field, job: TileJob, arc: _Arc, min_belief: Lanes, gamma: Lanes, workspace: Array) -> Lanes:
    """Replace the message from ahead with the one that goes the other way. Return the minimum that was taken out."""
    n_labels = field.cost.size
    belief = buffer(workspace, 0)
    costs = belief + job.n_chunks
    min_cost = floats(inf)
    for chunk in range(job.n_chunks):
        incoming = gather(job.messages, arc.messages_start, arc.rows + _labels(field, job, chunk))
        costs[chunk] = (belief[chunk] - min_belief) * gamma - incoming
        min_cost = minimum(costs[chunk], min_cost)
    min_cost = group_min(min_cost, 1 << job.group_bits)
    sync_lanes()  # From here on, lanes read each other's costs.

    # Each label b looks at a window of labels a round it, which is moved inwards at the ends.
    radius, ceiling = window(field.cost, arc.link)
    window_size = min(2 * radius + 1, n_labels)
    first_lanes = lane_numbers() & -(1 << job.group_bits)
    for chunk in range(job.n_chunks):
        b = _labels(field, job, chunk)
        first_a = minimum(maximum(b - radius, 0), n_labels - window_size)
        message = minimum(ceiling, job.max_message)
        for i in range(window_size):
            a = first_a + i
            cost = gather(workspace, job.n_chunks * WIDTH, first_lanes + a) - min_cost
            message = minimum(cost + pair_terms(field.cost, arc.link, floats(a), floats(b)), message)
        scatter_floats(job.messages, arc.messages_start, where(arc.is_ahead > 0.0, arc.rows + b, -1), message)
    sync_lanes()
    return min_cost


@inline
def _visit(field: Field, ranks: Array, job: TileJob, sites: Ints, forward: bool, workspace: Array) -> Lanes:
    """Send the messages of a team's sites. Return each site's share of the bound, in every lane of its group."""
    min_belief, n_edges, n_ahead = _sum_belief(field, ranks, job, sites, forward, buffer(workspace, 0))
    relative_error = belief_error(n_edges, job.message_roundings)
    gamma = (1.0 - relative_error) / maximum(maximum(n_ahead, n_edges - n_ahead), 1.0)
    bound = min_belief * (1.0 - relative_error)
    for number in range(2 * len(field.edges.steps)):
        arc = _arc(field, ranks, sites, number, forward)
        if any_lane(arc.is_ahead > 0.0):
            min_cost = _send_message(field, job, arc, min_belief, gamma, workspace)
            bound += where(arc.is_ahead > 0.0, min_cost - absolute(min_cost) * relative_error, 0.0)
    return bound


@kernel
def pass_tiles(
    field: Field, tiles: Tiles, job: TileJob, first_tile: int, stop_tile: int, forward: bool, with_labels: bool
) -> None:
    """One colour's part in a pass. `tiles.sites` is viewed as float32, since `gather` would round large ints."""
    block, n_blocks = place_in_launch(THREADS_PER_BLOCK)
    team, n_teams = place_in_block()
    workspace = job.workspaces[block * n_teams + team]
    n_levels = len(tiles.level_starts) - 1
    sites_per_team = WIDTH >> job.group_bits
    groups = lane_numbers() >> job.group_bits
    is_first_of_group = groups << job.group_bits == lane_numbers()
    for tile in range(first_tile + block, stop_tile, n_blocks):
        bound = 0.0
        for step in range(n_levels):
            level = step if forward else n_levels - 1 - step
            stop = tiles.level_starts[level + 1]
            for first in range(tiles.level_starts[level] + team * sites_per_team, stop, n_teams * sites_per_team):
                places = groups + first
                listed = bits(gather(tiles.sites, tile * tiles.sites.shape[1], minimum(places, stop - 1)))
                sites = where(places < stop, listed, field.dead)
                if with_labels:
                    _choose_labels(field, tiles.ranks, job, sites, forward)
                site_bounds = _visit(field, tiles.ranks, job, sites, forward, workspace)
                if with_labels:
                    bound += lane_sum(where(is_first_of_group, site_bounds, 0.0))
            sync_block()
        job.bounds[tile, team] = bound
