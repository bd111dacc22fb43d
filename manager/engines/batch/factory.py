"""The schedulers other than SLURM, through TaskVine's `vine_factory`."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Collection
from pathlib import Path

from flowdc.errors import FlowdcError
from flowdc.files import write_atomically
from flowdc.manager.engines.batch.job import PASSWORD, SCRIPT, SETUP, WORKER, Job, JobSize
from flowdc.manager.engines.processes import find_program
from flowdc.settings import ClusterOptions

# The factory's own script dies of SIGTERM, which would end the job before its shards are handed
# over. This makes it wait for ours. The factory's command for the worker follows, and is unused.
_WRAPPER = f'run() {{ bash {SCRIPT} & trap "kill $!" TERM; wait $!; wait $!; }}; run'
# The factory copies its environment into each job, and these schedulers show that to all users.
_HARMLESS = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LD_LIBRARY_PATH|KRB5CCNAME|SLURM_CONF"
    r"|(_?CONDOR|SGE|PBS|LSF|LSB|MOAB|FLUX)\w*"
)
_EVENT = re.compile(r"worker job (\d+) (submitted|exited)|(job submission failed|failed to submit)")
_UNDATED = re.compile(r"^(?!\d{4}/).+", re.MULTILINE)
_EXIT_PATIENCE = 60.0


class Factory:
    can_cancel = False  # a worker that gets no task leaves by itself

    def __init__(self, options: ClusterOptions, folder: Path) -> None:
        self._options, self._folder = options, folder
        self._log, self._config = folder / "factory.log", folder / "factory.json"
        self._process: subprocess.Popen[bytes] | None = None
        self._ids: set[str] = set()
        self._count = self._offset = self._written_at = 0

    def check(self) -> None:
        """Only a submission would tell whether the scheduler takes the options."""

    def jobs(self) -> list[Job]:
        """The factory does not know which of them run."""
        if not self._process:
            return []
        with self._log.open("rb") as log:
            log.seek(self._offset)
            news = log.read().rpartition(b"\n")[0]
        self._offset += len(news)
        text, is_refused = news.decode(errors="replace"), False
        for id, event, refusal in _EVENT.findall(text):
            is_refused |= bool(refusal)
            (self._ids.add if event == "submitted" else self._ids.discard)(id)
        if is_refused or self._process.poll() is not None:
            # The lines that the factory did not date are the scheduler's.
            said = " ".join(_UNDATED.findall(text.rpartition("submitting worker:")[2])[1:2])
            raise FlowdcError(f'vine_factory cannot submit jobs: "{said}". See {self._log}.')
        return [Job(id, "no reason is known") for id in self._ids]

    def keep(self, count: int, jobs: Collection[Job], bad_nodes: Collection[str]) -> list[str]:
        """The factory submits them in its own time."""
        if count != self._count:
            limits = {"min-workers": count, "max-workers": count, "workers-per-cycle": count}
            write_atomically(self._config, json.dumps(limits).encode())
            # It reads the file again only if the second of the last change differs.
            self._count, self._written_at = count, max(int(time.time()), self._written_at + 1)
            os.utime(self._config, (self._written_at, self._written_at))
        self._process = self._process or self._start()
        return []

    def cancel(self, ids: Collection[str]) -> None:
        pass

    def cancel_all(self) -> None:
        """The factory cancels its jobs as it ends, also when the manager was killed."""
        if process := self._process:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_PATIENCE)
        self._process = None
        self._ids.clear()

    def _start(self) -> subprocess.Popen[bytes]:
        options, size = self._options, JobSize.of(self._options)
        separator = "\n" if options.batch == "condor" else " "
        words = [
            find_program("vine_factory") or "vine_factory",
            f"--batch-type={options.batch}",
            f"--batch-options={separator.join(options.batch_options)}",
            "--catalog=127.0.0.1:9",  # it cannot be told to report nowhere, and nothing is there
            # It hands paths to a shell unquoted, so they are plain names in its current folder.
            *(f"--config-file={self._config.name}", "--scratch-dir=factory"),
            f"--worker-binary={WORKER}",
            *(f"--wrapper-input={name}" for name in (SCRIPT, SETUP, PASSWORD)),
            f"--wrapper={_WRAPPER}",
            f"--cores={size.cores}",
            *[f"--gpus={size.gpus}"] * bool(size.gpus),
            f"--memory={size.memory_mb}",
            f"--disk={size.disk_mb}",
            *("--debug=vine", "--debug=batch", "--factory-period=2", "--parent-death"),
            # It need not ask the manager how many workers it wants, so it gets no real address.
            *("127.0.0.1", "9"),
        ]
        is_private = options.batch == "local"
        variables = {n: v for n, v in os.environ.items() if is_private or _HARMLESS.fullmatch(n)}
        with self._log.open("ab") as log:
            return subprocess.Popen(
                words,
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the manager
            )
