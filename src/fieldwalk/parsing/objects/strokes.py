"""Drawing objects: curves and points as straight strokes with round ends, and faces and words as patches in boxes."""

from math import ceil, floor, hypot

import numpy as np
from scipy import sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.compute.jit import kernel
from fieldwalk.imaging.resizing import resized


@kernel
def _rasterise(strokes: Array, height: int, width: int, ends: Array, pixels: Array, shares: Array) -> None:
    count = 0
    for i in range(len(strokes)):
        x0, y0, x1, y1, radius = strokes[i]
        reach = radius + 0.5
        square = max((x1 - x0) ** 2 + (y1 - y0) ** 2, 1e-9)
        for y in range(max(ceil(min(y0, y1) - reach), 0), min(floor(max(y0, y1) + reach) + 1, height)):
            for x in range(max(ceil(min(x0, x1) - reach), 0), min(floor(max(x0, x1) + reach) + 1, width)):
                along = min(max(((x - x0) * (x1 - x0) + (y - y0) * (y1 - y0)) / square, 0), 1)
                share = reach - hypot(x - x0 - along * (x1 - x0), y - y0 - along * (y1 - y0))
                if share > 0:
                    pixels[count], shares[count], count = y * width + x, min(share, 1), count + 1
        ends[i + 1] = count


def rasterise(first: Array, second: Array, radii: Array, shape: tuple[int, ...]) -> sparse.csr_array:
    """The share of each pixel that each stroke covers, shaped (strokes, pixels). Points are (x, y)."""
    strokes = np.column_stack([first, second, radii]).astype(float)
    room = int(((np.hypot(*(second - first).T) + 2 * radii + 4) * (2 * radii + 4)).sum())
    ends = np.zeros(len(strokes) + 1, np.int64)
    pixels = np.empty(room, np.int64)
    shares = np.empty(room, np.float32)
    _rasterise(strokes, shape[0], shape[1], ends, pixels, shares)
    return sparse.csr_array((shares[: ends[-1]], pixels[: ends[-1]], ends), (len(strokes), shape[0] * shape[1]))


def paint(picture: Array, cover: sparse.csr_array, colours: Array) -> None:
    """Lay strokes of the given colours over a picture. Where they overlap, the one that covers more wins."""
    order = np.argsort(cover.data, kind="stable")
    listed = picture.reshape(-1, picture.shape[-1])
    pixels = cover.indices[order]
    shares = cover.data[order, None]
    owners = np.repeat(np.arange(cover.shape[0]), np.diff(cover.indptr))[order]
    listed[pixels] += shares * (colours[owners] - listed[pixels])


def in_picture(box: Array, shape: tuple[int, ...], *patches: Array) -> tuple[tuple[slice, slice], list[Array]]:
    """The part of a picture that a box (x0, y0, x1, y1) covers, and that part of each patch stretched over the box."""
    corners = np.rint(box).astype(int).reshape(2, 2)[:, ::-1]
    size = tuple((corners[1] - corners[0]).clip(1))
    low = corners[0].clip(0, shape[:2])
    high = (corners[0] + size).clip(low, shape[:2])
    rows, columns = map(slice, low, high)
    inside = tuple(map(slice, low - corners[0], high - corners[0]))
    return (rows, columns), [resized(patch, size)[inside] for patch in patches]
