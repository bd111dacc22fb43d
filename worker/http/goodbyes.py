"""Whether to believe a TLS body that has neither a length nor chunks.

Such a body is whole once the host has sent close_notify (RFC 9112, 9.8). Some hosts never send it.
Their body counts as whole if its format proves that, or if a second answer ends in the same place.
"""

from flowdc.format.outcomes import Reason, Rejected
from flowdc.urls import Url
from flowdc.worker.http.body import Body

_ENDING = 16  # bytes
_DRIFT = 0.02  # of its size; a page that is made anew for each request differs a little


class Goodbyes:
    def __init__(self) -> None:
        self._hosts_that_say_it: set[str] = set()
        self._endings: dict[Url, tuple[int, bytes]] = {}  # of bodies that await a second answer

    def doubts(self, url: Url, body: Body, had_goodbye: bool, is_proven: bool) -> bool:
        """Whether to ask once more. Raises Rejected if the body was cut."""
        earlier = self._endings.pop(url, None)
        if had_goodbye:
            self._hosts_that_say_it.add(url.origin.host)
        if had_goodbye or is_proven:
            return False
        size, ending = len(body), body[-_ENDING:]
        if url.origin.host not in self._hosts_that_say_it:
            if earlier and earlier[1] == ending and abs(earlier[0] - size) <= _DRIFT * size:
                return False
            self._endings[url] = size, ending
            if not earlier:
                return True
        raise Rejected(Reason.CUT_SHORT, "the TLS connection broke off within the body")
