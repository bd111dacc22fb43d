"""What every kind of storage offers."""

import logging
import random
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from time import sleep
from typing import BinaryIO, TypeVar

from flowdc.errors import StorageError

UNKNOWN_SIZE = -1  # some tools list names alone
LONGEST_PAUSE = 60.0

T = TypeVar("T")

log = logging.getLogger(__name__)


class SetupError(StorageError):
    """This machine lacks the tool or the credentials, so trying again cannot help."""


class OutageError(StorageError):
    """The storage did not answer, or broke off."""


class Store(ABC):
    """A flat folder of files. Stores can be pickled, and their methods block.

    Reading a file that does not exist raises FileNotFoundError. Remote storage that fails in any
    other way raises StorageError, which says nothing about the file.
    """

    is_readable = True  # False where only `put` works
    reads_ranges = False  # whether reading a part of a file costs less than reading all of it

    def __init__(self, location: str, retries: int = 0) -> None:
        self.location = location
        self.retries = retries

    @abstractmethod
    def sizes(self, only: str = "") -> dict[str, int]:
        """The size of each file by name, or of `only` that one. Empty if there is no folder."""

    @abstractmethod
    def get(self, name: str, path: Path) -> None:
        """Copy a file that exists to `path`."""

    @abstractmethod
    def put_once(self, path: Path, name: str) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete a file that exists."""

    def stamps(self, only: str = "") -> dict[str, tuple[int, str]]:
        """Each file's size, and a mark that changes with its content where the storage has one."""
        return {name: (size, "") for name, size in self.sizes(only).items()}

    def create(self) -> None:  # noqa: B027
        """Make the folder, where the storage needs that."""

    def abort_unfinished_uploads(self, is_ours: Callable[[str], object]) -> None:  # noqa: B027
        """Drop uploads that take up space without being listed, where the storage keeps such."""

    def open(self, name: str) -> BinaryIO:
        """The file, to read from start to end."""
        if name not in self.sizes(name):
            raise FileNotFoundError(f"{self.location}/{name}")
        with tempfile.TemporaryDirectory() as scratch:  # an open file outlives its name
            self.get(name, Path(scratch, name))
            return Path(scratch, name).open("rb")

    def read(self, name: str, start: int = 0, size: int | None = None) -> bytes:
        """At most `size` bytes from `start`; by default, the whole file."""
        with self.open(name) as file:
            file.seek(start)
            return file.read(-1 if size is None else size)

    def put(self, path: Path, name: str) -> None:
        """Store the file under `name`, and return only once the storage has confirmed it."""
        self._retried(lambda: self.put_once(path, name))

    def holds(self, name: str, size: int) -> bool:
        return is_listed(self._retried(lambda: self.sizes(name)), name, size)

    def _retried(self, action: Callable[[], T]) -> T:
        for tries in range(self.retries):
            try:
                return action()
            except SetupError:
                raise
            except StorageError as error:
                log.info("Trying again: %s", error)
                # The jitter keeps workers that failed together from returning together.
                sleep(min(2.0**tries, LONGEST_PAUSE) * random.uniform(0.75, 1.25))
        return action()


def is_listed(sizes: Mapping[str, int], name: str, size: int) -> bool:
    return sizes.get(name) in (size, UNKNOWN_SIZE)
