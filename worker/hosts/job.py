"""What waits in a host's queue: a row, a robots.txt or a decoy, at its current URL."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import urljoin

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Request
from flowdc.urls import Origin, Url, parse_url
from flowdc.worker.http.cookies import Cookies
from flowdc.worker.shard.writer import History

MAX_REDIRECTS = 10

_HAS_HOST = re.compile(r"https?://", re.IGNORECASE)


@dataclass(slots=True, eq=False, kw_only=True)
class Job(History):
    url: Url
    position: int = -1  # in the partition
    robots_of: Origin | None = None
    decoy_for: str | None = None  # the digest of the repeated bytes that it is to explain
    failure: Rejected | None = None  # of the latest request
    failed_with: frozenset[Reason] = frozenset()  # all its requests so far
    repeated: str | None = None  # the digest of another URL's bytes, if it has got such
    times_repeated: int = 0  # how often it has got those since any others
    first_repeated: str | None = None  # the first such digest
    digest: str | None = None  # of its own item
    restarts: int = 0
    route: "Route | None" = None  # None until it is redirected

    @property
    def first_url(self) -> Url:
        """For a row, the manifest's."""
        return self.route.first_url if self.route else self.url

    def follow(self, location: str, cookies: Sequence[str]) -> None:
        """Raises Rejected if the redirect cannot be followed."""
        if self.route and self.route.redirects == MAX_REDIRECTS:
            raise Rejected(Reason.BAD_REDIRECT, f"more than {MAX_REDIRECTS} redirects")
        try:
            url = parse_url(
                location if _HAS_HOST.match(location) else urljoin(str(self.url), location)
            )
        except ValueError:
            url = None
        if url is None:
            raise Rejected(Reason.BAD_REDIRECT, "redirected to something that is no http(s) URL")
        old, new = self.url.origin, url.origin
        if (new.scheme, new.host, new.login) == (old.scheme, old.host, None):
            url = Url(old, url.target)
        route = self.route = self.route or Route(self.url)
        route.redirects += 1
        route.is_downgraded |= (old.scheme, new.scheme) == ("https", "http")
        if cookies:
            route.cookies = route.cookies or Cookies()
            route.cookies.keep(self.url, cookies)
        self.url, self.final_url = url, str(url)
        self.attempts -= 1  # the next hop belongs to the same attempt

    def headers(self, private: dict[str, str]) -> dict[str, str]:
        """Those to send, given the credentials and the like that belong to the URL's origin."""
        if not (route := self.route):
            return private
        headers = {} if route.is_downgraded else private
        if route.cookies and (cookie := route.cookies.header(self.url)):
            own = [value for name, value in headers.items() if name.lower() == "cookie"]
            headers = {name: value for name, value in headers.items() if name.lower() != "cookie"}
            headers["Cookie"] = "; ".join([*own, cookie])
        return headers

    def restart(self) -> None:
        """Go back to the first URL, because what it redirected to may have expired."""
        self.url, self.route, self.final_url, self.failure = self.first_url, None, None, None
        self.restarts += 1


@dataclass(slots=True, eq=False)
class Route:
    """What one pass through a job's redirects has gathered."""

    first_url: Url
    first_request: Request[Job] | None = None
    redirects: int = 0
    is_downgraded: bool = False  # from https to http, where secrets must not follow
    cookies: Cookies | None = None
    waited: float = 0.0  # seconds in the queue of the host that it was last sent on to


Failure: TypeAlias = tuple[Job, Rejected]
