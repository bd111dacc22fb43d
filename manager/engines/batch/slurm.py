"""SLURM, through its own commands.

TaskVine's factory knows SLURM too. But it never notices a job that was cancelled in the queue, it
cannot cancel single jobs, and it does not know why one waits.
"""

import argparse
import hashlib
import math
import os
import shlex
import subprocess
from collections.abc import Collection, Iterator
from pathlib import Path

from flowdc.errors import FlowdcError, InputError
from flowdc.manager.engines.batch.job import SCRIPT, Job, JobSize
from flowdc.settings import ClusterOptions

_TIMEOUT = 120.0
_MOST_AT_ONCE = 25  # jobs submitted in one go, so that Ctrl-C need not wait for a thousand
# A manager that is a job itself must not pass its own memory and cores on. The variables of squeue
# and scancel are filters, which would hide our jobs.
_NOT_PASSED_ON = ("SLURM_", "SLURMD_", "OMP_NUM_THREADS", "SQUEUE_", "SCANCEL_")
_PASSED_ON = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


class Slurm:
    can_cancel = True

    def __init__(self, options: ClusterOptions, folder: Path) -> None:
        self._folder = folder
        # The name is the folder's, whose lock we hold, so a killed run's jobs are found again.
        self._name = f"flowdc-{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
        self._ours = f"--user={os.getuid()}", f"--name={self._name}"
        self._flags, self._excluded = _flags(options)

    def check(self) -> None:
        try:
            _run("sbatch", "--test-only", *self._flags, *_exclude(self._excluded), "--wrap=true")
        except FlowdcError as error:
            raise InputError(f"{error} Mend --batch-options.") from None

    def jobs(self) -> list[Job]:
        """Those that wait or run. One that is ending no longer counts."""
        states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"
        listing = _run("squeue", "-ahr", *self._ours, states, "--format=%i|%N|%r")
        rows = (line.split("|", 2) for line in listing.splitlines() if line[:1].isdigit())
        return [Job(id, None if node else _in_words(why), node or None) for id, node, why in rows]

    def keep(self, count: int, jobs: Collection[Job], bad_nodes: Collection[str]) -> Iterator[str]:
        """Submit jobs until there are `count`. Yields their ids."""
        flags = [
            *self._flags,
            *_exclude([*self._excluded, *bad_nodes]),
            f"--job-name={self._name}",
            *("--parsable", "--chdir", str(self._folder), "--output=/dev/null"),  # see job.sh
            "--no-requeue",  # a requeued job waits two minutes, and a new one does not
        ]
        for _ in range(min(count - len(jobs), _MOST_AT_ONCE)):
            yield _run("sbatch", *flags, str(self._folder / SCRIPT)).partition(";")[0].strip()

    def cancel(self, ids: Collection[str]) -> None:
        if ids:
            _run("scancel", "--quiet", *ids)

    def cancel_all(self) -> None:
        _run("scancel", "--quiet", *self._ours)


def _flags(options: ClusterOptions) -> tuple[list[str], list[str]]:
    """sbatch's flags, the user's last so that they win, and apart from them the nodes to avoid."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-x", "--exclude", action="append", default=[])
    try:
        words = [word for text in options.batch_options for word in shlex.split(text)]
        known, theirs = parser.parse_known_args(words)
    except (ValueError, argparse.ArgumentError) as error:
        raise InputError(f"--batch-options: {error}. Write them as you would for sbatch.") from None
    size = JobSize.of(options)
    ours = ["--nodes=1", "--ntasks=1", f"--cpus-per-task={size.cores}", "--export=ALL"]
    if not any(word.startswith(("--mem=", "--mem-per")) or word == "--mem" for word in theirs):
        ours.append(f"--mem-per-cpu={math.ceil(size.memory_mb / size.cores)}M")
    if size.gpus and not any(word.startswith(("--gres", "--gpus", "-G")) for word in theirs):
        ours.append(f"--gres=gpu:{size.gpus}")
    return [*ours, *theirs], known.exclude


def _in_words(reason: str) -> str:
    return "not yet considered" if reason == "None" else reason


def _exclude(nodes: Collection[str]) -> list[str]:
    return [f"--exclude={','.join(nodes)}"] if nodes else []


def _run(*words: str) -> str:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _PASSED_ON or not name.startswith(_NOT_PASSED_ON)
    }
    try:
        ran = subprocess.run(
            words,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
            start_new_session=True,  # Ctrl-C is for the manager
        )
    except subprocess.TimeoutExpired:
        raise FlowdcError(f"{words[0]} did not answer in {_TIMEOUT:.0f} s.") from None
    if ran.returncode:
        raise FlowdcError(f'{words[0]} failed: "{" ".join(ran.stderr.split())}".')
    return ran.stdout
