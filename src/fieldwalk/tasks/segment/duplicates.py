"""Merging the solutions of a photograph that look alike once they are carried to the pixels."""

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.mcmc.alternatives import Choice, merge_duplicates
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.regions.consensus import losses
from fieldwalk.parsing.regions.pixel_partition import PixelPartition

_DUPLICATE_LOSS = 0.005  # Two partitions with a smaller loss between them count as one.
_COMPARED_PIXELS = 20_000  # That loss is estimated from about this many pixels, so its cost does not grow with size.


def _losses_between(partitions: list[PixelPartition], coverage: Coverage) -> Array:
    """The loss of each partition against each other one."""
    stride = coverage.count // _COMPARED_PIXELS
    if stride % 2 == 0:
        stride += 1  # An even stride would see only every other column of most pictures.
    labels = np.array([coverage.listed(partition.labels)[::stride] for partition in partitions])
    return losses(labels, labels, areas=np.ones(labels.shape[1]))


def distinct_solutions(
    partitions: list[PixelPartition], weights: Array, coverage: Coverage, same_objects: Array | bool = True
) -> Choice:
    """Those that are no copy of an earlier one, each with its copies' weight. `same_objects` is for each pair."""
    between = np.where(same_objects, _losses_between(partitions, coverage), np.inf)
    return merge_duplicates(between, weights, _DUPLICATE_LOSS, keep_first=True)
