"""Running the commands as a user does, and checking what they leave."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowdc
from flowdc.cli import main
from tests.support.datasets import tar_members
from tests.support.origin import photo
from tests.support.programs import need_module, need_program, wait_until

LOCAL = ("flowdc", "download")
LOCAL_WORKERS = ("flowdc-manager", "--port", 0, "--local-workers", 2)
OUTSIDE_WORKERS = (
    "flowdc-manager",
    "--port",
    0,
    "--worker-env",
    "installed",
    "--task-disk",
    "200MB",
)


def need_taskvine():
    need_module("ndcctools")
    need_program("vine_worker")


def write_manifest(folder, urls, **columns):
    pq.write_table(pa.table({"url": urls, **columns}), folder / "manifest.parquet")
    return folder / "manifest.parquet"


def run(*words, **more):
    words = [str(word) for word in words]
    return subprocess.run(words, capture_output=True, text=True, timeout=150, **more)


def run_flowdc(*words):
    """In this process, which saves each command the second that its imports take."""
    words = [str(word) for word in words]
    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        assert main(words) == 0, f"flowdc {' '.join(words)} failed"
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def download(urls, folder, columns=None, **options):
    """Download in this process, and return the ledger."""
    table = pa.table({"url": urls, **(columns or {})})
    flowdc.download(table, folder, **{"allow_private": True, "quiet": True} | options)
    return flowdc.read_ledger(folder)


def assert_all_photos(out, count, size=0):
    """`out` holds `Origin.photo_urls(count)`, each once, and passes verification."""
    photos = {name: body for name, body in tar_members(out).items() if name.endswith(".jpg")}
    assert photos == {f"{row:012}.jpg": photo(row, size) for row in range(count)}
    found = flowdc.verify(out)
    assert (found.ok, found.samples, found.strays) == (True, count, [])


class Process:
    """A command in a process group of its own, which ends with the `with` block."""

    def __init__(self, words, log, **more):
        self._log = log
        with log.open("wb") as file:
            words = [str(word) for word in words]
            self.popen = subprocess.Popen(
                words, stdout=file, stderr=file, start_new_session=True, **more
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.signal_all(signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):  # children that outlived it
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        print(self.output)  # pytest shows it if the test fails

    @property
    def output(self):
        return self._log.read_text()

    def wait(self):
        return self.popen.wait(150)

    def signal_all(self, number):
        """Signal the process and all that descend from it, as a scheduler does."""
        family = self.family() if self.popen.poll() is None else []
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def family(self):
        listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
        parents = [tuple(map(int, line.split())) for line in listing.splitlines()]
        family = [self.popen.pid]
        for member in family:
            family += [pid for pid, parent in parents if parent == member]
        return family


class Site:
    """A folder with a manifest, where managers and workers are started."""

    def __init__(self, folder, urls, **columns):
        self.folder, self.out = folder, folder / "out"
        self.manifest = write_manifest(folder, urls, **columns)
        self._stack, self._started = contextlib.ExitStack(), 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stack.close()

    def start(self, command, *flags, **more):
        if command[0] == "flowdc-manager":
            need_taskvine()
        words = [*command, self.manifest, "-o", self.out, "--allow-private", *flags]
        return self._spawn(words, **more)

    def finish(self, command, *flags, **more):
        process = self.start(command, *flags, **more)
        assert process.wait() == 0
        return process

    def finish_here(self, *flags):
        """`flowdc download`, where the test needs nothing of its process."""
        run_flowdc("download", self.manifest, "-o", self.out, "--allow-private", *flags)

    def worker(self, manager, *flags, python=None, workspace=None):
        """A stock worker, joined by the command that `manager` prints. `python` is a shell script
        that stands in for the worker's interpreter, in which $PYTHON is the real one."""
        wait_until(lambda: "vine_worker" in manager.output and manager.output.endswith("\n"))
        line = next(line for line in manager.output.splitlines() if "vine_worker" in line)
        *join, _, port = shlex.split(line)
        home = self.folder / f"worker-{self._started}"
        home.mkdir()
        variables = dict(os.environ)
        if python:
            Path(home, "python3").write_text(f"#!/bin/sh\nPYTHON={sys.executable}\n{python}\n")
            Path(home, "python3").chmod(0o755)
            variables["PATH"] = f"{home}:{variables['PATH']}"
        flags = ["--cores", 1, "--max-backoff", 1, "-s", workspace or home / "space", *flags]
        return self._spawn([*join, *flags, "--parent-death", "127.0.0.1", port], env=variables)

    def manager_log(self):
        path = self.out / ".flowdc" / "logs" / "manager.log"
        return path.read_text() if path.exists() else ""

    def summaries(self):
        return sorted(self.out.glob("*_stats.json"))

    def _spawn(self, words, **more):
        self._started += 1
        return self._stack.enter_context(
            Process(words, self.folder / f"{self._started}.log", **more)
        )


@contextlib.contextmanager
def small_disk(folder, size):
    """Mount a file system of `size` on `folder`. Yields a function that enlarges it."""
    folder.mkdir()
    if run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder).returncode:
        pytest.skip("filling a disk needs the right to mount a small one")
    try:
        yield lambda: run("mount", "-o", "remount,size=500m", folder).check_returncode()
    finally:
        run("umount", "--lazy", folder)
