"""What is asked of a host while its circuit is open."""

from collections import deque
from typing import Generic

from flowdc.parc import Request
from flowdc.parc.breaker import Circuit
from flowdc.parc.controller import HostController
from flowdc.parc.events import T
from flowdc.worker.hosts.waiting import WaitingJobs

_CANARIES = 3  # they take turns, as one may have died since, or may have got a stand-in


class Probes(Generic[T]):
    __slots__ = (
        "_controller",
        "_jobs",
        "_last_job",
        "_last_was_canary",
        "canaries",
        "doubts_forwards",
        "follows_hop",
        "has_probed",
    )

    def __init__(self, controller: HostController, jobs: WaitingJobs[T]) -> None:
        self.canaries: deque[T] = deque(maxlen=_CANARIES)  # jobs that succeeded lately
        self.follows_hop = False  # the last answer was a redirect, whose next hop must go next
        self.doubts_forwards = False  # since the last item, a redirect has led to a block page
        self.has_probed = self._last_was_canary = False
        self._last_job: T | None = None
        self._controller, self._jobs = controller, jobs

    def send(self, now: float) -> Request[T]:
        request = self._choose(now)
        self._last_job, self._last_was_canary = request.job, request.is_canary
        return request

    def drop_canary(self, job: T) -> None:
        if job in self.canaries:
            self.canaries.remove(job)

    def _choose(self, now: float) -> Request[T]:
        controller, jobs = self._controller, self._jobs
        breaker, self.has_probed = controller.breaker, True
        if self.follows_hop and jobs.fresh and jobs.fresh[0] is self._last_job:
            self.follows_hop = False
            return controller.send(jobs.fresh.popleft(), False, now)
        # Every other probe is a job, in case the canary's URL has expired. After a Retry-After a
        # job goes first, because the host will probably serve it.
        was_paused = breaker.circuit is Circuit.PAUSED
        is_canarys_turn = not (self._last_was_canary if breaker.failed_probes else was_paused)
        if self.canaries and (is_canarys_turn or self.doubts_forwards or not jobs.fresh):
            self.canaries.rotate()
            return controller.send(self.canaries[0], True, now)
        # A job that is refused again right after a pause may be the only one that the host refuses.
        if was_paused and not breaker.failed_probes and jobs.has_due_retry(now):
            return controller.send(jobs.pop_retry(), False, now)
        return controller.send(jobs.pop_spread(), False, now)
