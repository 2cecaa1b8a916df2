"""A photograph's regions. They are chosen at the size of the cues, and then compete for the exact pixels."""

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.alternatives import merge_duplicates
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.posterior import ParsePosterior
from fieldwalk.parsing.regions.consensus import losses
from fieldwalk.parsing.regions.pixel_partition import PixelPartition
from fieldwalk.tasks.pace import affordable_pixels, segmenting_steps
from fieldwalk.tasks.photograph import as_photograph, time_limit_consequence
from fieldwalk.tasks.segment.found import Found

_DUPLICATE_LOSS = 0.005  # Two solutions with a smaller loss between them count as one.
_COMPARED_PIXELS = 20_000  # That loss is estimated from about this many pixels, so its cost does not grow with size.


def _losses_between(partitions: list[PixelPartition], coverage: Coverage) -> Array:
    """The loss of each partition against each other one."""
    stride = coverage.count // _COMPARED_PIXELS
    if stride % 2 == 0:
        stride += 1  # An even stride would see only every other column of most pictures.
    labels = np.array([coverage.listed(partition.labels)[::stride] for partition in partitions])
    return losses(labels, labels, areas=np.ones(labels.shape[1]))


def photograph_regions(
    image: Array, mask: ArrayLike | None, channel_axis: int | None, scale: float, count: int, learned: bool, run: Run
) -> Found:
    max_pixels = affordable_pixels(run, segmenting_steps(count))
    photograph = as_photograph(image, mask, channel_axis, crop=True, max_pixels=max_pixels)
    rgb, coverage, units, frame = photograph
    posterior = ParsePosterior(rgb, scale, learned, run, coverage)
    solutions, weights = posterior.solutions(count)
    partitions = run.pool.map(posterior.to_pixels, solutions)
    # Region competition may have brought two solutions together.
    rows, weights = merge_duplicates(_losses_between(partitions, coverage), weights, _DUPLICATE_LOSS, keep_first=True)
    kept = [partitions[row] for row in rows]
    consequence = time_limit_consequence(photograph, run)
    return Found(kept, weights, posterior.borders, posterior.probability_error, rgb, units, frame, consequence)
