"""The text formats of the UAI inference competitions: models, evidence and results."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from math import log, prod
from pathlib import Path

import numpy as np

from fieldwalk.compute.aliases import Array
from fieldwalk.io.atomic import PathLike, replacing, suffix_of
from fieldwalk.models.checks import MAX_LABELS
from fieldwalk.models.factor_graph import FactorGraph

MOST_BYTES = 2**29
"""The longest text that is read, after decompression."""

_COMMENT = re.compile(r"#[^\r\n]*")  # The competitions have none, but pyAgrum and toulbar2 allow them.


class _Words:
    """The words of a file, read in turn. Errors name the line."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.at = 0
        try:
            with gzip.open(path) if suffix_of(path).endswith(".gz") else Path(path).open("rb") as file:
                data = b"".join(islice(iter(lambda: file.read(2**20), b""), MOST_BYTES // 2**20 + 1))
            if len(data) > MOST_BYTES:
                raise ValueError(f"{path} holds more than {MOST_BYTES // 2**20} MiB of text, which is the limit")
            self.text = _COMMENT.sub("", data.decode("utf-8-sig"))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is not a whole gzip file: {error}") from None
        except UnicodeDecodeError as error:
            raise ValueError(f"{path} is not UTF-8 text, at byte {error.start}") from None
        self.words = self.text.split()

    def error(self, problem: str, index: int) -> ValueError:
        word = next(islice(re.finditer(r"\S+", self.text), index, None), None)
        line = len((self.text[: word.end()] if word else self.text.rstrip()).splitlines())
        return ValueError(f"{self.path}, line {max(line, 1)}: {problem}")

    def take(self, count: int, what: str) -> list[str]:
        if self.at + count > len(self.words):
            raise self.error(f"the file ends before {what}", len(self.words))
        self.at += count
        return self.words[self.at - count : self.at]

    def wholes(self, count: int, what: str, least: int, most: int) -> list[int]:
        words = self.take(count, what)
        for i, word in enumerate(words):
            if not (word.isdecimal() and len(word) < 19 and least <= int(word) <= most):
                problem = f"{what} should be a whole number from {least} to {most}, not {word[:30]!r}"
                raise self.error(problem, self.at - count + i)
        return list(map(int, words))

    def count(self, what: str, least: int = 0) -> int:
        """A number of things to come, which cannot be more than the words that are left."""
        (count,) = self.wholes(1, what, least, 10**18)
        if count > len(self.words) - self.at:
            raise self.error(f"{what} is {count}, but only {len(self.words) - self.at} words follow", self.at - 1)
        return count

    def costs(self, count: int, what: str) -> Array:
        """Weights, as their negative logarithms."""
        costs = np.empty(count)
        for i, word in enumerate(self.take(count, what)):
            try:
                weight = float(word)
                costs[i] = -log(weight) if weight else np.inf
            except ValueError:
                costs[i] = np.nan
        if not (costs > -np.inf).all():
            index = self.at - count + int(np.argmin(costs > -np.inf))
            raise self.error(f"{what} should be finite numbers, zero or more, not {self.words[index][:30]!r}", index)
        return costs

    def finish(self) -> None:
        if self.at < len(self.words):
            raise self.error(f"the file should end here, but goes on with {self.words[self.at][:30]!r}", self.at)


def read_uai(path: PathLike) -> FactorGraph:
    words = _Words(path)
    if (kind := words.take(1, "MARKOV or BAYES")[0]).upper() not in ("MARKOV", "BAYES"):
        raise words.error(f"a UAI model starts with MARKOV or BAYES, not {kind[:30]!r}", 0)
    sizes = words.wholes(words.count("the number of variables", 1), "a number of labels", 1, MAX_LABELS)
    scopes = []
    tables = []
    for factor in range(words.count("the number of factors")):
        scopes.append(
            words.wholes(
                words.count(f"the order of factor {factor}"), f"a variable of factor {factor}", 0, len(sizes) - 1
            )
        )
        if len(set(scopes[-1])) < len(scopes[-1]):
            raise words.error(f"factor {factor} names a variable twice", words.at - 1)
    for factor, scope in enumerate(scopes):
        shape = [sizes[site] for site in scope]
        if (count := words.count(f"the size of factor {factor}'s table")) != prod(shape):
            raise words.error(f"factor {factor} should have {prod(shape)} entries, not {count}", words.at - 1)
        tables.append(words.costs(count, f"the entries of factor {factor}").reshape(shape))
    words.finish()
    return FactorGraph(sizes, zip(scopes, tables))


def read_evidence(path: PathLike) -> list[tuple[int, int]]:
    """The (variable, label) pairs of an evidence file, in the layout of 2014 or of 2010."""
    words = _Words(path)
    if not words.words:
        raise ValueError(f"{path} is empty; an evidence file that observes nothing holds the number 0")
    count = words.count("the number of observed variables")
    if len(words.words) != 1 + 2 * count:
        if count != 1:
            problem = (
                f"this is neither {count} observations, which take {2 * count} more numbers, nor one sample of them"
            )
            raise words.error(problem, 0)
        count = words.count("the number of observed variables")
    numbers = words.wholes(2 * count, "an observed variable or its label", 0, 10**18)
    words.finish()
    return list(zip(numbers[::2], numbers[1::2]))


def _write_lines(path: PathLike, lines: Iterable[Iterable[object]]) -> None:
    opener = gzip.open if suffix_of(path).endswith(".gz") else open
    with replacing(path) as partial, opener(partial, "wt", encoding="ascii") as file:
        file.writelines(" ".join(map(str, line)) + "\n" for line in lines)


def write_uai(path: PathLike, sizes: list[int], factors: list[tuple[tuple[int, ...], Array]]) -> None:
    if any((abs(table[table < np.inf]) > 700).any() for _, table in factors):
        raise ValueError("UAI files hold exp(-cost), which cannot show costs beyond ±700; save as .npz or .h5")

    def lines() -> Iterator[Iterable[object]]:
        yield from (["MARKOV"], [len(sizes)], sizes, [len(factors)])
        yield from ([len(scope), *scope] for scope, _ in factors)
        for _, table in factors:
            yield from ([], [table.size], np.exp(-table).ravel().tolist())

    _write_lines(path, lines())


def write_map(path: PathLike, labels: Array) -> None:
    """The file starts with the name of its task, which is its suffix: MAP or MPE."""
    _write_lines(path, [[suffix_of(path)[1:].upper()], [labels.size, *labels.ravel().tolist()]])


def write_mar(path: PathLike, marginals: Array, sizes: Array) -> None:
    rows = zip(marginals.reshape(len(sizes), -1).tolist(), sizes.tolist())
    _write_lines(
        path, [["MAR"], [len(sizes), *(f"{value:.9g}" for row, size in rows for value in (size, *row[:size]))]]
    )


def write_pr(path: PathLike, log_z: float) -> None:
    _write_lines(path, [["PR"], [log_z / log(10)]])
