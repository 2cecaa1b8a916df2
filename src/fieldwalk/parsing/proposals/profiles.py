"""Fitting a bar or a disc to the pixels under each proposed ridge or blob."""

from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import blurred, sample
from fieldwalk.parsing.proposals.ridges import Ridges

_ACROSS = np.linspace(-3.6, 3.6, 19)  # In blurs
_ALONG = np.linspace(-0.45, 0.45, 9)  # In lengths
_AROUND = np.outer([-1, 1], np.linspace(3, 12, 6)).ravel()  # In blurs
_PLAIN = 1.5  # The most strength that a ridge has if it is the colour of its surroundings
_SURFACE_BLUR = 4.0  # Pixels
_EDGE_REACH = 2.5  # How many pixels inside and outside an edge its step is measured
_ROUNDING = 0.002  # The largest usual step in lightness that rounding a smooth slope to 8 bits leaves there
_ONWARD = np.linspace(0.1, 1.3, 13)  # In lengths


class Marks(NamedTuple):
    """Ridges or blobs as the generative model draws them."""

    ridges: Ridges
    widths: Array
    colours: Array
    contrasts: Array
    """The grey of the middle less that of the flanks."""
    clutter: Array
    """How much the flanks vary, over the contrast."""
    sharpness: Array
    """The share of the step at its edges that is too abrupt for a smooth surface to make."""
    reaches: Array
    """How far the ridge runs on from the middle, backwards and forwards, up to a little more than its length."""

    def take(self, which: Array) -> "Marks":
        return Marks(self.ridges.take(which), *(values[which] for values in self[1:]))

    def ends(self, share: float = 1.0) -> tuple[Array, Array]:
        reach = share * self.ridges.lengths[:, None] / 2 * self.ridges.directions
        return self.ridges.centres - reach, self.ridges.centres + reach


def _bar(profiles: Array) -> tuple[Array, Array]:
    """The centre and full width at half height of each profile's middle hump, in the units of `_ACROSS`."""
    middle = len(_ACROSS) // 2
    step = _ACROSS[1] - _ACROSS[0]
    left = profiles[:, :3].mean(axis=1)
    right = profiles[:, -3:].mean(axis=1)
    left = np.minimum(left, profiles[:, 3:5].mean(axis=1))
    right = np.minimum(right, profiles[:, -5:-3].mean(axis=1))
    raised = profiles - np.linspace(left, right, len(_ACROSS), axis=1)
    heights = raised[:, middle - 2 : middle + 3].max(axis=1).clip(1e-6)
    covered = (2.5 * (raised / heights[:, None] - 0.3)).clip(0, 1)
    for outward in (covered[:, middle + 2 :], covered[:, middle - 2 :: -1]):
        outward *= np.minimum.accumulate(outward > 0, axis=1)
    widths = covered.sum(axis=1).clip(1e-6)
    return covered @ _ACROSS / widths, widths * step


def _centred(lightness: Array, ridges: Ridges, turn: complex) -> tuple[Ridges, Array]:
    """Ridges moved onto the middle of their cross-section, which `turn` may turn, and their widths."""
    centres = ridges.centres @ [1, 1j]
    along = np.exp(1j * ridges.angles) * turn
    offsets = ridges.lengths[:, None, None] * _ALONG[:, None] + 1j * ridges.blurs[:, None, None] * _ACROSS
    shifts, widths = _bar(
        ridges.signs[:, None] * sample(lightness, centres[:, None, None] + along[:, None, None] * offsets).mean(axis=1)
    )
    centres = centres + 1j * along * ridges.blurs * shifts.clip(-1, 1)
    return ridges._replace(centres=np.column_stack([centres.real, centres.imag])), (widths * ridges.blurs).clip(1)


def fine_detail(lightness: Array) -> Array:
    """What is left once a smooth surface is taken away, and then another from the rest, which removes curvature too."""
    for _ in range(2):
        lightness = lightness - blurred(lightness, _SURFACE_BLUR)
    return lightness


def fit_marks(rgb: Array, lightness: Array, detail: Array, ridges: Ridges) -> Marks:
    """Centre each on its cross-section, and measure it. A blob has two cross-sections."""
    ridges, widths = _centred(lightness, ridges, 1)
    if not ridges.lengths.any():
        ridges, other = _centred(lightness, ridges, 1j)
        widths = (widths + other) / 2
    centres = (ridges.centres @ [1, 1j])[:, None]
    along = np.exp(1j * ridges.angles)[:, None]
    signs = ridges.signs[:, None]
    lengths = ridges.lengths[:, None]
    blurs = ridges.blurs[:, None]

    def section(plane: Array, steps: Array) -> list[Array]:
        """The values at some steps along the centre line, how far they rise from the flanks, and the flanks."""
        aside = widths[:, None] / 2 + 1.5 * blurs
        left, middle, right = (
            sample(plane, centres + along * (lengths * steps + 1j * side * aside)) for side in (-1, 0, 1)
        )
        return [middle, signs * (middle - (left + right) / 2), left, right]

    channels = np.array([section(rgb[..., channel], _ALONG) for channel in range(3)])
    colours, rises = channels[:, :2].mean(axis=3).transpose(1, 2, 0)
    clutter = np.linalg.norm(channels[:, 2:].std(axis=(1, 3)), axis=0) / np.linalg.norm(rises, axis=1).clip(1e-6)
    middle, heights = section(lightness, _ALONG)[:2]
    height = heights.mean(axis=1).clip(1e-6)
    inner, outer = (
        np.mean(
            [sample(detail, centres + along * (lengths * _ALONG[::2] + 1j * side * aside)) for side in (-1, 1)], (0, 2)
        )
        for aside in ((widths[:, None] / 2 - _EDGE_REACH).clip(0), widths[:, None] / 2 + _EDGE_REACH)
    )
    sharpness = (ridges.signs * (inner - outer) - _ROUNDING) / height
    going = [
        np.minimum.accumulate(section(lightness, way * _ONWARD)[1] > 0.4 * height[:, None], axis=1) for way in (-1, 1)
    ]
    reaches = lengths * (np.array(going) * _ONWARD).max(axis=2).clip(0.3).T
    # The gap between two curves is a ridge too, but it has the colour of the region, which needs no help to explain it.
    around = sample(
        lightness, centres + along * (lengths * np.resize(_ALONG[::2], len(_AROUND)) + 1j * blurs * _AROUND)
    )
    apart = (
        ridges.signs
        * (np.median(middle, axis=1) - np.median(around, axis=1))
        / np.maximum(height, 2 * ridges.responses)
    )
    ridges = ridges._replace(strengths=np.minimum(ridges.strengths, _PLAIN + 4 * ridges.strengths * apart.clip(0) ** 2))
    return Marks(ridges, widths, colours, ridges.signs * rises.mean(axis=1).clip(1e-3), clutter, sharpness, reaches)
