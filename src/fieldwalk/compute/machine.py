"""The memory and the cores that this process may use: the machine's, or less in a container or a batch job.

psutil gives the machine's memory and the CPU affinity. Control groups are read here, because the libraries that read
them (Dask, joblib) look at one group, and Slurm and systemd often put the limit on a group above the process's own.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from math import ceil, inf
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")


def _read_words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _limit(words: list[str]) -> float:
    """The number in the first word. "max", −1 and a missing file all mean that there is no limit."""
    return int(words[0]) if words and words[0].isdecimal() and int(words[0]) > 0 else inf


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all groups above it, in both versions of cgroups.

    Some may not exist: a container can have its own group mounted as the root, and yet be told its full name.
    """
    try:
        memberships = _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines()
    except OSError:  # Not Linux
        return
    for membership in memberships:  # "number:controllers:group", where version 2 lists no controllers
        controllers, _, name = membership.partition(":")[2].partition(":")
        if not controllers:
            mounts = {_CGROUP_MOUNT}
        elif controller in controllers.split(","):
            mounts = {_CGROUP_MOUNT / controller, _CGROUP_MOUNT / controllers}
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for mount in mounts:
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _memory_limits() -> Iterator[float]:
    """In bytes."""
    if sys.platform == "win32":
        from fieldwalk.compute.windows_jobs import job_memory

        yield job_memory()
    else:
        import resource

        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)  # `ulimit -v`, which Grid Engine sets
        yield address_space if address_space > 0 else inf
    for group in _control_groups("memory"):
        yield _limit(_read_words(group / "memory.max"))
        yield _limit(_read_words(group / "memory.limit_in_bytes"))


def _cpu_quotas() -> Iterator[float]:
    """In cores, and not always whole ones."""
    if sys.platform == "win32":
        from fieldwalk.compute.windows_jobs import job_cpu_share

        yield job_cpu_share() * (os.cpu_count() or 1)
    for group in _control_groups("cpu"):
        version_1 = _read_words(group / "cpu.cfs_quota_us") + _read_words(group / "cpu.cfs_period_us")
        quota_and_period = _read_words(group / "cpu.max") or version_1
        period = _limit(quota_and_period[1:])
        if period < inf:
            yield _limit(quota_and_period) / period


@lru_cache(maxsize=1)
def _cpu_quota(second: int) -> float:
    """A quota can change while a process runs, but reading it for every call would slow the small ones."""
    return min(_cpu_quotas(), default=inf)


def _cores_in_affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    with suppress(AttributeError, psutil.Error):  # macOS has no affinity.
        return len(psutil.Process().cpu_affinity())
    return os.cpu_count() or 1


def usable_cores() -> int:
    """The number of cores that this process may run on, or its CPU quota, rounded up, if that is less."""
    return ceil(min(_cores_in_affinity(), _cpu_quota(int(time.monotonic()))))


def installed_memory() -> float:
    """The machine's memory in bytes, or the limit of this process's container or job if that is lower."""
    return min(psutil.virtual_memory().total, *_memory_limits())
