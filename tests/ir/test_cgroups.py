"""Default limits follow control groups, which are made up here as folders."""

import os
import sys

import pytest

import runners
from ir import cgroups
from ir.memory import default_memory
from runners.cpus import cpu_count

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")

MIB = 1 << 20
UNLIMITED_V1 = 9223372036854771712
V2 = [("/", "unified", "cgroup2", "rw,nsdelegate")]


def v1(root="/"):
    return [(root, "memory", "cgroup", "rw,memory"), (root, "cpu", "cgroup", "rw,cpu,cpuacct")]


def quota_v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes this a machine of 64 cores with the given groups, mounts and files."""

    def make(groups, mounts, files):
        top = tmp_path / "with space"
        lines = ["1 0 8:1 / / rw - ext4 /dev/sda rw"]
        for root, folder, kind, options in mounts:
            paths = [str(path).replace("\\", r"\134").replace(" ", r"\040") for path in (root, top / folder)]
            lines.append(f"30 1 0:26 {' '.join(paths)} rw,nosuid shared:4 - {kind} cgroup {options}")
        for name, text in (files | {"self/cgroup": "\n".join(groups), "self/mountinfo": "\n".join(lines)}).items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}\n")
        monkeypatch.setattr(cgroups, "_PROCESS", top / "self")
        monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(64)))

    return make


LIMITED = {
    "a container on v2": (["0::/"], V2, {"unified/memory.max": 200 * MIB, "unified/cpu.max": "300000 100000"}),
    "a systemd slice above the service": (
        ["0::/work.slice/a:b.service"],
        V2,
        {
            "unified/work.slice/memory.max": 200 * MIB,
            "unified/work.slice/cpu.max": "125000 50000",
            "unified/work.slice/a:b.service/memory.max": 900 * MIB,
            "unified/work.slice/a:b.service/cpu.max": "max 100000",
            "unified/other.slice/memory.max": MIB,
        },
    ),
    "a service that is throttled": (
        ["0::/a"],
        V2,
        {"unified/a/memory.max": "max", "unified/a/memory.high": 200 * MIB, "unified/a/cpu.max": "201000 100000"},
    ),
    "a container on v1, which mounts its own group": (
        [r"4:memory:/machine/a\x2db", r"3:cpu,cpuacct:/machine/a\x2db"],
        v1(r"/machine/a\x2db"),
        {"memory/memory.limit_in_bytes": 200 * MIB} | quota_v1("cpu", 300000),
    ),
    "a container on v1, under a limit that it cannot see": (
        ["4:memory:/pod/box", "3:cpu,cpuacct:/pod/box"],
        v1("/pod/box"),
        {
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {200 * MIB}\nhierarchical_memsw_limit 1",
        }
        | quota_v1("cpu", 300000),
    ),
    "a Slurm job on v1, beside an empty v2": (
        ["5:cpuset:/small", "4:memory:/slurm/job_7/step_0", "3:cpu,cpuacct:/slurm/job_7", "0::/"],
        v1() + V2,
        {
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/slurm/job_7/memory.limit_in_bytes": 200 * MIB,
        }
        | quota_v1("cpu/slurm/job_7", -1)
        | quota_v1("cpu/slurm", 300000)
        | quota_v1("cpu/small", 100000),
    ),
}

UNLIMITED = {
    "no groups": ([], [], {}),
    "v2": (["0::/"], V2, {"unified/memory.max": "max", "unified/cpu.max": "max 100000"}),
    "v1": (
        ["4:memory:/", "3:cpu,cpuacct:/"],
        v1(),
        {"memory/memory.limit_in_bytes": UNLIMITED_V1} | quota_v1("cpu", -1),
    ),
    "another's group": (["4:memory:/mine"], v1("/other"), {"memory/memory.limit_in_bytes": MIB}),
    "a group outside the namespace": (["0::/../mine"], V2, {"unified/memory.max": MIB}),
    "nonsense": (["0::/", "?"], V2, {"unified/memory.max": "", "unified/cpu.max": "5 0"}),
}


@pytest.mark.parametrize("case", LIMITED)
def test_the_least_limit_holds(machine, case):
    machine(*LIMITED[case])
    assert (default_memory(), cpu_count()) == (100 * MIB, 3)


@pytest.mark.parametrize("case", UNLIMITED)
def test_without_a_limit_the_machines_hold(machine, case):
    machine(*UNLIMITED[case])
    assert (default_memory(), cpu_count()) == (os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2, 64)


@pytest.mark.parametrize(("quota", "count"), [(5000, 1), (100_000_000, 64)])
def test_a_quota_gives_from_one_core_to_all(machine, quota, count):
    machine(["0::/"], V2, {"unified/cpu.max": f"{quota} 100000"})
    assert cpu_count() == count


def test_runners_take_as_many_threads_as_the_quota_allows(machine, monkeypatch):
    make = runners.NumbaRunner, runners.OnnxRuntimeRunner
    machine(["0::/"], V2, {"unified/cpu.max": "100000 100000"})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr("numba.core.config.NUMBA_NUM_THREADS", 64)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert [runner()._threads for runner in make] == [1, 1]
    assert [runner(threads=3)._threads for runner in make] == [3, 3]
    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert runners.NumbaRunner()._threads == 64
