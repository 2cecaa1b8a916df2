"""One state of a scene as users see it: its objects, and their picture."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage, sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.objects.curves import CurveGroup, group, trace
from fieldwalk.parsing.objects.scene import Scene
from fieldwalk.parsing.objects.strokes import in_picture, paint, rasterise
from fieldwalk.parsing.placement import Placement
from fieldwalk.parsing.proposals.detections import Detection

_WIDTH_WINDOW = 5  # Points of a curve, over which its width is averaged. A fragment has two.
_SAME_MARKS = 0.9  # The overlap, over the union, above which two layers have the same curves and points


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

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> image = np.full((64, 96), 0.8)
    >>> image[30:33, 10:86] = 0.2
    >>> curve = fw.parse(image, kinds=["curves"]).curves[0]
    >>> curve.dark, round(curve.width), round(float(curve.points[:, 1].mean()))
    (True, 3, 31)
    """

    points: Array
    widths: Array
    contrasts: Array
    parent: int | None
    probability: float

    @property
    def width(self) -> float:
        """The median of `widths`."""
        return float(np.median(self.widths))

    @property
    def dark(self) -> bool:
        """Whether it is darker than its flanks, on average."""
        return bool(self.contrasts.mean() < 0)


@dataclass(frozen=True)
class Point:
    """A small blob in front of the regions.

    Attributes
    ----------
    x, y, radius : float
        Its disc, in pixels.
    contrast : float
        How much lighter it is than its surroundings, where white is 1.
    probability : float
        The share of posterior samples in which it exists.

    Examples
    --------
    >>> import numpy as np
    >>> import fieldwalk as fw
    >>> y, x = np.indices((64, 64))
    >>> image = np.where(np.hypot(x - 40, y - 20) < 3, 0.2, 0.8)
    >>> point = fw.parse(image, kinds=["points"]).points[0]
    >>> round(point.x), round(point.y), point.contrast < 0
    (40, 20, True)
    """

    x: float
    y: float
    radius: float
    contrast: float
    probability: float


@dataclass(frozen=True)
class Face:
    """A face that `parse` found. Nothing says whose it is.

    Attributes
    ----------
    box : tuple of float
        (x0, y0, x1, y1), in pixels.
    probability : float
        The share of posterior samples in which it exists.

    Examples
    --------
    >>> from skimage import data
    >>> import fieldwalk as fw
    >>> [face] = fw.parse(data.astronaut()[20:220:2, 120:320:2], kinds=["faces"]).faces
    >>> x0, y0, x1, y1 = face.box
    >>> x0 < 52 < x1 and y0 < 50 < y1
    True
    """

    box: tuple[float, ...]
    probability: float


@dataclass(frozen=True)
class Word:
    """A word that `parse` read.

    Attributes
    ----------
    box : tuple of float
        (x0, y0, x1, y1), in pixels.
    text : str
    probability : float
        The share of posterior samples in which it exists.

    Examples
    --------
    A detector of your own needs no optional extra.

    >>> import numpy as np
    >>> from PIL import Image, ImageDraw
    >>> import fieldwalk as fw
    >>> page = Image.new("L", (128, 64), 230)
    >>> ImageDraw.Draw(page).text((20, 12), "field", fill=20, font_size=36)
    >>> detectors = {"words": lambda rgb: [((16, 14, 100, 54), "field")]}
    >>> [word.text for word in fw.parse(np.array(page), kinds=["words"], detectors=detectors).words]
    ['field']
    """

    box: tuple[float, ...]
    text: str
    probability: float


class Layer:
    """The objects that `exists` marks in a scene, which has a `placement` in the caller's picture.

    Curves, points, faces and words have the caller's coordinates. Masks and pictures have the scene's.
    """

    def __init__(self, scene: Scene, exists: Array, probabilities: Array, placement: Placement) -> None:
        coverage = scene.coverage
        self.shape = coverage.valid.shape
        enlargement = placement.zoom.mean()
        state = scene.arrangement(exists)
        zoom = scene.zoom
        fragments = scene.fragments
        paths = trace(scene.fragments, state.exists[: scene.first_point], state.links)
        grouped: tuple[list[CurveGroup], list[int | None]] = group(paths, state.links)
        self.groups = grouped[0]
        self.curves = []
        strokes = [np.zeros((0, 8))]
        for (members, line, owners), parent in zip(paths, grouped[1]):
            widths = zoom.mean() * ndimage.uniform_filter1d(fragments.widths[owners], _WIDTH_WINDOW, mode="nearest")
            line = coverage.snapped(((line + 0.5) * zoom).clip(0, self.shape[::-1]) - 0.5)
            chance = float(probabilities[members].mean())
            self.curves.append(
                Curve(placement.points(line), enlargement * widths, fragments.contrasts[owners], parent, chance)
            )
            strokes.append(np.column_stack([line[:-1], line[1:], widths[1:] / 2, fragments.colours[owners[1:]]]))
        kept = np.flatnonzero(exists[scene.first_point : scene.first_detection])
        dots = scene.points.take(kept)
        chances = probabilities[scene.first_point + kept]
        centres = coverage.snapped((dots.ridges.centres + 0.5) * zoom - 0.5)
        radii = zoom.mean() * dots.widths / 2
        rows = np.column_stack([placement.points(centres), enlargement * radii, dots.contrasts, chances])
        self.points = [Point(*row) for row in rows.tolist()]
        self._curve_strokes = np.vstack(strokes)
        self._strokes = np.vstack([*strokes, np.column_stack([centres, centres, radii, dots.colours])])
        """Each has two ends, a radius and a colour."""
        front = [
            (detection, float(probabilities[i]))
            for i, detection in enumerate(scene.detections, scene.first_detection)
            if exists[i]
        ]
        self._detections = [detection for detection, _ in front]
        self.faces = []
        self.words = []
        for detection, chance in front:
            box = tuple(placement.box(self._clipped(detection)).round(1).tolist())
            if detection.text:
                self.words.append(Word(box, detection.text, chance))
            else:
                self.faces.append(Face(box, chance))

    def _clipped(self, detection: Detection) -> Array:
        return np.clip(detection.box, 0, self.shape[::-1] * 2)

    def _cover(self, strokes: Array) -> sparse.csr_array:
        return rasterise(strokes[:, :2], strokes[:, 2:4], strokes[:, 4], self.shape)

    @property
    def curve_mask(self) -> Array:
        mask = np.zeros(self.shape, bool)
        cover = self._cover(self._curve_strokes)
        mask.flat[cover.indices[cover.data >= 0.5]] = True
        return mask

    def marked_pixels(self) -> Array:
        """The flat indices of those that curves and points touch."""
        return np.unique(self._cover(self._strokes).indices)

    def draw(self, picture: Array) -> Array:
        """Paint the objects on an RGB picture, and return it."""
        paint(picture, self._cover(self._strokes), self._strokes[:, 5:])
        for detection in self._detections:
            patches = np.atleast_3d(detection.cover, detection.look)
            window, (cover, look) = in_picture(np.array(detection.box), self.shape, *patches)
            picture[window] += cover * (look - picture[window])
        return picture


def look_alike(layers: list[Layer]) -> Array:
    """For each pair, whether they have the same faces and words, and their marks cover nearly the same pixels."""
    alike = np.eye(len(layers), dtype=bool)
    if len(layers) == 1:
        return alike
    marked = [layer.marked_pixels() for layer in layers]
    for i, j in combinations(range(len(layers)), 2):
        shared = len(np.intersect1d(marked[i], marked[j], assume_unique=True))
        same_marks = shared >= _SAME_MARKS * (len(marked[i]) + len(marked[j]) - shared)
        same_detections = layers[i].faces == layers[j].faces and layers[i].words == layers[j].words
        alike[i, j] = alike[j, i] = same_marks and same_detections
    return alike
