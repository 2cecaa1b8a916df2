"""Segmenting a photograph, a raster or a volume, with several answers.

Chains sample partitions of the picture's atoms, which are small regions that no strong edge crosses. A few partitions
are chosen to stand for the samples. A photograph and a raster differ in their atoms and their likelihood.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.run import Run
from fieldwalk.tasks.axes import image_axes
from fieldwalk.tasks.images import unmasked
from fieldwalk.tasks.segment.from_photograph import photograph_regions
from fieldwalk.tasks.segment.from_raster import raster_regions
from fieldwalk.tasks.segment.kinds import is_photograph
from fieldwalk.tasks.segment.options import check_options
from fieldwalk.tasks.segment.result import Alternative, Segmentation


def segment(
    image: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    scale: float = 1.0,
    solutions: int = 1,
    kind: Literal["auto", "photograph", "raster"] = "auto",
    cues: Literal["learned", "classic"] = "learned",
    spacing: ArrayLike | None = None,
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Segmentation:
    """Divide a picture or a volume into regions, as many as it needs, by data-driven MCMC.

    A photograph is divided as people would divide it, into a few large regions. A raster of measurements is divided
    into regions as small as its data support, given the noise that it is found to have.

    Parameters
    ----------
    image : array_like
        2D or 3D, with any number of bands in any units. A photograph's transparent parts are data, of one plain colour.
    mask : array_like, optional
        Of the image's shape, without bands. False where there is no data. NaN and masked arrays mean the same.
    scale : float
        Larger gives fewer, larger regions. From 0.5 to 2 is the useful range.
    solutions : int
        How many distinct solutions to keep. The first does not depend on it.
    kind : {"auto", "photograph", "raster"}
        "auto" takes a 2D image without `spacing` for a photograph if it is grey or RGB. It may have alpha, which is a
        second or fourth band without noise. Say "raster" for a map or scan of one or three bands.
    cues : {"learned", "classic"}
        Whether a photograph's edges come from a network trained on the Berkeley data, whose terms are non-commercial,
        or from filters. A raster never uses the network.
    spacing : sequence of float, optional
        The size of a raster's pixel along each axis.
    channel_axis : int, optional
        Where the bands are. Without it, bands are told from slices by `mask`, `spacing`, the shape or the values, and
        an array that leaves this in doubt is refused.
    seed, threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    Segmentation

    References
    ----------
    Tu and Zhu, "Image Segmentation by Data-Driven Markov Chain Monte Carlo", 2002.

    Barbu and Zhu, "Generalizing Swendsen-Wang to Sampling Arbitrary Posterior Probabilities", 2005.

    Green, Berman, Switzer and Craig, "A Transformation for Ordering Multispectral Data in Terms of Image Quality with
    Implications for Noise Removal", 1988.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((48, 64), 50, np.uint8)
    >>> image[:, 40:] = 200
    >>> fw.segment(image).labels[0, 37:43].tolist()
    [0, 0, 0, 1, 1, 1]

    Eight noisy bands, of which one shows a small field:

    >>> cube = np.random.default_rng(0).normal(size=(40, 40, 8))
    >>> cube[10:15, 20:26, 5] += 8
    >>> [region.area for region in fw.segment(cube, channel_axis=-1).regions]
    [1570, 30]
    """
    count = check_options(solutions=solutions, cues=cues, scale=scale)
    with Run("segmenting", time_limit, seed, threads, progress) as run:
        image = image if isinstance(image, np.ma.MaskedArray) else unmasked(image, "image")
        ndim, channel_axis = image_axes(image, channel_axis, mask, spacing)
        if is_photograph(image, mask, ndim, spacing, channel_axis, kind):
            found = photograph_regions(image, mask, channel_axis, scale, count, cues == "learned", run)
        else:
            found = raster_regions(image, mask, ndim, spacing, channel_axis, scale, count, run)
        alternatives = [
            Alternative(weight, partition, found.units, found.frame)
            for weight, partition in zip(found.weights.tolist(), found.partitions)
        ]
        return Segmentation(
            weight=alternatives[0].weight,
            _partition=found.partitions[0],
            _units=found.units,
            _frame=found.frame,
            alternatives=alternatives,
            stopped=run.warn_if_cut_short(found.consequence),
            probability_error=found.probability_error,
            _rgb=found.rgb,
            _borders=found.borders,
        )
