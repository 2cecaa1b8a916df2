"""Lists of edges with their costs, and tables with a row for each node or edge."""

import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import replacing, suffix_of
from fieldwalk.models.checks import check_memory

_LINE = np.dtype([("nodes", np.uint64, 2), ("cost", float)])  # Floats would round the largest ids.
_ENCODING = "utf-8-sig"  # Spreadsheets start a file with a byte order mark.
_COPIES = 3  # Of a file's contents, while it is read


def _read_text(path: Path) -> tuple[Array, Array]:
    """Values are apart by commas or spaces. `#` starts a comment, and the first line may name the columns."""
    check_memory(_COPIES * path.stat().st_size, str(path))
    with path.open(encoding=_ENCODING) as file:
        content = ((number, line.partition("#")[0].strip()) for number, line in enumerate(file, start=1))
        number, first_line = next(((number, line) for number, line in content if line), (0, ""))
    is_header = first_line.lstrip('"')[:1].isalpha()
    delimiter = "," if "," in first_line else None
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A graph may have no edges.
        lines = np.loadtxt(path, _LINE, delimiter=delimiter, skiprows=number * is_header, ndmin=1, encoding=_ENCODING)
    return lines["nodes"], lines["cost"]


def _read_archive(path: Path) -> tuple[Array, Array]:
    with zipfile.ZipFile(path) as archive:
        entries = [archive.getinfo(name) for name in ("edges.npy", "costs.npy")]
        check_memory(_COPIES * sum(entry.file_size for entry in entries), str(path))
        edges, costs = (np.lib.format.read_array(archive.open(entry)) for entry in entries)
    return edges, costs


def read_edges(path: Path) -> tuple[Array, Array]:
    """The (E, 2) nodes and the costs."""
    is_archive = suffix_of(path) == ".npz"
    try:
        return _read_archive(path) if is_archive else _read_text(path)
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        expected = "the arrays edges and costs" if is_archive else "two nodes and a cost on each line"
        raise ValueError(f"cannot read {path}, which should have {expected}: {error}") from None


def write_table(path: Path, **columns: Array) -> None:
    """All of the columns as .csv, or the last as .npy."""
    with replacing(path) as partial:
        if suffix_of(path) == ".npy":
            np.save(partial, list(columns.values())[-1])
        else:
            rows = np.rec.fromarrays(list(columns.values()))
            np.savetxt(partial, rows, fmt="%s", delimiter=",", header=",".join(columns), comments="")
