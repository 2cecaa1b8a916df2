"""`fieldwalk multicut`, which takes a list of edges."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.job import Job, Outcome

_FORMATS = (".csv", ".npy")


def multicut(
    job: Job,
    edges: Annotated[
        Path, Argument(help="Text with two nodes and a cost on each line, or a .npz file with `edges` and `costs`.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Each node and its part as .csv, or just the parts as .npy.")
    ] = None,
    probabilities: Annotated[
        Path | None, Option(help="Each edge and its probability of being cut as .csv, or just the latter as .npy.")
    ] = None,
    nodes: Annotated[int | None, Option(min=0, help="The number of nodes. By default, 1 + the largest id.")] = None,
    exact: Annotated[bool, Option("--exact", help="Go on until the partition is proved optimal.")] = False,
    temperature: Annotated[float, Option(help="For the probabilities. 1 suits costs that are log odds.")] = 1.0,
    sweeps: Annotated[int | None, Option(min=1, help="The draws of each chain, for the probabilities.")] = None,
) -> Outcome:
    """Partition a graph, paying the cost of each edge that is cut."""
    from fieldwalk.io.edge_lists import read_edges, write_table

    job.check_paths([edges], (output, _FORMATS), (probabilities, _FORMATS))
    pairs, costs = read_edges(edges)
    best = fw.multicut(
        pairs,
        costs,
        n_nodes=nodes,
        exact=exact,
        probabilities=probabilities is not None,
        temperature=temperature,
        sweeps=sweeps,
        **job.options,
    )
    if output:
        write_table(output, node=best.nodes, part=best.labels)
    if probabilities and best.probabilities is not None:
        first, second = pairs.reshape(-1, 2).T
        write_table(probabilities, first=first, second=second, probability=best.probabilities)
    return best, {"edges": edges, "output": output, "probabilities": probabilities}
