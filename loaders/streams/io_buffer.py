"""Fetching ahead of the consumer."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from flowdc.errors import InputError

Job = TypeVar("Job")
Result = TypeVar("Result")

_THREAD_NAME = "flowdc-prefetch"


def is_prefetch_thread() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)


class IOBuffer(Generic[Job, Result]):
    """Gives `load(job)` for each job, in order, while later ones are being fetched.

    `prefetch` jobs run ahead, each in a thread. With `num_workers`, they run in that many
    processes instead, which last as long as the buffer, and `prefetch` counts for each of them.
    `pin_memory` pins the tensors that those processes send.
    """

    def __init__(
        self,
        load: Callable[[Job], Result],
        *,
        prefetch: int = 2,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if prefetch < 0 or num_workers < 0:
            raise InputError("prefetch and num_workers cannot be negative. 0 turns them off.")
        self._load, self._prefetch = load, prefetch
        self._jobs = _Jobs()
        self._workers = None
        if num_workers:
            self._workers = DataLoader(
                _Work(load),
                batch_size=None,
                sampler=self._jobs,
                collate_fn=_unchanged,
                num_workers=num_workers,
                prefetch_factor=prefetch or None,
                persistent_workers=True,
                pin_memory=pin_memory,
                generator=torch.Generator(),  # leaves the model's random numbers alone
            )

    def map(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """A further call abandons what the last one has not yet given."""
        if self._workers is not None:
            self._jobs.current = jobs
            yield from self._workers
        elif self._prefetch:
            yield from self._in_threads(jobs)
        else:
            yield from map(self._load, jobs)

    def _in_threads(self, jobs: Iterable[Job]) -> Iterator[Result]:
        pool = ThreadPoolExecutor(self._prefetch, _THREAD_NAME)
        ahead: deque[Future[Result]] = deque()
        try:
            for job in jobs:
                ahead.append(pool.submit(self._load, job))
                if len(ahead) > self._prefetch:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class _Work(Dataset[Any]):
    def __init__(self, load: Callable[[Any], Any]) -> None:
        self._load = load

    def __getitem__(self, job: Any) -> Any:
        return self._load(job)


class _Jobs:
    """A DataLoader keeps one sampler for life, so this one's content changes."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


def _unchanged(result: Any) -> Any:
    return result
