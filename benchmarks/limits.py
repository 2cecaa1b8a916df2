"""How far calls overrun `time_limit` at ten times the usual size, and their peaks of memory, on one thread."""

import ctypes
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import table
from scipy import spatial, special

import fieldwalk as fw
from fieldwalk.inference.methods import METHODS, SUPPORT

TIME_LIMITS = (0.1, 0.5, 2)


def costs(shape, n_labels, signal=1.0):
    """Blobs of labels under noise."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, n_labels, [size // 24 + 1 for size in shape])
    truth = coarse[np.ix_(*(np.arange(size) // 24 for size in shape))]
    noise = rng.standard_normal((*shape, n_labels), np.float32)
    return noise - np.float32(signal) * (truth[..., None] == np.arange(n_labels))


def grid(shape, n_labels, weight=1.0, signal=1.0):
    return fw.Grid(costs(shape, n_labels, signal), fw.Potts(weight))


def nearest_neighbours(n_sites):
    points = np.random.default_rng(0).random((n_sites, 2))
    _, nearest = spatial.KDTree(points).query(points, 4)
    return np.column_stack([np.repeat(np.arange(n_sites), 3), nearest[:, 1:].ravel()])


def graph(n_sites):
    return fw.Graph(costs((n_sites,), 4), nearest_neighbours(n_sites), fw.Potts(0.5))


def wheel(n_sites):
    """A hub that is joined to every site of a path."""
    rim = np.arange(1, n_sites)
    edges = np.concatenate([np.column_stack([np.zeros_like(rim), rim]), np.column_stack([rim[:-1], rim[1:]])])
    return fw.Graph(costs((n_sites,), 4), edges, fw.Potts(0.5))


def cliques(side):
    rng = np.random.default_rng(0)
    sites = np.arange(side * side).reshape(side, side)
    scopes = np.stack([sites[:-1, :-1], sites[:-1, 1:], sites[1:, :-1], sites[1:, 1:]], -1).reshape(-1, 4)
    return fw.FactorGraph([2] * sites.size, [(scope, rng.random((2, 2, 2, 2))) for scope in scopes])


# Each takes the scale of a side. At 1, they have ten times the sites of a VGA picture or a 64³ volume.
LARGE_MODELS = {
    "grid": lambda scale: grid((int(1500 * scale), int(2050 * scale)), 8),
    "tiled": lambda scale: grid((int(2200 * scale), int(2200 * scale)), 4),
    "binary": lambda scale: grid((int(1500 * scale), int(2050 * scale)), 2, weight=3, signal=0.1),
    "volume": lambda scale: grid((int(138 * scale**0.5),) * 3, 4),
    "chain": lambda scale: grid((int(3e6 * scale**2),), 4),
    "graph": lambda scale: graph(int(1e6 * scale**2)),
    "hub": lambda scale: wheel(int(1e6 * scale**2)),
    "higher-order": lambda scale: cliques(int(380 * scale)),
}

# About a million sites each, with 4 labels in float32 unless they are binary
MEMORY_MODELS = {
    "grid": lambda scale: grid((int(1000 * scale),) * 2, 4, signal=3),
    "hard grid": lambda scale: grid((int(1000 * scale),) * 2, 4, weight=1, signal=0),
    "binary grid": lambda scale: grid((int(1000 * scale),) * 2, 2),
    "volume": lambda scale: grid((int(100 * scale**0.5),) * 3, 4, weight=0.5),
    "chain": lambda scale: grid((int(1e6 * scale**2),), 4),
    "N × 2 × 2 volume": lambda scale: grid((int(25e4 * scale**2), 2, 2), 4),
    "2 × 2 × N volume": lambda scale: grid((2, 2, int(25e4 * scale**2)), 4),
    "N × N × 3 volume": lambda scale: grid((int(577 * scale), int(577 * scale), 3), 4, weight=0.5),
    "graph": lambda scale: graph(int(1e6 * scale**2)),
    "hub": lambda scale: wheel(int(1e6 * scale**2)),
}


def minimize_briefly(model):
    """A graph has a time limit, so that its peak includes that of the sampler's proposals."""
    fw.minimize(model, threads=1, time_limit=None if isinstance(model, fw.Grid) else 15)


MEMORY_CALLS = {
    "`minimize`": minimize_briefly,
    "annealing": partial(fw.minimize, method="scanline", threads=1, max_sweeps=2),
    "`sample`": partial(fw.sample, threads=1, sweeps=8, warmup=2),
}
WARM_UP_SCALE = 0.08


def _status_bytes(name):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(name))
    return int(line.split()[1]) * 1024


def peak_bytes(call):
    """How far a call raises this process's resident memory, on Linux."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before = _status_bytes("VmRSS")
    call()
    return _status_bytes("VmHWM") - before


def memory_row(name):
    peaks = []
    for call in MEMORY_CALLS.values():
        call(MEMORY_MODELS[name](WARM_UP_SCALE))
        model = MEMORY_MODELS[name](1)
        peaks.append(f"{peak_bytes(partial(call, model)) / model.live.size:.0f}")
    return name, *peaks


def overrun(call, time_limit):
    """The seconds that a call takes beyond its limit, and those for which a dropped step then goes on."""
    start = time.perf_counter()
    try:
        call(time_limit=time_limit)
    except ValueError as error:
        if "too wide" not in str(error):
            raise
    returned = time.perf_counter()
    for thread in threading.enumerate():
        if thread.name == "fieldwalk-step":
            thread.join()
    return returned - start - time_limit, time.perf_counter() - returned


def _minimize_afresh(model, method, time_limit):
    model.shared.clear()  # Otherwise a later call would have less to set up.
    fw.minimize(model, method, time_limit=time_limit, threads=1)


def minimize_calls(name, scale):
    model = LARGE_MODELS[name](scale)
    methods = [method for method in METHODS["minimize"] if model.is_pairwise or SUPPORT[method].higher_order]
    return [partial(_minimize_afresh, model, method) for method in methods]


def cut_calls(scale):
    sites = np.arange(int(1500 * scale) * int(2050 * scale)).reshape(int(1500 * scale), -1)
    edges = [np.stack([lines[:-1], lines[1:]], axis=-1).reshape(-1, 2) for lines in (sites, sites.T)]
    source, sink = abs(costs(sites.shape, 2, signal=0.1)).reshape(-1, 2).T
    return [partial(fw.min_cut, np.concatenate(edges), 3.0, source, sink)]


def smoothing_calls(shape, n_classes, scale):
    shape = [max(int(size * scale), 24) for size in shape]
    logits = -costs(shape, n_classes, signal=2)
    probabilities = special.softmax(logits, axis=-1)
    guide = 10 * costs(shape, 3, signal=10)
    smooth = partial(fw.smooth, threads=1)
    return [
        partial(smooth, logits=logits),
        partial(smooth, labels=logits.argmax(axis=-1)),
        *(partial(smooth, probabilities, **options) for options in ({"guide": guide}, {"weight": 1}, {"min_size": 20})),
        partial(fw.dense_crf, probabilities, guide, threads=1),
    ]


TIMED_CALLS = {
    **{f"`minimize`, {name}": partial(minimize_calls, name) for name in LARGE_MODELS},
    "`min_cut`": cut_calls,
    "`smooth` and `dense_crf`, picture": partial(smoothing_calls, (1500, 2050), 8),
    "`smooth` and `dense_crf`, volume": partial(smoothing_calls, (138, 138, 138), 4),
}


def time_row(name):
    for call in TIMED_CALLS[name](WARM_UP_SCALE):
        overrun(call, time_limit=0.3)
    calls = TIMED_CALLS[name](1)
    late, left_behind = np.transpose([[overrun(call, limit) for call in calls] for limit in TIME_LIMITS], (2, 0, 1))
    return name, len(calls), *(f"{worst:+.2f}" for worst in late.max(axis=1)), f"{left_behind.max():.1f}"


def main():
    with warnings.catch_warnings(action="ignore"):
        overruns = [f"Worst overrun of {limit} s" for limit in TIME_LIMITS]
        table(["Calls", "Number", *overruns, "Longest dropped step"], map(time_row, TIMED_CALLS))
        table(["Bytes a site, besides the model", *MEMORY_CALLS], map(memory_row, MEMORY_MODELS))
