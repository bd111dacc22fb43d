"""A job's share of a machine."""

import errno
import os
import threading

import pytest

from flowdc import cli, resources
from flowdc.manager.scratch_database import scratch_database

GB = 1 << 30
V1, V2 = "3:memory:/job/step\n2:cpu,cpuacct:/job/step\n1:name=systemd:/\n", "0::/job/step\n"


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Has 64 cores. Call it with /proc/self/cgroup, the cgroups' files and the job's variables."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def give(own, files, variables):
        for name, text in (files | {"own": own}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        for name, value in variables.items():
            monkeypatch.setenv(f"SLURM_{name}", value)

    return give


def v1_quota(quota):
    folder = "cpu,cpuacct/job"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("own", "files", "variables", "cores"),
    [
        ("", {}, {"CPUS_PER_TASK": "many"}, 64),
        (V2, {"job/cpu.max": "250000 100000\n", "job/step/cpu.max": "max 100000\n"}, {}, 3),
        (V2, {"cpu.max": "10000 100000\n"}, {}, 1),  # a container sees its own as the root
        (V1, v1_quota("400000\n"), {}, 4),
        (V1, v1_quota("-1\n"), {"CPUS_PER_TASK": "2", "CPUS_ON_NODE": "8"}, 2),
        (V1, {}, {"CPUS_ON_NODE": "8"}, 8),
        (V1, {}, {"CPUS_PER_TASK": "128"}, 64),
    ],
)
def test_cores(node, own, files, variables, cores):
    node(own, files, variables)
    assert resources.usable_cores() == cores


@pytest.mark.parametrize(
    ("own", "files", "variables"),
    [
        (V2, {"job/memory.max": f"{GB}\n", "job/step/memory.max": "max\n"}, {}),
        (V1, {"memory/job/step/memory.limit_in_bytes": f"{GB}\n"}, {"MEM_PER_NODE": "0"}),
        ("", {}, {"MEM_PER_NODE": "1024"}),
        ("", {}, {"MEM_PER_CPU": "512", "CPUS_PER_TASK": "2"}),
    ],
)
def test_memory(node, own, files, variables):
    node(own, files, variables)
    assert resources.usable_memory() == GB


def test_duckdb_keeps_to_the_jobs_cores(node, tmp_path):
    node("", {}, {"CPUS_PER_TASK": "1"})
    pools = "SELECT max(try_cast(value AS INT)) FROM duckdb_settings() WHERE name LIKE '%threads'"
    with scratch_database(tmp_path) as database:
        assert database.first(pools) == 1


def test_a_low_limit_on_threads_gets_a_message(monkeypatch, capsys):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert cli.main(["status", "nowhere"]) == 1
    assert "ulimit -u" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("code", "path", "remedy"),
    [(errno.EMFILE, "plan.json", "ulimit -n"), (errno.EAGAIN, None, "ulimit -u")],
)
def test_a_shortage_midway_is_named(monkeypatch, capsys, code, path, remedy):
    def fail(args):
        raise OSError(code, os.strerror(code), path)

    monkeypatch.setattr("flowdc.cli.status.run", fail)
    assert cli.main(["status", "nowhere"]) == 1
    assert remedy in capsys.readouterr().err
