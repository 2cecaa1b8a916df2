"""Cleaning a classifier's noisy map."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from numpy.typing import ArrayLike

from fieldwalk.compute.device_names import require_cpu
from fieldwalk.compute.run import Run
from fieldwalk.models.pairwise import Pairwise
from fieldwalk.tasks.smooth.in_memory import InMemory
from fieldwalk.tasks.smooth.plan import Plan, checked_options
from fieldwalk.tasks.smooth.reader import Inputs
from fieldwalk.tasks.smooth.result import Smoothed
from fieldwalk.tasks.smooth.scene import is_lazy, line_up
from fieldwalk.tasks.smooth.steps import solve, unsmoothed
from fieldwalk.tasks.smooth.survey import with_codes, working_bytes

_SIEVE_BYTES = 40  # For each pixel


def smooth(
    probabilities: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    guide: ArrayLike | None = None,
    known: ArrayLike | None = None,
    weight: float | str = "auto",
    pairwise: Pairwise | None = None,
    min_size: int | None = None,
    connectivity: int | None = None,
    keep: Collection[int] | int | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    label_axis: int | str | None = "auto",
    channel_axis: int | str | None = None,
    batch_axis: int | str | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
    device: str = "cpu",
) -> Smoothed:
    """Turn a per-pixel classification, in 2D or 3D, into a clean map. Give one of the first three arguments.

    The scores' speckle, blur and bias are measured, and only those are undone: a map with none comes back as it is.
    Arrays may be NumPy's, tensors or xarray's. Dask and Zarr arrays are smoothed by the tile, with a lazy result.

    Parameters
    ----------
    probabilities, logits : array_like
        Each class's score at each pixel, or one class's against the rest. A pixel has no data if all of its scores
        are NaN, or all of its several probabilities are 0.
    labels : array_like of whole numbers
        A hard map, in any class codes. NaN, or a masked array's mask, marks no data.
    guide : array_like, optional
        An image of any bands, in whose edges the classes' borders are likely to lie. If it is larger than the
        scores, they are interpolated to its size.
    known : array_like of class codes, optional
        −1 where unknown. The other pixels keep their class, choose the strength and calibrate the probabilities.
    weight : float or "auto"
        A number asks for the best labelling of a nearest-neighbour field, in which one edge of border costs that
        many nats: the units of −log probability.
    pairwise : Potts, Linear, Quadratic or (classes, classes) table, optional
        What `weight` multiplies in that field, for classes that are ordered or cannot meet.
    min_size : int, optional
        After smoothing, patches of fewer pixels join a neighbour. With `weight=0` that is all that happens.
    connectivity : int, optional
        Which pixels form such a patch: 4 or 8 neighbours in 2D and 6, 18 or 26 in 3D; or the most axes that a step
        may move along, as in scikit-image. By default diagonals count.
    keep : class code or collection of them, optional
        Classes to leave alone. They neither lose pixels nor gain any.
    mask : array_like of bool, optional
        False where there is no data.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    label_axis : int, str or None
        Where the classes are, or None if the scores are one class's. By default it is read from the axes' names, the
        sums, the guide's shape and the sizes, and the call is refused if those leave a doubt.
    channel_axis : int or str, optional
        Where the guide's bands are, if its shape does not say.
    batch_axis : int or str, optional
        The axis of independent pictures, in the scores and the guide.
    seed, threads, time_limit, progress
        As in `minimize`.

    Returns
    -------
    Smoothed
        Or for a Dask or Zarr array, `TiledSmoothed`.

    Warns
    -----
    TimeLimitWarning
        If time ran out. What was not reached keeps its raw labels, and patches under `min_size` may remain.

    References
    ----------
    P. Krähenbühl and V. Koltun, "Efficient inference in fully connected CRFs with Gaussian edge potentials", 2011,
    for mean field by filtering.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> truth = np.add.outer(np.arange(60), np.arange(80)) // 50
    >>> logits = np.eye(3)[truth] + np.random.default_rng(0).normal(0, 0.6, (60, 80, 3))
    >>> result = fw.smooth(logits=logits)
    >>> bool((result.labels == truth).mean() > 0.98)
    True
    """
    require_cpu(device, "smooth")
    forms = {"probabilities": probabilities, "logits": logits, "labels": labels}
    given = [kind for kind, scores in forms.items() if scores is not None]
    if len(given) != 1:
        raise ValueError("smooth takes exactly one of probabilities, logits and labels")
    kind = given[0]
    with Run("smoothing", time_limit, seed, threads, progress) as run:
        scene = line_up(kind, Inputs(forms[kind], guide, mask, known), label_axis, batch_axis, channel_axis, spacing)
        ndim = len(scene.reader.shape)
        options = checked_options(ndim, weight, pairwise, keep, min_size, connectivity, spacing is not None)
        if is_lazy(scene.arrays.scores):
            from fieldwalk.batch.tiles import TiledSmoothed

            return TiledSmoothed(scene, options, run, threads, time_limit)  # type: ignore[return-value]

        scene.check_fits(len(scene.reader.codes))
        readers = with_codes(scene.readers(), InMemory(scene.arrays, run.pool))
        classes = len(readers[0].codes)
        scene.check_fits(
            classes, working_bytes(classes) if options.minimises else _SIEVE_BYTES * (options.min_size > 1)
        )
        scene = scene.copied()  # Some of the result is worked out only when it is asked for.
        backend = InMemory(scene.arrays, run.pool)
        plans = [Plan(reader, options) for reader in readers]
        fallbacks = [unsmoothed(plan, backend, run) for plan in plans]
        answers = []
        for number in range(len(plans)):
            run.report(f"picture {number + 1} of {len(plans)}" * (len(plans) > 1), number / len(plans))
            plans[number], answer = solve(plans[number], fallbacks[number], backend, run)
            fallbacks[number] = None  # To free its memory
            answers.append(answer)
        stopped = run.warn_if_cut_short("some or all of the map may be unsmoothed")
        return Smoothed(scene, plans, answers, stopped, run.pool.threads)
