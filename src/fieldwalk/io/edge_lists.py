"""Lists of edges with their costs, and tables with a row for each node or edge."""

import re
import zipfile
import zlib
from array import array
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from math import isnan
from pathlib import Path

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import replacing, suffix_of
from fieldwalk.models.checks import check_memory

_ENCODING = "utf-8-sig"  # Spreadsheets start a file with a byte order mark.
_COPIES = 4  # Of a file's contents, while it is read
_SEPARATORS = ";\t,"  # The first of these that the first line has, or else spaces
_SPREADSHEET_ERROR = re.compile(r'"?#(N/A|NV|[A-Z/0]+[!?]|#+)"?[,;\t]')  # Such as #REF!, which is no comment
_COST_NAMES = {"cost", "costs", "weight", "weights", "score"}
_ID_LIMIT = 2**64
_EXACT_FLOAT_LIMIT = 2**53
# R writes round numbers as 1e+05. Spreadsheets round from 10¹¹ on, and the format %g rounds to six digits.
_MAX_ROUND_DIGITS = 4
_MIN_ROUNDED_ID = 10**11


def _node(text: str) -> int:
    """An id may be written as a float, as by `numpy.savetxt`, if none of its digits is lost."""
    if text.isdecimal() and (node := int(text)) < _ID_LIMIT:
        return node
    with suppress(InvalidOperation):
        number = Decimal(text)
        if number.is_finite() and number >= 0 and number == number.to_integral_value():
            _, digits, last_digit_place = number.as_tuple()
            has_every_digit = int(last_digit_place) <= 0 and number <= _EXACT_FLOAT_LIMIT
            if has_every_digit or (len(digits) <= _MAX_ROUND_DIGITS and number < _MIN_ROUNDED_ID):
                return int(number)
            if number < _ID_LIMIT:
                raise ValueError(f"the node {text} may have been rounded. Save ids as integers or as text")
    raise ValueError(f"the node {text!r} is not a whole number from 0 to 2^64 - 1")


def _cost(text: str, separator: str | None) -> float:
    """Where values are apart by semicolons, a comma is the decimal mark."""
    cost = float(text.replace(",", ".") if separator == ";" else text)
    if isnan(cost):
        raise ValueError("the cost is NaN")
    return cost


def _split(line: str, separator: str | None) -> list[str]:
    values = line.split(separator)
    if separator == "\t" and len(values) != 3:  # Tabs and spaces may align the columns.
        return line.split()
    return [value.strip() for value in values]


def _is_header(values: list[str]) -> bool:
    names = [value.lower() for value in values]
    if _COST_NAMES.intersection(names[:2]):
        raise ValueError("the cost must be the last column")
    return names[0][:1].isalpha() and not any(name.lstrip("+-.")[:1].isdigit() for name in names)


def _read_text(path: Path) -> tuple[Array, Array]:
    """`#` starts a comment, and the first line may name the columns."""
    if not path.stat().st_size and path.is_file():
        raise ValueError("it is empty")
    check_memory(_COPIES * path.stat().st_size, str(path))
    nodes = array("Q")
    costs = array("d")
    is_first = True
    with path.open(encoding=_ENCODING) as file:
        for number, line in enumerate(file, start=1):
            content = line.partition("#")[0] if "#" in line and not _SPREADSHEET_ERROR.match(line) else line
            content = content.replace('"', "").rstrip(_SEPARATORS + " \n")
            if not content:
                continue
            if is_first:
                separator = next((mark for mark in _SEPARATORS if mark in content), None)
            values = _split(content, separator)
            try:
                if len(values) != 3:
                    raise ValueError(f"it has {len(values)} values")
                if not (is_first and _is_header(values)):
                    nodes.extend((_node(values[0]), _node(values[1])))
                    costs.append(_cost(values[2], separator))
            except ValueError as error:
                raise ValueError(f"line {number} is {line.strip()[:80]!r}: {error}") from None
            is_first = False
    return np.asarray(nodes).reshape(-1, 2), np.asarray(costs)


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
