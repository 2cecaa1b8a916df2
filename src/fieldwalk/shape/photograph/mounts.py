"""The plain white or black mount that some photographs have, as scans and letterboxed video do.

It is no part of the scene, and as one region that runs all round it would tie the far wall to the near floor.
"""

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.coverage import Coverage

_TOLERANCE = 0.06  # From pure white or black
_PLAIN_SHARE = 0.9  # Of a line of pixels in the mount
_MAX_PLAIN_SHARE_INSIDE = 0.5  # A mount ends all at once, which a white sky or a studio's backdrop does not.
_BLEND = 2  # Lines in which the mount mixes with the picture
_MAX_WIDTH = 0.4  # Of the picture. An upright video in a wide frame has 0.34 on each side.
_MAX_UNEVEN_WIDTH = 0.15  # A wider mount must be the same on both sides, which a white sky over snow is not.


def _width(plain_shares: Array) -> int:
    """How many of the first lines are mount, given the share of each that is plain."""
    width = int((plain_shares < _PLAIN_SHARE).argmax())
    if not 0 < width < _MAX_WIDTH * len(plain_shares) - _BLEND:
        return 0
    return width + _BLEND if plain_shares[width + _BLEND] < _MAX_PLAIN_SHARE_INSIDE else 0


def without_mount(rgb: Array, coverage: Coverage) -> Coverage:
    """The coverage less any mount, which must be on both of two opposite sides."""
    inside = coverage.valid.copy()
    green = rgb[..., 1]
    for plain in (green > 1 - _TOLERANCE, green < _TOLERANCE):
        for lines, plain_shares in ((inside, plain.mean(axis=1)), (inside.T, plain.mean(axis=0))):
            first, last = _width(plain_shares), _width(plain_shares[::-1])
            is_narrow = max(first, last) < _MAX_UNEVEN_WIDTH * len(lines)
            if first and last and (is_narrow or abs(first - last) <= _BLEND):
                lines[:first] = False
                lines[-last:] = False
    return Coverage(inside) if inside.any() else coverage
