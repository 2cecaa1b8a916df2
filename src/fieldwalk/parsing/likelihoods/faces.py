"""Faces: in each proposed box, a model of their appearance competes with one of anything else.

Both models are Student's t over the same description of a patch: its gradients and lightness, each relative to the
contrast around it. Neither sees colour or brightness. They are fitted on first use to pictures that come with
scikit-image.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import linalg
from skimage import data

from fieldwalk.compute.aliases import Array
from fieldwalk.imaging.pictures import OPPONENT, sample
from fieldwalk.imaging.resizing import rescaled
from fieldwalk.parsing.proposals.detections import Detection, screen, window

_SIDE = 25
_CELLS = 8
_TURNS = 8
# Degrees of freedom, and the shares of the generic covariance and of I
_FREEDOM = 20
_BORROWED = 0.25
_RIDGE = 0.05
# What a face pays to exist, and how many nats of its correlated evidence count as one
_PRICE = 60.0
_TEMPERATURE = 4.0
_STRIDES = np.array([0.09, 0.09, 0.16, 0.2])  # Of the search over a pose: x and y and side, all in sides, and tilt
_STARTS = np.array([(x, 0, side, tilt) for x in (-1, 0, 1) for side in (-1.5, 0, 1.5) for tilt in (-2, 0, 2)])
_COMPONENTS = 24


def _patches(plane: Array, poses: Array) -> Array:
    """A pose is a centre x and y, a side and a tilt."""
    steps = (np.arange(_SIDE) - _SIDE // 2) / _SIDE
    (x, y, side, tilt) = poses.T[..., None, None]
    return sample(plane, x + 1j * y + side * np.exp(1j * tilt) * (steps + 1j * steps[:, None]))


def _pooled(values: Array, cells: int, sigma: float) -> Array:
    size = values.shape[-1]
    weights = np.exp(
        -0.5 * np.square((np.arange(size) + 0.5 - (np.arange(cells)[:, None] + 0.5) * size / cells) / sigma)
    )
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights @ values @ weights.T


def _described(patches: Array) -> Array:
    down = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    right = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    slope = np.hypot(down, right)
    inner = patches[:, 1:-1, 1:-1]
    size = _SIDE - 2
    contrast = _pooled(slope, size, 2.5) + 0.05 * slope.mean(axis=(1, 2), keepdims=True) + 1e-3
    turns = np.arange(_TURNS, dtype=np.float32)[:, None, None, None] * np.float32(2 * np.pi / _TURNS)
    facing = ((np.cos(turns) * right + np.sin(turns) * down - 0.6 * slope) / contrast).clip(0)
    shades = _pooled(np.tanh((inner - _pooled(inner, size, 2.5)) / contrast), size // 2, 0.9)
    return np.hstack([part.reshape(len(patches), -1) for part in (*np.sqrt(_pooled(facing, _CELLS, 1.3)), shades)])


class _Student:
    def __init__(self, mean: Array, covariance: Array) -> None:
        self.mean = mean
        self.whiten = linalg.lapack.dtrtri(linalg.cholesky(covariance))[0].astype(np.float32)

    def log_density(self, described: Array) -> Array:
        squares = np.square((described - self.mean) @ self.whiten).sum(axis=1, dtype=float)
        return np.log(self.whiten.diagonal()).sum() - (len(self.mean) + _FREEDOM) / 2 * np.log1p(squares / _FREEDOM)


@cache
def _models() -> tuple[_Student, _Student, Array, Array]:
    """Faces, anything else, and the mean and main components of faces' pixels."""
    random = np.random.default_rng(0)
    known = data.lfw_subset()[:100]
    known = np.concatenate([known, known[..., ::-1]])
    upright = np.array([_SIDE // 2, _SIDE // 2, _SIDE, 0])
    faces = [_patches(face, upright + random.normal(size=(6, 4)) * [0.5, 0.5, 1, 0.05]) for face in known]
    others = []
    for name in ("coffee", "rocket", "chelsea", "coins", "brick", "gravel", "text", "stereo_motorcycle"):
        picture = getattr(data, name)()
        picture = np.atleast_3d(picture[0] if name == "stereo_motorcycle" else picture).mean(axis=-1) / 255
        for zoom in (0.6, 0.3, 0.15):
            plane = rescaled(picture, zoom)
            count = 360 if picture.shape[1] >= 600 else 120
            centres = random.uniform(12, np.subtract(plane.shape[::-1], 12), (count, 2))
            tilts = random.normal(0, 0.1, count) + random.integers(4, size=count) * np.pi / 2
            others.append(_patches(plane, np.column_stack([centres, np.full(count, _SIDE), tilts])))
    face = _described(np.concatenate(faces))
    other = np.concatenate([_described(part) for part in others])
    generic = np.cov(other.T)
    ridge = _RIDGE * generic.diagonal().mean() * np.eye(len(generic))
    own = (1 - _BORROWED) * np.cov(face.T) + _BORROWED * generic
    pixels = known.reshape(len(known), -1)
    components = np.linalg.svd(pixels - pixels.mean(axis=0), full_matrices=False)[2][:_COMPONENTS]
    return (
        _Student(face.mean(axis=0), own + ridge),
        _Student(other.mean(axis=0), generic + ridge),
        pixels.mean(axis=0),
        components,
    )


def _evidence(plane: Array, poses: Array) -> Array:
    (face, other) = _models()[:2]
    described = _described(_patches(plane, poses))
    return face.log_density(described) - other.log_density(described)


class _Suspect:
    """A proposed box, with the picture around it reduced to the size that the models see."""

    def __init__(self, rgb: Array, box: Array) -> None:
        self.rgb = rgb
        side = np.sqrt(np.prod(box[2:] - box[:2]))
        around, self.corner = window(rgb, box, side / 2)
        self.plane = rescaled(around @ OPPONENT[0], min(1.2 * _SIDE / side, 1))
        self.zoom = np.divide(self.plane.shape, around.shape[:2])[::-1]
        self.pose = np.array([*((box[:2] + box[2:]) / 2 - self.corner) * self.zoom - 0.5, side * self.zoom.mean(), 0])

    def patch(self) -> Array:
        return _patches(self.plane, self.pose[None])[0]

    def settle(self) -> Detection:
        """Climb to the best pose nearby."""
        strides = _STRIDES * [*[self.pose[2]] * 3, 1]
        poses = self.pose + _STARTS * strides
        self.pose = poses[_evidence(self.plane, poses).argmax()]
        for stride in (strides, strides, strides / 2, strides / 2):
            poses = self.pose + np.vstack([np.zeros(4), np.eye(4), -np.eye(4)]) * stride
            scores = _evidence(self.plane, poses)
            uphill = (np.maximum(scores[1:5], scores[5:]) > scores[0]) * np.sign(scores[1:5] - scores[5:])
            poses = np.vstack([poses, self.pose + uphill * stride])
            scores = np.append(scores, _evidence(self.plane, poses[-1:]))
            self.pose = poses[scores.argmax()]
        centre = (self.pose[:2] + 0.5) / self.zoom + self.corner
        half = self.pose[2] / self.zoom.mean() / 2
        box = (*(centre - half).tolist(), *(centre + half).tolist())
        (mean, components) = _models()[2:]
        upright = _patches(self.plane, self.pose[None] * [1, 1, 1, 0]).ravel()
        drawn = mean + upright.mean() - mean.mean()
        drawn = (drawn + components @ (upright - drawn) @ components).reshape(_SIDE, _SIDE, 1)
        colour = window(self.rgb, box, -half / 2)[0].mean(axis=(0, 1))
        steps = np.linspace(-1, 1, _SIDE)
        oval = (6 * (1 - np.hypot(steps / 0.85, steps[:, None] / 1.1))).clip(0, 1)
        return Detection(
            box, (scores.max() - _PRICE) / _TEMPERATURE, oval, drawn * colour / max(colour @ OPPONENT[0], 1e-3)
        )


def face_detections(rgb: Array, boxes: list[Array], overdue: Callable[[], bool]) -> list[Detection]:
    """The faces that proposed boxes lead to, with their log odds against the regions."""
    tests = [
        lambda suspect: suspect.patch().std() > 0.004,
        lambda suspect: _evidence(suspect.plane, suspect.pose[None])[0] > -90,
    ]
    suspects = screen([_Suspect(rgb, box) for box in boxes if not overdue()], tests, overdue)
    return [suspect.settle() for suspect in suspects if not overdue()]
