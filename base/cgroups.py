"""The share of the machine that Linux's control groups allow this process, as in a container."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float:
    """How many processors' worth of time, which may be a fraction or infinite."""
    least = math.inf
    for group in _groups("cpu", root):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [time, period]:
                least = min(least, time / period)
    return least


def memory_quota(root: Path = Path("/")) -> float:
    """How many bytes, which may be infinite."""
    files = "memory.max", "memory.limit_in_bytes"
    limits = [n for group in _groups("memory", root) for f in files for n in _numbers(group, f)]
    return min(limits, default=math.inf)


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's group and of those around it, whose limits all hold.

    Version 1 mounts each controller by name. Version 2 mounts them all at once, with no name.
    """
    paths = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, names, path = line.split(":", 2)
        if not names or controller in names.split(","):
            paths["cgroup" if names else "cgroup2"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        _, _, _, top, mount_point, *_, kind, _, options = map(_unescaped, line.split(" "))
        has_controller = kind == "cgroup2" or controller in options.split(",")
        if kind in paths and has_controller and paths[kind].is_relative_to(top):
            inner = paths[kind].relative_to(top)
            if ".." not in inner.parts:  # That would be outside what this process can see.
                yield from (root / mount_point[1:] / each for each in (inner, *inner.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The positive numbers in some files. For no limit, they hold `max` or -1 instead."""
    words = [word for name in files for word in _text(group / name).split()]
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
