"""The limits of the job object that this process is in. Containers and batch systems on Windows work through those."""

import ctypes
from ctypes import c_int64, c_size_t, c_uint16, c_uint32, c_uint64
from math import inf

# From winnt.h: two values of JOBOBJECTINFOCLASS, and the flags of each.
_EXTENDED_LIMIT_INFORMATION = 9
_LIMITS_PROCESS_MEMORY = 0x100
_LIMITS_JOB_MEMORY = 0x200
_CPU_RATE_CONTROL_INFORMATION = 15
_CONTROLS_RATE = 0x1
_HARD_CAP = 0x4
_MIN_MAX_RATE = 0x10
_WHOLE_MACHINE_RATE = 10_000


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("user_time_limits", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set_sizes", c_size_t * 2),
        ("active_process_limit", c_uint32),
        ("affinity", c_size_t),
        ("priority_and_scheduling_classes", c_uint32 * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (
        ("basic", _BasicLimits),
        ("io_counters", c_uint64 * 6),
        ("process_memory", c_size_t),
        ("job_memory", c_size_t),
        ("peak_memories", c_size_t * 2),
    )


class _CpuRates(ctypes.Structure):
    _fields_ = (("flags", c_uint32), ("cap_or_min_rate", c_uint16), ("max_rate", c_uint16))


def _query(information_class: int, answer: ctypes.Structure) -> None:
    """Fill `answer`. Outside a job the call fails and leaves it as zeros, which set no limit."""
    own_job = None
    query = ctypes.windll.kernel32.QueryInformationJobObject  # type: ignore[attr-defined, unused-ignore]
    query(own_job, information_class, ctypes.byref(answer), ctypes.sizeof(answer), None)


def job_memory() -> float:
    """The most bytes that this process may commit."""
    limits = _ExtendedLimits()
    _query(_EXTENDED_LIMIT_INFORMATION, limits)
    for_process = limits.process_memory if limits.basic.flags & _LIMITS_PROCESS_MEMORY else inf
    for_job = limits.job_memory if limits.basic.flags & _LIMITS_JOB_MEMORY else inf
    return min(for_process, for_job)


def job_cpu_share() -> float:
    """The share of all of the machine's cores that the job may use."""
    rates = _CpuRates()
    _query(_CPU_RATE_CONTROL_INFORMATION, rates)
    if rates.flags & _CONTROLS_RATE and rates.flags & _MIN_MAX_RATE:
        return rates.max_rate / _WHOLE_MACHINE_RATE
    if rates.flags & _CONTROLS_RATE and rates.flags & _HARD_CAP:
        return rates.cap_or_min_rate / _WHOLE_MACHINE_RATE
    return 1.0
