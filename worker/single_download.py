"""One request, from the wire to an answer. Pacing, retries and redirects are the caller's."""

import asyncio
import contextlib
import errno
import time
from dataclasses import dataclass

import aiohttp
from yarl import URL

from flowdc.format.names import Kind
from flowdc.format.outcomes import Reason, Rejected
from flowdc.urls import Url
from flowdc.worker.content import HEAD_SIZE, identify, is_whole
from flowdc.worker.http import failures
from flowdc.worker.http.client import Client, Pool
from flowdc.worker.http.deadlines import Watch, current_watch
from flowdc.worker.http.decoding import inflater_for
from flowdc.worker.http.robots import ROBOTS_SIZE, opt_out
from flowdc.worker.receiving import Receiver

_REDIRECTS = (301, 302, 303, 307, 308)
_WORTH_DRAINING = 65_536  # an error page this short is cheaper than a new connection


class OutOfDescriptors(Exception):
    """Our own shortage, which must not count against a row or a host."""


@dataclass(slots=True)
class Answer:
    """Has a failure, a location, or a content type: then the receiver holds the body."""

    http_status: int | None = None
    latency: float = 0.0
    failure: Rejected | None = None
    retry_after: float | None = None
    location: str | None = None
    content_type: str = ""


class Downloader:
    def __init__(self, client: Client, kind: Kind, honoured_tags: frozenset[str]) -> None:
        self._client, self._kind, self._honoured_tags = client, kind, honoured_tags

    async def download(
        self,
        url: Url,
        pool: Pool,
        headers: dict[str, str] | None,
        watch: Watch,
        receiver: Receiver,
        is_robots: bool,
    ) -> Answer:
        answer, origin = Answer(), url.origin
        # The query rides in the path, where yarl leaves every byte alone.
        address = URL.build(
            scheme=origin.scheme, authority=origin.host, path=url.target, encoded=True
        )
        current_watch.set(watch)
        try:
            if not pool.address_checked:
                await self._client.check_address(pool, origin)
            watch.connecting()
            response = await pool.session.get(address, headers=headers, allow_redirects=False)
            try:
                answer.latency = time.monotonic() - watch.sent_at
                answer.http_status = response.status
                watch.received(0)
                if not 200 <= response.status < 300:
                    await _read_refusal_or_redirect(response, answer)
                elif is_robots:
                    await _read_body(response, watch, receiver, ROBOTS_SIZE)
                else:
                    answer.content_type = await self._read_item(response, url, watch, receiver)
            finally:
                response.release()
        except Rejected as rejection:
            answer.failure = rejection.with_traceback(None)
        except failures.NETWORK_ERRORS as error:
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                raise OutOfDescriptors from None
            got_headers = answer.http_status is not None
            answer.failure = failures.explain(error, got_headers, pool.is_proxied)
        except asyncio.CancelledError:
            if not (watch.expired and watch.task and watch.task.uncancel() == 0):
                raise
            if not (answer.failure or answer.location):
                answer.failure = _timeout(answer, watch)
        watch.stop()
        return answer

    async def _read_item(
        self, response: aiohttp.ClientResponse, url: Url, watch: Watch, receiver: Receiver
    ) -> str:
        headers = response.headers
        if "X-Robots-Tag" in headers and (
            directive := opt_out(headers.getall("X-Robots-Tag"), self._honoured_tags)
        ):
            raise Rejected(Reason.ROBOTS_TAG, f"X-Robots-Tag: {directive}")
        length = response.content_length
        if response.status == 206 and not headers.get("Content-Range", "").endswith(f"/{length}"):
            raise Rejected(Reason.CUT_SHORT, "the host sent a part, unasked")
        if length and "Content-Encoding" not in headers:
            receiver.expect(length)
        # Judged early, so that an endless stream of the wrong kind costs little.
        await _read_body(response, watch, receiver, None, (self._kind, url.target))
        body = receiver.body()
        content_type = identify(body[:HEAD_SIZE], self._kind, url.target)
        if not is_whole(body, content_type):
            is_framed = length is not None or "Transfer-Encoding" in headers
            reason = Reason.TRUNCATED if is_framed else Reason.CUT_SHORT
            raise Rejected(reason, f"the {content_type} lacks its end")
        return content_type


async def _read_body(
    response: aiohttp.ClientResponse,
    watch: Watch,
    receiver: Receiver,
    enough: int | None,
    expected: tuple[Kind, str] | None = None,
) -> None:
    encoding = response.headers.get("Content-Encoding")
    inflater = inflater_for(encoding) if encoding else None
    stream = response.content
    while not stream.at_eof() and (data := await stream.readany()):
        for chunk in inflater.inflate(data) if inflater else (data,):
            receiver.add(chunk)
            if enough and receiver.size >= enough:
                return
        if not stream.is_eof():
            watch.received(len(data))
            if expected and receiver.size > _WORTH_DRAINING * 4:
                identify(receiver.body()[:HEAD_SIZE], *expected)
                expected = None
    if inflater and receiver.size:
        inflater.finish()


async def _read_refusal_or_redirect(response: aiohttp.ClientResponse, answer: Answer) -> None:
    status = response.status
    if status not in _REDIRECTS:
        answer.retry_after = failures.retry_after(response.headers)
        reason = failures.status_reason(status, bool(answer.retry_after))
        answer.failure = Rejected(reason, f"HTTP {status}")
    elif location := response.headers.get("Location"):
        answer.location = location
    else:
        answer.failure = Rejected(Reason.BAD_REDIRECT, f"HTTP {status} without a Location")
    drained = 0
    with contextlib.suppress(*failures.NETWORK_ERRORS):
        while drained < _WORTH_DRAINING and (data := await response.content.readany()):
            drained += len(data)


def _timeout(answer: Answer, watch: Watch) -> Rejected:
    if answer.http_status is None:
        return Rejected(Reason.NO_ANSWER, "no answer in time")
    return Rejected(Reason.SLOW_BODY, f"the body dripped, or stalled for {watch.timeout:g} s")
