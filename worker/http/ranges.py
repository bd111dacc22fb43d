"""Going on with a large body that has broken off, from the byte where it did."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable

from multidict import MultiMapping

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.decoding import decoder_for
from flowdc.worker.http.limits import retry_after
from flowdc.worker.http.receiving import Receiver

_WORTH_RESUMING = 250_000  # bytes; a smaller item is simply asked for again
_PROGRESS = 16_000  # new bytes that earn one more request
# These requests pass no pacer, so a pause follows each that has brought less than a megabyte.
_LARGE_PART, _PAUSE = 1_000_000, 0.1
_DELAYS = (0.5, 2.0, 8.0)  # seconds before each further try that follows one without progress
_BREAKS = (Reason.CUT_SHORT, Reason.SLOW_BODY)
_CONTENT_RANGE = re.compile(r"bytes[ =]([0-9]{1,19})-([0-9]{1,19})/([0-9]{1,19})", re.IGNORECASE)

log = logging.getLogger(__name__)


def check_whole_range(headers: MultiMapping[str], size: int | None) -> None:
    """Some hosts answer 206 unasked, which is harmless if the part is everything.

    Without a `size`, as before a chunked body is read, the host's word is taken.
    """
    content_range = headers.get("Content-Range", "")
    if size is None and (match := _CONTENT_RANGE.fullmatch(content_range)):
        size = int(match[2]) - int(match[1]) + 1
    if not content_range.endswith(f"/{size}"):
        raise Rejected(Reason.CUT_SHORT, "the host sent a part, unasked")


class Resumption:
    """If-Range makes the host send the rest only if the item is still the same."""

    def __init__(self, first: MultiMapping[str], length: int | None, receiver: Receiver) -> None:
        self._total, self._receiver = length, receiver
        is_strong = not first.get("ETag", "W/").startswith("W/")
        self._validator_name = "ETag" if is_strong else "Last-Modified"
        self._validator = first.get(self._validator_name, "")
        self._takes_ranges = first.get("Accept-Ranges", "").lower() != "none"
        self._wait = 0.0
        self._is_refused = False

    async def finish(
        self, failure: Rejected, read_part: Callable[[dict[str, str]], Awaitable[None]]
    ) -> None:
        """`read_part` sends a request with further headers, calls `accept`, and reads the body.

        Raises the first failure, `failure`, if the rest cannot be had.
        """
        receiver, validator = self._receiver, self._validator
        is_large = (self._total or receiver.size) >= _WORTH_RESUMING
        is_worth_it = failure.reason in _BREAKS and is_large and receiver.size >= _PROGRESS
        if not (is_worth_it and validator and validator.isprintable() and self._takes_ranges):
            raise failure
        delays = iter(_DELAYS)
        while receiver.size != self._total:
            start, self._wait = receiver.size, 0.0
            log.debug("%s: going on from byte %d", failure.message, start)
            try:
                await read_part(
                    {
                        "Range": f"bytes={start}-",
                        "If-Range": validator,
                        "Accept-Encoding": "identity",
                    }
                )
            except Rejected as rejection:
                if not rejection.reason.retryable:
                    raise
            if receiver.size - start >= _LARGE_PART or receiver.size == self._total:
                delays = iter(_DELAYS)
            elif receiver.size - start >= _PROGRESS:
                delays = iter(_DELAYS)
                await asyncio.sleep(_PAUSE)
            elif self._is_refused or (delay := next(delays, None)) is None:
                raise failure
            else:
                await asyncio.sleep(max(delay, self._wait))

    def accept(self, status: int, headers: MultiMapping[str], length: int | None) -> bool:
        """Whether this answer's body continues what we have."""
        if status == 429 or status >= 500:
            self._wait = retry_after(headers) or 0.0
            self._is_refused = self._wait > _DELAYS[-1]
            return False
        match = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        first, last, total = map(int, match.groups()) if match else (-1, -1, -1)
        self._is_refused = not (
            status == 206
            and first == self._receiver.size <= last < total == (self._total or total)
            and length in (None, last - first + 1)
            and headers.get(self._validator_name, self._validator) == self._validator
            and not decoder_for(headers.get("Content-Encoding", ""), is_gzip_file=False)
        )
        if not self._is_refused:
            self._total = total
        return not self._is_refused
