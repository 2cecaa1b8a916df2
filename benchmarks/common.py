"""What the benchmarks share: data, clocks and tables."""

import os
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("FIELDWALK_DATA", ROOT.parent / "shared" / "data"))
"""The public data sets, which are not part of the repository. docs/benchmarks.md says what goes here."""
PICTURES = ROOT / "docs" / "pictures"


def timed(function, repeats=1):
    """The shortest time of some calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def table(columns, rows):
    """Print rows as Markdown as they come, and return them."""
    print("\n|", " | ".join(columns), "|\n|" + " --- |" * len(columns))
    printed = []
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
        printed.append(row)
    return printed
