"""Cleaning a classifier's noisy map."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.inference.run import Run
from fieldwalk.models.checks import check_memory
from fieldwalk.models.pairwise import Pairwise
from fieldwalk.tasks.guide import guide_moments, guide_scales
from fieldwalk.tasks.recipe import Recipe, Smoothed
from fieldwalk.tasks.weighting import tally

if TYPE_CHECKING:
    from fieldwalk.batch.tiles import TiledSmoothed


def smooth(
    probabilities: ArrayLike | None = None,
    *,
    logits: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    guide: ArrayLike | None = None,
    weight: float | str = "auto",
    pairwise: Pairwise | None = None,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    label_axis: int = -1,
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> "Smoothed | TiledSmoothed":
    """Turn a per-pixel classification, in 2D or 3D, into a clean map. Give one of the first three arguments.

    If that is a Dask or Zarr array, it is smoothed in overlapping tiles and the result is lazy.

    Parameters
    ----------
    probabilities, logits : array_like of shape (*shape, classes)
        A pixel has no data if all of its scores are NaN, or all of its probabilities are 0.
    labels : array_like of whole numbers
        A hard map, in any class codes. NaN, or a masked array's mask, marks no data.
    guide : array_like of shape `shape` or (*shape, bands), optional
        An image in whose edges the classes' borders are likely to lie.
    weight : float or "auto"
        What one edge of border costs, in nats: the units of −log probability. "auto" estimates it from the data.
    pairwise : Potts, Linear, Quadratic or (classes, classes) table, optional
        What `weight` multiplies, for classes that are ordered or cannot meet. By default `Potts(1)`.
    mask : array_like of bool, optional
        False where there is no data.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    label_axis, channel_axis : int
        Where the classes of the scores and the bands of the guide are, if not last.
    seed, threads, time_limit, progress
        As in `minimize`.
    """
    if sum(given is not None for given in (probabilities, logits, labels)) != 1:
        raise ValueError("smooth takes exactly one of probabilities, logits and labels")
    if weight != "auto" and (isinstance(weight, str) or not 0 <= weight < np.inf):
        raise ValueError(f'weight must be "auto" or a number, zero or more, not {weight!r}')
    forms: dict[str, Any] = {"probabilities": probabilities, "logits": logits, "labels": labels}
    kind, data = next(item for item in forms.items() if item[1] is not None)
    recipe = Recipe(
        kind, None if isinstance(weight, str) else float(weight), pairwise, spacing, label_axis, channel_axis
    )
    if type(data).__module__.partition(".")[0] in ("dask", "zarr"):
        from fieldwalk.batch.tiles import TiledSmoothed

        return TiledSmoothed(recipe, data, guide, mask, seed, threads, time_limit)
    with Run("smoothing", time_limit, seed, threads, progress) as run:
        classes = 1 if kind == "labels" or np.ndim(data) < 3 else np.shape(data)[label_axis]
        check_memory(
            np.size(data) / max(classes, 1) * (20 * classes + 50), "smooth, unless it is given a Dask or Zarr array,"
        )
        given = recipe.read(data, guide, mask)
        unary, live, _ = given.scores
        if given.bands is not None:
            recipe = replace(recipe, scales=guide_scales(guide_moments(given.bands, live)))
        weights = recipe.edge_weights(given)
        if recipe.weight is None:
            recipe = recipe.weighed(tally(unary, live, weights, recipe.lengths(live.ndim)), live.shape, unary.shape[-1])
        return recipe.solve(given, weights, run)
