import math

import numpy as np
import pytest
from engines import on_each_engine

import twinvm as tw
from twinvm.base import cgroups, host

V2 = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
21 1 8:1 / / rw - ext4 /dev/sda1 rw
33 25 0:29 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
34 25 0:30 {top} /sys/fs/cgroup/cpu,cpuacct rw master:9 - cgroup cgroup rw,cpu,cpuacct
35 25 0:31 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
36 25 0:32 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"""
V1_GROUPS = "5:cpuset:/other\n4:cpu,cpuacct:/pod/box\n3:memory:/pod/box\n1:name=systemd:/\n0::/"
NONE = (math.inf, math.inf)

SYSTEMS = {
    "version 2, in a namespace": (
        "0::/",
        V2,
        {"cpu.max": "150000 100000", "memory.max": "1000"},
        (1.5, 1000),
    ),
    "version 2, unlimited": ("0::/", V2, {"cpu.max": "max 100000", "memory.max": "max"}, NONE),
    "version 2, the tightest of nested groups": (
        "0::/pod/a:b/task",
        V2,
        {
            "pod/cpu.max": "50000 25000",
            "pod/a:b/cpu.max": "400000 100000",
            "pod/a:b/task/cpu.max": "max 100000",
            "pod/memory.max": "3000",
            "pod/a:b/task/memory.max": "2000",
            "neighbour/memory.max": "1",
        },
        (2, 2000),
    ),
    "version 2, mounted at a name with a space": (
        "0::/",
        V2.replace("fs/cgroup", r"fs/cgroup/a\040b"),
        {"a b/memory.max": "5"},
        (math.inf, 5),
    ),
    "a group outside the namespace": ("0::/../other", V2, {"memory.max": "5"}, NONE),
    "version 1, nested": (
        V1_GROUPS,
        V1.format(top="/"),
        {
            "cpu,cpuacct/pod/cpu.cfs_quota_us": "50000",
            "cpu,cpuacct/pod/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/pod/box/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/pod/box/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/pod/box/memory.limit_in_bytes": "4096",
        },
        (0.5, 4096),
    ),
    "version 1, with only its own group mounted": (
        V1_GROUPS,
        V1.format(top="/pod/box"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "300000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "8192",
        },
        (3, 8192),
    ),
}


@pytest.mark.parametrize(("groups", "mounts", "files", "quotas"), SYSTEMS.values(), ids=SYSTEMS)
def test_quotas(tmp_path, groups, mounts, files, quotas):
    contents = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    contents |= {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (cgroups.cpu_quota(tmp_path), cgroups.memory_quota(tmp_path)) == quotas


def test_a_system_without_control_groups_has_no_quotas(tmp_path):
    assert (cgroups.cpu_quota(tmp_path), cgroups.memory_quota(tmp_path)) == NONE


@pytest.mark.parametrize(("quota", "cpus"), [(0.2, 1), (2.5, 3), (math.inf, 8)])
def test_threads_follow_the_quota_rounded_up(monkeypatch, quota, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setattr(host, "_cpu_quota", lambda: quota)
    program = tw.compile(tw.parse("def @main() { () }"))
    assert program._runner.settings._settings.threads == cpus


@pytest.fixture
def _small_container(monkeypatch):
    tw.compile(tw.parse("def @main() { () }"))  # The runtime keeps what it finds as it loads.
    monkeypatch.setattr(cgroups, "memory_quota", lambda: 1 << 20)
    host.usable_memory.cache_clear()
    yield
    host.usable_memory.cache_clear()


@on_each_engine
@pytest.mark.usefixtures("_small_container")
def test_a_run_past_the_memory_quota_is_an_error(build):
    program = build("def @main(%x: Tensor[(n, 1), int32]) { %x * transpose(%x) }")
    assert program(np.ones((100, 1), np.int32)).sum() == 100 * 100
    with pytest.raises(tw.MemoryLimitError):
        program(np.ones((1000, 1), np.int32))
