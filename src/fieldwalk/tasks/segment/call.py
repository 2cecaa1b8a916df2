"""Segmenting a photograph, with several answers.

Chains sample partitions of the picture's atoms, which are small regions that no strong edge crosses. A few partitions
are chosen to stand for the samples, and region competition then moves their borders onto the exact pixels.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.mcmc.alternatives import merge_duplicates
from fieldwalk.parsing.coverage import Coverage
from fieldwalk.parsing.regions.consensus import losses
from fieldwalk.parsing.regions.pixel_partition import PixelPartition
from fieldwalk.parsing.regions.region_posterior import RegionPosterior
from fieldwalk.tasks.pace import affordable_pixels, segmenting_steps
from fieldwalk.tasks.photograph import as_photograph, time_limit_consequence
from fieldwalk.tasks.segment.options import check_options
from fieldwalk.tasks.segment.result import Alternative, Segmentation

_DUPLICATE_LOSS = 0.005  # Two solutions with a smaller loss between them count as one.
_COMPARED_PIXELS = 20_000  # That loss is estimated from about this many pixels, so its cost does not grow with size.


def _losses_between(partitions: list[PixelPartition], coverage: Coverage) -> Array:
    """The loss of each partition against each other one."""
    stride = coverage.count // _COMPARED_PIXELS
    if stride % 2 == 0:
        stride += 1  # An even stride would see only every other column of most pictures.
    labels = np.array([coverage.listed(partition.labels)[::stride] for partition in partitions])
    return losses(labels, labels, areas=np.ones(labels.shape[1]))


def segment(
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    scale: float = 1.0,
    solutions: int = 1,
    cues: Literal["learned", "classic"] = "learned",
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Segmentation:
    """Divide a picture into regions, as many as it needs, by data-driven MCMC.

    Parameters
    ----------
    image : array_like of shape (rows, columns) or (rows, columns, channels)
        Grey or RGB, with or without alpha. Transparent parts are data, of one plain colour.
    mask : array_like of shape (rows, columns), optional
        False where there is no data. NaN, and the mask of a masked array, mean the same.
    scale : float
        Larger gives fewer, larger regions. From 0.5 to 2 is the useful range.
    solutions : int
        How many distinct solutions to keep. The first does not depend on it.
    cues : {"learned", "classic"}
        Whether edges come from a network trained on the Berkeley data, whose terms are non-commercial, or from filters.
    channel_axis : int, optional
        Where the channels are, if not last.
    seed, threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    Segmentation

    References
    ----------
    Tu and Zhu, "Image Segmentation by Data-Driven Markov Chain Monte Carlo", 2002.

    Barbu and Zhu, "Generalizing Swendsen-Wang to Sampling Arbitrary Posterior Probabilities", 2005.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((48, 64), 50, np.uint8)
    >>> image[:, 40:] = 200
    >>> fw.segment(image).labels[0, 37:43].tolist()
    [0, 0, 0, 1, 1, 1]
    """
    count = check_options(solutions=solutions, cues=cues, scale=scale)
    with Run("segmenting", time_limit, seed, threads, progress) as run:
        max_pixels = affordable_pixels(run, segmenting_steps(count))
        photograph = as_photograph(image, mask, channel_axis, crop=True, max_pixels=max_pixels)
        posterior = RegionPosterior(photograph.rgb, scale, cues == "learned", run, photograph.coverage)
        atom_partitions, weights = posterior.solutions(count)
        partitions = run.pool.map(posterior.to_pixels, atom_partitions)
        # Region competition may have brought two solutions together.
        distances = _losses_between(partitions, photograph.coverage)
        rows, weights = merge_duplicates(distances, weights, _DUPLICATE_LOSS, keep_first=True)
        rgb, _, units, frame = photograph
        alternatives = [
            Alternative(weight, partitions[row], units, frame) for row, weight in zip(rows, weights.tolist())
        ]
        return Segmentation(
            weight=alternatives[0].weight,
            _partition=partitions[0],
            _units=units,
            _frame=frame,
            alternatives=alternatives,
            stopped=run.warn_if_cut_short(time_limit_consequence(photograph, run)),
            _rgb=rgb,
            _borders=posterior.borders,
        )
