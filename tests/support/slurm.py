"""A real SLURM with three nodes, on a loopback network of its own."""

import contextlib
import ctypes
import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import need_program, wait_until
from tests.support.runs import Process, run

_NEW_NETWORK, _NEW_HOST_NAME = 0x40000000, 0x04000000
_NODES = ("n1", "n2", "n3")
_CONFIG = """
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket={home}/munge,cred_expire=5
StateSaveLocation={home}
SlurmctldPidFile={home}/controller.pid
SlurmdSpoolDir={home}/%n
SlurmdPidFile={home}/%n.pid
SlurmdParameters=config_overrides
JobCompType=jobcomp/filetxt
JobCompLoc={home}/history
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
Epilog={home}/epilog
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n[1-3] NodeHostname=localhost Port=[7001-7003] CPUs=4 RealMemory=20000
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=9 PreemptMode=OFF
"""
# At a real site the job's cgroup goes when its script ends, and takes every process along.
_EPILOG = """#!/bin/bash
job=$SLURM_JOB_ID
for environment in $(/usr/bin/env -i /bin/grep -lzx "SLURM_JOB_ID=$job" /proc/*/environ); do
    /bin/grep -qz ^SLURM_JOB_NAME= "$environment" && [[ ${environment//[^0-9]/} != $$ ]] &&
        kill -KILL "${environment//[^0-9]/}"
done
true
"""


class Slurm:
    """While it is open, this thread and all that it starts are inside its network."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch

    def __enter__(self):
        for program in ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"):
            need_program(program)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_own_network())
            # Not in pytest's folder, whose path is too long for a socket.
            self._home = home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (home / "key").write_bytes(secrets.token_bytes(64))
            (home / "key").chmod(0o600)
            (home / "epilog").write_text(_EPILOG)
            (home / "epilog").chmod(0o755)
            (home / "slurm.conf").write_text(_CONFIG.format(home=home))
            self._monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
            daemons = [
                f"munged -Ff --key-file=key --socket={home}/munge --pid-file=p --seed-file=s &",
                "until [ -S munge ]; do sleep 0.05; done",
                *(f"slurmd -D -N {node} 2>/dev/null &" for node in _NODES),
                "slurmctld -D -c",
            ]
            # Every job ends with the first process of this namespace.
            isolated = ["unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-c"]
            stack.enter_context(Process([*isolated, "\n".join(daemons)], home / "log", cwd=home))
            wait_until(lambda: run("sinfo", "-hN", "-tidle", "-pusual").stdout.count("\n") == 3)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def run(self, *words):
        ran = run(*words)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def workers(self, states="PENDING,RUNNING"):
        """The ids of the jobs that --batch has submitted."""
        lines = self.run("squeue", "-h", "-t", states, "-o", "%i %j").splitlines()
        jobs = (line.split() for line in lines)
        return [id for id, name in jobs if name.startswith("flowdc-") and name != "flowdc-manager"]

    def endings(self):
        """How each job ended, such as TIMEOUT, by its id."""
        history = self._home / "history"
        lines = history.read_text().splitlines() if history.exists() else []
        jobs = (dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines)
        return {job["JobId"]: job["JobState"] for job in jobs}


@contextlib.contextmanager
def _own_network():
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as network, open("/proc/thread-self/ns/uts") as name:
        if libc.unshare(_NEW_NETWORK | _NEW_HOST_NAME):
            report = pytest.fail if os.environ.get("CI") else pytest.skip
            report("SLURM's daemons need root, and the right to make namespaces")
        try:
            socket.sethostname("localhost")
            # SLURM's lookups find nothing on a machine whose only address is 127.0.0.1.
            for words in ("link set lo up", "address add 10.77.0.1/32 dev lo"):
                subprocess.run(["ip", *words.split()], check=True)
            yield
        finally:
            for namespace in (network, name):
                assert libc.setns(namespace.fileno(), 0) == 0
