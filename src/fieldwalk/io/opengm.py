"""OpenGM2's HDF5 files. They do not record whether factors add or multiply; here they are costs that add."""

from collections.abc import Callable
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import PathLike, replacing
from fieldwalk.io.recognise import recognise
from fieldwalk.models.checks import check_memory, check_size
from fieldwalk.models.model import Model

_EXPLICIT = 16000
_SPARSE = 16001
_POTTS = 16006
_MANY_POTTS = 16007
_CONSTANT = 16008
_PARTITIONS = 16011
_DISTANCES = {16002: (1, False), 16003: (1, True), 16004: (2, False), 16005: (2, True)}  # (power, truncated)
_PATTERNS = (0, 1, 2, 4, 7, 8, 12, 16, 18, 25, 32, 33, 42, 52, 63)
_MOST_COMPRESSION = 1100  # What deflate can reach


class _Records:
    """A dataset, read in turn."""

    def __init__(self, group: Any, name: str, whole: bool = True) -> None:
        self.name = name
        self.at = 0
        dataset = group.get(name)
        self.items: Any = []
        if dataset is not None:
            if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 1 or dataset.dtype.kind not in "iuf":
                raise self.error("is not a list of numbers")
            if dataset.nbytes > dataset.id.get_storage_size() * (_MOST_COMPRESSION if dataset.compression else 1):
                raise self.error(f"claims {dataset.size:,} entries, which is more than the file holds")
            check_memory(40 * dataset.size, f"the dataset {name}")
            self.items = dataset[:].astype(np.uint64).tolist() if whole else dataset[:].astype(float)

    def error(self, problem: str) -> ValueError:
        return ValueError(f"the dataset {self.name} {problem}")

    def take(self, count: int) -> Any:
        if self.at + count > len(self.items):
            raise self.error(f"ends at entry {len(self.items)}, but {count:,} are needed from entry {self.at}")
        self.at += count
        return self.items[self.at - count : self.at]

    def one(self) -> Any:
        return self.take(1)[0]

    def finish(self) -> None:
        if self.at < len(self.items):
            raise self.error(f"should end at entry {self.at}, but has {len(self.items)}")


def _function(kind: int, indices: _Records, values: _Records) -> tuple[list[int], Callable[[], Array]]:
    """The next function's shape, and how to make its table once that shape is known to be sound."""
    shape = indices.take(2 if kind in _DISTANCES or kind == _POTTS else indices.one())

    def labels() -> Any:
        return np.indices(shape, sparse=True)

    if kind == _EXPLICIT:
        entries = values.take(prod(shape))
        return shape, lambda: entries.reshape(shape, order="F")
    if kind == _SPARSE:
        keys = indices.take(indices.one())
        default = values.one()
        entries = values.take(len(keys))
        if max(keys, default=0) >= prod(shape):
            raise indices.error(f"has a key outside its table, before entry {indices.at}")

        def sparse() -> Array:
            table = np.full(prod(shape), default)
            table[keys] = entries
            return table.reshape(shape, order="F")

        return shape, sparse
    if kind in _DISTANCES:
        power, truncated = _DISTANCES[kind]
        cap = values.one() if truncated else np.inf
        weight = values.one()
        return shape, lambda: weight * np.minimum(abs(np.subtract(*labels())) ** power, cap)
    if kind in (_POTTS, _MANY_POTTS):
        same, different = values.take(2)
        return shape, lambda: np.where(sum(axis != labels()[0] for axis in labels()), different, same)
    if kind == _CONSTANT:
        value = values.one()
        return shape, lambda: np.full(shape, value)
    if kind == _PARTITIONS and 2 <= len(shape) <= 4:
        entries = values.take((2, 5, 15)[len(shape) - 2])
        pairs = [(i, j) for j in range(len(shape)) for i in range(j)]
        return shape, lambda: entries[
            np.searchsorted(_PATTERNS, sum((labels()[i] == labels()[j]) << bit for bit, (i, j) in enumerate(pairs)))
        ]
    raise indices.error(f"holds a function of type {kind} over {len(shape)} variables, which fieldwalk cannot read")


def _read_model(group: Any) -> Model:
    header, states, listed = (_Records(group, name) for name in ("header", "numbers-of-states", "factors"))
    major, minor, variables, factors, types = header.take(5)
    if major != 2:
        raise header.error(f"gives version {major}.{minor}, but only version 2 can be read")
    sizes = states.take(variables)
    if min(sizes, default=0) < 1:
        raise states.error("should give at least one variable, each with at least one label")
    check_size(variables, max(sizes))
    functions = []
    for kind, count in zip(*[iter(header.take(2 * types))] * 2):
        indices, values = (
            _Records(group, f"function-id-{kind}/{name}", name == "indices") for name in ("indices", "values")
        )
        functions.append([_function(kind, indices, values) for _ in range(count)])
        indices.finish()
    numbers: dict[tuple[int, int], int] = {}
    tables, scopes, uses = [], [], []  # type: ignore[var-annotated]
    for factor in range(factors):
        index, position, arity = listed.take(3)
        scope = listed.take(arity)
        if position >= types or index >= len(functions[position]) or max(scope, default=0) >= variables:
            raise listed.error(f"names a function or variable that does not exist, in factor {factor}")
        shape, make = functions[position][index]
        if shape != [sizes[site] for site in scope]:
            raise listed.error(f"gives factor {factor} a function of shape {shape}, which does not fit its variables")
        if numbers.setdefault((position, index), len(tables)) == len(tables):
            if prod(shape) > 2**20:
                check_memory(100 * prod(shape), f"the table of factor {factor}")
            tables.append(make())
        scopes.append(scope)
        uses.append(numbers[position, index])
    listed.finish()
    return recognise(sizes, tables, scopes, uses)


def read_opengm(path: PathLike) -> Model:
    with Path(path).open("rb") as stream:
        try:
            with h5py.File(stream) as file:
                models = [name for name, group in file.items() if isinstance(group, h5py.Group) and "header" in group]
                if "gm" not in models and len(models) != 1:
                    raise ValueError(f"it should hold one OpenGM model, or one called gm, but holds {models}")
                return _read_model(file["gm" if "gm" in models else models[0]])
        except (OSError, KeyError, RuntimeError, OverflowError, TypeError) as error:
            raise ValueError(f"{path} is not a whole HDF5 file: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def write_opengm(path: PathLike, sizes: list[int], factors: list[tuple[tuple[int, ...], Array]]) -> None:
    """Write explicit tables, each distinct one once."""
    numbers: dict[tuple[Any, bytes], int] = {}
    listed = []
    for scope, table in factors:
        ordered = table.transpose(np.argsort(scope))
        listed += [
            numbers.setdefault((ordered.shape, ordered.tobytes("F")), len(numbers)),
            0,
            len(scope),
            *sorted(scope),
        ]
    wholes = {
        "header": [2, 0, len(sizes), len(factors), 1, _EXPLICIT, len(numbers), 1],
        "numbers-of-states": sizes,
        "factors": listed,
        f"function-id-{_EXPLICIT}/indices": [number for shape, _ in numbers for number in (len(shape), *shape)],
    }
    # HDF5 can crash the interpreter when one of its own writes fails, as on a full disk, so it writes to memory.
    contents = BytesIO()
    with h5py.File(contents, "w") as file:
        for name, values in wholes.items():
            file[f"gm/{name}"] = np.array(values, np.uint64)
        file[f"gm/function-id-{_EXPLICIT}/values"] = np.frombuffer(b"".join(data for _, data in numbers))
    with replacing(path) as partial:
        partial.write_bytes(contents.getbuffer())
