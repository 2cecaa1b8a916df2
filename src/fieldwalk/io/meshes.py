"""A solution in three dimensions as a file."""

from typing import Any

import numpy as np
import trimesh
from trimesh.exchange import gltf

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import PathLike, replacing, suffix_of
from fieldwalk.parsing.proposals.atoms import components
from fieldwalk.shape.mesh import Shape

MESHES = (".obj", ".glb", ".gltf", ".ply")

_GREY = 0.4  # Of a tube, and of a vertex where the picture has no data
_SIDE_PER_TUBE_RADIUS = 200
_TUBE_SIDES = 6
_LINEAR_COLOURS = "_LINEAR_COLOURS"  # trimesh writes its own colours as bytes, but any other attribute as it is.


def _outward(triangles: Array, vertices: Array) -> Array:
    """A closed solid's triangles, all turning the same way, which is anticlockwise from outside."""
    done = [triangles[0].tolist()]
    waiting = triangles[1:].tolist()
    for triangle in done:
        sides = {(triangle[i - 1], triangle[i]) for i in range(3)}
        for other in [other for other in waiting if len(set(other) & set(triangle)) == 2]:
            waiting.remove(other)
            done.append(other[::-1] if sides & {(other[i - 1], other[i]) for i in range(3)} else other)
        if triangle is done[-1] and waiting:  # Another object
            done.append(waiting.pop())
    faces = np.array(done)
    owners = components(len(vertices), faces[:, [0, 1, 1, 2]].reshape(-1, 2))[faces[:, 0]]
    return np.where((np.bincount(owners, np.linalg.det(vertices[faces])) < 0)[owners, None], faces[:, ::-1], faces)


def _vertex_colours(shape: Shape, picture: Array) -> Array:
    """The picture's sRGB at each vertex."""
    last_pixel = np.subtract(picture.shape[1::-1], 1)
    x, y = np.rint(shape.vertices[:, :2]).clip(0, last_pixel).astype(int).T
    return np.nan_to_num(picture[y, x], nan=_GREY)


def _solid(shape: Shape, picture: Array) -> tuple[Array, Array, Array]:
    """The vertices, triangles and vertices' sRGB colours of a shape's faces and of a tube round each bare edge."""
    vertices = shape.vertices * [1, -1, -1]
    triangles = shape.triangles()
    colours = _vertex_colours(shape, picture)
    parts = []
    part_colours = []
    if len(triangles):
        surface = trimesh.Trimesh(vertices, triangles, process=False)
        if surface.is_watertight:
            surface.faces = _outward(triangles, vertices)
        parts.append(surface)
        part_colours.append(colours)
    radius = max(picture.shape) / _SIDE_PER_TUBE_RADIUS
    for edge in shape.edges[~np.isin(shape.edges, triangles).all(axis=1)]:
        tube = trimesh.creation.cylinder(radius, segment=vertices[edge], sections=_TUBE_SIDES)
        parts.append(tube)
        part_colours.append(np.full((len(tube.vertices), 3), _GREY))
    whole: Any = trimesh.util.concatenate(parts)
    return whole.vertices, whole.faces, np.vstack(part_colours)


def _linear(srgb: Array) -> Array:
    """The sRGB transfer function, undone (IEC 61966-2-1)."""
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)


def _with_colours_and_material(tree: dict[str, Any]) -> None:
    """Name the colours as glTF does, and replace its default material, which is a metal and has only one side."""
    primitive = tree["meshes"][0]["primitives"][0]
    primitive["attributes"]["COLOR_0"] = primitive["attributes"].pop(_LINEAR_COLOURS)
    primitive["material"] = 0
    matte = {"metallicFactor": 0.0, "roughnessFactor": 1.0}
    tree["materials"] = [{"pbrMetallicRoughness": matte, "doubleSided": True}]


def _gltf(vertices: Array, triangles: Array, colours: Array, *, binary: bool) -> bytes:
    """glTF's vertex colours are linear. Bytes would merge the darkest dozen of sRGB's levels, so they are floats."""
    attributes: dict[str, Any] = {_LINEAR_COLOURS: _linear(colours).astype(np.float32)}
    scene = trimesh.Scene(trimesh.Trimesh(vertices, triangles, vertex_attributes=attributes, process=False))
    if binary:
        return gltf.export_glb(scene, tree_postprocessor=_with_colours_and_material)
    return gltf.export_gltf(scene, tree_postprocessor=_with_colours_and_material, embed_buffers=True)["model.gltf"]


def write_mesh(path: PathLike, shape: Shape, picture: Array) -> None:
    """Triangles in the picture's colours, with y up and z towards the eye. An edge with no face is a thin tube."""
    if not len(shape.edges):
        raise ValueError(f"cannot write {path}: the picture has too few pixels with data to have a surface")
    vertices, triangles, colours = _solid(shape, picture)
    suffix = suffix_of(path)
    with replacing(path) as partial:
        if suffix in (".glb", ".gltf"):
            partial.write_bytes(_gltf(vertices, triangles, colours, binary=suffix == ".glb"))
        else:
            # By convention both hold sRGB: PLY as bytes, and OBJ from 0 to 1 after each position.
            srgb_bytes = np.rint(255 * colours).astype(np.uint8)
            trimesh.Trimesh(vertices, triangles, vertex_colors=srgb_bytes, process=False).export(partial, suffix[1:])
