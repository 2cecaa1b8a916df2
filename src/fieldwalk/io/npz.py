"""fieldwalk's own model files: NumPy archives of a model's arguments, with no pickles.

The entry `fieldwalk` is JSON with the format's `version`, the model's `kind` and its `arguments`, in which each
array is replaced by the name of another entry.

Version 2 adds `Convex`, `SparseUnary`, and a grid's `offsets` and `periodic`. A model that has none of them is written
as version 1, which older releases read.
"""

import json
import zipfile
import zlib
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import PathLike, replacing
from fieldwalk.models.checks import check_memory
from fieldwalk.models.convex import Convex
from fieldwalk.models.factor_graph import FactorGraph
from fieldwalk.models.graph import Graph
from fieldwalk.models.grid import Grid
from fieldwalk.models.model import Model
from fieldwalk.models.pairwise import Linear, Potts, Quadratic
from fieldwalk.models.sparse_unary import SparseUnary

VERSION = 2
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Grid, Graph, FactorGraph)}
_COSTS: dict[str, Any] = {kind.__name__: kind for kind in (Potts, Linear, Quadratic)}


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, Potts | Linear | Quadratic):
        numbers = [value.weight] if isinstance(value, Potts) else [value.weight, value.cap]
        return {"cost": type(value).__name__, "numbers": [repr(float(number)) for number in numbers]}
    if isinstance(value, Convex):
        return {"shifts": _encode(value.shifts, arrays), "weight": float(value.weight), "power": int(value.power)}
    if isinstance(value, SparseUnary):
        return {"shape": value.shape, "entries": _encode(value.entries, arrays), "costs": _encode(value.costs, arrays)}
    if isinstance(value, dict):
        return {"offsets": [[offset, _encode(part, arrays)] for offset, part in value.items()]}
    if isinstance(value, list):  # Factors, of which there can be too many for an entry each.
        scopes = [scope for scope, _ in value]
        shapes = [table.shape for _, table in value]
        return {
            "scopes": scopes,
            "shapes": shapes,
            **_encode(np.concatenate([table.ravel() for _, table in value]), arrays),
        }
    return value


def _decode(value: Any, archive: Any) -> Any:
    match value:
        case {"scopes": scopes, "shapes": shapes, "array": name}:
            tables = np.split(archive[name], np.cumsum([prod(shape) for shape in shapes])[:-1])
            return [(scope, table.reshape(shape)) for scope, table, shape in zip(scopes, tables, shapes)]
        case {"array": name}:
            return archive[name]
        case {"cost": name, "numbers": numbers}:
            return _COSTS[name](*map(float, numbers))
        case {"shifts": shifts, "weight": weight, "power": power}:
            return Convex(weight, _decode(shifts, archive), power)
        case {"shape": shape, "entries": entries, "costs": costs}:
            return SparseUnary(shape, _decode(entries, archive), _decode(costs, archive))
        case {"offsets": parts}:
            return {tuple(offset): _decode(part, archive) for offset, part in parts}
    return value


def write_npz(path: PathLike, model: Model) -> None:
    arrays: dict[str, Any] = {}
    given = model.arguments()
    fits_version_1 = "periodic" not in given and not any(isinstance(v, Convex | SparseUnary) for v in given.values())
    arguments = {name: _encode(value, arrays) for name, value in given.items()}
    kind = next(kind.__name__ for kind in type(model).__mro__ if kind in _KINDS.values())
    header = {
        "version": 1 if fits_version_1 else VERSION,
        "kind": kind,
        "arguments": arguments,
        "label_costs": _encode(model.label_costs, arrays),
    }
    with replacing(path) as partial:
        np.savez(partial, fieldwalk=np.array(json.dumps(header).encode()), **arrays)


def _check_entries(archive: zipfile.ZipFile) -> None:
    """NumPy allocates what an entry's header claims before it reads the entry."""
    check_memory(3 * sum(entry.file_size for entry in archive.infolist()), "this archive")
    for entry in archive.infolist():
        with archive.open(entry) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                file
            )
        if prod(shape) * dtype.itemsize > entry.file_size:
            raise ValueError(f"its entry {entry.filename} claims the shape {shape}, which is more than it holds")


def _read(archive: Any) -> Model:
    _check_entries(archive.zip)
    if "fieldwalk" not in archive:
        if set(archive) != {"unary", "table"}:
            raise ValueError(
                f'it is not from model.save, nor just a grid\'s "unary" and "table": it holds {list(archive)}'
            )
        return Grid(archive["unary"], archive["table"])
    header = json.loads(archive["fieldwalk"].item())
    if header["version"] not in range(1, VERSION + 1):
        raise ValueError(
            f"it has format version {header['version']}, and this fieldwalk reads up to {VERSION}; upgrade"
        )
    model = _KINDS[header["kind"]](**{name: _decode(value, archive) for name, value in header["arguments"].items()})
    costs = _decode(header["label_costs"], archive)
    return model if costs is None else model.with_label_costs(costs)


def read_npz(path: PathLike) -> Model:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _read(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{path} is not a whole model archive: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
