"""Writes each row's one outcome, and knows when the last has come."""

import asyncio

from flowdc.errors import FlowdcError
from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.hosts.job import Failure, Job
from flowdc.worker.hosts.progress import HostsProgress
from flowdc.worker.shard.writer import History, Item, ShardWriter

# So many unexpected exceptions before the first item are the fault of the worker, not of the rows.
MAX_INTERNAL_ERRORS = 20


class Rows:
    def __init__(self, writer: ShardWriter, count: int, progress: HostsProgress) -> None:
        self.left = count
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._writer, self._progress = writer, progress
        self._internal_errors: list[Failure] = []  # held back until some row is stored
        self._has_stored = False

    def add_success(self, job: Job, item: Item) -> None:
        try:
            self._writer.add_success(job.position, item, job)
        except OSError as error:
            self.end(error)
        self._has_stored = True
        self._progress.count(job.first_url.origin.host)
        self._count()

    def add_failure(self, job: Job, failure: Rejected) -> None:
        if failure.reason is not Reason.INTERNAL_ERROR or self._has_stored:
            self._write_row(job, failure)
            return
        self._internal_errors.append((job, failure))
        if len(self._internal_errors) == MAX_INTERNAL_ERRORS:
            self.end(FlowdcError(f"This worker fails on every row: {failure.message}"))

    def tick(self) -> None:
        is_cleared = self._has_stored or self.left == len(self._internal_errors)
        while self._internal_errors and is_cleared and not self.ended.done():
            self._write_row(*self._internal_errors.pop())

    def add_unsent(self, position: int, failure: Rejected) -> None:
        self._write_failure(position, failure, History())

    def end(self, error: Exception | None = None) -> None:
        """Rows without an outcome are left for a later task."""
        if self.ended.done():
            return
        if error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    def _write_row(self, job: Job, failure: Rejected) -> None:
        job.declared_size, job.content_type = failure.declared_size, failure.content_type
        self._progress.count(job.first_url.origin.host)
        self._write_failure(job.position, failure, job)

    def _write_failure(self, position: int, failure: Rejected, history: History) -> None:
        try:
            self._writer.add_failure(position, failure.reason, failure.message, history)
        except OSError as error:
            self.end(error)
        self._count()

    def _count(self) -> None:
        self.left -= 1
        if not self.left:
            self.end()
