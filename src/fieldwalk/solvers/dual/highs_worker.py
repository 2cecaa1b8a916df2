"""The process in which HiGHS runs. It is started as a script, and imports nothing of fieldwalk's, so as to be quick.

It reads pickled programs from its standard input. For each, it writes pickled `(kind, value)` reports: any number of
"solution" and "bound", and then "done" or "error". It ends when its input closes, even in the middle of a program.
"""

import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable
from math import inf
from typing import Any

import highspy
import numpy as np

Report = Callable[[str, Any], None]


def _solve(program: dict[str, Any], report: Report) -> None:
    """Minimise costs · x, where matrix · x = totals, 0 ≤ x ≤ upper and x is whole."""
    highs = highspy.Highs()
    highs.silent()
    for name, value in program["options"].items():
        highs.setOptionValue(name, value)
    costs = program["costs"]
    totals = program["totals"]
    columns = np.arange(len(costs), dtype=np.int32)
    sizes = (len(costs), len(totals), len(program["values"]))
    form = (int(highspy.MatrixFormat.kColwise), int(highspy.ObjSense.kMinimize), 0.0)
    limits = (np.zeros(len(costs)), program["upper"], totals, totals)
    matrix = (program["column_starts"], program["rows"], program["values"])
    highs.passModel(*sizes, *form, costs, *limits, *matrix, np.ones_like(columns))
    if program["start"] is not None:
        highs.setSolution(len(costs), columns, program["start"])

    best_bound = -inf

    def report_bound(event: Any) -> None:
        nonlocal best_bound
        if event.data_out.mip_dual_bound > best_bound:
            best_bound = event.data_out.mip_dual_bound
            report("bound", best_bound)

    def report_solution(values: Any) -> None:
        report("solution", np.array(values[: program["n_reported"]]))

    highs.cbMipInterrupt.subscribe(report_bound)
    highs.cbMipImprovingSolution.subscribe(lambda event: report_solution(event.data_out.mip_solution))
    highs.run()

    status = highs.getModelStatus()
    if status == highspy.HighsModelStatus.kMemoryLimit:
        raise MemoryError
    if status == highspy.HighsModelStatus.kInfeasible:
        report("bound", inf)
    elif status == highspy.HighsModelStatus.kOptimal:
        report_solution(highs.getSolution().col_value)
        report("bound", highs.getInfo().mip_dual_bound)


def _read_programs(programs: queue.SimpleQueue[dict[str, Any]]) -> None:
    try:
        while True:
            programs.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def main() -> None:
    reports = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whatever HiGHS prints must stay out of the reports.

    def report(kind: str, value: Any) -> None:
        pickle.dump((kind, value), reports)
        reports.flush()

    programs: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_read_programs, args=(programs,), daemon=True).start()
    while True:
        try:
            _solve(programs.get(), report)
        except Exception as error:
            report("error", error)
        else:
            report("done", None)


if __name__ == "__main__":
    main()
