"""`restore`: the checks on its arguments, and its steps in order."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.imaging.pyramids import filled
from fieldwalk.imaging.ranges import noise_level
from fieldwalk.models.checks import real_array
from fieldwalk.tasks.images import as_picture, check_finite, full_scale
from fieldwalk.tasks.restore.levels import Levels, decorrelated, recombined
from fieldwalk.tasks.restore.model import Observation, observe
from fieldwalk.tasks.restore.noise import unclipped_pixels
from fieldwalk.tasks.restore.posterior import estimate_by_tiles
from fieldwalk.tasks.restore.result import Restored

_TOLERANCE = 0.05  # The share of the range within which a pixel counts as right, for the confidence
_MIN_RANGE = 1e-12  # Keeps that tolerance above 0 for a constant picture.


def restore(
    image: ArrayLike,
    *,
    missing: ArrayLike | None = None,
    noise: float | None = None,
    estimate: str = "mean",
    channel_axis: int | None = None,
    seed: Any = 0,
    threads: int | None = None,
    time_limit: float | None = None,
    progress: bool = False,
) -> Restored:
    """Remove white noise from a picture, and fill in its missing pixels.

    The result summarises samples from the posterior under Gaussian noise and a weighted total-variation prior, which
    favours smooth regions with sharp edges. Holes are filled smoothly, with no texture.

    Parameters
    ----------
    image : array_like
        Grey, or with any number of channels. Every channel is restored, so leave alpha out.
    missing : array_like of bool, optional
        True at the pixels to fill in. Pixels that are NaN are missing too.
    noise : float, optional
        The noise's standard deviation, in the image's own units. By default it is estimated. With 0, only missing
        pixels change.
    estimate : "mean" or "mode"
        Which summary of each pixel's posterior to return.
    channel_axis : int, optional
        Where the channels are, if not last.
    seed, threads, time_limit, progress
        As in `minimize`. What there is no time for gets a plain blur and a confidence of 0.

    Returns
    -------
    Restored
        The picture in the input's shape and dtype, the noise level and the confidence.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> clean = np.full((32, 32), 0.2)
    >>> clean[:, 16:] = 0.8
    >>> noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape)
    >>> result = fw.restore(noisy)
    >>> bool(np.std(result.image - clean) < 0.05)
    True
    """
    given = real_array(image, "image")
    picture = as_picture(given, "image", channel_axis)
    given_channel_axis = -1 if channel_axis is None else channel_axis
    noise_is_valid = noise is None or 0 <= noise < np.inf
    if estimate not in ("mean", "mode") or not noise_is_valid:
        raise ValueError(f'estimate must be "mean" or "mode", and noise zero or more, not {estimate!r} and {noise!r}')
    holes = _missing_pixels(picture, missing, given.shape, given_channel_axis)
    observed = np.where(holes[..., None], np.float32(0), picture)
    check_finite(observed, "image")

    with Run("restoring", time_limit, seed, threads, progress) as run:
        white = full_scale(given)
        darkest = observed[~holes].min()
        brightest = observed[~holes].max()

        usable = unclipped_pixels(observed, ~holes, darkest, brightest)
        sigma = None if noise is None else noise / white
        observation, levels, sigmas = _observe_colours(observed, holes, usable, sigma)

        # An equal error in each of n channels is √n times as large in the plane of their brightness.
        value_range = float(max(brightest - darkest, _MIN_RANGE)) if given.dtype.kind == "f" else 1.0
        tolerances = _TOLERANCE * value_range * picture.shape[-1] ** 0.5 / levels.steps
        estimates, confidence = estimate_by_tiles(observation, tolerances, use_mode=estimate == "mode", run=run)
        colours = recombined(levels.to_values(estimates)).clip(darkest, brightest)

        # The model assumes at least half a level of noise. If there is less, the change to known pixels is scaled
        # down by the ratio of the variances.
        true_noise = _root_mean_square(sigmas)
        modelled_noise = _root_mean_square(observation.sigmas * levels.steps)
        gain = np.float32(min(true_noise / modelled_noise, 1.0) ** 2)
        changes = (gain * (colours - observed)).astype(float) * white
        return Restored(
            image=_updated(given, given_channel_axis, holes, fills=colours * white, changes=changes),
            noise=true_noise * white,
            confidence=confidence,
            picture=picture,
            channel_axis=channel_axis,
            planes=observation,
        )


def _missing_pixels(
    picture: Array, missing: ArrayLike | None, given_shape: tuple[int, ...], channel_axis: int
) -> Array:
    """The pixels that are NaN or marked as `missing` in any channel."""
    holes = np.asarray(np.isnan(picture).any(axis=-1))
    if missing is not None:
        marks = real_array(missing, "missing") != 0
        if marks.shape not in (holes.shape, given_shape):
            raise ValueError(f"missing must have shape {holes.shape}, not {marks.shape}")
        holes |= marks.any(axis=channel_axis) if marks.ndim == 3 else marks
    if holes.all():
        raise ValueError("every pixel is missing, so there is nothing to restore from")
    return holes


def _observe_colours(
    picture: Array, holes: Array, usable: Array, sigma: float | None
) -> tuple[Observation, Levels, Array]:
    """The picture in the model's terms, and each plane's noise: `sigma`, or estimated from the `usable` pixels."""
    planes = decorrelated(picture)
    if sigma is None:
        sigmas = np.array([noise_level(plane, usable) for plane in planes], np.float32)
    else:
        sigmas = np.full(len(planes), sigma, np.float32)
    planes = filled(planes, ~holes)
    levels = Levels.covering(planes, sigmas)
    return observe(planes, holes, sigmas, levels), levels, sigmas


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _updated(given: Array, channel_axis: int, holes: Array, *, fills: Array, changes: Array) -> Array:
    """A copy of `given` with `fills` in its holes and `changes` added elsewhere. Those two have channels last.

    Adding to the caller's own values keeps any digits that float32 cannot hold.
    """
    has_channels = given.ndim == 3
    before = np.moveaxis(given, channel_axis, -1) if has_channels else given[..., None]
    after = np.where(holes[..., None], fills, before + changes)
    after = np.moveaxis(after, -1, channel_axis) if has_channels else after[..., 0]
    if given.dtype.kind != "f":
        after = np.rint(after)
    return after.astype(given.dtype)
