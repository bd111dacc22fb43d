"""The options for items in buckets and on disk, and for tokens that must be renewed."""

import os
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from flowdc.errors import InputError
from flowdc.locations import DISK, parse_location
from flowdc.settings.hosts import check_pattern
from flowdc.settings.option import option
from flowdc.urls import Url


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """Buckets, folders and tokens"""

    allow_source: list[str] = option(
        [], "let rows name what lies in this folder, or in this s3://BUCKET/PREFIX", "DIR"
    )
    path_base: str | None = option(
        None, "where the rows' relative paths start (default: the manifest's folder)", "DIR"
    )
    requester_pays: bool = option(False, "agree to pay for the requests for s3:// rows")
    header_command: list[str] = option(
        [],
        "a program that prints a token or a header; it runs again when the host answers 401",
        "'HOST=COMMAND'",
        secret=True,
    )


class HeaderCommand(NamedTuple):
    pattern: str
    words: list[str]


def parse_header_command(text: str) -> HeaderCommand:
    pattern, _, command = text.partition("=")
    try:
        words = shlex.split(command)
    except ValueError:
        words = []
    if not words or len(pattern.split()) != 1:
        raise InputError(
            "Write --header-command as 'HOST=COMMAND' with balanced quotes, such as "
            "'storage.googleapis.com=gcloud auth print-access-token'."
        )
    check_pattern(pattern.strip())
    return HeaderCommand(pattern.strip(), [os.path.expanduser(words[0]), *words[1:]])


def normal_source(text: str, flag: str = "--allow-source") -> str:
    """s3://BUCKET/PREFIX/ with its last slash, or a folder's real path. Raises InputError."""
    url = parse_location(f"{text.rstrip('/')}/") if "://" in text else None
    if url and url.origin.scheme == "s3":
        return str(url)
    path = url.target if url and url.origin is DISK else os.path.expanduser(text)
    if not os.path.isdir(path):
        raise InputError(f"{flag} {text} is no folder. Give one, or s3://BUCKET/PREFIX.")
    return os.path.realpath(path)


class AllowedSources:
    """What the manifest may name. The options must be in their normal form."""

    def __init__(self, options: SourceOptions) -> None:
        sources = options.allow_source
        self.base = options.path_base or ""
        self._prefixes = tuple(source for source in sources if source.startswith("s3://"))
        self._folders = [os.path.join(s, "") for s in sources if not s.startswith("s3://")]

    def allows(self, url: Url) -> bool:
        if url.origin is DISK:
            return bool(self.folder_of(self.real_path(url.target)))
        if url.origin.scheme != "s3":
            return True
        # Servers and proxies may resolve dot segments, and an empty key would list the bucket.
        names = url.target.replace("\\", "/").split("/")
        is_plain = ".." not in names and "." not in names and any(names)
        return is_plain and str(url).startswith(self._prefixes)

    def real_path(self, path: str) -> str:
        """Empty where no folder is allowed, so that a stranger's path is not even looked at."""
        if not self._folders or "\0" in path:
            return ""
        return os.path.realpath(os.path.join(self.base, path))

    def folder_of(self, real_path: str) -> str | None:
        """The allowed folder that is or holds this path, with its last slash."""
        inside = real_path and f"{real_path}/"
        return next((folder for folder in self._folders if inside.startswith(folder)), None)
