"""`classify`: the checks on its arguments, and its steps in order."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.tiling import Window
from fieldwalk.models.checks import check_memory, check_size
from fieldwalk.models.neighbours import axis_offsets, edge_lengths
from fieldwalk.tasks.axes import image_axes
from fieldwalk.tasks.classify.estimates import Estimates, gains_on_grid, rising_order
from fieldwalk.tasks.classify.fitting import Fit
from fieldwalk.tasks.classify.inputs import (
    background_prior,
    beyond_atlas,
    blank_background,
    read_classes,
    read_priors,
)
from fieldwalk.tasks.classify.labelling import class_probabilities
from fieldwalk.tasks.classify.result import Classification
from fieldwalk.tasks.classify.search import MAX_AUTO_CLASSES, Search
from fieldwalk.tasks.classify.sites import Scene
from fieldwalk.tasks.deadline import reduced_answer
from fieldwalk.tasks.images import channels_last, check_finite, unmasked, valid_pixels

_BYTES_PER_PIXEL = 60
_BYTES_PER_CLASS = 16  # For each pixel: its cost, its tally, and two copies of its probability


def classify(
    image: ArrayLike,
    classes: int | Literal["auto"],
    *,
    mask: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    priors: ArrayLike | None = None,
    channel_axis: int | None = None,
    bias: bool = True,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Classification:
    """Divide a picture or volume into classes, such as tissues, with no training.

    The model is a hidden Markov random field with partial volumes. The classes' means and covariances, a smooth bias
    field and the coupling of neighbours are all estimated, by EM in which the sampler gives the expectations.

    Parameters
    ----------
    image : array_like
        2D or 3D, with any number of bands, in any units.
    classes : int or "auto"
        How many, up to 64. With "auto", reversible jumps split and merge them, unless there are `priors` to count.
    mask : array_like of bool, optional
        False where there is no data. NaN and masked arrays mean the same. Those pixels come back as −1. With no mask,
        so does a background of one exact value round a noisy picture, unless the rest has one class too few.
    spacing : sequence of float, optional
        The size of a pixel along each axis.
    priors : array_like, optional
        An atlas: a map of probabilities for each class, along the last axis or the first. The labels are then
        numbered as the maps are. With no mask, what lies outside the atlas and is unlike its inside is no data.
    channel_axis : int, optional
        Where the bands are. By default it is read from `mask`, `priors`, `spacing` and the image's shape and values,
        and the call is refused if those leave a doubt.
    bias : bool
        Whether to look for a bias field. One is kept only if the evidence for it is decisive.
    seed, threads, time_limit, progress
        As in `minimize`. If the time limit is too short, the answer is rougher, with a `TimeLimitWarning`.

    Returns
    -------
    Classification
        The labels, numbered by the rising mean of the first band; their probabilities; and the estimates.

    References
    ----------
    Y. Zhang, M. Brady and S. Smith, "Segmentation of brain MR images through a hidden Markov random field model and the
    expectation-maximization algorithm", IEEE Transactions on Medical Imaging 20, 2001.

    K. Van Leemput, F. Maes, D. Vandermeulen and P. Suetens, "A unifying framework for partial volume segmentation of
    brain MR images", IEEE Transactions on Medical Imaging 22, 2003.

    Examples
    --------
    Bright squares on the left are darker than dark ones on the right:

    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> rows, columns = np.indices((64, 64))
    >>> truth = (rows // 8 + columns // 8) % 2
    >>> noise = np.random.default_rng(0).normal(0, 4, truth.shape)
    >>> result = fw.classify((100 + 30 * truth) * (0.7 + columns / 100) + noise, 2)
    >>> bool((result.labels == truth).mean() > 0.99)
    True
    """
    count = read_classes(classes)
    with Run("classifying", time_limit, seed, threads, progress) as run:
        array = unmasked(image, "image")
        if priors is not None and spacing is None:
            spacing = np.ones(min(max(np.ndim(priors) - 1, 2), 3))  # The atlas says how many axes are space.
        ndim, channel_axis = image_axes(array, channel_axis, mask, spacing)
        values = channels_last(array, "image", ndim, channel_axis)
        n_pixels = values.size // values.shape[-1]
        check_size(n_pixels, count or MAX_AUTO_CLASSES)
        bytes_per_pixel = _BYTES_PER_PIXEL + _BYTES_PER_CLASS * (count or 2)
        check_memory(n_pixels * bytes_per_pixel, f"classifying an image of shape {array.shape}")
        valid = valid_pixels(image, mask, "image", ndim, channel_axis)
        check_finite(values, "image", valid)
        lengths = edge_lengths(axis_offsets(ndim), spacing, ndim)
        atlas = None if priors is None else read_priors(priors, count, valid)

        # A blank background has no noise and no bias, so it takes no part in the fit even where it is a class.
        blank = blank_background(values, valid)
        live = valid & ~blank
        if atlas is not None and mask is None:
            live &= ~beyond_atlas(values, atlas, live)
        blank_class = None
        if atlas is not None and blank.any():
            blank_class = background_prior(atlas, blank, live)
            atlas = atlas if blank_class is None else np.delete(atlas, blank_class, axis=-1)
        scene, window = Scene.cropped(values, live, atlas, lengths)
        search = Search(scene, count, bias, run)
        blank_is_class = blank_class is not None
        if atlas is not None:
            count = atlas.shape[-1]
        elif blank.any() and count != 1 and (mask is not None or not search.needs_all(count)):
            blank_is_class = True
            count = None if count is None else count - 1
        fit = search.best(count)

        estimates = Estimates.of(fit, scene)
        order = rising_order(estimates.means) if atlas is None else np.arange(fit.n_classes)
        gains = gains_on_grid(fit, scene.live.shape)
        probabilities, step = class_probabilities(scene, fit, gains, order, run)
        result = Classification(
            labels=_placed(probabilities.argmax(axis=-1).astype(np.int32), window, live, -1),
            probabilities=np.pad(probabilities, _margins(window, live.shape)),
            means=estimates.means[order],
            covariances=estimates.covariances[order],
            couplings=dict(zip(scene.offsets, fit.prior.couplings.tolist())),
            fields=_placed(_fields_by_band(gains, fit), window, live, 1),
            bias_origin=estimates.origins,
            valid=live,
            background=None,
            stopped=fit.stopped,
            picture=values,
            channel_axis=None if array.ndim == ndim else -1 if channel_axis is None else channel_axis,
        )
        if blank.any():
            result = _with_background(result, blank, blank_is_class, blank_class)
        if search.was_cut_short or search.is_thinned or step > 1:
            run.give_up()
        if run.warn_if_cut_short(reduced_answer(step)) == "time_limit":
            result = replace(result, stopped="time_limit")
        return result


def _with_background(result: Classification, blank: Array, is_class: bool, label: int | None) -> Classification:
    """With the `blank` pixels noted as no data, or made a class. With no `label`, its value gives it one."""
    value = result.picture[np.unravel_index(blank.argmax(), blank.shape)].astype(float)
    if not is_class:
        return replace(result, background=tuple(value.tolist()))
    if label is None:
        label = int(rising_order(np.vstack([value, result.means])).argmin())
    return replace(
        result,
        labels=np.where(blank, np.int32(label), result.labels + (result.labels >= label)),
        probabilities=np.insert(result.probabilities, label, blank, axis=-1),
        means=np.insert(result.means, label, value, axis=0),
        covariances=np.insert(result.covariances, label, 0, axis=0),
        valid=result.valid | blank,
    )


def _fields_by_band(gains: Array, fit: Fit) -> Array:
    """(*shape, 1 or bands)."""
    fields = np.moveaxis(gains, 0, -1)
    field_of_band = fit.problem.bands.field_of_band
    return fields if len(gains) == 1 else np.where(field_of_band >= 0, fields[..., field_of_band], np.float32(1))


def _margins(window: Window, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Round a window, for an array with one more axis."""
    return [*((part.start, size - part.stop) for part, size in zip(window, shape)), (0, 0)]


def _placed(values: Array, window: Window, live: Array, no_data: float) -> Array:
    """`values` over a window, in the whole picture. It is `no_data` wherever that is not `live`."""
    whole = np.full(live.shape + values.shape[live.ndim :], no_data, values.dtype)
    inside = live[window]
    np.copyto(whole[window], values, where=inside if values.ndim == live.ndim else inside[..., None])
    return whole
