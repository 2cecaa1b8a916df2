"""A solution in three dimensions as a file."""

from pathlib import Path

import numpy as np
import trimesh

from fieldwalk.compute.memory import Array
from fieldwalk.io.atomic import PathLike, replacing, suffix_of
from fieldwalk.parsing.shape.mesh import Shape

MESHES = (".obj", ".glb", ".gltf", ".ply")


def write_mesh(path: PathLike, shape: Shape, picture: Array) -> None:
    """Triangles in the picture's colours, with y up and z towards the eye. An edge with no face is a thin tube."""
    vertices, triangles = shape.vertices * [1, -1, -1], shape.triangles()
    x, y = np.rint(shape.vertices[:, :2]).clip(0, np.subtract(picture.shape[1::-1], 1)).astype(int).T
    parts = [
        trimesh.Trimesh(vertices, triangles, vertex_colors=np.rint(255 * picture[y, x]).astype(np.uint8), process=False)
    ]
    bare = shape.edges[~np.isin(shape.edges, triangles).all(axis=1)]
    parts += [trimesh.creation.cylinder(max(picture.shape) / 200, segment=vertices[edge], sections=6) for edge in bare]
    mesh, suffix = trimesh.util.concatenate(parts[not len(triangles) :]), suffix_of(path)
    with replacing(path) as partial:
        if suffix == ".gltf":
            Path(partial).write_bytes(trimesh.exchange.gltf.export_gltf(mesh.scene(), embed_buffers=True)["model.gltf"])
        else:
            mesh.export(partial, suffix[1:])
