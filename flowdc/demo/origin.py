"""Loopback hosts that behave like the web: a rate limit, dead links, error pages, placeholders."""

import asyncio
import io
import mimetypes
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import NamedTuple, Self

import pyarrow as pa
from aiohttp import web
from PIL import Image

from flowdc.demo.notes import write_note
from flowdc.demo.pictures import BACKDROPS, SUBJECTS, draw_picture, draw_placeholder

RATE_LIMIT = 40  # requests a second, on the limited host
_BURST = 10
_LIMITED_HOST = 1
_HOST_SHARES = (45, 25, 20, 10)
_OPEN_HOSTS = [host for host in range(len(_HOST_SHARES)) if host != _LIMITED_HOST]
_SUBJECT_SHARES = (26, 21, 17, 14, 12, 10)
_OBSERVERS = 12
_ERROR_PAGE = b"<!doctype html><html><title>Sign in</title><p>Sign in to see this photo.</p></html>"


class _File(NamedTuple):
    content_type: str | None
    make: Callable[[], bytes]  # called on request, so that we start at once


_PLACEHOLDER = _File("image/jpeg", draw_placeholder)  # for any path that a host does not know


def _smaller(file: _File) -> bytes:
    with Image.open(io.BytesIO(file.make())) as picture:
        picture.thumbnail((150, 150))
        picture.convert("RGB").save(copy := io.BytesIO(), "JPEG", quality=70)
    return copy.getvalue()


class _TokenBucket:
    def __init__(self) -> None:
        self._tokens = float(_BURST)
        self._filled_at = time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._tokens = min(_BURST, self._tokens + (now - self._filled_at) * RATE_LIMIT)
        self._filled_at = now
        allowed = self._tokens >= 1
        self._tokens -= allowed
        return allowed


class DemoOrigin:
    """Serves four hosts, which are ports of 127.0.0.1, until its `with` block ends.

    with DemoOrigin() as origin:
        flowdc.download(origin.image_manifest(), "pictures", allow_private=True)
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._files: dict[str, _File | None] = {"/robots.txt": None}  # by path; None gives 404
        self._bucket = _TokenBucket()
        self.hosts: list[str] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            loop = asyncio.new_event_loop()
            stack.callback(loop.close)
            thread = threading.Thread(target=loop.run_forever, name="demo origin", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, loop.stop)
            runner = asyncio.run_coroutine_threadsafe(self._listen(), loop).result()
            stack.callback(
                lambda: asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            )
            self.hosts = [f"{address}:{port}" for address, port in runner.addresses]
            self._shutdown = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._shutdown.close()

    @property
    def limited_host(self) -> str:
        """The host that answers 429 above `RATE_LIMIT` requests a second."""
        return self.hosts[_LIMITED_HOST]

    def image_manifest(self, rows: int = 1200) -> pa.Table:
        """Pictures, with `url`, `label` (a few are null), `caption` and `observer`."""
        random = Random(self._seed)
        records, earlier = [], None
        for row in range(rows):
            observer = random.randrange(_OBSERVERS)
            subject = random.choices(SUBJECTS, _SUBJECT_SHARES)[0]
            if random.random() < 0.3:  # each observer has a favourite
                subject = SUBJECTS[observer % len(SUBJECTS)]
            backdrop = random.choice(list(BACKDROPS))
            suffix, file_format = ("png", "PNG") if row % 10 == 3 else ("jpg", "JPEG")
            path = f"/photos/{row}.{suffix}"
            draw = partial(draw_picture, subject, backdrop, random.getrandbits(32), file_format)
            if earlier and row % 30 == 29:  # a smaller copy of the picture before it
                subject, backdrop, draw = earlier
                draw = partial(_smaller, _File(None, draw))
            earlier = subject, backdrop, draw
            if row % 150 == 70:
                self._files[path] = _File("text/html", lambda: _ERROR_PAGE)
            elif row % 40 == 17:
                self._files[path] = None
            elif row % 75 != 41:  # those were removed, and get the placeholder
                self._files[path] = _File(mimetypes.guess_type(path)[0], draw)
            records.append(
                {
                    "url": f"http://{random.choices(self.hosts, _HOST_SHARES)[0]}{path}",
                    "label": None if row % 100 == 52 else subject,
                    "caption": f"a {subject} {backdrop}",
                    "observer": f"observer-{observer + 1:02}",
                }
            )
        return pa.Table.from_pylist(records)

    def rot(self, share: float = 0.1) -> None:
        """Of this share of the pictures, a third each die, change or are encoded anew."""
        random = Random(self._seed)
        pictures = [(p, f) for p, f in self._files.items() if f and p.startswith("/photos/")]
        for number, (path, file) in enumerate(
            random.sample(pictures, round(share * len(pictures)))
        ):
            other = partial(draw_picture, SUBJECTS[0], next(iter(BACKDROPS)), number, "JPEG")
            fates = [None, _File("image/jpeg", other), _File("image/jpeg", partial(_smaller, file))]
            self._files[path] = fates[number % 3] if file.content_type != "text/html" else file

    def text_manifest(self, rows: int = 400) -> pa.Table:
        """Plain-text documents, with `url` and `topic`. All are alive, and none is rate-limited."""
        random = Random(self._seed)
        records = []
        for row in range(rows):
            path, topic = f"/notes/{row}.txt", random.choice(SUBJECTS)
            write = partial(write_note, topic, random.getrandbits(32))
            self._files[path] = _File("text/plain", write)
            host = self.hosts[random.choice(_OPEN_HOSTS)]
            records.append({"url": f"http://{host}{path}", "topic": topic})
        return pa.Table.from_pylist(records)

    async def _listen(self) -> web.ServerRunner:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        for _ in _HOST_SHARES:
            await web.SockSite(runner, socket.create_server(("127.0.0.1", 0))).start()
        return runner

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.host == self.limited_host and not self._bucket.take():
            return web.Response(status=429, text="Too many requests")
        if not (file := self._files.get(request.path, _PLACEHOLDER)):
            return web.Response(status=404, text="Not found")
        return web.Response(body=file.make(), content_type=file.content_type)
