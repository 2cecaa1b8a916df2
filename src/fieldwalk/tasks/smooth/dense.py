"""A fully connected CRF on a classifier's probabilities."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fieldwalk.compute.device_names import require_cpu
from fieldwalk.compute.run import Run
from fieldwalk.tasks.smooth.dense_terms import FEWER_ITERATIONS, checked_terms, dense_pictures
from fieldwalk.tasks.smooth.reader import Inputs
from fieldwalk.tasks.smooth.scene import is_lazy, line_up


def dense_crf(
    probabilities: ArrayLike,
    guide: ArrayLike | None,
    *,
    smoothness: tuple[float, float] | None = (3, 1),
    appearance: tuple[float, float, float] | None = (4, 67, 3),
    iterations: int = 5,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    label_axis: int | str | None = "auto",
    channel_axis: int | str | None = None,
    batch_axis: int | str | None = None,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
    device: str = "cpu",
) -> Any:
    """Mean-field inference in a fully connected CRF, with Potts compatibility and symmetric normalisation.

    The settings mean what pydensecrf's do. Unlike `smooth`, this estimates nothing and does not calibrate.

    Parameters
    ----------
    probabilities : array_like
        In 2D or 3D, in any layout that `smooth` takes. None counts as less than 1e-5 of its pixel's highest.
    guide : array_like or None
        An image of any bands. If it is larger than the probabilities, they are interpolated to its size.
    smoothness : (weight, sigma in pixels) or None
    appearance : (weight, sigma in pixels, sigma in the guide's own units) or None
        The default suits a guide from 0 to 255.
    iterations : int
    mask, spacing, label_axis, channel_axis, batch_axis
        As in `smooth`. With `spacing`, sigmas are in pixels of the finest axis.
    threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    ndarray of float32
        The marginals, laid out as `probabilities` was. Named and lazy arrays give results of their own kind.

    References
    ----------
    P. Krähenbühl and V. Koltun, "Efficient inference in fully connected CRFs with Gaussian edge potentials", 2011.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> guide = np.repeat([[0, 0, 0, 255, 255, 255]], 4, axis=0)
    >>> probability = np.repeat([[0.1, 0.1, 0.6, 0.7, 0.9, 0.9]], 4, axis=0)
    >>> (fw.dense_crf(probability, guide)[0] > 0.5).tolist()
    [False, False, False, True, True, True]
    """
    require_cpu(device, "dense_crf")
    terms = checked_terms(smoothness, None if guide is None else appearance, iterations)
    with Run("dense CRF", time_limit, 0, threads, progress) as run:
        given = Inputs(probabilities, guide, mask)
        scene = line_up("probabilities", given, label_axis, batch_axis, channel_axis, spacing)
        if is_lazy(scene.arrays.scores):
            from fieldwalk.batch.tiles import tiled_dense_crf

            return tiled_dense_crf(scene, terms, threads, time_limit)
        planes = [marginals for _, marginals in dense_pictures(scene, terms, run)]
        run.warn_if_cut_short(FEWER_ITERATIONS)
        return scene.as_scores(planes, scene.reader.codes)
