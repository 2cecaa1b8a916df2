"""Mesh files, read as their specifications say, and not by the library that wrote them."""

import base64
import json
import struct

import numpy as np
import pytest

import fieldwalk as fw
from fieldwalk.io.meshes import write_mesh

# Two rows of 128 vertices hold every level of each channel.
LEVELS = np.stack([np.arange(256), np.arange(256)[::-1], np.roll(np.arange(256), 77)], axis=1)
PICTURE = (LEVELS / 255).astype(np.float32).reshape(2, 128, 3)


def strip(bare_edges=()):
    y, x = np.indices((2, 128)).reshape(2, -1)
    faces = [[i, i + 128, i + 129, i + 1] for i in range(127)]
    edges = [(face[i - 1], face[i]) for face in faces for i in range(4)]
    vertices = np.column_stack([x, y, x]).astype(float)
    if bare_edges:
        vertices = np.vstack([vertices, [5, 0, 40]])
    return fw.Shape(vertices, np.array([*edges, *bare_edges]), faces, [], np.zeros(len(vertices), bool), 1.0)


def read_gltf(path):
    raw = path.read_bytes()
    if path.suffix == ".glb":
        (size,) = struct.unpack("<I", raw[12:16])
        return json.loads(raw[20 : 20 + size]), [raw[28 + size :]]
    tree = json.loads(raw)
    return tree, [base64.b64decode(buffer["uri"].split(",")[1]) for buffer in tree["buffers"]]


@pytest.mark.parametrize("suffix", [".glb", ".gltf"])
@pytest.mark.parametrize("bare_edges", [(), [(0, 256)]])
def test_gltf_keeps_every_level_as_linear_colour_on_a_matte_material(tmp_path, suffix, bare_edges):
    path = tmp_path / f"mesh{suffix}"
    write_mesh(path, strip(bare_edges), PICTURE)
    tree, buffers = read_gltf(path)
    [primitive] = tree["meshes"][0]["primitives"]
    accessor = tree["accessors"][primitive["attributes"]["COLOR_0"]]
    assert (accessor["componentType"], accessor["type"]) == (5126, "VEC3")
    assert accessor["count"] == tree["accessors"][primitive["attributes"]["POSITION"]]["count"]
    view = tree["bufferViews"][accessor["bufferView"]]
    start = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
    linear = np.frombuffer(buffers[view["buffer"]], "<f4", LEVELS.size, start).reshape(-1, 3)
    shown = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    assert np.array_equal(np.rint(255 * shown), LEVELS)
    material = tree["materials"][primitive["material"]]
    assert material["pbrMetallicRoughness"]["metallicFactor"] == 0
    assert material["doubleSided"]


def test_obj_has_srgb_from_0_to_1_after_each_position(tmp_path):
    write_mesh(tmp_path / "mesh.obj", strip(), PICTURE)
    lines = [line.split()[1:] for line in (tmp_path / "mesh.obj").read_text().splitlines() if line.startswith("v ")]
    assert np.allclose(np.array(lines, float)[:, 3:], LEVELS / 255, atol=1e-6)


def test_ply_has_srgb_bytes(tmp_path):
    write_mesh(tmp_path / "mesh.ply", strip(), PICTURE)
    header, body = (tmp_path / "mesh.ply").read_bytes().split(b"end_header\n")
    assert b"property uchar red\nproperty uchar green\nproperty uchar blue\nproperty uchar alpha\n" in header
    vertices = np.frombuffer(body, [("position", "<f4", 3), ("rgb", "u1", 3), ("alpha", "u1")], len(LEVELS))
    assert np.array_equal(vertices["rgb"], LEVELS)
    assert (vertices["alpha"] == 255).all()
