"""A photograph's regions. They are chosen at the size of the cues, and then compete for the exact pixels."""

from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.parsing.posterior import ParsePosterior
from fieldwalk.tasks.pace import affordable_pixels, segmenting_steps
from fieldwalk.tasks.photograph import as_photograph, time_limit_consequence
from fieldwalk.tasks.segment.duplicates import distinct_solutions
from fieldwalk.tasks.segment.found import Found


def photograph_regions(
    image: Array, mask: ArrayLike | None, channel_axis: int | None, scale: float, count: int, learned: bool, run: Run
) -> Found:
    max_pixels = affordable_pixels(run, segmenting_steps(count))
    photograph = as_photograph(image, mask, channel_axis, crop=True, max_pixels=max_pixels)
    rgb, coverage, units, frame = photograph
    posterior = ParsePosterior(rgb, scale, learned, run, coverage)
    solutions, weights = posterior.solutions(count)
    partitions = run.pool.map(posterior.to_pixels, solutions)
    rows, weights = distinct_solutions(partitions, weights, coverage)
    kept = [partitions[row] for row in rows]
    consequence = time_limit_consequence(photograph, run)
    return Found(kept, weights, posterior.borders, posterior.probability_error, rgb, units, frame, consequence)
