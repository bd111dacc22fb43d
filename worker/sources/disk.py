"""Reads a task's rows that lie on disk. A disk is no host, so nothing here is paced or retried."""

import asyncio
import os
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from flowdc.format.outcomes import Reason, Rejected
from flowdc.protocol.task_spec import TaskSpec
from flowdc.settings.sources import AllowedSources
from flowdc.worker.hashes import expect_hash, hash_mismatch
from flowdc.worker.hosts.job import Job
from flowdc.worker.http.content import identify
from flowdc.worker.http.receiving import Receiver
from flowdc.worker.shard.writer import Item
from flowdc.worker.single_download import check_end
from flowdc.worker.sources.files import Files, failure_of

# A network file system may take long over a file, so threads read, several at once. Each takes
# many files in a turn, as handing over to a thread costs more than reading one.
_LANES = 4
_FILES_PER_TURN, _BYTES_PER_TURN = 32, 2 << 20
_PAUSE_POLL = 0.1


@dataclass(slots=True)
class _Opened:
    """A file's first bytes. It stays open while it has more."""

    descriptor: int | None
    size: int
    content: bytes = b""

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    __del__ = close  # a thread may still be reading when its lane is cancelled


class DiskReader:
    def __init__(
        self,
        spec: TaskSpec,
        hashes: list[str | bytes | None],
        new_receiver: Callable[[], Receiver],
        is_reencoded: Callable[[Job, Item], Awaitable[bool]],
        store: Callable[[Job, Item], Awaitable[None]],
        on_error: Callable[[Job, Exception], None],
    ) -> None:
        self.jobs: deque[Job] = deque()
        self.is_stopped = False
        self._files = Files(AllowedSources(spec.settings))
        self._kind, self._hashes, self._is_reencoded = spec.kind, hashes, is_reencoded
        self._new_receiver, self._store, self._on_error = new_receiver, store, on_error

    async def run(self, is_paused: Callable[[], bool]) -> None:
        async with asyncio.TaskGroup() as lanes:
            for _ in range(_LANES):
                lanes.create_task(self._run_lane(is_paused))

    async def _run_lane(self, is_paused: Callable[[], bool]) -> None:
        turn: deque[Job] = deque()
        while (turn or self.jobs) and not self.is_stopped:
            if is_paused():
                await asyncio.sleep(_PAUSE_POLL)
                continue
            while self.jobs and len(turn) < _FILES_PER_TURN:
                turn.append(self.jobs.popleft())
            for opened in await asyncio.to_thread(self._open_some, list(turn)):
                job = turn.popleft()
                job.attempts = 1
                if isinstance(opened, Exception):
                    self._on_error(job, opened)
                else:
                    await self._take(job, opened)

    def _open_some(self, jobs: list[Job]) -> list[_Opened | Exception]:
        results: list[_Opened | Exception] = []
        room = _BYTES_PER_TURN
        for job in jobs:
            try:
                opened = _Opened(*self._files.open(job.url.target))
                opened.content = _read(opened, min(opened.size, _BYTES_PER_TURN))
                if len(opened.content) == opened.size:
                    opened.close()
                results.append(opened)
                room -= len(opened.content)
            except Exception as error:
                results.append(error)
            if room <= 0:
                break
        return results

    async def _take(self, job: Job, opened: _Opened) -> None:
        receiver = self._new_receiver()
        try:
            wanted = expect_hash(self._hashes, job.position, receiver)
            receiver.expect(opened.size)
            receiver.add(opened.content)
            while left := opened.size - receiver.size:
                if not (more := await asyncio.to_thread(_read, opened, min(left, _BYTES_PER_TURN))):
                    raise Rejected(Reason.UNREADABLE_FILE, "the file shrank while it was read")
                receiver.add(more)
            body, name = receiver.body(), job.url.target.replace("?", "%3F")
            content_type = identify(body, self._kind, name, name)
            await check_end(body, content_type, is_framed=True)
            item = Item(body, content_type, receiver.digests[0].hexdigest())
            if (failure := hash_mismatch(wanted, receiver)) and not await self._is_reencoded(
                job, item
            ):
                raise failure
            await self._store(job, item)
        except Exception as error:
            self._on_error(job, error)
        finally:
            receiver.release()


def _read(opened: _Opened, size: int) -> bytes:
    assert opened.descriptor is not None
    try:
        return os.read(opened.descriptor, size)
    except OSError as error:
        raise failure_of(error) from None
