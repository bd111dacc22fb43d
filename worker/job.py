"""What waits in a host's queue: a row, or a robots.txt, at its current URL."""

import re
from dataclasses import dataclass
from urllib.parse import urljoin

from flowdc.format.outcomes import Reason, Rejected
from flowdc.urls import Origin, Url, parse_url
from flowdc.worker.shard.writer import History

MOST_REDIRECTS = 10

_HAS_HOST = re.compile(r"https?://", re.IGNORECASE)


@dataclass(slots=True, eq=False, kw_only=True)
class Job(History):
    url: Url
    position: int = -1  # in the partition
    robots_of: Origin | None = None
    failure: Rejected | None = None  # of the latest request
    redirects: int = 0
    downgraded: bool = False  # redirected from https to http, where secrets must not follow

    def follow(self, location: str) -> None:
        """Raises Rejected if the redirect cannot be followed."""
        if self.redirects == MOST_REDIRECTS:
            raise Rejected(Reason.BAD_REDIRECT, f"more than {MOST_REDIRECTS} redirects")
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
        self.downgraded |= (old.scheme, new.scheme) == ("https", "http")
        self.url, self.final_url = url, str(url)
        self.redirects += 1
        self.attempts -= 1  # the next hop belongs to the same attempt
