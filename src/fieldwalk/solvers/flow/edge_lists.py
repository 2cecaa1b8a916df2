"""The kernels that make a network from a list of edges, and cut all of it."""

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.workers import await_tasks, first_task, next_task
from fieldwalk.solvers.flow.cut import Division, count_parts, cut_part
from fieldwalk.solvers.flow.network import FIRST_ARC, FREE, SINK, Network, index


@kernel
def count_arcs(network: Network, pairs: Array) -> int:
    """Add each edge to the `first_arc` of both its ends. Return the largest difference between two ends."""
    reach = 0
    for edge in range(len(pairs)):
        i = index(pairs[edge, 0])
        j = index(pairs[edge, 1])
        network.nodes[i].first_arc += i != j
        network.nodes[j].first_arc += i != j
        reach = max(reach, abs(i - j))
    return reach


@kernel
def start_nodes(network: Network, from_source: Array, to_sink: Array, max_capacity: float) -> None:
    """Make every node a member, and turn its count of arcs into the end of its range of arcs."""
    nodes = network.nodes
    stop = FIRST_ARC
    for node in range(len(from_source)):
        stop += index(nodes[node].first_arc)
        nodes[node].first_arc = stop
        nodes[node].excess = min(from_source[node], max_capacity) - min(to_sink[node], max_capacity)
        nodes[node].tree = SINK if nodes[node].excess < 0 else FREE
    nodes[len(from_source)].first_arc = stop


@kernel
def add_arcs(network: Network, pairs: Array, capacities: Array, max_capacity: float) -> None:
    """Fill each node's range of arcs backwards, so that its `first_arc` is right once all edges are in."""
    nodes = network.nodes
    records = network.arcs.records
    for edge in range(len(pairs)):
        i = index(pairs[edge, 0])
        j = index(pairs[edge, 1])
        if i == j:
            continue
        nodes[i].first_arc -= 1
        nodes[j].first_arc -= 1
        arc_ij = nodes[i].first_arc
        arc_ji = nodes[j].first_arc
        records[arc_ij].residual = min(capacities[edge, 0], max_capacity)
        records[arc_ij].head = j
        records[arc_ij].twin = arc_ji
        records[arc_ji].residual = min(capacities[edge, capacities.shape[1] - 1], max_capacity)
        records[arc_ji].head = i
        records[arc_ji].twin = arc_ij


@kernel
def cut_network(task_counters: Array, worker: int, network: Network, members: Array, division: Division) -> None:
    """One worker's part in a cut."""
    ticket = first_task(task_counters)
    n_earlier_tasks = 0
    for level in range(division.n_levels):
        n_tasks = count_parts(division, level)
        while ticket < n_earlier_tasks + n_tasks:
            if not await_tasks(task_counters, n_earlier_tasks):
                return
            cut_part(task_counters, network, members, division, level, ticket - n_earlier_tasks)
            ticket = next_task(task_counters)
        n_earlier_tasks += n_tasks
    await_tasks(task_counters, n_earlier_tasks)


@kernel
def cut_edges(pairs: Array, capacities: Array, on_sink_side: Array) -> float:
    """The capacity of the edges that lead from the source's side to the sink's."""
    total = 0.0
    for edge in range(len(pairs)):
        first_on_sink_side = on_sink_side[index(pairs[edge, 0])]
        if first_on_sink_side != on_sink_side[index(pairs[edge, 1])]:
            total += capacities[edge, capacities.shape[1] - 1 if first_on_sink_side else 0]
    return total
