"""What an answer's status and headers say: an item, a redirect, a limit or a failure."""

import contextlib
import re

from flowdc.format.outcomes import Reason, Rejected
from flowdc.settings.published import explain_status
from flowdc.urls import Url
from flowdc.worker.hosts.transport import Answer
from flowdc.worker.http import failures, limits
from flowdc.worker.http.body import Body
from flowdc.worker.http.connection import Connection
from flowdc.worker.http.content import is_text
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.decoding import decoder_for
from flowdc.worker.http.expiry import expiry_sign
from flowdc.worker.http.heads import Head

_REDIRECTS = (301, 302, 303, 307, 308)
_LIMITS = (Reason.RATE_LIMITED, Reason.CHALLENGE)
_MAY_MEAN_EXPIRED = (400, 401, 403, 410, 419, 498)
_WORTH_DRAINING = 65_536  # an error page this short is cheaper than a new connection
_WORDS = 4096  # bytes of a body that may explain its status
_SAYS_LIMIT = re.compile(r"rate.?limit|too many requests", re.IGNORECASE)


class StatusReader:
    """Remembers the hosts that send Retry-After routinely, as it means nothing from them."""

    def __init__(self) -> None:
        self._always_ask_to_wait: set[str] = set()  # they sent it with a 200 or a 404

    def is_success(self, answer: Answer, head: Head, url: Url) -> bool:
        """Fills in what any answer may say. If it returns False, `read_other` must follow."""
        status, headers = head.status, head.headers
        answer.http_status, answer.quota = status, limits.quota(headers)
        answer.failure = failures.challenge(headers)
        if "Retry-After" in headers and status in (200, 404):
            self._always_ask_to_wait.add(url.origin.host)
        return 200 <= status < 300 and not answer.failure

    async def read_other(
        self,
        answer: Answer,
        connection: Connection,
        head: Head,
        deadline: Deadline,
        url: Url,
        sent: dict[str, str],
        *,
        is_proxied: bool,
        is_robots: bool,
    ) -> None:
        """Gives `answer` a failure or a location. The body is read and dropped."""
        status, headers, host = head.status, head.headers, url.origin.host
        words = await _drain(connection, head, deadline)
        is_redirect = status in _REDIRECTS or (status == 300 and "Location" in headers)
        if is_redirect and not answer.failure:
            answer.location = headers.get("Location")
            answer.cookies = headers.getall("Set-Cookie", ())
            if not answer.location:
                answer.failure = Rejected(Reason.BAD_REDIRECT, f"HTTP {status} without a Location")
            return
        may_have_expired = status in _MAY_MEAN_EXPIRED and not (answer.failure or is_robots)
        if may_have_expired and (sign := expiry_sign(url.target, sent, headers, words)):
            answer.failure = Rejected(Reason.EXPIRED, f"HTTP {status}: {sign}")
            answer.refuses_token = any(name.lower() == "authorization" for name in sent)
            return
        # An item that is closed to a valid token gets 403. With 401, the token itself is refused.
        answer.refuses_token = may_have_expired and status == 401 and _has_bearer_token(sent)
        wait = self._wait(answer, head, host, words)
        answer.failure = answer.failure or failures.status_failure(
            status, headers, bool(wait), is_proxied
        )
        if why := explain_status(url, status):
            answer.failure = Rejected(answer.failure.reason, f"{answer.failure.message}: {why}")
        if answer.failure.reason in _LIMITS:
            answer.retry_after = wait
        else:
            answer.row_retry_after = wait

    def _wait(self, answer: Answer, head: Head, host: str, words: str) -> float | None:
        """The seconds to wait that this failure asks for. A routine Retry-After is ignored."""
        wait, quota = limits.retry_after(head.headers), answer.quota
        if quota and quota.remaining == 0:
            return wait or (quota.reset_in if head.status in (403, 429, 503) else None)
        has_quota_left = bool(quota and quota.remaining) and head.status < 500
        is_routine = has_quota_left or host in self._always_ask_to_wait
        says_limit = head.status == 429 or (wait and _SAYS_LIMIT.search(words))
        return wait if says_limit or not is_routine else None


def check_accepted(head: Head, body: Body, answer: Answer) -> None:
    """Raises Rejected for a 202 whose body is a note. Some hosts do send the item with a 202."""
    if len(body) > _WORDS or not is_text(note := body[:]):
        return
    if "Retry-After" in head.headers or note.lstrip().startswith(b"{"):
        answer.row_retry_after = limits.retry_after(head.headers)
        raise Rejected(Reason.NOT_READY, "HTTP 202: the item is not ready yet")
    if not note:
        raise Rejected(Reason.CHALLENGE, "an empty HTTP 202, as firewalls answer robots")


def _has_bearer_token(sent: dict[str, str]) -> bool:
    return any(value[:7].lower() == "bearer " for value in sent.values())


async def _drain(connection: Connection, head: Head, deadline: Deadline) -> str:
    """Reads a body that is no item, so that its connection can be used again. Gives its start."""
    deadline.has_headers, data = True, b""
    if (head.length or 0) > _WORTH_DRAINING:
        return ""
    with contextlib.suppress(Rejected), deadline:
        deadline.answered(has_length=True)
        while len(data) < _WORTH_DRAINING and (more := await connection.read()):
            data += more
    if data and (decoder := decoder_for(head.headers.get("Content-Encoding", ""), False)):
        with contextlib.suppress(Rejected):
            data = next(decoder.decode(data, is_last=True), b"")
    return data[:_WORDS].decode(errors="replace")
