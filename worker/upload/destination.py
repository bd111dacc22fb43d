"""What every kind of storage offers."""

import os
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from time import sleep
from typing import TypeVar

from flowdc.errors import StorageError
from flowdc.text import printable

LONGEST_PAUSE = 60.0

_SECRET_VARIABLE = re.compile(r"SECRET|PASS|TOKEN|KEY|CREDENTIAL|SAS_URL")
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s@:]*:[^\s@]*(?=@)|(?<=\?)\S*=\S*")
_SHORTEST_SECRET = 6  # shorter values, such as "1" or "true", are settings

T = TypeVar("T")
Listing = dict[str, int | None]  # each file's size, where the tool tells it


class SetupError(StorageError):
    """This machine lacks the tool or the credentials, so trying again cannot help."""


class Destination(ABC):
    """Somewhere to put files. Its methods block, and fail with StorageError."""

    def __init__(self, url: str, retries: int) -> None:
        self.url = url.rstrip("/")
        self.retries = retries

    def put(self, path: Path, name: str) -> None:
        """Store the file under `name`, and return only once the storage has confirmed it."""
        self._retried(lambda: self.put_once(path, name))

    @abstractmethod
    def put_once(self, path: Path, name: str) -> None: ...

    def _retried(self, action: Callable[[], T]) -> T:
        for tries in range(self.retries):
            try:
                return action()
            except SetupError:
                raise
            except StorageError:
                # The jitter keeps workers that failed together from returning together.
                sleep(min(2.0**tries, LONGEST_PAUSE) * random.uniform(0.75, 1.25))
        return action()


class RemoteFolder(Destination):
    """A destination that can also be listed, read and tidied."""

    @abstractmethod
    def listing(self, only: str = "") -> Listing:
        """The files directly in the folder, or `only` that one. Empty if there is no folder."""

    @abstractmethod
    def get(self, name: str, path: Path) -> None: ...

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete a file that exists."""

    def create(self) -> None:
        """Make the folder, where the storage needs that."""

    def abort_unfinished_shards(self) -> None:
        """Drop uploads that take up space without being listed, where the storage keeps such."""

    def holds(self, name: str, size: int) -> bool:
        return is_listed(self._retried(lambda: self.listing(name)), name, size)


def is_listed(listing: Listing, name: str, size: int) -> bool:
    return name in listing and listing[name] in (size, None)


def without_credentials(message: str, also: Iterable[str] = ()) -> str:
    """What a tool or a server said, made fit to show and to log."""
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name.upper())]
    for secret in sorted([*secrets, *also], key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return printable(" ".join(_SECRET_IN_URL.sub("***", message).split()))
