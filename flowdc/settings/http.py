from dataclasses import dataclass

from flowdc.settings.option import option

ROBOTS_DIRECTIVES = ("noai", "noimageai", "noindex", "noimageindex")


@dataclass(frozen=True, kw_only=True)
class HttpOptions:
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
    max_rate: dict[str, float] = option(
        {}, "at most N requests a second to each matching host, over all workers", "HOST=N", above=0
    )
    max_connections: dict[str, int] = option(
        {}, "at most N connections to each matching host, over all workers", "HOST=N", least=1
    )
    fixed_rate: dict[str, float] = option(
        {}, "send N requests a second to each matching host, and never probe", "HOST=N", above=0
    )
    max_wait: float = option(
        120.0,
        "park a host that bans us, or asks us to wait, for longer than this",
        "SECONDS",
        unit="seconds",
        least=0,
    )
    header: list[str] = option(
        [],
        "a header for the matching hosts only; ${VARIABLE} comes from the environment",
        "'HOST=NAME: VALUE'",
        secret=True,
    )
    contact: str | None = option(None, "an email or URL to add to the User-Agent", "TEXT")
    ca_file: str | None = option(None, "a PEM file of further certificates to trust", "FILE")
    insecure: bool = option(False, "do not verify TLS certificates")
    allow_private: bool = option(False, "allow loopback and private addresses")
    deny_host: list[str] = option([], "never contact the matching hosts", "HOST")
    ignore_robots_txt: bool = option(False, "do not read or obey robots.txt")
    ignore_robots_tag: list[str] = option(
        [], "store items despite this X-Robots-Tag directive, or despite `all`", "DIRECTIVE"
    )
