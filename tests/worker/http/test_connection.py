"""A connection fed bytes by hand, in every split that a network could make."""

import asyncio
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowdc.format.outcomes import Rejected
from flowdc.worker.http.connection import Connection
from flowdc.worker.http.heads import parse_head
from tests.support.origin import head, reply

BODY = b"some\r\n\r\nbytes"
ANSWERS = [
    reply(200, BODY),
    b"\r\n" + head(103, "Link: </a>") + reply(200, BODY) + b"\r\nstray",
    reply(200, BODY, f"Content-Length: {len(BODY)}, {len(BODY)}", "A name: 1"),
    head(200, "Transfer-Encoding: chunked") + b"4\r\nsome\r\n9\r\n\r\n\r\nbytes\r\n0\r\n\r\n",
    head(200, "Transfer-Encoding: chunked") + b"D ;x=1\n" + BODY + b"\n0\nDigest: 1\n\n",
    b"HTTP/1.0 200 OK\nServer: old\n\n" + BODY,
]


def connected():
    connection, transport = Connection(asyncio.get_running_loop()), mock.Mock()
    transport.is_closing = lambda: transport.abort.called
    connection.connection_made(transport)
    return connection, transport


def received(answer, step):
    """The body, or the reason for having none, once the host has sent `answer` and hung up."""

    async def main():
        connection, transport = connected()
        response = connection.send(b"")
        for start in range(0, len(answer), step):
            if not transport.abort.called:
                connection.data_received(answer[start : start + step])
        connection.connection_lost(None)
        try:
            await response
            body = b""
            while not connection.is_read:
                body += await connection.read()
            return body
        except Rejected as rejection:
            return rejection.reason

    return asyncio.run(main())


@given(st.sampled_from(ANSWERS), st.integers(1, 200))
def test_any_split_gives_the_same_body(answer, step):
    assert received(answer, step) == BODY


@given(st.sampled_from([ANSWERS[0], ANSWERS[2], ANSWERS[3]]), st.data())
def test_a_cut_is_never_taken_for_the_end(answer, data):
    cut = answer[: data.draw(st.integers(0, len(answer) - 3))]
    assert received(cut, data.draw(st.integers(1, 200))) in ("cut_short", "connection_lost")


@given(st.sampled_from(ANSWERS), st.integers(0, 80), st.binary(max_size=6), st.integers(1, 200))
def test_damage_gives_a_body_or_one_of_our_reasons(answer, at, damage, step):
    found = received(answer[:at] + damage + answer[at + 1 :], step)
    assert isinstance(found, bytes) or found in ("bad_response", "cut_short", "connection_lost")


@pytest.mark.parametrize(
    "answer, is_reusable",
    [
        (ANSWERS[0], True),
        (ANSWERS[3], True),
        (ANSWERS[4], True),
        (ANSWERS[0][:-1], False),
        (ANSWERS[0] + b"\r\n", True),
        (ANSWERS[0] + b"stray", False),
        (ANSWERS[3] + ANSWERS[0], False),
        (head(304, "Content-Length: 5"), True),
        (head(101), False),
        (reply(200, BODY, "connection: Keep-Alive, CLOSE"), False),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n", False),
        (b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\nConnection: keep-alive\r\n\r\n", True),
    ],
)
def test_only_a_connection_that_is_between_two_answers_is_used_again(answer, is_reusable):
    async def main():
        connection, _ = connected()
        connection.send(b"")
        connection.data_received(answer)
        return connection.is_reusable

    assert asyncio.run(main()) == is_reusable


def test_reading_pauses_while_much_of_a_body_waits():
    async def main():
        connection, transport = connected()
        connection.send(b"")
        connection.data_received(head(200, "Content-Length: 9000000") + bytes(1_000_000))
        assert transport.pause_reading.called and not transport.resume_reading.called
        assert len(await connection.read()) == 1_000_000 and transport.resume_reading.called

    asyncio.run(main())


def test_headers_may_be_folded_padded_and_repeated():
    lines = b"HTTP/1.1 200 \r\nX-Robots-Tag:\tnofollow,\r\n noai \r\nx-robots-tag : caf\xe9\n\r\n"
    assert parse_head(lines).headers.getall("X-Robots-Tag") == ["nofollow, noai", "caf\udce9"]
