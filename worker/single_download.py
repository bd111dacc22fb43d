"""One request, from the wire to an answer. Pacing, retries and redirects are the caller's."""

import asyncio
import functools
import re
import time
from collections.abc import Callable

from flowdc.encoding import codec_of
from flowdc.format.names import Kind
from flowdc.format.outcomes import Reason, Rejected
from flowdc.urls import Url
from flowdc.worker.hosts.transport import Answer
from flowdc.worker.http.body import Body
from flowdc.worker.http.client import Client, Pool
from flowdc.worker.http.content import has_end, identify
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.decoding import Decoder, decoder_for
from flowdc.worker.http.goodbyes import Goodbyes
from flowdc.worker.http.heads import Head
from flowdc.worker.http.opt_outs import has_opt_out_header, opt_out
from flowdc.worker.http.ranges import Resumption, check_whole_range
from flowdc.worker.http.reading import read_body
from flowdc.worker.http.receiving import Receiver
from flowdc.worker.http.robots import ROBOTS_SIZE
from flowdc.worker.http.statuses import StatusReader, check_accepted

NOT_MODIFIED = "application/x-not-modified"

_LONGEST_VALIDATOR = 200
_JUDGE_AFTER = 262_144  # bytes; so an endless stream of the wrong kind costs little
_CHECK_IN_THREAD = 1_000_000  # bytes; looking for the end of a larger body may take long
_GZIP_FILES = (".gz", ".tgz")
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE | re.ASCII)


class Downloader:
    def __init__(self, client: Client, kind: Kind) -> None:
        self._client, self._kind = client, kind
        self._statuses, self._goodbyes = StatusReader(), Goodbyes()

    async def download(
        self,
        url: Url,
        pool: Pool,
        headers: dict[str, str] | None,
        deadline: Deadline,
        receiver: Receiver,
        is_robots: bool,
        first_url: Url | None = None,
        validator: str | None = None,
    ) -> Answer:
        """If the answer has a content type, `receiver` holds the item.

        `first_url` is the manifest's, for a row whose item is to be stored. With a `validator`, the
        request is conditional, and the content type may be NOT_MODIFIED.
        """
        answer = Answer()
        if validator:
            name = "If-None-Match" if validator.endswith('"') else "If-Modified-Since"
            headers = (headers or {}) | {name: validator}
        try:
            with deadline:
                connection, head = await self._client.get(pool, url.target, headers, deadline)
            answer.latency = time.monotonic() - deadline.sent_at
            try:
                if not self._statuses.is_success(answer, head, url):
                    await self._statuses.read_other(
                        answer,
                        connection,
                        head,
                        deadline,
                        url,
                        headers or {},
                        is_proxied=pool.is_proxied,
                        is_robots=is_robots,
                    )
                answer.validator = _validator_of(head)
                if validator and head.status == 304:
                    return self._not_modified(answer, head, url, receiver, validator)
                if answer.failure or answer.location:
                    return answer
                decoder = self._decoder(head, url)
                if is_robots:
                    await read_body(
                        connection,
                        head,
                        deadline,
                        receiver,
                        decoder,
                        lambda: receiver.size >= ROBOTS_SIZE,
                    )
                    return answer
                self._admit(head, url, receiver, decoder is None)
                type_of = functools.partial(
                    identify,
                    kind=self._kind,
                    target=url.target,
                    first_target=(first_url or url).target,
                    charset=(charset := _declared_charset(head)),
                )
                try:
                    early_judge = _early_judge(type_of, receiver)
                    await read_body(connection, head, deadline, receiver, decoder, early_judge)
                except Rejected as rejection:
                    if decoder:  # a range would count bytes that we have not kept
                        raise
                    connection.close()
                    await self._resume(rejection, head, url, pool, headers, deadline, receiver)
            finally:
                pool.give_back(connection)
            body = receiver.body()
            if head.status == 206 and not decoder:
                check_whole_range(head.headers, len(body))
            if head.status == 202:
                check_accepted(head, body, answer)
            content_type = type_of(body)
            is_framed = head.length is not None or head.is_chunked
            is_proven = await check_end(body, content_type, is_framed)
            # Only TLS can tell a host that has finished from a connection that broke.
            goodbye = None if is_framed or decoder or not first_url else connection.had_goodbye
            if goodbye is not None and self._goodbyes.doubts(url, body, goodbye, is_proven):
                answer.location = str(url)  # so the second request is paced like any other
            else:
                answer.content_type = content_type
                answer.charset = charset if content_type.startswith("text/") else None
        except Rejected as rejection:
            answer.failure = rejection.with_traceback(None)
        return answer

    def _not_modified(
        self, answer: Answer, head: Head, url: Url, receiver: Receiver, validator: str
    ) -> Answer:
        self._admit(head, url, receiver, is_plain=False)
        answer.failure = None
        if (answer.validator or validator).removeprefix("W/") == validator.removeprefix("W/"):
            answer.content_type = NOT_MODIFIED
        else:  # an older file has taken its place, so it is asked for in full, as after a redirect
            answer.location = str(url)
        return answer

    def _decoder(self, head: Head, url: Url) -> Decoder | None:
        headers = head.headers
        if "Content-Encoding" not in headers and "Transfer-Encoding" not in headers:
            return None
        labels = [*headers.getall("Content-Encoding", ()), *headers.getall("Transfer-Encoding", ())]
        is_gzip_file = self._kind == "any" and url.target.partition("?")[0].endswith(_GZIP_FILES)
        return decoder_for(",".join(labels), is_gzip_file)

    def _admit(self, head: Head, url: Url, receiver: Receiver, is_plain: bool) -> None:
        """Raises Rejected if the headers alone rule the item out."""
        headers = head.headers
        if has_opt_out_header(headers) and (
            line := opt_out(headers, self._client.opt_outs_for(url.origin.host))
        ):
            raise Rejected(Reason.ROBOTS_TAG, line)
        if head.status == 206:
            check_whole_range(headers, head.length)
        if head.length and is_plain:
            receiver.expect(head.length)

    async def _resume(
        self,
        failure: Rejected,
        first: Head,
        url: Url,
        pool: Pool,
        headers: dict[str, str] | None,
        deadline: Deadline,
        receiver: Receiver,
    ) -> None:
        resumption = Resumption(first.headers, first.length, receiver)

        async def read_part(range_headers: dict[str, str]) -> None:
            with deadline:
                connection, part = await self._client.get(
                    pool, url.target, (headers or {}) | range_headers, deadline
                )
            try:
                if resumption.accept(part.status, part.headers, part.length):
                    await read_body(connection, part, deadline, receiver)
            finally:
                pool.give_back(connection)

        await resumption.finish(failure, read_part)


def _early_judge(type_of: Callable[[Body], str], receiver: Receiver) -> Callable[[], bool]:
    is_judged = False

    def judge() -> bool:
        nonlocal is_judged
        if not is_judged and receiver.size > _JUDGE_AFTER:
            is_judged = bool(type_of(receiver.body()))
        return False

    return judge


async def check_end(body: Body, content_type: str, is_framed: bool) -> bool:
    """Whether the format proves that the body is whole. Raises Rejected if it proves otherwise."""
    if len(body) < _CHECK_IN_THREAD:
        found = has_end(body, content_type)
    else:
        found = await asyncio.to_thread(has_end, body, content_type)
    if found is False:
        reason = Reason.TRUNCATED if is_framed else Reason.CUT_SHORT
        raise Rejected(reason, f"the {content_type} lacks its end")
    return bool(found)


def _validator_of(head: Head) -> str | None:
    headers = head.headers
    value = tag if (tag := headers.get("ETag", "")).endswith('"') else headers.get("Last-Modified")
    is_usable = (
        value and len(value) <= _LONGEST_VALIDATOR and value.isascii() and value.isprintable()
    )
    return value if is_usable else None


def _declared_charset(head: Head) -> str | None:
    """In lower case, and only if it can be decoded."""
    match = _CHARSET.search(head.headers.get("Content-Type", ""))
    return match[1].lower() if match and codec_of(match[1]) else None
