"""One host's queue behind its controller: what may be sent, when, and what became of it."""

import math
from collections import deque
from collections.abc import Iterable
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
from flowdc.parc.breaker import FIRST_WAIT, SUSPICIOUS_RUN, WAIT_PER_JOB
from flowdc.parc.caps import Caps
from flowdc.parc.controller import HostController
from flowdc.parc.events import DEAD_ENDS, DENIALS, T
from flowdc.parc.readings import bound_of, learned_of, memory_of, reading_of
from flowdc.parc.record import HostRecord
from flowdc.protocol.leases import Lease
from flowdc.worker.hosts.probes import Probes
from flowdc.worker.hosts.retries import Retries
from flowdc.worker.hosts.waiting import PROVISIONAL, WaitingJobs

FEW_REQUESTS = 3  # a host's first answers are mostly to robots.txt
# The shares of a host's limit that the audits of a row use, one after the other. Where refusals
# look like dead links, the estimate of that limit is too high, and rows go on recovering.
CALM = (0.9, 0.6, 0.4)
SMALL_BODY = 65_536  # bytes that a new connection brings in a round trip or two
_NO_FAILURES = (Signal.ANSWERED, Signal.REDIRECTED, Signal.FORWARDED)
_SUCCESS, _DONE, _BACKOFF = Signal.SUCCESS, Verdict.DONE, State.BACKOFF  # quicker to look up


class HostQueue(Generic[T]):
    """Takes jobs, hands out requests, is told how they ended, and gives each job one verdict.

    `now` is always a monotonic time in seconds. Jobs are opaque, and hashable by identity.
    """

    def __init__(self, policy: Policy, *, now: float, name: str = "") -> None:
        self.verdicts: list[tuple[T, Verdict]] = []  # for the worker to drain
        self.at_stake = 0  # rows that wait outside the queue, as for its robots.txt
        self._controller, self._record = HostController(policy, name), HostRecord(now)
        self._jobs: WaitingJobs[T] = WaitingJobs()
        self._retries = Retries(self._controller, self._jobs)
        self._probes = Probes(self._controller, self._jobs)
        self._dataset_rows = 0
        self._calm: float | None = None
        self._offset = -now  # from the caller's clock to the host's

    @property
    def policy(self) -> Policy:
        return self._controller.caps.policy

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
            self._end_if_over()

    def drain(self) -> list[T]:
        """Take out all waiting jobs, which get no verdict."""
        return self._jobs.drain()

    def set_known_good(self, job: T) -> None:
        """`job` succeeded in an earlier run, so failures from the very start may be a ban."""
        self.canaries.append(job)
        self._controller.breaker.on_item()

    def drop_canary(self, job: T) -> None:
        if job in self.canaries:
            self.canaries.remove(job)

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
        if self._calm and (limit := controller.limits.rate).is_known:
            caps = controller.caps
            controller.set_caps(Caps(caps.policy, caps.share, self._calm * limit.estimate))
        if controller.loss_check_at - self._offset <= now:
            controller.look_for_loss(clock, self.waiting)
            self._settle(clock)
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
        is_over = True
        if signal is _SUCCESS:
            self._probes.canaries.append(request.job)
            self._probes.doubts_forwards = False
            controller.on_item(latency)
            record.successes += 1
            record.latency += latency
            self._on_served(request, clock, _response_time(request, clock, latency, size), lagged)
            self._on_done(request, clock)
        elif signal is Signal.UNSENT:
            self._on_unsent(request)
            return True
        else:
            signal = self._as_far_as_we_can_tell(request, signal)
            if signal in _NO_FAILURES:
                self._on_no_item(request, signal, clock, latency, lagged)
            else:
                is_over = self._on_suspect(request, signal, clock, retry_after, has_item)
            record.refusals += signal is Signal.REFUSED
            record.next_tick = now
        if quota or controller.allowance.remaining is not None:
            controller.on_quota(request, quota, clock)
        if (self._jobs.held and signal is not Signal.REDIRECTED) or controller.state is _BACKOFF:
            self._settle(clock)
        record.requests += 1
        if now >= record.next_tick:
            record.tick(now, self._shown_state, controller.rate)
        return is_over

    def on_late_failure(self, request: Request[T], signal: Signal, *, now: float) -> None:
        """Take back the job of a request that was FORWARDED, to what proved to be a block page."""
        self._controller.reopen(request)
        self._jobs.record(request.job).was_forwarded = True
        self._probes.doubts_forwards = True
        self._on_suspect(request, signal, now + self._offset, None, False)
        self._settle(now + self._offset)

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
        self._dataset_rows = lease.at_stake or self._dataset_rows
        if lease.has_company:
            controller.expect_company(clock)
        if lease.lessons:
            controller.adopt(lease.lessons, clock)
        memory = lease.memory
        # If nobody has sent anything since we let go, we know all that it does, and later answers.
        if not memory or 0 < memory.traffic.sent == controller.traffic.sent:
            return
        controller.resume(memory, clock)
        self._jobs.shift(memory.reading.clock - clock)
        self._offset = memory.reading.clock - now
        self._end_if_over()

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

    @property
    def _stake(self) -> int:
        return max(self.waiting + self.at_stake + 1, self._dataset_rows)

    @property
    def _is_refusal_of_host(self) -> bool:
        """Otherwise this host's refusals mostly belong to single URLs."""
        controller = self._controller
        return controller.breaker.run > 1 or controller.blame.is_passing(Signal.REFUSED)

    def _as_far_as_we_can_tell(self, request: Request[T], signal: Signal) -> Signal:
        if request.is_canary and signal in (Signal.REDIRECTED, Signal.FORWARDED):
            return Signal.PAGE  # a canary follows its redirects, and reports only a dead end
        if signal not in DEAD_ENDS:
            return signal
        controller = self._controller
        keeps_failing = request.is_canary and controller.breaker.failed_probes >= SUSPICIOUS_RUN
        if keeps_failing and not controller.traffic.longest:
            self.drop_canary(request.job)  # it is from an earlier run, and its link has died since
        # Only a URL that is known to work can show that dead links are the host's fault.
        return Signal.ANSWERED if self.canary is None else signal

    def _typical(self, latency: float) -> float | None:
        """Answers without an item are quick, but they are all that a redirector gives."""
        has_served = self._controller.breaker.has_served
        return latency if not has_served and self._record.requests >= FEW_REQUESTS else None

    def _on_served(
        self, request: Request[T], now: float, seconds: float | None, lagged: bool
    ) -> None:
        controller, jobs = self._controller, self._jobs
        controller.on_answer(request, now, seconds, lagged)
        if request.sent_at > jobs.worked_at and request.epoch == controller.epoch:
            jobs.worked_at = request.sent_at

    def _on_done(self, request: Request[T], now: float, *, is_forwarded: bool = False) -> None:
        if request.is_canary:
            return
        if not is_forwarded:
            self.verdicts.append((request.job, _DONE))
        if self._jobs.records:
            self._retries.on_answer(request.job, now, is_forwarded=is_forwarded)

    def _on_suspect(
        self, request: Request[T], signal: Signal, now: float, wait: float | None, has_item: bool
    ) -> bool:
        """Returns whether the job has no try left."""
        controller, retries, job = self._controller, self._retries, request.job
        if signal is Signal.PENDING:
            if has_item:  # it may yet prove to be a refusal, and must not raise the rate
                controller.withdraw(request)
            else:
                self._on_served(request, now, None, False)
            is_over = not (request.is_canary or retries.ask_when_ready(job, now, wait or 0.0))
        elif not request.is_canary and retries.believes(job, signal, self._stake):
            controller.on_answer(request, now, None, False, denial=signal)
            self._on_done(request, now)
            return True
        else:
            is_over = self._on_failure(request, signal, now, wait)
        if is_over and has_item:
            self._end(job)
        elif is_over:
            self._jobs.hold(job)
        return is_over

    def _on_no_item(
        self, request: Request[T], signal: Signal, now: float, latency: float, lagged: bool
    ) -> None:
        """For an answer that is no failure either."""
        controller, is_forwarded = self._controller, signal is Signal.FORWARDED
        if signal is Signal.REDIRECTED:
            controller.on_redirect(request)
            record, self._probes.follows_hop = self._jobs.record(request.job), True
            record.first_hop = record.first_hop or request
        elif is_forwarded and self._probes.doubts_forwards:
            controller.on_redirect(request)
        else:
            self._on_served(request, now, self._typical(latency), lagged)
            self._on_done(request, now, is_forwarded=is_forwarded)

    def _on_failure(
        self, request: Request[T], signal: Signal, now: float, wait: float | None
    ) -> bool:
        """Returns whether the job has no try left. It is then in no queue."""
        controller, retries, job = self._controller, self._retries, request.job
        breaker = controller.breaker
        was_open, was_down = breaker.is_open, breaker.is_down
        is_repeat = (record := self._jobs.records.get(job)) is not None and record.signal is signal
        if request.is_canary:
            retries.on_canary_failure(request, signal, now, self._stake)
        else:
            retries.on_failure(request, signal, now, self._stake)
        is_down_now = breaker.is_down and not was_down
        if is_down_now:
            self._jobs.reopen_since(min(breaker.shut_at, self._jobs.worked_at))
        if wait and signal is Signal.REFUSED and self._is_refusal_of_host:
            # The job that met the limit first, or again right after a pause, may be its cause.
            is_suspect = not request.is_canary and (not was_open or (is_repeat and is_down_now))
            if is_suspect and retries.is_cause_of_pauses(job, wait):
                return True
            controller.pause(wait, now)
            wait = None
        return not (request.is_canary or retries.ask_again(request, now, wait or 0.0))

    def _on_unsent(self, request: Request[T]) -> None:
        self._controller.withdraw(request)
        if request.is_canary:
            self.drop_canary(request.job)
        else:
            self._end(request.job)

    def _end(self, job: T) -> None:
        self._jobs.records.pop(job, None)
        self.verdicts.append((job, _DONE))

    def _settle(self, now: float) -> None:
        """Give verdicts to the jobs whose failure nothing can excuse any more."""
        jobs, breaker = self._jobs, self._controller.breaker
        if breaker.is_open:
            self._end_if_over()
        elif jobs.fresh or jobs.delayed or self.in_flight:
            self._judge(jobs.confirm(jobs.worked_at, keep=PROVISIONAL), _DONE)
        elif self.canary is None:
            # With no URL that is known to work, only waiting can tell. Few jobs are not worth it.
            has_waited = self._probes.has_probed or WAIT_PER_JOB * (self._stake - 1) < FIRST_WAIT
            self._judge(jobs.confirm(math.inf if has_waited else jobs.worked_at), _DONE)
        elif jobs.has_worked_since_failures:
            self._judge(jobs.confirm(), _DONE)

    def _end_if_over(self) -> None:
        if verdict := self._controller.breaker.verdict:
            records, jobs = self._jobs.records, self.drain()
            # Where every row has been asked and denied, each has its own outcome.
            if verdict is Verdict.GAVE_UP and not self.at_stake:
                denied = [job for job in jobs if job in records and records[job].signal in DENIALS]
                verdict = _DONE if len(denied) == len(jobs) else verdict
            self._judge(jobs, verdict)

    def _judge(self, jobs: Iterable[T], verdict: Verdict) -> None:
        self.verdicts.extend((job, verdict) for job in jobs)


def _response_time(request: Request[Any], now: float, latency: float, size: int) -> float | None:
    """With the body, as a narrow link shows there, but without the time to connect."""
    whole = now - request.sent_at
    if not request.opens_connection or (size > SMALL_BODY and whole > 10 * latency):
        return whole
    return latency if size <= SMALL_BODY else None
