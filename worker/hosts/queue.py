"""One host's queue behind its controller: what may be sent, when, and what became of it."""

import math
from collections import deque
from dataclasses import asdict
from typing import Any, Generic

from flowdc.parc import (
    Bound,
    Learned,
    Memory,
    Policy,
    Quota,
    Reading,
    Request,
    Signal,
    State,
    Verdict,
)
from flowdc.parc.caps import Caps
from flowdc.parc.controller import HostController
from flowdc.parc.events import T
from flowdc.parc.readings import bound_of, learned_of, memory_of, reading_of
from flowdc.parc.record import HostRecord
from flowdc.protocol.leases import Lease
from flowdc.worker.hosts.probes import Probes
from flowdc.worker.hosts.verdicts import Verdicts
from flowdc.worker.hosts.waiting import WaitingJobs

# The shares of a host's limit that the audits of a row use, one after the other. Where refusals
# look like dead links, the estimate of that limit is too high, and rows go on recovering.
CALM = (0.9, 0.6, 0.4)
# A slow start allows 0.5 requests a second, and a sixth more with each answer, whatever it is.
SLOW_START, SLOW_GROWTH, SLOW_STEPS = 0.5, 7 / 6, 50
SMALL_BODY = 65_536  # bytes that a new connection brings in a round trip or two
_SUCCESS, _BACKOFF = Signal.SUCCESS, State.BACKOFF  # quicker to look up


class HostQueue(Generic[T]):
    """Takes jobs, hands out requests, is told how they ended, and gives each job one verdict.

    `now` is always a monotonic time in seconds. Jobs are opaque, and hashable by identity.
    """

    def __init__(self, policy: Policy, *, now: float, name: str = "") -> None:
        self._controller, self._record = HostController(policy, name), HostRecord(now)
        self._jobs: WaitingJobs[T] = WaitingJobs()
        self._probes = Probes(self._controller, self._jobs)
        self._verdicts = Verdicts(self._controller, self._jobs, self._probes)
        self.verdicts = self._verdicts.given  # for the worker to drain
        self.starts_slowly = False  # in an audit, whatever rate its lease brings
        self._calm: float | None = None
        self._offset = -now  # from the caller's clock to the host's

    @property
    def policy(self) -> Policy:
        return self._controller.caps.policy

    @property
    def at_stake(self) -> int:
        """The rows that wait outside the queue, as for its robots.txt."""
        return self._verdicts.outside

    @at_stake.setter
    def at_stake(self, rows: int) -> None:
        self._verdicts.outside = rows

    @property
    def canaries(self) -> deque[T]:
        """The jobs that succeeded last."""
        return self._probes.canaries

    @property
    def canary(self) -> T | None:
        return self.canaries[-1] if self.canaries else None

    @property
    def in_flight(self) -> int:
        return self._controller.in_flight

    @property
    def waiting(self) -> int:
        """The jobs for which the queue still wants to send something."""
        return len(self._jobs)

    @property
    def parked(self) -> Verdict | None:
        verdict = self._controller.breaker.verdict
        return None if verdict is Verdict.GAVE_UP else verdict

    @property
    def is_down(self) -> bool:
        """Whether even its probes fail."""
        return self._controller.breaker.is_down

    @property
    def counts_connections(self) -> bool:
        """Whether one request too many would break the user's cap, or topple the host."""
        return bool(self.policy.max_connections) or self._controller.limits.ceiling.has_crashed

    @property
    def is_unsure(self) -> bool:
        """Whether the next answer decides if the host works at all."""
        return self._controller.state is _BACKOFF or not self._controller.breaker.has_answered

    @property
    def rate(self) -> float:
        return self._controller.rate

    @property
    def served(self) -> int:
        return self._record.successes

    @property
    def refusals(self) -> int:
        """The failures, of any kind, that were put down to our pace."""
        return self._controller.overloads

    def add(self, job: T, *, first: bool = False, has_parked: bool = False) -> None:
        """A job that `has_parked` the host before is asked last, and fails if it would again."""
        if first:
            self._jobs.fresh.appendleft(job)
        elif has_parked:
            self._jobs.record(job).has_parked = True
            self._jobs.last.append(job)
        else:
            self._jobs.fresh.append(job)
        if self._controller.state is State.BACKOFF:
            self._verdicts.end_all_if_over()

    def drain(self) -> list[T]:
        """Take out all waiting jobs, which get no verdict."""
        return self._jobs.drain()

    def set_known_good(self, job: T) -> None:
        """`job` succeeded in an earlier run, so failures from the very start may be a ban."""
        self.canaries.append(job)
        self._controller.breaker.on_item()

    def drop_canary(self, job: T) -> None:
        self._probes.drop_canary(job)

    def recall(self, learned: Learned) -> None:
        """Begin with what an earlier run learned."""
        self._controller.recall(learned)

    def calm_down(self, earlier_audits: int) -> None:
        """Stay under the host's limit, once that is known, instead of probing for it."""
        self._calm = CALM[min(earlier_audits, len(CALM) - 1)]

    def set_policy(self, policy: Policy) -> None:
        self._controller.set_caps(Caps(policy, self._controller.caps.share))

    def due_at(self) -> float:
        """When the next job is due, whatever the host allows."""
        jobs = self._jobs
        if jobs.fresh:
            return -math.inf
        if not self.in_flight and (jobs.last or (jobs.held and not jobs.delayed)):
            return -math.inf  # a held job needs a probe, to show that the host still works
        return jobs.delayed[0][0] - self._offset if jobs.delayed else math.inf

    def ready_at(self) -> float:
        """When to call `next_request`; infinity if only an answer or a job can change anything."""
        allowed_at = self._controller.allowed_at() - self._offset
        return allowed_at if self._jobs.fresh else max(allowed_at, self.due_at())

    def next_request(self, now: float) -> Request[T] | None:
        controller, jobs, clock = self._controller, self._jobs, now + self._offset
        if self._calm:
            step = self._record.requests if self.starts_slowly else SLOW_STEPS
            most = SLOW_START * SLOW_GROWTH**step if step < SLOW_STEPS else math.inf
            controller.stay_under_limit(self._calm, most)
        if controller.loss_check_at - self._offset <= now:
            controller.look_for_loss(clock, self.waiting)
            self._verdicts.settle()
        if self.ready_at() > now:
            return None
        if not jobs.fresh and not self.in_flight:
            if jobs.last:
                jobs.fresh.append(jobs.last.pop())
            elif not jobs.delayed:
                controller.suspect(clock)
        if controller.state is _BACKOFF:
            return self._probes.send(clock)
        if jobs.delayed and jobs.has_due_retry(clock):
            return controller.send(jobs.pop_retry(), False, clock, is_retry=True)
        follows_hop, self._probes.follows_hop = self._probes.follows_hop, False
        is_sampling = controller.breaker.run and not (controller.breaker.has_served or follows_hop)
        return controller.send(
            jobs.pop_spread() if is_sampling else jobs.fresh.popleft(), False, clock
        )

    def on_response(
        self,
        request: Request[T],
        signal: Signal,
        *,
        now: float,
        latency: float = 0.0,
        size: int = 0,
        retry_after: float | None = None,
        quota: Quota | None = None,
        lagged: bool = False,
        has_item: bool = False,
    ) -> bool:
        """Returns whether the job is not to be asked again, as far as is known now.

        `latency` runs from sending to the headers, and `now` is when the body ended. `lagged` says
        that our own loop was late, so that the times may be too long. With `has_item`, the answer
        is suspect but could be stored, so its verdict cannot wait.
        """
        record, controller, clock = self._record, self._controller, now + self._offset
        verdicts, is_over = self._verdicts, True
        if signal is _SUCCESS:
            self._probes.canaries.append(request.job)
            self._probes.doubts_forwards = False
            controller.on_item(latency)
            controller.on_size(request, size, clock)
            record.successes += 1
            record.latency += latency
            seconds = _response_time(request, clock, latency, size)
            verdicts.on_served(request, clock, seconds, lagged)
        elif signal is Signal.UNSENT:
            verdicts.on_unsent(request)
            return True
        else:
            if not verdicts.on_no_item(request, signal, clock, latency, lagged):
                is_over = verdicts.on_suspect(request, signal, clock, retry_after, has_item)
            record.refusals += signal is Signal.REFUSED
            record.next_tick = now
        if quota or controller.allowance.remaining is not None:
            controller.on_quota(request, quota, clock)
        if (self._jobs.held and signal is not Signal.REDIRECTED) or controller.state is _BACKOFF:
            verdicts.settle()
        record.requests += 1
        if now >= record.next_tick:
            record.tick(now, self._shown_state, controller.rate)
        return is_over

    def on_late_failure(self, request: Request[T], signal: Signal, *, now: float) -> None:
        """Take back the job of a request that was FORWARDED, to what proved to be a block page."""
        self._controller.reopen(request)
        self._jobs.record(request.job).was_forwarded = True
        self._probes.doubts_forwards = True
        self._verdicts.on_suspect(request, signal, now + self._offset, None, False)
        self._verdicts.settle()

    def withdraw(self, request: Request[T]) -> None:
        """The worker dropped the request and keeps the job, which gets no verdict."""
        self._controller.withdraw(request)

    def forgive(self, now: float) -> None:
        """Our own network was down, so the latest failures say nothing of the host or its rows."""
        self._controller.forgive(now + self._offset)
        self._jobs.reopen_since(self._jobs.worked_at)

    def remember(self, now: float) -> Memory:
        return memory_of(self._controller, now + self._offset)

    def resume(self, lease: Lease, *, now: float) -> None:
        """Go on with the lease's share of the caps, from what it says was learned."""
        controller, clock = self._controller, now + self._offset
        controller.set_caps(Caps(self.policy, lease.share))
        self._record.skip_to(now)
        self._verdicts.dataset_rows = lease.at_stake or self._verdicts.dataset_rows
        if lease.has_company:
            controller.expect_company(clock)
        if lease.lessons:
            if controller.breaker.is_down and not lease.is_update:
                controller.forgive(clock)  # that was before we let go, and others are served now
            controller.adopt(lease.lessons, clock)
        memory = lease.memory
        # If nobody has sent anything since we let go, we know all that it does, and later answers.
        if not memory or 0 < memory.traffic.sent == controller.traffic.sent:
            return
        controller.resume(memory, clock)
        self._jobs.shift(memory.reading.clock - clock)
        self._offset = memory.reading.clock - now
        self._verdicts.end_all_if_over()

    def bound(self, now: float) -> Bound:
        return bound_of(self._controller, now + self._offset)

    def wait_left(self, now: float) -> float:
        """Seconds until a pause, or the wait for a new quota, is over."""
        left = self._controller.allowed_at() - self._offset - now
        return left if 0 < left < math.inf else 0.0

    def reading(self, now: float) -> Reading:
        return reading_of(self._controller, now + self._offset)

    def summary(self) -> dict[str, Any]:
        """This queue's own requests, up to the last that ended."""
        controller = self._controller
        summary = self._record.summary(self._shown_state, controller.rate, controller.window)
        if controller.traffic.failed and (learned := learned_of(controller)) != Learned():
            summary["learned"] = asdict(learned)
        return summary

    @property
    def _shown_state(self) -> State:
        """At a fixed rate, what the estimators find steers nothing."""
        state = self._controller.state
        return State.PROBE_BW if self.policy.fixed_rate and state is not State.BACKOFF else state


def _response_time(request: Request[Any], now: float, latency: float, size: int) -> float | None:
    """With the body, as a narrow link shows there, but without the time to connect."""
    whole = now - request.sent_at
    if not request.opens_connection or (size > SMALL_BODY and whole > 10 * latency):
        return whole
    return latency if size <= SMALL_BODY else None
