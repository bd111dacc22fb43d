from dataclasses import dataclass
from typing import Any

from flowdc.errors import InputError
from flowdc.settings.hosts import check_pattern, host_matches
from flowdc.settings.limits import LimitOptions
from flowdc.settings.option import option

ALL_HOSTS = "*"
HOST_SWITCHES = ("insecure", "ignore_robots_txt")  # each is a bool, or a list of hosts
# Content-Usage is the IETF's name for what Content-Signal says, so one directive covers both.
TDM_RESERVATION, CONTENT_SIGNAL = "tdm-reservation", "content-signal"
ROBOTS_DIRECTIVES = (
    *("noai", "noimageai", "noml", "noindex", "noimageindex"),
    *(TDM_RESERVATION, CONTENT_SIGNAL),
)


@dataclass(frozen=True, kw_only=True)
class HttpOptions(LimitOptions):
    """Requests"""

    timeout: float = option(
        15.0,
        "the longest silence: to connect, to the first byte, or within a body",
        "SECONDS",
        unit="seconds",
        above=0,
    )
    retries: int = option(3, "further tries after a temporary failure", "N", least=0)
    max_bytes: int = option(
        16 * 10**9, "the largest item, after decompression", "SIZE", unit="bytes", least=1
    )
    keep_placeholders: bool = option(
        False, 'store the stand-in, such as "no longer available", that a host sends for lost items'
    )
    header: list[str] = option(
        [],
        "a header for the matching hosts only; ${VARIABLE} comes from the environment",
        "'HOST=NAME: VALUE'",
        secret=True,
    )
    contact: str | None = option(None, "an email or URL to add to the User-Agent", "TEXT")
    ca_file: str | None = option(None, "a PEM file of further certificates to trust", "FILE")
    insecure: bool | list[str] = option(
        False, "do not verify TLS certificates, of any host or of the matching ones", "HOST"
    )
    allow_private: bool = option(False, "allow loopback and private addresses")
    ignore_robots_txt: bool | list[str] = option(
        False, "do not read robots.txt or tdmrep.json, of any host or of the matching ones", "HOST"
    )
    ignore_robots_tag: list[str] = option(
        [], "store items despite this opt-out, such as noai, or despite `all`", "[HOST=]DIRECTIVE"
    )


def honoured_directives(options: HttpOptions, host: str) -> frozenset[str]:
    entries = (entry.rpartition("=") for entry in options.ignore_robots_tag)
    ignored = {word for pattern, _, word in entries if not pattern or host_matches(pattern, host)}
    return frozenset(() if "all" in ignored else ROBOTS_DIRECTIVES) - ignored


def hosts_without_opt_outs(options: HttpOptions) -> bool | list[str]:
    """Where every directive is ignored: everywhere, nowhere, or on the matching hosts."""
    entries = (entry.rpartition("=") for entry in options.ignore_robots_tag)
    ignored: dict[str, set[str]] = {"": set()}
    for pattern, _, word in entries:
        ignored.setdefault(pattern, set()).update(ROBOTS_DIRECTIVES if word == "all" else [word])
    patterns = [p for p, words in ignored.items() if words | ignored[""] >= set(ROBOTS_DIRECTIVES)]
    return "" in patterns or patterns or False


def checked_host_options(options: HttpOptions) -> dict[str, Any]:
    """The options that may name hosts, in their normal form. Raises InputError."""
    checked: dict[str, Any] = {"ignore_robots_tag": []}
    for name in HOST_SWITCHES:
        if isinstance(given := getattr(options, name), list):
            patterns = [pattern.strip() for item in given for pattern in item.split(",")]
            for pattern in patterns:
                check_pattern(pattern)
            checked[name] = ALL_HOSTS in patterns or patterns or False
    for entry in options.ignore_robots_tag:
        pattern, equals, words = entry.lower().partition("=") if "=" in entry else ("", "", entry)
        if equals:
            check_pattern(pattern := pattern.strip())
        for word in (word.strip().lower() for word in words.split(",")):
            word = CONTENT_SIGNAL if word == "content-usage" else word
            if word not in (*ROBOTS_DIRECTIVES, "all"):
                raise InputError(
                    f'--ignore-robots-tag does not know "{word}". Use '
                    f"{', '.join(ROBOTS_DIRECTIVES)} or all; for one host, HOST=noai."
                )
            directives = ROBOTS_DIRECTIVES if word == "all" else [word]
            checked["ignore_robots_tag"] += [f"{pattern}{equals}{each}" for each in directives]
    return checked
