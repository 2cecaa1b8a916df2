"""`restore`: the checks on its arguments, and its steps in order."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.run import Run
from fieldwalk.tasks.restore.damage import Damaged
from fieldwalk.tasks.restore.estimate import Planes, estimate_planes
from fieldwalk.tasks.restore.noise import measure_noise
from fieldwalk.tasks.restore.result import Restored

_MAX_SIGMA = 1e3  # In ranges of the picture. More noise changes nothing, and would overflow float32.


def restore(
    image: ArrayLike,
    *,
    missing: ArrayLike | None = None,
    mask: ArrayLike | None = None,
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
    favours smooth regions with sharp edges. Holes are filled smoothly, with no texture. Noise that was clipped at
    an end of the range is allowed for. Stray values, such as a hot pixel's, take no part and stay as they are,
    unless `missing` marks them.

    Parameters
    ----------
    image : array_like
        Grey, or with any number of channels. Every channel is restored, so leave alpha out.
    missing : array_like of bool, optional
        True at the pixels to fill in. Pixels that are NaN are missing too.
    mask : array_like of bool, optional
        False where there is no data. Those pixels take no part, and keep their values. So do a masked array's masked
        pixels, unless `missing` marks them.
    noise : float, optional
        The noise's standard deviation, in the image's own units. By default it is estimated. With 0, only missing
        pixels change.
    estimate : "mean" or "mode"
        Which summary of each pixel's posterior to return.
    channel_axis : int, optional
        Where the channels are. It is needed if they are not last, or are more than four.
    seed, threads, time_limit, progress
        As in `minimize`. If the time limit is too short, the whole picture gets a local Wiener filter instead, with
        a `TimeLimitWarning`.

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
    noise_is_valid = noise is None or 0 <= noise < np.inf
    if estimate not in ("mean", "mode") or not noise_is_valid:
        raise ValueError(f'estimate must be "mean" or "mode", and noise zero or more, not {estimate!r} and {noise!r}')
    with Run("restoring", time_limit, seed, threads, progress) as run:
        damaged = Damaged.read(image, missing, mask, channel_axis)
        values = damaged.planes()
        sigma = None if noise is None else min(noise / damaged.span, _MAX_SIGMA)
        sigmas, clipping = measure_noise(damaged, values, sigma)
        is_noise_known = not np.isnan(sigmas).any()
        sigmas = np.nan_to_num(sigmas)
        planes = Planes(values, damaged.known, damaged.bridged(), sigmas, clipping, is_noise_known)
        found = estimate_planes(planes, run, use_mode=estimate == "mode")
        stopped = run.warn_if_cut_short("it was only filtered" if found.is_rough else "it finished late")
        restored = damaged.updated(found.values, clipping, keep_known=not sigmas.any())
        return Restored(
            image=_laid_out_like(image, restored, damaged.valid, channel_axis),
            noise=clipping.sigma * damaged.span if noise is None else float(noise),
            valid=damaged.valid,
            stopped=stopped,
            channel_axis=channel_axis,
            damaged=damaged._replace(given=damaged.given.copy()),
            planes=planes,
            estimate=found,
        )


def _laid_out_like(image: ArrayLike, restored: Array, valid: Array, channel_axis: int | None) -> Array:
    """`restored`, which has channels last, in the layout of `image`. A masked array stays masked at no data."""
    if isinstance(image, np.ma.MaskedArray):
        no_data = np.repeat(~valid[..., None], restored.shape[-1], axis=-1)
        restored = np.ma.masked_array(restored, no_data, fill_value=image.fill_value)
    if np.ndim(image) == 2:
        return restored[..., 0]
    return restored if channel_axis is None else np.moveaxis(restored, -1, channel_axis)
