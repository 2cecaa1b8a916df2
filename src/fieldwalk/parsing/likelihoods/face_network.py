"""A small network that compares a face with the background as explanations of a patch, and corrects the patch's pose.

`training/train_faces.py` trains the same network in PyTorch. NOTICE gives the provenance of its weights.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.proposals.network import Convolution

WEIGHTS = Path(__file__).with_name("face_network.npz")
SIDE = 24
"""Of a patch, in pixels. A face fills it from the forehead to the chin."""
STRIDES = (1, 2, 1, 2, 1, 2)
"""Of the 3 × 3 convolutions."""

_NEIGHBOURHOOD = 3.0  # The standard deviation, in pixels, of the window in which contrast is local
_CONTRAST_FLOOR = 0.008  # Two grey levels of 255. A fainter patch stays faint, as JPEG's blocks should.
_LOCAL_FLOOR = 0.15  # Of the whole patch's contrast, so that noise on its plain parts is not amplified


class Verdicts(NamedTuple):
    """For each patch, log p(patch | face) − log p(patch | background), and the arguments of `Poses.moved`."""

    log_ratios: Array
    shifts: Array
    log_turns: Array


def _local_mean(patches: Array) -> Array:
    distances = np.subtract.outer(np.arange(SIDE), np.arange(SIDE))
    weights = np.exp(-0.5 * np.square(distances / _NEIGHBOURHOOD), dtype=np.float32)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights @ patches @ weights.T


def normalised(patches: Array) -> Array:
    """Two channels that ignore exposure: lightness against the whole patch's contrast, and against the local one."""
    centred = patches - patches.mean(axis=(1, 2), keepdims=True)
    overall = centred / (centred.std(axis=(1, 2), keepdims=True) + _CONTRAST_FLOOR)
    detail = overall - _local_mean(overall)
    local = detail / np.sqrt(_local_mean(np.square(detail)) + _LOCAL_FLOOR**2)
    return np.stack([overall, local], axis=-1)


@cache
def _layers() -> tuple[list[Convolution], Array, Array]:
    """The convolutions, and the weights and bias of the linear layer after them."""
    with np.load(WEIGHTS) as saved:
        convolutions = [Convolution(saved[f"{i}"], saved[f"{i}.bias"]) for i in range(len(STRIDES))]
        return convolutions, saved["head"], saved["head.bias"]


def judge(patches: Array) -> Verdicts:
    """The network's verdicts on one or more grey patches, from 0 to 1."""
    convolutions, head, head_bias = _layers()
    count = len(patches)
    # The patches stand side by side in one strip, as (rows, patches, columns, channels).
    strip = normalised(patches).swapaxes(0, 1)
    for convolve, stride in zip(convolutions, STRIDES):
        rows, _, columns, channels = strip.shape
        spaced = np.zeros((rows, count, columns + stride, channels), np.float32)  # The gaps are each patch's padding.
        spaced[:, :, :columns] = strip
        outputs = convolve(spaced.reshape(rows, -1, channels), stride)
        strip = outputs.reshape(rows // stride, count, -1, convolve.outputs)[:, :, :-1]
    log_ratios, right, down, log_growth, angle = (strip.swapaxes(0, 1).reshape(count, -1) @ head + head_bias).T
    return Verdicts(log_ratios, right + 1j * down, log_growth + 1j * angle)
