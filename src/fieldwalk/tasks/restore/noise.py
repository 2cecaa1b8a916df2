"""Which pixels show a picture's noise."""

from fieldwalk.compute.aliases import Array

_MIN_UNCLIPPED_SHARE = 0.1  # With fewer unclipped pixels than this, the clipped ones are used too.


def unclipped_pixels(picture: Array, known: Array, darkest: float, brightest: float) -> Array:
    """The known pixels with no channel at an end of the picture's range, where clipping would hide the noise."""
    unclipped = known & ((picture > darkest) & (picture < brightest)).all(axis=-1)
    return unclipped if unclipped.mean() > _MIN_UNCLIPPED_SHARE else known
