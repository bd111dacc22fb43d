"""The rules that hosts publish, and the limits that follow from them and from the user's flags."""

import functools
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import TypeVar

from flowdc.settings.hosts import host_matches
from flowdc.settings.http import HttpOptions
from flowdc.settings.limits import WHOLE_RUN, LimitOptions
from flowdc.text import counted, format_bytes
from flowdc.urls import Url

N = TypeVar("N", int, float)

LARGE_RUN = 100_000  # rows; a host's staff will notice this many, and want someone to write to

_THUMBNAIL_WIDTH = re.compile(r"/(?:[a-z0-9]+-)*?([0-9]{1,5})px-[^/]*$")


@dataclass(frozen=True)
class PublishedRule:
    host: str
    source: str
    max_connections: int | None = None
    bytes_per_second: int | None = None
    bytes_per_day: int | None = None
    wants_contact: bool = False
    thumbnail_widths: Sequence[int] = ()  # any other gets a 400
    note: str = ""


@functools.cache
def published_rules() -> dict[str, PublishedRule]:
    """By the host's name."""
    text = resources.files(__package__).joinpath("published_rules.toml").read_text("utf-8")
    return {rule["host"]: PublishedRule(**rule) for rule in tomllib.loads(text)["rules"]}


def rule_for(host: str, limits: LimitOptions) -> PublishedRule | None:
    """The host's rule, without the parts that a flag overrides. `*` alone overrides nothing."""
    if not (rule := published_rules().get(host.partition(":")[0].rstrip("."))):
        return None
    if _is_named(host, limits.max_connections):
        rule = replace(rule, max_connections=None)
    if _is_named(host, limits.max_bandwidth):
        rule = replace(rule, bytes_per_second=None, bytes_per_day=None)
    return rule


def strictest(host: str, caps: Mapping[str, N], published: N | None = None) -> N | None:
    if not caps:
        return published
    matching: list[N] = [n for pattern, n in caps.items() if host_matches(pattern, host)]
    if published:
        matching.append(published)
    return min(matching) if matching else None


def bandwidth_for(host: str, limits: LimitOptions) -> int | None:
    """Bytes a second for `host`, or for `WHOLE_RUN`."""
    if host == WHOLE_RUN:
        return limits.max_bandwidth.get(WHOLE_RUN)
    rule = rule_for(host, limits)
    return strictest(host, limits.max_bandwidth, rule.bytes_per_second if rule else None)


def describe_rule(host: str, limits: LimitOptions) -> str | None:
    """A sentence on the published limits that will hold for `host`, if any."""
    if not (rule := rule_for(host, limits)):
        return None
    terms, flags = [], []
    if count := rule.max_connections:
        terms.append(counted(count, "connection"))
        flags.append(f"--max-connections {host}=N")
    if rule.bytes_per_second:
        terms.append(f"{format_bytes(rule.bytes_per_second)} a second")
        flags.append(f"--max-bandwidth {host}=SIZE")
    if rule.bytes_per_day:
        terms.append(f"{format_bytes(rule.bytes_per_day)} a day")
    if not terms:
        return None
    asked = f"{' and '.join(terms)} {rule.note}".rstrip()
    return (
        f"{host} asks for at most {asked} ({rule.source}). "
        f"With its permission, override that with {' or '.join(flags)}."
    )


def contact_request(rows: int, hosts: Iterable[str], options: HttpOptions) -> str | None:
    """A sentence that asks for --contact, if the run is large or one of `hosts` requires it."""
    if options.contact:
        return None
    remedy = "Pass --contact with an email address or a URL."
    for host in hosts:
        if (rule := rule_for(host, options)) and rule.wants_contact:
            return f"{host} requires a contact in the User-Agent. {remedy}"
    if rows >= LARGE_RUN:
        return f"A host that cannot write to you about a run this large may block it. {remedy}"
    return None


def explain_status(url: Url, status: int) -> str | None:
    """What a bare status means from this host, and what to do about it."""
    rule = published_rules().get(url.origin.hostname.rstrip(".")) if status == 400 else None
    if not (rule and rule.thumbnail_widths):
        return None
    asked = _THUMBNAIL_WIDTH.search(url.target.partition("?")[0])
    if not asked or int(asked[1]) in rule.thumbnail_widths:
        return None
    widths = ", ".join(map(str, rule.thumbnail_widths))
    return f"thumbnails come only in the widths {widths}. Put one before `px-` in the URL"


def _is_named(host: str, caps: Mapping[str, N]) -> bool:
    return any(pattern != "*" and host_matches(pattern, host) for pattern in caps)
