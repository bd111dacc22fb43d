"""Publishes accepted shards in the background, so that the run never waits for the storage."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from flowdc.errors import StorageError
from flowdc.manager.dataset.destination.lease import LeaseLost
from flowdc.manager.dataset.destination.publisher import Publisher
from flowdc.settings import Settings

_HOPELESS_AFTER = 3  # failed shards in a row; going on would fill the manager's disk with tars


class Uploads:
    """Does nothing without `--upload`."""

    def __init__(self, folder: Path, settings: Settings, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._queue: SimpleQueue[tuple[str, Future[None]] | None] = SimpleQueue()
        self._last: list[Future[None]] = []  # that of the shard queued last, once there is one
        self._failures_in_a_row = 0
        self._last_error: Exception | None = None
        self._publisher = Publisher(folder, settings) if settings.upload else None
        if self._publisher:
            self._publisher.publish_info()
            for stem in self._publisher.unpublished():
                self.add(stem)
            # A daemon, unlike an executor's thread, lets Ctrl-C end a process in mid-upload.
            Thread(target=self._publish_all, args=[self._publisher], daemon=True).start()

    @property
    def is_hopeless(self) -> bool:
        is_lost = self._publisher is not None and self._publisher.lease.is_lost
        return is_lost or self._failures_in_a_row >= _HOPELESS_AFTER

    def add(self, stem: str) -> None:
        if self._publisher:
            self._last = [Future()]
            self._queue.put((stem, self._last[0]))

    def drain(self, patience: float | None = None) -> None:
        """Wait until no shard is on its way up, at most `patience` seconds."""
        wait(self._last, patience)
        if self._last_error and not isinstance(self._last_error, StorageError | OSError):
            raise self._last_error

    def finish(self, patience: float | None) -> list[str]:
        """Drain, and tidy the destination unless `patience` is given. Returns the problems."""
        if not self._publisher:
            return []
        self._queue.put(None)
        self.drain(patience)
        if left := self._publisher.unpublished():
            cause = f" {self._last_error}" if self._last_error else ""
            advice = "" if isinstance(self._last_error, LeaseLost) else " Run again to upload them."
            return [f"{len(left):,} shard(s) are not uploaded yet.{cause}{advice}"]
        try:
            for notice in self._publisher.finish() if patience is None else ():
                self._notify(notice)
        except StorageError as error:
            return [str(error)]
        return []

    def publish_files(self, names: list[str]) -> list[str]:
        """Put the files of OUT's card at the destination. Returns the problems."""
        try:
            if self._publisher and not self._publisher.unpublished():
                self._publisher.publish_card(names)
        except StorageError as error:
            return [f"The dataset's card is not uploaded. {error}"]
        return []

    def _publish_all(self, publisher: Publisher) -> None:
        while queued := self._queue.get():
            stem, done = queued
            try:
                if self._failures_in_a_row < _HOPELESS_AFTER:
                    publisher.publish(stem)
                    self._failures_in_a_row = 0
            except (StorageError, OSError) as error:
                self._failures_in_a_row += 1
                self._last_error = error
                self._notify(f"Shard {stem} is not uploaded, and is kept here. {error}")
            except Exception as error:  # `drain` raises it
                self._failures_in_a_row, self._last_error = _HOPELESS_AFTER, error
            done.set_result(None)
