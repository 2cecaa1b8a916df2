"""The learned cues: a small U-Net's boundary probabilities and region embedding.

`training/train_cues.py` trains the same network in PyTorch. NOTICE gives the provenance of its weights.
"""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.lanes import WIDTH, maximum
from fieldwalk.compute.memory import aligned_zeros, buffer
from fieldwalk.compute.workers import WorkerPool
from fieldwalk.imaging.resizing import rescaled, resized, scaled_shape

WEIGHTS = Path(__file__).with_name("network.npz")
# A run is the pixels that the kernel works on at once.
_LEVELS = 5
_RUN = 8
_VIEWS = ((1.5, True), (1.0, False), (1.0, True), (0.67, False), (0.45, True))  # Zoom, and whether mirrored


@kernel
def _convolve(image: Array, weights: Array, bias: Array, stride: int, inputs: int, least: float, out: Array) -> None:
    """`image` is (rows, columns × inputs), padded so that every run fits. So is `weights`, with an axis of outputs."""
    step = stride * inputs
    outputs = out.shape[2]
    for row in range(out.shape[0]):
        for column in range(0, out.shape[1], _RUN):
            for first in range(0, outputs, WIDTH):
                a = b = c = d = e = f = g = h = buffer(bias, first)[0]
                for tap in range(weights.shape[0]):
                    x = image[row * stride + tap, column * step :]
                    for i in range(weights.shape[1]):
                        w = buffer(weights, (tap * weights.shape[1] + i) * outputs + first)[0]
                        j = np.uint64(i)
                        k = np.uint64(step)
                        a = a + w * x[j]
                        b = b + w * x[j + k]
                        c = c + w * x[j + k + k]
                        d = d + w * x[j + k + k + k]
                        j += k + k + k + k
                        e = e + w * x[j]
                        f = f + w * x[j + k]
                        g = g + w * x[j + k + k]
                        h = h + w * x[j + k + k + k]
                for pixel, total in enumerate((a, b, c, d, e, f, g, h)):
                    at = (row * out.shape[1] + column + pixel) * outputs + first
                    buffer(out, at)[0] = maximum(total, least)


class Convolution:
    """One layer, with weights shaped (rows, columns, inputs, outputs)."""

    def __init__(self, weights: Array, bias: Array) -> None:
        self.size = len(weights)
        self.outputs = len(bias)
        whole = -(-self.outputs // WIDTH) * WIDTH
        self.weights = aligned_zeros((self.size, weights[0, ..., 0].size, whole))
        self.bias = aligned_zeros(whole)
        self.weights[..., : self.outputs] = weights.reshape(self.size, -1, self.outputs)
        self.bias[: self.outputs] = bias

    def __call__(self, image: Array, stride: int = 1, least: float = 0.0) -> Array:
        (rows, columns) = (size // stride for size in image.shape[:2])
        margin = (self.size - 1) // 2
        out = np.empty((rows, columns + -columns % _RUN, len(self.bias)), np.float32)
        padded = np.zeros((rows * stride + 2 * margin, out.shape[1] * stride + 2 * margin, image.shape[2]), np.float32)
        padded[margin : margin + image.shape[0], margin : margin + image.shape[1]] = image
        _convolve(padded.reshape(len(padded), -1), self.weights, self.bias, stride, image.shape[2], least, out)
        return out[:, :columns, : self.outputs]


@cache
def _layers(path: Path) -> dict[str, Convolution]:
    with np.load(path) as saved:
        return {name: Convolution(saved[name], saved[f"{name}.bias"]) for name in saved if not name.endswith("bias")}


def forward(rgb: Array, weights: Path = WEIGHTS) -> tuple[Array, Array]:
    """The log odds of a boundary at each pixel, and the embedding of every fourth row and column."""
    layers = _layers(weights)
    (rows, columns) = rgb.shape[:2]
    skips = []
    x = np.pad(4 * rgb - 2, ((0, -rows % 2**_LEVELS), (0, -columns % 2**_LEVELS), (0, 0)), "symmetric")
    for i in range(_LEVELS):
        x = layers[f"down.{i}"](x, 2)
        x = x + layers[f"level.{i}"](x)
        skips.append(x)
    for i in reversed(range(_LEVELS - 1)):
        x = skips[i] + layers[f"narrow.{i}"](x, least=-np.inf).repeat(2, 1).repeat(2, 0)
        x += layers[f"up.{i}"](x)
        if i == 1:
            embedding = layers["embedding"](x, least=-np.inf)
    logits = layers["boundary"](x, least=-np.inf).reshape(*x.shape[:2], 2, 2).swapaxes(1, 2).reshape(2 * len(x), -1)
    return logits[:rows, :columns], embedding[: -(-rows // 4), : -(-columns // 4)]


def learned_cues(rgb: Array, pool: WorkerPool, weights: Path = WEIGHTS) -> tuple[Array, Array]:
    """The boundary probability averaged over several views of a picture, and their embeddings side by side."""

    def look(view: tuple[float, bool]) -> tuple[Array, Array]:
        order = -1 if view[1] else 1
        logits, embedding = forward(rescaled(rgb, view[0])[:, ::order], weights)
        small = scaled_shape(rgb.shape, 1 / 4)
        return resized(expit(logits[:, ::order]), rgb.shape), resized(embedding[:, ::order], small)

    boundaries, embeddings = zip(*pool.map(look, _VIEWS))
    return np.mean(boundaries, axis=0), np.dstack(embeddings) / np.float32(len(_VIEWS) ** 0.5)
