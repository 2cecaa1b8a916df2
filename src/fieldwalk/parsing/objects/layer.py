"""One state of a scene as users see it: its objects, and their picture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fieldwalk.compute.memory import Array
from fieldwalk.parsing.objects.curves import CurveGroup, group, trace
from fieldwalk.parsing.objects.scene import Scene
from fieldwalk.parsing.objects.sightings import Sighting
from fieldwalk.parsing.objects.strokes import paint, rasterise
from fieldwalk.parsing.planes import resized, scaled_shape


@dataclass(frozen=True, eq=False)
class Curve:
    """A thin line in front of the regions. Positions are (x, y), with whole numbers at the centres of pixels.

    Attributes
    ----------
    points : ndarray of shape (N, 2)
        Its centre line.
    widths, contrasts : ndarray of shape (N,)
        Its profile at each point: a bar this many pixels wide, and this much lighter than its flanks, where white is 1.
    parent : int or None
        The index of the curve from which it branches.
    probability : float
        The mean posterior probability of its parts.
    """

    points: Array
    widths: Array
    contrasts: Array
    parent: int | None
    probability: float

    @property
    def width(self) -> float:
        return float(np.median(self.widths))

    @property
    def dark(self) -> bool:
        return bool(self.contrasts.mean() < 0)


@dataclass(frozen=True)
class Point:
    """A small blob: a disc at (`x`, `y`) that is `contrast` lighter than its surroundings."""

    x: float
    y: float
    radius: float
    contrast: float
    probability: float


@dataclass(frozen=True)
class Face:
    """A face in the `box` (x0, y0, x1, y1). Nothing says whose it is."""

    box: tuple[float, ...]
    probability: float


@dataclass(frozen=True)
class Word:
    """A word in the `box` (x0, y0, x1, y1)."""

    box: tuple[float, ...]
    text: str
    probability: float


class Layer:
    """The objects that `exists` marks in a scene, in a picture of a given shape."""

    def __init__(self, scene: Scene, exists: Array, probabilities: Array, shape: tuple[int, ...]) -> None:
        self.shape, state, zoom = shape[:2], scene.state(exists), scene.zoom
        fragments, paths = scene.fragments, trace(scene.fragments, state.exists[: scene.first_point], state.ties)
        grouped: tuple[list[CurveGroup], list[int | None]] = group(paths, state.ties)
        self.groups, self.curves = grouped[0], []
        for (members, line, owners), parent in zip(paths, grouped[1]):
            widths = zoom.mean() * np.convolve(np.pad(fragments.widths[owners], 2, "edge"), np.full(5, 0.2), "valid")
            chance = float(probabilities[members].mean())
            self.curves.append(
                Curve(
                    ((line + 0.5) * zoom).clip(0, shape[1::-1]) - 0.5,
                    widths,
                    fragments.contrasts[owners],
                    parent,
                    chance,
                )
            )
        self._curve_colours = np.vstack([np.zeros((0, 3)), *(fragments.colours[path.owners[1:]] for path in paths)])
        kept = np.flatnonzero(exists[scene.first_point : scene.first_sighting])
        dots, chances = scene.points.take(kept), probabilities[scene.first_point + kept]
        facts = np.column_stack(
            [(dots.ridges.centres + 0.5) * zoom - 0.5, zoom.mean() * dots.widths / 2, dots.contrasts, chances]
        )
        self.points, self._point_colours = [Point(*row) for row in facts.tolist()], dots.colours
        front = [
            (seen, float(probabilities[i])) for i, seen in enumerate(scene.sightings, scene.first_sighting) if exists[i]
        ]
        self._sightings = [seen for seen, _ in front]
        self.faces = [Face(self._clipped(seen), chance) for seen, chance in front if not seen.text]
        self.words = [Word(self._clipped(seen), seen.text, chance) for seen, chance in front if seen.text]

    def _clipped(self, seen: Sighting) -> tuple[float, ...]:
        return tuple(np.clip(seen.box, 0, self.shape[::-1] * 2).round(1).tolist())

    def _curve_cover(self, margin: float = 0.0) -> sparse.csr_array:
        pieces = [
            np.column_stack([c.points[:-1], c.points[1:], (c.widths[:-1] + c.widths[1:]) / 4]) for c in self.curves
        ]
        pieces_array = np.vstack([np.zeros((0, 5)), *pieces])
        return rasterise(pieces_array[:, :2], pieces_array[:, 2:4], pieces_array[:, 4] + margin, self.shape)

    def _point_cover(self, margin: float = 0.0) -> sparse.csr_array:
        discs = np.array([(point.x, point.y, point.radius) for point in self.points]).reshape(-1, 3)
        return rasterise(discs[:, :2], discs[:, :2], discs[:, 2] + margin, self.shape)

    def _mask(self, *covers: sparse.csr_array) -> Array:
        mask = np.zeros(self.shape, bool)
        for cover in covers:
            mask.flat[cover.indices[cover.data >= 0.5]] = True
        return mask

    @cached_property
    def curve_mask(self) -> Array:
        return self._mask(self._curve_cover())

    def draw(self, picture: Array) -> Array:
        """Paint the objects on an RGB picture, and return it."""
        paint(picture, self._curve_cover(), self._curve_colours)
        paint(picture, self._point_cover(), self._point_colours)
        for seen in self._sightings:
            x0, y0, x1, y1 = np.rint(seen.box).astype(int)
            part = picture[max(y0, 0) : max(y1, 0), max(x0, 0) : max(x1, 0)]
            if part.size:
                inside = np.s_[max(-y0, 0) : max(-y0, 0) + part.shape[0], max(-x0, 0) : max(-x0, 0) + part.shape[1]]
                cover, look = (
                    resized(np.atleast_3d(values), (y1 - y0, x1 - x0))[inside] for values in (seen.cover, seen.look)
                )
                part += cover * (look - part)
        return picture

    def behind(self, rgb: Array) -> Array:
        """The picture with its curves, points and words painted out, or itself if it has none."""
        margin = max(1.5, (rgb.size / 3e6) ** 0.5)
        hidden = self._mask(self._curve_cover(margin), self._point_cover(margin))
        for word in self.words:
            x0, y0, x1, y1 = (
                (np.array(word.box) + (word.box[3] - word.box[1]) * np.array([-0.1, -0.1, 0.1, 0.1]))
                .clip(0)
                .astype(int)
            )
            hidden[y0 : y1 + 1, x0 : x1 + 1] = True
        if not hidden.any() or hidden.all():
            return rgb
        return _filled(np.dstack([rgb * ~hidden[..., None], ~hidden]).astype(np.float32))


def _filled(weighted: Array) -> Array:
    """Colours times their weights, and then the weights, as colours. Gaps take theirs from a picture half the size."""
    weights = (3 * weighted[..., 3:]).clip(0, 1)
    colours = weighted[..., :3] / weighted[..., 3:].clip(1e-12)
    if weights.min() == 1 or weights.size == 1:
        return colours
    return weights * colours + (1 - weights) * resized(
        _filled(resized(weighted, scaled_shape(weights.shape, 0.5))), weights.shape
    )
