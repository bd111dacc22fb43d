"""Bytes that one host gives for several URLs: true twins, or a stand-in for the real items.

Two things show a stand-in. A row that got the bytes gets others when it is asked again, as with a
"slow down" picture. Or a decoy, which is a URL that cannot exist, brings them too, as with a
"no longer available" picture. Only the second proves a placeholder, which is never stored.
"""

from flowdc.parc import Signal
from flowdc.protocol.task_spec import TaskSpec
from flowdc.urls import Url, parse_url
from flowdc.worker.hosts.decoys import decoy_for

MAX_DECOYS = 16  # for one host in one task
_DECOYS_IN_DOUBT = 5  # for the same bytes, where the host's answers are known to vary


class Repeats:
    """Of one host, as a row's first URL names it. A digest is the sha256 of an item's bytes."""

    def __init__(self, spec: TaskSpec) -> None:
        self.placeholders: set[str] = set()
        self.refusals: set[str] = set()  # a row got these bytes, and then its own
        self._spec = spec
        self._first_urls: dict[str, Url] = {}  # by digest
        self._repeated: set[str] = set()
        self._decoys_sent: dict[str, int] = {}
        self._awaited: set[str] = set()  # a decoy is on its way
        self._has_plain_404 = False

    def is_repeat(self, digest: str, url: Url) -> bool:
        """Takes note of an item."""
        is_repeat = self._first_urls.setdefault(digest, url) != url
        if is_repeat or digest in self._spec.repeated or digest in self.placeholders:
            self._repeated.add(digest)
        return digest in self._repeated

    def signal_for(self, digest: str, earlier: str | None) -> Signal:
        """What bytes that repeat tell the host's queue. The row has got `earlier` ones before."""
        if digest in self.placeholders:
            return Signal.REPEATED
        if digest in self.refusals or digest in self._spec.stand_ins:
            return Signal.REFUSED
        is_open = digest in self._awaited or earlier not in (None, digest)
        return Signal.PENDING if is_open else Signal.REPEATED

    def first_url(self, digest: str) -> Url | None:
        return self._first_urls.get(digest)

    def first_decoy(self, digest: str, *, is_in_doubt: bool) -> Url | None:
        """The URL to ask for, if one is needed to tell what these repeated bytes are."""
        is_known = digest in self._decoys_sent or digest in self.placeholders
        is_pointless = self._has_plain_404 and not is_in_doubt
        if is_known or self._spec.settings.keep_placeholders or is_pointless:
            return None
        return self._decoy(digest)

    def on_decoy(self, digest: str, brought: str | None, *, is_in_doubt: bool) -> Url | None:
        """The decoy for `digest` has `brought` some bytes, or none. Returns the next, if any.

        A host `is_in_doubt` if it has failed good rows, and so may have failed the decoy too.
        """
        self._awaited.discard(digest)
        if brought:
            self.placeholders.add(brought)
        elif not is_in_doubt:
            self._has_plain_404 = True
            return None
        is_settled = brought == digest or self._decoys_sent[digest] == _DECOYS_IN_DOUBT
        return None if is_settled else self._decoy(digest)

    def _decoy(self, digest: str) -> Url | None:
        if sum(self._decoys_sent.values()) == MAX_DECOYS:
            return None
        self._decoys_sent[digest] = self._decoys_sent.get(digest, 0) + 1
        self._awaited.add(digest)
        others = (url for d, url in reversed(self._first_urls.items()) if d not in self._repeated)
        other = next(others, None) or parse_url(self._spec.repeated.get(digest))
        return decoy_for(self._first_urls[digest], other)
