"""The limits of containers and batch jobs, on mock control groups and job objects, and the restraint of BLAS."""

import ctypes
import os
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
import threadpoolctl

from fieldwalk.compute import machine, windows_jobs
from fieldwalk.compute.run import Run
from fieldwalk.compute.workers import WorkerPool, thread_count

_HOST_CORES = 64
_UNLIMITED_V1 = "9223372036854771712"


@pytest.fixture
def join_groups(tmp_path, monkeypatch):
    """A function that puts the process in a mock tree of control groups, on a host of 64 cores."""
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(machine, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(_HOST_CORES), raising=False)

    def join(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        machine._cpu_quota.cache_clear()

    yield join
    machine._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"memory.max": 1000}, 1000),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/", {"memory.max": 2**62}, None),
        ("0::/", {"memory.max": ""}, None),
        (
            "0::/job/step/task",
            {"job/memory.max": 1000, "job/step/memory.max": 3000, "job/step/task/memory.max": "max"},
            1000,
        ),
        ("0::/job:1", {"job:1/memory.max": 1000, "other/memory.max": 5}, 1000),
        ("4:memory:/docker/name", {"memory/memory.limit_in_bytes": 1000}, 1000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": _UNLIMITED_V1}, None),
        (
            "5:cpu:/other\n4:memory:/job/step\n0::/",
            {"memory/job/memory.limit_in_bytes": 1000, "memory/other/memory.limit_in_bytes": 5},
            1000,
        ),
    ],
)
def test_the_memory_is_the_least_limit_of_any_enclosing_group(join_groups, memberships, files, expected):
    join_groups(memberships, files)
    assert machine.installed_memory() == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, _HOST_CORES),
        ("0::/", {"cpu.max": "90000000 100000"}, _HOST_CORES),
        ("0::/slice/unit", {"slice/cpu.max": "250000 100000", "slice/unit/cpu.max": "max 100000"}, 3),
        (
            "2:cpu,cpuacct:/job/step",
            {"cpu,cpuacct/job/cpu.cfs_quota_us": 100000, "cpu,cpuacct/job/cpu.cfs_period_us": 50000},
            2,
        ),
        ("2:cpuacct,cpu:/docker/name", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, _HOST_CORES),
    ],
)
def test_the_default_threads_keep_within_the_cpu_quota(join_groups, memberships, files, expected):
    join_groups(memberships, files)
    assert thread_count(None) == expected


def test_a_limit_on_the_address_space_counts(join_groups, monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1000, resource.RLIM_INFINITY))
    assert machine.installed_memory() == 1000


def test_windows_has_the_limits_of_its_job_and_its_affinity(join_groups, monkeypatch):
    # The bytes at which 64-bit Windows puts each value, for each class of information
    answers = {9: {16: (0x200, 4), 112: (5, 8), 120: (1000, 8)}, 15: {0: (0x1 | 0x4, 4), 4: (500, 4)}}

    def query(job, information_class, answer, size, returned_size):
        assert size == {9: 144, 15: 8}[information_class]
        for offset, (value, length) in answers.get(information_class, {}).items():
            memoryview(answer._obj).cast("B")[offset : offset + length] = value.to_bytes(length, "little")

    kernel32 = SimpleNamespace(QueryInformationJobObject=query)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(machine, "os", SimpleNamespace(cpu_count=lambda: _HOST_CORES))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(6)), raising=False)
    join_groups("", {})
    assert (machine.installed_memory(), machine.usable_cores()) == (1000, 4)

    answers.clear()
    join_groups("", {})
    assert windows_jobs.job_cpu_share() == 1
    assert (machine.installed_memory(), machine.usable_cores()) == (psutil.virtual_memory().total, 6)


def _blas_threads():
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"}


def _run():
    return Run("", time_limit=None, seed=0, threads=1, progress=False)


@pytest.fixture
def two_blas_threads():
    with _run():  # It loads SciPy's BLAS.
        pass
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        if _blas_threads() != {2}:
            pytest.skip("no BLAS whose threads can be set")
        yield


def test_blas_has_one_thread_in_a_call_and_its_own_setting_after_an_error(two_blas_threads):
    with pytest.raises(KeyError), _run():
        with _run():
            assert _blas_threads() == {1}
        assert _blas_threads() == {1}
        raise KeyError
    assert _blas_threads() == {2}


def test_blas_is_restrained_until_the_last_of_overlapping_calls_ends(two_blas_threads):
    second_began = threading.Event()
    first_ended = threading.Event()
    seen = []

    def second_call():
        with _run():
            second_began.set()
            first_ended.wait()
            seen.append(_blas_threads())

    thread = threading.Thread(target=second_call)
    with _run():
        thread.start()
        second_began.wait()
    first_ended.set()
    thread.join()
    assert seen == [{1}]
    assert _blas_threads() == {2}


@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_the_first_error_of_a_map_stops_its_other_threads_and_reaches_the_caller(error):
    pool = WorkerPool(3)
    caller = threading.current_thread()
    all_began = threading.Barrier(3)
    ended = []

    def work(item):
        all_began.wait(timeout=60)
        if threading.current_thread() is not caller:
            ended.append(item)
            raise error
        while not pool.abandoned:
            time.sleep(0.001)
        ended.append(item)
        raise KeyError("a consequence of being abandoned")

    with pytest.raises(error):
        pool.map(work, range(100))
    assert sorted(ended) == [0, 1, 2]
