"""What hosts ask of robots: robots.txt (RFC 9309) and the X-Robots-Tag header."""

import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

AGENT = "flowdc"
ROBOTS_TARGET = "/robots.txt"
ROBOTS_SIZE = 512 * 1024  # the RFC lets us ignore what lies beyond 500 KiB

_FRESH_FOR = 24 * 3600
_CACHED_FILES = 20_000
_CACHED_SIZE = 20_000_000
_DIRECTIVES_WITH_VALUES = ("max-", "unavailable_after")


class RobotsFile(NamedTuple):
    text: str  # empty when the host has none
    fetched_at: float  # seconds since 1970


class Rules:
    def __init__(self, text: str) -> None:
        self._parsed = None
        if "disallow" in text.lower():
            from protego import Protego

            self._parsed = Protego.parse(text)

    def allow(self, target: str) -> bool:
        return self._parsed is None or self._parsed.can_fetch(f"http://host{target}", AGENT)


class RobotsCache:
    """The files fetched lately, by their URL."""

    def __init__(self) -> None:
        self._files: dict[str, RobotsFile] = {}
        self._size = 0

    def get(self, url: str) -> RobotsFile | None:
        file = self._files.get(url)
        return file if file and time.time() - file.fetched_at < _FRESH_FOR else None

    def put(self, url: str, file: RobotsFile) -> None:
        self._forget(url)
        self._files[url] = file
        self._size += len(file.text)
        while len(self._files) > _CACHED_FILES or self._size > _CACHED_SIZE:
            self._forget(next(iter(self._files)))

    def _forget(self, url: str) -> None:
        if file := self._files.pop(url, None):
            self._size -= len(file.text)


def opt_out(header_values: Iterable[str], honoured: Collection[str]) -> str | None:
    """The first honoured directive that is addressed to us, or to every robot."""
    for value in header_values:
        applies = True
        for directive in value.lower().split(","):
            agent, colon, rest = directive.strip().partition(":")
            if agent.startswith(_DIRECTIVES_WITH_VALUES):
                continue
            if colon and " " not in agent.strip():  # a date has spaces before its colons
                applies, directive = agent.strip() in (AGENT, "*"), rest
            for word in directive.split() if applies else ():
                if (word := "noindex" if word == "none" else word) in honoured:
                    return word
    return None
