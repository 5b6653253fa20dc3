"""What the machine and its operating system give this process."""

from __future__ import annotations

import math
import os
import platform
import sys
import threading
from functools import cache

from twinvm.base import cgroups
from twinvm.base.errors import CompileError

_SYSTEMS = ("linux", "darwin")
_PROCESSORS = ("x86_64", "aarch64", "arm64")


def check_platform() -> None:
    """Refuse a machine on which the VM cannot run."""
    if sys.platform not in _SYSTEMS or platform.machine() not in _PROCESSORS:
        raise CompileError(
            "the VM needs Linux or macOS, on x86-64 or AArch64, "
            f"and this is {sys.platform} on {platform.machine()}",
            help="`tw.interpret` and `twinvm run --engine interp` work here; on Windows, use WSL",
        )


def usable_cpus() -> int:
    """How many processors this process may run on, and has a quota of time for."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(allowed, _cpu_quota()))


@cache
def usable_memory() -> int:
    """The machine's memory in bytes, or this process's quota if that is less."""
    if sys.platform not in _SYSTEMS:
        return sys.maxsize
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(min(physical, cgroups.memory_quota()))


def hold_across_forks(lock: threading.RLock) -> None:
    """Keep a child from inheriting `lock`, or what it guards, from a thread that is inside it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )


_cpu_quota = cache(cgroups.cpu_quota)
