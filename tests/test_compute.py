"""Lanes, random streams, the crew and the kernel cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fieldwalk
from fieldwalk.compute.functions import exp2, log2
from fieldwalk.compute.jit import kernel
from fieldwalk.compute.memory import add_rows, buffer, load_ints, read_rows, whole_quads
from fieldwalk.compute.random import seed_streams, uniform


@kernel
def _functions(x, powers, logs):
    for i in range(len(x) // 16):
        buffer(powers, 0)[i], buffer(logs, 0)[i] = exp2(0.0 - buffer(x, 0)[i]), log2(buffer(x, 0)[i] + 1.0)


@kernel
def _copy_rows(source, rows, lanes, target):
    read_rows(source, load_ints(rows, 0), buffer(lanes, 0))
    add_rows(target, load_ints(rows, 0), buffer(lanes, 0))


@kernel
def _uniforms(state, words, out):
    seed_streams(words, np.uint64(7))
    for i in range(len(out)):
        buffer(out, 0)[i] = uniform(buffer(state, 0))


def test_exp2_and_log2_are_accurate_and_underflow_to_zero():
    x = np.linspace(0, 99, 16_000, dtype=np.float32)
    x[-3:] = 101, np.inf, np.nan
    powers, logs = np.empty_like(x), np.empty_like(x)
    _functions(x, powers, logs)
    np.testing.assert_allclose(powers[:-3], 2.0 ** -x[:-3].astype(float), rtol=3e-7)
    np.testing.assert_allclose(logs[:-3], np.log2((x[:-3] + 1).astype(float)), atol=1e-6)
    assert powers[0] == 1 and logs[0] == 0 and not powers[-3:].any()


@pytest.mark.parametrize("width", [1, 3, 4, 12, 13, 16, 21, 47])
def test_rows_pass_through_lanes_unchanged(width):
    rng = np.random.default_rng(width)
    source, rows = rng.random((44, width), np.float32), rng.permutation(40)[:16].astype(np.int32)
    lanes, target = np.zeros((whole_quads(width), 16), np.float32), np.ones((44, whole_quads(width)), np.float32)
    _copy_rows(source, rows, lanes, target)
    assert np.array_equal(lanes[:width], source[rows].T)
    assert np.array_equal(target[rows, :width], source[rows] + 1)


def test_lanes_draw_independent_uniform_numbers():
    state, out = np.zeros(64, np.float32), np.empty((20_000, 16), np.float32)
    _uniforms(state, state.view(np.uint64), out)
    assert out.min() > 0 and out.max() < 1
    assert stats.kstest(out.ravel(), "uniform").pvalue > 0.001
    assert abs(np.corrcoef(np.hstack([out[1:], out[:-1]]).T) - np.eye(32)).max() < 0.035


def test_the_cache_is_reused_until_a_file_that_the_kernel_calls_changes(tmp_path):
    package = tmp_path / "fieldwalk"
    shutil.copytree(Path(fieldwalk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    code = "import fieldwalk as fw; print(fw.Grid([[0, 0], [0, 0]], fw.Potts(1)).energy([0, 1]))"
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run():
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
        return float(done.stdout), "compiling" in done.stderr

    assert [run(), run()] == [(1, True), (1, False)]
    potts = package / "models" / "costs" / "potts.py"
    potts.write_text(potts.read_text("utf-8").replace("return 1.0 if a != b", "return 7.25 if a != b"), "utf-8")
    assert run() == (7.25, True)
