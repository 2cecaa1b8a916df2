"""What each candidate hides: pixels of atoms, edges on borders, and textons. All are at the size of the cues."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from fieldwalk.compute.aliases import Array
from fieldwalk.parsing.energy import Cells
from fieldwalk.parsing.objects.scene import Scene
from fieldwalk.parsing.objects.strokes import in_picture, rasterise
from fieldwalk.parsing.proposals.detections import Detection

# In pixels
_BLEND = 1.0  # How far beyond its outline an object's colour reaches
_EDGE_REACH = 3  # How far the boundary map responds to it
_LENGTH = 1.2  # Of a fragment's, so that a curve leaves no gaps
_OPAQUE = 0.2  # An object hides a pixel if it covers more than this share.

# A mark explains the edges beside it if the ground is plain: if its flanks vary by less than this share of its
# contrast. Otherwise it may well run along a border. A broad curve is also a thing with borders of its own.
_MAX_CLUTTER = 0.12
_MAX_CURVE_RADIUS = 4.0


class Cover(NamedTuple):
    """Matrices shaped (candidates, pixels)."""

    pixels: sparse.csr_array
    """The pixels that each hides."""
    edges: sparse.csr_array
    """Those at which it explains the boundary map."""


def _stacked(rows: list[Array], pixels: int) -> sparse.csr_array:
    """A matrix with ones at each row's flat indices."""
    starts = np.cumsum([0, *map(len, rows)])
    indices = np.concatenate([np.zeros(0, np.int64), *rows])
    return sparse.csr_array((np.ones(len(indices), bool), indices, starts), (len(rows), pixels))


def _under(detection: Detection, zoom: Array, shape: tuple[int, ...], margin: int) -> Array:
    """The flat indices of the pixels within `margin` of what a detection covers, in a picture `zoom` times as large."""
    window, (cover,) = in_picture(np.tile(zoom, 2) * detection.box, shape, detection.cover)
    mask = np.zeros(shape, bool)
    mask[window] = cover > _OPAQUE
    around = tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in window)
    mask[around] = ndimage.maximum_filter(mask[around], 2 * margin + 1)
    return np.flatnonzero(mask)


def cover_of(scene: Scene, shape: tuple[int, ...]) -> Cover:
    """In a picture reduced to `shape`. A face leaves the borders alone, since skin and hair are regions too."""
    marks = scene.marks
    zoom = np.divide(shape, marks.coverage.valid.shape)[::-1]
    first, second = ((ends + 0.5) * zoom - 0.5 for ends in marks.ends(_LENGTH))
    radii = zoom.mean() * marks.both("widths") / 2
    is_point = marks.both("lengths") == 0
    is_plain = (marks.both("clutter") < _MAX_CLUTTER) & (is_point | (radii < _MAX_CURVE_RADIUS))
    mark_pixels = rasterise(first, second, radii + _BLEND, shape) > _OPAQUE
    mark_edges = rasterise(first, second, np.where(is_plain, radii + _EDGE_REACH, -0.5), shape) > _OPAQUE

    zoom = np.divide(shape, scene.coverage.valid.shape)[::-1]
    pixels = [_under(detection, zoom, shape, round(_BLEND)) for detection in scene.detections]
    nothing = np.zeros(0, np.int64)
    edges = [_under(one, zoom, shape, _EDGE_REACH) if one.text else nothing for one in scene.detections]
    return Cover(
        sparse.vstack([mark_pixels, _stacked(pixels, shape[0] * shape[1])], "csr"),
        sparse.vstack([mark_edges, _stacked(edges, shape[0] * shape[1])], "csr"),
    )


def into_cells(cover: sparse.csr_array, owners: Array, counted: Array) -> tuple[Cells, sparse.csr_array]:
    """Group the `counted` items that anything covers by their owner and by the candidates that cover them.

    `cover` is shaped (candidates, items). Returns the cells, as yet without values, and their items, as a matrix.
    """
    codes = np.random.default_rng(0).integers(1, 2**63, cover.shape[0] + owners.max(initial=0) + 1, np.uint64)
    signatures = cover.T.astype(np.uint64) @ codes[: cover.shape[0]]  # Sums that wrap round, and all but never collide
    items = np.flatnonzero(counted & (signatures > 0))
    keys = signatures[items] + codes[cover.shape[0] + owners[items]]
    order = np.lexsort((keys, owners[items]))
    items = items[order]
    starts = np.flatnonzero(np.diff(keys[order], prepend=np.uint64(0)))
    contents = sparse.csr_array(
        (np.ones(len(items), np.float32), items, np.append(starts, len(items))), (len(starts), cover.shape[1])
    )

    examples = items[starts]
    members = cover[:, examples]
    members.sort_indices()
    cells = Cells(
        owners[examples].astype(np.int64),
        np.zeros(0),
        members.indptr.astype(np.int64),
        members.indices.astype(np.int64),
    )
    return cells, contents
