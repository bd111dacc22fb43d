"""What answers mean that depend on their words, or on the host's earlier answers."""

import asyncio
import base64
import gzip

import pytest
import uvloop

from flowdc.settings.http import HttpOptions
from flowdc.urls import parse_url
from flowdc.worker.http.client import Client
from flowdc.worker.http.deadlines import Deadline
from flowdc.worker.http.receiving import DiskAllowance, Receiver
from flowdc.worker.process.load_limiter import LoadLimiter
from flowdc.worker.single_download import Downloader
from tests.support.origin import Origin, head, make_certificate, photo, reply

pytestmark = pytest.mark.slow

PAST, FUTURE = 1_600_000_000, 9_000_000_000
QUOTA = ["X-RateLimit-Limit: 100", "X-RateLimit-Reset: 60"]


@pytest.fixture
def ask(tmp_path):
    """Gives one downloader's answers to `replies`, which the host sends in turn."""

    async def main(url, count, headers):
        client, limiter = (
            Client(HttpOptions(allow_private=True, insecure=True), None),
            LoadLimiter(),
        )
        downloader, pool, answers = Downloader(client, "any"), client.open_pool(url.origin), []
        for _ in range(count):
            receiver, deadline = (
                Receiver(limiter, DiskAllowance(tmp_path, None, int), 10**7),
                Deadline(15),
            )
            deadline.task = asyncio.current_task()
            answers.append(
                await downloader.download(url, pool, headers, deadline, receiver, False, url)
            )
            receiver.release()
        client.close_pool(pool)
        await client.close()
        return answers

    def ask(*replies, target="/a", token=None, certificate=None):
        headers = token and {"Authorization": f"Bearer {token}"}
        with Origin({target: list(replies)}, certificate=certificate) as host:
            return uvloop.run(main(parse_url(host.url + target), len(replies), headers))

    return ask


def jwt(expiry):
    claims = base64.urlsafe_b64encode(b'{"sub":"me","exp":%d}' % expiry).decode().rstrip("=")
    return f"eyJhbGciOiJIUzI1NiJ9.{claims}.c2ln"


@pytest.mark.parametrize(
    ("answer", "request_", "reason"),
    [
        (reply(401, b"", 'WWW-Authenticate: Bearer error_description="It expired"'), {}, "expired"),
        (
            reply(401, b"", 'WWW-Authenticate: Bearer error="invalid_token"'),
            {"token": "t"},
            "expired",
        ),
        (reply(403, b"<Error><Message>Request has expired</Message>"), {}, "expired"),
        (reply(400, gzip.compress(b"<Code>ExpiredToken"), "Content-Encoding: gzip"), {}, "expired"),
        (reply(403, b"Signature not valid in the specified time frame"), {}, "expired"),
        (reply(403), {"target": f"/a?Expires={PAST}&Signature=s"}, "expired"),
        (reply(410), {"target": f"/a?md5=s&expires={PAST}"}, "expired"),
        (reply(403), {"target": "/a?X-Amz-Date=20200101T000000Z&X-Amz-Expires=60"}, "expired"),
        (reply(403), {"target": "/a?se=2020-01-01T00%3A00%3A00Z&sig=s"}, "expired"),
        (reply(403), {"target": f"/a?oh=s&oe={PAST:X}"}, "expired"),
        (reply(403), {"target": f"/a?token={jwt(PAST)}"}, "expired"),
        (reply(401), {"token": jwt(PAST)}, "expired"),
        (reply(403), {"token": jwt(FUTURE)}, "forbidden"),
        (reply(401), {"token": "wrong"}, "forbidden"),
        (reply(403), {"target": f"/a?Expires={FUTURE}"}, "forbidden"),
        (
            reply(403, b"", "Date: Wed, 21 Oct 2015 07:28:00 GMT"),
            {"target": f"/a?Expires={PAST}"},
            "forbidden",
        ),
        (reply(403, b"<html><script>" + b" " * 3000 + b"'session expired'"), {}, "forbidden"),
        (reply(404), {"target": f"/a?Expires={PAST}"}, "not_found"),
    ],
    ids=range(18),
)
def test_what_has_expired_is_told_from_what_is_private(ask, answer, request_, reason):
    (found,) = ask(answer, **request_)
    assert found.failure.reason == reason


def test_401_refuses_the_token_and_403_an_item(ask):
    answers = ask(reply(403), reply(401), token="opaque")
    assert [answer.refuses_token for answer in answers] == [False, True]


@pytest.mark.parametrize(
    ("replies", "reason", "wait"),
    [
        (
            [reply(403, b"", *QUOTA, "X-RateLimit-Remaining: 9", "Retry-After: 60")],
            "forbidden",
            None,
        ),
        ([reply(403, b"", *QUOTA, "X-RateLimit-Remaining: 0")], "rate_limited", 60),
        (
            [
                reply(
                    403,
                    b"secondary rate limit",
                    *QUOTA,
                    "X-RateLimit-Remaining: 9",
                    "Retry-After: 5",
                )
            ],
            "rate_limited",
            5,
        ),
        (
            [reply(200, b"a", "Retry-After: 60"), reply(403, b"", "Retry-After: 60")],
            "forbidden",
            None,
        ),
        (
            [reply(200, b"a", "Retry-After: 60"), reply(500, b"", "Retry-After: 60")],
            "server_error",
            None,
        ),
        (
            [reply(200, b"a", "Retry-After: 60"), reply(429, b"", "Retry-After: 60")],
            "rate_limited",
            60,
        ),
        ([reply(429, b"", "Retry-After: 60", "Age: 50")], "rate_limited", 10),
    ],
    ids=range(7),
)
def test_only_a_limit_makes_anything_wait(ask, replies, reason, wait):
    last = ask(*replies)[-1]
    assert (last.failure.reason, last.retry_after, last.row_retry_after) == (reason, wait, None)


def test_an_item_may_come_with_202(ask):
    assert ask(reply(202, photo(0), "Retry-After: 5"))[0].content_type == "image/jpeg"


def unframed(body, says_goodbye=False):
    async def answer(writer):
        writer.write(head(200, "Connection: close") + body)
        await writer.drain()
        writer.close() if says_goodbye else writer.transport.abort()

    return answer


def test_a_tls_body_without_a_goodbye_needs_other_proof(ask, tmp_path):
    certificate, words = make_certificate(tmp_path), b"the same words\n" * 100

    def outcomes(*replies):
        answers = ask(*replies, certificate=certificate)
        return [a.failure.reason if a.failure else "again" if a.location else "ok" for a in answers]

    whole, cut, polite = unframed(words), unframed(words[:750]), unframed(words, True)
    assert outcomes(unframed(photo(0))) == ["ok"]
    assert outcomes(whole, whole) == ["again", "ok"]
    assert outcomes(cut, whole, whole) == ["again", "cut_short", "ok"]
    assert outcomes(cut, polite, cut, cut) == ["again", "ok", "cut_short", "cut_short"]
