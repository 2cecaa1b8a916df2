"""A solution in three dimensions, from several viewpoints."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from scipy.spatial.transform import Rotation

from fieldwalk.compute.aliases import Array

_VIEWPOINTS = ((-35, 10), (0, 35), (35, 10))  # Degrees to the side, and from above


def draw_views(shape: Any, picture: Array | None, axes: Any) -> None:
    """Side by side: in the colours of `picture`, or with none as a frame of edges that fade with distance."""
    if not len(shape.vertices):
        return
    centred = shape.vertices - shape.vertices.mean(axis=0)
    size = np.ptp(shape.vertices, axis=0).max() + 1
    for number, angles in enumerate(_VIEWPOINTS):
        turned = Rotation.from_euler("yx", angles, degrees=True).apply(centred) / size
        places = turned[:, :2] * [1, -1] + [1.2 * (number - 1), 0.55 if number == 1 else -0.3]
        places[:, 0] -= 0.5 * (number - 1)
        faces = sorted(shape.faces, key=lambda face: -turned[face, 2].mean())
        if picture is None:
            axes.add_collection(PolyCollection([places[face] for face in faces], color="#4c78a8", alpha=0.15, lw=0))
            shade = (0.35 + turned[shape.edges, 2].mean(axis=1)).clip(0, 0.75)
            dashes = [":" if hidden else "-" for hidden in shape.hidden[shape.edges].sum(axis=1)]
            axes.add_collection(
                LineCollection(places[shape.edges].tolist(), colors=np.outer(shade, [1, 1, 1]), linestyles=dashes)
            )
        elif faces:
            x, y = np.rint(shape.vertices[faces, :2].mean(axis=1)).astype(int).T
            axes.add_collection(PolyCollection(places[faces], color=np.nan_to_num(picture[y, x], nan=1), lw=0.3))
    axes.set_aspect("equal")
    axes.autoscale_view()
