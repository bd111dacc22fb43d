"""Bytes that one host gives for several URLs: true twins, or a stand-in for the real items.

Two things show a stand-in. A row that got the bytes gets others when it is asked again, as with a
"slow down" picture. Or a decoy, which is a URL that cannot exist, brings them too, as with a
"no longer available" picture. Only the second proves a placeholder, which is never stored.
"""

from flowdc.parc import Signal
from flowdc.protocol.task_spec import TaskSpec
from flowdc.urls import Url, parse_url
from flowdc.worker.hosts.decoys import decoy_for

MAX_DECOYS = 32  # for one host in one task
_DECOY_AT = (1, 4, 16, 64, 256)  # repeats of the same bytes; a host at its limit varies its answer
_TIMES_IF_ACCUSED = 4  # that a row must get bytes which may be a stand-in, to count as its own
_DECOYS_IN_DOUBT = 4  # in a row, where the host is known to vary
_NONE = frozenset[str]()


class Repeats:
    """Of one host, as a row's first URL names it. A digest is the sha256 of an item's bytes."""

    __slots__ = (  # a crawl's task has one for each host
        "_awaited",
        "_decoys",
        "_first_urls",
        "_has_plain_404",
        "_repeats",
        "_spec",
        "in_place_of",
        "placeholders",
    )

    def __init__(self, spec: TaskSpec) -> None:
        self.placeholders = _NONE
        # For bytes that rows have got in place of their own, the digests of their own.
        self.in_place_of: dict[str, set[str]] = {}
        self._spec = spec
        self._first_urls: dict[str, Url] = {}  # by digest
        self._repeats: dict[str, int] = {}
        self._awaited: dict[str, int] = {}  # the decoys that may follow the one on its way
        self._decoys = 0
        self._has_plain_404 = False

    def is_repeat(self, digest: str, url: Url) -> bool:
        """Takes note of an item."""
        is_repeat = self._first_urls.setdefault(digest, url) != url or digest in self._repeats
        if is_repeat := is_repeat or digest in self._spec.repeated or digest in self.placeholders:
            self._repeats[digest] = self._repeats.get(digest, 0) + 1
        return is_repeat

    def signal_for(self, digest: str, times: int, has_varied: bool) -> Signal:
        """What repeated bytes tell the host's queue. Their row has got them `times` in a row."""
        if digest in self.placeholders:
            return Signal.REPEATED
        if digest in self._awaited:
            return Signal.PENDING
        own_items = self.in_place_of.get(digest, set()) - self._repeats.keys()
        if len(own_items) > 1:
            return Signal.REFUSED
        # One row proves little: it may be a twin, whose "own item" was a stand-in's first copy.
        is_accused = own_items or digest in self._spec.stand_ins
        needed = _TIMES_IF_ACCUSED if is_accused else 1 + has_varied
        return Signal.PENDING if times < needed else Signal.REPEATED

    def first_url(self, digest: str) -> Url | None:
        return self._first_urls.get(digest)

    def first_decoy(self, digest: str, *, is_in_doubt: bool) -> Url | None:
        """The URL to ask for, if it is time to find out what these repeated bytes are.

        A host `is_in_doubt` if it has failed good rows, and so may fail a decoy too.
        """
        count = self._repeats.get(digest, 0)
        # Many pairs of twins must not cost a decoy each.
        is_due = count in _DECOY_AT and (count > 1 or is_in_doubt or not self._has_plain_404)
        if not is_due or digest in self._awaited or self._spec.settings.keep_placeholders:
            return None
        return self._decoy(digest, _DECOYS_IN_DOUBT - 1)

    def on_decoy(self, digest: str, brought: str | None, *, is_in_doubt: bool) -> Url | None:
        """The decoy for `digest` has `brought` some bytes, or none. Returns the next, if any."""
        left = self._awaited.pop(digest)
        if brought:
            self.placeholders |= {brought}
        self._has_plain_404 |= not brought
        is_settled = brought == digest or not (brought or is_in_doubt)
        return None if is_settled or not left else self._decoy(digest, left - 1)

    def _decoy(self, digest: str, more: int) -> Url | None:
        if self._decoys == MAX_DECOYS:
            return None
        self._decoys += 1
        self._awaited[digest] = more
        others = (url for d, url in reversed(self._first_urls.items()) if d not in self._repeats)
        other = next(others, None) or parse_url(self._spec.repeated.get(digest))
        return decoy_for(self._first_urls[digest], other)
