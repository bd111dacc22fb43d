"""What hosts ask of robots in robots.txt: RFC 9309's rules, Crawl-delay, and opt-outs."""

import contextlib
import math
import re
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.http import CONTENT_SIGNAL
from flowdc.worker.http.path_rules import PathRules

AGENT = "flowdc"
ROBOTS_TARGET = "/robots.txt"
ROBOTS_SIZE = 512 * 1024  # the RFC lets us ignore what lies beyond 500 KiB
NO_TRAINING = {"signal": "Content-Signal: ai-train=no", "usage": "Content-Usage: train-ai=n"}

_FRESH_FOR = 24 * 3600
_CACHED_FILES = 20_000
_CACHED_SIZE = 20_000_000
# Like the large crawlers, this takes common misspellings, and a space in place of the colon.
_LINE = re.compile(
    r"[ \t]*(?:(?P<agent>user[ -]?agent)|(?P<allow>allow)|(?P<disallow>diss?all?[oa]w|diasllow)"
    r"|(?P<delay>crawl[ -]delay)|(?P<signal>content-signals?)|(?P<usage>content-usage))"
    r"(?:[ \t]*:|[ \t])",
    re.IGNORECASE,
)
# Sites mix up the two fields' words, and the drafts of Content-Usage have had both orders.
_TRAINING = re.compile(r"(?<![\w-])(?:ai-train|train-ai)\s*=\s*(yes|no|y|n)\b", re.IGNORECASE)
_OUR_NAME = re.compile(rf"\*?{AGENT}(?![\w-])", re.IGNORECASE)


class RobotsFile(NamedTuple):
    text: str  # empty when the host has none
    fetched_at: float  # seconds since 1970


class Rules:
    """The part of a robots.txt that is addressed to us or, failing that, to every robot."""

    __slots__ = ("_fetching", "_training", "crawl_delay")

    def __init__(self, text: str, opt_outs: Collection[str] = (CONTENT_SIGNAL,)) -> None:
        self.crawl_delay: float | None = None  # seconds between requests
        fetching = []
        training: dict[str, dict[str, bool]] = {}  # by field and path, whether it is allowed
        for field, value in _lines_for_us(text):
            if field == "delay":
                with contextlib.suppress(ValueError):
                    if 0 < (delay := float(value)) < math.inf:
                        self.crawl_delay = delay
            elif field in NO_TRAINING:
                if CONTENT_SIGNAL in opt_outs and _TRAINING.search(value):
                    path = value.split()[0] if value.startswith("/") else ""
                    paths = training.setdefault(field, {})
                    paths[path] = paths.get(path, True) and not forbids_training(value)
            elif value:
                fetching.append((value, field == "allow"))
                if field == "allow" and value.endswith("/index.html"):
                    fetching.append((value.removesuffix("index.html") + "$", True))
        self._fetching = PathRules(fetching) if fetching else None
        self._training = [(field, PathRules(paths.items())) for field, paths in training.items()]

    def objection(self, target: str) -> Rejected | None:
        if self._fetching and not self._fetching.allow(target):
            return Rejected(Reason.ROBOTS_TXT, "robots.txt disallows it")
        for field, paths in self._training:
            if not paths.allow(target):
                return Rejected(Reason.ROBOTS_TAG, f"robots.txt has {NO_TRAINING[field]}")
        return None


def forbids_training(preferences: str) -> bool:
    return any(answer[0] in "nN" for answer in _TRAINING.findall(preferences))


class RobotsCache:
    """The files of rules that were fetched lately, tdmrep.json too, by their URL."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, RobotsFile] = OrderedDict()
        self._size = 0

    def get(self, url: str) -> RobotsFile | None:
        file = self._files.get(url)
        return file if file and time.time() - file.fetched_at < _FRESH_FOR else None

    def put_fresh(self, url: str, text: str) -> None:
        self.put(url, RobotsFile(text, time.time()))

    def put(self, url: str, file: RobotsFile) -> None:
        self._forget(url)
        self._files[url] = file
        self._size += len(file.text)
        while len(self._files) > _CACHED_FILES or self._size > _CACHED_SIZE:
            self._forget(next(iter(self._files)))

    def _forget(self, url: str) -> None:
        if file := self._files.pop(url, None):
            self._size -= len(file.text)


def _lines_for_us(text: str) -> Iterator[tuple[str, str]]:
    """Each as its field and value. A group is one or more User-agent lines and what follows."""
    groups: dict[str, list[tuple[str, str]]] = {}
    agents: set[str] = set()
    has_begun = previous_was_agent = False
    for line in text.splitlines():
        if not (match := _LINE.match(line)) or not (field := match.lastgroup):
            continue
        value = line[match.end() :].partition("#")[0].strip()
        if field == "agent":
            agents = agents if previous_was_agent else set()
            if agent := "*" if value == "*" else _OUR_NAME.match(value) and AGENT:
                agents.add(agent)
                groups.setdefault(agent, [])
            has_begun = True
        elif field in NO_TRAINING and not has_begun:
            yield field, value  # above all groups, it can only be meant for everyone
        else:
            for agent in agents:
                groups[agent].append((field, value))
        previous_was_agent = field == "agent"
    yield from groups.get(AGENT, groups.get("*", []))
