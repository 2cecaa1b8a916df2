"""`minimize` on one thread and on all, construction counted, and the longest dependent path of a 1080p solve."""

import sys
import threading
import time
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from common import table, timed
from large import graph, volume
from scaling import fill

import fieldwalk as fw
from fieldwalk.compute import workers
from fieldwalk.solvers.message_passes import run_passes
from fieldwalk.solvers.moves.phases import make_moves

REPEATS = 3


def picture(height, width, labels, weight=1.0):
    costs = -fill(np.empty((height, width, labels), np.float32))
    return lambda: fw.Grid(costs, fw.Potts(weight))


def voxels(side, labels, weight):
    costs = volume(side)[0][..., :labels].copy()
    return lambda: fw.Grid(costs, fw.Potts(weight))


def points(count):
    costs, edges = graph(count)
    return lambda: fw.Graph(costs, edges, fw.Potts(10))


CASES = {
    "1080 × 1920 × 8": lambda: picture(1080, 1920, 8),
    "1080 × 1920 × 8, strong": lambda: picture(1080, 1920, 8, weight=4),
    "3000² × 4": lambda: picture(3000, 3000, 4),
    "2000² × 2": lambda: picture(2000, 2000, 2),
    "2000² × 2, strong": lambda: picture(2000, 2000, 2, weight=6),
    "128³ × 4": lambda: voxels(128, 4, 10),
    "128³ × 2": lambda: voxels(128, 2, 10),
    "Graph of 10⁶ nodes × 4": lambda: points(10**6),
}


def solve(build, threads):
    with workers.threads_of_call(threads):
        return fw.minimize(build(), threads=threads)


def tasks_in_phases(kernel, arguments):
    if kernel is make_moves:
        series = arguments[-1]
        parts = [2**level for level in reversed(range(series.division.n_levels))]
        return ([len(series.tallies)] * 2 + parts + [len(series.tallies)] * 2) * len(series.alphas)
    assert kernel is run_passes
    _, layout, job = arguments
    forward = np.diff(layout.schedule.phases).tolist()
    passes = [forward[::-1] if number % 2 else forward for number in range(job.first_pass, job.stop_pass)]
    shared = int(len(forward) > 1)  # A pass's first phase is done with the last one's end.
    return passes[0] + [count for counts in passes[1:] for count in counts[shared:]]


@contextmanager
def tasks_timed(spare):
    """On one thread, note in `spare` the seconds by which each phase's tasks exceed the longest of them."""

    def timed_map(pool, function, items):
        seconds, results = zip(*(timed(lambda item=item: function(item)) for item in items))
        spare.append(sum(seconds) - max(seconds))
        return list(results)

    def timed_run(pool, kernel, *arguments, work, tasks):
        counters = np.zeros(workers._COUNTERS_LENGTH, np.int64)
        limits = np.cumsum([0, *tasks_in_phases(kernel, arguments)])
        ends = [time.perf_counter()]
        worker = threading.Thread(target=kernel, args=(counters, 0, *arguments))
        worker.start()
        while len(ends) <= limits[-1]:  # This thread watches the count of finished tasks.
            ends += [time.perf_counter()] * int(counters[workers._DONE] + 1 - len(ends))
        worker.join()
        seconds = np.diff(ends)
        spare.extend(seconds[start:stop].sum() - seconds[start:stop].max() for start, stop in pairwise(limits))
        return True

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # Or the watcher would keep the worker from starting.
    originals = workers.WorkerPool.map, workers.WorkerPool.run
    workers.WorkerPool.map, workers.WorkerPool.run = timed_map, timed_run
    try:
        yield
    finally:
        workers.WorkerPool.map, workers.WorkerPool.run = originals
        sys.setswitchinterval(switch_interval)


def path_share(build):
    spare = []
    with tasks_timed(spare):
        seconds, _ = timed(lambda: solve(build, 1))
    return 1 - sum(spare) / seconds


def row(name, threads):
    build = CASES[name]()
    one, alone = timed(lambda: solve(build, 1), REPEATS)
    many, shared = timed(lambda: solve(build, threads), REPEATS)
    assert np.array_equal(alone.labels, shared.labels)
    return name, f"{one:.2f}", f"{many:.2f}", f"{one / many:.2f}x", f"{path_share(build):.0%}"


def main():
    threads = workers.thread_count(None)
    columns = ["Model", "One thread, s", f"{threads} threads, s", "Speed-up", "Longest path, of the work"]
    table(columns, (row(name, threads) for name in CASES))
