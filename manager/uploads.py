"""Publishes accepted shards in the background, so that the run never waits for the storage."""

import queue
import threading
from collections.abc import Callable
from pathlib import Path

from flowdc.errors import StorageError
from flowdc.settings import Settings

_HOPELESS_AFTER = 3  # failed shards in a row; going on would fill the manager's disk with tars


class Uploads:
    """Does nothing without `--upload`."""

    def __init__(self, folder: Path, settings: Settings, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._stems: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._failures_in_a_row = 0
        self._last_error: Exception | None = None
        self._publisher = None
        if settings.upload:
            from flowdc.manager.publishing import Publisher

            self._publisher = Publisher(folder, settings)
            self._publisher.publish_info()
            for stem in self._publisher.unpublished():
                self.add(stem)
            self._thread = threading.Thread(target=self._publish_all, daemon=True)
            self._thread.start()

    @property
    def is_hopeless(self) -> bool:
        return self._failures_in_a_row >= _HOPELESS_AFTER

    def add(self, stem: str) -> None:
        if self._publisher:
            self._stems.put(stem)

    def finish(self, patience: float | None) -> list[str]:
        """Wait for the shards in the queue, at most `patience` seconds. Returns what is amiss."""
        if not self._publisher:
            return []
        self._stems.put(None)
        self._thread.join(patience)
        if left := self._publisher.unpublished():
            cause = f" {self._last_error}" if self._last_error else ""
            return [
                f"{len(left):,} shard(s) are not uploaded yet.{cause} Run again to upload them."
            ]
        for notice in self._publisher.finish() if patience is None else ():
            self._notify(notice)
        return []

    def _publish_all(self) -> None:
        assert self._publisher
        while not self.is_hopeless and (stem := self._stems.get()):
            try:
                self._publisher.publish(stem)
                self._failures_in_a_row = 0
            except (StorageError, OSError) as error:
                self._failures_in_a_row += 1
                self._last_error = error
                self._notify(f"Shard {stem} is not uploaded, and is kept here. {error}")
